"""The steps of a shutdown, and their order where user code can block between two of them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import Runner, expect_result
from .worker_callbacks import create_thread_factory, decline_start


@expect_result((False, vp.RejectedExecutionError), preemptions=0)
def _call_pool_before_idle_workers_exit(runner: Runner) -> object:
    pool = runner.create_pool(3)
    for _ in range(2):
        runner.call(pool.prestart_core_worker)
    pool.shutdown(wait=False)
    result = capture_error(pool.submit, int)
    return pool.prestart_core_worker(), result


@expect_result(True)
def _stop_as_backlog_worker_starts(runner: Runner) -> object:
    """The start is rolled back because of the shutdown, which is not a failure to start a thread."""
    first_gate, second_gate = runner.create_gate(), runner.create_gate()
    factory = create_thread_factory(partial(decline_start, first_gate), second_gate)
    pool = runner.create_pool(1, thread_factory=factory)
    runner.start(pool.prestart_core_worker)
    future = pool.submit(runner.create_gate())
    runner.call(first_gate.open)
    runner.race(second_gate.open, pool.shutdown_now)
    return future.cancelled() or future.running()


@expect_result((1, True, True), preemptions=0)
def _stop_during_initializer(runner: Runner) -> object:
    pool = runner.create_pool(2, initializer=runner.create_gate())
    futures = [runner.call(pool.submit, int)]
    pool_size = pool.stats().pool_size
    futures += [runner.call(pool.submit, int) for _ in range(2)]
    call = runner.start(pool.wait_until_idle)
    return pool_size, runner.call(pool.shutdown_now) == futures, call.result


@expect_result((1, 1, 1), preemptions=0, variants=["interrupt", "shutdown-now"])
def _block_in_interrupt_handler(runner: Runner, variant: str) -> object:
    """The handler delays neither the end of its task's wait nor the exit of an idle worker."""
    pool = runner.create_pool(1 if variant == "interrupt" else 2)
    handler, clean_up = runner.create_gate(), runner.create_gate(is_open=True)

    def sleep_until_interrupted() -> None:
        with vp.call_on_interrupt(handler):
            try:
                vp.sleep(10)
            finally:
                clean_up()

    runner.call(pool.prestart_core_workers)
    future = runner.call(pool.submit, sleep_until_interrupted)
    runner.start(future.interrupt if variant == "interrupt" else pool.shutdown_now)
    return handler.call_count, clean_up.call_count, pool.stats().pool_size


@expect_result((True, 1), preemptions=0)
def _cancel_last_task_with_blocking_terminated_hook(runner: Runner) -> object:
    """A keyed task that is not due has no worker, so its canceller terminates the pool."""
    pool, hook = runner.create_pool(1, queue=vp.DelayQueue()), runner.create_gate()
    pool.terminated = hook
    future = runner.call(pool.with_options(key=0).submit_delayed, 10, int)
    call = runner.start(pool.wait_until_idle)
    runner.call(pool.shutdown, False)
    runner.start(future.cancel)
    return call.result, hook.call_count


@expect_result((1, vp.RejectedExecutionError, 7, True), preemptions=0)
def _shut_down_with_task_behind_pending_start(runner: Runner) -> object:
    """The first submitter releases the only worker slot, so it has to start a worker for the queued task."""
    gate = runner.create_gate()
    pool = runner.create_pool(1, thread_factory=create_thread_factory(gate))
    call, queued = runner.start(pool.submit, int), runner.call(pool.submit, int, 7)
    runner.call(pool.shutdown, False)
    queued_count = pool.stats().queued
    runner.call(gate.open)
    return queued_count, call.result, capture_error(queued.result, 0), pool.is_terminated()


@expect_result(7, preemptions=0)
def _keep_worker_for_delayed_task_after_shutdown(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.DelayQueue())
    future = pool.submit_delayed(1, int, 7)
    pool.thread_factory = lambda _: None
    runner.call(pool.shutdown, False)
    runner.call(setattr, pool, "keep_alive", 5)  # wakes the worker
    runner.sleep(2)
    return capture_error(future.result, 0)


@expect_result(vp.TaskInterruptedError, preemptions=0)
def _interrupt_running_task_before_done_callback(runner: Runner) -> object:
    pool = runner.create_pool(1)
    running = runner.call(pool.submit, vp.sleep, 10)
    pool.submit(int).add_done_callback(runner.create_gate())
    runner.start(pool.shutdown_now)
    return capture_error(running.result, 0)


@expect_result(0)
def _release_thread_that_exits_during_its_wakeup(runner: Runner) -> object:
    pool = runner.create_pool(2)
    blocker = runner.submit_blocker(pool)
    runner.call(pool.prestart_core_worker)
    runner.race(partial(pool.shutdown, False))
    runner.call(blocker.open)
    return runner.count_retained(threading.Thread)


# Waiting for termination


@expect_result([vp.DeadlockError, True], preemptions=0)
def _await_termination_around_thread_target(runner: Runner) -> object:
    """The thread counts as a worker before it calls its target, and does not join itself afterwards."""

    def run_thread(target: Callable[[], None]) -> None:
        results.append(capture_error(pool.await_termination, 1))
        target()
        results.append(capture_error(pool.await_termination, 1))

    results: list[object] = []
    pool = runner.create_pool(1, thread_factory=lambda run: threading.Thread(target=run_thread, args=[run]))
    runner.call(pool.prestart_core_worker)
    runner.call(pool.shutdown, False)
    return results


@expect_result(True, preemptions=0)
def _await_termination_in_callback_beside_pending_start(runner: Runner) -> object:
    """A re-entrant wait aborts only the starts of its own thread."""
    gate = runner.create_gate()
    pool = runner.create_pool(1, thread_factory=create_thread_factory(gate))
    call, queued = runner.start(pool.prestart_core_worker), pool.submit(int)
    queued.add_done_callback(lambda _: pool.await_termination(1))
    runner.call(pool.remove, queued)
    runner.call(gate.open)
    return call.result


@expect_result(None, preemptions=0)
def _await_termination_inside_join(runner: Runner) -> object:
    class LockingThread(threading.Thread):
        """As before Python 3.13, `join` holds a lock, and a signal handler can run at that point."""

        def run(self) -> None:
            super().run()
            gate()

        def join(self, timeout: float | None = None) -> None:
            with join_lock:
                pool.await_termination(0)
                gate.open()
                super().join(timeout)

    gate, join_lock = runner.create_gate(), threading.Lock()
    pool = runner.create_pool(1, thread_factory=lambda target: LockingThread(target=target))
    runner.call(pool.prestart_core_worker)
    return runner.start(pool.shutdown).result
