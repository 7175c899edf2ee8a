"""A benchmark row, and how its implementations are sampled."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

OURS, STANDARD = "verified-pool", "standard"
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 3, 201
_MIN_SIZE_TO_COLLECT = 10_000  # a smaller sample would mostly measure the cold cache that this leaves

Samples = Generator[float, None, None]
Sampler = Callable[[int], Samples]
"""Given a row's `size`, sets an implementation up and yields the cost of one checked run at a time."""


@dataclass(frozen=True)
class Row:
    """One workload, and the implementations that are compared on it."""

    name: str
    size: int
    samplers: Mapping[str, Sampler]
    unit: str = "µs"
    is_headline: bool = False  # whether the table in the manual lists it
    growth_series: str | None = None  # shared by rows that differ only in `size`
    seconds: float = 0.4  # sampling continues for this long, beyond the minimum number of samples
    on_main_thread: bool = True
    is_single_sample: bool = False  # for a cost that is stable, or too slow to repeat


def check_equal(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.80}, got {actual!r:.80}")


def time_per_operation(
    operation_count: int, run: Callable[[], Any], expected: object, *, is_ordered: bool = True
) -> float:
    """Return the microseconds per operation of `run()`, whose result must equal `expected`."""
    start_time = time.perf_counter()
    result = run()
    elapsed = time.perf_counter() - start_time
    check_equal(result if is_ordered else sorted(result), expected)
    return elapsed / operation_count * 1e6


def repeat_sample(take_sample: Callable[[int], float]) -> Sampler:
    """Make a sampler of a function that does its own setup for each sample."""

    def sample(size: int) -> Samples:
        while True:
            yield take_sample(size)

    return sample


def measure_row(row: Row) -> dict[str, float]:
    """Return the median cost of each implementation."""
    if row.on_main_thread:
        return _sample_interleaved(row)
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(_sample_interleaved, row).result()


def _sample_interleaved(row: Row) -> dict[str, float]:
    with ExitStack() as stack:
        generators = {
            name: stack.enter_context(closing(start(row.size))) for name, start in row.samplers.items()
        }
        rounds = [_sample_each(generators, row.size)]
        if not row.is_single_sample:
            rounds.clear()  # the first round starts the threads
            deadline = time.monotonic() + row.seconds
            while len(rounds) < (MAX_SAMPLE_COUNT if time.monotonic() < deadline else MIN_SAMPLE_COUNT):
                rounds.append(_sample_each(generators, row.size))
    return {name: statistics.median(costs[name] for costs in rounds) for name in generators}


def _sample_each(generators: Mapping[str, Samples], size: int) -> dict[str, float]:
    costs = {}
    for name, samples in generators.items():
        _wait_for_idle_threads(0.01 if size >= _MIN_SIZE_TO_COLLECT else 0.0002)
        if size >= _MIN_SIZE_TO_COLLECT:
            gc.collect()
        costs[name] = next(samples)
    return costs


def _wait_for_idle_threads(idle_seconds: float) -> None:
    """Some pools' threads stay busy after their last result, which would slow the next implementation."""
    while True:
        before = time.process_time() - time.thread_time()
        time.sleep(idle_seconds)
        if time.process_time() - time.thread_time() - before < idle_seconds / 10:
            return
