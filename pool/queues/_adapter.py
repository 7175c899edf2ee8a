"""Adapts a user-defined queue to `QueueStorage`, so that no task is lost whatever that queue raises."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from ..base._errors import must_propagate, report_uncaught_exception
from ..base._parking import peek_first
from ._storage import QueueStorage

T = TypeVar("T")


def _call_with_fallback(operation: Callable[[], T], fallback: Callable[[], T]) -> T:
    try:
        return operation()
    except BaseException as error:
        if must_propagate(error):
            raise
        report_uncaught_exception(error)
    return fallback()


class CustomQueueAdapter(QueueStorage):
    """Keeps its own record of the tasks in `queue`, and falls back on that record when `queue` fails."""

    def __init__(self, queue: Any, inherited_tasks: Iterable[Any] = ()) -> None:
        super().__init__(0)  # the real capacity is unknown, so the queue is treated as bounded
        self.queue = queue
        self.is_delay_queue = hasattr(queue, "ready_in")
        self.unclaimed: dict[Any, bool] = {}  # offered tasks; the thread that deletes one owns it
        self.entries: dict[Any, None] = {}  # the unclaimed tasks that have been accepted
        self.overflow: dict[Any, None] = {}  # entries from `insert_reserved` that `queue` had no capacity for
        self.inherited_tasks = list(inherited_tasks)  # the parent process's tasks that are still in `queue`

    def _try_claim(self, task: Any) -> bool:
        is_claimed = self.unclaimed.pop(task, False)
        self.entries.pop(task, None)
        if self.overflow:
            self.overflow.pop(task, None)
        return is_claimed

    def _record(self, task: Any) -> None:
        self.entries[task] = None
        if task not in self.unclaimed:  # a worker claimed it before it was recorded
            self.entries.pop(task, None)

    def _remove_from_queue(self, task: Any) -> None:
        _call_with_fallback(partial(self.queue.remove, task), bool)

    def offer(self, task: Any) -> bool:
        if self.inherited_tasks:
            # The list is reset last, so that a concurrent offer also frees their slots before it inserts.
            for inherited_task in self.inherited_tasks:
                self._remove_from_queue(inherited_task)
            self.inherited_tasks = []
        self.unclaimed[task] = True
        if not self.queue.offer(task):
            return not self._try_claim(task)
        self._record(task)
        return True

    def reserve(self, task: Any) -> bool:
        self.reserved[task] = None
        return True

    def insert_reserved(self, task: Any) -> None:
        if task not in self.entries and not self.offer(task):
            self.unclaimed[task] = True
            self.overflow[task] = None
            self._record(task)
        self.reserved.pop(task, None)

    def poll(self) -> Any:
        while self.entries:
            task = None if self.is_delay_queue else peek_first(self.overflow)
            task = task or _call_with_fallback(self.queue.poll, self._remove_oldest)
            if task is None and not (self.is_delay_queue and _call_with_fallback(self.queue.__len__, int)):
                task = self._remove_oldest()  # `queue` has lost it, or it arrived after the poll
            if task is None or self._try_claim(task):
                return task
        return None

    def _remove_oldest(self) -> Any:
        task = self.peek_oldest()
        if task is not None:
            self._remove_from_queue(task)
        return task

    def ready_in(self) -> float | None:
        if not (self.is_delay_queue and self.entries):
            return super().ready_in()
        return max(0.0, _call_with_fallback(self.queue.ready_in, float) or 0.0)

    def peek(self) -> Any:
        return self.peek_oldest()  # the protocol does not expose the head

    def remove(self, task: Any) -> bool:
        if task in self.unclaimed:
            self._remove_from_queue(task)
        return self._try_claim(task)

    def snapshot(self) -> list[Any]:
        recorded = dict(self.entries)
        is_iterable = hasattr(self.queue, "__iter__")
        listed = _call_with_fallback(lambda: list(self.queue), list) if is_iterable else []
        return [task for task in listed if recorded.pop(task, True) is None] + list(recorded)

    def emptied(self) -> QueueStorage:
        return CustomQueueAdapter(self.queue, [*self.inherited_tasks, *self.unclaimed])
