"""A `PoolState` of unknowns, for any number of tasks.

Three arbitrary, distinct tasks are in view, each with its own variables. A transition changes at most two of
them, so the third stands for every task that it does not change. Each collection of tasks is an unknown
length, and the number of times that it contains each task in view. The order of the queue is not represented.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any, ClassVar
from unittest.mock import patch

from verified_pool import Growth
from verified_pool.specs import Answer, PoolState, Status

from .symbolic import (
    Formula,
    Path,
    Term,
    UnsupportedError,
    add_formulas,
    conjoin,
    to_formula,
    to_integer,
    z3,
)

INTEGER_FIELDS = (
    "run_state", "worker_count", "starting", "leaving", "core_workers", "max_workers", "min_core_workers",
    "terminated_calls", "waiting_workers",
)  # fmt: skip
BOOLEAN_FIELDS = ("core_follows_max", "core_timeout", "has_delay_queue", "faults", "drained")
COLLECTION_FIELDS = ("queue", "held", "held_back", "waiting", "deadlocked")
MAP_FIELDS: dict[str, Any] = {"status": Status, "answers": Answer, "runs": None}  # with the values' enum

IS_BOUNDED, CAPACITY, IS_THREADS_FIRST = z3.Bool("is_bounded"), z3.Int("capacity"), z3.Bool("threads_first")
CHOSEN_TASK = z3.Int("chosen task")


class Task:
    """One of the tasks in view. Its id is not observable."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __eq__(self, other: object) -> bool:
        if other is not None and not isinstance(other, Task):
            raise UnsupportedError("a task id is compared with a number; the proof is for an arbitrary task")
        return self is other

    def __add__(self, offset: int) -> Task:
        if not SymbolicState.is_executing_rule:
            raise UnsupportedError("a task id is used in arithmetic; the proof is for an arbitrary task")
        return self  # the end of the slice in `replace_at`

    def __bool__(self) -> bool:
        if not SymbolicState.is_executing_rule:
            raise UnsupportedError("a task id is tested for zero; the proof is for an arbitrary task")
        return True

    def __hash__(self) -> int:
        if Term.has_concrete_booleans:
            raise UnsupportedError("a task id is hashed; the proof is for an arbitrary task")
        return self.position

    def __repr__(self) -> str:
        return "tuv"[self.position]

    def get_variable(self, name: str) -> Formula:
        """Return this task's entry in the map `name`, or its multiplicity in the collection `name`."""
        return z3.Int(f"{name}.count({self})" if name in COLLECTION_FIELDS else f"{name}[{self}]")


TASKS = tuple(map(Task, range(3)))  # the argument of a step, a task that a rule selects, and any other


def get_variable(name: str) -> Formula:
    """Return the variable of a scalar field or a ghost counter, or the length of a collection."""
    if name in COLLECTION_FIELDS:
        return z3.Int(f"len({name})")
    return z3.Bool(name) if name in BOOLEAN_FIELDS else z3.Int(name)


def is_assigned(task: Task) -> Formula:
    """Return the formula for: a worker has `task` and has not started it."""
    return z3.And(task.get_variable("held") > 0, task.get_variable("status") == Status.PENDING.value)


def _define_status_test(status: Status) -> Callable[[Task], Formula]:
    return lambda task: task.get_variable("status") == status.value


CARDINALITIES: dict[str, Callable[[Task], Formula]] = {
    "assigned_count": is_assigned,
    **{f"len(having({status.name}))": _define_status_test(status) for status in Status},
}
"""Variables that count all tasks that satisfy a predicate."""


def select_task(source: object) -> Task:
    """Return an arbitrary task, which may be the step's own. A path selects from only one `source`."""
    if Path.current.notes.setdefault("selection source", source) is not source:
        raise UnsupportedError("a rule selects two different tasks in one step")
    is_first = Path.current.decide(CHOSEN_TASK == 0)
    return TASKS[0 if is_first else 1]


def build_axioms() -> Formula:
    """Return what is true of the variables by their definition."""
    axioms = [CHOSEN_TASK >= 0, CHOSEN_TASK <= 1]
    axioms += [SymbolicTasks.create(name).build_axiom() for name in COLLECTION_FIELDS]
    axioms += [get_variable(name) >= add_formulas(map(test, TASKS)) for name, test in CARDINALITIES.items()]
    for task in TASKS:
        for name, enum in MAP_FIELDS.items():
            if enum is not None:
                axioms += [
                    task.get_variable(name) >= min(enum).value,
                    task.get_variable(name) <= max(enum).value,
                ]
    return conjoin(axioms)


def concretize(value: object, enum: type[Enum]) -> Any:
    """Return the member of `enum` that `value` equals, on a separate path for each."""
    *members, last = enum
    return next((member for member in members if value == member.value), last)


def _require_task(task: object) -> Task:
    if not isinstance(task, Task):
        raise UnsupportedError("a task is named by a constant id; the proof is for an arbitrary task")
    return task


class TaskIterable:
    """A sequence with one entry for some or all tasks. Outside a rule, only a quantifier may iterate it."""

    def get_entries(self, task: Task) -> list[Any]:
        """Return the entry for `task`, or none."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return TaskIterator(self)


class TaskIterator:
    """Yields the entries of the tasks in view in a rule, and otherwise of the quantifier's bound task."""

    def __init__(self, source: TaskIterable) -> None:
        self._entries = (entry for task in self._get_tasks() for entry in source.get_entries(task))

    def _get_tasks(self) -> Iterator[Task]:
        if SymbolicState.is_executing_rule:
            yield from TASKS
        elif "bound task" in Path.current.notes:
            yield Path.current.notes.pop("bound task")
        else:
            raise UnsupportedError(
                "it iterates over tasks other than as `all(... for task in ...)` or `not any(... for task in "
                "...)`, with one `for`"
            )

    def __iter__(self) -> TaskIterator:
        return self

    def __next__(self) -> Any:
        return next(self._entries)


class SymbolicTasks(TaskIterable):
    """A multiset of tasks, with the interface of `Tasks`."""

    def __init__(self, length: Any, counts: tuple[Any, ...]) -> None:
        self.length, self.counts = length, counts

    @classmethod
    def create(cls, name: str) -> SymbolicTasks:
        """Return the unknown collection `name`."""
        counts = [Term(z3.Int(f"{name}.count({task})")) for task in TASKS]
        return cls(Term(z3.Int(f"len({name})")), tuple(counts))

    @classmethod
    def convert(cls, tasks: SymbolicTasks | tuple[Task, ...]) -> SymbolicTasks:
        """Return `tasks` as a multiset."""
        return tasks if isinstance(tasks, SymbolicTasks) else cls(len(tasks), tuple(map(tasks.count, TASKS)))

    def build_axiom(self) -> Formula:
        """Return the formula for: the multiplicities are natural numbers that fit within the length."""
        counts = list(map(to_integer, self.counts))
        return conjoin([to_integer(self.length) >= add_formulas(counts), *[count >= 0 for count in counts]])

    def get_entries(self, task: Task) -> list[Any]:
        return [task] if task in self else []

    def count(self, task: object) -> Any:
        """Return the multiplicity of `task`."""
        return self.counts[_require_task(task).position]

    def __contains__(self, task: object) -> bool:
        return bool(self.count(task) > 0)

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __eq__(self, other: object) -> bool:
        raise UnsupportedError("it compares a sequence of tasks as a whole, but their order is not modelled")

    def __getitem__(self, index: object) -> Any:
        if not SymbolicState.is_executing_rule or index not in (0, slice(1, None)):
            raise UnsupportedError("it indexes a sequence of tasks, but their order is not modelled")
        if not self:
            raise IndexError(index)
        head = select_task(self)
        Path.current.assume(to_formula(self.count(head) > 0))
        return head if index == 0 else self.without_task(head)

    def __add__(self, other: SymbolicTasks | tuple[Task, ...]) -> SymbolicTasks:
        other = self.convert(other)
        counts = tuple(left + right for left, right in zip(self.counts, other.counts, strict=True))
        return SymbolicTasks(self.length + other.length, counts)

    __radd__ = __add__

    def with_task(self, task: Task) -> SymbolicTasks:
        """Return a copy with one more `task`."""
        return self._change_count(task, 1)

    def without_task(self, task: Task) -> SymbolicTasks:
        """Return a copy with one `task` fewer. The invariant includes that no multiplicity is negative."""
        return self._change_count(task, -1)

    def _change_count(self, task: Task, change: int) -> SymbolicTasks:
        counts = tuple(self.count(t) + change if t is task else self.count(t) for t in TASKS)
        return SymbolicTasks(self.length + change, counts)

    def iterate_insertions(self, task: Task, priorities: object) -> Iterator[SymbolicTasks]:
        """Yield the one multiset that every insertion of `task` gives."""
        yield self.with_task(task)


class SymbolicMap(TaskIterable):
    """A tuple that is indexed by task. `read` gives the entry of a task."""

    def __init__(self, read: Callable[[Task], Any], values: tuple[Any, ...] = ()) -> None:
        self._read, self.values = read, values

    @classmethod
    def create(cls, values: tuple[Any, ...], enum: type[Enum] | None) -> SymbolicMap:
        """Return the map with these `values` for the tasks in view, which are read as members of `enum`."""

        def read(task: Task) -> Any:
            return values[task.position] if enum is None else concretize(values[task.position], enum)

        return cls(read, values)

    def get_entries(self, task: Task) -> list[Any]:
        return [self._read(task)]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and SymbolicState.is_executing_rule:
            return () if index.stop is None else _MapUpdate(self, index.stop)
        return self._read(_require_task(index))

    def _reject_whole_use(self, *_: object) -> Any:
        raise UnsupportedError("it uses a tuple that is indexed by task as a whole; use all(...) over it")

    __bool__ = __eq__ = __contains__ = __len__ = _reject_whole_use


class _MapUpdate:
    """The value of `values[:task]` in `replace_at`, to which the new entry and an empty suffix are added."""

    def __init__(self, original: SymbolicMap, task: Task) -> None:
        self._values, self._position = list(original.values), task.position

    def __add__(self, entries: tuple[Any, ...]) -> Any:
        if entries:
            (self._values[self._position],) = entries
            return self
        value = self._values[self._position]
        return SymbolicMap.create(tuple(self._values), type(value) if isinstance(value, Enum) else None)


class WriteOnlyValue:
    """A field that rules update and that only the functions in `machine.dependencies` and properties read."""

    def _ignore_update(self, *_: object) -> WriteOnlyValue:
        return self

    def __bool__(self) -> bool:
        raise UnsupportedError("a rule reads a write-only field")

    __getitem__ = __add__ = __or__ = with_last_task = _ignore_update
    __iter__ = __eq__ = None  # type: ignore[assignment]


class SymbolicState(PoolState):
    """A state whose fields are unknowns. Reading a field that the proof does not model is an error."""

    __slots__ = ()
    is_executing_rule: ClassVar[bool] = False

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if value is UNMODELLED:
            raise UnsupportedError(f"it reads the field {name!r}, which the proof does not model")
        return value() if isinstance(value, DeferredValue) else value

    def _reject_whole_use(self, *_: object) -> Any:
        raise UnsupportedError("it compares whole states; compare their fields")

    __eq__ = __ne__ = _reject_whole_use


class DeferredValue:
    """A field that is not a `Term`. The path forks on it when it is read."""

    def __init__(self, compute: Callable[[], object]) -> None:
        self._compute = compute

    def __call__(self) -> object:
        return self._compute()


UNMODELLED = object()


def create_symbolic_fields(
    rename: Callable[[Formula], Formula] = lambda variable: variable,
) -> dict[str, Any]:
    """Return an unknown for each modelled field, over the variables that `rename` gives."""
    fields: dict[str, Any] = {
        name: Term(rename(get_variable(name))) for name in INTEGER_FIELDS + BOOLEAN_FIELDS
    }
    for name in (*COLLECTION_FIELDS, *MAP_FIELDS):
        values = tuple(Term(rename(task.get_variable(name))) for task in TASKS)
        if name in MAP_FIELDS:
            fields[name] = SymbolicMap.create(values, MAP_FIELDS[name])
        else:
            fields[name] = SymbolicTasks(Term(rename(get_variable(name))), values)
    fields["capacity"] = DeferredValue(lambda: Term(rename(CAPACITY)) if Term(rename(IS_BOUNDED)) else None)
    fields["growth"] = DeferredValue(
        lambda: Growth.THREADS_FIRST if Term(IS_THREADS_FIRST) else Growth.QUEUE_FIRST
    )
    return fields


@contextmanager
def patch_builtins(*, is_executing_rule: bool, **replacements: Callable[..., object]) -> Iterator[None]:
    """Let `len` return an unknown, which Python's own does not allow, and install `replacements`."""
    get_length = len

    def get_symbolic_length(value: Any) -> Any:
        return value.length if isinstance(value, SymbolicTasks) else get_length(value)

    with (
        patch.object(SymbolicState, "is_executing_rule", is_executing_rule),
        patch.object(Term, "has_concrete_booleans", not is_executing_rule),
        patch.dict(vars(builtins), len=get_symbolic_length, **replacements),
    ):
        yield
