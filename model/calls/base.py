"""The base class and registry of calls, and the interface through which a call reaches its execution."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, ClassVar, Protocol

from verified_pool import Future, ThreadPoolExecutor
from verified_pool.specs import PoolState, Status

from ..config import Config
from ..machine.submission import Policy
from ..machine.transitions import Continuation, ReturnValue

INTERRUPTED: ReturnValue = ("KeyboardInterrupt",)

ENDED = tuple(status for status in Status if status.has_ended)
NOT_PENDING = (Status.RUNNING, *ENDED)

CALL_TYPES: dict[str, type[Call]] = {}
"""Every subclass of `Call` that has been defined, by name."""

_FIELD_VALUES = {"bool": (False, True), "int": (0,), "int | None": (None, 1)}


class CallContext(Protocol):
    """The part of `harness.execution_context.ExecutionContext` that calls use."""

    pool: ThreadPoolExecutor
    config: Config
    ghost_state: PoolState
    futures: dict[int, Future[Any]]
    released_tasks: set[int]
    has_target_class: bool
    called_operations: set[str]

    def create_task_function(self, call: Any) -> Callable[..., str]: ...
    def run_callback(self, call: Any) -> None: ...
    def create_error(self, task: int) -> Exception: ...
    def expect(self, condition: bool, result_description: str) -> None: ...
    def get_task_id(self, future: object) -> int: ...
    def get_future_outcome(self, task: int, timeout: float | None) -> Status | str | None: ...
    def have_workers_exited(self) -> bool: ...


@dataclass(frozen=True)
class Call:
    """One call on the pool, as data that a scenario or a token can hold."""

    is_read_only: ClassVar[bool] = False  # whether its continuation only reads the state

    def __init_subclass__(cls) -> None:
        CALL_TYPES[cls.__name__] = cls

    def perform(self, context: CallContext) -> ReturnValue:
        """Make the call on `context.pool`, and return its result in the model's representation."""
        raise NotImplementedError

    def get_continuation(self, policy: Policy) -> Continuation | None:
        """Return the model's steps for this call. None ends the refinement check for the execution."""
        return None

    def is_enabled(self, context: CallContext) -> bool:
        """Return whether the call can be made now. If not, it is skipped."""
        return True

    def get_submitted_tasks(self) -> list[int]:
        """Return the tasks that this call, or a call nested in it, submits."""
        return []

    def allocate_task(self, s: PoolState) -> tuple[int | None, PoolState]:
        """Return the task of a future that the pool has created in this call, and the new ghost state."""
        return None, s

    def record_start(self, s: PoolState) -> PoolState:
        """Return the ghost state `s`, updated for the start of this call."""
        return s

    def record_return(self, s: PoolState, result: ReturnValue) -> PoolState:
        """Return the ghost state `s`, updated for the end of this call."""
        return s

    def is_expected_error(self, s: PoolState, error: Exception) -> bool:
        """Return whether the call is documented to raise `error`, which is not a rejection."""
        return False


@dataclass(frozen=True)
class Signalled(Call):
    """`call`, with a signal wherever CPython can deliver one. A `handler` of None stands for Ctrl-C."""

    call: Call
    handler: Call | None = None

    def get_submitted_tasks(self) -> list[int]:
        return self.call.get_submitted_tasks() + (self.handler.get_submitted_tasks() if self.handler else [])

    def __str__(self) -> str:
        return f"{self.call} under {f'a handler that calls {self.handler}' if self.handler else 'Ctrl-C'}"


def record_observation(s: PoolState, tasks: Iterable[int], statuses: tuple[Status, ...]) -> PoolState:
    """Return `s` with the fact, implied by a call's result, that each of `tasks` has one of `statuses`."""
    return s._replace(observed_statuses=s.observed_statuses | {(task, statuses) for task in tasks})


def list_modelled_calls() -> list[Call]:
    """Return each call that can change the model's state, with every combination of flags and sizes."""
    calls = [
        call_type(*values)
        for call_type in CALL_TYPES.values()
        if call_type.get_continuation is not Call.get_continuation and call_type.perform is not Call.perform
        for values in product(*[_FIELD_VALUES.get(str(f.type), (f.default,)) for f in fields(call_type)])
    ]
    return [
        call for call in calls if not call.is_read_only and call.get_continuation(Policy.ABORT) is not None
    ]


def count_tasks(*calls: Call) -> int:
    """Return one more than the highest task id that `calls` submit."""
    return 1 + max((task for call in calls for task in call.get_submitted_tasks()), default=-1)
