"""The interface between `check` and a scenario. The scenarios themselves are in `scenarios/`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..reporting.replay_token import Token
from .check_target import CheckTarget
from .counterexample import Counterexample
from .coverage import Coverage


@dataclass
class ScenarioResult:
    """The result of one search. It is plain data, which a child process can pickle."""

    name: str
    bounds: str
    states: int
    runs: int = 0
    incomplete_reason: str | None = None
    counterexample: Counterexample | None = None
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(frozen=True)
class Scenario:
    """A named search of the model or of the real pool."""

    name: str
    cost: float = field(default=1, kw_only=True)  # estimated CPU seconds, which order the searches

    def search(self, target: CheckTarget, seconds: float | None = None, deeper: int = 0) -> ScenarioResult:
        """Search to the bounds, with `deeper` more preemptions, for at most `seconds`."""
        raise NotImplementedError

    def replay(self, target: CheckTarget, token: Token) -> Counterexample | None:
        """Repeat the execution in `token`. Return None if it no longer fails."""
        raise NotImplementedError
