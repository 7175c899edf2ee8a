"""Scheduled replacements for the methods of `Thread`.

The objects stay real, so that subclasses and factories work. Only starting and joining are replaced.
"""

from __future__ import annotations

import threading
from typing import Any

from ...reporting.schedule import ChoiceKind
from ..runtime.errors import InjectedStartFailure, ScenarioError
from ..runtime.execution import Execution
from ..runtime.state_hash import ALIVE, NO_LOCATION, THREADS
from ..runtime.threads import LogicalThread, Wait
from .scheduling_points import get_call_site, get_execution, return_from_c, take_step

_FIRST_IDENT = 1 << 20  # distinct from small integers and from real idents, which are addresses
_ALREADY_STARTED = "threads can only be started once"
_real_is_alive, _real_current_thread = threading.Thread.is_alive, threading.current_thread


def _find_logical_thread(run: Execution, handle: threading.Thread) -> LogicalThread | None:
    for thread in run.threads:
        if thread.handle is handle:
            return thread
    return None


def _is_real_thread(handle: Any) -> bool:
    """Return whether `handle` was started outside the run. Calling `is_set` would be a step."""
    return handle._started._flag  # type: ignore[no-any-return]


def _is_started(run: Execution, handle: Any) -> bool:
    return _find_logical_thread(run, handle) is not None or _is_real_thread(handle)


def start(handle: Any) -> None:
    """`Thread.start`, which creates a logical thread."""
    run = get_execution()
    if _is_started(run, handle):
        take_step(run, "test whether started", handle)
        raise RuntimeError(_ALREADY_STARTED)
    if run.closed:
        return
    if run.scheduler.budgets[ChoiceKind.START_FAILS] and run.choose(
        get_call_site(run, "start"), ChoiceKind.START_FAILS
    ):
        run.record_event(get_call_site(run, "start"), "the thread fails to start")
        raise InjectedStartFailure("can't start new thread")
    take_step(run, "start a thread", handle, writes=lambda: 2, reads=False)
    if _is_started(run, handle):  # by another thread, while this one was preempted
        take_step(run, "start a thread twice", handle)
        raise RuntimeError(_ALREADY_STARTED)
    run.hasher.add_access(THREADS, True)
    thread = run.add_thread(f"thread-{len(run.threads)}", handle.run)
    thread.handle, handle._ident = handle, _FIRST_IDENT + thread.index
    run.program.on_start(thread)


def join(handle: Any, timeout: float | None = None) -> None:
    """`Thread.join`."""
    run = get_execution()
    thread = _find_logical_thread(run, handle)
    if _is_real_thread(handle):
        problem = "joins a thread that was started outside the scenario; start it inside"
        run.fail(ScenarioError(f"{get_call_site(run, 'join')}: {problem}"))
    if thread is None:
        take_step(run, "join", handle)
        thread = _find_logical_thread(run, handle)
    if thread is None:
        raise RuntimeError("cannot join thread before it is started")
    if thread is run.current:
        raise RuntimeError("cannot join current thread")
    if timeout is None:
        take_step(run, "join", NO_LOCATION, wait=Wait(lambda: thread.finished, thread))
    else:
        take_step(
            run,
            "join",
            ALIVE + thread.index,
            wait=Wait(lambda: thread.finished, thread, run.scheduler.now + timeout),
        )
    return_from_c(run)


def is_alive(handle: Any) -> bool:
    """`Thread.is_alive`."""
    run = get_execution()
    take_step(run, "test whether started", handle)
    thread = _find_logical_thread(run, handle)
    if thread is not None:
        take_step(run, "test whether alive", ALIVE + thread.index)
    return _real_is_alive(handle) if thread is None else not thread.finished


def current_thread() -> threading.Thread:
    """`threading.current_thread`. Creates a `Thread` object for a logical thread that has none."""
    current = get_execution().current
    if current is None:
        return _real_current_thread()
    if current.handle is None:
        current.handle = (
            threading.main_thread()
        )  # for Thread() below; the real lookup would create a dummy thread
        handle: Any = threading.Thread(name=current.name, daemon=False)
        current.handle, handle._ident = handle, _FIRST_IDENT + current.index
    return current.handle


def get_ident() -> int:
    """`threading.get_ident`, with the same number for a thread in each run."""
    run = get_execution()
    return_from_c(run)
    return _FIRST_IDENT + (run.current.index if run.current else -1)
