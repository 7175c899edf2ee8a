"""The monitor that evaluates users' state properties on the pool of a workload.

A workload's tasks are the pool's own, such as the runs of a timer, so there is no ghost state for them. Their
ids follow the order of creation, and their statuses and answers are inferred from the pool's fields.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from verified_pool import Growth, RunState, _introspection
from verified_pool._introspection import EXIT, ctl, task_states
from verified_pool.specs import Answer, PoolState, Status, Tasks, Trace

from .. import engine
from ..config import MAX_TASKS
from ..properties.checker import PropertyChecker
from .abstraction import get_claimed_status


class MonitoredWorkload(Protocol):
    """The part of `workloads.base.WorkloadContext` that the monitor reads."""

    trace: Trace
    pool: Any  # the first that the workload created, or None
    has_target_class: bool
    task_ids: dict[Any, int]
    is_quiescent: bool


class WorkloadNode(NamedTuple):
    """The monitor's state after a prefix of an execution."""

    state: PoolState
    event_count: int = 0
    exiting_threads: frozenset[int] = frozenset()
    has_pool: bool = False


def _extend_tasks(s: PoolState, task_count: int) -> PoolState:
    extra_count = max(MAX_TASKS, task_count) - len(s.status)
    return s._replace(
        status=s.status + (Status.PENDING,) * extra_count,
        answers=s.answers + (Answer.NOT_ASKED,) * extra_count,
        runs=s.runs + (0,) * extra_count,
    )


class WorkloadMonitor(engine.Monitor):
    """Serves every execution of one workload."""

    initial = 0
    context: MonitoredWorkload

    def __init__(self, property_checker: PropertyChecker, has_faults: bool) -> None:
        self.property_checker = property_checker
        self.nodes = [WorkloadNode(PoolState(faults=has_faults, keep_alive_elapsed=True))]
        self.actions: dict[tuple[int, int], str] = {}  # empty, since the model names no transition here
        self._node_indexes = {self.nodes[0]: 0}
        self._checked_transitions: set[tuple[int, int]] = set()

    def on_write(self, state: int, thread: engine.LogicalThread | None) -> int:
        if self.context.pool is None:
            return state
        old = self.nodes[state]
        new = self._compute_node(old, thread)
        index = self._node_indexes.setdefault(new, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(new)
        if (state, index) not in self._checked_transitions:
            before = _extend_tasks(old.state, len(new.state.status)) if old.has_pool else new.state
            self.property_checker.check_transition(before, new.state)
            self._checked_transitions.add((state, index))
        return index

    def on_end(self, state: int, threads: Sequence[engine.LogicalThread]) -> None:
        if self.context.pool is not None:
            self.context.is_quiescent = True
            self.property_checker.check_terminal_state(self.nodes[self.on_write(state, None)].state)

    def _compute_node(self, old: WorkloadNode, writer: engine.LogicalThread | None) -> WorkloadNode:
        context, task_ids = self.context, self.context.task_ids
        pool, s = _introspection.take_snapshot(context.pool), _extend_tasks(old.state, len(task_ids))
        queue = Tasks(task_ids[task] for task in pool.queued_tasks)
        status, runs, published = list(s.status), list(s.runs), []
        for future, task in task_ids.items():
            task_state, claim = _introspection.read_task_state(future)
            if claim is not None:
                status[task] = get_claimed_status(claim)
            elif task_state >= task_states.FINISHING:
                status[task], runs[task] = Status.DONE, 1
                published += [task] * (task_state >= task_states.SUCCEEDED)

        held, exiting_threads = set(s.held), set()
        for worker in pool.workers:
            if worker.command is EXIT or worker.thread.ident in old.exiting_threads:
                exiting_threads.add(worker.thread.ident)
            held.update(task_ids[task] for task in (worker.command, worker.task) if task in task_ids)
            if writer is not None and worker.thread is writer.handle:
                task = task_ids.get(worker.task, -1)
                if task < 0 or status[task].has_ended:
                    held.update(set(s.queue) - set(queue))
                elif len(context.trace.events) > old.event_count:
                    # A worker marks a task as running before it has won the claim, so wait for an event.
                    status[task], runs[task] = Status.RUNNING, 1

        answers = list(s.answers)
        for task in task_ids.values():
            if status[task] is Status.REJECTED and answers[task] is not Answer.RETURNED:
                answers[task] = Answer.RAISED
            elif status[task] is not Status.PENDING or (context.is_quiescent and task in (*queue, *held)):
                answers[task] = Answer.RETURNED
            else:
                answers[task] = max(answers[task], Answer.ASKING)

        control, checker = pool.state, self.property_checker
        run_state, worker_count = (
            RunState(ctl.decode_run_state(control.ctl)),
            ctl.decode_worker_count(control.ctl),
        )
        s = s._replace(
            run_state=run_state,
            worker_count=worker_count,
            starting=worker_count - len(pool.workers),
            leaving=len(exiting_threads),
            core_workers=control.core,
            max_workers=control.maximum,
            core_follows_max=control.core_follows_maximum,
            core_timeout=control.core_timeout,
            capacity=pool.capacity,
            queue=queue,
            held=Tasks(sorted(task for task in held if not status[task].has_ended and task not in queue)),
            status=tuple(status),
            terminated_calls=int(run_state == RunState.TERMINATED),
            growth=Growth.THREADS_FIRST if control.threads_first else Growth.QUEUE_FIRST,
            priorities=(0,) * len(status) if pool.is_delay_queue else None,
            has_delay_queue=pool.is_delay_queue,
            idle_count=sum(worker.is_listed_idle for worker in pool.workers),
            min_core_workers=s.min_core_workers if old.has_pool else control.core,
            answers=tuple(answers),
            runs=tuple(runs),
            active_operation_count=int(not context.is_quiescent),
            at_rest=context.is_quiescent,
            largest_capacity=max(s.largest_capacity, pool.capacity or 0),
            shown=Tasks(published),
            stats=_introspection.read_stats(context.pool) if context.is_quiescent else None,
            custom_fields=checker.read_custom_fields(context.pool) if context.has_target_class else (),
        )
        return WorkloadNode(
            s.update_history_variables(), len(context.trace.events), frozenset(exiting_threads), True
        )
