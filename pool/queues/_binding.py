"""Binds a queue to a pool: validates it, and returns the storage through which the pool reaches it."""

from __future__ import annotations

import weakref
from typing import Any

from ._adapter import CustomQueueAdapter
from ._blocking import BlockingQueue
from ._storage import QueueStorage
from ._synchronous import SynchronousQueue

_PROTOCOL_METHODS = ("offer", "poll", "remove", "__len__")
_BUILT_IN_METHODS = [
    getattr(queue_class, name)
    for queue_class in (BlockingQueue, SynchronousQueue)
    for name in _PROTOCOL_METHODS
]

# Keyed by id, because a queue need not be hashable. An adapter keeps its queue alive, so no id is reused.
_adapters: weakref.WeakValueDictionary[int, QueueStorage] = weakref.WeakValueDictionary()


def _is_built_in(queue: object) -> bool:
    """Whether `queue` overrides no protocol method, so that the pool may use its storage directly."""
    return isinstance(queue, BlockingQueue) and all(
        getattr(getattr(queue, name), "__func__", None) in _BUILT_IN_METHODS for name in _PROTOCOL_METHODS
    )


def bind(queue: Any) -> QueueStorage:
    """Bind `queue` to a pool permanently. Call this last, so that a failed constructor leaves it unbound."""
    is_built_in = _is_built_in(queue)
    if not is_built_in and (
        isinstance(queue, type) or not all(hasattr(queue, name) for name in _PROTOCOL_METHODS)
    ):
        raise TypeError(f"queue must be an object with offer, poll, remove and __len__, not {queue!r}")
    if queue._storage.serves_pool if is_built_in else id(queue) in _adapters:
        raise ValueError(
            f"queue must not be shared, but {queue!r} is already used by another pool; create a new one"
        )
    if len(queue):
        raise ValueError(f"queue must be empty when a pool is created, not {queue!r}")
    if isinstance(queue, BlockingQueue):
        # One assignment, so that Ctrl-C inside `emptied` leaves the queue unchanged.
        queue._is_standalone, queue._storage = False, queue._storage.emptied()
        if is_built_in:
            queue._storage.serves_pool = True
            return queue._storage
    adapter = _adapters[id(queue)] = CustomQueueAdapter(queue)
    if isinstance(queue, BlockingQueue):
        # Shared, so that raising the capacity wakes the submitters that the pool has blocked.
        adapter.not_full_waiters = queue._storage.not_full_waiters
    return adapter


def rebind(queue: Any, storage: QueueStorage) -> QueueStorage:
    """Replace the `storage` that a forked child inherited for `queue`, and return the empty replacement."""
    replacement = storage.emptied()
    if isinstance(storage, CustomQueueAdapter):
        _adapters[id(queue)] = replacement
        replacement.not_full_waiters = storage.not_full_waiters
        replacement.not_full_waiters.clear()
    else:
        replacement.serves_pool = True
        queue._storage = replacement
    return replacement
