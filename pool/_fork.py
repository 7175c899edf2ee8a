"""A pool in a forked child: it continues with a new, empty core, and the parent's core is deactivated."""

from __future__ import annotations

import concurrent.futures as cf
import os
import sys
from types import FrameType

from .base import _registry
from .base._parking import unpark, wait_until
from .base._platform import LockType, pending_helper_locks, set_current_worker
from .core._ctl import RUNNING, TERMINATED, decode_run_state, encode_ctl
from .core._pool_core import PoolCore
from .core._worker_set import NO_WORKERS
from .queues._binding import rebind
from .queues._storage import FifoStorage
from .task import _stdlib_adapter
from .task._future import Future

# Never released: that would run the finalizers of the parent's tasks in the child.
_inherited_objects: list[object] = []


def _replace_core(old_core: PoolCore) -> None:
    state, settings = old_core.control.read(), old_core.settings
    _inherited_objects.append((old_core, old_core.queue, state))
    if (pool := old_core.pool()) is not None:
        ctl = encode_ctl(RUNNING if decode_run_state(state.ctl) == RUNNING else TERMINATED, 0)
        new_state = state._replace(
            ctl=ctl,
            workers=NO_WORKERS,
            terminating_thread_id=None,
            largest_pool_size=0,
            completed=0,
            failed=0,
        )
        pool._core = PoolCore(pool, new_state, rebind(settings.public_queue, old_core.queue), settings)
        pool._core.initializer_error = old_core.initializer_error
        _registry.track(_registry.cores, pool._core)
    # The forking thread may be inside the old core, as a worker or under a signal handler.
    old_core.forked = True
    old_core.queue = FifoStorage(0)
    old_core.idle.clear()
    old_core.stealable_slots.clear()
    for worker in state.workers:
        worker.resolve_start(False)
        if (handoff_slot := worker.stealable_slot) is not None:
            # Steal the task: the worker may have forked in its initializer, and would run it next.
            handoff_slot.setdefault(1, None)
            _inherited_objects.append(handoff_slot.get(0))
    old_core.control.update(lambda state: state._replace(ctl=encode_ctl(TERMINATED, 0), workers=NO_WORKERS))


def _wake_suspended_waits() -> None:
    """A signal handler that forks may have suspended a wait for a thread that exists only in the parent."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code in (wait_until.__code__, cf.wait.__code__, cf.as_completed.__code__):
            for value in list(frame.f_locals.values()):
                if isinstance(value, LockType):
                    unpark(value)
                for future in list(value) if isinstance(value, set) else ():
                    if isinstance(future, Future) and future.done():
                        _stdlib_adapter.notify_waiters(future)
        frame = frame.f_back


def _reset_after_fork() -> None:
    _registry.is_exiting = False
    set_current_worker(None)
    for lock in pending_helper_locks:
        unpark(lock)
    for queue in _registry.list_members(_registry.queues):
        queue._after_fork()
    for core in _registry.list_members(_registry.cores):
        if not core.forked:
            _replace_core(core)
    _stdlib_adapter.invalidate_caches_after_fork()
    _wake_suspended_waits()


def install_fork_handler() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset_after_fork)
