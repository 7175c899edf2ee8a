"""Task states, and the claim that completes a task without a worker: cancelled, drained or failed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

from ..base._errors import call_with_retry_on_interrupt, report_uncaught_exception
from ..base._platform import call_recovery

# FINISHING: the outcome is stored, but is not published until its worker is available for another task.
PENDING, RUNNING, FINISHING, SUCCEEDED, FAILED, CANCELLED = range(6)


class TaskClaim:
    """Ownership of a task, installed by compare-and-set. The first claim decides how the task ends."""

    __slots__ = ("counter", "error", "is_accepted", "keeps_callable", "logs_error", "task_state", "thread_id")

    def __init__(
        self,
        task_state: int,
        counter: Iterator[int] | None = None,
        error: BaseException | None = None,
        *,
        keeps_callable: bool = False,
        is_accepted: bool = False,
        logs_error: bool = False,
    ) -> None:
        self.task_state = task_state
        self.counter = counter  # the statistic that counts the task
        self.error = error
        self.keeps_callable = keeps_callable
        self.is_accepted = is_accepted  # a `submit` still in progress must return the future, not raise
        self.logs_error = logs_error  # whether `error` is logged if it is never retrieved
        self.thread_id: int | None = None  # the thread in `Future.run`


WORKER_CLAIM = TaskClaim(RUNNING)

Claims: TypeAlias = Sequence[tuple[Any, TaskClaim]]  # futures, each with the claim to try


def complete_tasks(claims: Claims) -> None:
    """Complete each task that is still unclaimed, as its claim says."""
    call_with_retry_on_interrupt(_claim_and_finish, claims)


def _claim_and_finish(claims: Claims) -> None:
    for task, claim in claims:
        task._try_claim(claim)
    finish_completion(claims)


def complete_task(task: Any, claim: TaskClaim) -> None:
    """A faster `complete_tasks` for one task."""
    try:
        task._try_claim(claim)
        if task._try_release_unobserved(claim):
            task._leave_queue()
        else:
            finish_completion([(task, claim)])
    except BaseException as error:
        call_recovery(error, _claim_and_finish, [(task, claim)])
        raise


def complete_batch(tasks: Collection[Any], claim: TaskClaim, dequeue: Callable[[list[Any]], None]) -> None:
    """A faster `complete_tasks` for many tasks with one claim. The caller repeats it after an interrupt.

    The unobserved tasks are passed to `dequeue`. The other effects of `_leave_queue` are left to the caller.
    """
    for task in tasks:
        task._try_claim(claim)
    observed_tasks, unobserved_tasks = [], []
    for task in tasks:
        if task._try_release_unobserved(claim):
            unobserved_tasks.append(task)
        else:
            observed_tasks.append((task, claim))
    dequeue(unobserved_tasks)
    finish_completion(observed_tasks)


def finish_completion(claims: Claims) -> None:
    """Do the work that follows each successful claim. Every step is idempotent."""
    # Callbacks come last, so that one which waits finds the rest of the batch completed.
    run_completion_callbacks(publish_completion(claims))


def publish_completion(claims: Claims) -> list[Any]:
    """Dequeue the claimed tasks and wake their waiters. Return those whose claim succeeded."""
    completed_tasks = [task for task, claim in claims if task._release(claim)]
    for task, _ in claims:
        # Whoever claimed it: the owner may be the call that this signal handler suspended.
        if task._claim is not None:
            task._leave_queue()
    for task in completed_tasks:
        task._wake_waiters()
    return completed_tasks


def run_completion_callbacks(tasks: Sequence[Any]) -> None:
    for task in tasks:
        if task._has_completion_hooks:
            task._on_stop()
    first_error = None
    for task in tasks:
        while task._callbacks:
            try:
                task._run_callbacks()
            except BaseException as error:
                if first_error is not None:
                    report_uncaught_exception(error)
                first_error = first_error or error
    if first_error is not None:
        raise first_error
