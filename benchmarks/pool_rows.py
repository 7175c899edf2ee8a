"""Rows for the pool: throughput against its peers, optional features, cancelling, start-up and memory."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import verified_pool as vp
import workloads
from measurement import OURS, STANDARD, Row, Sampler, Samples, check_equal, repeat_sample, time_per_operation
from pool_samplers import (
    POOL_CLASSES,
    WORKER_COUNT,
    Workload,
    block_worker,
    compare_backlog,
    compare_pool_classes,
    compare_workload,
    get_results,
    identity,
    run_threads,
    sample_workload,
    submit_burst,
    wait_for_length,
)
from run_checks import IS_FREE_THREADED

OPTIONAL_PEERS = ("futurist", "pebble", "fastthreadpool", "anyio")
BURST_SIZE = 20_000
SUBMIT_ROW = "`submit`, burst of 20,000"
CONCURRENT_SUBMIT_ROW = "`submit` from 8 threads"
_HASHED_BLOCK = bytes(256 * 1024)


def is_installed(name: str) -> bool:
    return name not in OPTIONAL_PEERS or importlib.util.find_spec(name) is not None


@contextmanager
def _open_peer(name: str) -> Iterator[Any]:
    pool: Any
    if name == "multiprocessing":
        pool = ThreadPool(WORKER_COUNT)
    else:
        class_name = {"futurist": "ThreadPoolExecutor", "pebble": "ThreadPool", "fastthreadpool": "Pool"}[
            name
        ]
        pool = getattr(importlib.import_module(name), class_name)(WORKER_COUNT)
    try:
        yield pool
    finally:
        for method_name in ("close", "join") if name in ("multiprocessing", "pebble") else ("shutdown",):
            getattr(pool, method_name)()


def _sample_peers(peer_workloads: dict[str, Workload], is_ordered: bool = True) -> dict[str, Sampler]:
    return {
        name: sample_workload(workload, partial(_open_peer, name), is_ordered)
        for name, workload in peer_workloads.items()
        if is_installed(name)
    }


_PEER_BURSTS: dict[str, Workload] = {
    "multiprocessing": lambda pool, count: [
        result.get() for result in [pool.apply_async(identity, (index,)) for index in range(count)]
    ],
    "futurist": submit_burst,
    "pebble": lambda pool, count: get_results([pool.schedule(identity, (index,)) for index in range(count)]),
}


def _split_across_threads(workload: Workload, thread_count: int = 8) -> Workload:
    def run(pool: Any, task_count: int) -> list[Any]:
        share = task_count // thread_count
        parts = run_threads(thread_count, partial(workload, pool, share))
        check_equal(parts, [list(range(share))] * thread_count)
        return list(range(task_count))

    return run


def _execute_on_fastthreadpool(pool: Any, task_count: int) -> list[Any]:
    results = workloads.execute_tasks(pool, task_count, "submit")
    pool.done.clear()
    return results


def _stream_on_fastthreadpool(pool: Any, task_count: int) -> list[Any]:
    """Its `map` needs input of known length, so a stream is submitted item by item."""
    pool.done.clear()
    for index in range(task_count):
        pool.submit(identity, index)
    return list(wait_for_length(pool.done, task_count))


def _sleep_one_millisecond(index: int) -> int:
    time.sleep(0.001)
    return index


def _hash_block(index: int) -> int:
    hashlib.sha256(_HASHED_BLOCK).digest()
    return index


def _compare_at_size(workload: Workload, worker_count: int) -> dict[str, Sampler]:
    return {
        name: sample_workload(workload, partial(pool_class, worker_count))
        for name, pool_class in POOL_CLASSES.items()
    }


def _create_throughput_rows() -> Iterator[Row]:
    headline = partial(Row, is_headline=True)
    yield headline(
        SUBMIT_ROW, BURST_SIZE, compare_workload(submit_burst) | _sample_peers(_PEER_BURSTS), seconds=2
    )
    yield headline(
        "`submit`, burst of 100", 100, compare_workload(submit_burst) | _sample_peers(_PEER_BURSTS)
    )
    peers = _sample_peers({name: _split_across_threads(burst) for name, burst in _PEER_BURSTS.items()})
    from_threads = _split_across_threads(submit_burst)
    yield headline(CONCURRENT_SUBMIT_ROW, BURST_SIZE, compare_workload(from_threads) | peers, seconds=2)
    yield Row("`submit`, burst of 200,000", 200_000, compare_workload(submit_burst), is_single_sample=True)
    for worker_count in (1, 32, 256):
        for name, workload, size in (
            ("`submit`, burst of 100", submit_burst, 100),
            ("`submit`, burst of 10,000", submit_burst, 10_000),
            (CONCURRENT_SUBMIT_ROW, from_threads, 10_000),
            ("`map`", workloads.map_tasks, 10_000),
        ):
            samplers = _compare_at_size(workload, worker_count)
            yield Row(f"{name}, `max_workers={worker_count}`", size, samplers, seconds=0.2)
    yield headline("`map`", BURST_SIZE, compare_workload(workloads.map_tasks))

    discard_futures = partial(workloads.execute_tasks, method_name="submit")
    samplers = compare_workload(workloads.execute_tasks, discard_futures, is_ordered=False)
    peers = _sample_peers({"fastthreadpool": _execute_on_fastthreadpool}, is_ordered=False)
    yield headline("`execute`, against `submit`", BURST_SIZE, samplers | peers)
    samplers = compare_workload(workloads.imap_tasks, workloads.map_tasks)
    streams = {"multiprocessing": workloads.imap_tasks, "fastthreadpool": _stream_on_fastthreadpool}
    yield headline(
        "`imap`, against `map`", BURST_SIZE, samplers | _sample_peers(dict(streams), is_ordered=False)
    )

    samplers = compare_workload(workloads.await_submit_async, workloads.await_run_in_executor)
    if is_installed("anyio"):
        run_sync = workloads.await_tasks(lambda _: importlib.import_module("anyio.to_thread").run_sync)
        samplers["anyio"] = sample_workload(run_sync)
    yield headline("`submit_async`, against `run_in_executor`", 3000, samplers)
    yield headline("`submit`, then `result`", 1000, compare_workload(workloads.submit_one_at_a_time))
    sleep_burst = partial(submit_burst, task=_sleep_one_millisecond)
    yield Row("Tasks that sleep 1 ms, `max_workers=32`", 2000, _compare_at_size(sleep_burst, 32))
    yield Row("Tasks that hash 256 KiB", 500, compare_workload(partial(submit_burst, task=_hash_block)))


def _create_waiting_rows() -> Iterator[Row]:
    for name, workload, size, is_headline in (
        ("`wait`", workloads.wait_for_all, BURST_SIZE, False),
        ("`as_completed`", workloads.iterate_as_completed, BURST_SIZE, True),
        ("`add_done_callback`", workloads.add_done_callbacks, BURST_SIZE, True),
        ("`wait(FIRST_COMPLETED)`, window of 64", workloads.refill_window, 1000, True),
    ):
        yield Row(name, size, compare_workload(workload, is_ordered=False), is_headline=is_headline)
    name = "5 calls of `wait(timeout=0)` on 1,000 pending futures"
    yield Row(name, 1000, compare_backlog(workloads.poll_with_wait), is_headline=True)
    yield Row(
        "`submit`, then `cancel`", 10_000, compare_backlog(workloads.submit_and_cancel), is_headline=True
    )
    name = "`shutdown(cancel_futures=True)`, 20,000 queued"
    yield Row(name, BURST_SIZE, compare_backlog(workloads.cancel_by_shutdown), is_headline=True)


def _create_feature_rows() -> Iterator[Row]:
    def create_row(name: str, samplers: dict[str, Sampler], is_headline: bool = True) -> Row:
        return Row(name, BURST_SIZE, samplers, is_headline=is_headline)

    yield Row(
        "`BlockPolicy`, capacity 10, against a semaphore",
        5000,
        workloads.compare_block_policy(10),
        is_headline=True,
    )
    yield create_row("`BlockPolicy`, capacity 1,000", workloads.compare_block_policy(1000), False)
    factory = partial(workloads.create_queue_pool, vp.PriorityBlockingQueue)
    yield create_row(
        "Priority queue, equal priorities", compare_workload(submit_burst, factory=factory), False
    )
    samplers = compare_workload(workloads.submit_with_priorities, submit_burst, factory=factory)
    yield create_row("10 priorities, against none", samplers)
    yield create_row(
        "Timing on, against none", compare_workload(submit_burst, factory=workloads.create_timed_pool)
    )
    samplers = compare_workload(submit_burst, factory=partial(workloads.HookedPool, WORKER_COUNT))
    yield create_row("Both task hooks, against none", samplers)
    with_context = partial(vp.ThreadPoolExecutor, WORKER_COUNT, propagate_context=True)
    samplers = compare_workload(submit_burst, workloads.submit_with_copied_context, factory=with_context)
    yield create_row("`propagate_context`, against `copy_context().run`", samplers)


def time_pool_lifetime(pool_class: Any, task_count: int) -> float:
    def create_use_and_close() -> list[Any]:
        with pool_class(8) as pool:
            return submit_burst(pool, task_count)

    return time_per_operation(1, create_use_and_close, list(range(task_count)))


def time_worker_lifetime(pool_class: Any, worker_count: int) -> float:
    def start_and_stop() -> int:
        lock = threading.Lock()

        def wait_for_lock() -> int:
            with lock:
                return threading.get_ident()

        with pool_class(worker_count) as pool:
            with lock:
                futures = [pool.submit(wait_for_lock) for _ in range(worker_count)]
            return len(set(get_results(futures)))

    return time_per_operation(worker_count, start_and_stop, worker_count)


def _measure_task_memory(pool_class: Any, task_count: int) -> float:
    with block_worker(pool_class(1)) as pool:
        tracemalloc.start()
        futures = [pool.submit(identity, 0) for _ in range(task_count)]
        byte_count = tracemalloc.get_traced_memory()[0] - sys.getsizeof(futures)
        tracemalloc.stop()
    check_equal(all(future.cancelled() for future in futures), True)
    return byte_count / task_count


def _measure_idle_cpu(task_count: int) -> float:
    with vp.ThreadPoolExecutor(WORKER_COUNT) as pool:
        check_equal(submit_burst(pool, task_count), list(range(task_count)))
        time.sleep(0.05)
        before = time.process_time() - time.thread_time()
        time.sleep(0.5)
        return max(0.0, (time.process_time() - time.thread_time() - before) * 1e6)


def _measure_timer_cpu(worker_count: int) -> float:
    run_times: list[float] = []
    with vp.ScheduledThreadPoolExecutor(worker_count) as pool:
        check_equal(pool.prestart_core_workers(), worker_count)
        pool.schedule_at_fixed_rate(0.1, 0.005, lambda: run_times.append(time.process_time()))
        while len(run_times) <= 40:
            time.sleep(0.1)
    return (run_times[40] - run_times[0]) / 40 * 1e6


def _sample_import(module: str, _: int) -> Samples:
    # A compiled copy and `-S`, because an editable installation preloads many modules.
    with tempfile.TemporaryDirectory() as directory:
        ignored = shutil.ignore_patterns("model", "specs")
        shutil.copytree(Path(vp.__file__).parent, Path(directory, "verified_pool"), ignore=ignored)
        subprocess.run([sys.executable, "-m", "compileall", "-q", directory], check=True)
        code = f"import os, time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        command, environment = [sys.executable, "-S", "-c", code], {**os.environ, "PYTHONPATH": directory}
        while True:
            yield float(subprocess.check_output(command, env=environment)) * 1000


def _create_overhead_rows() -> Iterator[Row]:
    for task_count in (1, 8, 100, 1000):
        name = f"Create a pool, run {task_count:,} task{'s' * (task_count > 1)}, close it"
        yield Row(name, task_count, compare_pool_classes(time_pool_lifetime), is_headline=task_count <= 8)
    for worker_count in (400, 4000):
        yield Row(
            f"Start and stop {worker_count:,} workers",
            worker_count,
            compare_pool_classes(time_worker_lifetime),
            is_headline=worker_count == 4000,
            growth_series="Start and stop workers",
            is_single_sample=IS_FREE_THREADED,  # there a thread takes milliseconds to start and exit
        )
    single_sample: Callable[..., Row] = partial(Row, is_single_sample=True)
    yield single_sample(
        "Memory per queued task", BURST_SIZE, compare_pool_classes(_measure_task_memory), "B", True
    )
    yield single_sample("Idle workers' CPU time in 0.5 s", 1000, {OURS: repeat_sample(_measure_idle_cpu)})
    for worker_count in (10, 1000):
        name = f"CPU time per run of a periodic task, {worker_count:,} workers"
        samplers = {OURS: repeat_sample(_measure_timer_cpu)}
        yield single_sample(name, worker_count, samplers, growth_series="CPU time per run of a periodic task")
    modules = {OURS: "verified_pool", STANDARD: "concurrent.futures.thread"}
    yield Row(
        "`import`", 1, {name: partial(_sample_import, module) for name, module in modules.items()}, "ms"
    )


def create_rows() -> Iterator[Row]:
    yield from _create_throughput_rows()
    yield from _create_waiting_rows()
    yield from _create_feature_rows()
    yield from _create_overhead_rows()
