"""The calls that shut the pool down or wait for its termination."""

from __future__ import annotations

from dataclasses import dataclass

from verified_pool import DeadlockError, RunState
from verified_pool.specs import PoolState, Status

from ..config import CALL_TIMEOUT_SECONDS
from ..machine import termination
from ..machine.reconciliation import RECONCILE, claim_unstarted_tasks
from ..machine.submission import Policy
from ..machine.transitions import Continuation, ReturnValue
from .base import Call, CallContext, record_observation


@dataclass(frozen=True)
class _AwaitsTermination(Call):
    def is_blocking(self) -> bool:
        return True

    def record_start(self, s: PoolState) -> PoolState:
        return s._replace(awaiting_termination=s.awaiting_termination + self.is_blocking())

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        s = s._replace(awaiting_termination=s.awaiting_termination - self.is_blocking())
        return s._replace(observed_termination=True) if result and result[0] is True else s

    def is_expected_error(self, s: PoolState, error: Exception) -> bool:
        # A signal handler must not wait for the call that it has suspended.
        return bool(s.signals) and self.is_blocking() and isinstance(error, DeadlockError)


@dataclass(frozen=True)
class Shutdown(_AwaitsTermination):
    """`shutdown`. With `wait`, the result is whether every worker thread had exited."""

    wait: bool = False
    cancel_futures: bool = False

    def is_blocking(self) -> bool:
        return self.wait

    def perform(self, context: CallContext) -> ReturnValue:
        context.pool.shutdown(self.wait, cancel_futures=self.cancel_futures)
        return (context.have_workers_exited(),) if self.wait else ()

    def get_continuation(self, policy: Policy) -> Continuation:
        cancel = ((claim_unstarted_tasks, Status.CANCELLED),) if self.cancel_futures else ()
        wait = ((termination.await_termination, False),) if self.wait else ()
        return ((termination.advance_run_state, RunState.SHUTDOWN, (*cancel, *RECONCILE, *wait)),)

    def __str__(self) -> str:
        return f"shutdown(wait={self.wait}{', cancel_futures=True' * self.cancel_futures})"


@dataclass(frozen=True)
class ShutdownNow(Call):
    """`shutdown_now`, whose result is the tasks that it handed back."""

    def perform(self, context: CallContext) -> ReturnValue:
        return tuple(map(context.get_task_id, context.pool.shutdown_now()))

    def get_continuation(self, policy: Policy) -> Continuation:
        drain = ((claim_unstarted_tasks, Status.HANDED_BACK), *RECONCILE)
        return ((termination.advance_run_state, RunState.STOP, drain),)

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        return record_observation(s, _list_task_ids(result), (Status.HANDED_BACK,))

    def __str__(self) -> str:
        return "shutdown_now()"


def _list_task_ids(result: ReturnValue) -> list[int]:
    return [value for value in result if type(value) is int]


@dataclass(frozen=True)
class ExitBlock(_AwaitsTermination):
    """An empty `with` block. The result is whether every worker thread had exited."""

    def perform(self, context: CallContext) -> ReturnValue:
        with context.pool:
            pass
        return (context.have_workers_exited(),)

    def get_continuation(self, policy: Policy) -> Continuation:
        return Shutdown(wait=True).get_continuation(policy)

    def __str__(self) -> str:
        return "with pool: pass"


@dataclass(frozen=True)
class Stop(_AwaitsTermination):
    """`stop`, with timeouts of zero unless `timed`. The result is `terminated`, and then `never_started`."""

    timed: bool = False

    def perform(self, context: CallContext) -> ReturnValue:
        report = context.pool.stop(CALL_TIMEOUT_SECONDS * self.timed, CALL_TIMEOUT_SECONDS * self.timed)
        is_clean = not report.never_started and not report.still_running
        context.expect(is_clean or not report.drained, "stop() drained the pool, but reported leftover work")
        return report.terminated, *map(context.get_task_id, report.never_started)

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        return record_observation(
            super().record_return(s, result), _list_task_ids(result), (Status.HANDED_BACK,)
        )

    def __str__(self) -> str:
        return f"stop({CALL_TIMEOUT_SECONDS * self.timed}, {CALL_TIMEOUT_SECONDS * self.timed})"


@dataclass(frozen=True)
class AwaitTermination(_AwaitsTermination):
    """`await_termination`, with a timeout if `timed`."""

    timed: bool = False

    def perform(self, context: CallContext) -> ReturnValue:
        return (context.pool.await_termination(CALL_TIMEOUT_SECONDS if self.timed else None),)

    def get_continuation(self, policy: Policy) -> Continuation:
        return ((termination.await_termination, self.timed),)

    def __str__(self) -> str:
        return f"await_termination({CALL_TIMEOUT_SECONDS if self.timed else ''})"
