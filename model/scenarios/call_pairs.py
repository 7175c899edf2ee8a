"""Each operation against each operation, on a busy pool with a backlog, and some also on an idle one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, combinations_with_replacement, starmap

import hypothesis

from ..calls import Call, CustomCall, Prestart, Submit, count_tasks
from ..config import Config
from ..engine import Bounds
from ..harness.scenario_types import Race
from ..operations import Operation, Situation, load_operations
from ..properties.checker import UsageError

_SETTINGS = hypothesis.settings(
    database=None, derandomize=True, phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink]
)
# It takes two preemptions for each of two calls to stop halfway while the other continues. Pairs of these get
# two, except those in which a worker races too, where the second would cost 5 s each.
_TWO_PREEMPTIONS = {
    "submit", "finish", "cancel", "remove", "result", "callback", "shutdown", "cancel-futures",
    "shutdown-now", "shrink",
}  # fmt: skip
_EXPENSIVE_PAIRS = {"submit+finish", "submit+cancel-futures", "submit+shutdown-now", "submit+shrink"}
# Each of these is many calls in one, and a preemption in a pair of them would cost 3 s.
_COMPOSITE_OPERATIONS = {"stop", "map", "invoke-all", "invoke-any"}
# The calls that wake, start or retire a worker. They and the custom operations also race on the idle pool.
_IDLE_POOL_OPERATIONS = {"submit", "prestart", "shutdown", "shutdown-now", "grow", "keep-core"}


@cache
def _find_simplest_call(operation: Operation, task_count: int) -> Call | None:
    strategy = operation(Situation(task_count, is_ranked=False, is_first_call=False))
    if strategy is None:
        return None
    try:
        return hypothesis.find(strategy, lambda _: True, settings=_SETTINGS)
    except Exception as error:
        raise UsageError(f"no arguments can be drawn for {operation.__name__}: {error!r}") from None


def _create_callers(first: Operation, second: Operation, task_count: int) -> list[list[Call]] | None:
    first_call, second_call = (_find_simplest_call(operation, task_count) for operation in (first, second))
    if first_call is not None and second_call is not None and second_call.get_submitted_tasks():
        second_call = _find_simplest_call(second, max(task_count, count_tasks(first_call)))
    return None if first_call is None or second_call is None else [[first_call], [second_call]]


def _create_pair_races(first: Operation, second: Operation) -> Iterator[Race]:
    names, name = {first.__name__, second.__name__}, f"{first.__name__}+{second.__name__}"
    if callers := _create_callers(first, second, 2):  # task 0 is running, and task 1 fills the queue
        has_two_preemptions = names <= _TWO_PREEMPTIONS and name not in _EXPENSIVE_PAIRS
        bounds = Bounds(2 if has_two_preemptions else 0 if names <= _COMPOSITE_OPERATIONS else 1)
        setup_calls = [Submit(0, "blocks"), Submit(1)]
        yield Race(f"busy/{name}", Config(2, 1, "array", 1), callers, setup_calls, bounds=bounds)
    callers = _create_callers(first, second, 0)
    if callers and all(
        operation.__name__ in _IDLE_POOL_OPERATIONS or isinstance(call, CustomCall)
        for operation, (call,) in zip((first, second), callers, strict=True)
    ):
        config = Config(2, 1, "linked", core_timeout=True)  # the worker's keep-alive may expire at any step
        yield Race(f"idle/{name}", config, callers, [Prestart()], bounds=Bounds(1, timeouts=1))


def generate_races(custom_operations: Sequence[Operation]) -> list[Race]:
    """Return the races of all pairs of operations. Those with one of `custom_operations` come first."""
    operations = [*dict.fromkeys(load_operations()), *custom_operations]
    pairs = sorted(combinations_with_replacement(operations, 2), key=lambda p: p[1] not in custom_operations)
    return [*map(_create_burst_race, custom_operations), *chain(*starmap(_create_pair_races, pairs))]


def _create_burst_race(operation: Operation) -> Race:
    """Return a race of `operation` against tasks that occupy two workers at once."""
    call = _find_simplest_call(operation, 0)
    assert call is not None
    callers: list[list[Call]] = [[call], [Submit(0), Submit(1)]]
    return Race(f"burst/{operation.__name__}", Config(2), callers, [Prestart(every=True)], bounds=Bounds(1))
