"""`queue_timeout`, `run_timeout`, and the timer thread that enforces them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool._introspection import block_timer

from ... import engine
from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result
from .suspension import intercept_thread_starts


@expect_result([0, 0, 1])
def _count_timer_threads(runner: Runner) -> object:
    def count_started_timers() -> int:
        return sum(getattr(thread.handle, "name", "").endswith(" timer") for thread in engine.get_threads())

    pool, terminated_pool = runner.create_pool(1), runner.create_pool(1)
    keyed_view, closed_view = pool.with_options(key=0), pool.with_options(queue_timeout=5)
    holder = runner.submit_blocker(keyed_view)
    keyed_view.submit(int)
    runner.call(holder.open)
    counts = [count_started_timers()]
    for executor in (closed_view, terminated_pool):
        executor.shutdown()
        runner.call(capture_error, executor.with_options(queue_timeout=5).submit, int)
    counts.append(count_started_timers())
    for _ in range(2):
        runner.call(pool.with_options(queue_timeout=5).submit, int)
    return [*counts, count_started_timers()]


@expect_result(vp.TaskTimeoutError)
def _schedule_deadline_as_timer_wakes(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view = pool.with_options(queue_timeout=1)
    runner.submit_blocker(pool)
    runner.call(view.submit, int)
    (future,) = runner.race(partial(view.submit, int), delay=1)
    runner.sleep(1)
    return capture_error(future.result, 0)


@expect_result((list(range(2, 10)), True), preemptions=0)
def _expire_in_order_among_cancelled_deadlines(runner: Runner) -> object:
    pool = runner.create_pool(1)

    def submit_tasks(*timeouts: float) -> list[Any]:
        return [pool.with_options(queue_timeout=timeout).submit(int) for timeout in timeouts]

    runner.submit_blocker(pool)
    futures = runner.call(submit_tasks, 8) + runner.call(submit_tasks, 7, 6, 5, 4, 3, 2, 1)
    for future in runner.call(submit_tasks, *[0.5] * 56):
        future.cancel()
    initial_count = runner.count_retained(object)
    futures += runner.call(submit_tasks, 0.25)  # the 65th deadline makes the timer drop the cancelled ones
    has_shrunk = runner.count_retained(object) < initial_count
    expired_counts = []
    for _ in range(8):
        runner.sleep(1)
        expired_counts.append(sum(future.done() for future in futures))
    return expired_counts, has_shrunk


@expect_result(1)
def _count_timeout_before_pool_is_idle(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view = pool.with_options(limiter=vp.Limiter(rate=0.1), queue_timeout=1)
    for _ in range(2):
        runner.call(view.submit, int)
    call = runner.start(lambda: pool.wait_until_idle() and pool.stats().timed_out)
    runner.race(delay=1)
    return call.result


@expect_result((vp.TaskTimeoutError, True, False), preemptions=0, variants=["own", "group"])
def _block_in_callback_of_queue_timeout(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1)
    view, blocker = pool.with_options(queue_timeout=1), runner.submit_blocker(pool)
    if variant == "group":  # the first task's expiry cancels the second
        view = view.create_task_group().__enter__()
        view.submit(int)
        runner.sleep(0.5)
    runner.call(view.submit, int).add_done_callback(runner.create_gate())
    later = runner.call(pool.with_options(queue_timeout=2).submit, int)
    runner.sleep(2)
    error_type = capture_error(later.result, 0)
    runner.call(pool.shutdown_now)
    runner.call(blocker.open)
    return error_type, pool.is_terminated(), pool.await_termination(0)


def _expire_running_tasks_with_callbacks(runner: Runner, on_thread_start: Callable[[], object]) -> object:
    pool, callback = runner.create_pool(2), runner.create_gate()
    view = pool.with_options(run_timeout=1)
    runner.call(view.submit, runner.create_gate()).add_done_callback(callback)
    runner.call(view.submit, vp.sleep, 5).add_done_callback(id)
    with intercept_thread_starts(on_thread_start):
        runner.sleep(1)
    return callback.call_count, pool.stats().active


@expect_result((1, 1), preemptions=0)
def _block_in_callback_of_run_timeout(runner: Runner) -> object:
    return _expire_running_tasks_with_callbacks(runner, int)


@expect_result((1, 1), preemptions=0)
def _block_in_callback_on_timer_thread(runner: Runner) -> object:
    return _expire_running_tasks_with_callbacks(runner, raise_error)


@expect_result((3, True), preemptions=0)
def _block_in_callbacks_of_simultaneous_timeouts(runner: Runner) -> object:
    pool, callback = runner.create_pool(1), runner.create_gate()
    runner.submit_blocker(pool)
    for key in range(3):
        runner.call(pool.with_options(key=key, queue_timeout=1).submit, int).add_done_callback(callback)
    runner.sleep(1)
    successor = runner.call(pool.with_options(key=2).submit, int)
    return callback.call_count, runner.call(successor.run)


@expect_result(1, preemptions=0)
def _interrupt_expired_task_before_cancelling_its_group(runner: Runner) -> object:
    on_interrupt, gate = runner.create_gate(is_open=True), runner.create_gate()
    group = runner.create_pool(1).with_options(run_timeout=1).create_task_group().__enter__()

    def block_until_interrupted() -> None:
        with vp.call_on_interrupt(on_interrupt):
            gate()

    runner.call(group.submit, block_until_interrupted)
    runner.call(group.submit, int).add_done_callback(runner.create_gate())
    runner.sleep(1)
    return on_interrupt.call_count


@expect_result(1)
def _count_run_timeout_before_interrupt(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()

    def sleep_until_interrupted() -> None:
        gate()
        vp.sleep(5)

    future = runner.call(pool.with_options(run_timeout=1).submit, sleep_until_interrupted)
    call = runner.start(lambda: future.exception() and pool.stats().timed_out)
    runner.race(gate.open, delay=1)
    return call.result


@expect_result([True, True], preemptions=0)
def _cancel_group_at_run_timeout(runner: Runner) -> object:
    results = []
    for has_callback in (False, True):
        group = runner.create_pool(1).with_options(run_timeout=1).create_task_group().__enter__()
        running, queued = [runner.call(group.submit, runner.create_gate()) for _ in range(2)]
        if has_callback:
            running.add_done_callback(runner.create_gate())
        runner.sleep(1)
        results.append(queued.cancelled())
    return results


@expect_result(1)
def _read_interrupt_flag_after_run_timeout(runner: Runner) -> object:
    gate, on_interrupt = runner.create_gate(), runner.create_gate(is_open=True)
    view = runner.create_pool(1).with_options(run_timeout=1)

    def read_flag() -> None:
        gate()
        if vp.interrupted():
            on_interrupt()

    def open_gate_after(future: vp.Future[None]) -> None:
        future.exception()
        gate.open()

    runner.start(open_gate_after, runner.call(view.submit, read_flag))
    runner.race(delay=1)
    return on_interrupt.call_count


@expect_result((vp.TaskTimeoutError, 1, 0), preemptions=0)
def _expire_in_queue_with_late_timer(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view, blocker = pool.with_options(limiter=vp.Limiter(rate=0.1)), runner.submit_blocker(pool)
    runner.call(block_timer, pool, partial(engine.sleep, 5))
    expired, successor = view.with_options(queue_timeout=1).submit(int), view.submit(int)
    runner.sleep(2)
    runner.call(blocker.open)
    return capture_error(expired.result, 0), pool.stats().timed_out, capture_error(successor.result, 0)


@expect_result([False, vp.TaskTimeoutError], preemptions=0)
def _outlive_pool_on_submitter(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())
    blocker, task = runner.submit_blocker(pool), runner.create_gate()
    calls = [runner.start(pool.with_options(run_timeout=timeout).submit, task) for timeout in (3, 1)]
    runner.call(blocker.open)
    runner.call(pool.shutdown)
    runner.sleep(2)
    runner.call(task.open)
    return [capture_error(call.result.result, 0) for call in calls]


@expect_result(0)
def _submit_after_waiting_for_expired_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())
    view = pool.with_options(run_timeout=1)
    task = runner.submit_blocker(view)
    runner.sleep(1)
    call = runner.start(lambda: view.shutdown() or pool.submit(int).result())
    runner.race(task.open)
    return call.result


@expect_result(vp.TaskTimeoutError, preemptions=0, variants=["capacity", "key"])
def _expire_behind_waiting_submitter(runner: Runner, variant: str) -> object:
    policy, key = (vp.BlockPolicy(), None) if variant == "capacity" else (vp.CallerRunsPolicy(), 0)
    view = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=policy)
    if key is not None:
        view = view.with_options(key=key)
    runner.submit_blocker(view)
    runner.start(view.submit, int)
    call = runner.start(lambda: view.with_options(queue_timeout=1).submit(int).result(0))
    runner.sleep(1)
    return call.result
