"""Checks one program on a user's class, under the explorer's instrumentation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..engine import Outcome, ScenarioError, Token
from ..explorer import FailingSchedule
from ..explorer.options import Settings
from ..explorer.report import count_preemptions, format_schedule
from ..explorer.runner import Session
from ..explorer.stdlib_patches import ENTRY
from .checker import Implementation, LinearizabilityChecker
from .program import ConcurrentProgram, Invocation
from .report import NotLinearizable

_MAX_SEQUENTIAL_RUNS = 1000
_MAX_EXHAUSTIVE_RUNS = 150
_SAMPLED_RUNS = 20  # for a program whose exhaustive search reaches that limit


@dataclass
class ProgramResult:
    """The result of searching the schedules of one program."""

    run_count: int = 0
    is_exhaustive: bool = False
    atomic_code: list[str] = field(default_factory=list)  # shared code that could not be preempted
    sequential_results: list[list[object]] = field(default_factory=list)  # by call index
    create_failure: Callable[[dict[str, Any]], BaseException] | None = None  # from an addition to the token


def _create_object(factory: Callable[[], object]) -> object:
    return ENTRY.resolve_callee(factory)()


def _invoke(target: object, invocation: Invocation) -> object:
    try:
        attribute = ENTRY.resolve_callee(getattr)(target, invocation.name)
    except AttributeError as error:
        if error.name != invocation.name or error.obj is not target:
            raise
        raise ScenarioError(
            f"operations names {invocation.name!r}, but {type(target).__name__} has no such attribute"
        ) from None
    if callable(attribute) or invocation.arguments:
        return ENTRY.resolve_callee(attribute)(*invocation.arguments)
    return attribute


class ProgramSearch:
    """Searches, or replays a schedule of, `program` on `factory()` against `model()`."""

    def __init__(
        self,
        program: ConcurrentProgram,
        factory: Callable[[], object],
        model: Callable[[], object],
        settings: Settings,
    ) -> None:
        implementations = [
            Implementation(partial(_create_object, each), _invoke) for each in (factory, model)
        ]
        self._checker = LinearizabilityChecker(program, *implementations)
        self._has_model = model is not factory
        arguments = [argument for call in program.calls for argument in call.arguments]
        self._session = Session([factory, model, *arguments], settings, waits_at_exit=False)
        self._token = settings.token

    def run(self) -> ProgramResult:
        """Return the result. Raises `ScenarioError` if the class cannot be checked."""
        return self._session.run(self._search)

    def _search(self) -> ProgramResult:
        session, checker = self._session, self._checker
        search = partial(session.search, seconds=math.inf, samples=0)
        sequential = search(checker.run_sequential, runs=_MAX_SEQUENTIAL_RUNS, preemptions=0)
        if sequential.counterexample is not None:
            error = sequential.counterexample.error
            raise ScenarioError(f"the calls cannot be made one at a time: {error!r}") from error
        result = ProgramResult(sequential_results=checker.sequential_results)
        if not sequential.complete:  # a history could then match an order that was not recorded
            return result
        if self._token is not None:
            return self._add_failure(result, session.replay(checker.run_concurrent, self._token), "replayed")
        concurrent = search(checker.run_concurrent, runs=_MAX_EXHAUSTIVE_RUNS)
        result.run_count, origin = concurrent.runs, "found by exhaustive search"
        if concurrent.counterexample is None and not concurrent.complete:
            concurrent = search(checker.run_concurrent, runs=0, samples=_SAMPLED_RUNS)
            result.run_count, origin = result.run_count + concurrent.runs, "found by sampling"
        if concurrent.counterexample is not None:
            return self._add_failure(result, concurrent.counterexample, origin)
        result.atomic_code = sorted(session.program.classifier.atomic_code)
        result.is_exhaustive = concurrent.complete and not result.atomic_code
        return result

    def _add_failure(self, result: ProgramResult, outcome: Outcome, origin: str) -> ProgramResult:
        return replace(result, create_failure=partial(self._create_failure, outcome, origin))

    def _create_failure(self, outcome: Outcome, origin: str, payload: dict[str, Any]) -> BaseException:
        error, program = outcome.error, self._checker.program
        if not isinstance(error, NotLinearizable):
            failure = self._session.create_failure(outcome, origin, payload)
            if isinstance(failure, FailingSchedule):
                failure.args = (f"With the calls\n{program}\n\n{failure}",)
            return failure
        history = [error.format_history(), *error.describe_impossible_results()]
        if not (self._has_model or len(program.threads) > 1 or count_preemptions(outcome)):
            headline = "two sequential executions of the same calls gave different results"
            advice = "Results must not depend on the time, on randomness or on the addresses of objects."
            return ScenarioError("\n".join([f"{headline}:", *history, advice]))
        token = self._session.create_token(outcome)
        text = Token({**token.payload, **payload}, token.choices, token.fingerprint).encode()
        schedule = format_schedule(replace(outcome, trace=error.label_events(outcome.trace)), origin)
        headline = "The results match no sequential order of these calls:"
        failure = FailingSchedule(
            "\n".join([headline, "", *history, "", *schedule, "", f'To run it again, pass replay="{text}"'])
        )
        failure.token = text
        return failure
