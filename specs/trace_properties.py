"""Properties of timers, `imap`, asyncio, `stop` and timings, which the model does not describe."""

from __future__ import annotations

from itertools import accumulate, combinations, pairwise
from math import ceil, inf

from verified_pool import Reason

from .properties import trace_property
from .trace import EventType as E
from .trace import Trace

# Timers


def _is_periodic(trace: Trace, timer: int) -> bool:
    return bool(trace.filter_events(E.SCHEDULE, entity_id=timer)[0].value[1])


def _list_due_times(trace: Trace, timer: int) -> list[float]:
    """Return a lower bound on the due time of each run of `timer` that started."""
    due_time, period, _ = trace.filter_events(E.SCHEDULE, entity_id=timer)[0].value
    return [due_time + index * period for index in range(len(trace.filter_events(E.START, entity_id=timer)))]


@trace_property("timers")
def no_timer_after_termination(trace: Trace) -> bool:
    """A terminated pool has no timer queued, and runs none."""
    has_queued_timer = any(event.value for event in trace.filter_events(E.TERMINATE))
    return not has_queued_timer and not trace.slice_after(E.TERMINATE).filter_events(E.START)


@trace_property("timers")
def timer_ends(trace: Trace) -> bool:
    """The future of every accepted timer is done when the pool terminates."""
    return sorted(trace.list_entity_ids(E.ACCEPT)) == sorted(trace.list_entity_ids(E.DONE))


@trace_property("timers")
def timer_never_early(trace: Trace) -> bool:
    """No run starts before it is due."""
    return all(
        start.time >= due_time
        for timer in trace.list_entity_ids(E.SCHEDULE)
        for start, due_time in zip(
            trace.filter_events(E.START, entity_id=timer), _list_due_times(trace, timer), strict=True
        )
    )


@trace_property("timers")
def periodic_runs_never_overlap(trace: Trace) -> bool:
    """A run of a periodic task starts only after the previous run has ended."""
    for timer in trace.list_entity_ids(E.SCHEDULE):
        event_types = [event.event_type for event in trace.filter_events(E.START, E.END, entity_id=timer)]
        if event_types != [E.START, E.END] * (len(event_types) // 2):
            return False
    return True


@trace_property("timers", strict_timing=True)
def timer_runs_on_schedule(trace: Trace) -> bool:
    """With a worker for each timer, each run starts exactly when its delay, rate and `catch_up` prescribe."""
    schedules, commands = trace.filter_events(E.SCHEDULE), [c for cs in trace.workload.callers for c, _ in cs]
    if len(schedules) > max(1, trace.workload.core_workers) or "resize" in commands:
        return True
    for schedule in schedules:
        (due_time, period, kind), end_time = schedule.value, -inf
        for event in trace.filter_events(E.START, E.END, entity_id=schedule.entity_id):
            if event.event_type is E.START:
                if event.time != max(due_time, end_time):
                    return False
                continue
            end_time = event.time
            due_time = (due_time if kind == "rate" else end_time) + period
            if period and due_time < end_time and not trace.workload.catch_up:
                due_time += ceil((end_time - due_time) / period) * period
    return True


@trace_property("timers", strict_timing=True)
def timers_start_in_due_order(trace: Trace) -> bool:
    """A single worker starts waiting one-shot timers in order of due time, and then of scheduling."""
    commands = {command for commands in trace.workload.callers for command, _ in commands}
    if trace.workload.core_workers > 1 or commands & {"resize", "run"}:
        return True
    schedules = {event.entity_id: event for event in trace.filter_events(E.SCHEDULE) if not event.value[1]}
    starts = [start for start in trace.filter_events(E.START) if start.entity_id in schedules]
    for first, second in combinations(starts, 2):
        first_due, second_due = (schedules[start.entity_id].value[0] for start in (first, second))
        was_waiting = schedules[second.entity_id].time < first.time
        is_older = bool(
            trace.slice_after(E.ACCEPT, second.entity_id).filter_events(E.SCHEDULE, entity_id=first.entity_id)
        )
        if (was_waiting and second_due < first_due) or (is_older and second_due == first_due):
            return False
    return True


@trace_property("timers")
def no_run_after_cancel(trace: Trace) -> bool:
    """After `cancel` has returned True, only a periodic run that a worker had already taken continues."""
    for cancel in trace.filter_events(E.CANCEL):
        timer = cancel.entity_id
        due_times = _list_due_times(trace, timer)
        if (
            len(trace.slice_after(E.CANCEL, timer).filter_events(E.START, E.END, entity_id=timer)) > 2
            or (due_times and not _is_periodic(trace, timer))
            or any(due_time > cancel.time for due_time in due_times)
        ):
            return False
    return True


@trace_property("timers")
def shutdown_policy_holds(trace: Trace) -> bool:
    """A shutdown cancels the timers that are not yet due unless its policy keeps them, and no others."""
    for done in trace.filter_events(E.DONE):
        timer, is_cancelled = done.entity_id, done.value
        is_kept = trace.workload.keep_periodic if _is_periodic(trace, timer) else trace.workload.keep_delayed
        shutdowns = trace.filter_events(E.SHUTDOWN_RETURN)
        changes = [e for e in trace.filter_events(E.KEEP_DISABLED) if e.value == _is_periodic(trace, timer)]
        cutoff_times = [e.time for e in shutdowns if not (is_kept and e.value == "shutdown")]
        cutoff_times += [max(change.time, shutdown.time) for change in changes for shutdown in shutdowns]
        cutoff = min(cutoff_times, default=inf)
        if any(due_time > cutoff for due_time in _list_due_times(trace, timer)):
            return False
        if is_cancelled and cutoff == inf and not trace.filter_events(E.CANCEL, entity_id=timer):
            return False
    return True


@trace_property("timers")
def rejected_timer_is_counted(trace: Trace) -> bool:
    """A timer whose call raised is counted as rejected, not as cancelled."""
    return all(e.value >= len(trace.filter_events(E.REJECT)) for e in trace.filter_events(E.REJECTED_COUNT))


@trace_property("timers", strict_timing=True)
def idle_worker_never_polls(trace: Trace) -> bool:
    """While no timer is due, an idle worker polls the queue only in response to an event."""
    poll_times = {event.time for event in trace.filter_events(E.QUEUE_POLL)}
    poll_times -= {event.time for event in trace.events if event.event_type is not E.QUEUE_POLL}
    return bool(len(poll_times) <= max(1, trace.workload.core_workers))  # one for each keep-alive expiry


# imap


@trace_property("imap")
def imap_yields_every_result(trace: Trace) -> bool:
    """Each item runs at most once, and all are yielded, in order if `ordered`, unless the stream stops."""
    started, yielded, caught = map(trace.list_entity_ids, (E.START, E.YIELD, E.CATCH))
    if len(set(started)) < len(started) or len(set(yielded)) < len(yielded):
        return False
    if trace.filter_events(E.EXHAUST):
        is_complete = len(yielded) == len(trace.workload.items)
    else:
        is_complete = bool(
            trace.filter_events(E.CLOSE, E.CATCH) or trace.filter_events(E.REJECT, entity_id=0)
        )
    if not trace.workload.ordered:
        return is_complete and set(yielded) <= set(trace.list_entity_ids(E.READ))
    # An item's error has the index of that item, and the input's error the index after the last item.
    return is_complete and [*yielded, *caught] == list(range(len(yielded) + len(caught)))


@trace_property("imap")
def imap_respects_buffersize(trace: Trace) -> bool:
    """At most `buffersize` inputs have been read and not yet yielded."""
    changes = [1 if event.event_type is E.READ else -1 for event in trace.filter_events(E.READ, E.YIELD)]
    return all(count <= trace.workload.buffersize for count in accumulate(changes))


@trace_property("imap")
def imap_stops_after_close(trace: Trace) -> bool:
    """After the stream is closed, each worker starts at most the item that it had already taken."""
    return bool(len(trace.slice_after(E.CLOSE).filter_events(E.START)) <= trace.workload.workers)


@trace_property("imap", strict_timing=True)
def imap_is_work_conserving(trace: Trace) -> bool:
    """With an unbounded queue, no time passes while an item that was read waits and a worker is free."""
    waiting_count = running_count = 0
    for event, next_event in pairwise(trace.events if trace.workload.capacity is None else ()):
        if event.event_type in (E.RAISE, E.CLOSE, E.SHUTDOWN_CALL, E.OTHER_SUBMIT):
            break
        waiting_count += (event.event_type is E.READ) - (event.event_type is E.START)
        running_count += (event.event_type is E.START) - (event.event_type is E.END)
        if next_event.time > event.time and waiting_count and running_count < trace.workload.workers:
            return False
    return True


@trace_property("imap", strict_timing=True)
def imap_is_fair(trace: Trace) -> bool:
    """Another caller's task waits behind at most two slow items for each worker."""
    start_time = min((event.time for event in trace.filter_events(E.OTHER_START)), default=-inf)
    ends = trace.slice_after(E.OTHER_SUBMIT).filter_events(E.END)
    return bool(sum(end.value and end.time <= start_time for end in ends) <= 2 * trace.workload.workers)


# asyncio


@trace_property("asyncio")
def coroutine_resumes(trace: Trace) -> bool:
    """Every coroutine resumes: with its task's result, or with an error if the task never ran."""
    started = trace.list_entity_ids(E.START)
    outcomes = {event.entity_id: event.value for event in trace.filter_events(E.RESUME)}
    return sorted(outcomes) == sorted(trace.list_entity_ids(E.AWAIT)) and all(
        started.count(task) == (outcome == task)
        or (outcome == "cancelled by its caller" and started.count(task) == 1)
        for task, outcome in outcomes.items()
    )


@trace_property("asyncio")
def async_admission_is_fifo(trace: Trace) -> bool:
    """The coroutines of one loop are admitted in the order of their calls, even if they wait for capacity."""
    started = trace.list_entity_ids(E.START)
    return trace.workload.workers > 1 or started == sorted(started)


# stop and timings


@trace_property("stop", strict_timing=True)  # otherwise `grace` can expire before a worker starts its task
def stop_accounts_for_every_task(trace: Trace) -> bool:
    """When `stop` returns, each accepted task has finished or is listed as never started or still running."""
    accepted, started, never_started, still_running, unfinished = (
        set(trace.list_entity_ids(event_type))
        for event_type in (E.ACCEPT, E.START, E.NEVER_STARTED, E.STILL_RUNNING, E.END_AFTER_STOP)
    )
    return not never_started & started and accepted <= never_started | started and unfinished <= still_running


@trace_property("stop")
def timings_count_every_task(trace: Trace) -> bool:
    """The timings hold one queue wait and one run time for each task that ran."""
    return all(e.value == (len(trace.filter_events(E.START)),) * 2 for e in trace.filter_events(E.TIMINGS))


# Several features


@trace_property("timers", "imap")
def error_delivered_once(trace: Trace) -> bool:
    """Each exception of a periodic run, an `imap` item or its input is raised or reported exactly once."""
    return sorted(trace.list_entity_ids(E.RAISE)) == sorted(trace.list_entity_ids(E.CATCH, E.REPORT))


@trace_property("timers", "imap", "asyncio")
def rejection_reason_is_valid(trace: Trace) -> bool:
    """A timer, stream or coroutine is rejected only after a shutdown or a failed thread start."""
    reasons = {Reason.NO_THREAD, *[Reason.SHUT_DOWN] * bool(trace.filter_events(E.SHUTDOWN_CALL))}
    return all(event.value in reasons for event in trace.filter_events(E.REJECT))
