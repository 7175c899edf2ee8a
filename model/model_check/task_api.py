"""A model scenario with keys and with waits inside tasks, and the properties of those two mechanisms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from verified_pool.specs import PoolState, Property, Status, eventually, invariant

from ..calls import Call, Submit
from ..machine.submission import admit_with_key
from ..machine.transitions import Continuation
from ..properties.check_target import CheckTarget
from .scenario import ModelRace


@invariant
def model_keeps_key_order(s: PoolState) -> bool:
    """A task with a key runs only after every earlier task with that key has ended."""
    return all(
        s.status[earlier].has_ended
        for index, task in enumerate(s.key_order)
        if s.runs[task]
        for earlier in s.key_order[:index]
        if s.keys[earlier] == s.keys[task]
    )


@invariant
def model_helps_only_when_starved(before: PoolState, after: PoolState) -> bool:
    """A waiting worker runs a queued task only if every worker waits and none can be added."""
    if not any(after.runs[task] > before.runs[task] for task in before.queue):
        return True
    waiting_count = sum(task in before.waiting for task in before.held)
    return waiting_count == before.worker_count and (before.faults or waiting_count >= before.max_workers)


@invariant
def model_reports_only_true_deadlock(before: PoolState, after: PoolState) -> bool:
    """`DeadlockError` is raised only in a task that transitively depends on itself."""
    return all(_depends_on_itself(before, task) for task in set(after.deadlocked) - set(before.deadlocked))


def _depends_on_itself(s: PoolState, task: int) -> bool:
    edges = {*enumerate(s.dependencies), *enumerate(s.nested_tasks)}
    edges |= {(later, t) for later in s.held_back for t in s.key_order if s.keys[t] == s.keys[later]}
    unfinished, reached = s.having(Status.PENDING, Status.RUNNING), set[int | None]()
    for _ in unfinished:
        reached |= {end for start, end in edges if start in (task, *reached) and end in unfinished}
    return task in reached


@eventually
def model_has_no_starvation_deadlock(s: PoolState) -> bool:
    """Every wait of a task for another task of the same pool ends."""
    return not s.waiting


_PROPERTIES = (
    model_keeps_key_order,
    model_helps_only_when_starved,
    model_reports_only_true_deadlock,
    model_has_no_starvation_deadlock,
)


@dataclass(frozen=True)
class TaskApiModelRace(ModelRace):
    """Task `n` has the key `keys[n]`, and waits for the task `dependencies[n]`. Both may be shorter."""

    keys: tuple[int | None, ...] = ()
    dependencies: tuple[int, ...] = ()

    def create_initial_state(self) -> PoolState:
        initial, unset = super().create_initial_state(), (None,) * self.tasks
        return initial._replace(
            keys=self.keys + unset[len(self.keys) :], dependencies=self.dependencies, nested_tasks=unset
        )

    def get_continuation(self, call: Call) -> Continuation:
        if isinstance(call, Submit) and self.create_initial_state().keys[call.task] is not None:
            return ((admit_with_key, call.task, self.config.policy),)
        return super().get_continuation(call)

    def select_properties(self, target: CheckTarget) -> Sequence[Property]:
        return [*_PROPERTIES, *super().select_properties(target)]
