"""The calls that claim a pending task without cancelling it. Only the properties check these."""

from __future__ import annotations

import concurrent.futures as cf
from contextlib import suppress
from dataclasses import dataclass

from verified_pool.specs import PoolState, Status

from ..machine.transitions import ReturnValue
from .base import NOT_PENDING, Call, CallContext, record_observation
from .tasks import OnFuture


@dataclass(frozen=True)
class Run(OnFuture):
    """`Future.run`, which runs a pending task on the calling thread."""

    def is_enabled(self, context: CallContext) -> bool:
        return super().is_enabled(context) and not context.ghost_state.has_delay_queue

    def perform(self, context: CallContext) -> ReturnValue:
        return (context.futures[self.task].run(),)

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if result == (True,):
            return record_observation(s, [self.task], (Status.DONE,))
        return record_observation(s, [self.task], NOT_PENDING) if result == (False,) else s


@dataclass(frozen=True)
class SetResult(OnFuture):
    """`Future.set_result`, or `set_exception` if `fails`. The result is whether that completed the task."""

    fails: bool = False
    sets_running: bool = False  # whether `set_running_or_notify_cancel` comes first

    def perform(self, context: CallContext) -> ReturnValue:
        try:
            if self.sets_running:
                try:
                    if not context.futures[self.task].set_running_or_notify_cancel():
                        return (False,)
                except RuntimeError:
                    return (False,)
            self._complete_future(context)
        except cf.InvalidStateError:
            return (False,)
        except KeyboardInterrupt:
            if self.sets_running:  # whoever sets a future running must complete it
                with suppress(cf.InvalidStateError):
                    self._complete_future(context)
            raise
        return (True,)

    def _complete_future(self, context: CallContext) -> None:
        if self.fails:
            context.futures[self.task].set_exception(context.create_error(self.task))
        else:
            context.futures[self.task].set_result(f"value {self.task}")

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        if result == (True,):
            s = s._replace(completed_externally=s.completed_externally.with_task(self.task))
            return record_observation(s, [self.task], (Status.DONE,))
        return record_observation(s, [self.task], NOT_PENDING) if result == (False,) else s

    def __str__(self) -> str:
        prefix = "set_running_or_notify_cancel and " * self.sets_running
        return f"{prefix}{'set_exception' if self.fails else 'set_result'}(task {self.task})"


@dataclass(frozen=True)
class DiscardOldest(Call):
    """The pool's `discard_oldest`."""

    def perform(self, context: CallContext) -> ReturnValue:
        return (context.pool.discard_oldest(),)

    def __str__(self) -> str:
        return "discard_oldest()"
