"""Random workloads for hooks, context, workers' lifetimes, configuration and users' policies and queues."""

from __future__ import annotations

from hypothesis import strategies as st

from ..workloads import task_api_edge_cases  # noqa: F401  (it adds to `EDGE_CASES`)
from ..workloads.base import SHUTDOWNS
from ..workloads.configuration import FACTORY_ARGUMENTS, FactoryWorkload, InvalidCallWorkload
from ..workloads.custom_policy import CustomPolicyWorkload
from ..workloads.custom_queue import CustomQueueWorkload
from ..workloads.edge_cases import EDGE_CASES, EdgeCaseWorkload
from ..workloads.handshakes import HANDSHAKES, HandshakeWorkload
from ..workloads.hooks import ContextWorkload, HookWorkload
from ..workloads.invalid_calls import INVALID_CALLS
from ..workloads.option_signals import CALLS, OptionSignalWorkload
from ..workloads.queue_signals import METHODS, QUEUES, QueueSignalWorkload
from ..workloads.workers import InitializerWorkload, KeepAliveWorkload, LostWorkerWorkload
from .features import CAPACITIES, WORKER_COUNTS, create_workload_operation, draw_tuples

_CONCURRENT_CALLS = st.sampled_from([None, "cancel", *SHUTDOWNS])
_CONTEXT_METHODS = ["submit", "imap", "submit_async", "schedule", "schedule_at_fixed_rate"]
_POLICY_ACTIONS = [
    "returns",
    "raises",
    "cancels",
    "runs-and-raises",
    "offers-and-raises",
    "run",
    "offer",
    "cancel",
]
_KEEP_ALIVE_COMMANDS = st.tuples(
    st.sampled_from(["submit", "sleep", "keep_alive", "resize"]), st.integers(1, 12)
)
_QUEUE_METHODS = [None, "offer", "poll", "remove", "__iter__", "ready_in"]

_HOOKS = st.builds(
    HookWorkload,
    tasks=draw_tuples(st.sampled_from(["returns", "raises", "before-raises", "after-raises"]), 1, 3),
    workers=WORKER_COUNTS,
    terminated_raises=st.booleans(),
    concurrent_call=_CONCURRENT_CALLS,
)
_CONTEXTS = st.builds(ContextWorkload, st.sampled_from(_CONTEXT_METHODS), st.booleans(), st.booleans())
_INITIALIZERS = st.builds(
    InitializerWorkload,
    initializers=draw_tuples(st.sampled_from(["returns", "raises", "slow", "raises-late"]), 1, 2),
    callers=draw_tuples(st.integers(1, 2), 1, 2),
    capacity=CAPACITIES,
    concurrent_call=st.sampled_from([None, *SHUTDOWNS]),
)
_LOST_WORKERS = st.builds(
    LostWorkerWorkload,
    method=st.sampled_from(["popitem", "ready_in"]),
    failing_calls=draw_tuples(st.integers(0, 3), 1, 3),
    task_count=st.integers(1, 3),
    workers=WORKER_COUNTS,
    concurrent_call=st.sampled_from([None, *SHUTDOWNS]),
)
_KEEP_ALIVES = st.builds(KeepAliveWorkload, draw_tuples(_KEEP_ALIVE_COMMANDS, 2, 5), WORKER_COUNTS)
_POLICIES = st.builds(
    CustomPolicyWorkload, st.sampled_from(_POLICY_ACTIONS), st.integers(0, 1), _CONCURRENT_CALLS
)
_QUEUES = st.builds(
    CustomQueueWorkload,
    task_count=st.integers(2, 4),
    capacity=st.integers(1, 2),
    failing_method=st.sampled_from(_QUEUE_METHODS),
    has_ready_in=st.booleans(),
    concurrent_call=_CONCURRENT_CALLS,
)
_FACTORIES = st.builds(FactoryWorkload, st.sampled_from(list(FACTORY_ARGUMENTS)))
_INVALID_CALLS = st.builds(InvalidCallWorkload, draw_tuples(st.sampled_from(range(len(INVALID_CALLS))), 1, 4))
_EDGE_CASES = st.builds(EdgeCaseWorkload, st.sampled_from(list(EDGE_CASES)))
_HANDSHAKES = st.builds(HandshakeWorkload, st.sampled_from(list(HANDSHAKES)))
_QUEUE_SIGNALS = st.builds(QueueSignalWorkload, st.sampled_from(list(QUEUES)), st.sampled_from(METHODS))
_OPTION_SIGNALS = st.builds(OptionSignalWorkload, st.sampled_from(CALLS))

OPERATIONS = [
    create_workload_operation("handshakes", _HANDSHAKES),
    create_workload_operation("hooks", _HOOKS | _CONTEXTS),
    create_workload_operation("workers", _INITIALIZERS | _LOST_WORKERS | _KEEP_ALIVES),
    create_workload_operation("custom", _POLICIES | _QUEUES),
    create_workload_operation(
        "configuration", _FACTORIES | _INVALID_CALLS | _EDGE_CASES | _QUEUE_SIGNALS | _OPTION_SIGNALS
    ),
]
