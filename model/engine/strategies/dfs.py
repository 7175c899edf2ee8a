"""Preemption-bounded depth-first search, with state caching and partial-order reduction.

The search is stateless: it stores only hashes, and backtracks by running the scenario again. Four
optimizations make that affordable, and none removes a schedule whose outcome could differ.

**Caching.** An *edge* is a state and an option. An edge that has been explored with at least as many
preemptions left is not explored again.

**Reduction.** Preempting a thread before an access matters only if another thread makes a conflicting one
before the first resumes. Otherwise the preemption can be moved past the access at no cost. So the search
continues the thread first, and computes on backtracking which accesses other threads can make while it
is suspended at its next scheduling point. It tries the earlier preemption only if those conflict.

**Sleep sets.** The earlier preemption is tried after the later one. Until the thread that it switches to
makes a conflicting access, the preempted thread is *asleep*: switching back to it would give a schedule of
the later preemption, with the two threads' commuting accesses exchanged and as many preemptions.

**Joins.** A thread that returns from `Thread.join` often only reads and then blocks in the next `join`. Such
a *read-only segment* does not affect other threads, and the switches around it are free. So the
search runs it first, and runs the other threads first only if they can write what it read.
"""

from __future__ import annotations

from operator import or_

from ...reporting.schedule import ChoiceKind, SchedulingChoice
from ..runtime.execution import CACHE_SAMPLE_MASK, Execution
from ..runtime.schedule_log import Checkpoint
from ..runtime.state_hash import EVERYTHING, NEW_OBJECT_ID, commute, hash_snapshot, is_read_only
from ..runtime.threads import LogicalThread

# For each thread, the accesses that the others can make before it next resumes.
Summary = tuple[int, ...]
_MAX_UNINTERNED_EDGES = 50_000  # hashing the access sets saves memory, but costs time
_MAX_CACHED_EDGES = 1_000_000  # about a gigabyte; beyond it the search is slower but still complete


class _Node:
    """A decision on the path of the current run."""

    __slots__ = (
        "accesses",
        "blocked",
        "checkpoint",
        "conflicts",
        "edge",
        "is_choice",
        "joiner",
        "key",
        "option",
        "options",
        "preempted_node",
        "preemptions_left",
        "read_only_segment",
        "running",
        "running_conflicts",
        "summary",
    )  # fmt: skip

    def __init__(self, run: Execution, options: list[SchedulingChoice]) -> None:
        current = run.current
        self.checkpoint = run.create_checkpoint()
        self.options = options  # those not yet taken
        self.preemptions_left = run.scheduler.preemptions_left
        self.running = self.blocked = -1  # the index of the thread that decides, if it is in that state
        self.joiner: SchedulingChoice | None = None
        # If the running thread only reads from here until it blocks: the conflicts of that segment,
        # and the accesses that the other threads can make before it resumes.
        self.read_only_segment: tuple[int, int] | None = None
        if run.get_options == run.scheduler.get_options_when_stopped:
            if current and current.wait and current.wait.deadline is None and not current.on_signal:
                self.blocked = current.index
            self.joiner = _move_joiner_to_front(run, options)
        elif current and options[0] is current.run_option:
            self.running = current.index
        # A value, a signal or a fault of the running thread, at which it cannot be preempted.
        self.is_choice = self.running >= 0 and len(options) > 1 and not options[1].preempts
        self.running_conflicts = 0  # those of the explored options that preempt no thread
        self.preempted_node: _Node | None = None  # where the thread that is asleep, if any, was preempted
        self.key: int | None = None
        self.summary: Summary = (0,) * len(run.threads)
        # Of the option being explored.
        self.option = options[0]
        self.edge: int | None = None
        self.accesses = self.conflicts = 0


def _move_joiner_to_front(run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice | None:
    for option in options if len(options) > 1 else ():
        wait = run.threads[option.target].wait
        if (
            wait
            and type(wait.on) is LogicalThread
            and wait.deadline is None
            and option.kind is ChoiceKind.RUN
        ):
            options.remove(option)
            options.insert(0, option)
            return option
    return None


def _find_preempted_node(parent: _Node) -> _Node | None:
    """Return the node of the thread that is asleep after the option that is being explored at `parent`."""
    node = parent if parent.option.preempts else parent.preempted_node
    if node is None or parent.option.kind is not ChoiceKind.RUN or parent.conflicts == EVERYTHING:
        return None
    return node if commute(node.running_conflicts, parent.accesses | NEW_OBJECT_ID) else None


class DfsStrategy:
    """The strategy. Its cache persists across passes with increasing preemption bounds."""

    def __init__(self) -> None:
        self.edge_count = 0
        self._cache: dict[int, tuple[int, int, Summary]] = {}  # preemptions left, conflicts, summary
        self._interned_sets: dict[int, int] = {}  # so that equal sets of accesses are stored once
        self._path: list[_Node] = []

    def pick(self, run: Execution, options: list[SchedulingChoice]) -> SchedulingChoice | None:
        """Return the first of `options` that is not in the cache, or None to prune the run."""
        current = run.current
        is_cached = (
            current is None
            or options[0] is not current.run_option
            or not current.local_hash & CACHE_SAMPLE_MASK
        )
        if len(options) == 1 and not is_cached:
            return options[0]
        self._close_edge(run)
        node = _Node(run, options)
        if node.running >= 0 and node.preemptions_left and self._path:
            node.preempted_node = _find_preempted_node(self._path[-1])
        self._path.append(node)
        return self._take_next_option(node, is_cached)

    def reset_path(self) -> None:
        """Discard an unfinished pass. Its cache entries remain valid."""
        self._path.clear()

    def _close_edge(self, run: Execution) -> None:
        access_sets = run.hasher.take_accesses()
        if self._path:
            node = self._path[-1]
            node.accesses, node.conflicts = access_sets

    def backtrack(self, run: Execution) -> tuple[Checkpoint, SchedulingChoice] | None:
        """Return the branch point of the next run, or None when the pass is complete."""
        path = self._path
        if not run.is_pruned:
            self._close_edge(run)
            self._finish_edge(path[-1], (0,) * len(run.threads))
        while True:
            node = path[-1]
            option = self._take_next_option(node, True)
            if option is not None:
                return node.checkpoint, option
            path.pop()
            if not path:
                return None
            read_only_segment = (
                node.read_only_segment if node.blocked < 0 else (0, node.summary[node.blocked])
            )
            if read_only_segment is not None and is_read_only(path[-1].conflicts):
                self._extend_segment(
                    path[-1], path[-1].conflicts | read_only_segment[0], read_only_segment[1]
                )
            if node.is_choice:  # the transition lasts until the thread can be preempted
                path[-1].conflicts |= node.running_conflicts
            self._finish_edge(path[-1], node.summary, is_partial=node.preempted_node is not None)

    def _extend_segment(self, node: _Node, conflicts: int, others: int) -> None:
        """Handle an explored option at `node` that leads to its thread blocking without a write."""
        option = node.option
        if option is node.joiner:
            if commute(conflicts, others):
                node.options = [other for other in node.options if other.kind is not ChoiceKind.RUN]
                node.summary = tuple(others * (index == option.target) for index in range(len(node.summary)))
        elif option == (ChoiceKind.RUN, node.running, False) and all(
            other.preempts for other in node.options
        ):
            node.read_only_segment = conflicts, others

    def _take_next_option(self, node: _Node, is_cached: bool) -> SchedulingChoice | None:
        while node.options:
            option = node.option = node.options.pop(0)
            node.edge = None
            if (origin := node.preempted_node) and option == (ChoiceKind.RUN, origin.running, True):
                self._skip_sleeping_thread(node, origin)
                continue
            if is_cached:
                if node.key is None:
                    node.key = hash((hash_snapshot(node.checkpoint.snapshot), node.checkpoint.state))
                node.edge = hash((node.key, option.kind, option.target))
                cached = self._cache.get(node.edge)
                if cached is not None and cached[0] >= node.preemptions_left - option.preempts:
                    self._merge_summary(node, cached[1], [*cached[2]])
                    continue
            self.edge_count += 1
            return option
        return None

    def _skip_sleeping_thread(self, node: _Node, origin: _Node) -> None:
        """Merge the summary of the equivalent schedules, which `origin` has explored."""
        thread_accesses = [*origin.summary, *[EVERYTHING] * (len(node.summary) - len(origin.summary))]
        # That is unknown for the running thread. Its earlier nodes, up to `origin`, skip this option too.
        thread_accesses[node.running] = 0
        self._merge_summary(node, 0, thread_accesses)

    def _finish_edge(self, node: _Node, child_summary: Summary, *, is_partial: bool = False) -> None:
        """`is_partial` is whether the moving thread's entry omits the schedules of a sleeping thread."""
        option, accesses = node.option, node.accesses
        moving_thread = node.running if option.kind is ChoiceKind.VALUE else option.target
        thread_accesses = list(map(accesses.__or__, child_summary[: len(node.summary)]))
        thread_accesses[moving_thread] = child_summary[moving_thread]
        if node.edge is not None and len(self._cache) < _MAX_CACHED_EDGES:
            conflicts, summary = node.conflicts, tuple(thread_accesses)
            if is_partial:  # on another path to this edge, that thread may be awake
                summary = (*summary[:moving_thread], EVERYTHING, *summary[moving_thread + 1 :])
            if len(self._cache) > _MAX_UNINTERNED_EDGES:
                intern = self._interned_sets.setdefault
                conflicts, summary = intern(conflicts, conflicts), tuple(map(intern, summary, summary))
            self._cache[node.edge] = node.preemptions_left - option.preempts, conflicts, summary
        self._merge_summary(node, node.conflicts, thread_accesses)

    def _merge_summary(self, node: _Node, conflicts: int, thread_accesses: list[int]) -> None:
        option, current = node.option, node.running
        if current >= 0 and not option.preempts:
            node.running_conflicts |= conflicts
        if current < 0 or option.preempts:
            thread_accesses[option.target] = 0  # it resumes here
        elif node.options and node.options[0].preempts:
            if commute(conflicts, thread_accesses[current]):
                node.options.clear()
            else:
                thread_accesses[current] = (
                    0  # the preemptions here are explored next, and add their own accesses
                )
        is_first_option = not any(node.summary) and len(thread_accesses) == len(node.summary)
        node.summary = tuple(thread_accesses if is_first_option else map(or_, node.summary, thread_accesses))
