"""A workload in which tasks wait, with no timeout, for other tasks of their pool."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import task_properties
from verified_pool.specs.task_properties import TaskEvent

from .. import engine
from .base import WorkloadContext, get_thread_index
from .task_api import TASK_SECONDS, TaskApiWorkload, TaskDriver

WAIT_METHODS: dict[str, Callable[[Any], object]] = {
    "result": lambda future: future.result(),
    "exception": lambda future: future.exception(),
    "wait": lambda future: cf.wait([future]),
    "as_completed": lambda future: list(cf.as_completed([future])),
}
BULK_METHODS: dict[str, Callable[[Any], object]] = {
    "map": lambda pool: list(pool.map(abs, [1, 2])),
    "imap": lambda pool: list(pool.imap(abs, [1, 2])),
    "invoke_all": lambda pool: pool.invoke_all([int, int]),
    "invoke_any": lambda pool: pool.invoke_any([int, int]),
}


@dataclass(frozen=True)
class NestedWaitWorkload(TaskApiWorkload):
    """Task N waits for task `awaited[N]`, by one of `WAIT_METHODS`, unless that is None.

    With one of `BULK_METHODS` it waits for subtasks of its own instead. If `is_recursive`, a task submits
    the later task that it awaits. Otherwise the main thread submits all, which needs an unbounded queue.
    """

    feature = "waits"
    liveness_property = task_properties.no_starvation_deadlock

    awaited: tuple[int | None, ...]
    keys: tuple[int | None, ...] = ()
    method: str = "result"
    is_recursive: bool = False
    has_delay_queue: bool = False
    body: str = "quick"  # of `TaskDriver.run_body`, which each task runs after its wait
    late_task: int | None = None  # before submitting it, the main thread sleeps for a little over one body

    def normalize(self) -> NestedWaitWorkload:
        count = len(self.awaited)
        if self.capacity is None:
            return replace(
                self, awaited=tuple(None if task is None else task % count for task in self.awaited)
            )
        # A caller that blocks or runs a task cannot submit the future which that task needs.
        children = tuple(
            None if task is None or index == count - 1 else index + 1
            for index, task in enumerate(self.awaited)
        )
        return replace(self, awaited=children, is_recursive=True, has_delay_queue=False)

    def execute(self, context: WorkloadContext) -> None:
        driver = TaskDriver(self, context, **{"queue": vp.DelayQueue()} if self.has_delay_queue else {})
        parents = {
            child: task
            for task, child in enumerate(self.awaited)
            if self.is_recursive and child is not None and child > task
        }

        def submit_task(task: int) -> None:
            key = dict(enumerate(self.keys)).get(task)
            executor = driver.pool if key is None else driver.pool.with_options(key=key)
            driver.submit_task(executor, task, partial(run_task, task))

        def run_task(task: int) -> str:
            if (awaited := self.awaited[task]) is not None:
                wait_for_task(task, awaited)
            return driver.run_body(task, self.body)

        def wait_for_task(task: int, awaited: int) -> None:
            if self.method in BULK_METHODS:
                record_wait(task, None, partial(BULK_METHODS[self.method], driver.pool))
                return
            if parents.get(awaited) == task:
                submit_task(awaited)
            if (future := driver.wait_for_future(awaited)) is not None:
                record_wait(task, awaited, partial(WAIT_METHODS[self.method], future))

        def record_wait(task: int, awaited: int | None, wait: Callable[[], object]) -> None:
            context.record(TaskEvent.WAIT, task, (get_thread_index(), awaited))
            ending = "done"
            try:
                with suppress(cf.CancelledError, vp.RejectedExecutionError, vp.TaskInterruptedError):
                    wait()
            except vp.DeadlockError:
                ending = "deadlock"
            except vp.Interrupted:
                ending = "interrupted"
            context.record(TaskEvent.WAIT_END, task, ending)

        def submit_root_tasks() -> None:
            for task in range(len(self.awaited)):
                if task == self.late_task:
                    engine.sleep(TASK_SECONDS + 1)
                if task not in parents:
                    submit_task(task)

        driver.run_callers(submit_root_tasks)
        driver.finish()
