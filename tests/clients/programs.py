"""Checks that run in a subprocess after a library has patched threads or clocks.

Importing this module imports the pool, so a test controls whether the patch or the import comes first.
"""

import concurrent.futures as cf
import threading
import time
from contextlib import contextmanager, nullcontext

import verified_pool as vp

TIMEOUT = 0.01


@contextmanager
def open_blocked_pool(**options):
    """Yield a pool whose only worker is blocked, and that task's future."""
    started, release = threading.Event(), threading.Event()
    with vp.ThreadPoolExecutor(1, **options) as pool:
        future = pool.submit(lambda: (started.set(), release.wait()))
        started.wait()
        try:
            yield pool, future
        finally:
            release.set()


def assert_raises(error_type, fn, *args):
    try:
        fn(*args)
    except error_type:
        return
    raise AssertionError(f"{fn} did not raise {error_type.__name__}")


def check_future_timeouts():
    with open_blocked_pool() as (pool, future):
        assert_raises(cf.TimeoutError, future.result, TIMEOUT)
        assert_raises(cf.TimeoutError, future.exception, TIMEOUT)
        assert cf.wait([future], TIMEOUT).not_done == {future}
        assert_raises(cf.TimeoutError, next, pool.map(abs, [1], timeout=TIMEOUT))
        assert_raises(cf.TimeoutError, pool.invoke_any, [int], TIMEOUT)
        assert pool.invoke_all([int], TIMEOUT)[0].cancelled()


def check_termination_timeouts():
    with open_blocked_pool() as (pool, _):
        assert not pool.await_termination(TIMEOUT)
        report = pool.stop(TIMEOUT, TIMEOUT)
        assert (report.drained, report.terminated, len(report.still_running)) == (False, False, 1)


def check_capacity_timeouts():
    with open_blocked_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy(TIMEOUT)) as (
        pool,
        _,
    ):
        assert_raises(vp.RejectedExecutionError, pool.submit, int)
    for queue in (vp.ArrayBlockingQueue(1), vp.PriorityBlockingQueue(capacity=1), vp.SynchronousQueue()):
        assert queue.poll(TIMEOUT) is None
        queue.offer(1)
        assert not queue.offer(2, TIMEOUT)


def check_sleep_and_keep_alive():
    vp.sleep(TIMEOUT)
    with vp.ThreadPoolExecutor(1, core_workers=0, keep_alive=TIMEOUT) as pool:
        pool.submit(vp.sleep, TIMEOUT).result()
        while pool.stats().pool_size:
            time.sleep(0.001)


def check_timers():
    with vp.ThreadPoolExecutor(1, queue=vp.DelayQueue()) as pool:
        assert pool.submit_delayed(TIMEOUT, abs, -1).result() == 1
    with vp.ScheduledThreadPoolExecutor(1) as pool:
        assert pool.schedule(TIMEOUT, abs, -1).result() == 1
        for schedule in (pool.schedule_at_fixed_rate, pool.schedule_with_fixed_delay):
            executions = threading.Semaphore(0)
            periodic = schedule(0, TIMEOUT, executions.release)
            for _ in range(3):
                executions.acquire()
            assert periodic.cancel()


def check_recommend_size_returns():
    with open_blocked_pool() as (pool, _):
        assert pool.recommend_size(TIMEOUT).workers >= 1


def check_concurrency():
    barrier = threading.Barrier(4)
    with vp.ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: barrier.wait(), range(4))) == [0, 1, 2, 3]
        futures = [pool.submit(time.sleep, 0.001) for _ in range(8)]
        assert set(cf.as_completed(futures)) == cf.wait(futures).done == set(futures)
        assert_raises(ZeroDivisionError, pool.submit(divmod, 1, 0).result)
        threads = list(pool._threads)
    assert pool.is_terminated() and not any(thread.is_alive() for thread in threads)


def check_backpressure_and_imap():
    with vp.ThreadPoolExecutor(2, queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy()) as pool:
        assert list(pool.map(lambda n: time.sleep(0.001) or n, range(10))) == list(range(10))
        for blocking_input in (False, True):
            assert list(pool.imap(abs, range(50), blocking_input=blocking_input)) == list(range(50))


def check_interrupt_is_per_task():
    started = threading.Barrier(3)

    def sleep_until_interrupted():
        started.wait()
        vp.sleep(3600)

    with vp.ThreadPoolExecutor(2) as pool:
        first, second = pool.submit(sleep_until_interrupted), pool.submit(sleep_until_interrupted)
        started.wait()
        first.interrupt()
        assert isinstance(first.exception(), vp.Interrupted)
        assert not second.done() and not vp.interrupted()
        pool.shutdown_now()
        assert isinstance(second.exception(), vp.Interrupted)


def check_resize_hooks_and_monitoring():
    calls = []

    class Pool(vp.ThreadPoolExecutor):
        def after_execute(self, task, error):
            calls.append(error)

    with Pool(1, initializer=calls.append, initargs=["initializer"], propagate_context=True) as pool:
        pool.start_timing()
        (running,) = pool.submit(pool.running_tasks).result()
        assert running.thread is not threading.current_thread()
        assert calls == ["initializer", None] and pool.timings().run_time.count == 1
        pool.resize(max_workers=3)
        assert pool.prestart_core_workers() == 2


def check_task_timeouts_and_rate():
    with open_blocked_pool() as (pool, _):
        assert_raises(vp.TaskTimeoutError, pool.with_options(queue_timeout=TIMEOUT).submit(int).result)
        assert not pool.wait_until_idle(TIMEOUT)

    def exceed_group_timeout():
        with pool.create_task_group(TIMEOUT) as group:
            group.submit(vp.sleep, 3600)

    with vp.ThreadPoolExecutor(2) as pool:
        assert_raises(
            vp.TaskTimeoutError, pool.with_options(run_timeout=TIMEOUT).submit(vp.sleep, 3600).result
        )
        assert_raises(TimeoutError, exceed_group_timeout)
        assert list(pool.with_options(limiter=vp.Limiter(rate=1 / TIMEOUT)).map(abs, range(3))) == [0, 1, 2]


def check_nested_waits_keys_and_worker_context():
    def has_own_resource():
        time.sleep(0.001)
        return vp.get_worker_resource() is threading.current_thread()

    with vp.ThreadPoolExecutor(2, worker_context=lambda: nullcontext(threading.current_thread())) as pool:
        assert all(pool.map(lambda _: pool.submit(has_own_resource).result(), range(4)))
        order = []
        with pool.with_options(key="a").create_task_group() as group:
            for number in range(5):
                group.submit(lambda number: (time.sleep(0.001), order.append(number)), number)
        assert order == list(range(5))


def check_asyncio():
    import asyncio

    async def main():
        async with vp.ThreadPoolExecutor(2, queue=vp.SynchronousQueue()) as pool:
            return await asyncio.gather(*(pool.submit_async(abs, -n) for n in range(5)))

    assert asyncio.run(main()) == list(range(5))


def run_all_checks():
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            print(name, flush=True)  # identifies the check that hangs
            check()
