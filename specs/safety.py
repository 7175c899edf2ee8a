"""Safety: the invariants of every state and transition. Reports quote the first paragraph of a docstring."""

from __future__ import annotations

from verified_pool import Growth, RunState

from .properties import invariant
from .state import CANCELLATIONS, Answer, PoolState, Status

RUNNING, SHUTDOWN, STOP, TIDYING, TERMINATED = RunState


# The lifecycle


@invariant
def state_only_advances(before: PoolState, after: PoolState) -> bool:
    """The run state never decreases."""
    return after.run_state >= before.run_state


@invariant
def terminated_means_empty(s: PoolState) -> bool:
    """From TIDYING on there is no worker, and no accepted task is pending."""
    return s.run_state < TIDYING or (
        s.worker_count == 0
        and not any(s.answers[task] is Answer.RETURNED for task in s.having(Status.PENDING))
    )


@invariant
def terminated_once(s: PoolState) -> bool:
    """The `terminated` hook runs once, in TIDYING."""
    if s.run_state == TERMINATED and not s.signals:  # Ctrl-C can arrive before the hook's first line
        return s.terminated_calls == 1
    return s.terminated_calls <= (1 if s.run_state >= TIDYING else 0)


@invariant
def no_idle_worker_after_shutdown(s: PoolState) -> bool:
    """After shutdown, once the queue is empty, only a running task prevents termination.

    The exception is a worker that still waits for the due time of a task that another worker has taken.
    """
    if not s.at_rest or s.run_state == RUNNING or s.queued_count or (s.has_delay_queue and s.held):
        return True
    return s.free == 0 and (s.worker_count > 0 or s.run_state == TERMINATED)


# Tasks


@invariant
def no_lost_task(s: PoolState) -> bool:
    """An accepted task that has not started is either in the queue or assigned to a worker, exactly once."""
    return all(
        (answer is Answer.RETURNED and s.status[task] is Status.PENDING)
        <= s.queue.count(task) + s.held_back.count(task) + s.held.count(task)
        <= 1
        for task, answer in enumerate(s.answers)
    )


@invariant
def ends_once(before: PoolState, after: PoolState) -> bool:
    """A task runs at most once, and ends in one way: run, cancelled, handed back or rejected."""
    return (
        all(runs <= 1 for runs in after.runs)
        and all(old is new for old, new in zip(before.status, after.status, strict=True) if old.has_ended)
        and not any(
            after.runs[task] or task in after.shown for task in after.having(*CANCELLATIONS, Status.REJECTED)
        )
        and not any(task in after.uncancellable for task in after.having(*CANCELLATIONS))
    )


@invariant
def rejected_task_never_runs(s: PoolState) -> bool:
    """A task whose call raised never runs, and is neither cancelled nor handed back."""
    return not any(
        s.runs[task] or s.status[task] in CANCELLATIONS
        for task, answer in enumerate(s.answers)
        if answer is Answer.RAISED
    )


@invariant
def interrupt_is_task_local(s: PoolState) -> bool:
    """Before STOP, a task observes an interrupt only if that task was interrupted.

    A task that runs on its caller's thread shares the caller's interrupt status.
    """
    return s.run_state >= STOP or all(
        task in s.interrupt_requested for task in s.interrupt_observed if task not in s.run_by_caller
    )


@invariant
def interrupt_arrives(s: PoolState) -> bool:
    """No task on a worker stays in an interruptible wait after it is interrupted or the pool is in STOP."""
    on_workers = [task for task in s.sleeping if task in s.held]
    return not s.at_rest or not any(
        s.run_state >= STOP or task in s.interrupt_delivered for task in on_workers
    )


@invariant
def worker_free_before_result(s: PoolState) -> bool:
    """A result is published only after its task is done and, unless it has a callback, its worker is free."""
    return all(
        s.status[task] is Status.DONE
        and (task not in s.tasks_holding_worker or task in s.with_callback + s.with_internal_callback)
        for task in s.shown
    )


@invariant
def callbacks_run_once(s: PoolState) -> bool:
    """A done-callback runs once, after its task has ended."""
    ended = [task for task in s.with_callback if s.status[task].has_ended]
    if s.at_rest and not s.signals:
        return ended == list(s.called_back)
    return all(s.called_back.count(task) <= ended.count(task) for task in s.called_back)


@invariant
def future_matches_task_status(s: PoolState) -> bool:
    """In the terminal state each future reports its task's status, with that task's value or exception.

    A task that is blocked in `before_execute` is reported as running.
    """
    return all(
        reported in (None, s.status[task]) or (reported is Status.RUNNING and task in s.held)
        for task, reported in enumerate(s.futures)
    )


# Workers


@invariant
def worker_count_bound(before: PoolState, after: PoolState) -> bool:
    """No worker is added at or above the current maximum."""
    return after.worker_count <= before.worker_count or after.worker_count <= before.max_workers


@invariant
def keeps_core(before: PoolState, after: PoolState) -> bool:
    """Retirement never takes a running pool below its core size, unless core timeout is on.

    A worker commits to exit and then releases its slot. A resize can happen in between, and so can the
    rollback of a start that failed or was interrupted.
    """
    shrank = after.worker_count < before.worker_count and after.run_state == RUNNING
    return not shrank or after.faults or bool(after.signals) or after.worker_count >= after.min_core_workers


@invariant
def work_has_worker(s: PoolState) -> bool:
    """If the queue is not empty, the pool has a worker or an operation in progress that will start one."""
    return not s.queue or s.worker_count > 0 or (s.active_operation_count > 0 and not s.at_rest)


@invariant
def idle_pool_accepts_task(before: PoolState, after: PoolState) -> bool:
    """An idle pool accepts an uncontended task, on a new worker only if none is free or it is below core."""
    task = after.uncontended_task
    if task is None or after.faults:
        return True
    below_core = after.growth is Growth.QUEUE_FIRST and before.worker_count < before.core_workers
    may_grow = below_core or before.free == 0 or after.keep_alive_elapsed
    is_rejected = after.status[task] is Status.REJECTED or task in after.run_by_caller
    return not is_rejected and (may_grow or after.worker_count <= before.worker_count)


@invariant
def work_conserving(s: PoolState) -> bool:
    """No task stays queued while a worker is free or the growth order requires a new one."""
    if not (s.at_rest and s.queue) or s.has_delay_queue:
        return True
    return s.free == 0 and (s.faults or s.worker_count >= s.prequeue_worker_limit)


# The queue


@invariant
def queue_keeps_capacity(before: PoolState, after: PoolState) -> bool:
    """The queue never grows beyond its capacity.

    An insertion that a signal handler suspended may exceed it by one, and then removes its task.
    """
    if after.capacity is None:
        return True
    if after.at_rest and after.signals:
        return len(after.queue) <= after.largest_capacity
    return after.queued_count <= max(before.queued_count, after.capacity + after.signals)


@invariant
def queue_keeps_order(before: PoolState, after: PoolState) -> bool:
    """Tasks are inserted in FIFO or priority order, keep that order, and are taken from the head."""
    remaining = [task for task in before.queue if task in after.queue]
    taken = [task for task in before.queue if task in after.held]
    if after.priorities is None:
        is_ordered = list(after.queue[: len(remaining)]) == remaining
    else:
        is_ordered = [task for task in after.queue if task in remaining] == remaining
        is_ordered &= sorted(after.queue, key=after.priorities.__getitem__) == list(after.queue)
    return is_ordered and taken == list(before.queue[: len(taken)])


@invariant
def single_worker_is_fifo(s: PoolState) -> bool:
    """A pool with one worker and a FIFO queue never runs a task before one that it accepted earlier."""
    running = [task for task in s.held if s.status[task] is Status.RUNNING]
    if not s.predecessors or s.priorities is not None:
        return True
    return not any(
        s.status[earlier] is Status.PENDING for task in running for earlier in s.predecessors[task]
    )


@invariant
def equal_priorities_are_fifo(s: PoolState) -> bool:
    """A task is never queued ahead of one with the same priority that was accepted before it."""
    if not s.predecessors or s.priorities is None:
        return True
    return not any(
        later in s.predecessors[task] and s.priorities[later] == s.priorities[task]
        for index, task in enumerate(s.queue)
        for later in s.queue[index + 1 :]
    )


@invariant
def discard_drops_oldest(before: PoolState, after: PoolState) -> bool:
    """A queued task is never dropped for a newer one while one that was accepted before it stays queued."""
    if not after.predecessors or after.faults:
        return True
    pending = [task for task in before.queue if before.status[task] is Status.PENDING]
    dropped = [task for task in pending if after.status[task] is Status.REJECTED]
    return not any(earlier in pending for task in dropped for earlier in after.predecessors[task])


# Reporting


@invariant
def call_results_are_correct(s: PoolState) -> bool:
    """What a call's result implies about a task, its value or termination is true, and stays true.

    A task that a worker holds may be reported as running just before its function starts.
    """
    return (
        not s.wrong_results
        and (s.run_state == TERMINATED or not s.observed_termination)
        and all(s.completed_externally.count(task) + s.runs[task] == 1 for task in s.completed_externally)
        and all(
            s.status[task] in statuses or (Status.RUNNING in statuses and task in s.held)
            for task, statuses in s.observed_statuses
        )
    )


@invariant
def stats_match_state(s: PoolState) -> bool:
    """In a quiescent state, `stats()` counts every task once, under its status."""
    if s.stats is None:
        return True
    completed = [task for task in s.having(Status.DONE) if task not in s.run_by_caller]
    completed_by_caller = [task for task in s.run_by_caller if s.status[task] is Status.DONE]
    # One that never ran there was completed by `set_result`, which counts as cancelled, or by Ctrl-C.
    unstarted_count = sum(not s.runs[task] for task in completed_by_caller)
    extra_cancelled = s.stats.cancelled - len(s.having(*CANCELLATIONS))
    expected = s.stats._replace(
        pool_size=s.worker_count,
        active=len(s.held),
        queued=len(s.queue),
        completed=len(completed),
        failed=sum(task in s.raised for task in completed),
        rejected=len(s.having(Status.REJECTED)) + len(completed_by_caller) - extra_cancelled,
    )
    return (
        s.stats == expected
        and len(s.completed_externally) <= extra_cancelled <= unstarted_count
        and s.stats.largest_pool_size >= max(s.worker_count, bool(completed))
    )


@invariant
def failure_reported_once(s: PoolState) -> bool:
    """The exception of a task that has no future is reported once, and that of any other task never."""
    return (
        not s.at_rest or bool(s.signals) or list(s.reported) == [t for t in s.raised if t in s.detached_tasks]
    )


@invariant
def no_unexpected_error(s: PoolState) -> bool:
    """No call raises, no worker dies and nothing is reported, except as documented."""
    return not s.errors
