"""Scheduling decisions as plain data, which the engine records and a replay token stores."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class ChoiceKind(IntEnum):
    """The effect of a scheduling choice. The values are stored in replay tokens."""

    RUN = 0  # a thread takes its next step
    ELAPSE = 1  # no thread is runnable, so the clock advances to this thread's deadline
    TIMEOUT = 2  # a timed wait expires although another event could happen first
    EARLY_WAKEUP = 3  # a sleep ends although other threads are runnable
    START_FAILS = 4
    INTERRUPT = 5
    SIGNAL = 6
    VALUE = 7  # the result of `choose`
    END = 8


class SchedulingChoice(NamedTuple):
    """One option at a scheduling decision."""

    kind: ChoiceKind
    target: int = 0  # a thread index, or the value of a VALUE choice
    preempts: bool = False  # whether it suspends a runnable thread


class RecordedChoice(NamedTuple):
    """An option that was taken at `tick`. Continuing the running thread is not recorded."""

    tick: int
    option: SchedulingChoice
