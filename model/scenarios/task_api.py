"""Nested waits, task groups, options, views and what a task can call, each against conflicting calls."""

from __future__ import annotations

from dataclasses import replace

from ..engine import Bounds
from ..workloads.base import Workload, WorkloadScenario, create_scenario
from ..workloads.interrupts import InterruptHandlerWorkload as Handler
from ..workloads.interrupts import WithBlockWorkload as WithBlock
from ..workloads.nested_waits import BULK_METHODS, WAIT_METHODS
from ..workloads.nested_waits import NestedWaitWorkload as Waits
from ..workloads.task_api import POLICIES
from ..workloads.task_groups import GroupWorkload as Group
from ..workloads.task_options import OptionsWorkload as Options
from ..workloads.views import VIEW_CALLS, ViewWorkload
from ..workloads.worker_setup import WorkerSetupWorkload as Setup


def _create_fault_scenario(name: str, workload: Workload, **bounds: int) -> WorkloadScenario:
    return replace(create_scenario(name, workload), bounds=Bounds(0, **bounds))


_CHILD = (1, None)
_QUICK, _SLOW, _SLEEPS = ("quick",), ("slow",), ("sleeps",)

_WAITS = [
    create_scenario("child", Waits(_CHILD, is_recursive=True)),
    create_scenario("two-parents", Waits((2, 2, None), workers=2)),
    create_scenario("busy-worker", Waits((2, None, None), body="slow", workers=2)),
    create_scenario("grows", Waits(_CHILD, is_recursive=True, workers=2, core_workers=1, capacity=2)),
    create_scenario("cycle", Waits((1, 0), workers=2)),
    create_scenario("cycle-on-one-worker", Waits((1, 2, 0))),
    create_scenario("cycle-and-dependent", Waits((1, 2, None), (None, 0, 0), workers=2)),
    create_scenario("own-key", Waits(_CHILD, (0, 0), is_recursive=True)),
    create_scenario("cycle-through-key", Waits((2, 0, None), (None, 0, 0), workers=2), 0),
    # Task 2 gets its key while task 1 is parked in a starved pool, and then task 5 takes the free worker.
    create_scenario(
        "starved-again",
        Waits((3, 2, None, None, None, 4), (0, 1, 0, None, 1), body="slow", late_task=5, workers=2),
        0,
    ),
    create_scenario("delay-queue", Waits((2, None, None), has_delay_queue=True)),
    create_scenario("key-holder", Waits((2, None, None), (None, 0, 0))),
    *[create_scenario(m, Waits(_CHILD, method=m)) for m in (*WAIT_METHODS, *BULK_METHODS) if m != "result"],
    create_scenario("cancel", Waits(_CHILD, concurrent_call="cancel", target=1)),
    create_scenario("shutdown", Waits(_CHILD, concurrent_call="shutdown"), 0),
    create_scenario("shutdown-now", Waits(_CHILD, concurrent_call="shutdown_now")),
    create_scenario("idle", Waits(_CHILD, is_recursive=True, concurrent_call="wait_until_idle")),
    *[
        create_scenario(f"full-{p.lower()}", Waits(_CHILD, (0, 0), is_recursive=True, capacity=0, policy=p))
        for p in POLICIES
    ],
    _create_fault_scenario("no-thread", Waits(_CHILD, is_recursive=True, workers=2), start_failures=1),
]
_GROUPS = [
    create_scenario("spawns", Group(("spawns",))),
    create_scenario("failure", Group(("sleeps", "fails"), workers=2)),
    create_scenario("two-failures", Group(("fails", "fails"), workers=2)),
    create_scenario("block-raises", Group(_SLOW + _QUICK, block="raises")),
    create_scenario(
        "bystander",
        Group(_SLEEPS, has_bystander=True, workers=2, concurrent_call="cancel_group", call_delay=1),
    ),
    create_scenario("cancel-group", Group(_SLEEPS, concurrent_call="cancel_group")),
    create_scenario("cancel-sleeping", Group(_SLEEPS, concurrent_call="cancel_group", call_delay=1)),
    create_scenario("submit", Group(_QUICK, concurrent_call="submit")),
    create_scenario("timeout", Group(("nests", "quick"), "sleeps", timeout=1)),
    create_scenario("on-worker", Group(_QUICK * 2, is_on_worker=True)),
    # The owner dequeues its task at the time when the other worker polls.
    create_scenario(
        "help-against-poll",
        Group(_SLOW + _QUICK, block="slow", is_on_worker=True, workers=2, has_priority_queue=True),
    ),
    # Work moves to a worker that `wait_until_idle` has already scanned.
    create_scenario(
        "spawn-against-idle",
        Group(("quick", "spawns-late"), workers=2, concurrent_call="wait_until_idle", target=1, call_delay=4),
    ),
    create_scenario("interrupt-owner", Group(_SLEEPS, is_on_worker=True, concurrent_call="interrupt_owner")),
    create_scenario("full", Group(("spawns", "quick"), capacity=0)),
    create_scenario("key", Group(("spawns", "fails"), key=0, capacity=1)),
    create_scenario("shutdown", Group(("spawns",), concurrent_call="shutdown"), 0),
    create_scenario("shutdown-now", Group(_QUICK, concurrent_call="shutdown_now")),
    _create_fault_scenario("ctrl-c", Group(_SLOW + _QUICK, concurrent_call="ctrl-c"), signals=1),
]
_KEY = (0, 0, 0)
_OPTIONS = [
    create_scenario("key", Options(_QUICK * 2, _KEY, workers=2)),
    create_scenario("key-two-callers", Options(_QUICK * 2, _KEY, callers=2)),
    create_scenario("two-keys", Options(_SLOW * 4, (0, 0, 1, 0), workers=2), 0),
    create_scenario("key-cancel", Options(_QUICK * 2, _KEY, concurrent_call="cancel", target=1)),
    create_scenario("key-shutdown", Options(_QUICK * 2, _KEY, concurrent_call="shutdown")),
    create_scenario("key-shutdown-now", Options(_QUICK * 2, _KEY, concurrent_call="shutdown_now")),
    create_scenario("shutdown-view", Options(_QUICK, concurrent_call="shutdown_view")),
    create_scenario("key-stats", Options(_SLOW * 2, _KEY, concurrent_call="stats")),
    create_scenario("key-idle", Options(_QUICK * 2, _KEY, concurrent_call="wait_until_idle", target=1)),
    *[create_scenario(f"full-{p.lower()}", Options(_SLOW * 3, _KEY, capacity=1, policy=p)) for p in POLICIES],
    create_scenario("concurrency", Options(_SLOW * 3, max_concurrency=2, workers=3), 0),
    create_scenario("rate", Options(_QUICK * 2, rate=1)),
    create_scenario("burst", Options(_SLOW + _QUICK * 4, rate=1, burst=2), 0),
    create_scenario("rate-shutdown", Options(_QUICK * 2, rate=1, concurrent_call="shutdown"), 0),
    create_scenario("queue-timeout", Options(_SLOW + _QUICK, queue_timeout=1, timed_tasks=(1,))),
    create_scenario("queue-timeout-tie", Options(_SLOW + _QUICK, queue_timeout=4, timed_tasks=(1,))),
    create_scenario(
        "late-timer", Options(_SLOW + _QUICK, queue_timeout=1, timed_tasks=(1,), stalls_timer=True)
    ),
    create_scenario("run-timeout", Options(_SLEEPS * 2, _KEY, run_timeout=1, timed_tasks=(0,))),
    create_scenario(
        "run-timeout-holds-key", Options(_SLOW * 2, _KEY, run_timeout=1, timed_tasks=(0,), workers=2)
    ),
    create_scenario("two-deadlines", Options(_SLEEPS, queue_timeout=3, run_timeout=1, timed_tasks=(0,))),
    create_scenario(
        "deadline-during-expiry",
        Options(_SLEEPS * 2, run_timeout=1, timed_tasks=(0, 1), workers=2, interval=1),
    ),
    create_scenario("run-timeout-tie", Options(_SLOW + _SLEEPS, run_timeout=4, timed_tasks=(0,))),
    _create_fault_scenario("ctrl-c", Options(_SLOW + _QUICK, _KEY, concurrent_call="ctrl-c"), signals=1),
    _create_fault_scenario(
        "ctrl-c-in-cancel", Options(_QUICK * 2, _KEY, concurrent_call="ctrl-c-in-cancel"), signals=1
    ),
    _create_fault_scenario("no-thread", Options(_QUICK * 2, rate=1), start_failures=1),
]
_SETUP = [
    create_scenario("shutdown", Setup(("exit",), concurrent_call="shutdown")),
    create_scenario("shutdown-now", Setup(("exit-late",), concurrent_call="shutdown_now")),
    create_scenario("retires", Setup(("exit-late", "quick"), _QUICK * 2, interval=4, core_workers=0)),
    create_scenario(
        "retires-at-shutdown", Setup(_QUICK, core_workers=0, concurrent_call="shutdown", call_delay=4)
    ),
    create_scenario("fails", Setup(("enter", "quick"), _QUICK * 2)),
    create_scenario("second-fails", Setup(("quick", "enter"), _QUICK * 2, workers=2)),
    create_scenario("fails-at-shutdown", Setup(("enter",), concurrent_call="cancel_futures")),
    create_scenario("fails+idle", Setup(("enter",), concurrent_call="wait_until_idle")),
    create_scenario("steal", Setup(("slow", "quick"), _QUICK * 2, uses_initializer=True, workers=2)),
    create_scenario("steal-as-setup-ends", Setup(_SLOW * 2, _QUICK * 2, uses_initializer=True, workers=2)),
    create_scenario("steal-later", Setup(("quick", "slow"), _QUICK * 2, interval=1, workers=2)),
    *[
        create_scenario(f"handoff+{call}", Setup(_SLOW, uses_initializer=True, concurrent_call=call))
        for call in ("cancel_futures", "shutdown_now", "stats", "wait_until_idle", "cancel_and_wait")
    ],
]
_INTERRUPTS = [
    create_scenario("quick", Handler()),
    create_scenario("twice", Handler("blocks", 2), 0),
    create_scenario("shutdown-now", Handler("blocks", 0, concurrent_call="shutdown_now")),
    create_scenario("run-timeout", Handler("slow", 0, 5)),
    create_scenario("run-timeout-blocks", Handler("blocks", 0, 2)),
    create_scenario("group-timeout", Handler("blocks", 0, 2, is_in_group=True)),
    create_scenario("interrupted", WithBlock(_SLOW + _QUICK, is_interrupted=True)),
    create_scenario("interrupted-in-block", WithBlock(_SLEEPS * 2, "sleeps", True, call_delay=1)),
    create_scenario("reraises", WithBlock(_SLOW + _QUICK, "reraises")),
]
_VIEWS = [
    *[create_scenario(method, ViewWorkload(method), 0) for method in VIEW_CALLS],
    *[
        create_scenario(f"{method}-full", ViewWorkload(method, capacity=0), 0)
        for method in ("submit", "submit_async", "imap")
    ],
    *[
        create_scenario(f"{method}-one-worker", ViewWorkload(method, 1, capacity=0))
        for method in ("submit_async", "imap", "return_exceptions")
    ],
    create_scenario("rearm-shutdown", ViewWorkload("schedule_at_fixed_rate", 1)),
    create_scenario("cancel-futures", ViewWorkload("execute", cancel_futures=True), 0),
    create_scenario("pool-return-exceptions", ViewWorkload("return_exceptions", uses_pool=True)),
]

SCENARIOS = [*_WAITS, *_GROUPS, *_OPTIONS, *_SETUP, *_INTERRUPTS, *_VIEWS]
