"""A workload that submits through a view, in one of the ways that a view offers, and shuts the view down."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import EventType, option_properties
from verified_pool.specs.task_properties import TaskEvent

from .. import engine
from ..harness.execution_context import InjectedError
from .base import Workload, WorkloadContext, create_queue
from .event_loop import install_loop

TaskFunction = Callable[[int], int]

_TASKS = [0, 1, 2]
_FAILING_TASK = -1


def _submit_each(submit: Callable[..., Any], function: TaskFunction) -> list[Any]:
    return [submit(function, task) for task in _TASKS]


def _collect_results(submit: Callable[..., Any], function: TaskFunction) -> list[int]:
    return [future.result() for future in _submit_each(submit, function)]


def _submit_async(view: Any, function: TaskFunction) -> list[int]:
    results = []

    async def await_result(task: int) -> None:
        results.append(await view.submit_async(function, task))

    with install_loop() as loop:
        for task in _TASKS:
            loop.start_coroutine(await_result(task))
        loop.run_until_idle()
    return sorted(results)


def _submit_in_group(view: Any, function: TaskFunction) -> list[int]:
    with view.create_task_group() as group:
        futures = _submit_each(group.submit, function)
    return [future.result(0) for future in futures]


def _collect_exceptions(executor: Any, function: TaskFunction) -> list[object]:
    outcomes = executor.imap(function, [0, _FAILING_TASK, 1], return_exceptions=True)
    return ["error" if isinstance(outcome, InjectedError) else outcome for outcome in outcomes]


def _repeat_task(schedule: Callable[..., Any], function: TaskFunction) -> bool:
    future = schedule(1, 2, function, 0)
    engine.sleep(4)  # the second execution of a fixed rate ends at the same time
    return bool(future.done())


def _list_calls(function: TaskFunction) -> list[Callable[[], int]]:
    return [partial(function, task) for task in _TASKS]


# Each takes the view and the tasks' function. The second item is its expected result.
VIEW_CALLS: dict[str, tuple[Callable[[Any, TaskFunction], object], object]] = {
    "submit": (lambda view, f: _collect_results(view.submit, f), _TASKS),
    "execute": (lambda view, f: _submit_each(view.execute, f), [None] * 3),
    "submit_prioritized": (lambda view, f: _collect_results(partial(view.submit_prioritized, 1), f), _TASKS),
    "submit_delayed": (lambda view, f: _collect_results(partial(view.submit_delayed, 0), f), _TASKS),
    "submit_async": (_submit_async, _TASKS),
    "map": (lambda view, f: list(view.map(f, _TASKS)), _TASKS),
    "imap": (lambda view, f: list(view.imap(f, _TASKS)), _TASKS),
    "return_exceptions": (_collect_exceptions, [0, "error", 1]),
    "invoke_all": (lambda view, f: [future.result(0) for future in view.invoke_all(_list_calls(f))], _TASKS),
    "invoke_any": (lambda view, f: view.invoke_any(_list_calls(f)) in _TASKS, True),
    "create_task_group": (_submit_in_group, _TASKS),
    "schedule": (lambda view, f: _collect_results(partial(view.schedule, 1), f), _TASKS),
    "schedule_at_fixed_rate": (lambda view, f: _repeat_task(view.schedule_at_fixed_rate, f), False),
    "schedule_with_fixed_delay": (lambda view, f: _repeat_task(view.schedule_with_fixed_delay, f), False),
}


@dataclass(frozen=True)
class ViewWorkload(Workload):
    """One of `VIEW_CALLS` on a view with a limiter. `capacity` applies where the call allows a FIFO queue."""

    feature = "views"
    liveness_property = option_properties.view_shutdown_waits_for_its_tasks

    method: str
    workers: int = 2
    capacity: int | None = None
    max_concurrency: int = 1
    cancel_futures: bool = False
    uses_pool: bool = False  # whether the call is made on the pool itself, with one worker

    rate = None

    def get_key(self, task: int) -> None:
        """All tasks share the limiter."""

    def normalize(self) -> ViewWorkload:
        # Only the view's shutdown ends a periodic task.
        return replace(self, uses_pool=False) if self.method.startswith("schedule_") else self

    def _create_pool(self, context: WorkloadContext) -> vp.ThreadPoolExecutor:
        workers = 1 if self.uses_pool else self.workers
        if self.method.startswith("schedule"):
            return context.create_pool(vp.ScheduledThreadPoolExecutor, workers)
        queue = create_queue(self.capacity)
        if self.method in ("submit_prioritized", "submit_delayed"):
            queue = vp.DelayQueue() if self.method == "submit_delayed" else vp.PriorityBlockingQueue()
        return context.create_pool(
            vp.ThreadPoolExecutor, workers, queue=queue, rejection_policy=vp.BlockPolicy()
        )

    def execute(self, context: WorkloadContext) -> None:
        def run_task(task: int) -> int:
            if task == _FAILING_TASK:
                raise context.create_error(task)
            context.record(EventType.START, task)
            engine.sleep(1)
            context.record(EventType.END, task)
            return task

        pool, limiter = self._create_pool(context), vp.Limiter(max_concurrency=self.max_concurrency)
        limits = limiter.max_concurrency, limiter.rate, limiter.burst
        context.record(EventType.PROBE, 0, (limits, (self.max_concurrency, None, 1)))
        view = pool.with_options(limiter=limiter)
        call, expected = VIEW_CALLS[self.method]
        if self.method not in ("schedule", "submit_delayed") and not self.method.startswith("schedule_"):
            for task in _TASKS:  # the call submits them in this order
                context.record(TaskEvent.SUBMIT, task)
                context.record(EventType.ACCEPT, task)
        result = call(pool if self.uses_pool else view.with_options(key="key"), run_task)
        context.record(EventType.PROBE, 1, (result, expected))
        if self.uses_pool:
            pool.wait_until_idle()
        view.shutdown(cancel_futures=self.cancel_futures)
        context.record(EventType.SHUTDOWN_RETURN)
        with suppress(vp.RejectedExecutionError):
            view.submit(run_task, len(_TASKS))
        context.submit_other_task(pool)
        pool.shutdown()
