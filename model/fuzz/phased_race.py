"""The scenario that `PoolMachine` builds: rounds of concurrent calls on one pool."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from .. import engine
from ..calls import Call, Shutdown, count_tasks
from ..config import Config
from ..harness.instrumented_pool import InstrumentedPool
from ..harness.refinement_monitor import RefinementMonitor
from ..harness.scenario_types import PreparedScenario, RealPoolScenario, allow_preemption


@dataclass(frozen=True)
class Phase:
    """The calls of several new threads. Once no thread can run, `wait_seconds` of virtual time pass."""

    callers: tuple[tuple[Call, ...], ...]
    wait_seconds: float = 0


@dataclass(frozen=True)
class PhasedRace(RealPoolScenario):
    """The `setup` calls, one at a time and with no preemption, and then each of the `phases`.

    A caller that is blocked at the end of its phase continues in later ones. The quiescent state is checked
    after each phase. At the end every blocked task is released, and time advances until no timeout is left.
    """

    config: Config
    setup: tuple[Call, ...]
    phases: tuple[Phase, ...]

    def describe_setting(self) -> str:
        return f"{self.name}: {self.config}"

    def prepare(self, instrumented_pool: InstrumentedPool) -> PreparedScenario:
        calls = [call for phase in self.phases for caller in phase.callers for call in caller]
        monitor = instrumented_pool.create_monitor(self.config, count_tasks(*self.setup, *calls))
        return partial(self._run, instrumented_pool, monitor), monitor

    def _run(self, instrumented_pool: InstrumentedPool, monitor: RefinementMonitor) -> None:
        context = instrumented_pool.create_context(monitor, self.config)
        callers: list[engine.LogicalThread] = []

        def start_caller(calls: tuple[Call, ...]) -> None:
            callers.append(engine.spawn(f"caller-{len(callers) + 1}", partial(context.perform_calls, calls)))

        with engine.atomic():
            context.build_pool()
            engine.wait_for_quiescence()  # a switch, up to which the sampler can replay instead of tracking
            for call in self.setup:
                start_caller((call,))
                allow_preemption(False)
                engine.wait_for_quiescence()
            allow_preemption(True)
            for phase in self.phases:
                for calls in phase.callers:
                    start_caller(calls)
                context.check_quiescent_state()
                if phase.wait_seconds:
                    engine.sleep(phase.wait_seconds)
            context.check_quiescent_state(release=True)
            # A caller that waits for termination would count as deadlocked if nothing shut the pool down.
            engine.wait_until(
                lambda: context.ghost_state.awaiting_termination or all(c.finished for c in callers),
                "the callers to return",
            )
            if context.ghost_state.awaiting_termination:
                start_caller((Shutdown(),))
