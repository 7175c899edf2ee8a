"""The inductive invariant of the model, for any sizes and any number of threads and tasks.

Threads appear only through ghost *counters*: each counts the pending steps of some kind in the continuations
of all threads. A transition subtracts the step that it executes and adds its successors. The invariant is
checked, so an error here makes a proof fail and cannot make a false claim pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from verified_pool.specs import Answer, Status

from ..machine import reconciliation, submission, termination, workers
from ..machine.termination import RUNNING, SHUTDOWN, STOP, TERMINATED, TIDYING
from ..machine.transitions import Step
from .abstract_state import COLLECTION_FIELDS, TASKS, SymbolicTasks, Task, get_variable
from .symbolic import TRUE, Formula, Term, to_formula, z3
from .transition_system import Placeholder, Shape, is_releasable, iterate_leaves

Clause = tuple[str, Formula]  # what it says, and its formula

_WAIT_RULES = {workers.await_dependency, workers.help_after_failed_start}
_RUN_RULES = {workers.run_task, workers.finish_task, *_WAIT_RULES}
_RECHECK_RULES = {submission.recheck, submission.undo_enqueue}
_QUERY_RULES = {submission.return_is_cancelled, submission.return_is_running, submission.await_result}


@cache
def _find_task_rules(shape: Shape) -> frozenset[Any]:
    """Return the rules, in `shape` and in the steps nested in it, that have the task as an argument."""
    nested = [_find_task_rules(item) for item in shape if type(item) is tuple]
    return frozenset(shape[:1] if Placeholder.TASK in shape else ()).union(*nested)


def _is_on_worker(shape: Shape) -> bool:
    """Return whether `shape` is, or ends with, a worker's loop. Each worker has exactly one such step."""
    return shape[0] is workers.retire or workers.work in iterate_leaves(shape)


def _is_running(shape: Shape) -> bool:
    return bool(_find_task_rules(shape) & _RUN_RULES)


def is_waiting(shape: Shape) -> bool:
    """Return whether `shape` is a step of a task's wait for its dependency."""
    return bool(_find_task_rules(shape) & _WAIT_RULES)


def classify_submission_step(shape: Shape) -> str | None:
    """Return the counter of the phase of a `submit` call that `shape` belongs to, or None."""
    rules = _find_task_rules(shape)
    if not any(rule.__module__ == submission.__name__ for rule in rules - _QUERY_RULES):
        return None
    if shape[0] in _RECHECK_RULES:
        return "rechecking"
    if shape[0] is submission.raise_rejection:
        return "raising"
    return "returning" if rules <= {submission.accept, *_RECHECK_RULES} else "placing"


SUBMISSION_PHASES = ("placing", "rechecking", "returning", "raising")

GLOBAL_COUNTERS: dict[str, Callable[[Shape], bool]] = {
    "start_steps": lambda shape: shape[0] is reconciliation.start_worker,
    "release_steps": lambda shape: shape[0] is workers.release_slot,
    "idle_workers": lambda shape: _is_on_worker(shape) and not _is_running(shape),
    "busy_workers": lambda shape: _is_on_worker(shape) and _is_running(shape) and not is_waiting(shape),
    "blocked_workers": lambda shape: _is_on_worker(shape) and is_waiting(shape),
    "hook_steps": lambda shape: shape[0] is termination.call_terminated,
    "terminate_steps": lambda shape: shape[:2] == (termination.advance_run_state, TERMINATED),
}
"""Each counts the steps that satisfy a predicate."""

TASK_COUNTERS: dict[str, Callable[[Shape], bool]] = {
    **{
        phase: lambda shape, phase=phase: classify_submission_step(shape) == phase
        for phase in SUBMISSION_PHASES
    },
    "running_on_worker": lambda shape: _is_running(shape) and _is_on_worker(shape),
    "running_inline": lambda shape: _is_running(shape) and not _is_on_worker(shape),
    "wait_steps": is_waiting,
    "removal_steps": lambda shape: shape[0] is termination.remove_ended_task,
}
"""Each counts, for each task, the steps that satisfy a predicate and have that task as their argument."""


class _Variables:
    """Attribute access to the variables of the pool or of one task, as `Term`s, which accept enums."""

    def __init__(self, get: Callable[[str], Formula]) -> None:
        self._get = get

    def __getattr__(self, name: str) -> Any:
        return Term(self._get(name))


pool = _Variables(get_variable)  # a collection stands for its length


def get_task_variables(task: Task) -> Any:
    """Return the variables of `task` as attributes. A collection stands for the task's multiplicity in it."""
    return _Variables(task.get_variable)


def imply(premise: object, conclusion: object) -> Any:
    """Return the `Term` for: if `premise`, then `conclusion`."""
    return Term(z3.Implies(to_formula(premise), to_formula(conclusion)))


def _iterate_pool_clauses() -> Iterator[tuple[str, Any]]:
    s, is_shut_down = pool, pool.run_state > RUNNING
    yield "the run state is valid", (RUNNING <= s.run_state) & (s.run_state <= TERMINATED)
    are_sizes_ordered = (s.min_core_workers <= s.core_workers) & (s.core_workers <= s.max_workers)
    yield "the sizes are consistent", (s.min_core_workers >= 0) & are_sizes_ordered & (s.max_workers >= 1)
    yield "core timeout lowers min_core_workers", imply(s.core_timeout, s.min_core_workers == 0)
    yield "each reserved slot has a thread that starts it", s.starting == s.start_steps
    yield "each exiting worker releases its slot", s.leaving == s.release_steps
    working_count = s.busy_workers + s.blocked_workers
    yield (
        "each other slot has a worker",
        s.worker_count == s.starting + s.leaving + s.idle_workers + working_count,
    )
    yield "each held task is assigned or running", s.held == s.assigned_count + working_count
    yield "each assigned task has a worker", s.assigned_count <= s.idle_workers
    yield "waiting_workers counts the waiting workers", s.waiting_workers == s.blocked_workers
    yield (
        "from TIDYING on there is no worker",
        imply(s.run_state >= TIDYING, (s.worker_count == 0) & s.drained),
    )
    yield "only a shut-down pool is drained", imply(s.drained, is_shut_down)
    yield "an empty shut-down pool is drained", imply(is_shut_down & (s.queue + s.held_back == 0), s.drained)
    yield "one thread finishes TIDYING", s.hook_steps + s.terminate_steps == (s.run_state == TIDYING)
    yield "the hook runs once", s.terminated_calls == s.terminate_steps + (s.run_state == TERMINATED)
    keeps_core = s.faults | (s.leaving == 0) | (s.worker_count - s.leaving >= s.min_core_workers)
    yield "exiting workers leave the core size", is_shut_down | keeps_core
    for name in COLLECTION_FIELDS:
        yield f"only a member is removed from {name}", SymbolicTasks.create(name).build_axiom()


def _iterate_task_clauses(task: Task) -> Iterator[tuple[str, Any]]:
    t = get_task_variables(task)
    is_pending, is_running = t.status == Status.PENDING, t.status == Status.RUNNING
    location_count = t.queue + t.held_back + t.held
    submission_steps = t.placing + t.rechecking + t.returning + t.raising
    yield "a task is in at most one location", location_count <= 1
    yield "a task that has started has run once", t.runs == (is_running | (t.status == Status.DONE))
    yield "a task that has started is not queued", imply(t.runs > 0, t.queue + t.held_back == 0)
    yield "a running task has one thread", t.running_on_worker + t.running_inline == is_running
    yield (
        "a task that is not pending is held while a worker runs it",
        is_pending | (t.held == t.running_on_worker),
    )
    yield "a waiting task has one wait", t.waiting == t.wait_steps
    yield "no call is interrupted", t.answers != Answer.INTERRUPTED
    yield "a call in progress has one step", submission_steps == (t.answers == Answer.ASKING)
    is_unplaced = (t.answers == Answer.NOT_ASKED) | (t.placing > 0)
    yield "a task is nowhere before it is placed", imply(is_unplaced, (location_count == 0) & (t.runs == 0))
    is_placed = (t.answers == Answer.RETURNED) | (t.rechecking + t.returning > 0)
    yield "a placed, pending task is queued or held", imply(is_placed & is_pending, location_count == 1)
    yield "a call raises after its task has ended", imply(t.raising > 0, t.status > Status.DONE)
    yield (
        "the task of a call that raised is rejected",
        imply(t.answers == Answer.RAISED, t.status == Status.REJECTED),
    )
    is_late = pool.drained & (t.queue + t.held_back > 0)
    yield "a task queued after the queue drained is rechecked", imply(is_late, t.rechecking > 0)
    yield "only a claimed task is removed", imply((t.removal_steps > 0) & is_pending, t.held > 0)


def build_clauses() -> list[Clause]:
    """Return the invariant, apart from the duties."""
    clauses = [
        *_iterate_pool_clauses(),
        *[clause for task in TASKS for clause in _iterate_task_clauses(task)],
    ]
    return [(description, to_formula(clause)) for description, clause in clauses]


def build_step_assertion(step: Step) -> Formula:
    """Return what holds while `step` is pending. It is stable, because `min_core_workers` never rises."""
    return to_formula(step[1] >= pool.min_core_workers) if step[0] is workers.retire else TRUE


class Duty(NamedTuple):
    """While `condition` holds of a task, some pending step must lead to the end of that condition.

    The steps that do are inferred. With `implies`, they are among those of the duty with that description.
    """

    description: str
    condition: Callable[[Task], Any]
    implies: str | None = None


_DRAIN_QUEUE = "in STOP, a thread will remove each task from the queue"

DUTIES = (
    Duty(
        "if a task is queued and there is no worker, a thread will start one or end the task",
        lambda task: (
            (get_task_variables(task).queue > 0) & (pool.worker_count == 0) & (pool.run_state < STOP)
        ),
    ),
    Duty(_DRAIN_QUEUE, lambda task: (get_task_variables(task).queue > 0) & (pool.run_state == STOP)),
    Duty(
        "in STOP, a thread will remove each held-back task",
        lambda task: (get_task_variables(task).held_back > 0) & (pool.run_state == STOP),
        implies=_DRAIN_QUEUE,  # the task may be released to the queue first
    ),
    Duty(
        "if a held-back task can be released, a thread will release it",
        lambda task: (get_task_variables(task).held_back > 0) & is_releasable(task),
    ),
    Duty(
        "if the pool can terminate, a thread will try to terminate it",
        lambda task: (
            ((pool.run_state == SHUTDOWN) | (pool.run_state == STOP))
            & (pool.queue + pool.held_back + pool.worker_count == 0)
        ),
    ),
)
