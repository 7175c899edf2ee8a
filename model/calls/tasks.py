"""The calls that submit a task or act on its future."""

from __future__ import annotations

import concurrent.futures as cf
from dataclasses import dataclass
from typing import Literal

from verified_pool.specs import Answer, PoolState, Status, Tasks
from verified_pool.specs.state import CANCELLATIONS

from ..config import CALL_TIMEOUT_SECONDS
from ..machine import reconciliation, submission
from ..machine.submission import Policy
from ..machine.transitions import Continuation, ReturnValue, replace_at
from .base import INTERRUPTED, Call, CallContext, record_observation

Body = Literal["returns", "raises", "exits", "blocks", "sleeps"]


@dataclass(frozen=True)
class Submit(Call):
    """A task that "blocks" runs until it is released, and one that "sleeps" until it is interrupted."""

    task: int
    body: Body = "returns"
    rank: int = 0  # its priority, or its delay in seconds
    execute: bool = False
    calls: Call | None = None  # made from inside the task

    def perform(self, context: CallContext) -> ReturnValue:
        pool, function = context.pool, context.create_task_function(self)
        if self.rank:
            submit = pool.submit_delayed if context.ghost_state.has_delay_queue else pool.submit_prioritized
            submit(self.rank, function, self.task)
        elif self.execute:
            pool.execute(function, task=self.task)  # keyword arguments take another path in the worker
        elif pool.submit(function, self.task) is not context.futures.get(self.task):
            return ("another future",)
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.admit, self.task, policy),)

    def get_submitted_tasks(self) -> list[int]:
        return [self.task, *(self.calls.get_submitted_tasks() if self.calls else [])]

    def allocate_task(self, s: PoolState) -> tuple[int | None, PoolState]:
        return self.task, s

    def record_start(self, s: PoolState) -> PoolState:
        if self.execute and not self.rank:
            s = s._replace(detached_tasks=s.detached_tasks.with_task(self.task))
        # Delays start at different times, so they do not determine the order.
        priorities = (
            s.priorities
            if s.priorities is None or s.has_delay_queue
            else replace_at(s.priorities, self.task, self.rank)
        )
        accepted = Tasks(task for task, answer in enumerate(s.answers) if answer is Answer.RETURNED)
        predecessors = s.predecessors and replace_at(s.predecessors, self.task, accepted)
        return s._replace(
            answers=replace_at(s.answers, self.task, Answer.ASKING),
            priorities=priorities,
            predecessors=predecessors,
        )

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        answer = Answer.INTERRUPTED if result == INTERRUPTED else Answer.RAISED if result else Answer.RETURNED
        return s._replace(answers=replace_at(s.answers, self.task, answer))

    def __str__(self) -> str:
        details = [f"task {self.task}"] + [f"which {self.body}"] * (self.body != "returns")
        details += [f"rank {self.rank}"] * bool(self.rank) + [f"which calls {self.calls}"] * bool(self.calls)
        return f"{'execute' if self.execute and not self.rank else 'submit'}({', '.join(details)})"


@dataclass(frozen=True)
class Release(Call):
    """Unblock a task whose body is "blocks"."""

    task: int

    def perform(self, context: CallContext) -> ReturnValue:
        context.released_tasks.add(self.task)
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ()

    def __str__(self) -> str:
        return f"release(task {self.task})"


@dataclass(frozen=True)
class OnFuture(Call):
    """A call that needs the future, and is skipped if the task's `submit` has not returned one."""

    task: int

    def is_enabled(self, context: CallContext) -> bool:
        return context.ghost_state.answers[self.task] is Answer.RETURNED

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}(task {self.task})"


@dataclass(frozen=True)
class Cancel(OnFuture):
    """`Future.cancel`."""

    def perform(self, context: CallContext) -> ReturnValue:
        return (context.futures[self.task].cancel(),)

    def get_continuation(self, policy: Policy) -> Continuation:
        return (reconciliation.claim_task, self.task, Status.CANCELLED), (
            submission.return_is_cancelled,
            self.task,
        )

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if result == (True,):
            return record_observation(s, [self.task], CANCELLATIONS)
        return s._replace(uncancellable=s.uncancellable.with_task(self.task)) if result == (False,) else s


@dataclass(frozen=True)
class Remove(OnFuture):
    """The pool's `remove`, which cancels a task and keeps its callable."""

    def perform(self, context: CallContext) -> ReturnValue:
        return (self.task,) if context.pool.remove(context.futures[self.task]) else ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((reconciliation.claim_task, self.task, Status.HANDED_BACK),)

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        return record_observation(s, [self.task], (Status.HANDED_BACK,)) if result == (self.task,) else s


@dataclass(frozen=True)
class Running(OnFuture):
    """`Future.running`."""

    def perform(self, context: CallContext) -> ReturnValue:
        return (context.futures[self.task].running(),)

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.return_is_running, self.task),)

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        return s._replace(uncancellable=s.uncancellable.with_task(self.task)) if result == (True,) else s


@dataclass(frozen=True)
class Interrupt(OnFuture):
    """`Future.interrupt`."""

    def perform(self, context: CallContext) -> ReturnValue:
        context.futures[self.task].interrupt()
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ()

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        # After Ctrl-C the caller cannot know whether the flag was set.
        return s if result else s._replace(interrupt_delivered=s.interrupt_delivered.with_task(self.task))

    def record_start(self, s: PoolState) -> PoolState:
        return s._replace(interrupt_requested=s.interrupt_requested.with_task(self.task))


@dataclass(frozen=True)
class Result(OnFuture):
    """`Future.result`, with a timeout if `timed`."""

    timed: bool = False
    standard: bool = False  # whether it waits in `concurrent.futures.wait`
    exception: bool = False  # whether it waits in `Future.exception`, or with `standard` in `as_completed`

    def perform(self, context: CallContext) -> ReturnValue:
        future, timeout = context.futures[self.task], CALL_TIMEOUT_SECONDS if self.timed else None
        # On a clock that has stopped at the deadline, `as_completed` would spin.
        if self.exception and not (self.standard and self.timed):
            try:
                list(cf.as_completed([future], timeout)) if self.standard else future.exception(timeout)
            except cf.TimeoutError:
                return (None,)
            except cf.CancelledError:
                return (Status.CANCELLED,)
        elif not self.standard:
            return (context.get_future_outcome(self.task, timeout),)
        elif not cf.wait([future], timeout).done:
            return (None,)
        outcome = context.get_future_outcome(self.task, 0)
        context.expect(outcome is not None, f"{self} returned before the future was done")
        return (outcome,)

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.await_result, self.task, self.timed),)

    def record_start(self, s: PoolState) -> PoolState:
        return s._replace(awaited=s.awaited.with_task(self.task))

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if isinstance(status := result[0], Status):
            s = record_observation(s, [self.task], CANCELLATIONS if status in CANCELLATIONS else (status,))
        return s._replace(awaited=s.awaited.without_task(self.task))

    def __str__(self) -> str:
        timeout = f", {CALL_TIMEOUT_SECONDS}" * self.timed
        name = ("result", "wait", "exception", "as_completed")[self.standard + 2 * self.exception]
        return f"{name}(task {self.task}{timeout})"


@dataclass(frozen=True)
class AddCallback(OnFuture):
    """`Future.add_done_callback`, at most once for each task."""

    calls: Call | None = None  # made from inside the callback

    def is_enabled(self, context: CallContext) -> bool:
        return super().is_enabled(context) and self.task not in context.ghost_state.with_callback

    def perform(self, context: CallContext) -> ReturnValue:
        context.futures[self.task].add_done_callback(lambda _: context.run_callback(self))
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ()

    def get_submitted_tasks(self) -> list[int]:
        return self.calls.get_submitted_tasks() if self.calls else []

    def record_start(self, s: PoolState) -> PoolState:
        return s._replace(with_callback=s.with_callback.with_task(self.task))

    def __str__(self) -> str:
        return f"add_done_callback(task {self.task}{f', which calls {self.calls}' * bool(self.calls)})"
