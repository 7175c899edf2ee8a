"""Trace properties of views: keys, limiters, timeouts, and each way of submitting through one."""

from __future__ import annotations

from collections import Counter
from itertools import combinations, pairwise
from math import inf

from .properties import trace_property
from .task_properties import TaskEvent as T
from .task_properties import get_times, get_values
from .trace import EventType as E
from .trace import Trace

_CLOCK_TOLERANCE_SECONDS = 0.001  # a submitter backs off for microseconds while a key's queue is deleted


def _get_concurrency_limit(trace: Trace, task: int) -> float:
    workload = trace.workload
    if workload.max_concurrency or workload.rate:
        return float(workload.max_concurrency or inf)
    return inf if workload.get_key(task) is None else 1


# Keys and limiters


@trace_property("options", "views")
def limit_holds(trace: Trace) -> bool:
    """Tasks of one key never overlap, or with a limiter at most `max_concurrency` of them do."""
    running_counts: Counter[object] = Counter()
    for event in trace.filter_events(E.START, E.END):
        key = trace.workload.get_key(event.entity_id)
        running_counts[key] += 1 if event.event_type is E.START else -1
        if running_counts[key] > _get_concurrency_limit(trace, event.entity_id):
            return False
    return True


@trace_property("options", strict_timing=True)
def rate_limit_holds(trace: Trace) -> bool:
    """In any interval of length t, at most `burst + rate * t` tasks of one limiter and key start."""
    workload, starts = trace.workload, trace.filter_events(E.START)
    for key in {workload.get_key(start.entity_id) for start in starts if workload.rate}:
        times = [start.time for start in starts if workload.get_key(start.entity_id) == key]
        for (first, first_time), (last, last_time) in combinations(enumerate(times), 2):
            interval = last_time - first_time + _CLOCK_TOLERANCE_SECONDS
            if last - first + 1 > workload.burst + workload.rate * interval:
                return False
    return True


@trace_property("options", "views")
def key_keeps_order(trace: Trace) -> bool:
    """Of two tasks of one key, the one whose `submit` returned before the other's began starts first."""
    get_key = trace.workload.get_key
    return not any(
        get_key(first) == get_key(second)
        and _get_concurrency_limit(trace, first) == 1
        and trace.slice_after(E.ACCEPT, second).filter_events(T.SUBMIT, entity_id=first)
        for first, second in combinations(trace.list_entity_ids(E.START), 2)
    )


@trace_property("options", strict_timing=True)
def held_task_occupies_no_worker(trace: Trace) -> bool:
    """Without a rate, no time passes while a worker is free and a queued task's key has a free permit."""
    workload = trace.workload
    worker_count = workload.workers if workload.core_workers is None else max(1, workload.core_workers)
    waiting: set[int] = set()
    running: set[int] = set()
    unstarted = set(trace.list_entity_ids(E.START))
    for event, next_event in pairwise(() if workload.rate else trace.events):
        task = event.entity_id
        if event.event_type is E.ACCEPT and task in unstarted:
            waiting.add(task)
        elif event.event_type is E.START:
            unstarted.discard(task)
            running.add(task)
        elif event.event_type is E.END:
            running.remove(task)
        if next_event.time > event.time + _CLOCK_TOLERANCE_SECONDS and len(running) < worker_count:
            running_counts = Counter(map(workload.get_key, running))
            for task in waiting & unstarted:
                if running_counts[workload.get_key(task)] < _get_concurrency_limit(trace, task):
                    return False
    return True


# Timeouts


def _get_deadlines(trace: Trace, option: str) -> dict[int, float]:
    """Return the time at which `option` expires, for each task to which it applies."""
    timeout = getattr(trace.workload, option) or inf
    times = get_times(trace, T.SUBMIT if option == "queue_timeout" else E.START)
    return {task: time + timeout for task, time in times.items() if trace.workload.has_timeouts(task)}


@trace_property("options", strict_timing=True)
def expired_task_never_starts(trace: Trace) -> bool:
    """No task starts after its `queue_timeout`, even if the timer thread is late."""
    deadlines = _get_deadlines(trace, "queue_timeout")
    return all(start.time <= deadlines.get(start.entity_id, inf) for start in trace.filter_events(E.START))


@trace_property("options")
def timeout_is_task_local(trace: Trace) -> bool:
    """A timeout fails and interrupts only its own task, never a later one on the same worker."""
    outcomes = get_values(trace, E.OUTCOME)
    if any(str(o).endswith("timeout") and not trace.workload.has_timeouts(t) for t, o in outcomes.items()):
        return False
    return trace.workload.concurrent_call in ("interrupt", "shutdown_now") or all(
        outcomes.get(end.entity_id, "run_timeout") == "run_timeout"
        for end in trace.filter_events(E.END)
        if end.value == "interrupted"
    )


@trace_property("options", strict_timing=True)
def timeout_is_prompt(trace: Trace) -> bool:
    """A future fails, and its task is interrupted, exactly at the deadline, even with every worker busy."""
    if trace.workload.stalls_timer:
        return True
    deadlines = {option: _get_deadlines(trace, option) for option in ("queue_timeout", "run_timeout")}
    run_deadlines = deadlines["run_timeout"]
    for end in trace.filter_events(E.END):
        if end.time > run_deadlines.get(end.entity_id, inf) and end.value != "slow":
            return False
    # The caller waits for the futures one by one. Each wait begins at its previous event.
    for previous, event in pairwise(trace.filter_events(E.AWAIT, E.OUTCOME)):
        if event.event_type is E.OUTCOME:
            deadline = deadlines.get(event.value, run_deadlines).get(event.entity_id, inf)
            delay = event.time - max(deadline, previous.time)
            if delay > _CLOCK_TOLERANCE_SECONDS or (event.value in deadlines and delay < 0):
                return False
    return True


# Views


@trace_property("views", strict_timing=True)
def view_shutdown_waits_for_its_tasks(trace: Trace) -> bool:
    """A view's `shutdown` returns after its tasks have stopped, and leaves the pool running."""
    later = trace.slice_after(E.SHUTDOWN_RETURN)
    return not later.filter_events(E.START, E.END) and bool(later.filter_events(E.OTHER_START))


@trace_property("views", strict_timing=True)
def view_delivers_every_outcome(trace: Trace) -> bool:
    """Each way of submitting through a view delivers the results and exceptions that the pool's does."""
    return all(actual == expected for actual, expected in get_values(trace, E.PROBE).values())
