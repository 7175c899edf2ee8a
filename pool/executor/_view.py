"""`ExecutorView`: a pool with options that apply to each task submitted through it."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Iterator
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from ..base import _validation
from ..base._validation import Seconds
from ..core._rejection import submit_task
from ..features import _bulk_submit
from ..features._imap_consumer import imap
from ..features._limiter import Limiter
from ..features._ordered_submit import create_delayed_task, create_prioritized_task
from ..features._task_group import TaskGroup
from ..features._task_options import TaskOptions
from ..features._task_supervisor import apply_options
from ..task._future import DetachedTask, Future, Task, create_task

P = ParamSpec("P")
T = TypeVar("T")
TaskT = TypeVar("TaskT", bound=Task)
ViewT = TypeVar("ViewT", bound="ExecutorView")


@cache
def load_asyncio_support() -> Any:
    """Imports asyncio on first use. Cached, because an import statement is a tenth of a task's cost."""
    from ..features import _asyncio

    return _asyncio


class ExecutorView(cf.Executor):
    """What `with_options` returns. Each method is the pool's, with the options applied to each task."""

    def __init__(self, pool: Any, options: TaskOptions) -> None:
        self._pool = pool
        self._options = options

    def _submit_task(self, task: TaskT) -> TaskT:
        try:
            apply_options(self._options, task)
            return submit_task(self._pool._core, task)
        except BaseException:  # any signal handler may raise
            task.cancel()  # it may be in the view's task set and not yet admitted
            raise

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """See `ThreadPoolExecutor.submit`."""
        return self._submit_task(create_task(Future, self._pool, fn, args, kwargs))

    def execute(self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """See `ThreadPoolExecutor.execute`."""
        self._submit_task(create_task(DetachedTask, self._pool, fn, args, kwargs))

    def submit_prioritized(
        self, priority: float, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """See `ThreadPoolExecutor.submit_prioritized`."""
        return self._submit_task(create_prioritized_task(self._pool, priority, fn, args, kwargs))

    def submit_delayed(
        self, delay: Seconds, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """See `ThreadPoolExecutor.submit_delayed`. The options apply from when the task is due."""
        return self._submit_task(create_delayed_task(self._pool, delay, fn, args, kwargs))

    def submit_async(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]:
        """See `ThreadPoolExecutor.submit_async`."""
        _validation.validate_callable("a task", fn)
        supervise = partial(apply_options, self._options)
        return load_asyncio_support().submit_async(self._pool, fn, args, kwargs, supervise)  # type: ignore[no-any-return]

    def map(  # type: ignore[override,unused-ignore]
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: Seconds | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """See `ThreadPoolExecutor.map`."""
        return _bulk_submit.map_tasks(self.submit, fn, iterables, timeout, buffersize)

    def imap(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        ordered: bool = True,
        buffersize: int | None = None,
        blocking_input: bool = False,
        return_exceptions: bool = False,
    ) -> Generator[T, None, None]:
        """See `ThreadPoolExecutor.imap`. Each item is a task of its own."""
        supervise = partial(apply_options, self._options)
        return imap(
            self._pool, fn, iterables, ordered, buffersize, blocking_input, return_exceptions, supervise
        )

    def invoke_all(self, tasks: Iterable[Callable[[], T]], timeout: Seconds | None = None) -> list[Future[T]]:
        """See `ThreadPoolExecutor.invoke_all`."""
        return _bulk_submit.invoke_all(self.submit, tasks, timeout)

    def invoke_any(self, tasks: Iterable[Callable[[], T]], timeout: Seconds | None = None) -> T:
        """See `ThreadPoolExecutor.invoke_any`."""
        return _bulk_submit.invoke_any(self.submit, tasks, timeout)

    def create_task_group(self, timeout: Seconds | None = None) -> TaskGroup:
        """See `ThreadPoolExecutor.create_task_group`."""
        return TaskGroup(self._pool, self._options, timeout)

    def with_options(
        self: ViewT,
        *,
        run_timeout: Seconds | None = None,
        queue_timeout: Seconds | None = None,
        key: Hashable = None,
        limiter: Limiter | None = None,
    ) -> ViewT:
        """Return a view with this one's options, each replaced by its argument unless that is None."""
        return type(self)(
            self._pool, self._options.derive(self._pool, run_timeout, queue_timeout, key, limiter)
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Reject new tasks of this view and of views derived from it. The pool keeps running.

        Args:
            wait: Whether to wait until those views' tasks have stopped running.
            cancel_futures: Whether to cancel those that have not started.
        """
        core, task_set = self._pool._core, self._options.task_sets[-1]
        task_set.is_closed = True
        if cancel_futures:
            task_set.cancel_pending(core.create_shutdown_claim())
        for task in dict(task_set.tasks):
            if task._core is not None and task._core.forked:  # the parent's task never stops in this process
                task_set.remove(task)
            elif (periodic_future := task._get_public_future()) is not None and periodic_future is not task:
                periodic_future.cancel()
        if wait:
            task_set.wait_until_empty(core)
