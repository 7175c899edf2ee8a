"""The scenarios that search the real pool: their base class, a `Race` of calls, and a free-form `Script`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
from string import ascii_uppercase
from typing import Any

from verified_pool import ThreadPoolExecutor

from .. import engine
from ..calls import Call, Submit, count_tasks, format_scenario_size
from ..config import Config
from ..engine import Bounds
from ..properties.check_target import CheckTarget
from ..properties.checker import UsageError, Violation
from ..properties.counterexample import Counterexample
from ..properties.scenario_base import Scenario, ScenarioResult
from .instrumented_pool import InstrumentedPool, instrument_pool
from .refinement_monitor import RefinementMonitor
from .trace_builder import build_trace_entries

PreparedScenario = tuple[Callable[[], object], engine.Monitor | None]
_PHASE_DEPTH = 1000  # added to a thread's `atomic_depth`, apart from its own `engine.atomic` blocks


@dataclass(frozen=True)
class RealPoolScenario(Scenario):
    """A scenario whose schedules the engine searches. A subclass implements `prepare`."""

    bounds: Bounds = field(default=Bounds(), kw_only=True)

    def prepare(self, instrumented_pool: InstrumentedPool) -> PreparedScenario:
        """Return the main thread's function and the monitor. They serve any number of executions."""
        raise NotImplementedError

    def convert_to_violation(self, instrumented_pool: InstrumentedPool, error: BaseException) -> Violation:
        """Return the violation to report for an execution that failed with `error`."""
        return instrumented_pool.convert_to_violation(error)

    def describe_size(self) -> list[str]:
        """Return the sizes that `check` prints before the bounds."""
        return []

    def describe_setting(self) -> str:
        """Return the second line of a counterexample."""
        return f"scenario {self.name}"

    def get_fingerprint_data(self) -> object:
        """Return a value whose `repr` changes whenever this scenario's tokens become outdated."""
        return replace(self, cost=0)

    def instrument(self, target: CheckTarget) -> AbstractContextManager[InstrumentedPool]:
        """Instrument `target` as this scenario's bounds require."""
        return instrument_pool(target, signals=bool(self.bounds.signals))

    def search(self, target: CheckTarget, seconds: float | None = None, deeper: int = 0) -> ScenarioResult:
        with self.instrument(target) as instrumented_pool:
            return self.search_instrumented(instrumented_pool, seconds, deeper)

    def search_instrumented(
        self,
        instrumented_pool: InstrumentedPool,
        seconds: float | None,
        deeper: int,
        *,
        expects_pass: bool = False,
    ) -> ScenarioResult:
        """Like `search`, on a pool that is instrumented already. Its coverage includes earlier searches."""
        bounds = replace(self.bounds, preemptions=max(0, self.bounds.preemptions + deeper))
        limits = [
            f"{name.replace('_', ' ')} {n}" for name, n in asdict(bounds).items() if n and name != "ticks"
        ]
        main, monitor = self.prepare(instrumented_pool)
        # A pass is faster without the lower bounds. A failure or a time limit needs them, for the report.
        first_bound = bounds.preemptions if expects_pass and seconds is None else 0
        search = engine.Search(main, bounds, monitor).exhaust(seconds=seconds, first_bound=first_bound)
        if first_bound and search.counterexample is not None:
            search = engine.search(main, bounds, monitor)
        description = ", ".join(self.describe_size() + limits)
        result = ScenarioResult(self.name, description, search.states, search.runs)
        result.coverage = instrumented_pool.coverage
        if search.counterexample is not None:
            payload = instrumented_pool.create_payload({"scenario": self.name}, bounds.preemptions)
            result.counterexample = self.build_counterexample(
                instrumented_pool, monitor, payload, search.counterexample
            )
        elif not search.complete:
            covered = f"; complete to {search.exhausted_bound} preemptions" * (search.exhausted_bound >= 0)
            result.incomplete_reason = f"{search.incomplete_reason}{covered}"
        return result

    def replay(self, target: CheckTarget, token: engine.Token) -> Counterexample | None:
        bounds = replace(self.bounds, preemptions=token.payload["preemptions"])
        with self.instrument(target) as instrumented_pool:
            token.check(instrumented_pool.compute_fingerprint(self.get_fingerprint_data()))
            instrumented_pool.use_symmetry_reduction = token.payload["symmetry"]
            main, monitor = self.prepare(instrumented_pool)
            outcome = engine.replay(main, token.choices, bounds, monitor)
            if outcome.error is None:
                return None
            return self.build_counterexample(instrumented_pool, monitor, token.payload, outcome)

    def build_counterexample(
        self,
        instrumented_pool: InstrumentedPool,
        monitor: engine.Monitor | None,
        payload: dict[str, Any],
        outcome: engine.Outcome,
    ) -> Counterexample:
        """Return the report of a failed execution, with `payload` in its token. Re-raises a `UsageError`."""
        assert outcome.error is not None
        if isinstance(outcome.error, UsageError):
            raise outcome.error
        violation = self.convert_to_violation(instrumented_pool, outcome.error)
        fingerprint = instrumented_pool.compute_fingerprint(self.get_fingerprint_data())
        entries = build_trace_entries(outcome.trace, monitor, violation)
        token = engine.Token(payload, outcome.choices, fingerprint)
        return Counterexample.from_violation(violation, self.describe_setting(), entries, token)


@dataclass(frozen=True)
class Race(RealPoolScenario):
    """Concurrent `callers` on one pool, checked against every property and the model.

    The `given` calls are made first, one at a time. Then each `blocked` call starts on a thread of its own,
    and runs until it blocks. The quiescent state is checked when no caller can run,
    and again after each call in `then`. Last, every blocked task is released, and time advances until no
    timeout is left. Only the `callers` phase has preemptions: elsewhere threads switch where they block.
    Symmetric callers start in the order given, unless a user's property could distinguish their tasks.
    """

    config: Config
    callers: Sequence[Sequence[Call]]
    given: Sequence[Call] = ()
    then: Sequence[Call] = ()
    blocked: Sequence[Call] = ()

    @property
    def task_count(self) -> int:
        """The number of tasks that the calls submit."""
        return count_tasks(*chain(self.given, self.blocked, *self.callers, self.then))

    def describe_size(self) -> list[str]:
        return [format_scenario_size(self.config, self.callers, self.task_count)]

    def describe_setting(self) -> str:
        return f"scenario {self.name}: {self.config}"

    def prepare(self, instrumented_pool: InstrumentedPool) -> PreparedScenario:
        monitor = instrumented_pool.create_monitor(self.config, self.task_count)
        is_symmetric = instrumented_pool.use_symmetry_reduction
        symmetry_classes = self.list_symmetry_classes() if is_symmetric else range(len(self.callers))
        return partial(self._run, instrumented_pool, monitor, symmetry_classes), monitor

    def list_symmetry_classes(self) -> list[tuple[Call, ...]]:
        """Return a key for each caller. Exchanging two callers with equal keys only renumbers tasks."""
        referenced = _find_referenced_tasks(chain(self.given, self.blocked, *self.callers, self.then))
        return [
            tuple(
                replace(c, task=-1) if isinstance(c, Submit) and c.task not in referenced else c
                for c in calls
            )
            for calls in self.callers
        ]

    def _run(
        self,
        instrumented_pool: InstrumentedPool,
        monitor: RefinementMonitor,
        symmetry_classes: Iterable[object],
    ) -> None:
        context = instrumented_pool.create_context(monitor, self.config)
        with engine.atomic():
            context.build_pool()
            for call in self.given:
                context.perform_call(call)
                allow_preemption(False)
                engine.wait_for_quiescence()
            for index, call in enumerate(self.blocked, 1):
                engine.spawn(f"blocked-{index}", partial(context.perform_call, call))
                allow_preemption(False)
                engine.wait_for_quiescence()
            allow_preemption(True)
            last_threads: dict[object, engine.LogicalThread] = {}
            for name, calls, key in zip(ascii_uppercase, self.callers, symmetry_classes, strict=False):
                body = partial(context.perform_calls, calls)
                last_threads[key] = engine.spawn(name, body, symmetric_to=last_threads.get(key))
            for call in self.then:
                context.check_quiescent_state()
                engine.spawn("later", partial(context.perform_call, call))
                allow_preemption(False)
            context.check_quiescent_state(release=True)
            allow_preemption(False)


def _find_referenced_tasks(calls: Iterable[object]) -> set[int]:
    """Return the tasks that `calls`, or calls nested in them, refer to other than by submitting them."""
    tasks = set()
    for call in calls:
        if isinstance(call, Call):
            tasks |= _find_referenced_tasks(vars(call).values())
            if hasattr(call, "task") and not isinstance(call, Submit):
                tasks.add(call.task)
    return tasks


def allow_preemption(allow: bool) -> None:
    """Set whether the existing threads, other than the main one and the caller's, can be preempted."""
    for thread in engine.get_threads()[1:]:
        if thread is not engine.get_current_thread():
            thread.atomic_depth = thread.atomic_depth % _PHASE_DEPTH + (0 if allow else _PHASE_DEPTH)


@dataclass(frozen=True)
class Script(RealPoolScenario):
    """Arbitrary code, which must pass its own assertions and must not hang.

    `body(pool_class)` runs as the thread "main" and follows the rules for scenarios in `engine`. A failure is
    reported under the property name `guards`, with the first line of the body's docstring.
    Exceptions passed to `threading.excepthook` are dropped, unless the body sets its own hook.
    """

    body: Callable[[type[ThreadPoolExecutor]], object]
    guards: str

    def prepare(self, instrumented_pool: InstrumentedPool) -> PreparedScenario:
        return partial(self.body, instrumented_pool.pool_factory.get_recording_class()), None

    def get_fingerprint_data(self) -> object:
        return self.name, self.bounds

    def convert_to_violation(self, instrumented_pool: InstrumentedPool, error: BaseException) -> Violation:
        if isinstance(error, engine.Deadlock | engine.Livelock):
            return instrumented_pool.convert_to_violation(error)
        return Violation(self.guards, (self.body.__doc__ or "").strip().partition("\n")[0], repr(error))
