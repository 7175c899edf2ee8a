"""A workload for `with_options`: keys, a limiter, and both timeouts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import verified_pool as vp
from verified_pool._introspection import block_timer
from verified_pool.specs import EventType, task_properties

from .. import engine
from .base import WorkloadContext
from .task_api import TASK_SECONDS, TaskApiWorkload, TaskDriver


@dataclass(frozen=True)
class OptionsWorkload(TaskApiWorkload):
    """Each task has a body of `TaskDriver.run_body`. An additional concurrent call is "shutdown_view"."""

    feature = "options"
    liveness_property = task_properties.task_api_loses_no_task

    tasks: tuple[str, ...]
    keys: tuple[int | None, ...] = ()
    max_concurrency: int | None = None
    rate: float | None = None
    burst: int = 1
    queue_timeout: int | None = None
    run_timeout: int | None = None
    timed_tasks: tuple[int, ...] = ()  # those to which the timeouts apply
    callers: int = 1  # they submit the tasks in turn
    interval: int = 0  # the seconds between a caller's submissions
    stalls_timer: bool = False  # whether the timer thread is blocked while the tasks run

    def get_key(self, task: int) -> int | None:
        """Return the key of `task`."""
        return self.keys[task] if task < len(self.keys) else None

    def has_timeouts(self, task: int) -> bool:
        """Return whether `queue_timeout` and `run_timeout` apply to `task`."""
        return task in self.timed_tasks

    def execute(self, context: WorkloadContext) -> None:
        driver = TaskDriver(self, context)
        limiter = None
        if self.max_concurrency or self.rate:
            burst = self.burst if self.rate else 1
            limiter = vp.Limiter(max_concurrency=self.max_concurrency, rate=self.rate, burst=burst)
        if self.stalls_timer:
            block_timer(driver.pool, partial(engine.sleep, 2 * TASK_SECONDS))

        views = [driver.pool.with_options(limiter=limiter)]

        def submit_tasks(caller: int) -> None:
            for task in range(caller, len(self.tasks), self.callers):
                if task != caller and self.interval:
                    engine.sleep(self.interval)
                view = views[0].with_options(key=self.get_key(task))
                if self.has_timeouts(task):
                    view = view.with_options(queue_timeout=self.queue_timeout, run_timeout=self.run_timeout)
                views.append(view)
                driver.submit_task(view, task, partial(driver.run_body, task, self.tasks[task]))

        def shut_down_view() -> None:
            context.record(EventType.CANCEL_CALL)
            views[0].shutdown(cancel_futures=True)

        callers = [partial(submit_tasks, caller) for caller in range(self.callers)]
        driver.run_callers(*callers, shutdown_view=shut_down_view)
        driver.finish(self.timed_tasks)
        for view in views:
            view.shutdown()  # it hangs if the view still lists a task
