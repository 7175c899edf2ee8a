"""Workloads that several groups of rows share, with their hand-written equivalents for the standard pool."""

from __future__ import annotations

import asyncio
import concurrent.futures as cf
import contextvars
import queue
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import verified_pool as vp
from measurement import Sampler
from pool_samplers import (
    WORKER_COUNT,
    Workload,
    compare_workload,
    get_results,
    identity,
    submit_burst,
    wait_for_length,
)

WINDOW_SIZE = 64


class HookedPool(vp.ThreadPoolExecutor):
    def before_execute(self, thread: threading.Thread, task: vp.Future[Any]) -> None:
        pass

    def after_execute(self, task: vp.Future[Any], error: BaseException | None) -> None:
        pass


class BoundedStandardPool(cf.ThreadPoolExecutor):
    """The usual semaphore recipe for a bounded queue."""

    def __init__(self, capacity: int) -> None:
        super().__init__(WORKER_COUNT)
        self.semaphore = threading.Semaphore(WORKER_COUNT + capacity)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> cf.Future[Any]:
        self.semaphore.acquire()
        future = super().submit(fn, *args, **kwargs)
        future.add_done_callback(lambda _: self.semaphore.release())
        return future


def create_timed_pool() -> vp.ThreadPoolExecutor:
    pool = vp.ThreadPoolExecutor(WORKER_COUNT)
    pool.start_timing()
    return pool


def create_queue_pool(create_queue: Callable[[], Any], **options: Any) -> vp.ThreadPoolExecutor:
    return vp.ThreadPoolExecutor(WORKER_COUNT, queue=create_queue(), **options)


def map_tasks(pool: Any, task_count: int, **options: Any) -> list[Any]:
    return list(pool.map(identity, range(task_count), **options))


def imap_tasks(pool: Any, task_count: int, **options: Any) -> list[Any]:
    return list(pool.imap(identity, range(task_count), **options))


def execute_tasks(pool: Any, task_count: int, method_name: str = "execute") -> list[Any]:
    results: list[int] = []
    execute, append = getattr(pool, method_name), results.append
    for index in range(task_count):
        execute(append, index)
    return wait_for_length(results, task_count)  # type: ignore[no-any-return]


def submit_one_at_a_time(pool: Any, task_count: int) -> list[Any]:
    return [pool.submit(identity, index).result() for index in range(task_count)]


def submit_with_priorities(pool: Any, task_count: int) -> list[Any]:
    return get_results([pool.submit_prioritized(index % 10, identity, index) for index in range(task_count)])


def submit_with_copied_context(pool: Any, task_count: int) -> list[Any]:
    copy_context = contextvars.copy_context
    return get_results([pool.submit(copy_context().run, identity, index) for index in range(task_count)])


def wait_for_all(pool: Any, task_count: int, return_when: str = cf.ALL_COMPLETED) -> list[Any]:
    return get_results(
        cf.wait([pool.submit(identity, index) for index in range(task_count)], None, return_when).done
    )


def iterate_as_completed(pool: Any, task_count: int) -> list[Any]:
    return get_results(cf.as_completed([pool.submit(identity, index) for index in range(task_count)]))


def add_done_callbacks(pool: Any, task_count: int) -> list[Any]:
    done_futures: list[Any] = []
    for index in range(task_count):
        pool.submit(identity, index).add_done_callback(done_futures.append)
    return get_results(wait_for_length(done_futures, task_count))


def refill_window(pool: Any, task_count: int) -> list[Any]:
    """Keep 64 tasks in flight with `wait(FIRST_COMPLETED)`. One task finishes for each wait."""
    permits: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wait_for_permit(index: int) -> int:
        permits.get()
        return index

    results: list[int] = []
    pending: set[Any] = set()
    while len(results) < task_count:
        while len(pending) < WINDOW_SIZE and (index := len(results) + len(pending)) < task_count:
            pending.add(pool.submit(wait_for_permit, index))
        permits.put(None)
        done, pending = cf.wait(pending, return_when=cf.FIRST_COMPLETED)
        results += get_results(done)
    return results


def await_tasks(get_submit: Callable[[Any], Callable[..., Awaitable[int]]]) -> Workload:
    async def gather(pool: Any, task_count: int) -> list[Any]:
        submit = get_submit(pool)
        return await asyncio.gather(*[submit(identity, index) for index in range(task_count)])

    return lambda pool, task_count: asyncio.run(gather(pool, task_count))


await_submit_async = await_tasks(lambda pool: pool.submit_async)
await_run_in_executor = await_tasks(lambda pool: partial(asyncio.get_running_loop().run_in_executor, pool))


def compare_block_policy(capacity: int) -> dict[str, Sampler]:
    create_queue = partial(vp.ArrayBlockingQueue, capacity)
    return compare_workload(
        submit_burst,
        factory=partial(create_queue_pool, create_queue, rejection_policy=vp.BlockPolicy()),
        standard_factory=partial(BoundedStandardPool, capacity),
    )


def cancel_each(pool: Any, futures: list[Any]) -> bool:
    return all(future.cancel() for future in futures)


def submit_and_cancel(pool: Any, futures: list[Any]) -> bool:
    return all(pool.submit(identity, 0).cancel() for _ in futures)


def cancel_by_shutdown(pool: Any, futures: list[Any]) -> bool:
    pool.shutdown(wait=False, cancel_futures=True)
    return bool(futures[0].cancelled() and futures[-1].cancelled())


def poll_with_wait(pool: Any, futures: list[Any]) -> bool:
    """Poll five times, since a program that passes `timeout=0` does so in a loop."""
    return all(len(cf.wait(futures, timeout=0).not_done) == len(futures) for _ in range(5))
