"""Timers and periodic tasks: their futures, the next execution, and the shutdown policies."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import verified_pool as vp
from verified_pool._introspection import shut_down_for_exit, wrap_queue_method

from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error
from .runner import BLOCKED, Runner, expect_result


@expect_result((True, 0), variants=["interrupt", "shutdown_now"])
def _interrupt_overdue_periodic_task(runner: Runner, variant: str) -> object:
    pool, gate = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor), runner.create_gate()

    def run_task() -> None:
        with suppress(vp.Interrupted):
            vp.sleep(5) if gate.call_count else gate()

    future = runner.call(pool.schedule_at_fixed_rate, 0, 1, run_task)
    runner.sleep(2)
    runner.race(gate.open, future.interrupt if variant == "interrupt" else pool.shutdown_now)
    return future.done(), pool.stats().active


@expect_result((True, 0), variants=["cancel", "cancel_futures", "view", "key", "policy"])
def _end_periodic_task_as_it_returns(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, keep_periodic_after_shutdown=True)
    view, gate = pool.with_options(key=0 if variant == "key" else None), runner.create_gate()
    future = runner.call((view if variant in ("view", "key") else pool).schedule_at_fixed_rate, 0, 5, gate)
    if variant == "policy":
        runner.call(pool.shutdown, False)
    calls = {
        "cancel": future.cancel,
        "cancel_futures": partial(pool.shutdown, False, cancel_futures=True),
        "policy": partial(setattr, pool, "keep_periodic_after_shutdown", False),
    }
    runner.race(gate.open, calls.get(variant, view.shutdown))
    return future.done(), len(pool.queue)


@expect_result(True, preemptions=0)
def _shut_down_before_keyed_timer_is_due(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, keep_delayed_after_shutdown=False)
    future = runner.call(pool.with_options(key=0).schedule, 5, int)
    runner.race(partial(pool.shutdown, False))
    return future.cancelled()


@expect_result(True, variants=["delayed", "periodic"])
def _stop_keeping_against_shutdown(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, keep_periodic_after_shutdown=True)
    schedule = pool.schedule if variant == "delayed" else partial(pool.schedule_at_fixed_rate, 5)
    future = runner.call(schedule, 5, int)
    runner.race(
        partial(setattr, pool, f"keep_{variant}_after_shutdown", False), partial(pool.shutdown, False)
    )
    return future.cancelled()


@expect_result(False, variants=["delayed", "periodic"])
def _start_keeping_against_policy_scan(runner: Runner, variant: str) -> object:
    """Assigning either setting scans for timers to cancel, which applies only after a shutdown."""
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, keep_delayed_after_shutdown=False)
    schedule = pool.schedule if variant == "delayed" else partial(pool.schedule_at_fixed_rate, 5)
    future = runner.call(schedule, 5, int)
    other_variant = "periodic" if variant == "delayed" else "delayed"

    def keep_and_shut_down() -> None:
        setattr(pool, f"keep_{variant}_after_shutdown", True)
        pool.shutdown(wait=False)

    runner.race(partial(setattr, pool, f"keep_{other_variant}_after_shutdown", False), keep_and_shut_down)
    return future.done()


@expect_result(True, preemptions=0)
def _end_periodic_task_during_cancel_futures_callback(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, keep_periodic_after_shutdown=True)
    gate = runner.create_gate()
    future = runner.call(pool.schedule_at_fixed_rate, 0, 5, gate)
    runner.call(pool.schedule, 5, int).add_done_callback(runner.create_gate())
    runner.start(partial(pool.shutdown, False, cancel_futures=True))
    runner.call(gate.open)
    return future.cancelled()


@expect_result((BLOCKED, True, None, 1), preemptions=0)
def _wait_in_shutdown_for_kept_timer(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    timer = runner.call(pool.schedule, 5, abs, -1)
    periodic_future = runner.call(pool.schedule_at_fixed_rate, 9, 9, int)
    shutdown = runner.start(pool.shutdown)
    before_due_time = shutdown.result, periodic_future.cancelled()
    runner.sleep(6)
    return *before_due_time, shutdown.result, timer.result(0)


@expect_result((None, True), variants=["delay-queue", "scheduled"])
def _exit_against_new_timer(runner: Runner, variant: str) -> object:
    if variant == "scheduled":
        pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    else:
        pool = runner.create_pool(1, queue=vp.DelayQueue())
    runner.call(pool.prestart_core_worker)
    exit_result, timer = runner.race(partial(shut_down_for_exit, pool), partial(pool.submit_delayed, 5, int))
    return exit_result, timer is vp.RejectedExecutionError or timer.cancelled()


@expect_result(1, variants=["cancel", "shutdown"])
def _poll_while_ended_periodic_task_enqueues(runner: Runner, variant: str) -> object:
    """A second worker polls while the first is suspended just after it has enqueued an overdue execution."""
    pool = runner.create_pool(2, base=vp.ScheduledThreadPoolExecutor)
    blocker, gate, enqueue_gate = runner.submit_blocker(pool), runner.create_gate(), runner.create_gate()
    future = runner.call(pool.schedule_at_fixed_rate, 0, 1, gate)
    runner.sleep(1.5)

    def offer_and_block(offer: Callable[[object], bool], task: object) -> bool:
        is_accepted = offer(task)
        enqueue_gate()
        return is_accepted

    wrap_queue_method(pool, "offer", offer_and_block)
    if variant == "cancel":
        runner.race(gate.open, future.cancel)
    else:
        runner.call(pool.shutdown, False)
        runner.call(gate.open)
    runner.call(blocker.open)
    return gate.call_count


@expect_result(None)
def _shut_down_view_after_periodic_task_is_cancelled(runner: Runner) -> object:
    view, gate = (
        runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor).with_options(),
        runner.create_gate(),
    )
    future = runner.call(view.schedule_at_fixed_rate, 0, 5, gate)
    runner.race(gate.open, future.cancel)
    return runner.start(view.shutdown).result


@expect_result(True)
def _shut_down_view_as_pool_cancels_periodic_task(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    view = pool.with_options()
    future = runner.call(view.schedule_at_fixed_rate, 5, 5, int)
    return runner.race(partial(pool.shutdown, False), lambda: view.shutdown() or future.done())[1]


@expect_result((True, False, 0), preemptions=0)
def _interrupt_periodic_task_between_executions(runner: Runner) -> object:
    future = runner.call(
        runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor).schedule_at_fixed_rate, 5, 5, int
    )
    return runner.call(future.interrupt), future.interrupt(), future.remaining_delay()


@expect_result((3, False), preemptions=0)
def _continue_periodic_task_after_failure(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, continue_after_failure=True)

    def run_task() -> None:
        raise InjectedError(0)

    future = runner.call(pool.schedule_at_fixed_rate, 0, 5, run_task)
    runner.sleep(11)
    return pool.stats().failed, future.done()


@expect_result([cf.TimeoutError, vp.DeadlockError, cf.CancelledError], preemptions=0)
def _wait_for_own_periodic_future(runner: Runner) -> object:
    pool, errors = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor), []

    def run_task() -> None:
        errors.extend([capture_error(future.result, 0), capture_error(future.result)])
        future.cancel()
        errors.append(capture_error(future.result))

    future = runner.call(pool.schedule_at_fixed_rate, 1, 5, run_task)
    runner.sleep(2)
    return errors


@expect_result([cf.TimeoutError], preemptions=0, variants=["task", "initializer"])
def _wait_for_periodic_future_on_other_worker(runner: Runner, variant: str) -> object:
    pool, errors = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor), []
    future = runner.call(pool.schedule_at_fixed_rate, 5, 5, int)

    def wait_for_future() -> None:
        errors.append(capture_error(future.result, 1))

    if variant == "task":
        pool.submit(wait_for_future)
    else:  # the future has no execution, and the worker has no task
        future.set_running_or_notify_cancel()
        runner.call(pool.shutdown, False)
        runner.create_pool(1, initializer=wait_for_future).prestart_core_worker()
    runner.sleep(2)
    return errors


@expect_result(vp.RejectedExecutionError, preemptions=0)
def _reject_periodic_task_that_continues_after_failure(runner: Runner) -> object:
    pool = runner.create_pool(
        1,
        base=vp.ScheduledThreadPoolExecutor,
        continue_after_failure=True,
        thread_factory=lambda target: None,
        rejection_policy=vp.DiscardPolicy(),
    )
    return capture_error(runner.call(pool.schedule_at_fixed_rate, 0, 5, int).result, 0)


@expect_result((1, 5), preemptions=0)
def _keep_fixed_delay_without_catch_up(runner: Runner) -> object:
    pool, gate = (
        runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor, catch_up=False),
        runner.create_gate(),
    )
    later_gate = runner.create_gate()
    future = runner.call(
        pool.schedule_with_fixed_delay, 0, 5, lambda: later_gate() if gate.call_count else gate()
    )
    runner.call(gate.open)
    return pool.stats().completed, future.remaining_delay()


@expect_result(1, preemptions=0)
def _hold_next_periodic_execution_for_key(runner: Runner) -> object:
    pool, task = runner.create_pool(2, base=vp.ScheduledThreadPoolExecutor), runner.create_gate(is_open=True)
    view = pool.with_options(key=0)
    runner.call(view.schedule_at_fixed_rate, 0, 5, task)
    blocker = runner.submit_blocker(view)
    runner.sleep(6)
    count_while_held = task.call_count
    runner.call(blocker.open)
    return task.call_count - count_while_held


@expect_result((False, True, 1), preemptions=0)
def _run_queued_timer_on_caller(runner: Runner) -> object:
    pool, task = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor), runner.create_gate(is_open=True)
    runner.submit_blocker(pool)
    timer = runner.call(pool.schedule, 5, task)
    has_run_early = timer.run()
    runner.sleep(5)
    return has_run_early, timer.run(), task.call_count


@expect_result(1, preemptions=0)
def _release_execution_of_cancelled_periodic_task(runner: Runner) -> object:
    """The execution references the future, so keeping it would leave a reference cycle."""
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    future = runner.call(pool.schedule_at_fixed_rate, 5, 5, int)
    runner.call(future.cancel)
    return runner.count_retained(vp.Future, future)
