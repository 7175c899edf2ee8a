"""Submitting many tasks in one call: `map`, `invoke_all` and `invoke_any`.

Each takes the executor's public `submit`, which subclasses and progress bars override.
"""

from __future__ import annotations

import concurrent.futures as cf
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, repeat
from typing import Any, TypeVar

from ..base import _validation
from ..base._errors import Reason, RejectedExecutionError, call_with_retry_on_interrupt
from ..base._parking import WaitQueue, compute_deadline, compute_remaining, wake_all
from ..base._platform import get_current_worker, has_signal_handler_frame
from ..base._validation import Seconds
from ..task._future import Future, Task
from ..task._waiting import wait_for_tasks

T = TypeVar("T")
Submit = Callable[..., Future[Any]]

_HELPING_LOOKAHEAD = 32  # how many later tasks a waiting worker of a starved pool may run


def _cancel_all(futures: Iterable[Task]) -> None:
    for future in futures:
        future.cancel()


def _stop_all(submitted: Collection[Task]) -> None:
    # An override of `submit` may return another class, which can only be cancelled.
    _cancel_all([future for future in submitted if not hasattr(future, "interrupt")])
    futures = [future for future in submitted if hasattr(future, "interrupt")]
    # All are cancelled first, or a worker freed by an interrupt would start the next one.
    _cancel_all(futures)
    for future in futures:
        future.interrupt()


def _ignore_errors(futures: Iterable[Task]) -> None:
    for future in futures:
        if isinstance(future, Future) and not future.cancelled():  # an override may return another class
            future._mark_retrieved()


def _wait_for_first(futures: deque[Future[T]], timeout: float | None) -> None:
    if not isinstance(futures[0], Future):
        futures[0].exception(timeout)
    elif get_current_worker() is None:
        futures[0]._wait(timeout)
    else:
        futures[0]._wait(timeout, tuple(islice(futures, 1, _HELPING_LOOKAHEAD)))


def map_tasks(
    submit: Submit,
    fn: Callable[..., T],
    iterables: tuple[Iterable[Any], ...],
    timeout: Seconds | None,
    buffersize: int | None,
) -> Iterator[T]:
    _validation.validate_callable("fn", fn)
    if buffersize is not None:
        if not isinstance(buffersize, int) or isinstance(buffersize, bool):
            raise TypeError(f"buffersize must be an integer or None, not {buffersize!r}")
        if buffersize < 1:
            raise ValueError(f"buffersize must be None or > 0, not {buffersize!r}")
    deadline = compute_deadline(_validation.parse_timeout(timeout))
    submissions = map(submit, repeat(fn), *iterables) if iterables else iter(())
    futures: deque[Future[T]] = deque()
    try:
        futures.extend(islice(submissions, buffersize))
    except BaseException as error:
        # After any other Exception the submitted tasks run, as in the standard pool.
        is_overloaded = isinstance(error, RejectedExecutionError) and error.reason is not Reason.SHUT_DOWN
        if is_overloaded or not isinstance(error, Exception):
            call_with_retry_on_interrupt(_cancel_all, futures)
        raise
    return _iterate_results(futures, deadline, submissions if buffersize else None)


def _iterate_results(
    futures: deque[Future[T]], deadline: float | None, submissions: Iterator[Future[T]] | None
) -> Iterator[T]:
    has_delivered = False
    try:
        while futures:
            if submissions is not None:
                futures.extend(islice(submissions, 1))
            # It stays in the deque while it is awaited, to be cancelled with the rest,
            # and no local holds it or its value afterwards.
            if not futures[0].done():
                _wait_for_first(futures, compute_remaining(deadline))
            has_delivered = True
            yield futures.popleft().result()
    finally:
        call_with_retry_on_interrupt(_cancel_all, futures)
        if has_delivered:
            _ignore_errors(futures)
        futures.clear()


def _validate_callables(tasks: Iterable[Callable[[], T]]) -> list[Callable[[], T]]:
    return [_validation.validate_callable("each task", task) for task in tasks]


def invoke_all(submit: Submit, tasks: Iterable[Callable[[], T]], timeout: Seconds | None) -> list[Future[T]]:
    deadline = compute_deadline(_validation.parse_timeout(timeout))
    calls = _validate_callables(tasks)
    futures: list[Future[T]] = []
    try:
        for call in calls:
            futures.append(Future() if compute_remaining(deadline) == 0 else submit(call))
        unfinished = deque(futures)
        while unfinished:
            try:
                _wait_for_first(unfinished, compute_remaining(deadline))
            except (cf.TimeoutError, cf.CancelledError) as error:
                if has_signal_handler_frame(error):
                    raise
                if isinstance(error, cf.TimeoutError):
                    break
            unfinished.popleft()
    finally:
        call_with_retry_on_interrupt(_stop_all, futures)
    return futures


def invoke_any(submit: Submit, tasks: Iterable[Callable[[], T]], timeout: Seconds | None) -> T:
    seconds = _validation.parse_timeout(timeout)
    deadline = compute_deadline(seconds)
    calls = deque(_validate_callables(tasks))
    if not calls:
        raise ValueError("tasks must hold at least one callable, but it is empty")
    futures: list[Future[T]] = []
    unfinished: dict[Future[T], None] = {}
    finished: deque[Future[T]] = deque()
    wait_queue: WaitQueue = {}

    def on_done(future: Future[T]) -> None:
        finished.append(future)
        unfinished.pop(future, None)
        wake_all(wait_queue)

    try:
        for remaining_count in range(len(calls), 0, -1):
            while calls and not finished:
                futures.append(submit(calls.popleft()))
                unfinished[futures[-1]] = None
                futures[-1].add_done_callback(on_done)
                if compute_remaining(deadline) == 0:
                    break
            if not wait_for_tasks(
                finished.__len__, wait_queue, compute_remaining(deadline), unfinished, needs_all=False
            ):
                break
            if remaining_count == 1 or (not finished[0].cancelled() and _has_succeeded(finished[0])):
                _ignore_errors(futures)
                return finished.popleft().result()
            finished.popleft()
        raise cf.TimeoutError(f"no task succeeded within {seconds:g} s")
    finally:
        call_with_retry_on_interrupt(_stop_all, futures)
        futures.clear()
        unfinished.clear()
        finished.clear()


def _has_succeeded(future: Task) -> bool:
    # Not `exception()`: a failure is still logged if the call then times out.
    return future._exception is None
