"""The decorators that turn a predicate over a state, a transition or a trace into a named property."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from .state import PoolState
from .trace import Trace

T = TypeVar("T")
Predicate = Callable[[PoolState], bool] | Callable[[PoolState, PoolState], bool]

_collectors: list[list[Any]] = []


class PropertyKind(Enum):
    """When a property must be true."""

    ALWAYS = "always"
    EVENTUALLY = "eventually"
    SOMETIMES = "sometimes"
    TRACE = "trace"


@dataclass(frozen=True)
class Property:
    """A named predicate. `description` is the first paragraph of its docstring."""

    name: str
    description: str
    kind: PropertyKind
    predicate: Callable[..., object]
    is_transition_property: bool
    features: tuple[str, ...] = ()  # the workloads that a trace property applies to; empty means all
    needs_strict_timing: bool = False

    @property
    def is_builtin(self) -> bool:
        """Whether a module of this package defines it."""
        return self.predicate.__module__.startswith(f"{__package__}.")

    def holds(self, before: PoolState, after: PoolState) -> bool:
        """Return whether the predicate is true of the transition, or of `after` if it takes one state."""
        return bool(self.predicate(before, after) if self.is_transition_property else self.predicate(after))


@contextmanager
def collect_definitions() -> Iterator[list[Any]]:
    """Yield a list that receives everything that this package's decorators create inside the block."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def register_definition(definition: T) -> T:
    """Add `definition` to the innermost `collect_definitions` block, if there is one, and return it."""
    if _collectors:
        _collectors[-1].append(definition)
    return definition


def validate_function(role: str, function: object) -> FunctionType:
    """Return `function`. Raises `TypeError` unless calling it runs its body."""
    if not isinstance(function, FunctionType):
        raise TypeError(f"{role} must be a function, not {function!r}")
    if function.__code__.co_flags & (
        inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    ):
        raise TypeError(f"{function.__name__} is {role}, so write it with a plain def, and with no yield")
    return function


def _define_property(kind: PropertyKind, predicate: object, *signatures: str, **fields: Any) -> Property:
    predicate = validate_function("a property", predicate)
    name, parameters = predicate.__name__, inspect.signature(predicate).parameters
    if not 1 <= len(parameters) <= len(signatures):
        raise TypeError(f"{name} must take {' or '.join(signatures)}, not ({', '.join(parameters)})")
    description = " ".join((inspect.getdoc(predicate) or "").partition("\n\n")[0].split())
    return register_definition(Property(name, description, kind, predicate, len(parameters) == 2, **fields))


def invariant(predicate: Predicate) -> Property:
    """Require `predicate(s)` of every state, or `predicate(before, after)` of every transition."""
    return _define_property(PropertyKind.ALWAYS, predicate, "(s)", "(before, after)")


def eventually(predicate: Predicate) -> Property:
    """Require that every execution ends, and that `predicate(s)` is true of its terminal state."""
    return _define_property(PropertyKind.EVENTUALLY, predicate, "(s)")


def sometimes(predicate: Predicate) -> Property:
    """Require `predicate(s)` of some state, or `predicate(before, after)` of some transition."""
    return _define_property(PropertyKind.SOMETIMES, predicate, "(s)", "(before, after)")


def trace_property(
    *features: str, strict_timing: bool = False
) -> Callable[[Callable[[Trace], bool]], Property]:
    """Return a decorator that requires `predicate(trace)` of each finished execution of a workload.

    `features` limits it to the workloads of those features, such as "timers". `strict_timing` limits it to
    executions with no injected fault, in which time advances only when every thread is blocked.
    """
    if not all(isinstance(feature, str) for feature in features):
        raise TypeError(
            'trace_property takes feature names: write @trace_property() or @trace_property("imap")'
        )
    return lambda predicate: _define_property(
        PropertyKind.TRACE, predicate, "(trace)", features=features, needs_strict_timing=strict_timing
    )


def find_properties(module: ModuleType) -> list[Property]:
    """Return the properties among the globals of `module`, in order of definition."""
    return [value for value in vars(module).values() if isinstance(value, Property)]
