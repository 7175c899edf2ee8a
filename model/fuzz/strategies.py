"""Hypothesis strategies for the parts of a scenario. Each shrinks towards its first alternative."""

from __future__ import annotations

from functools import cache
from typing import TypeVar

from hypothesis import strategies as st
from verified_pool import Growth

from ..calls import Call, Prestart, Shutdown, ShutdownNow, Submit
from ..config import Config, Factory, Queue
from ..engine import Bounds
from ..linearizability.pool_classes import CHECKED_CLASSES
from ..linearizability.program import ConcurrentProgram
from ..linearizability.scenario import LinearizabilityScenario
from ..machine.submission import Policy
from ..operations import Operation, Situation

T = TypeVar("T")

SCENARIO_NAME = "fuzz"
MAX_PREEMPTIONS = 3
_CAPACITIES: dict[Queue, list[int | None]] = {"default": [None], "synchronous": [None], "array": [1, 2]}


def weighted(*pairs: tuple[T, int]) -> st.SearchStrategy[T]:
    """One of the values in the `(value, weight)` pairs. `one_of` would merge repeated alternatives."""
    return st.sampled_from([value for value, weight in pairs for _ in range(weight)])


_RARELY_TRUE = weighted((False, 5), (True, 1))
SHUTDOWN_CALLS: st.SearchStrategy[Call] = weighted(
    (Shutdown(), 2), (Shutdown(wait=True), 1), (Shutdown(cancel_futures=True), 1), (ShutdownNow(), 2)
)
BOUNDS = st.builds(
    Bounds,
    preemptions=st.just(MAX_PREEMPTIONS),
    timeouts=weighted((0, 7), (1, 2), (2, 1)),
    start_failures=weighted((0, 12), (1, 1), (2, 1)),
    ticks=st.just(100_000),  # the engine also switches threads at each twentieth of this
)
# The three FIFO classes share their code, so each has less weight.
_QUEUES: st.SearchStrategy[Queue] = weighted(
    ("default", 4),
    ("linked", 1),
    ("array", 3),
    ("deque", 1),
    ("synchronous", 2),
    ("priority", 2),
    ("delay", 3),
)
_WORKER_COUNTS = weighted((1, 5), (2, 4), (3, 1))
_FACTORIES: st.SearchStrategy[Factory] = weighted(("works", 20), ("declines", 1), ("raises", 1), ("dies", 2))
_KEEP_ALIVES = weighted((60, 7), (0, 3))


@st.composite
def configs(draw: st.DrawFn) -> Config:
    """Any pool of up to 3 workers."""
    max_workers, queue, keep_alive = draw(_WORKER_COUNTS), draw(_QUEUES), draw(_KEEP_ALIVES)
    return Config(
        max_workers=max_workers,
        core_workers=draw(st.sampled_from([None, 0, *range(max_workers + 1)])),
        queue=queue,
        capacity=draw(st.sampled_from(_CAPACITIES.get(queue, [None, 1, 2]))),
        growth=draw(st.sampled_from([None, *Growth])),
        policy=draw(st.sampled_from(Policy)),
        keep_alive=keep_alive,
        core_timeout=draw(_RARELY_TRUE) and keep_alive > 0,
        propagate_context=draw(_RARELY_TRUE),
        factory=draw(_FACTORIES),
    )


# Hypothesis takes longer to build a strategy than to draw from it, so those below are cached.


@cache
def setups(max_workers: int, busy_weight: int) -> st.SearchStrategy[tuple[Call, ...]]:
    """Calls that leave the pool new, idle or, as `busy_weight` grows, with running and queued tasks."""
    running = tuple(Submit(task, "blocks") for task in range(max_workers))
    queued = Submit(max_workers), Submit(max_workers + 1)
    return weighted(
        ((), 8),
        ((Prestart(every=True),), 4),
        ((Submit(0),), 1),
        (running[:1], busy_weight),
        (running, busy_weight),
        (running + queued[:1], 2 * busy_weight),
        (running + queued, busy_weight),
    )


@cache
def plain_submissions(situation: Situation) -> st.SearchStrategy[Call]:
    """A `submit` whose task returns or blocks."""
    ranks = st.sampled_from([0, 1, 1, 2] if situation.is_ranked else [0])
    return st.builds(Submit, st.just(situation.tasks), st.sampled_from(["returns", "blocks"]), ranks)


@cache
def operation_calls(operations: tuple[Operation, ...], situation: Situation) -> st.SearchStrategy[Call]:
    """A call from any of `operations` that applies in `situation`, each with the same probability."""
    strategies = [strategy for operation in operations if (strategy := operation(situation)) is not None]
    return st.sampled_from(strategies).flatmap(lambda strategy: strategy)


@cache
def opening_calls(operations: tuple[Operation, ...]) -> st.SearchStrategy[Call]:
    """A call, such as a workload, from an operation that applies only to the first call of a scenario."""
    later_situation = Situation(tasks=0, is_ranked=False, is_first_call=False)
    opening_operations = tuple(operation for operation in operations if operation(later_situation) is None)
    return operation_calls(opening_operations, later_situation._replace(is_first_call=True))


@st.composite
def linearizability_scenarios(draw: st.DrawFn) -> LinearizabilityScenario:
    """Two or three threads that make up to four calls on a queue or a future."""
    class_name = draw(st.sampled_from(list(CHECKED_CLASSES)))
    checked = CHECKED_CLASSES[class_name]
    calls = st.sampled_from(checked.mutators * 2 + checked.observers)
    call_counts = draw(st.sampled_from([(1, 1), (1, 2), (1, 1, 1), (2, 2), (1, 3), (1, 1, 2)]))
    threads = tuple(tuple(draw(calls) for _ in range(count)) for count in call_counts)
    program = ConcurrentProgram(draw(st.sampled_from(checked.setups)), threads, checked.final)
    bounds = Bounds(MAX_PREEMPTIONS, timeouts=1)
    return LinearizabilityScenario(f"{SCENARIO_NAME}/{class_name}", class_name, (program,), bounds=bounds)
