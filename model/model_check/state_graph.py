"""The model's state graph: every interleaving, with no bound on preemptions.

Most transitions only read, and their order among threads does not matter. So a thread is represented by the
*set* of continuations that it can have reached since its last write, and only writes are edges. Threads are
sorted, which is a symmetry reduction over workers. There is one bound: the threads that could already have
ended are merged, so at most one of them at a time writes again.

The "eventually" properties are checked in each state where every thread can block or end. A cycle of fair
transitions is a violation even if it starves a thread, which is stricter than fair scheduling requires.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from functools import cache
from time import monotonic
from typing import NamedTuple

from verified_pool.specs import PoolState

from ..machine import WORKER, get_transitions
from ..machine.transitions import Continuation, Transitions, fair_transition
from ..properties.checker import PropertyChecker, Violation
from .interning import Interner, Memo, find_cycle, memoize_2d

GlobalState = tuple[int, ...]  # the id of the shared state, then the ids of the threads
Candidates = dict[int, bool]  # by continuation id: whether reaching it takes an optional transition

MERGED_THREAD_NAME = "a thread"


class Thread(NamedTuple):
    """A thread's name and the items of its `Candidates`."""

    name: str
    candidates: frozenset[tuple[int, bool]]


class Write(NamedTuple):
    """An edge: a transition that changes the shared state."""

    shared: int
    threads: tuple[int, ...]  # replace the writer
    is_optional: bool
    rule_name: str
    action: str
    thread_name: str


def begin_call(s: PoolState) -> Transitions:
    """The step before each call. A caller at this step has no operation in progress."""
    yield fair_transition("call", s)


class StateGraph:
    """The states of one scenario. Shared states, threads and continuations are interned to integer ids."""

    def __init__(
        self, initial: PoolState, callers: dict[str, Continuation], property_checker: PropertyChecker
    ) -> None:
        self.property_checker = property_checker
        self.shared_states = Interner[PoolState]()
        self._threads = Interner[Thread]()
        self._continuations = Interner[Continuation]()
        self._ended, self._working = self._continuations.intern(()), self._continuations.intern(WORKER)
        self._threads_that_can_end: set[int] = set()
        self._is_active: list[bool] = []  # by thread: whether it counts in `active_operation_count`
        # Each table is indexed by shared state, and then by thread or by continuation.
        self._read_closures = memoize_2d(self._compute_read_closure)
        self._writes = memoize_2d(self._list_writes)
        self._transitions = memoize_2d(self._list_transitions)
        self._reads = memoize_2d(self._list_reads)
        self._blocked_continuations = memoize_2d(self._list_blocked_continuations)
        self._can_block = memoize_2d(self._has_no_fair_transition)
        self._is_between_operations = Memo(self._compute_is_between_operations)
        self._merged_threads = Memo(self._merge_threads)
        self._check_shared_transition = cache(self._check_properties)
        self._reads_in_progress: set[tuple[int, int]] = set()  # the DFS stack that detects a cycle of reads
        threads = [
            self._intern_thread(name, {self._continuations.intern(continuation): False})
            for name, continuation in callers.items()
        ]
        self.states: list[GlobalState] = [self._create_state(self.shared_states.intern(initial), threads)]
        self._parents = array("i", [0])

    def _intern_thread(self, name: str, candidates: Candidates) -> int:
        thread = self._threads.intern(Thread(name, frozenset(candidates.items())))
        if thread == len(self._is_active):
            self._is_active.append(not any(map(self._is_between_operations.__getitem__, candidates)))
            if self._ended in candidates:
                self._threads_that_can_end.add(thread)
        return thread

    def _compute_is_between_operations(self, continuation: int) -> bool:
        steps = self._continuations.values[continuation]
        return not steps or steps[0][0] is begin_call or WORKER in (steps[-1:], steps[-1][-1])

    def _list_transitions(self, shared: int, continuation: int) -> list[tuple[int, int, bool, bool, str]]:
        if continuation == self._ended:
            return []
        s = self.shared_states.values[shared]
        return [
            (
                shared if transition.state is s else self.shared_states.intern(transition.state),
                self._continuations.intern(transition.continuation),
                transition.is_optional,
                transition.starts_worker,
                transition.action,
            )
            for transition in get_transitions(s, self._continuations.values[continuation])
        ]

    def _list_reads(self, shared: int, continuation: int) -> list[tuple[int, bool]]:
        transitions = self._transitions[shared][continuation]
        return [
            (successor, is_optional) for after, successor, is_optional, *_ in transitions if after == shared
        ]

    def _compute_read_closure(self, shared: int, thread: int) -> int:
        name, known = self._threads.values[thread]
        reads, candidates, worklist = self._reads[shared], dict(known), list(known)
        for continuation, was_optional in worklist:
            for successor, is_optional in reads[continuation]:
                if candidates.get(successor, 2) > (was_optional or is_optional):
                    candidates[successor] = was_optional or is_optional
                    worklist.append((successor, candidates[successor]))
        return thread if len(worklist) == len(known) else self._intern_thread(name, candidates)

    def _merge_threads(self, threads: frozenset[int]) -> int:
        items = [item for thread in threads for item in self._threads.values[thread].candidates]
        return self._intern_thread(MERGED_THREAD_NAME, dict(sorted(items, key=lambda item: not item[1])))

    def _create_state(self, shared: int, threads: Sequence[int]) -> GlobalState:
        read_closures, can_end = self._read_closures[shared], self._threads_that_can_end
        live, ending = [], []
        for thread in threads:
            thread = read_closures[thread]
            if thread in can_end:
                ending.append(thread)
            else:
                live.append(thread)
        if ending:
            live.append(self._merged_threads[frozenset(ending)])
        live.sort()
        return (shared, *live)

    def _list_writes(self, shared: int, thread: int) -> list[Write]:
        name, candidates = self._threads.values[thread]
        transitions = self._transitions[shared]
        by_effect: dict[tuple[int, bool], tuple[Candidates, list[tuple[bool, str, str]]]] = {}
        for continuation, was_optional in candidates:
            for after, successor, is_optional, starts_worker, action in transitions[continuation]:
                if after != shared:
                    successors, labels = by_effect.setdefault((after, starts_worker), ({}, []))
                    successors[successor] = False
                    rule_name = self._continuations.values[continuation][0][0].__name__
                    labels.append((was_optional or is_optional, rule_name, action))
        writes = []
        for (after, starts_worker), (successors, labels) in by_effect.items():
            started = [self._intern_thread("worker", {self._working: False})] if starts_worker else []
            writes.append(Write(after, (self._intern_thread(name, successors), *started), *min(labels), name))
        return writes

    def iterate_successors(self, state: GlobalState) -> Iterator[tuple[GlobalState, Write]]:
        """Yield each write that a thread can make in `state`, with the state that follows it."""
        writes, threads = self._writes[state[0]], state[1:]
        for index, thread in enumerate(threads):
            if writes[thread] and (not index or thread != threads[index - 1]):
                others = threads[:index] + threads[index + 1 :]
                for write in writes[thread]:
                    yield self._create_state(write.shared, others + write.threads), write

    def _list_blocked_continuations(self, shared: int, thread: int) -> tuple[int, ...]:
        can_block, candidates = self._can_block[shared], self._threads.values[thread].candidates
        return tuple([continuation for continuation, _ in candidates if can_block[continuation]])

    def _has_no_fair_transition(self, shared: int, continuation: int) -> bool:
        if (shared, continuation) in self._reads_in_progress:
            raise self.property_checker.create_violation(
                "reaches_quiescence", "a thread spins", self.shared_states.values[shared]
            )
        self._reads_in_progress.add((shared, continuation))
        try:
            for successor, is_optional in self._reads[shared][continuation]:
                if not is_optional:
                    self._can_block[shared][successor]  # evaluated only to detect a cycle
        finally:
            self._reads_in_progress.remove((shared, continuation))
        return all(is_optional for _, _, is_optional, _, _ in self._transitions[shared][continuation])

    def _count_active_operations(self, state: GlobalState) -> int:
        return sum(map(self._is_active.__getitem__, state[1:]))

    def _check_properties(self, before: int, after: int, active_operation_count: int) -> None:
        self.property_checker.check_transition(
            self.shared_states.values[before],
            self.shared_states.values[after]._replace(active_operation_count=active_operation_count),
        )

    def check_transition(self, before: GlobalState, after: GlobalState) -> None:
        """Raise `Violation` if the transition breaks an invariant."""
        self._check_shared_transition(before[0], after[0], self._count_active_operations(after))

    def check_quiescence(self, state: GlobalState) -> None:
        """Raise `Violation` if a thread spins in `state`, or if every thread may block there too early."""
        blocked = list(map(self._blocked_continuations[state[0]].__getitem__, state[1:]))
        if all(blocked):
            last = self.shared_states.values[state[0]]._replace(at_rest=True)
            self.property_checker.check_transition(last, last)
            self.property_checker.check_terminal_state(last)
            if set().union(*blocked) - {self._ended, self._working}:
                raise self.property_checker.create_violation("waiters_wake", "a call never returns", last)

    def find_violation(self, deadline: float) -> list[GlobalState] | None:
        """Return a shortest path to a violation, [] if there is none, or None if `deadline` passes first."""
        states, state_ids = self.states, {self.states[0]: 0}
        active_operation_counts = [self._count_active_operations(states[0])]  # by state id
        fair_edges, offsets = array("i"), array("i", [0])
        for state_id, state in enumerate(states):
            if not state_id % 256 and monotonic() > deadline:
                return None
            successor = None
            try:
                if not state_id:
                    self.check_transition(state, state)
                self.check_quiescence(state)
                for successor, write in self.iterate_successors(state):
                    successor_id = state_ids.setdefault(successor, len(states))
                    if successor_id == len(states):
                        states.append(successor)
                        active_operation_counts.append(self._count_active_operations(successor))
                        self._parents.append(state_id)
                    self._check_shared_transition(
                        state[0], successor[0], active_operation_counts[successor_id]
                    )
                    if not write.is_optional:
                        fair_edges.append(successor_id)
            except Violation:
                return self._get_path(state_id) + ([] if successor is None else [successor])
            offsets.append(len(fair_edges))
        cycle = find_cycle(fair_edges, offsets)
        return self._get_path(cycle[0]) + [states[state_id] for state_id in cycle[1:]] if cycle else []

    def format_state(self, state: GlobalState) -> str:
        """Return a text for `state` that does not depend on ids, so it is the same in every process."""
        threads = [
            (name, frozenset((self._continuations.values[key], flag) for key, flag in candidates))
            for name, candidates in map(self._threads.values.__getitem__, state[1:])
        ]
        return _format_canonically((self.shared_states.values[state[0]], frozenset(threads)))

    def _get_path(self, state_id: int) -> list[GlobalState]:
        path = [state_id]
        while path[-1]:
            path.append(self._parents[path[-1]])
        return [self.states[state_id] for state_id in reversed(path)]


def _format_canonically(value: object) -> str:
    if isinstance(value, tuple | frozenset):
        parts = list(map(_format_canonically, value))
        return f"({' '.join(parts if isinstance(value, tuple) else sorted(parts))})"
    return getattr(value, "__name__", None) or repr(value)
