"""A workload for a user's own queue, one of whose methods may raise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from .. import engine
from ..harness.execution_context import InjectedError
from .base import SHUTDOWNS, Workload, WorkloadContext, run_concurrently


class StackQueue:
    """A bounded LIFO queue. Each method is one atomic step, and the first call of `failing_method` raises."""

    def __init__(self, capacity: int, failing_method: str | None) -> None:
        self.tasks: list[vp.Future[Any]] = []
        self.max_length, self.failing_method = capacity, failing_method

    def enter_method(self, name: str) -> None:
        engine.yield_point("call the custom queue")
        if name == self.failing_method and engine.get_current_thread():  # not for a monitor's snapshot
            self.failing_method = None
            raise InjectedError(-1)

    def offer(self, task: vp.Future[Any]) -> bool:
        self.enter_method("offer")
        has_capacity = len(self.tasks) < self.max_length
        self.tasks += [task] * has_capacity
        return has_capacity

    def poll(self) -> vp.Future[Any] | None:
        self.enter_method("poll")
        return self.tasks.pop() if self.tasks else None

    def remove(self, task: vp.Future[Any]) -> bool:
        self.enter_method("remove")
        old_length = len(self.tasks)
        self.tasks = [other for other in self.tasks if other is not task]
        return len(self.tasks) < old_length

    def __len__(self) -> int:
        self.enter_method("__len__")
        return len(self.tasks)

    def __iter__(self) -> Iterator[vp.Future[Any]]:
        self.enter_method("__iter__")
        return iter(self.tasks[::-1])


class _DelayingStackQueue(StackQueue):
    def ready_in(self) -> float | None:
        self.enter_method("ready_in")
        return 0 if self.tasks else None


@dataclass(frozen=True)
class CustomQueueWorkload(Workload):
    """One caller submits `task_count` tasks to a single worker. Those that do not fit displace the oldest."""

    feature = "custom-queue"
    liveness_property = worker_properties.outcome_matches_execution

    task_count: int = 3
    capacity: int = 2
    failing_method: str | None = None
    has_ready_in: bool = False
    concurrent_call: str | None = None  # "cancel" on task 1, or one of `SHUTDOWNS`

    def execute(self, context: WorkloadContext) -> None:
        queue = (_DelayingStackQueue if self.has_ready_in else StackQueue)(self.capacity, None)
        pool = context.create_pool(
            vp.ThreadPoolExecutor, 1, queue=queue, rejection_policy=vp.DiscardOldestPolicy()
        )
        queue.failing_method = self.failing_method

        def submit_tasks(tasks: range) -> None:
            for task in tasks:
                try:
                    context.submit_task(pool, context.run_task, task)
                except InjectedError:
                    context.record(EventType.REJECT, task)

        def make_concurrent_call() -> None:
            if self.concurrent_call in SHUTDOWNS:
                context.shut_down(pool, self.concurrent_call)
            elif 1 in context.futures:
                context.futures[1].cancel()

        submit_tasks(range(self.task_count - 1))
        submit_last_task = partial(submit_tasks, range(self.task_count)[-1:])
        run_concurrently(submit_last_task, *[make_concurrent_call] * bool(self.concurrent_call))
        context.record_outcomes()
        pool.shutdown()
