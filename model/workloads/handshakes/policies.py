"""Rejection policies that raise, or whose task or pool changes while they run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import verified_pool as vp

from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result


@expect_result((True, False), preemptions=0)
def _stop_discarding_for_cancelled_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(2), rejection_policy=vp.DiscardOldestPolicy())
    runner.submit_blocker(pool)
    view, oldest, second = pool.with_options(), pool.submit(int), pool.submit(int)
    oldest.add_done_callback(lambda _: view.shutdown(wait=False, cancel_futures=True))
    return runner.call(view.submit, int).cancelled(), second.done()


@expect_result(7, preemptions=0)
def _block_submitter_beside_starved_waiter(runner: Runner) -> object:
    pool = runner.create_pool(
        2, core_workers=1, queue=vp.DelayQueue(capacity=1), rejection_policy=vp.BlockPolicy()
    )
    runner.call(pool.prestart_core_worker)
    pool.thread_factory = lambda _: None
    parent = runner.call(pool.submit, lambda: pool.submit_delayed(1, int, 7).result())
    runner.start(pool.submit, int)  # it and the parent must not keep waking each other
    runner.sleep(2)
    return parent.done() and parent.result()


@expect_result(
    {
        "none": (InjectedError, 0),
        "cancel": (InjectedError, 0),
        "remove": (vp.Future, 1),
        "run": (vp.Future, 1),
    },
    preemptions=0,
)
def _raise_in_policy_after_ending_task(runner: Runner) -> object:
    """`submit` raises the policy's exception. If the task counts as accepted, it reports it instead."""

    def submit_and_count_reports(action: Callable[[Any], object]) -> object:
        pool.rejection_policy = lambda task, _: raise_error(action(task))
        return capture_error(lambda: type(pool.submit(int))), len(runner.take_reports())

    pool = runner.create_full_pool(None)
    actions = {"none": id, "cancel": vp.Future.cancel, "remove": pool.remove, "run": vp.Future.run}
    return {name: submit_and_count_reports(action) for name, action in actions.items()}


@expect_result([], preemptions=0)
def _exit_in_policy_after_running_task(runner: Runner) -> object:
    try:
        return runner.create_full_pool(lambda task, _: sys.exit(task.run())).submit(int)
    except SystemExit:
        return runner.take_reports()


@expect_result((vp.TaskTimeoutError, []), preemptions=0)
def _expire_task_of_blocked_submitter(runner: Runner) -> object:
    future = runner.create_full_pool(vp.BlockPolicy()).with_options(queue_timeout=1).submit(int)
    return capture_error(future.result, 0), runner.take_reports()


@expect_result([vp.RejectedExecutionError] * 2, preemptions=0)
def _reject_at_once_after_shutdown(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.DelayQueue(), rejection_policy=vp.CallerRunsPolicy())
    runner.call(pool.shutdown)
    return [runner.start(pool.execute, int).result, runner.start(pool.submit_delayed, 5, int).result]


@expect_result(([vp.BrokenThreadPool] * 2, False, True), preemptions=0)
def _submit_to_broken_pool_that_discards(runner: Runner) -> object:
    pool = runner.create_pool(1, initializer=raise_error, rejection_policy=vp.DiscardPolicy())
    was_broken, error = pool._broken, runner.call(pool.submit, int).exception(0)
    with pool.create_task_group() as group:
        error_types = [capture_error(executor.submit, int) for executor in (pool, group)]
    return error_types, was_broken, pool._broken == str(error)


@expect_result((False, 0), preemptions=0)
def _offer_task_that_its_caller_runs(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=lambda t, _: t.take_over())
    runner.submit_blocker(pool)
    queued, task = pool.submit(int), pool.submit(runner.create_gate())
    runner.start(task.run)
    queued.cancel()
    return pool.offer(task), len(pool.queue)


@expect_result([False, vp.RejectedExecutionError, True], preemptions=0)
def _offer_on_own_worker(runner: Runner) -> object:
    """It raises only if it would have to wait."""

    def offer_three_times() -> object:
        queued, task = pool.submit(int), pool.submit(int)
        results = [capture_error(pool.offer, task, timeout) for timeout in (0, 5)]
        queued.cancel()
        return [*results, capture_error(pool.offer, task, 5)]

    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=lambda t, _: t.take_over())
    return capture_error(runner.call(pool.submit, offer_three_times).result, 0)
