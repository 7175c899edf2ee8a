"""Check `recommend_size` against a sweep of pool sizes, on sleeping, hashing, pure-Python and mixed loads.

    python benchmarks/sizing.py [--seconds S]

For each size it prints the throughput, and the advice that a pool of that size gets. It then measures
the advised size too. The exit status is 1 if any advice loses a quarter of the throughput that the pool
had, or tells a pure-Python pool to grow under the GIL.
"""

from __future__ import annotations

import argparse
import hashlib
import sys
import threading
import time
from collections.abc import Callable
from functools import cache

from verified_pool import SizeAdvice, ThreadPoolExecutor, interrupted, usable_cores

HASHED_BLOCK = bytes(4 << 20)
SIZES = (1, 2, 4, 8, 32)
HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()


def sleep_task() -> None:
    time.sleep(0.01)


def hash_task() -> None:
    hashlib.sha256(HASHED_BLOCK)


def pure_python_task() -> None:
    for _ in range(100_000):
        pass


def mixed_task() -> None:
    pure_python_task()
    sleep_task()


@cache
def measure_throughput(load: Callable[[], None], workers: int, seconds: float) -> tuple[float, SizeAdvice]:
    """Return the calls of `load` per second with every worker busy, and the advice given meanwhile."""
    completed_calls: list[None] = []
    barrier = threading.Barrier(workers + 1)  # keeps the first workers from starving the submitter

    def run_until_interrupted() -> None:
        barrier.wait()
        while not interrupted():
            load()
            completed_calls.append(None)

    with ThreadPoolExecutor(workers) as pool:
        for _ in range(workers):
            pool.execute(run_until_interrupted)
        barrier.wait()
        start_time, initial_count = time.perf_counter(), len(completed_calls)
        advice = pool.recommend_size(seconds)
        rate = (len(completed_calls) - initial_count) / (time.perf_counter() - start_time)
        pool.shutdown_now()
    return rate, advice


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the sizing advice against a sweep.")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")
    seconds = parser.parse_args().seconds
    print(f"Python {sys.version.split()[0]}, GIL {'on' if HAS_GIL else 'off'}, {usable_cores()} cores\n")
    print("| Load | Workers | Calls/s | Advice | Limit | Calls/s as advised |\n|---|--:|--:|--:|---|--:|")
    is_all_correct = True
    for load in (sleep_task, hash_task, pure_python_task, mixed_task):
        for workers in SIZES:
            rate, advice = measure_throughput(load, workers, seconds)
            advised_rate, _ = measure_throughput(load, advice.workers, seconds)
            grows_without_benefit = HAS_GIL and load is pure_python_task and advice.workers > workers
            is_wrong = grows_without_benefit or advised_rate < 0.75 * rate
            is_all_correct &= not is_wrong
            row = (
                load.__name__.removesuffix("_task"),
                workers,
                f"{rate:.0f}",
                advice.workers,
                advice.limit,
                f"{advised_rate:.0f}",
            )
            print("|", " | ".join(map(str, row)), "| wrong" if is_wrong else "|", flush=True)
    return 0 if is_all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
