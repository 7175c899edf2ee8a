"""Saves the objects that exist before a search, and restores them so that every run starts in one state.

The snapshot covers what is reachable from the scenario and its arguments. A function reaches its closure, its
defaults and the globals that its code names. The functions and classes of an installed package are followed
only once a run has called into that package, which happens before they can change its state.
"""

from __future__ import annotations

import dis
import io
import logging
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from enum import Enum
from functools import partial
from gc import get_referents
from operator import is_
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from ..engine.instrumentation.access_recording import IMMUTABLE_TYPE
from ..engine.instrumentation.assignment_sites import Attribute
from ..engine.instrumentation.open_effects import LRU_CACHE, SCALAR_TYPES
from . import state_accessors
from .module_policy import TEST_RUNNERS, ModulePolicy, Treatment, get_code_file, get_package_name
from .state_accessors import Accessor, create_field_accessor, create_iterator_factory
from .unrestorable_state import UnrestorableState

# Immutable objects whose referents may be mutable.
_TRANSPARENT_TYPES = (
    tuple,
    frozenset,
    partial,
    MethodType,
    BuiltinFunctionType,
    MethodWrapperType,
    property,
    staticmethod,
    classmethod,
)
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_MAX_RESTORE_PASSES = 3  # restoring releases objects, whose finalizers may write again


class _Entry:
    """The saved state of one object."""

    __slots__ = ("accessor", "has_iterators", "obj", "values")

    def __init__(self, obj: object, accessor: Accessor) -> None:
        self.obj, self.accessor = obj, accessor
        self.values = accessor.read(obj)
        self.has_iterators = False  # whether a run gets copies of some of `values`

    def has_changed(self) -> bool:
        values = self.accessor.read(self.obj)
        if self.accessor.by_value:
            return values != self.values
        return len(values) != len(self.values) or not all(map(is_, values, self.values))


def _list_names(code: CodeType) -> tuple[tuple[str, ...], bool]:
    """Return the global and attribute names in `code` and its nested code, and whether it imports."""
    names, has_import = [*code.co_names], _IMPORT_NAME in code.co_code[::2]
    for constant in code.co_consts:
        if type(constant) is Attribute:  # instrumented code keeps its attribute names in sites
            names.append(constant.name)
        elif type(constant) is CodeType:
            nested_names, nested_import = _list_names(constant)
            names += nested_names
            has_import |= nested_import
    return tuple(dict.fromkeys(names)), has_import


def _list_globals(code: CodeType, namespace: dict[str, Any], modules: Iterable[ModuleType] = ()) -> list[Any]:
    """Return the globals that `code` names, and the attributes that it names of those and of `modules`."""
    names, has_import = _list_names(code)
    values = [*modules, *[namespace[name] for name in names if name in namespace]]
    if has_import:
        candidates = [*names, *[f"{namespace.get('__package__')}.{name}" for name in names]]
        values += [sys.modules[name] for name in candidates if name in sys.modules]
    expanded = {id(sys)}  # `sys` holds the interpreter's state, not the program's
    for value in values:  # which grows meanwhile
        if type(value) is ModuleType and id(value) not in expanded:
            expanded.add(id(value))
            values += [vars(value)[name] for name in names if name in vars(value)]
    return [value for value in values if type(value) is not ModuleType]


class StateSnapshot:
    """The preexisting state of one search. Its methods must be called outside every logical thread."""

    def __init__(self, policy: ModulePolicy, unrestorable: UnrestorableState) -> None:
        self.functions: dict[str, list[FunctionType]] = defaultdict(list)  # those found, by file
        self._policy, self._unrestorable = policy, unrestorable
        self._entries: list[_Entry] = []
        self._seen: dict[int, object] = {}
        self._followed: dict[tuple[int, int], tuple[CodeType, dict[str, Any]]] = {}  # by their ids
        self._entered_packages: set[str] = set()
        self._deferred: dict[str, list[Any]] = defaultdict(list)  # functions and classes, by package
        self._iterator_factories: dict[int, Callable[[], object]] = {}
        self._iterator_copies: dict[int, object] = {}  # those of the current run
        self._accessors: dict[type, list[Accessor] | None] = {}

    # Restoring

    def restore(self) -> None:
        """Undo every change since the objects were saved, and give the next run new copies of iterators."""
        for _ in range(_MAX_RESTORE_PASSES):
            changed = [entry for entry in self._entries if not entry.has_iterators and entry.has_changed()]
            self._iterator_copies.clear()
            for entry in changed + [entry for entry in self._entries if entry.has_iterators]:
                self._write(entry)
            if not changed:
                break

    def close(self) -> None:
        """Restore the state with its original iterators, and release it."""
        self._iterator_factories.clear()
        self.restore()
        self._entries.clear()

    def _write(self, entry: _Entry) -> None:
        values = (
            [self._copy_iterator(value) for value in entry.values] if entry.has_iterators else entry.values
        )
        released = entry.accessor.read(entry.obj)  # so that no finalizer sees a partly written object
        entry.accessor.write(entry.obj, values)
        if issubclass(type(entry.obj), set) and not entry.has_iterators:
            entry.values = entry.accessor.read(entry.obj)  # rebuilding a set may change its order
        del released

    def _copy_iterator(self, value: object) -> object:
        factory = self._iterator_factories.get(id(value))
        if factory is not None and id(value) not in self._iterator_copies:
            self._iterator_copies[id(value)] = factory()
        return self._iterator_copies.get(id(value), value)

    @contextmanager
    def keep_changes(self) -> Iterator[None]:
        """Make the block's changes part of the saved state, as an import's must be: it is not repeated."""
        unchanged = [entry for entry in self._entries if not entry.has_changed()]
        try:
            yield
        finally:
            changed = [entry for entry in unchanged if entry.has_changed()]
            for entry in changed:
                entry.values = entry.accessor.read(entry.obj)
            roots = [
                value
                for entry in changed
                if entry.accessor is not state_accessors.NAMESPACE
                for value in entry.values
            ]
            self.add(
                [
                    *roots,
                    *[
                        value
                        for code, namespace in self._followed.values()
                        for value in _list_globals(code, namespace)
                    ],
                ]
            )

    # Saving

    def add(self, roots: Iterable[object]) -> None:
        """Save what `roots` reach. They must not have been created or changed by the current run."""
        factory_count, entry_count, pending = len(self._iterator_factories), len(self._entries), list(roots)
        while pending:
            obj = pending.pop()
            if type(obj) not in SCALAR_TYPES and id(obj) not in self._seen:
                self._seen[id(obj)] = obj
                pending += self._visit(obj)
        # A module's namespace may have been saved before one of its iterators was visited.
        first_index = entry_count if len(self._iterator_factories) == factory_count else 0
        for entry in self._entries[first_index:] if self._iterator_factories else ():
            if not self._iterator_factories.keys().isdisjoint(map(id, entry.values)):
                entry.has_iterators = True
                entry.accessor.write(entry.obj, [*map(self._copy_iterator, entry.accessor.read(entry.obj))])

    def add_globals(self, function: FunctionType) -> None:
        """Save the globals that `function` uses. The function itself may belong to the current run."""
        self.add(self._follow(function))

    def add_namespace(self, namespace: dict[str, Any]) -> None:
        """Save the bindings of a module's `namespace`, but not the state of their values."""
        if id(namespace) not in self._seen:
            self._seen[id(namespace)] = namespace
            self._entries.append(_Entry(namespace, state_accessors.NAMESPACE))

    def enter_package(self, module_name: object) -> None:
        """Start to follow the functions and classes of the package that contains `module_name`."""
        package = get_package_name(module_name)
        if package not in self._entered_packages:
            self._entered_packages.add(package)
            self.add([value for obj in self._deferred.pop(package, ()) for value in self._visit(obj)])

    def _save(self, obj: object, accessor: Accessor) -> list[Any]:
        self._entries.append(entry := _Entry(obj, accessor))
        return [] if accessor.by_value else entry.values

    def _is_followed(self, obj: object, namespace: dict[str, Any], file: str) -> bool:
        treatment = self._policy.get_treatment(namespace, file) if file else Treatment.ATOMIC
        package = get_package_name(namespace.get("__name__"))
        if treatment is Treatment.PACKAGE and package not in self._entered_packages:
            self._deferred[package].append(obj)
            return False
        return treatment in (Treatment.USER, Treatment.PACKAGE, Treatment.SOURCELESS)

    def _follow(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        if (id(code), id(namespace)) in self._followed:
            return []
        self._followed[id(code), id(namespace)] = code, namespace
        self.add_namespace(namespace)
        captured = get_referents(*function.__closure__ or ())
        return _list_globals(code, namespace, [value for value in captured if type(value) is ModuleType])

    def _visit(self, obj: Any) -> list[Any]:
        """Save `obj`, and return the objects that it refers to."""
        cls = type(obj)
        if cls is FunctionType:
            return self._visit_function(obj)
        if issubclass(cls, type):
            return self._visit_class(obj)
        if issubclass(cls, ModuleType):
            namespace, file = vars(obj), get_code_file(vars(obj))
            if not file or self._policy.get_treatment(namespace, file) is not Treatment.USER:
                return []
            self.add_namespace(namespace)
            return [
                value
                for name, value in namespace.items()
                if not name.startswith("__") and type(value) is not ModuleType
            ]
        if (factory := create_iterator_factory(obj)) is not None:
            self._iterator_factories[id(obj)] = factory
            self._unrestorable.watch(obj)  # in case a run reaches the original, through a tuple for example
            return []
        if cls is LRU_CACHE:
            return self._visit_cache(obj)
        if issubclass(cls, weakref.ref):
            return [weakref.ref.__call__(obj)]
        if cls is MappingProxyType:
            return [] if "__module__" in obj else get_referents(obj)
        if cls not in self._accessors:
            self._accessors[cls] = self._create_accessors(obj)
        accessors = self._accessors[cls]
        if accessors is None or _is_used_by_real_threads(obj):
            return []
        self._unrestorable.watch(obj)
        if issubclass(cls, threading.Condition):
            self._seen[id(obj._waiters)] = obj._waiters
            self._save(obj._waiters, state_accessors.CONDITION_WAITERS)
        elif issubclass(cls, logging.StreamHandler) and not isinstance(vars(obj).get("stream"), io.StringIO):
            self._seen[id(vars(obj).get("stream"))] = vars(obj).get("stream")  # no run reads a log
        referents = [cls, *[value for accessor in accessors for value in self._save(obj, accessor)]]
        if issubclass(cls, defaultdict):
            referents.append(obj.default_factory)
        if issubclass(cls, _TRANSPARENT_TYPES):
            referents += [value for value in get_referents(obj) if type(value) is not ModuleType]
        return referents

    def _create_accessors(self, obj: object) -> list[Accessor] | None:
        """Return the accessors for the type of `obj`, or None if its instances are not part of the state."""
        cls = type(obj)
        name = str(cls.__module__)
        is_runner = get_package_name(name) in TEST_RUNNERS or (
            name.startswith("unittest") and name != "unittest.mock"
        )
        is_checker = name.startswith("verified_pool.model")
        if (
            (is_runner and not issubclass(cls, logging.Handler))
            or is_checker
            or issubclass(cls, threading.local)
        ):
            return None
        accessors = [a for base, a in state_accessors.CONTENT_ACCESSORS.items() if issubclass(cls, base)][:1]
        if cls is type(os.environ):
            return accessors
        if not accessors and state_accessors.is_writable_buffer(obj):
            accessors.append(state_accessors.BUFFER)
        if not issubclass(cls, (staticmethod, classmethod, partial)) and (
            fields := create_field_accessor(cls)
        ):
            accessors.append(fields)
        return accessors

    def _visit_function(self, function: FunctionType) -> list[Any]:
        namespace, file = function.__globals__, function.__code__.co_filename
        self.functions[file].append(function)
        # A wrapper from any module may hold the user's function, and a cache of its results.
        referents = [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
        treatment = self._policy.get_treatment(namespace, file)
        if treatment is Treatment.CHECKER or get_package_name(namespace.get("__name__")) in TEST_RUNNERS:
            return [vars(function).get("__wrapped__")]
        if vars(function) or treatment is Treatment.USER:
            referents.append(vars(function))
        return (
            referents + self._follow(function) if self._is_followed(function, namespace, file) else referents
        )

    def _visit_class(self, cls: type) -> list[Any]:
        namespace = getattr(sys.modules.get(str(cls.__module__)), "__dict__", None)
        if cls.__flags__ & IMMUTABLE_TYPE or issubclass(cls, Enum):
            return []
        is_dynamic = namespace is None or (cls.__module__ == "__main__" and "__file__" not in namespace)
        # Each mock has a class of its own, which holds its special methods.
        is_dynamic |= (
            cls.__module__ == "unittest.mock"
            and getattr(sys.modules[cls.__module__], cls.__name__, cls) is not cls
        )
        if not is_dynamic and not self._is_followed(cls, namespace, get_code_file(namespace)):  # type: ignore[arg-type]
            return [*cls.__bases__]
        return [*self._save(cls, state_accessors.CLASS), vars(cls).get("__init__"), *cls.__bases__, type(cls)]

    def _visit_cache(self, cache: Any) -> list[Any]:
        """An entry cannot be removed from an `lru_cache`, so only an empty one can be restored."""
        wrapped = vars(cache).get("__wrapped__")
        if type(wrapped) is not FunctionType:
            return []
        treatment = self._policy.get_treatment(wrapped.__globals__, wrapped.__code__.co_filename)
        if treatment is Treatment.PACKAGE:
            if not self._is_followed(cache, wrapped.__globals__, wrapped.__code__.co_filename):
                return []
            cache.cache_clear()  # what a library has cached, it can compute again
        elif treatment is not Treatment.USER:
            return []
        if cache.cache_info().currsize:
            self._unrestorable.watch(cache)
        else:
            self._save(cache, state_accessors.EMPTY_CACHE)
        return [wrapped]


def _is_used_by_real_threads(obj: Any) -> bool:
    if issubclass(type(obj), threading.Thread):
        return vars(obj).get("_ident") is not None or "_ident" not in vars(obj)
    return issubclass(type(obj), Executor) and bool(getattr(obj, "_threads", None))
