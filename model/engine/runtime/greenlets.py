"""The greenlets that back logical threads."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

from greenlet import getcurrent, greenlet  # type: ignore[import-untyped,unused-ignore]

_leaked: list[greenlet] = []


class GreenletPool(list[greenlet]):
    """Idle greenlets. Creating one maps a frame stack, which costs more than a short run."""

    def acquire(self, main: Callable[[], None], parent: greenlet) -> greenlet:
        """Return an idle greenlet or a new one that runs `main`, with an empty context."""

        def run(_: object) -> None:
            if (tracer := threading.gettrace()) is not None:
                sys.settrace(tracer)  # as a real thread does, so that coverage and debuggers follow it
            main()

        acquired = self.pop() if self else greenlet(run, parent)
        acquired.gr_context = Context()
        return acquired


def switch_greenlet(target: greenlet, message: object) -> Any:
    """Resume `target` with `message`, and return the message with which the caller is resumed."""
    tracer = sys.gettrace()
    if tracer is None or threading.gettrace() is None:
        return target.switch(message)
    # A per-thread tracer follows calls and returns on one stack, so each logical thread has its own.
    sys.settrace(None)
    message = target.switch(message)
    sys.settrace(tracer)
    return message


def leak_current_greenlet() -> None:
    """Keep the running greenlet alive, because collecting it would resume it with `GreenletExit`."""
    _leaked.append(getcurrent())
