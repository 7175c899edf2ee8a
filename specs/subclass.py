"""The decorators that describe a subclass of the pool: its extra state, and its extra operations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, overload

from .properties import register_definition, validate_function
from .state import PoolState


@dataclass(frozen=True, eq=False)
class StateField:
    """An attribute of the state that `function(pool)` computes. `state_field` creates it."""

    name: str
    function: FunctionType


@dataclass(frozen=True, eq=False)
class CustomOperation:
    """A call `function(pool, **arguments)`, with a Hypothesis strategy for each argument."""

    name: str
    function: FunctionType
    strategies: Mapping[str, Any]


def state_field(function: Callable[[Any], object]) -> StateField:
    """Let properties read `function(pool)` as the state's attribute of the same name.

    It is called after each write of the real pool. It must return a hashable value, and must not write,
    wait or take a lock. Raises `TypeError` for another signature, and `ValueError` for a built-in name.
    """
    function = validate_function("a state field", function)
    name, parameters = function.__name__, inspect.signature(function).parameters
    if len(parameters) != 1:
        raise TypeError(f"{name} must take (pool), not ({', '.join(parameters)})")
    if hasattr(PoolState, name):
        raise ValueError(f"every state already has an attribute {name!r}; rename the state field")
    return register_definition(StateField(name, function))


@overload
def operation(function: Callable[..., object], /) -> CustomOperation: ...
@overload
def operation(**strategies: Any) -> Callable[[Callable[..., object]], CustomOperation]: ...
def operation(function: Callable[..., object] | None = None, /, **strategies: Any) -> Any:
    """Have `fuzz` and `check` race `function(pool, **arguments)` against the built-in calls.

    Write `@operation`, or `@operation(name=strategy, ...)` with a Hypothesis strategy for each further
    parameter. An exception from `function` is a violation. Raises `TypeError` if the parameters do not match.
    """
    if function is None:
        return partial(operation, **strategies)
    function = validate_function("an operation", function)
    try:
        inspect.signature(function).bind(None, **strategies)
    except TypeError as error:
        raise TypeError(
            f"{function.__name__} must take the pool, and one parameter for each strategy in "
            f"@operation(name=strategy, ...): {error}"
        ) from None
    return register_definition(CustomOperation(function.__name__, function, strategies))
