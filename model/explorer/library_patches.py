"""Adapts event loops, `multiprocessing.pool.ThreadPool` and audit hooks to the scheduler."""

from __future__ import annotations

import selectors
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..engine import Program, ScenarioError, wait_until
from ..engine.primitives.scheduling_points import get_execution, take_step
from ..engine.runtime.execution import Execution, active
from ..engine.runtime.state_hash import NO_LOCATION
from ..engine.runtime.threads import Wait
from .source_frames import describe_blocked_call, list_frames

_real_add_audit_hook = sys.addaudithook
_real_select = selectors.DefaultSelector.select


def patch_asyncio(program: Program) -> None:
    """Make an event loop wait in virtual time."""
    program.replace(selectors.DefaultSelector, "select", _select)


def _select(selector: Any, timeout: float | None = None) -> Any:
    frames = list_frames(sys._getframe(1))
    is_event_loop = any(frame.f_globals.get("__name__") == "asyncio.base_events" for frame in frames[:2])
    if not is_event_loop or (timeout is not None and timeout <= 0):
        return _real_select(selector, timeout)
    run = get_execution()
    if len(selector.get_map()) > 1:  # more than the socket through which other threads wake the loop
        problem = describe_blocked_call(frames, active.program)
        run.fail(ScenarioError(f"{problem}: its event loop waits for real I/O. Replace the I/O with a fake"))
    deadline = None if timeout is None else run.scheduler.now + timeout
    take_step(
        run, "run the event loop", NO_LOCATION, wait=Wait(partial(_poll, run, selector), "an event", deadline)
    )
    return _poll(run, selector)


def _poll(run: Execution, selector: Any) -> Any:
    return run.call_unscheduled(_real_select, selector, 0)


def isolate_event_loops(run: Execution) -> None:
    """Give each logical thread of `run` its own running loop, current task and default loop."""
    events = sys.modules["asyncio.events"]
    run.suspend_thread = _suspend_event_loop
    if hasattr(events, "_init_event_loop_policy"):
        events._init_event_loop_policy()
        local = getattr(events._event_loop_policy, "_local", None)
        if local is not None and local not in run.locals:
            run.register_local(local)


def _suspend_event_loop() -> Callable[[], None] | None:
    asyncio = sys.modules["asyncio"]
    loop = asyncio._get_running_loop()
    if loop is None:
        return None
    task, hooks = asyncio.current_task(loop), sys.get_asyncgen_hooks()
    if task is not None:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)

    def resume() -> None:
        asyncio._set_running_loop(loop)
        sys.set_asyncgen_hooks(*hooks)
        if task is not None:
            asyncio._enter_task(loop, task)

    return resume


def add_audit_hook(hook: Callable[..., object]) -> None:
    """`sys.addaudithook`. A real hook cannot be removed, so `hook` is active only during this run."""
    get_execution().extras.setdefault(add_audit_hook, []).append(hook)
    _install_audit_forwarder()


@cache
def _install_audit_forwarder() -> None:
    _real_add_audit_hook(_forward_audit_event)


def _forward_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    run = active.run
    if run is not None:
        active.run = None  # the engine raises audit events itself, so the hook must take no step
        try:
            for hook in run.extras.get(add_audit_hook, ()):
                hook(event, arguments)
        finally:
            active.run = run


def patch_thread_pool(program: Program) -> None:
    """Replace the wait on a pipe with which the pool's supervisor thread sleeps."""
    pool_class = sys.modules["multiprocessing.pool"].Pool
    real = pool_class._wait_for_updates

    def wait_for_updates(sentinels: object, change_notifier: Any, timeout: float | None = None) -> None:
        if active.run is not None and active.run.current is not None:
            wait_until(lambda: not change_notifier.empty(), "a change of the pool")
            active.run.hasher.add_global_write(active.run.current)  # `real` drains the pipe
            active.run.call_unscheduled(real, sentinels, change_notifier, 0)
        else:
            real(sentinels, change_notifier, timeout)

    program.patch(pool_class, "_wait_for_updates", staticmethod(wait_for_updates))
