"""How a task ends when it runs on its caller, is interrupted or delayed, or its worker crashes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool import _introspection

from ... import engine
from ..edge_cases import capture_error, raise_error, raise_exception
from .runner import Gate, Runner, expect_result

# Tasks that run on their caller


@expect_result(vp.DeadlockError, preemptions=0)
def _wait_for_own_result_in_run(runner: Runner) -> object:
    future: vp.Future[object] = runner.create_busy_pool().submit(lambda: future.result())
    runner.race(future.run)
    return capture_error(future.result, 0)


@expect_result(vp.TaskTimeoutError)
def _expire_run_timeout_on_caller(runner: Runner) -> object:
    future = runner.create_busy_pool().with_options(run_timeout=1).submit(runner.create_gate())
    runner.start(future.run)
    return runner.race(future.result, delay=1)[0]


@expect_result([[], [{"value": 7}]], preemptions=0)
def _execute_keyed_task_on_caller(runner: Runner) -> object:
    view = runner.create_pool(
        1, queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy(), propagate_context=True
    ).with_options(key=0)
    key_holder, calls = runner.submit_blocker(view), []
    runner.start(partial(view.execute, lambda **kwargs: calls.append(kwargs), value=7))
    early_calls = list(calls)
    runner.race(key_holder.open)
    return [early_calls, calls]


@expect_result(([KeyboardInterrupt], [SystemExit]), preemptions=0)
def _raise_base_exceptions_on_caller(runner: Runner) -> object:
    """`execute` raises a task's `KeyboardInterrupt` without reporting it, and only reports any other."""
    pool = runner.create_full_pool(vp.CallerRunsPolicy())
    raised_types = []

    for error_type in (KeyboardInterrupt, SystemExit):
        try:
            pool.execute(raise_exception, error_type)
        except error_type:
            raised_types.append(error_type)
    return raised_types, [type(error) for error in runner.take_reports()]


# Timeouts


@expect_result([vp.TaskTimeoutError], preemptions=3)
def _report_timeout_that_expires_during_execute(runner: Runner) -> object:
    pool = runner.create_busy_pool()
    runner.call(pool.with_options(queue_timeout=9).submit, int)  # starts the timer thread
    runner.sleep(1)  # so that adding the timeout to the clock's value does not change it
    runner.race(partial(pool.with_options(queue_timeout=1e-300).execute, int))
    return [type(error) for error in runner.take_reports()]


# Interrupts


@expect_result((vp.TaskInterruptedError, True))
def _interrupt_sleeping_task(runner: Runner) -> object:
    """A task that retrieves the resulting exception fails with that same object."""
    pool = runner.create_pool(1)
    future = runner.call(pool.submit, vp.sleep, 5)
    runner.race(future.interrupt)
    error = future.done() and future.exception()
    return type(error), error and runner.call(pool.submit, future.result).exception() is error


@expect_result([False], preemptions=0, variants=["interrupt", "group-failure"])
def _spare_callback_of_finished_task(runner: Runner, variant: str) -> object:
    group, results = runner.create_pool(1).create_task_group(), []
    task, callback = runner.create_gate(), runner.create_gate()

    def record_interrupt_flag(_: object) -> None:
        callback()
        results.append(vp.interrupted())

    def run_block() -> None:
        with group:
            futures.append(group.submit(task if variant == "interrupt" else lambda: raise_error(task())))
            futures[0].add_done_callback(record_interrupt_flag)

    futures: list[vp.Future[object]] = []
    runner.start(run_block)
    runner.call(task.open)
    if variant == "interrupt":
        runner.call(futures[0].interrupt)
    runner.race(callback.open)
    return results


# Delays


@expect_result([0, 2], preemptions=0)
def _start_delayed_keyed_task_when_due(runner: Runner) -> object:
    view, start_time = (
        runner.create_pool(1, queue=vp.DelayQueue()).with_options(key=0),
        engine.get_virtual_time(),
    )
    delays: list[float] = []
    for delay in (2, 0):
        runner.call(view.submit_delayed, delay, lambda: delays.append(engine.get_virtual_time() - start_time))
    runner.sleep(5)
    return [round(delay) for delay in delays]


# An error in the worker loop


def _create_crashing_pool(runner: Runner, gate: Gate, successful_count: int = 0) -> Any:
    """Return a pool whose dequeues call `gate`. The one after the first `successful_count` then raises."""
    pool = runner.create_pool(1)

    def dequeue(method: Callable[..., object], *args: object) -> object:
        if gate.call_count == successful_count:
            raise_error(gate())
        entry = method(*args)
        gate()
        return entry

    _introspection.wrap_queue_method(pool, "popitem", dequeue)
    return pool


@expect_result(False, preemptions=0)
def _crash_after_callback_publishes_outcome(runner: Runner) -> object:
    dequeue, task = runner.create_gate(), runner.create_gate()
    pool = _create_crashing_pool(runner, dequeue)
    future = runner.call(pool.submit, task)
    pool.submit(int)
    waiter = runner.start(future.result)
    runner.call(task.open)
    future.add_done_callback(id)
    runner.race(dequeue.open)
    return waiter.result


@expect_result(None, preemptions=0)
def _crash_after_run_timeout(runner: Runner) -> object:
    pool = _create_crashing_pool(runner, runner.create_gate(is_open=True))
    view = pool.with_options(run_timeout=1)
    task = runner.submit_blocker(view)
    pool.submit(int)
    runner.sleep(2)
    return runner.race(view.shutdown, task.open)[0]


@expect_result(True, preemptions=0, variants=["set-result", "remove"])
def _crash_after_skipping_completed_task(runner: Runner, variant: str) -> object:
    dequeue = runner.create_gate()
    pool = _create_crashing_pool(runner, dequeue, successful_count=1)
    blocker, future, _ = runner.submit_blocker(pool), pool.submit(int), pool.submit(int)
    runner.call(blocker.open)
    runner.call(partial(pool.remove, future) if variant == "remove" else partial(future.set_result, 7))
    runner.race(dequeue.open)
    return future.fn is int if variant == "remove" else future.exception(0) is None
