"""The consumer's side of `imap`: read the input, wait, and yield, within a window.

Each round reads up to a batch of inputs and yields up to a batch of results. The batch size grows while
rounds are fast and falls back to one when they are not. It only amortises thread switches: each input
can start as soon as it is read.
"""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import Context
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from ..base import _validation
from ..base._errors import FULL, SHUT_DOWN, Interrupted, call_with_retry_on_interrupt, must_propagate
from ..base._parking import WaitQueue, wait_until, wake_all
from ..base._platform import get_ident, has_signal_handler_frame, monotonic
from ..core._capacity_waiters import register_waiter, unregister_waiter
from ..core._ctl import RUNNING, TERMINATED
from ..core._reentrancy import is_reentered
from ..core._rejection import create_submit_error
from ..task._future import Task
from ..task._waiting import wait_for_tasks
from ._background_thread import start_background_thread
from ._imap_item_scheduler import ItemScheduler
from ._imap_scheduler import DrainScheduler
from ._imap_state import INPUT_ERROR, POOL_ERROR, TIME_SLICE_SECONDS, StreamScheduler, StreamState

T = TypeVar("T")

_FORKED_MESSAGE = "this imap belongs to the parent process; start another in the forked child"
_CONTINUE, _RUN_INLINE, _FINISH = "continue", "run inline", "finish"


def imap(
    pool: Any,
    fn: Callable[..., Any],
    iterables: tuple[Iterable[Any], ...],
    ordered: bool,
    buffersize: int | None,
    blocking_input: bool,
    return_exceptions: bool,
    apply_options: Callable[[Task], None] | None = None,
) -> Generator[Any, None, None]:
    _validation.validate_callable("fn", fn)
    _validation.validate_bool("ordered", ordered)
    _validation.validate_bool("blocking_input", blocking_input)
    _validation.validate_bool("return_exceptions", return_exceptions)
    window_size = None if buffersize is None else _validation.validate_int("buffersize", buffersize, 1)
    if not iterables:
        raise TypeError("imap needs at least one iterable after fn, but got none")
    unpacks_items = len(iterables) > 1
    inputs = enumerate(zip(*iterables, strict=False) if unpacks_items else iterables[0])
    state = StreamState(pool, ordered=ordered)
    scheduler: StreamScheduler
    if apply_options is None:
        call_item = partial(_call_unpacked, fn) if unpacks_items else fn
        if return_exceptions:
            call_item = partial(_call_returning_exception, call_item)
        if state.core.settings.task_runner.propagates_context:
            call_item = partial(_call_in_context_copy, state.context, call_item)
        scheduler = DrainScheduler(
            state, call_item, fn, unpacks_items=unpacks_items, limits_results=buffersize is None
        )
    else:
        scheduler = ItemScheduler(
            state, fn, apply_options, unpacks_items=unpacks_items, return_exceptions=return_exceptions
        )
    return StreamConsumer(state, scheduler, inputs, window_size, blocking_input).iterate_results()


def _call_unpacked(fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    return fn(*args)


def _call_returning_exception(fn: Callable[[Any], T], item: object) -> T | Exception:
    try:
        return fn(item)
    except Exception as error:
        if isinstance(error, Interrupted) or must_propagate(error):
            raise
        return error


def _call_in_context_copy(context: Context, fn: Callable[[Any], T], item: object) -> T:
    return context.copy().run(fn, item)


class StreamConsumer:
    def __init__(
        self,
        state: StreamState,
        scheduler: StreamScheduler,
        inputs: Iterator[tuple[int, Any]],
        window_size: int | None,
        blocking_input: bool,
    ) -> None:
        self.state = state
        self.scheduler = scheduler
        self.inputs = inputs
        self.window_size = window_size
        self.blocking_input = blocking_input
        self.is_reentered = is_reentered(state.core)
        self.is_nested = False  # whether the pool may be waiting for the consumer's thread
        self.read_limit = 0  # how many inputs may have been read by now (imap_respects_buffersize)
        self.reader_waiters: WaitQueue = {}
        # Written by the thread that reads.
        self.read_count = 0
        self.input_length: int | None = None  # set when the input has ended
        self.is_truncated = False  # by a shutdown

    def iterate_results(self) -> Generator[Any, None, None]:
        state, blocking_input = self.state, self.blocking_input
        results, take = state.results, state.results.pop
        max_batch_size = self.scheduler.max_batch_size
        if self.window_size is not None:
            max_batch_size = min(max_batch_size, max(1, self.window_size // 2))
        index, batch_size, round_start = 0, 1, monotonic()
        try:
            try:
                if blocking_input:
                    # Not joined, because an input may block forever and nothing can interrupt it.
                    reader = partial(state.context.copy().run, self._run_reader)
                    start_background_thread(state.core, reader, "imap reader", joined=False)
                while index != self.input_length:
                    self.read_limit = index + (
                        self.window_size or 2 * max(batch_size, state.get_parallelism())
                    )
                    if blocking_input:
                        wake_all(self.reader_waiters)
                    can_read_more = not blocking_input and self._read_batch(batch_size)
                    if index not in results and not can_read_more and not self._wait_for_progress(index):
                        break
                    batch_end = index + batch_size
                    while index < batch_end and index in results:
                        yield take(index)
                        index += 1
                    now = monotonic()
                    elapsed, round_start = now - round_start, now
                    if elapsed > 5 * TIME_SLICE_SECONDS:
                        batch_size = max(1, batch_size // 8)
                    elif index == batch_end and elapsed < TIME_SLICE_SECONDS:
                        batch_size = min(
                            max_batch_size, batch_size * (8 if elapsed < TIME_SLICE_SECONDS / 8 else 2)
                        )
                self._raise_final_error(index)
            finally:
                self._close()
        except BaseException:
            call_with_retry_on_interrupt(self._close)  # Ctrl-C may have aborted the first call
            raise

    def _close(self) -> None:
        self.state.close()
        self._unregister_waiters()
        wake_all(self.reader_waiters)

    def _raise_final_error(self, index: int) -> None:
        """Raise the error that takes the position of the result at `index`, if there is one."""
        errors = self.state.errors
        for key in (index, INPUT_ERROR if index == self.input_length else POOL_ERROR):
            if key in errors:
                raise errors.pop(key)
        if self.is_truncated:
            raise create_submit_error(self.state.core, SHUT_DOWN)

    # Reading

    def _may_read(self) -> bool:
        return self.input_length is None and self.read_count < self.read_limit and not self.state.is_halted

    def _read_batch(self, batch_size: int) -> bool:
        """Read up to `batch_size` inputs while the pool has capacity. Return whether more may be read."""
        scheduler, slice_end = self.scheduler, monotonic() + TIME_SLICE_SECONDS
        stop_count = min(self.read_count + batch_size, self.read_limit)
        # Each input has a task before the next read, which may block (imap_is_work_conserving).
        while not (scheduler.needs_task() and scheduler.add_task()) and self._may_read():
            if self.read_count == stop_count or monotonic() > slice_end:
                return True
            self._read_inputs(stop_count)
        return False

    def _read_inputs(self, stop_count: int) -> None:
        """Read up to `stop_count`, the end of the input, or the first item that needs a new task."""
        state, entry = self.state, (self.read_count - 1, None)
        append, pending_tasks = state.items.append, state.pending_tasks
        if state.core.forked:
            raise cf.BrokenExecutor(_FORKED_MESSAGE)
        try:
            if state.core.get_run_state() != RUNNING:
                self.is_truncated = next(self.inputs, None) is not None
            else:
                for entry in islice(self.inputs, stop_count - self.read_count):
                    append(entry)
                    if not pending_tasks:
                        self.read_count = entry[0] + 1
                        return
        except Exception as error:
            if has_signal_handler_frame(error):
                raise
            state.record_error(INPUT_ERROR, error)
            stop_count += 1  # so that the input ends here in any case
        self.read_count = entry[0] + 1
        if self.read_count < stop_count:
            self.input_length = self.read_count

    def _run_reader(self) -> None:
        state = self.state
        try:
            while self.input_length is None and not state.is_halted:
                if not self._may_read():
                    wait_until(lambda: state.is_halted or self._may_read(), self.reader_waiters, None)
                    continue
                self._read_inputs(self.read_count + 1)
                if self.scheduler.needs_task():
                    self.scheduler.add_task()  # if this is rejected, the consumer waits for capacity
                if self.is_nested:
                    wake_all(state.consumer_waiters)
        except BaseException as error:
            state.record_error(INPUT_ERROR, error)
            self.input_length = self.read_count
        wake_all(state.consumer_waiters)

    # Waiting

    def _wait_for_progress(self, index: int) -> bool:
        """Wait until there is something to do. Return False if the result at `index` will never come."""
        state = self.state
        is_worker = state.core.is_own_worker()
        state.awaited_index, self.is_nested = index, self.is_reentered or is_worker
        try:
            action = wait_until(
                partial(self._get_next_action, index), state.consumer_waiters, 0 if is_worker else None
            )
        finally:
            self._unregister_waiters()
        if action is None:  # on a worker, this has to be a wait that can help
            can_progress = partial(self._can_progress, index)
            wait_for_tasks(
                can_progress, state.consumer_waiters, None, state.unfinished_tasks, needs_all=False
            )
        elif action is _RUN_INLINE:
            try:
                self.scheduler.run_inline()
            except BaseException as error:
                self.state.discard_error(error)
                raise
        return action is not _FINISH

    def _can_progress(self, index: int) -> bool:
        state = self.state
        if index in state.results or index in state.errors or index == self.input_length:
            return True
        if state.is_halted:
            return not state.unfinished_tasks
        return self.scheduler.needs_task() or (self.scheduler.runs_items_inline and bool(state.items))

    def _get_next_action(self, index: int) -> str | None:
        state, core, scheduler = self.state, self.state.core, self.scheduler
        parker = state.consumer_waiters[get_ident()]
        if self.blocking_input:
            core.termination_waiters[state] = parker
        is_terminated = core.get_run_state() == TERMINATED
        # In this order, because the reader can add tasks until the stream halts, and a task stores its
        # outcome before it ends (imap_yields_every_result).
        is_halted = state.is_halted
        is_idle = not state.unfinished_tasks
        if index in state.results:
            return _CONTINUE
        if index in state.errors or index == self.input_length or (is_idle and is_halted):
            return _FINISH
        if core.forked:
            raise cf.BrokenExecutor(_FORKED_MESSAGE)
        if self.is_nested and scheduler.runs_items_inline and state.items and not state.is_halted:
            return _RUN_INLINE  # its drain tasks may be queued behind this thread
        rejection = SHUT_DOWN if is_terminated and self.blocking_input else None
        if scheduler.needs_task():
            register_waiter(core, state, parker)
            rejection = scheduler.add_task()
            if rejection is FULL:
                return _RUN_INLINE if self.is_nested else None
        self._unregister_capacity_waiter()
        if rejection is None:
            return _CONTINUE if not self.blocking_input and self._may_read() else None
        # Read again, because the reader may have added a task before the pool began to reject them.
        is_idle = is_idle and not state.unfinished_tasks
        if not is_idle:
            return None  # the remaining tasks drain the items, and each wakes this wait as it ends
        state.halt(create_submit_error(core, rejection))
        return _CONTINUE

    def _unregister_capacity_waiter(self) -> None:
        state = self.state
        # After `close`, in any case: Ctrl-C may have aborted an earlier call before it woke the next waiter.
        if state in state.core.queue.not_full_waiters or state.is_closed:
            unregister_waiter(state.core, state)

    def _unregister_waiters(self) -> None:
        self._unregister_capacity_waiter()
        self.state.core.termination_waiters.pop(self.state, None)
