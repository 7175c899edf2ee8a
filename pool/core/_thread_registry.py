"""The threads that a pool has started. They outlive their worker slots, and termination joins them."""

from __future__ import annotations

import weakref

from ..base._parking import compute_remaining
from ..base._platform import TIMEOUT_MAX, Thread, current_thread, get_ident


def mark_library_thread(thread: Thread) -> None:
    """Do not let `thread` keep pools open at exit. An attribute, so other copies of this package see it."""
    setattr(thread, "_verified_pool_thread", True)  # noqa: B010


def is_library_thread(thread: Thread) -> bool:
    return hasattr(thread, "_verified_pool_thread")


class ThreadRegistry:
    def __init__(self) -> None:
        self._joiners: dict[weakref.ref[Thread], int | None] = {}  # the id of the thread that is joining each

    def register(self, thread: Thread) -> None:
        self._joiners[weakref.ref(thread, self._joiners.pop)] = None

    def join_all(self, deadline: float | None) -> bool:
        """Wait until `deadline` for every thread to exit. Return whether they all have."""
        thread_id, own_thread = get_ident(), current_thread()
        if any(reference() is own_thread for reference in dict(self._joiners)):
            return True  # two of these threads could otherwise join each other
        # Repeated, because a thread may register another before it exits.
        while threads := self._list_joinable_threads(thread_id):
            for reference, thread in threads:
                remaining = compute_remaining(deadline)
                try:
                    self._joiners[reference] = thread_id
                    thread.join(None if remaining is None else min(remaining, TIMEOUT_MAX))
                finally:
                    self._joiners[reference] = None
                if thread.is_alive():
                    return False
        return True

    def _list_joinable_threads(self, thread_id: int) -> list[tuple[weakref.ref[Thread], Thread]]:
        # Before Python 3.13, a signal handler that repeats the join that it suspended can deadlock.
        joiners = dict(self._joiners)
        threads = [(reference, reference()) for reference in joiners if joiners[reference] != thread_id]
        return [
            (reference, thread) for reference, thread in threads if thread is not None and thread.is_alive()
        ]
