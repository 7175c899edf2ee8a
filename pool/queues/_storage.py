"""The non-blocking storage below a queue, and the kinds that serve a pool.

A pool must be able to cancel any task in constant time, so its storage keeps the dictionary `entries`. That
defines what the storage holds, and the thread that deletes an entry from it owns that entry. A queue with no
pool uses the faster containers of `_item_storage`.

`lock` excludes other threads from an operation that has several steps. It is re-entrant, and so does not
exclude a signal handler or finalizer: each operation must tolerate another one running between its steps.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from ..base._parking import WaitQueue, forget_other_threads, peek_first
from ..base._platform import HAS_GIL, RLock, monotonic, raised_by_handler, sleep
from ._sorted_list import SortedList

T = TypeVar("T")
A = TypeVar("A")
_MAX_UNPADDED_SIZE, _MAX_PADDING_COUNT = 256, 8192
Node = list[Any]  # [sort key, entry]; the entry is None once it has been removed


class QueueEntry:
    """Makes an item hash by identity, as a task does. Needed when a pool's queue subclass wraps its tasks."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item


def unwrap_entry(entry: Any) -> Any:
    return entry.item if type(entry) is QueueEntry else entry


def acquire_contended(lock: Any) -> None:
    """Yield to the holder of `lock` before blocking on it.

    A thread that blocks acquires the lock while it lacks the GIL, which makes the other thread block in turn.
    Without the yield, that convoy costs a thread switch for every few operations.
    """
    sleep(0)
    lock.acquire()


class QueueStorage:
    """The interface through which a pool or a `BlockingQueue` reaches its entries. No method waits."""

    is_delay_queue = False  # whether an entry can be present but not yet due
    entries: dict[Any, Any]

    def __init__(self, capacity: int | None) -> None:
        self.capacity = capacity
        # `entries`, for as long as `entries[entry] = None` is a complete `offer`.
        self.unbounded: dict[Any, None] | None = None
        # Tasks that the pool holds back. They count against `capacity`, but are not entries.
        self.reserved: dict[Any, None] = {}
        self.serves_pool = False
        self._padding: list[object] = []
        self.lock = RLock()
        self.not_full_waiters: WaitQueue = {}
        self.not_empty_waiters: WaitQueue = {}  # a pool's idle workers are not listed here

    def offer(self, entry: Any) -> bool:
        """Insert `entry` and return True, or return False if the storage is full."""
        raise NotImplementedError

    def reserve(self, entry: Any) -> bool:
        """Add `entry` to `reserved` and return True, or return False if the storage is full."""
        if self.unbounded is None:
            return self.call_locked(self._reserve, entry)
        self.reserved[entry] = None
        return True

    def insert_reserved(self, entry: Any) -> None:
        """Insert `entry` whatever the capacity, then drop it from `reserved`. An error leaves it reserved."""
        raise NotImplementedError

    def poll(self) -> Any:
        """Remove and return the head, or return None if no entry is due."""
        raise NotImplementedError

    def popitem(self, last: bool) -> tuple[Any, None]:
        """`poll` with the signature of `OrderedDict.popitem`, which replaces it in a `FifoStorage`."""
        return self.poll(), None

    def peek(self) -> Any:
        """Return the head, due or not, or None."""
        raise NotImplementedError

    def peek_oldest(self) -> Any:
        """Return the entry that has been queued longest, or None. Runs no user code."""
        return peek_first(self.entries)

    def remove(self, entry: Any) -> bool:
        """Remove `entry`, and return whether this call removed it."""
        raise NotImplementedError

    def snapshot(self) -> list[Any]:
        """Return every entry, head first."""
        raise NotImplementedError

    def emptied(self) -> QueueStorage:
        """Return an empty storage with the same settings, of a class that can serve a pool."""
        raise NotImplementedError

    def count_entries(self) -> int:
        """Return the number of occupied slots: entries and reserved tasks, each counted once."""
        if not self.reserved:
            return len(self.entries)
        return self.call_locked(QueueStorage._count_queue_slots, self)

    def remove_all(self, entries: list[Any]) -> None:
        for entry in entries:
            self.remove(entry)

    def clear(self) -> None:
        self.remove_all(self.snapshot())

    def prevent_address_reuse(self, entry: Any) -> None:
        """Keep the next entry from being allocated where the removed `entry` is.

        Entries hash by address, and without the GIL a dictionary does not reuse a deleted slot until it
        resizes. Behind a backlog, each entry at one address would probe the slots of all its predecessors.
        """
        if len(self._padding) > min(len(self.entries) // 4, _MAX_PADDING_COUNT):
            self._padding.clear()
        if len(self.entries) > _MAX_UNPADDED_SIZE:
            self._padding.append(object.__new__(type(entry)))

    def ready_in(self) -> float | None:
        """Return the seconds until the head is due, or None if the storage is empty."""
        return 0 if self.entries else None

    def list_unexpired(self) -> list[Any]:
        """Return the entries that are known not to be due yet."""
        return []

    def set_capacity(self, capacity: int | None) -> None:
        self.capacity = capacity

    def reset_after_fork(self) -> None:
        """Discard the lock and the waiters of threads that do not exist in a forked child."""
        old_lock: Any
        old_lock, self.lock = self.lock, RLock()
        if not old_lock._is_owned():  # the signal handler that forked may have suspended a wait for it
            try:
                old_lock._release_save()
            except RuntimeError:  # it is free or, from Python 3.14, only its owner may release it
                old_lock._at_fork_reinit()
        forget_other_threads(self.not_full_waiters)
        forget_other_threads(self.not_empty_waiters)

    def call_locked(self, operation: Callable[[A], T], argument: A) -> T:
        # Not `with lock`: on some versions a KeyboardInterrupt just after its acquire leaks the lock.
        lock = self.lock
        try:
            if not lock.acquire(False):
                acquire_contended(lock)
            return operation(argument)
        finally:
            try:
                lock.release()
            except RuntimeError as error:  # the acquire was interrupted
                if raised_by_handler(error):
                    raise

    def unlocked(self, operation: Callable[[], T]) -> T:
        """Call `operation` with `lock` released, in case a signal handler suspended a call that holds it."""
        lock: Any = self.lock
        if not lock._is_owned():
            return operation()
        try:
            lock.release()
            return self.unlocked(operation)
        finally:
            lock.acquire()

    def _count_queue_slots(self) -> int:
        # `insert_reserved` holds the lock, so only a call nested in it counts its task twice.
        return len(self.reserved) + len(self.entries)

    def _reserve(self, entry: Any) -> bool:
        capacity = self.capacity
        if capacity is not None and self._count_queue_slots() >= capacity:
            return False
        self.reserved[entry] = None
        # A signal handler may have filled the last slot since the check above (queue_keeps_capacity).
        return (
            capacity is None
            or self._count_queue_slots() <= capacity
            or self.reserved.pop(entry, True) is True
        )


class FifoStorage(QueueStorage):
    """First in, first out, and open at both ends.

    A pool bypasses the lock through `unbounded`, `popitem` and `remove`, and so takes it only for a bounded
    insert. The calls of a queue subclass all take it.
    """

    def __init__(self, capacity: int | None) -> None:
        super().__init__(capacity)
        self.entries: OrderedDict[Any, None] = OrderedDict()
        self.popitem = self.entries.popitem  # type: ignore[method-assign]
        self.set_capacity(capacity)

    def set_capacity(self, capacity: int | None) -> None:
        self.capacity = capacity
        self.unbounded = self.entries if capacity is None else None

    def offer(self, entry: Any) -> bool:
        return self.call_locked(self._insert, entry)

    def insert_reserved(self, entry: Any) -> None:
        self.call_locked(self._insert_reserved, entry)

    def offer_first(self, entry: Any) -> bool:
        return self.call_locked(self._insert_first, entry)

    def poll(self) -> Any:
        return self.call_locked(self._pop, False)

    def poll_last(self) -> Any:
        return self.call_locked(self._pop, True)

    def peek(self) -> Any:
        # Without the GIL, iterating over an OrderedDict while a worker changes it can crash. A pool inserts
        # only at the tail, so the underlying dict has the same order, and it is safe to read forwards.
        entries: Collection[Any] = self.entries
        if self.serves_pool and not HAS_GIL:
            entries = dict.keys(self.entries)
        return self.call_locked(peek_first, entries)

    def peek_last(self) -> Any:
        entries = self.snapshot() if self.serves_pool and not HAS_GIL else self.entries
        return self.call_locked(partial(peek_first, order=reversed), entries)

    def peek_oldest(self) -> Any:
        return self.peek()

    def remove(self, entry: Any) -> bool:
        if self.serves_pool:
            return self.entries.pop(entry, True) is None
        return self.call_locked(lambda key: self.entries.pop(key, True) is None, entry)

    def remove_all(self, entries: list[Any]) -> None:
        if not self.serves_pool:
            return super().remove_all(entries)
        pop = self.entries.pop
        for entry in entries:
            pop(entry, None)

    def snapshot(self) -> list[Any]:
        if self.serves_pool:  # see `peek`; this is one atomic call, and much faster than a copy
            return list(dict.keys(self.entries))
        # Under the lock, because `_insert_first` appends its entry and then moves it to the head.
        return list(self.call_locked(lambda entries: entries.copy(), self.entries))

    def emptied(self) -> QueueStorage:
        return FifoStorage(self.capacity)

    def _insert(self, entry: Any) -> bool:
        entries, capacity = self.entries, self.capacity
        if capacity is not None and len(self.reserved) + len(entries) >= capacity:
            return False
        entries[entry] = None
        # A signal handler may have filled the last slot since the check above (queue_keeps_capacity).
        return capacity is None or len(self.reserved) + len(entries) <= capacity or not self.remove(entry)

    def _insert_reserved(self, entry: Any) -> None:
        self.entries[entry] = None
        self.reserved.pop(entry, None)

    def _insert_first(self, entry: Any) -> bool:
        try:
            return self._insert(entry)
        finally:
            try:
                self.entries.move_to_end(entry, False)
            except KeyError as error:  # the storage was full, or a signal handler removed the entry
                if raised_by_handler(error):
                    raise

    def _pop(self, last: bool) -> Any:
        try:
            return self.entries.popitem(last)[0]
        except KeyError as error:
            if raised_by_handler(error):
                raise
        return None


class PriorityStorage(QueueStorage):
    """Lowest `get_sort_key(item)` first, and first in, first out among equal keys.

    `nodes` orders `entries`. A node is added before its entry and removed after it, so an interrupted
    operation leaves at most a node with no entry. Such a node is a tombstone, as is one that `remove` leaves.
    """

    def __init__(self, get_sort_key: Callable[[Any], Any], capacity: int | None = None) -> None:
        super().__init__(capacity)
        self.get_sort_key = get_sort_key
        self.entries: dict[Any, Node] = {}  # in order of arrival
        self.nodes = SortedList(itemgetter(0))

    def offer(self, entry: Any) -> bool:
        sort_key = self.get_sort_key(entry.item if type(entry) is QueueEntry else entry)
        return self.call_locked(self._insert, [sort_key, entry])

    def insert_reserved(self, entry: Any) -> None:
        self.call_locked(self._insert_reserved, [self.get_sort_key(entry), entry])

    def poll(self) -> Any:
        return self.popitem(False)[0]

    def popitem(self, last: bool) -> tuple[Any, None]:
        return self.call_locked(self._pop, None), None

    def peek(self) -> Any:
        return self.call_locked(self._find_head, None)[1]

    def remove(self, entry: Any) -> bool:
        entries = self.entries
        node = entries.pop(entry, None)
        if node is None:
            return False
        node[1] = None
        if not entries or self.nodes.size > 2 * len(entries) + 32:
            self.call_locked(self.nodes.remove_where, lambda node: node[1] is None)
        return True

    def snapshot(self) -> list[Any]:
        entries: dict[Any, Any] = dict(self.entries)
        nodes = self.nodes.try_list_values()
        if nodes is None:
            nodes = self.call_locked(SortedList.list_values, self.nodes)
        return [entry for _, entry in nodes if entries.pop(entry, None)]

    def emptied(self) -> QueueStorage:
        return type(self)(self.get_sort_key, self.capacity)

    def _insert(self, node: Node) -> bool:
        capacity, entry = self.capacity, node[1]
        if capacity is not None and self._count_queue_slots() >= capacity:
            return False
        self._add_node(node)
        # A signal handler may have filled the last slot since the check above (queue_keeps_capacity).
        return capacity is None or self._count_queue_slots() <= capacity or not self.remove(entry)

    def _insert_reserved(self, node: Node) -> None:
        entry = node[1]
        if entry not in self.entries:  # an interrupted call may have inserted it
            self._add_node(node)
        self.reserved.pop(entry, None)

    def _add_node(self, node: Node) -> None:
        sort_key, entry = node
        try:
            self.nodes.add(sort_key, node, None)
            self.entries[entry] = node
        except BaseException:
            if entry not in self.entries:
                node[1] = None
            raise
        if node[1] is None and self.entries.pop(entry, None) is not None:
            self._add_node([sort_key, entry])  # a nested call discarded the node before it had its entry

    def _find_head(self, _: None) -> tuple[Any, Any]:
        """Discard leading tombstones, and return the head's sort key and entry, or (None, None)."""
        while (node := self.nodes.get_first()) is not None:
            sort_key, entry = node
            if entry in self.entries:
                return sort_key, entry
            node[1] = None
            self.nodes.remove_first(node)
        return None, None

    def _pop(self, _: None) -> Any:
        nodes = self.nodes
        while (node := nodes.get_first()) is not None:
            sort_key, entry = node
            if self.is_delay_queue and entry in self.entries and sort_key > monotonic():
                break
            is_claimed = self.entries.pop(entry, None) is not None
            node[1] = None
            nodes.remove_first(node)
            if is_claimed:
                return entry
        return None


class DelayStorage(PriorityStorage):
    """A `PriorityStorage` whose sort keys are due times on the monotonic clock."""

    is_delay_queue = True

    def ready_in(self) -> float | None:
        due_time = self.call_locked(self._find_head, None)[0]
        return None if due_time is None else max(0.0, due_time - monotonic())

    def list_unexpired(self) -> list[Any]:
        now = monotonic()
        return [entry for entry, node in dict(self.entries).items() if node[0] > now]
