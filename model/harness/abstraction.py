"""The abstraction function from the real pool to a `PoolState`.

`take_snapshot` reads raw fields, because the pool's accessors have side effects. It runs after every write,
so it only copies. `compute_abstract_state` adds what no field stores, such as a task that a worker has just
dequeued, from the previous state and the thread that wrote.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from verified_pool import RunState, Stats, _introspection
from verified_pool._introspection import EXIT, TaskClaim, ctl, task_states
from verified_pool.specs import Answer, PoolState, Status, Tasks

from .. import engine
from ..properties.checker import UsageError
from .execution_context import ExecutionContext

_NO_SLOT, _EMPTY_SLOT, _EXIT_COMMAND, _POLL_COMMAND = -1, -2, -3, -4  # or the id of the task in the slot
_ON_CALLER = (Status.RUNNING, Status.DONE)


class WorkerGhostState(NamedTuple):
    """A worker that has started and is still counted."""

    thread: int
    starter: int  # the thread that reserved it
    is_leaving: bool = False
    unpublished_task: int | None = None  # the task that it has finished, until it is free


class ConcreteSnapshot(NamedTuple):
    """The pool's raw fields between two steps, with threads and tasks as integers."""

    ctl: int
    settings: tuple[int, int, bool, bool, int | None]
    workers: tuple[tuple[int, int, int], ...]  # the thread, starter and handoff slot of each started one
    idle: int
    queue: tuple[int, ...]
    claims: tuple[tuple[int, Status], ...]  # by anyone but a worker
    shown: tuple[int, ...]
    exiting_thread_count: int
    keep_alive_elapsed: bool


def intercept_futures(program: engine.Program, register: Callable[[Any], None]) -> None:
    """Call `register` with each new future, before the submitting call returns it."""
    _introspection.intercept_tasks(program.patch, register)


def take_snapshot(context: ExecutionContext) -> ConcreteSnapshot:
    """Copy the pool's fields."""
    pool, task_ids, first_ident = (
        _introspection.take_snapshot(context.pool),
        context.task_ids,
        context.first_ident,
    )
    state, workers, idle = pool.state, [], 0
    for thread, starter, has_handoff_slot, command, is_listed_idle, _ in pool.workers:
        if command is None:
            content = _EMPTY_SLOT if has_handoff_slot else _NO_SLOT
            idle += is_listed_idle
        else:
            content = _EXIT_COMMAND if command is EXIT else task_ids.get(command, _POLL_COMMAND)
        workers.append((thread.ident - first_ident, starter - first_ident, content))
    claims, shown = [], []
    for task, future in context.futures.items():
        task_state, claim = _introspection.read_task_state(future)
        if claim is not None:
            claims.append((task, get_claimed_status(claim)))
        if task_state >= task_states.SUCCEEDED:
            shown.append(task)
    queue = tuple(map(context.get_task_id, pool.queued_tasks))
    if -1 in queue:
        raise UsageError("the pool has queued a task of its own, which the checker cannot track")
    live_threads = [thread for thread in engine.get_threads() if not (thread.must_finish or thread.finished)]
    return ConcreteSnapshot(
        state.ctl,
        (state.core, state.maximum, state.core_follows_maximum, state.core_timeout, pool.capacity),
        tuple(workers),
        idle,
        queue,
        tuple(claims),
        tuple(shown),
        len(live_threads) - len(workers),
        engine.get_virtual_time() >= context.start_time + context.config.keep_alive,
    )


def read_stats(context: ExecutionContext) -> Stats:
    """Return the pool's `stats()`, with no side effect."""
    return _introspection.read_stats(context.pool)


def get_claimed_status(claim: TaskClaim) -> Status:
    """Return the status of a task that has been claimed other than by a worker."""
    if claim.task_state == task_states.CANCELLED:
        return Status.HANDED_BACK if claim.keeps_callable else Status.CANCELLED
    if claim.error is not None:
        return Status.REJECTED
    return Status.RUNNING if claim.task_state == task_states.RUNNING else Status.DONE


def _find_uncontended_task(s: PoolState, ghost: PoolState) -> int | None:
    if ghost.active_operation_count != 1 or ghost.signals or s.has_delay_queue:
        return None
    is_idle = (
        not (s.queue or s.held or s.starting) and s.idle_count == s.free and s.worker_count <= s.max_workers
    )
    for task, answer in enumerate(ghost.answers):
        if answer is Answer.ASKING and s.answers[task] is Answer.NOT_ASKED:
            return task if is_idle and s.run_state == RunState.RUNNING else None
    return s.uncontended_task


def compute_abstract_state(
    before: PoolState,
    workers: tuple[WorkerGhostState, ...],
    snapshot: ConcreteSnapshot,
    ghost: PoolState,
    writer: int,
    in_call: bool,
) -> tuple[PoolState, tuple[WorkerGhostState, ...]]:
    """Return the state and workers after a write by thread `writer`, which is inside a call if `in_call`."""
    status = list(ghost.status)
    for task, claimed in snapshot.claims:
        status[task] = max(status[task], claimed) if claimed in _ON_CALLER else claimed
    on_caller = [task for task, claimed in snapshot.claims if claimed in _ON_CALLER]
    dequeued = [task for task in before.queue if task not in snapshot.queue]
    finished = [task for task in before.held if status[task] is Status.DONE]

    held, new_workers, old_workers = set(before.held), [], {worker.thread: worker for worker in workers}
    for thread, starter, handoff_slot in snapshot.workers:
        worker = old_workers.get(thread) or WorkerGhostState(thread, starter)
        if handoff_slot >= 0:
            held.add(handoff_slot)
        if thread == writer:
            if not in_call:
                held.update(dequeued)
            if finished:
                worker = worker._replace(unpublished_task=finished[0])
            elif dequeued or handoff_slot != _NO_SLOT:
                worker = worker._replace(unpublished_task=None)
        new_workers.append(worker._replace(is_leaving=worker.is_leaving or handoff_slot == _EXIT_COMMAND))

    count = ctl.decode_worker_count(snapshot.ctl)
    core, maximum, follows, core_timeout, capacity = snapshot.settings
    state = ghost._replace(
        run_state=RunState(ctl.decode_run_state(snapshot.ctl)),
        worker_count=count,
        starting=count - len(new_workers),
        leaving=sum(worker.is_leaving for worker in new_workers),
        core_workers=core,
        max_workers=maximum,
        core_follows_max=follows,
        core_timeout=core_timeout,
        capacity=capacity,
        queue=Tasks(snapshot.queue),
        held=Tasks(sorted(task for task in held if not status[task].has_ended and task not in on_caller)),
        status=tuple(status),
        idle_count=snapshot.idle,
        keep_alive_elapsed=snapshot.keep_alive_elapsed or ghost.keep_alive_elapsed,
        drained=before.drained,
        min_core_workers=before.min_core_workers,
        largest_capacity=max(before.largest_capacity, capacity or 0),
        active_operation_count=ghost.active_operation_count + snapshot.exiting_thread_count,
        uncontended_task=_find_uncontended_task(before, ghost),
        shown=Tasks(sorted(snapshot.shown)),
        tasks_holding_worker=Tasks(
            sorted(worker.unpublished_task for worker in new_workers if worker.unpublished_task is not None)
        ),
        run_by_caller=Tasks(sorted(on_caller)),
    )
    return state.update_history_variables(), tuple(new_workers)
