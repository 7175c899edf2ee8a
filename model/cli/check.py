"""`check`: search each scenario to its bounds, on several processes, and combine the results."""

from __future__ import annotations

import gc
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from time import time
from typing import ClassVar, NamedTuple, TypeVar

from ..engine import escape_controls
from ..harness.instrumented_pool import instrument_pool
from ..harness.scenario_types import RealPoolScenario
from ..harness.shared_instrumentation import SharedInstrumentation
from ..properties.check_target import CheckTarget
from ..properties.coverage import Coverage
from ..properties.scenario_base import Scenario, ScenarioResult
from ..scenarios import load_scenarios
from .exit_status import HOLDS, INCONCLUSIVE, VIOLATED
from .output import print_line, print_progress
from .selection import select_names

T = TypeVar("T")
R = TypeVar("R")


def select_scenarios(patterns: Sequence[str], scenarios: Mapping[str, Scenario]) -> list[str]:
    """Return the names of the scenarios that match `patterns`, cheapest first."""
    return sorted(select_names(patterns, scenarios, "scenario"), key=lambda name: scenarios[name].cost)


def in_parallel(function: Callable[[T], R], items: Sequence[T], jobs: int) -> Iterator[R | None]:
    """Yield results as they complete, and None for each second without one. `close` stops the processes."""
    if min(jobs, len(items)) <= 1:
        yield from map(function, items)
        return
    context = multiprocessing.get_context("spawn")
    with context.Pool(min(jobs, len(items)), signal.signal, (signal.SIGINT, signal.SIG_IGN)) as processes:
        results = processes.imap_unordered(function, items)
        while True:
            try:
                yield results.next(1)
            except multiprocessing.TimeoutError:
                yield None
            except StopIteration:
                return


class _SearchInputs(NamedTuple):
    target: CheckTarget
    scenarios: dict[str, Scenario]
    instrumentation: SharedInstrumentation


class _ScenarioSearcher:
    """Searches a scenario by name. It is pickled to each process, which loads the target once."""

    _loaded: ClassVar[dict[float, _SearchInputs]] = {}  # by the command's start

    def __init__(self, load: Callable[[], CheckTarget], seconds: float | None, deeper: int) -> None:
        self.load, self.seconds, self.deeper, self.start_time = load, seconds, deeper, time()

    def get_inputs(self) -> _SearchInputs:
        if self.start_time not in self._loaded:
            self._loaded.clear()
            target = self.load()
            self._loaded[self.start_time] = _SearchInputs(
                target, load_scenarios(target), SharedInstrumentation(target)
            )
            if multiprocessing.parent_process() is not None:
                with instrument_pool(target):  # compiles the code that every later instrumentation reuses
                    gc.freeze()  # or each full collection would scan that, the modules and the scenarios
        return self._loaded[self.start_time]

    def __call__(self, name: str) -> ScenarioResult:
        target, scenarios, instrumentation = self.get_inputs()
        seconds = None if self.seconds is None else max(0, self.start_time + self.seconds - time())
        if isinstance(scenario := scenarios[name], RealPoolScenario):
            instrumented_pool = instrumentation.instrument(scenario)
            return scenario.search_instrumented(instrumented_pool, seconds, self.deeper, expects_pass=True)
        instrumentation.close()  # the model calls functions of the pool, which are slower when instrumented
        return scenario.search(target, seconds, self.deeper)


def check(
    load: Callable[[], CheckTarget],
    only: Sequence[str] = (),
    *,
    seconds: float | None = None,
    deeper: int = 0,
    jobs: int = 1,
    options: str = "",
) -> int:
    """Run the command and return its exit status. `load` is called in each process, so it must pickle."""
    search = _ScenarioSearcher(load, seconds, deeper)
    target, scenarios, instrumentation = search.get_inputs()
    names, coverage = select_scenarios(only, scenarios), Coverage()
    name_width = max(map(len, names))
    print_line(f"check: {len(names)} scenarios, {len(target.properties)} properties and the model")
    results: list[ScenarioResult] = []
    # Cheap scenarios go first, to fail early, and last, so that no process is left working alone.
    order = names[: len(names) // 2] + names[len(names) // 2 :][::-1] if jobs > 1 else names
    with closing(instrumentation), closing(in_parallel(search, order, jobs)) as completions:  # type: ignore[type-var]
        for result in completions:
            if result is not None:
                if result.counterexample is not None:
                    print_line(result.counterexample.format(options))
                    return VIOLATED
                print_line(_format_result(result, name_width))
                results.append(result)
                coverage.update(result.coverage)
            print_progress(
                f"check: {len(results)} of {len(names)} scenarios, {time() - search.start_time:.0f} s"
            )
    print_line(escape_controls(coverage.describe(target)))
    counts = (
        f"{sum(r.states for r in results):,} states, {sum(r.runs for r in results):,} runs of the real pool"
    )
    gaps = coverage.list_gaps(target, include_builtin=not only)
    if incomplete_count := sum(result.incomplete_reason is not None for result in results):
        gaps = [f"{incomplete_count} of {len(names)} searches stopped early"]
    if gaps:
        print_line(f"INCONCLUSIVE: {escape_controls('; '.join(gaps))}; no violation in {counts}")
        return INCONCLUSIVE
    print_line(f"HOLDS, exhaustively within these bounds: {counts}, {time() - search.start_time:.0f} s")
    return HOLDS


def _format_result(result: ScenarioResult, name_width: int) -> str:
    runs = f"{result.runs:,} runs" if result.runs else ""
    line = (
        f"{escape_controls(result.name):{name_width}} {result.states:>10,} states {runs:>12}  {result.bounds}"
    )
    return (
        f"  ok    {line}"
        if result.incomplete_reason is None
        else f"  PART  {line}: {result.incomplete_reason}"
    )
