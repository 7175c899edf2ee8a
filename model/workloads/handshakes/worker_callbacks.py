"""Thread factories, initializers and worker contexts that behave differently for each new worker."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from ... import engine
from ..edge_cases import raise_error
from .runner import Gate

Step = Callable[[], object]

_DECLINED = "declined"


def chain_steps(*steps: Step) -> Step:
    """Return a function whose n-th call returns `steps[n]()`, and whose later calls do nothing."""
    remaining = iter(steps)

    def call_next_step() -> object:
        engine.yield_point("the next step")
        return next(remaining, int)()

    return call_next_step


def create_thread_factory(*steps: Step) -> Callable[[Callable[[], None]], threading.Thread | None]:
    """Return a thread factory that first calls the next of `steps`, which may raise or `decline_start`."""
    call_next_step = chain_steps(*steps)
    return lambda target: None if call_next_step() is _DECLINED else threading.Thread(target=target)


def create_worker_context(*steps: Step) -> Callable[[], AbstractContextManager[object]]:
    """Return a `worker_context` that calls the next of `steps`."""
    call_next_step = chain_steps(*steps)
    return lambda: nullcontext(call_next_step())


def decline_start(gate: Gate | None = None) -> object:
    """Wait for `gate`, and have the thread factory return None."""
    if gate is not None:
        gate()
    return _DECLINED


def fail_step(gate: Gate | None = None) -> object:
    """Wait for `gate`, and raise `InjectedError`."""
    return raise_error(gate is not None and gate())
