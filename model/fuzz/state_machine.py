"""The Hypothesis state machine. Its rules build a scenario, and its teardown runs many schedules of it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from types import FunctionType
from typing import ClassVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from verified_pool import ThreadPoolExecutor
from verified_pool.specs import CustomOperation

from ..calls import Call, CustomCall, Release, Signalled, count_tasks
from ..config import CALL_TIMEOUT_SECONDS, MAX_TASKS, Config
from ..harness.scenario_types import RealPoolScenario
from ..operations import convert_operation, load_operations
from ..operations.core import nonblocking_calls
from ..properties.check_target import CheckTarget, create_target
from ..properties.counterexample import Counterexample
from ..properties.loader import Definition
from ..workloads.base import Workload, WorkloadScenario
from . import strategies
from .corpus import mutated_workloads
from .phased_race import PhasedRace
from .scenario_builder import ScenarioBuilder
from .schedule_search import ScheduleSearch
from .strategies import SCENARIO_NAME, weighted

SETTINGS = hypothesis.settings(
    max_examples=40,
    stateful_step_count=5,
    deadline=None,
    database=None,
    phases=[phase for phase in hypothesis.Phase if phase is not hypothesis.Phase.explain],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
)

_SCENARIO_KINDS = weighted(("race", 13), ("workload", 2), ("mutation", 5), ("linearizability", 1))
_SUBCLASS_SCENARIO_KINDS = weighted(("race", 5), ("workload", 1))  # only a race calls a custom operation
_ROUND_COUNTS = weighted((1, 12), (2, 5), (4, 1))
_CALL_COUNTS = weighted((1, 1), (2, 4), (3, 8), (4, 5))
_ROUND_SIZES = weighted((1, 1), (2, 1), (3, 3), (4, 6), (5, 6))
_CUSTOM_CALL_COUNTS = weighted((0, 1), (1, 3), (2, 1))
_WAIT_SECONDS = weighted((0, 5), (1, 1), (CALL_TIMEOUT_SECONDS, 1), (Config().keep_alive, 1))
_SIGNAL_COUNTS = weighted((0, 11), (1, 1))
_SEEDS = st.integers(0, 2**16)
_MOSTLY_TRUE = weighted((True, 3), (False, 1))


class Falsified(AssertionError):
    """A schedule violated a property. The message is the report."""

    def __init__(self, counterexample: Counterexample) -> None:
        super().__init__(counterexample.format())
        self.counterexample = counterexample


class PoolMachine(RuleBasedStateMachine):
    """Fuzzes a pool class. Subclass it, set any of the class attributes, and give pytest its `TestCase`.

    Each built-in rule adds a round of concurrent calls. A rule of your own joins a round with `add_call`.
    """

    pool_class: ClassVar[type[ThreadPoolExecutor]] = ThreadPoolExecutor
    properties: ClassVar[Sequence[Definition]] = ()
    """Properties to check besides the built-in ones, and any `@state_field` or `@operation`."""
    configs: ClassVar[st.SearchStrategy[Config]] = strategies.configs()
    schedules: ClassVar[int] = 12
    """The maximum number of schedules to run for each example."""

    config: Config
    """The settings of this example's pool."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.TestCase.settings = SETTINGS

    def __init__(self) -> None:
        super().__init__()
        self._target = self.get_target()
        self._operations = tuple(load_operations())
        self._custom_operations = tuple(map(convert_operation, self._target.operations))
        self._standalone_scenario: RealPoolScenario | None = None  # one that takes no calls
        self._builder: ScenarioBuilder | None = None
        self._round_count = self._max_rounds = self._seed = 0
        self._outer_error = sys.exc_info()[1]

    def get_target(self) -> CheckTarget:
        """Return the class and the properties to check."""
        return create_target(self.pool_class, self.properties)

    def find_counterexample(self, scenario: RealPoolScenario) -> Counterexample | None:
        """Run schedules of `scenario`. They depend only on the example, so Hypothesis can replay them."""
        with closing(ScheduleSearch(self._target, self._seed)) as search:
            failure = search.find_failure(scenario, self.schedules)
        return failure and failure.counterexample

    def add_call(self, function: Callable[..., object], /, **arguments: object) -> None:
        """In a rule: have a new thread of the latest round call `function(pool, **arguments)`.

        The call is made later, once in each schedule. An exception from it is a violation.
        Raises `TypeError` if `function` is not a plain function or a lambda.
        """
        if not isinstance(function, FunctionType):
            raise TypeError(f"add_call takes a function of the pool, such as MyPool.pause, not {function!r}")
        if self._builder is not None:
            operation = CustomOperation(function.__name__, function, {})  # has its module instrumented
            self._target = replace(self._target, operations=[*self._target.operations, operation])
            self._builder.add_call(CustomCall(function.__name__, tuple(arguments.items()), function))

    @initialize(data=st.data())
    def create_pool(self, data: st.DataObject) -> None:
        """Draw the pool's settings, its initial state and its faults, or else a standalone scenario."""
        kinds = _SCENARIO_KINDS if self._target.pool_class is ThreadPoolExecutor else _SUBCLASS_SCENARIO_KINDS
        kind, bounds, self._seed = data.draw(st.tuples(kinds, strategies.BOUNDS, _SEEDS))
        self.config = data.draw(self.configs)
        if kind == "linearizability":
            self._standalone_scenario = data.draw(strategies.linearizability_scenarios())
            return
        setup: tuple[Call, ...] = ()
        if kind != "race":
            setup = (data.draw(strategies.opening_calls(self._operations)),)
            if isinstance(setup[0], Workload):
                workload = data.draw(mutated_workloads(setup[0])) if kind == "mutation" else setup[0]
                # Only a race expects any thread to fail to start.
                timeouts = 0 if workload.needs_strict_timing else bounds.timeouts
                bounds = replace(bounds, timeouts=timeouts, start_failures=0)
                self._standalone_scenario = WorkloadScenario(SCENARIO_NAME, workload, bounds=bounds)
                return
        bounds = replace(bounds, signals=data.draw(_SIGNAL_COUNTS))
        self._builder = ScenarioBuilder(PhasedRace(SCENARIO_NAME, self.config, setup, (), bounds=bounds))
        self._max_rounds = data.draw(_ROUND_COUNTS)

    @rule(data=st.data())
    def race_calls(self, data: st.DataObject) -> None:
        """Any calls, each on a thread of its own, mostly on a busy pool whose first task may then finish."""
        if builder := self._start_round(data, busy_weight=6):
            for _ in range(data.draw(_ROUND_SIZES)):
                self._draw_call(data)
            if builder.task_count and data.draw(st.booleans()):
                builder.add_call(Release(0))

    @rule(data=st.data())
    def race_sequence(self, data: st.DataObject) -> None:
        """A submission and further calls on one thread, and up to two calls on other threads."""
        if self._start_round(data, busy_weight=2):
            self._draw_call(data, is_submission=True)
            for _ in range(data.draw(_CALL_COUNTS) - 1):
                self._draw_call(data, is_submission=data.draw(st.booleans()), new_thread=False)
            for _ in range(data.draw(st.integers(0, 2))):
                self._draw_call(data)

    @rule(data=st.data())
    def race_shutdown(self, data: st.DataObject) -> None:
        """Calls, mostly submissions, against a shutdown. It is the last round: the pool accepts no more."""
        if self._start_round(data, busy_weight=1):
            for _ in range(data.draw(_CALL_COUNTS) - 1):
                self._draw_call(data, is_submission=data.draw(_MOSTLY_TRUE))
            self._add_drawn_call(data, strategies.SHUTDOWN_CALLS, new_thread=True)
            self._max_rounds = self._round_count

    def _start_round(self, data: st.DataObject, busy_weight: int) -> ScenarioBuilder | None:
        """Returns None if the scenario is full. A precondition would make Hypothesis discard examples."""
        if self._builder is None or self._round_count >= self._max_rounds:
            return None
        if self._round_count:
            self._builder.close_phase(data.draw(_WAIT_SECONDS))
        elif not self._builder.base.setup:
            self._builder.set_setup(data.draw(strategies.setups(self.config.max_workers, busy_weight)))
        self._round_count += 1
        for _ in range(data.draw(_CUSTOM_CALL_COUNTS) if self._custom_operations else 0):
            calls = strategies.operation_calls(self._custom_operations, self._builder.get_situation())
            self._add_drawn_call(data, calls, new_thread=True)
        return self._builder

    def _draw_call(
        self, data: st.DataObject, *, is_submission: bool = False, new_thread: bool = True
    ) -> None:
        assert self._builder is not None
        situation = self._builder.get_situation()
        if is_submission and situation.tasks < MAX_TASKS:
            calls = strategies.plain_submissions(situation)
        else:
            calls = strategies.operation_calls(self._operations + self._custom_operations, situation)
        self._add_drawn_call(data, calls, new_thread=new_thread)

    def _add_drawn_call(
        self, data: st.DataObject, calls: st.SearchStrategy[Call], *, new_thread: bool
    ) -> None:
        assert self._builder is not None
        call = data.draw(calls)
        if (
            self._builder.base.bounds.signals
            and not isinstance(call, CustomCall)
            and data.draw(st.booleans())
        ):
            handlers = st.none() | nonblocking_calls(max(self._builder.task_count, count_tasks(call)))
            call = Signalled(call, data.draw(handlers))
        self._builder.add_call(call, new_thread=new_thread)

    def teardown(self) -> None:
        """Run the scenario, and raise `Falsified` if one of its schedules violates a property."""
        scenario = self._standalone_scenario if self._builder is None else self._builder.build()
        # Hypothesis also calls this while it discards an example, and after a rule has raised.
        if scenario is None or sys.exc_info()[1] is not self._outer_error:
            return
        if (counterexample := self.find_counterexample(scenario)) is not None:
            raise Falsified(counterexample)


PoolMachine.TestCase.settings = SETTINGS
