"""Applying `TaskOptions` to one task: its permit, its two timeouts, its views and its group."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any

from ..base._errors import FULL, SHUT_DOWN, Interrupted, Rejection, TaskTimeoutError, must_propagate
from ..base._parking import WaitQueue, min_timeout, wake_all
from ..base._platform import call_recovery, get_current_worker, monotonic
from ..core._ctl import RUNNING, TERMINATED
from ..core._pool_core import PoolCore
from ..core._rejection import create_submit_error
from ..task._claim import (
    FAILED,
    FINISHING,
    TaskClaim,
    complete_tasks,
    publish_completion,
    run_completion_callbacks,
)
from ..task._error_log import LOGGER
from ..task._future import Task, cancel_internal_task, describe_task
from ..task._protocols import WrappedCall
from ..task._waiting import wait_for_tasks
from ._deadline_timer import Deadline, DeferredCallback, get_timer
from ._permit_queue import Ticket, enqueue_held_task, join_permit_queue, leave_permit_queue
from ._task_options import TaskOptions


def apply_options(options: TaskOptions, task: Any) -> None:
    """Supervise a task before its admission. Raises `RejectedExecutionError` if its view is shut down."""
    try:
        supervisor = Supervisor(task, options)
        for task_set in options.task_sets:
            task_set.tasks[task] = None
            if task_set.is_closed:
                raise SHUT_DOWN.create_error(
                    supervisor.core.describe(), "this view of the pool was shut down"
                )
        if options.queue_timeout is not None:
            supervisor.start_queue_timeout(task, options.queue_timeout)
    except BaseException:
        cancel_internal_task(task)
        raise
    finally:
        # It may have been cancelled before it was in every task set (view_shutdown_waits_for_its_tasks).
        if task._claim is not None:
            task._on_stop()
            for task_set in options.task_sets:
                task_set.remove(task)


def run_on_submitter(core: PoolCore, task: Task) -> None:
    """Run a supervised task that a full pool rejected. On one of its workers, it runs as a pool task."""
    worker, supervisor = get_current_worker(), task._supervisor
    if worker is None or worker.core is not core or not worker.is_active():
        task.run()
    elif supervisor is not None and supervisor.acquire_permit():
        worker.run_nested_task(task)


class Supervisor(WrappedCall):
    """The task's `TaskSupervisor`, and the wrapper around its callable."""

    __slots__ = (
        "core",
        "has_released",
        "is_held",
        "is_stopped",
        "options",
        "queue_deadline",
        "run_deadline",
        "task",
        "ticket",
        "timers",
        "was_rejected",
    )

    def __init__(self, task: Any, options: TaskOptions) -> None:
        self.task: Task | None = task  # None once it has stopped and is done
        self.core: PoolCore = task._core
        self.options = options
        self.ticket: Ticket | None = None
        self.timers: tuple[Deadline, ...] = ()
        self.queue_deadline: float | None = None
        self.run_deadline: float | None = None
        self.is_held = self.is_stopped = self.has_released = self.was_rejected = False
        self.original = task._supervise(self, options.acts_at_start)

    def _start_timer(self, due_time: float, callback: Any) -> None:
        self.timers += (get_timer(self.core).schedule(due_time, callback),)
        if self.is_stopped:  # `on_stop` may have read `timers` already
            self._cancel_timers()

    def _cancel_timers(self) -> None:
        for deadline in self.timers:
            get_timer(self.core).cancel(deadline)

    # Admission

    def admit_task(self) -> Rejection | None:
        task, core = self.task, self.core
        if task is None:
            return None  # it has already expired or been cancelled
        try:
            rejection = self._admit_with_permit(task) if self.options.needs_permit else core.admit_task(task)
            if rejection is not None:
                self.was_rejected = True
                if (ticket := self.ticket) is not None:
                    leave_permit_queue(ticket)
                    self.ticket = None
            elif task._claim is not None and task._is_claimed_externally():
                core.remove_from_queue(task)  # its timeout or its group claimed it during admission
            elif self.options.group is not None:
                self.options.group._on_task_admitted()
            return rejection
        except BaseException as error:
            call_recovery(error, core.recover, task)
            raise

    def _admit_with_permit(self, task: Task) -> Rejection | None:
        core = self.core
        if core.get_run_state() != RUNNING:
            return SHUT_DOWN
        if not task._get_remaining_delay() and self._join_permit_queue(task).is_granted:
            rejection = core.admit_task(task)
            if core.nested_waits.by_worker:
                # A worker may already await a task that needs this permit (no_starvation_deadlock).
                core.nested_waits.wake_if_starved()
            return rejection
        if not core.queue.reserve(task):
            return FULL
        # A shutdown advances the state and then reads the reserved tasks (no_lost_task).
        if core.get_run_state() != RUNNING:
            core.remove_from_queue(task)
            return SHUT_DOWN
        self._hold(task)
        return None

    def hold_for_permit(self) -> bool:
        task = self.task
        if self.options.needs_permit and task is not None and self.core.queue.reserve(task):
            self._hold(task)
        return self.options.needs_permit

    def _join_permit_queue(self, task: Task) -> Ticket:
        ticket = self.ticket = Ticket(task)
        join_permit_queue(self.core, self.options.limiter, self.options.key, ticket)
        if self.is_stopped:  # `on_stop` may have run before the ticket was in its queue
            leave_permit_queue(ticket)
        return ticket

    def _hold(self, task: Task) -> None:
        """Have the reserved task enqueued when its permit is granted."""
        self.is_held = True
        if self.ticket is None and (delay := task._get_remaining_delay()):
            # A task that is not yet due must not block the others of its key.
            self._start_timer(monotonic() + delay, self._hold_when_due)
            return
        ticket = self.ticket or self._join_permit_queue(task)
        ticket.held[0] = task
        if ticket.is_granted:
            if enqueue_held_task(self.core, ticket):
                self.core.reconcile_state()
        elif self.core.nested_waits.by_worker:
            self.core.nested_waits.wake_for_cycle_check(self.list_permit_holders())

    def _hold_when_due(self) -> None:
        if (task := self.task) is not None:
            task._mark_delay_elapsed()
            self._hold(task)

    def acquire_permit(self) -> bool:
        task, core = self.task, self.core
        if task is None or not self.options.needs_permit:
            return task is not None
        if self.is_held or self.ticket is not None:
            return self.ticket is not None and self.ticket.is_granted
        try:
            core.termination_blockers[self] = (
                None  # the timer, which may have to grant it, stops at termination
            )
            if core.get_run_state() != RUNNING:
                error = create_submit_error(core, SHUT_DOWN)
                complete_tasks([(task, TaskClaim(FAILED, core.rejected, error, logs_error=True))])
                return False
            waiters: WaitQueue = {}
            ticket = self._join_permit_queue(task)
            ticket.on_grant = partial(wake_all, waiters)
            return wait_for_tasks(lambda: ticket.is_granted or self.is_stopped, waiters, None, (task,))
        finally:
            core.termination_blockers.pop(self, None)
            core.reconcile_state()

    def holds_permit(self) -> bool:
        return (ticket := self.ticket) is not None and ticket.is_granted

    def list_permit_holders(self) -> list[Task]:
        ticket = self.ticket
        queue = None if ticket is None or ticket.is_granted else ticket.permit_queue
        return [] if queue is None else queue.list_holding_tasks()

    def is_blocked_by(self, tasks: Collection[Task]) -> bool:
        ticket = self.ticket
        # A task that is releasing its permit is no longer a holder (deadlock_error_only_in_cycle).
        if ticket is None or ticket.is_granted or (queue := ticket.permit_queue) is None:
            return False
        holders = queue.list_holding_tasks()
        return self.task not in holders and queue.is_concurrency_exhausted_by(
            sum(task in tasks for task in holders)
        )

    # Timeouts

    def start_queue_timeout(self, task: Task, queue_timeout: float) -> None:
        self.queue_deadline = monotonic() + task._get_remaining_delay() + queue_timeout
        self._start_timer(self.queue_deadline, self._expire_in_queue)

    def _create_timeout_error(
        self, task: Task, verb: str, option: str, seconds: float | None
    ) -> TaskTimeoutError:
        return TaskTimeoutError(f"task {describe_task(task)} did not {verb} within {option}={seconds:g} s")

    def _expire_in_queue(self) -> DeferredCallback | None:
        if (task := self.task) is None:
            return None
        error = self._create_timeout_error(task, "start", "queue_timeout", self.options.queue_timeout)
        claim = TaskClaim(FAILED, self.core.rejected, error, is_accepted=True, logs_error=True)
        if not task._try_claim(claim):
            return None
        next(self.core.timed_out)
        follow_up = partial(run_completion_callbacks, publish_completion([(task, claim)]))
        if task._callbacks or task._reports_errors or self.options.group is not None:
            return partial(_report_and_call, task, follow_up)
        follow_up()
        return None

    def _expire_while_running(self, worker: Any, winner: dict[int, Any]) -> DeferredCallback | None:
        if (task := self.task) is None:
            return None
        error = self._create_timeout_error(task, "finish", "run_timeout", self.options.run_timeout)
        # The interrupt flag is this task's own, so it cannot reach a later one (timeout_is_task_local).
        if winner.setdefault(0, error) is not error:
            return None
        next(self.core.timed_out)
        task._mark_interrupted()
        task._fail_while_running(error)
        if worker is not None:
            wake_all(worker.waits)
        if (
            task._callbacks
            or self.options.group is not None
            or (worker is not None and worker.interrupt_handlers)
        ):
            return partial(self._run_expiry_callbacks, task)
        return None

    def _run_expiry_callbacks(self, task: Task) -> None:
        task._interrupt()
        if self.options.group is not None:
            self.options.group._on_task_outcome(task)
        task._run_callbacks()

    def get_deadline(self) -> float | None:
        group = self.options.group
        return min_timeout(self.run_deadline, None if group is None else group._deadline)

    # Running and stopping

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        options = self.options
        if options.group is not None and options.group._is_cancelled:
            raise Interrupted("this task's group was cancelled before the task started")
        if self.queue_deadline is not None:
            self._cancel_timers()
            if monotonic() > self.queue_deadline:  # the timer is late (expired_task_never_starts)
                assert self.task is not None
                next(self.core.timed_out)
                raise self._create_timeout_error(self.task, "start", "queue_timeout", options.queue_timeout)
        if (ticket := self.ticket) is not None and (queue := ticket.permit_queue) is not None:
            queue.record_start(ticket)
        if options.run_timeout is None:
            return self.original(*args, **kwargs)
        winner: dict[int, Any] = {}  # write-once: the timer's error, or None if the callable returned first
        self.run_deadline = monotonic() + options.run_timeout
        self._start_timer(
            self.run_deadline, partial(self._expire_while_running, get_current_worker(), winner)
        )
        try:
            result = self.original(*args, **kwargs)
            # A task that its submitter runs can outlive the pool, and with it the timer thread.
            if self.core.get_run_state() == TERMINATED and monotonic() > self.run_deadline:
                self._expire_while_running(None, winner)
            if winner.setdefault(0, None) is None:
                return result
        except BaseException as error:
            if winner.setdefault(0, None) is None or must_propagate(error):
                raise
            if (task := self.task) is not None and not task._is_caused_by_interrupt(error):
                LOGGER.error("task %s raised after its run_timeout", describe_task(task), exc_info=error)
            del task
        raise winner.pop(0)

    def on_stop(self) -> None:
        if (task := self.task) is None:
            return
        self.is_stopped = True
        if self.timers:
            self._cancel_timers()
        if self.options.group is not None:
            self.options.group._on_task_outcome(task)
        if (ticket := self.ticket) is not None:
            worker = get_current_worker()
            leave_permit_queue(ticket, worker is not None and worker.task is task)
        # Its own submitter may be waiting for capacity, or another one for this permit.
        if (self.was_rejected or self.ticket is not None) and (waiters := self.core.queue.not_full_waiters):
            wake_all(waiters)
        # Set last: after Ctrl-C the retry calls `on_done` first, which must not detach this supervisor yet.
        self.has_released = True
        if task._task_state != FINISHING and task.done():  # otherwise `_wake_waiters` follows
            self.on_done()

    def on_done(self) -> None:
        if self.has_released and (task := self.task) is not None:
            for task_set in self.options.task_sets:
                task_set.remove(task)
            self.task = task._supervisor = None


def _report_and_call(task: Task, follow_up: DeferredCallback) -> None:
    follow_up()
    task._report_exception()
