"""The calls that `fuzz` draws and `check` races in pairs. Each module here lists its own in `OPERATIONS`.

An operation takes a `Situation` and returns a Hypothesis strategy for a `Call`, or None if it does not
apply. Listing one twice doubles its weight in `fuzz`. `check` uses the simplest call of each strategy, and
names its scenarios after the operation's `__name__`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from hypothesis import strategies as st
from verified_pool.specs import CustomOperation

from ..calls import Call, CustomCall
from ..properties.check_target import CheckTarget
from ..properties.checker import UsageError
from ..properties.loader import import_submodules


class Situation(NamedTuple):
    """The input of an operation: a summary of the calls generated so far."""

    tasks: int  # the number of task ids allocated
    is_ranked: bool  # whether the queue takes a priority or a delay
    is_first_call: bool


Operation = Callable[[Situation], "st.SearchStrategy[Call] | None"]


def create_operation(name: str, call_type: Callable[..., Call], *arguments: object) -> Operation:
    """Return the operation `name`, which draws `call_type(*arguments)`.

    An argument is a constant, a strategy, or a function from the `Situation` to a strategy. If such a
    function returns None, the operation does not apply.
    """

    def create_strategy(situation: Situation) -> st.SearchStrategy[Call] | None:
        strategies = [
            a(situation) if callable(a) else a if isinstance(a, st.SearchStrategy) else st.just(a)
            for a in arguments
        ]
        return None if None in strategies else st.builds(call_type, *strategies)

    create_strategy.__name__ = name
    return create_strategy


def load_operations(target: CheckTarget | None = None) -> list[Operation]:
    """Return the operations of every module of this package, followed by the custom ones of `target`."""
    return [*_load_builtin_operations(), *map(convert_operation, target.operations if target else ())]


@cache
def _load_builtin_operations() -> list[Operation]:
    return [
        operation for module in import_submodules(sys.modules[__name__]) for operation in module.OPERATIONS
    ]


@cache
def convert_operation(custom: CustomOperation) -> Operation:
    """Return the operation that draws calls of a user's `@operation`."""
    for name, strategy in custom.strategies.items():
        if not isinstance(strategy, st.SearchStrategy):
            raise UsageError(
                f"@operation({name}=...) of {custom.name} must be a Hypothesis strategy, not {strategy!r}; "
                "for a constant, write st.just(value)"
            )
    arguments = st.tuples(*[st.tuples(st.just(name), value) for name, value in custom.strategies.items()])
    return create_operation(custom.name, CustomCall, custom.name, arguments, st.just(custom.function))


def create_custom_call(
    target: CheckTarget, name: str, arguments: tuple[tuple[str, object], ...]
) -> CustomCall:
    """Return a call of the custom operation `name`. Raises `UsageError` if `target` has none of that name."""
    for custom in target.operations:
        if custom.name == name:
            return CustomCall(name, arguments, custom.function)
    raise UsageError(f"the token is for the operation {name!r}; give the --spec file that defines it")
