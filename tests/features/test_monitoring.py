"""Timings, the view of running tasks, and the two exporters as their own libraries read them."""

import functools
import gc
import math
import sys
import threading
import weakref

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    raise_error,
    run_program,
    wait_for_stats,
    wait_until,
)
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry, exposition, parser
from prometheus_client.openmetrics import exposition as open_exposition
from prometheus_client.openmetrics import parser as open_parser

POOL_NAMES = ["io", "007", 'a "quoted" \\ name\nwith é', 42]


class FakeClock:
    now = 1024.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    for module in ("features._task_hooks", "features._task_dump"):
        monkeypatch.setattr(f"verified_pool.{module}.monotonic", clock)
    return clock


@pytest.fixture
def run_workload(clock, make_blocker):
    """Runs tasks on one worker, with queue waits of 0, 0.5 and 2.5 s and run times of 0.5, 2 and 0 s."""

    def run_workload(pool):
        blocker = make_blocker()
        pool.start_timing()
        blocker.block_workers(pool)
        pool.submit(int).cancel()
        pool.submit(clock.advance, 2)
        pool.submit(raise_error, ValueError)
        pool.queue.capacity = 2
        with pytest.raises(vp.RejectedExecutionError):
            pool.submit(int)
        clock.advance(0.5)
        blocker.release()
        wait_for_stats(pool, completed=3, active=0)

    return run_workload


def test_timing_is_disabled_by_default(make_pool):
    pool = make_pool(1)
    pool.submit(int).result()
    with pytest.raises(RuntimeError, match="call start_timing"):
        pool.timings()
    pool.start_timing()
    assert (pool.timings().run_time[:3], pool.timings().run_time.mean) == ((0, 0, 0), 0)


def test_timings_summarise_queue_wait_and_run_time(make_pool, run_workload):
    run_workload(pool := make_pool(1))
    pool.start_timing()
    waits, runs = pool.timings()
    assert (waits[:3], waits.mean, runs[:3]) == ((3, 3.0, 2.5), 1.0, (3, 2.5, 2.0))
    histogram = dict(waits.histogram)
    assert [histogram[bound] for bound in (0.0001, 0.25, 0.5, 1, 2.5, math.inf)] == [1, 1, 2, 2, 3, 3]


def test_task_submitted_before_start_timing_has_no_queue_wait(make_busy_pool, blocker):
    pool = make_busy_pool()
    queued = pool.submit(int)
    pool.start_timing()
    blocker.release()
    queued.result(TEST_TIMEOUT)
    assert [durations.count for durations in pool.timings()] == [0, 1]


def test_timings_count_every_task_under_worker_churn(make_pool):
    pool = make_pool(4, core_workers=0, keep_alive=0)
    pool.start_timing()
    for caller in [
        BackgroundCall(lambda: [list(pool.map(abs, range(50))) for _ in range(10)]) for _ in range(3)
    ]:
        caller.result()
    assert [durations.count for durations in pool.timings()] == [1500, 1500]


def test_running_tasks_reports_age_and_stack_of_blocked_task(make_pool, clock, blocker):
    def sleep_until_interrupted():
        vp.sleep(LONG_TIMEOUT)

    pool = make_pool(3)
    pool.start_timing()
    assert pool.running_tasks() == []
    future = pool.submit(functools.partial(sleep_until_interrupted))
    wait_until(lambda: any("vp.sleep(LONG_TIMEOUT)" in str(running) for running in pool.running_tasks()))
    clock.advance(60)
    blocker.block_workers(pool)
    clock.advance(1)
    oldest, newest = pool.running_tasks()
    assert (oldest.task, oldest.age, newest.age) == (future, 61, 1)
    assert oldest.name.endswith("sleep_until_interrupted") and oldest.stack[0].name == "_bootstrap"
    assert f"on {oldest.thread.name}, running for 61.000 s" in str(oldest)
    oldest.task.interrupt()
    assert type(future.exception(TEST_TIMEOUT)) is vp.TaskInterruptedError


def test_age_counts_from_first_observation_without_timing(make_busy_pool, clock):
    pool = make_busy_pool()
    assert pool.running_tasks()[0].age == 0
    clock.advance(5)
    assert pool.running_tasks()[0].age == 5


def test_running_tasks_includes_calling_task(make_pool):
    pool = make_pool(1)
    (running,) = pool.submit(pool.running_tasks).result(TEST_TIMEOUT)
    assert running.thread is not threading.current_thread() and "running_tasks" in running.name
    assert running.stack[0].name == "_bootstrap"


def test_running_tasks_names_done_callback(make_pool, make_blocker):
    pool, task, callback = make_pool(1), make_blocker(), make_blocker()
    task.block_workers(pool)[0].add_done_callback(callback)
    task.release()
    callback.wait_until_started()
    assert [running.name for running in pool.running_tasks()] == ["a done-callback"]


def test_running_tasks_never_pairs_task_with_stack_of_next_one(
    make_busy_pool, blocker, make_blocker, monkeypatch
):
    pool, next_task, get_frames = make_busy_pool(), make_blocker(), sys._current_frames
    next_future = pool.submit(next_task)

    def get_frames_in_next_task():
        blocker.release()
        next_task.wait_until_started()
        return get_frames()

    monkeypatch.setattr(sys, "_current_frames", get_frames_in_next_task)
    assert {running.task for running in pool.running_tasks()} <= {next_future}


@pytest.mark.parametrize("name", POOL_NAMES)
@pytest.mark.parametrize(("write", "read"), [(exposition, parser), (open_exposition, open_parser)])
def test_prometheus_exposition(make_pool, run_workload, name, write, read):
    pool, untimed, registry = make_pool(1, name), make_pool(5, "untimed"), CollectorRegistry()
    registry.register(collector := vp.PrometheusCollector(pool))
    collector.add(untimed)
    run_workload(pool)
    families = list(read.text_string_to_metric_families(write.generate_latest(registry).decode()))

    def get_samples(name):
        matching = [
            sample for family in families for sample in family.samples if sample.labels["pool"] == name
        ]
        return {s.name.removeprefix("threadpool_") + s.labels.get("le", ""): s.value for s in matching}

    assert get_samples(str(name)).items() >= {
        ("workers", 1), ("active_workers", 0), ("peak_workers", 1), ("core_workers", 1), ("max_workers", 1),
        ("queued_tasks", 0), ("queue_capacity", 2), ("completed_tasks_total", 3), ("failed_tasks_total", 1),
        ("cancelled_tasks_total", 1), ("rejected_tasks_total", 1),
        ("queue_wait_seconds_sum", 3.0), ("queue_wait_seconds_bucket0.5", 2),
        ("run_seconds_sum", 2.5), ("run_seconds_count", 3), ("run_seconds_bucket+Inf", 3),
    }  # fmt: skip
    assert get_samples("untimed")["max_workers"] == 5
    assert not {"queue_capacity", "run_seconds_count"} & get_samples("untimed").keys()
    metric_types = {family.name: family.type for family in families}
    assert [metric_types[f"threadpool_{n}"] for n in ("workers", "failed_tasks", "run_seconds")] == [
        "gauge",
        "counter",
        "histogram",
    ]


def test_name_is_reusable_only_after_termination(make_pool):
    old, new, registry = make_pool(1, "io"), make_pool(2, "io"), CollectorRegistry()
    registry.register(collector := vp.PrometheusCollector(old))
    with pytest.raises(ValueError, match="two are named 'io'"):
        collector.add(make_pool(1, "other"), new)
    with pytest.raises(TypeError, match=r"must be a verified_pool\.ThreadPoolExecutor, not 'io'"):
        collector.add("io")
    assert registry.get_sample_value("threadpool_max_workers", {"pool": "other"}) is None
    old.shutdown()
    collector.add(new)
    assert registry.get_sample_value("threadpool_max_workers", {"pool": "io"}) == 2


@pytest.fixture
def telemetry():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    yield provider, reader
    provider.shutdown()


@pytest.mark.parametrize("name", POOL_NAMES)
def test_opentelemetry_metrics(make_pool, run_workload, telemetry, name):
    (provider, reader), pool, other = telemetry, make_pool(1, name), make_pool(5, "other")
    for instrumented in (other, pool, pool):
        vp.instrument_opentelemetry(instrumented, meter_provider=provider)
    run_workload(pool)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    metrics = {metric.name.removeprefix("thread_pool."): metric for metric in scope.metrics}

    def get_points(metric):
        return {point.attributes["thread_pool.name"]: point for point in metrics[metric].data.data_points}

    assert {pool: point.value for pool, point in get_points("worker.limit").items()} == {
        str(name): 1,
        "other": 5,
    }
    assert (get_points("task.failed")[str(name)].value, list(get_points("queue.limit"))) == (1, [str(name)])
    assert [metrics[n].data.is_monotonic for n in ("task.completed", "queue.usage")] == [True, False]
    assert [metrics[n].unit for n in ("worker.count", "task.run.duration")] == ["{thread}", "s"]
    for metric, durations in zip(("task.wait.duration", "task.run.duration"), pool.timings(), strict=True):
        point = get_points(metric)[str(name)]
        assert (point.count, point.sum, point.max) == durations[:3]
        assert [*point.explicit_bounds, math.inf] == [bound for bound, _ in durations.histogram]


def test_exporters_hold_pool_weakly(telemetry):
    pool = vp.ThreadPoolExecutor(1)
    pool.start_timing()
    collector, pool_reference = vp.PrometheusCollector(pool), weakref.ref(pool)
    vp.instrument_opentelemetry(pool, meter_provider=telemetry[0])
    worker = pool.submit(threading.current_thread).result(TEST_TIMEOUT)
    del pool
    gc.collect()
    worker.join(TEST_TIMEOUT)
    assert pool_reference() is None and not worker.is_alive()
    assert not any(family.samples for family in collector.collect())


def test_global_meter_provider_can_be_set_later():
    assert run_program("""
        from opentelemetry.metrics import set_meter_provider
        from opentelemetry.sdk.metrics import MeterProvider, export

        early, late = ThreadPoolExecutor(1, "early"), ThreadPoolExecutor(1, "late")
        reader = export.InMemoryMetricReader()
        instrument_opentelemetry(early)
        set_meter_provider(MeterProvider([reader]))
        instrument_opentelemetry(late)
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        points = scope.metrics[0].data.data_points
        print_line(*sorted(point.attributes["thread_pool.name"] for point in points))
    """) == ["early late"]


@pytest.mark.parametrize(
    ("module", "extra", "export"),
    [
        ("prometheus_client", "prometheus", vp.PrometheusCollector),
        ("opentelemetry.metrics", "opentelemetry", vp.instrument_opentelemetry),
    ],
    ids=["prometheus", "opentelemetry"],
)
def test_import_error_names_missing_extra(monkeypatch, module, extra, export):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"install verified-pool\[{extra}\]"):
        export()
