"""Searches of the model with held-back tasks and with waits inside tasks."""

from __future__ import annotations

from ..calls import Cancel, Resize, Shutdown, ShutdownNow, Submit
from ..config import Config
from ..model_check.task_api import TaskApiModelRace

_0, _1, _2, _3 = map(Submit, range(4))

SCENARIOS = [
    TaskApiModelRace("model/key-order", Config(2), [[_0, _1], [_2]], keys=(0, 0, 0)),
    TaskApiModelRace("model/key-shutdown", Config(1), [[_0, _1], [Shutdown(wait=True)]], keys=(0, 0)),
    TaskApiModelRace("model/key-shutdown-now", Config(1), [[_0, _1, _2], [ShutdownNow()]], keys=(0, 0, 0)),
    TaskApiModelRace(
        "model/key-cancel",
        Config(1, 0, "array", 1),
        [[_0, _1, _2, Shutdown()], [Cancel(0), Cancel(1)]],
        keys=(0, 0, 0),
    ),
    TaskApiModelRace("model/key-no-thread", Config(1), [[_0, _1, Shutdown()]], faults=True, keys=(0, 0)),
    TaskApiModelRace("model/help-nested", Config(1), [[_0, _1, _2], [Shutdown()]], dependencies=(1, 2)),
    TaskApiModelRace("model/help-two-waiters", Config(2, 1, "linked"), [[_0, _1, _2]], dependencies=(2, 2)),
    TaskApiModelRace(
        "model/help-resize", Config(2), [[_0, _1], [Resize(0, 1), ShutdownNow()]], dependencies=(1,)
    ),
    TaskApiModelRace(
        "model/help-no-thread", Config(2, 1, "linked"), [[_0, _1]], faults=True, dependencies=(1,)
    ),
    TaskApiModelRace(
        "model/help-key-holder", Config(1), [[_0, _1, _2]], keys=(None, 0, 0), dependencies=(2,)
    ),
    TaskApiModelRace("model/wait-cycle", Config(2), [[_0, _1]], dependencies=(1, 0)),
    TaskApiModelRace("model/wait-for-own-key", Config(2), [[_0, _1]], keys=(0, 0), dependencies=(1,)),
    TaskApiModelRace(
        "model/wait-cycle-through-stack",
        Config(1),
        [[_0, _1, _2, Cancel(2)]],
        keys=(None, 0, 0),
        dependencies=(2, 0),
    ),
]
