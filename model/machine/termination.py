"""Rules for pool termination. Every change of run state is in `RUN_STATE_TRANSITIONS`."""

from __future__ import annotations

from verified_pool import RunState
from verified_pool.specs import PoolState

from .transitions import (
    Choice,
    Continuation,
    Transitions,
    dequeue_task,
    fair_transition,
    is_pending,
    is_queued,
    optional_transition,
)

RUNNING, SHUTDOWN, STOP, TIDYING, TERMINATED = RunState

RUN_STATE_TRANSITIONS = {
    (RUNNING, SHUTDOWN): "shutdown",
    (RUNNING, STOP): "shutdown_now",
    (SHUTDOWN, STOP): "shutdown_now",
    (SHUTDOWN, TIDYING): "tidy",
    (STOP, TIDYING): "tidy",
    (TIDYING, TERMINATED): "terminate",
}
_CONDITIONS = {TIDYING: "no worker, queue empty", TERMINATED: "terminated() has returned"}


def format_lifecycle_diagram() -> str:
    """Return the run states and their transitions as a Mermaid diagram."""
    arrows = [
        f"    {old.name} --> {new.name}: {_CONDITIONS.get(new, action + '()')}"
        for (old, new), action in RUN_STATE_TRANSITIONS.items()
    ]
    return "\n".join(["stateDiagram-v2", f"    [*] --> {RUNNING.name}", *arrows])


def _find_action(s: PoolState, target: RunState) -> str | None:
    """Return the label of the transition from `s.run_state` to `target`, or None if there is none."""
    for (old, new), action in RUN_STATE_TRANSITIONS.items():
        if new == target and old == s.run_state:
            return action
    return None


def advance_run_state(s: PoolState, target: RunState, continuation: Continuation = ()) -> Transitions:
    """Advance the run state to `target` unless it is already there or later, then run `continuation`."""
    if action := _find_action(s, target):
        yield fair_transition(action, s._replace(run_state=target), *continuation)
    else:
        yield fair_transition("read run state", s, *continuation)


def try_terminate(s: PoolState) -> Transitions:
    """Enter TIDYING if the pool is shut down and has no worker and no queued task."""
    if _can_tidy(s) and s.queued_count == 0:
        yield from (transition._replace(is_optional=False) for transition in _tidy(s))
    else:
        yield fair_transition("find work remaining", s)


def _can_tidy(s: PoolState) -> bool:
    # A task that was enqueued after the queue drained is removed again by its own submitter.
    return s.worker_count == 0 and s.drained and _find_action(s, TIDYING) is not None


def _tidy(s: PoolState) -> Transitions:
    if _can_tidy(s):
        tidying = s._replace(run_state=TIDYING)
        yield optional_transition("tidy", tidying, (call_terminated,))


def call_terminated(s: PoolState) -> Transitions:
    """Run the `terminated` hook, between TIDYING and TERMINATED."""
    called = s._replace(terminated_calls=s.terminated_calls + 1)
    yield fair_transition("call terminated()", called, (advance_run_state, TERMINATED))


def await_termination(s: PoolState, has_timeout: bool) -> Transitions:
    """Wait for TERMINATED. The timeout may also expire afterwards, while the call joins the threads."""
    if s.run_state == TERMINATED:
        yield fair_transition("observe termination", s, return_value=(True,))
    if has_timeout:
        yield fair_transition("time out", s, return_value=(False,))


def remove_ended_task(s: PoolState, task: int) -> Transitions:
    """Free the queue slot of `task` if it has ended. That may allow the pool to terminate."""
    if is_queued(s, task) and not is_pending(s, task):
        yield fair_transition("remove", dequeue_task(s, task), (try_terminate,))
    else:
        yield fair_transition("find task removed", s)


def _remove_any_ended_task(s: PoolState) -> Transitions:
    for task in s.queue:
        if not is_pending(s, task):
            yield from (transition._replace(is_optional=True) for transition in remove_ended_task(s, task))


assist_termination = Choice("assist_termination", (_tidy, _remove_any_ended_task))
"""The transitions that any thread may make at any time, in place of the thread that is responsible."""
