"""Workloads for an interrupted task: its handlers and clean-up, and a pool's `with` block inside it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import verified_pool as vp
from verified_pool.specs import EventType, interrupt_properties
from verified_pool.specs.interrupt_properties import ScopeEvent

from .. import engine
from .base import WorkloadContext, run_concurrently
from .task_api import TASK_SECONDS, TaskApiWorkload, TaskDriver


@dataclass(frozen=True)
class InterruptHandlerWorkload(TaskApiWorkload):
    """A task runs a `call_on_interrupt` block and then cleans up. `interrupters` threads interrupt it.

    The block is "quick", "slow", or "blocks" until the callback has run.
    """

    feature = "interrupts"
    liveness_property = interrupt_properties.interrupt_handler_runs_once

    block: str = "quick"
    interrupters: int = 1
    timeout: int | None = None
    is_in_group: bool = False  # whether `timeout` is a group's, and not `run_timeout`

    def normalize(self) -> InterruptHandlerWorkload:
        is_interrupted = self.interrupters or self.timeout or self.concurrent_call == "shutdown_now"
        return self if is_interrupted else replace(self, interrupters=1)

    def execute(self, context: WorkloadContext) -> None:
        driver, trace = TaskDriver(self, context), context.trace

        def handle_interrupt() -> None:
            context.record(ScopeEvent.HANDLER_START)
            context.record(ScopeEvent.HANDLER_END)

        def run_task() -> str:
            with vp.call_on_interrupt(handle_interrupt):
                if self.block == "blocks":
                    context.wait_until(lambda: trace.filter_events(ScopeEvent.HANDLER_START), "the callback")
                elif self.block == "slow":
                    engine.sleep(TASK_SECONDS)
                context.record(ScopeEvent.REMAINING_TIMEOUT, 0, vp.get_remaining_timeout())
                was_interrupted = bool(trace.filter_events(ScopeEvent.INTERRUPT_RETURN))
                context.record(ScopeEvent.HANDLER_BLOCK_END, 0, was_interrupted)
            context.record(ScopeEvent.BLOCK_EXIT)
            has_cleaned_up = False
            with suppress(vp.Interrupted), vp.defer_interrupt():
                vp.sleep(1)
                has_cleaned_up = True
            context.record(ScopeEvent.CLEANUP_END, 0, has_cleaned_up)
            return driver.run_body(0, "quick")

        def submit_task() -> None:
            if self.is_in_group:
                with (
                    suppress(vp.TaskTimeoutError, vp.RejectedExecutionError),
                    driver.pool.create_task_group(self.timeout) as group,
                ):
                    driver.submit_task(group, 0, run_in_group)
            else:
                driver.submit_task(driver.pool.with_options(run_timeout=self.timeout), 0, run_task)

        def run_in_group() -> str:
            with suppress(vp.Interrupted):  # the group would raise it as a failure
                return run_task()
            return "interrupted"

        def interrupt_task() -> None:
            if (future := driver.wait_for_future(0)) is not None and future.interrupt():
                context.record(ScopeEvent.INTERRUPT_RETURN)

        context.record(EventType.PROBE)  # the timeout counts from the first event
        driver.run_callers(submit_task, *[interrupt_task] * self.interrupters)
        driver.finish()


@dataclass(frozen=True)
class WithBlockWorkload(TaskApiWorkload):
    """A task of another pool submits `tasks`, with bodies of `TaskDriver.run_body`, in a `with` block.

    The block "returns", "sleeps", or "reraises" the outcome of an unrelated task that was interrupted.
    """

    feature = "with-block"
    liveness_property = interrupt_properties.with_block_reports_dropped_tasks

    tasks: tuple[str, ...]
    block: str = "returns"
    is_interrupted: bool = False  # whether the task that runs the block is, after `call_delay`

    def execute(self, context: WorkloadContext) -> None:
        driver, outer_pool = TaskDriver(self, context), context.create_pool(vp.ThreadPoolExecutor, 1)
        unrelated: vp.Future[None] = vp.Future()
        unrelated.set_exception(vp.TaskInterruptedError())

        def run_block() -> None:
            error_name = None
            try:
                with driver.pool as pool:
                    for task, kind in enumerate(self.tasks):
                        driver.submit_task(pool, task, partial(driver.run_body, task, kind))
                    if self.block == "sleeps":
                        vp.sleep(TASK_SECONDS)
                    elif self.block == "reraises":
                        unrelated.result()
            except vp.Interrupted as error:
                error_name = type(error).__name__
            context.record(ScopeEvent.BLOCK_EXIT, 0, error_name)

        def interrupt_owner() -> None:
            if self.call_delay:
                engine.sleep(self.call_delay)
            owner.interrupt()
            context.record(ScopeEvent.INTERRUPT_RETURN)

        owner = outer_pool.submit(run_block)
        run_concurrently(owner.result, *[interrupt_owner] * self.is_interrupted)
        driver.finish()
        outer_pool.shutdown()
