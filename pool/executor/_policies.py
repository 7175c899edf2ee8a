"""The built-in rejection policies.

A policy is any callable `policy(task, pool)`, called on the submitting thread with no lock held.
It may raise, `task.run()`, `pool.offer(task)` or `task.take_over()`. If it returns having done none
of these, the task's future fails with `RejectedExecutionError`.

`pool` is a `ThreadPoolExecutor`. It is annotated as `Any` because that class imports this module.
"""

from __future__ import annotations

from typing import Any

from ..base import _validation
from ..base._errors import Reason
from ..base._parking import sleep
from ..task._future import Task


class _Policy:
    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class AbortPolicy(_Policy):
    """Raise `RejectedExecutionError`. The default."""

    def __call__(self, task: Task, pool: Any) -> None:
        raise pool.rejection(task)


class CallerRunsPolicy(_Policy):
    """Run the task on the submitting thread, which slows that thread down. Raises after shutdown."""

    def __call__(self, task: Task, pool: Any) -> None:
        if pool.is_shutdown():
            raise pool.rejection(task)
        if task.delay:
            sleep(task.delay)
        task.run()


class DiscardPolicy(_Policy):
    """Drop the new task: the call returns, and the future fails with `RejectedExecutionError`."""

    def __call__(self, task: Task, pool: Any) -> None:
        pass


class DiscardOldestPolicy(_Policy):
    """Drop the task that has been queued longest and retry. Drops the new task if that cannot help."""

    def __call__(self, task: Task, pool: Any) -> None:
        queue = pool._core.settings.public_queue
        while not pool.offer(task) and pool.rejection(task).reason is Reason.FULL and not task.done():
            capacity = getattr(queue, "capacity", None)
            # Above a lowered capacity, more than one task would have to be dropped.
            if capacity is not None and len(queue) > capacity:
                return
            if not pool.discard_oldest():
                pool.offer(task)  # workers may just have emptied the queue
                return


class BlockPolicy(_Policy):
    """Wait up to `timeout` for queue capacity, then raise `RejectedExecutionError`.

    It raises at once on one of the pool's own workers, where waiting could deadlock.
    """

    def __init__(self, timeout: _validation.Seconds | None = None) -> None:
        self.timeout = None if timeout is None else _validation.parse_duration("timeout", timeout)

    def __call__(self, task: Task, pool: Any) -> None:
        if not pool.offer(task, self.timeout):
            raise pool.rejection(task)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(timeout={self.timeout})"
