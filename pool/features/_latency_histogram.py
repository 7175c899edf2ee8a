"""Histograms of how long tasks wait and run.

A worker takes a pair of histograms from a free list for each record, so no two threads write to the
same one (timings_count_every_task), no lock is needed, and nothing is merged when a worker exits.
"""

from __future__ import annotations

from bisect import bisect_left
from itertools import accumulate
from math import inf
from typing import NamedTuple

# The buckets' upper bounds in seconds: 1, 2.5 and 5 times each power of ten from 100 µs, up to 100 s.
BOUNDS = (*(float(f"{step}e{power}") for power in range(-4, 2) for step in (1, 2.5, 5)), 100.0, inf)
_FIRST_BOUND = BOUNDS[0]


class Durations(NamedTuple):
    """A summary of durations, in seconds."""

    count: int  # type: ignore[assignment]
    """How many were measured."""
    total: float
    """Their sum."""
    maximum: float
    """The longest, or 0 if there were none."""
    histogram: tuple[tuple[float, int], ...]
    """Pairs of a bound and how many were at most that long. The last bound is infinity."""

    @property
    def mean(self) -> float:
        """The average, or 0 if there were none."""
        return self.total / self.count if self.count else 0.0


class Timings(NamedTuple):
    """The durations of the tasks that workers have finished since `start_timing`."""

    queue_wait: Durations
    """From being submitted, or from being due, to starting."""
    run_time: Durations
    """From starting to finishing, hooks included."""


class _Histogram:
    __slots__ = ("buckets", "max_seconds", "total")

    def __init__(self) -> None:
        self.buckets = [0] * len(BOUNDS)
        self.total = self.max_seconds = 0.0

    def add(self, seconds: float) -> None:
        if seconds > self.max_seconds:
            self.max_seconds = seconds
        self.total += seconds
        self.buckets[0 if seconds <= _FIRST_BOUND else bisect_left(BOUNDS, seconds)] += 1


def _summarize(histograms: list[_Histogram]) -> Durations:
    rows = [histogram.buckets.copy() for histogram in histograms]
    counts = list(accumulate(sum(row[index] for row in rows) for index in range(len(BOUNDS))))
    return Durations(
        count=counts[-1],
        total=sum((histogram.total for histogram in histograms), 0.0),
        maximum=max((histogram.max_seconds for histogram in histograms), default=0.0),
        histogram=tuple(zip(BOUNDS, counts, strict=True)),
    )


_Pairs = list[tuple[_Histogram, _Histogram]]  # of queue wait and run time


class LatencyRecorder:
    def __init__(self) -> None:
        # All pairs and the free ones. By core, so that a forked child starts empty, as its counters do.
        self.pairs_by_core: dict[object, tuple[_Pairs, _Pairs]] = {}

    def record(self, core: object, queue_wait: float | None, run_time: float) -> None:
        all_pairs, free_pairs = self.pairs_by_core.get(core) or self.pairs_by_core.setdefault(core, ([], []))
        try:
            pair = free_pairs.pop()
        except IndexError:
            pair = _Histogram(), _Histogram()
            all_pairs.append(pair)
        if queue_wait is not None:
            pair[0].add(queue_wait)
        pair[1].add(run_time)
        free_pairs.append(pair)

    def get_timings(self, core: object) -> Timings:
        pairs = self.pairs_by_core.get(core, ([], []))[0].copy()
        return Timings(_summarize([waits for waits, _ in pairs]), _summarize([runs for _, runs in pairs]))
