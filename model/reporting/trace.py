"""The steps of a run, and their formatting."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Step(NamedTuple):
    """One row of a trace."""

    thread: str
    action: str
    file: str  # empty for the end of a thread
    line: int
    source: str
    state: Hashable  # the monitor's, after this step
    location: int  # equal for steps on the same attribute, container or lock; 0 for other events
    writes: bool
    value: str = ""  # the formatted value that was read or written, if it is a scalar


class RaisedException(str):
    """The name of an exception, as the outcome of a step."""


def format_value(value: object) -> str:
    """Format a scalar for a trace, or return "". Runs none of the checked program's code."""
    if type(value) is RaisedException:
        return f"raises {value}"
    if type(value) not in (int, float, bool, str, type(None)) or (type(value) is int and abs(value) > 1e20):
        return ""
    text = repr(value)
    return f"= {text}" if len(text) < 25 else f"= {text[:21]}..."


def escape_controls(text: object) -> str:
    """Escape control characters, so that `text` cannot act on a terminal or forge a line."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten_path(file: str) -> str:
    """Return `file` relative to the working directory if it is below it, and otherwise its base name."""
    directory = os.getcwd() + os.sep
    return os.path.normpath(file[len(directory) :]) if file.startswith(directory) else os.path.basename(file)


def format_table(rows: Sequence[Sequence[str]], first_number: int = 1) -> list[str]:
    """Return one numbered line for each of `rows`, with escaped and aligned cells.

    The last non-empty cell of a row does not widen its column.
    """
    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in cells:
        while row and not row[-1]:
            row.pop()
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), len(cell))
    padded = ([cell.ljust(widths.get(column, 0)) for column, cell in enumerate(row)] for row in cells)
    return [f"{number:3}. {'  '.join(row)}".rstrip() for number, row in enumerate(padded, first_number)]


def format_trace(steps: Sequence[Step], *, max_steps: int = 60) -> str:
    """Return a numbered table of the last `max_steps` of `steps`."""
    skipped_count = max(0, len(steps) - max_steps)
    rows = [
        (s.thread, s.file and f"{shorten_path(s.file)}:{s.line}", f"{s.action} {s.value}".rstrip(), s.source)
        for s in steps[skipped_count:]
    ]
    header = [f"     ({skipped_count} earlier steps)"] if skipped_count else []
    return "\n".join(header + format_table(rows, skipped_count + 1))
