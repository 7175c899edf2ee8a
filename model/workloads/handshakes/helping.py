"""When a waiting worker runs a queued task, which task it runs, and which other waiters it wakes."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.scenario_types import allow_preemption
from ..base import get_thread_index
from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result


def _wait_for_child(pool: Any, task: Callable[[], object]) -> object:
    return pool.submit(task).result()


def _run_in_group(pool: Any, *tasks: Callable[[], object]) -> list[object]:
    with pool.create_task_group() as group:
        futures = [group.submit(task) for task in tasks]
    return [future.result() for future in futures]


def _refill_group_as_block_ends(runner: Runner, pool: Any, group: vp.TaskGroup) -> vp.Future[None]:
    """Have a task of `pool` leave the block while the group's only task is cancelled and another is added."""
    gate = runner.create_gate()

    def run_block() -> None:
        with group:
            gate()

    owner: vp.Future[None] = runner.call(pool.submit, run_block)
    queued, cancelled = runner.call(group.submit, int), runner.create_gate()

    # Only the worker is preempted, and only until the refill, which keeps the search small.
    def refill_group() -> None:
        cancelled()
        with engine.atomic():
            allow_preemption(False)
            group.submit(int)

    def empty_group() -> None:
        with engine.atomic():
            queued.cancel()
            cancelled.open()

    runner.start(refill_group)
    gate.open()
    runner.race(empty_group)
    return owner


# A pool that is not starved


@expect_result(True)
def _help_beside_satisfied_wait(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    runner.call(pool.submit, runner.call(pool.submit, gate).result)
    parent = pool.submit(lambda: _wait_for_child(pool, get_thread_index) != get_thread_index())
    runner.call(gate.open)
    return parent.done() and parent.result()


@expect_result((0, True))
def _help_beside_wait_for_other_pool(runner: Runner) -> object:
    pool, task = runner.create_pool(2), runner.create_gate()
    block_gate, other_gate = runner.create_gate(), runner.create_gate()
    group = runner.create_pool(1).create_task_group()

    def run_block() -> None:
        with group:
            group.submit(other_gate)
            group.submit(vp.sleep, 1)
            block_gate()

    owner = runner.call(pool.submit, run_block)
    runner.call(pool.submit, partial(_wait_for_child, pool, task))
    runner.race(block_gate.open, other_gate.open)
    call_count = task.call_count
    runner.sleep(2)
    return call_count, owner.done() and owner.exception() is None


@expect_result(False, preemptions=0)
def _help_beside_wait_for_any_of_other_pool(runner: Runner) -> object:
    pool = runner.create_pool(2)
    runner.call(pool.submit, runner.create_pool(1).invoke_any, [runner.create_gate()])
    return runner.call(pool.submit, _wait_for_child, pool, int).done()


@expect_result(True, preemptions=2)
def _help_beside_refilled_group_of_other_pool(runner: Runner) -> object:
    pool, other_pool, gate = runner.create_pool(2), runner.create_pool(1), runner.create_gate()
    runner.submit_blocker(other_pool)
    parent = runner.call(pool.submit, lambda: gate() or _wait_for_child(pool, int))
    owner = _refill_group_as_block_ends(runner, pool, other_pool.create_task_group())
    runner.call(gate.open)
    return parent.done() == owner.done()  # the child has to wait for the owner's worker


@expect_result((1, 0))
def _help_group_behind_due_timer(runner: Runner) -> object:
    pool = runner.create_pool(2, base=vp.ScheduledThreadPoolExecutor)
    gate, task, timer = (runner.create_gate() for _ in range(3))
    runner.submit_blocker(pool)
    runner.call(pool.submit, lambda: gate() or _run_in_group(pool, task))
    pool.submit(timer)
    runner.call(gate.open)
    return task.call_count, timer.call_count


@expect_result([(False, False), (False, False), (True, False)])
def _wait_for_timer_until_starved(runner: Runner) -> object:
    pool, gate = runner.create_pool(2, base=vp.ScheduledThreadPoolExecutor), runner.create_gate()
    other = runner.call(pool.submit, lambda: gate() or pool.schedule(10, int).result())
    parent = runner.call(pool.submit, lambda: [pool.schedule(1, int).result() for _ in range(2)])
    done_states = []
    for step in (partial(runner.sleep, 3), partial(runner.call, gate.open), partial(runner.sleep, 2)):
        step()
        done_states.append((parent.done(), other.done()))
    return done_states


@expect_result(1)
def _wait_for_group_in_initializer(runner: Runner) -> object:
    worker_numbers, task = count(), runner.create_gate(is_open=True)
    pool: Any = runner.create_pool(2, initializer=lambda: next(worker_numbers) and _run_in_group(pool, task))
    blocker = runner.submit_blocker(pool)
    runner.call(pool.prestart_core_worker)
    runner.call(blocker.open)
    return task.call_count


@expect_result((True, 2), variants=["starts", "context-fails"])
def _add_worker_before_helping(runner: Runner, variant: str) -> object:
    attempts: list[None] = []

    def create_context() -> AbstractContextManager[None]:
        attempts.append(None)
        if variant == "context-fails" and len(attempts) > 1:
            raise_error()
        return nullcontext()

    pool = runner.create_pool(
        2, core_workers=1, queue=vp.ArrayBlockingQueue(1), worker_context=create_context
    )
    parent = runner.call(pool.submit, lambda: _wait_for_child(pool, get_thread_index) == get_thread_index())
    return parent.done() and parent.result() == (variant == "context-fails"), len(attempts)


# A starved pool


@expect_result(2)
def _help_two_parents_concurrently(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    for _ in range(2):
        runner.call(pool.submit, lambda: gate() or _wait_for_child(pool, task))
    runner.race(gate.open)
    return task.call_count


@expect_result(2, variants=["map", "group"])
def _share_children_with_parked_waiter(runner: Runner, variant: str) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate()

    def wait_for_children() -> object:
        gate()
        return list(pool.map(task, range(2))) if variant == "map" else _run_in_group(pool, task, task)

    start_gate = runner.create_gate()
    parent = runner.call(pool.submit, lambda: start_gate() or _wait_for_child(pool, wait_for_children))
    runner.call(pool.submit, parent.result)
    pool.submit(runner.create_gate())  # no waiter may run it, or keep polling because of it
    runner.call(start_gate.open)
    runner.race(gate.open)
    return task.call_count


@expect_result(7)
def _help_after_earlier_waiter_retires(runner: Runner) -> object:
    pool = runner.create_pool(1, core_workers=0, keep_alive=1, growth=vp.Growth.THREADS_FIRST)
    runner.call(pool.submit, _wait_for_child, pool, int)
    runner.sleep(2)
    parent = runner.call(pool.submit, _wait_for_child, pool, partial(int, 7))
    return parent.done() and parent.result()


@expect_result(1)
def _help_in_uninterruptible_wait(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(1), runner.create_gate(), runner.create_gate()

    def clean_up() -> None:
        gate()
        view = pool.with_options()
        view.submit(task)
        view.shutdown()  # an interrupt does not end this wait

    runner.call(runner.call(pool.submit, clean_up).interrupt)
    runner.call(gate.open)
    return task.call_count


@expect_result([7, 7, 7])
def _read_done_futures_in_interrupted_task(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    futures = [runner.call(pool.submit, int, 7)]
    reader = runner.call(pool.submit, lambda: gate() or [future.result() for future in futures])
    futures += [pool.submit(int, 7), pool.submit(int)]
    futures[1].run()
    futures[2].set_result(7)
    runner.call(reader.interrupt)
    runner.call(gate.open)
    return capture_error(reader.result, 0)


@expect_result(True)
def _block_helped_tasks_on_each_others_pool(runner: Runner) -> object:
    pools = [
        runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy(1))
        for _ in range(2)
    ]
    gate = runner.create_gate()

    def submit_to_pool(pool: Any) -> object:
        gate()
        # Each attempt wakes that pool's waiters. If it woke the helped task too, neither would stay parked.
        return capture_error(pool.with_options(key=0).submit, int)

    parents = []
    for pool, other_pool in (pools, pools[::-1]):
        parents.append(runner.call(pool.submit, _wait_for_child, pool, partial(submit_to_pool, other_pool)))
        pool.submit(runner.create_gate())
    runner.call(gate.open)
    runner.sleep(2)
    return all(parent.done() for parent in parents)


@expect_result(1)
def _help_beside_interrupted_helped_task(runner: Runner) -> object:
    pool = runner.create_pool(2)
    gate, first, second, task = (runner.create_gate() for _ in range(4))
    runner.call(pool.submit, lambda: gate() or helped_task.result())
    runner.call(pool.submit, lambda: _wait_for_child(pool, second) or _wait_for_child(pool, task))
    helped_task: vp.Future[object] = pool.submit(first)
    runner.call(gate.open)
    runner.call(helped_task.interrupt)
    runner.call(second.open)
    return task.call_count


@expect_result(2)
def _help_tasks_queued_out_of_order(runner: Runner) -> object:
    pool, task = runner.create_pool(1), runner.create_gate(is_open=True)

    def run_parent() -> None:
        view, key_holder = pool.with_options(), pool.with_options(key=0).submit(int)
        view.with_options(key=0).submit(task)
        view.submit(task)
        key_holder.cancel()  # the view's first task enters the queue behind its second
        view.shutdown()

    runner.call(pool.submit, run_parent)
    return task.call_count


@expect_result(1)
def _starve_as_inner_wait_ends(runner: Runner) -> object:
    pool = runner.create_pool(2)
    gate, after_wait, task = (runner.create_gate() for _ in range(3))
    awaited = runner.call(pool.submit, gate)
    runner.call(pool.submit, partial(_run_in_group, pool, lambda: awaited.result() or after_wait()))
    pool.submit(_wait_for_child, pool, task)
    runner.race(gate.open)
    return task.call_count


@expect_result(1)
def _starve_again_by_helping(runner: Runner) -> object:
    pool = runner.create_pool(2)
    view = pool.with_options(key=0)
    start_gate, parent_gate, task = (runner.create_gate() for _ in range(3))

    def hold_key() -> object:
        start_gate()
        _wait_for_child(pool, partial(vp.sleep, 1))  # the pool is starved, and the other waiter finds no task
        # It is queued ahead of the key's next task, so this worker takes it.
        return pool.submit(lambda: parent_gate() or _wait_for_child(pool, runner.create_gate()))

    key_holder = runner.call(view.submit, hold_key)
    runner.call(pool.submit, partial(_wait_for_child, view, task))
    runner.call(start_gate.open)
    runner.sleep(2)
    runner.race(parent_gate.open, key_holder.result().interrupt)
    return task.call_count


@expect_result(True)
def _wait_for_parent_of_alternatives(runner: Runner) -> object:
    pool = runner.create_pool(2)
    start_gate, first, second = (runner.create_gate() for _ in range(3))
    parent = runner.call(pool.submit, lambda: start_gate() or pool.invoke_any([first, second]))
    waiter = runner.call(pool.submit, parent.result)
    runner.call(start_gate.open)
    runner.call(first.open)
    return waiter.done()


@expect_result(None, preemptions=2)
def _help_refilled_group(runner: Runner) -> object:
    pool = runner.create_pool(1)
    return capture_error(_refill_group_as_block_ends(runner, pool, pool.create_task_group()).result, 0)


class _FirstInSetFuture(vp.Future[None]):
    def __hash__(self) -> int:
        return 0


@expect_result((True, False), variants=["queued", "cancelled"])
def _wait_for_child_and_future_of_no_pool(runner: Runner, variant: str) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    futures = [_FirstInSetFuture()]
    parent = runner.call(pool.submit, lambda: gate() or cf.wait(futures))
    futures.append(pool.submit(int))
    runner.race(gate.open, *[futures[1].cancel] * (variant == "cancelled"))
    done_states = futures[1].done(), parent.done()
    runner.call(futures[0].cancel)
    return done_states
