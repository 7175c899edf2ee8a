"""Finds the objects that a pool keeps alive.

A weak reference cannot tell, because the engine holds every object that a run has accessed.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

from ... import engine

CHECKER_PACKAGE = __name__.partition(".workloads")[0]
_POOL_PACKAGE = CHECKER_PACKAGE.rpartition(".")[0]
# Through these a thread references the exception hooks and `sys.stderr`, and so most of the process.
_PROCESS_WIDE_ATTRIBUTES = ("_invoke_excepthook", "_stderr")
_SCALAR_TYPES = (bool, int, float, str, type(None))  # whether two equal ones are one object is arbitrary


def iterate_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_pool_frame(frame: FrameType) -> bool:
    module_name = frame.f_globals.get("__name__", "")
    return bool(module_name.startswith(_POOL_PACKAGE) and not module_name.startswith(CHECKER_PACKAGE))


def _list_referents(value: object) -> Iterable[object]:
    if isinstance(value, FrameType):
        return list(value.f_locals.values()) if _is_pool_frame(value) else ()
    if isinstance(value, threading.Thread):
        return [member for name, member in vars(value).items() if name not in _PROCESS_WIDE_ATTRIBUTES]
    if isinstance(value, FunctionType):
        return *(value.__closure__ or ()), *(value.__defaults__ or ())
    return gc.get_referents(value)


def list_reachable_objects(roots: Iterable[object], excluded: Iterable[object]) -> list[object]:
    """Return what `roots` and the frames of the pool's own threads reference, directly or not.

    It follows no reference of a class, a module, an object of the engine or one of `excluded`.
    """
    pending, visited_ids, objects = [*roots], set(map(id, excluded)), []
    for thread in engine.get_threads():
        if not thread.must_finish and not thread.finished and thread.greenlet is not None:
            pending += iterate_frames(thread.greenlet.gr_frame)
    while pending:
        value = pending.pop()
        is_ignored = type(value) in _SCALAR_TYPES or isinstance(value, type | ModuleType | CodeType)
        if not is_ignored and id(value) not in visited_ids:
            visited_ids.add(id(value))
            objects.append(value)
            if not type(value).__module__.startswith(engine.__name__):
                pending += _list_referents(value)
    return objects
