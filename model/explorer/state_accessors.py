"""Reads and writes the state of one object, without running any of the checked program's code."""

from __future__ import annotations

import copy
import io
import itertools
import os
import queue
import random
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from gc import get_referents
from inspect import CO_VARARGS, CO_VARKEYWORDS, GEN_CREATED, getgeneratorstate
from types import (
    CellType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from ..engine.instrumentation.access_recording import ABSENT, lookup_in_mro
from ..engine.primitives.locks import Lock

_PATCHED_MEMBERS = ("__hash__", "__init__")  # `explore` patches these itself, during a run
_COPYABLE_ITERATORS = frozenset(map(type, map(iter, ([0], (), range(0), "", "é", b""))))


class Accessor(NamedTuple):
    """The state of an object, as a list of values."""

    read: Callable[[Any], list[Any]]
    write: Callable[[Any, list[Any]], object]
    by_value: bool = False  # the values are copies, which are compared with `==` and not traversed


def _split_items(values: list[Any]) -> list[tuple[Any, Any]]:
    middle = len(values) // 2
    return list(zip(values[:middle], values[middle:], strict=True))


def _write_mapping(base: Any, mapping: Any, values: list[Any]) -> None:
    items = _split_items(values)
    # Existing keys stay in place if possible, because a real thread may be reading the mapping.
    keys = [*base.keys(mapping)]
    if len(keys) >= len(items) and all(key is item[0] for key, item in zip(keys, items, strict=False)):
        for _ in keys[len(items) :]:
            base.popitem(mapping)  # not by key, whose hash may have been valid only during the run
    else:
        base.clear(mapping)
    for key, value in items:
        base.__setitem__(mapping, key, value)


def _create_mapping_accessor(base: Any) -> Accessor:
    return Accessor(
        lambda mapping: [*base.keys(mapping), *base.values(mapping)], partial(_write_mapping, base)
    )


def _create_collection_accessor(base: Any, fill: Callable[[Any, Any], object]) -> Accessor:
    return Accessor(
        lambda obj: [*base.__iter__(obj)], lambda obj, values: (base.clear(obj), fill(obj, values))
    )


def _read_class(cls: type) -> list[Any]:
    members = {name: value for name, value in vars(cls).items() if name not in _PATCHED_MEMBERS}
    return [*members, *members.values()]


def _write_class(cls: type, values: list[Any]) -> None:
    saved, current = dict(_split_items(values)), dict(_split_items(_read_class(cls)))
    for name in current.keys() - saved.keys():
        type.__delattr__(cls, name)
    for name, value in saved.items():
        if current.get(name, ABSENT) is not value:
            type.__setattr__(cls, name, value)


def _write_namespace(namespace: dict[str, Any], values: list[Any]) -> None:
    saved = dict(_split_items(values))
    for name in namespace.keys() - saved.keys():
        if not issubclass(type(namespace[name]), ModuleType):  # a submodule stays imported
            del namespace[name]
    namespace.update(saved)


def _write_cell(cell: CellType, values: list[Any]) -> None:
    if values:
        cell.cell_contents = values[0]
    else:
        del cell.cell_contents


def list_slots(cls: type) -> list[MemberDescriptorType]:
    """Return the slots that `cls` and its bases declare."""
    members = [member for base in cls.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    return [member for member in members if type(member) is MemberDescriptorType]


def _read_fields(fields: list[Any], obj: object) -> list[Any]:
    values = []
    for field in fields:
        try:
            values.append(field.__get__(obj))
        except Exception:  # an empty slot, or a proxy with no target
            values.append(ABSENT)
    return values


def _write_fields(fields: list[Any], obj: object, values: list[Any]) -> None:
    for field, current, saved in zip(fields, _read_fields(fields, obj), values, strict=True):
        if current is not saved:
            with suppress(AttributeError, TypeError):
                field.__delete__(obj) if saved is ABSENT else field.__set__(obj, saved)


def create_field_accessor(cls: type) -> Accessor | None:
    """Return the accessor of the class, the instance dictionary and the slots of instances of `cls`."""
    fields: list[Any] = list_slots(cls)
    if type(lookup_in_mro(cls, "__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
        fields.append(lookup_in_mro(cls, "__dict__"))
    if not fields:
        return None
    fields.append(vars(object)["__class__"])
    return Accessor(partial(_read_fields, fields), partial(_write_fields, fields))


def _read_simple_queue(source: queue.SimpleQueue[Any]) -> list[Any]:
    # Before Python 3.13 the items are the tail of a list, and from then on they are direct referents.
    referents = [referent for referent in get_referents(source) if referent is not type(source)]
    is_list = len(referents) == 1 and _SIMPLE_QUEUE_HAS_LIST
    items = referents[0] if is_list else referents
    return items[len(items) - source.qsize() :]


_SIMPLE_QUEUE_HAS_LIST = [] in get_referents(queue.SimpleQueue())


def _write_simple_queue(source: queue.SimpleQueue[Any], values: list[Any]) -> None:
    while not source.empty():
        source.get_nowait()
    for value in values:
        source.put(value)


def _write_stream(stream: Any, values: list[Any]) -> None:
    base: Any = io.StringIO if isinstance(stream, io.StringIO) else io.BytesIO
    if values:
        base.__init__(stream, values[0], *[""] * (base is io.StringIO))
        stream.seek(values[1])


def _write_buffer(buffer: Any, values: list[Any]) -> None:
    if hasattr(buffer, "extend"):  # a bytearray or an array, whose length may have changed
        del buffer[:]
        getattr(buffer, "frombytes", buffer.extend)(values[0])
    else:
        memoryview(buffer).cast("B")[:] = values[0]


def _write_environment(environment: Any, values: list[Any]) -> None:
    for name in environment.keys() - values[0].keys():
        del environment[name]
    environment.update(values[0].items() - environment.items())


def _remove_scheduled_waiters(waiters: deque[Any], _: object) -> None:
    for waiter in [waiter for waiter in [*waiters] if isinstance(waiter, Lock)]:
        waiters.remove(waiter)


CLASS = Accessor(_read_class, _write_class)
NAMESPACE = Accessor(lambda namespace: [*namespace, *namespace.values()], _write_namespace)
BUFFER = Accessor(lambda buffer: [memoryview(buffer).tobytes()], _write_buffer, True)
# A real thread may start to wait on a `Condition` during the search, and must stay in its queue.
CONDITION_WAITERS = Accessor(
    lambda waiters: [any(isinstance(w, Lock) for w in [*waiters])], _remove_scheduled_waiters, True
)
EMPTY_CACHE = Accessor(
    lambda cache: [cache.cache_info().currsize], lambda cache, _: cache.cache_clear(), True
)
_STREAM = Accessor(
    lambda stream: [] if stream.closed else [stream.getvalue(), stream.tell()], _write_stream, True
)
# By base class, in order of precedence.
CONTENT_ACCESSORS: dict[type, Accessor] = {
    OrderedDict: _create_mapping_accessor(OrderedDict),
    dict: _create_mapping_accessor(dict),
    list: _create_collection_accessor(list, list.extend),
    deque: _create_collection_accessor(deque, deque.extend),
    set: _create_collection_accessor(set, set.update),
    CellType: Accessor(get_referents, _write_cell),
    queue.SimpleQueue: Accessor(_read_simple_queue, _write_simple_queue),
    io.StringIO: _STREAM,
    io.BytesIO: _STREAM,
    random.Random: Accessor(
        lambda rng: [super(random.Random, rng).getstate()],
        lambda rng, values: super(random.Random, rng).setstate(values[0]),
        True,
    ),
    type(os.environ): Accessor(lambda environment: [dict(environment)], _write_environment, True),
}


def is_writable_buffer(obj: Any) -> bool:
    """Return whether `obj` exposes contiguous, writable memory, as a `bytearray` or a NumPy array does."""
    try:
        with memoryview(obj) as view:
            return not view.readonly and view.c_contiguous and "O" not in view.format
    except (TypeError, ValueError, BufferError):
        return False


def create_iterator_factory(obj: Any) -> Callable[[], object] | None:
    """Return a function that creates copies of the iterator `obj`, or None if it cannot be copied.

    An iterator cannot be rewound, so each run gets a copy. `obj` may also be an iterator's `__next__`.
    """
    cls = type(obj)
    if cls is MethodWrapperType and obj.__name__ == "__next__":
        factory: Any = create_iterator_factory(obj.__self__)
        return factory and (lambda: factory().__next__)
    if cls in _COPYABLE_ITERATORS:
        return partial(copy.copy, obj)
    if cls is itertools.count:
        with suppress(ValueError):  # only its `repr` exposes its state
            return partial(cls, *map(int, repr(obj)[len("count(") : -1].split(",")))
    elif cls is itertools.cycle:
        sources = [referent for referent in get_referents(obj) if referent is not cls]
        if len(sources) == 2 and type(sources[0]) in _COPYABLE_ITERATORS and not sources[1]:
            return lambda: itertools.cycle(copy.copy(sources[0]))
    elif cls is GeneratorType and getgeneratorstate(obj) == GEN_CREATED:
        code, frame = obj.gi_code, obj.gi_frame
        function = frame.f_globals.get(code.co_name)
        is_simple = not (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS) or code.co_posonlyargcount)
        if (
            is_simple
            and type(function) is FunctionType
            and function.__code__.co_firstlineno == code.co_firstlineno
        ):
            return partial(function, **frame.f_locals)
    return None
