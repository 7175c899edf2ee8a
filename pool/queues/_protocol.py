"""The protocol that a user-defined queue implements to serve a pool."""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable

from ..task._future import Future


@runtime_checkable
class TaskQueue(Protocol):
    """The methods that a pool calls on its queue. Any thread may call them, and none of them may block.

    Two more are used if present. `__iter__` gives the order of the tasks that `shutdown_now` returns.
    `ready_in()`, which a queue that delays tasks must have, returns the seconds until `poll` will return
    a task, or None if the queue is empty.
    """

    def offer(self, task: Future[Any], /) -> bool:
        """Insert `task` and return True, or return False if the queue is full."""

    def poll(self) -> Future[Any] | None:
        """Remove and return the next task, or return None if no task is available."""

    def remove(self, task: Future[Any], /) -> bool:
        """Remove `task`, and return whether it was in the queue."""

    def __len__(self) -> int:
        """Return the number of queued tasks."""
