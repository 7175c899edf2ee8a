import threading
from datetime import timedelta

import pytest
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    assert_max_concurrency,
    wait_for_stats,
    wait_until,
)
from injection import for_each_injection_point
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    DiscardPolicy,
    Growth,
    RejectedExecutionError,
    SynchronousQueue,
    cached_thread_pool,
    fixed_thread_pool,
    single_thread_executor,
)


def get_sizes(pool):
    return pool.core_workers, pool.max_workers


def test_default_configuration(make_pool):
    pool = make_pool(3)
    assert (*get_sizes(pool), pool.keep_alive, pool.allow_core_timeout, pool._max_workers) == (
        3,
        3,
        60,
        False,
        3,
    )


def test_core_workers_follows_max_workers_until_set(make_pool):
    pool = make_pool(8)
    pool.resize(max_workers=4)
    assert get_sizes(pool) == (4, 4)
    pool.resize(core_workers=2)
    pool.resize(max_workers=6)
    assert get_sizes(pool) == (2, 6)
    pool.resize(core_workers=10, max_workers=12)
    assert get_sizes(pool) == (10, 12)


@pytest.mark.parametrize(
    ("growth", "change", "size"),
    [
        (Growth.THREADS_FIRST, {"max_workers": 3}, 3),
        (Growth.THREADS_FIRST, {"max_workers": 9}, 4),
        (Growth.QUEUE_FIRST, {"max_workers": 3}, 1),
        (Growth.QUEUE_FIRST, {"core_workers": 3, "max_workers": 9}, 3),
    ],
)
def test_growing_starts_workers_for_backlog(make_busy_pool, blocker, growth, change, size):
    pool = make_busy_pool(core_workers=1, growth=growth)
    for _ in range(3):
        pool.submit(blocker)
    pool.resize(**change)
    wait_for_stats(pool, active=size, queued=4 - size)
    assert pool.stats().pool_size <= min(4, pool.max_workers)


def test_growing_wakes_blocked_submitter_before_calling_thread_factory(make_pool, blocker):
    """The factory may be slow. A KeyboardInterrupt in `resize` does not change the order."""

    def run_case(point):
        def create_thread(target):
            if threading.current_thread() is not submitter.thread:
                submitter.thread.join(TEST_TIMEOUT / 4)
                has_submitter_returned.append(not submitter.thread.is_alive())
            return threading.Thread(target=target)

        pool = make_pool(
            1, queue=ArrayBlockingQueue(1), growth=Growth.THREADS_FIRST, rejection_policy=BlockPolicy()
        )
        blocker.block_workers(pool)
        pool.submit(int)
        submitter, has_submitter_returned = BackgroundCall(pool.submit, int).wait_until_blocked(), []
        pool.thread_factory = create_thread
        point.run_with_keyboard_interrupt(lambda: pool.resize(max_workers=3))
        pool.shutdown_now()
        assert all(has_submitter_returned)

    for_each_injection_point(run_case)


def test_growing_stops_when_backlog_is_gone(make_busy_pool):
    def cancel_backlog_and_create_thread(target):
        for future in backlog:
            future.cancel()
        return threading.Thread(target=target)

    pool = make_busy_pool()
    backlog = [pool.submit(int) for _ in range(3)]
    pool.thread_factory = cancel_backlog_and_create_thread
    pool.resize(max_workers=4)
    assert pool.stats().pool_size == 2


def test_lowering_max_workers_stops_idle_workers_immediately(make_pool):
    pool = make_pool(4)
    pool.prestart_core_workers()
    pool.resize(max_workers=2)
    wait_for_stats(pool, pool_size=2)
    assert_max_concurrency(pool)


def test_surplus_workers_exit_after_current_task(make_pool, make_blocker):
    pool, first, second = make_pool(3), make_blocker(), make_blocker()
    futures = first.block_workers(pool, 3)
    for _ in range(3):
        pool.submit(second)
    pool.resize(max_workers=1)
    assert pool.stats().pool_size == 3
    first.release()
    wait_for_stats(pool, pool_size=1, active=1, queued=2, completed=3)
    assert [future.result(TEST_TIMEOUT) for future in futures] == [None] * 3


def test_repeated_resize_does_not_reset_keep_alive(make_pool):
    pool = make_pool(3, keep_alive=0.1)
    pool.prestart_core_workers()
    wait_until(lambda: pool.resize(core_workers=1) or pool.stats().pool_size == 1)


def test_shorter_keep_alive_applies_to_idle_workers(make_pool):
    pool = make_pool(3, keep_alive=LONG_TIMEOUT)
    pool.prestart_core_workers()
    pool.resize(core_workers=1)
    assert pool.stats().pool_size == 3
    pool.keep_alive = timedelta(seconds=SHORT_TIMEOUT)
    assert pool.keep_alive == SHORT_TIMEOUT
    wait_for_stats(pool, pool_size=1)
    pool.allow_core_timeout = True
    wait_for_stats(pool, pool_size=0)


def test_infinite_keep_alive_keeps_worker(make_pool):
    pool = make_pool(1, core_workers=0, keep_alive=float("inf"))
    assert len({pool.submit(threading.current_thread).result(TEST_TIMEOUT) for _ in range(20)}) == 1


def test_new_policy_and_thread_factory_apply_on_next_use(make_busy_pool):
    pool = make_busy_pool(queue=SynchronousQueue())
    pool.rejection_policy = DiscardPolicy()
    assert isinstance(pool.submit(int).exception(0), RejectedExecutionError)
    pool.thread_factory = lambda target: threading.Thread(target=target, name="second")
    pool.resize(max_workers=2)
    assert pool.submit(threading.current_thread).result(TEST_TIMEOUT).name == "second"


def test_fixed_thread_pool(make_pool):
    pool = make_pool(3, pool_class=fixed_thread_pool, thread_name_prefix="fixed")
    names = [pool.submit(threading.current_thread).result(TEST_TIMEOUT).name for _ in range(10)]
    assert set(names) == {"fixed_0", "fixed_1", "fixed_2"}
    assert (*get_sizes(pool), pool.keep_alive, pool.queue.capacity) == (3, 3, 0, None)


def test_cached_thread_pool(make_pool, blocker):
    pool = make_pool(pool_class=cached_thread_pool)
    assert (*get_sizes(pool), pool.keep_alive) == (0, 2**29 - 1, 60)
    futures = blocker.block_workers(pool, 40)
    blocker.release()
    for future in futures:
        future.result(TEST_TIMEOUT)
    blocker.block_workers(pool, 5)
    wait_for_stats(pool, pool_size=40, queued=0)


def test_single_thread_executor_cannot_be_resized(make_pool):
    pool = make_pool(pool_class=single_thread_executor)
    with pytest.raises(RuntimeError, match="single-thread"):
        pool.resize(max_workers=2)
    assert get_sizes(pool) == (1, 1)
    assert len(set(pool.map(lambda _: threading.current_thread(), range(50)))) == 1
