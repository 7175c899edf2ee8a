"""The calls that reconfigure the pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from verified_pool.specs import PoolState

from ..config import Config, create_policy
from ..machine import submission
from ..machine.reconciliation import RECONCILE
from ..machine.submission import Policy
from ..machine.transitions import Continuation, ReturnValue
from .base import Call, CallContext, Signalled


@dataclass(frozen=True)
class Resize(Call):
    """`resize`, also with sizes that the pool must reject."""

    core_workers: int | None = None
    max_workers: int | None = None

    def perform(self, context: CallContext) -> ReturnValue:
        try:
            context.pool.resize(core_workers=self.core_workers, max_workers=self.max_workers)
        except ValueError:
            return ("ValueError",)
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.resize, self.core_workers, self.max_workers),)

    def record_start(self, s: PoolState) -> PoolState:
        return s if self.max_workers in (None, 1) else s._replace(predecessors=())

    def __str__(self) -> str:
        return (
            f"resize({', '.join(f'{name}={size}' for name, size in vars(self).items() if size is not None)})"
        )


@dataclass(frozen=True)
class Prestart(Call):
    """`prestart_core_worker`, or with `every`, `prestart_core_workers`."""

    every: bool = False

    def perform(self, context: CallContext) -> ReturnValue:
        return (
            context.pool.prestart_core_workers() if self.every else int(context.pool.prestart_core_worker()),
        )

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.prestart, None if self.every else 1, 0),)

    def __str__(self) -> str:
        return f"prestart_core_worker{'s' * self.every}()"


@dataclass(frozen=True)
class SetCoreTimeout(Call):
    """Setting `allow_core_timeout`."""

    allow: bool = True

    def is_enabled(self, context: CallContext) -> bool:
        return context.config.keep_alive > 0

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.allow_core_timeout = self.allow
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.set_core_timeout, self.allow),)

    def __str__(self) -> str:
        return f"allow_core_timeout = {self.allow}"


@dataclass(frozen=True)
class SetCapacity(Call):
    """Setting the capacity of a bounded queue."""

    capacity: int

    def is_enabled(self, context: CallContext) -> bool:
        return context.config.capacity is not None

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.queue.capacity = self.capacity
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((submission.set_capacity, self.capacity),)

    def __str__(self) -> str:
        return f"queue.capacity = {self.capacity}"


@dataclass(frozen=True)
class SetKeepAlive(Call):
    """Setting `keep_alive` to a positive number of seconds."""

    seconds: int

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.keep_alive = self.seconds
        context.expect(context.pool.keep_alive > 0, "keep_alive is still 0")
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return RECONCILE

    def record_start(self, s: PoolState) -> PoolState:
        return s._replace(keep_alive_elapsed=True)

    def __str__(self) -> str:
        return f"keep_alive = {self.seconds}"


@dataclass(frozen=True)
class SetPolicy(Call):
    """Setting `rejection_policy`. The model's policy is fixed, so only the properties check this."""

    policy: Policy

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.rejection_policy = create_policy(self.policy)
        context.expect(callable(context.pool.rejection_policy), "rejection_policy is not callable")
        return ()

    def record_start(self, s: PoolState) -> PoolState:
        # Otherwise a caller that the policy puts to sleep would count as blocked on capacity.
        return s._replace(has_blocking_policy=False) if self.policy is Policy.CALLER_RUNS else s

    def __str__(self) -> str:
        return f"rejection_policy = {self.policy.name}"


@dataclass(frozen=True)
class SetThreadFactory(Call):
    """Setting `thread_factory` to an equivalent one."""

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.thread_factory = partial(context.pool.thread_factory)
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ()

    def __str__(self) -> str:
        return "thread_factory = ..."


@dataclass(frozen=True)
class StartTiming(Call):
    """`start_timing`, and then `timings`."""

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.start_timing()
        for durations in context.pool.timings():
            is_valid = durations.count <= len(context.ghost_state.status) and durations.mean >= 0
            context.expect(is_valid, f"timings() gave {durations}")
        return ()

    def get_continuation(self, policy: Policy) -> Continuation:
        return ()

    def __str__(self) -> str:
        return "start_timing(), timings()"


def format_scenario_size(config: Config, callers: Sequence[Sequence[Call]], task_count: int) -> str:
    """Return the numbers of workers, callers and tasks in a scenario, as `check` prints them."""
    calls = [call.call if isinstance(call, Signalled) else call for calls in callers for call in calls]
    sizes = [call.max_workers or 0 for call in calls if isinstance(call, Resize)]
    return f"workers {max([config.max_workers, *sizes])}, callers {len(callers)}, tasks {task_count}"
