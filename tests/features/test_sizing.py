"""The sizing formulas, and advice from recorded and from real loads."""

import hashlib
import math
import os
import sys
import threading
import time
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
import verified_pool as vp
from harness import TEST_TIMEOUT, run_program, wait_until
from verified_pool.features import _sizing
from verified_pool.features._sizing import LoadMeasurement, compute_advice, read_cpu_quota

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
requires_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="other platforms do not report run-queue time"
)


def test_sizing_formulas(monkeypatch):
    monkeypatch.setattr(_sizing, "usable_cores", lambda: 8)
    assert (vp.cpu_bound_size(), vp.io_bound_size()) == (9, 16)
    assert vp.pool_size_for(timedelta(milliseconds=90), 0.01, utilisation=0.5) == 40
    assert vp.pool_size_for(0, 1, utilisation=0.01) == 1
    assert vp.cpu_bound_size(pure_python=True) == (1 if HAS_GIL else 9)
    assert vp.pool_size_for(9, 1, pure_python=True) == (10 if HAS_GIL else 80)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: vp.pool_size_for(1, 1, utilisation=0), "utilisation must be above 0 and at most 1, not 0"),
        (lambda _: vp.pool_size_for(1, 1, utilisation=80), "at most 1, not 80"),
        (lambda _: vp.pool_size_for(1, 1, utilisation=math.nan), "utilisation must be a number, not nan"),
        (lambda _: vp.pool_size_for(-1, 1), "wait must be at least 0 seconds, not -1"),
        (lambda _: vp.pool_size_for(math.inf, 1), "wait must be finite, not inf"),
        (lambda _: vp.pool_size_for(1, 0), "compute must be greater than 0 seconds, not 0"),
        (lambda pool: pool.recommend_size(0), "duration must be a finite time greater than 0 seconds, not 0"),
        (lambda pool: pool.recommend_size(3600, utilisation=1.5), "at most 1, not 1.5"),
    ],
)
def test_invalid_arguments_are_rejected(make_pool, call, message):
    with pytest.raises(ValueError, match=message):
        call(make_pool(1))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_usable_cores_respects_affinity():
    assert run_program(
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print_line(usable_cores())"
    ) == ["1"]


@pytest.mark.parametrize(
    ("functions", "core_count"),
    [
        ({"process_cpu_count": lambda: 3, "sched_getaffinity": lambda pid: {0, 1}}, 3),
        ({"process_cpu_count": lambda: None}, 1),
        ({"sched_getaffinity": lambda pid: {0, 1}}, 2),
        ({}, 8),
    ],
    ids=["process_cpu_count", "unknown", "sched_getaffinity", "cpu_count"],
)
def test_usable_cores_prefers_most_specific_count(monkeypatch, functions, core_count):
    monkeypatch.setattr(_sizing, "os", SimpleNamespace(cpu_count=lambda: 8, **functions))
    monkeypatch.setattr(_sizing, "read_cpu_quota", lambda root: math.inf)
    assert vp.usable_cores() == core_count


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("", {}, math.inf),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (
            "2:memory:/x\n1:cpu,cpuacct:/host/only",
            {"cpu,cpuacct/cpu.cfs_quota_us": "2", "cpu,cpuacct/cpu.cfs_period_us": "1"},
            2,
        ),
        (
            "3:cpuset:/\n1:cpuacct,cpu:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "3\n", "cpu,cpuacct/a/cpu.cfs_period_us": "2\n"},
            1.5,
        ),
        ("1:cpuset:/", {"cpuset/cpu.cfs_quota_us": "1", "cpuset/cpu.cfs_period_us": "1"}, math.inf),
    ],
)
def test_cpu_quota_is_read_from_cgroups(tmp_path, groups, files, quota):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("load", "workers", "limit"),
    [
        # The fields are elapsed, wall_time, cpu_time, run_queue_time and gil_time.
        pytest.param(LoadMeasurement(1, 2, 0.2, 0, 0), 80, "cores", id="waits 9 times as long"),
        pytest.param(LoadMeasurement(1, 2, 0.2, 0, 0.2), 10, "GIL", id="and computes in Python"),
        pytest.param(LoadMeasurement(1, 1, 1, 0, 0), 8, "cores", id="hashing, too few"),
        pytest.param(LoadMeasurement(1, 32, 8, 24, 0), 8, "cores", id="hashing, too many"),
        pytest.param(LoadMeasurement(1, 32, 7, 0, 0), 32, "cores", id="the same, off Linux"),
        pytest.param(LoadMeasurement(1, 1, 1, 0, 1), 1, "GIL", id="Python, alone"),
        pytest.param(LoadMeasurement(1, 16, 1, 0, 0.9), 16, "GIL", id="Python, queueing for the GIL"),
        pytest.param(LoadMeasurement(1, 16, 8, 8, 0.9), 8, "GIL", id="GIL and cores saturated"),
        pytest.param(LoadMeasurement(1, 4, 0, 0, 0), 1000, "cores", id="no CPU at all"),
    ],
)
def test_advice_on_eight_cores(load, workers, limit):
    assert compute_advice(load, 8, 1.0)[:2] == (workers, limit)


def test_each_sample_reads_current_workers_clocks_and_gil(make_pool, blocker, monkeypatch):
    pool, clocks = make_pool(3), {"monotonic": 0, "process_time": 0, "thread_time": 0}
    pool.prestart_core_worker()

    def wait_one_second():
        """No worker is busy in the first sample, one in the second, and two, with the GIL, in the third."""
        if clocks["monotonic"]:
            blocker.block_workers(pool)
        for name, seconds in {"monotonic": 1, "process_time": 0.75, "thread_time": 0.25}.items():
            clocks[name] += seconds
        return clocks["monotonic"] == 3

    for name in clocks:
        monkeypatch.setattr(_sizing, name, partial(clocks.get, name))
    monkeypatch.setattr(_sizing, "_read_run_queue_times", lambda core: {})
    monkeypatch.setattr(_sizing, "_wait_and_probe_gil", wait_one_second)
    monkeypatch.setattr(_sizing, "sleep", lambda seconds: next(remaining_samples))  # bounds the loop
    remaining_samples = iter(range(3))
    advice = pool.recommend_size(3)
    assert (advice.busy_workers, advice.wait_per_compute, advice.gil_held) == (1.5, 2, 0.5)


@pytest.mark.parametrize(
    ("has_gil", "switch_counts", "is_held"),
    [
        (True, [5, 6], False),
        (True, [5, 7], True),
        (True, [None, None], True),
        (False, [5, 7], False),
        (False, [None, None], False),
    ],
    ids=["one switch", "two switches", "no count", "no GIL", "no GIL and no count"],
)
def test_gil_probe_waits_once_and_counts_switches(monkeypatch, has_gil, switch_counts, is_held):
    park_timeouts = []
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: has_gil, raising=False)
    monkeypatch.setattr(_sizing, "park", lambda parker, timeout: park_timeouts.append(timeout))
    monkeypatch.setattr(_sizing, "_count_voluntary_switches", lambda: switch_counts[len(park_timeouts)])
    monkeypatch.setattr(_sizing, "_is_gil_reacquisition_slow", lambda: True)
    assert (_sizing._wait_and_probe_gil(), park_timeouts) == (is_held, [_sizing._SAMPLE_INTERVAL])


def test_switches_are_not_counted_on_other_platforms(monkeypatch):
    monkeypatch.setattr(_sizing, "sys", SimpleNamespace(platform="darwin"))
    assert _sizing._count_voluntary_switches() is None


def test_interrupt_ends_measurement(make_pool, blocker):
    pool = make_pool(1)
    future = pool.submit(lambda: (blocker(), pool.recommend_size(TEST_TIMEOUT / 4)))
    blocker.wait_until_started()
    future.interrupt()
    blocker.release()
    assert type(future.exception(TEST_TIMEOUT)) is vp.TaskInterruptedError


def spin_until_interrupted():
    while not vp.interrupted():
        for _ in range(10_000):
            pass


def hash_blocks():
    block = bytes(1 << 23)
    while not vp.interrupted():
        hashlib.sha256(block)


def sleep_until_interrupted():
    while not vp.interrupted():
        time.sleep(0.02)


def measure_advice(make_pool, load, workers):
    pool = make_pool(workers)
    for _ in range(workers):
        pool.submit(load)
    return pool.recommend_size(0.4)


@requires_linux
@pytest.mark.skipif(not HAS_GIL, reason="needs the GIL")
@pytest.mark.parametrize("workers", [1, 4])
def test_gil_bound_load_is_not_advised_to_grow(make_pool, workers):
    advice = measure_advice(make_pool, spin_until_interrupted, workers)
    assert advice.limit == "GIL" and advice.workers <= workers


@requires_linux
def test_hashing_load_is_not_classified_as_gil_bound(make_pool):
    assert measure_advice(make_pool, hash_blocks, 1).gil_held < 0.5


@requires_linux
def test_sleeping_load_is_advised_to_grow(make_pool):
    assert measure_advice(make_pool, sleep_until_interrupted, 2).workers > 2


@pytest.fixture
def coarse_timer(monkeypatch):
    """Emulates Windows: no context-switch count, and timed waits that last a 15.6 ms timer tick."""
    monkeypatch.setattr(_sizing, "_count_voluntary_switches", lambda: None)
    monkeypatch.setattr(_sizing, "park", lambda parker, timeout: time.sleep(0.0156))


def test_coarse_timer_is_not_mistaken_for_held_gil(make_pool, coarse_timer):
    advice = measure_advice(make_pool, sleep_until_interrupted, 2)
    assert advice.gil_held < 0.5 and advice.workers > 2


@pytest.mark.skipif(not HAS_GIL, reason="needs the GIL")
def test_held_gil_is_detected_with_coarse_timer(make_pool, coarse_timer, monkeypatch):
    handoff = threading.Lock()

    def hold_gil():
        while not vp.interrupted():
            if handoff.locked():
                handoff.release()

    def release_gil_until_handoff(data):
        # A real hash can end before the task is scheduled, if the two threads share a core.
        handoff.acquire()
        handoff.acquire()

    monkeypatch.setattr(hashlib, "sha256", release_gil_until_handoff)
    make_pool(1).submit(hold_gil)
    wait_until(_sizing._wait_and_probe_gil, "a sample in which the GIL is held")


def test_idle_pool_gets_no_advice_from_own_task(make_pool):
    pool = make_pool(1)
    assert "no task was seen running in 0.01 s" in str(
        pool.submit(pool.recommend_size, 0.01).exception(TEST_TIMEOUT)
    )
