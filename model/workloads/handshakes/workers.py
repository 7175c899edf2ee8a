"""Workers whose initializer or context is still running or fails, and the settings and counters of a pool."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from ..edge_cases import capture_error, raise_error
from .runner import BLOCKED, Runner, expect_result, is_settled
from .worker_callbacks import chain_steps, create_thread_factory, fail_step


def _create_context(enter: Callable[[], object]) -> Callable[[], AbstractContextManager[object]]:
    @contextmanager
    def open_resource() -> Iterator[object]:
        yield enter()

    return open_resource


def _start_workers(runner: Runner, *initializers: Callable[[], object]) -> Any:
    pool = runner.create_pool(len(initializers), initializer=chain_steps(*initializers))
    for _ in initializers:
        runner.call(pool.prestart_core_worker)
    return pool


@expect_result(1)
def _steal_from_idle_worker(runner: Runner) -> object:
    pool, task = _start_workers(runner, int, runner.create_gate()), runner.create_gate()
    runner.race(partial(pool.submit, task))
    return task.call_count


@expect_result(2, preemptions=0)
def _steal_two_tasks(runner: Runner) -> object:
    gate, task = runner.create_gate(), runner.create_gate()
    pool = _start_workers(runner, int, int, gate, gate)
    runner.race(lambda: [pool.submit(task), pool.submit(task)])
    return task.call_count


@expect_result(1)
def _steal_as_initializer_returns(runner: Runner) -> object:
    gate, task = runner.create_gate(), runner.create_gate()
    pool = runner.create_pool(2, initializer=chain_steps(int, gate))
    blocker = runner.submit_blocker(pool)
    runner.call(pool.submit, task)
    runner.race(gate.open, blocker.open)
    return task.call_count


@expect_result(True, preemptions=2, variants=["new", "idle"])
def _hand_off_against_cancel(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, initializer=runner.create_gate())
    if variant == "idle":
        runner.call(pool.prestart_core_worker)
    return is_settled(runner.race(partial(pool.submit, int), pool.shutdown_now)[0])


@expect_result(True)
def _fail_context_against_submit(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(1, worker_context=_create_context(chain_steps(partial(fail_step, gate))))
    runner.call(pool.prestart_core_worker)
    return is_settled(runner.race(partial(pool.submit, int), gate.open)[0])


@expect_result(7)
def _fail_context_beside_waiter(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(2, worker_context=_create_context(chain_steps(int, partial(fail_step, gate))))
    future = runner.call(pool.submit, lambda: pool.submit(int, 7).result())
    runner.race(gate.open)
    return future.done() and future.result()


@expect_result(vp.BrokenThreadPool)
def _fail_initializer_against_submit(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = _start_workers(runner, partial(fail_step, gate))
    return runner.race(lambda: pool.submit(int).result(), gate.open)[0]


@expect_result((1, 1))
def _count_task_before_its_result(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    future = runner.call(pool.submit, partial(fail_step, gate))

    def read_counts() -> object:
        future.exception()
        return (stats := pool.stats()).completed, stats.failed

    return runner.race(read_counts, gate.open)[0]


@expect_result(1)
def _steal_on_two_workers(runner: Runner) -> object:
    blocker, task = runner.create_gate(), runner.create_gate()
    pool = runner.create_pool(3, initializer=chain_steps(int, int, runner.create_gate()))
    for function in (blocker, blocker, task):
        runner.call(pool.submit, function)
    runner.race(blocker.open)
    return task.call_count


@expect_result((5, True, 2))
def _change_three_settings(runner: Runner) -> object:
    pool = runner.create_pool(1)
    setters = partial(setattr, pool, "keep_alive", 5), partial(setattr, pool, "allow_core_timeout", True)
    runner.race(*setters, partial(pool.resize, max_workers=2))
    return pool.keep_alive, pool.allow_core_timeout, pool.max_workers


@expect_result([1])
def _count_task_before_its_callback(runner: Runner) -> object:
    def record_count(_: object) -> None:
        completed_count = pool.stats().completed
        engine.yield_point("the counts")
        counts.append(completed_count)

    counts: list[int] = []
    pool, gate = runner.create_pool(1), runner.create_gate()
    future = runner.call(pool.submit, gate)
    runner.race(partial(future.add_done_callback, record_count), gate.open)
    return counts


@expect_result((vp.TaskInterruptedError, 0, False), preemptions=0)
def _help_with_only_the_awaited_task(runner: Runner) -> object:
    def await_child() -> object:
        gate()
        with vp.defer_interrupt():
            return type(child.exception()), other_task.call_count, vp.interrupted()

    pool, gate, other_task = runner.create_pool(1), runner.create_gate(), runner.create_gate(is_open=True)
    parent = runner.call(pool.submit, await_child)
    child: vp.Future[None] = pool.submit(vp.sleep, 5)
    pool.submit(other_task)
    child.interrupt()
    runner.race(gate.open)
    return parent.done() and parent.result()


@expect_result((7, [False]), preemptions=0)
def _retire_wrapped_worker_with_backlog(runner: Runner) -> object:
    def run_thread(target: Callable[[], None]) -> None:
        target()
        interrupt_flags.append(vp.interrupted())

    interrupt_flags: list[bool] = []
    pool = runner.create_pool(2, thread_factory=lambda run: threading.Thread(target=run_thread, args=[run]))
    blockers = [runner.submit_blocker(pool) for _ in range(2)]
    queued = pool.submit(int, 7)
    runner.call(partial(pool.resize, max_workers=1))
    for blocker in blockers:
        runner.call(blocker.open)
    result = capture_error(queued.result, 0)
    interrupt_flags.clear()
    runner.call(pool.shutdown_now)
    return result, interrupt_flags


@expect_result((0, [False]), preemptions=0, variants=["retired", "failed"])
def _await_task_on_former_worker(runner: Runner, variant: str) -> object:
    def await_queued_task(*_: object) -> None:
        results.append(pool.submit(task).result())

    @contextmanager
    def open_resource() -> Iterator[None]:
        enter()
        yield
        leave()

    results: list[object] = []
    task, blocker, gate = runner.create_gate(is_open=True), runner.create_gate(), runner.create_gate()
    enter = chain_steps(partial(fail_step, gate) if variant == "failed" else int)
    leave = chain_steps(int if variant == "failed" else await_queued_task)
    pool = runner.create_pool(1 if variant == "failed" else 2, worker_context=open_resource)
    if variant == "failed":
        future = runner.call(pool.submit, int)
        future.add_done_callback(lambda _: pool.submit(blocker))
        future.add_done_callback(await_queued_task)
    else:
        runner.call(pool.submit, blocker)
        runner.call(pool.submit, gate)
        runner.call(partial(pool.resize, max_workers=1))
    runner.call(gate.open)
    early_call_count = task.call_count
    runner.call(blocker.open)
    return early_call_count, results


@expect_result((7, [False]), preemptions=0)
def _run_thread_of_aborted_start(runner: Runner) -> object:
    class AbortedThread(threading.Thread):
        def start(self) -> None:
            super().start()
            raise_error()  # the start is rolled back with the thread running, as after Ctrl-C

    def run_thread(target: Callable[[], None]) -> None:
        gate()
        target()
        results.append(capture_error(pool.await_termination, 1))  # on a worker, it would raise

    results: list[object] = []
    pool, gate = runner.create_pool(1), runner.create_gate()
    blocker, queued = runner.submit_blocker(pool), pool.submit(int, 7)
    pool.thread_factory = lambda run: AbortedThread(target=run_thread, args=[run])
    runner.call(partial(pool.resize, max_workers=2))
    runner.call(gate.open)
    runner.sleep(2)
    runner.call(blocker.open)
    return capture_error(queued.result, 0), results


@expect_result(1, preemptions=0)
def _steal_from_worker_entering_context(runner: Runner) -> object:
    pool = runner.create_pool(2, worker_context=_create_context(chain_steps(int, runner.create_gate())))
    blocker, task = runner.submit_blocker(pool), runner.create_gate()
    runner.call(pool.submit, task)
    runner.race(blocker.open)
    return task.call_count


@expect_result([False, True], preemptions=0)
def _set_daemon_flag_of_worker(runner: Runner) -> object:
    pools = [runner.create_pool(1, daemon=daemon) for daemon in (False, True)]
    return [runner.call(pool.submit, threading.current_thread).result(0).daemon for pool in pools]


@expect_result((0, 1), preemptions=0)
def _cancel_task_of_initializing_worker(runner: Runner) -> object:
    pool = runner.create_pool(1, initializer=runner.create_gate())
    runner.call(pool.submit, int).cancel()
    return (stats := pool.stats()).queued, stats.cancelled


@expect_result(2, preemptions=0)
def _exit_worker_contexts_concurrently(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(2, worker_context=gate.block_exit)
    runner.call(pool.prestart_core_workers)
    runner.call(pool.shutdown, False)
    return gate.call_count


@expect_result([0, 1], preemptions=0)
def _start_timing_with_backlog(runner: Runner) -> object:
    pool = runner.create_pool(1)
    blocker = runner.submit_blocker(pool)
    pool.submit(int)
    pool.start_timing()
    runner.call(blocker.open)
    return [durations.count for durations in pool.timings()]


@expect_result(True, preemptions=0)
def _publish_outcome_beside_slow_thread_start(runner: Runner) -> object:
    """The worker starts another for the key's next task. Its future is done only if its waiter is woken."""
    pool = runner.create_pool(2, thread_factory=create_thread_factory(int, runner.create_gate()))
    view, gate = pool.with_options(key=0), runner.create_gate()
    future = runner.call(view.submit, gate)
    future.add_done_callback(id)
    runner.call(view.submit, int)
    waiter = runner.start(future.result)
    runner.call(gate.open)
    return future.done() == (waiter.result is not BLOCKED)


@expect_result(True, preemptions=0)
def _interrupt_sleep_at_its_deadline(runner: Runner) -> object:
    def sleep_and_test_interrupt() -> bool:
        vp.sleep(1)
        return vp.interrupted()

    future = runner.call(runner.create_pool(1).submit, sleep_and_test_interrupt)
    engine.sleep(1)  # either thread resumes first, and neither is preempted
    runner.call(future.interrupt)
    return capture_error(future.result, 0) in (False, vp.TaskInterruptedError)


@expect_result(RuntimeError, preemptions=0)
def _park_between_load_samples(runner: Runner) -> object:
    """Virtual time passes only while the caller is parked, so a busy loop would never end."""
    return capture_error(runner.create_pool(1).recommend_size, 0.01)
