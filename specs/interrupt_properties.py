"""Trace properties of a worker's set-up, and of interrupts: handlers, deferral, and a pool's `with` block."""

from __future__ import annotations

from enum import Enum, auto
from itertools import pairwise

from .properties import trace_property
from .task_properties import get_values
from .trace import EventType as E
from .trace import Trace


class ScopeEvent(Enum):
    """The events of these workloads. For the first four, the entity is the index of a thread."""

    SETUP_END = auto()  # the initializer has returned, or the worker context is entered
    CONTEXT_EXIT = auto()  # the value is the index of the thread that exits it
    RESOURCE_READ = auto()  # the value is that of `get_worker_resource`
    TERMINATED_HOOK = auto()
    HANDLER_START = auto()
    HANDLER_END = auto()
    HANDLER_BLOCK_END = (
        auto()
    )  # the last statement of the block; the value is whether it had been interrupted
    BLOCK_EXIT = auto()  # for a pool's block, the value is the name of its exception or None
    INTERRUPT_RETURN = auto()
    CLEANUP_END = auto()  # the value is whether the wait inside `defer_interrupt` completed
    REMAINING_TIMEOUT = auto()


S = ScopeEvent


@trace_property("worker-setup")
def worker_context_exits_once(trace: Trace) -> bool:
    """Each entered worker context is exited once, on its thread, after its tasks and before termination."""
    if trace.workload.uses_initializer:
        return True
    entered = trace.list_entity_ids(S.SETUP_END)
    for thread in entered:
        events = trace.filter_events(S.SETUP_END, S.RESOURCE_READ, S.CONTEXT_EXIT, entity_id=thread)
        expected = [S.SETUP_END, *[S.RESOURCE_READ] * (len(events) - 2), S.CONTEXT_EXIT]
        if [e.event_type for e in events] != expected or any(e.value != thread for e in events[1:]):
            return False
    is_late = bool(trace.slice_after(S.TERMINATED_HOOK).filter_events(S.CONTEXT_EXIT))
    return not is_late and set(trace.list_entity_ids(S.RESOURCE_READ)) <= set(entered)


@trace_property("worker-setup", strict_timing=True)
def idle_worker_steals_handed_off_task(trace: Trace) -> bool:
    """No time passes while a worker is idle and a task waits for another worker's initializer or context."""
    idle_threads: set[int] = set()
    threads = get_values(trace, E.START)
    waiting: set[int] = set()
    unstarted = set(threads)
    for event, next_event in pairwise(trace.events):
        if event.event_type is S.SETUP_END:
            idle_threads.add(event.entity_id)
        elif event.event_type is S.CONTEXT_EXIT:
            idle_threads.discard(event.entity_id)
        elif event.event_type is E.ACCEPT:
            waiting.add(event.entity_id)
        elif event.event_type is E.START:
            unstarted.discard(event.entity_id)
            idle_threads.discard(event.value)
        elif event.event_type is E.END and threads[event.entity_id] in trace.list_entity_ids(S.SETUP_END):
            idle_threads.add(threads[event.entity_id])
        elif event.event_type is E.SHUTDOWN_CALL or trace.workload.core_workers == 0:
            break  # from now on an idle worker may exit
        if next_event.time > event.time and idle_threads and waiting & unstarted:
            return False
    return True


@trace_property("interrupts")
def interrupt_handler_runs_once(trace: Trace) -> bool:
    """A `call_on_interrupt` callback runs once if its task is interrupted in the block, never after it."""
    run_count = len(trace.filter_events(S.HANDLER_START))
    if run_count > 1 or trace.slice_after(S.BLOCK_EXIT).filter_events(S.HANDLER_START, S.HANDLER_END):
        return False
    return bool(run_count) or not any(event.value for event in trace.filter_events(S.HANDLER_BLOCK_END))


@trace_property("interrupts")
def deferred_interrupt_arrives_later(trace: Trace) -> bool:
    """No wait inside `defer_interrupt` raises `Interrupted`, and the first one after the block does."""
    later = trace.slice_after(S.INTERRUPT_RETURN)
    is_lost = later.filter_events(S.CLEANUP_END) and get_values(trace, E.END).get(0) != "interrupted"
    return all(event.value for event in trace.filter_events(S.CLEANUP_END)) and not is_lost


@trace_property("interrupts", strict_timing=True)
def remaining_timeout_is_exact(trace: Trace) -> bool:
    """`get_remaining_timeout` is the time left of the task's or its group's timeout, and otherwise None."""
    timeout = trace.workload.timeout
    return all(
        event.value == (None if timeout is None else max(0, trace.events[0].time + timeout - event.time))
        for event in trace.filter_events(S.REMAINING_TIMEOUT)
    )


def _has_dropped_task(trace: Trace) -> bool:
    return any(outcome != "result" for outcome in get_values(trace, E.OUTCOME).values())


@trace_property("with-block")
def with_block_reports_dropped_tasks(trace: Trace) -> bool:
    """A pool's `with` block ends after its tasks, and raises if it has cancelled or interrupted any."""
    if trace.slice_after(S.BLOCK_EXIT).filter_events(E.START, E.END):
        return False
    return not _has_dropped_task(trace) or None not in get_values(trace, S.BLOCK_EXIT).values()


@trace_property("with-block")
def foreign_interrupt_keeps_queue(trace: Trace) -> bool:
    """A `with` block that re-raises another task's interruption still runs all of the pool's tasks."""
    return not _has_dropped_task(trace) or bool(trace.filter_events(S.INTERRUPT_RETURN))
