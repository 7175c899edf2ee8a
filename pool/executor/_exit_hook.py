"""What happens to the pools at interpreter exit.

Pools stay open after the main thread ends, for as long as a non-daemon thread other than a worker
runs. Then they all shut down, and the exit waits for the tasks that they had accepted.
"""

from __future__ import annotations

import threading

from ..base import _registry
from ..core._lifecycle_waits import await_termination
from ..core._thread_registry import is_library_thread, mark_library_thread


def _list_user_threads() -> list[threading.Thread]:
    """The other threads that keep the program running, apart from workers."""
    excluded = (threading.current_thread(), threading.main_thread())
    return [
        thread
        for thread in threading.enumerate()
        if not thread.daemon
        and thread not in excluded
        and not is_library_thread(thread)
        and thread.is_alive()
    ]


def _shut_down_pools() -> None:
    _registry.is_exiting = True
    cores = [core for core in _registry.list_members(_registry.cores) if not core.forked]
    for core in cores:
        if (pool := core.pool()) is not None:
            pool._shut_down_for_exit()
    for core in cores:
        if not core.settings.daemon and core.pool() is not None:
            await_termination(core, None, interruptible=False)


def _shut_down_pools_after_user_threads() -> None:
    while threads := _list_user_threads():
        for thread in threads:
            thread.join()
    _shut_down_pools()


def _on_main_thread_exit(*, is_on_other_thread: bool = False) -> None:
    if is_on_other_thread or _list_user_threads():
        # Not on this thread: the others may be waiting for it to end, or for a later exit hook.
        thread = threading.Thread(
            target=_shut_down_pools_after_user_threads, name="verified-pool exit", daemon=False
        )
        mark_library_thread(thread)
        try:
            thread.start()
            return
        except RuntimeError:
            pass
    _shut_down_pools()


def install_exit_hook() -> None:
    try:
        threading._register_atexit(_on_main_thread_exit)  # type: ignore[attr-defined]
    except RuntimeError:  # imported after the main thread ended
        _on_main_thread_exit(is_on_other_thread=threading.current_thread() is not threading.main_thread())
