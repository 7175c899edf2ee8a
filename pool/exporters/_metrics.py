"""Metric definitions and the pool registry, shared by both exporters.

Counters are read at collection time, so a task pays nothing for them. Pools are held weakly, so
exporting does not keep an unreferenced pool's threads alive.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple
from weakref import WeakValueDictionary

from ..executor._thread_pool_executor import ThreadPoolExecutor


class MetricSpec(NamedTuple):
    field: str
    """A key of `read_values`, or a field of `Timings` for a histogram."""
    prometheus_name: str
    opentelemetry_name: str
    unit: str
    description: str


GAUGES = (
    MetricSpec("pool_size", "workers", "worker.count", "{thread}", "Current worker count."),
    MetricSpec("active", "active_workers", "worker.active", "{thread}", "Workers in a task or callback."),
    MetricSpec("largest_pool_size", "peak_workers", "worker.peak", "{thread}", "Peak worker count."),
    MetricSpec("core_workers", "core_workers", "worker.core", "{thread}", "Core pool size."),
    MetricSpec("max_workers", "max_workers", "worker.limit", "{thread}", "Maximum pool size."),
    MetricSpec("queued", "queued_tasks", "queue.usage", "{task}", "Tasks accepted and not started."),
    MetricSpec("capacity", "queue_capacity", "queue.limit", "{task}", "Capacity of a bounded queue."),
    MetricSpec(
        "blocked_submitters", "blocked_submitters", "queue.waiters", "{caller}", "Callers awaiting capacity."
    ),
)
COUNTERS = (
    MetricSpec("completed", "completed_tasks", "task.completed", "{task}", "Tasks run, failures included."),
    MetricSpec("failed", "failed_tasks", "task.failed", "{task}", "Tasks that raised."),
    MetricSpec("cancelled", "cancelled_tasks", "task.cancelled", "{task}", "Tasks cancelled unstarted."),
    MetricSpec("rejected", "rejected_tasks", "task.rejected", "{task}", "Tasks rejected or discarded."),
    MetricSpec("timed_out", "timed_out_tasks", "task.timed_out", "{task}", "Tasks that exceeded a timeout."),
)
HISTOGRAMS = (
    MetricSpec("queue_wait", "queue_wait_seconds", "task.wait.duration", "s", "Time from submit to start."),
    MetricSpec("run_time", "run_seconds", "task.run.duration", "s", "Time from start to completion."),
)


def read_values(pool: ThreadPoolExecutor) -> dict[str, int]:
    """Return the gauges and counters of `pool` by field. An unbounded queue has no "capacity"."""
    values = dict(pool.stats()._asdict(), core_workers=pool.core_workers, max_workers=pool.max_workers)
    if (capacity := getattr(pool.queue, "capacity", None)) is not None:
        values["capacity"] = capacity
    return values


def get_pool_name(pool: ThreadPoolExecutor) -> str:
    return str(pool._thread_name_prefix)


def require_extra(module: str, extra: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise ImportError(f"{module} is required; install verified-pool[{extra}]") from error


class PoolRegistry:
    """A weak map from name to pool. A name can be reused once its pool has terminated."""

    def __init__(self) -> None:
        self._pools: WeakValueDictionary[str, ThreadPoolExecutor] = WeakValueDictionary()

    def add_pools(self, pools: Sequence[ThreadPoolExecutor]) -> None:
        """Add all of `pools`, or raise and add none."""
        additions: dict[str, ThreadPoolExecutor] = {}
        for pool in pools:
            if not isinstance(pool, ThreadPoolExecutor):
                raise TypeError(f"each pool must be a verified_pool.ThreadPoolExecutor, not {pool!r}")
            name = get_pool_name(pool)
            previous = additions.get(name, self._pools.get(name, pool))
            if previous is not pool and not previous.is_terminated():
                raise ValueError(f"each pool needs its own thread_name_prefix, but two are named {name!r}")
            additions[name] = pool
        self._pools.update(additions)

    def get_pools(self) -> dict[str, ThreadPoolExecutor]:
        # valuerefs() copies in one step; items() would raise if another thread added a pool meanwhile.
        pools = (reference() for reference in self._pools.valuerefs())
        return {get_pool_name(pool): pool for pool in pools if pool is not None}
