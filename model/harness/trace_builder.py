"""Converts the engine's trace of an execution into the entries of a counterexample."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import cast

import verified_pool
from verified_pool.specs.state import get_model_variables

from .. import engine
from ..properties.checker import REFINES_MODEL, Violation
from ..properties.counterexample import TraceEntry, describe_change
from ..reporting.trace import shorten_path
from .refinement_monitor import RefinementMonitor
from .workload_monitor import WorkloadMonitor

_POOL_DIRECTORY = os.path.dirname(verified_pool.__file__) + os.sep
_MODEL_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


def build_trace_entries(
    trace: Sequence[engine.Step], monitor: engine.Monitor | None, violation: Violation
) -> list[TraceEntry]:
    """Return an entry for each step.

    The major ones are events, changes of state and context switches, or every write if there is no event.
    """
    if not isinstance(monitor, RefinementMonitor | WorkloadMonitor):
        monitor = None
    elif violation.name == REFINES_MODEL and isinstance(monitor, RefinementMonitor):
        conforms = [monitor.nodes[cast(int, step.state)].conformance_failure is None for step in trace]
        trace = trace[: conforms.index(False) + 1]
    return list(_iterate_entries(trace, monitor, violation))


def _parse_event(step: engine.Step) -> str | None:
    """Return the event of a step whose action has the form "thread index:event"."""
    thread_index, colon, event = step.action.partition(":")
    return event if colon and thread_index.isdigit() else None


def _iterate_entries(
    trace: Sequence[engine.Step], monitor: RefinementMonitor | WorkloadMonitor | None, violation: Violation
) -> Iterator[TraceEntry]:
    shows_writes = monitor is None and not any(_parse_event(step) for step in trace)
    for index, step in enumerate(trace):
        is_last = index + 1 == len(trace)
        action, change, is_minor = step.action, "", True
        if monitor is not None:
            old, new = cast(int, trace[index - 1].state if index else 0), cast(int, step.state)
            before, after = monitor.nodes[old].state, monitor.nodes[new].state
            after = violation.state if is_last and violation.state else after
            has_custom_change = before.custom_fields and before.custom_fields != after.custom_fields
            if has_custom_change or get_model_variables(before) != get_model_variables(after):
                change, is_minor = describe_change(before, after), False
                action = monitor.actions.get((old, new)) or "write"
        if (event := _parse_event(step)) is not None:
            if event:
                yield TraceEntry(step.thread, event)
        elif step.file:
            is_switch = not is_last and trace[index + 1].thread != step.thread
            if is_minor and is_switch and not step.file.startswith(_MODEL_DIRECTORY):
                action, is_minor = action if shows_writes else "switch", False
            is_minor &= not (shows_writes and (step.writes or not step.location))
            is_in_pool = step.file.startswith(_POOL_DIRECTORY)
            path = step.file.replace(_POOL_DIRECTORY, "pool/", 1) if is_in_pool else shorten_path(step.file)
            yield TraceEntry(step.thread, action, f"{path}:{step.line}", change, step.source, is_minor)
