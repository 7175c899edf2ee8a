"""A signal handler that raises inside `invoke_all`, inside an `imap`, or in a call that ends one's task."""

from __future__ import annotations

import concurrent.futures as cf
import threading
from collections.abc import Callable
from functools import partial

import verified_pool as vp

from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result
from .streams import EXECUTORS, select_executor


class _BulkHandlerError(vp.RejectedExecutionError, HandlerError, cf.TimeoutError, cf.CancelledError):
    """A handler's exception that also has each type that `invoke_all` and `imap` catch."""


def _check_propagation(runner: Runner, function: Callable[[], bool], unblock: Callable[[], object]) -> bool:
    """Return whether `function` raises the handler's exception before `unblock`, or else returns True."""
    call = runner.start_signalled(function, partial(raise_handler_error, error_type=_BulkHandlerError))
    is_prompt = (call.result is _BulkHandlerError) == runner.was_signalled
    runner.call(unblock)
    expected = _BulkHandlerError if runner.was_signalled else True
    return is_prompt and call.result is expected and not runner.take_reports()


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_during_invoke_all(runner: Runner) -> bool:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    return _check_propagation(runner, lambda: pool.invoke_all([int])[0].cancelled(), pool.shutdown_now)


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_during_stream_of_view(runner: Runner) -> bool:
    pool = runner.create_pool(1)
    blocker, stream = runner.submit_blocker(pool), pool.with_options().imap(bool, [1])
    return _check_propagation(runner, partial(next, stream), blocker.open) and not list(stream)


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_during_inline_item(runner: Runner) -> bool:
    """The stream was created in a re-entrant call, so its consumer runs the item."""
    streams = []

    def create_thread(target: Callable[[], None]) -> threading.Thread:
        streams.append(pool.imap(callable, [int], return_exceptions=True))
        return threading.Thread(target=target)

    pool = runner.create_pool(1, thread_factory=create_thread)
    blocker = runner.submit_blocker(pool)
    return _check_propagation(runner, partial(next, streams[0]), blocker.open) and not list(streams[0])


@expect_result((1, 0), preemptions=0, signals=1)
def _raise_in_handler_while_stream_closes(runner: Runner) -> object:
    """The running item is interrupted all the same."""
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())
    runner.call(pool.prestart_core_worker)
    stream = pool.imap(vp.sleep, [0, 5])
    runner.call(next, stream)
    active_before_close = pool.stats().active
    runner.start_signalled(stream.close, raise_handler_error)
    return active_before_close, pool.stats().active


@expect_result(True, preemptions=0, signals=1, variants=EXECUTORS)
def _raise_in_handler_while_item_is_discarded(runner: Runner, variant: str) -> bool:
    """The consumer gets one outcome: the item's result, or on a view the error of its discarded task."""
    pool = runner.create_pool(1)
    blocker = runner.submit_blocker(pool)
    call = runner.start(list, select_executor(pool, variant).imap(int, [0], return_exceptions=True))
    task = pool.queue.peek()
    runner.start_signalled(pool.discard_oldest, raise_handler_error)
    runner.call(blocker.open)
    return bool(call.result == [0 if variant == "pool" else task.exception(0) or 0])
