"""Symbolic execution of Python functions on Z3 terms, one path at a time.

CrossHair confirms a claim about a function. The model's proof needs more: each path's condition and result
as formulas, which many later queries reuse.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from typing import Any, TypeAlias, TypeVar

import z3 as z3  # type: ignore[import-untyped]

T = TypeVar("T")
Formula: TypeAlias = Any  # a Z3 expression of any sort

z3.z3.Z3_DEBUG = False  # its argument checks cost a third of the proof's time
TRUE, FALSE = z3.BoolVal(True), z3.BoolVal(False)
MAX_PATH_LENGTH = 200
SOLVER_TIMEOUT_MILLISECONDS = 60_000


class UnsupportedError(BaseException):
    """The code does something that the proof cannot represent. An `except Exception` must not hide that."""


class _InfeasiblePathError(BaseException):
    pass


class Solver:
    """Decides formulas under fixed `premises`."""

    def __init__(self, *premises: Formula) -> None:
        self._solver = z3.SimpleSolver()
        self._solver.set(timeout=SOLVER_TIMEOUT_MILLISECONDS)
        self._solver.add(*premises)
        self._results: dict[tuple[int, ...], tuple[bool, object]] = {}

    def find_model(self, *formulas: Formula) -> Any:
        """Return values that satisfy the premises and `formulas`, or None if there are none."""
        self._solver.push()
        try:
            self._solver.add(*formulas)
            result = self._solver.check()
            if result == z3.unknown:
                raise UnsupportedError(f"Z3 did not decide a formula: {self._solver.reason_unknown()}")
            return self._solver.model() if result == z3.sat else None
        finally:
            self._solver.pop()

    def is_satisfiable(self, *formulas: Formula) -> bool:
        """Return whether the premises and `formulas` can all be true."""
        key = tuple(formula.get_id() for formula in formulas)
        if key not in self._results:  # the entry keeps the formulas alive, because Z3 reuses ids
            self._results[key] = self.find_model(*formulas) is not None, formulas
        return self._results[key][0]


class Path:
    """One execution. It repeats the branch outcomes in `prefix`, and then takes the true side if it can."""

    current: Path

    def __init__(self, solver: Solver, prefix: list[bool]) -> None:
        self._solver, self._prefix = solver, prefix
        self._outcomes: list[bool] = []
        self.conditions: list[Formula] = []
        self.alternative_prefixes: list[list[bool]] = []
        self.notes: dict[str, Any] = {}  # for the code that runs on this path

    def decide(self, condition: Formula) -> bool:
        """Return the truth value of `condition` on this path."""
        index, negation = len(self._outcomes), z3.Not(condition)
        if index >= MAX_PATH_LENGTH:
            raise UnsupportedError(
                f"a path has more than {MAX_PATH_LENGTH} branches, as in an unbounded loop"
            )
        if not self._solver.is_satisfiable(*self.conditions, condition):
            return self._record(False)
        if not self._solver.is_satisfiable(*self.conditions, negation):
            return self._record(True)
        outcome = self._prefix[index] if index < len(self._prefix) else True
        if index >= len(self._prefix):
            self.alternative_prefixes.append([*self._outcomes, False])
        self.conditions.append(condition if outcome else negation)
        return self._record(outcome)

    def _record(self, outcome: bool) -> bool:
        self._outcomes.append(outcome)
        return outcome

    def assume(self, condition: Formula) -> None:
        """Continue only with the inputs that satisfy `condition`."""
        if not self._solver.is_satisfiable(*self.conditions, condition):
            raise _InfeasiblePathError
        self.conditions.append(condition)

    def get_condition(self) -> Formula:
        """Return the formula that holds of exactly the inputs that lead here."""
        return conjoin(self.conditions)


def explore_paths(solver: Solver, function: Callable[[], T]) -> Iterator[tuple[Formula, T]]:
    """Call `function` once for each feasible path, and yield the path's condition and the result."""
    prefixes: list[list[bool]] = [[]]
    while prefixes:
        path = Path.current = Path(solver, prefixes.pop())
        try:
            result = function()
        except _InfeasiblePathError:
            pass
        else:
            yield path.get_condition(), result
        prefixes += path.alternative_prefixes


def conjoin(formulas: Iterable[Formula]) -> Formula:
    """Return the conjunction of `formulas`."""
    return z3.And(*formulas, TRUE)


def disjoin(formulas: Iterable[Formula]) -> Formula:
    """Return the disjunction of `formulas`."""
    return z3.Or(*formulas, FALSE)


_create_integer = cache(z3.IntVal)


def to_formula(value: object) -> Formula:
    """Convert a `Term`, a formula, a bool or an int."""
    if isinstance(value, Term):
        return value.formula
    if isinstance(value, z3.ExprRef):
        return value
    if isinstance(value, int):
        return (TRUE if value else FALSE) if isinstance(value, bool) else _create_integer(int(value))
    raise UnsupportedError(f"{value!r} is combined with an unknown integer")


def to_integer(value: object) -> Formula:
    """Convert as `to_formula` does, with 0 and 1 for a Boolean."""
    formula = to_formula(int(value) if type(value) is bool else value)
    return z3.If(formula, 1, 0) if isinstance(formula, z3.BoolRef) else formula


def _create_result(formula: Formula) -> Any:
    return bool(Term(formula)) if Term.has_concrete_booleans and z3.is_bool(formula) else Term(formula)


def _define_operator(operation: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    def apply(self: Term, other: object) -> Any:
        left, right = (other, self) if is_reflected else (self, other)
        return _create_result(operation(to_integer(left), to_integer(right)))

    return apply


def _define_connective(connective: Callable[[Any, Any], Any]) -> Any:
    def apply(self: Term, other: object) -> Term:
        if not (isinstance(self.formula, z3.BoolRef) and z3.is_bool(to_formula(other))):
            raise UnsupportedError("a bitwise operator is applied to an unknown integer")
        return Term(connective(self.formula, to_formula(other)))

    return apply


class Term:
    """An unknown int or bool. Testing its truth value forks the current path."""

    has_concrete_booleans = False  # whether a comparison forks at once, so that `is True` works on its result

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance(value, int)`
        return bool if isinstance(self.formula, z3.BoolRef) else int

    def __bool__(self) -> bool:
        return Path.current.decide(
            self.formula if isinstance(self.formula, z3.BoolRef) else self.formula != 0
        )

    def __eq__(self, other: object) -> Any:
        return other is not None and _create_result(to_integer(self) == to_integer(other))

    def __ne__(self, other: object) -> Any:
        return other is None or _create_result(to_integer(self) != to_integer(other))

    def __neg__(self) -> Term:
        return Term(-to_integer(self))

    def _reject_concrete_use(self, *_: object) -> Any:
        raise UnsupportedError(
            "an unknown integer is hashed, formatted, divided or used as an index; the proof supports "
            "comparisons, +, -, *, min and max"
        )

    __hash__ = __index__ = __str__ = __repr__ = __format__ = _reject_concrete_use
    __truediv__ = __floordiv__ = __mod__ = _reject_concrete_use
    __lt__, __le__, __gt__, __ge__ = map(
        _define_operator, (operator.lt, operator.le, operator.gt, operator.ge)
    )
    __add__ = __radd__ = _define_operator(operator.add)
    __mul__ = __rmul__ = _define_operator(operator.mul)
    __sub__, __rsub__ = _define_operator(operator.sub), _define_operator(operator.sub, is_reflected=True)
    __and__ = __rand__ = _define_connective(z3.And)
    __or__ = __ror__ = _define_connective(z3.Or)


def add_formulas(values: Iterable[object]) -> Formula:
    """Return the sum of `values`, with 0 and 1 for a Boolean."""
    return reduce(operator.add, map(to_integer, values), z3.IntVal(0))
