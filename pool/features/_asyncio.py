"""Awaiting a task's result, queue capacity and termination.

Other threads reach a loop only through its `LoopCallbackQueue`. The rest runs on the loop's thread.
"""

from __future__ import annotations

import asyncio
import sys
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context, copy_context
from typing import Any, TypeVar

from ..base._errors import FULL, Rejection, call_with_retry_on_interrupt
from ..base._parking import Waiter, compute_deadline, compute_remaining, min_timeout, peek_first, unpark
from ..core._capacity_waiters import (
    create_self_wait_error,
    register_waiter,
    try_admit_as_waiter,
    unregister_waiter,
)
from ..core._ctl import TERMINATED
from ..core._lifecycle_waits import await_termination
from ..core._pool_core import PoolCore
from ..core._rejection import create_submit_error, drop_task
from ..task._claim import SUCCEEDED
from ..task._future import Future, Task, create_task
from ._loop_callbacks import LoopCallbackQueue, get_loop_callback_queue

T = TypeVar("T")

_MIN_JOIN_INTERVAL_SECONDS, _MAX_JOIN_INTERVAL_SECONDS = 0.0005, 0.05


class AwaitedTask(Future[T]):
    """A task that wakes a coroutine. That is not a done-callback, so its worker is available first."""

    __slots__ = ("_callback_queue", "_loop_future")

    _has_completion_hooks = True
    _callback_queue: LoopCallbackQueue
    _loop_future: asyncio.Future[None]

    def _wake_waiters(self) -> None:
        self._callback_queue.post(self)
        super()._wake_waiters()

    def _run_on_loop(self) -> None:
        if not self._loop_future.done():
            self._loop_future.set_result(None)


class AwaitedTaskInContext(AwaitedTask[T]):
    """Stored as `Context.run(context, fn, *args)`, which costs less than a wrapper around `fn`."""

    __slots__ = ()

    def _get_call(self) -> tuple[Any, tuple[Any, ...]]:
        _, args = super()._get_call()
        return args[1] if args else None, args[2:]


class AsyncAdmissionQueue:
    """One loop's tasks that wait for capacity in one pool, oldest first. It is one `Waiter` for them all."""

    def __init__(self, core: PoolCore, callback_queue: LoopCallbackQueue) -> None:
        self.core = core
        self.callback_queue = callback_queue
        self.tasks: OrderedDict[AwaitedTask[Any], None] = OrderedDict()
        callback_queue.admission_queues[core] = core.async_submitters[self] = self

    def locked(self) -> bool:
        return True

    def release(self) -> None:
        """Called on any thread. The loop may respond late or never, so the next waiter is woken too."""
        # A copy, because a loop that finds no capacity registers again and would be woken endlessly.
        others = [waiter for waiter in dict(self.core.queue.not_full_waiters).values() if waiter is not self]
        call_with_retry_on_interrupt(self._wake_in_order, [self, *others])

    def _wake_in_order(self, waiters: list[Waiter]) -> None:
        for waiter in waiters:
            if not isinstance(waiter, AsyncAdmissionQueue):
                unpark(waiter)
                return
            # Removed first: the loop may register again as soon as it has the callback (coroutine_resumes).
            self.core.queue.not_full_waiters.pop(waiter, None)
            waiter.schedule_retry()

    def schedule_retry(self) -> None:
        self.callback_queue.post(self)

    def _run_on_loop(self) -> None:
        while (task := peek_first(self.tasks)) is not None:
            register_waiter(self.core, self, self)
            if not task._loop_future.done() and not self._try_admit(task):
                return
            self.tasks.pop(task, None)
        self._close()

    def _try_admit(self, task: AwaitedTask[Any]) -> bool:
        """Return False if the task has to keep waiting."""
        try:
            rejection = None if task.done() else try_admit_as_waiter(self.core, self, task)
        except Exception as error:  # from the user's queue or its key
            task._loop_future.set_exception(error)
            return True
        if rejection is not None and rejection is not FULL:
            drop_task(self.core, task, create_submit_error(self.core, rejection))
        return rejection is not FULL

    def remove_task(self, task: AwaitedTask[Any]) -> None:
        self.tasks.pop(task, None)
        if not self.tasks:
            self._close()

    def _close(self) -> None:
        if self.callback_queue.admission_queues.get(self.core) is self:
            del self.callback_queue.admission_queues[self.core]
        unregister_waiter(self.core, self)
        self.core.async_submitters.pop(self, None)


async def submit_async(
    pool: Any,
    fn: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    apply_options: Callable[[Task], None] | None = None,
) -> T:
    core: PoolCore = pool._core
    task: AwaitedTask[T]
    if core.settings.task_runner.propagates_context:  # the task gets a context that the hooks share
        task = create_task(AwaitedTask, pool, fn, args, kwargs, True)
    else:
        task = create_task(AwaitedTaskInContext, pool, Context.run, (copy_context(), fn, *args), kwargs, True)
    callback_queue = task._callback_queue = get_loop_callback_queue()
    task._loop_future = callback_queue.loop.create_future()
    del fn, args, kwargs  # the worker releases them, not a loop that may be slow to resume
    try:
        if apply_options is not None:
            apply_options(task)
        rejection = FULL if core in callback_queue.admission_queues else task._admit()
        if rejection is not None:
            _handle_rejection(core, task, rejection)
        await task._loop_future
    except BaseException:
        call_with_retry_on_interrupt(_abandon_task, core, task)
        del task
        raise
    try:
        if task._task_state != SUCCEEDED:
            _leave_admission_queue(core, task)  # it may have expired there
            if task.cancelled():
                raise asyncio.CancelledError
        return task.result()
    finally:
        del task  # it holds the exception, whose traceback holds this frame


def _handle_rejection(core: PoolCore, task: AwaitedTask[Any], rejection: Rejection) -> None:
    if rejection is not FULL:
        drop_task(core, task, create_submit_error(core, rejection))
    elif core.is_own_worker():
        drop_task(core, task, create_self_wait_error(core))
    elif (admission_queue := task._callback_queue.admission_queues.get(core)) is not None:
        admission_queue.tasks[task] = None
    else:
        admission_queue = AsyncAdmissionQueue(core, task._callback_queue)
        admission_queue.tasks[task] = None
        admission_queue._run_on_loop()


def _leave_admission_queue(core: PoolCore, task: AwaitedTask[Any]) -> None:
    if (admission_queue := task._callback_queue.admission_queues.get(core)) is not None:
        admission_queue.remove_task(task)


def _abandon_task(core: PoolCore, task: AwaitedTask[Any]) -> None:
    _leave_admission_queue(core, task)
    if not task.cancel():
        task.interrupt()


class AsyncTerminationWaiter:
    """A `Waiter` that resumes a coroutine when the pool is TERMINATED."""

    def __init__(self, core: PoolCore) -> None:
        self.core = core
        self.callback_queue = get_loop_callback_queue()
        self.loop_future: asyncio.Future[None] = self.callback_queue.loop.create_future()

    def locked(self) -> bool:
        return True

    def release(self) -> None:
        self.callback_queue.post(self)

    def _run_on_loop(self) -> None:
        if self.core.get_run_state() == TERMINATED:
            self.resume()

    def resume(self) -> None:
        if not self.loop_future.done():
            self.loop_future.set_result(None)

    async def wait(self, timeout: float | None) -> None:
        """Wait for `resume`, for at most `timeout`."""
        timer = None if timeout is None else self.callback_queue.loop.call_later(timeout, self.resume)
        try:
            await self.loop_future
        finally:
            if timer is not None:
                timer.cancel()


async def await_termination_async(core: PoolCore, timeout: float | None) -> bool:
    if timeout == 0 or core.is_own_worker():
        return await_termination(core, timeout, interruptible=True)  # returns or raises at once
    deadline, waiter = compute_deadline(timeout), AsyncTerminationWaiter(core)
    try:
        core.termination_waiters[waiter] = waiter
        waiter._run_on_loop()  # it may have terminated before the registration (coroutine_resumes)
        await waiter.wait(timeout)
    finally:
        core.termination_waiters.pop(waiter, None)
    if core.get_run_state() != TERMINATED:
        return False
    # A thread cannot signal its own exit, and joining it would block the loop.
    interval = _MIN_JOIN_INTERVAL_SECONDS
    while not await_termination(core, 0, interruptible=False):
        if (remaining := compute_remaining(deadline)) == 0:
            return False
        await AsyncTerminationWaiter(core).wait(min_timeout(interval, remaining))
        interval = min(2 * interval, _MAX_JOIN_INTERVAL_SECONDS)
    return True


async def exit_async_context(pool: Any, error: BaseException | None) -> None:
    """`asyncio.run` turns Ctrl-C into a cancellation, so here a cancellation means `shutdown_now`."""
    if not isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        try:
            pool.shutdown(wait=False)
            await await_termination_async(pool._core, None)
        except asyncio.CancelledError as cancellation:
            await exit_async_context(pool, cancellation)
            raise
    else:
        pool.shutdown_now()
        # A cancelled AnyIO scope cancels every later await, which would count as a second cancellation.
        anyio = sys.modules.get("anyio")
        with nullcontext() if anyio is None else anyio.CancelScope(shield=True):
            await await_termination_async(pool._core, None)
