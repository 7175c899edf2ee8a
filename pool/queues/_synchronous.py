"""`SynchronousQueue`: a rendezvous in which each insert is matched with a take."""

from __future__ import annotations

from typing import Any, TypeVar

from ..base import _validation
from ..base._errors import Interrupted
from ..base._parking import WaitQueue, peek_first, wait_until, wake_all
from ..base._validation import Seconds
from ._blocking import BlockingQueue, validate_item
from ._storage import FifoStorage

T = TypeVar("T")


class _TransferNode:
    """One call's side of a transfer. `item` is None for a consumer."""

    __slots__ = ("item", "match", "wait_queue")

    def __init__(self, item: Any) -> None:
        self.item = item
        # Set once, by `setdefault`: to the other side's item in a 1-tuple, or to () if the call gave up.
        self.match: dict[int, tuple[Any, ...]] = {}
        self.wait_queue: WaitQueue = {}


class SynchronousQueue(BlockingQueue[T]):
    """A queue with no capacity: an insert succeeds only when a consumer takes the item. It is always empty.

    As a pool's queue, it makes every task go directly to a worker or be rejected.
    """

    def __init__(self) -> None:
        super().__init__(FifoStorage(0))
        self._producers: dict[_TransferNode, None] = {}
        self._consumers: dict[_TransferNode, None] = {}

    def offer(self, item: T, timeout: Seconds | None = 0) -> bool:
        """Pass `item` to a consumer, waiting up to `timeout` for one, and return whether one took it.

        Raises `TypeError` if `item` is None.
        """
        validate_item(item)
        return bool(self._transfer(_TransferNode(item), self._producers, self._consumers, timeout))

    def poll(self, timeout: Seconds | None = 0) -> T | None:
        """Return a producer's item, waiting up to `timeout` for one. Returns None on timeout."""
        match = self._transfer(_TransferNode(None), self._consumers, self._producers, timeout)
        return match[0] if match else None

    def drain(self, limit: int | None = None) -> list[T]:
        """Return the items of all waiting producers, or of the first `limit`, without waiting."""
        return super().drain(len(self._producers) if limit is None else limit)

    @property
    def capacity(self) -> int | None:
        """Always 0. Setting it raises `ValueError`."""
        return 0

    @capacity.setter
    def capacity(self, capacity: int | None) -> None:
        raise ValueError(f"the capacity of a SynchronousQueue is always 0 and cannot be set to {capacity!r}")

    def _transfer(
        self,
        node: _TransferNode,
        same_side: dict[_TransferNode, None],
        other_side: dict[_TransferNode, None],
        timeout: Seconds | None,
    ) -> tuple[Any, ...]:
        """Match `node` with the first node of `other_side`, or wait in `same_side`. Returns its match."""
        self._check_not_owned_by_pool()
        seconds = None if timeout is None else _validation.parse_timeout(timeout)
        partner = None

        def match_or_enqueue(offered: tuple[Any]) -> None:
            nonlocal partner
            while (partner := peek_first(other_side)) is not None:
                if partner.match.setdefault(0, offered) is offered:
                    node.match[0] = (partner.item,)
                    return
                other_side.pop(partner, None)
            if seconds != 0:
                same_side[node] = None

        def finish_transfer() -> None:
            node.match.setdefault(0, ())
            same_side.pop(node, None)
            if partner is not None:
                wake_all(partner.wait_queue)

        try:
            self._storage.call_locked(match_or_enqueue, (node.item,))
            if partner is None and seconds != 0:
                wait_until(node.match.__len__, node.wait_queue, seconds)
            finish_transfer()
        except BaseException as error:
            finish_transfer()
            # If the transfer completed, raising Interrupted would lose the item.
            if not (node.match[0] and isinstance(error, Interrupted)):
                raise
        return node.match[0]

    def _after_fork(self) -> None:
        super()._after_fork()
        self._producers.clear()
        self._consumers.clear()
