"""Workloads that combine features, in which accesses race that do so in no scenario of a single feature."""

from __future__ import annotations

from ..workloads.async_submit import AsyncSubmitWorkload as Async
from ..workloads.base import create_scenario
from ..workloads.imap import ImapWorkload as Imap
from ..workloads.nested_waits import NestedWaitWorkload as Waits
from ..workloads.task_groups import GroupWorkload as Group
from ..workloads.task_options import OptionsWorkload as Options
from ..workloads.timers import TimerWorkload as Timers
from ..workloads.worker_setup import WorkerSetupWorkload as Setup

_QUICK, _SLOW, _CHILD, _KEY = ("quick",), ("slow",), (1, None), (0, 0, 0)

SCENARIOS = [
    create_scenario("priority-cycle", Waits((1, 2, 0), has_priority_queue=True)),
    create_scenario("key-and-full-pool", Waits(_CHILD, (1, 0), is_recursive=True, workers=3, capacity=0)),
    create_scenario("key-and-capacity", Waits((1, None, None), (None, 0, 0), is_recursive=True, capacity=2)),
    create_scenario("key-and-cycle", Waits((2, 0, None), (None, 0, 0))),
    create_scenario("nested-failure", Group(("nests", "fails", "quick"))),
    create_scenario("key-and-full-pool", Group(("spawns", "fails"), key=0, capacity=0)),
    create_scenario("timeout-tie", Group(_SLOW, block="slow", timeout=4, is_on_worker=True)),
    create_scenario(
        "discard-held-task", Options(_SLOW * 3, _KEY, core_workers=0, capacity=1, policy="DISCARD_OLDEST")
    ),
    create_scenario(
        "caller-runs-at-view-shutdown",
        Options(
            _SLOW * 3, _KEY, capacity=1, policy="CALLER_RUNS", concurrent_call="shutdown_view", call_delay=4
        ),
    ),
    create_scenario("rate-and-concurrency", Options(_SLOW * 3, max_concurrency=2, rate=1, workers=3)),
    create_scenario("failure-beside-slow-setup", Setup(("slow", "enter"), _QUICK * 2, interval=1, workers=2)),
    create_scenario(
        "input-error-at-shutdown",
        Imap(_QUICK, 1, blocking_input=True, input_fails=True, concurrent_call="shutdown"),
    ),
    create_scenario("out-of-order", Imap(_SLOW + _QUICK)),
    create_scenario("capacity", Async(3, capacity=1, cancelled_coroutine=1, concurrent_call="capacity")),
    create_scenario("no-core-worker", Timers(((("rate", 0), ("shutdown", 0)),), 0, keep_periodic=True)),
]
