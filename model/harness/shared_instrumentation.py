"""Keeps the pool instrumented from one scenario to the next, since instrumenting costs several runs."""

from __future__ import annotations

from contextlib import ExitStack

from ..properties.check_target import CheckTarget
from .instrumented_pool import InstrumentedPool
from .scenario_types import RealPoolScenario

_MAX_SCENARIO_COUNT = 100  # bounds the memory of the cache of verified states


class SharedInstrumentation:
    """The instrumentation of `target` for consecutive scenarios. It stays installed until `close`."""

    def __init__(self, target: CheckTarget) -> None:
        self._target = target
        self._current: InstrumentedPool | None = None
        self._scenario_count = 0
        self._exit_stack = ExitStack()

    def instrument(self, scenario: RealPoolScenario) -> InstrumentedPool:
        """Return the pool, instrumented as `scenario` requires."""
        current, has_signals = self._current, bool(scenario.bounds.signals)
        if (
            current is None
            or current.program.signals != has_signals
            or self._scenario_count >= _MAX_SCENARIO_COUNT
        ):
            self.close()
            current = self._current = self._exit_stack.enter_context(scenario.instrument(self._target))
        self._scenario_count += 1
        current.context = None  # a scenario that creates none must not report to the previous one's
        return current

    def close(self) -> None:
        """Restore the pool's original code. A later call of `instrument` instruments it again."""
        self._current, self._scenario_count = None, 0
        self._exit_stack.close()
