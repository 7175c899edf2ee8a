"""`BlockingQueue`, which adds waiting to a `QueueStorage`, and the five queues that store items.

A call changes the storage, then wakes the first thread that waits for that change. Each waiter wakes the
next when it leaves its wait queue. A call that raises, as on Ctrl-C, wakes a waiter on both sides.

A woken thread may not run for thousands of calls. So that those calls skip the wake-up, a waiter stores a
new wake-up request before each attempt. A call that finds a request wakes the first waiter, then clears it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..base import _registry, _validation
from ..base._errors import call_with_retry_on_interrupt
from ..base._parking import wait_until, wake_all, wake_first
from ..base._platform import monotonic
from ..base._validation import Seconds
from ..task._future import Future
from ._item_storage import DelayedItems, FifoItems, PrioritizedItems, validate_sort_key
from ._storage import FifoStorage, QueueEntry, QueueStorage, unwrap_entry

if TYPE_CHECKING:  # the default lets `key=lambda task: ...` type-check with no annotation
    from typing_extensions import TypeVar as TypeVarWithDefault

    T = TypeVarWithDefault("T", default=Any)
else:
    T = TypeVar("T")
R = TypeVar("R")
_NUMBER_TYPES = (int, float)


class BlockingQueue(Generic[T]):
    """The operations of all six queues.

    A timeout is a number of seconds or a `timedelta`, and None means no limit. Waiting threads are woken
    in order of arrival. Inside a task, a wait raises `Interrupted` once the task is interrupted.

    A queue that belongs to a pool can be read and resized. Inserting or removing raises `RuntimeError`,
    unless a subclass overrides `offer`, `poll`, `remove` or `__len__`.
    """

    def __init__(self, storage: QueueStorage) -> None:
        self._storage = storage
        self._is_standalone = True  # false once it is bound to a pool, directly or through an adapter
        self._consumer_wakeup_request: list[bool] = []
        self._producer_wakeup_request: list[bool] = []
        _registry.track(_registry.queues, self)

    def offer(self, item: T, timeout: Seconds | None = 0) -> bool:
        """Insert `item`, waiting up to `timeout` for capacity, and return whether it was inserted.

        Raises `TypeError` if `item` is None.
        """
        return self._insert(self._storage.offer, item, timeout)

    def put(self, item: T) -> None:
        """Insert `item`, waiting for capacity. Raises `TypeError` if `item` is None."""
        self.offer(item, None)

    def poll(self, timeout: Seconds | None = 0) -> T | None:
        """Remove and return the head, waiting up to `timeout` for one. Returns None on timeout."""
        return self._extract(self._storage.poll, timeout)  # type: ignore[no-any-return]

    def take(self) -> T:
        """Remove and return the head, waiting for one."""
        return self.poll(None)  # type: ignore[return-value]

    def peek(self) -> T | None:
        """Return the head without removing it, or None if the queue is empty."""
        return unwrap_entry(self._storage.peek())  # type: ignore[no-any-return]

    def remove(self, item: T) -> bool:
        """Remove the first item that equals `item`, and return whether there was one."""
        self._check_not_owned_by_pool()
        return self._call_and_wake_waiters(partial(self._remove_first_equal, item))

    def drain(self, limit: int | None = None) -> list[T]:
        """Remove and return every available item, or the first `limit`, head first and without waiting.

        Raises `ValueError` if `limit` is negative.
        """
        max_count = len(self) if limit is None else _validation.validate_int("limit", limit, 0)
        items: list[T] = []
        while len(items) < max_count and (item := self.poll()) is not None:
            items.append(item)
        return items

    def clear(self) -> None:
        """Remove every item, due or not."""
        self._check_not_owned_by_pool()
        self._call_and_wake_waiters(self._storage.clear)

    @property
    def capacity(self) -> int | None:
        """The maximum number of items, or None for no limit.

        It can be set to None or a positive integer. Lowering it removes no item.
        """
        return self._storage.capacity

    @capacity.setter
    def capacity(self, capacity: int | None) -> None:
        call_with_retry_on_interrupt(self._set_capacity, _validate_capacity(capacity))

    def remaining_capacity(self) -> int | None:
        """Return how many more items fit now, or None if there is no limit."""
        return self._storage.call_locked(_compute_remaining_capacity, self)  # excludes a change of capacity

    def __len__(self) -> int:
        return self._storage.count_entries()

    def __iter__(self) -> Iterator[T]:
        """Iterate over a snapshot, head first."""
        storage = self._storage
        if self._is_standalone:
            return iter(storage.snapshot())
        # First, because a task enters the queue before it leaves `reserved`.
        reserved = dict(storage.reserved)
        return map(unwrap_entry, dict.fromkeys([*storage.snapshot(), *reserved]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} size={len(self)} capacity={self.capacity}>"

    def _check_not_owned_by_pool(self) -> None:
        if self._storage.serves_pool:
            raise RuntimeError(
                f"{self!r} belongs to a pool and cannot be modified directly; "
                "use the pool's offer, remove or discard_oldest"
            )

    def _set_capacity(self, capacity: int | None) -> None:
        storage = self._storage
        storage.call_locked(storage.set_capacity, capacity)
        wake_all(storage.not_full_waiters)

    def _insert(self, insert: Callable[[Any], bool], item: Any, timeout: Any) -> bool:
        if timeout is not None and not (type(timeout) in _NUMBER_TYPES and timeout >= 0):
            timeout = _validation.parse_timeout(timeout)
        if item is None or not self._is_standalone:
            self._check_not_owned_by_pool()
            validate_item(item)
            if not isinstance(item, Future):
                item = QueueEntry(item)
        try:
            if not insert(item) and (timeout == 0 or not self._wait_to_insert(insert, item, timeout)):
                return False
            if request := self._consumer_wakeup_request:
                wake_first(self._storage.not_empty_waiters)
                request.clear()
        except BaseException:
            self._wake_waiters()
            raise
        return True

    def _extract(self, extract: Callable[[], Any], timeout: Any) -> Any:
        if timeout is not None and not (type(timeout) in _NUMBER_TYPES and timeout >= 0):
            timeout = _validation.parse_timeout(timeout)
        if not self._is_standalone:
            self._check_not_owned_by_pool()
        try:
            entry = extract()
            if entry is None and (timeout == 0 or (entry := self._wait_to_extract(extract, timeout)) is None):
                return None
            if request := self._producer_wakeup_request:
                wake_first(self._storage.not_full_waiters)
                request.clear()
        except BaseException:
            self._wake_waiters()
            raise
        return entry if self._is_standalone else unwrap_entry(entry)

    def _wait_to_insert(
        self, insert: Callable[[Any], bool], entry: Any, timeout: float | None
    ) -> bool | None:
        def try_insert() -> bool:
            self._producer_wakeup_request = [True]
            return insert(entry)

        return wait_until(try_insert, self._storage.not_full_waiters, timeout)

    def _wait_to_extract(self, extract: Callable[[], Any], timeout: float | None) -> Any:
        def try_extract() -> tuple[Any] | None:
            self._consumer_wakeup_request = [True]
            entry = extract()
            return None if entry is None else (entry,)  # an entry may be falsy

        storage = self._storage
        get_retry_delay = storage.ready_in if storage.is_delay_queue else None
        result = wait_until(try_extract, storage.not_empty_waiters, timeout, get_retry_delay=get_retry_delay)
        return None if result is None else result[0]

    def _call_and_wake_waiters(self, remove_entries: Callable[[], R]) -> R:
        try:
            result = remove_entries()
            self._wake_waiters()
        except BaseException:
            self._wake_waiters()
            raise
        return result

    def _wake_waiters(self) -> None:
        wake_first(self._storage.not_empty_waiters)
        wake_first(self._storage.not_full_waiters)

    def _remove_first_equal(self, item: T) -> bool:
        storage = self._storage
        if not self._is_standalone and isinstance(item, Future):
            return storage.remove(item)
        if (head := storage.peek()) is not None and unwrap_entry(head) is item and storage.remove(head):
            return True  # without a snapshot, so that `remove(peek())` takes constant time
        while True:
            for entry in storage.snapshot():
                candidate = unwrap_entry(entry)
                if candidate is item or candidate == item:
                    break
            else:
                return False
            # If another thread removed it, an equal item may have arrived since the snapshot.
            if storage.remove(entry):
                return True

    def _after_fork(self) -> None:
        self._storage.reset_after_fork()


def _compute_remaining_capacity(queue: BlockingQueue[Any]) -> int | None:
    capacity = queue.capacity
    return None if capacity is None else max(0, capacity - len(queue))


def validate_item(item: object) -> None:
    if item is None:
        raise TypeError("a queue item must not be None, which poll returns for an empty queue")


def _validate_capacity(capacity: int | None) -> int | None:
    return None if capacity is None else _validation.validate_int("capacity", capacity, 1)


class ArrayBlockingQueue(BlockingQueue[T]):
    """A first-in, first-out queue of at most `capacity` items.

    Raises `TypeError` or `ValueError` unless `capacity` is a positive integer.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__(FifoItems(_validation.validate_int("capacity", capacity, 1)))


class LinkedBlockingQueue(BlockingQueue[T]):
    """A first-in, first-out queue, unbounded unless `capacity` is given. A pool's default queue.

    Raises `TypeError` or `ValueError` unless `capacity` is None or a positive integer.
    """

    def __init__(self, capacity: int | None = None) -> None:
        super().__init__(FifoItems(_validate_capacity(capacity)))


class LinkedBlockingDeque(LinkedBlockingQueue[T]):
    """A `LinkedBlockingQueue` that also inserts at the head and removes from the tail."""

    _storage: FifoItems | FifoStorage

    def offer_first(self, item: T, timeout: Seconds | None = 0) -> bool:
        """Insert `item` at the head, waiting up to `timeout` for capacity. Returns False on timeout."""
        return self._insert(self._storage.offer_first, item, timeout)

    def put_first(self, item: T) -> None:
        """Insert `item` at the head, waiting for capacity."""
        self.offer_first(item, None)

    def poll_last(self, timeout: Seconds | None = 0) -> T | None:
        """Remove and return the tail, waiting up to `timeout` for one. Returns None on timeout."""
        return self._extract(self._storage.poll_last, timeout)  # type: ignore[no-any-return]

    def take_last(self) -> T:
        """Remove and return the tail, waiting for one."""
        return self.poll_last(None)  # type: ignore[return-value]

    def peek_last(self) -> T | None:
        """Return the tail without removing it, or None if the deque is empty."""
        return unwrap_entry(self._storage.peek_last())  # type: ignore[no-any-return]


class PriorityBlockingQueue(BlockingQueue[T]):
    """A queue that returns the item with the lowest `key(item)` first, and equal ones in order of arrival.

    Without `key`, items are their own keys, and the key of a pool's task is its `priority`. The queue is
    unbounded unless `capacity` is given.

    An insert raises, and changes nothing, if `key` raises or returns NaN, or if comparing keys raises.
    No other operation compares keys.
    """

    def __init__(self, *, key: Callable[[T], Any] | None = None, capacity: int | None = None) -> None:
        get_sort_key = None if key is None else partial(_call_key, _validation.validate_callable("key", key))
        super().__init__(PrioritizedItems(get_sort_key, _validate_capacity(capacity)))


def _call_key(key: Callable[[Any], Any], item: Any) -> Any:
    return validate_sort_key(key(item))


class DelayQueue(BlockingQueue[T]):
    """A queue that returns each item only once it is due, `key(item)` seconds after its insertion.

    Without `key`, the delay is the item's `delay` attribute, or 0 if it has none. An insert raises
    `TypeError` or `ValueError` if the delay is not a number or a `timedelta`. The queue is unbounded unless
    `capacity` is given. `len`, `peek`, `remove` and iteration include items that are not yet due.
    """

    def __init__(self, *, key: Callable[[T], Seconds] | None = None, capacity: int | None = None) -> None:
        if key is not None:
            _validation.validate_callable("key", key)

        def compute_due_time(item: Any) -> float:
            delay: Any = getattr(item, "delay", 0) if key is None else key(item)
            if not (type(delay) in _NUMBER_TYPES and delay >= 0):
                delay = _validation.parse_delay("delay", delay)
            return monotonic() + delay  # type: ignore[no-any-return]

        super().__init__(DelayedItems(compute_due_time, _validate_capacity(capacity)))

    def ready_in(self) -> float | None:
        """Return the seconds until the head is due, or None if the queue is empty."""
        return self._storage.ready_in()
