"""Workloads for the factory functions, and for calls with invalid arguments."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from .. import engine
from .base import Workload, WorkloadContext, get_thread_index
from .invalid_calls import INVALID_CALLS, describe_pool

FACTORY_ARGUMENTS = {
    "fixed_thread_pool": (2,),
    "cached_thread_pool": (),
    "single_thread_executor": (),
    "scheduled_thread_pool": (2,),
    "single_thread_scheduled_executor": (),
}


@dataclass(frozen=True)
class FactoryWorkload(Workload):
    """Three tasks of one second each, on a pool from the function called `factory`."""

    feature = "factory"
    liveness_property = worker_properties.outcome_matches_execution

    factory: str

    def execute(self, context: WorkloadContext) -> None:
        def run_task(task: int) -> int:
            context.record(EventType.START, task, get_thread_index())
            engine.sleep(1)
            return task

        with getattr(vp, self.factory)(*FACTORY_ARGUMENTS[self.factory]) as pool:
            for task in range(3):
                context.submit_task(pool, run_task, task)
            context.record_outcomes()


@dataclass(frozen=True)
class InvalidCallWorkload(Workload):
    """The `INVALID_CALLS` with these indexes, on a pool that has a timer queued."""

    feature = "invalid-call"
    liveness_property = worker_properties.outcome_matches_execution

    indexes: tuple[int, ...] = tuple(range(len(INVALID_CALLS)))

    def execute(self, context: WorkloadContext) -> None:
        pool, start_time = context.create_pool(vp.ScheduledThreadPoolExecutor, 1), engine.get_virtual_time()
        with suppress(vp.RejectedExecutionError):  # if the thread fails to start
            pool.schedule(10**6, int)
        engine.wait_for_quiescence()
        for index in self.indexes:
            (error_type, message, make_call), old_description = INVALID_CALLS[index], describe_pool(pool)
            try:
                problem = f"returned {make_call(pool)!r}"
            except Exception as error:
                is_expected = isinstance(error, error_type) and message in str(error)
                problem = "" if is_expected else f"raised {error!r}"
            engine.wait_for_quiescence()
            # An early timeout makes the timer due, which also changes the pool.
            is_unchanged = describe_pool(pool) == old_description or engine.get_virtual_time() > start_time
            context.record(EventType.PROBE, index, problem or ("" if is_unchanged else "changed the pool"))
        pool.shutdown(cancel_futures=True)
