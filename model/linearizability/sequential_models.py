"""What the six queues and `Future` do when one thread calls them at a time.

A timed call needs no clock here: it takes effect either when it can, or at its timeout as a failure.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, InvalidStateError, TimeoutError
from dataclasses import dataclass
from itertools import count

from ..engine import wait_until
from .checker import end_atomic_step


def _wait_if_untimed(predicate: Callable[[], object], timeout: float | None) -> bool:
    if timeout is None and not predicate():
        wait_until(predicate)
    return bool(predicate())


@dataclass(eq=False)
class _TransferRequest:
    item: int | None  # None for a consumer
    partner: _TransferRequest | None = None


class QueueModel:
    """A bounded deque in ascending order of `key`."""

    def __init__(self, capacity: int | None, key: Callable[[int], int] = lambda item: 0) -> None:
        self.capacity, self._key = capacity, key
        self._entries: list[tuple[int, int, int]] = []  # the key, the position among equal keys, and the item
        self._positions = count(1)

    def _insert(self, item: int, timeout: float | None, position: int) -> bool:
        if not _wait_if_untimed(lambda: self.remaining_capacity() != 0, timeout):
            return False
        insort(self._entries, (self._key(item), position, item))
        return True

    def _extract(self, timeout: float | None, index: int) -> int | None:
        return self._entries.pop(index)[2] if _wait_if_untimed(self.__len__, timeout) else None

    def offer(self, item: int, timeout: float | None = 0) -> bool:
        return self._insert(item, timeout, next(self._positions))

    def offer_first(self, item: int, timeout: float | None = 0) -> bool:
        return self._insert(item, timeout, -next(self._positions))

    def put(self, item: int) -> None:
        self.offer(item, None)

    def put_first(self, item: int) -> None:
        self.offer_first(item, None)

    def poll(self, timeout: float | None = 0) -> int | None:
        return self._extract(timeout, 0)

    def poll_last(self, timeout: float | None = 0) -> int | None:
        return self._extract(timeout, -1)

    def take(self) -> object:
        return self.poll(None)

    def take_last(self) -> object:
        return self.poll_last(None)

    def peek(self) -> int | None:
        return self._entries[0][2] if self._entries else None

    def peek_last(self) -> int | None:
        return self._entries[-1][2] if self._entries else None

    def remove(self, item: int) -> bool:
        if item not in self:
            return False
        del self._entries[list(self).index(item)]
        return True

    def drain(self, limit: int | None = None) -> list[int]:
        """Not atomic: each item is removed in a step of its own."""
        items: list[int] = []
        for index in range(self._count_drainable() if limit is None else limit):
            if index or limit is None:
                end_atomic_step()
            if (item := self.poll()) is None:
                break
            items.append(item)
        return items

    def _count_drainable(self) -> int:
        return len(self)

    def clear(self) -> None:
        self._entries.clear()

    def remaining_capacity(self) -> int | None:
        return None if self.capacity is None else max(0, self.capacity - len(self))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[int]:
        return iter([item for _, _, item in self._entries])


class LinkedQueueModel(QueueModel):
    """An `offer` that finds the queue unbounded succeeds, even if a capacity is set before it inserts."""

    def offer(self, item: int, timeout: float | None = 0) -> bool:
        if self.capacity is not None:
            return super().offer(item, timeout)
        end_atomic_step()
        self._entries.append((0, next(self._positions), item))
        return True


class DelayQueueModel(QueueModel):
    """For programs that insert every delayed item at time 0. Only `take` waits long enough for one."""

    def __init__(self, capacity: int | None, get_delay: Callable[[int], int]) -> None:
        super().__init__(capacity, get_delay)
        self._now = 0

    def offer(self, item: int, timeout: float | None = 0) -> bool:
        """The clock is read first, so an item can be due before one that was inserted earlier."""
        position = next(self._positions)
        end_atomic_step()
        return self._insert(item, timeout, position)

    def poll(self, timeout: float | None = 0) -> int | None:
        return super().poll(timeout) if self.ready_in() == 0 else None

    def take(self) -> tuple[int, int]:
        """The item, and the time at which it was returned."""
        item = super().poll(None)
        assert item is not None
        self._now = max(self._now, self._key(item))
        return item, self._now

    def ready_in(self) -> int | None:
        return max(0, self._entries[0][0] - self._now) if self._entries else None


class SynchronousQueueModel(QueueModel):
    """A dual queue: a call that has to wait enqueues a request in one step, and collects it in another."""

    def __init__(self) -> None:
        super().__init__(0)
        self._producers: list[_TransferRequest] = []
        self._consumers: list[_TransferRequest] = []

    def _transfer(self, item: int | None, timeout: float | None) -> _TransferRequest | None:
        own = self._consumers if item is None else self._producers
        opposite = self._producers if item is None else self._consumers
        request = _TransferRequest(item)
        if opposite:
            request.partner = opposite.pop(0)
            request.partner.partner = request
        elif timeout != 0:
            own.append(request)
            end_atomic_step()
            if not _wait_if_untimed(lambda: request.partner, timeout):
                own.remove(request)
        return request.partner

    def offer(self, item: int, timeout: float | None = 0) -> bool:
        return self._transfer(item, timeout) is not None

    def poll(self, timeout: float | None = 0) -> int | None:
        producer = self._transfer(None, timeout)
        return None if producer is None else producer.item

    def _count_drainable(self) -> int:
        return len(self._producers)


class FutureModel:
    """A future that belongs to no pool."""

    def __init__(self) -> None:
        self._state = "pending"
        self._outcome: tuple[object, BaseException | None] | None = None
        self._callback_count = 0

    def cancel(self) -> bool:
        if self._state == "pending":
            self._state = "cancelled"
        return self.cancelled()

    def set_running_or_notify_cancel(self) -> bool:
        if self._state == "pending":
            self._state = "running"
        elif not self.cancelled():
            raise RuntimeError
        return not self.cancelled()

    def _finish(self, result: object, error: BaseException | None) -> None:
        """Not atomic: the future is running from the moment that it is claimed until it has its outcome."""
        if self.cancelled():
            raise InvalidStateError
        if self._state == "pending":
            self._state = "running"
            end_atomic_step()
        if self._outcome is not None:
            raise InvalidStateError
        self._outcome = result, error
        end_atomic_step()
        self._state = "finished"

    def set_result(self, result: object) -> None:
        self._finish(result, None)

    def set_key_error(self) -> None:
        self._finish(None, KeyError())

    def interrupt(self) -> bool:
        return not self.done()

    def cancelled(self) -> bool:
        return self._state == "cancelled"

    def running(self) -> bool:
        return self._state == "running"

    def done(self) -> bool:
        return self._state in ("cancelled", "finished")

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not _wait_if_untimed(self.done, timeout):
            raise TimeoutError
        if self._outcome is None:
            raise CancelledError
        return self._outcome[1]

    def result(self, timeout: float | None = None) -> object:
        if (error := self.exception(timeout)) is not None:
            raise error
        return self._outcome and self._outcome[0]

    def add_counted_callback(self) -> None:
        self._callback_count += 1

    def count_callback_invocations(self) -> int:
        return self._callback_count if self.done() else 0
