"""The futures of a scheduled pool: a one-shot timer, and a periodic task.

A periodic task is never queued itself. It has one `PeriodicExecution` at a time, and the worker that
finishes one enqueues the next, so executions cannot overlap (runs_never_overlap). That worker still holds
its slot, so the pool cannot terminate in between (no_timer_after_termination).
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from typing import Any, NoReturn, TypeVar

from ..base import _validation
from ..base._errors import DeadlockError, RejectedExecutionError, TaskTimeoutError
from ..base._platform import get_current_worker, get_ident, monotonic
from ..task._claim import CANCELLED, FAILED, WORKER_CLAIM, TaskClaim, complete_tasks
from ..task._future import Future, Task, cancel_internal_task, create_task

T = TypeVar("T")


class ScheduledFuture(Future[T]):
    """The future of a task that starts after a delay."""

    __slots__ = ("_due_time",)

    _due_time: float  # on the monotonic clock

    def remaining_delay(self) -> float:
        """Return the seconds until the task is due, or 0 once it is due or done."""
        return 0.0 if self.done() else self._get_remaining_delay()

    def run(self) -> bool:
        """Like `Future.run`, but False before the task is due: no rejection policy can start it early."""
        return not self.remaining_delay() and super().run()

    def _get_ready_time(self) -> float:
        return self._due_time

    def _get_remaining_delay(self) -> float:
        return max(0.0, self._due_time - monotonic())


class PeriodicFuture(ScheduledFuture[NoReturn]):
    """The future of a periodic task. It stays pending until the task is cancelled or fails.

    `cancel()` succeeds even during an execution, which is left to finish.
    """

    continue_after_failure: bool
    """Whether the task continues after an execution raises. Initially the pool's setting."""
    catch_up: bool
    """Whether a fixed rate makes up for missed executions or skips them. Initially the pool's setting."""

    _period: float
    _is_fixed_rate: bool
    _scheduling_context: Context
    _apply_options: Callable[[Task], None] | None
    _execution: PeriodicExecution | None = None

    def run(self) -> bool:
        """Return False: only the pool's workers run a periodic task."""
        return False

    def interrupt(self) -> bool:
        """Cancel the task, and interrupt an execution in progress. Return False if both had ended."""
        was_pending = not self.done()
        self.cancel()
        execution = self._execution
        return (execution is not None and execution.interrupt()) or was_pending

    def _wait(self, timeout: _validation.Seconds | None, later_tasks: tuple[Task, ...] = ()) -> int:
        worker = get_current_worker()
        is_own_execution = worker is not None and worker.task is not None and worker.task is self._execution
        if is_own_execution and not self.done() and _validation.parse_timeout(timeout) != 0:
            raise DeadlockError("a periodic task cannot wait for its own future; use add_done_callback")
        return super()._wait(timeout, later_tasks)

    def _leave_queue(self) -> None:
        if (execution := self._execution) is not None:
            cancel_internal_task(execution)

    def _create_execution(
        self, pool: Any, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> PeriodicExecution:
        execution = self._scheduling_context.copy().run(
            create_task, PeriodicExecution, pool, fn, args, kwargs, True
        )
        execution._periodic_future, execution._due_time = self, self._due_time
        execution._enqueuing_thread_id = {}
        self._execution = execution
        if self._apply_options is not None:
            self._apply_options(execution)
        return execution

    def _on_execution_stop(self, execution: PeriodicExecution) -> None:
        """Enqueue the next execution, or complete this future. Idempotent."""
        if self._execution is not execution:
            return
        claim = execution._claim or WORKER_CLAIM
        error = None if execution.cancelled() else execution._exception
        has_run = claim is WORKER_CLAIM or execution._has_timed_out()
        if error is not None and not (has_run and self.continue_after_failure):
            complete_tasks([(self, TaskClaim(FAILED, None, error))])
        elif not has_run:
            # The execution was removed from the queue, and nothing else would end this future (timer_ends).
            complete_tasks([(self, TaskClaim(CANCELLED, keeps_callable=claim.keeps_callable))])
        elif execution._enqueuing_thread_id.setdefault(0, get_ident()) != get_ident():
            return  # a queue timeout and the call that set it can both stop it (periodic_runs_never_overlap)
        else:
            try:
                if self._enqueue_next_execution(has_timed_out=claim is not WORKER_CLAIM):
                    return
            except BaseException as enqueue_error:
                # If the execution was not enqueued, nothing else would end this future (timer_ends).
                complete_tasks([(self, TaskClaim(FAILED, None, enqueue_error))])
                raise
        self._execution = None

    def _enqueue_next_execution(self, *, has_timed_out: bool) -> bool:
        # Read before `done`, because a concurrent cancel clears them.
        pool, (fn, args), kwargs = self._pool, self._get_call(), self._kwargs
        if self.done():
            return False
        self._due_time = self._compute_next_due_time()
        try:
            execution = self._create_execution(pool, fn, args, kwargs)
        except RejectedExecutionError:  # its view is shut down, and cancelling it has completed this future
            return True
        # A cancel that came before now saw only the previous execution (no_run_after_cancel).
        if not self.done() and pool._allows_periodic():
            supervisor = execution._supervisor
            if supervisor is None or not supervisor.hold_for_permit():
                pool._core.queue.offer(execution)
        # A shutdown, a cancel or a queue timeout may have searched too early (shutdown_policy_holds).
        if self.done() or execution.done():
            cancel_internal_task(execution)
        elif not pool._allows_periodic():
            execution.cancel()
        if has_timed_out:  # after a queue timeout, no worker is about to poll the queue (work_has_worker)
            pool._core.reconcile_state()
        return True

    def _compute_next_due_time(self) -> float:
        now = monotonic()
        due_time = (self._due_time if self._is_fixed_rate else now) + self._period
        return due_time if self.catch_up or due_time >= now else now + (due_time - now) % self._period


class PeriodicExecution(ScheduledFuture[Any]):
    """One execution of a periodic task, as hooks and the queue see it."""

    _reports_errors = _has_completion_hooks = True
    _periodic_future: PeriodicFuture
    _enqueuing_thread_id: dict[int, int]  # write-once: the thread that enqueues the next execution

    def run(self) -> bool:
        return False

    def _has_timed_out(self) -> bool:
        return isinstance(self._exception, TaskTimeoutError) and self._claim is not WORKER_CLAIM

    def _get_public_future(self) -> Task:
        return self._periodic_future

    def _on_stop(self) -> None:
        self._periodic_future._on_execution_stop(self)
        super()._on_stop()
