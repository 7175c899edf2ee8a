"""The six queues and `Future` against their sequential models: every pair of calls, and longer programs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, product

from ..engine import Bounds
from ..linearizability.pool_classes import (
    CHECKED_CLASSES,
    DEQUE_MUTATORS,
    TIMEOUT_SECONDS,
    call,
    set_capacity,
)
from ..linearizability.program import ConcurrentProgram, Invocation
from ..linearizability.scenario import LinearizabilityScenario

Calls = Sequence[Invocation]


def _create_program(class_name: str, setup: Calls, *threads: Calls) -> ConcurrentProgram:
    return ConcurrentProgram(tuple(setup), tuple(map(tuple, threads)), CHECKED_CLASSES[class_name].final)


def _create_scenario(
    class_name: str, suffix: str, programs: Iterable[Sequence[Calls]], bounds: Bounds, cost: float = 1
) -> LinearizabilityScenario:
    """Each of `programs` is the setup calls, followed by the calls of each thread."""
    return LinearizabilityScenario(
        f"linearizable/{class_name}-{suffix}",
        class_name,
        tuple(_create_program(class_name, *program) for program in programs),
        bounds=bounds,
        cost=cost,
    )


def _create_pairs_scenario(class_name: str) -> LinearizabilityScenario:
    """Each mutator against each call, from each initial state."""
    checked = CHECKED_CLASSES[class_name]
    pairs = [
        *combinations_with_replacement(checked.mutators, 2),
        *product(checked.mutators, checked.observers),
    ]
    programs = [
        (setup, [first], [second])
        for setup_index, setup in enumerate(checked.setups)
        for first, second in pairs
        # The deque inherits the other calls, so it has their pairs from one initial state only.
        if class_name != "deque" or first in DEQUE_MUTATORS or setup_index == 1
    ]
    return _create_scenario(class_name, "pairs", programs, Bounds(1, timeouts=1), cost=4)


_TAKE, _POLL, _PEEK, _LENGTH = map(call, ["take", "poll", "peek", "__len__"])
_TIMED_POLL, _TIMED_OFFER = call("poll", TIMEOUT_SECONDS), call("offer", 13, TIMEOUT_SECONDS)
_PUT_10, _PUT_11, _PUT_12 = (call("put", item) for item in (10, 11, 12))
_FULL = [set_capacity(2), call("put", 18), call("put", 19)]

# Two waiters, one of which must pass a wake-up on to the other, also when it times out.
_TWO_CONSUMERS: list[Sequence[Calls]] = [
    ([], [_TAKE], [_TAKE], [_PUT_10, _PUT_11]),
    ([], [_TIMED_POLL], [_TAKE], [_PUT_10]),
]
_TWO_PRODUCERS: list[Sequence[Calls]] = [
    (_FULL, [_PUT_10], [_PUT_11], [_POLL, _POLL]),
    (_FULL, [_TIMED_OFFER], [_PUT_11], [_POLL]),
    (_FULL, [_PUT_10], [_PUT_11], [call("clear")]),
    (_FULL, [_PUT_10], [_PUT_11], [set_capacity(None)]),
]
# One call overlaps two, which shows an intermediate state, or a stale read, that a pair cannot.
_OVERLAPS: list[Sequence[Calls]] = [
    ([], [_PUT_10], [_PUT_11, _PEEK]),
    ([_PUT_10], [call("remove", 10)], [_PUT_10, _POLL]),
    ([_PUT_10, _PUT_11], [call("remove", 11)], [call("remove", 11)]),
    ([_PUT_10, _PUT_11], [call("remove", 11)], [_POLL, _POLL]),
    ([_PUT_10], [_POLL], [_PUT_11, _POLL]),
    ([_PUT_10], [_PEEK], [_PUT_11, _POLL]),
    ([_PUT_10], [call("__iter__")], [_PUT_11, _POLL]),
    ([set_capacity(1)], [call("remaining_capacity")], [set_capacity(2), _PUT_10]),
    ([set_capacity(2)], [call("offer", 10)], [_PUT_11, set_capacity(1), _LENGTH]),
    ([set_capacity(1)], [call("offer", 10)], [_LENGTH, call("offer", 11), _LENGTH]),
]
_DEQUE_OVERLAPS: list[Sequence[Calls]] = [
    ([_PUT_10], [DEQUE_MUTATORS[0]], [_LENGTH, call(name)])
    for name in ("peek", "peek_last", "poll", "poll_last", "__iter__")
]
_RENDEZVOUS: list[Sequence[Calls]] = [
    ([], [_PUT_10], [_PUT_11], [_TAKE, _TAKE]),
    ([], [_TIMED_OFFER], [_PUT_11], [_TAKE]),
    ([], [_PUT_10], [_POLL], [_POLL]),
    ([], [_TAKE], [call("offer", 10)], [call("offer", 11)]),
]
# An item of 100 or more is due after that many seconds.
_DELAYS: list[Sequence[Calls]] = [
    ([call("put", 200)], [_TAKE], [call("put", 100)]),
    ([call("put", 100)], [_TAKE], [_PUT_10]),
    ([call("put", 100)], [_TAKE], [_TIMED_POLL, call("ready_in")]),
    ([call("put", 100), call("put", 200)], [_TAKE], [_TAKE]),
    ([call("put", 100), call("put", 200)], [_TAKE], [call("remove", 100)]),
    ([], [_TAKE], [_TAKE], [call("put", 200), call("put", 100)]),
]
_FUTURE_WAITERS: list[Sequence[Calls]] = [
    ([], [call("result")], [call("exception")], [ending])
    for ending in (call("cancel"), call("set_result", 1))
]
_FUTURE_OVERLAPS: list[Sequence[Calls]] = [
    ([], [first], [second, call("running"), call("done")])
    for first, second in product(
        map(call, ["cancel", "set_running_or_notify_cancel", "set_key_error"]), repeat=2
    )
]

_STORING_QUEUES = ["array", "linked", "deque", "priority", "delay"]
_WAITER_BOUNDS = Bounds(1, timeouts=1)
SCENARIOS = [
    *map(_create_pairs_scenario, CHECKED_CLASSES),
    *[
        _create_scenario(name, "waiters", _TWO_CONSUMERS + _TWO_PRODUCERS, _WAITER_BOUNDS)
        for name in _STORING_QUEUES
    ],
    *[
        _create_scenario(name, "overlaps", _OVERLAPS + _DEQUE_OVERLAPS * (name == "deque"), Bounds(2))
        for name in _STORING_QUEUES
    ],
    _create_scenario("synchronous", "waiters", _TWO_CONSUMERS + _RENDEZVOUS, _WAITER_BOUNDS),
    _create_scenario("delay", "due-times", _DELAYS, Bounds(1)),
    _create_scenario("future", "waiters", _FUTURE_WAITERS, Bounds(1)),
    _create_scenario("future", "overlaps", _FUTURE_OVERLAPS, Bounds(2)),
]
