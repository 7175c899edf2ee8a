"""Several observers of one future, and a rejected task that two threads act on."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error, raise_error
from .runner import Gate, Runner, expect_result


def _queue_task(runner: Runner) -> tuple[Gate, vp.Future[int]]:
    pool = runner.create_pool(1)
    return runner.submit_blocker(pool), pool.submit(int)


def _reject_task(runner: Runner) -> tuple[Any, vp.Future[int]]:
    """Return a busy pool with capacity for two tasks, and a task that its policy has taken over."""
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=_take_over)
    runner.submit_blocker(pool)
    queued, rejected = pool.submit(int), pool.submit(int)
    queued.cancel()
    pool.queue.capacity = 2
    return pool, rejected


def _take_over(task: vp.Future[Any], _: object) -> None:
    task.take_over()


def _append_result(results: list[Any], result: object) -> None:
    engine.yield_point("append a result")  # or the search would merge runs that differ only in `results`
    results.append(result)


def _poll_as_completed(future: vp.Future[Any]) -> object:
    # Virtual time does not pass during the call, so only a negative timeout has expired.
    return capture_error(lambda: len(list(cf.as_completed([future], -1))))


def _create_state_reader(future: vp.Future[int]) -> Callable[[], object]:
    """Return a standard wait that reads the state of `future`, and returns without installing a waiter."""
    finished = vp.Future[int]()
    finished.set_result(0)
    return partial(cf.wait, [future, finished], 0, cf.FIRST_COMPLETED)


@expect_result(False, preemptions=3)
def _see_running_against_cancel(runner: Runner) -> object:
    blocker, future = _queue_task(runner)
    is_cancelled, was_running, _ = runner.race(future.cancel, future.running, blocker.open)
    return is_cancelled and was_running


@expect_result([True], variants=["finish", "finish-awaited", "cancel"])
def _add_callback_as_task_ends(runner: Runner, variant: str) -> object:
    (blocker, future), results = _queue_task(runner), list[bool]()
    if variant == "finish-awaited":
        runner.start(future.result)
    add_callback = partial(future.add_done_callback, lambda _: _append_result(results, future.done()))
    runner.race(add_callback, future.cancel if variant == "cancel" else blocker.open)
    return results


@expect_result(0)
def _wait_beside_blocking_callback(runner: Runner) -> object:
    blocker, future = _queue_task(runner)
    future.add_done_callback(runner.create_gate())
    return runner.race(future.result, blocker.open)[0]


@expect_result([1, 1])
def _begin_two_standard_waits(runner: Runner) -> object:
    (blocker, future), counts = _queue_task(runner), list[int]()
    runner.race(*[lambda: _append_result(counts, len(cf.wait([future]).done))] * 2)
    runner.call(blocker.open)
    return counts


@expect_result((1, 1), preemptions=2, variants=["finish", "cancel"])
def _repeat_standard_wait(runner: Runner, variant: str) -> object:
    blocker, future = _queue_task(runner)
    end_task = blocker.open if variant == "finish" else future.cancel
    done_count = runner.race(lambda: len(cf.wait([future]).done), end_task)[0]
    return done_count, len(cf.wait([future], 0).done)


@expect_result(1, variants=["starting", "running"])
def _poll_as_completed_after_standard_wait(runner: Runner, variant: str) -> object:
    pool, task = runner.create_pool(1), runner.create_gate()
    blocker, future = runner.submit_blocker(pool), pool.submit(task)
    if variant == "running":
        runner.call(blocker.open)
    runner.race(partial(cf.wait, [future], 0), blocker.open)
    runner.call(task.open)
    return _poll_as_completed(future)


@expect_result(1, preemptions=2)
def _poll_as_completed_during_standard_wait(runner: Runner) -> object:
    future = _queue_task(runner)[1]

    def poll_if_done() -> object:
        with engine.atomic():
            return _poll_as_completed(future) if future.done() else 1

    return runner.race(poll_if_done, _create_state_reader(future), future.cancel)[0]


@expect_result(1, preemptions=3)
def _poll_as_completed_after_cancel(runner: Runner) -> object:
    future = _queue_task(runner)[1]
    runner.race(_create_state_reader(future), future.cancel)
    return _poll_as_completed(future)


@expect_result([1, True], preemptions=2)
def _begin_as_completed_against_cancel(runner: Runner) -> object:
    _, future = _queue_task(runner)
    return runner.race(lambda: len(list(cf.as_completed([future]))), future.cancel)


@expect_result(2)
def _yield_each_future_once(runner: Runner) -> object:
    blocker, future = _queue_task(runner)
    other, yielded = vp.Future[int](), list[object]()
    runner.race(lambda: yielded.extend(cf.as_completed([future, other])), blocker.open)
    runner.call(other.set_result, 0)
    return len(yielded)


@expect_result(2)
def _complete_as_another_is_yielded(runner: Runner) -> object:
    futures = [vp.Future[int](), vp.Future[int]()]
    call = runner.start(lambda: len(list(cf.as_completed(futures))))
    runner.race(*[partial(future.set_result, 0) for future in futures])
    return call.result


@expect_result((bool, 0))
def _offer_against_cancel(runner: Runner) -> object:
    pool, task = _reject_task(runner)
    is_accepted = runner.race(partial(pool.offer, task), task.cancel)[0]
    return type(is_accepted), len(pool.queue)


@expect_result({True, ValueError})
def _offer_twice(runner: Runner) -> object:
    pool, task = _reject_task(runner)
    return set(runner.race(*[partial(pool.offer, task)] * 2))


@expect_result(ValueError, preemptions=0)
def _offer_running_task(runner: Runner) -> object:
    pool = runner.create_pool(1)
    future = runner.call(pool.submit, runner.create_gate())
    runner.start(future.result)
    return capture_error(pool.offer, future)


@expect_result(7)
def _offer_awaited_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=_take_over)
    gate = runner.create_gate()
    parent = runner.call(pool.submit, lambda: gate() or child.result())
    queued = pool.submit(int)
    child: vp.Future[int] = pool.submit(int, 7)
    queued.cancel()
    runner.race(partial(pool.offer, child), gate.open)
    return parent.done() and parent.result()


@expect_result(0, preemptions=0)
def _free_queue_slot_before_running(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    runner.race(pool.submit(runner.create_gate()).run)
    return len(pool.queue)


@expect_result(0, preemptions=0)
def _free_queue_slot_by_set_running(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    runner.race(pool.submit(int).set_running_or_notify_cancel)
    return len(pool.queue)


@expect_result([0], preemptions=0)
def _empty_queue_before_shutdown_callbacks(runner: Runner) -> object:
    pool, lengths = runner.create_pool(1), []
    runner.submit_blocker(pool)
    pool.submit(int).add_done_callback(lambda _: lengths.append(len(pool.queue)))
    pool.submit(int)
    runner.race(pool.shutdown_now)
    return lengths


@expect_result(InjectedError)
def _read_own_outcome_as_callback_is_added(runner: Runner) -> object:
    """The failing task's worker cancels the group, so it runs the callback before it publishes the error."""
    group, gate, results = runner.create_pool(1).create_task_group(), runner.create_gate(), list[object]()
    futures: list[vp.Future[object]] = []

    def read_outcome(_: object) -> None:
        _append_result(results, capture_error(futures[0].result))

    def run_block() -> None:
        with group:
            futures.append(group.submit(lambda: raise_error(gate())))
            group.submit(int).add_done_callback(read_outcome)

    runner.start(run_block)
    runner.race(partial(futures[0].add_done_callback, id), gate.open)
    return results[0]
