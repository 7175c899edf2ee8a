"""The categories of types, and the containers that a call to a built-in reads and writes.

One such call is atomic. A method that is not known to be read-only counts as a write.
"""

from __future__ import annotations

import _operator
import gc
import threading
from _thread import LockType, RLock
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from enum import Enum, auto
from functools import partial
from itertools import count
from queue import SimpleQueue
from types import BuiltinFunctionType, GeneratorType, MethodWrapperType, ModuleType
from typing import Any


class TypeCategory(Enum):
    PLAIN = auto()  # immutable, or all its state is in attributes that instrumented code accesses
    RECORD = auto()  # a dataclass or a namespace, whose fields are read by code that has no sites
    CONTAINER = auto()
    VIEW = auto()  # a view of, or an iterator over, other objects
    LOCAL = auto()
    LOCK = auto()  # a real lock
    # Only in an open world:
    TUPLE = auto()  # immutable, but comparing or formatting it reads its elements
    OPAQUE = auto()  # its state is private to C code, and is part of EXTERNAL_STATE
    FOREIGN = auto()  # uninstrumented code handles it, and may access any other object


PLAIN, RECORD, CONTAINER, VIEW, LOCAL, LOCK, TUPLE, OPAQUE, FOREIGN = TypeCategory

# The object, the attribute or None for the whole object, and whether it is written.
MemoryAccess = tuple[object, object, bool]
EXTERNAL_STATE = "files, sockets and the private state of C objects"
ALL_MEMORY = "every memory location"
READ_ALL: MemoryAccess = ALL_MEMORY, None, False
WRITE_ALL: MemoryAccess = ALL_MEMORY, None, True
WRITE_EXTERNAL: MemoryAccess = EXTERNAL_STATE, None, True

_CONTAINERS = (list, dict, set, deque, bytearray, array, count, SimpleQueue)
_BASIC_CONTAINERS = frozenset({list, dict, OrderedDict, deque})
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()), type(vars(object)))
_C_ITERATOR_MODULES = frozenset({"builtins", "itertools", "collections", "_collections", "array"})
_MAX_VIEW_DEPTH = 6
# The last is the type of C methods that receive their defining class, which has no public name.
BOUND: tuple[Any, ...] = (BuiltinFunctionType, MethodWrapperType, type(SimpleQueue().get))


def split_names(text: str) -> frozenset[str]:
    """Return the whitespace-separated names in `text`."""
    return frozenset(text.split())


KEYED = split_names("get pop setdefault getitem setitem delitem contains")
"""Operations that access one entry of an object's `__dict__`, named by their first argument."""
_READERS = split_names(
    "get keys values items copy count index empty qsize union intersection difference issubset issuperset "
    "isdisjoint symmetric_difference __len__ __contains__ __getitem__ __iter__ __reversed__ __eq__ __repr__"
)
# These store, compare or return their other arguments without consuming them.
_SHALLOW = split_names(
    "get pop append appendleft add insert setdefault put put_nowait __setitem__ __getitem__ __delitem__ "
    "setitem getitem delitem heappush heappushpop heapreplace insort insort_left insort_right next"
)
_WRITE_FIRST_ARGUMENT = split_names(
    "setitem delitem iadd iconcat isub imul iand ior ixor heappush heappop heapify heappushpop heapreplace "
    "heappush_max heappop_max heapify_max heappushpop_max heapreplace_max insort insort_left insort_right "
    "_count_elements next"
)
NO_ACCESS_CALLS = split_names("isinstance issubclass type id callable partial ref run cast")


class TypeCategories(dict[type, TypeCategory]):
    """The category of each type, computed on first use. This class implements the closed world."""

    def __missing__(self, cls: type) -> TypeCategory:
        category = self[cls] = get_builtin_category(cls)
        return category

    def get_call_accesses(
        self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> list[MemoryAccess]:
        """Return the accesses of a call to the built-in `function`. The first is to its subject."""
        name = getattr(function, "__name__", "")
        receiver = getattr(function, "__self__", None)
        if name in _SHALLOW:  # the common cases: `d.get(key)` and `d[key]`
            subject = args[0] if args and receiver is _operator else receiver
            if type(subject) in _BASIC_CONTAINERS:
                return [(subject, None, name not in _READERS and name != "getitem")]
        if hasattr(function, "__objclass__") and receiver is None and args:
            receiver, args = args[0], args[1:]  # dict.get(d, key)
        accesses: list[MemoryAccess] = []
        if receiver is not None and not issubclass(type(receiver), ModuleType):
            if self[type(receiver)] is not PLAIN or type(receiver) is GeneratorType:
                self._add_subject(accesses, name, receiver, name not in _READERS)
            elif name in NO_ACCESS_CALLS:
                return accesses
        elif name in NO_ACCESS_CALLS:
            return accesses
        elif args:
            self._add_subject(accesses, name, args[0], name in _WRITE_FIRST_ARGUMENT)
            args = args[1:]
        if name not in _SHALLOW:
            self.add_reads(accesses, args)
            if keywords:
                self.add_referents(accesses, keywords.values(), 0)
        return accesses

    def _add_subject(self, accesses: list[MemoryAccess], name: str, subject: object, writes: bool) -> None:
        category = self[type(subject)]
        if category is CONTAINER:
            inserts_default = issubclass(type(subject), defaultdict) and "getitem" in name
            accesses.append((subject, None, writes or inserts_default))
            return
        if writes and category in (PLAIN, VIEW) and is_iterator_type(type(subject)):
            accesses.append((subject, None, True))
        self.add_reads(accesses, (subject,))

    def add_reads(self, accesses: list[MemoryAccess], values: Iterable[Any], depth: int = 0) -> None:
        """Append the accesses that consuming each of `values` makes."""
        for value in values:
            category = self[type(value)]
            if category is CONTAINER:
                accesses.append((value, None, type(value) is count))
            elif category is RECORD:
                accesses += [(value, name, False) for name in value.__dataclass_fields__]
            elif category is VIEW and depth < _MAX_VIEW_DEPTH:
                # Only the garbage collector's interface exposes what an iterator iterates over.
                self.add_referents(accesses, gc.get_referents(value), depth + 1)

    def add_referents(self, accesses: list[MemoryAccess], referents: Iterable[Any], depth: int) -> None:
        """Append the accesses of an iterator that holds `referents`."""
        for referent in referents:
            if type(referent) is partial:
                accesses += self.get_call_accesses(referent.func, referent.args, {})
            elif type(referent) in BOUND:
                accesses += self.get_call_accesses(referent, (), {})
            elif type(referent) is tuple:  # `map` and `zip` hold their iterators in a tuple
                self.add_reads(accesses, [item for item in referent if self[type(item)] is VIEW], depth)
            else:
                self.add_reads(accesses, (referent,), depth)


def is_iterator_type(cls: type) -> bool:
    """Return whether `cls` defines `__next__`. `hasattr` would run a descriptor, such as a mock's."""
    if cls in _BASIC_CONTAINERS:
        return False
    for base in cls.__mro__:
        if "__next__" in base.__dict__:
            return True
    return False


def get_builtin_category(cls: type) -> TypeCategory:
    """Return the category that `cls` has in a closed world."""
    if issubclass(cls, _CONTAINERS):
        return CONTAINER
    if issubclass(cls, threading.local):
        return LOCAL
    if issubclass(cls, (LockType, RLock)):
        return LOCK
    is_iterator = is_iterator_type(cls) and cls.__module__ in _C_ITERATOR_MODULES
    if issubclass(cls, _VIEWS) or (is_iterator and cls is not GeneratorType):
        return VIEW
    return RECORD if hasattr(cls, "__dataclass_fields__") else PLAIN
