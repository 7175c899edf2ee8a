"""`wait_until_idle` and `await_termination`, against tasks that move and workers that start or exit."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

import verified_pool as vp

from .runner import Runner, expect_result


@expect_result(False)
def _test_idle_as_task_submits_held_task(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    view = pool.with_options(limiter=vp.Limiter(rate=1))
    runner.call(view.submit, lambda: gate() or view.submit(int))
    return runner.race(partial(pool.wait_until_idle, 0), gate.open)[0]


@expect_result(False, preemptions=2)
def _test_idle_as_task_submits_delayed_task(runner: Runner) -> object:
    pool, gate = runner.create_pool(1, queue=vp.DelayQueue()), runner.create_gate()
    runner.call(pool.submit_delayed, 1, lambda: gate() or pool.submit_delayed(1, int))
    return runner.race(partial(pool.wait_until_idle, 0), gate.open, delay=1)[0]


@expect_result(False, preemptions=2)
def _test_idle_as_task_is_handed_off(runner: Runner) -> object:
    pool, gate, child = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    blocker = runner.submit_blocker(pool)
    runner.call(pool.submit, lambda: gate() or pool.submit(child))
    runner.call(blocker.open)
    gate.open()
    return runner.race(partial(pool.wait_until_idle, 0))[0]


@expect_result(True)
def _await_idle_as_outcome_is_published(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    future = runner.call(pool.submit, gate)
    return runner.race(lambda: pool.wait_until_idle() and future.done(), gate.open)[0]


@expect_result(True, preemptions=0)
def _test_idle_before_task_is_accepted(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(1, thread_factory=lambda _: gate() or None)
    runner.start(pool.submit, int)
    return pool.wait_until_idle(0)


@expect_result(True, preemptions=2)
def _await_idle_as_context_exits(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(1, worker_context=gate.block_exit)
    runner.call(pool.prestart_core_worker)
    pool.shutdown(wait=False)
    return runner.race(pool.wait_until_idle)[0]


@expect_result(False, variants=["target-called", "target-skipped"])
def _await_termination_as_thread_exits(runner: Runner, variant: str) -> object:
    def create_thread(target: Callable[[], object]) -> threading.Thread:
        threads.append(threading.Thread(target=lambda: gate() or variant == "target-skipped" or target()))
        return threads[-1]

    threads: list[threading.Thread] = []
    gate, pool = runner.create_gate(), runner.create_pool(1, thread_factory=create_thread)
    runner.call(pool.prestart_core_worker)
    runner.call(pool.shutdown, False)
    return runner.race(lambda: pool.await_termination() and threads[0].is_alive(), gate.open)[0]


@expect_result(False, preemptions=0)
def _share_timeout_with_thread_exit(runner: Runner) -> object:
    def run_thread(target: Callable[[], None]) -> None:
        target()
        vp.sleep(4)

    pool = runner.create_pool(1, thread_factory=lambda run: threading.Thread(target=run_thread, args=[run]))
    runner.call(pool.submit, vp.sleep, 3)
    runner.call(pool.shutdown, False)
    return runner.call(pool.await_termination, 5)


@expect_result(True)
def _wait_until_idle_against_task_without_thread(runner: Runner) -> object:
    pool = runner.create_pool(
        1, thread_factory=lambda _: None, rejection_policy=lambda task, _: task.take_over()
    )
    return runner.race(pool.wait_until_idle, partial(pool.submit, int))[0]
