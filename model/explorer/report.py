"""The results of `explore`, and the text of its reports."""

from __future__ import annotations

import hashlib
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

from ..engine import Deadlock, Livelock, Outcome, Step, escape_controls, format_trace
from ..engine.runtime.state_hash import GLOBAL
from ..reporting.trace import shorten_path
from .lazy_instrumentation import OpenProgram
from .stdlib_patches import POOL_CALL, UnobservedError

_START_ACTIONS = (POOL_CALL, "start a thread")
_MAX_STEPS = 24
_MAX_MESSAGE_LINES = 12  # of an exception's message


@dataclass(frozen=True)
class Exploration:
    """The coverage of a search that found no failure."""

    exhaustive: bool
    """Whether every schedule within the requested bounds was covered."""
    preemptions: int
    """Every schedule with up to this many preemptions was covered. -1 if not even those with none."""
    runs: int
    sampled: int
    """The number of runs with a random schedule."""
    seed: int
    cut_short: str | None = None
    """Why the search was not exhaustive."""

    def __str__(self) -> str:
        covered = f"every schedule with up to {format_count(self.preemptions, 'preemption')}"
        if self.exhaustive:
            summary = f"exhaustive: {covered} passes"
        else:
            summary = f"not exhaustive, because {self.cut_short}"
            summary += f": only {covered} was covered" if self.preemptions >= 0 else ""
        sampled = f", {self.sampled} of them sampled with seed {self.seed}" if self.sampled else ""
        return f"{summary} ({format_count(self.runs, 'run')}{sampled})"


class IncompleteExploration(UserWarning):
    """No schedule failed, but the search was not exhaustive."""


class FailingSchedule(AssertionError):
    """A schedule under which the scenario fails. Its `__cause__` is the scenario's own exception, if any."""

    token = ""
    """Pass this as `replay` to run that schedule alone."""


def format_count(number: int, noun: str) -> str:
    """Return `number` and `noun`, in the plural if necessary."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def count_preemptions(outcome: Outcome) -> int:
    """Return the number of preemptions in the schedule of `outcome`."""
    return sum(choice.option.preempts for choice in outcome.choices)


def compute_path_digest(outcome: Outcome) -> str:
    """Hash the writes of `outcome`. A hash of the source would change when the token is pasted into it."""
    path = [(step.thread, step.action) for step in outcome.trace if step.writes]
    return hashlib.sha256(repr(path).encode()).hexdigest()[:8]


def create_failure(outcome: Outcome, program: OpenProgram, origin: str, token: str) -> FailingSchedule:
    """Return the exception that reports `outcome`. `origin` says how it was found."""
    error = outcome.error
    assert error is not None
    is_blocked = isinstance(error, (Deadlock, Livelock))
    cause = None if is_blocked else error.__cause__ if isinstance(error, UnobservedError) else error
    if cause is None:
        lines = str(error).splitlines()
        if isinstance(error, Livelock):
            lines.append("If the scenario is only long, raise `ticks`.")
    else:
        lines = [escape_controls(f"{error}:")] if isinstance(error, UnobservedError) else []
        lines += _describe_error(cause, program)
    lines += ["", *format_schedule(outcome, origin), "", f'To run it again, pass replay="{token}"']
    failure = FailingSchedule("\n".join(lines))
    failure.token, failure.__cause__ = token, cause and _remove_engine_frames(cause)
    return failure


def format_schedule(outcome: Outcome, origin: str) -> list[str]:
    """Return a heading and the table of the steps that explain `outcome`."""
    steps = _select_conflicting_steps(outcome.trace, isinstance(outcome.error, (Deadlock, Livelock)))
    heading = f"The schedule has {format_count(count_preemptions(outcome), 'preemption')} and was {origin}"
    return [f"{heading}:", format_trace(steps, max_steps=_MAX_STEPS)] if steps else [f"{heading}."]


def _describe_error(error: BaseException, program: OpenProgram) -> list[str]:
    text = "".join(traceback.format_exception_only(type(error), error)).splitlines()
    lines = [
        escape_controls(line) if not index else "  " + escape_controls(line)
        for index, line in enumerate(text[:_MAX_MESSAGE_LINES])
    ]
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    for file, line in [(file, line) for file, line in frames if file in program.user_files][-1:]:
        lines.append(
            f"  at {shorten_path(file)}:{line}: {escape_controls(program.get_source_line(file, line))}"
        )
    return lines


def _remove_engine_frames(error: BaseException) -> BaseException:
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith("verified_pool.model."):
            entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        entry.tb_next = error.__traceback__ if entry is not entries[-1] else None
        error.__traceback__ = entry
    return error


def _select_conflicting_steps(trace: Sequence[Step], is_blocked: bool) -> list[Step]:
    """Return the steps on locations that several threads access and that change after set-up."""
    start = next((index for index, step in enumerate(trace) if step.action in _START_ACTIONS), 0)
    users: dict[int, set[str]] = {}
    for step in trace[start:]:
        users.setdefault(step.location, set()).add(step.thread)
    changed = {step.location for step in trace[start:] if step.writes}
    steps = [
        step
        for step in trace[start:]
        if step.file
        and (step.location in changed or (step.location == GLOBAL and step.thread != "main"))
        and (
            step.location == GLOBAL
            or len(users[step.location]) > 1
            or (is_blocked and step.action in ("acquire", "release"))
        )
    ]
    own = [step for step in steps if step.action not in _START_ACTIONS]
    if len({step.thread for step in own}) > 1:
        steps = own
    merged: list[Step] = []
    for step in steps:
        if not merged or merged[-1][:4] != step[:4] or merged[-1].value != step.value:
            merged.append(step)
    if len(merged) <= _MAX_STEPS:
        return merged
    # In a long run, show only the steps next to a context switch.
    threads = [step.thread for step in merged]
    return [step for index, step in enumerate(merged) if len({*threads[max(0, index - 2) : index + 3]}) > 1]
