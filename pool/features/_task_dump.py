"""A thread dump of the running tasks. It only reads, so workers have no overhead."""

from __future__ import annotations

import sys
from traceback import StackSummary, walk_stack
from types import FrameType
from typing import NamedTuple

from ..base._platform import Thread, monotonic
from ..core._pool_core import PoolCore
from ..task._error_log import get_callable_name
from ..task._future import Task


class RunningTask(NamedTuple):
    """A task on a worker, at one moment. `str()` gives it in the form of a traceback."""

    task: Task
    """Its future, with `fn`, `args` and `interrupt()`."""
    name: str
    """The name of its callable."""
    thread: Thread
    """Its worker."""
    age: float
    """Seconds since it started. Unless timing was on by then, seconds since a dump first included it."""
    stack: StackSummary
    """The worker's stack, outermost call first."""

    def __str__(self) -> str:
        heading = f"{self.name} on {self.thread.name}, running for {self.age:.3f} s:\n"
        return heading + "".join(self.stack.format()).rstrip()


def list_running_tasks(core: PoolCore) -> list[RunningTask]:
    running_tasks = []
    for worker, task in [(worker, worker.task) for worker in core.get_workers() if worker.is_active()]:
        if task is None or worker.thread is None:
            continue
        fn, stack = task._get_call()[0], _extract_stack(worker.thread.ident)
        # The stack is this task's only if the worker is still running it.
        if worker.task is task and worker.is_active():
            if (started_at := task._started_at) is None:
                started_at = task._started_at = monotonic()
            name = "a done-callback" if fn is None else get_callable_name(fn)
            running_tasks.append(RunningTask(task, name, worker.thread, monotonic() - started_at, stack))
    return sorted(running_tasks, key=lambda running_task: -running_task.age)


def _extract_stack(thread_id: int | None) -> StackSummary:
    frame: FrameType | None = sys._current_frames().get(thread_id or 0)
    try:
        stack = StackSummary.extract(walk_stack(frame) if frame else (), lookup_lines=False)
    finally:
        del frame  # on the calling thread's own stack, it is this frame
    stack.reverse()
    return stack
