"""A session: instruments the user's code, searches or replays scenarios, and restores the process."""

from __future__ import annotations

import functools
import math
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any, TypeVar

from ..engine import (
    Bounds,
    LogicalThread,
    Monitor,
    Nondeterministic,
    Outcome,
    Sampler,
    Search,
    SearchResult,
    Token,
    TokenError,
    get_current_thread,
    replay,
)
from ..engine.primitives.scheduling_points import get_execution
from . import external_threads, report, stdlib_patches
from .lazy_instrumentation import EveryName, OpenProgram
from .options import Settings
from .report import Exploration, IncompleteExploration
from .watchdog import Watchdog

T = TypeVar("T")
Scenario = Callable[[], object]

_SAMPLING_TIME_FRACTION = 0.2
_EXTRA_SAMPLED_PREEMPTIONS = 4
_MINIMIZATION_RUNS = 60  # for each smaller number of preemptions
_MIN_RUNS = 24  # so that a random branch is unlikely to go the same way in all of them
_MAX_REPLAY_ATTEMPTS = 20
_CONTROL_FLOW_EXCEPTIONS = ("Skipped", "SkipTest", "XFailed", "Exit", "BdbQuit")
_NONDETERMINISM_ADVICE = (
    ". The scenario is not deterministic: it must not depend on real randomness, the real date, the "
    "addresses of objects, or state outside the process that it does not reset."
)


class _EndMonitor(Monitor):
    """Checks the terminal state of each run."""

    def __init__(self, program: OpenProgram, caller: threading.Thread, *, is_self_contained: bool) -> None:
        self._program, self._caller = program, caller
        self._is_self_contained = is_self_contained  # known to terminate without an external thread

    def on_end(self, state: object, threads: Sequence[LogicalThread]) -> None:
        run = get_execution()
        stdlib_patches.check_futures(run)
        self._is_self_contained |= threads[0].finished
        if not self._is_self_contained:
            external_threads.check_waits(run, self._program, self._caller)


class Session:
    """One instrumentation of the code that `roots` reach, under which any number of scenarios can run.

    `search`, `replay`, `create_failure` and `summarize` must be called from the function passed to `run`.
    """

    def __init__(self, roots: Iterable[object], settings: Settings, *, waits_at_exit: bool = True) -> None:
        """`waits_at_exit` makes each run end by joining threads and pools, as the interpreter does."""
        self._waits_at_exit = waits_at_exit
        self.program = OpenProgram(roots, settings.include)
        self._settings = settings
        self._caller = threading.current_thread()
        self._watchdog = Watchdog(self.program, settings.hang_timeout, settings.seconds)

    def run(self, work: Callable[[], T]) -> T:
        """Return `work()`, called with the code instrumented and under the watchdog."""
        __tracebackhide__ = True

        def run_instrumented() -> T:
            with self.program:
                try:
                    return work()
                except Nondeterministic as error:
                    changes = self.program.unrestorable.describe_changes()
                    raise Nondeterministic(f"{error}{_NONDETERMINISM_ADVICE}{changes}") from error.__cause__

        is_inline = self._settings.token is not None or self._settings.hang_timeout == math.inf
        return run_instrumented() if is_inline else self._watchdog.supervise(run_instrumented)

    def _run_main_thread(self, scenario: Scenario) -> None:
        current = get_current_thread()
        assert current is not None
        current.handle = self._caller
        stdlib_patches.ENTRY.resolve_callee(scenario)()
        if self._waits_at_exit:
            stdlib_patches.exit_interpreter()

    def _create_search(self, scenario: Scenario, bounds: Bounds, sampler: Sampler) -> Search:
        monitor = _EndMonitor(self.program, self._caller, is_self_contained=False)
        main = functools.partial(self._run_main_thread, scenario)
        self._watchdog.search = Search(main, bounds, monitor, sampler=sampler)
        return self._watchdog.search

    def search(
        self,
        scenario: Scenario,
        *,
        seconds: float | None = None,
        runs: int | None = None,
        samples: int | None = None,
        min_runs: int = 0,
        preemptions: int | None = None,
    ) -> SearchResult:
        """Search `scenario` exhaustively, for at most `runs` runs, and then sample it.

        `seconds`, `samples` and `preemptions` default to the settings. If the time limit ends the exhaustive
        search, sampling uses the remaining time. A scenario that passes is repeated up to `min_runs` runs.
        """
        settings, sampler = self._settings, Sampler(self._settings.seed)
        seconds = settings.seconds if seconds is None else seconds
        samples = settings.samples if samples is None else samples
        deadline = monotonic() + seconds
        search_deadline = (
            deadline - seconds * _SAMPLING_TIME_FRACTION if samples and seconds < math.inf else deadline
        )
        self.program.deadline = max(deadline, monotonic() + 1)
        bounds = settings.bounds if preemptions is None else settings.bounds.with_preemptions(preemptions)
        search = self._create_search(scenario, bounds, sampler)
        preemptions = bounds.preemptions + _EXTRA_SAMPLED_PREEMPTIONS
        while True:
            result = search.exhaust(seconds=max(0, search_deadline - monotonic()), runs=runs)
            if result.counterexample is not None:
                return result
            was_complete = result.complete
            uses_remaining_time = samples and not was_complete and runs is None and seconds < math.inf
            search.sample(
                sys.maxsize if uses_remaining_time else samples,
                preemptions,
                seconds=max(0, deadline - monotonic()),
            )
            if result.counterexample is not None:
                result.counterexample = self._minimize(scenario, result, sampler)
                return result
            if result.complete == was_complete:  # otherwise a sampled run has instrumented more code
                break
        for _ in range(max(1, min_runs - result.runs + result.sampled) if result.complete else 1):
            search.check_repeatable()
            if monotonic() >= deadline:
                break
        return result

    def _minimize(self, scenario: Scenario, result: SearchResult, sampler: Sampler) -> Outcome:
        """Return a failure like the sampled one in `result`, with the fewest preemptions found."""
        best = result.counterexample
        assert best is not None
        while (preemptions := report.count_preemptions(best) - 1) > result.exhausted_bound:
            sampler.start_scenario(focus=sampler.change_points)
            search = self._create_search(scenario, result.bounds, sampler)
            smaller = search.sample(
                _MINIMIZATION_RUNS * (preemptions + 1),
                preemptions,
                seconds=self._settings.seconds * _SAMPLING_TIME_FRACTION,
            ).counterexample
            if smaller is None or type(smaller.error) is not type(best.error):
                break
            best = smaller
        return best

    def replay(self, scenario: Scenario, token: Token) -> Outcome:
        """Run the schedule of `token`. Raises `TokenError` unless it fails with the recorded steps."""
        try:
            bounds = Bounds(*token.payload["bounds"])
            module_names = [str(name) for name in token.payload["explore"]]
        except (KeyError, TypeError, ValueError):
            raise TokenError(
                "this token was not created by explore; pass it to `verified-pool replay`"
            ) from None
        program = self.program
        program.assigned = EveryName()  # the search may have preempted at any read
        monitor = _EndMonitor(program, self._caller, is_self_contained=True)  # or there would be no token
        for _ in range(_MAX_REPLAY_ATTEMPTS):
            for module in filter(None, map(sys.modules.get, module_names)):
                program.instrument_module(module)
            version, outcome = program.get_version(), None
            try:
                outcome = replay(
                    functools.partial(self._run_main_thread, scenario), token.choices, bounds, monitor
                )
            except Nondeterministic:
                pass
            if outcome is not None and outcome.error is not None:
                if (
                    _is_control_flow(outcome.error)
                    or report.compute_path_digest(outcome) == token.fingerprint
                ):
                    return outcome
            if program.get_version() == version:  # otherwise this run lacked code that the search had
                break
        raise TokenError(
            "the token is outdated: the scenario no longer takes these steps; search again without it"
        )

    def create_failure(
        self, outcome: Outcome, origin: str, payload: dict[str, Any] | None = None
    ) -> BaseException:
        """Return the exception that reports `outcome`. `origin` completes "The schedule ... was"."""
        assert outcome.error is not None
        if _is_control_flow(outcome.error):
            return outcome.error
        token = self.create_token(outcome)
        token.payload.update(payload or {})
        return report.create_failure(outcome, self.program, origin, token.encode())

    def create_token(self, outcome: Outcome) -> Token:
        """Return the token that `replay` takes to reproduce `outcome`."""
        replayed = self._settings.token
        bounds = replayed.payload["bounds"] if replayed else [*vars(self._settings.bounds).values()]
        payload = {"explore": sorted(self.program.module_names.values()), "bounds": bounds}
        return Token(payload, outcome.choices, report.compute_path_digest(outcome))

    def summarize(self, result: SearchResult) -> Exploration:
        """Return the coverage of a search that found no failure."""
        reason, bound = result.incomplete_reason, result.exhausted_bound
        if atomic_code := sorted(self.program.classifier.atomic_code):
            reason, bound = f"threads shared code that could not be preempted: {', '.join(atomic_code)}", -1
        is_exhaustive = result.complete and not atomic_code
        return Exploration(
            is_exhaustive,
            bound,
            result.runs,
            result.sampled,
            self._settings.seed,
            None if is_exhaustive else reason,
        )


def _is_control_flow(error: BaseException) -> bool:
    return type(error).__name__ in _CONTROL_FLOW_EXCEPTIONS


def run_exploration(
    function: Callable[..., object], args: tuple[object, ...], keywords: dict[str, Any], settings: Settings
) -> Exploration:
    """Explore `function(*args, **keywords)`, and return the result or raise the failure."""
    __tracebackhide__ = True
    session = Session([function, *args, *keywords.values()], settings)
    scenario = functools.partial(function, *args, **keywords)

    def search_or_replay() -> Exploration | BaseException:
        session.program.check_has_source(function)
        if settings.token is not None:
            return session.create_failure(session.replay(scenario, settings.token), "replayed")
        result = session.search(scenario, min_runs=_MIN_RUNS)
        if result.counterexample is None:
            return session.summarize(result)
        origin = f"sampling with seed {settings.seed}" if result.sampled else "exhaustive search"
        return session.create_failure(result.counterexample, f"found by {origin}")

    result = session.run(search_or_replay)
    if isinstance(result, BaseException):
        raise result
    if not result.exhaustive:
        warnings.warn(str(result), IncompleteExploration, stacklevel=3)
    return result
