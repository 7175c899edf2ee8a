"""The pool's classes that are checked for linearizability, each with its model and its calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import verified_pool as vp

from .. import engine
from .checker import Implementation, invoke_method
from .program import Invocation
from .sequential_models import (
    DelayQueueModel,
    FutureModel,
    LinkedQueueModel,
    QueueModel,
    SynchronousQueueModel,
)

TIMEOUT_SECONDS = 2
DELAY_UNIT_SECONDS = 100  # far more than the timeouts of one program add up to
CAPACITY = 2


def call(name: str, *arguments: object) -> Invocation:
    """Shorthand for an `Invocation`."""
    return Invocation(name, arguments)


class CheckedClass(NamedTuple):
    """A class, its model, and the calls from which its programs are made."""

    implementation: Implementation
    model: Implementation
    mutators: list[Invocation]
    observers: list[Invocation]
    setups: list[tuple[Invocation, ...]]  # each leads to one of the initial states
    final: tuple[Invocation, ...]  # these reveal the whole state


def _get_priority(item: int) -> int:
    return item // 10


def _get_delay(item: int) -> int:
    return item - item % DELAY_UNIT_SECONDS


def _round_to_delay_unit(seconds: float) -> int:
    return round(seconds / DELAY_UNIT_SECONDS) * DELAY_UNIT_SECONDS


class _ObservedDelayQueue(vp.DelayQueue[Any]):
    """Reports times as `DelayQueueModel` does, so that an early or a late `take` is a wrong result."""

    def __init__(self) -> None:
        super().__init__(key=_get_delay, capacity=CAPACITY)
        self._start_time = engine.get_virtual_time()

    def take(self) -> tuple[int, int]:
        return super().take(), _round_to_delay_unit(engine.get_virtual_time() - self._start_time)

    def ready_in(self) -> int | None:
        seconds = super().ready_in()
        return None if seconds is None else _round_to_delay_unit(seconds)


class _ObservedFuture(vp.Future[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.callback_states: list[bool] = []

    def set_key_error(self) -> None:
        self.set_exception(KeyError())

    def add_counted_callback(self) -> None:
        self.add_done_callback(lambda future: self.callback_states.append(future.done()))

    def count_callback_invocations(self) -> int:
        """The number of callbacks that have run, or -1 if one ran before the future was done."""
        return len(self.callback_states) if all(self.callback_states) else -1


def _invoke_with_timeout_check(target: object, invocation: Invocation) -> object:
    """The models have no clock, so a timed call that gives up early is given a result that no model has."""
    is_timed = invocation.name.startswith(("offer", "poll")) and invocation.arguments[-1:] == (
        TIMEOUT_SECONDS,
    )
    deadline = engine.get_virtual_time() + TIMEOUT_SECONDS
    result = invoke_method(target, invocation)
    if is_timed and not result and engine.get_virtual_time() < deadline:
        return f"{result}, before the timeout"
    return result


def set_capacity(capacity: int | None) -> Invocation:
    """The assignment `queue.capacity = capacity`."""
    return call("__setattr__", "capacity", capacity)


# The items 10 to 19 have equal priorities, and 1 has a lower one.
_TRANSFERS = [
    call("offer", 11),
    call("offer", 12, TIMEOUT_SECONDS),
    call("put", 1),
    call("poll"),
    call("poll", TIMEOUT_SECONDS),
    call("take"),
    call("drain"),
    call("drain", 1),
]
_QUEUE_MUTATORS = [*_TRANSFERS, call("remove", 11), call("clear"), set_capacity(1), set_capacity(3)]
_QUEUE_OBSERVERS = [*map(call, ["peek", "__len__", "__iter__", "remaining_capacity", "capacity"])]
DEQUE_MUTATORS = [
    call("offer_first", 13),
    call("offer_first", 14, TIMEOUT_SECONDS),
    call("put_first", 15),
    call("poll_last"),
    call("poll_last", TIMEOUT_SECONDS),
    call("take_last"),
]


def _describe_queue(create_queue: Callable[[], object], create_model: Callable[[], object]) -> CheckedClass:
    return CheckedClass(
        Implementation(create_queue, _invoke_with_timeout_check),
        Implementation(create_model),
        _QUEUE_MUTATORS,
        _QUEUE_OBSERVERS,
        [(), (call("put", 11),), (call("put", 11), call("put", 10))],
        (call("__iter__"),),
    )


CHECKED_CLASSES = {
    "array": _describe_queue(partial(vp.ArrayBlockingQueue, CAPACITY), partial(QueueModel, CAPACITY)),
    "linked": _describe_queue(vp.LinkedBlockingQueue, partial(LinkedQueueModel, None)),
    "deque": _describe_queue(
        partial(vp.LinkedBlockingDeque, CAPACITY), partial(QueueModel, CAPACITY)
    )._replace(
        mutators=[*DEQUE_MUTATORS, *_QUEUE_MUTATORS], observers=[*_QUEUE_OBSERVERS, call("peek_last")]
    ),
    "priority": _describe_queue(
        partial(vp.PriorityBlockingQueue, key=_get_priority, capacity=CAPACITY),
        partial(QueueModel, CAPACITY, _get_priority),
    ),
    "delay": _describe_queue(_ObservedDelayQueue, partial(DelayQueueModel, CAPACITY, _get_delay))._replace(
        observers=[*_QUEUE_OBSERVERS, call("ready_in")]
    ),
    "synchronous": _describe_queue(vp.SynchronousQueue, SynchronousQueueModel)._replace(
        mutators=[*_TRANSFERS, call("remove", 11), call("clear")], setups=[()]
    ),
    "future": CheckedClass(
        Implementation(_ObservedFuture),
        Implementation(FutureModel),
        [
            *map(call, ["cancel", "set_running_or_notify_cancel", "interrupt", "add_counted_callback"]),
            call("set_result", 1),
            call("set_key_error"),
        ],
        [
            *map(call, ["cancelled", "running", "done", "result", "exception"]),
            call("result", 0),
            call("exception", TIMEOUT_SECONDS),
        ],
        [(), (call("add_counted_callback"),), (call("set_running_or_notify_cancel"),)],
        (call("count_callback_invocations"), call("running"), call("result", 0)),
    ),
}
