"""The scheduling points of locks, threads and clocks, which replace C code and so have no `AccessSite`."""

from __future__ import annotations

from collections.abc import Callable

from ..runtime.errors import ScenarioError
from ..runtime.execution import Execution, active
from ..runtime.spin_detection import get_calling_frame
from ..runtime.state_hash import CLOCK
from ..runtime.threads import SourceLocation, Wait

_call_sites: dict[tuple[str, int, str, bool], SourceLocation] = {}


def get_execution() -> Execution:
    """Return the open run of this real thread."""
    run = active.run
    if run is None:
        raise ScenarioError("no run is open: call this from a scenario that the engine is running")
    return run


def get_call_site(run: Execution, action: str) -> SourceLocation:
    """Return the source location that called into the engine."""
    frame = get_calling_frame()
    file = frame.f_code.co_filename
    key = file, frame.f_lineno, action, run.program.is_coarse(file)
    return _call_sites.get(key) or _call_sites.setdefault(key, SourceLocation(*key[:3], coarse=key[3]))


def take_step(
    run: Execution,
    action: str,
    obj: object,
    *,
    wait: Wait | None = None,
    writes: Callable[[], int | None] | None = None,
    reads: bool = True,
) -> None:
    """Access `obj` after `wait`. `writes` returns the new version, or None if nothing changes."""
    run.tick += 1
    if run.tick < run.next_check_tick and (wait is None or run.current is None or wait.ready()):
        return
    site, current = get_call_site(run, action), run.current
    if current is not None and current.in_foreign_call and run.tracking:
        run.hasher.add_global_write(current)  # the uninstrumented code that ran since the last step
    if current is not None and wait is not None and wait.deadline is not None:
        run.hasher.add_access(CLOCK, False)
        current.local_hash = hash((current.local_hash, wait.deadline))
    if run.enter_scheduling_point(site, wait):
        location = obj if type(obj) is int else run.locate(obj, None, site)
        if run.tracking:
            run.record(site, location, writes() if writes else None, reads)
            for other in run.threads if writes else ():
                # A thread that already waits for `obj` has a pending access that no summary includes.
                if other.wait and other.wait.on is obj:
                    run.hasher.commutes_with_nothing = True


def return_from_c(run: Execution) -> None:
    """Check for signals, as CPython does after a call to the C function that the caller replaces."""
    current = run.current
    if current is not None and current.on_signal is not None:
        run.check_signals(get_call_site(run, "return from C"))


def is_never_ready() -> bool:
    """The predicate of a wait that only the scheduler ends."""
    return False
