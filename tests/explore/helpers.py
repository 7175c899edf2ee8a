"""A scenario with a race, and helpers that call `explore`."""

import pytest
from verified_pool import ThreadPoolExecutor
from verified_pool.model import (
    FailingSchedule,
    every_schedule,
    explore,
)
from verified_pool.model.engine.primitives.scheduling_points import get_execution

every_small_schedule = every_schedule(preemptions=1, samples=5, seconds=None)


class Counter:
    def __init__(self):
        self.value = 0

    def increment(self):
        self.value += 1


def run_lost_update():
    counter = Counter()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(counter.increment)
        pool.submit(counter.increment)
    assert counter.value == 2


def find_failure(scenario, **options):
    with pytest.raises(FailingSchedule) as found:
        explore(scenario, seconds=None, **options)
    return found.value


class _Outcomes:
    """Survives the runs of a search, because `explore` does not restore the checker's own objects."""

    __module__ = "verified_pool.model.explorer"


OUTCOMES = _Outcomes()


def record_outcome(value):
    get_execution().call_unscheduled(OUTCOMES.values.add, value)


def collect_outcomes(scenario, **options):
    """Return every value that `scenario` returns in an exhaustive search."""
    OUTCOMES.values = set()
    assert explore(lambda: record_outcome(scenario()), seconds=None, samples=0, **options).exhaustive
    return OUTCOMES.values
