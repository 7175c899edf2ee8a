"""Executes one run to its end, and replays one from its choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...reporting.schedule import RecordedChoice
from ...reporting.trace import Step
from ..primitives.scenario_api import spawn
from ..runtime.bounds import Bounds
from ..runtime.errors import ScenarioError
from ..runtime.execution import Execution
from ..runtime.interfaces import Monitor
from ..runtime.threads import LogicalThread
from ..runtime.trace_recorder import TraceRecorder

Scenario = Callable[[], object]


@dataclass
class Outcome:
    """The result and the trace of one run."""

    error: BaseException | None
    choices: list[RecordedChoice]
    trace: list[Step]
    threads: list[LogicalThread]


def replay(
    scenario: Scenario, choices: Sequence[RecordedChoice], bounds: Bounds, monitor: Monitor | None = None
) -> Outcome:
    """Run `scenario` with recorded choices. `bounds` must be those under which they were recorded."""
    return execute_with_trace(create_replay_execution(choices, bounds, monitor), scenario)


def create_replay_execution(
    choices: Sequence[RecordedChoice], bounds: Bounds, monitor: Monitor | None
) -> Execution:
    """Return an unstarted run that takes exactly `choices`."""
    run = Execution(bounds, monitor, lambda _, options: options[0])
    run.schedule_log.load_choices(choices)
    return run


def execute_with_trace(run: Execution, scenario: Scenario) -> Outcome:
    """Call `execute` and record a trace."""
    trace = run.trace = TraceRecorder(run.program)
    execute(run, scenario)
    return Outcome(run.failure, run.schedule_log.get_choices(), trace.steps, run.threads)


def execute(run: Execution, scenario: Scenario) -> None:
    """Run `scenario` to its end and close the run. Raises `ScenarioError` and a real `KeyboardInterrupt`."""
    try:
        spawn("main", scenario)
        run.start()
    finally:
        run.close()
    if isinstance(run.failure, ScenarioError) or type(run.failure) is KeyboardInterrupt:
        raise run.failure
