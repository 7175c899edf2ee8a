"""`imap` on a pool: a few *drain tasks* take items from one shared deque, so an item costs no future.

Whenever items are waiting, a drain task that has not started is waiting in the pool too, so a free worker
can always start the next item (imap_is_work_conserving). The reader appends an item and then looks for
such a task; a drain task that starts removes itself from `pending_tasks` and then looks for items.
A drain task yields its worker after one time slice, for fairness to other submitters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..base._errors import FULL, SHUT_DOWN, Reason, RejectedExecutionError, Rejection
from ..base._parking import peek_first, wake_all
from ..base._platform import get_ident, monotonic, raised_by_handler
from ..core._ctl import RUNNING, SHUTDOWN
from ..core._rejection import create_submit_error
from ..task._future import Future, create_task
from ._imap_state import POOL_ERROR, TIME_SLICE_SECONDS, StreamState

_SLOW_ITEM_SECONDS = 0.0001
_NO_ITEM = object()


class DrainTask(Future[None]):
    __slots__ = ("_failed_index", "_is_admitted", "_item", "_scheduler")

    _has_completion_hooks = True
    _scheduler: DrainScheduler | None
    _is_admitted: bool
    _failed_index: int
    _item: Any

    def _get_public_future(self) -> None:
        return None  # the consumer gets an exception instead

    def _get_call(self) -> tuple[Any, tuple[Any, ...]]:
        scheduler, item = self._scheduler, self._item
        if scheduler is None:
            return None, ()
        return scheduler.user_fn, () if item is _NO_ITEM else item if scheduler.unpacks_items else (item,)

    def _log_unless_retrieved(self, error: BaseException) -> None:
        pass  # the stream raises or reports it

    def _wake_waiters(self) -> None:
        super()._wake_waiters()
        if (scheduler := self._scheduler) is not None:
            scheduler.on_task_done(self)
            self._scheduler = None

    def _on_stop(self) -> None:
        self._item = _NO_ITEM  # released here, while the worker is not yet idle


class DrainScheduler:
    max_batch_size = 1024
    runs_items_inline = True

    def __init__(
        self,
        state: StreamState,
        call_item: Callable[[Any], Any],
        user_fn: Callable[..., Any],
        *,
        unpacks_items: bool,
        limits_results: bool,
    ) -> None:
        self.state = state
        self.core = state.core
        self.call_item = call_item
        self.user_fn = user_fn
        self.unpacks_items = unpacks_items
        self.limits_results = limits_results
        self.has_slow_items = False

    def needs_task(self) -> bool:
        state = self.state
        return (
            bool(state.items) and not state.pending_tasks and not state.is_halted and not self._is_throttled()
        )

    def _is_throttled(self) -> bool:
        """Whether enough slow results are buffered. The window may still be sized for earlier, fast items."""
        return (
            self.has_slow_items
            and len(self.state.results) >= 2 * self.state.get_parallelism()
            and self.core.get_run_state() == RUNNING
        )

    def _create_task(self) -> DrainTask:
        holder: list[DrainTask] = []
        task = self.state.context.copy().run(
            create_task, DrainTask, self.state.pool, self.drain_items, (holder,), None, True
        )
        task._scheduler, task._is_admitted, task._failed_index, task._item = self, False, POOL_ERROR, _NO_ITEM
        holder.append(task)
        return task

    def add_task(self) -> Rejection | None:
        state = self.state
        # Drain tasks would take each free slot first, and starve other waiters (imap_is_fair).
        yields = (
            peek_first(self.core.queue.not_full_waiters) not in (None, state)
            and self.core.get_run_state() == RUNNING
        )
        rejection = FULL if yields else self._admit(self._create_task())
        if rejection is not None and get_ident() not in state.consumer_waiters:
            wake_all(state.consumer_waiters)  # the consumer waits for capacity (imap_yields_every_result)
        return rejection

    def _admit(self, task: DrainTask) -> Rejection | None:
        state = self.state
        state.unfinished_tasks[task] = state.pending_tasks[task] = None
        rejection = self.core.admit_task(task)
        if rejection is None:
            task._is_admitted = True
        else:
            task._scheduler = None
            if arguments := task._args:  # None if closing the stream has cancelled the task meanwhile
                arguments[0].clear()  # breaks the reference cycle
            state.pending_tasks.pop(task, None)
            state.unfinished_tasks.pop(task, None)
        return rejection

    def run_inline(self) -> None:
        task = self._create_task()
        task._core = None  # not one of the pool's tasks, so not in its counters
        task.run()

    def drain_items(self, holder: list[DrainTask]) -> None:
        """A drain task's callable."""
        task, state = holder.pop(), self.state
        try:
            state.pending_tasks.pop(task, None)
            while (
                (task._core is None or not self._is_throttled())
                and self._run_time_slice(task)
                and self._should_continue(task)
            ):
                pass
        finally:
            del task  # it will hold the exception, whose traceback holds this frame

    def _run_time_slice(self, task: DrainTask) -> bool:
        """Run items until the slice ends. Return False if no item is left to start."""
        state, control, clock = self.state, self.core.control, monotonic.func  # unwrapped for speed
        take, call_item, results, indexes = (
            state.items.popleft,
            self.call_item,
            state.results,
            state.completion_indexes,
        )
        item_count, started_at, slice_end = 0, 0.0, 0.0
        try:
            while not state.is_halted:
                try:
                    index, task._item = take()
                except IndexError as error:
                    if raised_by_handler(error):
                        raise
                    break
                if not item_count:
                    if self.needs_task():
                        self.add_task()
                    started_at = clock()
                    # Hooks and timings are per task, so with them each item gets a task of its own.
                    slice_end = 0.0 if self.core.has_task_hooks else started_at + TIME_SLICE_SECONDS
                item_count += 1
                try:
                    result = call_item(task._item)
                except BaseException:
                    state.is_halted = True  # every earlier item has been taken, and still gives its result
                    task._failed_index = state.get_output_index(index)
                    raise
                if indexes is not None:
                    index = next(indexes)
                results[index] = result
                # The consumer sets `awaited_index` and then reads `results` (imap_yields_every_result).
                if index == state.awaited_index:
                    wake_all(state.consumer_waiters)
                if clock() >= slice_end or not control.node.fast_path_mode:
                    return True
            return False
        finally:
            if item_count and self.limits_results:
                self.has_slow_items = clock() - started_at > item_count * _SLOW_ITEM_SECONDS
            del task

    def _should_continue(self, task: DrainTask) -> bool:
        """After a slice: enqueue successors behind other work, and continue only if none was admitted."""
        core, state, rejection = self.core, self.state, None
        for _ in range(2):  # two, so that slow items regain their share of a pool that others keep busy
            has_enough = len(state.pending_tasks) >= min(len(state.items), state.get_parallelism())
            if state.is_halted or has_enough or self._is_throttled() or (rejection := self.add_task()):
                break
        if (
            task._core is None
            or task._is_interrupted
            or any(other._is_admitted for other in dict(state.pending_tasks))
        ):
            return False
        run_state, waiters = core.get_run_state(), core.queue.not_full_waiters
        has_competitors = len(core.queue.entries) or len(waiters) > (state in waiters)
        # Hooks are per task, so with them items share one only if the pool can take no other.
        may_share = rejection is not None or not core.has_task_hooks
        return run_state == SHUTDOWN or (run_state == RUNNING and may_share and not has_competitors)

    def on_task_done(self, task: DrainTask) -> None:
        """A drain task has finished, failed, or been removed from the queue. Idempotent."""
        state = self.state
        is_stopped = task.cancelled() and self.core.get_run_state() != RUNNING
        error = create_submit_error(self.core, SHUT_DOWN) if is_stopped else task._exception
        if task._failed_index != POOL_ERROR and error is not None:
            state.record_error(task._failed_index, error)
        elif error is not None and not state.is_closed and not _is_discarded(error):
            state.halt(error)
        state.remove_task(task)


def _is_discarded(error: BaseException) -> bool:
    """Whether a policy dropped the drain task for a newer one. It held no item, so another can replace it."""
    return isinstance(error, RejectedExecutionError) and error.reason is Reason.FULL
