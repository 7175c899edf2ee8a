"""`imap` on a view: each item is a task of its own, so that the view's options apply to it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

from ..base._errors import FULL, SHUT_DOWN, Interrupted, RejectedExecutionError, Rejection
from ..base._parking import wake_all
from ..base._platform import get_ident, has_signal_handler_frame, raised_by_handler
from ..core._capacity_waiters import try_admit_as_waiter
from ..core._rejection import create_submit_error
from ..task._claim import CANCELLED, TaskClaim, complete_tasks
from ..task._future import Future, Task, cancel_internal_task, create_task
from ._imap_state import POOL_ERROR, StreamState
from ._task_supervisor import run_on_submitter


class ItemTask(Future[Any]):
    __slots__ = ("_input_index", "_is_stored", "_scheduler")

    _has_completion_hooks = True
    _input_index: int
    _is_stored: bool  # whether the stream has its outcome
    _scheduler: dict[int, ItemScheduler]  # the thread that deletes key 0 stores the outcome

    def _get_public_future(self) -> None:
        return None  # the consumer gets an exception instead

    def _log_unless_retrieved(self, error: BaseException) -> None:
        pass  # the stream raises or reports it

    def _on_stop(self) -> None:
        # First, because releasing this task's permit lets the next item start.
        if self._exception is not None and (scheduler := self._scheduler.get(0)) is not None:
            scheduler.halt_if_failed(self)
        super()._on_stop()

    def _wake_waiters(self) -> None:
        super()._wake_waiters()
        try:
            scheduler = self._scheduler[0]
            del self._scheduler[0]  # not `pop`, after which a signal handler can run
        except KeyError:
            return
        try:
            scheduler.on_task_done(self)
        except BaseException:
            self._scheduler[0] = scheduler  # for the retry after Ctrl-C (waiters_wake)
            raise


class ItemScheduler:
    max_batch_size = 1
    runs_items_inline = False

    def __init__(
        self,
        state: StreamState,
        fn: Callable[..., Any],
        apply_options: Callable[[Task], None],
        *,
        unpacks_items: bool,
        return_exceptions: bool,
    ) -> None:
        self.state = state
        self.fn = fn
        self.apply_options = apply_options
        self.unpacks_items = unpacks_items
        self.return_exceptions = return_exceptions
        self.submit_lock: dict[int, int] = {}  # a try-lock, which keeps the items in order for a key
        self.blocked_task: ItemTask | None = None  # rejected by a full pool; its `queue_timeout` is running
        self.has_failed_item = False

    def needs_task(self) -> bool:
        state = self.state
        return bool(state.items or self.blocked_task) and not self.submit_lock and not state.is_halted

    def add_task(self) -> Rejection | None:
        rejection, thread_id = None, get_ident()
        # The holder tests again after unlocking, for an item whose reader found the lock held.
        while (
            rejection is None and self.needs_task() and self.submit_lock.setdefault(0, thread_id) == thread_id
        ):
            try:
                rejection = self._submit_next_item()
            finally:
                del self.submit_lock[0]
        if rejection is not None and thread_id not in self.state.consumer_waiters:
            wake_all(self.state.consumer_waiters)  # it waits for capacity (imap_yields_every_result)
        return rejection

    def _submit_next_item(self) -> Rejection | None:
        state = self.state
        task, self.blocked_task = self.blocked_task or self._create_task(), None
        rejection = None if task is None or task.done() else try_admit_as_waiter(state.core, state, task)
        if rejection is FULL:
            self.blocked_task = task
            self._cancel_blocked_task_if_halted()
            return FULL
        if rejection is not None and task is not None:
            state.halt(create_submit_error(state.core, rejection))
            cancel_internal_task(task)
        return None

    def _create_task(self) -> ItemTask | None:
        state = self.state
        try:
            index, item = state.items.popleft()
        except IndexError as error:
            if raised_by_handler(error):
                raise
            return None
        args = item if self.unpacks_items else (item,)
        task = state.context.copy().run(create_task, ItemTask, state.pool, self.fn, args, None, True)
        task._input_index, task._is_stored, task._scheduler = index, False, {0: self}
        state.unfinished_tasks[task] = None
        if self.has_failed_item:  # `halt_if_failed` may have read `unfinished_tasks` already
            cancel_internal_task(task)
        try:
            self.apply_options(task)
        except RejectedExecutionError as error:  # the task is cancelled, which has halted the stream
            if has_signal_handler_frame(error):
                raise
            state.errors[POOL_ERROR] = error
        if state.is_closed:  # `close` may have read `unfinished_tasks` already
            cancel_internal_task(task)
        return task

    def run_inline(self) -> None:
        if self.submit_lock.setdefault(0, get_ident()) == get_ident():
            try:
                task, self.blocked_task = self.blocked_task, None
                if task is not None:
                    run_on_submitter(self.state.core, task)
            finally:
                del self.submit_lock[0]

    def on_task_done(self, task: ItemTask) -> None:
        """Pass the task's outcome to the stream. Idempotent."""
        state = self.state
        if task.cancelled():
            state.halt(create_submit_error(state.core, SHUT_DOWN))
        elif (error := task._exception) is None:
            self._store_outcome(task, state.results, task._result)
        elif self.halt_if_failed(task):
            self._store_outcome(task, state.errors, error)
            state.report_errors_if_closed()
        else:
            self._store_outcome(task, state.results, error)
        state.remove_task(task)
        self._cancel_blocked_task_if_halted()

    def _store_outcome(self, task: ItemTask, outcomes: dict[int, Any], outcome: object) -> None:
        """Store `outcome` under the task's output index, once even if Ctrl-C causes a retry."""
        if not task._is_stored:
            indexes = self.state.completion_indexes
            # Not `next`: no signal handler may run between taking the index and the two stores.
            (index,) = (task._input_index,) if indexes is None else islice(indexes, 1)
            outcomes[index], task._is_stored = outcome, True

    def halt_if_failed(self, task: ItemTask) -> bool:
        """If the task's exception ends the stream, cancel the items that would follow it and return True."""
        state, error = self.state, task._exception
        if self.return_exceptions and isinstance(error, Exception) and not isinstance(error, Interrupted):
            return False
        state.is_halted = self.has_failed_item = True
        # An ordered stream still yields the earlier items, which may not have started.
        last_index = task._input_index if state.completion_indexes is None else -1
        tasks: dict[Any, None] = dict(state.unfinished_tasks)
        complete_tasks([(other, TaskClaim(CANCELLED)) for other in tasks if other._input_index > last_index])
        return True

    def _cancel_blocked_task_if_halted(self) -> None:
        """It is in no queue for a shutdown to find, and the consumer waits for every unfinished task."""
        if self.state.is_halted and (task := self.blocked_task) is not None:
            cancel_internal_task(task)
