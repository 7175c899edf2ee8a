"""Random workloads. One can be the first call of a generated scenario, and then runs alone."""

from __future__ import annotations

from typing import TypeVar

from hypothesis import strategies as st

from ..calls import Call
from ..workloads.async_submit import AsyncSubmitWorkload
from ..workloads.base import SHUTDOWNS
from ..workloads.graceful_shutdown import GracefulShutdownWorkload
from ..workloads.imap import ImapWorkload
from ..workloads.timers import PERIOD_SECONDS, TimerCommands, TimerWorkload
from . import Operation, create_operation

T = TypeVar("T")

WORKER_COUNTS = st.integers(1, 2)
CAPACITIES = st.sampled_from([None, 0, 1])
_SCHEDULE_COMMANDS = st.tuples(st.sampled_from(["once", "rate", "delay"]), st.sampled_from([0, 5, 10]))
_CONTROL_COMMANDS = st.one_of(
    st.just(("cancel", 0)),
    st.tuples(st.sampled_from(["cancel", "interrupt", "run", "stop_keeping", "resize"]), st.integers(0, 1)),
    st.tuples(st.sampled_from(SHUTDOWNS), st.just(0)),
)
_TIMER_COMMANDS = st.one_of(
    _SCHEDULE_COMMANDS, st.tuples(st.just("sleep"), st.sampled_from([0, 5, 10])), _CONTROL_COMMANDS
)


def draw_tuples(
    elements: st.SearchStrategy[T], min_size: int, max_size: int
) -> st.SearchStrategy[tuple[T, ...]]:
    return st.lists(elements, min_size=min_size, max_size=max_size).map(tuple)  # a call must be hashable


@st.composite
def _draw_timer_callers(draw: st.DrawFn) -> tuple[TimerCommands, ...]:
    """The first caller schedules a timer, and mostly wakes just as it is due, so that the two race."""
    kind, delay = draw(_SCHEDULE_COMMANDS)
    sleep = ("sleep", draw(st.sampled_from([0, delay, delay, delay + PERIOD_SECONDS])))
    first_caller = ((kind, delay), sleep, *draw(draw_tuples(_TIMER_COMMANDS, 1, 2)))
    return (first_caller, *draw(draw_tuples(draw_tuples(_TIMER_COMMANDS, 1, 3), 0, 1)))


TIMER_WORKLOADS = st.builds(
    TimerWorkload,
    callers=_draw_timer_callers(),
    core_workers=st.integers(0, 2),
    run_time=st.sampled_from([0, 15]),
    keep_delayed=st.booleans(),
    keep_periodic=st.booleans(),
    catch_up=st.booleans(),
    continue_after_failure=st.booleans(),
)
IMAP_WORKLOADS = st.builds(
    ImapWorkload,
    items=draw_tuples(st.sampled_from(["quick", "slow", "quick", "slow", "late", "fails"]), 0, 5),
    workers=WORKER_COUNTS,
    buffersize=st.integers(1, 4),
    capacity=CAPACITIES,
    ordered=st.booleans(),
    blocking_input=st.booleans(),
    input_fails=st.booleans(),
    closes_after=st.none() | st.integers(1, 2),
    concurrent_call=st.none() | st.sampled_from(["submit", *SHUTDOWNS]),
    concurrent_call_delay=st.integers(0, 2),
)
ASYNC_WORKLOADS = st.builds(
    AsyncSubmitWorkload,
    coroutines=st.integers(2, 4),
    workers=WORKER_COUNTS,
    capacity=CAPACITIES,
    cancelled_coroutine=st.none() | st.integers(0, 1),
    concurrent_call=st.none() | st.sampled_from(["submit", "capacity", *SHUTDOWNS]),
)
STOP_WORKLOADS = st.builds(
    GracefulShutdownWorkload,
    tasks=draw_tuples(st.sampled_from(["quick", "interruptible", "uninterruptible"]), 1, 3),
    workers=WORKER_COUNTS,
    submits_concurrently=st.booleans(),
    is_async=st.booleans(),
)


def create_workload_operation(name: str, workloads: st.SearchStrategy[Call]) -> Operation:
    """Return the operation `name`, which draws one of `workloads` as the first call of a scenario."""
    return create_operation(name, lambda call: call, lambda s: workloads if s.is_first_call else None)


OPERATIONS = [
    *[create_workload_operation("timers", TIMER_WORKLOADS)] * 3,
    *[create_workload_operation("imap", IMAP_WORKLOADS)] * 4,
    *[create_workload_operation("asyncio", ASYNC_WORKLOADS)] * 2,
    create_workload_operation("stop", STOP_WORKLOADS),
]
