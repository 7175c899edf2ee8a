"""The calls that only read. Each value must be true of some state between the call's start and its return."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from verified_pool import RunState
from verified_pool.specs import Answer, PoolState, Status
from verified_pool.specs.state import CANCELLATIONS

from ..machine.submission import Policy
from ..machine.transitions import Continuation, ReturnValue, Transitions, fair_transition
from .base import Call, CallContext
from .tasks import OnFuture


@dataclass(frozen=True)
class _Query(Call):
    is_read_only = True

    def list_allowed_values(self, s: PoolState) -> list[Collection[object]]:
        """Return, for each element of the result, the values that it may have if it is read in `s`."""
        raise NotImplementedError

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((_read_value, self, 0),)


def _read_value(s: PoolState, query: _Query, index: int) -> Transitions:
    allowed_values = query.list_allowed_values(s)
    next_steps = [(_read_value, query, index + 1)] * (index + 1 < len(allowed_values))
    for value in allowed_values[index]:
        yield fair_transition("read", s, *next_steps, return_value=(value,))


@dataclass(frozen=True)
class GetRunState(_Query):
    """`state`, `is_shutdown`, `is_terminating` and `is_terminated`, in that order."""

    def perform(self, context: CallContext) -> ReturnValue:
        pool = context.pool
        return pool.state, pool.is_shutdown(), pool.is_terminating(), pool.is_terminated()

    def list_allowed_values(self, s: PoolState) -> list[Collection[object]]:
        is_shutdown, is_terminated = s.run_state >= RunState.SHUTDOWN, s.run_state == RunState.TERMINATED
        return [[s.run_state], [is_shutdown], [is_shutdown and not is_terminated], [is_terminated]]

    def __str__(self) -> str:
        return "state, is_shutdown(), is_terminating(), is_terminated()"


@dataclass(frozen=True)
class GetSettings(_Query):
    """`core_workers`, `max_workers` and `allow_core_timeout`, in that order."""

    def perform(self, context: CallContext) -> ReturnValue:
        return context.pool.core_workers, context.pool.max_workers, context.pool.allow_core_timeout

    def list_allowed_values(self, s: PoolState) -> list[Collection[object]]:
        return [[s.core_workers], [s.max_workers], [s.core_timeout]]

    def __str__(self) -> str:
        return "core_workers, max_workers, allow_core_timeout"


@dataclass(frozen=True)
class GetFutureState(_Query, OnFuture):
    """`Future.cancelled` and then `Future.done`."""

    def perform(self, context: CallContext) -> ReturnValue:
        future = context.futures[self.task]
        return future.cancelled(), future.done()

    def list_allowed_values(self, s: PoolState) -> list[Collection[object]]:
        status = s.status[self.task]
        # The result of a task that is DONE is published later.
        return [[status in CANCELLATIONS], {status.has_ended, status > Status.DONE}]

    def __str__(self) -> str:
        return f"cancelled(task {self.task}), done(task {self.task})"


@dataclass(frozen=True)
class GetStats(Call):
    """`stats`, `running_tasks` and `repr`. Their reads are not atomic, so only their ranges are checked."""

    def perform(self, context: CallContext) -> ReturnValue:
        stats, running = context.pool.stats(), context.pool.running_tasks()
        answers = context.ghost_state.answers
        futures = [context.futures[task] for task, answer in enumerate(answers) if answer is Answer.RETURNED]
        descriptions = [repr(context.pool), *map(repr, futures[:1]), *map(str, running)]
        ended_count = stats.completed + stats.cancelled + stats.rejected
        context.expect(min(stats) >= 0 and ended_count <= len(context.ghost_state.status), f"{stats}")
        tasks = [context.get_task_id(entry.task) for entry in running]
        context.expect(-1 not in tasks and len(set(tasks)) == len(tasks), "; ".join(descriptions))
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ()

    def __str__(self) -> str:
        return "stats(), running_tasks()"
