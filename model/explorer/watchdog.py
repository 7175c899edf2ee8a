"""Runs a search on its own thread, so that a blocking system call cannot hang the caller.

It also keeps Ctrl-C and pytest-timeout on the caller's thread, where the checked code cannot catch them.
"""

from __future__ import annotations

import contextvars
import gc
import sys
import threading
from collections.abc import Callable
from time import monotonic, sleep
from typing import TypeVar

from ..engine import ScenarioError, Search
from ..engine.primitives.patch_table import is_debugger
from .lazy_instrumentation import OpenProgram
from .source_frames import describe_blocked_call, list_frames
from .stdlib_patches import WATCHED_THREAD

T = TypeVar("T")

_RUN_TIMEOUT_FACTOR = 10  # times the hang timeout: a run that takes steps for this long polls something real
_MIN_TIMEOUT_SECONDS = 1


class Watchdog:
    """Monitors the progress of `search`, once that is set."""

    def __init__(self, program: OpenProgram, hang_timeout: float, time_limit: float) -> None:
        self.search: Search | None = None
        self._program = program
        time_limit = max(time_limit, _MIN_TIMEOUT_SECONDS)
        self._hang_timeout = min(hang_timeout, time_limit)
        self._run_timeout = min(hang_timeout * _RUN_TIMEOUT_FACTOR, time_limit)
        self._is_done = False

    def supervise(self, work: Callable[[], T]) -> T:
        """Return or raise what `work` does, or raise `ScenarioError` if it stops taking steps."""
        __tracebackhide__ = True
        results: list[T] = []
        errors: list[BaseException] = []

        def run_search() -> None:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)
            self._is_done = True

        gc_was_enabled = gc.isenabled()
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=[run_search], name=WATCHED_THREAD, daemon=True
        )
        try:
            thread.start()
            self._watch(thread)
        except BaseException:
            self._abandon(thread, gc_was_enabled)
            raise
        if errors:
            raise errors.pop()
        return results[0]

    def _watch(self, thread: threading.Thread) -> None:
        progress, step_time, run_start_time = (0, 0), monotonic(), monotonic()
        while not self._wait_until_done(thread, min(0.2, self._hang_timeout / 4)):
            now, previous = monotonic(), progress
            progress = self.search.get_progress() if self.search else (0, 0)
            stack = list_frames(sys._current_frames().get(thread.ident or 0))
            is_paused = self._program.is_busy or any(map(is_debugger, stack))
            if progress != previous or is_paused or not self.search:
                step_time = now
            if progress[0] != previous[0] or is_paused or not self.search:
                run_start_time = now
            if now - step_time > self._hang_timeout or now - run_start_time > self._run_timeout:
                raise ScenarioError(
                    f"{describe_blocked_call(stack, self._program)} (this run began "
                    f"{now - run_start_time:.1f} s ago). Replace real I/O and real threads with fakes, or "
                    "raise `patience` and `seconds` if the call is only slow"
                )

    def _wait_until_done(self, thread: threading.Thread, seconds: float) -> bool:
        # Not `is_alive`, which is wrong in older Python versions after an interrupted `join`.
        deadline = monotonic() + seconds
        if thread.ident is not None:
            thread.join(seconds)
        while not self._is_done and thread.ident is not None and monotonic() < deadline:
            sleep(0.01)
        return self._is_done

    def _abandon(self, thread: threading.Thread, gc_was_enabled: bool) -> None:
        if self.search is not None:
            self.search.stop()
        if not self._wait_until_done(thread, 0.5):
            # If the thread ever resumes, its search is stopped and there is nothing left to undo.
            self._program.undo.close()
            if gc_was_enabled:
                gc.enable()
