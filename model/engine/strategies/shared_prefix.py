"""Finds the steps with which every schedule of a scenario starts, so that later runs can replay them."""

from __future__ import annotations

from ...reporting.schedule import SchedulingChoice
from ..runtime.execution import Access, Execution, Strategy
from ..runtime.schedule_log import Checkpoint


class SharedPrefixFinder:
    """Wraps the strategy of one run. The prefix ends at the last switch before the first real choice."""

    def __init__(self, strategy: Strategy) -> None:
        self.branch: tuple[Execution, Checkpoint, SchedulingChoice] | None = None
        self.log: list[Access] = []  # the accesses of the prefix, which a replay does not record
        self._strategy = strategy
        self._has_seen_choice = False

    def pick(self, run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice | None:
        """Return the wrapped strategy's option."""
        self._has_seen_choice |= len(options) > 1
        is_switch = run.current is not None and run.get_options == run.scheduler.get_options_when_stopped
        if is_switch and not self._has_seen_choice and run.log is not None:
            self.branch = run, run.create_checkpoint(), options[0]
            self.log += run.log[len(self.log) :]
        return self._strategy(run, options)
