"""Fuzzing for a limited time in one process, with coverage shared between examples."""

from __future__ import annotations

import gc
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import count, cycle, repeat
from time import monotonic
from typing import Any

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.stateful import run_state_machine_as_test

from ..harness.scenario_types import RealPoolScenario
from ..properties.check_target import CheckTarget
from ..properties.counterexample import Counterexample
from .corpus import select_corpus
from .schedule_search import Failure, ScheduleSearch
from .state_machine import SETTINGS, Falsified, PoolMachine

_SETTINGS = hypothesis.settings(
    SETTINGS,
    # In a longer batch, Hypothesis follows each example with several that differ little from it.
    max_examples=9,
    derandomize=False,
    verbosity=hypothesis.Verbosity.quiet,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
)
_MAX_RUNS = 64  # for each scenario
_MIN_CORPUS_STEPS = 8000
_REVERSED_PER_BATCH = 48  # scenarios of the corpus, which take two or three times as long as the batch
_REPRODUCTION_RUNS = 20  # for each candidate while shrinking


class _Stop(BaseException):
    """Leaves Hypothesis at once. It would treat an `Exception` as a failure to shrink."""


class Campaign:
    """Runs `PoolMachine` on `target` for `seconds` by `clock`, then shrinks a failure for `shrink_seconds`.

    Between its batches of examples it reverses the races of `corpus`, and later samples those scenarios.
    The same `seed` gives the same sequence of scenarios and schedules.
    """

    def __init__(
        self,
        target: CheckTarget,
        seed: int | str,
        seconds: float,
        *,
        corpus: Sequence[RealPoolScenario] = (),
        shrink_seconds: float = 15,
        max_scenarios: float = float("inf"),
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._search = ScheduleSearch(target, seed)
        self.statistics = self._search.statistics
        self._target, self._seed, self._clock = target, seed, clock
        self._deadline = clock() + seconds
        self._shrink_seconds, self._max_scenarios = shrink_seconds, max_scenarios
        # By the scenario's repr. Sampling is not repeatable, but Hypothesis requires that of a test's result.
        self._results: dict[str, Counterexample | None] = {}
        self._simplest_failure: Failure | None = None
        self._error: Exception | None = None
        self._corpus = random.Random(seed).sample(corpus, len(corpus))

    def run(self) -> Counterexample | None:
        """Return the simplest counterexample found. Raises `UsageError` or `ScenarioError` if a run does."""
        with closing(self._search):
            self._run_batches()
            if self._simplest_failure is not None:
                return self._minimize_preemptions(self._simplest_failure).counterexample
        if self._error is not None:
            raise self._error
        return None

    def _run_batches(self) -> None:
        machine, corpus_searches = self._create_machine(), self._iterate_corpus_searches()
        with tempfile.TemporaryDirectory() as home_directory, suppress(_Stop, Falsified):
            set_hypothesis_home_dir(home_directory)  # or it leaves a cache in the working directory
            try:
                for batch_index in count():
                    for find_failure in next(corpus_searches):
                        self._stop_at_limit()
                        self._simplest_failure = find_failure()
                        if self._simplest_failure is not None:
                            return  # the scenario is small already
                    if batch_index <= 1:
                        gc.freeze()  # or each full collection would scan the instrumented code
                    seeded_machine = hypothesis.seed(f"{self._seed}/{batch_index}")(machine)
                    run_state_machine_as_test(seeded_machine, settings=_SETTINGS)
            finally:
                gc.unfreeze()
                set_hypothesis_home_dir(None)

    def _iterate_corpus_searches(self) -> Iterator[list[Callable[[], Failure | None]]]:
        """Yield, without end, the searches of the corpus that precede each batch of generated scenarios."""
        # Signals need another instrumentation, so their scenarios are kept together.
        # Before those with preemptions come the others, which take only a few runs each.
        corpus = sorted(self._corpus, key=lambda s: (s.bounds.signals > 0, s.bounds.preemptions > 0))
        for start in range(0, len(corpus), _REVERSED_PER_BATCH):
            scenarios = corpus[start : start + _REVERSED_PER_BATCH]
            yield [partial(self._search.reverse_races, scenario) for scenario in scenarios]
        sample = partial(self._search.find_failure, max_runs=_MAX_RUNS, min_steps=_MIN_CORPUS_STEPS)
        for scenario in cycle(self._corpus):
            yield [partial(sample, scenario)]
        yield from repeat([])

    def _create_machine(self) -> type[PoolMachine]:
        campaign = self

        class CampaignMachine(PoolMachine):
            def get_target(self) -> CheckTarget:
                return campaign._target

            def find_counterexample(self, scenario: RealPoolScenario) -> Counterexample | None:
                return campaign._find_counterexample(scenario)

        return CampaignMachine

    def _stop_at_limit(self) -> None:
        scenario_count = self.statistics.scenario_count
        is_at_limit = self._simplest_failure is None and scenario_count >= self._max_scenarios
        if is_at_limit or (scenario_count and self._clock() >= self._deadline):
            raise _Stop

    def _find_counterexample(self, scenario: RealPoolScenario) -> Counterexample | None:
        self._stop_at_limit()
        key = repr(scenario)
        if key not in self._results:
            try:
                failure = self._find_failure(scenario)
            except Exception as error:
                self._error = error
                raise _Stop from None
            self._results[key] = failure and failure.counterexample
        return self._results[key]

    def _find_failure(self, scenario: RealPoolScenario) -> Failure | None:
        simplest = self._simplest_failure
        if simplest is None:
            # Reversal is faster at races that need one preemption, but only sampling finds the others.
            is_sampled = len(self._results) % 2 == 0 or scenario.bounds.signals
            search = self._search
            failure = (
                search.find_failure(scenario, _MAX_RUNS) if is_sampled else search.reverse_races(scenario)
            )
            if failure is not None:
                self._deadline = self._clock() + self._shrink_seconds
        else:
            failure = self._reproduce(simplest, scenario, simplest.preemption_count)
        if failure is not None:
            self._simplest_failure = min(failure, simplest or failure, key=_measure_complexity)
        return failure

    def _reproduce(self, failure: Failure, scenario: RealPoolScenario, preemptions: int) -> Failure | None:
        return self._search.find_failure(
            scenario, _REPRODUCTION_RUNS, focus=failure.change_points, preemptions=preemptions
        )

    def _minimize_preemptions(self, failure: Failure) -> Failure:
        for preemptions in range(failure.preemption_count if self._shrink_seconds else 0):
            if simpler_failure := self._reproduce(failure, failure.scenario, preemptions):
                return simpler_failure
        return failure


def create_job_campaign(
    target: CheckTarget, seed: int, seconds: float, job_index: int, job_count: int, **options: Any
) -> Campaign:
    """Return the campaign of one of `job_count` processes. `options` are those of `Campaign`."""
    corpus = select_corpus(target, job_index, job_count)
    return Campaign(target, f"{seed}/{job_index}", seconds, corpus=corpus, **options)


def _measure_complexity(failure: Failure) -> int:
    return sum(not entry.is_minor for entry in failure.counterexample.rows)
