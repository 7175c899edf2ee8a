"""Constructs the pools of executions, from the class that the user asked to check where that applies."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar, cast

from verified_pool import ScheduledThreadPoolExecutor, ThreadPoolExecutor

from ..properties.checker import UsageError
from ..properties.coverage import Coverage

Pool = TypeVar("Pool", bound=ThreadPoolExecutor)


@cache
def _add_mixin(pool_class: type, mixin: type) -> type:
    return type(pool_class.__name__, (mixin, pool_class), {})


class PoolFactory:
    """Creates pools, and records in `coverage` whether one was a `target_class`."""

    def __init__(self, target_class: type[ThreadPoolExecutor], coverage: Coverage) -> None:
        self.target_class, self.coverage = target_class, coverage

    def uses_target_class(self, base: type[ThreadPoolExecutor]) -> bool:
        """Return whether the target class can replace `base`. A scheduled pool has another constructor."""
        is_scheduled = issubclass(self.target_class, ScheduledThreadPoolExecutor)
        return issubclass(self.target_class, base) and is_scheduled == (base is ScheduledThreadPoolExecutor)

    def get_recording_class(self) -> type[ThreadPoolExecutor]:
        """Return the target class, or for a user's class a subclass that records its construction."""
        coverage = self.coverage

        class ConstructionRecorder:
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(*args, **kwargs)
                coverage.has_built_pool_class = True

        target = self.target_class
        return (
            target if target is ThreadPoolExecutor else _add_mixin.__wrapped__(target, ConstructionRecorder)
        )

    def create_pool(self, base: type[Pool], mixin: type | None, *args: Any, **kwargs: Any) -> Pool:
        """Construct the target class, or `base` if it cannot replace that. `mixin` overrides its methods."""
        pool_class: Any = self.target_class if self.uses_target_class(base) else base
        try:
            pool = (pool_class if mixin is None else _add_mixin(pool_class, mixin))(*args, **kwargs)
        except Exception as error:
            if pool_class is base:
                raise
            raise UsageError(
                f"{pool_class.__name__} must accept the keyword arguments of its base class, "
                f"but its constructor raised {error!r}"
            ) from None
        self.coverage.has_built_pool_class |= pool_class is self.target_class
        return cast("Pool", pool)
