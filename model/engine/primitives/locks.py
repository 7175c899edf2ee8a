"""Scheduled replacements for `Lock` and `RLock`.

A real lock that was created before the run, for example at import time, has a shadow lock in each run.
"""

from __future__ import annotations

import _thread
import threading
from typing import Any

from ...reporting.trace import shorten_path
from ..runtime.errors import ScenarioError
from ..runtime.execution import Execution, active
from ..runtime.threads import LogicalThread, SourceLocation, Wait
from .scheduling_points import return_from_c, take_step

_real_lock, _real_rlock = _thread.allocate_lock, _thread.RLock


class Lock:
    """A `threading.Lock`. Each of its methods is one step."""

    def __init__(self) -> None:
        self._run = active.run
        self._owner: LogicalThread | None = None
        self._depth = 0
        self._acquired_at: SourceLocation | None = None
        self._real: Any = None

    def _bind_to_run(self) -> Execution | None:
        """Return the open run. With none, the lock has outlived the program and delegates to a real lock."""
        run = active.run
        if run is None:
            self._real = self._real or (_real_rlock() if isinstance(self, RLock) else _real_lock())
        elif run is not self._run:
            self._run, self._owner, self._depth = run, None, 0
        return run

    @property
    def holder(self) -> LogicalThread | None:
        """The logical thread that holds the lock. None if it is parked on it, as in `Condition.wait`."""
        owner, acquired_at = self._owner, self._acquired_at
        is_parked = (
            acquired_at is not None and acquired_at.coarse and owner and owner.wait and owner.wait.on is self
        )
        return None if is_parked else owner

    @property
    def is_held_externally(self) -> bool:
        """Whether the lock was acquired outside every logical thread."""
        return self._depth > 0 and self._owner is None

    def _is_free(self) -> bool:
        return not self._depth

    def _is_reentrant_acquire(self, run: Execution) -> bool:
        return False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        """Acquire the lock, waiting in virtual time."""
        run = self._bind_to_run()
        if run is None:
            return self._real.acquire(blocking, timeout)  # type: ignore[no-any-return]
        if timeout != -1 and not (blocking and 0 <= timeout <= threading.TIMEOUT_MAX):
            _real_lock().acquire(blocking, timeout)  # raises what CPython raises
        acquired = self._is_reentrant_acquire(run) or self._acquire_step(
            run, blocking and timeout != 0, timeout
        )
        if acquired:
            if not self._depth:
                self._owner = run.current
                self._acquired_at = run.current.site if run.current else None
            self._depth += 1
        return_from_c(run)
        return acquired

    def _acquire_step(self, run: Execution, blocks: bool, timeout: float) -> bool:
        current = run.current
        wait = (
            Wait(self._is_free, self, None if timeout < 0 else run.scheduler.now + timeout)
            if blocks
            else None
        )
        take_step(
            run,
            "acquire",
            self,
            wait=wait,
            writes=lambda: None if self._depth else self._get_held_version(current),
        )
        if self._depth and blocks and current is None:
            if not run.closed:
                raise ScenarioError(
                    f"a monitor or a predicate would wait for {self}; it must not acquire locks"
                )
            self._depth = 0  # a finalizer runs after the holder was aborted
        return not self._depth

    def _get_held_version(self, thread: LogicalThread | None) -> int:
        return 2

    def release(self) -> None:
        """Release the lock, from any thread."""
        run = self._bind_to_run()
        if run is None:
            return self._real.release()  # type: ignore[no-any-return]
        take_step(run, "release", self, writes=lambda: 1)
        if not self._depth and not run.closed:
            raise RuntimeError("release unlocked lock")
        self._owner, self._depth = None, 0
        return_from_c(run)

    def locked(self) -> bool:
        """Return whether the lock is held."""
        run = self._bind_to_run()
        if run is None:
            return self._real.locked()  # type: ignore[no-any-return]
        take_step(run, "test lock", self)
        locked = self._depth > 0
        return_from_c(run)
        return locked

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._owner, self._depth, self._real = None, 0, None

    def __str__(self) -> str:
        owner, acquired_at = self.holder, self._acquired_at
        if owner is None:
            return "a lock that was acquired outside the scenario" if self.is_held_externally else "a wake-up"
        return f"a lock that {owner.name} acquired" + (
            f" at {shorten_path(acquired_at.file)}:{acquired_at.line}" if acquired_at else ""
        )


class RLock(Lock):
    """A `threading.RLock`. A reentrant acquire and its matching release are not steps."""

    def _is_reentrant_acquire(self, run: Execution) -> bool:
        return self._depth > 0 and self._owner is run.current

    def _get_held_version(self, thread: LogicalThread | None) -> int:
        return 2 + (thread.index if thread else 0)

    def _is_owned(self) -> bool:
        run = self._bind_to_run()
        return self._real._is_owned() if run is None else self._is_reentrant_acquire(run)

    def _recursion_count(self) -> int:
        return self._depth if self._is_owned() else 0

    def release(self) -> None:
        """Undo one `acquire` of this thread."""
        run = self._bind_to_run()
        if run is not None and not run.closed and not self._is_reentrant_acquire(run):
            raise RuntimeError("cannot release un-acquired lock")
        if run is not None and self._depth > 1:
            self._depth -= 1
            return_from_c(run)
        else:
            super().release()

    def _release_save(self) -> object:
        if self._bind_to_run() is None:
            return self._real._release_save()
        depth, self._depth = self._depth, min(self._depth, 1)
        self.release()
        return depth

    def _acquire_restore(self, saved: Any) -> None:
        if self._bind_to_run() is None:
            return self._real._acquire_restore(saved)  # type: ignore[no-any-return]
        self.acquire()
        self._depth = saved


def get_shadow_lock(run: Execution, real: Any) -> Lock:
    """Return the lock that replaces `real` in `run`. It is initially held if `real` is."""
    entry = run.extras.get((Lock, id(real)))
    if entry is None:
        is_plain = isinstance(real, _thread.LockType)
        lock = Lock() if is_plain else RLock()
        lock._depth = int(is_plain and real.locked())
        entry = run.extras[Lock, id(real)] = lock, real
    return entry[0]
