"""A pool's settings outside the control state. A forked child's new core shares them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import Context
from typing import Any, Protocol

from ..base._platform import Thread
from ..task._future import Task

ThreadFactory = Callable[[Callable[[], None]], Thread | None]


class TaskRunner(Protocol):
    """Wraps each task while `PoolCore.has_task_hooks` is true."""

    propagates_context: bool

    def is_enabled(self) -> bool: ...
    def prepare_task(self, task: Task) -> None: ...
    def run_task(self, task: Task) -> Any: ...


class PoolSettings:
    def __init__(  # not a dataclass, which would import `inspect`
        self,
        *,
        name: str,
        public_queue: Any,
        thread_factory: ThreadFactory,
        rejection_policy: Callable[[Task, Any], object],
        initializer: Callable[[], object] | None,
        worker_context: Callable[[], AbstractContextManager[Any]] | None,
        initial_context: Context,  # each worker starts in a copy
        task_runner: TaskRunner,
        daemon: bool,
    ) -> None:
        self.name = name
        self.public_queue = public_queue
        self.thread_factory = thread_factory
        self.rejection_policy = rejection_policy
        self.initializer = initializer
        self.worker_context = worker_context
        self.initial_context = initial_context
        self.task_runner = task_runner
        self.daemon = daemon
