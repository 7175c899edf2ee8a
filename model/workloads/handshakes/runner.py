"""The registry of handshake programs, and the operations in which they are written."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from ... import engine
from ...harness.scenario_types import allow_preemption
from ...pool_adapter.instrumentation import validate_function_names
from ..base import Workload, WorkloadContext
from ..edge_cases import capture_error, raise_exception
from .reachability import iterate_frames, list_reachable_objects

T = TypeVar("T")

BLOCKED = "blocked"  # the result of a call that has not returned


class Handshake(NamedTuple):
    """A program, its expected result, and its bounds in `check`."""

    function: Callable[..., object]
    expected: object
    bounds: engine.Bounds


HANDSHAKES: dict[str, Handshake] = {}


def expect_result(
    expected: object, *, preemptions: int = 1, signals: int = 0, variants: Iterable[str] = ()
) -> Callable[[Callable[..., object]], None]:
    """Return a decorator that adds a function of a `Runner` to `HANDSHAKES`, once for each of `variants`."""

    def register(function: Callable[..., object]) -> None:
        name = function.__name__.strip("_").replace("_", "-")
        programs: dict[str, Callable[..., object]]
        programs = {f"{name}+{variant}": partial(function, variant=variant) for variant in variants}
        for full_name, program in (programs or {name: function}).items():
            if full_name in HANDSHAKES:
                raise ValueError(f"two handshake programs are called {full_name!r}; rename one")
            HANDSHAKES[full_name] = Handshake(program, expected, engine.Bounds(preemptions, signals=signals))

    return register


class Payload:
    """An argument or a result whose references `Runner.count_retained` counts."""


class Gate:
    """A callable that counts its calls, and blocks each, uninterruptibly, until `open` is called."""

    def __init__(self, name: str, is_open: bool) -> None:
        self.call_count = 0
        self._name, self._is_open = name, is_open

    def __call__(self, *_: object) -> bool:
        engine.yield_point(self._name)
        self.call_count += 1
        if not self._is_open:
            engine.wait_until(lambda: self._is_open, self._name, location=self._name)
        return False  # so that `gate() or value` evaluates `value` afterwards

    def open(self) -> None:
        """Let the current and all later calls return."""
        engine.yield_point(self._name)
        self._is_open = True

    @contextmanager
    def block_exit(self) -> Iterator[None]:
        """A `worker_context` whose exit calls this gate."""
        yield
        self()


class BackgroundCall:
    """A call on a new thread. `result` is its return value, the type of its exception, or `BLOCKED`."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.result: Any = BLOCKED
        self._name = f"caller {len(engine.get_threads())}"
        engine.spawn(self._name, partial(self._run, function))

    def _run(self, function: Callable[[], object]) -> None:
        result = capture_error(function)
        engine.yield_point(f"the result of {self._name}", reads=False)
        self.result = result


class Runner:
    """One execution of a program. Each method that makes calls returns when no thread can run."""

    def __init__(self, context: WorkloadContext) -> None:
        self.was_signalled = False  # whether a signal or a fault has been delivered
        self._context = context
        self._pools: list[vp.ThreadPoolExecutor] = []
        self._gates: list[Gate] = []

    def create_pool(self, *args: Any, base: Any = vp.ThreadPoolExecutor, **kwargs: Any) -> Any:
        """Return a pool that is stopped when the program ends."""
        self._pools.append(self._context.create_pool(base, *args, **kwargs))
        return self._pools[-1]

    def create_busy_pool(self, **options: Any) -> Any:
        """Return a pool whose only worker is blocked until the program ends."""
        pool = self.create_pool(1, **options)
        self.submit_blocker(pool)
        return pool

    def create_full_pool(self, policy: object) -> Any:
        """Return a busy pool that passes every task to the rejection policy `policy`."""
        return self.create_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=policy)

    def create_gate(self, *, is_open: bool = False) -> Gate:
        """Return a gate that is opened when the program ends."""
        self._gates.append(Gate(f"gate {len(self._gates)}", is_open))
        return self._gates[-1]

    def call(self, function: Callable[..., T], *args: object) -> T:
        """Return `function(*args)`."""
        result = function(*args)
        self._run_until_quiescent()
        return result

    def submit_blocker(self, executor: Any) -> Gate:
        """Submit a new gate as a task, and return it."""
        gate = self.create_gate()
        self.call(executor.submit, gate)
        return gate

    def start(self, function: Callable[..., object], *args: object) -> BackgroundCall:
        """Start a call that is expected to block."""
        return self.call(BackgroundCall, partial(function, *args))

    def sleep(self, seconds: float) -> None:
        """Let virtual time pass."""
        self.call(engine.sleep, seconds)

    def race(self, *functions: Callable[[], object], delay: float = 0) -> list[Any]:
        """Call `functions` concurrently after `delay`, with preemptions, and return the result of each."""
        if delay:
            engine.sleep(delay)
        calls = [BackgroundCall(function) for function in functions]
        self._run_until_quiescent(allows_preemption=True)
        return [call.result for call in calls]

    def start_signalled(
        self, function: Callable[[], object], handler: Callable[[], object]
    ) -> BackgroundCall:
        """Start `function`, with preemptions. If `signals` allows, `handler` runs at any point of it."""

        def call_function() -> object:
            signals = engine.interruptible(partial(self._deliver_signal, handler))
            with signals if self._context.has_signals else nullcontext():
                return function()

        call = BackgroundCall(call_function)
        self._run_until_quiescent(allows_preemption=True)
        return call

    def race_with_fault(self, within: str, *functions: Callable[[], object], delay: float = 0) -> list[Any]:
        """Like `race`, but an existing thread of a pool may raise `MemoryError` in the function `within`.

        The fault counts as a signal, so it happens at each point where one could be delivered.
        """

        def is_in_scope() -> bool:
            return any(frame.f_code.co_name == within for frame in iterate_frames(sys._getframe()))

        validate_function_names([within])
        handler = partial(self._deliver_signal, partial(raise_exception, MemoryError))
        threads = [thread for thread in engine.get_threads() if not thread.must_finish]
        for thread in threads if self._context.has_signals else ():
            thread.on_signal = engine.Signal(engine.ChoiceKind.SIGNAL, handler, is_in_scope)
        results = self.race(*functions, delay=delay)
        for thread in threads:
            thread.on_signal = None
        return results

    def take_reports(self) -> list[BaseException]:
        """Return what `threading.excepthook` has received since the last call. Those are then expected."""
        reports, self._context.reported_errors = self._context.reported_errors, []
        return reports

    def take_logs(self) -> list[tuple[str, BaseException | None]]:
        """Return the format string and the exception of each record logged since the last call."""
        logs, self._context.logs = self._context.logs, []
        return logs

    def count_retained(self, cls: type = Payload, *roots: object) -> int:
        """Return how many instances of `cls` the pools, their threads and `roots` keep alive."""
        objects = list_reachable_objects([*self._pools, *roots], [self, self._context])
        return sum(issubclass(type(value), cls) for value in objects)

    def stop_pools(self) -> None:
        """End every task, and wait for the pools to terminate."""
        for pool in self._pools:
            self.call(pool.shutdown_now)
        for gate in self._gates:
            self.call(gate.open)
        for pool in self._pools:
            pool.await_termination()

    def _deliver_signal(self, handler: Callable[[], object]) -> None:
        engine.yield_point("the signal")
        self.was_signalled = True
        handler()

    def _run_until_quiescent(self, *, allows_preemption: bool = False) -> None:
        allow_preemption(allows_preemption)
        engine.wait_for_quiescence()
        allow_preemption(False)


@dataclass(frozen=True)
class HandshakeWorkload(Workload):
    """The program called `name` in `HANDSHAKES`."""

    feature = "handshake"
    liveness_property = worker_properties.edge_case_has_documented_result
    needs_strict_timing = True
    has_faults = True  # some programs make a worker fail

    name: str

    def execute(self, context: WorkloadContext) -> None:
        runner, (function, expected, _) = Runner(context), HANDSHAKES[self.name]
        with engine.atomic():
            result = function(runner)
            context.record(EventType.PROBE, 0, (result, expected))
            # At once, or the calls that are still blocked would hide a wrong result.
            context.check_trace()
            runner.stop_pools()


def is_settled(result: object) -> bool:
    """Return whether `result`, of a submitting call, is a rejection or a future that is done."""
    return result is vp.RejectedExecutionError or (isinstance(result, vp.Future) and result.done())
