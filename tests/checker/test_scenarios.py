"""A shallow pass over `check`, for every build. The command itself goes to each scenario's own bounds."""

import threading
from fnmatch import fnmatchcase

import pytest
from verified_pool.model import engine
from verified_pool.model.calls import Cancel, Release, Shutdown, Signalled, Submit
from verified_pool.model.config import Config
from verified_pool.model.engine import Bounds, ScenarioError
from verified_pool.model.harness import refinement_monitor
from verified_pool.model.harness.refinement_monitor import RefinementMonitor
from verified_pool.model.harness.scenario_types import Race
from verified_pool.model.pool_adapter.instrumentation import validate_function_names
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios
from verified_pool.model.workloads.handshakes.reachability import list_reachable_objects
from verified_pool.model.workloads.handshakes.runner import HANDSHAKES, Payload, expect_result
from verified_pool.specs import Answer, invariant

RACES = {name: scenario for name, scenario in load_scenarios().items() if isinstance(scenario, Race)}


def search_races(pattern, preemptions):
    results = [
        race.search(CheckTarget(), deeper=min(0, preemptions - race.bounds.preemptions))
        for name, race in RACES.items()
        if fnmatchcase(name, pattern)
    ]
    assert results
    for result in results:
        assert result.counterexample is None, result.counterexample.format()
        assert result.incomplete_reason is None
    return results


def get_group_pattern(name):
    """The busy pool's pairs are too many for one test's timeout, so they are split by their first call."""
    group = name.partition("/")[0]
    return f"{name.partition('+')[0]}+*" if group == "busy" else f"{group}/*"


@pytest.mark.parametrize("pattern", sorted({*map(get_group_pattern, RACES)} - {"signal/*"}))
def test_races_hold_without_preemption(pattern):
    search_races(pattern, 0)


@pytest.mark.parametrize(
    "pattern", ["admit/against-*", "admit/worker-*", "future/c*", "signal/submit-to-*", "signal/cancel+*"]
)
def test_races_hold_with_a_preemption_or_a_signal(pattern):
    assert all(result.runs > 5 for result in search_races(pattern, 1))


@pytest.mark.parametrize(
    ("callers", "then", "is_symmetric"),
    [
        ([[Submit(0)], [Submit(1)]], [], True),
        ([[Shutdown()], [Shutdown()]], [], True),
        ([[Submit(0)], [Submit(1, "blocks")]], [], False),
        ([[Submit(0)], [Submit(1)]], [Cancel(1)], False),
        ([[Submit(0)], [Submit(1)]], [Signalled(Submit(2, calls=Release(0)))], False),
    ],
)
def test_callers_are_symmetric_only_if_indistinguishable(callers, then, is_symmetric):
    first, second = Race("test", Config(1), callers, then=then).list_symmetry_classes()
    assert (first == second) is is_symmetric


def test_symmetry_reduction_preserves_states_up_to_task_ids(monkeypatch):
    def collect_states():
        seen = set()

        @invariant
        def record_state(s):
            tasks = [(s.status[t], s.answers[t], t in s.queue, t in s.held) for t in range(2)]
            seen.add((s.worker_count, s.starting, s.idle_count, s.active_operation_count, *sorted(tasks)))
            return True

        race = Race("test", Config(1), [[Submit(0)], [Submit(1)]], bounds=Bounds(1))
        return seen, race.search(CheckTarget(properties=[record_state])).runs

    unreduced, unreduced_runs = collect_states()
    monkeypatch.setattr(CheckTarget, "is_symmetric_in_task_ids", True)
    reduced, reduced_runs = collect_states()
    assert reduced == unreduced and reduced_runs < unreduced_runs


def test_user_invariant_disables_symmetry_reduction():
    @invariant
    def task_0_is_submitted_first(s):
        return s.answers[0] is not Answer.NOT_ASKED or s.answers[1] is Answer.NOT_ASKED

    race = Race("test", Config(1), [[Submit(0)], [Submit(1)]], bounds=Bounds(0))
    assert (
        race.search(CheckTarget(properties=[task_0_is_submitted_first])).counterexample.name
        == "task_0_is_submitted_first"
    )


def test_transition_cache_key_includes_active_calls(monkeypatch):
    differences = set()

    def step_twice(self, state, thread, step=RefinementMonitor.on_write):
        alone = step(self, state, thread)
        if self.context.is_built:
            self.context.active_calls["another thread"] = (Shutdown(),)
            joined = step(self, state, thread)
            del self.context.active_calls["another thread"]
            differences.add(
                self.nodes[joined].state.active_operation_count
                - self.nodes[alone].state.active_operation_count
            )
        return alone

    monkeypatch.setattr(RefinementMonitor, "on_write", step_twice)
    assert (
        Race("test", Config(1), [[Submit(0)]], bounds=Bounds(0)).search(CheckTarget()).counterexample is None
    )
    assert differences == {1}


def test_some_race_has_two_workers_three_callers_and_three_tasks_at_two_preemptions():
    sizes = [
        (race.config.max_workers, len(race.callers), race.task_count, race.bounds.preemptions)
        for race in RACES.values()
    ]
    assert any(all(map(int.__ge__, size, (2, 3, 3, 2))) for size in sizes)


def test_ignored_attributes_hide_no_state(monkeypatch):
    def collect_states():
        seen = set()

        @invariant
        def record_state(s):
            seen.add(s)
            return True

        callers = [[Submit(1), Cancel(1)], [Release(0), Shutdown()]]
        race = Race("test", Config(1), callers, [Submit(0, "blocks")], bounds=Bounds(1))
        assert race.search(CheckTarget(properties=[record_state])).counterexample is None
        return seen

    states = collect_states()
    monkeypatch.setattr(refinement_monitor, "UNOBSERVED_ATTRIBUTES", ())
    assert collect_states() == states
    monkeypatch.setattr(refinement_monitor, "UNOBSERVED_ATTRIBUTES", {"handoff_slot", "_task_state"})
    assert collect_states() != states


def test_thread_retains_its_arguments_but_not_what_excepthook_references(monkeypatch):
    argument, unrelated = Payload(), Payload()
    monkeypatch.setattr(threading, "excepthook", lambda _: unrelated)
    monkeypatch.setattr(engine, "get_threads", list)
    objects = list_reachable_objects([threading.Thread(target=id, args=[argument])], [])
    assert [value for value in objects if type(value) is Payload] == [argument]


def test_fault_cannot_be_injected_into_function_that_pool_lacks():
    validate_function_names(["reconcile_state"])
    with pytest.raises(ScenarioError, match=r"injects into \['reconcile'\], which the pool does not define"):
        validate_function_names(["reconcile", "submit"])


def test_handshake_cannot_replace_another_of_its_name():
    original = HANDSHAKES["offer-twice"]

    def offer_twice(runner):
        return None

    with pytest.raises(ValueError, match="two handshake programs are called 'offer-twice'"):
        expect_result(None)(offer_twice)
    assert HANDSHAKES["offer-twice"] is original
