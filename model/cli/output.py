"""The output of the commands: the report on standard output, and progress on a terminal."""

from __future__ import annotations

import os
import shutil
import sys

from ..engine import escape_controls


def print_line(text: str) -> None:
    """Print a line of the report, over any progress line."""
    print_progress("")
    print(text, flush=True)


def print_progress(text: str) -> None:
    """Replace the progress line. Nothing is written to a file or a pipe."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        sys.stderr.write(f"\r\x1b[K{escape_controls(text)[: shutil.get_terminal_size().columns - 1]}")
        sys.stderr.flush()
