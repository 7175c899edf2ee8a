"""An error in the worker loop completes the task that the worker was running."""

from harness import BackgroundCall, raise_error, wait_until
from verified_pool import Future


def test_waiter_wakes_although_the_error_recurs(make_pool, make_blocker, monkeypatch, uncaught_errors):
    error, task = MemoryError(), make_blocker()
    monkeypatch.setattr(Future, "_on_stop", lambda _: raise_error(error))
    future = make_pool(1).with_options(key=0).submit(lambda: task() or 7)
    waiter = BackgroundCall(future.result).wait_until_blocked()
    task.release()
    assert waiter.result() == 7
    wait_until(lambda: uncaught_errors == [error])
