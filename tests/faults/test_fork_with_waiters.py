"""In a forked child, the parent's waiters consume no wake-up and its rejected tasks are not admitted."""

import os

import pytest
from harness import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_consumer_in_child_is_woken_despite_parent_consumer():
    assert run_program("""
        import signal
        from harness import TEST_TIMEOUT, BackgroundCall
        from injection import InjectionPoint

        queue = LinkedBlockingQueue()
        BackgroundCall(queue.take).wait_until_blocked()
        if os.fork() == 0:
            signal.alarm(TEST_TIMEOUT)
            print_line(InjectionPoint(float("inf")).run(queue.take, None, lambda: queue.put("item")))
            os._exit(0)
        assert os.wait()[1] == 0
    """) == ["item"]


def test_offer_in_child_returns_false_for_task_of_parent():
    assert run_program("""
        pool = ThreadPoolExecutor(
            1, thread_factory=lambda target: None, rejection_policy=lambda task, pool: task.take_over()
        )
        task = pool.submit(print_line, "ran")
        if os.fork() == 0:
            print_line(pool.offer(task), type(task.exception(0)).__name__)
            os._exit(0)
        assert os.wait()[1] == 0
    """) == ["False BrokenExecutor"]


def test_work_queue_get_returns_in_child_of_signal_handler():
    """The child sees the held task fail, so `get` must not keep trying to take it."""
    assert run_program("""
        import signal
        from contextlib import suppress
        from queue import Empty
        from harness import TEST_TIMEOUT, BlockingTask
        from injection import for_each_injection_point

        parent_id, blocker, pool = os.getpid(), BlockingTask(), ThreadPoolExecutor(1, daemon=True)
        view = pool.with_options(key=0)
        blocker.block_workers(view)

        def run_case(point):
            def fork():
                if os.fork() == 0:
                    signal.alarm(TEST_TIMEOUT)
                    held_task.done()
                else:
                    assert os.wait()[1] == 0, "the child failed"

            held_task = view.submit(int)
            with suppress(Empty):
                point.run(pool._work_queue.get_nowait, fork)
            if os.getpid() != parent_id:
                os._exit(0)
            assert held_task.cancelled()

        for_each_injection_point(run_case)
        print_line("done")
    """) == ["done"]
