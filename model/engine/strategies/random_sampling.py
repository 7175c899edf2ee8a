"""Probabilistic concurrency testing (PCT), with change points weighted by what earlier runs have shown.

A run has a few *change points*. At each, the running thread is preempted and gets the lowest priority, so
the other threads run until they block. Timeouts, start failures and signals have change points of their own.

PCT distributes change points uniformly among the steps of a run. Here each step has a weight. It is low
if the step's access has never raced with another thread's, and decreases with each change point
in the same calling context. A sampler that serves many scenarios thus moves on to code it has not tested.
No weight is zero, so every schedule within the bounds can be drawn.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from math import sqrt

from ...reporting.schedule import ChoiceKind, SchedulingChoice
from ..runtime.execution import Access, Execution
from ..runtime.threads import QUIESCENCE, SourceLocation

COST_FREE_KINDS = (ChoiceKind.RUN, ChoiceKind.ELAPSE, ChoiceKind.END)
_EARLIER_CONFLICT_WEIGHT = 0.15  # of an access that has conflicted only in other scenarios
_CONFLICT_FREE_WEIGHT = 0.02
_REPEAT_WEIGHT = 0.1  # of a context that has had a change point in this scenario
_PREFERRED_WEIGHT = 10
_UNFOCUSED_WEIGHT = 0.002
_UNIFORM_SWITCH_PROBABILITY = 0.12  # that a switch ignores priorities, and so can resume a preempted thread
_ROUND_ROBIN_PROBABILITY = 0.5  # that a run switches threads in the default order, as in delay bounding
_CLUSTER_PROBABILITY = 0.4  # that a change point falls shortly after the previous one
_CLUSTER_WIDTH = 0.08  # the mean distance between two such points, as a fraction of the run's weight
_FAULT_COUNTS = (0, 1, 1, 2)  # the distribution of change points for each kind other than preemption

# The kind of event, the pending access and its two innermost call sites, which tell a helper's callers apart.
Context = tuple[ChoiceKind, SourceLocation | None, object, object]


class Sampler:
    """Draws schedules. For each run, call `begin`, use `pick` as the strategy, then call `learn`."""

    def __init__(self, seed: int | str) -> None:
        self.conflict_pairs: set[tuple[SourceLocation, SourceLocation]] = set()
        """Coverage: the sites of two conflicting accesses by different threads, in order of execution."""
        self.change_points: list[Context] = []
        """The contexts of the latest run's change points."""
        self.preferred_files: Collection[str] = ()
        """Steps in these source files get more change points than others."""
        self._random = random.Random(seed)
        self._total_counts: Counter[Context] = Counter()  # of change points, in all scenarios
        self._candidates: dict[ChoiceKind, list[Context]] = {}  # where the current run could have had one
        self._distances: dict[ChoiceKind, list[float]] = {}  # between its change points, in reverse order
        self._preempted_threads: set[int] = set()
        self._is_round_robin = False
        self._weights: dict[Context, float] = {}  # they are constant during a run
        self._phase_starts: list[int] = []  # the indexes in the run's log at which no thread was runnable
        self._all_conflicting_sites: set[SourceLocation | None] = set()
        self._expected_candidates: dict[ChoiceKind, list[Context]] = {}  # those of an earlier run
        self.start_scenario()

    def start_scenario(self, focus: Collection[Context] = ()) -> None:
        """Forget what was specific to the previous scenario.

        `focus` is the `change_points` of a run of a similar scenario. Most change points then fall in
        those contexts, which reproduces a failure in few runs.
        """
        self._focus = frozenset(focus)
        self._scenario_contexts: set[Context] = set()  # those that have had a change point
        self._conflicting_sites: set[SourceLocation | None] = set()
        self._is_first_run = True  # which positions its change points by another scenario's length

    def begin(self, preemptions: int) -> None:
        """Draw the change points of a run that may have up to `preemptions` preemptions."""
        self.change_points, self._candidates, self._distances = [], {}, {}
        self._weights, self._phase_starts = {}, []
        self._preempted_threads.clear()
        self._is_round_robin = self._random.random() < _ROUND_ROBIN_PROBABILITY
        if self._is_first_run:  # it must not exhaust the budget, or it would be offered no later candidates
            preemptions = max(0, preemptions - 1)
        for kind, candidates in self._expected_candidates.items():
            if kind is ChoiceKind.RUN:
                point_count = self._random.randint(min(1, preemptions), preemptions)
            else:
                point_count = self._random.choice(_FAULT_COUNTS)
            total_weight = sum(map(self._get_weight, candidates)) if point_count else 0
            intervals = pairwise([0, *sorted(self._draw_fractions(point_count))])
            self._distances[kind] = [(end - start) * total_weight for start, end in intervals][::-1]

    def _draw_fractions(self, count: int) -> list[float]:
        """Positions in a run, from 0 to 1. Clusters find the races that need two threads stopped midway."""
        fractions: list[float] = []
        for _ in range(count):
            if fractions and self._random.random() < _CLUSTER_PROBABILITY:
                fractions.append(fractions[-1] + self._random.expovariate(1 / _CLUSTER_WIDTH))
            else:
                fractions.append(self._random.random())
        return fractions

    def pick(self, run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice:
        """Choose one of `options` at a decision of `run`."""
        if not self._phase_starts or is_quiescent(run, options[0]):
            self._phase_starts.append(len(run.log or ()))
        if len(options) == 1:
            return options[0]
        if options[-1].preempts and options[-1].kind is ChoiceKind.RUN:  # the common case, for speed
            is_preempted = self._is_change_point(run, ChoiceKind.RUN)
            return self._take_budgeted_option(run, options[1:]) if is_preempted else options[0]
        if options[1].kind is ChoiceKind.VALUE:
            return self._random.choice(options)
        cost_free: list[SchedulingChoice] = []
        budgeted: dict[ChoiceKind, list[SchedulingChoice]] = {}
        for option in options:
            if option.preempts or option.kind not in COST_FREE_KINDS:
                budgeted.setdefault(option.kind, []).append(option)
            else:
                cost_free.append(option)
        for kind, candidates in budgeted.items():
            if self._is_change_point(run, kind):
                return self._take_budgeted_option(run, candidates)
        return self._choose_thread(cost_free)

    def _take_budgeted_option(self, run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice:
        if options[0].preempts and run.current is not None:
            self._preempted_threads.add(run.current.index)
        return self._choose_thread(options)

    def _is_change_point(self, run: Execution, kind: ChoiceKind) -> bool:
        context = get_context(run, kind)
        self._candidates.setdefault(kind, []).append(context)
        distances = self._distances.get(kind)
        if not distances:
            return False
        distances[-1] -= self._get_weight(context)
        if distances[-1] > 0:
            return False
        distances.pop()
        self.change_points.append(context)
        return True

    def _get_weight(self, context: Context) -> float:
        return self._weights.get(context) or self._weights.setdefault(context, self._compute_weight(context))

    def _compute_weight(self, context: Context) -> float:
        if self._focus:
            return 1.0 if context in self._focus else _UNFOCUSED_WEIGHT
        weight = 1 / sqrt(1 + self._total_counts.get(context, 0))
        if self.preferred_files and context[1] and context[1].file in self.preferred_files:
            weight *= _PREFERRED_WEIGHT
        if context in self._scenario_contexts:
            weight *= _REPEAT_WEIGHT
        if context[0] is not ChoiceKind.RUN or context[1] in self._conflicting_sites:
            return weight
        is_known = context[1] in self._all_conflicting_sites
        return weight * (_EARLIER_CONFLICT_WEIGHT if is_known else _CONFLICT_FREE_WEIGHT)

    def _choose_thread(self, options: list[SchedulingChoice]) -> SchedulingChoice:
        option = options[0]
        if len(options) > 1:
            if self._random.random() < _UNIFORM_SWITCH_PROBABILITY:
                option = self._random.choice(options)
            else:
                options = [o for o in options if o.target not in self._preempted_threads] or options
                option = options[0] if self._is_round_robin else self._random.choice(options)
        self._preempted_threads.discard(option.target)
        return option

    def learn(self, log: Sequence[Access]) -> None:
        """Update the weights and `conflict_pairs` from the accesses of the run that has just ended."""
        self._total_counts.update(self.change_points)
        self._scenario_contexts.update(self.change_points)
        # Accesses in different phases cannot be reordered by a preemption.
        known_locations: set[int] = set()
        for start, end in pairwise([0, *self._phase_starts, len(log)]):
            pairs, sites = _find_conflicts(log[start:end], known_locations)
            self.conflict_pairs |= pairs
            self._conflicting_sites |= sites
            self._all_conflicting_sites |= sites
        for kind, candidates in self._candidates.items():
            # The longest, because a run that exhausts a budget is offered no such candidate afterwards.
            if self._is_first_run or len(candidates) >= len(self._expected_candidates.get(kind, ())):
                self._expected_candidates[kind] = candidates
        self._is_first_run = False


def get_context(run: Execution, kind: ChoiceKind) -> Context:
    """Return the context of an event of `kind` at the current decision of `run`."""
    call = run.current and run.current.calls
    return kind, run.site, call and call[0], call and call[2] and call[2][0]


def is_quiescent(run: Execution, first_option: SchedulingChoice) -> bool:
    """Return whether no thread can run, except after a timeout or a wait for quiescence."""
    if first_option.kind is not ChoiceKind.RUN:
        return True
    wait = run.threads[first_option.target].wait
    return wait is not None and wait.on is QUIESCENCE


def _find_conflicts(
    log: Sequence[Access], known_locations: set[int]
) -> tuple[set[tuple[SourceLocation, SourceLocation]], set[SourceLocation]]:
    """The pairs of consecutive conflicting sites in `log`, and every site that accesses their locations.

    The first access to a location adds it to `known_locations`, and is ignored if it is a write. It usually
    initializes an object that no other thread can reach yet. If it does race, the opposite order shows that.
    """
    pairs, raced_locations = set(), set()
    last_reads: dict[int, Access] = {}
    last_writes: dict[int, Access] = {}
    accesses = []
    for access in log:
        site, thread_index, location, is_write = access
        if location not in known_locations:
            known_locations.add(location)
            if is_write:
                continue
        accesses.append(access)
        for earlier in (last_writes.get(location), last_reads.get(location) if is_write else None):
            if earlier is not None and earlier[1] != thread_index:
                pairs.add((earlier[0], site))
                raced_locations.add(location)
        if is_write:
            last_writes[location] = access
        else:
            last_reads[location] = access
    return pairs, {access[0] for access in accesses if access[2] in raced_locations}
