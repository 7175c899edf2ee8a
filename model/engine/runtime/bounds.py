"""The bounds of a search."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...reporting.schedule import ChoiceKind


@dataclass(frozen=True)
class Bounds:
    """The maximum count of each kind of event in one run, and the maximum length of a run."""

    preemptions: int = 2
    timeouts: int = 0
    overtakes: int = 0  # EARLY_WAKEUP choices, named after the option of `explore`
    start_failures: int = 0
    interrupts: int = 0
    signals: int = 0
    ticks: int = 40_000  # calls from instrumented code after which a run is a livelock

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            validate_count(name, value, 100 if name == "ticks" else 0)

    def with_preemptions(self, preemptions: int) -> Bounds:
        """Return a copy with another preemption bound."""
        return replace(self, preemptions=preemptions)

    def get_budgets(self) -> dict[ChoiceKind, int]:
        """Return how many choices of each bounded kind a run may take."""
        return {
            ChoiceKind.TIMEOUT: self.timeouts,
            ChoiceKind.EARLY_WAKEUP: self.overtakes,
            ChoiceKind.START_FAILS: self.start_failures,
            ChoiceKind.INTERRUPT: self.interrupts,
            ChoiceKind.SIGNAL: self.signals,
        }


def validate_count(name: str, value: object, minimum: int = 0) -> None:
    """Raise unless `value`, the argument `name`, is an integer of at least `minimum`."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value!r}")
