"""Trace properties of hooks, context, workers, configuration, and users' own policies and queues."""

from __future__ import annotations

from enum import Enum, auto
from math import inf

from verified_pool import RunState

from .properties import trace_property
from .trace import EventType as E
from .trace import Trace


class WorkerEvent(Enum):
    """The events of these workloads. In them the value of START is the index of the task's thread."""

    BEFORE_HOOK = auto()  # the value is the index of the thread
    AFTER_HOOK = auto()  # the value is the index of the thread, and the outcome that the hook saw
    TERMINATED_HOOK = auto()  # the value is the run state
    CONTEXT_READ = auto()  # the value is that of the context variable, which submitter N sets to N
    INITIALIZER_START = auto()  # for the next five, the entity is the index of a thread
    INITIALIZER_END = auto()
    INITIALIZER_FAILURE = auto()
    THREAD_IDLE = auto()
    THREAD_EXIT = auto()
    KEEP_ALIVE = auto()  # the value is the new setting


W = WorkerEvent


def _get_outcomes(trace: Trace) -> dict[int, str]:
    return {event.entity_id: event.value for event in trace.filter_events(E.OUTCOME)}


@trace_property("hooks", "initializer", "policy", "custom-queue", "lost-worker", "factory")
def outcome_matches_execution(trace: Trace) -> bool:
    """Each accepted task runs at most once, and its future is done with the matching outcome."""
    started, outcomes = trace.list_entity_ids(E.START), _get_outcomes(trace)
    allowed_start_counts = {"result": [1], "error": [0, 1], "cancelled": [0], "rejected": [0], "broken": [0]}
    return (
        sorted(outcomes) == sorted(trace.list_entity_ids(E.ACCEPT))
        and set(started) <= outcomes.keys()
        and all(started.count(task) in allowed_start_counts.get(o, []) for task, o in outcomes.items())
    )


# Hooks


@trace_property("hooks")
def hooks_surround_each_task(trace: Trace) -> bool:
    """`before_execute`, the task and `after_execute` run once each on one thread, before the result.

    If `before_execute` raises, the other two do not run and the task fails.
    """
    for task, outcome in _get_outcomes(trace).items():
        events = trace.filter_events(W.BEFORE_HOOK, E.START, W.AFTER_HOOK, E.OUTCOME, entity_id=task)
        kind, thread = trace.workload.tasks[task], events[0].value
        expected: list[tuple[Enum, object]] = [(W.BEFORE_HOOK, thread)] * (outcome != "cancelled")
        if expected and kind != "before-raises":
            expected += [(E.START, thread), (W.AFTER_HOOK, (thread, outcome))]
        if [(event.event_type, event.value) for event in events[:-1]] != expected:
            return False
        if outcome not in ("cancelled", "error" if kind in ("raises", "before-raises") else "result"):
            return False
    return True


@trace_property("hooks")
def terminated_hook_runs_last(trace: Trace) -> bool:
    """`terminated` runs once, in TIDYING, after every other hook and before `await_termination` returns."""
    events = trace.filter_events(W.BEFORE_HOOK, W.AFTER_HOOK, W.TERMINATED_HOOK, E.TERMINATE)
    event_types = [event.event_type for event in events]
    run_states = [event.value for event in trace.filter_events(W.TERMINATED_HOOK)]
    return run_states == [RunState.TIDYING] and event_types[-2:] == [W.TERMINATED_HOOK, E.TERMINATE]


@trace_property("hooks", "lost-worker")
def uncaught_error_reported_once(trace: Trace) -> bool:
    """Each exception from a hook, or that ends a worker, reaches `threading.excepthook` exactly once."""
    return sorted(trace.list_entity_ids(E.RAISE)) == sorted(trace.list_entity_ids(E.REPORT))


# Context


@trace_property("context")
def context_follows_submitter(trace: Trace) -> bool:
    """A task sees its submitter's context as of the call if context is propagated, and otherwise never."""
    is_propagated = trace.workload.propagate_context or trace.workload.method == "submit_async"
    reads = trace.filter_events(W.CONTEXT_READ)
    return {read.entity_id for read in reads} == set(trace.list_entity_ids(E.ACCEPT)) and all(
        (read.value == read.entity_id) == is_propagated for read in reads
    )


# The initializer


@trace_property("initializer")
def initializer_runs_first(trace: Trace) -> bool:
    """The initializer runs once on each worker, and returns before that worker starts a task."""
    initialized: set[int] = set()
    for event in trace.filter_events(W.INITIALIZER_END, E.START):
        if event.event_type is W.INITIALIZER_END:
            initialized.add(event.entity_id)
        elif event.value not in initialized:
            return False
    threads = trace.list_entity_ids(W.INITIALIZER_START)
    return len(set(threads)) == len(threads)


@trace_property("initializer")
def broken_pool_shuts_down(trace: Trace) -> bool:
    """Only a failed initializer causes `BrokenThreadPool`, and it always shuts the pool down."""
    is_broken = bool(trace.filter_events(W.INITIALIZER_FAILURE))
    saw_broken = any(event.value == "broken" for event in trace.filter_events(E.REJECT, E.OUTCOME))
    probe_results = [probe.value for probe in trace.filter_events(E.PROBE)]
    return saw_broken <= is_broken and probe_results == ["broken" if is_broken else "rejected"]


# Configuration


@trace_property("factory", strict_timing=True)
def factory_sets_parallelism(trace: Trace) -> bool:
    """Three tasks that take time run on one thread, on two, or for a cached pool on three, as documented."""
    factory = trace.workload.factory
    expected_count = 3 if factory.startswith("cached") else 1 if factory.startswith("single") else 2
    return len({start.value for start in trace.filter_events(E.START)}) == expected_count


@trace_property("invalid-call", strict_timing=True)
def invalid_call_changes_nothing(trace: Trace) -> bool:
    """A call with an invalid argument raises the documented exception, and leaves the pool unchanged."""
    return not any(probe.value for probe in trace.filter_events(E.PROBE))


@trace_property("edge-case", "handshake", strict_timing=True)
def edge_case_has_documented_result(trace: Trace) -> bool:
    """Each edge case and handshake program in `model/workloads/` gives its documented result."""
    return [actual == expected for actual, expected in (e.value for e in trace.filter_events(E.PROBE))] == [
        True
    ]


@trace_property("queue-signal")
def signal_preserves_queue_items(trace: Trace) -> bool:
    """A signal in a queue's call duplicates no item, and its exception propagates and loses at most one."""
    inserted, removed = set(trace.list_entity_ids(E.ACCEPT)), trace.list_entity_ids(E.YIELD)
    is_interrupted, method = bool(trace.filter_events(E.RAISE)), trace.workload.method
    lost = {1} if is_interrupted and method in ("poll", "remove", "drain") else set()
    unacknowledged = {2} if is_interrupted and method == "offer" else set()
    final_count = len(trace.slice_after(E.PROBE).filter_events(E.YIELD))
    return (
        len(set(removed)) == len(removed)
        and is_interrupted == bool(trace.filter_events(E.CATCH))
        and inserted - lost <= set(removed) <= inserted | unacknowledged
        and [probe.value for probe in trace.filter_events(E.PROBE)] == [final_count]
    )


# Workers' lifetimes


@trace_property("lost-worker", strict_timing=True)
def lost_worker_is_replaced(trace: Trace) -> bool:
    """Each error in a worker's own loop fails at most one task, and after a single one a worker remains."""
    error_count = len(trace.filter_events(E.RAISE))
    failed_count = sum(outcome not in ("result", "cancelled") for outcome in _get_outcomes(trace).values())
    has_worker = all(probe.value >= 1 for probe in trace.filter_events(E.PROBE))
    return failed_count <= error_count and (has_worker or error_count > 1)


@trace_property("keep-alive", strict_timing=True)
def worker_retires_on_time(trace: Trace) -> bool:
    """A worker above the core size exits exactly when it has been idle for the `keep_alive` then in force."""
    settings = trace.filter_events(W.KEEP_ALIVE)
    end_times = [*[setting.time for setting in settings[1:]], inf]
    for exit_event in trace.filter_events(W.THREAD_EXIT):
        idle_time = trace.filter_events(W.THREAD_IDLE, entity_id=exit_event.entity_id)[-1].time
        allowed_times = []
        for setting, end_time in zip(settings, end_times, strict=True):
            expiry_time = max(setting.time, idle_time + setting.value)
            allowed_times += [expiry_time] * (expiry_time <= end_time)
            if expiry_time < end_time:
                break
        if exit_event.time not in allowed_times:
            return False
    return True
