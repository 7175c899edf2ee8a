"""Numbers objects in creation order, so that `hash`, `id` and the order of sets are the same in every run."""

from __future__ import annotations

import weakref
from collections.abc import Container
from concurrent.futures import Future
from typing import Any

from ..engine.runtime.execution import Execution, active

_ID_ALIGNMENT = 16
_NUMBERS_PER_THREAD = 1 << 24
_RETAINED_TYPES = (Future,)  # the end of a run looks for their unretrieved exceptions


def hash_thread(handle: Any) -> int:
    """`Thread.__hash__`. A thread that was created outside the run keeps its default hash."""
    return vars(handle).get("_run_hash") or object.__hash__(handle)


def construct(cls: Any, /, *args: object, **keywords: object) -> object:
    """Call `cls`, and number the new object before its `__init__` can hash it."""
    __tracebackhide__ = True
    if cls.__new__ is not object.__new__ or type(cls).__call__ is not type.__call__:
        return cls(*args, **keywords)  # a subclass that customizes its creation
    has_initializer = cls.__init__ is not object.__init__
    obj = object.__new__(cls) if has_initializer else cls(*args, **keywords)
    if active.run is not None:
        _assign_number(active.run, obj)
    if has_initializer:
        cls.__init__(obj, *args, **keywords)
    return obj


def _assign_number(run: Execution, obj: object) -> None:
    """Each thread has its own range of numbers, so they do not depend on the schedule."""
    thread_index = run.current.index if run.current else -1
    count = run.extras[construct, thread_index] = run.extras.get((construct, thread_index), 0) + 1
    numbers, retain = run.extras.setdefault(construct, {}), run.hasher.retain
    number = (thread_index + 1) * _NUMBERS_PER_THREAD + count
    numbers[id(obj)] = number, obj if retain is None else retain(obj, numbers)


def get_stable_id(obj: object, /) -> int:
    """`id`. The result for a numbered object is odd, so it cannot equal a real address."""
    entry = active.run.extras.get(construct, {}).get(id(obj)) if active.run else None
    return id(obj) if entry is None else int(entry[0]) * _ID_ALIGNMENT + 1


def retain_weakly(module_names: Container[str], obj: object, table: dict[int, Any]) -> object:
    """Return what keeps the entry of `obj` in `table` valid: a weak reference if possible, else `obj`."""
    cls, address, run = type(obj), id(obj), active.run
    if cls.__module__ not in module_names or not cls.__weakrefoffset__ or issubclass(cls, _RETAINED_TYPES):
        return obj

    def remove_entry(_: object) -> None:
        table.pop(address, None)
        if run is not None and run.tracking and run.current is not None:
            run.hasher.add_global_write(run.current)  # it clears every weak reference to the object

    return weakref.ref(obj, remove_entry)


def hash_by_creation_order(obj: object) -> int:
    """The `__hash__` of an instrumented class that defines none."""
    entry = active.run.extras.get(construct, {}).get(id(obj)) if active.run else None
    return object.__hash__(obj) if entry is None else int(entry[0])
