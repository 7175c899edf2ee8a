"""What a task needs of the layers above it, and the wrapper by which they change what it calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

from ..base._errors import Rejection


class TaskOwner(Protocol):
    """The pool core that a task was submitted to."""

    name: str
    forked: bool
    has_task_hooks: bool

    @property
    def cancelled(self) -> Iterator[int]: ...
    @property
    def rejected(self) -> Iterator[int]: ...
    def prepare_task(self, task: Any) -> None: ...
    def admit_task(self, task: Any) -> Rejection | None: ...
    def remove_from_queue(self, task: Any) -> None: ...
    def deliver_interrupt(self, task: Any) -> None: ...


class TaskSupervisor(Protocol):
    """Applies one task's options: its timeouts, key, limiter and group."""

    def admit_task(self) -> Rejection | None:
        """Replaces `TaskOwner.admit_task`."""

    def hold_for_permit(self) -> bool:
        """Reserve a queue slot whatever the run state. Return False if the task needs no permit."""

    def acquire_permit(self) -> bool:
        """Wait until the calling thread may run the task. Return False if it may not."""

    def list_permit_holders(self) -> list[Any]:
        """If the task waits for a permit, the tasks that hold one."""

    def is_blocked_by(self, tasks: Collection[Any]) -> bool:
        """Whether the task cannot start until one of `tasks` stops."""

    def holds_permit(self) -> bool: ...
    def get_deadline(self) -> float | None: ...
    def on_stop(self) -> None: ...
    def on_done(self) -> None: ...


class WrappedCall:
    """Stored in place of a task's callable. `Future.fn` still returns `original`."""

    __slots__ = ("original",)

    original: Callable[..., Any]


class BoundCall(WrappedCall):
    """Calls `call`, which already includes the task's arguments."""

    __slots__ = ("call",)

    def __init__(self, original: Callable[..., Any], call: Callable[[], object]) -> None:
        self.original = original
        self.call = call

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self.call()
