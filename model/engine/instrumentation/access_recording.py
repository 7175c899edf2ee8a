"""Turns attribute accesses and lists of `MemoryAccess` into scheduling points and hash updates."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from ..runtime.execution import Execution
from ..runtime.state_hash import GLOBAL
from ..runtime.threads import SourceLocation
from .builtin_effects import (
    ALL_MEMORY,
    EXTERNAL_STATE,
    FOREIGN,
    KEYED,
    LOCAL,
    OPAQUE,
    PLAIN,
    READ_ALL,
    RECORD,
    WRITE_ALL,
    WRITE_EXTERNAL,
    MemoryAccess,
    is_iterator_type,
)

ABSENT = object()
IMMUTABLE_TYPE = 1 << 8
_IN_PLACE_OPERATORS = frozenset({"iadd", "isub", "imul", "iand", "ior", "ixor"})
_METHOD_TYPES = frozenset(
    {
        FunctionType,
        staticmethod,
        classmethod,
        MethodDescriptorType,
        WrapperDescriptorType,
        ClassMethodDescriptorType,
    }
)


def take_access_step(
    run: Execution,
    site: SourceLocation,
    accesses: list[MemoryAccess],
    stored: tuple[Any, ...] = (),
    reclassify: Callable[[], list[MemoryAccess]] | None = None,
) -> int | None:
    """Pass a scheduling point and record `accesses`, which may store the values `stored`.

    If other threads ran meanwhile, `reclassify` updates `accesses` in place. Returns the thread's hash
    without the versions that it read, or None if the run is not tracking.
    """
    current, tick = run.current, run.tick
    if current is None or not run.enter_scheduling_point(site):
        return None
    if reclassify is not None and run.tick != tick:
        accesses[:] = reclassify() or accesses
    subject, key, writes = accesses[0]
    is_object = subject is not ALL_MEMORY and subject is not EXTERNAL_STATE
    locations = [run.locate(subject, key, site)]
    if len(accesses) > 1:
        locations += [run.locate(obj, key, site) for obj, key, _ in accesses[1:]]
    if stored and writes and is_object:
        for value in stored:
            if value is not None and type(value) is not int:  # which need no id
                run.hash_value(value, site)
    if not run.tracking:
        return None
    hash_before = hash((current.local_hash, site.number, locations[0]))
    if is_object and len(accesses) == 1:  # the common case, inlined
        run.record(site, locations[0], 0 if writes else None)
    else:
        record_accesses(run, site, accesses, locations)
    return hash_before


def record_accesses(
    run: Execution, site: SourceLocation, accesses: list[MemoryAccess], locations: list[int]
) -> None:
    """Record `accesses` at `locations`. Reads come first, because a written value may depend on them."""
    current, hasher = run.current, run.hasher
    assert current is not None
    writes = []
    for (obj, _, is_write), location in zip(accesses, locations, strict=True):
        if obj is ALL_MEMORY or obj is EXTERNAL_STATE:
            location = GLOBAL
            if obj is ALL_MEMORY or not site.coarse:
                hasher.add_global_read()
                current.local_hash = hash((current.local_hash, hasher.total))
        if is_write:
            writes.append(location)
        else:
            run.record(site, location)
    for location in writes:
        run.record(site, location, 0)
    if GLOBAL in writes and any(access is WRITE_ALL for access in accesses):
        hasher.add_global_write(current)


def refine_hashes(
    run: Execution, site: Any, hash_before: int, access: MemoryAccess, subject: Any, result: object
) -> None:
    """After a call on one container, hash only `result` and the new contents, to merge more states."""
    obj, key, writes = access
    hasher, current = run.hasher, run.current
    if current is None or not run.tracking:
        return
    if run.trace is not None and result is not None:
        run.trace.set_value(site, result)
    if obj is EXTERNAL_STATE or obj is ALL_MEMORY:
        return
    result_hash = hasher.hash_value(result)
    if (
        result_hash is not None
        and site.name not in _IN_PLACE_OPERATORS
        and not is_iterator_type(type(subject))
    ):
        current.local_hash = hash((hash_before, result_hash))
    if writes:
        version = hasher.hash_contents(obj) if key is None else hasher.hash_value(subject.get(key, ABSENT))
        if version is not None:
            hasher.refine_store(run.locate(obj, key, site), version)


# Instance dictionaries


def register_instance_dict(run: Execution, obj: object, attributes: Any) -> Any:
    """Make accesses to `attributes`, which is returned, count as accesses to the attributes of `obj`."""
    run.instance_dicts[id(attributes)] = obj, attributes
    return attributes


def convert_dict_accesses(
    run: Execution, accesses: list[MemoryAccess], function: Any, args: tuple[Any, ...], *, is_open: bool
) -> list[MemoryAccess]:
    """Replace each access to a registered instance dictionary with accesses to attributes."""
    converted: list[MemoryAccess] = []
    for access in accesses:
        entry, writes = run.instance_dicts.get(id(access[0])), access[2]
        if entry is None:
            converted.append(access)
            continue
        owner, attributes = entry
        keys = args[1:2] if args and args[0] is attributes else args[:1]
        is_keyed = getattr(function, "__name__", "") in KEYED and keys and type(keys[0]) is str
        if is_keyed:
            converted.append((owner, keys[0], writes))
        elif is_open:  # it also conflicts with the creation of any attribute
            converted.append(WRITE_ALL if writes else READ_ALL)
        else:
            added_keys = [key for argument in args if type(argument) is dict for key in argument]  # `update`
            converted += [access, *[(owner, key, writes) for key in (*attributes, *added_keys)]]
        if writes and is_keyed:
            run.program.before_store(owner, keys[0])
        elif writes:
            run.program.before_store(owner, None)
    return converted


# Attributes


def record_load(run: Execution, site: Any, obj: Any, name: object) -> None:
    """Take the step that precedes a read of the attribute `name` of `obj`."""
    category = run.program.categories[type(obj)]
    if category is LOCAL:
        name = _get_thread_local_key(run, site, obj, name)
    elif site.is_open:
        accesses = _list_attribute_reads(run, obj, name, category)
        if accesses and take_access_step(run, site, accesses) is not None and run.trace is not None:
            run.trace.set_value(site, get_static_attribute(obj, str(name)))
        return
    has_attributes = category is PLAIN or category in (RECORD, LOCAL) or type(obj).__dictoffset__
    is_slot = not has_attributes and type(lookup_in_mro(type(obj), name)) is MemberDescriptorType
    if (has_attributes or is_slot) and run.enter_scheduling_point(site):
        run.record(site, run.locate(obj, name, site))


def record_store(run: Execution, site: Any, obj: object, name: object, value: object) -> None:
    """Take the step that precedes a write of `value` to the attribute `name` of `obj`."""
    program = run.program
    category = program.categories[type(obj)]
    if category is LOCAL:
        name = _get_thread_local_key(run, site, obj, name)
    elif program.is_open_program:
        program.before_store(obj, name)
        if site.is_open and (accesses := _list_indirect_writes(run, obj, name, category)):
            take_access_step(run, site, accesses)
            return
    if not run.tracking and run.skip_marker(site):  # a shortcut for speed
        run.hasher.assign_missing_ids(run.current, obj, value)
    elif run.enter_scheduling_point(site):
        run.record(site, run.locate(obj, name, site), run.hash_value(value, site), False)
        if run.monitor is not None and name in run.monitor.ignored_attributes:
            run.skip_monitor()
        if run.trace is not None:
            run.trace.set_value(site, value)


def _get_thread_local_key(run: Execution, site: SourceLocation, local: object, name: object) -> object:
    """Return the key of the running thread's attribute `name` of a `threading.local`."""
    if run.current is None or run.closed:
        return name
    if local not in run.locals:
        run.register_local(local)
        if run.tracking:
            run.schedule_log.add_marker(run.tick, site)
        run.program.has_locals = True
    return name, run.current.index


def _list_attribute_reads(run: Execution, obj: Any, name: object, category: object) -> list[MemoryAccess]:
    """Return the locations from which an attribute may be read, except those that are never written."""
    program = run.program
    cls: type = type(obj)
    if cls is super and obj.__self__ is not None:
        obj = obj.__self__
        cls = type(obj)
    if category is OPAQUE or category is FOREIGN:
        is_method = type(lookup_in_mro(cls, name)) in _METHOD_TYPES
        if category is OPAQUE:
            return [] if is_method else [READ_ALL]
        if not _is_ordinary_attribute(obj, name):
            return [WRITE_ALL]
        if is_method and name not in program.assigned:
            return []
    elif name == "ident" and issubclass(cls, threading.Thread):
        return [(obj, None, False)]  # the location that `start` writes
    elif name not in program.assigned:
        return []
    accesses: list[MemoryAccess] = []
    if name in program.class_attributes:
        classes = (*obj.__mro__[1:], *cls.__mro__) if issubclass(cls, type) else cls.__mro__
        accesses += [(base, name, False) for base in classes if not base.__flags__ & IMMUTABLE_TYPE]
    is_field = type(lookup_in_mro(cls, name)) in (GetSetDescriptorType, MemberDescriptorType)
    if cls.__dictoffset__ or not cls.__flags__ & IMMUTABLE_TYPE or cls is ModuleType or is_field:
        accesses.append((obj, name, False))
    return accesses


def _list_indirect_writes(run: Execution, obj: object, name: object, category: object) -> list[MemoryAccess]:
    """Return the accesses of a store that may change more than the one attribute, or an empty list."""
    if category is OPAQUE:
        return [WRITE_EXTERNAL]
    if category is FOREIGN and not _is_ordinary_attribute(obj, name, must_exist=False):
        return [WRITE_ALL]
    is_aliased = name in ("__class__", "__dict__") or type(obj).__module__ in run.program.dict_sharing_modules
    return [WRITE_ALL] if is_aliased and name != "cell_contents" else []


def _is_ordinary_attribute(obj: object, name: object, *, must_exist: bool = True) -> bool:
    """Return whether accessing the attribute `name` of `obj` runs no code of its class."""
    cls = type(obj)
    hook = "__getattribute__" if must_exist else "__setattr__"
    descriptor_type = type(lookup_in_mro(cls, name))
    if lookup_in_mro(cls, hook) is not vars(object)[hook]:
        return False
    if descriptor_type not in _METHOD_TYPES and descriptor_type is not MemberDescriptorType:
        if hasattr(descriptor_type, "__get__"):
            return False
    has_fallback = must_exist and lookup_in_mro(cls, "__getattr__") is not ABSENT
    return not has_fallback or get_static_attribute(obj, str(name)) is not ABSENT


def get_static_attribute(obj: Any, name: str) -> object:
    """Return an attribute of `obj`, or ABSENT, without running any of the checked program's code."""
    if issubclass(type(obj), type):
        return lookup_in_mro(obj, name)
    value = lookup_in_mro(type(obj), name)
    try:
        if type(value) is MemberDescriptorType:
            return value.__get__(obj)
        has_dict = type(lookup_in_mro(type(obj), "__dict__")) in (GetSetDescriptorType, MemberDescriptorType)
        if has_dict and not hasattr(type(value), "__set__"):
            return dict.get(object.__getattribute__(obj, "__dict__"), name, value)
    except (AttributeError, TypeError):
        return ABSENT
    return value


def lookup_in_mro(cls: type, name: Any) -> Any:
    """Return the class attribute `name` without binding it, or ABSENT."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT
