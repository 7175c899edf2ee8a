"""A scenario that searches the model instead of the real pool."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from string import ascii_uppercase
from time import monotonic

from verified_pool.specs import PoolState, Property, PropertyKind

from .. import machine
from ..calls import Call, count_tasks, format_scenario_size
from ..config import Config
from ..machine.transitions import Continuation
from ..properties.check_target import CheckTarget
from ..properties.checker import PropertyChecker, Violation
from ..properties.counterexample import Counterexample, TraceEntry, compute_digest, describe_change
from ..properties.loader import import_submodules
from ..properties.scenario_base import Scenario, ScenarioResult
from ..reporting.replay_token import Token
from .state_graph import GlobalState, StateGraph, Write, begin_call


@dataclass(frozen=True)
class ModelRace(Scenario):
    """Concurrent `callers` on the model. Timeouts expire at any time; with `faults` any start may fail."""

    config: Config
    callers: Sequence[Sequence[Call]]
    faults: bool = False

    @property
    def tasks(self) -> int:
        """The number of tasks that the calls submit."""
        return count_tasks(*chain(*self.callers))

    def create_initial_state(self) -> PoolState:
        """Return the state before any call."""
        initial = self.config.create_initial_state(self.tasks)
        for call in chain(*self.callers):
            initial = initial._replace(priorities=call.record_start(initial).priorities)
        return initial._replace(keep_alive_elapsed=True, faults=self.faults)

    def get_continuation(self, call: Call) -> Continuation:
        """Return the model's steps for `call`."""
        return call.get_continuation(self.config.policy) or ()

    def select_properties(self, target: CheckTarget) -> Sequence[Property]:
        """Return the properties to check. Only the real pool has to reach the "sometimes" ones."""
        return [p for p in target.properties if p.kind is not PropertyKind.SOMETIMES]

    def _build_graph(self, target: CheckTarget) -> StateGraph:
        callers = {
            name: tuple(step for call in calls for step in ((begin_call,), *self.get_continuation(call)))
            for name, calls in zip(ascii_uppercase, self.callers, strict=False)
        }
        return StateGraph(
            self.create_initial_state(),
            callers,
            PropertyChecker(self.select_properties(target), target.state_fields),
        )

    def search(self, target: CheckTarget, seconds: float | None = None, deeper: int = 0) -> ScenarioResult:
        graph = self._build_graph(target)
        with _disable_garbage_collection():
            path = graph.find_violation(float("inf") if seconds is None else monotonic() + seconds)
        bounds = format_scenario_size(self.config, self.callers, self.tasks) + ", failed starts" * self.faults
        result = ScenarioResult(self.name, f"{bounds}, every interleaving", len(graph.states))
        result.coverage.evaluated = graph.property_checker.evaluated
        if path is None:
            result.incomplete_reason = "the time limit was reached"
        elif path:
            choices = [
                [state for state, _ in _sort_successors(graph, old)].index(new) for old, new in pairwise(path)
            ]
            result.counterexample = self._replay_choices(target, choices)
        return result

    def replay(self, target: CheckTarget, token: Token) -> Counterexample | None:
        token.check(self._compute_fingerprint())
        return self._replay_choices(target, token.payload["transitions"])

    def _compute_fingerprint(self) -> str:
        return compute_digest(*map(inspect.getsource, import_submodules(machine)), replace(self, cost=0))

    def _replay_choices(self, target: CheckTarget, choices: list[int]) -> Counterexample | None:
        graph, entries = self._build_graph(target), []
        path = graph.states
        try:
            graph.check_transition(path[0], path[0])
            for choice in choices:
                successor, write = _sort_successors(graph, path[-1])[choice]
                before, after = (graph.shared_states.values[state[0]] for state in (path[-1], successor))
                change = describe_change(before, after)
                entries.append(TraceEntry(write.thread_name, write.action, f"rule {write.rule_name}", change))
                path.append(successor)
                graph.check_transition(path[-2], successor)
            graph.check_quiescence(path[-1])
            if path[-1] in path[:-1]:
                raise graph.property_checker.create_violation(
                    "reaches_quiescence", f"the steps from {path.index(path[-1]) + 1} repeat"
                )
        except Violation as violation:
            token = Token({"scenario": self.name, "transitions": choices}, (), self._compute_fingerprint())
            title = f"scenario {self.name}: {self.config}"
            return Counterexample.from_violation(violation, title, entries, token)
        return None


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """The graph only grows, so the collector would traverse it repeatedly and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _sort_successors(graph: StateGraph, state: GlobalState) -> list[tuple[GlobalState, Write]]:
    """Return the successors of `state` in an order that does not depend on interned ids."""
    return sorted(graph.iterate_successors(state), key=lambda successor: graph.format_state(successor[0]))
