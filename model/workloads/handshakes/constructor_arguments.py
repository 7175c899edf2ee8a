"""The defaults and the warning of the constructors, and arguments at the boundary of what is valid."""

from __future__ import annotations

import os
import re
import threading
import warnings
from enum import IntEnum
from functools import partial
from unittest import mock

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import Runner, expect_result


@expect_result([5, 12, 32], preemptions=0)
def _derive_max_workers_from_cpu_count(runner: Runner) -> object:
    def get_default_size(cpu_count: int | None) -> object:
        with mock.patch.multiple(
            os, create=True, cpu_count=lambda: cpu_count, process_cpu_count=lambda: cpu_count
        ):
            return runner.create_pool().max_workers

    return [get_default_size(cpu_count) for cpu_count in (None, 8, 64)]


@expect_result([["max_workers=4 is unreachable"], [], [], []], preemptions=0)
def _warn_of_unreachable_maximum(runner: Runner) -> object:
    def list_warnings(capacity: int | None, **options: object) -> list[str]:
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always", RuntimeWarning)
            runner.create_pool(4, queue=vp.LinkedBlockingQueue(capacity), **options)
        return [str(record.message).partition(":")[0] for record in records]

    return [
        list_warnings(None, core_workers=2),
        list_warnings(None, core_workers=2, growth=vp.Growth.QUEUE_FIRST),
        list_warnings(5, core_workers=2),
        list_warnings(None),
    ]


@expect_result((["io_0", "ThreadPoolExecutor-N_0", "ThreadPoolExecutor-N_0"], 3), preemptions=0)
def _name_threads_after_pool(runner: Runner) -> object:
    pools = [runner.create_pool(1, thread_name_prefix=prefix) for prefix in ("io", "", "")]
    names = [runner.call(pool.submit, threading.current_thread).result(0).name for pool in pools]
    return [re.sub(r"-\d+", "-N", name) for name in names], len(set(names))


@expect_result((2, 1), preemptions=0)
def _grow_and_shrink_fixed_pool(runner: Runner) -> object:
    """The second task starts a worker although one is idle, and a surplus worker has no keep-alive."""
    with vp.fixed_thread_pool(2) as pool:
        for _ in range(2):
            runner.call(pool.submit, int)
        full_size = pool.stats().pool_size
        runner.call(partial(pool.resize, core_workers=1))
        return full_size, pool.stats().pool_size


@expect_result([(3, 3), (3, 3)], preemptions=0)
def _resize_scheduled_pool(runner: Runner) -> object:
    pool, sizes = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor), []
    for core_workers in (3, None):
        pool.resize(core_workers=core_workers)
        sizes.append((pool.core_workers, pool.max_workers))
    return sizes


class _Priority(IntEnum):
    LOWEST = 2**53 + 1  # no float equals it


@expect_result(([0.5, 1.5], 2**53 + 1), preemptions=0)
def _accept_float_and_enum_priorities(runner: Runner) -> object:
    queue, pool = vp.PriorityBlockingQueue[float](), runner.create_pool(1, queue=vp.PriorityBlockingQueue())
    for item in (1.5, 0.5):
        queue.put(item)
    return queue.drain(), runner.call(pool.submit_prioritized, _Priority.LOWEST, int).priority


@expect_result((TypeError, 0), preemptions=0)
def _reuse_limiter_after_invalid_key(runner: Runner) -> object:
    limiter = vp.Limiter(max_concurrency=1)
    error_type = capture_error(partial(runner.create_pool(1).with_options, key=[], limiter=limiter))
    return error_type, runner.call(runner.create_pool(1).with_options(limiter=limiter).submit, int).result(0)
