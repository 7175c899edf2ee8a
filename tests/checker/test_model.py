"""The search of the model finds faults in the model: safety violations, deadlocks and cycles."""

import ast
import re
from pathlib import Path

import pytest
from verified_pool import Reason, specs
from verified_pool.model import machine
from verified_pool.model.calls import AwaitTermination, Shutdown, Submit
from verified_pool.model.config import Config
from verified_pool.model.machine import reconciliation, submission, termination, workers
from verified_pool.model.machine.transitions import fair_transition
from verified_pool.model.model_check import state_graph
from verified_pool.model.model_check.scenario import ModelRace
from verified_pool.model.pool_adapter.instrumentation import list_pool_files
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.properties.loader import import_submodules, load_builtin_properties
from verified_pool.model.scenarios import load_scenarios

RACE = ModelRace("test", Config(1), [[Submit(0)], [Submit(1)], [Shutdown()]])


def find_violated_property(race=RACE):
    counterexample = race.search(CheckTarget()).counterexample
    return counterexample and counterexample.name


def test_model_satisfies_properties():
    result = load_scenarios()["model/one-worker"].search(CheckTarget())
    assert (result.counterexample, result.incomplete_reason) == (None, None)
    assert result.states > 1000


def test_jdk_rollback_rule_strands_task(monkeypatch):
    start_worker = reconciliation.start_worker

    def start_worker_as_in_jdk(s, first_task, on_started, on_refused, on_failed):
        if isinstance(first_task, int):
            reject = (submission.apply_policy, first_task, submission.Policy.ABORT, Reason.SHUT_DOWN)
            on_refused = ((termination.try_terminate,), reject)
        return start_worker(s, first_task, on_started, on_refused, on_failed)

    monkeypatch.setattr(reconciliation, "start_worker", start_worker_as_in_jdk)
    counterexample = RACE.search(CheckTarget()).counterexample
    assert counterexample.name == "work_has_worker"
    assert {"reserve", "enqueue", "shutdown", "roll back"} <= {row.action for row in counterexample.rows}


def test_search_does_not_depend_on_transition_labels(monkeypatch):
    state_count = RACE.search(CheckTarget()).states
    get_transitions = state_graph.get_transitions
    monkeypatch.setattr(
        state_graph,
        "get_transitions",
        lambda *arguments: (transition._replace(action="") for transition in get_transitions(*arguments)),
    )
    result = RACE.search(CheckTarget())
    assert (result.counterexample, result.states) == (None, state_count)


def test_deadlock_is_found(monkeypatch):
    monkeypatch.setattr(workers.work, "rules", tuple(set(workers.work.rules) - {workers.exit_after_shutdown}))
    assert find_violated_property() == "no_idle_worker_after_shutdown"


def test_call_that_never_returns_is_found():
    assert find_violated_property(ModelRace("test", Config(1), [[AwaitTermination()]])) == "waiters_wake"


def test_cycle_of_reads_is_found(monkeypatch):
    def spin(s):
        yield fair_transition("spin", s, (workers.work,))

    monkeypatch.setattr(workers.work, "rules", (*workers.work.rules, spin))
    assert find_violated_property() == "reaches_quiescence"


def test_cycle_of_writes_is_found(monkeypatch):
    def requeue(s):
        for task in s.held:
            requeued = s._replace(held=s.held.without_task(task), queue=s.queue.with_task(task))
            yield fair_transition("requeue", requeued, (workers.work,))

    monkeypatch.setattr(workers.work, "rules", (requeue, workers.poll_queue))
    counterexample = ModelRace("test", Config(1), [[Submit(0)]]).search(CheckTarget()).counterexample
    assert counterexample.name == "reaches_quiescence"
    assert {row.action for row in counterexample.rows[-2:]} == {"requeue", "take"}


def test_model_imports_no_private_pool_module():
    for module in [machine, *import_submodules(machine)]:
        tree = ast.parse(Path(module.__file__).read_text("utf-8"))
        imported = {(node.level, node.module) for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        assert not [name for level, name in imported if level > 1 or "._" in name]


def test_each_property_has_description():
    assert [p.name for p in load_builtin_properties() if not p.description.endswith(".")] == []


@pytest.mark.parametrize("module", list_pool_files())
def test_each_property_cited_in_pool_exists(module):
    comments = " ".join(re.findall(r"#(.*)", list_pool_files()[module].read_text("utf-8")))
    cited = re.findall(r"(?<= )\(((?:[a-z]+(?:_[a-z]+)+|terminates)(?:, [a-z_]+)*)\)", comments)
    known = {name for module in import_submodules(specs) for name in vars(module)}
    assert {name for group in cited for name in group.split(", ")} - known == set()
