"""The platform abstraction layer: every lock, thread and clock that the pool uses comes from here.

The model checker substitutes these names. Locks and threads are looked up in `threading` at each call, so
that gevent and eventlet can patch it before or after this import.
"""

from __future__ import annotations

import _thread
import sys
import threading
from _thread import LockType
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from threading import TIMEOUT_MAX, Thread
from time import sleep
from traceback import walk_tb
from types import BuiltinFunctionType
from typing import Any, TypeVar

__all__ = ["TIMEOUT_MAX", "LockType", "Thread", "sleep"]

T = TypeVar("T")

# A property of the build. `sys._is_gil_enabled()` is also true while any thread loads an extension.
HAS_GIL = "free-threading" not in sys.version
if not HAS_GIL and sys.version_info < (3, 14, 1) and getattr(sys.flags, "gil", None) != 1:
    raise ImportError(
        f"without the GIL, verified_pool needs Python 3.14.1 or later, not {sys.version.split()[0]}, "
        "whose OrderedDict is not thread-safe; upgrade, or set PYTHON_GIL=1"
    )

# Allocating an instance dictionary can run the garbage collector, and so a finalizer or another thread
# that allocates it too. Python 3.10 then loses one of the two, and 3.11 frees their contents twice.
DICT_RACES = sys.version_info < (3, 12)

# freezegun replaces module attributes that are `time.monotonic`, except those of `threading`, and
# does not look inside a partial. Deadlines must follow the clock that lock timeouts follow.
monotonic: partial[float] = partial(threading._time)  # type: ignore[attr-defined]

pending_helper_locks: set[LockType] = set()  # a forked child lacks the threads that would release them

_CO_VARARGS = 0x04  # as in `inspect`, whose import would double this package's
_REQUIRED_STACK_FRAMES = 40
_RECOVERY_TIMEOUT_SECONDS = 1.0


def Lock() -> LockType:
    return threading.Lock()


def RLock() -> Any:
    return threading.RLock()


def get_ident() -> int:
    return threading.get_ident()


def current_thread() -> Thread:
    return threading.current_thread()


def create_thread(target: Callable[[], object], name: str, *, daemon: bool) -> Thread:
    return threading.Thread(target=target, name=name, daemon=daemon)


def is_plain_thread(thread: Thread, target: Callable[[], object]) -> bool:
    """Whether `thread` will call `target` with no code of a thread factory around it."""
    return type(thread) is threading.Thread and getattr(thread, "_target", None) == target


def _create_thread_state() -> Any:
    return type("ThreadState", (threading.local,), {"worker": None})()


thread_state = _create_thread_state()


def get_current_worker() -> Any:
    """The `Worker` that runs on this thread, or None."""
    return thread_state.worker


def set_current_worker(worker: object) -> None:
    global thread_state
    if not isinstance(thread_state, threading.local):  # gevent or eventlet has replaced the class
        thread_state = _create_thread_state()
    thread_state.worker = worker


def unshare_decimal_context() -> None:
    """Give this thread its own `decimal` settings, which a copied `contextvars` context would share."""
    if (decimal := sys.modules.get("_decimal")) is not None:
        decimal.setcontext(decimal.getcontext().copy())


def new_with_dict(cls: type[T], /, *_: object, **__: object) -> T:
    """A `__new__` that allocates the instance dictionary while no other thread can reach the instance."""
    instance = object.__new__(cls)
    instance.__dict__  # noqa: B018
    return instance


def raised_by_handler(error: BaseException) -> bool:
    """Distinguish a signal handler's exception from that of the C call which it followed."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is not None


def has_signal_handler_frame(error: BaseException) -> bool:
    """Whether `error` came out of a signal handler, which is passed the frame that it interrupts."""
    for (caller, _), (frame, _) in pairwise(walk_tb(error.__traceback__)):
        code, variables = frame.f_code, frame.f_locals
        arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
        if code.co_flags & _CO_VARARGS:
            rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
            arguments += rest if type(rest) is tuple else ()
        if any(argument is caller for argument in arguments):
            return True
    return False


def require_stack_space() -> None:
    """Raise `RecursionError` now, before a multi-step change that could not roll back near the limit."""
    try:
        sys._getframe(sys.getrecursionlimit() // 8)  # before Python 3.12, C calls count towards the limit too
    except ValueError as error:
        if raised_by_handler(error):
            raise
    else:
        _recurse(_REQUIRED_STACK_FRAMES)


def _recurse(depth: int) -> None:
    if depth:
        _recurse(depth - 1)


def call_recovery(error: BaseException, recover: Callable[..., object], *args: object) -> None:
    """Call `recover(*args)` after `error`: on a new thread if this one is out of stack space."""
    if not isinstance(error, RecursionError):
        recover(*args)
        return
    # Only C functions are called on this stack.
    finished = _thread.allocate_lock()
    finished.acquire()

    def run_recovery() -> None:
        try:
            recover(*args)
        finally:
            finished.release()

    _thread.start_new_thread(run_recovery, ())
    finished.acquire(True, _RECOVERY_TIMEOUT_SECONDS)  # `recover` may need a lock that this thread holds


def call_uninterruptibly(fn: Callable[[], object], timeout: float | None = None) -> None:
    """Call `fn`, which must not raise, where no signal handler can interrupt it.

    `Thread.start` and `Event.set` are left holding a lock if a handler raises inside them.
    Handlers run on the main thread only, so there the call moves to a short-lived helper thread.
    If the wait for it is interrupted or exceeds `timeout`, the call still runs to its end.
    """
    if (
        threading.get_ident() != threading.main_thread().ident
        or not isinstance(_thread.start_new_thread, BuiltinFunctionType)  # green threads share a stack
        # Thread.start takes this lock, which the code that a handler suspended may hold.
        or threading._active_limbo_lock._is_owned()  # type: ignore[attr-defined]
    ):
        fn()
        return
    finished = _thread.allocate_lock()
    finished.acquire()

    def run_helper() -> None:
        try:
            fn()
        finally:
            if finished.locked():
                finished.release()
            if not HAS_GIL:
                # The caller wakes on this core, where it would wait behind this thread's slow exit.
                sleep(0)

    try:
        pending_helper_locks.add(finished)
        _thread.start_new_thread(run_helper, ())
    except RuntimeError as error:
        if raised_by_handler(error):
            raise
        fn()
    else:
        finished.acquire(True, -1 if timeout is None else timeout)
    finally:
        pending_helper_locks.discard(finished)
