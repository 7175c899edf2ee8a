"""Rules that give each queued task a worker or end it: worker starts, claims, and held-back tasks.

They are mutually recursive. A failed start claims the queued tasks, a claim may free a key, and a released
task may need a new worker.
"""

from __future__ import annotations

from enum import Enum

from verified_pool.specs import PoolState, Status

from .dependencies import is_releasable
from .termination import RUNNING, SHUTDOWN, STOP, remove_ended_task, try_terminate
from .transitions import (
    Continuation,
    TaskIds,
    Transitions,
    assign_task,
    complete_task,
    fair_transition,
    is_pending,
    optional_transition,
)

# Starting workers


class Limit(Enum):
    """The bound on the worker count that a new worker must respect."""

    CORE = "core_workers"
    PREQUEUE = "prequeue_worker_limit"
    MAXIMUM = "max_workers"

    def get_value(self, s: PoolState) -> int:
        """Return the number of workers that this limit allows in state `s`."""
        worker_limit: int = getattr(s, self.value)
        return worker_limit


class StartReason(Enum):
    """Why a worker is started without a first task."""

    PRESTART = "to wait for tasks"
    BACKLOG = "to take queued tasks"


def _may_start(s: PoolState, first_task: int | StartReason) -> bool:
    return s.run_state == RUNNING or (first_task is StartReason.BACKLOG and s.run_state == SHUTDOWN)


def add_worker(
    s: PoolState,
    first_task: int | StartReason,
    limit: Limit,
    on_started: Continuation,
    on_refused: Continuation,
    on_failed: Continuation,
) -> Transitions:
    """Reserve a worker slot within `limit`. One of the three continuations follows."""
    if _may_start(s, first_task) and s.worker_count < limit.get_value(s):
        reserved = s._replace(worker_count=s.worker_count + 1, starting=s.starting + 1)
        yield fair_transition(
            "reserve", reserved, (start_worker, first_task, on_started, on_refused, on_failed)
        )
    else:
        yield fair_transition("find no slot", s, *on_refused)


def start_worker(
    s: PoolState,
    first_task: int | StartReason,
    on_started: Continuation,
    on_refused: Continuation,
    on_failed: Continuation,
) -> Transitions:
    """Start the thread of a reserved slot. A shutdown can occur between the state's recheck and the start."""
    s = s._replace(starting=s.starting - 1)
    started = s if isinstance(first_task, StartReason) else assign_task(s, first_task)
    yield fair_transition("start", started, *on_started)._replace(starts_worker=True)
    rolled_back = s._replace(worker_count=s.worker_count - 1)
    may_decline = first_task is not StartReason.BACKLOG and s.faults  # the thread factory returns None
    if may_decline or not _may_start(s, first_task):
        yield optional_transition("roll back", rolled_back, *on_refused)
    if s.faults:
        yield optional_transition("fail to start", rolled_back, *on_failed)


def ensure_workers(s: PoolState, on_success: Continuation, on_no_worker: Continuation) -> Transitions:
    """Give a non-empty queue at least one worker, and optionally more, up to the prequeue limit."""
    is_sufficient = not s.queue or s.worker_count > 0 or s.run_state >= STOP
    if is_sufficient:
        yield fair_transition("find enough workers", s, *on_success)
    if s.queue:
        repeat = ((ensure_workers, on_success, on_no_worker),)
        on_failed = ((check_worker_count, on_success, on_no_worker),)
        step = (add_worker, StartReason.BACKLOG, Limit.PREQUEUE, repeat, on_success, on_failed)
        yield fair_transition("find backlog", s, step, optional_if=is_sufficient)


def check_worker_count(s: PoolState, on_success: Continuation, on_no_worker: Continuation) -> Transitions:
    """After a failed start, run `on_no_worker` only if no other worker is left to take the queued tasks."""
    yield fair_transition("read worker count", s, *(on_success if s.worker_count else on_no_worker))


# Ending a task without a worker


def claim_unstarted_tasks(s: PoolState, status: Status, found: TaskIds = ()) -> Transitions:
    """Collect the tasks assigned to workers, then those held back, then the queued ones, and claim all.

    The scan of the workers is not atomic, so it may miss any task. That task then runs.
    """
    for task in s.held:
        if is_pending(s, task) and task not in found:
            yield optional_transition("scan worker", s, (claim_unstarted_tasks, status, found + (task,)))  # noqa: RUF005
    yield fair_transition("snapshot held-back tasks", s, (claim_queued_tasks, status, found + s.held_back))


def claim_queued_tasks(s: PoolState, status: Status, found: TaskIds = ()) -> Transitions:
    """Claim the tasks in `found`, and those that are in the queue now."""
    yield fair_transition("snapshot queue", s, (claim_tasks, found + s.queue, status))


def claim_tasks(s: PoolState, tasks: TaskIds, status: Status) -> Transitions:
    """End with `status` each of `tasks` that has not started, then remove the ended ones from the queue."""
    if tasks:
        steps = (claim_tasks, tasks[1:], status), (remove_ended_task, tasks[0])
        yield from _try_claim(s, tasks[0], status, steps, steps)
    else:
        yield fair_transition("finish claims", s)


def claim_task(s: PoolState, task: int, status: Status, continuation: Continuation = ()) -> Transitions:
    """End `task` with `status` and dequeue it, unless it has started or ended. Then run `continuation`."""
    yield from _try_claim(s, task, status, ((remove_ended_task, task), *continuation), continuation)


def _try_claim(
    s: PoolState, task: int, status: Status, on_won: Continuation, on_lost: Continuation
) -> Transitions:
    if is_pending(s, task):
        handed_back = (task,) if status is Status.HANDED_BACK else ()
        steps = (*get_release_steps(s), *on_won)
        yield fair_transition("claim", complete_task(s, task, status), *steps, return_value=handed_back)
    if not is_pending(s, task) or task in s.held:  # a worker claims its task just before it starts it
        yield fair_transition("lose claim", s, *on_lost)


# Held-back tasks


def get_release_steps(s: PoolState) -> Continuation:
    """Return the steps that a thread must execute after it ends a task, which may have held a key."""
    return ((release_held_back_tasks,),) if s.held_back else ()


def release_held_back_tasks(s: PoolState) -> Transitions:
    """Move each held-back task whose key is free to the queue, whatever the capacity and the run state."""
    releasable = [task for task in s.held_back if is_releasable(s, task)]
    for task in releasable:
        for queue in s.queue.iterate_insertions(task, s.priorities):
            released = s._replace(queue=queue, held_back=s.held_back.without_task(task))
            yield fair_transition("release task", released, *RECONCILE, (release_held_back_tasks,))
    if not releasable:
        yield fair_transition("find no releasable task", s)


_TRY_TERMINATE: Continuation = ((try_terminate,),)
RECONCILE: Continuation = (
    (ensure_workers, _TRY_TERMINATE, ((claim_queued_tasks, Status.REJECTED), *_TRY_TERMINATE)),
)
"""The steps that a thread must execute after it releases a worker slot or changes a setting."""
