"""Documented edge cases, handshakes, and signals inside the calls of a queue."""

from __future__ import annotations

from ..engine import Bounds
from ..workloads import task_api_edge_cases  # noqa: F401  (it adds to `EDGE_CASES`)
from ..workloads.base import WorkloadScenario, create_scenario
from ..workloads.edge_cases import EDGE_CASES, EdgeCaseWorkload
from ..workloads.handshakes import HANDSHAKES, HandshakeWorkload
from ..workloads.queue_signals import METHODS, QUEUES, QueueSignalWorkload

# The preemption bound and the cost of the cases that do not have 1 of each.
_BOUNDS = {
    "raise-before-standard-wait-parks": (2, 1),
    "shut-down-as-keyed-task-is-due": (2, 20),
    "consume-imap-of-view": (0, 1),
}

SCENARIOS = [
    *[
        WorkloadScenario(f"handshake/{name}", HandshakeWorkload(name), bounds=handshake.bounds)
        for name, handshake in HANDSHAKES.items()
    ],
    *[create_scenario(case, EdgeCaseWorkload(case), *_BOUNDS.get(case, ())) for case in EDGE_CASES],
    *[
        WorkloadScenario(
            f"queue-signal/{queue}-{method}+{handler or 'ctrl-c'}",
            QueueSignalWorkload(queue, method, handler),
            bounds=Bounds(0, signals=1),
        )
        for queue in QUEUES
        for method in METHODS
        for handler in (None, "raises", "offer", "poll")
    ],
]
