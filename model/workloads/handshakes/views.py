"""Shutting a view down, and options on delayed, periodic and grouped tasks."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import verified_pool as vp

from ... import engine
from ..edge_cases import capture_error, raise_error
from .runner import BLOCKED, Runner, expect_result
from .suspension import intercept_thread_starts


@expect_result((vp.RejectedExecutionError, BLOCKED, 2, None, 0), preemptions=0)
def _shut_down_view_with_queued_tasks(runner: Runner) -> object:
    pool, task = runner.create_pool(1), runner.create_gate(is_open=True)
    view, blocker = pool.with_options(), runner.submit_blocker(pool)
    view.submit(task)
    view.execute(task)
    call = runner.start(view.shutdown)
    state = capture_error(view.submit, task), call.result
    runner.call(blocker.open)
    return *state, task.call_count, call.result, pool.stats().cancelled


@expect_result(([[1, 3, 5], [1.25, 3.25, 5.25], [1.5]], 3), preemptions=0)
def _start_timers_of_views_when_due(runner: Runner) -> object:
    pool = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor)
    delay_pool, origin = runner.create_pool(1, queue=vp.DelayQueue()), engine.get_virtual_time()
    start_times: list[list[float]] = [[], [], []]

    def record_start(index: int) -> None:
        start_times[index].append(engine.get_virtual_time() - origin)

    runner.call(pool.with_options(key=0).schedule, 50, int)  # it must not take the key before it is due
    runner.call(pool.with_options(key=0).schedule_at_fixed_rate, 1, 2, record_start, 0)
    runner.sleep(0.25)
    runner.call(pool.with_options().schedule_at_fixed_rate, 1, 2, record_start, 1)
    runner.sleep(0.25)
    runner.call(delay_pool.with_options(key=0).submit_delayed, 1, record_start, 2)
    runner.sleep(5)
    return start_times, len(pool.queue)


@expect_result(0)
def _release_key_as_group_fails(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate(is_open=True)
    group = pool.with_options(key=0).create_task_group().__enter__()
    runner.call(group.submit, lambda: raise_error(gate()))
    runner.call(pool.submit, gate)
    group.submit(task)
    runner.race(gate.open)
    return task.call_count


@expect_result((0, None))
def _submit_on_worker_against_group_cancel(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.SynchronousQueue())
    view, gate, task = pool.with_options(key=0), runner.create_gate(), runner.create_gate()
    group = view.create_task_group().__enter__()
    runner.submit_blocker(view)

    def submit_to_group() -> None:
        gate()
        with suppress(vp.RejectedExecutionError):
            group.submit(task)

    future = runner.call(pool.submit, submit_to_group)
    runner.race(gate.open, group.cancel)
    return task.call_count, capture_error(future.result, 0)


@expect_result([True], preemptions=0)
def _cancel_timers_of_view_before_callbacks(runner: Runner) -> object:
    view, states = runner.create_pool(1, base=vp.ScheduledThreadPoolExecutor).with_options(), []
    periodic, delayed = runner.call(view.schedule_at_fixed_rate, 5, 1, int), view.schedule(5, int)
    periodic.add_done_callback(lambda _: states.append(delayed.cancelled()))
    view.shutdown(cancel_futures=True)
    return states


@expect_result((0, vp.TaskInterruptedError), preemptions=0)
def _cancel_group_in_before_execute(runner: Runner) -> object:
    class Pool(vp.ThreadPoolExecutor):
        def before_execute(self, *_: object) -> None:
            group.cancel()

    group, task = runner.create_pool(1, base=Pool).create_task_group(), runner.create_gate(is_open=True)
    future = runner.call(group.__enter__().submit, task)
    return task.call_count, capture_error(future.result, 0)


@expect_result(([0], 1), preemptions=0, variants=["policy", "policy-on-other-pool", "initializer"])
def _run_task_of_group_on_reentrant_caller(runner: Runner, variant: str) -> object:
    def submit_to_group(*_: object) -> None:
        with pool.create_task_group() as group:
            results.append(group.submit(int).result(0))

    results: list[int] = []
    hooks = {"initializer" if variant == "initializer" else "rejection_policy": submit_to_group}
    pool, other_pool = runner.create_pool(1, queue=vp.SynchronousQueue(), **hooks), runner.create_pool(1)
    runner.submit_blocker(pool)
    if variant == "policy":
        runner.start(pool.submit, int)
    runner.call(other_pool.submit, partial(pool.submit, int) if variant == "policy-on-other-pool" else int)
    return results, other_pool.stats().completed


@expect_result(vp.RejectedExecutionError)
def _shut_down_view_during_submit_to_group(runner: Runner) -> object:
    pool, resume_submit, resume_shutdown = runner.create_pool(1), runner.create_gate(), runner.create_gate()
    view = pool.with_options()
    runner.submit_blocker(pool)
    view.with_options(key=0).submit(int)
    group = view.with_options(queue_timeout=5).create_task_group().__enter__()
    with intercept_thread_starts(resume_submit):
        runner.start(group.submit, int)
    block_exit = runner.start(group.__exit__, None, None, None)
    with intercept_thread_starts(resume_shutdown):  # it has claimed both tasks when it releases the key
        runner.start(partial(view.shutdown, cancel_futures=True))
    runner.race(resume_submit.open)
    runner.call(resume_shutdown.open)
    return block_exit.result
