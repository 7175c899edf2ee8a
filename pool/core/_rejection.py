"""Submitting a task, applying the rejection policy, and the operations that a policy may call."""

from __future__ import annotations

from typing import Any, TypeVar

from ..base import _registry
from ..base._errors import (
    FULL,
    SHUT_DOWN,
    Reason,
    RejectedExecutionError,
    Rejection,
    is_signal_error,
    report_uncaught_exception,
)
from ..base._parking import wait_until
from ..base._platform import call_recovery, get_ident
from ..task._claim import CANCELLED, FAILED, TaskClaim, complete_task, complete_tasks
from ..task._future import Future, Task
from ._capacity_waiters import create_self_wait_error, try_admit_as_waiter, would_wait_for_itself
from ._ctl import RUNNING
from ._pool_core import PoolCore
from ._reentrancy import calls_rejection_policy

TaskT = TypeVar("TaskT", bound=Task)


def submit_task(core: PoolCore, task: TaskT) -> TaskT:
    """Admit the task, or apply the rejection policy."""
    if (rejection := task._admit()) is not None:
        try:
            reject_task(core, task, rejection)
        finally:
            del rejection  # its cause's traceback holds this frame
    return task


@calls_rejection_policy
def reject_task(core: PoolCore, task: Task, rejection: Rejection) -> None:
    task._set_rejection(rejection)
    has_called_policy = False
    try:
        _raise_if_unusable(core)
        has_called_policy = True
        core.settings.rejection_policy(task, _get_pool(core, task))
        if task._get_rejection() is not None and not task._is_taken_over:
            drop_task(core, task, create_policy_error(core, task))
    except BaseException as error:
        # Not `error` itself, whose traceback holds the task.
        drop_task(
            core, task, RejectedExecutionError("the call that submitted this task raised", rejection.reason)
        )
        claim = task._claim
        is_rejected = (
            claim is not None
            and (claim.error is not None or task.cancelled())
            and not (claim.keeps_callable or claim.is_accepted)
        )
        # A task that ran, or that a shutdown or its timeout claimed first, counts as accepted,
        # so its call must not raise (rejected_task_never_runs).
        if is_rejected or not isinstance(error, Exception) or is_signal_error(error):
            raise
        if has_called_policy and not isinstance(error, RejectedExecutionError):
            report_uncaught_exception(error)
    finally:
        del rejection  # its cause's traceback holds this frame's caller


def _get_pool(core: PoolCore, task: Task) -> Any:
    # The garbage collector clears `core.pool` before it runs finalizers, which can still submit to the pool.
    pool = core.pool()
    return task._pool if pool is None else pool


def _raise_if_unusable(core: PoolCore) -> None:
    if core.initializer_error is not None:
        raise core.create_broken_error()
    if _registry.is_exiting:
        raise RuntimeError("cannot schedule new futures after interpreter shutdown")


def create_submit_error(core: PoolCore, rejection: Rejection) -> BaseException:
    """The exception that `submit` would raise for `rejection` under `AbortPolicy`."""
    try:
        _raise_if_unusable(core)
    except RuntimeError as error:
        return error.with_traceback(None)
    return rejection.create_error(core.describe())


def create_policy_error(core: PoolCore, task: Task) -> RejectedExecutionError:
    rejection = (task._get_rejection() or FULL) if core.get_run_state() == RUNNING else SHUT_DOWN
    return rejection.create_error(core.describe())


def drop_task(core: PoolCore, task: Task, error: BaseException) -> None:
    """Fail a task that has not started, and count it as rejected."""
    complete_tasks([(task, TaskClaim(FAILED, core.rejected, error))])


def offer_task(core: PoolCore, task: Task, timeout: float | None) -> bool:
    """Admit a rejected task again, waiting up to `timeout` for capacity. Return whether it was accepted."""
    if isinstance(task, Future) and task._core is not None and task._core.forked:
        return False
    if not isinstance(task, Future) or task._core is not core:
        raise ValueError(f"only a task that this pool has rejected can be offered to it, not {task!r}")
    is_accepted = False

    def try_offer() -> bool:
        """Return whether the outcome is final."""
        nonlocal is_accepted
        if task._is_claimed_externally():
            return True
        was_accepted_earlier = False
        try:
            if task._take_rejection() is None:
                if task._is_claimed_externally():
                    return True
                was_accepted_earlier = True
                raise ValueError(f"{task!r} has been accepted, so it cannot be offered again")
            rejection = try_admit_as_waiter(core, get_ident(), task)
            if rejection is not None:
                task._set_rejection(rejection)
        except BaseException as error:
            if not was_accepted_earlier:
                call_recovery(error, task.cancel)  # it may be neither admitted nor rejected
            raise
        is_accepted = rejection is None
        if is_accepted and task._claim is not None:
            core.remove_from_queue(task)  # cancelled during admission
        elif is_accepted and core.nested_waits.by_worker:
            core.nested_waits.wake_if_starved()  # its future may be awaited already
        return rejection is None or rejection.reason is not Reason.FULL

    if timeout == 0:
        try_offer()
    elif would_wait_for_itself(core, task):
        if not try_offer():
            raise create_self_wait_error(core)
    else:
        wait_until(try_offer, core.queue.not_full_waiters, timeout)
    return is_accepted


def discard_oldest_task(core: PoolCore) -> bool:
    task = core.queue.peek_oldest() or next(iter(dict(core.queue.reserved)), None)
    if task is not None:
        drop_task(core, task, FULL.create_error(core.describe(), "it was dropped in favour of a newer task"))
    return task is not None


def remove_task(core: PoolCore, task: Task) -> bool:
    if not isinstance(task, Future):
        raise TypeError(f"task must be a future from this pool, not {task!r}")
    claim = TaskClaim(CANCELLED, core.cancelled, keeps_callable=True)
    if task._core is core:
        complete_task(task, claim)
    return task._claim is claim
