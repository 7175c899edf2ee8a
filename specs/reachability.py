"""Vacuity checks: a search must reach each run state, each reason for rejection and each recheck."""

from __future__ import annotations

from verified_pool import Reason, RunState

from .properties import sometimes
from .state import Answer, PoolState, Status


@sometimes
def drains_after_shutdown(s: PoolState) -> bool:
    """The pool is in SHUTDOWN with an accepted task still queued."""
    return s.run_state == RunState.SHUTDOWN and any(s.answers[task] is Answer.RETURNED for task in s.queue)


@sometimes
def reaches_stop(s: PoolState) -> bool:
    """The pool is in STOP with a task running."""
    return s.run_state == RunState.STOP and Status.RUNNING in s.status


@sometimes
def reaches_tidying(s: PoolState) -> bool:
    """The pool is in TIDYING."""
    return s.run_state == RunState.TIDYING


@sometimes
def terminates_after_work(s: PoolState) -> bool:
    """The pool is TERMINATED, having run a task."""
    return s.run_state == RunState.TERMINATED and Status.DONE in s.status


@sometimes
def rejects_when_full(s: PoolState) -> bool:
    """A call is rejected because the pool is full."""
    return Reason.FULL in s.rejection_reasons


@sometimes
def rejects_after_shutdown(s: PoolState) -> bool:
    """A call is rejected because the pool is shut down."""
    return Reason.SHUT_DOWN in s.rejection_reasons


@sometimes
def rejects_without_thread(s: PoolState) -> bool:
    """A call is rejected because no thread could be started."""
    return Reason.NO_THREAD in s.rejection_reasons


@sometimes
def rejects_queued_task(s: PoolState) -> bool:
    """An accepted task is rejected from the queue."""
    return any(s.status[task] is Status.REJECTED and s.answers[task] is Answer.RETURNED for task in s.queue)


@sometimes
def runs_task_on_caller(s: PoolState) -> bool:
    """A task runs on the thread that submitted it."""
    return any(task not in s.held for task in s.having(Status.RUNNING))


@sometimes
def drains_queued_task(s: PoolState) -> bool:
    """A queued task is handed back."""
    return Status.HANDED_BACK in s.status


@sometimes
def cancels_assigned_task(before: PoolState, after: PoolState) -> bool:
    """A task is cancelled while it is assigned to a worker."""
    return any(after.status[task] is Status.CANCELLED for task in before.held)


@sometimes
def recheck_removes_task(before: PoolState, after: PoolState) -> bool:
    """A caller finds the pool shut down after queueing its task, and removes it."""
    removed = [task for task in before.queue if task not in after.queue and task not in after.held]
    return after.run_state > RunState.RUNNING and any(
        after.status[task] is Status.PENDING for task in removed
    )


@sometimes
def recheck_starts_worker(before: PoolState, after: PoolState) -> bool:
    """A worker is reserved for a queue that has none."""
    return bool(before.queue) and before.worker_count == 0 and after.worker_count == 1


@sometimes
def rolls_back_reservation(before: PoolState, after: PoolState) -> bool:
    """A caller finds the pool shut down after reserving a slot, and releases it."""
    return after.starting < before.starting and after.worker_count < before.worker_count and not after.faults


@sometimes
def grows_beyond_core(s: PoolState) -> bool:
    """A full queue makes the pool start an extra worker."""
    return s.worker_count > s.prequeue_worker_limit and s.starting > 0 and not s.has_queue_capacity


@sometimes
def retires_worker(before: PoolState, after: PoolState) -> bool:
    """A worker within the maximum retires from a running pool."""
    retires = after.leaving > before.leaving and after.run_state == RunState.RUNNING
    return retires and after.worker_count <= after.max_workers


@sometimes
def has_surplus(s: PoolState) -> bool:
    """The maximum is lowered to below the worker count."""
    return s.worker_count > s.max_workers
