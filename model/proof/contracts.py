"""Prove the contracts of `specs.contracts` with CrossHair, each with its negative control.

CrossHair's own command accepts a claim that it merely failed to refute. Here only "confirmed over all paths"
counts.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from crosshair.core import deep_realize
from crosshair.core_and_libs import MessageType, analyze_function, run_checkables
from crosshair.libimpl.builtinslib import SymbolicBool, SymbolicInt
from crosshair.options import AnalysisKind, AnalysisOptionSet
from crosshair.tracers import NoTracing
from verified_pool import RunState
from verified_pool._introspection import ctl as _ctl
from verified_pool.specs.contracts import MAX_COUNT

from .result import ProofResult, ProofStatus

_without_tracing: Any = NoTracing
_SYMBOLIC_TYPES: dict[str, Any] = {"int": SymbolicInt, "bool": SymbolicBool}
_OPTIONS = AnalysisOptionSet(
    analysis_kind=[AnalysisKind.PEP316],
    per_condition_timeout=300,
    per_path_timeout=60,
    max_uninteresting_iterations=sys.maxsize,
)


def prove_contract(contract: Callable[..., bool]) -> ProofResult:
    """Confirm `contract` with `offset=0`, and refute it with `offset=1`."""
    result = _check_all_paths(contract, 0)
    if result.status is not ProofStatus.PROVED:
        return result
    if _check_all_paths(contract, 1).status is not ProofStatus.REFUTED:
        return ProofResult(ProofStatus.UNKNOWN, "its negative control, with offset=1, was not refuted")
    return ProofResult(ProofStatus.PROVED, inspect.getdoc(contract) or "")


def _check_all_paths(contract: Callable[..., bool], offset: int) -> ProofResult:
    annotations = {name: p.annotation for name, p in inspect.signature(contract).parameters.items()}
    types = {"state": "int", "count": "int"} | {
        n: t for n, t in annotations.items() if n not in ("offset", "ctl")
    }
    counterexamples: list[dict[str, object]] = []

    def check_path() -> bool:
        """post: _"""
        with _without_tracing():
            inputs = {name: _SYMBOLIC_TYPES[type_name](name) for name, type_name in types.items()}
        if not (0 <= inputs["state"] < len(RunState) and 0 <= inputs["count"] <= MAX_COUNT):
            return True
        arguments = {**inputs, "offset": offset, "ctl": _ctl.encode_ctl(inputs["state"], inputs["count"])}
        if contract(*[arguments[name] for name in annotations]):
            return True
        values = deep_realize(inputs)
        with _without_tracing():
            counterexamples.append(values)
        return False

    messages = run_checkables(analyze_function(check_path, _OPTIONS))
    states = {message.state for message in messages}
    if states == {MessageType.CONFIRMED}:
        return ProofResult(ProofStatus.PROVED)
    if states == {MessageType.POST_FAIL} and counterexamples:
        values = ", ".join(f"{name}={value}" for name, value in counterexamples[-1].items())
        return ProofResult(ProofStatus.REFUTED, f"false for {values}")
    return ProofResult(ProofStatus.UNKNOWN, f"not confirmed: {'; '.join(m.message for m in messages)}")
