"""Races between threads that grant the same permit, and faults while one is granted or released."""

from __future__ import annotations

from ..engine import Bounds
from ..workloads.base import WorkloadScenario, create_scenario
from ..workloads.nested_waits import NestedWaitWorkload as Waits
from ..workloads.option_signals import CALLS, OptionSignalWorkload
from ..workloads.task_options import OptionsWorkload as Options

_QUICK, _SLOW = ("quick",), ("slow",)

SCENARIOS = [
    # A worker finds task 1 waiting, and task 1 is cancelled before the worker adds it to the holders.
    create_scenario(
        "grant-after-cancel",
        Options(_SLOW + _QUICK * 3, (0, 0, 0, 0), concurrent_call="cancel", call_delay=4, target=1),
    ),
    # The timer finds task 1 due, and the submitter of task 2 grants it first.
    create_scenario("grant-after-start", Options(_QUICK * 3, rate=0.5, interval=1)),
    create_scenario("two-permits", Options(_SLOW * 2 + _QUICK * 2, max_concurrency=2, workers=2)),
    create_scenario("concurrent-grant", Options(_SLOW + _QUICK, (0, 0), interval=4, capacity=0, workers=2)),
    # Task 0 waits for task 1, whose key is held by task 2, which is granted but not yet in the queue.
    create_scenario(
        "holder-enters-queue-late", Waits(awaited=(1, None, None), keys=(None, 0, 0), is_recursive=True)
    ),
    # Enough failures that no retry starts the timer, so the tasks that wait for a token have to fail.
    WorkloadScenario("options/no-timer", Options(_QUICK * 3, rate=1), bounds=Bounds(0, start_failures=6)),
    *[
        WorkloadScenario(
            f"handshake/signal-in-keyed-{call}", OptionSignalWorkload(call), bounds=Bounds(0, signals=1)
        )
        for call in CALLS
    ],
]
