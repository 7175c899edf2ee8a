"""The trace of a workload: the events that the pool's callers and tasks observed, in order."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, NamedTuple


class EventType(Enum):
    """The built-in workloads' events. A new workload may record the members of any other `Enum`."""

    ACCEPT = auto()  # the submitting call returned
    REJECT = auto()  # it raised; the value is the `Reason`
    START = auto()
    END = auto()
    RAISE = auto()  # a task or an input raises an injected error
    CATCH = auto()  # a caller received that error
    REPORT = auto()  # `threading.excepthook` received it
    SHUTDOWN_CALL = auto()  # the value of these two names the kind of shutdown
    SHUTDOWN_RETURN = auto()
    OTHER_SUBMIT = auto()  # a concurrent caller submits a task that is no part of the feature under test
    OTHER_START = auto()
    OUTCOME = auto()  # a caller has waited for the future; the value is that of `describe_outcome`
    PROBE = auto()  # the workload has inspected the pool

    SCHEDULE = auto()  # the value is the timer's earliest due time, its period or 0, and its kind
    KEEP_DISABLED = auto()  # a `keep_` setting is now False; the value is whether that for periodic tasks
    CANCEL_CALL = auto()
    CANCEL = auto()  # `cancel` returned True
    QUEUE_POLL = auto()
    TERMINATE = auto()  # the value is the length of the queue
    REJECTED_COUNT = auto()
    DONE = auto()  # the value is whether the future is cancelled

    READ = auto()
    YIELD = auto()
    EXHAUST = auto()
    CLOSE = auto()

    AWAIT = auto()
    RESUME = auto()  # the value is the result, or names the exception

    NEVER_STARTED = auto()  # these two are the lists of a `StopReport`
    STILL_RUNNING = auto()
    STOP_RETURN = auto()
    END_AFTER_STOP = auto()
    TIMINGS = auto()  # the value is the number of queue waits and of run times


class Event(NamedTuple):
    """One observation. `time` is virtual, in seconds."""

    event_type: Enum
    entity_id: int  # of a task, a timer or an input item
    time: float
    value: Any


class Trace(NamedTuple):
    """The events of one execution. The fields of `workload` are its settings."""

    workload: Any
    events: list[Event]

    def filter_events(self, *event_types: Enum, entity_id: int | None = None) -> list[Event]:
        """Return the events of these types, for one entity or for all."""
        return [e for e in self.events if e.event_type in event_types and entity_id in (None, e.entity_id)]

    def list_entity_ids(self, *event_types: Enum) -> list[int]:
        """Return the entity of each event of these types."""
        return [event.entity_id for event in self.filter_events(*event_types)]

    def slice_after(self, event_type: Enum, entity_id: int | None = None) -> Trace:
        """Return the events after the first such event, or an empty trace if there is none."""
        matches = self.filter_events(event_type, entity_id=entity_id)
        return Trace(self.workload, self.events[self.events.index(matches[0]) + 1 :] if matches else [])
