"""The library's exceptions, and where an exception goes when no caller can receive it."""

from __future__ import annotations

import concurrent.futures as cf
import sys
import threading
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ._platform import call_recovery, current_thread, get_current_worker, has_signal_handler_frame

T = TypeVar("T")


class Interrupted(BaseException):
    """Raised by this library's waits inside an interrupted task. `except Exception` does not catch it."""


class TaskInterruptedError(Interrupted, Exception):
    """The exception in the future of a task that `Interrupted` ended."""


if TYPE_CHECKING or cf.TimeoutError is TimeoutError:
    _TimeoutError = TimeoutError
else:  # two classes on Python 3.10
    _TimeoutError = type("_TimeoutError", (TimeoutError, cf.TimeoutError), {})


class TaskTimeoutError(_TimeoutError):
    """A task exceeded its `queue_timeout` or `run_timeout`."""


class DeadlockError(RuntimeError):
    """A wait was refused because it could only end after the waiting thread continues."""


class Reason(Enum):
    """Why a pool rejected a task."""

    FULL = "full"
    SHUT_DOWN = "shut down"
    NO_THREAD = "no thread"


class RejectedExecutionError(RuntimeError):
    """The pool did not accept a task, or dropped it unstarted. `reason` is a `Reason`."""

    def __init__(self, message: str = "the task was rejected", reason: Reason = Reason.FULL) -> None:
        super().__init__(message)
        self.reason = reason


class Rejection(NamedTuple):
    """A rejection that is not yet an exception: under most policies it never becomes one."""

    reason: Reason
    cause: BaseException | None = None

    def create_error(self, pool_description: str, detail: str | None = None) -> RejectedExecutionError:
        summary, remedy = _MESSAGES[self.reason]
        error = RejectedExecutionError(f"{summary} ({pool_description}); {detail or remedy}", self.reason)
        error.__cause__ = self.cause
        return error


_MESSAGES = {
    Reason.FULL: (
        "task rejected: the pool is full",
        "submit more slowly, raise max_workers or the queue's capacity, or set another rejection_policy",
    ),
    Reason.SHUT_DOWN: ("cannot schedule new futures after shutdown", "a pool cannot be restarted"),
    Reason.NO_THREAD: (
        "task rejected: no thread could be started",
        "check thread_factory, worker_context and the process's thread limit, then submit again",
    ),
}
FULL = Rejection(Reason.FULL)
SHUT_DOWN = Rejection(Reason.SHUT_DOWN)


class ThreadStartError(Exception):
    """Internal: a thread factory or `Thread.start` failed with `__cause__`."""


def is_signal_error(error: BaseException) -> bool:
    """Whether `error`, out of a task that ran on this thread, is Ctrl-C or another signal's exception."""
    return isinstance(error, KeyboardInterrupt) or (
        get_current_worker() is None and has_signal_handler_frame(error)
    )


def must_propagate(error: BaseException) -> bool:
    """Whether `error` may be Ctrl-C or another signal's exception, which the calling thread has to see."""
    return get_current_worker() is None and (
        not isinstance(error, Exception) or has_signal_handler_frame(error)
    )


def report_uncaught_exception(error: BaseException) -> None:
    """Pass `error` to `threading.excepthook`, as if it had ended a thread."""
    details = threading.ExceptHookArgs((type(error), error, error.__traceback__, current_thread()))
    try:
        threading.excepthook(details)
    except BaseException as hook_error:
        if must_propagate(hook_error):
            raise
        sys.__excepthook__(type(hook_error), hook_error, hook_error.__traceback__)


def call_hook(hook: Callable[..., object], *args: object) -> None:
    """Call a user's hook, and report its exception instead of raising it."""
    try:
        hook(*args)
    except BaseException as error:
        if must_propagate(error):
            raise
        report_uncaught_exception(error)


def call_with_retry_on_interrupt(step: Callable[..., T], *args: object) -> T:
    """Run an idempotent step. If an exception such as Ctrl-C aborts it, run it again and re-raise."""
    try:
        return step(*args)
    except BaseException as error:
        call_recovery(error, step, *args)
        raise
