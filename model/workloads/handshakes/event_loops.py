"""Coroutines that wait for a result, for capacity or for termination, and loops that fail or close."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import verified_pool as vp

from ...harness.execution_context import InjectedError
from ..custom_queue import StackQueue
from ..edge_cases import capture_error
from ..event_loop import AnyCoroutine, VirtualLoop, install_loop
from ..signal_handlers import HandlerError, raise_handler_error
from .reachability import list_reachable_objects
from .runner import Payload, Runner, expect_result


def _start_call(loop: VirtualLoop, results: list[object], call: Callable[[], Awaitable[Any]]) -> AnyCoroutine:
    """Start a coroutine that appends to `results` the result of `call`, or its error's reason or type."""

    async def store_result() -> None:
        try:
            results.append(await call())
        except (Exception, asyncio.CancelledError) as error:
            results.append(getattr(error, "reason", type(error)))

    loop.start_coroutine(coroutine := store_result())
    return coroutine


@expect_result([7, 7])
def _submit_async_after_wait_for_capacity(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())
    blocker = runner.submit_blocker(pool)
    results: list[object] = []
    with install_loop() as loop:
        for _ in range(2):
            _ = _start_call(loop, results, lambda: pool.submit_async(int, 7))
            runner.call(blocker.open)
            runner.start(loop.run_until_idle)
    return results


@expect_result(([asyncio.CancelledError], 0))
def _cancel_coroutine_as_capacity_is_freed(runner: Runner) -> object:
    pool, task = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate(is_open=True)
    blocker = runner.submit_blocker(pool)
    results: list[object] = []
    with install_loop() as loop:
        coroutine = _start_call(loop, results, lambda: pool.submit_async(task))
        runner.call(blocker.open)
        loop.cancel_coroutine(coroutine)
        runner.race(loop.run_until_idle)
    return results, task.call_count


@expect_result([True])
def _await_exit_of_last_thread(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(1, thread_factory=lambda run: threading.Thread(target=lambda: run() or gate()))
    runner.call(pool.submit, int)
    runner.call(pool.shutdown, False)
    results: list[object] = []
    with install_loop() as loop:
        _ = _start_call(loop, results, pool.await_termination_async)
        loop.call_later(0.001, gate.open)
        loop.run_until_idle()
    return results


@expect_result(([True], [True], 0), preemptions=0)
def _release_loop_after_await_termination(runner: Runner) -> object:
    pool, results = runner.create_pool(1), list[object]()
    with install_loop() as loop:
        _ = _start_call(loop, results, partial(pool.await_termination_async, 5))
        runner.call(pool.shutdown)
        loop.run_iterations(2)
    return results, [timer.cancelled() for timer in loop.timers], runner.count_retained(VirtualLoop)


# The awaited task


@expect_result(([(abs, (-7,)), (None, ())], [7, 7], 1), preemptions=0)
def _finish_awaited_tasks_together(runner: Runner) -> object:
    pool, results = runner.create_pool(1), list[object]()
    blocker = runner.submit_blocker(pool)
    with install_loop() as loop:
        for _ in range(2):
            _ = _start_call(loop, results, partial(pool.submit_async, abs, -7))
        task = next(iter(pool.queue))
        queued_call = task.fn, task.args
        runner.call(blocker.open)
        loop.run_iterations(2)
    return [queued_call, (task.fn, task.args)], results, loop.wakeup_count


@expect_result([7], preemptions=0)
def _set_variable_in_hook_of_awaited_task(runner: Runner) -> object:
    variable, results = ContextVar("variable", default=0), list[object]()
    hooks = type("Hooks", (), {"before_execute": lambda *_: variable.set(7)})
    pool = runner.create_pool(1, mixin=hooks, propagate_context=True)
    with install_loop() as loop:
        _ = _start_call(loop, results, partial(pool.submit_async, variable.get))
        runner.start(loop.run_until_idle)
    return results


@expect_result([vp.Reason.SHUT_DOWN], preemptions=0)
def _submit_async_on_worker_after_shutdown(runner: Runner) -> object:
    pool, results = runner.create_pool(1), list[object]()
    with install_loop() as loop:
        call = partial(pool.submit_async, int)
        runner.call(pool.submit, lambda: pool.shutdown(False) or _start_call(loop, results, call))
        loop.run_iterations(2)
    return results


# Calls that stop waiting for capacity


def _create_pool_with_blocked_submitter(runner: Runner) -> tuple[Any, Callable[[], None]]:
    """Return a pool and what frees its worker. A blocked thread takes the wake-ups ahead of any loop."""
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    blocker = runner.submit_blocker(pool)
    runner.start(pool.submit, int)
    return pool, blocker.open


@expect_result(([2, 1], 0), preemptions=0, variants=["cancel", "view-shutdown"])
def _stop_awaiting_capacity(runner: Runner, variant: str) -> object:
    pool, _ = _create_pool_with_blocked_submitter(runner)
    view, blocked_counts = pool.with_options(), []
    with install_loop() as loop:
        first, second = (_start_call(loop, [], partial(target.submit_async, int)) for target in (pool, view))
        runner.call(second.close if variant == "cancel" else partial(view.shutdown, cancel_futures=True))
        runner.call(loop.run_iterations, 0 if variant == "cancel" else 2)
        blocked_counts.append(pool.stats().blocked_submitters)
        runner.call(first.close)
        blocked_counts.append(pool.stats().blocked_submitters)
    return blocked_counts, runner.count_retained(VirtualLoop)


@expect_result([7], preemptions=0, signals=1)
def _raise_in_handler_as_call_stops_awaiting_capacity(runner: Runner) -> object:
    pool, free_worker = _create_pool_with_blocked_submitter(runner)
    view, results = pool.with_options(), list[object]()
    with install_loop() as loop:
        first, _ = (_start_call(loop, [], partial(target.submit_async, int)) for target in (pool, view))
        runner.call(loop.cancel_coroutine, first)
        runner.call(loop.run_iterations, 2)
        runner.call(partial(view.shutdown, cancel_futures=True))
        runner.call(loop.run_iterations)
        runner.start_signalled(loop.run_iterations, raise_handler_error)  # resumes the view's call
        runner.call(free_worker)
        _ = _start_call(loop, results, partial(pool.submit_async, int, 7))
        runner.start(loop.run_until_idle)
    return results


@expect_result([InjectedError], preemptions=0)
def _fail_offer_while_awaiting_capacity(runner: Runner) -> object:
    queue, results = StackQueue(0, None), list[object]()
    pool = runner.create_pool(1, queue=queue)
    runner.submit_blocker(pool)
    with install_loop() as loop:
        _ = _start_call(loop, results, partial(pool.submit_async, int))
        queue.failing_method = "offer"
        runner.call(partial(pool.resize, max_workers=1))  # wakes the waiters without adding capacity
        runner.call(loop.run_iterations, 2)
    return results


# A loop that stalls, fails or is closed


@expect_result(0, preemptions=0)
def _free_capacity_repeatedly_beside_stalled_loop(runner: Runner) -> object:
    pool, sizes = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1)), []
    runner.submit_blocker(pool)
    queued = pool.submit(int)
    with install_loop() as loop:
        _ = _start_call(loop, [], partial(pool.submit_async, int))
        for _ in range(2):
            queued.cancel()
            queued = pool.submit(int)
            # Not `count_retained`, to which many references to one callback are one object.
            objects = list_reachable_objects([pool], [runner])
            sizes.append(sum(len(value) for value in objects if isinstance(value, deque)))
    return sizes[1] - sizes[0]


def _fail_next_call(target: object, name: str, error: Exception, step: Callable[[], object] = int) -> None:
    """Have the next call of the method `name` call `step` and raise `error`, as a signal handler might."""

    def fail_call(*_: object) -> None:
        delattr(target, name)
        step()
        raise error

    setattr(target, name, fail_call)


@expect_result((1, [asyncio.CancelledError] * 2), preemptions=0, variants=["wake-up", "callback"])
def _raise_while_resuming_coroutines(runner: Runner, variant: str) -> object:
    pool, results = runner.create_pool(1), list[object]()
    runner.submit_blocker(pool)
    with install_loop() as loop:
        coroutines = [_start_call(loop, results, partial(pool.submit_async, int)) for _ in range(2)]
        first, second = pool.queue
        if variant == "wake-up":
            _fail_next_call(loop, "call_soon_threadsafe", HandlerError(), second.cancel)
        else:
            _fail_next_call(loop.get_awaited_future(coroutines[0]), "set_result", HandlerError())
        outcomes = [capture_error(step) for step in (first.cancel, second.cancel, loop.run_iterations)]
        loop.run_iterations(2)
    return outcomes.count(HandlerError), results


@expect_result((0, MemoryError), preemptions=0)
def _finish_awaited_tasks_of_closed_loop(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    with install_loop() as loop:
        tasks = lambda: gate() or Payload(), runner.create_gate(), int
        coroutines = [runner.call(_start_call, loop, [], partial(pool.submit_async, task)) for task in tasks]
        loop.close()
        coroutines[0].close()
        runner.call(gate.open)
        retained_count = runner.count_retained()
        _fail_next_call(loop, "call_soon_threadsafe", MemoryError())
        return retained_count, capture_error(next(iter(pool.queue)).cancel)
