"""What a task can call about itself and its worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..base import _validation
from ..base._errors import call_hook
from ..base._parking import WaitQueue, compute_remaining, wait_until, wake_all
from ..base._platform import current_thread, get_current_worker
from ..task._future import Task


def get_worker_resource() -> Any:
    """Return the value that the pool's `worker_context` gave the calling worker.

    Raises:
        RuntimeError: The calling thread is not a worker, or has not entered a `worker_context`.
    """
    worker = get_current_worker()
    if worker is None or not worker.resources:
        problem = "is not a worker" if worker is None else "has not entered one"
        raise RuntimeError(
            "get_worker_resource() must be called on a worker of a pool with worker_context=, "
            f"but thread {current_thread().name!r} {problem}"
        )
    return worker.resources[0]


def get_current_deadline() -> float | None:
    worker = get_current_worker()
    supervisor = None if worker is None or worker.task is None else worker.task._supervisor
    return None if supervisor is None else supervisor.get_deadline()


def get_remaining_timeout() -> float | None:
    """Return the seconds left of the calling task's `run_timeout` or its group's timeout, or None."""
    return compute_remaining(get_current_deadline())


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Keep this library's waits from raising `Interrupted` in the block. `interrupted()` is unaffected."""
    worker = get_current_worker()
    if worker is None:
        yield
        return
    worker.interrupt_deferral_depth += 1
    try:
        yield
    finally:
        worker.interrupt_deferral_depth -= 1


def call_on_interrupt(callback: Callable[[], object]) -> AbstractContextManager[None]:
    """Return a context manager that calls `callback()` once if the calling task is or becomes interrupted.

    `callback` runs on the interrupting thread, and leaving the block waits for it to return. Its
    exception goes to `threading.excepthook`. Outside a worker the block has no effect.
    """
    return InterruptHandler(_validation.validate_callable("callback", callback), causes_errors=True)


class InterruptHandler:
    def __init__(self, callback: Callable[[], object], *, causes_errors: bool) -> None:
        self._callback = callback
        self._causes_errors = causes_errors
        self._worker: Any = None
        self._task: Task | None = None
        self._owner: dict[int, object] = {}  # write-once: the call that runs `callback`, or the block's exit
        self._has_returned = False
        self._waiters: WaitQueue = {}

    def __enter__(self) -> None:
        if self._owner or self._worker is not None:
            raise RuntimeError(
                "a call_on_interrupt block can be entered only once; call call_on_interrupt() again"
            )
        worker = self._worker = get_current_worker()
        if worker is not None:
            self._task = worker.task
            # An interrupter sets the flag and then reads the handlers (interrupt_handler_runs_once).
            worker.interrupt_handlers[self] = None
            if worker.is_interrupted():
                self(None)

    def __call__(self, interrupted_task: Task | None) -> None:
        task, token = self._task, object()
        if interrupted_task is not None and interrupted_task is not task:
            return
        try:
            if self._owner.setdefault(0, token) is token:
                if task is not None and self._causes_errors:
                    task._has_run_interrupt_handler = True
                call_hook(self._callback)
        finally:
            if self._owner and self._owner[0] is token:
                self._has_returned = True
            if self._has_returned:  # also when Ctrl-C aborted an earlier call here
                wake_all(self._waiters)

    def __exit__(self, *_: object) -> None:
        if self._worker is not None:
            if self._owner.setdefault(0, None) is not None:
                wait_until(lambda: self._has_returned, self._waiters, None, interruptible=False)
            self._worker.interrupt_handlers.pop(self, None)
            self._task = None  # the task's traceback may hold this object
