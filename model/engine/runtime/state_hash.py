"""An incremental hash of the program's state, and the set of accesses made since the last decision.

A thread is deterministic, so its private state is a function of its `local_hash`, which covers the sites
that it has passed and the values that it has read. When a call returns, its part of that hash collapses to
the result. An object's id derives from the `local_hash` of the first thread to access it, so ids are
comparable between runs. Every written memory location has a *version* that determines its value.
Two states with equal local hashes and versions have equal successors, barring a 61-bit hash collision.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import count
from operator import attrgetter
from typing import Any

from ...reporting.trace import RaisedException
from .threads import LogicalThread

# Memory locations that belong to no object.
NO_LOCATION = 1
CLOCK = 2  # plus a ChoiceKind: the remaining budget of that kind
THREADS = 20  # the list of threads
MONITOR = 21  # written by every step that changes the monitor's state
GLOBAL = 22  # stands for every location in traces, and holds the version of the external state
EPOCH = 23  # written by every step that may write any location
CLOCK_SKEW = 24
ALIVE = 30  # plus a thread's index

# A set of accesses is an integer with two bits, for reads and for writes, for each residue of a location.
# Two locations with the same residue appear to conflict, which costs time but not soundness.
_RESIDUES = 2039
_READS = [1 << 2 * residue for residue in range(_RESIDUES)]
_WRITES = [bit << 1 for bit in _READS]
_ALL_READS, _ALL_WRITES = sum(_READS), sum(_WRITES)
# A conflict of a transition that assigns an object id: in another schedule its locations may be others.
NEW_OBJECT_ID = 1 << 2 * _RESIDUES
EVERYTHING = _ALL_READS | _ALL_WRITES | NEW_OBJECT_ID

_VALUE_TYPES = frozenset({str, RaisedException, float, complex, range})
_FALSE_HASH, _TRUE_HASH = hash((bool, False)), hash((bool, True))
_SEQUENCE_TYPES = frozenset({list, deque})
_MAPPING_TYPES = frozenset({dict, OrderedDict})
_MAX_HASHED_LENGTH = 32  # a larger container is hashed by its sequence of writes, not by its contents
_get_thread_state = attrgetter("local_hash", "calls", "in_library_call")

# The total, the lengths of `write_log` and `assigned_ids`, and each thread's private state.
Snapshot = tuple[int, int, int, list[tuple[int, Any, bool]]]


class StateHasher:
    """The object ids and location versions of one run."""

    def __init__(self, threads: list[LogicalThread], constants: dict[int, int]) -> None:
        self.threads = threads
        self.object_ids = constants.copy()  # by `id()`
        self.assigned_ids: list[int] = []  # in order of assignment, for a replay to reuse
        self.replayed_ids: Iterator[int] | None = None  # the ids to assign during a replay
        self.objects: list[object] = []  # kept alive, so that no `id()` is reused
        # Returns the object to keep instead: a weak reference that removes its id from the given table.
        self.retain: Callable[[object, dict[int, Any]], object] | None = None
        self.versions: dict[int, int] = {}
        self.write_log: list[tuple[int, int]] = []
        self.total = 0  # the XOR of all version hashes
        self.epoch = 0  # the version of EPOCH, on which every later read and write depends
        self.accesses = 0  # since the last call of `take_accesses`
        self.commutes_with_nothing = False  # likewise
        self._id_count = 0  # at that call
        # The location of the latest `store`, with its version and `accesses` before it.
        self._before_store: tuple[int, int | None, int] = NO_LOCATION, None, 0

    def assign_object_id(self, current: LogicalThread, obj: object) -> int:
        """Assign an id to `obj`, which `current` is the first thread to access."""
        if self.replayed_ids is None:
            object_id = current.local_hash = hash((current.local_hash, 1))
        else:
            object_id = next(self.replayed_ids, 0)
        self.object_ids[id(obj)] = object_id
        self.assigned_ids.append(object_id)
        self.objects.append(obj if self.retain is None else self.retain(obj, self.object_ids))
        return object_id

    def assign_missing_ids(self, current: Any, obj: object, value: object) -> None:
        """Assign the ids that a store of `value` to an attribute of `obj` needs."""
        if id(obj) not in self.object_ids:
            self.assign_object_id(current, obj)
        self.hash_value(value, current)

    def hash_value(self, value: Any, owner_thread: LogicalThread | None = None) -> int | None:
        """Hash `value` stably across runs. Returns None if that needs a new id and `owner_thread` is None."""
        if value is None:
            return 1
        cls = type(value)
        if cls is bool:
            return _TRUE_HASH if value else _FALSE_HASH
        if cls is int:
            if 0 <= value < 1 << 60:
                return value + 2  # type: ignore[no-any-return]
            return hash((value, value < 0, value.bit_length()))  # hash(-1) == hash(-2)
        if cls in _VALUE_TYPES:
            return hash((cls, value, cls is float and value == -1))
        object_id = self.object_ids.get(id(value))
        if object_id is not None:
            return object_id
        if issubclass(cls, tuple) and tuple.__len__(value) <= _MAX_HASHED_LENGTH:
            return self._hash_values(cls.__name__, tuple.__iter__(value), owner_thread)
        if type(cls) is not type and issubclass(cls, Enum):  # the first test is much faster
            return hash((cls.__name__, value._name_, self.hash_value(value._value_)))
        return None if owner_thread is None else self.assign_object_id(owner_thread, value)

    def _hash_values(
        self, tag: str, values: Iterable[object], owner_thread: LogicalThread | None
    ) -> int | None:
        parts: list[object] = [tag]
        for value in values:
            parts.append(part := self.hash_value(value, owner_thread))
            if part is None:
                return None
        return hash(tuple(parts))

    def hash_contents(self, container: Any) -> int | None:
        """Hash the contents of `container`, or return None if that is not cheap and exact."""
        cls = type(container)
        if cls is count:
            return hash(repr(container))
        if (cls in _SEQUENCE_TYPES or cls in _MAPPING_TYPES) and len(container) <= _MAX_HASHED_LENGTH:
            values = container if cls in _SEQUENCE_TYPES else [*container, *container.values()]
            return self._hash_values("", values, None)
        return None

    def write(self, location: int, version: int) -> None:
        """Set the version of `location`."""
        old = self.versions.get(location, 0)
        version ^= self.epoch
        self.versions[location] = version
        self.write_log.append((location, version))
        self.total ^= hash((location, old)) ^ hash((location, version))

    def store(self, location: int, version: int) -> None:
        """Write `location` and add the access. A store that keeps the version conflicts only as a read."""
        old = self.versions.get(location)
        self._before_store = location, old, self.accesses
        is_change = old != version ^ self.epoch
        self.add_access(location, is_change)
        if is_change:
            self.write(location, version)

    def refine_store(self, location: int, version: int) -> None:
        """Replace the provisional version that the latest `store` gave to `location`."""
        stored_location, old, accesses = self._before_store
        self.write(location, version)
        if stored_location == location and old == version ^ self.epoch:
            self.accesses = accesses
            self.add_access(location, False)

    def was_written(self, obj: object, key: object) -> bool:
        """Return whether this run has written the location `key` of `obj`."""
        return hash((self.object_ids.get(id(obj)), key)) in self.versions

    def add_access(self, location: int, writes: bool) -> None:
        """Add a read or a write of `location` to the current access set."""
        self.accesses |= (_WRITES if writes else _READS)[location % _RESIDUES]

    def take_accesses(self) -> tuple[int, int]:
        """Clear the current access set. Returns it, and the accesses that do not commute with it."""
        accesses, self.accesses = self.accesses, 0
        old_id_count, self._id_count = self._id_count, len(self.assigned_ids)
        if self.commutes_with_nothing:
            self.commutes_with_nothing = False
            return accesses, EVERYTHING
        writes = accesses & _ALL_WRITES
        conflicts = (accesses & _ALL_READS) << 1 | writes | writes >> 1
        return accesses, conflicts if old_id_count == self._id_count else conflicts | NEW_OBJECT_ID

    def add_global_read(self) -> None:
        """Make the current access set conflict with every write."""
        self.accesses |= _ALL_READS

    def add_global_write(self, current: LogicalThread) -> None:
        """Record that `current` may have read and written every location."""
        self.accesses = EVERYTHING
        current.local_hash = hash((current.local_hash, self.total))
        self.write(EPOCH, current.local_hash)
        self.epoch = self.versions[EPOCH]

    def collapse_call(self, current: LogicalThread, site: object, result: object) -> None:
        """Reduce the call at `site` to its `result`. Calls above it on the stack ended with an exception."""
        call = current.calls
        while call is not None and call[0] is not site:
            call = call[2]
        if call is not None:
            _, hash_at_call, current.calls = call
            result_hash = 1 if result is None else self.hash_value(result)
            if result_hash is not None:
                current.local_hash = hash((hash_at_call, id(site), result_hash))

    def save(self) -> Snapshot:
        """Return the snapshot from which `restore` puts another run in this state."""
        return (
            self.total,
            len(self.write_log),
            len(self.assigned_ids),
            list(map(_get_thread_state, self.threads)),
        )

    def restore(self, earlier: StateHasher, snapshot: Snapshot) -> bool:
        """Adopt `snapshot`, taken from `earlier`. Returns False if this run is inconsistent with it."""
        self.total, write_count, id_count, threads = snapshot
        self.write_log = earlier.write_log[:write_count]
        self.versions = dict(self.write_log)
        self.epoch = self.versions.get(EPOCH, 0)
        self.replayed_ids = None
        self.take_accesses()
        for thread, thread_state in zip(self.threads, threads, strict=False):
            thread.local_hash, thread.calls, thread.in_library_call = thread_state
        return len(self.assigned_ids) == id_count and len(self.threads) == len(threads)


def commute(conflicts: int, accesses: int) -> bool:
    """Return whether a transition with `conflicts` commutes with one that makes `accesses`."""
    return conflicts != EVERYTHING and not conflicts & accesses


def is_read_only(conflicts: int) -> bool:
    """Return whether a transition with `conflicts` writes nothing."""
    return not conflicts & _ALL_READS


def hash_snapshot(snapshot: Snapshot) -> int:
    """Return the hash of the whole state."""
    return hash((snapshot[0], *[thread_state[0] for thread_state in snapshot[3]]))
