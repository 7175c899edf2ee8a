"""The `time` module's clocks and `sleep`, in virtual time."""

from __future__ import annotations

from ..runtime.execution import READ_CLOCK, Execution
from ..runtime.state_hash import CLOCK, CLOCK_SKEW, NO_LOCATION
from ..runtime.threads import SLEEP, Wait
from .scheduling_points import get_call_site, get_execution, is_never_ready, return_from_c, take_step

_SKEW_STEP = 2.0**-20  # about a microsecond, and exact when added to the wall clock
_MAX_ADVANCING_READS = 32  # at one line and virtual time; a loop that polls the clock is then seen to spin


def read_clock(offset: float, scale: int | None = None) -> float:
    """Return the virtual time plus `offset`, in seconds or in integer units of 1/`scale` seconds."""
    run = get_execution()
    take_step(run, READ_CLOCK, CLOCK)
    now = run.scheduler.now + (_advance_skew(run) if run.program.is_open_program else 0)
    return_from_c(run)
    return now + offset if scale is None else round(now * scale) + round(offset) * scale


def _advance_skew(run: Execution) -> float:
    """Return an offset that grows with each read by the checked program. Deadlines do not include it."""
    site, current = get_call_site(run, READ_CLOCK), run.current
    if site.coarse or current is None:
        return 0
    read_counts: dict[object, int] = run.extras.setdefault(read_clock, {None: 0})
    key = site, current.index, run.scheduler.now
    read_counts[key] = read_counts.get(key, 0) + 1
    advances = read_counts[key] <= _MAX_ADVANCING_READS
    read_counts[None] += advances
    trace, run.trace = run.trace, None
    run.record(site, CLOCK_SKEW, read_counts[None] if advances else None)
    run.trace = trace
    return read_counts[None] * _SKEW_STEP


def sleep(seconds: float) -> None:
    """Wait for `seconds` of virtual time."""
    run = get_execution()
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    take_step(run, "sleep", NO_LOCATION, wait=Wait(is_never_ready, SLEEP, run.scheduler.now + seconds))
    return_from_c(run)
