"""`ScheduledThreadPoolExecutor`: a pool on a queue of due times, and the JDK's shutdown policies.

The core does the waiting: an idle worker parks until the head of the queue is due. A policy is applied
from both sides. Shutdown changes the state and then scans the queue, and a periodic task enqueues its
next execution and then reads the state, so at least one of the two sees the other.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

from ..base import _validation
from ..base._errors import call_with_retry_on_interrupt
from ..base._platform import monotonic
from ..base._validation import Seconds
from ..core._ctl import RUNNING, SHUTDOWN, Growth
from ..core._rejection import submit_task
from ..executor._config import validate_worker_count
from ..executor._factories import Unpack, WorkerOptions, reject_config_update
from ..executor._thread_pool_executor import ThreadPoolExecutor
from ..executor._view import ExecutorView
from ..features._limiter import Limiter
from ..features._task_options import NO_OPTIONS, TaskOptions
from ..features._task_supervisor import apply_options
from ..queues._blocking import BlockingQueue, DelayQueue
from ..queues._storage import DelayStorage
from ..task._claim import complete_tasks
from ..task._future import Task, create_task
from ._futures import PeriodicExecution, PeriodicFuture, ScheduledFuture

P = ParamSpec("P")
T = TypeVar("T")


def _get_due_time(task: Task) -> float:
    return task._due_time if isinstance(task, ScheduledFuture) else monotonic() + task.delay


class TimerQueue(DelayQueue[Task]):
    """A scheduled pool's queue. It is unbounded, so that a periodic task can always enqueue again."""

    def __init__(self) -> None:
        BlockingQueue.__init__(self, DelayStorage(_get_due_time))

    @property
    def capacity(self) -> int | None:
        """Always None."""
        return None

    @capacity.setter
    def capacity(self, capacity: int | None) -> None:
        if capacity is not None:
            raise ValueError(f"a scheduled pool's queue is unbounded, so its capacity cannot be {capacity!r}")


class ScheduledThreadPoolExecutor(ThreadPoolExecutor):
    """A pool that runs tasks after a delay or periodically, on `core_workers` workers (one if that is 0).

    Other keyword arguments go to `ThreadPoolExecutor`, except `max_workers`, `queue` and `growth`.

    Args:
        continue_after_failure: Whether a periodic task continues after it raises. The exception goes to
            `threading.excepthook` in either case.
        catch_up: Whether a fixed rate makes up for missed executions back to back, or skips them.
        keep_delayed_after_shutdown: Whether one-shot timers still run when due after `shutdown`.
        keep_periodic_after_shutdown: Whether periodic tasks continue after `shutdown`.
    """

    def __init__(
        self,
        core_workers: int,
        *,
        continue_after_failure: bool = False,
        catch_up: bool = True,
        keep_delayed_after_shutdown: bool = True,
        keep_periodic_after_shutdown: bool = False,
        **options: Unpack[WorkerOptions],
    ) -> None:
        for name, value in options.items():
            if name in ("max_workers", "queue", "growth"):
                raise TypeError(f"a scheduled pool sets its own {name}, so it cannot be {value!r}")
        validate = _validation.validate_bool
        self._continues_after_failure = validate("continue_after_failure", continue_after_failure)
        self._catches_up = validate("catch_up", catch_up)
        self._keeps_delayed = validate("keep_delayed_after_shutdown", keep_delayed_after_shutdown)
        self._keeps_periodic = validate("keep_periodic_after_shutdown", keep_periodic_after_shutdown)
        super().__init__(
            _compute_max_workers(core_workers),
            core_workers=core_workers,
            queue=TimerQueue(),
            growth=Growth.QUEUE_FIRST,
            **options,
        )

    def resize(self, *, core_workers: int | None = None, max_workers: int | None = None) -> None:
        """Change the number of workers, which is `core_workers`. The maximum follows it."""
        if max_workers is None and core_workers is not None:
            max_workers = _compute_max_workers(core_workers)
        super().resize(core_workers=core_workers, max_workers=max_workers)

    # Scheduling

    def schedule(
        self, delay: Seconds, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledFuture[T]:
        """Run `fn(*args, **kwargs)` once, no sooner than `delay` from now, and return its future."""
        return submit_task(self._core, _create_timer(self, delay, fn, args, kwargs))

    def schedule_at_fixed_rate(
        self,
        initial_delay: Seconds,
        period: Seconds,
        fn: Callable[P, object],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> PeriodicFuture:
        """Run `fn` at `initial_delay + n * period` from now, never overlapping. `period` must be positive."""
        return _schedule_periodic(self, None, initial_delay, "period", period, fn, args, kwargs)

    def schedule_with_fixed_delay(
        self,
        initial_delay: Seconds,
        delay: Seconds,
        fn: Callable[P, object],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> PeriodicFuture:
        """Run `fn` after `initial_delay`, and again `delay` after each execution ends."""
        return _schedule_periodic(self, None, initial_delay, "delay", delay, fn, args, kwargs)

    def with_options(
        self,
        *,
        run_timeout: Seconds | None = None,
        queue_timeout: Seconds | None = None,
        key: Hashable = None,
        limiter: Limiter | None = None,
    ) -> ScheduledExecutorView:
        """Like `ThreadPoolExecutor.with_options`. The view also has the three `schedule` methods."""
        return ScheduledExecutorView(self, NO_OPTIONS.derive(self, run_timeout, queue_timeout, key, limiter))

    # Shutting down

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Like `ThreadPoolExecutor.shutdown`, and cancel the timers that the `keep_` settings exclude."""

        def shut_down_and_cancel() -> None:
            if cancel_futures:
                self._keeps_periodic = False  # a task in mid-execution has nothing queued to cancel
            self._core.shut_down(SHUTDOWN, cancel=cancel_futures)
            self._cancel_on_shutdown()

        call_with_retry_on_interrupt(shut_down_and_cancel)
        super().shutdown(wait)

    def _shut_down_for_exit(self) -> None:
        self._keeps_delayed = self._keeps_periodic = False
        ScheduledThreadPoolExecutor.shutdown(self, wait=False)

    def _allows_periodic(self) -> bool:
        state = self._core.get_run_state()
        return state == RUNNING or (state == SHUTDOWN and self._keeps_periodic)

    def _cancel_on_shutdown(self) -> None:
        core = self._core
        tasks: list[Task] = []
        if core.get_run_state() == RUNNING:
            return
        if not self._keeps_periodic:
            tasks += [task for task in core.list_queued_tasks() if isinstance(task, PeriodicExecution)]
        if not self._keeps_delayed:
            tasks += [task for task in core.list_delayed_tasks() if not isinstance(task, PeriodicExecution)]
        claim = core.create_shutdown_claim()
        complete_tasks([(task, claim) for task in tasks])

    @property
    def keep_delayed_after_shutdown(self) -> bool:
        """Whether one-shot timers still run when due after `shutdown`. It can be switched off afterwards."""
        return self._keeps_delayed

    @keep_delayed_after_shutdown.setter
    def keep_delayed_after_shutdown(self, keep: bool) -> None:
        self._keeps_delayed = _validation.validate_bool("keep_delayed_after_shutdown", keep)
        call_with_retry_on_interrupt(self._cancel_on_shutdown)

    @property
    def keep_periodic_after_shutdown(self) -> bool:
        """Whether periodic tasks continue after `shutdown`. It can be switched off afterwards."""
        return self._keeps_periodic

    @keep_periodic_after_shutdown.setter
    def keep_periodic_after_shutdown(self, keep: bool) -> None:
        self._keeps_periodic = _validation.validate_bool("keep_periodic_after_shutdown", keep)
        call_with_retry_on_interrupt(self._cancel_on_shutdown)


class ScheduledExecutorView(ExecutorView):
    """A view of a scheduled pool. The options apply to each execution, from when it is due."""

    def schedule(
        self, delay: Seconds, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledFuture[T]:
        """See `ScheduledThreadPoolExecutor.schedule`."""
        return self._submit_task(_create_timer(self._pool, delay, fn, args, kwargs))

    def schedule_at_fixed_rate(
        self,
        initial_delay: Seconds,
        period: Seconds,
        fn: Callable[P, object],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> PeriodicFuture:
        """See `ScheduledThreadPoolExecutor.schedule_at_fixed_rate`."""
        return _schedule_periodic(
            self._pool, self._options, initial_delay, "period", period, fn, args, kwargs
        )

    def schedule_with_fixed_delay(
        self,
        initial_delay: Seconds,
        delay: Seconds,
        fn: Callable[P, object],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> PeriodicFuture:
        """See `ScheduledThreadPoolExecutor.schedule_with_fixed_delay`."""
        return _schedule_periodic(self._pool, self._options, initial_delay, "delay", delay, fn, args, kwargs)


def _create_timer(
    pool: Any, delay: Seconds, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ScheduledFuture[Any]:
    due_time = monotonic() + _validation.parse_delay("delay", delay)
    task: ScheduledFuture[Any] = create_task(ScheduledFuture, pool, fn, args, kwargs)
    task._due_time = due_time
    return task


def _schedule_periodic(
    pool: ScheduledThreadPoolExecutor,
    options: TaskOptions | None,
    initial_delay: Seconds,
    interval_name: str,
    interval: Seconds,
    fn: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> PeriodicFuture:
    period = _validation.parse_positive_duration(interval_name, interval)
    due_time = monotonic() + _validation.parse_delay("initial_delay", initial_delay)
    future = create_task(PeriodicFuture, pool, fn, args, kwargs)
    future._due_time, future._period, future._is_fixed_rate = due_time, period, interval_name == "period"
    future.continue_after_failure, future.catch_up = pool._continues_after_failure, pool._catches_up
    future._scheduling_context = copy_context()
    future._apply_options = None if options is None else partial(apply_options, options)
    try:
        submit_task(pool._core, future._create_execution(pool, fn, args, kwargs))
        return future
    except BaseException:
        future.cancel()  # the caller will never receive it
        raise


def _compute_max_workers(core_workers: int) -> int:
    return max(1, validate_worker_count("core_workers", core_workers, 0))


class SingleScheduledThreadPoolExecutor(ScheduledThreadPoolExecutor):
    """A scheduled pool that stays at one worker."""

    _update_config = reject_config_update


class ScheduledPoolOptions(WorkerOptions, total=False):
    continue_after_failure: bool
    catch_up: bool
    keep_delayed_after_shutdown: bool
    keep_periodic_after_shutdown: bool


def scheduled_thread_pool(
    core_workers: int, **options: Unpack[ScheduledPoolOptions]
) -> ScheduledThreadPoolExecutor:
    """Return `ScheduledThreadPoolExecutor(core_workers, **options)`. This is the JDK's name for it."""
    return ScheduledThreadPoolExecutor(core_workers, **options)


def single_thread_scheduled_executor(**options: Unpack[ScheduledPoolOptions]) -> ScheduledThreadPoolExecutor:
    """Return a pool of one worker that runs timers in order of due time. Its sizes cannot be changed."""
    return SingleScheduledThreadPoolExecutor(1, **options)
