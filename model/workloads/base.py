"""The base class of workloads, the context in which one executes, and the scenario that searches it."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any, ClassVar, TypeVar

import verified_pool as vp
from verified_pool.specs import Event, EventType, Property, Trace

from .. import engine
from ..calls import Call
from ..harness.execution_context import InjectedError
from ..harness.instrumented_pool import InstrumentedPool
from ..harness.scenario_types import PreparedScenario, RealPoolScenario
from ..harness.workload_monitor import WorkloadMonitor
from ..properties.checker import Violation
from ..properties.counterexample import Counterexample

Pool = TypeVar("Pool", bound=vp.ThreadPoolExecutor)

SHUTDOWNS = ("shutdown", "cancel_futures", "shutdown_now")
RECORD_ACTION = "record an event"
_EXPECTED_REPORTS = (InjectedError, engine.InjectedStartFailure, vp.RejectedExecutionError)


@dataclass(frozen=True)
class Workload(Call):
    """A small program on a pool of its own, as plain data. Trace properties check the events it records.

    A subclass is a frozen dataclass of hashable settings. It is a `Call` so that an operation can draw it.
    """

    feature: ClassVar[str]  # selects the trace properties
    liveness_property: ClassVar[Property]  # a deadlock is reported under its name
    has_faults: ClassVar[bool] = False  # whether a worker may fail to start or be lost
    needs_strict_timing: ClassVar[bool] = False  # whether it expects no timeout to expire early

    def execute(self, context: WorkloadContext) -> None:
        """Run the program until its pool has terminated."""
        raise NotImplementedError

    def normalize(self) -> Workload:
        """Return a similar workload in which independently drawn settings do not contradict each other."""
        return self


class WorkloadContext:
    """One execution of a workload."""

    def __init__(self, workload: Workload, instrumented_pool: InstrumentedPool) -> None:
        self.trace = Trace(workload, [])
        self.futures: dict[int, vp.Future[int]] = {}  # from `submit_task`
        self.has_signals = instrumented_pool.program.signals
        self.reported_errors: list[BaseException] = []  # by `threading.excepthook`
        self.logs: list[tuple[str, BaseException | None]] = []
        self.pool: Any = None  # this and the next three are for `WorkloadMonitor`
        self.has_target_class = False
        self.task_ids: dict[Any, int] = {}
        self.is_quiescent = False
        self._pool_factory = instrumented_pool.pool_factory
        self._property_checker = instrumented_pool.property_checker

    def create_pool(self, base: type[Pool], *args: Any, mixin: type | None = None, **kwargs: Any) -> Pool:
        """Construct the class under check if it can replace `base`. `mixin` overrides its methods."""
        pool = self._pool_factory.create_pool(base, mixin, *args, **kwargs)
        if self.pool is None:
            self.pool, self.has_target_class = pool, self._pool_factory.uses_target_class(base)
        return pool

    def record(self, event_type: Enum, entity_id: int = 0, value: object = None) -> None:
        """Append an event to the trace. This is a scheduling point."""
        engine.yield_point(RECORD_ACTION)
        self.trace.events.append(Event(event_type, entity_id, engine.get_virtual_time(), value))

    def wait_until(self, predicate: Callable[[], object], description: str) -> None:
        """Block until `predicate()` is true. It reads only what changes in the step of a `record`."""
        engine.wait_until(predicate, description, location=RECORD_ACTION)

    def check_trace(self, has_strict_timing: bool = True) -> None:
        """Raise `Violation` if the events so far violate a trace property."""
        self._property_checker.check_trace(self.trace, has_strict_timing)

    def create_error(self, entity_id: int) -> InjectedError:
        """Record RAISE, and return the exception to raise. Its argument is `entity_id`."""
        self.record(EventType.RAISE, entity_id)
        return InjectedError(entity_id)

    def record_uncaught_error(self, error: BaseException) -> None:
        """Record an exception that was passed to `threading.excepthook`."""
        if isinstance(error, InjectedError):
            self.record(EventType.REPORT, *error.args)
        else:
            engine.yield_point("report an error")
        self.reported_errors.append(error)

    def record_log(self, message: str, error: BaseException | None) -> None:
        """Record the format string and the exception of a log record."""
        engine.yield_point("log an error")
        self.logs.append((message, error))

    def register_future(self, future: vp.Future[Any]) -> None:
        """Give an id to a task that the pool has created."""
        self.task_ids[future] = len(self.task_ids)

    def shut_down(self, pool: vp.ThreadPoolExecutor, kind: str) -> None:
        """Shut `pool` down without waiting, by one of `SHUTDOWNS`, and record the call and its return."""
        self.record(EventType.SHUTDOWN_CALL, 0, kind)
        if kind == "shutdown_now":
            pool.shutdown_now()
        else:
            pool.shutdown(wait=False, cancel_futures=kind == "cancel_futures")
        self.record(EventType.SHUTDOWN_RETURN, 0, kind)

    def submit_task(self, pool: vp.ThreadPoolExecutor, function: Callable[[int], int], task: int) -> None:
        """Submit `function(task)`, which is to return `task`, and record ACCEPT or REJECT."""
        try:
            future = pool.submit(function, task)
        except (vp.RejectedExecutionError, vp.BrokenThreadPool) as error:
            self.record(EventType.REJECT, task, getattr(error, "reason", "broken"))
        else:
            self.record(EventType.ACCEPT, task)
            self.futures[task] = future

    def run_task(self, task: int) -> int:
        """Record START with the index of the current thread, and return `task`."""
        self.record(EventType.START, task, get_thread_index())
        return task

    def record_outcomes(self) -> None:
        """Wait for each future from `submit_task`, and record its OUTCOME."""
        for task, future in sorted(self.futures.items()):
            self.record(EventType.OUTCOME, task, describe_outcome(future, task))

    def submit_other_task(self, pool: vp.ThreadPoolExecutor) -> None:
        """Submit a task that competes with the workload's own for capacity and workers."""
        self.record(EventType.OTHER_SUBMIT)
        try:
            pool.submit(self.record, EventType.OTHER_START)
        except vp.RejectedExecutionError as error:
            self.record(EventType.REJECT, -1, error.reason)


@dataclass(frozen=True)
class WorkloadScenario(RealPoolScenario):
    """The schedules of one workload, checked against the trace properties of its feature."""

    workload: Workload

    def prepare(self, instrumented_pool: InstrumentedPool) -> PreparedScenario:
        checker = instrumented_pool.property_checker.select_user_properties()
        has_faults = self.workload.has_faults or bool(self.bounds.start_failures)
        monitor = None if checker is None else WorkloadMonitor(checker, has_faults)
        return partial(self._run, instrumented_pool, monitor), monitor

    def describe_setting(self) -> str:
        return f"scenario {self.name}: {self.workload}"

    def convert_to_violation(self, instrumented_pool: InstrumentedPool, error: BaseException) -> Violation:
        if isinstance(error, engine.Deadlock):
            liveness_property = self.workload.liveness_property
            return Violation(liveness_property.name, liveness_property.description, str(error))
        return instrumented_pool.convert_to_violation(error)

    def build_counterexample(
        self,
        instrumented_pool: InstrumentedPool,
        monitor: engine.Monitor | None,
        payload: dict[str, Any],
        outcome: engine.Outcome,
    ) -> Counterexample:
        assert isinstance(instrumented_pool.context, WorkloadContext)  # that of the traced execution
        events = instrumented_pool.context.trace.events
        actions = (f"0:{event.event_type.name} {event.entity_id}" for event in events)
        trace = [
            s._replace(action=next(actions, "0:")) if s.action == RECORD_ACTION else s for s in outcome.trace
        ]
        return super().build_counterexample(
            instrumented_pool, monitor, payload, replace(outcome, trace=trace)
        )

    def _run(self, instrumented_pool: InstrumentedPool, monitor: WorkloadMonitor | None) -> None:
        context = instrumented_pool.context = WorkloadContext(self.workload, instrumented_pool)
        if monitor is None:
            self.workload.execute(context)
        else:
            monitor.context = context
            with engine.atomic():
                workload_thread = engine.spawn("caller 1", partial(self.workload.execute, context))
                _mark_quiescent_states(context, workload_thread)
        engine.wait_for_quiescence()
        unexpected_errors = [e for e in context.reported_errors if not isinstance(e, _EXPECTED_REPORTS)]
        for error in [*unexpected_errors, *[thread.error for thread in engine.get_threads()]]:
            if error is not None:
                raise instrumented_pool.convert_to_violation(error)
        bounds = self.bounds
        is_strict = not (bounds.timeouts or bounds.overtakes or bounds.start_failures or bounds.signals)
        context.check_trace(is_strict)


def _mark_quiescent_states(context: WorkloadContext, workload_thread: engine.LogicalThread) -> None:
    """Have the monitor see the first quiescent state at each virtual time, until the workload ends."""
    while not workload_thread.finished:
        engine.wait_for_quiescence()
        for is_quiescent in (True, False):
            engine.yield_point("check the quiescent state")
            context.is_quiescent = is_quiescent
        last_time = engine.get_virtual_time()
        engine.wait_until(
            partial(lambda time: workload_thread.finished or engine.get_virtual_time() > time, last_time),
            "time to advance",
        )


def create_scenario(name: str, workload: Workload, preemptions: int = 1, cost: float = 1) -> WorkloadScenario:
    """Return the scenario "feature/name" for `workload`."""
    return WorkloadScenario(
        f"{workload.feature}/{name}", workload, bounds=engine.Bounds(preemptions), cost=cost
    )


def describe_outcome(future: vp.Future[int], task: int) -> str:
    """Wait for `future`, and return "result", "error", "cancelled", "rejected", "broken" or a wrong value."""
    try:
        result = future.result()
    except InjectedError:
        return "error"
    except cf.CancelledError:
        return "cancelled"
    except vp.RejectedExecutionError:
        return "rejected"
    except vp.BrokenThreadPool:
        return "broken"
    return "result" if result == task else repr(result)


def get_thread_index() -> int:
    """Return the index of the current logical thread."""
    thread = engine.get_current_thread()
    assert thread is not None
    return thread.index


def run_concurrently(*functions: Callable[[], object]) -> None:
    """Run the first function on the current thread and each other on a new one, and wait for all."""
    threads = [engine.spawn(f"caller {index}", function) for index, function in enumerate(functions[1:], 2)]
    functions[0]()
    engine.join(*threads)


def create_queue(capacity: int | None) -> vp.TaskQueue:
    """Return a FIFO queue, or for capacity 0 a `SynchronousQueue`."""
    return vp.SynchronousQueue() if capacity == 0 else vp.LinkedBlockingQueue(capacity)
