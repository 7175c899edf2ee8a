"""Misuse of what a task can call about itself, and the lifetime of a `call_on_interrupt` block."""

from __future__ import annotations

from functools import partial

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import Payload, Runner, expect_result


@expect_result([(RuntimeError, "has not entered one"), (RuntimeError, "is not a worker")], preemptions=0)
def _get_resource_without_worker_context(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())
    on_worker = runner.call(pool.submit, vp.get_worker_resource)
    runner.submit_blocker(pool)
    errors = on_worker.exception(0), pool.submit(vp.get_worker_resource).exception(0)
    return [(type(error), str(error).rpartition("' ")[2]) for error in errors]


@expect_result(RuntimeError, preemptions=0)
def _enter_handler_block_twice(runner: Runner) -> object:
    def run_task() -> object:
        with (block := vp.call_on_interrupt(int)):
            return capture_error(block.__enter__)

    return runner.call(runner.create_pool(1).submit, run_task).result(0)


@expect_result((0, 0), preemptions=0)
def _release_handler_and_task_after_block(runner: Runner) -> object:
    kept_block = vp.call_on_interrupt(int)

    def run_task() -> Payload:
        with kept_block, vp.call_on_interrupt(partial(id, Payload())):
            return Payload()

    runner.call(runner.create_pool(1).submit, run_task)
    return runner.count_retained(), runner.count_retained(Payload, kept_block)


@expect_result(True, preemptions=0)
def _interrupt_handler_block_of_initializer(runner: Runner) -> object:
    def initialize() -> None:
        with vp.call_on_interrupt(gate.open):
            gate()

    pool, gate = runner.create_pool(1, initializer=initialize), runner.create_gate()
    runner.call(pool.prestart_core_worker)
    runner.call(pool.shutdown_now)
    return pool.is_terminated()
