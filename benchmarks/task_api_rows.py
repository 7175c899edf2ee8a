"""Rows for task groups, keys, timeouts and nested waits, against hand-written code on the standard pool."""

from __future__ import annotations

import concurrent.futures as cf
import heapq
import itertools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp
from measurement import OURS, Row, Sampler, check_equal, repeat_sample, time_per_operation
from pool_samplers import WORKER_COUNT, compare_workload, get_results, identity, submit_burst

_KEY_COUNT = 100


class _StandardTaskGroup:
    """Waits for its tasks, including those that they submit, and cancels the rest on the first failure."""

    def __init__(self, pool: cf.Executor) -> None:
        self.pool = pool
        self.condition = threading.Condition()
        self.unfinished: set[cf.Future[Any]] = set()
        self.errors: list[BaseException] = []

    def submit(self, fn: Callable[..., Any], *args: Any) -> cf.Future[Any]:
        with self.condition:
            future = self.pool.submit(fn, *args)
            self.unfinished.add(future)
        future.add_done_callback(self._on_done)
        return future

    def _on_done(self, future: cf.Future[Any]) -> None:
        with self.condition:
            self.unfinished.discard(future)
            if not future.cancelled() and (error := future.exception()) is not None:
                self.errors.append(error)
                for other in list(self.unfinished):
                    other.cancel()
            if not self.unfinished:
                self.condition.notify_all()

    def __enter__(self) -> _StandardTaskGroup:
        return self

    def __exit__(self, *_: object) -> None:
        with self.condition:
            self.condition.wait_for(lambda: not self.unfinished)
        if self.errors:
            raise self.errors[0]


class _KeyedStandardPool(cf.ThreadPoolExecutor):
    """Runs tasks with equal keys one at a time, in order, without blocking a worker."""

    def __init__(self) -> None:
        super().__init__(WORKER_COUNT)
        self.lock = threading.Lock()
        self.backlogs: dict[Hashable, deque[Any]] = {}

    def submit_with_key(self, key: Hashable, fn: Callable[..., Any], *args: Any) -> cf.Future[Any]:
        future: cf.Future[Any] = cf.Future()
        with self.lock:
            if key in self.backlogs:
                self.backlogs[key].append((future, fn, args))
                return future
            self.backlogs[key] = deque()
        self.submit(self._run, key, future, fn, args)
        return future

    def _run(self, key: Hashable, future: cf.Future[Any], fn: Callable[..., Any], args: Any) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(fn(*args))
            except BaseException as error:
                future.set_exception(error)
        with self.lock:
            if not self.backlogs[key]:
                del self.backlogs[key]
                return
            successor = self.backlogs[key].popleft()
        self.submit(self._run, key, *successor)


class _TimedStandardPool(cf.ThreadPoolExecutor):
    """Fails the future of a task that runs too long. One watchdog thread serves all tasks."""

    def __init__(self) -> None:
        super().__init__(WORKER_COUNT)
        self.condition, self.sequence = threading.Condition(), itertools.count()
        self.deadlines: list[tuple[float, int, cf.Future[Any]]] = []
        self.is_closed = False
        threading.Thread(target=self._expire_tasks).start()

    def submit_with_timeout(self, timeout: float, fn: Callable[..., Any], *args: Any) -> cf.Future[Any]:
        future: cf.Future[Any] = cf.Future()
        self.submit(self._run, timeout, future, fn, args)
        return future

    def _run(self, timeout: float, future: cf.Future[Any], fn: Callable[..., Any], args: Any) -> None:
        if not future.set_running_or_notify_cancel():
            return
        with self.condition:
            if not self.deadlines:
                self.condition.notify()
            while self.deadlines and self.deadlines[0][2].done():
                heapq.heappop(self.deadlines)
            heapq.heappush(self.deadlines, (time.monotonic() + timeout, next(self.sequence), future))
        with suppress(cf.InvalidStateError):
            try:
                future.set_result(fn(*args))
            except BaseException as error:
                future.set_exception(error)

    def _expire_tasks(self) -> None:
        with self.condition:
            while not self.is_closed:
                delay = self.deadlines[0][0] - time.monotonic() if self.deadlines else None
                if delay is None or delay > 0:
                    self.condition.wait(delay)
                else:
                    with suppress(cf.InvalidStateError):
                        heapq.heappop(self.deadlines)[2].set_exception(TimeoutError())

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        with self.condition:
            self.is_closed = True
            self.condition.notify()


def _submit_to_group(create_group: Callable[[Any], Any], pool: Any, task_count: int) -> list[Any]:
    with create_group(pool) as group:
        futures = [group.submit(identity, index) for index in range(task_count)]
    return get_results(futures)


def _submit_with_keys(pool: Any, task_count: int) -> list[Any]:
    return get_results([pool.with_options(key=i % _KEY_COUNT).submit(identity, i) for i in range(task_count)])


def submit_with_options(**options: Any) -> Callable[[Any, int], list[Any]]:
    return lambda pool, task_count: submit_burst(pool.with_options(**options), task_count)


COMPARISONS: dict[str, dict[str, Sampler]] = {
    "Task group": compare_workload(
        partial(_submit_to_group, lambda pool: pool.create_task_group()),
        partial(_submit_to_group, _StandardTaskGroup),
    ),
    "`key`": compare_workload(
        _submit_with_keys,
        lambda pool, count: get_results(
            [pool.submit_with_key(i % _KEY_COUNT, identity, i) for i in range(count)]
        ),
        standard_factory=_KeyedStandardPool,
    ),
    "`run_timeout`": compare_workload(
        submit_with_options(run_timeout=60),
        lambda pool, count: get_results([pool.submit_with_timeout(60, identity, i) for i in range(count)]),
        standard_factory=_TimedStandardPool,
    ),
}


def _time_recursive_tasks(uses_wait: bool, worker_count: int, leaf_count: int) -> float:
    def count_leaves(count: int) -> int:
        if count == 1:
            time.sleep(0.004)
            return 1
        children = [pool.submit(count_leaves, count // 2) for _ in range(2)]
        return sum(get_results(cf.wait(children).done if uses_wait else children))

    with vp.ThreadPoolExecutor(worker_count) as pool:
        return time_per_operation(
            leaf_count, lambda: pool.submit(count_leaves, leaf_count).result(), leaf_count
        )


def _measure_peak_blocks(uses_keys: bool, task_count: int) -> float:
    """The most memory blocks that are live, beyond those at the start, while tasks pass a bounded queue."""
    run_counter, peak_block_count = itertools.count(), 0
    queue: vp.ArrayBlockingQueue[Any] = vp.ArrayBlockingQueue(1000)
    with vp.ThreadPoolExecutor(WORKER_COUNT, queue=queue, rejection_policy=vp.BlockPolicy()) as pool:
        initial_block_count = sys.getallocatedblocks()
        with pool.create_task_group() as group:
            for index in range(task_count):
                executor: Any = pool.with_options(key=index) if uses_keys else group
                executor.submit(next, run_counter)
                if index % (task_count // 50 + 1) == 0:  # a reading walks the whole heap
                    peak_block_count = max(peak_block_count, sys.getallocatedblocks() - initial_block_count)
    check_equal(next(run_counter), task_count)
    return peak_block_count


def create_rows() -> Iterator[Row]:
    for name, samplers in COMPARISONS.items():
        yield Row(f"{name}, against hand-written code", 10_000, samplers, is_headline=True)
    for call, uses_wait in (("`wait`", True), ("`result`", False)):
        samplers = {
            OURS: repeat_sample(partial(_time_recursive_tasks, uses_wait, 8)),
            "1 worker": repeat_sample(partial(_time_recursive_tasks, uses_wait, 1)),
        }
        yield Row(
            f"Recursive sleeping tasks that call {call}, 8 workers against 1", 64, samplers, is_headline=True
        )
    for subject, uses_keys in (("tasks of one group", False), ("distinct keys", True)):
        for task_count in (10_000, 1_000_000):
            yield Row(
                f"Peak memory, {task_count:,} {subject}",
                task_count,
                {OURS: repeat_sample(partial(_measure_peak_blocks, uses_keys))},
                "blocks",
                growth_series=f"Peak memory, {subject}",
                is_single_sample=True,
            )
