"""The scenario that checks programs on one of the pool's queues, or on a future, for linearizability."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .. import engine
from ..harness.instrumented_pool import InstrumentedPool
from ..harness.scenario_types import PreparedScenario, RealPoolScenario
from ..properties.checker import Violation
from ..properties.counterexample import Counterexample
from .checker import SEQUENTIAL_BOUNDS, LinearizabilityChecker
from .pool_classes import CHECKED_CLASSES
from .program import ConcurrentProgram
from .report import NotLinearizable

PROPERTY_NAME = "linearizable"
_DESCRIPTION = "The results of concurrent calls match some sequential order of those calls on the model."


@dataclass(frozen=True)
class LinearizabilityScenario(RealPoolScenario):
    """Runs each of `programs` on the class that `class_name` names in `CHECKED_CLASSES`."""

    class_name: str
    programs: tuple[ConcurrentProgram, ...]

    def prepare(self, instrumented_pool: InstrumentedPool) -> PreparedScenario:
        checked_class = CHECKED_CLASSES[self.class_name]
        checkers = [
            LinearizabilityChecker(program, checked_class.implementation, checked_class.model)
            for program in self.programs
        ]
        result = engine.search(
            lambda: checkers[engine.choose(len(checkers))].run_sequential(), SEQUENTIAL_BOUNDS
        )
        assert result.complete, result
        return lambda: checkers[engine.choose(len(checkers))].run_concurrent(), None

    def describe_size(self) -> list[str]:
        return [f"programs {len(self.programs)}"]

    def convert_to_violation(self, instrumented_pool: InstrumentedPool, error: BaseException) -> Violation:
        if isinstance(error, NotLinearizable):
            detail = "\n".join([error.format_history(), *error.describe_impossible_results()])
            return Violation(PROPERTY_NAME, _DESCRIPTION, detail)
        return instrumented_pool.convert_to_violation(error)

    def build_counterexample(
        self,
        instrumented_pool: InstrumentedPool,
        monitor: engine.Monitor | None,
        payload: dict[str, Any],
        outcome: engine.Outcome,
    ) -> Counterexample:
        if isinstance(outcome.error, NotLinearizable):
            outcome = replace(outcome, trace=outcome.error.label_events(outcome.trace, prefix="0:"))
        return super().build_counterexample(instrumented_pool, monitor, payload, outcome)
