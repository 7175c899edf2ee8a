"""Idle workers: which one is woken, which one waits for a due time, and when one may exit."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool import _introspection

from ... import engine
from ..edge_cases import capture_error, raise_error
from .runner import Gate, Runner, expect_result


def _create_growing_delay_pool(runner: Runner, max_workers: int, **options: Any) -> Any:
    return runner.create_pool(
        max_workers, core_workers=0, queue=vp.DelayQueue(), growth=vp.Growth.THREADS_FIRST, **options
    )


def _stall_next_queue_check(pool: Any, gate: Gate) -> None:
    """Block the next idle worker in `gate`, just after it has read when the queue's head is due."""

    def call_and_stall(method: Callable[[], object]) -> object:
        delay = method()
        if not gate.call_count:
            gate()
        return delay

    _introspection.wrap_queue_method(pool, "ready_in", call_and_stall)


def _decline_thread(_: Callable[[], None]) -> None:
    """A thread factory for a process that can start no thread, as at interpreter exit."""


@expect_result(True, preemptions=0)
def _submit_before_thread_start_returns(runner: Runner) -> object:
    class SlowStartThread(threading.Thread):
        def start(self) -> None:
            super().start()
            gate()

    gate = runner.create_gate()
    pool = runner.create_pool(1, thread_factory=lambda target: SlowStartThread(target=target))
    runner.start(pool.prestart_core_worker)
    is_done = runner.call(pool.submit, int).done()
    runner.call(gate.open)
    return is_done


@expect_result(2, preemptions=0)
def _start_worker_for_each_due_task(runner: Runner) -> object:
    pool, task = _create_growing_delay_pool(runner, 1), runner.create_gate()
    runner.submit_blocker(pool)
    for _ in range(2):
        runner.call(pool.submit, task)
    runner.race(partial(pool.resize, max_workers=3))
    return task.call_count


@expect_result(1)
def _reuse_worker_of_delay_queue(runner: Runner) -> object:
    pool, gate = _create_growing_delay_pool(runner, 2), runner.create_gate()
    runner.call(pool.submit, list)  # a result that could have a finalizer
    future = runner.call(pool.submit, gate)
    runner.race(lambda: future.result() or pool.submit(int), gate.open)
    return pool.stats().largest_pool_size


@expect_result(True, preemptions=0, variants=["empty", "later-head"])
def _lead_wait_after_stale_due_time(runner: Runner, variant: str) -> object:
    pool, gate = runner.create_pool(2, queue=vp.DelayQueue()), runner.create_gate()
    runner.call(pool.prestart_core_workers)  # so that no wake-up is left pending
    blockers = [runner.submit_blocker(pool) for _ in range(2)]
    if variant == "later-head":
        runner.call(pool.submit_delayed, 10, int)
    _stall_next_queue_check(pool, gate)
    for blocker in blockers:
        runner.call(blocker.open)
    futures = [runner.call(pool.submit_delayed, delay, int) for delay in (1, 2)]
    runner.call(gate.open)
    runner.call(futures[0].cancel)
    runner.sleep(3)
    return futures[1].done()


@expect_result((3, 2, 3))
def _retire_beside_delayed_task(runner: Runner) -> object:
    def create_thread(target: Callable[[], None]) -> threading.Thread:
        start_counter()
        return threading.Thread(target=target)

    gate, start_counter = runner.create_gate(), runner.create_gate(is_open=True)
    pool = _create_growing_delay_pool(runner, 3, keep_alive=10, thread_factory=create_thread)
    runner.submit_blocker(pool)
    for _ in range(2):
        runner.call(pool.submit, gate)
    runner.call(pool.submit_delayed, 100, int)
    runner.call(gate.open)
    runner.sleep(5)
    size_before_expiry = pool.stats().pool_size
    runner.race(delay=5)
    return size_before_expiry, pool.stats().pool_size, start_counter.call_count


@expect_result(1, preemptions=0)
def _exit_idle_worker_as_last_task_starts(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.DelayQueue())
    runner.call(pool.prestart_core_workers)
    view = pool.with_options(key=0)
    blocker = runner.submit_blocker(view)
    runner.call(view.submit, runner.create_gate())
    runner.call(pool.shutdown, False)
    runner.race(blocker.open)
    return pool.stats().pool_size


@expect_result(7, preemptions=0)
def _keep_worker_for_delayed_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.DelayQueue())
    future = runner.call(pool.submit_delayed, 1, int, 7)
    pool.thread_factory = _decline_thread
    runner.call(pool.shutdown, False)
    runner.sleep(2)
    return capture_error(future.result, 0)


@expect_result(7, variants=["submitted", "granted"])
def _keep_worker_for_held_task(runner: Runner, variant: str) -> object:
    def submit_and_shut_down() -> Any:
        with engine.atomic():
            future = view.submit(int, 7)
            pool.shutdown(wait=False)
        return future

    pool, gate = runner.create_pool(1), runner.create_gate()
    view = pool.with_options(limiter=vp.Limiter(rate=1))
    runner.call(view.submit, int)
    blocker = runner.submit_blocker(pool)
    pool.thread_factory = _decline_thread
    if variant == "submitted":
        blocker.open()
        future = runner.race(submit_and_shut_down)[0]
    else:
        future = runner.call(submit_and_shut_down)
        _stall_next_queue_check(pool, gate)
        runner.call(blocker.open)
        runner.race(gate.open, delay=1)
    runner.sleep(1)
    return capture_error(future.result, 0)


@expect_result(1)
def _lower_maximum_after_unprompted_poll(runner: Runner) -> object:
    pool, task = runner.create_pool(1), runner.create_gate()
    runner.race(partial(pool.submit, task), runner.submit_blocker(pool).open)
    runner.call(partial(pool.resize, max_workers=2))
    runner.call(pool.prestart_core_worker)
    runner.call(lambda: pool.resize(max_workers=1) or pool.submit(task))
    return task.call_count


@expect_result(True)
def _hand_off_as_idle_worker_crashes(runner: Runner) -> object:
    def raise_on_first_call(method: Callable[[], object]) -> object:
        gate()
        return raise_error() if gate.call_count == 1 else method()

    pool, gate = runner.create_pool(1), runner.create_gate()
    _introspection.wrap_queue_method(pool, "ready_in", raise_on_first_call)
    runner.call(pool.prestart_core_worker)
    runner.race(partial(pool.submit, int), gate.open)
    return runner.call(pool.submit, int).done()


@expect_result((True, 2), preemptions=0)
def _wake_idle_workers_before_due_time(runner: Runner) -> object:
    """They do not all wait for the due time. After a shutdown they all stay for the delayed tasks."""
    pool, task = runner.create_pool(3, queue=vp.DelayQueue()), runner.create_gate()
    for _ in range(3):
        runner.call(pool.prestart_core_worker)
    for _ in range(2):
        runner.call(pool.submit_delayed, 1, task)
    pool.thread_factory = _decline_thread
    runner.call(pool.shutdown, False)
    runner.call(setattr, pool, "keep_alive", 30)  # wakes every worker
    waits = [thread.wait for thread in engine.get_threads()]
    timed_wait_count = sum(wait is not None and wait.deadline is not None for wait in waits)
    runner.sleep(2)
    return timed_wait_count < 3, task.call_count


@expect_result((1, 0))
def _dequeue_during_state_update(runner: Runner) -> object:
    """A worker with a backlog does not spin through its idle wait until another thread's update ends."""
    pool, task, poll_counter = runner.create_pool(1), runner.create_gate(), runner.create_gate(is_open=True)
    blocker = runner.submit_blocker(pool)
    pool.submit(task)
    _introspection.wrap_queue_method(pool, "ready_in", lambda method: poll_counter() or method())
    runner.race(partial(setattr, pool, "keep_alive", 5), blocker.open)
    return task.call_count, poll_counter.call_count
