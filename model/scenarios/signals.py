"""Ctrl-C, and a signal handler that calls the pool, at each point of a call where CPython can deliver one."""

from __future__ import annotations

from ..calls import (
    AddCallback,
    Call,
    Cancel,
    ExitBlock,
    Interrupt,
    InvokeAny,
    Map,
    Prestart,
    Release,
    Remove,
    Resize,
    Result,
    Run,
    SetCapacity,
    SetResult,
    Shutdown,
    ShutdownNow,
    Signalled,
    Stop,
    Submit,
)
from ..config import Config
from ..engine import Bounds
from ..harness.scenario_types import Race
from ..machine.submission import Policy

_BUSY: list[Call] = [Submit(0, "blocks"), Submit(1)]
_BOUNDED = Config(2, 1, "array", 2)

# The configuration, the setup calls, and the call during which the signal arrives.
_CALLS: dict[str, tuple[Config, list[Call], Call]] = {
    "submit-first": (Config(1), [], Submit(2)),
    "submit-to-idle": (Config(1), [Prestart()], Submit(2)),
    "submit-to-queue": (_BOUNDED, _BUSY, Submit(2)),
    "submit-to-heap": (Config(1, 1, "priority", 2), _BUSY, Submit(2, rank=1)),
    **{
        f"submit-{policy.name.lower().replace('_', '-')}": (
            Config(1, 1, "array", 1, policy=policy),
            _BUSY,
            Submit(2),
        )
        for policy in (Policy.ABORT, Policy.DISCARD_OLDEST, Policy.BLOCK)
    },
    "cancel": (_BOUNDED, [*_BUSY, AddCallback(1)], Cancel(1)),
    "remove": (_BOUNDED, _BUSY, Remove(1)),
    "result": (_BOUNDED, _BUSY, Result(1)),
    "resize": (_BOUNDED, _BUSY, Resize(core_workers=2)),
    "prestart": (Config(1), [], Prestart()),
    "shutdown": (Config(1), [Prestart()], Shutdown(wait=True)),
    "shutdown-unused": (Config(1), [], Shutdown()),
    "shutdown-now": (_BOUNDED, _BUSY, ShutdownNow()),
}
# With Ctrl-C only.
_MORE_CALLS: dict[str, tuple[Config, list[Call], Call]] = {
    "factory-raises": (Config(1, factory="raises"), [], Submit(2)),
    "with": (_BOUNDED, _BUSY, ExitBlock()),
    "stop": (_BOUNDED, _BUSY, Stop()),
    "run": (_BOUNDED, _BUSY, Run(1)),
    "set-result": (_BOUNDED, _BUSY, SetResult(1, sets_running=True)),
    "interrupt": (Config(1), [Submit(0, "sleeps")], Interrupt(0)),
    "invoke-any": (Config(1), [], InvokeAny(2, ("returns",))),
    "map": (Config(1), [], Map(2, ("returns",))),
}
_HANDLERS: dict[str, Call | None] = {
    "ctrl-c": None,
    "submits": Submit(3),
    "stops": ShutdownNow(),
}
_WITH_CONCURRENT_CALLS: dict[str, tuple[Config, list[Call], list[list[Call]]]] = {
    "ctrl-c": (Config(1), [Submit(0, "blocks")], [[Signalled(Submit(1), None)], [Release(0)]]),
    # The worker must become idle after the task has left the queue, or its timeout would mask a lost wake-up.
    "delay": (
        Config(1, 1, "delay"),
        [Prestart()],
        [[Submit(0, rank=1), Signalled(Cancel(0), None), Submit(1)]],
    ),
    "capacity": (Config(1, 1, "array", 2), _BUSY, [[Signalled(Submit(2), Submit(3))], [SetCapacity(1)]]),
    "shutdown": (Config(1), [], [[Signalled(Submit(0), Shutdown(wait=True))]]),
}

SCENARIOS = [
    # A later submit shows that the pool is still usable.
    Race(
        f"signal/{name}+{handler_name}",
        config,
        [[Signalled(call, handler)]],
        given,
        [Submit(4)],
        bounds=Bounds(int(handler is None), signals=1),
    )
    for name, (config, given, call) in _CALLS.items()
    for handler_name, handler in _HANDLERS.items()
] + [
    Race(f"signal/racing-{name}", config, callers, given, bounds=Bounds(1, signals=1))
    for name, (config, given, callers) in _WITH_CONCURRENT_CALLS.items()
]
SCENARIOS += [
    Race(
        f"signal/{name}+ctrl-c", config, [[Signalled(call)]], given, [Submit(4)], bounds=Bounds(0, signals=1)
    )
    for name, (config, given, call) in _MORE_CALLS.items()
]
SCENARIOS.append(
    Race(
        "signal/resize-beside-blocked-submitter+ctrl-c",
        Config(1, 1, "synchronous", policy=Policy.BLOCK),
        [[Signalled(Resize(max_workers=2))]],
        [Submit(0, "blocks")],
        blocked=[Submit(1)],
        bounds=Bounds(0, signals=1),
    )
)
