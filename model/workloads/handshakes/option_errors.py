"""Where an exception goes when a task expires, is held for a permit, or has a signal handler raise."""

from __future__ import annotations

import sys
import threading
from functools import partial
from unittest.mock import patch

import verified_pool as vp
from verified_pool._introspection import block_timer

from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error, raise_error
from ..signal_handlers import raise_handler_error
from .runner import Runner, expect_result
from .suspension import start_with_handlers


@expect_result([InjectedError, vp.TaskTimeoutError, SystemExit], preemptions=0)
def _report_errors_of_timer_and_expired_tasks(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    runner.call(block_timer, pool, raise_error)
    runner.call(pool.with_options(queue_timeout=1).execute, int)
    runner.call(pool.with_options(queue_timeout=2).submit, int).add_done_callback(sys.exit)
    runner.sleep(2)
    return [type(error) for error in runner.take_reports()]


@expect_result((1, True), preemptions=0)
def _release_key_before_reporting_timeout(runner: Runner) -> object:
    pool, excepthook = runner.create_pool(1), runner.create_gate()
    runner.submit_blocker(pool)
    with patch.object(threading, "excepthook", excepthook):
        runner.call(pool.with_options(key=0, queue_timeout=1).execute, int)
        runner.sleep(1)
    return excepthook.call_count, pool.with_options(key=0).submit(int).run()


@expect_result([InjectedError], preemptions=0)
def _log_only_error_after_run_timeout(runner: Runner) -> object:
    view, gate = runner.create_pool(1).with_options(run_timeout=1), runner.create_gate()
    for function in (partial(divmod, 1, 0), partial(vp.sleep, 5), lambda: raise_error(gate())):
        runner.call(view.submit, function)
    runner.sleep(2)
    runner.call(gate.open)
    return [type(error) for _, error in runner.take_logs()]


@expect_result([1, ZeroDivisionError, 2], preemptions=0)
def _fail_held_task_with_error_of_queue_key(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.PriorityBlockingQueue[vp.Future[int]](key=lambda t: 1 / t.args[0]))
    blocker = runner.submit_blocker(pool)
    futures = [pool.with_options(key=0).submit(abs, number) for number in (1, 0, 2)]
    runner.call(blocker.open)
    return [capture_error(future.result, 0) for future in futures]


@expect_result(True, preemptions=0, signals=1)
def _raise_type_error_in_handler_as_key_is_validated(runner: Runner) -> object:
    def raise_type_error(_: object) -> None:
        raise TypeError("from the handler")

    def create_view() -> bool:
        try:
            return bool(pool.with_options(key=0))
        except TypeError as error:
            return error.args == ("from the handler",)

    pool = runner.create_pool(1)
    return start_with_handlers(runner, create_view, (["derive"], raise_type_error)).result


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_as_view_wakes_blocked_submitter(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view = pool.with_options()
    runner.submit_blocker(pool)
    runner.start(pool.submit, int)  # it takes each wake-up for the oldest waiter
    call = runner.start(lambda: view.submit(int).cancelled())
    start_with_handlers(
        runner, partial(view.shutdown, cancel_futures=True), (["wake_all"], raise_handler_error)
    )
    return call.result
