"""Parking a thread, and waiting for a condition with a timeout and interruption.

A thread parks on a *parker*: a raw lock of its own that other threads release, like the permit of
the JDK's `LockSupport`. `Condition` and `Event` are not used, because a `KeyboardInterrupt` inside
them can leave their lock held. `unpark` is idempotent, and a spurious wake-up only makes the waiter
test its predicate again, so a wake-up can always be repeated.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol, TypeVar

from . import _validation
from ._errors import Interrupted
from ._platform import (
    TIMEOUT_MAX,
    Lock,
    LockType,
    get_current_worker,
    get_ident,
    monotonic,
    raised_by_handler,
)

T = TypeVar("T")


class Waiter(Protocol):
    """What `unpark` needs: a parker, or an adapter that wakes an event loop."""

    def locked(self) -> bool: ...
    def release(self) -> None: ...


# Waiters in order of arrival, by thread id or another key. Each stays until it removes itself.
WaitQueue = dict[object, Waiter]


def create_parker() -> LockType:
    parker = Lock()
    parker.acquire()
    return parker


def unpark(parker: Waiter) -> None:
    if parker.locked():
        try:
            parker.release()
        except RuntimeError as error:  # another thread released it first
            if raised_by_handler(error):
                raise


def park(parker: LockType, timeout: float | None) -> None:
    if timeout is None:
        parker.acquire()
    else:
        parker.acquire(True, min(timeout, TIMEOUT_MAX))


def peek_first(items: Collection[T], order: Callable[[Any], Iterator[T]] = iter) -> T | None:
    """The first item of a dictionary or view that other threads may be changing, or None."""
    while items:
        try:
            # Without the GIL, a dictionary yields nothing while it is being resized (waiters_wake).
            if (head := next(order(items), None)) is not None:
                return head
        except RuntimeError as error:
            if raised_by_handler(error):
                raise
    return None


def wake_first(wait_queue: WaitQueue) -> None:
    """Wake the oldest waiter, which wakes the next one when it leaves the queue."""
    parker = peek_first(wait_queue.values())
    if parker is not None and parker.locked():  # under load it is usually unparked already
        unpark(parker)


def wake_all(wait_queue: WaitQueue) -> None:
    # Not `wait_queue.copy()`, inside which the garbage collector can run before Python 3.12.
    for parker in dict(wait_queue).values():
        unpark(parker)


def forget_other_threads(wait_queue: WaitQueue) -> None:
    """In a forked child, only the forking thread can still be waiting."""
    for key in wait_queue.keys() - {get_ident()}:
        del wait_queue[key]


def compute_deadline(timeout: float | None) -> float | None:
    return None if timeout is None else monotonic() + timeout


def compute_remaining(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - monotonic())


def min_timeout(first: float | None, second: float | None) -> float | None:
    """The smaller of two timeouts or deadlines, where None is infinite."""
    return second if first is None else first if second is None else min(first, second)


def wait_until(
    predicate: Callable[[], T | None],
    wait_queue: WaitQueue,
    timeout: float | None,
    *,
    interruptible: bool = True,
    get_retry_delay: Callable[[], float | None] | None = None,
) -> T | None:
    """Call `predicate` at each wake-up and return its first true result, or None after `timeout`.

    `get_retry_delay` bounds each park, for a predicate that becomes true with time alone.
    """
    deadline = None if timeout is None else compute_deadline(timeout)
    worker = get_current_worker()
    parker, thread_id = create_parker(), get_ident()
    # A signal handler that waits replaces the entry of the wait that it suspended, and restores it.
    suspended_waiter = wait_queue.get(thread_id)
    try:
        try:
            # Registering before the test closes the race with a wake-up in between (waiters_wake).
            wait_queue[thread_id] = parker
            if worker is not None:
                worker.waits[parker] = parker
            while not (result := predicate()):
                remaining = None if deadline is None else compute_remaining(deadline)
                if remaining == 0:
                    return None
                if worker is not None and interruptible:
                    raise_if_interrupted()
                park(
                    parker,
                    remaining if get_retry_delay is None else min_timeout(remaining, get_retry_delay()),
                )
            return result
        finally:
            if worker is not None:
                worker.waits.pop(parker, None)
            remove_waiter(wait_queue, thread_id, suspended_waiter)
    except BaseException:
        remove_waiter(wait_queue, thread_id, suspended_waiter)  # Ctrl-C may have aborted the first call
        raise


def remove_waiter(wait_queue: WaitQueue, key: object, suspended_waiter: Waiter | None = None) -> None:
    """Leave `wait_queue`, and pass on the wake-up that this waiter may have consumed."""
    if suspended_waiter is None:
        wait_queue.pop(key, None)
    else:
        wait_queue[key] = suspended_waiter
        unpark(suspended_waiter)
    if wait_queue:
        wake_first(wait_queue)


def interrupted() -> bool:
    """Return whether the calling task is interrupted. Once true, it stays true for that task."""
    worker = get_current_worker()
    return worker is not None and worker.is_interrupted()


def raise_if_interrupted() -> None:
    worker = get_current_worker()
    if worker is not None and worker.is_interrupt_deliverable():
        raise Interrupted("this task was interrupted; let the exception propagate to end it")


def sleep(seconds: _validation.Seconds) -> None:
    """Like `time.sleep`, but raise `Interrupted` as soon as the calling task is interrupted.

    `seconds` is a number or a `timedelta`, and a negative value means zero.
    """
    wait_until(bool, {}, _validation.parse_delay("seconds", seconds))
    raise_if_interrupted()
