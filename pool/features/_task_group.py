"""`TaskGroup`: structured concurrency for a pool's tasks."""

from __future__ import annotations

import concurrent.futures as cf
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from ..base import _validation
from ..base._errors import (
    FULL,
    SHUT_DOWN,
    Interrupted,
    Reason,
    RejectedExecutionError,
    TaskTimeoutError,
    call_with_retry_on_interrupt,
)
from ..base._parking import compute_deadline, min_timeout, raise_if_interrupted, wake_all
from ..base._platform import get_current_worker
from ..base._validation import Seconds
from ..core._capacity_waiters import would_wait_for_itself
from ..core._pool_core import PoolCore
from ..core._rejection import create_submit_error, offer_task
from ..task._claim import CANCELLED, TaskClaim
from ..task._future import Future, Task, cancel_internal_task, create_task
from ._current_task import InterruptHandler, get_current_deadline
from ._deadline_timer import DeferredCallback, get_timer
from ._task_options import TaskOptions, TaskSet
from ._task_supervisor import apply_options, run_on_submitter

if sys.version_info < (3, 11):
    from exceptiongroup import BaseExceptionGroup

P = ParamSpec("P")
T = TypeVar("T")


class _GroupCancelledError(RejectedExecutionError):
    """Ends the code that keeps submitting to a cancelled group. The group does not report it."""

    group: TaskGroup


class TaskGroup:
    """A context manager whose tasks have all stopped running when its block is left.

    Create one with `create_task_group`. The first failure cancels the queued tasks and interrupts the
    running ones, as do an exception in the block, an interrupt of the enclosing task and the timeout.

    Raises:
        ExceptionGroup: On exit, with the exceptions of the tasks and of the block.
        TimeoutError: On exit, if the timeout expired and nothing failed.
        RejectedExecutionError: On exit, if a shutdown cancelled one of the tasks and nothing failed.
    """

    def __init__(self, pool: Any, options: TaskOptions, timeout: Seconds | None) -> None:
        self._timeout = _validation.parse_timeout(timeout)
        self._pool = pool
        self._core: PoolCore = pool._core
        self._view_options = options
        self._options: TaskOptions | None = None  # set inside the block; it references this group
        self._task_set = TaskSet()
        self._errors: dict[int, BaseException] = {}  # by id, because two parties may deliver the same one
        self._cleanup = ExitStack()
        self._deadline: float | None = None
        self._is_entered = self._is_cancelled = self._has_timed_out = self._was_cancelled_by_shutdown = False
        self._is_worker_waiting = False

    def __enter__(self) -> TaskGroup:
        if self._is_entered:
            raise RuntimeError("a task group can be entered only once; call create_task_group() again")
        self._is_entered = True
        deadline, worker = compute_deadline(self._timeout), get_current_worker()
        self._deadline = min_timeout(deadline, get_current_deadline())
        with ExitStack() as cleanup:
            if deadline is not None:
                timer = get_timer(self._core)
                cleanup.callback(timer.cancel, timer.schedule(deadline, self._expire))
            if worker is not None and not worker.interrupt_deferral_depth:
                cleanup.enter_context(InterruptHandler(self.cancel, causes_errors=False))
            self._cleanup = cleanup.pop_all()
        self._options = self._view_options.with_group(self, self._task_set)
        return self

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run `fn(*args, **kwargs)` as a task of this group, and return its future.

        If the pool is full this waits for capacity, or on one of the pool's workers runs the task there.

        Raises:
            RuntimeError: The group's block is not active.
            RejectedExecutionError: The group is cancelled, or the pool is shut down.
        """
        options = self._options
        if options is None:
            stage = "after" if self._is_entered else "before"
            raise RuntimeError(f"a task group accepts tasks only inside its `with` block, not {stage} it")
        task: Future[T] = create_task(Future, self._pool, fn, args, kwargs)
        try:
            apply_options(options, task)
            # `cancel` sets the flag and then reads the task set (group_tasks_stop_before_exit).
            if self._is_cancelled:
                raise self._create_cancelled_error()
            if (rejection := task._admit()) is not None:
                task._set_rejection(rejection)
                self._admit_rejected_task(task)
        except BaseException:
            cancel_internal_task(task)
            raise
        return task

    def _create_cancelled_error(self) -> RejectedExecutionError:
        error = _GroupCancelledError("task rejected: its task group was cancelled", Reason.SHUT_DOWN)
        error.group = self
        return error

    def _admit_rejected_task(self, task: Task) -> None:
        core: PoolCore = self._pool._core
        if task._get_rejection() is FULL:
            if would_wait_for_itself(core):
                run_on_submitter(core, task)
                return
            offer_task(core, task, None)
        if (rejection := task._get_rejection()) is not None and not task.done():
            raise create_submit_error(core, rejection)

    def cancel(self) -> None:
        """Cancel the queued tasks and interrupt the running ones. The block then exits without an error."""
        call_with_retry_on_interrupt(self._cancel_tasks)

    def _cancel_tasks(self) -> None:
        self._is_cancelled = True
        # All are cancelled first, or a worker freed by an interrupt would start the next one.
        self._task_set.cancel_pending(TaskClaim(CANCELLED, self._core.cancelled))
        for task in dict(self._task_set.tasks):
            if task._is_in_callable():
                task._interrupt()

    def _expire(self) -> DeferredCallback:
        self._has_timed_out = self._is_cancelled = True
        return self.cancel

    def _on_task_admitted(self) -> None:
        if self._is_worker_waiting:
            wake_all(self._task_set.waiters)

    def _on_task_outcome(self, task: Task) -> None:
        """Idempotent. Called before the task leaves the task set."""
        if task.cancelled():
            if not task._is_cancelled_by_shutdown():
                return
            self._was_cancelled_by_shutdown = True
        elif (error := task._exception) is None:
            return
        else:
            task._mark_retrieved()
            is_interruption = task._is_caused_by_interrupt(error) and not isinstance(error, TaskTimeoutError)
            if self._is_cancelled and (is_interruption or self._is_caused_by_cancellation(error)):
                return
            self._errors.setdefault(id(error), error)
        if not self._is_cancelled:
            self.cancel()

    def _is_caused_by_cancellation(self, error: BaseException) -> bool:
        """Whether this group's cancellation raises such an error in code that submits or awaits its tasks."""
        if isinstance(error, _GroupCancelledError):
            return error.group is self
        return isinstance(error, Interrupted | cf.CancelledError)

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        """Wait until every task has stopped. A second Ctrl-C abandons the wait."""
        try:
            is_caused_by_cancellation = (
                error is not None and self._is_cancelled and self._is_caused_by_cancellation(error)
            )
            if error is not None:
                self.cancel()
            self._wait_for_tasks()
        except BaseException:
            self.cancel()
            if not isinstance(error, KeyboardInterrupt):
                self._wait_for_tasks()
            raise
        finally:
            self._options = None
            has_timed_out = self._has_timed_out
            self._cleanup.close()
        errors, self._errors = self._errors, {}
        if (
            error is not None
            and not is_caused_by_cancellation
            and not (isinstance(error, Interrupted) and not isinstance(error, Exception))
        ):
            errors.setdefault(id(error), error)
        try:
            self._raise_outcome(list(errors.values()), has_timed_out)
        finally:
            errors.clear()  # their tracebacks hold this frame
        return isinstance(error, _GroupCancelledError) and is_caused_by_cancellation

    def _wait_for_tasks(self) -> None:
        self._is_worker_waiting = self._core.is_own_worker()
        self._task_set.wait_until_empty(self._core, helps_eagerly=True)
        self._task_set.is_closed = True
        self._task_set.wait_until_empty(self._core, helps_eagerly=True)  # for a racing `submit` from outside

    def _raise_outcome(self, errors: list[BaseException], has_timed_out: bool) -> None:
        for error in errors:
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise error
        if errors:
            if all(isinstance(error, Interrupted) for error in errors):
                raise_if_interrupted()  # `shutdown_now` reached the tasks before it cancelled this group
            raise BaseExceptionGroup("unhandled errors in a task group", errors) from None
        if self._core.forked:
            raise cf.BrokenExecutor(
                "this task group belongs to the parent process; create another in the forked child"
            )
        if self._is_cancelled:
            raise_if_interrupted()
        if self._was_cancelled_by_shutdown:
            raise SHUT_DOWN.create_error(self._core.describe(), "the shutdown cancelled a task of this group")
        if has_timed_out:
            raise TaskTimeoutError(f"the task group did not finish within timeout={self._timeout:g} s")
