"""The calls that submit several tasks and wait for them. Only the properties check these."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from verified_pool.specs import Answer, PoolState, Status, Tasks
from verified_pool.specs.state import CANCELLATIONS

from ..config import CALL_TIMEOUT_SECONDS
from ..machine.transitions import ReturnValue, replace_at
from .base import ENDED, INTERRUPTED, NOT_PENDING, Call, CallContext, record_observation
from .tasks import Body, Submit


@dataclass(frozen=True)
class _BulkCall(Call):
    task: int  # the first of consecutive ids
    bodies: tuple[Body, ...] = ("returns", "returns")
    timed: bool = False

    @property
    def timeout(self) -> float | None:
        return CALL_TIMEOUT_SECONDS if self.timed else None

    def create_functions(self, context: CallContext) -> list[Callable[[], str]]:
        submits = [Submit(task, body) for task, body in enumerate(self.bodies, self.task)]
        return [partial(context.create_task_function(submit), submit.task) for submit in submits]

    def get_submitted_tasks(self) -> list[int]:
        return list(range(self.task, self.task + len(self.bodies)))

    def list_allocated_tasks(self, s: PoolState) -> list[int]:
        return [task for task in self.get_submitted_tasks() if s.answers[task] is not Answer.NOT_ASKED]

    def allocate_task(self, s: PoolState) -> tuple[int | None, PoolState]:
        task = self.task + len(self.list_allocated_tasks(s))
        if task not in self.get_submitted_tasks():
            return None, s
        s = self._finish_submission(s, Answer.RETURNED)  # of the previous task
        return task, s._replace(answers=replace_at(s.answers, task, Answer.ASKING))

    def _finish_submission(self, s: PoolState, answer: Answer) -> PoolState:
        for task in self.list_allocated_tasks(s)[-1:]:
            s = s._replace(answers=replace_at(s.answers, task, answer))
        return s

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        # An exception does not show whether the last `submit` raised it, or a future did.

        return self._finish_submission(s, Answer.INTERRUPTED if result else Answer.RETURNED)

    def is_expected_error(self, s: PoolState, error: Exception) -> bool:
        return isinstance(error, cf.CancelledError) or (self.timed and isinstance(error, cf.TimeoutError))

    def format_call(self, method: str) -> str:
        tasks = ", ".join(f"task {task} which {body}" for task, body in enumerate(self.bodies, self.task))
        return f"{method}({tasks}{f', timeout={self.timeout}' * self.timed})"


@dataclass(frozen=True)
class Map(_BulkCall):
    """`map`, with every result consumed."""

    buffersize: int | None = None

    def perform(self, context: CallContext) -> ReturnValue:
        functions = self.create_functions(context)
        results = context.pool.map(lambda f: f(), functions, timeout=self.timeout, buffersize=self.buffersize)
        values, expected = list(results), [f"value {task}" for task in self.get_submitted_tasks()]
        context.expect(values == expected, f"map gave {values}, not {expected}")
        return ()

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if result in ((), ("InjectedError",), ("TimeoutError",)):  # a failed result cancels the other tasks
            s = record_observation(s, self.list_allocated_tasks(s), NOT_PENDING if result else (Status.DONE,))
        return super().record_return(s, result)

    def __str__(self) -> str:
        return self.format_call("map")


@dataclass(frozen=True)
class _InvokeCall(_BulkCall):
    def record_start(self, s: PoolState) -> PoolState:
        for task in self.get_submitted_tasks():
            s = s._replace(interrupt_requested=s.interrupt_requested.with_task(task))
        return s

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if result != INTERRUPTED:  # each unfinished task has been cancelled or interrupted
            for task in self.list_allocated_tasks(s):
                s = s._replace(interrupt_delivered=s.interrupt_delivered.with_task(task))
            s = record_observation(s, self.list_allocated_tasks(s), NOT_PENDING)
        return super().record_return(s, result)


@dataclass(frozen=True)
class InvokeAll(_InvokeCall):
    """`invoke_all`."""

    def perform(self, context: CallContext) -> ReturnValue:
        futures = context.pool.invoke_all(self.create_functions(context), self.timeout)
        tasks = [context.get_task_id(future) for future in futures]
        is_in_order = self.timed or tasks == self.get_submitted_tasks()  # an unsubmitted task has no id
        context.expect(is_in_order and len(tasks) == len(self.bodies), f"invoke_all gave the tasks {tasks}")
        return ()

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if not result and not self.timed:
            s = record_observation(s, self.get_submitted_tasks(), ENDED)
        return super().record_return(s, result)

    def __str__(self) -> str:
        return self.format_call("invoke_all")


@dataclass(frozen=True)
class InvokeAny(_InvokeCall):
    """`invoke_any`."""

    def perform(self, context: CallContext) -> ReturnValue:
        value = context.pool.invoke_any(self.create_functions(context), self.timeout)
        context.expect(
            value in [f"value {t}" for t in self.get_submitted_tasks()], f"invoke_any gave {value!r}"
        )
        return ()

    def record_start(self, s: PoolState) -> PoolState:
        tasks = Tasks(sorted([*s.with_internal_callback, *self.get_submitted_tasks()]))
        return super().record_start(s)._replace(with_internal_callback=tasks)

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if result == ("InjectedError",):  # it raises a task's exception only if no task has succeeded
            succeeding = [task for task, body in enumerate(self.bodies, self.task) if body != "raises"]
            s = record_observation(s, succeeding, (*CANCELLATIONS, Status.REJECTED))
        return super().record_return(s, result)

    def __str__(self) -> str:
        return self.format_call("invoke_any")
