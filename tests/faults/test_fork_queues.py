"""A queue in a forked child has no lock, waiter or task of the parent's threads."""

import os
import textwrap

import pytest
from harness import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# SIGALRM kills a child that hangs.
PRELUDE = """
import math, signal
from harness import TEST_TIMEOUT, BackgroundCall, BlockingTask, LifoTaskQueue
from injection import InjectionPoint

def run_in_child(function):
    if os.fork() == 0:
        signal.alarm(TEST_TIMEOUT)
        function()
        os._exit(0)
    assert os.wait()[1] == 0

def call_and_unblock(call, unblock):
    '''Return `call()`, calling `unblock` when it is about to wait.'''
    return InjectionPoint(math.inf).run(call, None, unblock)

def create_busy_pool(queue, **options):
    '''Return a pool whose worker is blocked, with one queued task.'''
    pool = ThreadPoolExecutor(1, queue=queue, daemon=True, **options)
    block_and_enqueue(pool)
    return pool

def block_and_enqueue(pool):
    BlockingTask().block_workers(pool)
    pool.submit(int)
"""


def run_forking(source):
    return run_program(PRELUDE + textwrap.dedent(source))


def test_child_wakes_its_own_waiters_and_not_those_of_the_parent():
    assert run_forking("""
        empty_queue, full_queue = ArrayBlockingQueue(1), ArrayBlockingQueue(1)
        full_queue.put("old")
        BackgroundCall(empty_queue.take).wait_until_blocked()
        BackgroundCall(full_queue.put, "parent").wait_until_blocked()

        def child_main():
            call_and_unblock(lambda: full_queue.put("child"), full_queue.poll)
            print_line(call_and_unblock(empty_queue.take, lambda: empty_queue.put("child")), *full_queue)

        run_in_child(child_main)
    """) == ["child child"]


def test_synchronous_queue_inherits_no_lock_or_producer():
    assert run_forking("""
        queue, blocker = SynchronousQueue(), BlockingTask()
        BackgroundCall(queue.put, "parent").wait_until_blocked()
        BackgroundCall(queue._storage.call_locked, blocker, None)
        blocker.wait_until_started()
        run_in_child(lambda: print_line(queue.poll()))
    """) == ["None"]


def test_built_in_queue_serves_the_pool_of_the_child():
    assert run_forking("""
        pool = create_busy_pool(ArrayBlockingQueue(1))

        def child_main():
            print_line(len(pool.queue))
            try:
                pool.queue.poll()
            except RuntimeError as error:
                print_line("belongs to a pool" in str(error))

        run_in_child(child_main)
    """) == ["0", "True"]


def test_custom_queue_inherits_no_blocked_submitter():
    assert run_forking("""
        pool = create_busy_pool(LifoTaskQueue(1), rejection_policy=BlockPolicy())
        BackgroundCall(pool.submit, int).wait_until_blocked()
        run_in_child(lambda: print_line(pool.stats().blocked_submitters))
    """) == ["0"]


def test_raising_capacity_of_subclass_wakes_submitter_in_child():
    assert run_forking("""
        class OverridingQueue(ArrayBlockingQueue):
            def offer(self, item, timeout=0):
                return super().offer(item, timeout)

        pool = create_busy_pool(OverridingQueue(1), rejection_policy=BlockPolicy())

        def child_main():
            block_and_enqueue(pool)
            call_and_unblock(lambda: pool.submit(int), lambda: setattr(pool.queue, "capacity", 2))
            print_line(len(pool.queue))

        run_in_child(child_main)
    """) == ["2"]


def test_submit_in_child_tolerates_another_that_removes_the_inherited_tasks():
    """A second submit runs before each line of the first one's `offer`, as another thread may."""
    assert run_forking("""
        from injection import for_each_injection_point

        pool = create_busy_pool(LifoTaskQueue(2))
        pool.submit(int)

        def run_case(point):
            def trace_lines(frame, event, _):
                if event == "line" and frame.f_code.co_name == "offer" and not point.location:
                    point._count_point(event, frame, lambda: futures.append(pool.submit(int)))
                return trace_lines

            futures, child_pid = [], os.fork()
            if child_pid == 0:
                signal.alarm(TEST_TIMEOUT)
                BlockingTask().block_workers(pool)
                sys.settrace(trace_lines)
                futures.append(pool.submit(int))
                sys.settrace(None)
                assert pool.queue.tasks in (futures, futures[::-1])
                os._exit(2 if point.location else 0)
            exit_code = os.waitstatus_to_exitcode(os.wait()[1])
            assert exit_code in (0, 2)
            point.location = "in the child" if exit_code else None

        for_each_injection_point(run_case)
        print_line("done")
    """) == ["done"]


def test_error_in_removing_inherited_task_does_not_reach_submitter():
    assert run_forking("""
        pool = create_busy_pool(LifoTaskQueue())

        def child_main():
            threading.excepthook = lambda details: print_line(details.exc_type.__name__)
            pool.queue.remove = lambda task: 1 / 0
            block_and_enqueue(pool)
            pool.submit(int)
            print_line(pool.stats().queued)

        run_in_child(child_main)
    """) == ["ZeroDivisionError", "2"]
