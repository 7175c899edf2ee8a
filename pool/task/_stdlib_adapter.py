"""What `concurrent.futures.wait` and `as_completed` need of a future, without a lock.

They acquire each future's `_condition`, read its `_state`, append a waiter to its `_waiters` and release.
A real lock there would let a `KeyboardInterrupt` block a worker forever, so `_condition` does nothing, and
a future may finish between those steps. `append` therefore notifies the waiter if the future is done by then.

The standard waiters take locks and miscount a repeated notification. On the first `append`, a waiter's class
is changed to `_LockFreeWaiter`, which any thread or signal handler may notify any number of times.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import _base
from types import FrameType
from typing import Any
from weakref import ref

from ..base import _registry
from ..base._parking import WaitQueue, wake_all
from ..base._platform import get_current_worker
from ._claim import FAILED, SUCCEEDED
from ._waiting import wait_for_tasks

_STATE_NAMES = ("PENDING", "RUNNING", "RUNNING", "FINISHED", "FINISHED", "CANCELLED_AND_NOTIFIED")
_DONE_STATE_NAMES = _STATE_NAMES[SUCCEEDED:]

_awaited_futures: _registry.Registry = set()  # those that may have PENDING cached


class _NoOp:
    """Every future's `_condition`, and the `_waiters` of one that no wait has seen unfinished."""

    __slots__ = ()
    # C functions with no effect, because `wait` calls them for each future. Both return a false value here.
    acquire = release = __enter__ = bool
    __exit__ = append = remove = "".format


NO_OP = _NoOp()


class StateDescriptor:
    """Computes `future._state`. An instance attribute caches it while it is PENDING, and once it is final.

    PENDING must not be cached once the future is seen done, or `as_completed(timeout=0)` would time out.
    """

    def __get__(self, future: Any, owner: type | None = None) -> Any:
        if future is None:
            return self
        if future._task_state < SUCCEEDED and (waiters := _get_waiter_set(future)).is_unclaimed:
            future.__dict__.update(waiters.pending_attributes)  # atomic, and a no-op after `note_claim`
            future.__dict__.setdefault("_waiters", waiters)  # saves the call of `WaitersDescriptor`
            return "PENDING"
        state = future._get_visible_state()
        if state >= SUCCEEDED:
            future._state = _STATE_NAMES[state]
        return _STATE_NAMES[state]


class WaitersDescriptor:
    """Creates `future._waiters` on first use. The instance attribute then shadows this descriptor."""

    def __get__(self, future: Any, owner: type | None = None) -> Any:
        if future is None:
            return self
        # In this order: a wait that saw the future unfinished created the set before the future finished.
        is_needed = future._task_state < SUCCEEDED or future._standard_waiters is not None
        return future.__dict__.setdefault("_waiters", _get_waiter_set(future) if is_needed else NO_OP)


class _WaiterSet(dict[Any, None]):
    """A future's waiters, with the two methods of `list` that the standard library calls."""

    __slots__ = ("get_future", "is_unclaimed", "pending_attributes")
    get_future: Callable[[], Any]  # a weak reference, so that releasing a future needs no cycle collection
    is_unclaimed: bool  # if true, the future is pending, and whoever claims it will see this set
    pending_attributes: dict[str, str]  # what `StateDescriptor` may cache; `note_claim` empties it
    remove = dict.pop

    def append(self, waiter: Any) -> None:
        if (type(waiter) is _LockFreeWaiter or _try_convert_waiter(waiter)) and waiter.records_appends:
            waiter.unfinished[self.get_future()] = None
        self[waiter] = None
        # It may have finished since `_state` was read (waiters_wake).
        if not self.is_unclaimed and (future := self.get_future()).done():
            _notify_waiter(waiter, future)


def _get_waiter_set(future: Any) -> _WaiterSet:
    future._needs_slow_path = True
    waiters: _WaiterSet | None = future._standard_waiters
    if waiters is None:
        waiters = _WaiterSet()
        waiters.get_future, waiters.is_unclaimed = ref(future), future._core is not None
        waiters.pending_attributes = {"_state": "PENDING"}
        _registry.track(_awaited_futures, future)  # first, because another thread may use the set and fork
        waiters = future.__dict__.setdefault("_standard_waiters", waiters)
    if waiters.is_unclaimed and (not future._is_unstarted() or future._core.forked):
        waiters.is_unclaimed = False
    return waiters


def note_claim(future: Any) -> None:
    """Invalidate what was cached while `future` was pending."""
    future._standard_waiters.is_unclaimed = False
    future._standard_waiters.pending_attributes.clear()  # first, so that PENDING is not cached again
    future.__dict__.pop("_state", None)


def invalidate_caches_after_fork() -> None:
    """An inherited future fails in the child without a claim, so nothing else would call `note_claim`."""
    for future in _registry.list_members(_awaited_futures):
        if future._standard_waiters is not None:
            note_claim(future)


def notify_waiters(future: Any) -> None:
    """Tell each waiter that `future` is done. Idempotent, and takes no lock."""
    for waiter in dict(future._standard_waiters or ()):
        _notify_waiter(waiter, future)


def _notify_waiter(waiter: Any, future: Any) -> None:
    state = future._get_visible_state()
    if state == SUCCEEDED:
        waiter.add_result(future)
    elif state == FAILED:
        waiter.add_exception(future)
    else:
        waiter.add_cancelled(future)


class _LockFreeWaiter:
    """Replaces the three standard waiter classes, and is also the waiter's `event`.

    Standard futures in the same call notify it too.
    """

    finished: deque[ref[Any]]  # may repeat a future; the caller's own set keeps the futures alive
    unfinished: dict[Any, None]  # complete if `counts_down`; otherwise kept only if `records_appends`
    wait_queue: WaitQueue
    counts_down = False  # ALL_COMPLETED or FIRST_EXCEPTION
    records_appends = False  # a waiting worker may have to run the futures' tasks
    rechecks_cycle = False  # FIRST_EXCEPTION on a worker: the futures that remain may all be waiting for it
    is_streaming = False  # `as_completed`
    stop_on_exception = False
    has_failure = False

    def add_result(self, future: Any) -> None:
        self.finished.append(ref(future))
        self.unfinished.pop(future, None)
        if self.wait_queue and (self.rechecks_cycle or self.is_set()):
            wake_all(self.wait_queue)

    add_cancelled = add_result

    def add_exception(self, future: Any) -> None:
        if self.stop_on_exception:
            self.finished.append(ref(future))  # first, because the caller may return on the next line
            self.has_failure = True
        self.add_result(future)

    @property
    def finished_futures(self) -> list[Any]:
        """Take the futures that were reported since the last read, each once."""
        finished = self.finished
        futures: dict[Any, None] = dict.fromkeys([finished.popleft()() for _ in range(len(finished))])
        futures.pop(None, None)
        if not self.is_streaming:
            return list(futures)
        # `as_completed` removes its waiter from a future before yielding it, and must not yield it again.
        return [future for future in futures if self in future._waiters]

    @finished_futures.setter
    def finished_futures(self, _: list[Any]) -> None:
        """`as_completed` assigns an empty list after each read, which has already taken the futures."""

    @property
    def event(self) -> _LockFreeWaiter:
        return self

    def is_set(self) -> bool:
        return self.has_failure or not self.unfinished if self.counts_down else bool(self.finished)

    def clear(self) -> None:
        """Nothing to reset: `is_set` is derived from `finished`."""

    def wait(self, timeout: float | None = None) -> bool:
        if self.is_set() or (timeout is not None and timeout <= 0):
            return self.is_set()
        needs_all = self.counts_down and not self.stop_on_exception
        return wait_for_tasks(
            self.is_set, self.wait_queue, timeout, self.unfinished, needs_all=needs_all, interruptible=False
        )


def _try_convert_waiter(waiter: Any) -> bool:
    """Make a standard waiter a `_LockFreeWaiter`. No other thread can notify it: its futures are locked."""
    waiter_class, unfinished = type(waiter), {}
    if waiter_class is _base._AllCompletedWaiter:
        # Its `num_pending_calls` does not tell which futures were counted, and ours may have finished since.
        if (futures := _find_awaited_futures()) is None:
            return False
        unfinished = {future: None for future in futures if future._state not in _DONE_STATE_NAMES}
        waiter.counts_down = True
        waiter.rechecks_cycle = waiter.stop_on_exception and get_current_worker() is not None
    elif waiter_class is _base._AsCompletedWaiter or waiter_class is _base._FirstCompletedWaiter:
        waiter.is_streaming = waiter_class is _base._AsCompletedWaiter
        waiter.records_appends = get_current_worker() is not None
        if waiter.records_appends:
            # `append` misses the standard futures, and a wait with no future counts toward starvation.
            futures = [future for future in _find_awaited_futures() or () if future._condition is not NO_OP]
            unfinished = {future: None for future in futures if future._state not in _DONE_STATE_NAMES}
    else:
        return False
    waiter.unfinished, waiter.wait_queue = unfinished, {}
    waiter.finished = deque(map(ref, waiter.finished_futures))
    waiter.finished_futures.clear()
    waiter.__class__ = _LockFreeWaiter
    return True


def _find_awaited_futures() -> Any:
    """Return the first argument of the standard library's call that is installing a waiter, or None."""
    code = _base._create_and_install_waiters.__code__  # type: ignore[attr-defined]
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals[code.co_varnames[0]]
