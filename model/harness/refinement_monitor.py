"""The monitor that checks the properties, and then the model, after each write of the real pool.

Its state is the index of a `MonitorNode`. Executions pass through the same few nodes many times, so the
result of each transition is cached.

An execution that stops conforming to the model continues, because a property that it violates later
describes the harm better. If it violates none, it fails at its end as `refines_model`.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import NamedTuple

from verified_pool._introspection import UNOBSERVED_ATTRIBUTES
from verified_pool.specs import Answer, PoolState, Status
from verified_pool.specs.state import get_model_variables

from .. import engine
from ..calls import Call
from ..machine.submission import Policy
from ..machine.transitions import ReturnValue
from ..properties.checker import REFINES_MODEL, PropertyChecker
from . import conformance
from .abstraction import ConcreteSnapshot, WorkerGhostState, compute_abstract_state, read_stats, take_snapshot
from .conformance import CALLER, NEW_WORKER, CandidateStack, ConformanceError
from .execution_context import ExecutionContext


class MonitorNode(NamedTuple):
    """The monitor's state after a prefix of an execution."""

    state: PoolState
    workers: tuple[WorkerGhostState, ...] = ()
    stacks: tuple[CandidateStack, ...] | None = ()  # by thread; None once the model does not apply
    released_tasks: frozenset[int] = frozenset()
    conformance_failure: tuple[str, PoolState] | None = None  # the first one's message and state


class RefinementMonitor(engine.Monitor):
    """Serves every execution of one configuration. Node 0 is the model's initial state."""

    initial = 0
    context: ExecutionContext

    def __init__(self, property_checker: PropertyChecker, initial_state: PoolState) -> None:
        self.property_checker = property_checker
        self.ignored_attributes = () if property_checker.state_fields else UNOBSERVED_ATTRIBUTES
        self.nodes = [MonitorNode(initial_state)]
        self.actions: dict[tuple[int, int], str] = {}  # the model's name for the transition between nodes
        self._node_indexes = {self.nodes[0]: 0}
        self._successors: dict[object, int] = {}
        self._input_ids: dict[object, int] = {}
        self._last_inputs: tuple[object, ...] = (None,)
        self._last_inputs_id = 0

    def on_write(self, state: int, thread: engine.LogicalThread) -> int:
        context, writer = self.context, thread.index
        if not context.is_built:
            return state
        snapshot, ghost = take_snapshot(context), self._read_ghost_state()
        if ghost.at_rest:
            ghost = ghost._replace(stats=read_stats(context))
        calls, result = context.active_calls.get(writer, ()), context.return_values.get(writer, ())
        call_count, released_count = sum(map(len, context.active_calls.values())), len(context.released_tasks)
        inputs = ghost, calls, result
        if not all(map(is_, inputs, self._last_inputs)):  # they change at few writes, and are slow to hash
            self._last_inputs = inputs
            self._last_inputs_id = self._input_ids.setdefault(inputs, len(self._input_ids))
        key = state, writer, snapshot, self._last_inputs_id, call_count, context.is_modelled, released_count
        index = self._successors.get(key)
        if index is None:
            ghost = ghost._replace(active_operation_count=call_count)
            action, node = self._check_step(self.nodes[state], snapshot, ghost, writer, calls, result)
            index = self._successors[key] = self._node_indexes.setdefault(node, len(self.nodes))
            if index == len(self.nodes):
                self.nodes.append(node)
            self.actions[state, index] = action
        return index

    def on_end(self, state: int, threads: Sequence[engine.LogicalThread]) -> None:
        context, node = self.context, self.nodes[state]
        for thread in threads:
            if thread.error is not None:
                context.record_error(thread.error)
        futures = tuple(map(self._get_future_status, range(len(node.state.status))))
        ghost = self._read_ghost_state()._replace(at_rest=True, stats=read_stats(context), futures=futures)
        last, _ = compute_abstract_state(node.state, node.workers, take_snapshot(context), ghost, -1, False)
        if (state, last) not in self._successors:
            self.property_checker.check_transition(node.state, last)
            self.property_checker.check_terminal_state(last)
            if node.conformance_failure is not None:
                raise self.property_checker.create_violation(REFINES_MODEL, *node.conformance_failure)
            self._successors[state, last] = state

    def _read_ghost_state(self) -> PoolState:
        context, checker = self.context, self.property_checker
        if checker.state_fields and context.has_target_class:
            return context.ghost_state._replace(custom_fields=checker.read_custom_fields(context.pool))
        return context.ghost_state

    def _get_future_status(self, task: int) -> Status | None:
        context = self.context
        if context.ghost_state.answers[task] is not Answer.RETURNED:
            return None
        outcome = context.get_future_outcome(task, 0)
        if outcome is Status.CANCELLED and context.futures[task].fn is not None:
            return Status.HANDED_BACK
        if isinstance(outcome, Status):
            return outcome
        return Status.RUNNING if outcome is None and context.futures[task].running() else Status.PENDING

    def _check_step(
        self,
        old: MonitorNode,
        snapshot: ConcreteSnapshot,
        ghost: PoolState,
        writer: int,
        calls: tuple[Call, ...],
        result: ReturnValue,
    ) -> tuple[str, MonitorNode]:
        state, workers = compute_abstract_state(old.state, old.workers, snapshot, ghost, writer, bool(calls))
        self.property_checker.check_transition(old.state, state)
        new = MonitorNode(
            state, workers, None, frozenset(self.context.released_tasks), old.conformance_failure
        )
        if old.stacks is None or not self.context.is_modelled:
            return "", new
        try:
            return self._check_conformance(old, new, writer, calls, result)
        except ConformanceError as error:
            return "", new._replace(conformance_failure=(str(error), state))

    def _check_conformance(
        self, old: MonitorNode, new: MonitorNode, writer: int, calls: tuple[Call, ...], result: ReturnValue
    ) -> tuple[str, MonitorNode]:
        before, after = (conformance.project_state(node.state, new.state) for node in (old, new))
        old_threads, new_threads = ({worker.thread for worker in node.workers} for node in (old, new))
        stacks = list(old.stacks or ())
        stacks = _close_stacks(before, stacks + [CALLER] * (1 + max({writer} | new_threads) - len(stacks)))
        action = ""
        if get_model_variables(before) != get_model_variables(after):
            # A worker may commit its own start before its starter does, and a caller may release its slot.
            actor = writer
            for worker in new.workers:
                if worker.thread not in old_threads:
                    actor, stacks[worker.thread] = worker.starter, NEW_WORKER
            actor = min(old_threads - new_threads, default=actor)
            action, candidates = conformance.match_transition(
                before, stacks[actor][-1], get_model_variables(after)
            )
            stacks[actor] = (*stacks[actor][:-1], candidates)
        depth = len(stacks[writer]) - 1
        if len(calls) > depth:
            policy = self.context.config.policy
            if policy is Policy.BLOCK and (depth or writer in new_threads):
                policy = Policy.BLOCK_WITH_TIMEOUT  # a worker or a reentrant call is rejected, not blocked
            continuation = calls[-1].get_continuation(policy)
            if continuation is None:
                return action, new
            stacks[writer] += (conformance.create_candidates(continuation),)
        elif len(calls) < depth:
            conformance.check_return(after, stacks[writer][-1], result)
            stacks[writer] = stacks[writer][:-1]
        return action, new._replace(stacks=tuple(_close_stacks(after, stacks)))


def _close_stacks(s: PoolState, stacks: list[CandidateStack]) -> list[CandidateStack]:
    return [
        stack if stack == CALLER else (*stack[:-1], conformance.compute_stutter_closure(s, stack[-1]))
        for stack in stacks
    ]
