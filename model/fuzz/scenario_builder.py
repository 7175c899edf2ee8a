"""Collects drawn calls into the threads and phases of a `PhasedRace`."""

from __future__ import annotations

from dataclasses import replace

from ..calls import Call, Signalled, count_tasks
from ..operations import Situation
from .phased_race import Phase, PhasedRace


class ScenarioBuilder:
    """Extends `base`, which has no phase yet."""

    def __init__(self, base: PhasedRace) -> None:
        self.base = base
        self.task_count = count_tasks(*base.setup)
        self._phases: list[Phase] = []
        self._callers: list[tuple[Call, ...]] = []  # of the open phase

    def get_situation(self) -> Situation:
        """Return what an operation needs to draw the next call."""
        return Situation(self.task_count, self.base.config.is_ranked, is_first_call=False)

    def set_setup(self, setup: tuple[Call, ...]) -> None:
        """Make `setup` precede the phases. No call that submits a task may have been added."""
        self.base, self.task_count = replace(self.base, setup=setup), count_tasks(*setup)

    def add_call(self, call: Call, *, new_thread: bool = True) -> None:
        """Add `call` to the open phase, on a new thread or after the latest caller's calls."""
        self.task_count = max(self.task_count, count_tasks(call))
        # A call on a future is skipped until `submit` has returned it, so it follows that on the same thread.
        task = getattr(call.call if isinstance(call, Signalled) else call, "task", None)
        for index, calls in enumerate(self._callers):
            if any(task in earlier.get_submitted_tasks() for earlier in calls):
                self._callers[index] += (call,)
                return
        if new_thread or not self._callers:
            self._callers.append(())
        self._callers[-1] += (call,)

    def close_phase(self, wait_seconds: float = 0) -> None:
        """End the open phase. Later calls start `wait_seconds` after its threads have blocked."""
        self._phases.append(Phase(tuple(self._callers), wait_seconds))
        self._callers = []

    def build(self) -> PhasedRace:
        """Return the scenario."""
        open_phases = [Phase(tuple(self._callers))] if self._callers else []
        return replace(self.base, phases=(*self._phases, *open_phases))
