"""Races that other pools have shipped as bugs, and a race for each policy, queue and failure."""

from __future__ import annotations

from verified_pool import Growth

from ..calls import (
    AddCallback,
    AwaitTermination,
    Cancel,
    Interrupt,
    Prestart,
    Release,
    Resize,
    Result,
    Running,
    SetCapacity,
    Shutdown,
    ShutdownNow,
    Submit,
)
from ..config import Config
from ..engine import Bounds
from ..harness.scenario_types import Race
from ..machine.submission import Policy

_0, _1, _2, _3 = map(Submit, range(4))
_B0, _B1, _B2, _B3 = (Submit(task, "blocks") for task in range(4))
_ONE, _TWO = Bounds(1), Bounds(2)  # preemptions

_ADMISSION = [
    Race(
        "admit/full-with-a-surplus",
        Config(2, 2, "synchronous"),
        [[Resize(1, 1), _2]],
        [_B0, _B1],
        bounds=_ONE,
    ),
    Race("admit/full-as-it-frees", Config(1, 1, "synchronous"), [[_1], [Release(0)]], [_B0], bounds=_TWO),
    Race(
        "admit/in-order-when-full",
        Config(1, 1, "array", 1, policy=Policy.BLOCK),
        [[_0, _1, _2]],
        bounds=Bounds(3),
    ),
    Race(
        "admit/after-result-as-it-retires",
        Config(1, 0, "synchronous", keep_alive=0),
        [[_0, Result(0), _1]],
        bounds=_TWO,
    ),
    Race("admit/hand-off-against-shutdown", Config(1, 0, "synchronous"), [[_0], [Shutdown()]], bounds=_ONE),
    Race(
        "admit/bounded-beside-idle",
        Config(2, 2, "array", 1),
        [[_B0, _B1, _2]],
        [Prestart(every=True)],
        bounds=_ONE,
    ),
    Race(
        "admit/two-workers-three-callers",
        Config(2),
        [[_B1], [_B2], [Shutdown()]],
        [_B0],
        bounds=_TWO,
        cost=50,
    ),
    Race("admit/first-worker", Config(1), [[_0], [_1], [Shutdown()]], bounds=_ONE),
    Race("admit/against-shutdown", Config(1), [[_0], [Shutdown(wait=True)]], bounds=_TWO),
    Race("admit/against-stop", Config(1, 0, "linked"), [[_B0], [ShutdownNow()]], bounds=_TWO),
    Race(
        "admit/against-cancel-futures",
        Config(1),
        [[_1], [Shutdown(cancel_futures=True)]],
        [_B0],
        bounds=_TWO,
    ),
    Race("admit/last-slot", Config(1, 1, "synchronous"), [[_B0], [_B1]], bounds=_TWO),
    Race("admit/last-queue-slot", Config(1, 1, "array", 1), [[_1], [_2]], [_B0], bounds=_TWO),
    Race("admit/worker-parks", Config(1), [[Release(0)], [_1]], [_B0], bounds=_TWO),
    Race("admit/worker-retires", Config(1, 0), [[_1]], [_0], bounds=Bounds(2, timeouts=1)),
    Race("admit/no-keep-alive", Config(1, 0, "linked", keep_alive=0), [[_0, _1]], bounds=_TWO),
    Race("admit/reuse", Config(2, 0), [[_B1, _B2]], [_0], bounds=_ONE),
    Race("admit/in-order", Config(1), [[_1, _2]], [_0], bounds=_TWO),
    Race("admit/after-result", Config(1, 1, "synchronous"), [[_0, Result(0), _1]], bounds=_TWO),
    Race("admit/wakeup-chain", Config(2), [[_B0, _B1]], [Prestart(every=True)], bounds=_TWO),
    Race("admit/wakeup-chain-and-grow", Config(3, 2), [[_B0, _B1, _B2]], [Prestart(every=True)], bounds=_ONE),
    Race("admit/last-idle-worker", Config(3, 2), [[_B0, _B1], [_B2]], [Prestart(every=True)], bounds=_ONE),
    Race("admit/full-beside-idle", Config(2, 2, "synchronous"), [[_B0, _B1, _2]], [Prestart()], bounds=_ONE),
    Race("admit/wakeup-chain-twice", Config(3), [[_B0, _B1, _B2]], [Prestart(every=True)], bounds=_ONE),
    Race("admit/during-wakeup-chain", Config(4, 3), [[_0, _1], [_2]], [Prestart(every=True)], bounds=_ONE),
    Race("admit/threads-first", Config(3, 1), [[_B1, _B2], [_B3]], [_0], bounds=_ONE),
    Race(
        "admit/queue-first",
        Config(3, 2, "array", 1),
        [[_B1, _B2, _B3, Submit(4), Submit(5)]],
        [_0],
        bounds=_ONE,
    ),
    Race(
        "admit/bounded-threads-first",
        Config(2, 0, "deque", 1, Growth.THREADS_FIRST),
        [[_B0, _B1], [_2, _3]],
        bounds=_ONE,
    ),
    Race("admit/from-a-task", Config(2), [[Submit(0, calls=_1)], [Shutdown()]], bounds=_ONE),
]

_WORKERS = [
    Race(
        "workers/raise-core",
        Config(3, 1, "linked"),
        [[Resize(core_workers=3)]],
        [_B0, _B1, _B2],
        bounds=Bounds(0),
    ),
    Race("workers/lower-core", Config(1), [[Resize(core_workers=0)]], [Prestart()], bounds=_TWO),
    Race(
        "workers/shrink-when-idle",
        Config(2),
        [[Resize(max_workers=1), _B0, _B1]],
        [Prestart(every=True)],
        bounds=Bounds(0),
    ),
    Race(
        "workers/time-out-together",
        Config(2, 1),
        [],
        [_B0, _B1, Release(0), Release(1)],
        bounds=Bounds(2, timeouts=1),
    ),
    Race("workers/surplus", Config(2), [[Resize(max_workers=1)], [Release(0)]], [_B0, _B1, _B2], bounds=_ONE),
    Race(
        "workers/idle-surplus",
        Config(2),
        [[Resize(max_workers=1), _B0, _B1]],
        [Prestart(every=True)],
        bounds=_ONE,
    ),
    Race(
        "workers/raise-maximum",
        Config(1),
        [[Resize(max_workers=3)], [Resize(core_workers=4)]],
        [_B0, _B1, _B2],
        bounds=_ONE,
    ),
    Race("workers/resize-from-a-task", Config(2), [[Submit(1, calls=Resize(1, 1))]], [_0], bounds=_ONE),
    Race(
        "workers/task-fails",
        Config(1),
        [[Submit(0, "exits", execute=True), Submit(1, "raises"), _2]],
        bounds=_ONE,
    ),
    Race(
        "workers/context",
        Config(1, propagate_context=True),
        [[_0, Submit(1, "raises")], [ShutdownNow()]],
        bounds=_ONE,
    ),
]

_FAILURES = [
    Race("fails/start-for-the-queue", Config(1, 0, "delay"), [[_0, _1]], bounds=Bounds(1, start_failures=1)),
    Race("fails/start", Config(1), [[_0], [_1]], bounds=Bounds(1, start_failures=2)),
    Race(
        "fails/extra-worker",
        Config(2, 1, "array", 1),
        [[_2], [Shutdown()]],
        [_B0, _1],
        bounds=Bounds(1, start_failures=1),
    ),
    Race(
        "fails/factory-declines",
        Config(1, 1, "array", 1, factory="declines"),
        [[_0], [Prestart()]],
        bounds=_ONE,
    ),
    Race("fails/factory-raises", Config(1, factory="raises"), [[_0], [Shutdown()]], bounds=_ONE),
    Race("fails/thread-dies", Config(1, factory="dies"), [[_0], [_1]], bounds=_ONE),
    Race(
        "fails/thread-dies-at-shutdown",
        Config(1, 0, "linked", factory="dies"),
        [[_0], [Shutdown()]],
        bounds=_ONE,
    ),
    Race("fails/initializer", Config(1, initializer_fails=True), [[_0], [_1]], bounds=_ONE),
]

_FUTURES = [
    Race(
        "future/result-beside-a-callback",
        Config(1),
        [[Result(0)], [Release(0)]],
        [_B0, AddCallback(0)],
        bounds=_ONE,
    ),
    Race("future/cancel-or-run", Config(1), [[Release(0)], [Cancel(1)]], [_B0, _1], bounds=_TWO),
    Race("future/seen-running", Config(1), [[_0, Running(0), Cancel(0)]], bounds=_TWO),
    Race("future/result", Config(1), [[Release(0)], [Result(0)]], [_B0], bounds=_TWO),
    Race(
        "future/timeout",
        Config(1),
        [[Release(0)], [Result(0, timed=True)]],
        [_B0],
        bounds=Bounds(1, timeouts=1),
    ),
    Race("future/wait", Config(1), [[Release(0)], [Result(0, standard=True)]], [_B0], bounds=_TWO),
    Race(
        "future/wait-at-shutdown",
        Config(1),
        [[Result(1, standard=True)], [Shutdown(cancel_futures=True)]],
        [_B0, _1],
        bounds=_ONE,
    ),
    Race("future/callback", Config(1), [[Release(0)], [AddCallback(0)]], [_B0], bounds=_TWO),
    Race("future/callback-submits", Config(2), [[Release(0)], [AddCallback(0, _1)]], [_B0], bounds=_ONE),
    Race("future/interrupt", Config(1), [[Submit(0, "sleeps"), Interrupt(0)]], bounds=_TWO),
    Race("future/interrupt-late", Config(1), [[Release(0)], [Interrupt(0)]], [_B0, _1], bounds=_TWO),
    Race("future/stop-while-starting", Config(1), [[Submit(0, "sleeps")], [ShutdownNow()]], bounds=_ONE),
]

_TERMINATION = [
    Race("end/twice", Config(1), [[Shutdown()], [ShutdownNow()]], bounds=_TWO),
    Race("end/awaited", Config(1), [[Shutdown(wait=True)], [AwaitTermination()]], [Prestart()], bounds=_ONE),
    Race("end/hand-back", Config(1), [[ShutdownNow()], [Release(0)]], [_B0, _1, _2], bounds=_ONE),
    Race("end/last-workers", Config(2), [[Release(0), Release(1)]], [_B0, _B1, _2, Shutdown()], bounds=_ONE),
    Race(
        "end/in-time",
        Config(1),
        [[AwaitTermination(timed=True)], [Release(0)]],
        [_B0, Shutdown()],
        bounds=Bounds(1, timeouts=1),
    ),
]

_QUEUES = [
    Race(
        "queue/delay-caller-runs",
        Config(1, 1, "delay", 1, policy=Policy.CALLER_RUNS),
        [[Submit(0, rank=2), Submit(1, rank=1)]],
        bounds=_ONE,
    ),
    Race(
        "queue/delay-first-worker",
        Config(1, 1, "delay", 1),
        [[Submit(0, rank=1)], [Submit(1, rank=1)]],
        bounds=_ONE,
    ),
    Race("queue/delay-against-stop", Config(1, 0, "delay"), [[_0], [ShutdownNow()]], bounds=_ONE),
    Race(
        "queue/priority",
        Config(1, 1, "priority", 2),
        [[Submit(2, rank=1), _3], [Release(0)]],
        [_B0, Submit(1, rank=2)],
        bounds=_ONE,
    ),
    Race("queue/delay-against-shutdown", Config(1, 0, "delay"), [[_0], [Shutdown()]], bounds=_ONE),
    Race("queue/delay", Config(2, 2, "delay", 1), [[Submit(0, rank=1)], [_1]], bounds=_ONE),
    Race(
        "queue/delay-beside-a-busy-worker",
        Config(2, 0, "delay", growth=Growth.THREADS_FIRST, keep_alive=0),
        [[Submit(1, rank=1)]],
        [_B0],
        # Few ticks: an endless chain of threads, each starting the next, would first exhaust the stack.
        bounds=Bounds(preemptions=1, ticks=8000),
    ),
    Race("queue/delay-no-core", Config(1, 0, "delay", keep_alive=0), [[Submit(0, rank=1)]], bounds=_TWO),
    Race(
        "queue/delay-at-shutdown",
        Config(2, 2, "delay"),
        [[Shutdown()]],
        [Prestart(every=True), Submit(0, rank=1)],
        bounds=_ONE,
    ),
    Race(
        "queue/delay-cancelled",
        Config(2, 2, "delay"),
        [[Cancel(0)]],
        [Prestart(every=True), Submit(0, rank=1), Shutdown()],
        bounds=_ONE,
    ),
    Race(
        "queue/capacity",
        Config(1, 1, "array", 1, policy=Policy.BLOCK),
        [[_2], [SetCapacity(2)]],
        [_B0, _1],
        bounds=_TWO,
    ),
]

_POLICIES = [
    Race(
        "policy/block+declined-start",
        Config(1, 1, "synchronous", policy=Policy.BLOCK, factory="declines"),
        [[_0], [Prestart()]],
        bounds=_ONE,
    ),
    Race(
        "policy/block+failed-start",
        Config(1, 1, "synchronous", policy=Policy.BLOCK),
        [[_0], [Prestart()]],
        bounds=Bounds(1, start_failures=1),
    ),
    Race(
        "policy/block+grow",
        Config(1, 1, "synchronous", policy=Policy.BLOCK),
        [[_1], [Resize(max_workers=2)]],
        [_B0],
        bounds=_ONE,
    ),
] + [
    Race(
        f"policy/{policy.name.lower().replace('_', '-')}+{name}",
        Config(1, 1, "array", 1, policy=policy),
        [[_2], [concurrent_call]],
        [_B0, _B1],
        bounds=Bounds(1, timeouts=(policy is Policy.BLOCK_WITH_TIMEOUT and 1) or 0),
    )
    for policy in Policy
    for name, concurrent_call in {
        "finish": Release(0),
        "cancel": Cancel(1),
        "submit": _3,
        "shutdown": Shutdown(),
        "stop": ShutdownNow(),
    }.items()
]

SCENARIOS = [*_ADMISSION, *_WORKERS, *_FAILURES, *_FUTURES, *_TERMINATION, *_QUEUES, *_POLICIES]
