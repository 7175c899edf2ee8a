"""Creating a task with a priority or a delay, for a queue that orders by one."""

from __future__ import annotations

from typing import Any

from ..base import _validation
from ..base._platform import monotonic
from ..queues._storage import FifoStorage
from ..task._future import Future, Task, create_task


def create_prioritized_task(
    pool: Any, priority: object, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Task:
    validated_priority, core = _validation.validate_number("priority", priority), pool._core
    if isinstance(core.queue, FifoStorage) or (core.queue.is_delay_queue and core.queue.serves_pool):
        raise TypeError(
            f"a priority needs a pool with queue=PriorityBlockingQueue(), not {core.settings.public_queue!r}"
        )
    task: Task = create_task(Future, pool, fn, args, kwargs)
    task.priority = validated_priority
    return task


def create_delayed_task(
    pool: Any, delay: object, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Task:
    seconds, core = _validation.parse_delay("delay", delay), pool._core
    if not core.queue.is_delay_queue:
        raise TypeError(f"a delay needs a pool with queue=DelayQueue(), not {core.settings.public_queue!r}")
    task: Task = create_task(Future, pool, fn, args, kwargs)
    task.delay, task._submitted_at = seconds, monotonic()
    return task
