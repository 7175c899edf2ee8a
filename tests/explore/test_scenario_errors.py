"""Invalid arguments and nondeterministic scenarios."""

import os
import random

import pytest
from explore.helpers import Counter, collect_outcomes, find_failure
from verified_pool.model import (
    ScenarioError,
    explore,
)


def test_nondeterministic_branch_is_error():
    def scenario():
        if os.urandom(1)[0] % 2:
            Counter().increment()

    with pytest.raises(ScenarioError, match=r"test_scenario_errors.py:\d+.*not deterministic"):
        explore(scenario, samples=0)


def test_random_is_seeded_in_each_run_and_restored():
    state = random.getstate()
    assert len(collect_outcomes(lambda: random.random())) == 1
    assert random.getstate() == state


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        (5, {}, "must be callable, not 5"),
        (coroutine, {}, "would not run its body"),
        (find_failure, {}, "takes no arguments"),
        (int, {"preemptions": -1}, "preemptions must be at least 0, not -1"),
        (int, {"seconds": float("nan")}, "seconds must be more than zero, not nan"),
        (int, {"seed": "x"}, "seed must be an integer, not 'x'"),
        (int, {"include": ["no_such_module"]}, "'no_such_module', which cannot be imported"),
        (int, {"include": ["itertools"]}, "'itertools', which is not written in Python"),
        (int, {"premptions": 1}, "no option 'premptions'; the options are preemptions"),
    ],
)
def test_invalid_argument_error_names_value_and_rule(scenario, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explore(scenario, **options)
