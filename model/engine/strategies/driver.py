"""Runs a scenario under every schedule, in order of preemption count, or under sampled schedules."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest
from time import monotonic

from ...reporting.schedule import RecordedChoice, SchedulingChoice
from ..runtime.bounds import Bounds, validate_count
from ..runtime.errors import Nondeterministic, ScenarioError
from ..runtime.execution import Access, Execution, Strategy, active
from ..runtime.interfaces import Monitor
from ..runtime.schedule_log import Checkpoint
from ..runtime.threads import SourceLocation
from .dfs import DfsStrategy
from .race_reversal import RaceReverser
from .random_sampling import Sampler
from .replay import Outcome, Scenario, create_replay_execution, execute, execute_with_trace
from .shared_prefix import SharedPrefixFinder

_STOPPED = "a stop request"
_GC_INTERVAL = 64
_MAX_RESTARTS = 200


@dataclass
class SearchResult:
    """The coverage of a search so far, and its counterexample."""

    bounds: Bounds
    runs: int = 0
    states: int = 0  # the decisions that were not in the cache
    steps: int = 0  # not counting replayed ones
    sampled: int = 0  # the runs with a random schedule
    exhausted_bound: int = -1  # every schedule with up to this many preemptions has been covered
    incomplete_reason: str | None = None
    counterexample: Outcome | None = None

    @property
    def complete(self) -> bool:
        """Whether the search was exhaustive within its bounds."""
        return self.exhausted_bound >= self.bounds.preemptions


class _LimitReached(Exception):
    pass


class Search:
    """The state of one search. `exhaust` and `sample` add to the same `result`."""

    def __init__(
        self,
        scenario: Scenario,
        bounds: Bounds,
        monitor: Monitor | None = None,
        *,
        seed: int = 0,
        sampler: Sampler | None = None,
    ) -> None:
        if active.program is None:
            raise ScenarioError("a search needs instrumented code: make it inside `with instrument(...)`")
        self.result = SearchResult(bounds)
        self._program = active.program
        self._scenario, self._monitor = scenario, monitor
        self._sampler = sampler or Sampler(seed)
        self._shared_prefixes: dict[int, SharedPrefixFinder] = {}  # by the bound on preemptions
        self._dfs = DfsStrategy()
        self._deadline = self._run_limit = float("inf")
        self._is_too_long = self._is_stopped = False
        self._has_passed = False  # whether the default schedule, which always takes the first option, passed
        self._has_repeated = False  # whether it has taken the same steps twice
        self._restart_count = 0
        self._current_run: Execution | None = None
        # The choices and the access sites of a run that passed.
        self._reference_run: tuple[list[RecordedChoice], list[SourceLocation]] | None = None

    @contextmanager
    def _apply_limits(self, seconds: float | None, runs: int | None) -> Iterator[None]:
        if runs is not None:
            validate_count("runs", runs)
        if seconds is not None and not seconds >= 0:
            raise ValueError(f"seconds must be zero or more, not {seconds!r}")
        self._deadline = float("inf") if seconds is None else monotonic() + seconds
        self._run_limit = float("inf") if runs is None else self.result.runs + runs
        gc_was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if gc_was_enabled:
                gc.enable()

    def _execute(
        self,
        bounds: Bounds,
        strategy: Strategy,
        branch: tuple[Execution, Checkpoint, SchedulingChoice] | None = None,
        prefix_log: list[Access] | None = None,
    ) -> Execution | None:
        """Execute one run. Returns None if it instrumented more code, which makes it incomparable."""
        result = self.result
        if self._is_stopped:
            raise _LimitReached(_STOPPED)
        if result.runs >= self._run_limit or (result.runs and monotonic() >= self._deadline):
            raise _LimitReached("the run limit" if result.runs >= self._run_limit else "the time limit")
        result.runs += 1
        if not result.runs % _GC_INTERVAL:
            gc.collect(1)
            self._program.after_run()  # finalizers may have changed preexisting objects
        version, is_default_schedule = self._program.get_version(), branch is None and not bounds.preemptions
        run = Execution(bounds, self._monitor, strategy)
        run.log = [] if branch is None else prefix_log
        if branch is not None:
            run.branch_from(*branch)
        self._current_run = run
        execute(run, self._scenario)
        if self._is_stopped:
            raise _LimitReached(_STOPPED)
        result.steps += run.steps
        self._is_too_long |= run.is_too_long
        if version != self._program.get_version():
            self._reference_run, self._restart_count = None, self._restart_count + 1
            self._shared_prefixes.clear()
            if self._restart_count > _MAX_RESTARTS:
                raise ScenarioError("every run of the scenario loads new code; import it beforehand")
            self._has_passed |= is_default_schedule and run.failure is None
            return None
        if run.failure is not None and not run.is_pruned:
            if is_default_schedule and self._has_passed:
                raise Nondeterministic(
                    f"one schedule passed and then failed{_describe_location(run)}"
                ) from run.failure
            if not self._has_repeated:
                self.check_repeatable()
            result.counterexample = self._confirm_failure(run)
        elif branch is None and run.log is not None and not run.is_pruned:
            signature = run.schedule_log.get_choices(), [site for site, *_ in run.log]
            self._has_passed, self._has_repeated = (
                True,
                self._has_repeated or signature == self._reference_run,
            )
            self._reference_run = self._reference_run or signature
        return run

    def check_repeatable(self) -> None:
        """Repeat the reference run, and raise `Nondeterministic` if it takes different steps."""
        if self._reference_run is None or self._is_stopped:
            return
        choices, expected_sites = self._reference_run
        run = self._current_run = create_replay_execution(choices, self.result.bounds, self._monitor)
        run.log = []
        try:
            execute(run, self._scenario)
        except Nondeterministic as error:
            run.failure = error
        sites = [site for site, *_ in run.log]
        first_difference = next(
            (
                index
                for index, pair in enumerate(zip_longest(expected_sites, sites))
                if pair[0] is not pair[1]
            ),
            None,
        )
        if first_difference is not None or run.failure is not None:
            last = next(
                (p for p in reversed(sites[: first_difference or len(sites)]) if p.file and not p.coarse),
                "its start",
            )
            raise Nondeterministic(f"two runs of the same schedule diverged after {last}") from run.failure

    def get_progress(self) -> tuple[int, int]:
        """Return values that change with each run and with each tick. Any real thread may call this."""
        return id(self._current_run) + self.result.runs, self._current_run.tick if self._current_run else 0

    def stop(self) -> None:
        """End the search at its next step. Any real thread may call this."""
        self._is_stopped = True
        if self._current_run is not None:
            self._current_run.request_stop()

    def _confirm_failure(self, run: Execution) -> Outcome:
        self._current_run = create_replay_execution(
            run.schedule_log.get_choices(), self.result.bounds, self._monitor
        )
        outcome = execute_with_trace(self._current_run, self._scenario)
        if type(outcome.error) is not type(run.failure):
            raise Nondeterministic(
                f"a run failed{_describe_location(run)} with {run.failure!r}, "
                f"but its replay gave {outcome.error!r}"
            ) from run.failure
        return outcome

    def exhaust(
        self, *, seconds: float | None = None, runs: int | None = None, first_bound: int = 0
    ) -> SearchResult:
        """Cover every schedule within the bounds, unless one fails or a limit is reached first.

        The bound on preemptions rises from `first_bound`. From 0, a counterexample has as few as possible.
        """
        result = self.result
        with self._apply_limits(seconds, runs):
            try:
                while not result.complete and result.counterexample is None:
                    result.exhausted_bound = self._search_bound(max(first_bound, result.exhausted_bound + 1))
            except _LimitReached as limit:
                result.incomplete_reason = f"{limit} was reached"
                self._dfs.reset_path()
        if self._is_too_long and result.counterexample is None:
            result.exhausted_bound = -1
            result.incomplete_reason = (
                f"a run took more than half of the limit of {result.bounds.ticks} ticks"
            )
        return result

    def _search_bound(self, preemptions: int) -> int:
        """Explore up to a bound. Returns the bound that is now known to be exhausted."""
        bounds, dfs = self.result.bounds.with_preemptions(preemptions), self._dfs
        branch = None
        while (run := self._execute(bounds, dfs.pick, branch)) is not None:
            self.result.states = dfs.edge_count
            if self.result.counterexample is not None:
                return self.result.exhausted_bound
            branch_point = dfs.backtrack(run)
            if branch_point is None:
                return preemptions
            branch = run, *branch_point
        self._dfs = DfsStrategy()
        return -1

    def sample(self, runs: int, preemptions: int, *, seconds: float | None = None) -> SearchResult:
        """Execute `runs` random schedules with up to `preemptions` preemptions each."""
        bounds = self.result.bounds.with_preemptions(preemptions)
        sampler = self._sampler
        with self._apply_limits(seconds, runs), suppress(_LimitReached):
            while self.result.counterexample is None and self.result.runs < self._run_limit:
                sampler.begin(preemptions)
                if prefix := self._shared_prefixes.get(preemptions):
                    run = self._execute(bounds, sampler.pick, prefix.branch, [*prefix.log])
                else:
                    prefix = SharedPrefixFinder(sampler.pick)
                    run = self._execute(bounds, prefix.pick)
                    if run is not None:
                        self._shared_prefixes[preemptions] = prefix
                if run is None:  # the schedules that were covered lacked the new scheduling points
                    self.result.exhausted_bound, self._dfs = -1, DfsStrategy()
                sampler.learn(run.log if run and run.log else [])
                self.result.sampled += 1
        return self.result

    def reverse_races(self, reverser: RaceReverser, repeat_limit: int) -> SearchResult:
        """Execute a run with no preemption, then one for each of its new races and `repeat_limit` others."""
        bounds = self.result.bounds.with_preemptions(1)
        with self._apply_limits(None, None), suppress(_LimitReached):
            reverser.begin()
            recorded_run = self._execute(bounds, reverser.record)
            if recorded_run is not None and self.result.counterexample is None:
                for branch in reverser.iterate_branches(recorded_run.log or (), repeat_limit):
                    run = self._execute(bounds, reverser.finish, (recorded_run, *branch))
                    if run is None or self.result.counterexample is not None:
                        break
        return self.result


def _describe_location(run: Execution) -> str:
    failed = [thread for thread in run.threads if thread.error is run.failure] or run.threads
    return next((f" near {thread.site}" for thread in failed if thread.site and thread.site.file), "")


def search(
    scenario: Scenario,
    bounds: Bounds,
    monitor: Monitor | None = None,
    *,
    seconds: float | None = None,
    runs: int | None = None,
) -> SearchResult:
    """Run `scenario`, as the thread "main", under every schedule within `bounds`."""
    return Search(scenario, bounds, monitor).exhaust(seconds=seconds, runs=runs)
