"""Reverses the races of a run one at a time, beginning with those that have been reversed least often.

A *race* is an access and a later conflicting one by another thread, with no quiescent state between them.
To reverse it, a run replays the steps before the first access, preempts there, and lets the other threads
run until they block. A timeout, a start failure or a signal that could have occurred is tried likewise.
A race is known by its two source locations, so scenarios that share code do not each repeat its races.
"""

from __future__ import annotations

import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...reporting.schedule import ChoiceKind, SchedulingChoice
from ..runtime.execution import Access, Execution
from ..runtime.schedule_log import Checkpoint
from ..runtime.threads import SourceLocation
from .random_sampling import COST_FREE_KINDS, Context, get_context, is_quiescent

# The first access, and the conflicting one or the kind of event.
_RaceKey = tuple[SourceLocation | None, SourceLocation | ChoiceKind]
_FEW_RACES_FACTOR = 4  # times the repeat limit: so few races are worth covering whole


class _Decision(NamedTuple):
    log_index: int  # of the pending access
    checkpoint: Checkpoint
    context: Context
    options: list[SchedulingChoice]  # those that count against a bound


class RaceReverser:
    """Call `begin`, run with the strategy `record`, then with `finish` from each of `iterate_branches`."""

    def __init__(self, seed: int | str) -> None:
        self.change_points: list[Context] = []
        """Where the latest run departed from the recorded one, as `Sampler.start_scenario` takes it."""
        self._random = random.Random(seed)
        self._reversal_counts: Counter[_RaceKey] = Counter()
        self._priorities: defaultdict[int, float] = defaultdict(self._random.random)  # by thread index
        self._priority_sign = 1
        self._preempted_thread = -1
        self._decisions: list[_Decision] = []
        self._phase_starts: list[int] = []  # the indexes in the log at which no thread was runnable

    def begin(self) -> None:
        """Choose the threads' priorities: new ones, or at every second call the opposite of the last."""
        self._priority_sign = -self._priority_sign
        if self._priority_sign < 0:
            self._priorities.clear()
        self._decisions, self._phase_starts, self._preempted_thread = [], [], -1
        self.change_points = []

    def record(self, run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice:
        """Choose an option that counts against no bound, and remember the others."""
        log_index = len(run.log or ())
        if is_quiescent(run, options[0]):
            self._phase_starts.append(log_index)
        if len(options) > 1 and options[1].kind is not ChoiceKind.VALUE:
            if budgeted := [o for o in options if o.preempts or o.kind not in COST_FREE_KINDS]:
                context = get_context(run, ChoiceKind.RUN)
                self._decisions.append(_Decision(log_index, run.create_checkpoint(), context, budgeted))
        return self._choose_option(options)

    def finish(self, run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice:
        """Choose an option after the reversal."""
        if run.tracking and run.monitor is None:  # nothing reads the remaining accesses
            run.stop_tracking()
        return self._choose_option(options)

    def _choose_option(self, options: list[SchedulingChoice]) -> SchedulingChoice:
        if len(options) == 1 or options[1].preempts:
            return options[0]
        if options[1].kind is ChoiceKind.VALUE:
            return self._random.choice(options)
        return max((option for option in options if option.kind in COST_FREE_KINDS), key=self._get_priority)

    def _get_priority(self, option: SchedulingChoice) -> float:
        is_preempted = option.target == self._preempted_thread
        return -1 if is_preempted else self._priority_sign * self._priorities[option.target]

    def iterate_branches(
        self, log: Sequence[Access], repeat_limit: int
    ) -> Iterator[tuple[Checkpoint, SchedulingChoice]]:
        """Yield a branch for each new race in `log`, and for `repeat_limit` others, or all of a few."""
        counts, races = self._reversal_counts, list(self._iterate_races(log))
        if len(races) <= _FEW_RACES_FACTOR * repeat_limit:
            repeat_limit = len(races)
        self._random.shuffle(races)
        while races:
            race = min(races, key=lambda race: min(map(counts.__getitem__, race[0])))
            races.remove(race)
            keys, decision, option = race
            repeat_limit -= all(key in counts for key in keys)
            if repeat_limit < 0:
                return
            counts.update(keys)
            self.change_points = [(option.kind, *decision.context[1:])]
            self._preempted_thread = log[decision.log_index][1] if option.preempts else -1
            yield decision.checkpoint, option

    def _iterate_races(
        self, log: Sequence[Access]
    ) -> Iterator[tuple[list[_RaceKey], _Decision, SchedulingChoice]]:
        indexes_by_location: defaultdict[int, list[int]] = defaultdict(list)
        for index, (_, _, location, _) in enumerate(log):
            indexes_by_location[location].append(index)
        phase_ends = [*self._phase_starts, len(log)]
        for decision in (decision for decision in self._decisions if decision.log_index < len(log)):
            site = decision.checkpoint.site
            _, thread, location, is_write = log[decision.log_index]
            phase_end = phase_ends[bisect_right(phase_ends, decision.log_index)]
            indexes = indexes_by_location[location]
            conflicting_sites: dict[int, SourceLocation] = {}  # the first of each other thread
            for index in indexes[
                bisect_right(indexes, decision.log_index) : bisect_right(indexes, phase_end - 1)
            ]:
                other_site, other_thread, _, other_is_write = log[index]
                if other_thread != thread and (is_write or other_is_write):
                    conflicting_sites.setdefault(other_thread, other_site)
            preemptions = [option for option in decision.options if option.kind is ChoiceKind.RUN]
            if conflicting_sites and preemptions:
                keys: list[_RaceKey] = [(site, other_site) for other_site in conflicting_sites.values()]
                yield keys, decision, self._random.choice(preemptions)
            for option in decision.options:
                if option.kind is not ChoiceKind.RUN:
                    yield [(site, option.kind)], decision, option
