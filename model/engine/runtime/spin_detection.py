"""Distinguishes a spinning thread from one in a read-only loop that makes progress.

A spinning thread yields, and the schedules in which it continues are not searched. That is sound only if
continuing would change nothing, so its local variables must be unchanged too.
"""

from __future__ import annotations

import os
import sys
from types import FrameType

from .threads import SourceLocation

SPIN_COUNT = 3  # loop iterations, and repeats of an access with no change, that count as spinning
IDLE_SPIN_COUNT = 50  # repeats after which the thread is assumed to be waiting for the clock
ENGINE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_VALUE_TYPES = (int, float, str, bytes)


def get_calling_frame() -> FrameType:
    """Return the frame that called into the engine."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(ENGINE_DIRECTORY):
        frame = frame.f_back
    return frame


def _is_same_value(first: object, second: object) -> bool:
    return first is second or (
        type(first) is type(second) and type(first) in _VALUE_TYPES and first == second
    )


class SpinDetector(dict[int, "tuple[int, list[object] | None]"]):
    """The repeat count and local variables at each access of the running thread since the last switch."""

    def count(self, site: SourceLocation, state_hash: int) -> int:
        """Record a visit to `site`. Returns the number of identical visits, or 0 below `SPIN_COUNT`."""
        visit = hash((site.number, state_hash))
        earlier = self.get(visit)
        if earlier is None:
            self[visit] = 0, None  # most sites are visited once, so their locals are not read
            return 0
        repeats, old_values = earlier
        values = list(get_calling_frame().f_locals.values())
        is_unchanged = old_values is None or (
            len(old_values) == len(values) and all(map(_is_same_value, old_values, values))
        )
        repeats = repeats + 1 if is_unchanged else 1
        self[visit] = repeats, values
        return repeats if repeats >= SPIN_COUNT else 0
