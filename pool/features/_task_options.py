"""The options of a view or task group, and the set of its unfinished tasks."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Protocol

from ..base import _validation
from ..base._errors import call_with_retry_on_interrupt, must_propagate
from ..base._parking import WaitQueue, wake_all
from ..base._validation import Seconds
from ..core._pool_core import PoolCore
from ..task._claim import TaskClaim, complete_tasks
from ..task._future import Task
from ..task._waiting import wait_for_tasks
from ._limiter import Limiter


class TaskSet:
    """The tasks of a view or group that have not stopped running."""

    __slots__ = ("is_closed", "tasks", "waiters")

    def __init__(self) -> None:
        self.tasks: dict[Task, None] = {}
        self.waiters: WaitQueue = {}
        self.is_closed = False  # a submitter adds its task and then reads this

    def remove(self, task: Task) -> None:
        self.tasks.pop(task, None)
        if self.waiters and not self.tasks:
            wake_all(self.waiters)

    def cancel_pending(self, claim: TaskClaim) -> None:
        def cancel_tasks() -> None:
            # In a forked child the parent's tasks have failed, and their callbacks must not run.
            tasks = [task for task in dict(self.tasks) if task._core is None or not task._core.forked]
            complete_tasks([(task, claim) for task in tasks])

        call_with_retry_on_interrupt(cancel_tasks)

    def wait_until_empty(self, core: PoolCore, *, helps_eagerly: bool = False) -> None:
        def remove_inherited_tasks() -> None:
            for task in dict(self.tasks):
                if task._core is not None and task._core.forked:  # it never stops in this process
                    self.tasks.pop(task, None)

        def is_empty() -> bool:
            if core.forked:
                remove_inherited_tasks()
            return not self.tasks

        remove_inherited_tasks()
        if not is_empty():
            wait_for_tasks(
                is_empty, self.waiters, None, self.tasks, interruptible=False, helps_eagerly=helps_eagerly
            )


class FailureListener(Protocol):
    """What a task needs of its group."""

    _deadline: float | None
    _is_cancelled: bool

    def _on_task_admitted(self) -> None: ...
    def _on_task_outcome(self, task: Task) -> None: ...


class TaskOptions:
    __slots__ = (
        "acts_at_start",
        "group",
        "key",
        "limiter",
        "needs_permit",
        "queue_timeout",
        "run_timeout",
        "task_sets",
    )

    def __init__(
        self,
        run_timeout: float | None,
        queue_timeout: float | None,
        key: Hashable,
        limiter: Limiter | None,
        task_sets: tuple[TaskSet, ...],  # of the view, the views that it was derived from, and the group
        group: FailureListener | None,
    ) -> None:
        self.run_timeout = run_timeout
        self.queue_timeout = queue_timeout
        self.key = key
        self.limiter = limiter
        self.task_sets = task_sets
        self.group = group
        self.needs_permit = key is not None or limiter is not None
        self.acts_at_start = (run_timeout, queue_timeout, limiter, group) != (None, None, None, None)

    def with_group(self, group: FailureListener, task_set: TaskSet) -> TaskOptions:
        task_sets = (*self.task_sets, task_set)
        return TaskOptions(self.run_timeout, self.queue_timeout, self.key, self.limiter, task_sets, group)

    def derive(
        self,
        pool: Any,
        run_timeout: Seconds | None,
        queue_timeout: Seconds | None,
        key: Hashable,
        limiter: Limiter | None,
    ) -> TaskOptions:
        """Validate the arguments, and return these options with each that is not None replaced."""
        parse = _validation.parse_positive_duration
        run_seconds = self.run_timeout if run_timeout is None else parse("run_timeout", run_timeout)
        queue_seconds = self.queue_timeout if queue_timeout is None else parse("queue_timeout", queue_timeout)
        try:
            hash(key)
        except TypeError as error:
            if must_propagate(error):
                raise
            raise TypeError(f"key must be hashable, not {key!r}") from None
        if limiter is not None:
            if not isinstance(limiter, Limiter):
                raise TypeError(f"limiter must be a Limiter or None, not {limiter!r}")
            limiter._bind(pool)
        return TaskOptions(
            run_seconds,
            queue_seconds,
            self.key if key is None else key,
            limiter or self.limiter,
            self.task_sets + (TaskSet(),),  # noqa: RUF005
            None,
        )


NO_OPTIONS = TaskOptions(None, None, None, None, (), None)
