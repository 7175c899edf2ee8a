"""Check that formulas hold in the model's initial states and are preserved by each of its transitions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from verified_pool import RunState
from verified_pool.specs import Answer, PoolState, Status
from z3.z3util import get_vars  # type: ignore[import-untyped]

from ..machine.termination import RUNNING
from ..machine.transitions import Step
from .abstract_state import (
    CAPACITY,
    CARDINALITIES,
    COLLECTION_FIELDS,
    INTEGER_FIELDS,
    IS_BOUNDED,
    MAP_FIELDS,
    TASKS,
    SymbolicTasks,
    Task,
    build_axioms,
    create_symbolic_fields,
    get_variable,
)
from .invariant import (
    DUTIES,
    GLOBAL_COUNTERS,
    TASK_COUNTERS,
    Clause,
    Duty,
    build_clauses,
    build_step_assertion,
    classify_submission_step,
    get_task_variables,
    imply,
    pool,
)
from .predicates import get_previous
from .symbolic import TRUE, Formula, Solver, Term, conjoin, to_formula, to_integer, z3
from .transition_system import (
    Shape,
    SymbolicTransition,
    TransitionSystem,
    Updates,
    count_occurrences,
    get_shape,
    substitute,
)

Holders = set[tuple[Shape, bool]]  # a shape, and whether the task in question is the step's argument


class Counter(NamedTuple):
    """`variable` is the number of pending steps in `holders`, as seen from `task`."""

    variable: Formula
    holders: Holders
    task: Task

    def get_weight(self, step: Step | None, shape: Shape | None = None) -> Any:
        """Return 1 if `step` is counted and 0 if not, or a `Term` if that depends on its arguments."""
        if step is None:
            return 0
        shape = shape or get_shape(step)
        if_argument, otherwise = (int((shape, flag) in self.holders) for flag in (True, False))
        if if_argument == otherwise:
            return otherwise
        is_argument = count_occurrences(step, self.task) > 0
        return otherwise + (is_argument if if_argument else -is_argument)


class CountedTransition(NamedTuple):
    """A transition whose `precondition` and `updates` include the counters."""

    source: SymbolicTransition
    precondition: Formula
    updates: Updates


class Counterexample(NamedTuple):
    """`clause` is false in an initial state, or after `transition` from a state that may be unreachable."""

    clause: str
    transition: SymbolicTransition | None
    text: str


class Induction:
    """The model's transitions and its invariant, whose duties are inferred from those transitions."""

    def __init__(self, system: TransitionSystem) -> None:
        self.system = system
        self.clauses = build_clauses()
        self.counters = list(self._iterate_counters())
        self._axioms = [build_axioms(), SymbolicTasks.create("tasks").build_axiom()]
        self._count_transitions([])
        self.blocking_shapes, self.buried_shapes = self._find_blocking_shapes()
        holders: dict[str | None, Holders] = {
            None: set(
                product(set(system.transitions) - self.blocking_shapes - self.buried_shapes, (True, False))
            )
        }
        for duty in DUTIES:
            holders[duty.description] = self._infer_holders(duty, set(holders[duty.implies]))
        inclusions = []
        for task in TASKS:
            counters = {
                d.description: Counter(task.get_variable(d.description), holders[d.description], task)
                for d in DUTIES
            }
            self.counters += counters.values()
            for duty in DUTIES:
                has_holder = counters[duty.description].variable > 0
                self.clauses.append((duty.description, to_formula(imply(duty.condition(task), has_holder))))
                if duty.implies:
                    inclusions.append((counters[duty.description], counters[duty.implies]))
        self._count_transitions(inclusions)

    def _iterate_counters(self) -> Iterator[Counter]:
        shapes = self.system.transitions
        for name, is_counted in GLOBAL_COUNTERS.items():
            yield Counter(
                get_variable(name), set(product(filter(is_counted, shapes), (True, False))), TASKS[0]
            )
        for (name, is_counted), task in product(TASK_COUNTERS.items(), TASKS):
            yield Counter(task.get_variable(name), set(product(filter(is_counted, shapes), [True])), task)

    def create_solver(self, *premises: Formula) -> Solver:
        """Return a solver for the states that satisfy the invariant and `premises`."""
        nonnegative = [counter.variable >= 0 for counter in self.counters]
        return Solver(*self._axioms, *nonnegative, *[formula for _, formula in self.clauses], *premises)

    def _count_transitions(self, inclusions: Sequence[tuple[Counter, Counter]]) -> None:
        transitions = [*map(_create_call_transition, self.system.calls)]
        transitions += [transition for group in self.system.transitions.values() for transition in group]
        self.transitions = [self._count_transition(transition, inclusions) for transition in transitions]

    def _count_transition(
        self, transition: SymbolicTransition, inclusions: Sequence[tuple[Counter, Counter]]
    ) -> CountedTransition:
        step, updates = transition.step, list(transition.updates)
        shape, successor_shapes = get_shape(step), get_shape(transition.successors)
        premises = [transition.guard, build_step_assertion(step) if step else TRUE]
        for counter in self.counters:
            removed = counter.get_weight(step, shape)
            change = sum(map(counter.get_weight, transition.successors, successor_shapes)) - removed
            if not _is_zero(removed):
                premises.append(counter.variable >= to_integer(removed))
            if not _is_zero(change):
                updates.append((counter.variable, counter.variable + to_integer(change)))
        for subset, superset in inclusions:
            difference = to_integer(superset.get_weight(step, shape) - subset.get_weight(step, shape))
            premises.append(superset.variable - subset.variable >= difference)
        return CountedTransition(transition, conjoin(premises), updates)

    def _find_blocking_shapes(self) -> tuple[set[Shape], set[Shape]]:
        """Return the steps that can block after shutdown, and those that can lie below one on a stack."""
        solver = self.create_solver(to_formula(pool.run_state > RUNNING))
        blocking = {
            shape
            for shape, condition in self.system.blocking_conditions.items()
            if solver.is_satisfiable(condition)
        }
        expansions = [
            (get_shape(t.step), get_shape(t.successors[: len(t.successors) - t.starts_worker]))
            for t, _, _ in self.transitions
        ]
        may_block, previous_count = set(blocking), 0
        while len(may_block) > previous_count:
            previous_count = len(may_block)
            may_block |= {shape for shape, successors in expansions if not may_block.isdisjoint(successors)}
        buried = {
            shape
            for _, successors in expansions
            for index, shape in enumerate(successors)
            if not may_block.isdisjoint(successors[:index])
        }
        return blocking, buried

    def _infer_holders(self, duty: Duty, holders: Holders) -> Holders:
        """Shrink `holders` to the steps that pass `duty` to a successor while its condition holds."""
        solver = self.create_solver()
        conditions = {task: to_formula(duty.condition(task)) for task in TASKS}

        def can_drop(transition: CountedTransition, task: Task, is_argument: bool) -> bool:
            source, precondition, _ = transition
            assert source.step is not None
            passed_on = sum(map(Counter(None, holders, task).get_weight, source.successors))
            applies = (count_occurrences(source.step, task) > 0) == is_argument
            if applies is False or (type(passed_on) is int and passed_on > 0):
                return False
            still_holds = substitute(conditions[task], source.updates)
            return solver.is_satisfiable(
                precondition, *map(to_formula, (applies, passed_on == 0)), conditions[task], still_holds
            )

        dependents = defaultdict(list)  # by shape: the transitions that create it
        for transition in self.transitions:
            for shape in get_shape(transition.source.successors):
                dependents[shape].append(transition)
        worklist = list(self.transitions)
        while worklist:
            transition = worklist.pop()
            shape = get_shape(transition.source.step)
            for is_argument in (True, False):
                if (shape, is_argument) in holders and any(
                    can_drop(transition, t, is_argument) for t in TASKS
                ):
                    holders.remove((shape, is_argument))
                    worklist += dependents[shape]
        return holders

    def find_invariant_counterexample(self) -> Counterexample | None:
        """Check the invariant itself."""
        stable = (
            "min_core_workers never rises",
            get_variable("min_core_workers") <= get_previous(get_variable("min_core_workers")),
        )

        def list_step_assertions(transition: SymbolicTransition) -> list[Clause]:
            # The arguments are in terms of the state before the transition, which `stable` makes sufficient.
            to_previous = [(variable, previous) for previous, variable in _list_previous_variables()]
            return [
                ("the arguments of the next step are valid", substitute(assertion, to_previous))
                for assertion in map(build_step_assertion, transition.successors)
                if assertion is not TRUE
            ]

        clauses = [*self.clauses, stable]
        return self.find_initial_counterexample(clauses) or self.find_counterexample(
            clauses, [], list_step_assertions
        )

    def find_initial_counterexample(self, clauses: Sequence[Clause]) -> Counterexample | None:
        """Check `clauses` in every initial state."""
        no_steps = [counter.variable == 0 for counter in self.counters]
        solver = Solver(*self._axioms, *no_steps, _build_initial_condition())
        for description, formula in clauses:
            formula = _substitute_transition(formula, [])
            if (model := solver.find_model(z3.Not(formula))) is not None:
                return Counterexample(description, None, f"a new pool with {_format_values(model, formula)}")
        return None

    def find_counterexample(
        self,
        clauses: Sequence[Clause],
        premises: Sequence[Formula],
        list_extra_clauses: Callable[[SymbolicTransition], list[Clause]] = lambda transition: [],
    ) -> Counterexample | None:
        """Check `clauses` after each transition from a state that satisfies the invariant and `premises`."""
        solver, conjunction = self.create_solver(*premises), conjoin(formula for _, formula in clauses)
        for source, precondition, updates in self.transitions:
            extra_clauses = list_extra_clauses(source)
            goal = _substitute_transition(conjoin([conjunction, *[f for _, f in extra_clauses]]), updates)
            if not solver.is_satisfiable(precondition, z3.Not(goal)):
                continue
            for description, formula in [*clauses, *extra_clauses]:
                formula = _substitute_transition(formula, updates)
                if (model := solver.find_model(precondition, z3.Not(formula))) is not None:
                    return Counterexample(description, source, _format_transition(model, source, formula))
        return None


def _is_zero(weight: Any) -> bool:
    return type(weight) is int and weight == 0


def _create_call_transition(call: tuple[Step, ...]) -> SymbolicTransition:
    """Any call may begin at any time, except that a task is submitted only once."""
    guard, updates = TRUE, []
    if any(map(classify_submission_step, get_shape(call))):
        guard = to_formula(get_task_variables(TASKS[0]).answers == Answer.NOT_ASKED)
        updates = [(TASKS[0].get_variable("answers"), to_formula(Answer.ASKING))]
    return SymbolicTransition(None, call[0][0].__name__, "call", guard, updates, call, is_optional=True)


def _build_initial_condition() -> Formula:
    s, settings = pool, ("core_workers", "max_workers", "min_core_workers")
    terms = [
        getattr(s, name) == getattr(PoolState(), name) for name in {*INTEGER_FIELDS, "drained"} - {*settings}
    ]
    terms += [
        getattr(s, name) == 0 for name in {*COLLECTION_FIELDS, *CARDINALITIES} - {"len(having(PENDING))"}
    ]
    terms += [s.core_workers >= 0, s.max_workers >= s.core_workers, s.max_workers >= 1, Term(CAPACITY) >= 0]
    terms.append(s.min_core_workers == s.core_workers * (1 - s.core_timeout))
    for t in map(get_task_variables, TASKS):
        terms += [t.status == Status.PENDING, t.answers == Answer.NOT_ASKED, t.runs == 0]
    return conjoin(map(to_formula, terms))


@cache
def _list_state_variables() -> list[Formula]:
    variables = [CAPACITY, IS_BOUNDED, *map(get_variable, CARDINALITIES)]
    create_symbolic_fields(lambda variable: variables.append(variable) or variable)  # type: ignore[func-returns-value]
    return variables


@cache
def _list_previous_variables() -> Updates:
    return [(get_previous(variable), variable) for variable in _list_state_variables()]


def _substitute_transition(formula: Formula, updates: Updates) -> Formula:
    return substitute(formula, updates + _list_previous_variables())


def _format_value(model: Any, variable: Formula, value: Formula) -> str:
    enum = {**MAP_FIELDS, "run_state": RunState}.get(str(variable).partition("[")[0])
    result = model.eval(value, model_completion=True)
    return str(result) if enum is None else str(enum(result.as_long()).name)


def _format_values(model: Any, formula: Formula) -> str:
    """Return the values of those variables of `formula` that are not ghost counters."""
    used = {variable.get_id() for variable in get_vars(formula)}
    variables = [variable for variable in _list_state_variables() if variable.get_id() in used]
    return ", ".join(f"{v}={_format_value(model, v, v)}" for v in variables) or "any settings"


def format_state(model: Any) -> str:
    """Return the run state, the sizes and the counts in `model`."""
    names = ("run_state", "worker_count", "max_workers", "waiting_workers", "queue", "held", "held_back")
    return _format_values(model, conjoin(get_variable(name) >= 0 for name in names))


def _format_transition(model: Any, transition: SymbolicTransition, formula: Formula) -> str:
    shown = {variable.get_id() for variable in _list_state_variables()}
    shown -= {get_variable(name).get_id() for name in CARDINALITIES}
    values = [
        (variable, _format_value(model, variable, variable), _format_value(model, variable, value))
        for variable, value in transition.updates
        if variable.get_id() in shown
    ]
    changes = ", ".join(f"{variable} {old} -> {new}" for variable, old, new in values if old != new)
    return (
        f"rule {transition.rule_name}, transition {transition.action!r} ({changes or 'no change'}), "
        f"from a state with {_format_values(model, formula)}"
    )
