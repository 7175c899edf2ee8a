"""Storage for a queue that has no pool. An entry is the item itself, with no wrapper and no dictionary.

`remove` therefore takes linear time. Binding the queue to a pool replaces its storage with `emptied()`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

from ..base._platform import monotonic, raised_by_handler
from ..task._future import Future
from ._sorted_list import SortedList
from ._storage import DelayStorage, FifoStorage, PriorityStorage, QueueStorage, acquire_contended

T = TypeVar("T")
_SELF_KEYED_TYPES = frozenset({int, str, tuple})  # the commonest types that `get_priority` returns unchanged


class FifoItems(QueueStorage):
    """First in, first out, and open at both ends.

    Each operation is one atomic call of a deque. Only a bounded insert and a traversal take the lock.
    """

    def __init__(self, capacity: int | None) -> None:
        super().__init__(capacity)
        self.items: deque[Any] = deque()
        self.insert_count = 0  # of bounded inserts; reveals a nested one
        self.is_traversing = False  # makes other threads wait for the lock, so that a traversal can finish

    def offer(self, item: Any) -> bool:
        if self.capacity is None and not self.is_traversing:
            self.items.append(item)
            return True
        return self.call_locked(self._insert_last, item)

    def offer_first(self, item: Any) -> bool:
        return self.call_locked(self._insert_first, item)

    def poll(self) -> Any:
        if self.is_traversing:
            self.call_locked(bool, None)
        try:
            return self.items.popleft() if self.items else None
        except IndexError as error:  # another thread removed the last item
            if raised_by_handler(error):
                raise
        return None

    def poll_last(self) -> Any:
        if self.is_traversing:
            self.call_locked(bool, None)
        return self._call_unless_empty(self.items.pop)

    def peek(self) -> Any:
        return self._call_unless_empty(partial(self.items.__getitem__, 0))

    def peek_last(self) -> Any:
        return self._call_unless_empty(partial(self.items.__getitem__, -1))

    def remove(self, item: Any) -> bool:
        return self.call_locked(self._traverse, partial(self._remove_if_present, item))

    def snapshot(self) -> list[Any]:
        return self.call_locked(self._traverse, partial(list, self.items))

    def emptied(self) -> QueueStorage:
        return FifoStorage(self.capacity)

    def count_entries(self) -> int:
        return len(self.items)

    def clear(self) -> None:
        self.items.clear()

    def _insert_last(self, item: Any, at_head: bool = False) -> bool:
        items, capacity = self.items, self.capacity
        insert = items.appendleft if at_head else items.append
        while True:
            insert_count = self.insert_count
            if capacity is not None and len(items) >= capacity:
                return False
            # A signal handler may have filled the last slot. None can run between this test and the insert.
            if insert_count == self.insert_count:
                self.insert_count = insert_count + 1
                insert(item)
                return True

    def _insert_first(self, item: Any) -> bool:
        return self._insert_last(item, True)

    def _remove_if_present(self, item: Any) -> bool:
        try:
            self.items.remove(item)
        # IndexError: the deque changed during a comparison. The caller searches a new snapshot.
        except (IndexError, ValueError) as error:
            if raised_by_handler(error):
                raise
            return False
        return True

    def _call_unless_empty(self, operation: Callable[[], Any]) -> Any:
        try:
            return operation()
        except IndexError as error:
            if raised_by_handler(error):
                raise
        return None

    def _traverse(self, operation: Callable[[], T]) -> T:
        """Call `operation`, and repeat it if a call that was already in progress mutates the deque."""
        try:
            self.is_traversing = True
            while True:
                try:
                    return operation()
                except RuntimeError as error:
                    if raised_by_handler(error) or "mutated" not in str(error):
                        raise
        finally:
            self.is_traversing = False


def get_priority(item: Any) -> Any:
    """The sort key of `item` in a priority queue that has no `key`."""
    return item.priority if isinstance(item, Future) else validate_sort_key(item)


def validate_sort_key(sort_key: T) -> T:
    if isinstance(sort_key, float) and sort_key != sort_key:
        # NaN would silently corrupt the order of the other items.
        raise ValueError(f"a priority must be a number, not {sort_key!r}")
    return sort_key


class PrioritizedItems(QueueStorage):
    """Lowest `get_sort_key(item)` first, and first in, first out among equal keys.

    `values` holds (sort key, item) pairs, or just the items if `get_sort_key` is None.
    `offer` and `poll` inline `call_locked` for speed.
    """

    def __init__(self, get_sort_key: Callable[[Any], Any] | None, capacity: int | None) -> None:
        super().__init__(capacity)
        self.get_sort_key = get_sort_key
        self.values = SortedList(None if get_sort_key is None else itemgetter(0))

    def offer(self, item: Any) -> bool:
        lock, sort_key, value = self.lock, item, item
        if self.get_sort_key is not None:
            sort_key = self.get_sort_key(item)
            value = (sort_key, item)
        elif type(item) not in _SELF_KEYED_TYPES and (sort_key := get_priority(item)) is not item:
            self.values.get_key = get_priority
        try:
            if not lock.acquire(False):
                acquire_contended(lock)
            return self.values.add(sort_key, value, self.capacity)
        finally:
            try:
                lock.release()
            except RuntimeError as error:  # the acquire was interrupted
                if raised_by_handler(error):
                    raise

    def poll(self) -> Any:
        lock = self.lock
        try:
            if not lock.acquire(False):
                acquire_contended(lock)
            value = self.values.pop_first()
        finally:
            try:
                lock.release()
            except RuntimeError as error:  # the acquire was interrupted
                if raised_by_handler(error):
                    raise
        return value if value is None or self.get_sort_key is None else value[1]

    def peek(self) -> Any:
        return self._get_item(self.call_locked(SortedList.get_first, self.values))

    def remove(self, item: Any) -> bool:
        return self.call_locked(self._remove, item)

    def snapshot(self) -> list[Any]:
        return list(map(self._get_item, self.call_locked(SortedList.list_values, self.values)))

    def emptied(self) -> QueueStorage:
        return PriorityStorage(self.get_sort_key or get_priority, self.capacity)

    def count_entries(self) -> int:
        return self.call_locked(attrgetter("size"), self.values)  # type: ignore[no-any-return]

    def clear(self) -> None:
        self.call_locked(self.values.remove_where, lambda _: True)

    def _remove(self, item: Any) -> bool:
        head = self.values.get_first()
        if head is not None and self._get_item(head) is item and self.values.remove_first(head):
            return True
        return self.values.remove_where(lambda value: self._get_item(value) is item, max_count=1)

    def _get_item(self, value: Any) -> Any:
        return value if value is None or self.get_sort_key is None else value[1]


class DelayedItems(PrioritizedItems):
    """A `PrioritizedItems` whose sort keys are due times on the monotonic clock."""

    is_delay_queue = True
    get_sort_key: Callable[[Any], float]

    def poll(self) -> Any:
        return self.call_locked(_pop_if_due, self.values)

    def ready_in(self) -> float | None:
        head = self.call_locked(SortedList.get_first, self.values)
        return None if head is None else max(0.0, head[0] - monotonic())

    def emptied(self) -> QueueStorage:
        return DelayStorage(self.get_sort_key, self.capacity)


def _pop_if_due(values: SortedList) -> Any:
    while (head := values.get_first()) is not None and head[0] <= monotonic():
        if values.remove_first(head):
            return head[1]
    return None
