"""Pool sizing: the standard formulas, and the same formulas applied to measurements of a running pool.

A thread that is off the CPU may be waiting for I/O, for a core or for the GIL, and only the first is a
reason to add workers. So the other two are measured and subtracted from wall time minus CPU time.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from math import ceil, inf
from pathlib import Path
from time import perf_counter, process_time, thread_time
from typing import Literal, NamedTuple

from ..base import _validation
from ..base._parking import create_parker, park, sleep
from ..base._platform import current_thread, monotonic
from ..base._validation import Seconds
from ..core._ctl import MAX_WORKERS
from ..core._pool_core import PoolCore

_SAMPLE_INTERVAL = 0.002
_PROBE_BYTES = 1 << 18  # takes under a millisecond to hash, which is long enough for a GIL handoff
_SATURATION_THRESHOLD = 0.85  # utilisation of the GIL or the cores above which more workers only contend
_MAX_ADVISED_WORKERS = 1000  # a load with almost no CPU time has no measurable optimum


def usable_cores() -> int:
    """Return the number of cores allowed by the process's CPU affinity and its cgroup's CPU quota."""
    core_count: int | None
    if hasattr(os, "process_cpu_count"):
        core_count = os.process_cpu_count()
    else:
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, ceil(min(core_count or 1, read_cpu_quota(Path("/")))))


def read_cpu_quota(root: Path) -> float:
    """Return the lowest quota, in cores, of the process's cgroups and their ancestors."""
    quota, cgroup_root = inf, root / "sys/fs/cgroup"
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2
            mounts = [cgroup_root]
        elif "cpu" in controllers.split(","):
            # A v1 mount point need not list its controllers in the kernel's order.
            mounts = [path for path in cgroup_root.glob("*cpu*") if "cpu" in path.name.split(",")]
        else:
            continue
        group = Path(name.lstrip("/"))
        for directory in (mount / path for mount in mounts for path in (group, *group.parents)):
            quota = min(quota, _read_group_quota(directory))
    return quota


def _read_group_quota(directory: Path) -> float:
    fields = _read_text(directory / "cpu.max").split()
    fields = fields or [_read_text(directory / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    with suppress(ValueError):  # no such files, or "max"
        quota, period = map(int, fields)
        if quota > 0:
            return quota / period
    return inf


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _is_gil_enabled() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def _is_gil_bound(pure_python: bool) -> bool:
    return _validation.validate_bool("pure_python", pure_python) and _is_gil_enabled()


def _validate_utilisation(utilisation: float) -> float:
    if not 0 < _validation.validate_number("utilisation", utilisation) <= 1:
        raise ValueError(f"utilisation must be above 0 and at most 1, not {utilisation!r}")
    return float(utilisation)


def _round_worker_count(worker_count: float) -> int:
    return max(1, round(min(worker_count, MAX_WORKERS)))


def cpu_bound_size(*, pure_python: bool = False) -> int:
    """Return `usable_cores() + 1`, or 1 if the work is `pure_python` and the GIL is enabled."""
    return 1 if _is_gil_bound(pure_python) else usable_cores() + 1


def io_bound_size() -> int:
    """Return `2 * usable_cores()`: an estimate for tasks that wait about as long as they compute."""
    return 2 * usable_cores()


def pool_size_for(
    wait: Seconds, compute: Seconds, *, utilisation: float = 1.0, pure_python: bool = False
) -> int:
    """Return `usable_cores() * utilisation * (1 + wait / compute)`, rounded, and at least 1.

    `wait` and `compute` are one task's blocked time and CPU time. `pure_python` means that the
    computation holds the GIL; if that is enabled, only one core counts. Raises ValueError unless
    `wait` is finite and at least 0, `compute` is positive, and `utilisation` is in (0, 1].
    """
    wait_seconds = _validation.parse_duration("wait", wait)
    compute_seconds = _validation.parse_seconds("compute", compute)
    if wait_seconds == inf:
        raise ValueError(f"wait must be finite, not {wait!r}")
    if compute_seconds <= 0:
        raise ValueError(f"compute must be greater than 0 seconds, not {compute!r}")
    core_count = 1 if _is_gil_bound(pure_python) else usable_cores()
    wait_ratio = wait_seconds / compute_seconds
    return _round_worker_count(core_count * _validate_utilisation(utilisation) * (1 + wait_ratio))


class SizeAdvice(NamedTuple):
    """A recommended pool size, and the measurements that it is based on."""

    workers: int
    """The recommended `max_workers`."""
    limit: Literal["cores", "GIL"]
    """The resource that saturates first with more workers."""
    busy_workers: float
    """The mean number of workers in a task, over the time in which there was at least one."""
    wait_per_compute: float
    """Wall time in tasks, excluding CPU time and run-queue time, divided by CPU time."""
    gil_held: float
    """The fraction of time for which some thread held the GIL."""


class LoadMeasurement(NamedTuple):
    """Seconds accumulated while at least one worker was in a task."""

    elapsed: float
    wall_time: float  # summed over the workers in tasks
    cpu_time: float  # of the whole process, because its other threads use the same cores
    run_queue_time: float  # that workers spent waiting for a core
    gil_time: float


def compute_advice(load: LoadMeasurement, core_count: int, utilisation: float) -> SizeAdvice:
    busy_workers, gil_fraction = load.wall_time / load.elapsed, load.gil_time / load.elapsed
    cpu_time = max(load.cpu_time, 1e-9)
    wait_ratio = max(0.0, load.wall_time - load.run_queue_time - cpu_time) / cpu_time
    core_limit = core_count * utilisation * (1 + wait_ratio)
    if cpu_time / load.elapsed >= _SATURATION_THRESHOLD * core_count:
        core_limit = min(core_limit, max(busy_workers, core_count))
    # GIL utilisation is proportional to the worker count until it saturates.
    is_gil_saturated = gil_fraction >= _SATURATION_THRESHOLD
    gil_limit = (
        busy_workers * utilisation / (1 if is_gil_saturated else gil_fraction) if gil_fraction else inf
    )
    return SizeAdvice(
        workers=_round_worker_count(min(core_limit, gil_limit, max(busy_workers, _MAX_ADVISED_WORKERS))),
        limit="GIL" if is_gil_saturated or gil_limit < core_limit else "cores",
        busy_workers=busy_workers,
        wait_per_compute=wait_ratio,
        gil_held=gil_fraction,
    )


def _measure_load(core: PoolCore, seconds: float) -> LoadMeasurement:
    """Sample the pool for `seconds`. Each sample is weighted by the time since the previous one."""
    elapsed = wall_time = cpu_time = gil_time = 0.0
    initial_run_queue_times = _read_run_queue_times(core)
    previous_time, previous_cpu_time = monotonic(), process_time() - thread_time()
    deadline = previous_time + seconds
    while previous_time < deadline:
        is_gil_held = _wait_and_probe_gil()
        workers = core.control.read().workers
        busy_count = sum(worker.is_active() and worker.thread is not current_thread() for worker in workers)
        now, current_cpu_time = monotonic(), process_time() - thread_time()
        if busy_count:
            interval = now - previous_time
            elapsed += interval
            wall_time += busy_count * interval
            cpu_time += current_cpu_time - previous_cpu_time
            gil_time += is_gil_held * interval
        previous_time, previous_cpu_time = now, current_cpu_time
        sleep(0)  # raises Interrupted if the caller is an interrupted task
    if not elapsed:
        raise RuntimeError(f"no task was seen running in {seconds:g} s; call while the pool is under load")
    run_queue_time = sum(
        total - initial_run_queue_times.get(thread_id, 0.0)
        for thread_id, total in _read_run_queue_times(core).items()
    )
    return LoadMeasurement(elapsed, wall_time, cpu_time, run_queue_time, gil_time)


def _read_run_queue_times(core: PoolCore) -> dict[int | None, float]:
    """Return each worker thread's cumulative run-queue time in seconds. Only Linux reports it."""
    threads = [worker.thread for worker in core.control.read().workers]
    thread_ids = [thread.native_id for thread in threads if thread is not None]
    rows = {tid: _read_text(Path(f"/proc/self/task/{tid}/schedstat")).split() for tid in thread_ids}
    return {thread_id: int(row[1]) / 1e9 for thread_id, row in rows.items() if row}


def _wait_and_probe_gil() -> bool:
    """Wait for one sample interval, and return whether another thread then held the GIL."""
    parker, switch_count = create_parker(), _count_voluntary_switches()
    park(parker, _SAMPLE_INTERVAL)
    if not _is_gil_enabled():
        return False
    if switch_count is None:
        return _is_gil_reacquisition_slow()
    return (_count_voluntary_switches() or 0) - switch_count > 1  # one for the wait, another for the GIL


def _count_voluntary_switches() -> int | None:
    """Unlike a latency, this count does not mistake a loaded machine for a held GIL. Linux only."""
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _is_gil_reacquisition_slow() -> bool:
    """Release the GIL, and return whether its next holder kept it for a whole switch interval.

    Hashing releases the GIL without a timer. The overshoot of a timed wait would not do: the default
    timer resolution on Windows is 15.6 ms, three times the switch interval.
    """
    from hashlib import sha256

    data = bytes(_PROBE_BYTES)
    start_time = perf_counter()
    sha256(data)
    return perf_counter() - start_time >= max(sys.getswitchinterval(), _SAMPLE_INTERVAL)


def recommend_size(core: PoolCore, duration: Seconds, utilisation: float) -> SizeAdvice:
    seconds, utilisation = _validation.parse_seconds("duration", duration), _validate_utilisation(utilisation)
    if not 0 < seconds < inf:
        raise ValueError(f"duration must be a finite time greater than 0 seconds, not {duration!r}")
    return compute_advice(_measure_load(core, seconds), usable_cores(), utilisation)
