"""Runs the schedules of one scenario for as long as they reach something new."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from verified_pool.specs import PoolState

from .. import engine
from ..engine.strategies.random_sampling import Context
from ..harness.instrumented_pool import InstrumentedPool
from ..harness.refinement_monitor import MonitorNode, RefinementMonitor
from ..harness.scenario_types import RealPoolScenario
from ..harness.shared_instrumentation import SharedInstrumentation
from ..pool_adapter.instrumentation import list_pool_files
from ..properties.check_target import CheckTarget
from ..properties.counterexample import Counterexample
from ..properties.coverage import Coverage
from .strategies import MAX_PREEMPTIONS
from .tokens import encode_scenario

_BATCH_STEPS = 1500  # about three runs of a typical scenario
_REPEAT_LIMIT = 3  # the known races that are reversed again, for each of the first two recorded runs
_MAX_RECORDED_RUNS = 24  # more than two only if they are short, as when each selects one of many programs
_YIELD_SMOOTHING = 0.05  # the weight of the latest batch in the moving average


class Failure(NamedTuple):
    """A counterexample, and what is needed to look for a simpler one."""

    scenario: RealPoolScenario
    counterexample: Counterexample
    change_points: list[Context]
    preemption_count: int


@dataclass
class Statistics:
    """What has been covered so far. It is plain data, which a child process can send."""

    scenario_count: int = 0
    run_count: int = 0
    state_count: int = 0
    coverage: Coverage = field(default_factory=Coverage)

    def update(self, other: Statistics) -> None:
        """Add `other` to these statistics."""
        self.scenario_count += other.scenario_count
        self.run_count += other.run_count
        self.state_count += other.state_count
        self.coverage.update(other.coverage)


def _project_state(s: PoolState) -> Hashable:
    """The part of a state that counts as coverage. It omits task ids, so that scenarios can be compared."""
    workers = s.worker_count, s.starting, s.leaving, s.idle_count, len(s.held)
    limits = s.worker_count < s.core_workers, s.worker_count < s.max_workers, len(s.queue) == s.capacity
    return s.run_state, workers, limits, min(len(s.queue), 2), s.faults, s.keep_alive_elapsed


class ScheduleSearch:
    """Searches one scenario after another. Coverage and the sampler's weights carry over between them.

    The pool stays instrumented until `close` is called.
    """

    def __init__(self, target: CheckTarget, seed: int | str) -> None:
        self.statistics = Statistics()
        self._instrumentation = SharedInstrumentation(target)
        self._sampler = engine.Sampler(seed)
        self._reverser = engine.RaceReverser(seed)
        self._projected_states: set[Hashable] = set()
        self._average_yield = 0.0  # the new features per batch

    def find_failure(
        self,
        scenario: RealPoolScenario,
        max_runs: int,
        *,
        min_steps: int = 0,
        focus: Collection[Context] | None = None,
        preemptions: int = MAX_PREEMPTIONS,
    ) -> Failure | None:
        """Sample up to `max_runs` schedules of `scenario`, and return the first that fails.

        After `min_steps` it stops when the runs add little coverage, unless `focus` gives the change points
        of a failure to reproduce. `preemptions` replaces the scenario's bound.
        """
        self._sampler.start_scenario(focus or ())

        def sample(search: engine.Search, nodes: Sequence[MonitorNode]) -> None:
            result, is_productive = search.result, True
            while result.runs < max_runs and not result.counterexample and is_productive:
                feature_count, node_count = self._count_features(), len(nodes)
                batch_end = result.steps + _BATCH_STEPS
                while result.steps < batch_end and result.runs < max_runs and not result.counterexample:
                    search.sample(1, preemptions)
                self._projected_states.update(_project_state(node.state) for node in nodes[node_count:])
                is_productive = focus is not None or self._exceeds_average_yield(feature_count)
                is_productive |= result.steps < min_steps

        return self._search(scenario, preemptions, sample)

    def reverse_races(self, scenario: RealPoolScenario) -> Failure | None:
        """Reverse the races of `scenario` that no earlier one had, and return the first run that fails."""

        def reverse(search: engine.Search, _: Sequence[MonitorNode]) -> None:
            for index in range(_MAX_RECORDED_RUNS):
                if search.result.counterexample or (index >= 2 and search.result.steps >= _BATCH_STEPS):
                    break
                search.reverse_races(self._reverser, _REPEAT_LIMIT if index < 2 else 0)

        return self._search(scenario, 1, reverse)

    def _search(
        self,
        scenario: RealPoolScenario,
        preemptions: int,
        execute_runs: Callable[[engine.Search, Sequence[MonitorNode]], None],
    ) -> Failure | None:
        """Call `execute_runs` with a search of `scenario`, and the growing list of its abstract states."""
        instrumented_pool = self._instrument(scenario)
        main, monitor = scenario.prepare(instrumented_pool)
        nodes = monitor.nodes if isinstance(monitor, RefinementMonitor) else []
        search = engine.Search(
            main, scenario.bounds.with_preemptions(preemptions), monitor, sampler=self._sampler
        )
        execute_runs(search, nodes)
        result = search.result
        self.statistics.update(Statistics(1, result.runs, len(nodes), instrumented_pool.coverage))
        outcome = result.counterexample
        if outcome is None:
            return None
        payload = instrumented_pool.create_payload(encode_scenario(scenario), preemptions)
        counterexample = scenario.build_counterexample(instrumented_pool, monitor, payload, outcome)
        preemption_count = sum(choice.option.preempts for choice in outcome.choices)
        change_points = (self._sampler if result.sampled else self._reverser).change_points
        return Failure(scenario, counterexample, change_points, preemption_count)

    def _instrument(self, scenario: RealPoolScenario) -> InstrumentedPool:
        current = self._instrumentation.instrument(scenario)
        for name in self.statistics.coverage.reached:  # saves evaluating them at each step
            current.property_checker.unreached.pop(name, None)
        # The user's code has few steps, but is what is under test.
        if current.coverage.user_modules and not self._sampler.preferred_files:
            pool_files = map(str, list_pool_files().values())
            self._sampler.preferred_files = current.program.instrumented_modules.keys() - pool_files
        return current

    def close(self) -> None:
        """Restore the pool's original code. A later search instruments it again."""
        self._instrumentation.close()

    def _count_features(self) -> int:
        return len(self._sampler.conflict_pairs) + len(self._projected_states)

    def _exceeds_average_yield(self, previous_feature_count: int) -> bool:
        """Return whether the latest batch found more that is new than another scenario is likely to."""
        new_count = self._count_features() - previous_feature_count
        self._average_yield += _YIELD_SMOOTHING * (new_count - self._average_yield)
        return new_count > self._average_yield
