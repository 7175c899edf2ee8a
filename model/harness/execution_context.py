"""One execution of a `Race`: the pool, the functions that it calls, and the ghost state.

The ghost state is a `PoolState` in which only the fields that callers and tasks can observe are filled.
Each update is a step of its own, so the monitor sees updates and the pool's writes in one total order.
"""

from __future__ import annotations

import concurrent.futures as cf
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import PoolState, Status, Tasks

from .. import engine
from ..calls import INTERRUPTED, AddCallback, Call, CustomCall, Signalled, Submit
from ..config import Config, Factory
from ..machine.transitions import ReturnValue, replace_at
from ..properties.checker import UsageError, Violation
from .pool_factory import PoolFactory

_LONG_SLEEP_SECONDS = 1e6


class InjectedError(Exception):
    """An exception that the scenario requested. Its argument, if any, is the id of the task that raised."""


class InjectedExit(SystemExit):
    """A `SystemExit` that the scenario requested from a task."""


class _TerminationObserver:
    _execution_context: ExecutionContext

    def terminated(self) -> None:
        self._execution_context.record_event(
            "terminated()", lambda s: s._replace(terminated_calls=s.terminated_calls + 1)
        )
        super().terminated()  # type: ignore[misc]


class _WorkerThread(threading.Thread):
    execution_context: ExecutionContext

    def start(self) -> None:
        try:
            super().start()
        except engine.InjectedStartFailure as error:
            self.execution_context.record_fault("the thread fails to start")
            raise InjectedError from error

    def run(self) -> None:
        if self.execution_context.should_inject_fault("dies", "the thread begins"):
            self.execution_context.is_modelled = False
            raise InjectedError
        super().run()


def _get_thread() -> engine.LogicalThread:
    thread = engine.get_current_thread()
    assert thread is not None
    return thread


class ExecutionContext:
    """The pool of one execution, with its callers, tasks, callbacks and thread factory."""

    def __init__(self, config: Config, task_count: int, pool_factory: PoolFactory) -> None:
        self.config = config
        self.ghost_state = config.create_initial_state(task_count)
        if config.queue == "priority" or (config.max_workers == 1 and not config.is_ranked):
            self.ghost_state = self.ghost_state._replace(predecessors=(Tasks(),) * task_count)
        self.start_time = engine.get_virtual_time()
        self.first_ident = threading.get_ident() - _get_thread().index  # the engine's idents are consecutive
        self.futures: dict[int, vp.Future[Any]] = {}
        self.task_ids: dict[object, int] = {}
        self.released_tasks: set[int] = set()
        self.active_calls: dict[int, tuple[Call, ...]] = {}  # by thread index, the innermost last
        self.return_values: dict[int, ReturnValue] = {}  # by thread index: that of its last call
        self.is_modelled = not config.initializer_fails
        self.has_target_class = pool_factory.uses_target_class(vp.ThreadPoolExecutor)
        self.called_operations = pool_factory.coverage.operations
        self._pool_factory = pool_factory
        self.is_built = False

    def build_pool(self) -> None:
        """Construct the pool. The monitor ignores every earlier step."""
        arguments = self.config.get_pool_arguments() | {
            "thread_factory": self._create_thread,
            "initializer": self._raise_fault if self.config.initializer_fails else None,
        }
        self.pool = self._pool_factory.create_pool(vp.ThreadPoolExecutor, _TerminationObserver, **arguments)
        vars(self.pool)["_execution_context"] = self
        self.record_event("")
        self.is_built = True

    def record_event(self, event: str, update: Callable[[PoolState], PoolState] | None = None) -> None:
        """Take a step that a trace shows as `event`, and apply `update` to the ghost state in it."""
        # Each thread writes its own location: the monitor's state records what the other threads did.
        engine.yield_point(f"{_get_thread().index}:{event}", reads=False)
        if update is not None:
            self.ghost_state = update(self.ghost_state)

    def record_fault(self, event: str) -> None:
        """Record that a worker could not be started, which exempts the pool from some properties."""
        self.record_event(event, lambda s: s._replace(faults=True))

    def should_inject_fault(self, fault: Factory, event: str) -> bool:
        """Return whether the configured `fault` happens at `event`. The search tries both results."""
        if self.config.factory != fault:
            return False
        self.record_event(event)
        if self.ghost_state.faults or not engine.choose(2):
            return False
        self.record_fault(f"it {fault}")
        return True

    def record_uncaught_error(self, error: BaseException) -> None:
        """Record an exception that was passed to `threading.excepthook`."""
        if isinstance(error, InjectedError | InjectedExit) and error.args:
            s = self.ghost_state
            self.ghost_state = s._replace(reported=s.reported.with_task(error.args[0]))
        self.record_error(error)

    def record_log(self, message: str, error: BaseException | None) -> None:
        """Ignore a log record: the model has none."""

    def record_error(self, error: object) -> None:
        """Record `error` for `no_unexpected_error`, unless it was injected or is a rejection."""
        if not isinstance(error, InjectedError | InjectedExit | vp.RejectedExecutionError):
            self.ghost_state = self.ghost_state._replace(errors=(*self.ghost_state.errors, repr(error)))

    def expect(self, condition: bool, result_description: str) -> None:
        """Record a wrong result for `call_results_are_correct`, unless `condition` is true."""
        if not condition:
            s = self.ghost_state
            self.ghost_state = s._replace(wrong_results=(*s.wrong_results, result_description))

    def create_error(self, task: int) -> Exception:
        """Return the exception with which `task` is expected to fail."""
        return InjectedError(task)

    def register_future(self, future: vp.Future[Any]) -> None:
        """Associate a future that the pool has just allocated with the current thread's call."""
        for call in self.active_calls.get(_get_thread().index, ())[-1:]:
            task, self.ghost_state = call.allocate_task(self.ghost_state)
            if task is not None:
                self.futures[task], self.task_ids[future] = future, task
            elif isinstance(call, CustomCall):
                raise UsageError(f"the operation {call.name} submits a task of its own, which it must not do")

    def have_workers_exited(self) -> bool:
        """Return whether every thread from the pool's factory has finished."""
        return all(t.finished for t in engine.get_threads() if isinstance(t.handle, _WorkerThread))

    def get_task_id(self, future: object) -> int:
        """Return the task of `future`, or -1 if it has none."""
        return self.task_ids.get(future, -1)

    # Callers

    def perform_calls(self, calls: Iterable[Call]) -> None:
        """Make `calls` in order."""
        for call in calls:
            self.perform_call(call)

    def perform_call(self, call: Call) -> None:
        """Make `call` on the current thread, and record its start and its result."""
        signals: AbstractContextManager[object] = nullcontext()
        if isinstance(call, Signalled):
            signals, call = engine.interruptible(partial(self._handle_signal, call.handler)), call.call
        index = _get_thread().index
        self.record_event(str(call))
        if not call.is_enabled(self):
            return
        outer_calls = self.active_calls.get(index, ())
        self.active_calls[index], self.ghost_state = (*outer_calls, call), call.record_start(self.ghost_state)
        result = self._capture_result(call, signals)
        self.record_event(f"{call} {_format_result(result)}")
        self.active_calls[index], self.return_values[index] = outer_calls, result
        s = self.ghost_state = call.record_return(self.ghost_state, result)
        if result and isinstance(result[0], vp.Reason):
            self.ghost_state = s._replace(rejection_reasons=s.rejection_reasons | {result[0]})

    def _capture_result(self, call: Call, signals: AbstractContextManager[object]) -> ReturnValue:
        try:
            with signals:
                return call.perform(self)
        except vp.RejectedExecutionError as error:
            return (error.reason,)
        except engine.InjectedInterrupt:
            return INTERRUPTED
        except (engine.ScenarioError, UsageError, Violation):
            raise
        except Exception as error:
            is_broken = isinstance(error, vp.BrokenThreadPool) and self.config.initializer_fails
            if not (is_broken or call.is_expected_error(self.ghost_state, error)):
                self.record_error(error)
            return (type(error).__name__,)

    def _handle_signal(self, handler: Call | None) -> None:
        event = "a signal handler runs" if handler else "Ctrl-C"
        self.record_event(event, lambda s: s._replace(signals=s.signals + 1))
        self.is_modelled = False
        if handler is None:
            raise engine.InjectedInterrupt
        self.perform_call(handler)

    def get_future_outcome(self, task: int, timeout: float | None) -> Status | str | None:
        """Return the status that `result(timeout)` implies, None on timeout, or a wrong result's repr."""
        try:
            value = self.futures[task].result(timeout)
        except cf.CancelledError:
            return Status.CANCELLED
        except cf.TimeoutError:
            return None
        except (vp.RejectedExecutionError, vp.BrokenThreadPool):
            return Status.REJECTED
        except engine.InjectedInterrupt as error:
            if not (self.futures[task].done() and error is self.futures[task].exception(0)):
                raise
            return Status.DONE  # Ctrl-C arrived while a caller was running the task
        except (InjectedError, InjectedExit) as error:
            if self.config.initializer_fails:
                return Status.REJECTED
            return Status.DONE if error.args == (task,) else repr(error)
        return Status.DONE if value == f"value {task}" else repr(value)

    def check_quiescent_state(self, *, release: bool = False) -> None:
        """Wait until no other thread can run, and check that state. `release` then unblocks all tasks."""
        engine.wait_for_quiescence()
        with engine.atomic():
            self.record_event("no thread can run", lambda s: s._replace(at_rest=True))
            self.record_event("", lambda s: s._replace(at_rest=False))
            if release:
                self.released_tasks.update(range(len(self.ghost_state.status)))

    # The functions that the pool calls

    def create_task_function(self, call: Submit) -> Callable[..., str]:
        """Return the function to submit for `call`. It takes the task id as its argument `task`."""
        due_time = engine.get_virtual_time() + call.rank if self.ghost_state.has_delay_queue else 0
        return partial(self._run_task, call, due_time)

    def _run_task(self, call: Submit, due_time: float, task: int) -> str:
        self.record_event(
            f"task {task} begins",
            lambda s: s._replace(
                status=replace_at(s.status, task, Status.RUNNING),
                runs=replace_at(s.runs, task, s.runs[task] + 1),
            ),
        )
        if engine.get_virtual_time() < due_time:
            self.record_error(f"task {task} began before it was due")
        if self.config.initializer_fails and not _get_thread().must_finish:
            self.record_error(f"task {task} ran on a worker whose initializer had failed")
        if call.calls:
            self.perform_call(call.calls)
        if call.body == "blocks":
            engine.wait_until(
                lambda: task in self.released_tasks, f"task {task} to be released", location=engine.MONITOR
            )
        interrupted = self._sleep(task) if call.body == "sleeps" else vp.interrupted()
        raises = call.body in ("raises", "exits")
        self.record_event(
            f"task {task} ends",
            lambda s: s._replace(
                status=replace_at(s.status, task, Status.DONE),
                raised=s.raised.with_task(task) if raises else s.raised,
                interrupt_observed=s.interrupt_observed.with_task(task)
                if interrupted
                else s.interrupt_observed,
                sleeping=s.sleeping.without_task(task) if task in s.sleeping else s.sleeping,
            ),
        )
        if raises:
            raise (InjectedError if call.body == "raises" else InjectedExit)(task)
        return f"value {task}"

    def _sleep(self, task: int) -> bool:
        self.record_event(f"task {task} sleeps", lambda s: s._replace(sleeping=s.sleeping.with_task(task)))
        try:
            vp.sleep(_LONG_SLEEP_SECONDS)
        except vp.Interrupted:
            return True
        return False

    def run_callback(self, call: AddCallback) -> None:
        """Run the done-callback that `call` added."""
        task = call.task
        self.record_event(
            f"callback of task {task}", lambda s: s._replace(called_back=s.called_back.with_task(task))
        )
        if call.calls:
            self.perform_call(call.calls)

    def _create_thread(self, target: Callable[[], None]) -> threading.Thread | None:
        if self.should_inject_fault("raises", "call the thread factory"):
            self._raise_fault()
        if self.should_inject_fault("declines", "call the thread factory"):
            return None
        thread = _WorkerThread(target=target, daemon=False)
        thread.execution_context = self
        return thread

    def _raise_fault(self) -> None:
        self.record_fault("it fails")
        raise InjectedError


def _format_result(result: ReturnValue) -> str:
    if result and isinstance(result[0], vp.Reason):
        return f"is rejected: {result[0].value}"
    return " ".join(["returns", *[str(getattr(value, "name", value)) for value in result]])
