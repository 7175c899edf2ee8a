"""Checks that each step of the real pool is a transition of the model.

The model's shared state can be read from the pool, but a thread's continuation cannot. So each thread has a
set of candidate continuations. A stuttering transition, such as a recheck, may have happened in any state
that enabled it. A write must match a transition of some candidate, and a call must return with some
candidate complete and the same return value.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from verified_pool.specs import PoolState
from verified_pool.specs.state import MODEL_VARIABLES, get_model_variables

from ..machine import WORKER, get_transitions
from ..machine.transitions import Continuation, ReturnValue, Transition

CandidateSet = frozenset[tuple[Continuation, ReturnValue]]
CandidateStack = tuple[CandidateSet, ...]  # for the thread itself, and then for each call in progress

_ENVIRONMENT_FIELDS = (
    "growth",
    "priorities",
    "has_delay_queue",
    "idle_count",
    "keep_alive_elapsed",
    "faults",
)


class ConformanceError(Exception):
    """The model has no such transition or return value. The message lists the ones that it has."""


def create_candidates(continuation: Continuation) -> CandidateSet:
    """Return the candidates of a thread that is at the start of `continuation`."""
    return frozenset([(continuation, ())])


CALLER: CandidateStack = (create_candidates(()),)
NEW_WORKER: CandidateStack = (create_candidates(WORKER),)


def project_state(s: PoolState, environment: PoolState) -> PoolState:
    """Return only the fields that the model's rules read, so that the caches below have more hits."""
    fields = {name: getattr(s, name) for name in (*MODEL_VARIABLES, "drained")}
    fields |= {name: getattr(environment, name) for name in _ENVIRONMENT_FIELDS}
    fields["answers"] = fields["runs"] = (0,) * len(s.status)
    return PoolState(**fields)


def _iterate_writes(s: PoolState, candidates: CandidateSet) -> Iterator[tuple[Transition, ReturnValue]]:
    for continuation, result in candidates:
        for transition in get_transitions(s, continuation):
            if get_model_variables(transition.state) != get_model_variables(s):
                yield transition, result + transition.return_value


@lru_cache(maxsize=1 << 16)
def compute_stutter_closure(s: PoolState, candidates: CandidateSet) -> CandidateSet:
    """Return `candidates` and every candidate that they can reach without changing `s`."""
    closure, worklist = set(candidates), list(candidates)
    while worklist:
        continuation, result = worklist.pop()
        for transition in get_transitions(s, continuation):
            candidate = transition.continuation, result + transition.return_value
            if get_model_variables(transition.state) == get_model_variables(s) and candidate not in closure:
                closure.add(candidate)
                worklist.append(candidate)
    return frozenset(closure)


@lru_cache(maxsize=1 << 16)
def match_transition(
    s: PoolState, candidates: CandidateSet, variables: tuple[object, ...]
) -> tuple[str, CandidateSet]:
    """Return the action that changes the model's variables to `variables`, and the candidates after it."""
    writes = list(_iterate_writes(s, candidates))
    matches = [(write, result) for write, result in writes if get_model_variables(write.state) == variables]
    if not matches:
        actions = ", ".join(sorted({write.action for write, _ in writes})) or "no change"
        raise ConformanceError(f"the model has no such transition here; it allows: {actions}")
    return min(write.action for write, _ in matches), frozenset(
        (w.continuation, result) for w, result in matches
    )


def check_return(s: PoolState, candidates: CandidateSet, result: ReturnValue) -> None:
    """Raise `ConformanceError` unless the call may return `result` in the state `s`."""
    expected = {value for continuation, value in candidates if not continuation}
    if not expected:
        actions = " or ".join(sorted({write.action for write, _ in _iterate_writes(s, candidates)}))
        raise ConformanceError(f"the model's call cannot return before it takes: {actions or 'a wake-up'}")
    if result not in expected:
        allowed = " or ".join(sorted(map(_format_result, expected)))
        raise ConformanceError(f"the call gave {_format_result(result)}, where the model gives {allowed}")


def _format_result(result: ReturnValue) -> str:
    return f"[{', '.join(str(getattr(value, 'name', value)) for value in result)}]"
