"""The state that an `imap` call's consumer, its reader and its tasks share."""

from __future__ import annotations

from collections import deque
from contextvars import copy_context
from itertools import count
from typing import Any, Protocol

from ..base._errors import Interrupted, Rejection, report_uncaught_exception
from ..base._parking import WaitQueue, wake_all
from ..core._pool_core import PoolCore
from ..task._future import Task, cancel_internal_task

# Errors are stored under their item's index in the output. These two keys belong to no item.
INPUT_ERROR, POOL_ERROR = -1, -2
TIME_SLICE_SECONDS = 0.001


class StreamScheduler(Protocol):
    """Gets the buffered items to the pool's workers."""

    max_batch_size: int
    runs_items_inline: bool  # whether a consumer that is a worker runs items without waiting for a full pool

    def needs_task(self) -> bool:
        """Whether an item is waiting that no submitted task will take."""

    def add_task(self) -> Rejection | None:
        """Submit a task without waiting for capacity."""

    def run_inline(self) -> None:
        """Run items on the consumer's thread."""


class StreamState:
    def __init__(self, pool: Any, *, ordered: bool) -> None:
        self.pool = pool
        self.core: PoolCore = pool._core
        self.context = copy_context()
        self.items: deque[tuple[int, Any]] = deque()
        self.completion_indexes = None if ordered else count()
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}  # the thread that deletes one raises or reports it
        self.unfinished_tasks: dict[Task, None] = {}
        self.pending_tasks: dict[Any, None] = {}  # drain tasks that have not started
        self.consumer_waiters: WaitQueue = {}
        self.awaited_index = -1
        self.is_halted = False  # no further item may start
        self.is_closed = False  # and the consumer has left

    def get_parallelism(self) -> int:
        maximum = self.core.control.read().maximum
        return maximum if maximum < 10_000 else 32  # a cached pool's maximum is effectively unlimited

    def get_output_index(self, input_index: int) -> int:
        return input_index if self.completion_indexes is None else next(self.completion_indexes)

    def remove_task(self, task: Task) -> None:
        self.pending_tasks.pop(task, None)
        self.unfinished_tasks.pop(task, None)
        wake_all(self.consumer_waiters)

    def halt(self, error: BaseException) -> None:
        """Record that the pool will not run the remaining items."""
        self.errors.setdefault(POOL_ERROR, error)
        self.is_halted = True

    def record_error(self, index: int, error: BaseException) -> None:
        self.errors[index] = error
        self.report_errors_if_closed()

    def discard_error(self, error: BaseException) -> None:
        """Do not report `error`, which a signal raised in an item and then in the consumer that ran it."""
        for index, other in dict(self.errors).items():
            if other is error:
                del self.errors[index]

    def report_errors_if_closed(self) -> None:
        """Call this after storing an error: `close` may have read them already (error_delivered_once)."""
        if self.is_closed:
            self._report_errors()

    def close(self) -> None:
        """Start no further item, interrupt the running ones, and report the errors that were not raised."""
        self.is_halted = self.is_closed = True
        self.items.clear()
        self.results.clear()
        for task in dict(self.unfinished_tasks):
            cancel_internal_task(task)
        for task in dict(self.unfinished_tasks):
            task.interrupt()
        self._report_errors()

    def _report_errors(self) -> None:
        for index in sorted(dict(self.errors)):
            error = self.errors.pop(index, None)
            if error is not None and index != POOL_ERROR and not isinstance(error, Interrupted):
                report_uncaught_exception(error)
