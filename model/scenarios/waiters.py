"""Several threads blocked on one condition, and the calls that claim, submit or await several tasks."""

from __future__ import annotations

from ..calls import (
    AddCallback,
    AwaitTermination,
    Call,
    Cancel,
    DiscardOldest,
    GetFutureState,
    InvokeAll,
    InvokeAny,
    Map,
    Release,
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

_ONE, _TWO, _TIMEOUT = Bounds(1), Bounds(2), Bounds(1, timeouts=1)
_B0, _B1, _B2, _B3, _B4 = (Submit(task, "blocks") for task in range(5))


def _create_submitters_race(
    name: str, calls: list[Call], policy: Policy = Policy.BLOCK, bounds: Bounds = _ONE
) -> Race:
    """Two submitters are blocked on a full queue of two when `calls` are made."""
    config = Config(1, 1, "array", 2, policy=policy)
    return Race(f"blocked/{name}", config, [calls], [_B0, _B1, _B2], blocked=[_B3, _B4], bounds=bounds)


_SUBMITTERS = [
    _create_submitters_race("two-cancels", [Cancel(1), Cancel(2)]),
    _create_submitters_race("finish-and-cancel", [Release(0), Cancel(2)]),
    _create_submitters_race("capacity", [SetCapacity(4)]),
    _create_submitters_race("grow", [Resize(1, 3)], bounds=Bounds(0)),
    _create_submitters_race("shutdown", [Shutdown()]),
    _create_submitters_race("timeout", [Cancel(1)], Policy.BLOCK_WITH_TIMEOUT, _TIMEOUT),
    Race(
        "blocked/ctrl-c",
        Config(1, 1, "array", 1, policy=Policy.BLOCK),
        [[Cancel(1)]],
        [_B0, _B1],
        blocked=[Signalled(_B2), _B3],
        bounds=Bounds(1, signals=1),
    ),
    Race(
        "blocked/hand-off",
        Config(2, 2, "synchronous", policy=Policy.BLOCK),
        [[Release(0), Release(1)]],
        [_B0, _B1],
        blocked=[_B2, _B3],
        bounds=Bounds(0),
    ),
    Race(
        "blocked/results",
        Config(1),
        [[Release(0)]],
        [_B0],
        blocked=[Result(0, timed=True), Result(0, exception=True), Result(0, standard=True, exception=True)],
        bounds=_TIMEOUT,
    ),
    Race(
        "blocked/termination",
        Config(1),
        [[Release(0)]],
        [_B0, Shutdown()],
        blocked=[AwaitTermination(), Shutdown(wait=True)],
        bounds=_ONE,
    ),
]

# Each claim against a worker that is about to take the same task.
_CLAIMS: dict[str, Call] = {
    "run": Run(1),
    "set-result": SetResult(1),
    "set-running": SetResult(1, fails=True, sets_running=True),
    "discard-oldest": DiscardOldest(),
    "done": GetFutureState(1),
}
_FUTURES = [
    *[
        Race(f"future/{name}", Config(1), [[Release(0)], [call]], [_B0, Submit(1)])
        for name, call in _CLAIMS.items()
    ],
    *[
        Race(
            f"future/{name}+waiter",
            Config(1),
            [[_CLAIMS[name]], [Result(1)]],
            [_B0, Submit(1), AddCallback(1)],
        )
        for name in ("run", "set-running")
    ],
    Race("future/run-raises", Config(1), [[Run(1)]], [_B0, Submit(1, "raises", execute=True)], bounds=_ONE),
    Race(
        "queue/priority-ties",
        Config(1, 1, "priority"),
        [[Submit(3, rank=1), Submit(4, rank=1)], [Cancel(1)]],
        [_B0, Submit(1, rank=1), Submit(2, rank=1)],
        bounds=_ONE,
    ),
    Race(
        "queue/priority-discard-oldest",
        Config(1, 1, "priority", 2, policy=Policy.DISCARD_OLDEST),
        [[Submit(3)], [Release(0)]],
        [_B0, Submit(1, rank=2), Submit(2, rank=1)],
        bounds=_ONE,
    ),
    Race("end/stop", Config(1), [[Stop(timed=True)]], [Submit(0, "sleeps"), Submit(1)], bounds=_ONE),
]

_BULK_CALLS: dict[str, tuple[int, Call]] = {
    "map-error": (1, Map(0, ("raises", "sleeps", "returns"))),
    "map-timeout": (1, Map(0, ("sleeps", "returns"), timed=True)),
    "map-buffered": (1, Map(0, ("returns",) * 3, buffersize=2)),
    "invoke-all": (2, InvokeAll(0, ("raises", "returns"))),
    "invoke-all-timeout": (1, InvokeAll(0, ("sleeps", "returns"), timed=True)),
    "invoke-any-first": (1, InvokeAny(0, ("returns", "sleeps", "returns"))),
    "invoke-any-second": (2, InvokeAny(0, ("raises", "returns"))),
    "invoke-any-none": (1, InvokeAny(0, ("raises", "raises"))),
    "invoke-any-timeout": (1, InvokeAny(0, ("sleeps", "returns"), timed=True)),
}
_BULK = [
    *[
        Race(f"bulk/{name}", Config(size), [[call]], bounds=_ONE)
        for name, (size, call) in _BULK_CALLS.items()
    ],
    Race("bulk/invoke-any+shutdown-now", Config(1), [[InvokeAny(1)], [ShutdownNow()]], [_B0], bounds=_ONE),
]

SCENARIOS = [*_SUBMITTERS, *_FUTURES, *_BULK]
