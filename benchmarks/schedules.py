"""Executions per second of one small pool scenario: the checker's engine against frontrun.

    frontrun python benchmarks/schedules.py [SECONDS]

Two callers submit to a pool of one worker while a third shuts it down. frontrun does not control the threads
that checked code starts, nor raw locks, so for both tools the worker's thread is a stub that never runs.
The tools take turns, each in a process of its own.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from typing import Any

from verified_pool import RejectedExecutionError, ThreadPoolExecutor
from verified_pool.model.engine import Bounds, Search, join, spawn
from verified_pool.model.pool_adapter.instrumentation import instrument

ROUNDS = 3


class Stub:
    def __init__(self, target: object) -> None:
        pass

    def start(self) -> None:
        pass

    run = start


def create_pool() -> ThreadPoolExecutor:
    factory: Any = Stub
    return ThreadPoolExecutor(1, thread_factory=factory, daemon=True)


def submit(pool: ThreadPoolExecutor) -> None:
    with suppress(RejectedExecutionError):
        pool.submit(int)


def shut_down(pool: ThreadPoolExecutor) -> None:
    pool.shutdown(wait=False)


CALLERS = [submit, submit, shut_down]


def check_invariant(pool: ThreadPoolExecutor) -> bool:
    return pool.is_shutdown() and pool.stats().pool_size <= 1


def scenario() -> None:
    pool = create_pool()
    join(*[spawn(f"caller-{index}", partial(caller, pool)) for index, caller in enumerate(CALLERS)])
    assert check_invariant(pool)


def run_frontrun(seconds: float) -> int:
    import frontrun  # only in its own process

    result = frontrun.explore(
        create_pool,
        CALLERS,
        check_invariant,
        total_timeout=seconds,
        trace_packages=["verified_pool", "verified_pool.*"],
    )
    assert result.property_holds is not False
    return int(result.num_explored)


def run_engine(seconds: float, *, is_sampled: bool) -> int:
    with instrument():
        search = Search(scenario, Bounds(2))
        result = search.sample(10**9, 2, seconds=seconds) if is_sampled else search.exhaust(seconds=seconds)
    assert result.counterexample is None
    return result.runs


def measure(tool: Callable[[float], int], seconds: float) -> float:
    tool(0.5)  # to warm up
    start_time = time.process_time()
    return tool(seconds) / (time.process_time() - start_time)


def main(seconds: float) -> None:
    tools: dict[str, Callable[[float], int]] = {
        "frontrun": run_frontrun,
        "ours, searching (a run stops at a known state)": partial(run_engine, is_sampled=False),
        "ours, sampling (every run goes to its end)": partial(run_engine, is_sampled=True),
    }
    rates: dict[str, list[float]] = {name: [] for name in tools}
    for _ in range(ROUNDS):
        for name, tool in tools.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                rates[name].append(process.submit(measure, tool, seconds).result())
    baseline = statistics.median(rates["frontrun"])
    print(f"Executions per second of processor time: the median and range of {ROUNDS} rounds")
    for name, found in rates.items():
        rate = statistics.median(found)
        print(f"{name:48} {rate:8.1f}  ({min(found):.1f} to {max(found):.1f})  {rate / baseline:6.1f}x")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 3)
