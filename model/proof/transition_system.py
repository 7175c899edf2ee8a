"""The model's rules as formulas, for every step that a thread can reach.

A step's *shape* is the step with placeholders for its task and its numbers. The shapes of the public calls
come from the registry of calls. Executing a shape's rule on every path gives its transitions, and their
continuations give more shapes, until there is no new one. So no list of rules or steps is maintained.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import Enum
from itertools import count, product
from typing import Any, NamedTuple

from verified_pool.specs import PoolState, Status

from ..calls import list_modelled_calls
from ..machine import WORKER, dependencies, reconciliation, submission, termination
from ..machine.submission import Policy
from ..machine.transitions import Choice, Continuation, Step, Transition, is_pending
from .abstract_state import (
    BOOLEAN_FIELDS,
    CAPACITY,
    CARDINALITIES,
    COLLECTION_FIELDS,
    INTEGER_FIELDS,
    IS_BOUNDED,
    MAP_FIELDS,
    TASKS,
    UNMODELLED,
    DeferredValue,
    SymbolicState,
    SymbolicTasks,
    Task,
    WriteOnlyValue,
    build_axioms,
    create_symbolic_fields,
    get_variable,
    patch_builtins,
    select_task,
)
from .symbolic import (
    Formula,
    Path,
    Solver,
    Term,
    UnsupportedError,
    add_formulas,
    disjoin,
    explore_paths,
    to_formula,
    z3,
)

Shape = tuple[Any, ...]
Updates = list[tuple[Formula, Formula]]  # each variable that changes, and its new value

# The environment may change these between any two transitions, so no invariant mentions them.
ENVIRONMENT_VARIABLES = (z3.Int("idle_count"), z3.Bool("keep_alive_elapsed"))
_WRITE_ONLY_FIELDS = ("rejection_reasons", "key_order", "nested_tasks")


class Placeholder(Enum):
    """What a shape has in place of an argument."""

    TASK = "task"
    TASKS = "tasks"
    NUMBER = "number"


def is_releasable(task: Task) -> Formula:
    """Return the unknown value of `dependencies.is_releasable`. It changes only when some task ends."""
    return z3.Bool(f"is_releasable({task})")


def _register_symbolic_queries() -> None:
    def register(query: Any, answer: Callable[[Any, Task], object]) -> None:
        query.register(SymbolicState, answer)

    register(is_pending, lambda s, task: bool(s.status.values[task.position] == Status.PENDING))
    register(dependencies.is_releasable, lambda s, task: Term(is_releasable(task)))
    register(dependencies.find_awaited_task, lambda s, task: select_task(dependencies))
    register(dependencies.has_dependency, lambda s, task: Term(z3.Bool(f"has_dependency({task})")))
    register(dependencies.has_dependency_ended, lambda s, task: Term(z3.Bool(f"dependency_ended({task})")))
    register(dependencies.is_in_wait_cycle, lambda s, task: Term(z3.Bool(f"is_in_wait_cycle({task})")))


_register_symbolic_queries()


def _is_task_sequence(value: object) -> bool:
    return isinstance(value, SymbolicTasks) or (
        type(value) is tuple and value != () and type(value[0]) is Task
    )


def get_shape(value: Any) -> Any:
    """Return a step or a continuation with placeholders for its tasks and numbers."""
    if _is_task_sequence(value):
        return Placeholder.TASKS
    if type(value) is tuple:
        return tuple(map(get_shape, value))
    if type(value) in (int, Term):
        return Placeholder.NUMBER
    return Placeholder.TASK if type(value) is Task else value


def iterate_leaves(value: Any) -> Iterator[Any]:
    """Yield the rules and the arguments of a step or a shape, those of nested steps included."""
    if type(value) is tuple and not _is_task_sequence(value):
        for item in value:
            yield from iterate_leaves(item)
    else:
        yield value


def count_occurrences(step: Step, task: Task) -> Any:
    """Return how often `task` is in the task sequence of `step`, or 1 or 0 for a single task."""
    leaves = list(iterate_leaves(step))
    for leaf in filter(_is_task_sequence, leaves):
        return SymbolicTasks.convert(leaf).count(task)
    return int(any(leaf is task for leaf in leaves))


def instantiate(shape: Shape) -> Step:
    """Return the most general step of `shape`. Its task is the first task in view."""
    indexes = count(1)

    def fill(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(fill, value))
        if value is Placeholder.NUMBER:
            return Term(z3.Int(f"argument {next(indexes)}"))
        if value is Placeholder.TASKS:
            return SymbolicTasks.create("tasks")
        return TASKS[0] if value is Placeholder.TASK else value

    step: Step = fill(shape)
    return step


class SymbolicTransition(NamedTuple):
    """In each state that satisfies `guard`, `step` can be replaced with `successors`."""

    step: Step | None  # None for the start of a call
    rule_name: str
    action: str
    guard: Formula
    updates: Updates
    successors: Continuation  # the first step of a started worker is last
    is_optional: bool = False
    starts_worker: bool = False


@dataclass
class TransitionSystem:
    """`calls` are the continuations with which a thread can begin."""

    calls: list[Continuation]
    transitions: dict[Shape, list[SymbolicTransition]]
    blocking_conditions: dict[Shape, Formula]  # implied by: the step has no fair transition


def list_calls(policies: Iterable[Policy] = Policy) -> list[Continuation]:
    """Return the continuation of each call of the registry, and of what only the model has."""
    task = TASKS[0]
    calls: list[Continuation] = [
        ((termination.assist_termination,),),
        ((reconciliation.claim_task, task, Status.REJECTED),),  # a queue timeout expires
    ]
    for call, policy in product(list_modelled_calls(), policies):
        task_argument: dict[str, Any] = {f.name: task for f in fields(call) if f.name == "task"}
        calls.append(replace(call, **task_argument).get_continuation(policy) or ())
        calls.append(((submission.admit_with_key, task, policy),))
    return [tuple(map(instantiate, shapes)) for shapes in dict.fromkeys(map(get_shape, calls)) if shapes]


def extract_transition_system(calls: list[Continuation]) -> TransitionSystem:
    """Execute every step that `calls` can lead to."""
    system, extractor = TransitionSystem(calls, {}, {}), _Extractor()
    shapes = list(dict.fromkeys(get_shape(step) for call in calls for step in call))
    for shape in shapes:
        system.transitions[shape], system.blocking_conditions[shape] = extractor.extract(instantiate(shape))
        successors = [step for transition in system.transitions[shape] for step in transition.successors]
        shapes += [new for new in dict.fromkeys(map(get_shape, successors)) if new not in shapes]
    return system


def _compute_identity(value: Any) -> Any:
    """Return a hashable key that is equal for equal steps or updates."""
    if isinstance(value, SymbolicTasks):
        return _compute_identity((value.length, *value.counts))
    if type(value) in (tuple, list):
        return tuple(map(_compute_identity, value))
    if isinstance(value, Term | z3.ExprRef):
        return "formula", to_formula(value).get_id()
    return repr(value) if type(value) is Task else value


class _Extractor:
    def __init__(self) -> None:
        self._solver = Solver(build_axioms(), SymbolicTasks.create("tasks").build_axiom())
        self._fields = dict.fromkeys(PoolState._fields, UNMODELLED) | create_symbolic_fields()
        self._fields |= {name: WriteOnlyValue() for name in _WRITE_ONLY_FIELDS}
        self._fields |= {str(variable): Term(variable) for variable in ENVIRONMENT_VARIABLES}
        self._fields["priorities"] = DeferredValue(
            lambda: WriteOnlyValue() if Term(z3.Bool("has_priorities")) else None
        )
        self._state = SymbolicState(**self._fields)  # type: ignore[arg-type]
        self._completed_updates: dict[object, tuple[Updates, Updates]] = {}
        with patch_builtins(is_executing_rule=True):
            paths = list(explore_paths(self._solver, self._state.update_history_variables))
        history: dict[int, tuple[Formula, Formula]] = {}
        for condition, state in paths:
            for variable, value in self._list_updates(state):
                previous = history.get(variable.get_id(), (variable, variable))[1]
                history[variable.get_id()] = variable, z3.If(condition, value, previous)
        self._history_updates = list(history.values())

    def extract(self, step: Step) -> tuple[list[SymbolicTransition], Formula]:
        """Return the transitions of `step`, and a condition that holds whenever none of them is fair."""
        found: dict[object, tuple[SymbolicTransition, dict[int, Formula]]] = {}

        def execute(rule: Any) -> bool:
            is_blocked = True
            for transition in rule(self._state, *step[1:]):
                is_blocked &= transition.is_optional
                symbolic = self._convert(step, rule, transition)
                key = _compute_identity((rule, *symbolic[4:]))
                found.setdefault(key, (symbolic, {}))[1][symbolic.guard.get_id()] = symbolic.guard
            return is_blocked

        blocking_conditions = []
        with patch_builtins(is_executing_rule=True):
            for rule in step[0].rules if isinstance(step[0], Choice) else step[:1]:
                paths = explore_paths(self._solver, lambda rule=rule: execute(rule))  # type: ignore[misc]
                blocking_conditions.append(disjoin(path for path, is_blocked in paths if is_blocked))
        transitions = [
            transition._replace(guard=disjoin(guards.values()), updates=self._complete(transition.updates))
            for transition, guards in found.values()
        ]
        return transitions, z3.And(*blocking_conditions)

    def _convert(self, step: Step, rule: Any, transition: Transition) -> SymbolicTransition:
        successors = transition.continuation + WORKER * transition.starts_worker
        for successor in successors:
            leaves = [
                leaf for leaf in iterate_leaves(successor) if type(leaf) is Task or _is_task_sequence(leaf)
            ]
            if len(set(map(id, leaves))) > 1:
                raise UnsupportedError(f"a step of {successor[0].__name__} has more than one task argument")
        return SymbolicTransition(
            step,
            rule.__name__,
            transition.action,
            Path.current.get_condition(),
            self._list_updates(transition.state),
            successors,
            transition.is_optional,
            transition.starts_worker,
        )

    def _list_updates(self, state: PoolState) -> Updates:
        pairs: list[tuple[Formula, Any]] = []
        for name, value in zip(PoolState._fields, state, strict=True):
            new: Any = value
            if new is self._fields[name]:
                continue
            if name in INTEGER_FIELDS + BOOLEAN_FIELDS:
                pairs.append((get_variable(name), new))
            elif name in COLLECTION_FIELDS:
                pairs.append((get_variable(name), new.length))
                pairs += [(task.get_variable(name), new.count(task)) for task in TASKS]
            elif name in MAP_FIELDS:
                pairs += [(task.get_variable(name), new.values[task.position]) for task in TASKS]
            elif name == "capacity":
                pairs += [(IS_BOUNDED, new is not None), (CAPACITY, 0 if new is None else new)]
            else:
                raise UnsupportedError(f"a rule writes the field {name!r}, which the proof does not model")
        return _drop_unchanged((variable, to_formula(new)) for variable, new in pairs)

    def _complete(self, updates: Updates) -> Updates:
        """Add the updates of the variables that are derived from those in `updates`."""
        key = _compute_identity(updates)
        if updates and key not in self._completed_updates:
            derived = [(variable, substitute(value, updates)) for variable, value in self._history_updates]
            for name, test in CARDINALITIES.items():
                change = add_formulas(substitute(test(task), updates) for task in TASKS)
                derived.append(
                    (get_variable(name), get_variable(name) + change - add_formulas(map(test, TASKS)))
                )
            has_ended = [task.get_variable("status") >= Status.DONE.value for task in TASKS]
            ends_task = disjoin(old != substitute(old, updates) for old in has_ended)
            for old in map(is_releasable, TASKS):
                derived.append((old, z3.If(ends_task, z3.Bool(f"next {old}"), old)))
            self._completed_updates[key] = updates, updates + _drop_unchanged(derived)
        return updates and self._completed_updates[key][1]


def _drop_unchanged(updates: Iterable[tuple[Formula, Formula]]) -> Updates:
    simplified = [(variable, z3.simplify(value)) for variable, value in updates]
    return [(variable, value) for variable, value in simplified if not variable.eq(value)]


def substitute(formula: Formula, updates: Updates) -> Formula:
    """Return the value of `formula` after `updates`, in terms of the variables before them."""
    return z3.substitute(formula, *updates) if updates else formula
