"""Liveness: every execution reaches a terminal state, and these properties hold in it."""

from __future__ import annotations

from verified_pool import RunState

from .properties import eventually, invariant
from .state import Answer, PoolState, Status


@eventually
def accepted_task_ends(s: PoolState) -> bool:
    """Every accepted task ends."""
    return not any(s.answers[task] is Answer.RETURNED for task in s.having(Status.PENDING, Status.RUNNING))


@eventually
def terminates(s: PoolState) -> bool:
    """A pool that is shut down terminates."""
    return s.run_state in (RunState.RUNNING, RunState.TERMINATED)


@eventually
def surplus_retires(s: PoolState) -> bool:
    """An idle pool shrinks to its core size, or to zero with core timeout."""
    return s.worker_count <= (0 if s.core_timeout else s.core_workers)


@eventually
def reaches_quiescence(s: PoolState) -> bool:
    """With no new call, every thread ends or parks: there is no livelock."""
    return s.at_rest


@invariant
def waiters_wake(s: PoolState) -> bool:
    """No thread stays blocked on a result, queue capacity or termination once that is available.

    It is a liveness property, but can be evaluated in every quiescent state.
    """
    if not s.at_rest:
        return True
    blocked = s.has_blocking_policy and any(
        s.answers[task] is Answer.ASKING and task not in (*s.queue, *s.held)
        for task in s.having(Status.PENDING)
    )
    could_start = not s.has_delay_queue and (s.free > 0 or (s.worker_count < s.max_workers and not s.faults))
    return not (
        any(s.status[task].has_ended for task in s.awaited)
        or (s.awaiting_termination and s.run_state == RunState.TERMINATED)
        or (blocked and (s.has_queue_capacity or could_start or s.run_state != RunState.RUNNING))
    )
