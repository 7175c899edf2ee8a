"""Workloads for the three hooks, and for `contextvars` propagation."""

from __future__ import annotations

import threading
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties
from verified_pool.specs.worker_properties import WorkerEvent

from ..harness.execution_context import InjectedError
from .base import SHUTDOWNS, Workload, WorkloadContext, describe_outcome, get_thread_index, run_concurrently
from .event_loop import install_loop

_SUBMITTER: ContextVar[int | None] = ContextVar("submitter", default=None)


class _RecordingHooks:
    workload_context: WorkloadContext

    def before_execute(self, thread: threading.Thread, task: vp.Future[int]) -> None:
        context, task_id = self.workload_context, task.args[0]
        context.record(WorkerEvent.BEFORE_HOOK, task_id, get_thread_index())
        if (
            context.trace.workload.tasks[task_id] == "before-raises"
            or thread is not threading.current_thread()
        ):
            raise context.create_error(task_id)
        super().before_execute(thread, task)  # type: ignore[misc]

    def after_execute(self, task: vp.Future[int], error: BaseException | None) -> None:
        context, task_id = self.workload_context, task.args[0]
        super().after_execute(task, error)  # type: ignore[misc]
        outcome = describe_outcome(task, task_id) if error is task.exception() else "another error"
        context.record(WorkerEvent.AFTER_HOOK, task_id, (get_thread_index(), outcome))
        if context.trace.workload.tasks[task_id] == "after-raises":
            raise context.create_error(task_id)

    def terminated(self) -> None:
        context = self.workload_context
        super().terminated()  # type: ignore[misc]
        context.record(WorkerEvent.TERMINATED_HOOK, 0, self.state)  # type: ignore[attr-defined]
        if context.trace.workload.terminated_raises:
            raise context.create_error(-1)


@dataclass(frozen=True)
class HookWorkload(Workload):
    """Each task "returns" or "raises", or returns while a hook raises: "before-raises" or "after-raises"."""

    feature = "hooks"
    liveness_property = worker_properties.outcome_matches_execution

    tasks: tuple[str, ...]
    workers: int = 1
    terminated_raises: bool = False
    concurrent_call: str | None = None  # "cancel" on the last task, or one of `SHUTDOWNS`

    def execute(self, context: WorkloadContext) -> None:
        pool: Any = context.create_pool(vp.ThreadPoolExecutor, self.workers, mixin=_RecordingHooks)
        pool.workload_context = context

        def run_task(task: int) -> int:
            context.record(EventType.START, task, get_thread_index())
            if self.tasks[task] == "raises":
                raise InjectedError(task)
            return task

        def make_concurrent_call() -> None:
            if self.concurrent_call in SHUTDOWNS:
                context.shut_down(pool, self.concurrent_call)
            elif len(self.tasks) - 1 in context.futures:
                context.futures[len(self.tasks) - 1].cancel()

        for task in range(len(self.tasks)):
            context.submit_task(pool, run_task, task)
        run_concurrently(context.record_outcomes, *[make_concurrent_call] * bool(self.concurrent_call))
        pool.shutdown(wait=False)
        pool.await_termination()
        context.record(EventType.TERMINATE)


@dataclass(frozen=True)
class ContextWorkload(Workload):
    """Each of two submitters sets a context variable, submits by `method`, and overwrites the variable.

    `method` is "submit", "caller_runs", "imap", "submit_async", "schedule" or "schedule_at_fixed_rate".
    """

    feature = "context"
    has_faults = True
    liveness_property = worker_properties.context_follows_submitter

    method: str
    propagate_context: bool = True
    is_concurrent: bool = False

    def execute(self, context: WorkloadContext) -> None:
        options: dict[str, Any] = {"propagate_context": self.propagate_context}
        if self.method == "caller_runs":
            options |= {"thread_factory": lambda _: None, "rejection_policy": vp.CallerRunsPolicy()}
        base = vp.ScheduledThreadPoolExecutor if self.method.startswith("schedule") else vp.ThreadPoolExecutor
        pool = context.create_pool(base, 1, **options)
        callers = [partial(Context().run, partial(self._submit_task, pool, context, n)) for n in range(2)]
        if self.is_concurrent and self.method != "submit_async":  # logical threads share the running loop
            run_concurrently(*callers)
        else:
            for caller in callers:
                caller()
        pool.shutdown()

    def _submit_task(self, pool: Any, context: WorkloadContext, task: int) -> None:
        def read_variable() -> None:
            context.record(WorkerEvent.CONTEXT_READ, task, _SUBMITTER.get())
            _SUBMITTER.set(-1)  # no other task or run may see this
            run_count = len(context.trace.filter_events(WorkerEvent.CONTEXT_READ, entity_id=task))
            if run_count > 1:
                raise InjectedError(task)  # ends a periodic task

        _SUBMITTER.set(task)
        with suppress(vp.RejectedExecutionError, InjectedError):
            if self.method == "imap":
                list(pool.imap(lambda _: read_variable(), [task]))
            elif self.method == "submit_async":
                with install_loop() as loop:
                    loop.start_coroutine(pool.submit_async(read_variable))
                    loop.run_until_idle()
            else:
                arguments = {"schedule": [1], "schedule_at_fixed_rate": [1, 1]}.get(self.method, [])
                future = getattr(pool, self.method if arguments else "submit")(*arguments, read_variable)
                _SUBMITTER.set(-2)
                future.result()
        if context.trace.filter_events(WorkerEvent.CONTEXT_READ, entity_id=task):
            context.record(EventType.ACCEPT, task)
