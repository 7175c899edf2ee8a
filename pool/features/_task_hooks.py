"""What wraps each task on its worker: `before_execute`, `after_execute`, the context and timing."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from ..base._errors import call_hook, report_uncaught_exception
from ..base._platform import get_current_worker, monotonic
from ..task._future import Task
from ._latency_histogram import LatencyRecorder


class TaskHooks:
    def __init__(self, *, has_overrides: bool, propagates_context: bool) -> None:
        self.has_overrides = has_overrides
        self.propagates_context = propagates_context
        self.recorder = LatencyRecorder()
        self.is_timing = False
        self.timing_listeners: dict[object, Callable[[float | None, float], object]] = {}

    def is_enabled(self) -> bool:
        return self.has_overrides or self.propagates_context or self.is_timing

    def prepare_task(self, task: Task) -> None:
        """Called on the submitting thread."""
        if self.propagates_context:
            task._context = copy_context()
        if self.is_timing:
            task._submitted_at = monotonic()

    def run_task(self, task: Task) -> Any:
        """Called on the worker. `Future._call` is inlined for speed."""
        if (context := task._context) is not None:
            task._context = None
        started_at = None
        if self.is_timing:
            started_at = task._started_at = monotonic()
        try:
            if self.has_overrides:
                # The hooks share the task's context, so they can set and read the variables that it sees.
                return _run_between_hooks(task) if context is None else context.run(_run_between_hooks, task)
            if context is not None:
                if task._kwargs is None:
                    return context.run(task._fn, *task._args)
                return context.run(task._fn, *task._args, **task._kwargs)
            return task._fn(*task._args) if task._kwargs is None else task._fn(*task._args, **task._kwargs)
        finally:
            if started_at is not None:
                run_time, queue_wait = monotonic() - started_at, None
                # The wait of a task that was submitted before timing began is unknown.
                if (ready_at := task._get_ready_time()) is not None:
                    queue_wait = started_at - ready_at if started_at > ready_at else 0.0
                self.recorder.record(task._core, queue_wait, run_time)
                if self.timing_listeners:
                    self._call_timing_listeners(queue_wait, run_time)
            del task, context  # the task's traceback holds this frame

    def _call_timing_listeners(self, queue_wait: float | None, run_time: float) -> None:
        for listener in dict(self.timing_listeners).values():
            call_hook(listener, queue_wait, run_time)


def _run_between_hooks(task: Task) -> Any:
    try:
        try:
            task._pool.before_execute(get_current_worker().thread, task)
        except BaseException as error:
            if not task._reports_errors:
                task._mark_retrieved()
                report_uncaught_exception(error)
            raise
        try:
            return task._call_and_store_outcome()
        finally:
            try:
                task._pool.after_execute(task, task._exception)
            except BaseException as error:
                report_uncaught_exception(error)
    finally:
        del task  # the task's traceback holds this frame
