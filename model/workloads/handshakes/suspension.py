"""Suspending a thread inside a call, for races that need more preemptions than `check` can afford."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from types import FrameType
from unittest.mock import patch

from ... import engine
from ...pool_adapter.instrumentation import validate_function_names
from .reachability import CHECKER_PACKAGE, iterate_frames
from .runner import BackgroundCall, Runner

# The names of the pool's functions in which a signal may arrive, and its handler.
ScopedHandler = tuple[Collection[str], Callable[[FrameType], object]]


class _HandlerQueue:
    def __init__(self, handlers: Collection[ScopedHandler]) -> None:
        validate_function_names(name for names, _ in handlers for name in names)
        self._handlers, self._is_running = [*handlers], False

    def is_in_scope(self) -> bool:
        if self._is_running or not self._handlers:
            return False
        frames = iterate_frames(sys._getframe())
        frame = next((f for f in frames if not f.f_globals["__name__"].startswith(CHECKER_PACKAGE)), None)
        return frame is not None and frame.f_code.co_name in self._handlers[0][0]

    def __call__(self) -> None:
        self._is_running = True
        try:
            self._handlers.pop(0)[1](sys._getframe())
        finally:
            self._is_running = False


def install_handlers(*handlers: ScopedHandler) -> None:
    """As far as `signals` allows, run `handlers` in order on this thread, each at any point of its scope."""
    thread, queue = engine.get_current_thread(), _HandlerQueue(handlers)
    assert thread is not None
    thread.on_signal = engine.Signal(engine.ChoiceKind.SIGNAL, queue, queue.is_in_scope)


def start_with_handlers(
    runner: Runner, function: Callable[[], object], *handlers: ScopedHandler
) -> BackgroundCall:
    """Start `function` with `handlers`. A `Gate` as a handler suspends the call until `race` opens it."""

    def call_function() -> object:
        install_handlers(*handlers)
        return function()

    return runner.start_signalled(call_function, int)


def intercept_thread_starts(action: Callable[[], object]) -> AbstractContextManager[object]:
    """Return a context in which `Thread.start` first calls `action`, which may block or raise."""
    start = threading.Thread.start

    def call_action_and_start(thread: threading.Thread) -> None:
        action()
        start(thread)

    return patch.object(threading.Thread, "start", call_action_and_start)
