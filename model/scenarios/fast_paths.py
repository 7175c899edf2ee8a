"""Races in the code that skips a wake-up or caches a future's state."""

from __future__ import annotations

from verified_pool import Growth

from ..calls import Cancel, Prestart, Release, Result, Shutdown, ShutdownNow, Submit
from ..config import Config
from ..engine import Bounds
from ..harness.scenario_types import Race
from ..machine.submission import Policy

_B0, _B1 = Submit(0, "blocks"), Submit(1, "blocks")
_WAIT, _AS_COMPLETED = Result(1, standard=True), Result(1, standard=True, exception=True)

SCENARIOS = [
    # The second submitter relies on the worker that the first has notified, which exits instead.
    Race(
        "admit/notified-against-stop",
        Config(1),
        [[Submit(0), Submit(1)], [ShutdownNow()]],
        [Prestart()],
        bounds=Bounds(1),
    ),
    Race(
        "admit/notified-worker-retires",
        Config(1, 0),
        [[Submit(2)]],
        [Submit(0), Submit(1)],
        bounds=Bounds(2, timeouts=1),
    ),
    Race("future/wait-while-queued", Config(1), [[Release(0)], [_WAIT]], [_B0, Submit(1)], bounds=Bounds(2)),
    Race(
        "future/as-completed-against-cancel",
        Config(1),
        [[Cancel(1)], [_AS_COMPLETED]],
        [_B0, Submit(1)],
        bounds=Bounds(2),
    ),
    Race("end/exit-chain", Config(3, 3), [[_B0, _B1, Shutdown()]], [Prestart(every=True)], bounds=Bounds(0)),
    Race(
        "queue/delay-leader-changes",
        Config(3, 3, "delay"),
        [[Submit(0, rank=2), Submit(1, "blocks", rank=1)]],
        [Prestart(every=True)],
        bounds=Bounds(1),
    ),
    Race(
        "queue/delay-blocks-in-growing-pool",
        Config(2, 1, "delay", 1, Growth.THREADS_FIRST, Policy.BLOCK, keep_alive=0),
        [[Submit(0, rank=1), Submit(1, rank=1)]],
        [Prestart(every=True)],
        bounds=Bounds(1, ticks=8000),
    ),
]
