"""The call that runs a user's `@operation`."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

from verified_pool.specs import PoolState

from ..machine.transitions import ReturnValue
from .base import Call, CallContext


@dataclass(frozen=True)
class CustomCall(Call):
    """`function(pool, **arguments)`. The model does not describe it, so only the properties check it."""

    name: str
    arguments: tuple[tuple[str, object], ...] = field(hash=False)  # a strategy may draw a list
    function: Callable[..., object] = field(compare=False, repr=False)

    def perform(self, context: CallContext) -> ReturnValue:
        context.called_operations.add(self.name)
        self.function(
            context.pool, **deepcopy(dict(self.arguments))
        )  # every execution starts from equal ones
        return ()

    def is_enabled(self, context: CallContext) -> bool:
        return context.has_target_class

    def record_start(self, s: PoolState) -> PoolState:
        # It may raise `max_workers` or lower `keep_alive`.
        return s._replace(predecessors=(), keep_alive_elapsed=True)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments)})"
