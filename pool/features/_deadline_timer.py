"""The timer thread for a pool's timeouts and rate limits.

It starts on first use, parks until the earliest deadline, and exits when the pool terminates. Other
threads only write `_new_deadlines`, so a deadline that is cancelled soon never reaches the heap.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from ..base._errors import RejectedExecutionError, report_uncaught_exception
from ..base._parking import compute_remaining, create_parker, park, unpark
from ..base._platform import get_ident, monotonic
from ..core._ctl import TERMINATED
from ..core._pool_core import PoolCore
from ._background_thread import start_background_thread

DeferredCallback = Callable[[], object]
# It must not block. Work that may run users' code is returned, and runs on another thread.
DeadlineCallback = Callable[[], DeferredCallback | None]


class Deadline:
    __slots__ = ("callback",)

    def __init__(self, callback: DeadlineCallback) -> None:
        self.callback: DeadlineCallback | None = callback


class DeadlineTimer:
    def __init__(self, core: PoolCore) -> None:
        self._core = core
        self._parker = create_parker()
        self._thread_id: dict[int, int] = {}  # write-once; a thread that loses the race to set it exits
        self._new_deadlines: dict[Deadline, float] = {}
        self._next_wakeup = inf

    def schedule(self, due_time: float, callback: DeadlineCallback) -> Deadline:
        """Call `callback` at `due_time`. Raises `RejectedExecutionError` if the thread cannot start."""
        if not self._thread_id and self._core.get_run_state() != TERMINATED:
            start_background_thread(self._core, self._run, "timer", joined=True)
        deadline = Deadline(callback)
        self._new_deadlines[deadline] = due_time
        # The timer resets `_next_wakeup` and then reads `_new_deadlines` (timeout_is_prompt).
        if due_time < self._next_wakeup:
            unpark(self._parker)
        return deadline

    def cancel(self, deadline: Deadline | None) -> None:
        if deadline is not None:
            deadline.callback = None
            self._new_deadlines.pop(deadline, None)

    def is_current_thread(self) -> bool:
        return self._thread_id.get(0) == get_ident()

    def _run(self) -> None:
        if self._thread_id.setdefault(0, get_ident()) != get_ident():
            return
        self._core.termination_waiters[self] = self._parker
        heap: list[tuple[float, int, Deadline]] = []
        sequence_numbers, compaction_size = count(), 64
        while self._core.get_run_state() != TERMINATED:
            self._next_wakeup = inf
            for deadline, due_time in dict(self._new_deadlines).items():
                self._new_deadlines.pop(deadline, None)
                heappush(heap, (due_time, next(sequence_numbers), deadline))
            if len(heap) > compaction_size:
                heap = [entry for entry in heap if entry[2].callback is not None]
                heapify(heap)
                compaction_size = 2 * len(heap) + 64
            self._run_due_callbacks(heap)
            self._next_wakeup = heap[0][0] if heap else inf
            park(self._parker, compute_remaining(heap[0][0]) if heap else None)
        self._core.termination_waiters.pop(self, None)

    def _run_due_callbacks(self, heap: list[tuple[float, int, Deadline]]) -> None:
        follow_ups: deque[DeferredCallback] = deque()
        now = monotonic()
        while heap and heap[0][0] <= now:
            deadline = heappop(heap)[2]
            callback, deadline.callback = deadline.callback, None
            try:
                if callback is not None and (follow_up := callback()) is not None:
                    follow_ups.append(follow_up)
            except BaseException as error:
                report_uncaught_exception(error)
        if follow_ups and not _try_start_callback_thread(self._core, follow_ups):
            _run_each(follow_ups)


def _try_start_callback_thread(core: PoolCore, follow_ups: deque[DeferredCallback]) -> bool:
    try:
        target = partial(_run_callback_thread, core, follow_ups)
        start_background_thread(core, target, "timeout callbacks", joined=True)
    except RejectedExecutionError:
        return False
    return True


def _run_callback_thread(core: PoolCore, follow_ups: deque[DeferredCallback]) -> None:
    # A follow-up may block, so a successor shares the rest. The chain ends once `follow_ups` is drained.
    if len(follow_ups) > 1:
        _try_start_callback_thread(core, follow_ups)
    _run_each(follow_ups)


def _run_each(follow_ups: deque[DeferredCallback]) -> None:
    while True:
        try:
            follow_up = follow_ups.popleft()
        except IndexError:
            return
        try:
            follow_up()
        except BaseException as error:
            report_uncaught_exception(error)


def get_timer(core: PoolCore) -> DeadlineTimer:
    timer: DeadlineTimer | None = core.extensions.get(DeadlineTimer)
    return timer or core.extensions.setdefault(DeadlineTimer, DeadlineTimer(core))
