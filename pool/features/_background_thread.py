"""Starting a daemon thread that is not a worker."""

from __future__ import annotations

from collections.abc import Callable

from ..base._errors import Reason, Rejection
from ..base._platform import call_uninterruptibly, create_thread
from ..base._thread_start import can_start_directly, start_directly
from ..core._pool_core import PoolCore


def start_background_thread(core: PoolCore, target: Callable[[], object], role: str, *, joined: bool) -> None:
    """Raises `RejectedExecutionError` on failure. If `joined`, waits for termination include the thread."""
    thread = create_thread(target, f"{core.name} {role}", daemon=True)
    errors: list[Exception] = []
    if joined:
        core.threads.register(thread)  # before the start, which Ctrl-C may follow

    def start_thread() -> None:
        try:
            thread.start()
        except Exception as error:
            errors.append(error)

    if can_start_directly(thread):
        start_directly(thread, errors)
    else:
        call_uninterruptibly(start_thread)
    if errors:
        raise Rejection(Reason.NO_THREAD, errors.pop()).create_error(core.describe())
