"""What reaches `threading.excepthook` when a worker fails to start or crashes, and what the hook may do."""

import threading
from contextlib import nullcontext

import pytest
from harness import TEST_TIMEOUT, raise_error, wait_until
from verified_pool import Growth, Reason


class EmptyError(Exception):
    """False in a boolean context, like an exception that is an empty collection."""

    def __len__(self):
        return 0


def list_causes(errors):
    """Each error, or for one that is chained, its cause."""
    return [error if error.__cause__ is None else error.__cause__ for error in errors]


def create_failing_factory(error):
    return lambda target: raise_error(error)


def create_context_that_fails_once(blocker, error):
    errors = [error]
    return lambda: (blocker(), raise_error(errors.pop())) if errors else nullcontext()


def crash_next_idle_wait(pool, error):
    errors, ready_in = [error], pool._core.queue.ready_in
    pool._core.queue.ready_in = lambda: raise_error(errors.pop()) if errors else ready_in()


def test_failed_start_for_backlog_is_reported(make_busy_pool, uncaught_errors):
    pool, error = make_busy_pool(), OSError()
    pool.submit(int)
    pool.thread_factory = create_failing_factory(error)
    pool.resize(max_workers=2)
    assert uncaught_errors == [error]


@pytest.mark.parametrize("error_type", [OSError, EmptyError])
def test_failed_start_for_waiting_task_is_reported(make_pool, uncaught_errors, error_type):
    pool, error = make_pool(2, core_workers=1, growth=Growth.QUEUE_FIRST), error_type()
    pool.prestart_core_worker()
    pool.thread_factory = create_failing_factory(error)
    assert pool.submit(lambda: pool.submit(abs, -1).result()).result(TEST_TIMEOUT) == 1
    assert (uncaught_errors if error else list_causes(uncaught_errors)) == [error]


def test_executed_task_without_thread_is_reported(make_pool, blocker, uncaught_errors):
    error = OSError()
    pool = make_pool(1, worker_context=create_context_that_fails_once(blocker, error))
    pool.execute(int)
    pool.shutdown(wait=False)
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    cause, rejection = uncaught_errors
    assert (cause, rejection.reason, rejection.__cause__) == (error, Reason.NO_THREAD, error)


def test_cancelled_task_of_failed_worker_is_not_reported(make_pool, blocker, uncaught_errors):
    error = OSError()
    pool = make_pool(1, worker_context=create_context_that_fails_once(blocker, error))
    pool.execute(int)
    assert len(pool.shutdown_now()) == 1
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    assert uncaught_errors == [error]


def test_executed_task_of_broken_pool_is_not_reported(make_pool, blocker, uncaught_errors):
    pool = make_pool(1, initializer=lambda: (blocker(), raise_error(OSError())))
    pool.execute(int)
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    assert (pool.stats().rejected, uncaught_errors) == (1, [])


@pytest.mark.parametrize("failure", ["crash", "context"])
def test_task_submitted_by_excepthook_runs_on_another_worker(make_pool, blocker, monkeypatch, failure):
    context = create_context_that_fails_once(blocker, OSError()) if failure == "context" else None
    pool, futures = make_pool(1, worker_context=context), []
    monkeypatch.setattr(threading, "excepthook", lambda _: futures.append(pool.submit(abs, -1)))
    if failure == "crash":
        blocker.block_workers(pool)
        crash_next_idle_wait(pool, MemoryError())
    else:
        pool.submit(int)
    blocker.release()
    wait_until(lambda: futures, "the call of threading.excepthook")
    assert futures[0].result(TEST_TIMEOUT) == 1
