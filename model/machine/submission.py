"""Rules for the public calls: admission, rejection, queries of a future, and configuration changes."""

from __future__ import annotations

from enum import Enum

from verified_pool import Growth, Reason
from verified_pool.specs import Answer, PoolState, Status
from verified_pool.specs.state import CANCELLATIONS

from .dependencies import is_releasable
from .reconciliation import (
    RECONCILE,
    Limit,
    StartReason,
    add_worker,
    claim_task,
    claim_tasks,
    ensure_workers,
    release_held_back_tasks,
)
from .termination import RUNNING, try_terminate
from .transitions import (
    Continuation,
    Transitions,
    assign_task,
    dequeue_task,
    fair_transition,
    is_pending,
    is_queued,
    optional_transition,
    replace_at,
    return_constant,
    start_task,
)
from .workers import finish_task


class Policy(Enum):
    """The built-in rejection policies."""

    ABORT = "abort"
    CALLER_RUNS = "caller runs"
    DISCARD = "discard"
    DISCARD_OLDEST = "discard oldest"
    BLOCK = "block"
    BLOCK_WITH_TIMEOUT = "block with a timeout"


# Admission


def _create_growth_steps(
    task: int, policy: Policy, limit: Limit, fallback: Continuation, reason: StartReason | None = None
) -> Continuation:
    """Return steps that start a worker on `task`, or an idle one for `reason`, or else run `fallback`."""
    on_started, on_refused = (fallback, (*RECONCILE, *fallback)) if reason else (((accept, task),), fallback)
    on_failed = (*RECONCILE, (apply_policy, task, policy, Reason.NO_THREAD))
    return ((add_worker, reason or task, limit, on_started, on_refused, on_failed),)


def admit(s: PoolState, task: int, policy: Policy) -> Transitions:
    """Try, in order: a new core worker, an idle worker, a new worker up to the prequeue limit, the queue."""
    s = s._replace(answers=replace_at(s.answers, task, Answer.ASKING))
    if s.run_state > RUNNING:
        yield fair_transition("observe shutdown", s, (apply_policy, task, policy, Reason.SHUT_DOWN))
        return
    is_below_core = s.growth is Growth.QUEUE_FIRST and s.worker_count < s.core_workers
    use_queue: Continuation
    if s.has_delay_queue:
        use_queue = ((enqueue, task, policy, ((apply_policy, task, policy, Reason.FULL),)),)
        start_idle = _create_growth_steps(task, policy, Limit.CORE, use_queue, StartReason.PRESTART)
        yield fair_transition("admit", s, *(start_idle if is_below_core else use_queue))
        if is_below_core and s.capacity is not None:
            yield optional_transition("admit as a waiter", s, *use_queue)
        return
    use_queue = ((enqueue, task, policy, ((handle_queue_full, task, policy),)),)
    is_saturated = s.worker_count >= s.prequeue_worker_limit
    grow = _create_growth_steps(task, policy, Limit.PREQUEUE, use_queue)
    if_empty: Continuation = ((try_handoff, task, grow),)
    if is_below_core:
        if_empty = _create_growth_steps(task, policy, Limit.CORE, if_empty)
    if s.prequeue_worker_limit <= 1:  # a single worker runs tasks in order, so none bypasses the queue
        if_backlog: Continuation = use_queue
    else:
        if_backlog = ((measure_backlog, use_queue, grow),) if s.growth is Growth.THREADS_FIRST else grow
    yield fair_transition("admit", s, (check_queue, if_empty, if_backlog))
    if s.capacity is None and (is_saturated or (s.growth is Growth.THREADS_FIRST and s.worker_count > 0)):
        yield optional_transition("rely on notified worker", s, *use_queue)
    elif is_saturated:
        yield optional_transition("admit", s, (check_queue, ((try_handoff, task, use_queue),), use_queue))
    elif s.growth is Growth.THREADS_FIRST and s.worker_count > 0:  # with a bounded queue
        yield optional_transition("admit", s, *if_empty)  # the backlog has woken its own workers


def admit_with_key(s: PoolState, task: int, policy: Policy) -> Transitions:
    """Append `task` to the order of its key. Admit it if the key is free, and otherwise hold it back."""
    s = s._replace(
        answers=replace_at(s.answers, task, Answer.ASKING), key_order=s.key_order.with_last_task(task)
    )
    step = (admit, task, policy) if is_releasable(s, task) else (hold_back, task)
    yield fair_transition("request key", s, step)


def hold_back(s: PoolState, task: int) -> Transitions:
    """Reserve queue capacity for `task`. Its key may have become free since `admit_with_key`."""
    if s.has_queue_capacity:
        held_back = s._replace(held_back=s.held_back.with_task(task))
        yield fair_transition(
            "hold back", held_back, (release_held_back_tasks,), (recheck, task, Policy.ABORT)
        )
    else:
        yield fair_transition("find queue full", s, (apply_policy, task, Policy.ABORT, Reason.FULL))


def check_queue(s: PoolState, if_empty: Continuation, if_backlog: Continuation) -> Transitions:
    """Choose a continuation by whether the queue is empty."""
    yield fair_transition("read queue", s, *(if_backlog if s.queue else if_empty))


def measure_backlog(s: PoolState, use_queue: Continuation, grow: Continuation) -> Transitions:
    """Idle workers will take the queued tasks, so the pool grows only if those tasks need all of them."""
    yield optional_transition("rely on idle worker", s, *use_queue)
    yield fair_transition("read queue length", s, (count_idle_workers, len(s.queue), use_queue, grow))


def count_idle_workers(
    s: PoolState, backlog: int, use_queue: Continuation, grow: Continuation
) -> Transitions:
    """A separate step, because the queue length `backlog` and the idle count are not read atomically."""
    yield fair_transition("read idle count", s, *(grow if s.idle_count <= backlog else use_queue))


def try_handoff(s: PoolState, task: int, fallback: Continuation) -> Transitions:
    """Assign `task` to a free worker. Only a worker that is not yet registered as idle may be missed."""
    if s.free > 0:
        yield fair_transition("hand off", assign_task(s, task), (accept, task))
    if s.idle_count == 0 or s.free <= 0:
        yield fair_transition("find no idle worker", s, *fallback, optional_if=s.free > 0)


def enqueue(s: PoolState, task: int, policy: Policy, if_full: Continuation) -> Transitions:
    """Add `task` to the queue if it has capacity, even after a shutdown, which `recheck` detects."""
    if s.run_state > RUNNING:
        reject = (apply_policy, task, policy, Reason.SHUT_DOWN)
        yield optional_transition("observe shutdown", s, *RECONCILE, reject)
    if s.has_queue_capacity:
        for queue in s.queue.iterate_insertions(task, s.priorities):
            yield fair_transition("enqueue", s._replace(queue=queue), (recheck, task, policy))
    else:
        yield fair_transition("find queue full", s, *if_full)


def handle_queue_full(s: PoolState, task: int, policy: Policy) -> Transitions:
    """Give `task` to an idle or an extra worker. With `max_workers == 1` it never bypasses queued tasks."""
    reject = (*RECONCILE, (apply_policy, task, policy, Reason.FULL))
    grow = _create_growth_steps(task, policy, Limit.MAXIMUM, reject)
    bypass = ((try_handoff, task, grow),)
    yield fair_transition(
        "overflow", s, *(((check_queue, bypass, reject),) if s.max_workers == 1 else bypass)
    )


def recheck(s: PoolState, task: int, policy: Policy) -> Transitions:
    """Since `admit` read the state, the pool may have shut down or lost its last worker."""
    if s.run_state > RUNNING:
        yield fair_transition("recheck", s, (undo_enqueue, task, policy, Reason.SHUT_DOWN))
    else:
        on_no_worker = ((undo_enqueue, task, policy, Reason.NO_THREAD),)
        yield fair_transition(
            "recheck", s, (ensure_workers, ((try_terminate,), (accept, task)), on_no_worker)
        )


def undo_enqueue(s: PoolState, task: int, policy: Policy, reason: Reason) -> Transitions:
    """Remove `task` from the queue and reject it, unless another thread has already removed it."""
    if is_queued(s, task):
        removed = dequeue_task(s, task)
        yield fair_transition("undo enqueue", removed, *RECONCILE, (apply_policy, task, policy, reason))
    else:
        yield fair_transition("find task removed", s, *RECONCILE, (accept, task))


def accept(s: PoolState, task: int) -> Transitions:
    """The call that submitted `task` returns normally."""
    yield fair_transition("return", s._replace(answers=replace_at(s.answers, task, Answer.RETURNED)))


# Rejection


def apply_policy(s: PoolState, task: int, policy: Policy, reason: Reason) -> Transitions:
    """Apply the rejection policy to a task that the pool has refused for `reason`."""
    abort = (claim_task, task, Status.REJECTED, ((raise_rejection, task, reason),))
    discard = (claim_task, task, Status.REJECTED, ((accept, task),))
    retry = (admit, task, policy)
    cannot_retry = reason is not Reason.FULL or s.run_state > RUNNING or not is_pending(s, task)
    if policy is Policy.ABORT or (policy is Policy.CALLER_RUNS and s.run_state > RUNNING):
        yield fair_transition("abort", s, abort)
    elif policy is Policy.CALLER_RUNS:
        yield fair_transition("run on caller", s, (run_on_caller, task))
    elif policy is Policy.DISCARD:
        yield fair_transition("discard", s, discard)
    elif policy is Policy.DISCARD_OLDEST:
        yield optional_transition("retry", s, retry)
        if cannot_retry or (s.capacity is not None and len(s.queue) > s.capacity):
            yield fair_transition("discard", s, discard)
        if reason is Reason.FULL and s.queue:
            # The model does not record the arrival order in a sorted queue, so any task may be the oldest.
            for oldest in [s.queue[0]] if s.priorities is None else s.queue:
                yield fair_transition("select oldest", s, (claim_tasks, (oldest,), Status.REJECTED), retry)
        elif reason is Reason.FULL:
            yield fair_transition("retry once", s, (admit, task, Policy.DISCARD))
    else:
        yield fair_transition("retry", s, retry, optional_if=cannot_retry or not _can_admit(s))
        if cannot_retry or policy is Policy.BLOCK_WITH_TIMEOUT:
            yield fair_transition("abort", s, abort)


def _can_admit(s: PoolState) -> bool:
    must_queue = s.has_delay_queue or (s.queue and s.max_workers == 1)
    return s.has_queue_capacity or (not must_queue and (s.free > 0 or s.worker_count < s.max_workers))


def run_on_caller(s: PoolState, task: int) -> Transitions:
    """Run `task` on the submitting thread, unless it has already ended."""
    if is_pending(s, task):
        yield fair_transition("run", start_task(s, task), (finish_task, task), (accept, task))
    else:
        yield fair_transition("lose claim", s, (accept, task))


def raise_rejection(s: PoolState, task: int, reason: Reason) -> Transitions:
    """Raise, unless a shutdown cancelled `task` first. A later shutdown may replace `reason`."""
    if s.status[task] in CANCELLATIONS:
        yield from accept(s, task)
        return
    answers = replace_at(s.answers, task, Answer.RAISED)
    for reported in dict.fromkeys([reason, Reason.SHUT_DOWN if s.run_state > RUNNING else reason]):
        raised = s._replace(answers=answers, rejection_reasons=s.rejection_reasons | {reported})
        yield fair_transition("raise", raised, return_value=(reported,))


# Futures


def return_is_cancelled(s: PoolState, task: int) -> Transitions:
    """Return what `cancel` returns, whichever thread ended `task`."""
    yield fair_transition("return", s, return_value=(s.status[task] in CANCELLATIONS,))


def return_is_running(s: PoolState, task: int) -> Transitions:
    """`running()` may be true from just before `task` starts until just after it is done."""
    if task in s.held or s.status[task] in (Status.RUNNING, Status.DONE):
        yield fair_transition("return", s, return_value=(True,))
    if s.status[task] is not Status.RUNNING:
        yield fair_transition("return", s, return_value=(False,))


def await_result(s: PoolState, task: int, has_timeout: bool) -> Transitions:
    """Wait until `task` has ended, or with `has_timeout` until the timeout expires."""
    status = s.status[task]
    if status.has_ended:
        reported = Status.CANCELLED if status is Status.HANDED_BACK else status
        yield fair_transition("observe result", s, return_value=(reported,))
    if has_timeout and (status is Status.DONE or not status.has_ended):  # a result is published after DONE
        yield fair_transition("time out", s, return_value=(None,))


# Configuration


def resize(s: PoolState, core: int | None, maximum: int | None) -> Transitions:
    """Set both sizes atomically, or neither if they are inconsistent. None keeps the current size."""
    follows_max = core is None and s.core_follows_max
    if maximum is None:
        maximum = s.max_workers
    if core is None:
        core = maximum if follows_max else s.core_workers
    if maximum >= 1 and 0 <= core <= maximum:
        resized = s._replace(core_workers=core, max_workers=maximum, core_follows_max=follows_max)
        yield fair_transition("resize", resized, *RECONCILE)
    else:
        yield fair_transition("raise", s, *RECONCILE, return_value=("ValueError",))


def set_core_timeout(s: PoolState, allow: bool) -> Transitions:
    """Set whether core workers may time out."""
    yield fair_transition("set core timeout", s._replace(core_timeout=allow), *RECONCILE)


def set_capacity(s: PoolState, capacity: int) -> Transitions:
    """Change the queue's capacity. Tasks beyond it stay queued."""
    yield fair_transition("set capacity", s._replace(capacity=capacity))


def prestart(s: PoolState, max_count: int | None, started_count: int) -> Transitions:
    """Start up to `max_count` idle workers; None means `core_workers`."""
    if max_count is None:
        yield fair_transition("read core size", s, (prestart, s.core_workers, started_count))
    elif started_count >= max_count:
        yield from return_constant(s, started_count)
    else:
        on_started = (*RECONCILE, (prestart, max_count, started_count + 1))
        on_refused = (*RECONCILE, (return_constant, started_count))
        on_failed = (*RECONCILE, (return_constant, Reason.NO_THREAD))
        yield from add_worker(s, StartReason.PRESTART, Limit.CORE, on_started, on_refused, on_failed)
