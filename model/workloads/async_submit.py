"""A workload for `submit_async` and `async with`."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import verified_pool as vp
from verified_pool.specs import EventType, trace_properties

from .base import SHUTDOWNS, Workload, WorkloadContext, create_queue, run_concurrently
from .event_loop import install_loop


@dataclass(frozen=True)
class AsyncSubmitWorkload(Workload):
    """Each coroutine awaits a task, and then one awaits termination."""

    feature = "asyncio"
    liveness_property = trace_properties.coroutine_resumes

    coroutines: int = 2
    workers: int = 1
    capacity: int | None = None
    cancelled_coroutine: int | None = None  # cancelled once all have started
    concurrent_call: str | None = None  # a blocking "submit", "capacity" = 2, or one of `SHUTDOWNS`

    def normalize(self) -> AsyncSubmitWorkload:
        return replace(self, coroutines=max(self.coroutines, (self.cancelled_coroutine or 0) + 1))

    def execute(self, context: WorkloadContext) -> None:
        queue = create_queue(self.capacity)
        pool = context.create_pool(
            vp.ThreadPoolExecutor, self.workers, queue=queue, rejection_policy=vp.BlockPolicy()
        )

        def submit_tasks() -> None:
            coroutines = []
            for task in range(self.coroutines):  # one at a time: an aborted execution must close each
                coroutines.append(self._await_task(pool, context, task))
                loop.start_coroutine(coroutines[-1])
            if self.cancelled_coroutine is not None:
                loop.cancel_coroutine(coroutines[self.cancelled_coroutine])
            loop.run_until_idle()

        with install_loop() as loop:
            other_callers = [partial(self._make_concurrent_call, pool, context)] * bool(self.concurrent_call)
            run_concurrently(submit_tasks, *other_callers)
            loop.start_coroutine(self._exit_block(pool))
            loop.run_until_idle()

    async def _await_task(self, pool: vp.ThreadPoolExecutor, context: WorkloadContext, task: int) -> None:
        def run_task() -> int:
            context.record(EventType.START, task)
            return task

        context.record(EventType.AWAIT, task)
        outcome: object
        try:
            outcome = await pool.submit_async(run_task)
        except vp.RejectedExecutionError as error:
            context.record(EventType.REJECT, task, error.reason)
            outcome = "rejected"
        except asyncio.CancelledError:
            outcome = "cancelled by its caller" if task == self.cancelled_coroutine else "cancelled"
        context.record(EventType.RESUME, task, outcome)

    async def _exit_block(self, pool: vp.ThreadPoolExecutor) -> None:
        async with pool:
            pass

    def _make_concurrent_call(self, pool: vp.ThreadPoolExecutor, context: WorkloadContext) -> None:
        if self.concurrent_call in SHUTDOWNS:
            context.shut_down(pool, self.concurrent_call)
        elif self.concurrent_call == "submit":
            context.submit_other_task(pool)
        elif self.capacity:
            cast("vp.BlockingQueue[Any]", pool.queue).capacity = 2
