"""Every seeded bug is caught by the property that it names, and every property has caught one."""

import pytest
from checker.seeding import load_bugs
from verified_pool.model.cli.replay import replay_token
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.properties.loader import load_builtin_properties
from verified_pool.model.scenarios import load_scenarios
from verified_pool.specs import liveness, safety
from verified_pool.specs.properties import find_properties

BUGS = load_bugs()


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_bug_is_caught_and_token_replays_it(bug):
    target = CheckTarget(sources=bug.sources())
    found = load_scenarios()[bug.scenario].search(target).counterexample
    assert found is not None, f"{bug.scenario} misses it"
    assert found.name == bug.caught_by, found.format()
    replayed = replay_token(target, found.token)
    assert (replayed.name, replayed.token) == (found.name, found.token)
    assert [row[:3] for row in replayed.rows] == [row[:3] for row in found.rows]


def test_terminates_alone_catches_stranded_task():
    """With all properties, a safety property is violated first."""
    bug, selected = BUGS["stranded-task"], [p for p in load_builtin_properties() if p.name == "terminates"]
    found = load_scenarios()[bug.scenario].search(CheckTarget(properties=selected, sources=bug.sources()))
    assert found.counterexample.name == "terminates"


def test_every_property_catches_seeded_bug():
    required = [p for module in (safety, liveness) for p in find_properties(module)]
    names = {p.name for p in required} | {"refines_model"}
    assert names - {bug.caught_by for bug in BUGS.values()} == {"terminates"}
