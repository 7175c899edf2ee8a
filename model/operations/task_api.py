"""Random workloads for nested waits, task groups, options, views, worker set-up and interrupts."""

from __future__ import annotations

from typing import Any

from hypothesis import strategies as st

from ..workloads.interrupts import InterruptHandlerWorkload, WithBlockWorkload
from ..workloads.nested_waits import BULK_METHODS, WAIT_METHODS, NestedWaitWorkload
from ..workloads.task_api import CONCURRENT_CALLS, POLICIES
from ..workloads.task_groups import GroupWorkload
from ..workloads.task_options import OptionsWorkload
from ..workloads.views import VIEW_CALLS, ViewWorkload
from ..workloads.worker_setup import WorkerSetupWorkload
from .features import CAPACITIES, WORKER_COUNTS, create_workload_operation, draw_tuples

_BODIES = ["quick", "slow", "sleeps", "fails"]
_TASKS = draw_tuples(st.sampled_from(_BODIES), 1, 4)
_KEYS = draw_tuples(st.sampled_from([0, None, 1]), 0, 4)
_TIMEOUTS = st.sampled_from([None, 1, 4])
_DELAYS = st.sampled_from([0, 1, 4])


def _draw_workloads(workload_type: Any, *custom_calls: str, **fields: Any) -> st.SearchStrategy[Any]:
    """Return a strategy for `workload_type`, with any pool and concurrent call unless `fields` sets them."""
    common_fields = {
        "workers": st.integers(1, 3),
        "core_workers": st.sampled_from([None, 0]),
        "capacity": st.sampled_from([None, 0, 1, 2]),
        "has_priority_queue": st.sampled_from([False, False, True]),
        "policy": st.sampled_from(POLICIES),
        "concurrent_call": st.sampled_from([None, *custom_calls, *CONCURRENT_CALLS]),
        "call_delay": _DELAYS,
        "target": st.integers(0, 1),
    }
    return st.builds(workload_type, **common_fields | fields)


_WAITS = _draw_workloads(
    NestedWaitWorkload,
    awaited=draw_tuples(st.sampled_from([1, None, 2, 0, 3]), 2, 4),
    keys=_KEYS,
    method=st.sampled_from([*WAIT_METHODS, *BULK_METHODS]),
    is_recursive=st.booleans(),
    late_task=st.sampled_from([None, 2, 3]),
    body=st.sampled_from(["quick", "slow", "sleeps"]),
).map(NestedWaitWorkload.normalize)
_GROUPS = _draw_workloads(
    GroupWorkload,
    "cancel_group",
    "submit",
    "interrupt_owner",
    tasks=draw_tuples(st.sampled_from([*_BODIES, "spawns", "spawns-late", "nests"]), 1, 3),
    child=st.sampled_from(_BODIES),
    block=st.sampled_from(["returns", "slow", "raises", "cancels"]),
    timeout=_TIMEOUTS,
    key=st.sampled_from([None, 0]),
    is_on_worker=st.booleans(),
    has_bystander=st.booleans(),
    policy=st.just("ABORT"),  # a group bypasses the policy
)
_OPTIONS = _draw_workloads(
    OptionsWorkload,
    "shutdown_view",
    tasks=_TASKS,
    keys=_KEYS,
    max_concurrency=st.sampled_from([None, 1, 2]),
    rate=st.sampled_from([None, 1]),
    burst=st.integers(1, 2),
    queue_timeout=_TIMEOUTS,
    run_timeout=_TIMEOUTS,
    timed_tasks=draw_tuples(st.integers(0, 3), 0, 3),
    callers=st.integers(1, 2),
    interval=_DELAYS,
)
_SETUPS = _draw_workloads(
    WorkerSetupWorkload,
    setups=draw_tuples(st.sampled_from(["quick", "slow", "enter", "exit", "exit-late"]), 1, 3),
    tasks=_TASKS,
    uses_initializer=st.booleans(),
    interval=_DELAYS,
)
_HANDLERS = st.builds(
    InterruptHandlerWorkload,
    block=st.sampled_from(["quick", "slow", "blocks"]),
    interrupters=st.integers(1, 2),
    timeout=_TIMEOUTS,
    is_in_group=st.booleans(),
    concurrent_call=st.sampled_from([None, "shutdown_now"]),
)
_WITH_BLOCKS = st.builds(
    WithBlockWorkload,
    tasks=draw_tuples(st.sampled_from(["quick", "slow", "sleeps"]), 1, 3),
    block=st.sampled_from(["returns", "sleeps", "reraises"]),
    is_interrupted=st.booleans(),
    workers=WORKER_COUNTS,
    call_delay=_DELAYS,
)
_VIEWS = st.builds(
    ViewWorkload,
    st.sampled_from(list(VIEW_CALLS)),
    WORKER_COUNTS,
    CAPACITIES,
    st.integers(1, 2),
    st.booleans(),
)

OPERATIONS = [
    *[create_workload_operation("waits", _WAITS)] * 2,
    *[create_workload_operation("groups", _GROUPS)] * 3,
    *[create_workload_operation("options", _OPTIONS)] * 5,
    *[create_workload_operation("worker_setup", _SETUPS)] * 2,
    create_workload_operation("interrupts", _HANDLERS | _WITH_BLOCKS),
    create_workload_operation("views", _VIEWS),
]
