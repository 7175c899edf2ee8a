"""The model: an abstract machine of a pool, written from its specification and sharing no code with it.

Read `transitions` for the terms, then `submission`, `workers`, `reconciliation` and `termination`. The
machine omits how threads are woken, and allows more than any one implementation does. `check` searches its
rules, `prove` proves invariants and termination of them, and the real pool must refine them.
"""

from __future__ import annotations

from verified_pool.specs import PoolState

from .termination import assist_termination
from .transitions import Continuation, Transition, Transitions
from .workers import WORKER

__all__ = ["WORKER", "get_transitions"]


def get_transitions(s: PoolState, continuation: Continuation) -> Transitions:
    """Yield what a thread with `continuation` can do next, each with the thread's whole new continuation."""
    if continuation:
        rule, *arguments = continuation[0]
        for transition in rule(s, *arguments):
            yield _complete_transition(s, transition, continuation[1:])
    for transition in assist_termination(s):
        yield _complete_transition(s, transition, continuation)


def _complete_transition(s: PoolState, transition: Transition, remaining_steps: Continuation) -> Transition:
    action, state, steps, return_value, is_optional, starts_worker = transition
    state = s if state is s else state.update_history_variables()
    return Transition(action, state, steps + remaining_steps, return_value, is_optional, starts_worker)
