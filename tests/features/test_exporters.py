"""Exported timeouts and waiters, counters across name reuse and fork, and Prometheus multiprocess mode."""

import gc
import os

import pytest
import verified_pool as vp
from harness import SHORT_TIMEOUT, TEST_TIMEOUT, BackgroundCall, raise_error, run_program
from opentelemetry.sdk.metrics import MeterProvider, ObservableCounter
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from prometheus_client import CollectorRegistry
from verified_pool.exporters import _opentelemetry


class DeltaExporter:
    def __init__(self):
        self.reader = InMemoryMetricReader({ObservableCounter: AggregationTemporality.DELTA})
        self.provider = MeterProvider([self.reader], shutdown_on_exit=False)

    def run_pool(self, task_count):
        with vp.ThreadPoolExecutor(2, "uploads") as pool:
            vp.instrument_opentelemetry(pool, meter_provider=self.provider)
            list(pool.map(abs, range(task_count)))
        return pool

    def collect_values(self):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points[0].value for metric in scope.metrics}

    def collect_completed_delta(self):
        return self.collect_values()["thread_pool.task.completed"]


def test_timeouts_and_blocked_submitters_are_exported(make_busy_pool):
    pool = make_busy_pool(
        thread_name_prefix="io", queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy()
    )
    for _ in range(2):
        pool.with_options(queue_timeout=SHORT_TIMEOUT).submit(int).exception(TEST_TIMEOUT)
    pool.submit(int)
    BackgroundCall(pool.submit, int).wait_until_blocked()
    registry, exporter = CollectorRegistry(), DeltaExporter()
    registry.register(vp.PrometheusCollector(pool))
    vp.instrument_opentelemetry(pool, meter_provider=exporter.provider)
    names = ("threadpool_timed_out_tasks_total", "threadpool_blocked_submitters")
    assert [registry.get_sample_value(name, {"pool": "io"}) for name in names] == [2, 1]
    values = exporter.collect_values()
    assert (values["thread_pool.task.timed_out"], values["thread_pool.queue.waiters"]) == (2, 1)


@pytest.mark.parametrize("is_collected", [False, True], ids=["referenced", "garbage-collected"])
def test_counter_continues_when_name_is_reused(is_collected):
    exporter, pools, deltas = DeltaExporter(), [], []
    for task_count in (100, 3, 0, 200):
        pools.append(exporter.run_pool(task_count))
        deltas.append(exporter.collect_completed_delta())
        if is_collected:
            pools.clear()
            gc.collect()
    assert deltas == [100, 3, 0, 200]


def test_replaced_pool_contributes_counts_since_last_collection():
    exporter = DeltaExporter()
    pools = [exporter.run_pool(task_count) for task_count in (5, 7)]
    vp.instrument_opentelemetry(pools[-1], meter_provider=exporter.provider)
    assert exporter.collect_completed_delta() == 12


def test_duplicate_name_is_rejected_and_changes_no_series(make_pool):
    exporter, first, second = DeltaExporter(), make_pool(1, "io"), make_pool(2, "io")
    vp.instrument_opentelemetry(first, meter_provider=exporter.provider)
    with pytest.raises(ValueError, match="two are named 'io'"):
        vp.instrument_opentelemetry(second, meter_provider=exporter.provider)
    assert exporter.collect_values()["thread_pool.worker.limit"] == 1


def test_call_repeated_after_keyboard_interrupt_exports_durations(make_pool, monkeypatch):
    exporter, pool = DeltaExporter(), make_pool(1)
    vp.instrument_opentelemetry(meter_provider=exporter.provider)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_opentelemetry, "partial", lambda *args: raise_error(KeyboardInterrupt()))
        vp.instrument_opentelemetry(pool, meter_provider=exporter.provider)
    vp.instrument_opentelemetry(pool, meter_provider=exporter.provider)
    pool.start_timing()
    pool.submit(int).result(TEST_TIMEOUT)
    (scope,) = exporter.reader.get_metrics_data().resource_metrics[0].scope_metrics
    assert "thread_pool.task.run.duration" in [metric.name for metric in scope.metrics]


def test_provider_gets_one_set_of_instruments_even_if_it_becomes_global(make_pool, monkeypatch):
    provider, meter_names = DeltaExporter().provider, []
    get_meter = provider.get_meter
    provider.get_meter = lambda name: meter_names.append(name) or get_meter(name)
    vp.instrument_opentelemetry(make_pool(1), meter_provider=provider)
    monkeypatch.setattr("opentelemetry.metrics.get_meter_provider", lambda: provider)
    vp.instrument_opentelemetry(make_pool(1))
    assert meter_names == ["verified_pool"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_counter_continues_in_forked_child():
    assert run_program("""
        from features.test_exporters import DeltaExporter

        exporter, pool = DeltaExporter(), ThreadPoolExecutor(1)
        instrument_opentelemetry(pool, meter_provider=exporter.provider)
        list(pool.map(abs, range(10)))
        print_line(exporter.collect_completed_delta())
        pool.submit(int).result()  # not collected, so only the parent may export it
        instrument_opentelemetry(pool, meter_provider=exporter.provider)
        if os.fork() == 0:
            list(pool.map(abs, range(3)))
            print_line(exporter.collect_completed_delta())
            os._exit(0)
        os.wait()
    """) == ["10", "3"]


def test_multiprocess_registry_shows_only_explicitly_registered_collector(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    assert run_program("""
        from prometheus_client import REGISTRY, CollectorRegistry, multiprocess

        pool, registry = ThreadPoolExecutor(3, "io"), CollectorRegistry()
        REGISTRY.register(PrometheusCollector(pool))
        multiprocess.MultiProcessCollector(registry)
        print_line(registry.get_sample_value("threadpool_max_workers", {"pool": "io"}))
        registry.register(PrometheusCollector(pool))
        print_line(registry.get_sample_value("threadpool_max_workers", {"pool": "io"}))
    """) == ["None", "3"]
