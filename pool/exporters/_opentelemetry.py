"""OpenTelemetry instruments. `opentelemetry.metrics` is imported on first use."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from ..executor._thread_pool_executor import ThreadPoolExecutor
from ..features._latency_histogram import BOUNDS
from ._metrics import COUNTERS, GAUGES, HISTOGRAMS, PoolRegistry, get_pool_name, read_values, require_extra

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation
else:
    MeterProvider = Any  # lets typing.get_type_hints work without the extra

_NAME_ATTRIBUTE = "thread_pool.name"


class TimeSeries:
    """The values exported for one pool, with counters that continue from `previous`.

    The SDK subtracts consecutive observations of a counter and does not detect a reset. So a counter
    must not restart from zero when a new pool reuses the name, or in a forked child.
    """

    def __init__(self, pool: ThreadPoolExecutor, previous: TimeSeries | None) -> None:
        self.pool_reference = ref(pool)
        self.process_id = os.getpid()
        self.offsets: Counter[str] = Counter() if previous is None else previous.totals
        self.totals: Counter[str] = self.offsets  # as last read

    def read_values(self) -> dict[str, int]:
        """Return the current values by field, or none if the pool has been garbage-collected."""
        if (pool := self.pool_reference()) is None:
            return {}
        if self.process_id != os.getpid():
            self.offsets, self.process_id = self.totals, os.getpid()
        values = read_values(pool)
        totals = Counter({spec.field: self.offsets[spec.field] + values[spec.field] for spec in COUNTERS})
        self.totals = totals
        return values | totals


class Instruments:
    """One provider's instruments. It would ignore the callbacks of a second set with the same names."""

    def __init__(self, provider: MeterProvider) -> None:
        self.registry = PoolRegistry()
        self.series_by_name: dict[str, TimeSeries] = {}  # never pruned, like the SDK's own state
        meter = provider.get_meter("verified_pool")
        for spec in (*GAUGES, *COUNTERS):
            create: Callable[..., object] = meter.create_observable_up_down_counter
            if spec in COUNTERS:
                create = meter.create_observable_counter
            callback = partial(self.observe_field, spec.field)
            create(f"thread_pool.{spec.opentelemetry_name}", [callback], spec.unit, spec.description)
        self.queue_wait_histogram, self.run_time_histogram = (
            meter.create_histogram(
                f"thread_pool.{spec.opentelemetry_name}",
                spec.unit,
                spec.description,
                explicit_bucket_boundaries_advisory=BOUNDS[:-1],
            )
            for spec in HISTOGRAMS
        )

    def add_pools(self, pools: Sequence[ThreadPoolExecutor]) -> None:
        self.registry.add_pools(pools)
        for pool in pools:
            name = get_pool_name(pool)
            previous = self.series_by_name.get(name)
            if previous is not None:
                if previous.pool_reference() is pool:
                    continue
                previous.read_values()  # includes what it counted since the last collection
            pool._task_hooks.timing_listeners[self] = partial(self.record_durations, {_NAME_ATTRIBUTE: name})
            # Last, because a call that is repeated after Ctrl-C skips a pool that has its series.
            self.series_by_name[name] = TimeSeries(pool, previous)

    def observe_field(self, field: str, options: CallbackOptions) -> Iterator[Observation]:
        from opentelemetry.metrics import Observation

        for name, series in self.series_by_name.copy().items():
            if (value := series.read_values().get(field)) is not None:
                yield Observation(value, {_NAME_ATTRIBUTE: name})

    def record_durations(self, attributes: dict[str, str], queue_wait: float | None, run_time: float) -> None:
        if queue_wait is not None:
            self.queue_wait_histogram.record(queue_wait, attributes)
        self.run_time_histogram.record(run_time, attributes)


_instruments: WeakKeyDictionary[object, Instruments] = WeakKeyDictionary()


def instrument_opentelemetry(*pools: ThreadPoolExecutor, meter_provider: MeterProvider | None = None) -> None:
    """Report `pools` through OpenTelemetry's metrics API, to `meter_provider` or else the global one.

    A pool's `thread_name_prefix` is its `thread_pool.name`. Durations are recorded after `start_timing()`.
    Raises ImportError without `verified-pool[opentelemetry]`, TypeError for an object that is not a pool,
    and ValueError if an unterminated pool has the same name.
    """
    require_extra("opentelemetry.metrics", "opentelemetry")
    from opentelemetry.metrics import get_meter_provider

    provider = get_meter_provider() if meter_provider is None else meter_provider
    # The global provider is a proxy until the real one is set, which then inherits its instruments.
    uses_global_key = provider is get_meter_provider() and provider not in _instruments
    key = get_meter_provider if uses_global_key else provider
    instruments = _instruments.get(key) or _instruments.setdefault(key, Instruments(provider))
    instruments.add_pools(pools)
