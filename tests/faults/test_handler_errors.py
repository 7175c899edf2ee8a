"""An exception from a signal handler reaches the interrupted caller, after the pool has recovered."""

import signal
import sys
import threading
from functools import partial

import pytest
from harness import LONG_TIMEOUT, BackgroundCall, raise_error
from injection import for_each_injection_point
from verified_pool import Future, ThreadPoolExecutor
from verified_pool.base import _platform


def raise_timeout(signal_number, frame):
    raise TimeoutError("from a handler")


def raise_timeout_with_varargs(*args):
    raise TimeoutError("from a handler")


@pytest.mark.parametrize("handler", [raise_timeout, raise_timeout_with_varargs])
def test_handler_error_inside_callback_is_raised_not_logged(caplog, handler):
    future = Future()
    future.add_done_callback(lambda _: signal.raise_signal(signal.SIGINT))
    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(TimeoutError, match="from a handler"):
            future.cancel()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert future.cancelled() and not caplog.records


def test_keyboard_interrupt_inside_excepthook_is_raised_not_printed(make_pool, monkeypatch, capsys):
    class FailingPool(ThreadPoolExecutor):
        def terminated(self):
            raise ValueError

    pool = make_pool(1, pool_class=FailingPool)
    monkeypatch.setattr(threading, "excepthook", lambda details: raise_error(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        pool.shutdown()
    assert pool.is_terminated() and capsys.readouterr().err == ""


def test_value_error_from_handler_is_not_mistaken_for_shallow_stack(make_pool):
    pool = make_pool(1)

    def run_case(point):
        try:
            point.run(partial(pool.resize, max_workers=2), partial(raise_error, ValueError))
        except ValueError:
            assert point.location
        else:
            assert not point.location, "the ValueError was swallowed"

    def descend(depth):
        return descend(depth - 1) if depth else for_each_injection_point(run_case)

    descend(sys.getrecursionlimit() // 4)


def test_recovery_runs_on_calling_thread():
    thread_ids = []
    _platform.call_recovery(KeyboardInterrupt(), lambda: thread_ids.append(threading.get_ident()))
    assert thread_ids == [threading.get_ident()]


def test_recovery_from_recursion_error_runs_on_new_thread_and_is_awaited(blocker, monkeypatch):
    def recover(thread_ids):
        thread_ids.append(threading.get_ident())
        blocker()

    thread_ids = []
    monkeypatch.setattr(_platform, "_RECOVERY_TIMEOUT_SECONDS", LONG_TIMEOUT)
    call = BackgroundCall(_platform.call_recovery, RecursionError(), recover, thread_ids)
    blocker.wait_until_started()
    call.wait_until_blocked()
    blocker.release()
    call.result()
    assert thread_ids != [call.thread.ident]
