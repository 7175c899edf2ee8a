"""Snapshots of results, which can be compared between executions that share no object."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import ItemsView, Iterable, KeysView, Mapping, Set, ValuesView
from dataclasses import dataclass, field
from enum import Enum
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

_IMMUTABLE_TYPES = (NoneType, int, str, bytes, Enum, type, BuiltinFunctionType)


@dataclass(frozen=True)
class Raised:
    """The result of a call that raised. Only the exception's type is compared."""

    exception_type: type[BaseException]
    message: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return f"raises {self.exception_type.__name__}" + f": {self.message}" * bool(self.message)


@dataclass(frozen=True)
class Placeholder:
    """Stands for a value that has no equal in another execution. Only `category` is compared."""

    category: str
    description: str = field(compare=False)

    def __repr__(self) -> str:
        return self.description


class ResultSnapshot:
    """A copy of a result as it was when its call returned.

    `opaque_objects` are its parts that compare by identity and that the execution created, such as the
    connections of a connection pool. In `value` they all compare equal.
    """

    def __init__(self, result: object, target: object, argument_ids: Set[int]) -> None:
        self.opaque_objects: list[object] = []
        self._target, self._argument_ids = target, argument_ids
        self._ancestor_ids: set[int] = set()
        self.value = self._copy(result)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, (*_IMMUTABLE_TYPES, Raised)):
            return value
        if isinstance(value, float):
            return value if value == value else Placeholder("nan", "nan")
        if value is self._target:
            return Placeholder("self", "self")
        if id(value) in self._ancestor_ids:
            return Placeholder("cycle", "...")
        self._ancestor_ids.add(id(value))
        try:
            return self._copy_object(value)
        finally:
            self._ancestor_ids.remove(id(value))

    def _copy_object(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._copy, value))
        if isinstance(value, list | deque | KeysView | ValuesView | ItemsView):
            return list(map(self._copy, value))
        if isinstance(value, Mapping):
            return {self._copy_key(key): self._copy(item) for key, item in value.items()}
        if isinstance(value, Set):
            return set(map(self._copy_key, value))
        if isinstance(value, BaseException):
            return Placeholder(type(value).__qualname__, repr(value))
        if any("__eq__" in vars(base) for base in type(value).__mro__[:-1]):
            return copy.deepcopy(value)
        if id(value) in self._argument_ids:
            return value
        self.opaque_objects.append(value)
        name = value.__name__ if isinstance(value, FunctionType) else type(value).__name__
        return Placeholder("opaque", f"<{name}>")

    def _copy_key(self, key: object) -> object:
        return key if isinstance(key, frozenset) else self._copy(key)


def find_opaque_ids(arguments: Iterable[object]) -> frozenset[int]:
    """The ids of the objects in `arguments` that compare by identity. Every execution shares them."""
    return frozenset(map(id, ResultSnapshot(tuple(arguments), None, frozenset()).opaque_objects))


def compute_aliasing(snapshots: Iterable[ResultSnapshot]) -> tuple[int, ...]:
    """Number the opaque objects in order of first appearance, to show which results share one."""
    numbers: dict[int, int] = {}
    objects = [each for snapshot in snapshots for each in snapshot.opaque_objects]
    return tuple(numbers.setdefault(id(each), len(numbers)) for each in objects)
