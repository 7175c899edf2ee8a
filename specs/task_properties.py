"""Trace properties of the whole task API, and those of nested waits and task groups."""

from __future__ import annotations

from enum import Enum, auto
from math import inf
from typing import Any

from .properties import trace_property
from .trace import EventType as E
from .trace import Trace


class TaskEvent(Enum):
    """The events of these workloads. The value of START is a thread's index, and of END how the task ends."""

    SUBMIT = auto()  # the submitting call begins
    WAIT = auto()  # the value is the index of the thread, and the awaited task or None for several
    WAIT_END = auto()  # the value is "done", "deadlock" or "interrupted"
    GROUP_ENTER = auto()
    GROUP_CANCEL = auto()  # a call that must cancel the group has returned
    GROUP_EXIT = auto()  # the value is the name of the outcome, and the arguments of the injected errors
    IDLE_CALL = auto()
    IDLE_RETURN = auto()  # the value is the result, and whether the earlier futures are all done
    QUEUED_COUNT = auto()  # `stats().queued` in a quiescent state
    CTRL_C = auto()


T = TaskEvent

FEATURES = ("waits", "groups", "options", "worker-setup", "interrupts")
CHILD_ID_OFFSET = 10  # in a group, task N submits task N + 10
OWNER, BYSTANDER = 98, 99  # tasks that are not in the group; the first runs its block

_START_COUNTS = {
    **dict.fromkeys(["result", "error", "run_timeout"], (1,)),
    **dict.fromkeys(["cancelled", "rejected", "queue_timeout"], (0,)),
    "interrupted": (0, 1),
}


def get_values(trace: Trace, event_type: Enum) -> dict[int, Any]:
    """Return the value of each entity's last event of this type."""
    return {event.entity_id: event.value for event in trace.filter_events(event_type)}


def get_times(trace: Trace, event_type: Enum) -> dict[int, float]:
    """Return the time of each entity's last event of this type."""
    return {event.entity_id: event.time for event in trace.filter_events(event_type)}


# Every mechanism


@trace_property(*FEATURES)
def task_api_loses_no_task(trace: Trace) -> bool:
    """Each accepted task ends once with the matching outcome, no other runs, and the pool terminates."""
    started, outcomes = trace.list_entity_ids(E.START), get_values(trace, E.OUTCOME)
    rejected = {e.entity_id for e in trace.filter_events(E.REJECT) if e.value != "Ctrl-C"}
    return (
        sorted(outcomes) == sorted(trace.list_entity_ids(E.ACCEPT))
        and len(set(started)) == len(started)
        and not rejected.intersection(started)
        and all(started.count(task) in _START_COUNTS.get(str(o), ()) for task, o in outcomes.items())
        and not trace.slice_after(E.TERMINATE).filter_events(E.START, E.END)
    )


@trace_property(*FEATURES)
def task_api_keeps_worker_bound(trace: Trace) -> bool:
    """No wait, group, option or worker context takes the pool above `max_workers`."""
    return all(event.value <= trace.workload.workers for event in trace.filter_events(E.TERMINATE))


@trace_property(*FEATURES)
def wait_until_idle_never_early(trace: Trace) -> bool:
    """`wait_until_idle` returns True only if, at some point in the call, no accepted task was unfinished."""
    for event in trace.filter_events(T.IDLE_RETURN):
        is_idle, are_futures_done = event.value
        positions = {(e.event_type, e.entity_id): index for index, e in enumerate(trace.events)}
        lifetimes = [
            range(positions[E.ACCEPT, task], positions.get((E.END, task), 0))
            for task in trace.list_entity_ids(E.ACCEPT)
        ]
        call = range(positions[T.IDLE_CALL, 0], positions[T.IDLE_RETURN, 0])
        was_idle = any(all(index not in lifetime for lifetime in lifetimes) for index in call)
        if is_idle and not (was_idle and are_futures_done):
            return False
    return True


@trace_property(*FEATURES, strict_timing=True)
def wait_until_idle_never_late(trace: Trace) -> bool:
    """`wait_until_idle` returns at the time of the event, or the expiry, that leaves the pool idle."""
    queue_timeout = getattr(trace.workload, "queue_timeout", None) or inf
    times = {event.time for event in trace.filter_events(T.IDLE_CALL, E.END, E.RAISE, E.CANCEL)}
    times |= {event.time + queue_timeout for event in trace.filter_events(T.SUBMIT)}
    for event in trace.filter_events(T.IDLE_RETURN):
        earlier = [e for e in trace.events[: trace.events.index(event)] if isinstance(e.event_type, E | T)]
        if not event.value[0] or (event.time not in times and event.time != earlier[-1].time):
            return False
    return True


@trace_property(*FEATURES, strict_timing=True)
def stats_count_pending_tasks(trace: Trace) -> bool:
    """`stats().queued` includes the tasks that wait for a permit or for their worker's initializer."""
    for event in trace.filter_events(T.QUEUED_COUNT):
        earlier = Trace(trace.workload, trace.events[: trace.events.index(event)])
        queued_count, done_tasks = event.value
        pending = set(earlier.list_entity_ids(E.ACCEPT)) - {*earlier.list_entity_ids(E.START), *done_tasks}
        if queued_count != len(pending):
            return False
    return True


@trace_property(*FEATURES, strict_timing=True)
def shutdown_cancels_pending_tasks(trace: Trace) -> bool:
    """`cancel_futures` and `shutdown_now` cancel the tasks that wait for a permit or an initializer too."""
    cutoff = min(
        (e.time for e in trace.filter_events(E.SHUTDOWN_RETURN) if e.value != "shutdown"), default=inf
    )
    # A task that its submitter runs is not in the pool.
    return trace.workload.policy == "CALLER_RUNS" or all(
        e.time <= cutoff for e in trace.filter_events(E.START)
    )


# Nested waits


@trace_property("waits")
def no_starvation_deadlock(trace: Trace) -> bool:
    """Each untimed wait of a task for tasks of its own pool ends, and not before the awaited task has."""
    awaited: dict[int, int | None] = {}
    for index, event in enumerate(trace.events):
        if event.event_type is T.WAIT:
            awaited[event.entity_id] = event.value[1]
        elif event.event_type is T.WAIT_END:
            task = awaited.pop(event.entity_id)
            is_running = any(e.event_type is E.END and e.entity_id == task for e in trace.events[index:])
            if event.value == "done" and is_running:
                return False
    return not awaited


@trace_property("waits", strict_timing=True)
def helps_only_when_starved(trace: Trace) -> bool:
    """A waiting worker runs a task only if, at some point in its wait, `max_workers` workers were waiting."""
    if trace.workload.capacity is not None:
        return True  # a policy may run tasks, or wait for a permit, inside `submit`
    threads: dict[int, int] = {}  # of each waiting task
    starved_threads: set[int] = set()
    for event in trace.filter_events(T.WAIT, T.WAIT_END, E.START):
        if event.event_type is T.WAIT:
            threads[event.entity_id] = event.value[0]
            if len(set(threads.values())) >= trace.workload.workers:
                starved_threads.update(threads.values())
        elif event.event_type is T.WAIT_END:
            del threads[event.entity_id]
            starved_threads.intersection_update(threads.values())
        elif event.value in set(threads.values()) - starved_threads:
            return False
    return True


@trace_property("waits")
def deadlock_error_only_in_cycle(trace: Trace) -> bool:
    """`DeadlockError` is raised only in a cycle of waits for results and keys, and in one of its waiters."""
    keys = dict(enumerate(trace.workload.keys))
    # A concurrent call can break a cycle between its detection and the event.
    keeps_edges = bool(trace.filter_events(E.CANCEL, E.SHUTDOWN_CALL))
    edges: dict[int, int | None] = {}
    key_holders: dict[object, int] = {}
    for event in trace.filter_events(E.START, T.WAIT, T.WAIT_END):
        task = event.entity_id
        if event.event_type is E.START:
            edges[task] = None
            if keys.get(task) is not None:
                key_holders[keys[task]] = task
        elif event.event_type is T.WAIT:
            edges[task] = event.value[1]
        else:
            path = [edges[task]]
            while (last := path[-1]) is not None and last not in path[:-1]:
                path.append(edges.get(last, key_holders.get(keys.get(last))))
            if event.value == "deadlock" and task not in path:
                return False
            if not keeps_edges:
                edges[task] = None
    return True


# Task groups


def _get_group_deadline(trace: Trace) -> float:
    return float(get_times(trace, T.GROUP_ENTER).get(0, inf) + (trace.workload.timeout or inf))


@trace_property("groups")
def group_tasks_stop_before_exit(trace: Trace) -> bool:
    """A group's block is left, and after that none of its tasks or their descendants is running or starts."""
    for group in trace.list_entity_ids(T.GROUP_EXIT):
        tasks = set(trace.slice_after(T.GROUP_EXIT, group).list_entity_ids(E.START, E.END))
        if tasks - {OWNER, BYSTANDER} if group == -1 else group + CHILD_ID_OFFSET in tasks:
            return False
    return True


@trace_property("groups")
def group_raises_every_failure(trace: Trace) -> bool:
    """A group raises each failure once, and exits normally only if it was cancelled or is complete."""
    for event in trace.filter_events(T.GROUP_EXIT, entity_id=-1):
        outcome, error_ids = event.value
        if trace.filter_events(T.CTRL_C):
            return bool(outcome == "Ctrl-C")
        if sorted(error_ids) != sorted(trace.list_entity_ids(E.RAISE)):
            return False
        # An interruption that the group itself caused is not a failure.
        if outcome == "errors" and not error_ids and trace.workload.concurrent_call == "cancel_group":
            return False
        outcomes = get_values(trace, E.OUTCOME)
        is_complete = all(o == "result" for task, o in outcomes.items() if task < OWNER)
        if outcome == "returns" and not is_complete and not trace.filter_events(E.CANCEL_CALL, E.CANCEL):
            return False
        if outcome == "timeout" and event.time < _get_group_deadline(trace):
            return False
    return True


@trace_property("groups", strict_timing=True)
def group_cancellation_is_prompt(trace: Trace) -> bool:
    """After a failure, `cancel` or the timeout, no task of the group starts later or goes on sleeping."""
    times = [event.time for event in trace.filter_events(E.RAISE, T.GROUP_CANCEL)]
    cutoff = min([*times, _get_group_deadline(trace)])
    parents = {task for task, kind in enumerate(trace.workload.tasks) if kind.startswith(("spawns", "nests"))}
    ends = [e for e in trace.filter_events(E.END) if e.value != "slow" and e.entity_id not in parents]
    events = trace.filter_events(E.START) + ends
    return all(event.time <= cutoff for event in events if event.entity_id < OWNER)


@trace_property("groups")
def group_spares_other_tasks(trace: Trace) -> bool:
    """Cancelling a group neither cancels nor interrupts another task of its pool."""
    outcome = get_values(trace, E.OUTCOME).get(BYSTANDER)
    return outcome not in ("cancelled", "interrupted") or bool(trace.filter_events(E.SHUTDOWN_CALL))
