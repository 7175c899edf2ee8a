"""`ThreadPoolExecutor`: signatures, docstrings and delegation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from functools import partial
from itertools import count
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

from ..base import _registry, _validation
from ..base._descriptors import shadowable_property
from ..base._errors import Interrupted, RejectedExecutionError
from ..base._platform import Thread, get_current_worker
from ..base._validation import Seconds
from ..core import _lifecycle_waits, _rejection
from ..core._atomic_state import ControlState
from ..core._ctl import SHUTDOWN, STOP, TERMINATED, TIDYING, Growth, RunState
from ..core._pool_core import PoolCore
from ..core._reentrancy import allows_reentry
from ..core._settings import PoolSettings, ThreadFactory
from ..core._stats import Stats, collect_stats
from ..features import _bulk_submit, _graceful_shutdown, _sizing
from ..features._graceful_shutdown import StopReport
from ..features._imap_consumer import imap
from ..features._latency_histogram import Timings
from ..features._limiter import Limiter
from ..features._ordered_submit import create_delayed_task, create_prioritized_task
from ..features._sizing import SizeAdvice
from ..features._task_dump import RunningTask, list_running_tasks
from ..features._task_group import TaskGroup
from ..features._task_hooks import TaskHooks
from ..features._task_options import NO_OPTIONS
from ..queues._binding import bind
from ..queues._blocking import BlockingQueue, LinkedBlockingQueue
from ..queues._protocol import TaskQueue
from ..task._future import DetachedTask, Future, Task, create_task
from ..task._submit_patches import StandardExecutor
from . import _config
from ._policies import AbortPolicy
from ._view import ExecutorView, load_asyncio_support
from ._work_queue_view import WorkQueueView

P = ParamSpec("P")
T = TypeVar("T")

_pool_numbers = count()


class ThreadPoolExecutor(StandardExecutor):
    """The JDK's thread pool, and a drop-in for `concurrent.futures.ThreadPoolExecutor`.

    The first four arguments are the standard library's. Durations are seconds or a `timedelta`.

    Args:
        core_workers: How many workers stay when idle. By default, `max_workers`.
        keep_alive: How long any other worker stays idle before it retires.
        allow_core_timeout: Whether core workers retire after `keep_alive` too.
        queue: Holds the waiting tasks. By default, an unbounded FIFO.
        growth: By default `Growth.QUEUE_FIRST` if `queue` is given, else `Growth.THREADS_FIRST`.
        rejection_policy: Called for a task that the pool cannot accept. By default, `AbortPolicy()`.
        thread_factory: Called as `thread_factory(target)` for each worker's thread.
        worker_context: Returns a context manager that a worker enters before its first task and exits
            when it stops. Tasks read its value with `get_worker_resource()`.
        propagate_context: Whether each task runs in a copy of its submitter's `contextvars` context.
        daemon: Whether the interpreter may exit without finishing the pool's tasks.

    Raises:
        TypeError, ValueError: An argument is invalid.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        core_workers: int | None = None,
        keep_alive: Seconds = 60.0,
        allow_core_timeout: bool = False,
        queue: TaskQueue | None = None,
        growth: Growth | None = None,
        rejection_policy: RejectionPolicy | None = None,
        thread_factory: ThreadFactory | None = None,
        worker_context: Callable[[], AbstractContextManager[Any]] | None = None,
        propagate_context: bool = False,
        daemon: bool = False,
    ) -> None:
        validate_callable = _validation.validate_callable
        state = _config.create_control_state(
            max_workers, core_workers, keep_alive, allow_core_timeout, growth, queue
        )
        name = self._thread_name_prefix = thread_name_prefix or f"ThreadPoolExecutor-{next(_pool_numbers)}"
        self._task_hooks = TaskHooks(
            has_overrides=getattr(self.before_execute, "__func__", None)
            is not ThreadPoolExecutor.before_execute
            or getattr(self.after_execute, "__func__", None) is not ThreadPoolExecutor.after_execute,
            propagates_context=_validation.validate_bool("propagate_context", propagate_context),
        )
        settings = PoolSettings(
            name=name,
            public_queue=LinkedBlockingQueue() if queue is None else queue,
            thread_factory=_config.DefaultThreadFactory(name)
            if thread_factory is None
            else validate_callable("thread_factory", thread_factory),
            rejection_policy=AbortPolicy()
            if rejection_policy is None
            else _config.validate_policy(rejection_policy),
            initializer=None
            if initializer is None
            else partial(validate_callable("initializer", initializer), *initargs),
            worker_context=None
            if worker_context is None
            else validate_callable("worker_context", worker_context),
            initial_context=copy_context()
            if getattr(sys.flags, "thread_inherit_context", False)
            else Context(),
            task_runner=self._task_hooks,
            daemon=_validation.validate_bool("daemon", daemon),
        )
        self._core = PoolCore(self, state, bind(settings.public_queue), settings)
        _registry.track(_registry.cores, self._core)
        if _registry.is_exiting:
            self._core.shut_down(SHUTDOWN)

    # Submitting

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run `fn(*args, **kwargs)` on a worker, and return its future.

        A task that the pool cannot accept goes to the rejection policy, which by default raises
        `RejectedExecutionError`.
        """
        task: Future[T] = create_task(Future, self, fn, args, kwargs)
        # `_rejection.submit_task`, inlined for speed.
        if (rejection := self._core.admit_task(task)) is not None:
            try:
                _rejection.reject_task(self._core, task, rejection)
            finally:
                del rejection
        return task

    def execute(self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Like `submit`, with no future. The task's exception goes to `threading.excepthook`."""
        task = create_task(DetachedTask, self, fn, args, kwargs)
        if (rejection := self._core.admit_task(task)) is not None:
            try:
                _rejection.reject_task(self._core, task, rejection)
            finally:
                del rejection

    def submit_prioritized(
        self, priority: float, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Like `submit`. A lower `priority` starts first, and that of `submit` is 0.

        Raises `TypeError` if the pool's queue does not order by priority.
        """
        return _rejection.submit_task(self._core, create_prioritized_task(self, priority, fn, args, kwargs))

    def submit_delayed(
        self, delay: Seconds, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Like `submit`, but the task does not start before `delay` has passed.

        Raises `TypeError` if the pool's queue is not a delay queue.
        """
        return _rejection.submit_task(self._core, create_delayed_task(self, delay, fn, args, kwargs))

    def submit_async(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]:
        """Like `asyncio.to_thread`, on this pool. If it is full, await capacity without blocking the loop.

        Cancelling the caller cancels the task, or interrupts it if it has started.
        """
        _validation.validate_callable("a task", fn)
        return load_asyncio_support().submit_async(self, fn, args, kwargs)  # type: ignore[no-any-return]

    @allows_reentry
    def map(  # type: ignore[override,unused-ignore]
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: Seconds | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submit `fn` for each set of arguments, and return an iterator over the results in order.

        Args:
            timeout: Counts from this call. The iterator then raises `TimeoutError`.
            chunksize: Has no effect, as in the standard thread pool.
            buffersize: How many tasks to submit ahead of the results read. By default, all.
        """
        return _bulk_submit.map_tasks(self.submit, fn, iterables, timeout, buffersize)

    @allows_reentry
    def imap(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        ordered: bool = True,
        buffersize: int | None = None,
        blocking_input: bool = False,
        return_exceptions: bool = False,
    ) -> Generator[T, None, None]:
        """Like `map`, but lazy, in flat memory, and waiting for capacity instead of being rejected.

        Closing the generator, or an exception, stops the remaining items. An exception that cannot be
        raised to the consumer goes to `threading.excepthook`.

        Args:
            ordered: If false, each result is yielded as soon as it is ready.
            buffersize: The most inputs that have been read but whose results have not been yielded.
                By default twice `max_workers`, and up to 2,048 while items take microseconds.
            blocking_input: Read the input on a separate thread, so that it cannot delay results.
            return_exceptions: Yield an item's `Exception` in place of its result, and continue.
        """
        return imap(self, fn, iterables, ordered, buffersize, blocking_input, return_exceptions)

    @allows_reentry
    def invoke_all(self, tasks: Iterable[Callable[[], T]], timeout: Seconds | None = None) -> list[Future[T]]:
        """Run each callable in `tasks`, wait for all, and return their futures in order.

        After `timeout`, queued tasks are cancelled. Running ones are interrupted and may not be done yet.
        """
        return _bulk_submit.invoke_all(self.submit, tasks, timeout)

    @allows_reentry
    def invoke_any(self, tasks: Iterable[Callable[[], T]], timeout: Seconds | None = None) -> T:
        """Return the first successful result of the callables in `tasks`, and stop the others.

        Raises the last exception if all fail, or `TimeoutError` after `timeout`.
        """
        return _bulk_submit.invoke_any(self.submit, tasks, timeout)

    def create_task_group(self, timeout: Seconds | None = None) -> TaskGroup:
        """Return a `TaskGroup`, to use in a `with` statement. `timeout` counts from entering it."""
        return TaskGroup(self, NO_OPTIONS, timeout)

    def with_options(
        self,
        *,
        run_timeout: Seconds | None = None,
        queue_timeout: Seconds | None = None,
        key: Hashable = None,
        limiter: Limiter | None = None,
    ) -> ExecutorView:
        """Return an executor that submits to this pool and applies these options to each task.

        Args:
            run_timeout: This long after the task starts, its future fails with `TaskTimeoutError` and
                it is interrupted.
            queue_timeout: If the task has not started this long after the call, it never does, and its
                future fails with `TaskTimeoutError`.
            key: Tasks with equal keys run one at a time, in order of submission.
            limiter: Limits concurrency and the rate of starts, for each key if `key` is given.

        Raises:
            TypeError, ValueError: An argument is invalid, or `limiter` is used by another pool.
        """
        return ExecutorView(self, NO_OPTIONS.derive(self, run_timeout, queue_timeout, key, limiter))

    # For rejection policies

    def rejection(self, task: Task) -> RejectedExecutionError:
        """Return the exception that says why `task` was last rejected."""
        return _rejection.create_policy_error(self._core, task)

    def offer(self, task: Task, timeout: Seconds | None = 0) -> bool:
        """Retry a rejected `task`, waiting up to `timeout` for capacity. Return whether it was accepted.

        Raises:
            RejectedExecutionError: It would have to wait on one of the pool's own workers, or in a call
                that has re-entered the pool.
            ValueError: This pool has not rejected `task`.
        """
        return _rejection.offer_task(self._core, task, _validation.parse_timeout(timeout))

    def discard_oldest(self) -> bool:
        """Fail the longest-queued task with `RejectedExecutionError`. Return False if the queue is empty."""
        return _rejection.discard_oldest_task(self._core)

    def remove(self, task: Task) -> bool:
        """Cancel `task` but keep its `fn` and arguments. Return False if it has started or ended."""
        return _rejection.remove_task(self._core, task)

    # Shutting down

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Reject new tasks.

        Args:
            wait: Whether to wait until the pool has terminated and its threads have exited.
            cancel_futures: Whether to cancel the tasks that have not started, which otherwise still run.
        """
        core = self._core
        core.shut_down(SHUTDOWN, cancel=cancel_futures)
        if wait:
            _lifecycle_waits.await_termination(core, None, interruptible=False)

    def shutdown_now(self) -> list[Task]:
        """Reject new tasks, interrupt the running ones, and cancel and return the others, in order."""
        futures = [task._get_public_future() for task in self._core.shut_down(STOP, cancel=True)]
        return [future for future in futures if future is not None]

    def await_termination(self, timeout: Seconds | None = None) -> bool:
        """Wait up to `timeout` until the pool has terminated and its threads have exited. Return whether so.

        Raises `DeadlockError` on one of the pool's own workers.
        """
        return _lifecycle_waits.await_termination(
            self._core, _validation.parse_timeout(timeout), interruptible=True
        )

    def await_termination_async(self, timeout: Seconds | None = None) -> Coroutine[Any, Any, bool]:
        """`await_termination` for a coroutine."""
        return load_asyncio_support().await_termination_async(self._core, _validation.parse_timeout(timeout))  # type: ignore[no-any-return]

    def wait_until_idle(self, timeout: Seconds | None = None) -> bool:
        """Wait up to `timeout` until no accepted task is unfinished, and return whether that happened.

        Raises `DeadlockError` on one of the pool's own workers.
        """
        return _lifecycle_waits.wait_until_idle(self._core, _validation.parse_timeout(timeout))

    def stop(self, drain: Seconds, grace: Seconds = 1.0) -> StopReport:
        """Shut down and wait up to `drain`, then call `shutdown_now` and wait up to `grace`."""
        parse = _validation.parse_delay
        return _graceful_shutdown.stop(self, parse("drain", drain), parse("grace", grace))

    def stop_async(self, drain: Seconds, grace: Seconds = 1.0) -> Coroutine[Any, Any, StopReport]:
        """`stop` for a coroutine."""
        parse = _validation.parse_delay
        return _graceful_shutdown.stop_async(self, parse("drain", drain), parse("grace", grace))

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> Literal[False]:
        """Shut down and wait. Ctrl-C or the calling task's interrupt means `shutdown_now`, and is raised."""
        try:
            # Not `TaskInterruptedError`, which is another task's outcome (foreign_interrupt_keeps_queue).
            if isinstance(error, KeyboardInterrupt | Interrupted) and not isinstance(error, Exception):
                self.shutdown_now()
            elif get_current_worker() is not None:
                self.shutdown(wait=False)
                self.await_termination()  # unlike the wait in `shutdown`, an interrupt ends this one
            self.shutdown(wait=True)
        except (KeyboardInterrupt, Interrupted):
            self.shutdown_now()
            if not isinstance(error, KeyboardInterrupt):  # a second Ctrl-C abandons the wait
                self.shutdown(wait=True)
            raise  # tasks may have been cancelled (with_block_reports_dropped_tasks)
        return False

    async def __aenter__(self: T) -> T:
        return self

    async def __aexit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Shut down and wait. A cancellation, in the block or the wait, means `shutdown_now`."""
        await load_asyncio_support().exit_async_context(self, error)

    def _shut_down_for_exit(self) -> None:
        self._core.shut_down(SHUTDOWN)
        for task in self._core.list_delayed_tasks():
            task.cancel()

    @shadowable_property
    def state(self) -> RunState:
        """The pool's lifecycle state."""
        return RunState(self._core.get_run_state())

    def is_shutdown(self) -> bool:
        """Return whether the pool has stopped accepting tasks."""
        return self._core.get_run_state() >= SHUTDOWN

    def is_terminating(self) -> bool:
        """Return whether the pool is shut down but has not yet terminated."""
        return SHUTDOWN <= self._core.get_run_state() <= TIDYING

    def is_terminated(self) -> bool:
        """Return whether the pool is shut down, with no task and no worker left."""
        return self._core.get_run_state() == TERMINATED

    # Hooks

    def before_execute(self, thread: Thread, task: Task) -> None:
        """Override: runs on the worker before each task. If it raises, the task fails with that exception."""

    def after_execute(self, task: Task, error: BaseException | None) -> None:
        """Override: runs on the worker after each task, before other threads see its outcome."""

    def terminated(self) -> None:
        """Override: runs once, after the last worker has stopped and before the pool is TERMINATED."""

    # Settings

    def _update_config(self, change: Callable[[ControlState], ControlState]) -> None:
        self._core.update_config(change)

    def resize(self, *, core_workers: int | None = None, max_workers: int | None = None) -> None:
        """Change either size, or both atomically. Surplus workers retire after their current tasks.

        Raises `ValueError`, and changes nothing, if `core_workers` would exceed `max_workers`.
        """
        self._update_config(lambda state: _config.with_sizes(state, core_workers, max_workers))

    def prestart_core_worker(self) -> bool:
        """Start one idle worker if the pool is below its core size. Return whether it did."""
        return self._core.prestart_worker()

    def prestart_core_workers(self) -> int:
        """Start idle workers up to the core size. Return how many."""
        attempts = range(self._core.control.read().core)
        return sum(1 for _ in zip(attempts, iter(self._core.prestart_worker, False), strict=False))

    @shadowable_property
    def core_workers(self) -> int:
        """How many workers stay when idle. It follows `max_workers` until it is given a value."""
        return self._core.control.read().core

    @shadowable_property
    def max_workers(self) -> int:
        """The most workers that the pool will start. Change it with `resize`."""
        return self._core.control.read().maximum

    @shadowable_property
    def queue(self) -> BlockingQueue[Task]:
        """The queue of waiting tasks, to inspect or to change the capacity of."""
        return self._core.settings.public_queue  # type: ignore[no-any-return]

    @property
    def keep_alive(self) -> float:
        """Seconds that a worker beyond the core size stays idle before it retires."""
        return self._core.control.read().keep_alive

    @keep_alive.setter
    def keep_alive(self, keep_alive: Seconds) -> None:
        self._update_config(lambda state: _config.with_keep_alive(state, keep_alive, state.core_timeout))

    @property
    def allow_core_timeout(self) -> bool:
        """Whether core workers retire after `keep_alive` too."""
        return self._core.control.read().core_timeout

    @allow_core_timeout.setter
    def allow_core_timeout(self, allow: bool) -> None:
        self._update_config(lambda state: _config.with_keep_alive(state, state.keep_alive, allow))

    @property
    def rejection_policy(self) -> RejectionPolicy:
        """Called as `policy(task, pool)` for a task that the pool cannot accept."""
        return self._core.settings.rejection_policy

    @rejection_policy.setter
    def rejection_policy(self, policy: RejectionPolicy) -> None:
        self._core.settings.rejection_policy = _config.validate_policy(policy)

    @property
    def thread_factory(self) -> ThreadFactory:
        """Called as `factory(target)`, for an unstarted `Thread` that will call `target()`, or None."""
        return self._core.settings.thread_factory

    @thread_factory.setter
    def thread_factory(self, factory: ThreadFactory) -> None:
        self._core.settings.thread_factory = _validation.validate_callable("thread_factory", factory)

    # Monitoring

    def stats(self) -> Stats:
        """Return the pool's counters."""
        return collect_stats(self._core)

    def start_timing(self) -> None:
        """From now on, measure how long each task waits and runs. Calling it again has no effect."""
        self._task_hooks.is_timing = self._core.has_task_hooks = True

    def timings(self) -> Timings:
        """Return the queue waits and run times. Raises `RuntimeError` before `start_timing`."""
        if not self._task_hooks.is_timing:
            raise RuntimeError("this pool is not timing its tasks; call start_timing() first")
        return self._task_hooks.recorder.get_timings(self._core)

    def running_tasks(self) -> list[RunningTask]:
        """Return the tasks that workers are running, oldest first, each with its age and stack."""
        return list_running_tasks(self._core)

    def recommend_size(self, duration: Seconds = 1.0, *, utilisation: float = 1.0) -> SizeAdvice:
        """Measure the pool under load for `duration`, and return a size for the target CPU `utilisation`."""
        return _sizing.recommend_size(self._core, duration, utilisation)

    def __repr__(self) -> str:
        if not hasattr(self, "_core"):
            return object.__repr__(self)
        core = self._core
        return (
            f"<{type(self).__name__} {core.name!r} {RunState(core.get_run_state()).name} {core.describe()}>"
        )

    # Private in the standard pool, but used by libraries and by CPython's tests.

    @property
    def _max_workers(self) -> int:
        return self._core.control.read().maximum

    @_max_workers.setter
    def _max_workers(self, max_workers: int) -> None:
        if hasattr(self, "_core") and max_workers is not None:
            self.resize(max_workers=max_workers)

    @property
    def _work_queue(self) -> Any:
        return WorkQueueView(self._core)

    @_work_queue.setter
    def _work_queue(self, work_queue: object) -> None:
        raise AttributeError(
            f"_work_queue cannot be replaced by {work_queue!r}; pass queue= to the constructor, "
            "such as queue=ArrayBlockingQueue(100), rejection_policy=BlockPolicy()"
        )

    @shadowable_property
    def _shutdown(self) -> bool:
        return self._core.get_run_state() >= SHUTDOWN

    @shadowable_property
    def _broken(self) -> Any:
        return self._core.initializer_error is not None and str(self._core.create_broken_error())

    @shadowable_property
    def _threads(self) -> set[Thread]:  # type: ignore[override]
        return {
            worker.thread
            for worker in self._core.get_workers()
            if worker.thread is not None and worker.has_started()
        }


RejectionPolicy: TypeAlias = Callable[[Task, ThreadPoolExecutor], object]
