"""Waits inside tasks, task groups and interrupts."""

from __future__ import annotations

from functools import partial

import verified_pool as vp

from ..custom_queue import StackQueue
from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result, is_settled


@expect_result(7)
def _retire_last_other_worker(runner: Runner) -> object:
    pool = runner.create_pool(2)
    blocker = runner.submit_blocker(pool)
    parent = runner.call(pool.submit, lambda: pool.submit(int, 7).result())
    runner.call(partial(pool.resize, max_workers=1))
    runner.race(blocker.open)
    return parent.done() and parent.result()


@expect_result(True)
def _free_capacity_by_helping(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy())
    gate = runner.create_gate()
    runner.call(pool.submit, lambda: gate() or child.result())
    child: vp.Future[object] = pool.submit(runner.create_gate())
    return isinstance(runner.race(partial(pool.submit, int), gate.open)[0], vp.Future)


@expect_result(1, variants=["head", "behind-head", "custom-queue"])
def _help_on_two_workers(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(2, queue=StackQueue(1, None) if variant == "custom-queue" else None)
    gate, task = runner.create_gate(), runner.create_gate()
    for _ in range(2):
        runner.call(pool.submit, lambda: gate() or child.result())
    if variant == "behind-head":
        pool.submit(int)
    child: vp.Future[object] = pool.submit(task)
    runner.race(gate.open)
    return task.call_count


@expect_result(vp.DeadlockError)
def _close_cycle_when_task_is_due(runner: Runner) -> object:
    view = runner.create_pool(2, base=vp.ScheduledThreadPoolExecutor).with_options(key=0)
    future = runner.call(view.submit, lambda: view.schedule(1, int).result())
    runner.race(delay=1)
    return capture_error(future.result, 0)


@expect_result(True)
def _submit_to_waiting_group(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    group = pool.create_task_group()

    def run_block() -> None:
        with group:
            gate()

    runner.call(pool.submit, run_block)
    runner.call(group.submit, runner.create_gate())
    runner.race(partial(group.submit, task), gate.open)
    return task.call_count == 1


@expect_result(True, preemptions=2)
def _submit_against_group_cancel(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    with pool.create_task_group() as group:
        result = runner.race(partial(group.submit, int), group.cancel)[0]
        is_correct = isinstance(result, type) or is_settled(result)
        group.cancel()
    return is_correct and not pool.queue


@expect_result(0, variants=["cancel", "failure", "timeout"])
def _cancel_group_with_backlog(runner: Runner, variant: str) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate(is_open=True)
    group = pool.with_options(key=0).create_task_group(1)

    def run_block() -> None:
        with group:
            group.submit((lambda: raise_error(gate())) if variant == "failure" else partial(vp.sleep, 5))
            group.submit(task)

    runner.start(run_block)
    if variant == "timeout":
        runner.race(delay=1)
    else:
        runner.race(gate.open if variant == "failure" else group.cancel)
    return task.call_count


@expect_result(0)
def _stop_bulk_call_with_backlog(runner: Runner) -> object:
    pool, task = runner.create_pool(1), runner.create_gate(is_open=True)
    runner.start(pool.invoke_all, [partial(vp.sleep, 5), task], 1)
    runner.race(delay=1)
    return task.call_count


@expect_result(1, preemptions=2)
def _interrupt_twice(runner: Runner) -> object:
    gate, handler = runner.create_gate(), runner.create_gate(is_open=True)

    def run_task() -> None:
        with vp.call_on_interrupt(handler):
            gate()

    future = runner.call(runner.create_pool(1).submit, run_task)
    runner.race(future.interrupt, future.interrupt)
    return handler.call_count


@expect_result(True, preemptions=2)
def _interrupt_as_block_exits(runner: Runner) -> object:
    gate, handler, after_block = (runner.create_gate() for _ in range(3))

    def run_task() -> None:
        with vp.call_on_interrupt(handler):
            gate()
        after_block()

    future = runner.call(runner.create_pool(1).submit, run_task)
    runner.race(future.interrupt, gate.open)
    return handler.call_count + after_block.call_count == 1


@expect_result(None)
def _unblock_group_task_by_handler(runner: Runner) -> object:
    gate, group = runner.create_gate(), runner.create_pool(1).create_task_group()

    def run_task() -> None:
        with vp.call_on_interrupt(gate.open):
            raise_error(gate())

    def run_block() -> None:
        with group:
            group.submit(run_task)

    call = runner.start(run_block)
    runner.race(group.cancel)
    return call.result


@expect_result(1)
def _release_key_while_helping(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    view, blocker = pool.with_options(key=0), runner.submit_blocker(pool)

    def run_block() -> None:
        with view.create_task_group() as group:
            group.submit(gate)
        vp.sleep(5)

    runner.call(pool.submit, run_block)
    view.submit(task)
    runner.call(blocker.open)
    runner.race(gate.open)
    return task.call_count
