"""Starting a thread in a way that Ctrl-C cannot corrupt.

`Thread.start` takes two locks, and a signal handler that raises inside it can leave either one held. For a
plain `Thread` on a reviewed Python version, `start_directly` does the same steps with no lock. Any other
thread needs `call_uninterruptibly`, which on the main thread costs a second, short-lived thread.
"""

from __future__ import annotations

import _thread
import contextvars
import sys
import threading
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

from ._platform import pending_helper_locks, raised_by_handler

_threading: Any = threading
_IS_REVIEWED_VERSION = sys.implementation.name == "cpython" and sys.version_info < (3, 16)
_START_FUNCTION_NAME = "_start_joinable_thread" if sys.version_info >= (3, 13) else "_start_new_thread"


class _StartedEvent:
    """Replaces `Thread._started`. Only the new thread sets it, and only its starter waits for it."""

    __slots__ = ("flag", "lock")

    def __init__(self) -> None:
        self.flag = False
        self.lock = _thread.allocate_lock()
        self.lock.acquire()

    def is_set(self) -> bool:
        return self.flag

    def set(self) -> None:
        self.flag = True
        if self.lock.locked():  # a fork may have released it
            self.lock.release()

    def _at_fork_reinit(self) -> None:
        pass


def can_start_directly(thread: Any) -> bool:
    """Whether `thread.start` is the standard library's own, with no subclass, agent or green thread."""
    start = getattr(thread.start, "__func__", None)
    return (
        _IS_REVIEWED_VERSION
        and type(thread) is threading.Thread
        and type(start) is FunctionType
        and start.__globals__ is vars(threading)
        and type(getattr(threading, _START_FUNCTION_NAME)) is BuiltinFunctionType
        and thread.ident is None
    )


def start_directly(thread: Any, errors: list[Exception]) -> bool:
    """Start `thread` and return True, or append the error to `errors`. Raises only a handler's exception."""
    started = thread._started = _StartedEvent()
    if sys.version_info >= (3, 14) and thread._context is None:
        inherits_context = sys.flags.thread_inherit_context
        thread._context = contextvars.copy_context() if inherits_context else contextvars.Context()
    if sys.version_info >= (3, 13):
        handle = thread._os_thread_handle if sys.version_info >= (3, 14) else thread._handle
        start = partial(
            _threading._start_joinable_thread, thread._bootstrap, handle=handle, daemon=thread.daemon
        )
    else:
        start = partial(_threading._start_new_thread, thread._bootstrap, ())
    try:
        pending_helper_locks.add(started.lock)  # a forked child, which lacks the thread, releases it
        _threading._limbo[thread] = thread  # no handler can run between this and the start
        start()
    except Exception as error:
        if raised_by_handler(error):
            raise
        _threading._limbo.pop(thread, None)
        errors.append(error)
        return False
    else:
        started.lock.acquire()
        return True
    finally:
        pending_helper_locks.discard(started.lock)
