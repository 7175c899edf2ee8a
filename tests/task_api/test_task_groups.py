"""`create_task_group` and `wait_until_idle`."""

import concurrent.futures as cf
import gc
import os
import sys
import threading
import weakref

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    POLICIES,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    FatalError,
    raise_error,
    run_program,
    wait_until,
)
from verified_pool.features import _deadline_timer

if sys.version_info < (3, 11):
    from exceptiongroup import BaseExceptionGroup, ExceptionGroup


def submit_sleeper(group):
    """Submit a task that only an interrupt ends, and wait until it has started."""
    started = threading.Event()
    future = group.submit(lambda: (started.set(), vp.sleep(LONG_TIMEOUT)))
    assert started.wait(TEST_TIMEOUT)
    return future


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("capacity", [0, 1, None])
def test_exit_waits_for_descendants_under_every_policy(make_pool, policy, capacity):
    queue = vp.SynchronousQueue() if capacity == 0 else vp.LinkedBlockingQueue(capacity)
    pool, leaves = make_pool(2, queue=queue, rejection_policy=policy), []

    def visit(group, depth):
        for _ in range(3 if depth else 0):
            group.submit(visit, group, depth - 1)
        leaves.extend([] if depth else [None])

    with pool.create_task_group() as group:
        for _ in range(5):
            group.submit(visit, group, 2)
    assert (len(leaves), pool.stats().rejected) == (45, 0)


def test_failure_stops_own_tasks_only(make_pool, blocker):
    pool, error = make_pool(3), ValueError()
    outsider = submit_sleeper(pool)
    with pytest.raises(ExceptionGroup) as raised, pool.create_task_group() as group:
        running = submit_sleeper(group)
        group.submit(lambda: (blocker(), raise_error(error)))
        blocker.wait_until_started()
        queued = group.submit(int)
        blocker.release()
    assert raised.value.exceptions == (error,)
    assert queued.cancelled() and isinstance(running.exception(0), vp.Interrupted) and not outsider.done()


def test_exceptions_of_block_and_tasks_are_raised_once_each(make_pool):
    pool, task_error, cleanup_error = make_pool(2), ValueError(), OSError()
    started = threading.Event()

    def fail_in_cleanup():
        try:
            started.set()
            vp.sleep(LONG_TIMEOUT)
        finally:
            raise cleanup_error

    with pytest.raises(ExceptionGroup) as raised, pool.create_task_group() as group:
        group.submit(fail_in_cleanup)
        started.wait()
        group.submit(raise_error, task_error).result()
    assert raised.value.exceptions == (task_error, cleanup_error)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, SystemExit, vp.Interrupted])
def test_base_exception_of_block_is_not_wrapped(make_pool, error_type):
    with pytest.raises(error_type), make_pool(1).create_task_group() as group:
        running = submit_sleeper(group)
        raise error_type
    assert running.done()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_exception_of_block_is_reported_in_forked_child():
    assert run_program("""
        try:
            with ThreadPoolExecutor(1).create_task_group():
                if os.fork() == 0:
                    raise KeyError
                os.wait()
        except Exception as error:
            print_line(repr(error.exceptions))
    """) == ["(KeyError(),)"]


@pytest.mark.parametrize(
    ("error_type", "is_cancelled"),
    [(cf.CancelledError, False), (vp.TaskInterruptedError, False), (FatalError, False), (ValueError, True)],
)
def test_exception_of_block_is_wrapped_unless_group_caused_it(make_pool, error_type, is_cancelled):
    error = error_type()
    with pytest.raises(BaseExceptionGroup) as raised, make_pool(1).create_task_group() as group:
        if is_cancelled:
            group.cancel()
        raise error
    assert raised.value.exceptions == (error,)


def test_result_of_cancelled_task_raises_out_of_block(make_busy_pool):
    with pytest.raises(cf.CancelledError), make_busy_pool().create_task_group() as group:
        future = group.submit(int)
        group.cancel()
        future.result()


def test_result_of_interrupted_task_raises_out_of_block(make_pool):
    with pytest.raises(vp.TaskInterruptedError), make_pool(1).create_task_group() as group:
        future = submit_sleeper(group)
        group.cancel()
        future.result()


def test_task_that_submits_to_cancelled_group_is_not_reported(make_pool):
    with make_pool(1).create_task_group() as group:
        future = group.submit(lambda: (group.cancel(), group.submit(int)))
    assert isinstance(future.exception(0), vp.RejectedExecutionError)


def test_cleanup_error_after_nested_group_is_reported(make_pool):
    pool, error = make_pool(1), OSError()

    def fail_in_cleanup():
        try:
            with pool.create_task_group():
                group.cancel()
        finally:
            raise error

    with pytest.raises(ExceptionGroup) as raised, pool.create_task_group() as group:
        group.submit(fail_in_cleanup)
    assert raised.value.exceptions == (error,)


def test_run_timeout_in_cancelled_group_is_reported(make_pool):
    def outlast_run_timeout():
        with vp.call_on_interrupt(int):
            group.cancel()
            wait_until(pool.running_tasks()[0].task.done)

    pool = make_pool(1)
    view = pool.with_options(run_timeout=SHORT_TIMEOUT)
    with pytest.raises(ExceptionGroup) as raised, view.create_task_group() as group:
        group.submit(outlast_run_timeout)
    assert [type(error) for error in raised.value.exceptions] == [vp.TaskTimeoutError]


def test_error_caused_by_aborted_interrupt_callback_is_not_reported(make_pool, blocker):
    def fail_when_unblocked():
        with vp.call_on_interrupt(lambda: (blocker.release(), raise_error(KeyboardInterrupt))):
            blocker()
            raise OSError

    with make_pool(1).create_task_group() as group:
        future = group.submit(fail_when_unblocked)
        blocker.wait_until_started()
        with pytest.raises(KeyboardInterrupt):
            group.cancel()
    assert isinstance(future.exception(0), OSError)


def test_exception_raised_by_group_is_not_logged(make_pool, caplog):
    class TaskError(Exception):
        pass

    pool = make_pool(1)
    with pytest.raises(ExceptionGroup), pool.create_task_group() as group:
        reference = weakref.ref(group.submit(raise_error, TaskError))
    pool.shutdown()
    gc.collect()
    assert reference() is None and "TaskError" not in caplog.text


def test_cancel_ends_block_that_keeps_submitting(make_pool):
    with make_pool(1).create_task_group() as group:
        running = submit_sleeper(group)
        group.cancel()
        while True:
            group.submit(int)
    assert isinstance(running.exception(0), vp.Interrupted)


def test_timeout_interrupts_tasks_and_raises(make_pool):
    with (
        pytest.raises(TimeoutError, match=r"timeout=0\.005"),
        make_pool(1).create_task_group(SHORT_TIMEOUT) as group,
    ):
        group.submit(vp.sleep, LONG_TIMEOUT)


def test_owner_interrupt_reaches_nested_groups(make_pool):
    pool, futures = make_pool(4), []

    def run_group(depth):
        with pool.create_task_group() as group:
            futures.append(group.submit(run_group, depth - 1) if depth else submit_sleeper(group))

    owner = pool.submit(run_group, 1)
    wait_until(lambda: len(futures) == 2)
    owner.interrupt()
    assert isinstance(owner.exception(TEST_TIMEOUT), vp.Interrupted)
    assert all(isinstance(future.exception(0), vp.Interrupted) for future in futures)


def test_task_cancelled_by_shutdown_makes_exit_raise(make_busy_pool):
    pool = make_busy_pool()
    with (
        pytest.raises(vp.RejectedExecutionError, match="cancelled a task"),
        pool.create_task_group() as group,
    ):
        group.submit(int)
        pool.shutdown(wait=False, cancel_futures=True)


def test_worker_runs_group_tasks_before_starvation(make_pool, blocker):
    pool = make_pool(2)
    blocker.block_workers(pool)

    def run_group():
        with pool.create_task_group() as group:
            child = group.submit(threading.get_ident)
        return child.result() == threading.get_ident()

    assert pool.submit(run_group).result(TEST_TIMEOUT)


def test_exit_waits_for_timed_out_task_to_return(make_pool, blocker):
    view, futures = make_pool(1).with_options(run_timeout=SHORT_TIMEOUT), []

    def run_group():
        with view.create_task_group() as group:
            futures.append(group.submit(blocker))

    owner = BackgroundCall(run_group)
    wait_until(lambda: futures and futures[0].done())
    owner.wait_until_blocked()
    blocker.release()
    with pytest.raises(ExceptionGroup) as raised:
        owner.result()
    assert [type(error) for error in raised.value.exceptions] == [vp.TaskTimeoutError]


def test_group_does_not_reference_finished_task(make_pool):
    with make_pool(1).create_task_group() as group:
        reference = weakref.ref(group.submit(int))
        wait_until(lambda: reference() is None)


@pytest.mark.parametrize("has_unrelated_head", [False, True])
def test_helping_worker_does_not_reference_finished_task(make_pool, blocker, has_unrelated_head):
    pool, references = make_pool(1), []

    def run_group():
        if has_unrelated_head:
            pool.submit(int)
        with pool.create_task_group() as group:
            group.submit(blocker)
            references.append(weakref.ref(group.submit(int)))

    pool.submit(run_group)
    blocker.wait_until_started()
    assert references[0]().cancel()
    gc.collect()
    assert references[0]() is None


def test_timer_does_not_reference_exited_group(make_pool):
    with make_pool(1).create_task_group(LONG_TIMEOUT) as group:
        reference = weakref.ref(group)
    del group
    assert reference() is None


def test_group_whose_timer_cannot_start_accepts_no_task(make_pool, monkeypatch):
    group = make_pool(1).create_task_group(LONG_TIMEOUT)
    error = vp.RejectedExecutionError(reason=vp.Reason.NO_THREAD)
    monkeypatch.setattr(_deadline_timer, "start_background_thread", lambda *_, **__: raise_error(error))
    with pytest.raises(vp.RejectedExecutionError), group:
        pass
    with pytest.raises(RuntimeError, match="only inside"):
        group.submit(int)


def test_group_is_unusable_outside_its_block(make_pool):
    pool = make_pool(1)
    group = pool.create_task_group()
    with pytest.raises(RuntimeError, match="before"):
        group.submit(int)
    with group:
        pass
    with pytest.raises(RuntimeError, match="not after it"):
        group.submit(int)
    with pytest.raises(RuntimeError, match="only once"), group:
        pass
    assert pool.stats() == (0,) * len(vp.Stats._fields)


def test_wait_until_idle_covers_subtasks_and_held_tasks(make_busy_pool, blocker):
    pool, results = make_busy_pool(), []
    view = pool.with_options(limiter=vp.Limiter(rate=200))
    pool.submit(lambda: [view.submit(results.append, index) for index in range(3)])
    assert not pool.wait_until_idle(SHORT_TIMEOUT)
    blocker.release()
    assert pool.wait_until_idle(TEST_TIMEOUT)
    assert results == [0, 1, 2] and not pool.is_shutdown()


def test_wait_until_idle_raises_on_own_worker(make_pool):
    pool = make_pool(1)
    assert pool.wait_until_idle(0)
    assert isinstance(pool.submit(pool.wait_until_idle).exception(TEST_TIMEOUT), vp.DeadlockError)
