"""The reverser takes one run for each new race, and reports what a replay confirms."""

import threading

import pytest
from verified_pool.model.engine import (
    Bounds,
    Deadlock,
    Monitor,
    Program,
    RaceReverser,
    Search,
    join,
    replay,
    spawn,
    wait_for_quiescence,
)
from verified_pool.model.engine.runtime import execution

SOURCE = """
    class Counter:
        def __init__(self):
            self.value = 0
            self.is_set = self.has_waiter = False

        def increment(self, scratch):
            scratch.fill()
            self.value += 1
            scratch.fill()

        def store(self):
            self.value = 1

        def wait(self, parker):
            if not self.is_set:
                self.has_waiter = True
                parker.acquire()

        def set(self, parker):
            self.is_set = True
            if self.has_waiter:
                parker.release()

    class Scratch:
        def fill(self):
            for index in range(100):
                self.value = index
"""


@pytest.fixture
def module(load_module):
    module = load_module(SOURCE)
    with Program([module]):
        yield module


def create_two_stores(module, *, is_concurrent=True):
    def scenario():
        counter = module.Counter()
        for name in "AB":
            spawn(name, lambda: (module.Scratch().fill(), counter.store()))
            if not is_concurrent:
                wait_for_quiescence()

    return scenario


@pytest.mark.parametrize("seed", range(5))
def test_one_step_in_hundreds_is_found_in_three_runs(module, seed):
    def scenario():
        counter = module.Counter()
        join(*[spawn(name, lambda: counter.increment(module.Scratch())) for name in "AB"])
        assert counter.value == 2

    result = Search(scenario, Bounds(1)).reverse_races(RaceReverser(seed), 0)
    assert result.runs <= 3
    assert type(replay(scenario, result.counterexample.choices, Bounds(1)).error) is AssertionError


@pytest.mark.parametrize("seed", range(5))
def test_two_recorded_runs_have_both_orders_and_find_lost_wakeup(module, seed):
    def scenario():
        counter, parker = module.Counter(), threading.Lock()
        parker.acquire()
        spawn("waiter", lambda: counter.wait(parker))
        spawn("setter", lambda: counter.set(parker))

    search, reverser = Search(scenario, Bounds(1)), RaceReverser(seed)
    for _ in range(2):
        result = search.reverse_races(reverser, 0)
    assert type(result.counterexample.error) is Deadlock


def test_known_race_is_reversed_again_only_within_repeat_limit(module):
    reverser = RaceReverser(0)
    searches = [(Search(create_two_stores(module), Bounds(1)), limit) for limit in (0, 0, 1)]
    assert [search.reverse_races(reverser, limit).runs for search, limit in searches] == [2, 1, 2]


def test_accesses_with_quiescent_state_between_them_are_no_race(module):
    search = Search(create_two_stores(module, is_concurrent=False), Bounds(1))
    assert search.reverse_races(RaceReverser(0), 5).runs == 1


def test_steps_after_reversal_are_tracked_only_for_monitor(module, monkeypatch):
    monkeypatch.setattr(execution, "CACHE_SAMPLE_MASK", 0)  # tracking ends at the first sampled state

    class PassiveMonitor(Monitor):
        pass

    def count_steps(monitor):
        return Search(create_two_stores(module), Bounds(1), monitor).reverse_races(RaceReverser(0), 0).steps

    assert count_steps(None) <= count_steps(PassiveMonitor()) - 90
