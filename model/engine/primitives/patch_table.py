"""The standard library attributes that a program replaces, and their replacements."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from types import FrameType
from typing import Any

from ..runtime.execution import active
from . import clock, thread_handles
from .locks import Lock, RLock
from .scheduling_points import get_execution

_DEBUGGERS = frozenset({"bdb", "pdb", "pydevd", "_pydevd_bundle", "debugpy", "ipdb", "pudb"})
_WALL_CLOCK = 1_800_000_000.0


def create_weak_reference(
    referent: object, callback: Callable[[Any], object] | None = None
) -> weakref.ref[Any]:
    """Return a weak reference whose `callback` is called only during the current run."""
    if callback is None:
        return weakref.ref(referent)
    creating_run = weakref.ref(get_execution())

    def call_if_run_is_open(reference: object) -> None:
        run = active.run
        if run is not None and run is creating_run() and not run.closed:
            callback(reference)

    return weakref.ref(referent, call_if_run_is_open)


def get_stable_hash(obj: object) -> int:
    """Return a hash that is equal in every run, so that sets iterate in the same order."""
    attributes, run = vars(obj), active.run
    if "_run_hash" not in attributes:
        if run is None or run.closed:
            return object.__hash__(obj)
        attributes["_run_hash"] = run.extras[hash] = run.extras.get(hash, 0) + 1
    return attributes["_run_hash"]  # type: ignore[no-any-return]


def is_debugger(frame: FrameType | None) -> bool:
    """Return whether `frame` runs a debugger's own code."""
    return frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _DEBUGGERS


@lru_cache(maxsize=256)
def create_dispatcher(real: Any, replacement: Any) -> Any:
    """Return a callable that calls `replacement` on logical threads and `real` elsewhere."""

    def dispatch(*args: Any, **keywords: Any) -> Any:
        run = active.run
        if run is None or run.current is None:
            return real(*args, **keywords)
        # From Python 3.14, pdb ignores every thread except the first that `current_thread` returned.
        if is_debugger(sys._getframe().f_back):
            return run.call_unscheduled(partial(real, *args, **keywords))
        return replacement(*args, **keywords)

    if not isinstance(real, type):
        return wraps(real)(dispatch)
    members = {
        "__call__": staticmethod(dispatch),
        "__instancecheck__": lambda _, x: isinstance(x, (real, replacement)),
    }
    return type("Dispatcher", (type,), members)(real.__name__, (), {})


REPLACEMENTS: list[tuple[object, str, Any]] = [
    (threading, "Lock", Lock),
    (threading, "RLock", RLock),
    (threading, "_allocate_lock", Lock),
    (threading, "_CRLock", RLock),
    (threading, "current_thread", thread_handles.current_thread),
    (threading, "get_ident", thread_handles.get_ident),
    (threading, "_time", partial(clock.read_clock, 0)),
    (threading.Thread, "start", thread_handles.start),
    (threading.Thread, "join", thread_handles.join),
    (threading.Thread, "is_alive", thread_handles.is_alive),
    (time, "sleep", clock.sleep),
    *[
        (time, name + unit, partial(clock.read_clock, offset, scale))
        for name, offset in [("monotonic", 0), ("perf_counter", 0), ("time", _WALL_CLOCK)]
        for unit, scale in [("", None), ("_ns", 10**9)]
    ],
]
