"""Translate a property's Python predicate into formulas about the tasks in view.

The predicate runs once for each task in view, with every `all(...)` and `any(...)` over tasks restricted to
that task. That is equivalent to the predicate only if it distributes over conjunction in the values of those
quantifiers: `all(a) and all(b)` does, while `all(a) or all(b)` and `any(a)` do not. Z3 checks that first.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from verified_pool import RunState
from verified_pool.specs import PoolState, Property, Status

from .abstract_state import (
    BOOLEAN_FIELDS,
    TASKS,
    UNMODELLED,
    DeferredValue,
    SymbolicMap,
    SymbolicState,
    SymbolicTasks,
    Task,
    TaskIterable,
    TaskIterator,
    build_axioms,
    concretize,
    create_symbolic_fields,
    get_variable,
    patch_builtins,
)
from .symbolic import Formula, Path, Solver, Term, UnsupportedError, add_formulas, disjoin, explore_paths, z3

_all, _any, _enumerate, _zip = all, any, enumerate, zip


def get_previous(variable: Formula) -> Formula:
    """Return the variable that stands for `variable` in the `before` state of a transition property."""
    return z3.Const(f"previous {variable}", variable.sort())


class _PendingTasks(SymbolicTasks):
    """It includes the tasks that have not been submitted, so its length says nothing about the pool."""

    def __init__(self, counts: tuple[Any, ...]) -> None:
        self.counts = counts

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedError("it counts the PENDING tasks, which include those that are not yet submitted")


def _create_state(rename: Callable[[Formula], Formula], *, use_defaults: bool) -> PoolState:
    """Return a state in which enums and Booleans are concrete when read, because a predicate may use `is`."""
    fields = create_symbolic_fields(rename)
    fields |= {name: DeferredValue(partial(bool, fields[name])) for name in BOOLEAN_FIELDS}
    fields["run_state"] = DeferredValue(partial(concretize, fields["run_state"], RunState))

    class PredicateState(SymbolicState):
        def having(self, *statuses: Status) -> Any:
            counts = tuple(
                Term(add_formulas(value == status for status in set(statuses)))
                for value in fields["status"].values
            )
            if Status.PENDING in statuses:
                return _PendingTasks(counts)
            lengths = [rename(get_variable(f"len(having({status.name}))")) for status in set(statuses)]
            return SymbolicTasks(Term(add_formulas(lengths)), counts)

    unmodelled: dict[str, Any] = {} if use_defaults else dict.fromkeys(PoolState._fields, UNMODELLED)
    return PredicateState(**unmodelled | fields)


def _is_over_tasks(iterable: object) -> bool:
    """Return whether `iterable` is a sequence of tasks, or a generator expression directly over one."""
    if inspect.isgenerator(iterable):
        iterable = inspect.getgeneratorlocals(iterable).get(".0")
    return isinstance(iterable, TaskIterable | TaskIterator)


def _enumerate_tasks(iterable: Any, *arguments: int, **keywords: int) -> Any:
    if isinstance(iterable, SymbolicMap) and not (arguments or keywords):
        return SymbolicMap(lambda task: (task, iterable[task]))
    return _enumerate(iterable, *arguments, **keywords)


def _zip_tasks(*iterables: Any, **keywords: bool) -> Any:
    if iterables and _all(isinstance(iterable, SymbolicMap) for iterable in iterables):
        return SymbolicMap(lambda task: tuple(iterable[task] for iterable in iterables))
    return _zip(*iterables, **keywords)


class _Translator:
    def __init__(self, p: Property, *, use_defaults: bool) -> None:
        self._predicate, self._solver = p.predicate, Solver(build_axioms())
        renames = [get_previous] * p.is_transition_property + [lambda variable: variable]
        self._states = [_create_state(rename, use_defaults=use_defaults) for rename in renames]
        self.quantifiers: dict[str, Formula] = {}

    def translate(self, task: Task | None) -> Formula:
        """Return the predicate for `task`, or with None, in terms of the variables in `quantifiers`."""
        replacements: dict[str, Callable[..., object]] = {"enumerate": _enumerate_tasks, "zip": _zip_tasks}
        replacements |= {builtin.__name__: partial(self._quantify, task, builtin) for builtin in (_all, _any)}
        with patch_builtins(is_executing_rule=False, **replacements):
            return disjoin(path for path, is_true in explore_paths(self._solver, self._evaluate) if is_true)

    def _evaluate(self) -> bool:
        try:
            result = self._predicate(*self._states)
        except AssertionError:
            return False
        except Exception as error:
            if isinstance(error, AttributeError) and isinstance(error.obj, PoolState):
                raise UnsupportedError(f"it reads {error.name!r}, which only the real pool has") from None
            raise UnsupportedError(f"it raised {type(error).__name__}: {error}") from None
        if not isinstance(result, bool):
            raise UnsupportedError(f"it must return a bool, not {type(result).__name__}")
        return bool(result)

    def _quantify(
        self, task: Task | None, builtin: Callable[[Any], bool], iterable: Iterable[object]
    ) -> bool:
        if not _is_over_tasks(iterable):
            return builtin(iterable)
        notes = Path.current.notes
        if task is None:
            # A quantifier is identified by the outcomes of those before it on the path.
            outcomes = notes.setdefault("quantifier outcomes", [])
            variable = self.quantifiers.setdefault(str(outcomes), z3.Bool(f"quantifier after {outcomes}"))
            outcomes.append(bool(Term(variable)))
            return bool(outcomes[-1] == (builtin is _all))
        if notes.get("is in quantifier"):
            raise UnsupportedError("it nests two quantifiers over tasks; the proof is for one task at a time")
        notes |= {"is in quantifier": True, "bound task": task}
        try:
            return builtin(iterable)
        finally:
            notes["is in quantifier"] = False


def translate_property(p: Property, *, use_defaults: bool = False) -> list[Formula]:
    """Return the predicate of `p` for each task in view. Raises UnsupportedError.

    With `use_defaults`, a field that only the real pool has keeps its default value, as in the model.
    """
    translator = _Translator(p, use_defaults=use_defaults)
    formula = translator.translate(None)
    if not translator.quantifiers:
        return [formula]
    copies = [(variable, z3.FreshBool()) for variable in translator.quantifiers.values()]
    conjunctions = [(variable, z3.And(variable, copy)) for variable, copy in copies]
    distributes = z3.And(formula, z3.substitute(formula, *copies)) == z3.substitute(formula, *conjunctions)
    if Solver().is_satisfiable(z3.Not(distributes)):
        raise UnsupportedError(
            "it is not a statement about every task: `all(...)` may not be negated, `any(...)` must be, "
            "and two of them may not be alternatives"
        )
    return list(map(translator.translate, TASKS))
