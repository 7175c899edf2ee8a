"""What leaving a task group raises, and the state of the group before and afterwards."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error, raise_error
from ..signal_handlers import raise_handler_error
from .runner import Runner, expect_result


def _run_block(group: vp.TaskGroup, *steps: Callable[[], object], error_type: Any = None) -> object:
    """Call `steps` and raise `error_type` in the block. Return the type, or wrapped types, that leave it."""
    try:
        with group:
            for step in steps:
                step()
            if error_type is not None:
                raise error_type
    except (Exception, SystemExit, vp.Interrupted) as error:
        return list(map(type, getattr(error, "exceptions", ()))) or type(error)
    return None


@expect_result(
    [
        [cf.CancelledError],
        [vp.TaskInterruptedError],
        vp.Interrupted,
        cf.CancelledError,
        [OSError],
        SystemExit,
    ],
    preemptions=0,
)
def _raise_in_group_block(runner: Runner) -> object:
    pool, results = runner.create_pool(1), []
    for error_type in (cf.CancelledError, vp.TaskInterruptedError, vp.Interrupted):
        results.append(_run_block(pool.create_task_group(), error_type=error_type))
    for raised_type in (cf.CancelledError, OSError):
        results.append(_run_block(group := pool.create_task_group(), group.cancel, error_type=raised_type))
    group = pool.create_task_group()
    return [
        *results,
        _run_block(group, partial(runner.call, group.submit, raise_error), error_type=SystemExit),
    ]


@expect_result([None, [vp.TaskTimeoutError], [InjectedError]], preemptions=0)
def _raise_in_task_of_cancelled_group(runner: Runner) -> object:
    def submit_again() -> None:
        group.cancel()
        group.submit(int)

    def exceed_run_timeout() -> None:
        with vp.call_on_interrupt(int):
            group.cancel()
            engine.sleep(2)

    def fail_after_nested_group() -> None:
        _run_block(view.create_task_group(), group.cancel)
        raise_error()

    view, results = runner.create_pool(1).with_options(run_timeout=1), []
    for task in (submit_again, exceed_run_timeout, fail_after_nested_group):
        group: vp.TaskGroup = view.create_task_group()
        results.append(_run_block(group, partial(runner.call, group.submit, task)))
    return results


@expect_result(None, preemptions=0)
def _abort_handler_that_unblocks_group_task(runner: Runner) -> object:
    gate, group = runner.create_gate(), runner.create_pool(1).create_task_group()

    def open_gate() -> None:
        gate.open()
        raise engine.InjectedInterrupt

    def run_task() -> None:
        with vp.call_on_interrupt(open_gate):
            raise_error(gate())

    block = runner.start(_run_block, group, partial(group.submit, run_task))
    with suppress(engine.InjectedInterrupt):
        group.cancel()
    return runner.call(int) or block.result


@expect_result(vp.Interrupted, preemptions=0, variants=["queued", "running"])
def _stop_group_task_before_its_owner(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1 if variant == "queued" else 2)
    group, gate, handler = pool.create_task_group(), runner.create_gate(), runner.create_gate()

    def run_owner() -> object:
        with vp.call_on_interrupt(handler):  # it blocks `shutdown_now` before that cancels the group
            return _run_block(group, partial(group.submit, vp.sleep, 5), gate)

    owner = runner.call(pool.submit, run_owner)
    runner.start(pool.shutdown_now)
    runner.call(gate.open)
    runner.call(handler.open)
    return owner.result(0)


@expect_result((vp.DeadlockError, 0), preemptions=0)
def _leave_group_whose_task_needs_own_key(runner: Runner) -> object:
    view, task = runner.create_pool(1).with_options(key=0), runner.create_gate(is_open=True)
    group = view.create_task_group()
    owner = runner.call(view.submit, _run_block, group, partial(group.submit, task))
    return owner.result(0), task.call_count


@expect_result((None, 1), preemptions=0)
def _run_group_with_deferred_interrupt(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(1), runner.create_gate(), runner.create_gate(is_open=True)
    group = pool.create_task_group()

    def clean_up() -> object:
        gate()
        with vp.defer_interrupt():
            return _run_block(group, partial(group.submit, task))

    owner = runner.call(pool.submit, clean_up)
    owner.interrupt()
    runner.call(gate.open)
    return owner.result(0), task.call_count


@expect_result((5, 0, "not after it"), preemptions=0)
def _use_group_with_timeout_after_its_block(runner: Runner) -> object:
    with runner.create_pool(1).create_task_group(5) as group:
        future = runner.call(group.submit, vp.get_remaining_timeout)
    retained_count = runner.count_retained(vp.TaskGroup)
    try:
        return group.submit(int)
    except RuntimeError as error:
        return future.result(0), retained_count, str(error).rpartition(", ")[2]


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_while_entering_group(runner: Runner) -> object:
    group = runner.create_pool(1).create_task_group(5)
    runner.start_signalled(group.__enter__, raise_handler_error)
    return (capture_error(group.submit, int) is RuntimeError) == runner.was_signalled
