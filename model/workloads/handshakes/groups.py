"""A task group's exit and cancellation, and `call_on_interrupt` blocks."""

from __future__ import annotations

from functools import partial

import verified_pool as vp

from ..base import get_thread_index
from ..edge_cases import capture_error, raise_error
from .runner import BLOCKED, Runner, expect_result


@expect_result(True)
def _submit_against_group_exit(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    runner.submit_blocker(pool)
    group = pool.create_task_group()

    def run_block() -> None:
        with group:
            gate()

    block = runner.start(run_block)
    is_accepted = isinstance(runner.race(partial(group.submit, int), gate.open)[0], vp.Future)
    return is_accepted == (block.result is BLOCKED)


@expect_result((None, True))
def _cancel_group_against_submit_to_full_pool(runner: Runner) -> object:
    group = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1)).create_task_group()
    gate = runner.create_gate()

    def run_block() -> None:
        with group:
            gate()
            group.submit(int)

    block = runner.start(run_block)
    runner.call(group.submit, vp.sleep, 5)
    queued = runner.call(group.submit, int)
    runner.race(gate.open, group.cancel)
    return block.result, queued.cancelled()


@expect_result(True)
def _submit_to_group_on_worker_of_full_pool(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())

    def run_block() -> bool:
        with pool.create_task_group() as group:
            return bool(group.submit(get_thread_index).result(0) == get_thread_index())

    owner = runner.call(pool.submit, run_block)
    return owner.done() and capture_error(owner.result)


@expect_result(None)
def _enter_handler_block_against_shutdown_now(runner: Runner) -> object:
    pool, start_gate, gate = runner.create_pool(1), runner.create_gate(), runner.create_gate()
    group = pool.create_task_group()

    def run_task() -> None:
        start_gate()
        with vp.call_on_interrupt(gate.open):
            raise_error(gate())

    def run_block() -> None:
        with group:
            group.submit(run_task)

    block = runner.start(run_block)
    runner.call(group.cancel)
    runner.race(start_gate.open, pool.shutdown_now)
    return block.result


@expect_result((0, 1, False))
def _interrupt_while_handler_runs(runner: Runner) -> object:
    pool, gate, handler = runner.create_pool(1), runner.create_gate(), runner.create_gate()

    def run_task() -> None:
        with vp.call_on_interrupt(handler):
            gate()

    future = runner.call(pool.submit, run_task)
    runner.start(pool.submit(int).interrupt)
    unrelated_call_count = handler.call_count
    runner.start(future.interrupt)
    runner.call(gate.open)
    runner.start(future.interrupt)
    return unrelated_call_count, handler.call_count, future.done()
