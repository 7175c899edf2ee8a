"""The FIFO of tasks that share a key or a limiter. It implements ordering, concurrency limits and rates.

A task appends a *ticket* to a lock-free linked list, and may start once its ticket is granted a permit. A
thread considers a ticket only after each earlier one is among the holders or has left, so counting the
holders is enough to keep the limit (limit_holds). Every step of `grant_permits` is idempotent, so any thread
may call it at any time, and again after Ctrl-C.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from math import inf
from typing import Any

from ..base._errors import RejectedExecutionError, must_propagate
from ..base._parking import wake_all
from ..base._platform import get_current_worker, monotonic
from ..core._ctl import RUNNING
from ..core._pool_core import PoolCore
from ..task._claim import FAILED, TaskClaim, complete_tasks
from ..task._future import Task
from ._deadline_timer import get_timer
from ._limiter import Limiter


class Ticket:
    __slots__ = ("has_started", "held", "is_granted", "on_grant", "permit_queue", "task")

    def __init__(self, task: Task) -> None:
        self.task: Task | None = task  # None once it has left
        self.permit_queue: PermitQueue | None = None
        self.is_granted = self.has_started = False
        self.held: dict[int, Task] = {}  # the task, while it is reserved; the thread that pops it enqueues it
        self.on_grant: Callable[[], None] | None = None


# A link's key 0 is set once, to the next node: a ticket and the link that follows it.
_Link = dict[int, tuple[Ticket, Any]]
_CLOSED: Any = object()  # the last node of a queue that was idle and is being deleted


class _TokenBucket:
    """The time at which the bucket is full again, as a linked list that each start extends atomically."""

    def __init__(self, rate: float) -> None:
        self.interval = 1 / rate
        self._link: tuple[float, dict[int, Any]] = (0.0, {})

    def get_full_time(self) -> float:
        link = self._link
        while (successor := link[1].get(0)) is not None:
            link = successor
        return link[0]

    def take_token(self) -> None:
        link = self._link
        while True:
            proposed: Any = (max(link[0], monotonic()) + self.interval, {})
            link = link[1].setdefault(0, proposed)
            if link is proposed:
                self._link = link
                return


class _SameTableKey:
    """Equal only to the tuple object that it wraps, which makes `dict.pop` a compare-and-delete.

    A dictionary repeats its lookup if the entry changed during `__eq__`, so the two steps are atomic.
    """

    __slots__ = ("_table_key",)

    def __init__(self, table_key: Hashable) -> None:
        self._table_key = table_key

    def __hash__(self) -> int:
        return self._table_key.__hash__()

    def __eq__(self, other: object) -> bool:
        return other is self._table_key


class PermitQueue:
    def __init__(self, core: PoolCore, limiter: Limiter | None, key: Hashable) -> None:
        self._core = core
        self.table_key = (limiter, key)  # its identity distinguishes this queue's entry in the table
        self._max_concurrency = 1 if limiter is None else limiter._max_concurrency or inf
        self._burst = 1 if limiter is None else limiter._burst
        self._bucket = None if limiter is None or limiter._rate is None else _TokenBucket(limiter._rate)
        self._holders: dict[Ticket, None] = {}
        self._unstarted_holders: dict[Ticket, None] = {}  # only with a rate: a token is reserved for each
        # Both may be stale. Each ticket before `_cursor` has been granted or has left.
        self._cursor: _Link = {}
        self._tail = self._cursor
        self._timer_due_time = 0.0
        self._removals_until_compaction = 32

    def try_append(self, ticket: Ticket) -> bool:
        """Return False if this queue is closed."""
        node: tuple[Ticket, _Link] = (ticket, {})
        link = self._tail
        while (successor := link.setdefault(0, node)) is not node:
            if successor is _CLOSED:
                return False
            link = successor[1]
        self._tail = node[1]
        return True

    def list_holding_tasks(self) -> list[Task]:
        # A rate alone is not affected by tasks that have started.
        holders = dict(self._unstarted_holders if self._max_concurrency == inf else self._holders)
        return [task for task in [ticket.task for ticket in holders] if task is not None]

    def is_concurrency_exhausted_by(self, task_count: int) -> bool:
        return task_count >= self._max_concurrency

    def record_start(self, ticket: Ticket) -> None:
        if self._bucket is not None:
            # In this order, so that the token is never counted as neither taken nor reserved (limit_holds).
            self._bucket.take_token()
            ticket.has_started = True
            self._unstarted_holders.pop(ticket, None)
            self.grant_permits()
            # A submitter that the reservation blocked has no ticket, and no deadline yet (waiters_wake).
            wake_all(self._core.queue.not_full_waiters)

    def record_removal(self, ticket: Ticket, caller_polls_next: bool) -> None:
        self._holders.pop(ticket, None)
        if self._bucket is not None:
            self._unstarted_holders.pop(ticket, None)
        if not ticket.is_granted:
            self._removals_until_compaction -= 1  # a lost update only postpones it
            if self._removals_until_compaction <= 0:
                self._unlink_removed_tickets()
        self.grant_permits(caller_polls_next)

    def _unlink_removed_tickets(self) -> None:
        link, length = self._cursor, 0
        while (node := link.get(0)) is not None and node is not _CLOSED:
            # The last node stays, because another thread may be appending to it.
            if node[0].task is None and (successor := node[1].get(0)) is not None:
                link[0] = successor
            else:
                link, length = node[1], length + 1
        self._removals_until_compaction = length + 32

    def grant_permits(self, caller_polls_next: bool = False) -> None:
        """Grant every permit that is available, and enqueue the tasks that were held for one.

        With `caller_polls_next`, the caller is a worker that will take one task, so none is woken for it.
        """
        link, holders, enqueued_count = self._cursor, self._holders, 0
        while (node := link.get(0)) is not None and node is not _CLOSED:
            ticket, link = node
            if ticket.task is not None and not ticket.is_granted:
                is_denied = len(holders) >= self._max_concurrency or (
                    self._bucket is not None and not self._has_token(self._bucket, ticket)
                )
                if is_denied and ticket not in holders:  # another thread may be in the middle of its grant
                    break
                self._grant(ticket)
            if ticket.on_grant is not None:
                ticket.on_grant()
            # The submitter sets `held` and then reads `is_granted` (no_lost_task).
            if ticket.held.get(0) is not None:
                if get_current_worker() is not None or not self._defer_to_timer(self._enqueue, ticket):
                    enqueued_count += enqueue_held_task(self._core, ticket)
            self._cursor = link
        if enqueued_count > caller_polls_next:
            self._core.reconcile_state()
        elif node is None and not holders and self._core.get_run_state() == RUNNING:
            if get_current_worker() is not None or not self._defer_to_timer(self.grant_permits):
                self._close(link)

    def _grant(self, ticket: Ticket) -> None:
        try:
            self._holders[ticket] = None
            if self._bucket is not None:
                self._unstarted_holders[ticket] = None
            if ticket.task is None or ticket.has_started:
                self._undo_late_grant(ticket)
            ticket.is_granted = True
        except BaseException:
            self._undo_late_grant(ticket)
            raise

    def _undo_late_grant(self, ticket: Ticket) -> None:
        """The ticket may have started or left before this thread added it (task_api_loses_no_task)."""
        if ticket.task is None or ticket.has_started:
            self._unstarted_holders.pop(ticket, None)
            if ticket.task is None:
                self._holders.pop(ticket, None)
            wake_all(self._core.queue.not_full_waiters)  # a submitter may have been denied meanwhile

    def _enqueue(self, ticket: Ticket) -> None:
        if enqueue_held_task(self._core, ticket):
            self._core.reconcile_state()

    def _has_token(self, bucket: _TokenBucket, ticket: Ticket) -> bool:
        """A token is taken when a task starts, so those reserved for unstarted holders stay in the bucket."""
        spare_count = self._burst - 1 - len(self._unstarted_holders)
        if spare_count < 0:
            return False  # the next start calls `grant_permits`
        try:
            return self._is_due(bucket.get_full_time() - spare_count * bucket.interval)
        except RejectedExecutionError as error:
            if (task := ticket.task) is not None:
                _fail_task(self._core, task, error)
            return False

    def _is_due(self, due_time: float) -> bool:
        """If `due_time` has not come, have the timer call `grant_permits` by then."""
        now = monotonic()
        if now < due_time and not now < self._timer_due_time <= due_time:
            get_timer(self._core).schedule(due_time, self._grant_on_timer)
            self._timer_due_time = due_time
        return now >= due_time

    def _grant_on_timer(self) -> None:
        self.grant_permits()
        wake_all(self._core.queue.not_full_waiters)  # a submitter may be waiting with no ticket

    def _defer_to_timer(self, step: Callable[..., None], *args: object) -> bool:
        """Enqueueing a task and closing the queue cannot be repeated, so no signal handler may abort them."""
        if (timer := get_timer(self._core)).is_current_thread():
            return False
        try:
            timer.schedule(0.0, partial(step, *args))
        except RejectedExecutionError:
            return False
        return True

    def _close(self, last_link: _Link) -> None:
        try:
            if self._bucket is not None and not self._is_due(self._bucket.get_full_time()):
                return
        except RejectedExecutionError:
            return  # it stays in the table until its next use
        # A submitter that wins this race calls `grant_permits` itself.
        if last_link.setdefault(0, _CLOSED) is _CLOSED:
            self.delete_from_table()

    def delete_from_table(self) -> None:
        """Delete this closed queue, and never a newer one for the same key. Idempotent."""
        self._core.extensions[PermitQueue].pop(_SameTableKey(self.table_key), None)


def join_permit_queue(core: PoolCore, limiter: Limiter | None, key: Hashable, ticket: Ticket) -> None:
    table: dict[Hashable, PermitQueue] = core.extensions.get(PermitQueue) or core.extensions.setdefault(
        PermitQueue, {}
    )
    while True:
        if (queue := table.get((limiter, key))) is None:
            queue = PermitQueue(core, limiter, key)
            queue = table.setdefault(queue.table_key, queue)
        ticket.permit_queue = queue
        if queue.try_append(ticket):
            queue.grant_permits()
            return
        # Waiting for its closer could hang: a finalizer that submits may have suspended that thread.
        queue.delete_from_table()


def leave_permit_queue(ticket: Ticket, caller_polls_next: bool = False) -> None:
    """Give up the ticket and its permit, and wake a thread that waits for it. Idempotent."""
    ticket.task = None
    ticket.held.clear()
    if (queue := ticket.permit_queue) is not None:
        queue.record_removal(ticket, caller_polls_next)
        ticket.permit_queue = None
    if ticket.on_grant is not None:
        ticket.on_grant()


def enqueue_held_task(core: PoolCore, ticket: Ticket) -> bool:
    """Move a granted task into the queue. If this returns True, the caller must find it a worker."""
    if (task := ticket.held.pop(0, None)) is None:
        return False
    try:
        core.queue.insert_reserved(task)
    except Exception as error:  # from the queue's key, or from a signal handler
        _fail_task(core, task, error)
        if must_propagate(error):
            raise
    # Its canceller may have searched the queue too early.
    if task._claim is not None and task._is_claimed_externally():
        core.remove_from_queue(task)
    return True


def _fail_task(core: PoolCore, task: Task, error: BaseException) -> None:
    complete_tasks([(task, TaskClaim(FAILED, core.rejected, error, is_accepted=True, logs_error=True))])
