"""A workload for `stop` and `stop_async`, on a pool that times its tasks."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import verified_pool as vp
from verified_pool.specs import EventType, trace_properties

from .base import Workload, WorkloadContext, run_concurrently
from .event_loop import install_loop

DRAIN_SECONDS = 5


@dataclass(frozen=True)
class GracefulShutdownWorkload(Workload):
    """Each task is "quick", "interruptible", or "uninterruptible" until `stop` has returned."""

    feature = "stop"
    liveness_property = trace_properties.stop_accounts_for_every_task

    tasks: tuple[str, ...]
    workers: int = 1
    submits_concurrently: bool = False  # whether the last task is submitted during `stop`
    is_async: bool = False

    def execute(self, context: WorkloadContext) -> None:
        pool = context.create_pool(vp.ThreadPoolExecutor, self.workers)
        pool.start_timing()

        def run_task(task: int) -> None:
            context.record(EventType.START, task)
            if self.tasks[task] == "interruptible":
                vp.sleep(10 * DRAIN_SECONDS)
            elif self.tasks[task] == "uninterruptible":
                context.wait_until(
                    lambda: context.trace.filter_events(EventType.STOP_RETURN), "stop() to return"
                )
                context.record(EventType.END_AFTER_STOP, task)

        def submit_task(task: int) -> None:
            with suppress(vp.RejectedExecutionError):
                pool.submit(run_task, task)
                context.record(EventType.ACCEPT, task)

        async def stop_async() -> None:
            record_report(await pool.stop_async(DRAIN_SECONDS, 1))

        def stop_pool() -> None:
            if self.is_async:
                with install_loop() as loop:
                    loop.start_coroutine(stop_async())
                    loop.run_until_idle()
            else:
                record_report(pool.stop(DRAIN_SECONDS, 1))

        def record_report(report: vp.StopReport) -> None:
            for task in report.never_started:
                context.record(EventType.NEVER_STARTED, *task.args)
            for running in report.still_running:
                context.record(EventType.STILL_RUNNING, *running.task.args)
            context.record(EventType.STOP_RETURN)

        for task in range(len(self.tasks) - self.submits_concurrently):
            submit_task(task)
        run_concurrently(stop_pool, *[partial(submit_task, len(self.tasks) - 1)] * self.submits_concurrently)
        pool.await_termination()
        context.record(EventType.TIMINGS, 0, tuple(durations.count for durations in pool.timings()))
