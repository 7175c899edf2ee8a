"""`check_linearizability`: Hypothesis draws and shrinks the programs, and the explorer schedules them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from types import ModuleType

import hypothesis
from hypothesis import strategies as st

from ..engine import ScenarioError, TokenError
from ..engine.runtime.bounds import validate_count
from ..explorer import IncompleteExploration
from ..explorer.options import Settings
from ..explorer.report import format_count
from .program import ConcurrentProgram
from .program_search import ProgramResult, ProgramSearch
from .results import Raised
from .strategies import Operations, programs

_PAYLOAD_KEY = "linearizability"
_BLOB_PATTERN = re.compile(r"@reproduce_failure\('[^']*', b'([^']*)'\)")
_SETTINGS = hypothesis.settings(
    database=None,
    deadline=None,
    derandomize=False,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    print_blob=True,
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


@dataclass(frozen=True)
class LinearizabilityResult:
    """What a check that found no failure has covered. The programs are a sample."""

    program_count: int
    exhaustive_count: int
    """The programs for which every schedule within the preemption bound was covered."""
    run_count: int

    def __str__(self) -> str:
        counts = (
            f"{format_count(self.program_count, 'sampled program')} and {format_count(self.run_count, 'run')}"
        )
        return f"linearizable in {counts}; {self.exhaustive_count} of the programs were searched exhaustively"


class _ProgramFailed(Exception):
    """Makes Hypothesis shrink a program. The argument creates the program's report."""


class _StopGenerating(BaseException):
    """Leaves Hypothesis at once. It would treat an `Exception` as a failure to shrink."""


def check_linearizability(
    factory: Callable[[], object],
    operations: Operations,
    *,
    model: Callable[[], object] | None = None,
    examples: int = 200,
    seconds: float | None = 10,
    seed: int = 0,
    preemptions: int = 2,
    include: Iterable[str | ModuleType] = (),
    replay: str | None = None,
) -> LinearizabilityResult:
    """Check that concurrent calls on `factory()` behave as if they were made one at a time.

    It draws calls for several threads and searches their schedules. Each schedule's results must match some
    sequential order of the same calls, in which a call follows those that had returned before it started.

    factory: returns a new object to check.
    operations: maps each method's name to a Hypothesis strategy for a tuple of its arguments.
    model: returns a new object that defines the correct sequential results. Default: `factory`.
    examples, seconds: it stops after so many programs or so much time. Shrinking a failure takes longer.
    seed: selects the programs.
    preemptions, include: as for `explore`.
    replay: a failure's token, to run only that program and schedule.

    Returns what was covered. Raises `FailingSchedule` with the smallest failing program that it found,
    `ScenarioError` if the class cannot be checked, and `TokenError` for a damaged or outdated token.
    """
    __tracebackhide__ = True
    _validate_arguments(factory, operations, model)
    validate_count("examples", examples, 1)
    settings = Settings(
        preemptions=preemptions, overtakes=0, seconds=seconds, seed=seed, include=include, replay=replay
    )

    def search_program(program: ConcurrentProgram) -> ProgramResult:
        return ProgramSearch(program, factory, factory if model is None else model, settings).run()

    if settings.token is not None:
        blob = str(settings.token.payload.get(_PAYLOAD_KEY))
        create_failure = search_program(_decode_program(operations, blob)).create_failure
        if create_failure is None:
            raise TokenError("the token is outdated: its program is now too large; search again without it")
        raise create_failure({_PAYLOAD_KEY: blob})
    return _ProgramSampler(search_program, settings).run(operations, examples)


def _validate_arguments(factory: object, operations: object, model: object) -> None:
    for name, value in (("factory", factory), ("model", factory if model is None else model)):
        if not callable(value):
            raise TypeError(f"{name} must be a class or a function that returns a new object, not {value!r}")
    if not isinstance(operations, Mapping):
        raise TypeError(
            f"operations must be a dictionary from method names to strategies, not {operations!r}"
        )
    if not operations:
        raise ValueError("operations must name at least one method")
    for name, strategy in operations.items():
        if not isinstance(name, str):
            raise TypeError(f"the keys of operations must be method names, not {name!r}")
        if not isinstance(strategy, st.SearchStrategy):
            raise TypeError(
                f"operations[{name!r}] must be a Hypothesis strategy for a tuple of arguments, "
                f"not {strategy!r}; for no arguments, write st.tuples()"
            )


def _decode_program(operations: Operations, blob: str) -> ConcurrentProgram:
    """Have Hypothesis draw the program again, because its arguments can be any objects."""
    drawn: list[ConcurrentProgram] = []

    @hypothesis.reproduce_failure(hypothesis.__version__, blob.encode())
    @_SETTINGS
    @hypothesis.given(programs(operations))
    def record_program(program: ConcurrentProgram) -> None:
        drawn.append(program)

    with suppress(hypothesis.errors.DidNotReproduce, hypothesis.errors.InvalidArgument):
        record_program()
    if not drawn:
        raise TokenError("the token was not created by check_linearizability with these operations")
    return drawn[0]


class _ProgramSampler:
    """Searches the programs that Hypothesis draws, each one once."""

    def __init__(
        self, search_program: Callable[[ConcurrentProgram], ProgramResult], settings: Settings
    ) -> None:
        self._search_program, self._seed = search_program, settings.seed
        self._deadline = monotonic() + settings.seconds
        self._results: dict[str, tuple[ConcurrentProgram, ProgramResult]] = {}  # by the program's repr
        self._error: Exception | None = None

    def run(self, operations: Operations, examples: int) -> LinearizabilityResult:
        __tracebackhide__ = True

        @hypothesis.seed(self._seed)
        @hypothesis.settings(_SETTINGS, max_examples=examples + 1)  # the first program is empty
        @hypothesis.given(programs(operations))
        def check_program(program: ConcurrentProgram) -> None:
            if program.calls and (result := self._get_result(program)).create_failure is not None:
                raise _ProgramFailed(result.create_failure)

        try:
            with suppress(_StopGenerating):
                check_program()
        except _ProgramFailed as failed:
            blob = _BLOB_PATTERN.findall("".join(vars(failed)["__notes__"]))[0]
            self._error = failed.args[0]({_PAYLOAD_KEY: blob})
        if self._error is not None:
            raise self._error
        return self._summarize()

    def _get_result(self, program: ConcurrentProgram) -> ProgramResult:
        key = repr(program)
        if key not in self._results:
            if self._results and monotonic() > self._deadline:
                raise _StopGenerating
            try:
                self._results[key] = program, self._search_program(program)
            except Exception as error:
                self._error = error
                raise _StopGenerating from None
            if self._results[key][1].create_failure is not None:
                self._deadline = float("inf")
        return self._results[key][1]

    def _summarize(self) -> LinearizabilityResult:
        results_by_name: dict[str, list[object]] = {}
        for program, result in self._results.values():
            for call, call_results in zip(program.calls, result.sequential_results, strict=True):
                results_by_name.setdefault(call.name, []).extend(call_results)
        for name, call_results in results_by_name.items():
            if call_results and all(isinstance(r, Raised) and r == Raised(TypeError) for r in call_results):
                raise ScenarioError(f"every call of {name!r} {call_results[0]!r}; check operations[{name!r}]")
        results = [result for _, result in self._results.values() if result.run_count]
        if not results:
            raise ScenarioError("no program was checked: each had too many sequential executions")
        if atomic_code := sorted({name for result in results for name in result.atomic_code}):
            message = f"threads shared code that could not be preempted: {', '.join(atomic_code)}"
            warnings.warn(message, IncompleteExploration, stacklevel=4)
        exhaustive_count = sum(result.is_exhaustive for result in results)
        return LinearizabilityResult(len(results), exhaustive_count, sum(r.run_count for r in results))
