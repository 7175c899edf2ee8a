"""The operations that a scenario can call from a logical thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...reporting.schedule import ChoiceKind
from ..runtime.bounds import validate_count
from ..runtime.errors import InjectedInterrupt, ScenarioError
from ..runtime.state_hash import NO_LOCATION, THREADS
from ..runtime.threads import QUIESCENCE, LogicalThread, Signal, Wait
from .scheduling_points import get_call_site, get_execution, is_never_ready, take_step


def get_current_thread() -> LogicalThread | None:
    """Return the running logical thread, or None in a monitor."""
    return get_execution().current


def get_threads() -> list[LogicalThread]:
    """Return every thread of the run, in order of creation."""
    return get_execution().threads


def get_virtual_time() -> float:
    """Return the virtual time. Unlike `time.monotonic`, this is not a step."""
    return get_execution().scheduler.now


def get_tick_count() -> int:
    """Return the number of accesses and calls that instrumented code has made in this run."""
    return get_execution().tick


def spawn(
    name: str, body: Callable[[], object], *, symmetric_to: LogicalThread | None = None
) -> LogicalThread:
    """Start a thread. The run fails if `body` raises or never returns.

    `symmetric_to` is an earlier thread that differs from this one only in its name and its tasks' names.
    That thread then starts first, which removes the symmetric schedules from the search.
    """
    get_execution().hasher.add_access(THREADS, True)
    thread = get_execution().add_thread(name, body)
    thread.must_finish, thread.symmetric_to = True, symmetric_to
    return thread


def join(*others: LogicalThread) -> None:
    """Wait until all these threads have finished."""
    if others:
        names = ", ".join(thread.name for thread in others)
        _wait("join", Wait(lambda: all(thread.finished for thread in others), f"{names} to finish"))


def yield_point(location: str, *, reads: bool = True) -> None:
    """A preemption point that declares a write to `location`, a name for uninstrumented shared state.

    The write includes everything up to the thread's next step. `reads=False` declares that the thread does
    not read that state, which lets the search merge more runs.
    """
    take_step(get_execution(), location, hash(location), writes=lambda: 0, reads=reads)


def choose(count: int) -> int:
    """Return a number below `count`. A search tries each."""
    validate_count("count", count, 1)
    run = get_execution()
    return run.choose(get_call_site(run, "choose"), ChoiceKind.VALUE, count) if count > 1 else 0


def wait_until(
    predicate: Callable[[], object], description: str = "a condition", *, location: str | int | None = None
) -> None:
    """Block until `predicate()` is true. It must not write.

    By default it may read any state, so every write of another thread becomes a preemption point. `location`
    declares that it reads only that state, a `yield_point`'s or `MONITOR`, and stays true once it is. It must
    then call no instrumented code.
    """
    run = get_execution()
    action = f"wait for {description}"
    if location is None:
        run.hasher.add_global_read()
        _wait(action, Wait(lambda: run.call_unscheduled(predicate), description))
        run.hasher.add_global_read()
    else:
        run.hasher.add_access(hash(location), False)  # the test that may block it
        take_step(run, action, hash(location), wait=Wait(predicate, description))


def wait_for_quiescence() -> None:
    """Block until no other thread can run without time passing."""
    _wait("wait for quiescence", Wait(is_never_ready, QUIESCENCE))


def _wait(action: str, wait: Wait) -> None:
    run = get_execution()
    take_step(run, action, NO_LOCATION, wait=wait)
    # The caller may then read anything that the other threads have written.
    if run.current is not None:
        run.current.local_hash = hash((run.current.local_hash, run.hasher.total))


@contextmanager
def atomic() -> Iterator[None]:
    """Disable preemption and signals inside the block. The thread can still block."""
    current = get_current_thread()
    if current is None:
        yield
        return
    current.atomic_depth += 1
    try:
        yield
    finally:
        current.atomic_depth -= 1


def raise_interrupt() -> None:
    """Raise the exception that stands for Ctrl-C."""
    raise InjectedInterrupt


class interruptible:
    """Inside the block, this thread may get a `KeyboardInterrupt`, or have `handler` called as a signal's.

    The first is counted against `Bounds.interrupts` and the second against `Bounds.signals`.
    """

    def __init__(self, handler: Callable[[], object] | None = None) -> None:
        kind = ChoiceKind.INTERRUPT if handler is None else ChoiceKind.SIGNAL
        self._on_signal = Signal(kind, handler or raise_interrupt)

    def __enter__(self) -> None:
        current = get_current_thread()
        if current is None or not get_execution().program.signals:
            raise ScenarioError(
                "interruptible() requires a logical thread and code instrumented with signals=True"
            )
        self._thread, self._previous, current.on_signal = current, current.on_signal, self._on_signal

    def __exit__(self, *_: object) -> None:
        self._thread.on_signal = self._previous
