"""The accesses of a call to uninstrumented code in an open world, where any object can reach any callee.

The result is conservative: whatever is not known to be local to some objects reads or writes ALL_MEMORY.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import lru_cache
from itertools import chain, count
from types import GeneratorType, ModuleType, SimpleNamespace
from typing import Any

from .builtin_effects import (
    CONTAINER,
    FOREIGN,
    NO_ACCESS_CALLS,
    OPAQUE,
    PLAIN,
    READ_ALL,
    RECORD,
    TUPLE,
    VIEW,
    WRITE_ALL,
    WRITE_EXTERNAL,
    MemoryAccess,
    TypeCategories,
    TypeCategory,
    get_builtin_category,
    is_iterator_type,
    split_names,
)


class Effect(Enum):
    """What is known about an uninstrumented callee."""

    BUILTIN = auto()  # accesses its operands as `TypeCategories.get_call_accesses` describes
    PURE = auto()  # writes nothing, and reads only what is reachable from its operands
    OBSERVER = auto()  # writes nothing
    EXTERNAL = auto()  # writes only EXTERNAL_STATE and its mutable operands
    UNKNOWN = auto()


LRU_CACHE = type(lru_cache(int))
SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})
_MAX_DEPTH = 6
# These do not look inside the elements of their operands, except to hash them.
_NON_RECURSIVE = split_names(
    "len bool list tuple set frozenset deque iter next reversed enumerate zip map filter islice any all copy "
    "keys values items clear get pop popleft popitem append appendleft add discard insert setdefault extend "
    "extendleft reverse rotate move_to_end put put_nowait get_nowait empty qsize getitem setitem delitem "
    "iadd __len__ __iter__ __next__ __getitem__ __setitem__ __delitem__ send throw close"
)
# These read the attributes of instances.
_ATTRIBUTE_READERS = split_names("format format_map __reduce__ __reduce_ex__ __getstate__ __get__ __dir__")
_ATTRIBUTE_WRITERS = split_names("__set__ __delete__ __setstate__")


class OpenCategories(TypeCategories):
    """Extends the closed world's categories to every type."""

    def __init__(
        self,
        classify_type: Callable[[type], tuple[TypeCategory, bool]],
        is_generator_instrumented: Callable[[Any], bool],
    ) -> None:
        """`classify_type` returns PLAIN, OPAQUE or FOREIGN, and whether that result is final."""
        self._classify_type = classify_type
        self._is_generator_instrumented = is_generator_instrumented
        self.update(dict.fromkeys(SCALAR_TYPES, PLAIN))
        self.update({GeneratorType: VIEW, SimpleNamespace: RECORD, LRU_CACHE: CONTAINER})

    def __missing__(self, cls: type) -> TypeCategory:
        category = TUPLE if issubclass(cls, tuple) else get_builtin_category(cls)
        refinement, is_final = self._classify_type(cls)
        if category in (PLAIN, RECORD) and refinement is not PLAIN:
            category = refinement
        if is_final:
            self[cls] = category
        return category

    def add_reads(self, accesses: list[MemoryAccess], values: Iterable[Any], depth: int = 0) -> None:
        """Append the accesses that consuming each of `values` makes. That advances an iterator."""
        for value in values:
            cls = type(value)
            category = self[cls]
            if category is CONTAINER:
                accesses.append((value, None, cls is count))
            elif category is OPAQUE:
                accesses.append(WRITE_EXTERNAL)
            elif category is FOREIGN or (category is VIEW and depth > _MAX_DEPTH):
                accesses.append(WRITE_ALL)
            elif cls is GeneratorType:
                accesses.append((value, None, True) if self._is_generator_instrumented(value) else WRITE_ALL)
            elif category is VIEW:
                if is_iterator_type(cls):
                    accesses.append((value, None, True))
                if cls is chain:  # it starts iterators that it does not hold yet
                    accesses.append(WRITE_ALL)
                self.add_referents(accesses, gc.get_referents(value), depth + 1)

    def classify_call(
        self, effect: Effect, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> list[MemoryAccess]:
        """Return the accesses of a call to `function`, which has `effect`."""
        if effect is Effect.UNKNOWN:
            return [WRITE_ALL]
        if type(function) is LRU_CACHE:
            return [(function, None, True)]
        receiver = getattr(function, "__self__", None)
        operands = [*args, *keywords.values()]
        if receiver is not None and not issubclass(type(receiver), ModuleType):
            operands.insert(0, receiver)
        if effect is Effect.BUILTIN:
            return self._classify_builtin_call(function, args, keywords, operands)
        accesses: list[MemoryAccess] = []
        self.add_reads(accesses, operands)
        if effect is Effect.EXTERNAL:
            is_confined = all(type(x) in SCALAR_TYPES or self[type(x)] is OPAQUE for x in operands)
            return [WRITE_EXTERNAL] if is_confined else [WRITE_ALL]
        if effect is Effect.OBSERVER or any(type(operand) not in SCALAR_TYPES for operand in operands):
            accesses.append(READ_ALL)
        return accesses

    def _classify_builtin_call(
        self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], operands: list[Any]
    ) -> list[MemoryAccess]:
        name = getattr(function, "__name__", "")
        if name in _ATTRIBUTE_WRITERS:
            return [WRITE_ALL]
        accesses = self.get_call_accesses(function, args, keywords)
        if name in _NON_RECURSIVE or name in NO_ACCESS_CALLS:
            return accesses
        if name in _ATTRIBUTE_READERS:
            is_shallow = all(type(operand) in SCALAR_TYPES for operand in operands)
        elif "contains" in name and operands and issubclass(type(operands[0]), (dict, set)):
            is_shallow = self._is_flat(operands[1:], 0)
        else:
            containers = [obj for obj, _, _ in accesses if self[type(obj)] is CONTAINER]
            is_shallow = all(self._is_flat(_list_elements(container), 0) for container in containers)
            is_shallow &= self._is_flat([x for x in operands if self[type(x)] in (TUPLE, RECORD)], 0)
        return accesses if is_shallow else [*accesses, READ_ALL]

    def _is_flat(self, values: list[Any], depth: int) -> bool:
        """Return whether comparing or formatting `values` reads mutable state only in instrumented code."""
        categories = {self[cls] for cls in set(map(type, values))} - {PLAIN}
        if categories != {TUPLE} or depth > _MAX_DEPTH:
            return not categories
        tuples = [value for value in values if self[type(value)] is TUPLE]
        return self._is_flat([*chain.from_iterable(map(tuple.__iter__, tuples))], depth + 1)


def _list_elements(container: Any) -> list[Any]:
    """Return the elements of `container` without calling an overridden method."""
    if issubclass(type(container), dict):
        return [*dict.keys(container), *dict.values(container)]
    return [referent for referent in gc.get_referents(container) if referent is not type(container)]
