"""Finds the user's line in a stack, for error messages."""

from __future__ import annotations

from types import FrameType
from typing import Any

from ..engine import escape_controls


def list_frames(frame: FrameType | None) -> list[FrameType]:
    """Return `frame` and its callers, innermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def describe_blocked_call(stack: list[FrameType], program: Any) -> str:
    """Return the start of an error message that names the innermost line of the user's code in `stack`."""
    frame = next((frame for frame in stack if frame.f_code.co_filename in program.user_files), None)
    subject = "the scenario"
    if frame is not None:
        file, line = frame.f_code.co_filename, frame.f_lineno
        subject = f"{file}:{line}: `{escape_controls(program.get_source_line(file, line))}`"
    return f"{subject} is blocked in something that the scheduler does not control"
