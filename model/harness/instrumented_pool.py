"""The instrumented pool, with uncaught errors, logs and new futures routed to the current execution."""

from __future__ import annotations

import importlib
import logging
import queue
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import _base as futures_base
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, Protocol

from verified_pool import ThreadPoolExecutor
from verified_pool._introspection import disable_error_logs

from .. import engine
from ..config import Config
from ..pool_adapter.instrumentation import instrument, list_pool_files
from ..properties.check_target import CheckTarget
from ..properties.checker import Violation
from ..properties.counterexample import compute_digest
from ..properties.coverage import Coverage
from .abstraction import intercept_futures
from .execution_context import ExecutionContext
from .pool_factory import PoolFactory
from .refinement_monitor import RefinementMonitor
from .user_modules import find_user_modules

_SYNCHRONIZERS = frozenset({"Barrier", "BoundedSemaphore", "Condition", "Event", "Semaphore"})
# They read and change the attributes of the pool's futures.
_STANDARD_WAITS = frozenset(
    {"_create_and_install_waiters", "_yield_finished_futures", "as_completed", "wait"}
)


class ExecutionListener(Protocol):
    """The context of the current execution."""

    def register_future(self, future: Any) -> None: ...
    def record_uncaught_error(self, error: BaseException) -> None: ...
    def record_log(self, message: str, error: BaseException | None) -> None: ...


class InstrumentedPool:
    """The state that the executions on one instrumented pool share. `instrument_pool` creates it."""

    def __init__(self, target: CheckTarget, program: engine.Program) -> None:
        self.target, self.program = target, program
        self.property_checker = target.create_property_checker()
        self.coverage = Coverage(self.property_checker.evaluated, self.property_checker.reached)
        self.pool_factory = PoolFactory(target.pool_class, self.coverage)
        self.use_symmetry_reduction = target.is_symmetric_in_task_ids
        self.context: ExecutionListener | None = None

    def create_monitor(self, config: Config, task_count: int) -> RefinementMonitor:
        """Return a monitor for executions with `config` and `task_count` tasks."""
        return RefinementMonitor(self.property_checker, config.create_initial_state(task_count))

    def create_context(self, monitor: RefinementMonitor, config: Config) -> ExecutionContext:
        """Begin an execution, and attach `monitor` to it."""
        self.context = monitor.context = ExecutionContext(
            config, len(monitor.nodes[0].state.status), self.pool_factory
        )
        return monitor.context

    def convert_to_violation(self, error: BaseException) -> Violation:
        """Return `error` as a violation of the property that describes it."""
        if isinstance(error, Violation):
            return error
        if isinstance(error, engine.Deadlock | engine.Livelock):
            name = "waiters_wake" if isinstance(error, engine.Deadlock) else "reaches_quiescence"
            return self.property_checker.create_violation(name, str(error))
        return self.property_checker.create_violation("no_unexpected_error", repr(error))

    def create_payload(self, scenario_fields: dict[str, Any], preemptions: int) -> dict[str, Any]:
        """Return what a token needs besides its choices. `scenario_fields` identify the scenario."""
        return {**scenario_fields, "preemptions": preemptions, "symmetry": self.use_symmetry_reduction}

    def compute_fingerprint(self, scenario_data: object) -> str:
        """Return a digest of the instrumented source and `scenario_data`, to detect an outdated token."""
        return compute_digest(self.program.compute_fingerprint(), scenario_data)

    def _register_future(self, future: Any) -> None:
        if self.context is not None and engine.get_current_thread() is not None:
            self.context.register_future(future)

    def _record_uncaught_error(self, details: Any) -> None:
        # The pool would print an exception from this hook. The engine raises `Abort` again at the next step.
        with suppress(engine.Abort):
            if self.context is not None:
                self.context.record_uncaught_error(details.exc_value)

    def _record_log(self, message: str, *_: object, exc_info: object = True) -> None:
        error = exc_info if isinstance(exc_info, BaseException) else sys.exc_info()[1]
        with suppress(engine.ScenarioError):  # outside a run, from the finalizer of an older future
            if self.context is not None:
                self.context.record_log(message, error)


@cache
def _import_whole_pool() -> None:
    """Make a token valid in any process, whichever lazy modules that process has imported."""
    for name in list_pool_files():
        with suppress(ImportError):
            importlib.import_module(name)


@contextmanager
def instrument_pool(target: CheckTarget, *, signals: bool = False) -> Iterator[InstrumentedPool]:
    """Instrument the pool for the executions inside the block. `signals` adds the signal delivery points."""
    _import_whole_pool()
    classes = [cls for cls in target.pool_class.__mro__ if cls not in ThreadPoolExecutor.__mro__]
    functions = [definition.function for definition in target.operations]
    roots = [root for root in (*classes, *functions) if root.__module__.partition(".")[0] != "verified_pool"]
    modules = find_user_modules(root.__module__ for root in roots)
    with (
        instrument(*modules, roots=roots, sources=target.sources, signals=signals) as program,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", RuntimeWarning)  # some scenarios have an unreachable `max_workers`
        program.add(vars(futures_base), futures_base.__file__, only=_STANDARD_WAITS)
        if modules:  # the pool uses none of these classes, but the user's code may
            program.add(vars(threading), threading.__file__, only=_SYNCHRONIZERS)
            program.add(vars(queue), queue.__file__)
        instrumented_pool = InstrumentedPool(target, program)
        instrumented_pool.coverage.user_modules.update(module.__name__ for module in modules)
        intercept_futures(program, instrumented_pool._register_future)
        disable_error_logs(program.patch)
        if (anyio := sys.modules.get("anyio")) is not None:  # its scopes need a real event loop
            program.replace(anyio, "CancelScope", lambda **_: nullcontext())
        program.patch(threading, "excepthook", instrumented_pool._record_uncaught_error)
        for logger_name in ("concurrent.futures", "verified_pool"):
            for method_name in ("error", "exception", "critical"):
                program.patch(logging.getLogger(logger_name), method_name, instrumented_pool._record_log)
        yield instrumented_pool
