"""The proofs that `prove` attempts, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from verified_pool.specs import Property, PropertyKind, liveness, safety
from verified_pool.specs.contracts import CONTRACTS

from .. import machine
from ..machine.transitions import Continuation
from ..properties.loader import import_submodules
from .contracts import prove_contract
from .induction import Induction
from .invariant import Clause
from .predicates import translate_property
from .result import ProofResult, ProofStatus
from .symbolic import UnsupportedError
from .termination import RankingSearch, find_deadlock
from .transition_system import extract_transition_system, list_calls

PROVED_PROPERTIES = (
    safety.no_lost_task,
    safety.ends_once,
    safety.terminated_means_empty,
    safety.terminated_once,
    safety.rejected_task_never_runs,
    safety.state_only_advances,
    safety.worker_count_bound,
    safety.keeps_core,
    safety.queue_keeps_capacity,
)


def _list_rule_names() -> set[str]:
    """Return the name of each public rule in `machine`."""
    return {
        name
        for module in import_submodules(machine)
        for name, function in inspect.getmembers(module, inspect.isgeneratorfunction)
        if not name.startswith("_") and function.__module__ == module.__name__
    }


class ModelProver:
    """Proves claims about threads that begin with `calls`, by default all. It caches its analysis."""

    def __init__(
        self, user_properties: Sequence[Property] = (), calls: list[Continuation] | None = None
    ) -> None:
        self._user_properties, self._calls = user_properties, calls

    @cached_property
    def _induction(self) -> Induction:
        return Induction(extract_transition_system(self._calls or list_calls()))

    @cached_property
    def _invariant_result(self) -> ProofResult:
        induction = self._induction
        if counterexample := induction.find_invariant_counterexample():
            return ProofResult(
                ProofStatus.REFUTED, f'"{counterexample.clause}" fails at {counterexample.text}'
            )
        # The negative control: with a contradictory invariant, or a missing call, some rule would never run.
        solver = induction.create_solver()
        enabled = [
            source
            for source, guard, _ in induction.transitions
            if source.step and solver.is_satisfiable(guard)
        ]
        unreached = _list_rule_names() - {transition.rule_name for transition in enabled}
        if unreached and self._calls is None:
            return ProofResult(
                ProofStatus.UNKNOWN, f"no call reaches the rules {', '.join(sorted(unreached))}"
            )
        clause_count, step_count = len(dict(induction.clauses)), len(induction.system.transitions)
        summary = f"{len(enabled)} transitions of {step_count} steps preserve its {clause_count} clauses."
        return ProofResult(ProofStatus.PROVED, summary)

    def prove_invariant(self) -> ProofResult:
        """Prove the inductive invariant on which the other proofs depend."""
        return self._invariant_result

    def _conclude(self, p: Property) -> ProofResult:
        if self._invariant_result.status is ProofStatus.PROVED:
            return ProofResult(ProofStatus.PROVED, p.description)
        return ProofResult(ProofStatus.UNKNOWN, "it depends on model/invariant, which is not proved")

    def prove_property(self, p: Property) -> ProofResult:
        """Prove that the built-in invariant `p` follows from the inductive invariant."""
        clauses = [(p.name, formula) for formula in translate_property(p, use_defaults=True)]
        induction = self._induction
        if counterexample := induction.find_initial_counterexample(clauses) or induction.find_counterexample(
            clauses, []
        ):
            return ProofResult(ProofStatus.REFUTED, f"fails at {counterexample.text}")
        return self._conclude(p)

    def prove_termination(self) -> ProofResult:
        """Prove `terminates`."""
        if failure := find_deadlock(self._induction) or RankingSearch(self._induction).find_unranked_cycle():
            return ProofResult(ProofStatus.REFUTED, failure)
        return self._conclude(liveness.terminates)

    @cached_property
    def _user_failures(self) -> dict[str, ProofResult]:
        """The user's invariants outside the largest inductive set, in which each relies on the others."""
        failures: dict[str, ProofResult] = {}
        candidates: dict[Property, list[Clause]] = {}
        for p in self._user_properties:
            try:
                clauses = [(p.name, formula) for formula in translate_property(p)]
            except UnsupportedError as error:
                failures[p.name] = ProofResult(ProofStatus.UNKNOWN, f"could not prove it: {error}")
                continue
            # `check` also applies a transition property to the initial state, as both of its arguments.
            if counterexample := self._induction.find_initial_counterexample(clauses):
                failures[p.name] = ProofResult(ProofStatus.REFUTED, f"false of {counterexample.text}")
            else:
                candidates[p] = clauses
        while candidates := {p: clauses for p, clauses in candidates.items() if p.name not in failures}:
            premises = [
                f for p, clauses in candidates.items() if not p.is_transition_property for _, f in clauses
            ]
            goals = [clause for clauses in candidates.values() for clause in clauses]
            if (counterexample := self._induction.find_counterexample(goals, premises)) is None:
                break
            failures[counterexample.clause] = ProofResult(
                ProofStatus.UNKNOWN,
                f"could not prove it: it fails at {counterexample.text}. If that state is unreachable, "
                "add an invariant that excludes it; `check` searches the reachable states",
            )
        return failures

    def prove_user_invariant(self, p: Property) -> ProofResult:
        """Prove one of `user_properties`, assuming those of the others that can be proved with it."""
        return self._user_failures.get(p.name) or self._conclude(p)


def _attempt_proof(prove: Callable[[], ProofResult]) -> ProofResult:
    try:
        return prove()
    except UnsupportedError as error:
        return ProofResult(ProofStatus.UNKNOWN, f"could not prove it: {error}")


def list_proofs(user_properties: Sequence[Property] = ()) -> dict[str, Callable[[], ProofResult]]:
    """Return a function for each proof, by name. Of `user_properties`, only the invariants have one."""
    invariants = [p for p in user_properties if p.kind is PropertyKind.ALWAYS]
    prover = ModelProver(invariants)
    proofs: dict[str, Callable[[], ProofResult]] = {
        **{f"ctl/{name}": partial(prove_contract, contract) for name, contract in CONTRACTS.items()},
        "model/invariant": prover.prove_invariant,
        **{f"model/{p.name}": partial(prover.prove_property, p) for p in PROVED_PROPERTIES},
        "model/terminates": prover.prove_termination,
        **{f"spec/{p.name}": partial(prover.prove_user_invariant, p) for p in invariants},
    }
    return {name: partial(_attempt_proof, prove) for name, prove in proofs.items()}
