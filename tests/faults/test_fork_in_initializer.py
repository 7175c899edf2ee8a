"""A worker that forks before its first task leaves that task to the parent."""

import os

import pytest
from harness import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_child_neither_runs_nor_releases_handed_off_task():
    assert run_program("""
        import signal
        from harness import TEST_TIMEOUT, BlockingTask

        class Argument:
            def __del__(self):
                print_line("released in", get_role())

        def get_role():
            return "parent" if os.getpid() == parent_id else "child"

        def create_thread(target):
            return threading.Thread(target=lambda: (target(), get_role() == "child" and os._exit(0)))

        def fork_and_wait():
            blocker()
            if os.fork():
                print_line(os.wait()[1])
            else:
                signal.alarm(int(TEST_TIMEOUT))

        parent_id, blocker = os.getpid(), BlockingTask()
        with ThreadPoolExecutor(1, initializer=fork_and_wait, thread_factory=create_thread) as pool:
            pool.execute(lambda argument: print_line("ran in", get_role()), Argument())
            blocker.release()
    """) == ["0", "ran in parent", "released in parent"]


def test_child_does_not_steal_task_of_starting_worker():
    """One worker forks in a task and returns to its loop, while the other is at any point of its start-up."""
    assert run_program("""
        import signal
        from harness import TEST_TIMEOUT, BlockingTask
        from injection import for_each_injection_point

        def run_case(point):
            blocker, has_forked, threads = BlockingTask(), threading.Event(), []

            def fork_and_wait():
                blocker()
                if os.fork():
                    exit_statuses.add(os.wait()[1])
                    has_forked.set()
                else:
                    signal.alarm(int(TEST_TIMEOUT))

            def run_first_worker(target):
                target()
                if os.getpid() != parent_id:
                    os._exit(0)

            def run_second_worker(target):
                point.run(target, lambda: (blocker.release(), has_forked.wait(TEST_TIMEOUT)))

            def create_thread(target):
                run_worker = run_second_worker if threads else run_first_worker
                threads.append(threading.Thread(target=run_worker, args=[target]))
                return threads[-1]

            def fail_in_child():
                sys.setprofile(None)  # the start-up has no further point
                if os.getpid() != parent_id:
                    os._exit(1)

            with ThreadPoolExecutor(2, initializer=int, thread_factory=create_thread) as pool:
                pool.execute(fork_and_wait)
                blocker.wait_until_started()
                pool.submit(fail_in_child).result()
                blocker.release()

        parent_id, exit_statuses = os.getpid(), set()
        for_each_injection_point(run_case)
        print_line(*exit_statuses)
    """) == ["0"]
