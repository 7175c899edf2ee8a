"""Which of a pool's threads a wait for termination joins, and what the pool retains of those that exited."""

import threading

from harness import TEST_TIMEOUT
from injection import for_each_injection_point


def test_pool_thread_does_not_join_itself_after_its_target(make_pool):
    def run_thread(target):
        target()
        results.append(pool.await_termination(TEST_TIMEOUT))

    results = []
    pool = make_pool(1, thread_factory=lambda target: threading.Thread(target=run_thread, args=[target]))
    pool.prestart_core_worker()
    pool.shutdown()
    assert results == [True]


def test_reentrant_wait_does_not_repeat_suspended_join(make_pool, blocker):
    """Before Python 3.13, a signal handler that repeated the join could deadlock."""

    class ReenteringThread(threading.Thread):
        def run(self):
            super().run()
            blocker()

        def join(self, timeout=None):
            join_timeouts.append(timeout)
            if len(join_timeouts) == 1:
                pool.await_termination(0)
                blocker.release()
            super().join(timeout)

    join_timeouts = []
    pool = make_pool(1, thread_factory=lambda target: ReenteringThread(target=target))
    pool.prestart_core_worker()
    pool.shutdown()
    assert join_timeouts == [None]


def test_exited_thread_can_be_released_during_wait(make_pool):
    def run_case(point):
        pool = make_pool(1)
        threads = [pool.submit(threading.current_thread).result(TEST_TIMEOUT)]
        pool.shutdown()
        assert point.run(lambda: pool.await_termination(0), threads.clear)

    for_each_injection_point(run_case)
