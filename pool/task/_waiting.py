"""Waiting for tasks, which on a worker may have to run them (see `core/_nested_waits.py`)."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from ..base._parking import WaitQueue, wait_until
from ..base._platform import get_current_worker


def wait_for_tasks(
    predicate: Callable[[], object],
    wait_queue: WaitQueue,
    timeout: float | None,
    tasks: Collection[Any],
    *,
    needs_all: bool = True,
    interruptible: bool = True,
    helps_eagerly: bool = False,
    later_tasks: tuple[Any, ...] = (),
) -> bool:
    """Like `wait_until`, for a `predicate` that becomes true when all or any of `tasks` are done.

    Other threads call `predicate` too, so it must have no side effect. `tasks` is a tuple, or a
    dictionary that may change. `helps_eagerly` runs queued tasks before the pool is starved.
    `later_tasks` will be awaited next, so a starved pool may run them too.
    """
    if timeout is None and (worker := get_current_worker()) is not None:
        nested_waits = worker.core.nested_waits
        if nested_waits.applies_to(worker, tasks):
            nested_waits.wait(
                worker, predicate, wait_queue, tasks, needs_all, interruptible, helps_eagerly, later_tasks
            )
            return True
    return bool(wait_until(predicate, wait_queue, timeout, interruptible=interruptible))
