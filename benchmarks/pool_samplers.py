"""The two ways to time a pool: tasks through running workers, and calls on a backlog of queued tasks."""

from __future__ import annotations

import concurrent.futures as cf
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import verified_pool as vp
from measurement import OURS, STANDARD, Sampler, Samples, check_equal, repeat_sample, time_per_operation

WORKER_COUNT = 4
POOL_CLASSES: dict[str, Any] = {OURS: vp.ThreadPoolExecutor, STANDARD: cf.ThreadPoolExecutor}

PoolFactory = Callable[[], AbstractContextManager[Any]]
Workload = Callable[[Any, int], list[Any]]
"""Runs that many tasks on the pool, and returns their results: 0, 1, 2 and so on."""
BacklogOperation = Callable[[Any, list[Any]], object]
"""Called with a pool and its queued futures. Returns whether it had the expected effect."""

create_pool: PoolFactory = partial(vp.ThreadPoolExecutor, WORKER_COUNT)
_create_single_worker_pool: PoolFactory = partial(vp.ThreadPoolExecutor, 1)
create_standard_pool: PoolFactory = partial(cf.ThreadPoolExecutor, WORKER_COUNT)


def identity(value: int) -> int:
    return value


def get_results(futures: Any) -> list[Any]:
    return [future.result() for future in futures]


def submit_burst(pool: Any, task_count: int, task: Callable[[int], int] = identity) -> list[Any]:
    return [future.result() for future in [pool.submit(task, index) for index in range(task_count)]]


def wait_for_length(values: Any, length: int) -> Any:
    while len(values) < length:
        time.sleep(0.0001)
    return values


def sample_workload(
    workload: Workload, factory: PoolFactory = create_pool, is_ordered: bool = True
) -> Sampler:
    """Time `workload` repeatedly on one pool."""

    def sample(task_count: int) -> Samples:
        expected = list(range(task_count))
        with factory() as pool:
            while True:
                run = partial(workload, pool, task_count)
                yield time_per_operation(task_count, run, expected, is_ordered=is_ordered)

    return sample


def compare_workload(
    workload: Workload,
    standard_workload: Workload | None = None,
    *,
    factory: PoolFactory = create_pool,
    standard_factory: PoolFactory = create_standard_pool,
    is_ordered: bool = True,
) -> dict[str, Sampler]:
    """Time `workload` on our pool, and `standard_workload`, by default the same, on the standard pool."""
    return {
        OURS: sample_workload(workload, factory, is_ordered),
        STANDARD: sample_workload(standard_workload or workload, standard_factory, is_ordered),
    }


@contextmanager
def block_worker(pool: Any) -> Iterator[Any]:
    """Occupy the only worker of `pool`, so that tasks stay queued. Shuts the pool down on exit."""
    started, released = threading.Event(), threading.Event()

    def block() -> None:
        started.set()
        released.wait()

    with pool:
        pool.submit(block)
        started.wait()
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            released.set()


def sample_backlog(
    operation: BacklogOperation,
    factory: PoolFactory = _create_single_worker_pool,
    enqueue: Callable[[Any, int], Any] = lambda pool, index: pool.submit(identity, index),
) -> Sampler:
    """Time `operation`, per queued task, on a new single-worker pool for each sample."""

    def take_sample(task_count: int) -> float:
        with block_worker(factory()) as pool:
            futures = [enqueue(pool, index) for index in range(task_count)]
            return time_per_operation(task_count, lambda: bool(operation(pool, futures)), True)

    return repeat_sample(take_sample)


def compare_backlog(
    operation: BacklogOperation, standard_operation: BacklogOperation | None = None
) -> dict[str, Sampler]:
    return {
        OURS: sample_backlog(operation),
        STANDARD: sample_backlog(standard_operation or operation, partial(cf.ThreadPoolExecutor, 1)),
    }


def compare_pool_classes(take_sample: Callable[[Any, int], float]) -> dict[str, Sampler]:
    """Call `take_sample(pool_class, size)` for each sample."""
    return {
        name: repeat_sample(partial(take_sample, pool_class)) for name, pool_class in POOL_CLASSES.items()
    }


def run_threads(thread_count: int, target: Callable[[], Any]) -> list[Any]:
    """Call `target` on that many new threads, and return the results."""
    results: list[Any] = []
    threads = [threading.Thread(target=lambda: results.append(target())) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    check_equal(len(results), thread_count)
    return results
