"""The Prometheus collector. `prometheus_client` is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..executor._thread_pool_executor import ThreadPoolExecutor
from ._metrics import COUNTERS, GAUGES, HISTOGRAMS, PoolRegistry, read_values, require_extra

if TYPE_CHECKING:
    from prometheus_client import Metric
else:
    Metric = Any  # lets typing.get_type_hints work without the extra


class PrometheusCollector:
    """Exposes `pools` to `prometheus_client`: `REGISTRY.register(PrometheusCollector(pool))`.

    A pool's `thread_name_prefix` is its `pool` label. Its histograms appear after `start_timing()`.
    Raises ImportError without `verified-pool[prometheus]`, and otherwise as `add` does.
    """

    def __init__(self, *pools: ThreadPoolExecutor) -> None:
        require_extra("prometheus_client", "prometheus")
        self._registry = PoolRegistry()
        self._registry.add_pools(pools)

    def add(self, *pools: ThreadPoolExecutor) -> None:
        """Expose more pools. A registry accepts only one such collector, which owns the metric names.

        Raises TypeError for any other object, and ValueError if an unterminated pool has the same name.
        """
        self._registry.add_pools(pools)

    def describe(self) -> Iterator[Metric]:
        """Return the metric families without samples. A registry uses them to detect name collisions."""
        return _build_families({})

    def collect(self) -> Iterator[Metric]:
        """Return the metric families with current samples. A registry calls this at each scrape."""
        return _build_families(self._registry.get_pools())


def _build_families(pools: dict[str, ThreadPoolExecutor]) -> Iterator[Metric]:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.utils import floatToGoString

    values_by_pool = {name: read_values(pool) for name, pool in pools.items()}
    for spec in (*GAUGES, *COUNTERS):
        family_class = CounterMetricFamily if spec in COUNTERS else GaugeMetricFamily
        family = family_class(f"threadpool_{spec.prometheus_name}", spec.description, labels=["pool"])
        for name, values in values_by_pool.items():
            if spec.field in values:
                family.add_metric([name], values[spec.field])
        yield family
    timings_by_pool = {name: pool.timings() for name, pool in pools.items() if pool._task_hooks.is_timing}
    format_bound: Callable[[float], str] = floatToGoString
    for spec in HISTOGRAMS:
        histogram = HistogramMetricFamily(
            f"threadpool_{spec.prometheus_name}", spec.description, labels=["pool"], unit="seconds"
        )
        for name, timings in timings_by_pool.items():
            durations = getattr(timings, spec.field)
            buckets = [(format_bound(bound), count) for bound, count in durations.histogram]
            histogram.add_metric([name], buckets, durations.total)
        yield histogram
