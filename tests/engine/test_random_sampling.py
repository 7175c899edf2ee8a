"""The sampler finds narrow races in long runs, and reproduces a failure from its change points."""

import pytest
from verified_pool.model.engine import (
    Bounds,
    Program,
    Sampler,
    Search,
    choose,
    join,
    spawn,
    wait_for_quiescence,
)

COUNTER = """
    class Counter:
        def __init__(self):
            self.value = self.first_flag = self.second_flag = 0

        def increment(self, scratch):
            scratch.fill()
            self.value += 1
            scratch.fill()

        def raise_flags(self):
            self.first_flag = 1
            self.second_flag = 1
            self.first_flag = 0

        def check_flags(self):
            if self.first_flag and not self.second_flag:
                assert not self.second_flag or not self.first_flag

    class Scratch:
        def fill(self):
            for index in range(100):
                self.value = index
"""


@pytest.fixture
def module(load_module):
    module = load_module(COUNTER)
    with Program([module]):
        yield module


def create_lost_update(module):
    def scenario():
        counter = module.Counter()
        join(*[spawn(name, lambda: counter.increment(module.Scratch())) for name in "AB"])
        assert counter.value == 2

    return scenario


def count_runs_to_failure(scenario, sampler, preemptions):
    result = Search(scenario, Bounds(preemptions), sampler=sampler).sample(500, preemptions)
    assert result.counterexample is not None
    return result.sampled


def test_preemptions_concentrate_on_conflicting_accesses(module):
    # One step in 400 exposes the race, so uniform change points would need about 4,000 runs in all.
    assert (
        sum(count_runs_to_failure(create_lost_update(module), Sampler(seed), 1) for seed in range(10)) < 150
    )


def test_race_that_needs_three_preemptions_is_found(module):
    def scenario():
        counter = module.Counter()
        join(spawn("writer", counter.raise_flags), spawn("reader", counter.check_flags))

    assert Search(scenario, Bounds(2)).exhaust().counterexample is None
    count_runs_to_failure(scenario, Sampler(0), 4)


def test_focus_reproduces_failure_in_few_runs(module):
    sampler = Sampler(0)
    count_runs_to_failure(create_lost_update(module), sampler, 1)
    sampler.start_scenario(focus=sampler.change_points)
    assert count_runs_to_failure(create_lost_update(module), sampler, 1) <= 6


def test_conflict_pairs_hold_only_shared_accesses(module):
    sampler = Sampler(0)
    count_runs_to_failure(create_lost_update(module), sampler, 1)
    lines = COUNTER.splitlines()
    sources = {lines[site.line - 1].strip() for pair in sampler.conflict_pairs for site in pair}
    assert sources == {"self.value += 1"}


def test_every_value_of_choose_is_drawn(module):
    values = set()
    Search(lambda: values.add(choose(4)), Bounds()).sample(50, 1)
    assert values == {0, 1, 2, 3}


def test_setup_before_first_choice_is_replayed_not_tracked(module):
    def scenario():
        module.Scratch().fill()
        wait_for_quiescence()
        counter = module.Counter()
        join(spawn("writer", counter.raise_flags), spawn("other", counter.raise_flags))

    search = Search(scenario, Bounds(1))
    first_run_steps = search.sample(1, 1).steps
    assert search.sample(1, 1).steps - first_run_steps <= first_run_steps - 100
