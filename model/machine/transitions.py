"""The types and state updates in which the model's rules are written.

A *rule* is a generator of the transitions that a thread can make next, given the state and the rule's
arguments. A *step* is a rule with its arguments, and a *continuation* is the sequence of steps that a thread
has yet to execute. A transition is atomic, so what a thread has read may be stale by its next transition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import singledispatch
from typing import Any, NamedTuple, TypeVar

from verified_pool.specs import PoolState, Status

T = TypeVar("T")

Step = tuple[Any, ...]
Continuation = tuple[Step, ...]
ReturnValue = tuple[object, ...]
TaskIds = tuple[int, ...]


class Transition(NamedTuple):
    """One atomic action and the state after it."""

    action: str  # a label for traces; no behaviour depends on it
    state: PoolState
    continuation: Continuation  # replaces the step that was executed
    return_value: ReturnValue = ()  # appended to what the call returns
    is_optional: bool = False
    starts_worker: bool = False  # whether a new thread begins with the continuation `WORKER`


Transitions = Iterator[Transition]


class Choice:
    """A rule that has every transition of each of `rules`. `prove` analyses them one at a time."""

    def __init__(self, name: str, rules: tuple[Callable[[PoolState], Transitions], ...]) -> None:
        self.__name__, self.rules = name, rules

    def __call__(self, s: PoolState) -> Transitions:
        for rule in self.rules:
            yield from rule(s)


def fair_transition(
    action: str, state: PoolState, *steps: Step, return_value: ReturnValue = (), optional_if: object = False
) -> Transition:
    """Create a transition that a thread does not delay indefinitely, unless `optional_if` is true."""
    return Transition(action, state, steps, return_value, bool(optional_if))


def optional_transition(action: str, state: PoolState, *steps: Step) -> Transition:
    """Create a transition that may never happen, and that happens finitely often in any execution."""
    return Transition(action, state, steps, (), True)


def replace_at(values: tuple[T, ...], index: int, value: T) -> tuple[T, ...]:
    """Return a copy of `values` with `value` at `index`."""
    return values[:index] + (value,) + values[index + 1 :]  # noqa: RUF005 (`prove` overloads +)


@singledispatch  # `prove` registers a version that does not branch on each status
def is_pending(s: PoolState, task: int) -> bool:
    """Return whether `task` has neither started nor ended, so that any thread may still claim it."""
    return s.status[task] is Status.PENDING


def start_task(s: PoolState, task: int) -> PoolState:
    """Return the state in which `task` is running."""
    return s._replace(
        status=replace_at(s.status, task, Status.RUNNING), runs=replace_at(s.runs, task, s.runs[task] + 1)
    )


def complete_task(s: PoolState, task: int, status: Status) -> PoolState:
    """Return the state in which `task` has the final `status` and occupies no worker."""
    held = s.held.without_task(task) if task in s.held else s.held
    return s._replace(status=replace_at(s.status, task, status), held=held)


def assign_task(s: PoolState, task: int) -> PoolState:
    """Return the state in which a free worker has `task`. A task that has ended occupies no worker."""
    return s._replace(held=s.held.with_task(task)) if is_pending(s, task) else s


def is_queued(s: PoolState, task: int) -> bool:
    """Return whether `task` is in the queue or held back."""
    return task in s.queue or task in s.held_back


def dequeue_task(s: PoolState, task: int) -> PoolState:
    """Return the state in which `task`, which is in the queue or held back, no longer is."""
    if task in s.queue:
        return s._replace(queue=s.queue.without_task(task))
    return s._replace(held_back=s.held_back.without_task(task))


def return_constant(s: PoolState, value: object) -> Transitions:
    """Append `value` to what the call returns."""
    yield fair_transition("return", s, return_value=(value,))
