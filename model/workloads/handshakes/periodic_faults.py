"""A periodic task keeps exactly one execution, or ends, after a queue timeout, a signal or a fault."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool._introspection import wrap_queue_method

from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result


def _create_continuing_pool(runner: Runner) -> Any:
    return runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, continue_after_failure=True)


@expect_result((2, False), preemptions=0, variants=["idles", "retires"])
def _continue_periodic_task_after_queue_timeout(runner: Runner, variant: str) -> object:
    """The worker's task returns as the first execution expires. Each execution runs or is reported."""
    pool, task = _create_continuing_pool(runner), runner.create_gate(is_open=True)
    blocker = runner.submit_blocker(pool)
    future = runner.call(pool.with_options(queue_timeout=1).schedule_at_fixed_rate, 0, 5, task)
    if variant == "retires":
        pool.keep_alive = 0
        runner.call(partial(pool.resize, core_workers=0))
    runner.race(blocker.open, delay=1)
    runner.sleep(4.5)
    return task.call_count + len(runner.take_reports()), future.done()


@expect_result(([vp.TaskTimeoutError], 1), preemptions=0, variants=["offer", "reserve"])
def _expire_periodic_execution_before_it_is_enqueued(runner: Runner, variant: str) -> object:
    def block_first_call(enqueue: Callable[[object], bool], task: object) -> bool:
        if not gate.call_count:
            gate()
        return enqueue(task)

    pool, gate = _create_continuing_pool(runner), runner.create_gate()
    view = pool.with_options(key=0 if variant == "reserve" else None, queue_timeout=1)
    runner.call(view.schedule_at_fixed_rate, 1, 5, int)
    wrap_queue_method(pool, variant, block_first_call)
    runner.sleep(8)
    runner.call(gate.open)
    return [type(error) for error in runner.take_reports()], pool.stats().queued


@expect_result((False, 1), preemptions=2)
def _expire_first_execution_inside_scheduling_call(runner: Runner) -> object:
    """Both that call and the timeout's thread stop the execution."""
    pool = _create_continuing_pool(runner)
    runner.submit_blocker(pool.with_options(run_timeout=100))  # also starts the timer thread
    runner.sleep(1)
    view = pool.with_options(queue_timeout=1e-30)  # the deadline rounds to the current time
    future = runner.race(partial(view.schedule_at_fixed_rate, 0, 5, int))[0]
    runner.take_reports()
    return future.done(), pool.stats().queued


@expect_result((1, True, True), preemptions=0, signals=1, variants=["pool", "key"])
def _fail_worker_as_periodic_execution_stops(runner: Runner, variant: str) -> object:
    """Either the next execution is queued once, or the task has ended. Its key is free in both cases."""
    pool, gate = _create_continuing_pool(runner), runner.create_gate()
    executor = pool.with_options(key=0) if variant == "key" else pool
    future = runner.call(executor.schedule_at_fixed_rate, 0, 5, gate)
    runner.race_with_fault("_on_stop", gate.open)
    return (
        pool.stats().queued + future.done(),
        runner.call(executor.submit, int).done(),
        [type(error) for error in runner.take_reports()] == [MemoryError] * runner.was_signalled,
    )


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_while_scheduling_periodic_task(runner: Runner) -> object:
    """A call that raises leaves nothing in the pool or the view."""
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    runner.submit_blocker(pool)
    view = pool.with_options()
    call = runner.start_signalled(partial(view.schedule_at_fixed_rate, 5, 5, int), raise_handler_error)
    return call.result is not HandlerError or runner.count_retained(vp.ScheduledFuture, view) == 0


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_while_shutdown_cancels_periodic_task(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    runner.submit_blocker(pool)
    future = runner.call(pool.schedule_at_fixed_rate, 5, 5, int)
    runner.start_signalled(partial(pool.shutdown, False), raise_handler_error)
    return future.cancelled() == pool.is_shutdown()
