"""Prove that a pool that is shut down reaches TERMINATED, from progress and a ranking function.

*Progress*: until then, some thread has a fair transition. *Ranking*: fair transitions decrease a well-founded
lexicographic rank, so only finitely many follow the last call and the last optional transition.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from verified_pool.specs import Answer, Status

from ..machine import workers
from ..machine.termination import RUNNING, STOP, TERMINATED
from ..machine.transitions import Step
from .abstract_state import CHOSEN_TASK, TASKS, SymbolicTasks, Task, get_variable, is_assigned
from .induction import Induction, format_state
from .invariant import get_task_variables, imply, is_waiting, pool
from .symbolic import (
    FALSE,
    TRUE,
    Formula,
    Term,
    UnsupportedError,
    add_formulas,
    disjoin,
    to_formula,
    to_integer,
    z3,
)
from .transition_system import (
    ENVIRONMENT_VARIABLES,
    Placeholder,
    Shape,
    SymbolicTransition,
    get_shape,
    instantiate,
    is_releasable,
    iterate_leaves,
    substitute,
)

_IS_TERMINATING = to_formula((pool.run_state > RUNNING) & (pool.run_state < TERMINATED))


# Progress


def _is_unblocked_by_tasks(task: Task) -> Formula:
    """Return the formula for: `task` is submitted and unfinished, and waits for no other task."""
    t = get_task_variables(task)
    is_unfinished = (t.answers != Answer.NOT_ASKED) & (t.status < Status.DONE)
    return to_formula(is_unfinished & (t.waiting == 0) & imply(t.held_back > 0, is_releasable(task)))


def find_deadlock(induction: Induction) -> str | None:
    """Return a state of a terminating pool in which every thread may be blocked, or None."""
    # In such a state, each pending step is blocked or lies below a blocked one.
    shapes = sorted(induction.blocking_shapes | induction.buried_shapes, key=repr)
    totals = {shape: z3.FreshInt() for shape in shapes}
    by_task = {(shape, task): z3.FreshInt() for shape in shapes for task in TASKS}
    premises = [count >= 0 for count in by_task.values()]
    premises += [totals[shape] >= add_formulas(by_task[shape, task] for task in TASKS) for shape in shapes]
    for variable, holders, task in induction.counters:
        counts = [by_task[shape, task] for shape in shapes if (shape, True) in holders]
        counts += [totals[shape] - by_task[shape, task] for shape in shapes if (shape, False) in holders]
        premises.append(variable == add_formulas(counts))
    blocking_conditions = induction.system.blocking_conditions
    for shape in set(shapes) - induction.buried_shapes:
        if len(shape) == 1:  # it has no argument, so every such step is blocked under the same condition
            premises.append(z3.Implies(totals[shape] > 0, blocking_conditions[shape]))

    # The tasks in view are arbitrary, so they can be the witnesses of up to three existential facts.
    premises.append(z3.Implies(get_variable("assigned_count") > 0, disjoin(map(is_assigned, TASKS))))
    wait_shapes = list(filter(is_waiting, shapes))
    # The wait-for graph is finite. So its edges lead to a waiter at the top of its stack that is on a cycle,
    # or whose dependency has ended, or whose awaited task waits for nothing. Only the last kind is blocked.
    last_waiter = z3.And(
        disjoin(z3.And(by_task[shape, TASKS[0]] > 0, blocking_conditions[shape]) for shape in wait_shapes),
        z3.If(CHOSEN_TASK == 0, *map(_is_unblocked_by_tasks, TASKS[:2])),
    )
    # With no waiter, the earliest unfinished task of a held-back task's key waits for nothing.
    queued_witnesses = z3.And(
        z3.Implies(get_variable("queue") > 0, disjoin(task.get_variable("queue") > 0 for task in TASKS)),
        z3.Implies(get_variable("held_back") > 0, disjoin(map(_is_unblocked_by_tasks, TASKS))),
        *[task.get_variable("waiting") == 0 for task in TASKS],
    )
    has_waiter = disjoin(totals[shape] > 0 for shape in wait_shapes)
    premises.append(z3.If(has_waiter, last_waiter, queued_witnesses))
    model = induction.create_solver(_IS_TERMINATING).find_model(*premises)
    return None if model is None else f"every thread may be blocked in a state with {format_state(model)}"


# Ranking


class Measure(NamedTuple):
    """A natural number: `state_term`, plus `get_weight(step)` for each pending step."""

    state_term: Any
    get_weight: Callable[[Step], Any] = lambda step: 0
    parameters: tuple[Formula, ...] = ()  # the variables that `get_weight` reads, which must not change


def _clamp_to_natural(term: Any) -> Term:
    return Term(z3.If(term.formula > 0, term.formula, 0))


MEASURES = (
    Measure(TERMINATED - pool.run_state),
    Measure(pool.held_back),
    Measure(pool.queue),
    Measure(Term(get_variable("len(having(PENDING))"))),
    # The tasks that remain to be claimed.
    Measure(0, lambda step: sum(leaf.length for leaf in step if isinstance(leaf, SymbolicTasks))),
    # The workers that have decided to retire although they are not surplus.
    Measure(
        0,
        lambda step: step[0] is workers.retire and step[1] < pool.max_workers,
        (get_variable("max_workers"),),
    ),
    Measure(_clamp_to_natural(pool.worker_count - pool.leaving - pool.max_workers)),
    Measure(_clamp_to_natural(pool.max_workers - pool.worker_count)),
)
"""The candidates for the rank's components, besides the counts of pending steps."""

# Workers only start while this holds, and only exit as surplus; otherwise they only exit.
_HAS_BACKLOG = to_formula((pool.queue > 0) & (pool.run_state < STOP))


class _Edge(NamedTuple):
    shape: Shape
    successor_shapes: tuple[Shape, ...]
    guard: Formula
    transition: SymbolicTransition


class RankingSearch:
    """Builds the rank from its most significant component down.

    A component is a measure that no remaining transition increases. The transitions that decrease it can
    then occur only finitely often, and are removed. At the end only reads remain, and none may loop.
    """

    def __init__(self, induction: Induction) -> None:
        self._solver = induction.create_solver(_IS_TERMINATING)
        self._edges = [
            _Edge(get_shape(source.step), get_shape(source.successors), precondition, source)
            for source, precondition, _ in induction.transitions
            if not source.is_optional
        ]

    def find_unranked_cycle(self) -> str | None:
        """Return the transitions that may repeat forever, or None if there is a ranking function."""
        edges = self._reduce(self._restrict(self._edges, TRUE))
        cases = [edges]
        if not any(self._can_change(edge, _HAS_BACKLOG) for edge in edges):
            cases = [
                self._reduce(self._restrict(edges, case)) for case in (_HAS_BACKLOG, z3.Not(_HAS_BACKLOG))
            ]
        for remaining in cases:
            if cycle := [edge for edge in remaining if edge.transition.updates] or self._find_read_cycle(
                remaining
            ):
                labels = dict.fromkeys(f"{e.transition.action!r} of {e.transition.rule_name}" for e in cycle)
                return f"no rank decreases at the transitions {', '.join(labels)}"
        return None

    def _restrict(self, edges: Sequence[_Edge], condition: Formula) -> list[_Edge]:
        restricted = [edge._replace(guard=z3.And(edge.guard, condition)) for edge in edges]
        return [edge for edge in restricted if self._solver.is_satisfiable(edge.guard)]

    def _can_change(self, edge: _Edge, formula: Formula) -> bool:
        return self._solver.is_satisfiable(
            edge.guard, formula != substitute(formula, edge.transition.updates)
        )

    def _reduce(self, edges: list[_Edge]) -> list[_Edge]:
        measures = list(MEASURES)
        while True:
            while len(remaining := _remove_by_step_counts(edges)) < len(edges):
                edges = remaining
            for measure in measures:
                if (reduced := self._remove_by_measure(edges, measure)) is not None:
                    measures.remove(next(m for m in measures if m is measure))
                    edges = reduced
                    break
            else:
                return edges

    def _remove_by_measure(self, edges: list[_Edge], measure: Measure) -> list[_Edge] | None:
        """Restrict `edges` to where they leave `measure` unchanged. Returns None if one may increase it."""
        state_term, remaining = to_integer(measure.state_term), []
        if self._solver.is_satisfiable(state_term < 0):
            return None
        for edge in edges:
            assert edge.transition.step is not None
            weights = add_formulas(map(measure.get_weight, edge.transition.successors))
            old_value = state_term + to_integer(measure.get_weight(edge.transition.step))
            change = z3.simplify(substitute(state_term, edge.transition.updates) + weights - old_value)
            if any(self._can_change(edge, variable) for variable in measure.parameters):
                return None
            if z3.is_int_value(change) and change.as_long() == 0:
                remaining.append(edge)
            elif self._solver.is_satisfiable(edge.guard, change > 0):
                return None
            else:
                remaining += self._restrict([edge], change == 0)
        return remaining

    def _find_read_cycle(self, edges: Sequence[_Edge]) -> list[_Edge]:
        """Return reads that one thread can repeat while the state does not change."""
        by_shape = defaultdict(list)
        for edge in edges:
            by_shape[edge.shape].append(edge)
        cycle: list[_Edge] = []

        def execute(
            shape: Shape, arguments: list[Formula], condition: Formula, stack: list[_Edge]
        ) -> Formula:
            """Return the condition under which the step completes by reads alone."""
            # One repetition is not enough, because the first occurrence has arbitrary arguments.
            if [edge.shape for edge in stack].count(shape) > 1:
                cycle[:] = stack
            completions = []
            bindings = list(zip(_list_numbers(instantiate(shape)), arguments, strict=True))
            bindings += [(v, z3.FreshConst(v.sort())) for v in (CHOSEN_TASK, *ENVIRONMENT_VARIABLES)]
            for edge in by_shape[shape]:
                reached = z3.And(condition, substitute(edge.guard, bindings))
                for step, successor_shape in zip(
                    edge.transition.successors, edge.successor_shapes, strict=True
                ):
                    if cycle or not self._solver.is_satisfiable(reached):
                        break
                    if TASKS[1] in [leaf for leaf in iterate_leaves(step) if type(leaf) is Task] or (
                        Placeholder.TASKS in successor_shape
                    ):
                        raise UnsupportedError(f"a loop of reads passes a new task to {step[0].__name__}")
                    numbers = [substitute(number, bindings) for number in _list_numbers(step)]
                    reached = execute(successor_shape, numbers, reached, [*stack, edge])
                completions.append(reached)
            return disjoin(completions) if completions else FALSE

        for shape in list(by_shape):
            execute(shape, _list_numbers(instantiate(shape)), TRUE, [])
        return cycle


def _list_numbers(step: Step) -> list[Formula]:
    return [to_formula(leaf) for leaf in iterate_leaves(step) if type(leaf) in (int, Term)]


def _remove_by_step_counts(edges: list[_Edge]) -> list[_Edge]:
    """Use the number of pending steps in a set of shapes that no step outside the set creates."""
    predecessors = defaultdict(set)
    for edge in edges:
        for successor in edge.successor_shapes:
            predecessors[successor].add(edge.shape)
    if len(remaining := [edge for edge in edges if edge.shape in predecessors]) < len(edges):
        return remaining
    for ancestors in _iterate_ancestor_sets(predecessors):
        counts = [
            sum(map(ancestors.__contains__, edge.successor_shapes)) if edge.shape in ancestors else 1
            for edge in edges
        ]
        if max(counts) == 1 and min(counts) == 0:
            return [edge for edge, count in zip(edges, counts, strict=True) if count]
    return edges


def _iterate_ancestor_sets(predecessors: dict[Shape, set[Shape]]) -> Iterator[set[Shape]]:
    for shape in list(predecessors):
        ancestors, worklist = {shape}, [shape]
        while worklist:
            new = predecessors[worklist.pop()] - ancestors
            ancestors |= new
            worklist += new
        yield ancestors
