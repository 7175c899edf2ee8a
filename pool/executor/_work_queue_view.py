"""The standard pool's private `_work_queue`, which libraries read to measure or drain the backlog."""

from __future__ import annotations

from queue import Empty
from typing import Any, NamedTuple

from ..base._parking import peek_first
from ..core._pool_core import PoolCore
from ..core._rejection import remove_task
from ..task._future import Task


class WorkItem(NamedTuple):
    future: Task
    fn: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def task(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The form that Python 3.14 uses."""
        return self.fn, self.args, self.kwargs


class WorkQueueView:
    def __init__(self, core: PoolCore) -> None:
        self._core = core

    def qsize(self) -> int:
        queue = self._core.queue
        return len(queue.reserved) + len(queue.entries) + len(self._core.list_handed_off_tasks())

    def empty(self) -> bool:
        return not self.qsize()

    def get(self, block: bool = True, timeout: float | None = None) -> WorkItem:
        """Cancel a task that has not started and return it. This never waits: it raises `queue.Empty`."""
        core = self._core
        while (
            task := core.queue.peek()
            or peek_first(core.queue.reserved)
            or peek_first(core.list_handed_off_tasks())
        ) is not None:
            if remove_task(core, task):
                fn, args = task._get_call()
                return WorkItem(task, fn, args, task._kwargs or {})
        raise Empty

    def get_nowait(self) -> WorkItem:
        return self.get(False)
