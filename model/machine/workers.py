"""Rules for a worker's loop, its tasks' waits, and its exit. Workers are interchangeable, so only counted.

A running task's steps carry `on_finish`: the worker's loop, or nothing if the task is nested in another.
"""

from __future__ import annotations

from verified_pool.specs import PoolState, Status

from .dependencies import find_awaited_task, has_dependency, has_dependency_ended, is_in_wait_cycle
from .reconciliation import RECONCILE, Limit, StartReason, add_worker, get_release_steps
from .termination import RUNNING, STOP
from .transitions import (
    Choice,
    Continuation,
    Transitions,
    assign_task,
    complete_task,
    dequeue_task,
    fair_transition,
    is_pending,
    optional_transition,
    replace_at,
    start_task,
)

# The worker loop


def run_assigned_task(s: PoolState) -> Transitions:
    """Start a task that is assigned to a worker."""
    for task in s.held:
        if is_pending(s, task):
            yield fair_transition("run", start_task(s, task), (run_task, task, WORKER))


def chain_wakeup(s: PoolState) -> Transitions:
    """Wake or start workers for queued tasks whose submitters relied on this worker to do so.

    No submitter relies on that with a bounded queue, but a worker that has a task may do it anyway.
    """
    if s.queue and (s.has_delay_queue or s.capacity is None or s.held):
        yield optional_transition("chain wake-up", s, *RECONCILE, (work,))


def exit_after_shutdown(s: PoolState) -> Transitions:
    """Decide to exit, because the pool has stopped or its queue has drained since shutdown."""
    if s.free > 0 and (s.run_state >= STOP or s.drained):
        has_late_task = s.run_state < STOP and s.queued_count > 0
        yield fair_transition("exit", _mark_exiting(s), (release_slot,), optional_if=has_late_task)


def poll_queue(s: PoolState) -> Transitions:
    """Poll the queue. A worker may do so spuriously, and must if the queue is not empty."""
    if s.free > 0 and s.run_state < STOP and s.worker_count <= s.max_workers:
        yield fair_transition("poll", s, (take_task,), (work,), optional_if=not s.queue)


def detect_surplus(s: PoolState) -> Transitions:
    """Observe that there are more workers than `max_workers`."""
    if s.free > 0 and s.worker_count - s.leaving > s.max_workers:
        yield fair_transition("find surplus", s, (retire, s.max_workers))


def expire_keep_alive(s: PoolState) -> Transitions:
    """Observe that the keep-alive has expired. The last worker stays while the queue is not empty."""
    min_workers = 0 if s.core_timeout else s.core_workers
    is_removable = s.free > 0 and s.worker_count - s.leaving > min_workers
    if is_removable and (s.worker_count > 1 or not s.queue) and s.keep_alive_elapsed:
        yield fair_transition("time out", s, (retire, min_workers), optional_if=s.queue)


work = Choice(
    "work",
    (run_assigned_task, chain_wakeup, exit_after_shutdown, poll_queue, detect_surplus, expire_keep_alive),
)
"""The rule of a worker between tasks."""

WORKER: Continuation = ((work,),)
"""The continuation of the thread that a transition with `starts_worker` creates."""


def take_task(s: PoolState) -> Transitions:
    """Take the head of the queue, if there still is one."""
    if s.queue and s.free > 0:
        head = s.queue[0]
        yield fair_transition("take", assign_task(s._replace(queue=s.queue.without_task(head)), head))
    else:
        yield fair_transition("find no task", s)


def retire(s: PoolState, min_workers: int) -> Transitions:
    """Exit if more than `min_workers` remain. A resize or a rollback can occur after the worker's check."""
    is_allowed = s.worker_count - s.leaving > min_workers
    if s.free > 0 and (is_allowed or s.faults or s.run_state > RUNNING):
        yield fair_transition("retire", _mark_exiting(s), (release_slot,), optional_if=not is_allowed)
    if s.free <= 0 or not is_allowed:
        yield fair_transition("stay", s, (work,))


def _mark_exiting(s: PoolState) -> PoolState:
    return s._replace(leaving=s.leaving + 1)


def release_slot(s: PoolState) -> Transitions:
    """Release an exiting worker's slot. Queued tasks or termination may have been waiting for that."""
    released = s._replace(worker_count=s.worker_count - 1, leaving=s.leaving - 1)
    yield fair_transition("release", released, *RECONCILE)


# A running task


def run_task(s: PoolState, task: int, on_finish: Continuation) -> Transitions:
    """Finish `task`, or first wait with no timeout for its dependency."""
    if has_dependency(s, task):
        waiting_workers = s.waiting_workers + bool(on_finish)  # a nested task's worker is already counted
        waiting = s._replace(waiting=s.waiting.with_task(task), waiting_workers=waiting_workers)
        yield fair_transition("wait", waiting, (await_dependency, task, on_finish))
    else:
        yield from finish_task(s, task, on_finish)


def finish_task(s: PoolState, task: int, on_finish: Continuation = ()) -> Transitions:
    """The running `task` returns or raises."""
    yield fair_transition("finish", complete_task(s, task, Status.DONE), *get_release_steps(s), *on_finish)


def await_dependency(s: PoolState, task: int, on_finish: Continuation) -> Transitions:
    """End the wait of `task`. If the pool is starved, add a worker, or else help."""
    resumed = s._replace(
        waiting=s.waiting.without_task(task), waiting_workers=s.waiting_workers - bool(on_finish)
    )
    finish = (finish_task, task, on_finish)
    if has_dependency_ended(s, task) or s.run_state >= STOP:  # STOP interrupts the wait
        yield fair_transition("resume", resumed, finish)
    elif is_in_wait_cycle(s, task):
        deadlocked = resumed._replace(deadlocked=s.deadlocked.with_task(task))
        yield fair_transition("raise DeadlockError", deadlocked, finish)
    elif s.worker_count >= s.max_workers:
        yield from _help(s, task, on_finish)
    elif _can_help(s, task):
        repeat = ((await_dependency, task, on_finish),)
        on_failed = (*RECONCILE, (help_after_failed_start, task, on_finish))
        step = (add_worker, StartReason.BACKLOG, Limit.MAXIMUM, repeat, (*RECONCILE, *repeat), on_failed)
        yield fair_transition("find pool starved", s, step)


def help_after_failed_start(s: PoolState, task: int, on_finish: Continuation) -> Transitions:
    """No worker can be added, so help if the pool is still starved."""
    yield from _help(s, task, on_finish)
    if not _can_help(s, task):
        yield fair_transition("continue waiting", s, (await_dependency, task, on_finish))


def _can_help(s: PoolState, task: int) -> bool:
    return 0 < s.worker_count <= s.waiting_workers and find_awaited_task(s, task) in s.queue


def _help(s: PoolState, task: int, on_finish: Continuation) -> Transitions:
    """If every worker waits, run the queued task that `task` awaits, in the worker slot of `task`."""
    if _can_help(s, task):
        awaited, repeat = find_awaited_task(s, task), (await_dependency, task, on_finish)
        s = dequeue_task(s, awaited)
        if is_pending(s, awaited):
            s = start_task(s, awaited)._replace(nested_tasks=replace_at(s.nested_tasks, task, awaited))
            yield fair_transition("help", s, (run_task, awaited, ()), repeat)
        else:
            yield fair_transition("remove", s, repeat)
