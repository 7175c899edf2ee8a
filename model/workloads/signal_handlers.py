"""The signal handlers that several workloads install."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress

from .. import engine


class HandlerError(KeyError, IndexError, RuntimeError, ValueError):
    """A handler's exception, of each type that the pool catches from locks and containers."""


def raise_handler_error(*_: object, error_type: type[BaseException] = HandlerError) -> None:
    """Call a signal handler that raises. It gets its caller's frame, by which the pool identifies it."""

    def handle_signal(frame: object) -> None:
        raise error_type

    handle_signal(sys._getframe())


def call_with_ctrl_c(call: Callable[[], object]) -> bool:
    """Return whether Ctrl-C arrived, and assert that it came out of `call`."""
    signal_count = 0

    def raise_interrupt() -> None:
        nonlocal signal_count
        signal_count += 1
        raise engine.InjectedInterrupt

    with suppress(engine.InjectedInterrupt), engine.interruptible(raise_interrupt):
        call()
        assert signal_count == 0, "the KeyboardInterrupt was swallowed"
    return signal_count > 0
