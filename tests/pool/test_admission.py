import threading

import pytest
from harness import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    LifoTaskQueue,
    assert_max_concurrency,
    wait_for_stats,
    wait_until,
)
from verified_pool import (
    ArrayBlockingQueue,
    DelayQueue,
    Growth,
    LinkedBlockingDeque,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
    Reason,
    RejectedExecutionError,
    SynchronousQueue,
)

BOUNDED_QUEUES = {
    "array": ArrayBlockingQueue,
    "linked": LinkedBlockingQueue,
    "deque": LinkedBlockingDeque,
    "priority": lambda capacity: PriorityBlockingQueue(capacity=capacity),
    "custom": LifoTaskQueue,
}


def record_sizes_while_filling(pool, blocker, task_count):
    sizes = []
    for _ in range(task_count):
        previous_size = pool.stats().pool_size
        pool.submit(blocker)
        if pool.stats().pool_size > previous_size:
            blocker.wait_until_started()
        sizes.append((pool.stats().pool_size, pool.stats().queued))
    return sizes


@pytest.mark.parametrize("queue", BOUNDED_QUEUES)
@pytest.mark.parametrize(
    ("growth", "sizes"),
    [
        (None, [(1, 0), (2, 0), (2, 1), (2, 2), (3, 2), (4, 2)]),
        (Growth.THREADS_FIRST, [(1, 0), (2, 0), (3, 0), (4, 0), (4, 1), (4, 2)]),
    ],
    ids=["queue first by default", "threads first"],
)
def test_growth_order_then_rejection_with_reason(make_pool, blocker, queue, growth, sizes):
    pool = make_pool(4, core_workers=2, queue=BOUNDED_QUEUES[queue](2), growth=growth)
    assert record_sizes_while_filling(pool, blocker, 6) == sizes
    with pytest.raises(
        RejectedExecutionError, match=r"full.*workers=4.*max_workers=4, queued=2"
    ) as rejection:
        pool.submit(int)
    assert rejection.value.reason is Reason.FULL


def test_default_queue_grows_threads_first(make_pool, blocker):
    assert record_sizes_while_filling(make_pool(2, core_workers=1), blocker, 3) == [(1, 0), (2, 0), (2, 1)]


@pytest.mark.parametrize("core", [0, 1])
def test_unbounded_queue_limits_pool_to_core_size(make_pool, blocker, core):
    pool = make_pool(4, core_workers=core, queue=LinkedBlockingQueue())
    assert record_sizes_while_filling(pool, blocker, 3) == [(1, 0), (1, 1), (1, 2)]


def test_non_core_worker_runs_new_task_before_queued_task(make_pool, blocker):
    pool, order = make_pool(2, core_workers=1, queue=ArrayBlockingQueue(1)), []
    blocker.block_workers(pool)
    for future in [pool.submit(order.append, name) for name in ("queued", "extra")]:
        future.result(TEST_TIMEOUT)
    assert order == ["extra", "queued"]


@pytest.mark.parametrize(("growth", "size"), [(Growth.QUEUE_FIRST, 3), (Growth.THREADS_FIRST, 1)])
def test_only_queue_first_starts_worker_while_one_is_idle(make_pool, growth, size):
    pool = make_pool(8, core_workers=3, growth=growth)
    for _ in range(200):
        pool.submit(int).result(TEST_TIMEOUT)
    assert pool.stats().largest_pool_size == size


@pytest.mark.parametrize(("growth", "size"), [(Growth.QUEUE_FIRST, 2), (Growth.THREADS_FIRST, 1)])
def test_delay_queue_follows_growth_order_while_worker_is_idle(make_pool, growth, size):
    pool = make_pool(2, queue=DelayQueue(), growth=growth)
    pool.prestart_core_worker()
    pool.submit_delayed(LONG_TIMEOUT, int)
    assert pool.stats().pool_size == size


@pytest.mark.parametrize("core", [0, 1])
@pytest.mark.parametrize("keep_alive", [0, 60])
def test_submit_after_result_is_never_rejected(make_pool, core, keep_alive):
    pool = make_pool(1, core_workers=core, keep_alive=keep_alive, queue=SynchronousQueue())
    assert [pool.submit(abs, -number).result(TEST_TIMEOUT) for number in range(300)] == list(range(300))


def test_synchronous_queue_has_no_capacity(make_busy_pool):
    with pytest.raises(RejectedExecutionError, match="queued=0"):
        make_busy_pool(queue=SynchronousQueue()).submit(int)


def test_single_worker_runs_tasks_in_fifo_order(make_pool):
    pool, order = make_pool(1), []
    for number in range(2000):
        pool.execute(order.append, number)
    pool.shutdown()
    assert order == list(range(2000))


def test_idle_workers_are_reused_in_lifo_order(make_pool, make_blocker):
    pool, blockers = make_pool(3), [make_blocker() for _ in range(3)]
    futures = [
        pool.submit(lambda blocker=blocker: (blocker(), threading.current_thread())[1])
        for blocker in blockers
    ]
    for index in (2, 0, 1):
        blockers[index].release()
        futures[index].result(TEST_TIMEOUT)
    assert {pool.submit(threading.current_thread).result(TEST_TIMEOUT) for _ in range(20)} == {
        futures[1].result()
    }


def test_pool_grows_after_many_tasks(make_pool):
    pool = make_pool(6)
    for _ in range(200):
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    assert_max_concurrency(pool)


def test_concurrent_submits_never_exceed_max_workers(make_pool, blocker):
    pool, barrier = make_pool(2), threading.Barrier(8)
    for caller in [BackgroundCall(lambda: (barrier.wait(), pool.submit(blocker))) for _ in range(8)]:
        caller.result()
    wait_for_stats(pool, pool_size=2, largest_pool_size=2, active=2, queued=6)


def test_task_enqueued_during_shutdown_is_removed_and_rejected(make_pool, blocker):
    class BlockingOfferQueue(LifoTaskQueue):
        def offer(self, task):
            blocker()
            return super().offer(task)

    pool, ran = make_pool(1, queue=BlockingOfferQueue()), []
    release = threading.Event()
    pool.submit(release.wait)
    caller = BackgroundCall(pool.submit, ran.append, 1)
    blocker.wait_until_started()
    release.set()
    pool.shutdown()
    blocker.release()
    with pytest.raises(RejectedExecutionError, match="after shutdown"):
        caller.result()
    assert (ran, len(pool.queue)) == ([], 0)


def test_policy_can_raise_after_cancelling_task(make_busy_pool):
    def policy(task, pool):
        task.cancel()
        raise pool.rejection(task)

    with pytest.raises(RejectedExecutionError):
        make_busy_pool(queue=SynchronousQueue(), rejection_policy=policy).submit(int)


@pytest.mark.parametrize("queue", BOUNDED_QUEUES)
@pytest.mark.parametrize("method", ["cancel", "remove"])
def test_removed_task_frees_queue_slot(make_busy_pool, blocker, queue, method):
    pool, ran = make_busy_pool(queue=BOUNDED_QUEUES[queue](1)), []
    first = pool.submit(ran.append, 1)
    assert first.cancel() if method == "cancel" else pool.remove(first)
    assert first.cancelled()
    pool.submit(ran.append, 2)
    blocker.release()
    pool.shutdown()
    assert ran == [2]
    wait_for_stats(pool, completed=2, cancelled=1, rejected=0)


def test_remove_keeps_callable_and_accepts_only_own_queued_tasks(make_pool, blocker):
    pool = make_pool(1)
    (running,) = blocker.block_workers(pool)
    queued = pool.submit(abs, -1)
    assert not make_pool(1).remove(queued)
    assert [pool.remove(task) for task in (running, queued, queued)] == [False, True, False]
    assert queued.fn(*queued.args) == 1


def test_priority_order_is_stable(make_busy_pool, blocker):
    pool, order = make_busy_pool(queue=PriorityBlockingQueue()), []
    pool.submit_prioritized(5, order.append, "low")
    pool.submit(order.append, "plain")
    pool.submit_prioritized(-1, order.append, "high")
    pool.execute(order.append, "plain again")
    blocker.release()
    pool.shutdown()
    assert order == ["high", "plain", "plain again", "low"]


def test_priority_key_receives_task(make_busy_pool):
    pool = make_busy_pool(queue=PriorityBlockingQueue(key=lambda task: task.args[0]))
    for number in (2, 3, 1):
        pool.submit(abs, number)
    assert [task.args for task in pool.shutdown_now()] == [(1,), (2,), (3,)]


@pytest.mark.parametrize("growth", Growth)
def test_delay_applies_to_first_task_of_new_worker(make_pool, growth):
    pool = make_pool(2, queue=DelayQueue(), growth=growth)
    unexpired = pool.submit_delayed(LONG_TIMEOUT, int)
    assert pool.submit_delayed(0.01, abs, -1).result(TEST_TIMEOUT) == 1
    assert pool.submit_delayed(-5, abs, -2).result(TEST_TIMEOUT) == 2
    assert unexpired.cancel()


def test_simultaneously_due_tasks_run_concurrently(make_pool):
    pool, barrier = make_pool(3, queue=DelayQueue()), threading.Barrier(3, timeout=TEST_TIMEOUT)
    futures = [pool.submit_delayed(0.01, barrier.wait) for _ in range(3)]
    assert sorted(future.result(TEST_TIMEOUT) for future in futures) == [0, 1, 2]


def test_delayed_task_runs_after_shutdown_without_core_workers(make_pool):
    pool = make_pool(1, core_workers=0, keep_alive=0, queue=DelayQueue())
    future = pool.submit_delayed(0.02, abs, -1)
    pool.shutdown(wait=False)
    assert future.result(TEST_TIMEOUT) == 1
    wait_until(pool.is_terminated)


def test_keywords_matching_submit_parameters_reach_task(make_pool):
    keywords = {"fn": 1, "self": 2, "priority": 3, "timeout": 4}
    assert make_pool(1).submit(dict, **keywords).result(TEST_TIMEOUT) == keywords


def test_unreachable_maximum_warns_unless_growth_is_explicit(make_pool, recwarn):
    make_pool(4, core_workers=2, queue=LinkedBlockingQueue(), growth=Growth.QUEUE_FIRST)
    make_pool(4, core_workers=2, queue=LinkedBlockingQueue(5))
    make_pool(4, core_workers=2)
    assert not recwarn
    with pytest.warns(RuntimeWarning, match="max_workers=4 is unreachable"):
        make_pool(4, core_workers=2, queue=LinkedBlockingQueue())
