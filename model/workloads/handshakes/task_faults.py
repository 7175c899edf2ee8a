"""An error in the pool's own code, between the end of a task's callable and the release of its worker."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ...pool_adapter.instrumentation import is_worker
from ..edge_cases import capture_error, raise_error
from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result

# A future keeps the first exception that is stored in it, which `after_execute` or a caller may have seen.
_ERROR_TYPES = {"unstored": InjectedError, "stored": ZeroDivisionError, "expired": vp.TaskTimeoutError}


def _crash_worker_in(future: vp.Future[Any], method_name: str) -> None:
    """Have a method of `future` raise `InjectedError` on a worker.

    Unlike `race_with_fault`, this adds no choice to the search, so a program can afford preemptions.
    """
    method = getattr(future, method_name)

    def raise_on_worker(*args: object) -> object:
        thread = engine.get_current_thread()
        return raise_error() if thread is not None and is_worker(thread) else method(*args)

    vars(future)[method_name] = raise_on_worker


def _get_error(future: vp.Future[Any]) -> object:
    return future.exception() if future.done() else None


@expect_result((True, None, (), 1, 7, 1), preemptions=0, variants=_ERROR_TYPES)
def _crash_as_task_fails(runner: Runner, variant: str) -> object:
    """The task fails, and releases its argument and its key before its callback blocks."""
    task, callback = runner.create_gate(), runner.create_gate()
    view = runner.create_pool(2).with_options(key=0, run_timeout=1 if variant == "expired" else None)
    future = runner.call(view.submit, lambda _: 1 / task(), "argument")
    future.add_done_callback(callback)
    waiter, successor = runner.start(future.result), view.submit(int, 7)
    runner.sleep(2)
    _crash_worker_in(future, "_report_exception" if variant == "stored" else "_store_exception")
    runner.race(task.open)
    observed = waiter.result is _ERROR_TYPES[variant], future.fn, future.args, callback.call_count
    successor_result = successor.done() and successor.result()
    runner.call(callback.open)
    return *observed, successor_result, len(runner.take_reports())


@expect_result(InjectedError, preemptions=0)
def _crash_in_group_with_blocking_callback(runner: Runner) -> object:
    """The crashed task's waiter does not wait for the callback of the task that its group then cancels."""
    group, task, futures = runner.create_pool(1).create_task_group(), runner.create_gate(), []

    def run_block() -> None:
        with group:
            futures.append(group.submit(lambda: 1 / task()))
            group.submit(int).add_done_callback(runner.create_gate())

    runner.start(run_block)
    waiter = runner.start(futures[0].result)
    _crash_worker_in(futures[0], "_store_exception")
    runner.race(task.open)
    return waiter.result


@expect_result(1)
def _crash_as_run_timeout_expires(runner: Runner) -> object:
    view, errors = runner.create_pool(1).with_options(run_timeout=1), list[object]()
    future = runner.call(view.submit, engine.sleep, 1)

    def record_error(_: object) -> None:
        error = future.exception()
        engine.yield_point("the errors")
        errors.append(error)

    future.add_done_callback(record_error)
    _crash_worker_in(future, "_store_exception")
    runner.race(delay=1)
    return len({*errors, _get_error(future)})


@expect_result((True, True), preemptions=0, signals=1)
def _press_ctrl_c_in_expired_task_on_caller(runner: Runner) -> object:
    """The future keeps its exception, and the `KeyboardInterrupt` is raised."""
    pool, task = runner.create_pool(1), runner.create_gate()
    runner.submit_blocker(pool)
    future = pool.with_options(run_timeout=1).submit(task)

    def run_task() -> object:
        with suppress(engine.InjectedInterrupt):
            return future.run()
        return KeyboardInterrupt

    call = runner.start_signalled(run_task, engine.raise_interrupt)
    runner.sleep(2)
    error = _get_error(future)
    runner.race(task.open)
    return _get_error(future) is error, (call.result is KeyboardInterrupt) == runner.was_signalled


@expect_result((HandlerError, HandlerError, []), preemptions=0, variants=["submit", "execute"])
def _raise_in_handler_during_task_on_caller(runner: Runner, variant: str) -> object:
    """The submitting call raises the handler's exception, unlike the task's own."""

    def run_on_caller(task: vp.Future[object], pool: vp.ThreadPoolExecutor) -> None:
        tasks.append(task)
        vp.CallerRunsPolicy()(task, pool)

    tasks: list[vp.Future[object]] = []
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=run_on_caller)
    runner.submit_blocker(pool)
    result = capture_error(getattr(pool, variant), raise_handler_error)
    pool.submit(raise_error)
    return result, type(tasks[0].exception(0)), runner.take_reports()
