"""Hooks, context, initializers, keep-alive, factories, invalid calls and users' own policies and queues."""

from __future__ import annotations

from ..engine import Bounds
from ..workloads.base import WorkloadScenario, create_scenario
from ..workloads.configuration import FACTORY_ARGUMENTS, FactoryWorkload, InvalidCallWorkload
from ..workloads.custom_policy import CustomPolicyWorkload
from ..workloads.custom_queue import CustomQueueWorkload
from ..workloads.hooks import ContextWorkload, HookWorkload
from ..workloads.workers import InitializerWorkload, KeepAliveWorkload, LostWorkerWorkload

_HOOKS = [
    create_scenario("results", HookWorkload(("returns", "raises"))),
    create_scenario("errors", HookWorkload(("before-raises", "after-raises"), terminated_raises=True)),
    create_scenario("cancel", HookWorkload(("returns",), concurrent_call="cancel")),
    create_scenario("shutdown-now", HookWorkload(("returns",), concurrent_call="shutdown_now")),
]
_CONTEXT = [
    create_scenario("concurrent", ContextWorkload("submit", is_concurrent=True)),
    *[
        create_scenario(
            f"{method}{'-unpropagated' * (not is_propagated)}", ContextWorkload(method, is_propagated)
        )
        for method in ("submit", "imap", "submit_async", "schedule", "schedule_at_fixed_rate")
        for is_propagated in (True, False)
    ],
    create_scenario("caller_runs", ContextWorkload("caller_runs")),
]
_INITIALIZERS = [
    create_scenario("slow", InitializerWorkload(("slow", "returns"))),
    create_scenario("raises", InitializerWorkload(("raises",))),
    create_scenario("second-raises", InitializerWorkload(("returns", "raises"))),
    create_scenario("raises-with-blocked-caller", InitializerWorkload(("raises-late",), (3,), 1)),
    create_scenario("raises-at-shutdown", InitializerWorkload(("raises",), (1,), concurrent_call="shutdown")),
    create_scenario(
        "raises-at-cancel", InitializerWorkload(("raises",), (1,), concurrent_call="cancel_futures"), 2
    ),
]
_LOST_WORKERS = [
    create_scenario("after-a-task", LostWorkerWorkload("popitem")),
    create_scenario("while-idle", LostWorkerWorkload("ready_in")),
    create_scenario("repeatedly", LostWorkerWorkload("popitem", (0, 1, 2), 3), 0),
    create_scenario("at-shutdown", LostWorkerWorkload("ready_in", task_count=1, concurrent_call="shutdown")),
]
_SUBMIT, _SLEEP = ("submit", 1), ("sleep", 5)
_KEEP_ALIVE = [
    create_scenario("reuse", KeepAliveWorkload((_SUBMIT, _SLEEP, _SUBMIT, _SLEEP, ("resize", 0)))),
    create_scenario("lowered", KeepAliveWorkload((_SUBMIT, _SLEEP, ("keep_alive", 6)))),
    create_scenario("lowered-while-parking", KeepAliveWorkload((_SUBMIT, ("sleep", 1), ("keep_alive", 2)))),
    create_scenario("raised", KeepAliveWorkload((_SUBMIT, ("submit", 3), _SLEEP, ("keep_alive", 20)), 2)),
]
_POLICIES = [
    *[
        create_scenario(f"custom-{action}", CustomPolicyWorkload(action))
        for action in ("returns", "raises", "cancels", "runs-and-raises", "offers-and-raises", "cancel")
    ],
    create_scenario("take-over-run+cancel", CustomPolicyWorkload("run", 0, "cancel")),
    create_scenario("take-over-offer+cancel", CustomPolicyWorkload("offer", 1, "cancel")),
    create_scenario("take-over-offer+shutdown", CustomPolicyWorkload("offer", 0, "shutdown")),
]
_QUEUES = [
    create_scenario("full", CustomQueueWorkload(capacity=1)),
    create_scenario("cancel", CustomQueueWorkload(concurrent_call="cancel")),
    create_scenario("shutdown-now", CustomQueueWorkload(2, concurrent_call="shutdown_now")),
    *[
        create_scenario(f"{method}-raises", CustomQueueWorkload(3, 2, method, method == "ready_in", call))
        for method, call in [
            ("offer", None),
            ("poll", None),
            ("ready_in", None),
            ("remove", "cancel"),
            ("__iter__", "shutdown_now"),
        ]
    ],
]
_CONFIGURATION = [
    *[create_scenario(factory, FactoryWorkload(factory), 0) for factory in FACTORY_ARGUMENTS],
    # After a quarter of `ticks` the engine advances the clock, and the workload stops comparing the pool.
    WorkloadScenario("invalid-call/each", InvalidCallWorkload(), bounds=Bounds(0, ticks=200_000)),
]

SCENARIOS = [
    *_HOOKS,
    *_CONTEXT,
    *_INITIALIZERS,
    *_LOST_WORKERS,
    *_KEEP_ALIVE,
    *_POLICIES,
    *_QUEUES,
    *_CONFIGURATION,
]
