"""Decides whether the concurrent histories of one program are linearizable.

`run_sequential` and `run_concurrent` are scenarios of the engine. An exhaustive search of the first, with no
preemption, builds a trie of the sequential executions of the model. The second fails unless its history
matches a path in that trie: the same results, in an order in which each call follows those that had returned
before it was invoked. A call that never returns must block at the end of that path, so a lost wake-up or a
deadlock is a violation, while a `take` from an empty queue is not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from .. import engine
from ..engine.primitives.scheduling_points import get_execution
from .program import Caller, ConcurrentProgram, Invocation
from .report import HISTORY_ACTION, HistoryEvent, NotLinearizable
from .results import Raised, ResultSnapshot, compute_aliasing, find_opaque_ids

SEQUENTIAL_BOUNDS = engine.Bounds(preemptions=0)

# The outcome of a sequential step is the index of a result, or one of these.
_PAUSED, _BLOCKED = -1, -2
_MAX_CLOCK_ADVANCES = 500  # a call that is still polling after so many sleeps counts as blocked
_WAKEUP_LAG_SECONDS = 2.0**-24  # a tie with a caller's deadline would double the schedules
_MAX_ITERATOR_LENGTH = 1000


def invoke_method(target: object, invocation: Invocation) -> object:
    """Call a method of `target`, or read an attribute that is not callable."""
    attribute = getattr(target, invocation.name)
    return attribute(*invocation.arguments) if callable(attribute) else attribute


class Implementation(NamedTuple):
    """How to create and call the object under test, or its model."""

    create: Callable[[], object]
    invoke: Callable[[Any, Invocation], object] = invoke_method


@dataclass
class _TrieNode:
    """A prefix of sequential executions. The key of a child is a call's index and the outcome of its step."""

    children: dict[tuple[int, int], _TrieNode] = field(default_factory=dict)
    aliasings: set[tuple[int, ...]] = field(default_factory=set)


class _History:
    """The object of one execution, and the results of the calls on it."""

    def __init__(self, checker: LinearizabilityChecker, implementation: Implementation) -> None:
        self.snapshots: dict[int, ResultSnapshot] = {}  # by call index
        self._checker, self._invoke = checker, implementation.invoke
        self._target = implementation.create()

    def perform_call(self, index: int) -> ResultSnapshot:
        """Make the call with this index. An iterator that it returns is consumed as part of the call."""
        try:
            result = self._invoke(self._target, self._checker.calls[index])
            is_shared = result is self._target or id(result) in self._checker.argument_ids
            if isinstance(result, Iterator) and not is_shared:
                result = list(islice(result, _MAX_ITERATOR_LENGTH))
        except engine.ScenarioError:
            raise
        except Exception as error:
            result = Raised(type(error), get_execution().call_unscheduled(str, error))
        return get_execution().call_unscheduled(
            ResultSnapshot, result, self._target, self._checker.argument_ids
        )

    def compute_aliasing(self) -> tuple[int, ...]:
        return compute_aliasing(self.snapshots[index] for index in sorted(self.snapshots))


class _SequentialCaller:
    """A thread that makes one step of one call at a time."""

    def __init__(self, caller: Caller, history: _History) -> None:
        self.remaining_indices = list(caller.call_indices)
        self._thread: engine.LogicalThread | None = None
        self._is_stepping = False
        self._name, self._history = caller.name, history

    def run_step(self) -> bool:
        """Let the thread make its next step. Returns False if the step blocks."""
        self._is_stepping = True
        if self._thread is None:  # created this late so that only one thread is ever runnable
            self._thread = engine.spawn(self._name, self._perform_calls)
        return _wait_for_calls(lambda: not self._is_stepping)

    def pause(self) -> None:
        self._is_stepping = False
        engine.wait_until(lambda: self._is_stepping, "its turn")

    def _perform_calls(self) -> None:
        _current_caller.set(self)
        while True:
            index = self.remaining_indices[0]
            self._history.snapshots[index] = self._history.perform_call(index)
            del self.remaining_indices[0]
            if not self.remaining_indices:
                self._is_stepping = False
                return
            self.pause()


_current_caller: ContextVar[_SequentialCaller] = ContextVar("current_caller")


def end_atomic_step() -> None:
    """In a model's method: let other calls take effect here, if the operation is not meant to be atomic."""
    _current_caller.get().pause()


class LinearizabilityChecker:
    """Checks `program` on `implementation` against `model`."""

    def __init__(
        self, program: ConcurrentProgram, implementation: Implementation, model: Implementation
    ) -> None:
        self.program, self.calls = program, program.calls
        self.argument_ids = find_opaque_ids(call.arguments for call in self.calls)
        self._implementation, self._model = implementation, model
        self._phases = list(program.iterate_phases())
        self._root = _TrieNode(aliasings={()})
        self.sequential_results: list[list[object]] = [[] for _ in self.calls]  # distinct, by call index

    def run_sequential(self) -> None:
        """Run the calls on the model one at a time, in an order that the search chooses, and record them."""
        history, node = _History(self, self._model), self._root
        for phase in self._phases:
            callers = [_SequentialCaller(caller, history) for caller in phase]
            while callers := [caller for caller in callers if caller.remaining_indices]:
                caller = callers[engine.choose(len(callers))]
                index = caller.remaining_indices[0]
                if not caller.run_step():
                    node.children[index, _BLOCKED] = _TrieNode()
                    return
                snapshot = history.snapshots.get(index)
                outcome = _PAUSED if snapshot is None else self._intern_result(index, snapshot)
                node = node.children.setdefault((index, outcome), _TrieNode())
                node.aliasings.add(history.compute_aliasing())

    def run_concurrent(self) -> None:
        """Run the program on the implementation. Raises `NotLinearizable` if the model cannot explain it."""
        history = _History(self, self._implementation)
        events: list[HistoryEvent] = []
        threads: list[engine.LogicalThread] = []
        for phase in self._phases:
            threads.extend(
                engine.spawn(c.name, partial(self._perform_calls, c, history, events)) for c in phase
            )
            if not _wait_for_calls(lambda: all(thread.finished for thread in threads)):
                break
        if not self._is_linearizable(history, events):
            raise NotLinearizable(self.program, events, self.sequential_results)

    def _perform_calls(self, caller: Caller, history: _History, events: list[HistoryEvent]) -> None:
        for index in caller.call_indices:
            engine.yield_point(HISTORY_ACTION)
            events.append(HistoryEvent(caller.name, index))
            snapshot = history.perform_call(index)
            # A preemption here would only lengthen the call, which permits more sequential orders.
            with engine.atomic():
                engine.yield_point(HISTORY_ACTION)
            history.snapshots[index] = snapshot
            events.append(HistoryEvent(caller.name, index, snapshot))

    def _find_result(self, index: int, snapshot: ResultSnapshot) -> int:
        """Return the position of `snapshot` in the call's `sequential_results`, or else their length."""
        results = [*self.sequential_results[index], snapshot.value]
        return get_execution().call_unscheduled(results.index, snapshot.value)

    def _intern_result(self, index: int, snapshot: ResultSnapshot) -> int:
        result_index = self._find_result(index, snapshot)
        if result_index == len(self.sequential_results[index]):
            self.sequential_results[index].append(snapshot.value)
        return result_index

    def _is_linearizable(self, history: _History, events: Sequence[HistoryEvent]) -> bool:
        predecessors: dict[int, frozenset[int]] = {}  # for each invoked call, those that had returned
        outcomes: dict[int, int] = {}
        for event in events:
            if event.result is None:
                predecessors[event.call_index] = frozenset(outcomes)
            else:
                outcomes[event.call_index] = self._find_result(event.call_index, event.result)
        pending_indices, aliasing = predecessors.keys() - outcomes.keys(), history.compute_aliasing()

        def can_complete(node: _TrieNode, linearized: frozenset[int]) -> bool:
            if len(linearized) == len(outcomes) and aliasing in node.aliasings:
                if all((index, _BLOCKED) in node.children for index in pending_indices):
                    return True
            return any(
                can_complete(child, linearized if outcome == _PAUSED else linearized | {index})
                for (index, outcome), child in node.children.items()
                if index in predecessors
                and predecessors[index] <= linearized
                and outcome in (_PAUSED, outcomes.get(index))
            )

        return can_complete(self._root, frozenset())


def _wait_for_calls(have_returned: Callable[[], bool]) -> bool:
    """Let threads run and virtual time pass until `have_returned()`. Returns False if a call is blocked."""
    for _ in range(_MAX_CLOCK_ADVANCES):
        engine.wait_for_quiescence()
        if have_returned():
            return True
        waits = [thread.wait for thread in engine.get_threads()]
        deadlines = [wait.deadline for wait in waits if wait and wait.deadline is not None]
        if not deadlines:
            break
        engine.sleep(max(0.0, min(deadlines) - engine.get_virtual_time()) + _WAKEUP_LAG_SECONDS)
    for thread in engine.get_threads()[1:]:
        thread.must_finish = thread.keeps_clock_running = False
    return False
