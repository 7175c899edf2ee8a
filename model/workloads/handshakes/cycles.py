"""Waits that form a cycle and must raise `DeadlockError`, and waits that only resemble one."""

from __future__ import annotations

import concurrent.futures as cf
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import BLOCKED, Runner, expect_result


def _get_outcome(future: vp.Future[Any]) -> object:
    """Return the result, the type of the exception, or `BLOCKED`."""
    return capture_error(future.result) if future.done() else BLOCKED


@expect_result(True)
def _close_cycle_while_helping(runner: Runner) -> object:
    pool, start_gate, gate = runner.create_pool(2), runner.create_gate(), runner.create_gate()

    def run_block() -> None:
        with pool.create_task_group() as group:
            group.submit(lambda: start_gate() or owner.result())
            group.submit(gate)

    owner: vp.Future[None] = runner.call(pool.submit, run_block)
    runner.call(start_gate.open)
    runner.call(gate.open)
    return owner.done()


@expect_result([vp.TaskInterruptedError])
def _wait_for_interrupted_parent_that_is_helping(runner: Runner) -> object:
    pool = runner.create_pool(2)
    start_gate, own_child, sibling = (runner.create_gate() for _ in range(3))
    results: list[object] = []

    def wait_for_parent() -> None:
        start_gate()
        pool.submit(own_child).result()  # starves the pool, so that the parent runs `sibling`
        results.append(capture_error(parent.result))

    tasks = [wait_for_parent, sibling]
    parent: vp.Future[object] = runner.call(pool.submit, lambda: list(pool.map(lambda task: task(), tasks)))
    for step in (start_gate.open, parent.interrupt, own_child.open, sibling.open):
        runner.call(step)
    return results


@expect_result(True)
def _close_cycle_after_run_timeout(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    keyed_view = pool.with_options(key=0)

    def clean_up() -> None:
        gate()
        with vp.defer_interrupt(), suppress(vp.DeadlockError):
            keyed_view.submit(int).result()

    def run_block() -> None:
        with pool.with_options(run_timeout=1).create_task_group() as group:
            group.submit(clean_up)

    owner = runner.call(keyed_view.submit, run_block)
    runner.sleep(2)
    runner.call(gate.open)
    return owner.done()


@expect_result((vp.TaskTimeoutError, [7]))
def _wait_for_any_as_run_timeout_expires(runner: Runner) -> object:
    pool = runner.create_pool(2)
    keyed_view = pool.with_options(key=0)
    results: list[object] = []

    def clean_up() -> None:
        with suppress(vp.Interrupted):
            vp.sleep(5)
        with vp.defer_interrupt():
            results.append(capture_error(keyed_view.submit(int, 7).result))

    parent = runner.call(keyed_view.submit, pool.with_options(run_timeout=1).invoke_any, [clean_up])
    runner.sleep(2)
    return _get_outcome(parent), results


@expect_result(7)
def _close_cycle_against_interrupt(runner: Runner) -> object:
    pool, start_gate, gate = runner.create_pool(2), runner.create_gate(), runner.create_gate()

    def wait_for_first() -> object:
        with suppress(vp.Interrupted, vp.DeadlockError):
            first.result()
        gate()
        with vp.defer_interrupt():
            return pool.submit(int, 7).result()

    first: vp.Future[object] = runner.call(pool.submit, lambda: start_gate() or capture_error(second.result))
    second: vp.Future[object] = runner.call(pool.submit, wait_for_first)
    runner.race(start_gate.open, second.interrupt)
    runner.call(gate.open)
    return _get_outcome(second)


@expect_result(7)
def _close_cycle_against_dependent_wait(runner: Runner) -> object:
    pool, gate, after_error = runner.create_pool(3), runner.create_gate(), runner.create_gate()

    def wait_for_member(index: int) -> object:
        with suppress(vp.DeadlockError):
            return members[index].result()
        after_error()
        return pool.submit(int, 7).result()  # it needs help, because the other workers are waiting

    members: list[vp.Future[object]] = [runner.call(pool.submit, lambda: gate() or wait_for_member(1))]
    members.append(runner.call(pool.submit, partial(wait_for_member, 0)))
    dependent = runner.call(pool.submit, lambda: gate() or members[1].result())
    runner.race(gate.open)
    runner.call(after_error.open)
    return _get_outcome(dependent)


@expect_result((7, 0), variants=["finishes", "waits"])
def _wait_for_any_with_one_blocked_task(runner: Runner, variant: str) -> object:
    pool, start_gate, gate = runner.create_pool(4), runner.create_gate(), runner.create_gate()
    on_deadlock = runner.create_gate(is_open=True)

    def wait_for_parent() -> None:
        start_gate()
        try:
            parent.result()
        except vp.DeadlockError:
            on_deadlock()
            raise

    def return_result() -> object:
        return gate() or 7

    alternative = runner.call(pool.submit, return_result).result if variant == "waits" else return_result
    tasks = [wait_for_parent, alternative]
    executor = pool if variant == "waits" else pool.with_options(key=0)  # a permit takes another branch
    parent: vp.Future[object] = runner.call(executor.submit, pool.invoke_any, tasks)
    if variant == "waits":
        runner.call(start_gate.open)
        runner.call(gate.open)
    else:
        runner.race(start_gate.open, gate.open)
    return _get_outcome(parent), on_deadlock.call_count


@expect_result(7)
def _wait_for_any_as_last_task_ends(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    runner.call(pool.prestart_core_workers)
    parent = runner.call(pool.submit, lambda: gate() or pool.invoke_any([partial(int, 7)]))
    runner.race(gate.open)
    return _get_outcome(parent)


@expect_result(7)
def _wait_for_permit_of_running_holder(runner: Runner) -> object:
    view = runner.create_pool(2).with_options(limiter=vp.Limiter(max_concurrency=2))
    blocker = runner.submit_blocker(view)
    parent = runner.call(view.submit, lambda: view.submit(int, 7).result())
    runner.call(blocker.open)
    return _get_outcome(parent)


@expect_result(None)
def _leave_group_as_blocked_task_is_cancelled(runner: Runner) -> object:
    view = runner.create_pool(1).with_options(key=0)
    futures: list[vp.Future[int]] = []

    def run_block() -> None:
        with view.create_task_group() as group:
            futures.append(group.submit(int))
            capture_error(futures[0].result, 5)

    owner = runner.call(view.submit, run_block)
    runner.race(futures[0].cancel)
    return _get_outcome(owner)


@expect_result(2)
def _depend_on_cycle_and_on_limiter_that_is_released(runner: Runner) -> object:
    pool, gate = runner.create_pool(3), runner.create_gate()
    keyed_view, view = pool.with_options(key=0), pool.with_options(limiter=vp.Limiter(max_concurrency=2))
    holder, awaited = runner.submit_blocker(view), list[vp.Future[Any]]()
    member = runner.call(keyed_view.submit, lambda: gate() or awaited[0].result())
    dependent = runner.call(view.submit, lambda: gate() or len(cf.wait([member, awaited[1]]).done))
    awaited += [runner.call(executor.submit, int) for executor in (keyed_view, view)]
    runner.race(gate.open)
    runner.call(holder.open)
    return _get_outcome(dependent)
