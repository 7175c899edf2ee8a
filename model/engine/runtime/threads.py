"""Logical threads, their source locations and their waits.

All logical threads of a run are greenlets of one real thread, and exactly one of them runs at a time.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from greenlet import greenlet  # type: ignore[import-untyped,unused-ignore]

from ...reporting.schedule import ChoiceKind, SchedulingChoice


class SourceLocation:
    """A source line and the action that it performs."""

    __slots__ = ("action", "coarse", "file", "line", "number")

    def __init__(self, file: str, line: int, action: str, *, coarse: bool = False) -> None:
        self.file = file
        self.line = line
        self.action = action
        self.coarse = coarse  # in library code, where a whole call is one step
        self.number = id(self)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Signal(NamedTuple):
    """What may be delivered to a thread. With a `scope`, only while the thread runs and that returns true."""

    kind: ChoiceKind
    handler: Callable[[], object]
    scope: Callable[[], object] | None = None


class Wait(NamedTuple):
    """The enabling condition of a blocking operation."""

    ready: Callable[[], object]
    on: object  # a Lock, a LogicalThread or a description
    deadline: float | None = None


SLEEP = "the end of a sleep"
QUIESCENCE = "every other thread to block"


@cache
def _create_run_options(index: int) -> tuple[SchedulingChoice, SchedulingChoice]:
    return SchedulingChoice(ChoiceKind.RUN, index), SchedulingChoice(ChoiceKind.RUN, index, True)


class LogicalThread:
    """A thread of the checked program."""

    def __init__(self, index: int, name: str, body: Callable[[], object], local_hash: int) -> None:
        self.index = index
        self.name = name
        self.body: Callable[[], object] | None = body
        self.finished = False
        self.error: BaseException | None = None  # the exception that ended it
        self.must_finish = False  # the run fails if this thread raises or blocks permanently
        self.keeps_clock_running = True  # virtual time advances while this thread is alive
        self.symmetric_to: LogicalThread | None = None  # an interchangeable thread, which starts first
        self.wait: Wait | None = None
        self.site: SourceLocation | None = None  # its latest scheduling point
        self.handle: threading.Thread | None = None
        self.greenlet: greenlet | None = None
        self.last_run_tick = -1
        self.atomic_depth = 0
        self.on_signal: Signal | None = None
        self.run_option, self.preempt_option = _create_run_options(index)
        self.native_call: Any = None  # the site and the classifier of its innermost open-world native call
        self.in_foreign_call = False  # whether that call has unknown effects
        # Maintained by StateHasher.
        self.local_hash = local_hash
        self.initial_hash = 0  # `local_hash` before its first access
        self.calls: Any = None  # the call stack, a linked list of (site, `local_hash` at the call, caller)
        self.in_library_call = False  # whether its last step was in the current call into coarse code

    def can_run(self, now: float) -> bool:
        """Return whether the thread is runnable at virtual time `now`."""
        wait = self.wait
        if wait is None:
            return not self.finished and (self.symmetric_to is None or self.symmetric_to.greenlet is not None)
        return bool(wait.ready()) or (wait.deadline is not None and wait.deadline <= now)

    @property
    def blocked_on(self) -> str | None:
        """A description of what the thread is waiting for, or None."""
        if self.wait is None or self.wait.ready():
            return None
        return str(self.wait.on)

    def __str__(self) -> str:
        return f"thread {self.name}"

    def __repr__(self) -> str:
        state = "finished" if self.finished else self.blocked_on and f"waiting for {self.blocked_on}"
        return f"<{self} {state or 'runnable'}>"
