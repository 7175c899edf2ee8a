"""The log of a run's choices, and the script from which a later run replays them."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...reporting.schedule import ChoiceKind, RecordedChoice, SchedulingChoice
from .errors import Nondeterministic
from .scheduler import Scheduler
from .state_hash import Snapshot
from .threads import QUIESCENCE, LogicalThread, SourceLocation

NEVER = sys.maxsize >> 34 or 1 << 29  # a tick, small enough for CPython's fast integer comparison

# A tick at which a replay takes an option or, if there is none, assigns an object id.
Entry = tuple[int, SourceLocation | None, SchedulingChoice | None]


class Checkpoint(NamedTuple):
    """The state at a decision that a replay does not recompute."""

    tick: int
    site: SourceLocation | None
    entry_count: int
    snapshot: Snapshot
    state: Hashable


class ScheduleLog:
    """The entries that one run has logged, and those that it has yet to replay."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.script: list[Entry] = []  # to be replayed, in reverse order

    def load_choices(self, choices: Sequence[RecordedChoice]) -> None:
        """Script a whole run, in which the running thread continues except at `choices`."""
        self.script += [(NEVER, None, None), *[(tick, None, option) for tick, option in reversed(choices)]]

    def load_prefix(self, earlier: ScheduleLog, checkpoint: Checkpoint, option: SchedulingChoice) -> None:
        """Script `earlier` up to `checkpoint`, and `option` there."""
        self.script.append((checkpoint.tick, checkpoint.site, option))
        self.script += earlier.entries[: checkpoint.entry_count][::-1]

    def get_choices(self) -> list[RecordedChoice]:
        """Return the options that were taken, which determine the run."""
        return [RecordedChoice(tick, option) for tick, _, option in self.entries if option is not None]

    def add_marker(self, tick: int, site: SourceLocation) -> None:
        """Log that an object id was assigned at `tick`, so that a replay takes the slow path there."""
        if not self.entries or self.entries[-1][0] != tick:
            self.entries.append((tick, site, None))

    def count_entries_before(self, tick: int) -> int:
        """Return the number of entries that precede `tick`, the current tick."""
        return len(self.entries) - (bool(self.entries) and self.entries[-1][0] == tick)

    def add_choice(self, tick: int, site: SourceLocation | None, option: SchedulingChoice | None) -> None:
        """Log a decision. It replaces a marker at the same tick."""
        entries = self.entries
        if entries and entries[-1][0] == tick:
            entries.pop()
        entries.append((tick, site, option))

    def replay_choice(
        self,
        tick: int,
        site: SourceLocation | None,
        current: LogicalThread | None,
        scheduler: Scheduler,
        required: bool,
    ) -> SchedulingChoice | None:
        """Return the scripted option for `tick`. One is `required` if `current` cannot continue."""
        expected_tick, expected_site, option = self.script[-1]
        if tick < expected_tick and not required:
            return None
        if tick != expected_tick or (expected_site or site) is not site or (required and option is None):
            raise create_divergence_error(current, site, expected_site)
        if option is not None and option.kind < ChoiceKind.VALUE:
            target = scheduler.threads[option.target] if option.target < len(scheduler.threads) else None
            if target is None or target.finished:
                raise create_divergence_error(current, site, expected_site)
            is_run = option.kind is ChoiceKind.RUN
            if is_run and not target.can_run(scheduler.now) and target.blocked_on != QUIESCENCE:
                raise create_divergence_error(target, target.site, None)
        self.add_choice(self.script.pop()[0], site, option)
        return option


def create_divergence_error(
    thread: LogicalThread | None, site: SourceLocation | None, expected_site: SourceLocation | None
) -> Nondeterministic:
    """Return the error for a replay that is at `site` where the earlier run was at `expected_site`."""
    if thread is not None and not (site and site.file):
        site = thread.site
    actual = f"reached {site}" if site and site.file else "ended"
    expected = (
        f", where an earlier run was at {expected_site}" if expected_site and expected_site.file else ""
    )
    return Nondeterministic(f"after the same choices, {thread} {actual}{expected}")
