"""Searches of the model. It has no bound on preemptions, so these differ only in settings and calls."""

from __future__ import annotations

from verified_pool import Growth

from ..calls import Cancel, Prestart, Remove, Resize, Result, SetCoreTimeout, Shutdown, ShutdownNow, Submit
from ..config import Config
from ..machine.submission import Policy
from ..model_check.scenario import ModelRace

_0, _1, _2, _3 = map(Submit, range(4))

SCENARIOS = [
    ModelRace("model/one-worker", Config(1), [[_0], [_1], [Shutdown(wait=True)]]),
    ModelRace("model/queue-first", Config(3, 1, "array", 1), [[_0, _1], [_2, _3], [Shutdown()]], cost=5),
    ModelRace(
        "model/threads-first",
        Config(3, 0, "array", 1, Growth.THREADS_FIRST),
        [[_0, _1, _2, _3], [ShutdownNow()]],
        cost=2,
    ),
    ModelRace("model/wakeup-chain", Config(2), [[_0, _1, _2], [ShutdownNow()]]),
    ModelRace("model/no-core", Config(2, 0), [[_0], [_1]]),
    ModelRace("model/resize", Config(3, 2, "array", 1), [[_0, _1, _2, _3], [Resize(0, 1), Resize(2, 3)]]),
    ModelRace("model/core-timeout", Config(2, 2, "linked"), [[_0, _1], [Prestart(True), SetCoreTimeout()]]),
    ModelRace("model/no-thread", Config(2, 1, "array", 1), [[_0], [_1], [Shutdown()]], faults=True, cost=9),
    ModelRace(
        "model/cancel",
        Config(2, 1, "priority"),
        [[_0, Cancel(0), Result(0)], [Submit(1, rank=1), Remove(1)], [Shutdown(cancel_futures=True)]],
    ),
    ModelRace("model/delays", Config(2, 1, "delay", 2), [[_0, _2], [_1, Cancel(1)], [Shutdown()]]),
    ModelRace(
        "model/hand-off",
        Config(2, 0, "synchronous", None, Growth.THREADS_FIRST),
        [[_0, _2], [_1], [ShutdownNow()]],
    ),
    *[
        ModelRace(
            f"model/{policy.name.lower().replace('_', '-')}",
            Config(1, 1, "array", 1, policy=policy),
            [[_0, _2], [_1], [ShutdownNow()]],
        )
        for policy in Policy
        if policy is not Policy.ABORT
    ],
]
