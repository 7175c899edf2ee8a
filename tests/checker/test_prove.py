"""`prove` confirms the contracts and the model, refutes faulty variants, and accepts nothing less."""

import inspect

import pytest

pytest.importorskip("crosshair")

from verified_pool import Reason, RunState
from verified_pool.core import _ctl
from verified_pool.model.machine import reconciliation, submission, termination, transitions, workers
from verified_pool.model.machine.submission import Policy
from verified_pool.model.machine.transitions import fair_transition
from verified_pool.model.proof import runner
from verified_pool.model.proof.contracts import prove_contract
from verified_pool.model.proof.result import ProofStatus
from verified_pool.model.proof.runner import ModelProver
from verified_pool.model.proof.transition_system import list_calls
from verified_pool.specs import safety
from verified_pool.specs.contracts import CONTRACTS


def create_prover(*rules):
    """Return a prover for the calls that begin with one of `rules`, which is quicker than one for all."""
    return ModelProver(calls=[call for call in list_calls([Policy.ABORT]) if call[0][0] in rules])


def assert_refuted(result, *fragments):
    assert result.status is ProofStatus.REFUTED, result
    assert [fragment for fragment in fragments if fragment not in result.detail] == [], result


def test_every_function_of_ctl_has_contract():
    assert {name for name, _ in inspect.getmembers(_ctl, inspect.isfunction)} == set(CONTRACTS)


def test_contracts_are_proved(command):
    status, output = command("prove", "--only", "ctl/*")
    assert (status, output.count("  proved ")) == (0, len(CONTRACTS)), output


def test_fault_at_single_value_is_refuted(command, monkeypatch):
    name = next(name for name in CONTRACTS if "count" in name)
    get_count = getattr(_ctl, name)
    monkeypatch.setattr(_ctl, name, lambda ctl: get_count(ctl) + (ctl == 123_456_789))
    status, output = command("prove", "--only", f"ctl/{name}")
    assert status == 1
    assert "state=0, count=123456789" in output


def test_contract_whose_negative_control_holds_is_inconclusive():
    def contract(offset: "int", number: "int"):
        return number * 0 == 0

    assert prove_contract(contract) == (
        ProofStatus.UNKNOWN,
        "its negative control, with offset=1, was not refuted",
    )


def test_contract_that_raises_is_inconclusive():
    def contract(offset: "int", number: "int"):
        return number.misspelt

    assert prove_contract(contract).status is ProofStatus.UNKNOWN


def test_rule_that_no_call_reaches_is_inconclusive(monkeypatch):
    monkeypatch.setattr(runner, "list_calls", lambda: [((submission.set_core_timeout, True),)])
    status, detail = ModelProver().prove_invariant()
    assert status is ProofStatus.UNKNOWN
    assert detail.startswith("no call reaches the rules accept, admit, ")


def test_dropping_dequeued_task_refutes_no_lost_task(monkeypatch):
    monkeypatch.setattr(workers, "assign_task", lambda s, task: s)
    prover = create_prover(submission.set_core_timeout)
    assert_refuted(prover.prove_property(safety.no_lost_task), "rule take_task")
    assert prover.prove_property(safety.ends_once) == (
        ProofStatus.UNKNOWN,
        "it depends on model/invariant, which is not proved",
    )


def test_terminating_with_queued_task_refutes_terminated_means_empty(monkeypatch):
    monkeypatch.setattr(
        termination, "_can_tidy", lambda s: s.worker_count == 0 and s.run_state == RunState.SHUTDOWN
    )
    prover = create_prover(termination.assist_termination)
    assert_refuted(prover.prove_property(safety.terminated_means_empty), "'tidy'", "SHUTDOWN -> TIDYING")


def test_claiming_running_task_refutes_ends_once(monkeypatch):
    monkeypatch.setattr(reconciliation, "is_pending", lambda s, task: not s.status[task].has_ended)
    prover = create_prover(reconciliation.claim_task)
    assert_refuted(prover.prove_property(safety.ends_once), "'claim'", "RUNNING ->")


def test_extra_worker_for_starved_pool_refutes_worker_count_bound(monkeypatch):
    get_value = reconciliation.Limit.get_value
    monkeypatch.setattr(
        reconciliation.Limit, "get_value", lambda limit, s: get_value(limit, s) + s.waiting_workers
    )
    prover = create_prover(submission.set_core_timeout)
    assert_refuted(prover.prove_property(safety.worker_count_bound), "'reserve'")


def test_jdk_rollback_rule_refutes_invariant(monkeypatch):
    def add_worker(s, task, limit, on_started, on_refused, on_failed):
        reject = (
            (termination.try_terminate,),
            (submission.apply_policy, task, Policy.ABORT, Reason.SHUT_DOWN),
        )
        is_prestart = task is reconciliation.StartReason.PRESTART
        return reconciliation.add_worker(
            s, task, limit, on_started, on_refused if is_prestart else reject, on_failed
        )

    monkeypatch.setattr(submission, "add_worker", add_worker)
    assert_refuted(create_prover(submission.admit).prove_invariant(), "there is no worker", "'roll back'")


def test_not_releasing_key_after_claim_refutes_invariant(monkeypatch):
    monkeypatch.setattr(reconciliation, "get_release_steps", lambda s: ())
    assert_refuted(create_prover(reconciliation.claim_task).prove_invariant(), "can be released", "'claim'")


@pytest.mark.parametrize("rule", [workers.exit_after_shutdown, workers.poll_queue])
def test_worker_without_rule_refutes_progress(monkeypatch, rule):
    monkeypatch.setattr(workers.work, "rules", tuple(set(workers.work.rules) - {rule}))
    assert_refuted(
        create_prover(termination.advance_run_state).prove_termination(), "every thread may be blocked"
    )


def test_never_helping_refutes_progress(monkeypatch):
    monkeypatch.setattr(workers, "_can_help", lambda s, task: False)
    assert_refuted(
        create_prover(termination.advance_run_state).prove_termination(), "every thread may be blocked"
    )


def spin(s):
    yield fair_transition("spin", s, *workers.WORKER)


def requeue(s):
    for task in s.held:
        if transitions.is_pending(s, task):
            requeued = s._replace(held=s.held.without_task(task), queue=s.queue.with_task(task))
            yield fair_transition("requeue", requeued, *workers.WORKER)


@pytest.mark.parametrize("rule", [spin, requeue])
def test_livelock_refutes_ranking(monkeypatch, rule):
    monkeypatch.setattr(workers.work, "rules", (*workers.work.rules, rule))
    assert_refuted(
        create_prover(termination.advance_run_state).prove_termination(), "no rank decreases", rule.__name__
    )


def test_reduced_model_without_fault_is_proved():
    assert create_prover(termination.advance_run_state).prove_termination().status is ProofStatus.PROVED
