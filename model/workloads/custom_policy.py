"""A workload for a user's own rejection policy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from .. import engine
from ..harness.execution_context import InjectedError
from .base import SHUTDOWNS, Workload, WorkloadContext, create_queue, run_concurrently


@dataclass(frozen=True)
class CustomPolicyWorkload(Workload):
    """A task is submitted to a full pool, whose running task then finishes.

    The policy "returns", "raises", "cancels", "runs-and-raises", "offers-and-raises", or calls `take_over`
    and leaves it to another thread to "run", "offer" or "cancel" the task.
    """

    feature = "policy"
    liveness_property = worker_properties.outcome_matches_execution

    action: str
    capacity: int = 0
    concurrent_call: str | None = None  # "cancel" on the task that was taken over, or one of `SHUTDOWNS`

    def execute(self, context: WorkloadContext) -> None:
        threads: list[engine.LogicalThread] = []

        def apply_policy(task: vp.Future[int], pool: vp.ThreadPoolExecutor) -> None:
            if self.action in ("run", "offer", "cancel"):
                task.take_over()
                threads.append(engine.spawn("owner", partial(self._complete_task, pool, task)))
                if self.concurrent_call == "cancel":
                    threads.append(engine.spawn("canceller", task.cancel))
            elif self.action == "cancels":
                task.cancel()
            elif self.action == "runs-and-raises":
                task.run()
            elif self.action == "offers-and-raises":
                pool.offer(task, 5)
            if self.action.endswith("raises"):
                raise InjectedError(-1)

        def run_slow_task(task: int) -> int:
            engine.sleep(1)
            return context.run_task(task)

        def submit_last_task() -> None:
            try:
                context.submit_task(pool, context.run_task, self.capacity + 1)
            except InjectedError:
                context.record(EventType.REJECT, self.capacity + 1)

        pool = context.create_pool(vp.ThreadPoolExecutor, 1, queue=create_queue(self.capacity))
        for task in range(self.capacity + 1):
            context.submit_task(pool, run_slow_task, task)
        pool.rejection_policy = apply_policy
        is_shutdown = self.concurrent_call in SHUTDOWNS
        run_concurrently(
            submit_last_task, *[partial(context.shut_down, pool, str(self.concurrent_call))] * is_shutdown
        )
        engine.join(*threads)
        context.record_outcomes()
        pool.shutdown()

    def _complete_task(self, pool: vp.ThreadPoolExecutor, task: vp.Future[int]) -> None:
        if self.action == "run":
            task.run()
        elif self.action == "cancel" or not pool.offer(task, None):
            task.cancel()
