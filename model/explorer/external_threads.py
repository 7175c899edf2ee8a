"""Distinguishes a deadlock from a wait for a real thread, which the scheduler does not control.

An `Event` does not record which thread will set it. A wait is attributed to a real thread if one is alive,
the awaited object existed before the run, and the logical threads are not in a wait-for cycle.
"""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Container, Iterator
from concurrent.futures import Future
from types import FrameType
from typing import Any

from verified_pool import BlockingQueue

from ..engine import LogicalThread, ScenarioError, escape_controls
from ..engine.primitives.locks import Lock
from ..engine.runtime.execution import Execution, active
from .lazy_instrumentation import OpenProgram
from .source_frames import describe_blocked_call, list_frames
from .state_accessors import list_slots
from .stdlib_patches import WATCHED_THREAD, get_preexisting_simple_queue

_WAITABLE = (
    threading.Event, threading.Condition, threading.Semaphore, threading.Barrier, queue.Queue, Future,
    BlockingQueue,
)  # fmt: skip


def check_waits(run: Execution, program: OpenProgram, caller: threading.Thread) -> None:
    """Raise `ScenarioError` if a real thread may be able to unblock `run`."""
    external_names = [t.name for t in threading.enumerate() if t is not caller and t.name != WATCHED_THREAD]
    blocked = [thread for thread in run.threads if thread.wait and thread.greenlet]
    if not external_names or any(map(_is_in_wait_cycle, blocked)):
        return
    for thread in blocked:
        stack = _get_stack(thread)
        description = _describe_preexisting_object(run, thread, stack, program.user_files)
        if description is not None:
            stack += _get_stack(run.threads[0])  # for a thread whose target is the wait itself
            raise ScenarioError(
                f"{describe_blocked_call(stack, program)}: "
                f"{escape_controls(thread.name)} waits for {description} outside "
                f"the scenario, where real threads are running "
                f"({escape_controls(', '.join(external_names))}). "
                "Create it, and start the thread that ends the wait, inside the scenario"
            )


def _get_stack(thread: LogicalThread) -> list[FrameType]:
    # The thread on which the run has ended is still running, and its greenlet shows no frame.
    assert thread.greenlet is not None
    return list_frames(thread.greenlet.gr_frame or sys._getframe())


def _is_in_wait_cycle(first: LogicalThread) -> bool:
    chain: list[LogicalThread] = []
    thread: object = first
    while isinstance(thread, LogicalThread) and thread not in chain:
        chain.append(thread)
        on = thread.wait and thread.wait.on
        thread = on.holder if isinstance(on, Lock) else on
    return thread is first


def _describe_preexisting_object(
    run: Execution, thread: LogicalThread, stack: list[FrameType], users: Container[str]
) -> str | None:
    """Describe the object that `thread` waits for, if it existed before the run."""
    if thread.wait and isinstance(thread.wait.on, Lock) and thread.wait.on.is_held_externally:
        return "a lock that was acquired"
    for subject in _iterate_awaited_objects(run, stack, users):
        if isinstance(subject, queue.SimpleQueue) or _is_preexisting(run, subject):
            return f"the {type(subject).__name__} that was created"
    return None


def _iterate_awaited_objects(
    run: Execution, stack: list[FrameType], users: Container[str]
) -> Iterator[object]:
    """Yield the operands of the scenario's library call, but not the objects of a pool's internal waits."""
    call = None
    for frame in stack:
        file = frame.f_code.co_filename
        if file in users and file not in (threading.__file__, queue.__file__):
            break
        if file in active.program.instrumented_modules or get_preexisting_simple_queue(run, frame):
            call = frame
    if call is not None:
        names = call.f_locals
        futures = names.get("fs")  # of `wait` and `as_completed`
        for subject in (names.get("self"), *(futures if isinstance(futures, (set, list)) else ())):
            if isinstance(subject, _WAITABLE):
                yield subject
        if simple := get_preexisting_simple_queue(run, call):
            yield simple


def _is_preexisting(run: Execution, obj: Any) -> bool:
    """Return whether `obj` has an attribute that this run never assigned, as its constructor would have."""
    slots = [slot.__name__ for slot in list_slots(type(obj)) if hasattr(obj, slot.__name__)]
    attributes = {*getattr(obj, "__dict__", ()), *slots} - {"_run_hash", "__orig_class__"}
    return not all(run.hasher.was_written(obj, attribute) for attribute in attributes)
