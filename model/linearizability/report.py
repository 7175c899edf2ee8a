"""A history that is not linearizable, shown with one column for each thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..engine import Step, escape_controls
from .program import FINAL_THREAD, SETUP_THREAD, ConcurrentProgram
from .results import ResultSnapshot

HISTORY_ACTION = "update the history"  # the action of the step that records an event
_MAX_CELL_WIDTH = 60
_MAX_LISTED_RESULTS = 4


class HistoryEvent(NamedTuple):
    """The invocation of a call or, if it has a `result`, its return."""

    thread_name: str
    call_index: int
    result: ResultSnapshot | None = None


class NotLinearizable(AssertionError):
    """No sequential order of the calls gives the results in `events`.

    `sequential_results` has, for each call, every result that some sequential order gives it.
    """

    def __init__(
        self,
        program: ConcurrentProgram,
        events: Sequence[HistoryEvent],
        sequential_results: Sequence[Sequence[object]],
    ) -> None:
        super().__init__("the results match no sequential order of these calls")
        self.program, self.events, self.sequential_results = program, list(events), sequential_results

    def format_history(self) -> str:
        """A table of the events, with time running downwards. A call that no event overlaps takes one row."""
        calls = self.program.calls
        object_labels = self._label_shared_objects()
        returned_indices = {event.call_index for event in self.events if event.result is not None}
        cells: list[tuple[str, str]] = []
        for previous, event in pairwise([None, *self.events]):
            assert event is not None
            call = calls[event.call_index]
            if event.result is None:
                suffix = "..." if event.call_index in returned_indices else "never returns"
                cells.append((event.thread_name, f"{call} {suffix}"))
                continue
            labels = [object_labels.get(id(each), "") for each in event.result.opaque_objects]
            result = f"-> {event.result.value!r}{''.join(labels)}"
            if previous is not None and previous.call_index == event.call_index:
                cells[-1] = event.thread_name, f"{call} {result}"
            else:
                cells.append((event.thread_name, f"... {result}"))
        names = [caller.name for phase in self.program.iterate_phases() for caller in phase]
        return _format_columns([name for name in names if name in dict(cells)], cells)

    def describe_impossible_results(self) -> list[str]:
        """Return a line for each call whose result is wrong in every order, whatever the others return."""
        lines = []
        for event in self.events:
            results = self.sequential_results[event.call_index]
            if event.result is not None and event.result.value not in results:
                expected = " or ".join(map(repr, results[:_MAX_LISTED_RESULTS])) or "never returns"
                expected += " or ..." * (len(results) > _MAX_LISTED_RESULTS)
                call = self.program.calls[event.call_index]
                lines.append(
                    escape_controls(f"In a sequential order, {event.thread_name}'s {call} -> {expected}")
                )
        return lines

    def label_events(self, trace: Sequence[Step], prefix: str = "") -> list[Step]:
        """Return the concurrent part of `trace`. Each event shows `prefix` and its call or result."""
        calls = self.program.calls
        labels = (
            str(calls[event.call_index]) if event.result is None else f"-> {event.result.value!r}"
            for event in self.events
        )
        steps = [
            step._replace(action=prefix + next(labels)) if step.action == HISTORY_ACTION else step
            for step in trace
        ]
        return [step for step in steps if step.thread not in ("main", SETUP_THREAD, FINAL_THREAD)]

    def _label_shared_objects(self) -> dict[int, str]:
        """Suffixes by id, for the objects that occur in several results."""
        results = [event.result for event in self.events if event.result is not None]
        counts = Counter(id(each) for result in results for each in result.opaque_objects)
        shared_ids = [object_id for object_id, count in counts.items() if count > 1]
        return {object_id: f" (object {number})" for number, object_id in enumerate(shared_ids, 1)}


def _format_columns(thread_names: list[str], cells: list[tuple[str, str]]) -> str:
    rows = [thread_names]
    for thread_name, text in cells:
        text = escape_controls(text)
        if len(text) > _MAX_CELL_WIDTH:  # the middle is cut, because the result is at the end
            text = f"{text[: _MAX_CELL_WIDTH // 2]}...{text[-_MAX_CELL_WIDTH // 2 :]}"
        rows.append([text if name == thread_name else "" for name in thread_names])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
