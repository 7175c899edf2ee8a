"""The model's keys and waits inside tasks satisfy their properties, and faulty variants do not."""

import pytest
from verified_pool.model.machine import dependencies, reconciliation, submission, termination, workers
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios

FAULTS = {
    "never-helps": (
        workers,
        "_can_help",
        lambda s, task: False,
        "help-nested",
        "model_has_no_starvation_deadlock",
    ),
    "helps-before-starvation": (
        workers,
        "_can_help",
        lambda s, task: dependencies.find_awaited_task(s, task) in s.queue,
        "help-two-waiters",
        "model_helps_only_when_starved",
    ),
    "does-not-help-key-holder": (
        workers,
        "find_awaited_task",
        lambda s, task: s.dependencies[task],
        "help-key-holder",
        "model_has_no_starvation_deadlock",
    ),
    "ignores-stack-edge": (
        workers,
        "is_in_wait_cycle",
        lambda s, task: dependencies.is_in_wait_cycle(s._replace(nested_tasks=(None,) * 3), task),
        "wait-cycle-through-stack",
        "model_has_no_starvation_deadlock",
    ),
    "misses-cycle": (
        workers,
        "is_in_wait_cycle",
        lambda s, task: False,
        "wait-cycle",
        "model_has_no_starvation_deadlock",
    ),
    "reports-starvation-as-deadlock": (
        workers,
        "is_in_wait_cycle",
        lambda s, task: s.waiting_workers == s.max_workers,
        "help-nested",
        "model_reports_only_true_deadlock",
    ),
    "admits-while-key-is-held": (
        submission,
        "is_releasable",
        lambda s, task: not s.held_back,
        "key-order",
        "model_keeps_key_order",
    ),
    "releases-out-of-order": (
        reconciliation,
        "is_releasable",
        lambda s, task: not s.queue and not s.held and task == s.held_back[-1],
        "key-order",
        "model_keeps_key_order",
    ),
    "cancel-keeps-key": (
        reconciliation,
        "get_release_steps",
        lambda s: (),
        "key-cancel",
        "accepted_task_ends",
    ),
    "terminates-with-held-back-task": (
        termination,
        "_can_tidy",
        lambda s: s.worker_count == 0 and not s.queue and s.run_state == termination.SHUTDOWN,
        "key-cancel",
        "terminated_means_empty",
    ),
}


def search(scenario):
    return load_scenarios()[f"model/{scenario}"].search(CheckTarget()).counterexample


@pytest.mark.parametrize(("module", "name", "fault", "scenario", "expected"), FAULTS.values(), ids=FAULTS)
def test_fault_violates_property(monkeypatch, module, name, fault, scenario, expected):
    assert search(scenario) is None
    monkeypatch.setattr(module, name, fault)
    assert search(scenario).name == expected
