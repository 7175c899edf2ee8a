"""Changing the capacity of a pool's queue while it runs."""

import asyncio
import itertools

import pytest
import verified_pool as vp
from harness import TEST_TIMEOUT, BackgroundCall, wait_for_stats, wait_until

QUEUES = [
    vp.ArrayBlockingQueue,
    vp.LinkedBlockingQueue,
    vp.LinkedBlockingDeque,
    vp.PriorityBlockingQueue,
    vp.DelayQueue,
]
parametrize_queue_class = pytest.mark.parametrize("queue_class", QUEUES)


@parametrize_queue_class
def test_lowering_capacity_keeps_tasks_and_rejects_until_below_it(make_busy_pool, blocker, queue_class):
    pool = make_busy_pool(queue=queue_class(capacity=4))
    futures = [pool.submit(abs, n) for n in range(4)]
    pool.queue.capacity = 2
    assert (len(pool.queue), pool.queue.remaining_capacity()) == (4, 0)
    for _ in range(3):
        with pytest.raises(vp.RejectedExecutionError, match="full"):
            pool.submit(int)
        futures.pop().cancel()
    futures.append(pool.submit(abs, 1))
    blocker.release()
    assert [future.result(TEST_TIMEOUT) for future in futures] == [0, 1]


@parametrize_queue_class
@pytest.mark.parametrize("capacity", [4, None])
def test_raising_capacity_admits_every_waiter_type(make_busy_pool, blocker, queue_class, capacity):
    pool = make_busy_pool(queue=queue_class(capacity=1), rejection_policy=vp.BlockPolicy())
    pool.submit(int)
    waiters = [
        BackgroundCall(lambda: pool.submit(abs, 1).result()).wait_until_blocked(),
        BackgroundCall(next, pool.imap(abs, [2])).wait_until_blocked(),
        BackgroundCall(asyncio.run, pool.submit_async(abs, 3)),
    ]
    wait_until(lambda: len(pool._core.queue.not_full_waiters) == 3)
    pool.queue.capacity = capacity
    wait_for_stats(pool, queued=4)
    blocker.release()
    assert [waiter.result() for waiter in waiters] == [1, 2, 3]


def test_default_queue_can_be_bounded(make_busy_pool):
    pool = make_busy_pool()
    pool.queue.capacity = 1
    pool.submit(int)
    with pytest.raises(vp.RejectedExecutionError, match="full"):
        pool.submit(int)


def test_discard_oldest_keeps_tasks_above_capacity(make_busy_pool):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(3), rejection_policy=vp.DiscardOldestPolicy())
    futures = [pool.submit(int) for _ in range(3)]
    pool.queue.capacity = 1
    assert type(pool.submit(int).exception(0)) is vp.RejectedExecutionError
    assert list(pool.queue) == futures


def test_capacity_changes_under_load_lose_no_task(make_pool):
    pool = make_pool(2, queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy(TEST_TIMEOUT))
    ran, capacities = [], itertools.cycle([1, None, 3, 50])

    def task(n):
        ran.append(n)
        pool.queue.capacity = next(capacities)

    callers = [
        BackgroundCall(lambda k=k: [pool.execute(task, n) for n in range(k, 1500, 3)]) for k in range(3)
    ]
    for caller in callers:
        caller.result()
    pool.shutdown()
    assert sorted(ran) == list(range(1500))


@pytest.mark.parametrize(
    ("capacity", "rule"), [(0, "greater than 0"), (-1, "greater than 0"), (2.0, "an integer")]
)
def test_invalid_capacity_changes_nothing(make_pool, capacity, rule):
    pool = make_pool(1, queue=vp.ArrayBlockingQueue(3))
    with pytest.raises((TypeError, ValueError), match=f"capacity must be {rule}, not {capacity}"):
        pool.queue.capacity = capacity
    assert pool.queue.capacity == 3
