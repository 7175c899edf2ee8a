"""A task and its future, which are one object: its fields, its transitions and its extension points.

An uncontended worker only writes `_task_state`. Every other party (cancelling, rejecting, waiting,
adding a callback) first sets `_needs_slow_path`, and keeps its data in the instance dictionary, which
an ordinary task never allocates. Each side writes its own field and then reads the other's, so at
least one sees both. When both want the task, `setdefault` selects a single `TaskClaim`.

Outside this module only the worker loop, which is inlined for speed, writes the state.
"""

from __future__ import annotations

import concurrent.futures as cf
import logging
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

from ..base import _validation
from ..base._descriptors import shadowable_property
from ..base._errors import (
    DeadlockError,
    Interrupted,
    Rejection,
    TaskInterruptedError,
    call_with_retry_on_interrupt,
    is_signal_error,
    must_propagate,
    report_uncaught_exception,
)
from ..base._parking import WaitQueue, wake_all
from ..base._platform import (
    DICT_RACES,
    get_current_worker,
    get_ident,
    monotonic,
    new_with_dict,
    raised_by_handler,
)
from . import _stdlib_adapter
from ._claim import (
    CANCELLED,
    FAILED,
    FINISHING,
    PENDING,
    RUNNING,
    SUCCEEDED,
    WORKER_CLAIM,
    TaskClaim,
    complete_task,
    complete_tasks,
    finish_completion,
)
from ._error_log import ErrorLog, get_callable_name
from ._protocols import BoundCall, TaskOwner, TaskSupervisor, WrappedCall
from ._submit_patches import ORIGINAL_SUBMIT, ORIGINAL_SUBMIT_CODE, StandardExecutor, apply_submit_patches
from ._waiting import wait_for_tasks

T = TypeVar("T")
FutureT = TypeVar("FutureT", bound="Future[Any]")

STANDARD_LOGGER = logging.getLogger("concurrent.futures")

_allocate_task = object.__new__


class Future(cf.Future[T]):
    """A `concurrent.futures.Future` that is also the task that policies, hooks and queues receive."""

    __slots__ = (
        "_args",
        "_context",
        "_core",
        "_fn",
        "_kwargs",
        "_needs_slow_path",
        "_pool",
        "_result",
        "_task_state",
    )

    _fn: Any
    _args: Any
    _kwargs: dict[str, Any] | None
    _task_state: int
    _needs_slow_path: bool
    _result: Any
    _context: Context | None
    _core: TaskOwner | None
    _pool: Any  # the executor, which an unfinished task keeps alive

    priority: float = 0
    """The `priority` given to `submit_prioritized`."""
    delay: float = 0.0
    """The `delay` given to `submit_delayed`, in seconds."""

    # Write-once. `__dict__.setdefault` is the compare-and-set, and a test checks that its keys are declared.
    _claim: TaskClaim | None = None
    _callbacks: dict[object, Callable[[Any], object]] | None = None
    _wait_queue: WaitQueue | None = None
    _error_log: ErrorLog | None = None
    _external_claim: TaskClaim
    _external_runner: object
    _external_outcome: list[object]
    _standard_waiters: dict[Any, None] | None = None

    _exception: BaseException | None = None  # write-once while the task runs: `run_timeout` may publish it
    _is_interrupted = False
    _has_run_interrupt_handler = False
    _is_taken_over = False
    _has_failed_on_worker = False  # `run_timeout` replaced WORKER_CLAIM, but the worker still owns the task
    _has_returned = False  # lets `after_execute` read the outcome
    _rejections: list[Rejection] | None = None  # has one item while a rejection policy holds the task
    _submitted_at: float | None = None
    _started_at: float | None = None
    _supervisor: TaskSupervisor | None = None

    _has_completion_hooks = False  # whether `_on_stop` and `_wake_waiters` must always be called
    _reports_errors = False  # whether the exception goes to `threading.excepthook`

    if not TYPE_CHECKING and DICT_RACES:
        __new__ = staticmethod(new_with_dict)

    def __init__(self) -> None:
        """Create a pending future that belongs to no pool."""
        self._fn = self._args = self._kwargs = self._core = self._pool = self._context = None
        self._task_state = PENDING
        self._needs_slow_path = False

    # Extension points

    def _on_stop(self) -> None:
        """The callable has returned or will never run. Idempotent, and may run users' code.

        A worker calls this before it publishes the outcome, while it still counts as busy.
        """
        if (supervisor := self._supervisor) is not None:
            supervisor.on_stop()

    def _wake_waiters(self) -> None:
        """The outcome is published. Idempotent, and must neither block nor run users' code."""
        if (wait_queue := self._wait_queue) is not None:
            wake_all(wait_queue)
        if self._standard_waiters:
            _stdlib_adapter.notify_waiters(self)
        if (supervisor := self._supervisor) is not None:
            supervisor.on_done()

    def _leave_queue(self) -> None:
        """The task was claimed by a party other than a worker."""
        if self._core is not None:
            self._core.remove_from_queue(self)

    def _get_call(self) -> tuple[Any, tuple[Any, ...]]:
        """The callable and positional arguments, as the user gave them."""
        fn = self._fn
        while isinstance(fn, WrappedCall):
            fn = fn.original
        return fn, self._args or ()

    def _get_public_future(self) -> Task | None:
        """The future that represents this task in the list from `shutdown_now`."""
        return self

    def _get_ready_time(self) -> float | None:
        """When the task could first have started, if that was recorded."""
        return None if self._submitted_at is None else self._submitted_at + self.delay

    def _get_remaining_delay(self) -> float:
        return max(0.0, (self._get_ready_time() or 0.0) - monotonic()) if self.delay else 0.0

    def _mark_delay_elapsed(self) -> None:
        """Keep a delay queue from applying the delay again."""
        self._submitted_at, self.delay = self._get_ready_time(), 0.0

    # The task

    @shadowable_property
    def fn(self) -> Callable[..., T] | None:
        """The callable. None once the task is done, unless `shutdown_now` or `remove` took it."""
        return self._get_call()[0]  # type: ignore[no-any-return]

    @shadowable_property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments, kept as long as `fn`."""
        return self._get_call()[1]

    @shadowable_property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments, kept as long as `fn`."""
        return self._kwargs or {}

    def run(self) -> bool:
        """Run the task on this thread, without hooks. Return False if it had already started or ended.

        The task's exception is stored in the future. Ctrl-C, or a signal handler's, is also raised.
        """
        if (supervisor := self._supervisor) is not None and not supervisor.acquire_permit():
            return False
        claim = TaskClaim(RUNNING, None if self._core is None else self._core.rejected)
        claim.thread_id = get_ident()
        try:
            if not self._try_claim(claim):
                return False
            self._leave_queue()
            # Kept as long as the future, because Python 3.12 links the frame to whoever closes it.
            self._runner = self._run_in_detached_frame()
            claim.task_state = next(self._runner)
            finish_completion([(self, claim)])
        except BaseException as error:
            if self._claim is claim and claim.task_state == RUNNING:
                self.__dict__.setdefault("_exception", error)
                claim.task_state = FAILED
            finish_completion([(self, claim)])
            raise
        if self._exception is not None and is_signal_error(self._exception):
            self._mark_retrieved()
            raise self._exception
        self._report_exception()
        return True

    def _run_in_detached_frame(self) -> Iterator[int]:
        # A generator's frame drops its link to the caller. Otherwise the stored traceback would hold
        # every frame of the submitter, and with them this future, in a cycle.
        try:
            self._result = self._call()
        except BaseException as error:
            self._store_exception(error)
        outcome = self._get_outcome()
        del self
        yield outcome

    def take_over(self) -> None:
        """In a rejection policy: keep the task pending, to `run`, `cancel` or offer it later."""
        self._is_taken_over = True

    def _call(self) -> Any:
        try:
            if (context := self._context) is None:
                return self._fn(*self._args, **(self._kwargs or {}))
            self._context = None
            return context.run(self._fn, *self._args, **(self._kwargs or {}))
        finally:
            del self  # the traceback holds this frame

    def _call_and_store_outcome(self) -> Any:
        """Call the task. Afterwards `result()` returns on this thread, before the outcome is published."""
        try:
            kwargs = self._kwargs
            self._result = self._fn(*self._args) if kwargs is None else self._fn(*self._args, **kwargs)
            return self._result
        except BaseException as error:
            if self._store_exception(error) is error:
                raise
            raise self._exception from None  # type: ignore[misc]
        finally:
            self._has_returned = True
            del self, kwargs

    def _supervise(self, supervisor: TaskSupervisor, wraps_call: bool) -> Any:
        """Return the task's callable. With `wraps_call`, `supervisor` is called instead of it."""
        fn = self._fn
        if wraps_call:
            self._fn = supervisor
        self._supervisor = supervisor
        self._has_completion_hooks = self._needs_slow_path = True
        return fn

    def _admit(self) -> Rejection | None:
        assert self._core is not None
        if (supervisor := self._supervisor) is not None:
            return supervisor.admit_task()
        # A view or a group may have cancelled the task already, which detaches its supervisor.
        return self._core.admit_task(self) if self._claim is None else None

    def _set_rejection(self, rejection: Rejection) -> None:
        self._rejections = [rejection]

    def _get_rejection(self) -> Rejection | None:
        return next(iter(self._rejections or ()), None)

    def _take_rejection(self) -> Rejection | None:
        """Take the right to offer the task, so that it cannot be admitted twice (ends_once)."""
        try:
            return (self._rejections or []).pop()
        except IndexError as error:
            if raised_by_handler(error):
                raise
            return None

    # Transitions

    def _try_claim(self, claim: TaskClaim) -> bool:
        self._needs_slow_path = True
        # A worker that started before it could see the flag does not claim for itself (ends_once).
        proposed = claim if self._task_state == PENDING else WORKER_CLAIM
        if self._standard_waiters is not None:  # first, in case a signal handler waits right after the claim
            _stdlib_adapter.note_claim(self)
        winner = self.__dict__.setdefault("_claim", proposed)
        if self._standard_waiters is not None:
            _stdlib_adapter.note_claim(self)
        return winner is claim

    def _is_claimed_externally(self) -> bool:
        return self._claim is not None and self._claim is not WORKER_CLAIM

    def _is_unstarted(self) -> bool:
        return self._task_state == PENDING and self._claim is None

    def _is_in_callable(self) -> bool:
        claim = self._claim
        return self._task_state == RUNNING or (claim is not None and claim.thread_id is not None)

    def _is_cancelled_by_shutdown(self) -> bool:
        claim = self._claim
        return claim is not None and claim.task_state == CANCELLED and claim.is_accepted

    def _release(self, claim: TaskClaim) -> bool:
        """If `claim` succeeded: count the task, drop its references and return True."""
        if self._claim is not claim:
            return False
        # `_pool` marks the task as uncounted, since the completion may be repeated (stats_match_state).
        # No signal handler can run between clearing it and the increment.
        pool = self._pool  # keeps the pool's finalizer from running at the assignment
        if pool is not None and claim.counter is not None:
            self._pool = None
            next(claim.counter)
        if claim.logs_error and claim.error is not None and self._fn is not None:
            self._log_unless_retrieved(claim.error)
        self._pool = pool = None
        if self._rejections is not None or self._context is not None:
            self._rejections = self._context = None
        if not claim.keeps_callable:
            self._fn = self._args = self._kwargs = None
        return True

    def _try_release_unobserved(self, claim: TaskClaim) -> bool:
        """`_release`, if the task has no waiter, callback or extension. A later one will see the claim."""
        # Each is tested once: a wait queue that empties afterwards must not hide the callbacks.
        if self._has_completion_hooks or self._wait_queue or self._standard_waiters or self._callbacks:
            return False
        return self._release(claim)

    def _store_exception(self, error: BaseException) -> BaseException:
        """Record `error` unless the task has already failed, and return the future's exception."""
        if isinstance(error, Interrupted) and not isinstance(error, Exception):
            # It must not be mistaken for an interrupt of the thread that retrieves it.
            error = TaskInterruptedError(*error.args).with_traceback(error.__traceback__)
        stored_error: BaseException = self.__dict__.setdefault("_exception", error)
        if stored_error is not error and must_propagate(error):
            raise error
        self._log_unless_retrieved(stored_error)
        return stored_error

    def _fail_while_running(self, error: BaseException) -> None:
        """Publish `error`, or an earlier exception, now. The running callable must then raise."""
        self._has_failed_on_worker = self._claim is WORKER_CLAIM
        error = self._store_exception(error)
        if self._claim is WORKER_CLAIM:
            self._claim = TaskClaim(FAILED, None, error)
        elif self._claim is not None:
            self._claim.task_state = FAILED
        self._wake_waiters()

    def _abort_on_worker(self, error: BaseException) -> bool:
        """Complete the task of a worker whose loop raised `error`. Return False if another party owns it."""
        # From FINISHING on, the task is this worker's. Its waiters must be woken even if a timeout or
        # `add_done_callback` has already published the outcome (waiters_wake).
        if self._task_state < FINISHING:
            if self._try_claim(WORKER_CLAIM):
                self.__dict__.setdefault("_exception", error)
            elif not self._has_failed_on_worker:
                return False
        self._fn = self._args = self._kwargs = self._pool = None
        self._task_state = self._get_outcome()
        self._wake_waiters()
        self._on_stop()
        self._run_callbacks()
        return True

    def _get_visible_state(self) -> int:
        """The state as callers see it."""
        state = self._task_state
        if state >= SUCCEEDED:
            return state
        if self._needs_slow_path:
            if state == RUNNING and self._claim is None:
                self._try_claim(WORKER_CLAIM)  # once seen running, it must not be cancelled
            claim = self._claim
            if claim is not None and claim is not WORKER_CLAIM:
                if claim.error is not None:
                    self._exception = claim.error
                state = claim.task_state
                if self._standard_waiters is not None:  # the claiming thread may not have done so yet
                    _stdlib_adapter.note_claim(self)
        if state < SUCCEEDED and self._core is not None and self._core.forked:
            if state != FINISHING:
                self._exception = cf.BrokenExecutor(
                    "this task belongs to the parent process; submit it again in the forked child"
                )
            state = self._task_state = self._get_outcome()
        return state

    def _get_outcome(self) -> int:
        return SUCCEEDED if self._exception is None else FAILED

    def _create_counted_claim(self, state: int) -> TaskClaim:
        return TaskClaim(state, None if self._core is None else self._core.cancelled)

    def cancel(self) -> bool:
        """Cancel the task and free its queue slot. Return False if it is running or has finished."""
        if self._get_visible_state() == PENDING:
            claim = self._create_counted_claim(CANCELLED)
            complete_task(self, claim)
            if self._claim is claim:
                return True
        return self._get_visible_state() == CANCELLED

    def interrupt(self) -> bool:
        """Interrupt the task: `interrupted()` becomes true in it, and its waits raise `Interrupted`.

        A task that has not started yet starts interrupted. Return False if it is already done.
        """
        if self.done():
            return False
        call_with_retry_on_interrupt(self._interrupt)
        return True

    def _mark_interrupted(self) -> None:
        self._is_interrupted = True

    def _is_caused_by_interrupt(self, error: BaseException) -> bool:
        # A `call_on_interrupt` callback unblocks the task by making its I/O fail.
        return isinstance(error, Interrupted) or self._has_run_interrupt_handler

    def _interrupt(self) -> None:
        self._mark_interrupted()
        if self._core is not None:
            self._core.deliver_interrupt(self)

    # Unretrieved exceptions

    def _get_error_log(self) -> ErrorLog:
        return self._error_log or self.__dict__.setdefault("_error_log", ErrorLog())

    def _log_unless_retrieved(self, error: BaseException) -> None:
        if not (self._reports_errors or isinstance(error, Interrupted | cf.CancelledError)):
            self._get_error_log().record(error, self._get_call()[0])

    def _report_exception(self) -> None:
        if self._reports_errors and self._get_visible_state() != CANCELLED and self._exception is not None:
            report_uncaught_exception(self._exception)

    def _mark_retrieved(self) -> None:
        """Suppress logging of the task's exception, present or future."""
        self._get_error_log().is_retrieved = True

    # Observing

    def cancelled(self) -> bool:
        """Return whether the task was cancelled."""
        return self._get_visible_state() == CANCELLED

    def running(self) -> bool:
        """Return whether the task has started and is not done."""
        return RUNNING <= self._get_visible_state() <= FINISHING

    def done(self) -> bool:
        """Return whether the task has finished or was cancelled."""
        return self._task_state >= SUCCEEDED or self._get_visible_state() >= SUCCEEDED

    def result(self, timeout: _validation.Seconds | None = None) -> T:
        """Wait up to `timeout` for the task, then return its value or raise its exception.

        Raises `TimeoutError`, `CancelledError`, and inside a task `Interrupted` or `DeadlockError`.
        """
        if self._task_state == SUCCEEDED or self._wait(timeout) == SUCCEEDED:
            return self._result  # type: ignore[no-any-return]
        try:
            self._mark_retrieved()
            raise self._exception  # type: ignore[misc]
        finally:
            del self  # the traceback holds this frame

    def exception(self, timeout: _validation.Seconds | None = None) -> BaseException | None:
        """Wait like `result`, then return the task's exception, or None."""
        if self._task_state < SUCCEEDED:
            self._wait(timeout)
        if self._exception is not None:
            self._mark_retrieved()
        return self._exception

    def _wait(self, timeout: _validation.Seconds | None, later_tasks: tuple[Task, ...] = ()) -> int:
        """Wait for the outcome without retrieving it. The caller will await `later_tasks` next."""
        seconds = None if timeout is None else _validation.parse_timeout(timeout)
        if self._task_state < SUCCEEDED:
            if (self._task_state != PENDING or self._needs_slow_path) and self._runs_on_this_thread():
                # `add_done_callback` on another thread may have published the outcome since that test.
                if self._has_returned or self._task_state >= FINISHING:
                    return self._get_outcome()
                if seconds != 0:
                    raise DeadlockError(
                        f"task {describe_task(self)} cannot wait for its own result; use add_done_callback"
                    )
            if seconds == 0:
                is_done = self.done()
            else:
                self._needs_slow_path = True
                wait_queue = self.__dict__.setdefault("_wait_queue", {})
                is_done = wait_for_tasks(self.done, wait_queue, seconds, (self,), later_tasks=later_tasks)
            if not is_done:
                raise cf.TimeoutError(f"the task did not finish within {seconds:g} s")
        state = self._get_visible_state()
        if state == CANCELLED:
            raise cf.CancelledError
        return state

    def _runs_on_this_thread(self) -> bool:
        worker, claim = get_current_worker(), self._claim
        if worker is not None and worker.task is self:
            return bool(self.running())
        return claim is not None and claim.thread_id == get_ident() and not self.done()

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:  # type: ignore[override,unused-ignore]
        """Call `fn(future)` when the task is done, or now if it already is. Its exception is logged."""
        if self._task_state < SUCCEEDED:
            key = object()
            self._needs_slow_path = True
            callbacks = self.__dict__.setdefault("_callbacks", {})
            callbacks[key] = fn
            state = self._get_visible_state()
            # The completing thread may have read the callbacks already (callbacks_run_once).
            if state < FINISHING or callbacks.pop(key, None) is None:
                return
            if state == FINISHING:
                self._task_state = self._get_outcome()
        self._invoke_callback(fn)

    def _invoke_callback(self, callback: Callable[[Any], object]) -> None:
        try:
            callback(self)
        except BaseException as error:
            if must_propagate(error):
                raise
            STANDARD_LOGGER.exception("exception calling callback for %r", self)

    def _run_callbacks(self) -> None:
        callbacks = self._callbacks
        if callbacks is not None:
            for key in list(callbacks):
                if (callback := callbacks.pop(key, None)) is not None:
                    self._invoke_callback(callback)

    def __repr__(self) -> str:
        state = self._get_visible_state()
        text = ("pending", "running", "running", "finished", "finished", "cancelled")[state]
        if state == SUCCEEDED:
            text += f" returned {type(self._result).__name__}"
        elif state == FAILED:
            text += f" raised {type(self._exception).__name__}"
        return f"<{type(self).__name__} at {id(self):#x} state={text}>"

    # The methods that the standard library reserves for executors

    def set_running_or_notify_cancel(self) -> bool:
        """Take the task from its pool, to finish it with `set_result` or `set_exception`.

        Return False if it was cancelled. Raises `RuntimeError` if it has started.
        """
        # The claim is shared with `set_result`, so a second compare-and-set selects one caller.
        token = object()
        if (
            self._try_claim(self._get_external_claim())
            and self.__dict__.setdefault("_external_runner", token) is token
        ):
            self._leave_queue()
        elif not self.cancelled():
            raise RuntimeError(f"only a pending future can be set running, not {self!r}")
        return not self.cancelled()

    def set_result(self, result: T) -> None:
        """Complete the future with `result`. Raises `InvalidStateError` if the task has started or ended."""
        self._set_outcome(result, None)

    def set_exception(self, exception: BaseException | None) -> None:
        """Fail the future with `exception`. Raises `InvalidStateError` if the task has started or ended."""
        self._set_outcome(None, exception)

    def _get_external_claim(self) -> TaskClaim:
        claim = self._create_counted_claim(RUNNING)
        return self.__dict__.setdefault("_external_claim", claim)  # type: ignore[no-any-return]

    def _set_outcome(self, result: object, error: BaseException | None) -> None:
        claim, outcome = self._get_external_claim(), [result, error]

        def try_store() -> bool:
            if (
                not self._try_claim(claim)
                or self.__dict__.setdefault("_external_outcome", outcome) is not outcome
            ):
                return False
            self.__dict__.setdefault("_external_runner", outcome)
            self._result, self._exception = result, error
            claim.task_state = self._get_outcome()
            finish_completion([(self, claim)])
            return True

        if not call_with_retry_on_interrupt(try_store):
            raise cf.InvalidStateError(f"the outcome of {self!r} is already decided")

    def _get_snapshot(self) -> tuple[bool, bool, object, BaseException | None]:
        """(done, cancelled, result, exception), which asyncio reads from Python 3.15 on."""
        state = self._get_visible_state()
        if state == FAILED:
            return True, False, None, self.exception()
        return state >= SUCCEEDED, state == CANCELLED, self._result if state == SUCCEEDED else None, None

    _state: Any = _stdlib_adapter.StateDescriptor()
    _condition: Any = _stdlib_adapter.NO_OP
    _waiters: Any = _stdlib_adapter.WaitersDescriptor()


Task = Future[Any]


class DetachedTask(Task):
    """A task from `execute`. No caller holds its future, so its exception is reported."""

    __slots__ = ()
    _reports_errors = True


def create_task(
    cls: type[FutureT],
    pool: Any,
    fn: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    has_completion_hooks: bool = False,
) -> FutureT:
    """Create a pending task of `pool`. The last argument repeats the class's flag, for speed."""
    if not callable(fn):
        _validation.validate_callable("a task", fn)
    task = _allocate_task(cls)
    if DICT_RACES:
        task.__dict__  # noqa: B018
    core = task._core = pool._core
    task._pool = pool
    task._fn = fn
    task._args = args
    task._kwargs = kwargs or None
    task._context = None
    task._task_state = PENDING
    task._needs_slow_path = has_completion_hooks
    if core.has_task_hooks:
        core.prepare_task(task)
    if (
        submit := StandardExecutor.submit
    ) is not ORIGINAL_SUBMIT or submit.__code__ is not ORIGINAL_SUBMIT_CODE:
        if (patched := apply_submit_patches(core.name, fn, args, kwargs or {})) is not None:
            task._fn = BoundCall(fn, patched[0])
            for callback in patched[1]:
                task.add_done_callback(callback)
    return task


def cancel_internal_task(task: Task) -> None:
    """Cancel a task that the user did not submit, without counting it in `Stats.cancelled`."""
    complete_tasks([(task, TaskClaim(CANCELLED))])


def describe_task(task: Task) -> str:
    """The name of the task's callable, quoted for an error message."""
    return repr(get_callable_name(task._get_call()[0]))
