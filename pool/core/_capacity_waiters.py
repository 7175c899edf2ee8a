"""Waiting for queue capacity, for threads, event loops and `imap`.

A waiter registers in `queue.not_full_waiters` and then attempts admission, so capacity that is freed
after a failed attempt wakes it (waiters_wake). Unregistering wakes the next.
"""

from __future__ import annotations

from itertools import dropwhile

from ..base._errors import FULL, RejectedExecutionError, Rejection
from ..base._parking import Waiter, remove_waiter, unpark
from ..task._future import Task
from ._pool_core import PoolCore
from ._reentrancy import is_reentered


def register_waiter(core: PoolCore, key: object, waiter: Waiter) -> None:
    core.queue.not_full_waiters.setdefault(key, waiter)


def try_admit_as_waiter(core: PoolCore, key: object, task: Task) -> Rejection | None:
    """Attempt admission for the waiter that may be registered under `key`."""
    rejection = task._admit()
    if rejection is FULL and task._supervisor is not None:
        # This task may lack only a permit, while a later waiter's task could use an idle worker.
        waiters = dropwhile(lambda item: item[0] != key, dict(core.queue.not_full_waiters).items())
        for later_key, waiter in list(waiters)[1:]:
            if (loop_queue := core.async_submitters.get(later_key)) is None:
                unpark(waiter)
                break
            loop_queue.schedule_retry()
    return rejection


def unregister_waiter(core: PoolCore, key: object) -> None:
    remove_waiter(core.queue.not_full_waiters, key)


def would_wait_for_itself(core: PoolCore, task: Task | None = None) -> bool:
    """Whether capacity may only become free after the calling thread continues."""
    return core.is_own_worker() or is_reentered(core, task)


def create_self_wait_error(core: PoolCore) -> RejectedExecutionError:
    caller = "one of its own workers" if core.is_own_worker() else "a call that re-entered it"
    return FULL.create_error(core.describe(), f"blocking {caller} for queue capacity could deadlock")


def count_waiters(core: PoolCore) -> int:
    loops = dict(core.async_submitters)
    return len(dict(core.queue.not_full_waiters).keys() - loops.keys()) + sum(
        len(queue.tasks) for queue in loops.values()
    )
