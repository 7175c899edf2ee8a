"""A workload for `worker_context`, and for tasks that are handed to a worker whose set-up is slow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import verified_pool as vp
from verified_pool.specs import EventType, task_properties
from verified_pool.specs.interrupt_properties import ScopeEvent

from .. import engine
from .base import WorkloadContext, get_thread_index
from .task_api import TASK_SECONDS, TaskApiWorkload, TaskDriver

_SETUP_SECONDS = 10


@dataclass(frozen=True)
class WorkerSetupWorkload(TaskApiWorkload):
    """Successive workers' contexts are "quick" or "slow" to enter, fail to "enter" or "exit", or "exit-late".

    With `uses_initializer`, only "slow" has an effect. Each task has a body of `TaskDriver.run_body`.
    """

    feature = "worker-setup"
    liveness_property = task_properties.task_api_loses_no_task

    setups: tuple[str, ...]
    tasks: tuple[str, ...] = ("quick",)
    uses_initializer: bool = False
    interval: int = 0  # the seconds after each submission

    def execute(self, context: WorkloadContext) -> None:
        def set_up_worker() -> str:
            context.record(EventType.PROBE)
            kind = self.setups[(len(context.trace.filter_events(EventType.PROBE)) - 1) % len(self.setups)]
            if kind == "slow":
                engine.sleep(_SETUP_SECONDS)
            elif kind == "enter" and not self.uses_initializer:
                raise context.create_error(-1)
            context.record(ScopeEvent.SETUP_END, get_thread_index())
            return kind

        @contextmanager
        def open_resource() -> Iterator[int]:
            kind, thread = set_up_worker(), get_thread_index()
            yield thread
            if kind == "exit-late":
                vp.sleep(_SETUP_SECONDS)
            context.record(ScopeEvent.CONTEXT_EXIT, thread, get_thread_index())
            if kind == "exit":
                raise context.create_error(-1)

        def run_task(task: int) -> str:
            if not self.uses_initializer and get_thread_index():  # the main thread runs rejected tasks
                context.record(ScopeEvent.RESOURCE_READ, get_thread_index(), vp.get_worker_resource())
            return driver.run_body(task, self.tasks[task])

        def submit_tasks() -> None:
            for task in range(len(self.tasks)):
                driver.submit_task(driver.pool, task, partial(run_task, task))
                if self.interval:
                    engine.sleep(self.interval)

        setup = {"initializer": set_up_worker} if self.uses_initializer else {"worker_context": open_resource}
        driver = TaskDriver(self, context, keep_alive=TASK_SECONDS, **setup)
        vars(driver.pool)["terminated"] = partial(context.record, ScopeEvent.TERMINATED_HOOK)
        driver.run_callers(submit_tasks)
        driver.finish()
