"""The pool's recovery from an exception that aborts a submission, a resize or a shutdown."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ..custom_queue import StackQueue
from ..edge_cases import capture_error, raise_error
from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result
from .worker_callbacks import create_thread_factory, fail_step


def _start_with_ctrl_c(runner: Runner, function: Callable[[], object]) -> None:
    """In a thread factory, the pool would take a `HandlerError` for the factory's own."""

    def call_function() -> None:
        with suppress(engine.InjectedInterrupt):
            function()

    runner.start_signalled(call_function, engine.raise_interrupt)


@expect_result((InjectedError, 0, 0), preemptions=0)
def _raise_in_offer_after_insertion(runner: Runner) -> object:
    class FailingQueue(StackQueue):
        def offer(self, task: vp.Future[Any]) -> bool:
            return super().offer(task) and bool(raise_error())

    pool, task = runner.create_pool(1, queue=FailingQueue(1, None)), runner.create_gate(is_open=True)
    blocker = runner.submit_blocker(pool)
    result = capture_error(pool.submit, task)
    runner.call(blocker.open)
    return result, task.call_count, len(pool.queue)


@expect_result(True, preemptions=0, signals=1)
def _await_task_and_raise_in_handler_during_handoff(runner: Runner) -> object:
    """The handler's task needs the other idle worker, and its exception reaches the caller."""

    def await_task_and_raise() -> None:
        pool.submit(int).result()
        raise_handler_error()

    pool = runner.create_pool(2)
    runner.call(pool.prestart_core_workers)
    call = runner.start_signalled(partial(pool.submit, int), await_task_and_raise)
    return (call.result is HandlerError) == runner.was_signalled


@expect_result(True, preemptions=0, signals=1)
def _wake_submitter_before_slow_thread_factory(runner: Runner) -> object:
    """`resize` starts a worker for the queued task, and the blocked submitter starts one for its own."""
    pool = runner.create_pool(
        1, queue=vp.ArrayBlockingQueue(1), growth=vp.Growth.THREADS_FIRST, rejection_policy=vp.BlockPolicy()
    )
    runner.submit_blocker(pool)
    pool.submit(int)
    runner.start(pool.submit, int)
    gate = runner.create_gate()
    pool.thread_factory = create_thread_factory(gate, gate)
    _start_with_ctrl_c(runner, partial(pool.resize, max_workers=3))
    return gate.call_count == pool.max_workers - 1


@expect_result((True, 0), preemptions=0, signals=1)
def _cancel_backlog_without_starting_worker(runner: Runner) -> object:
    """The pool is below its maximum with a queued task, because its factory declines further threads."""
    pool, targets = runner.create_pool(2), list[object]()
    runner.submit_blocker(pool)
    pool.thread_factory = targets.append
    queued = pool.submit(int)
    targets.clear()
    runner.start_signalled(partial(pool.shutdown, False, cancel_futures=True), raise_handler_error)
    return queued.cancelled() == pool.is_shutdown(), len(targets)


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_during_invalid_resize(runner: Runner) -> object:
    """The recovery from the `ValueError` wakes the worker, which must remain available."""
    pool = runner.create_pool(1, queue=vp.DelayQueue())
    runner.call(pool.submit_delayed, 10, int)
    runner.start_signalled(partial(pool.resize, core_workers=2), raise_handler_error)
    return runner.call(pool.submit, int).done()


@expect_result(0, preemptions=0, signals=1)
def _interrupt_failed_prestart_with_backlog(runner: Runner) -> object:
    """The task is accepted while the only worker slot is reserved."""

    def submit_and_fail() -> None:
        with engine.atomic():
            futures.append(pool.submit(int))
        fail_step()

    futures: list[vp.Future[int]] = []
    pool = runner.create_pool(1, thread_factory=create_thread_factory(submit_and_fail))
    _start_with_ctrl_c(runner, pool.prestart_core_worker)
    return sum(not future.done() for future in futures)
