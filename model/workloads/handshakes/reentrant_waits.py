"""Which calls count as inside a pool, and so raise instead of waiting for their own thread."""

from __future__ import annotations

import concurrent.futures as cf
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from .runner import Runner, expect_result
from .worker_callbacks import create_thread_factory

_TIMED_OUT = "submit more slowly, raise max_workers or the queue's capacity, or set another rejection_policy"
_REENTERED = "blocking a call that re-entered it for queue capacity could deadlock"
_ON_WORKER = "blocking one of its own workers for queue capacity could deadlock"


def _record_outcome(outcomes: list[object], function: Callable[..., object], *args: object) -> None:
    """Append the result of the call, or the last clause of its rejection's message."""
    try:
        outcome = function(*args)
    except vp.RejectedExecutionError as error:
        outcome = str(error).partition("; ")[2]
    engine.yield_point("the outcomes")
    outcomes.append(outcome)


@expect_result(True, preemptions=0, signals=1, variants=["stats", "unrelated"])
def _block_on_full_pool_in_handler(runner: Runner, variant: str) -> object:
    outcomes: list[object] = []
    pool = runner.create_full_pool(vp.BlockPolicy(1))
    call, expected = (pool.stats, _REENTERED) if variant == "stats" else (partial(vp.sleep, 0), _TIMED_OUT)
    runner.start_signalled(call, partial(_record_outcome, outcomes, pool.submit, int))
    runner.sleep(2)
    return outcomes == [expected] * runner.was_signalled or outcomes


@expect_result([_TIMED_OUT], preemptions=0, variants=["map", "inherited-map"])
def _block_on_full_pool_in_input(runner: Runner, variant: str) -> object:
    outcomes: list[object] = []
    pool = runner.create_full_pool(vp.BlockPolicy(1))
    map_inputs: Any = pool.map if variant == "map" else partial(cf.Executor.map, pool)
    map_inputs(int, iter(partial(_record_outcome, outcomes, pool.submit, int), None))
    return outcomes


@expect_result([False, _REENTERED, _REENTERED], preemptions=0)
def _block_on_full_pool_in_policy(runner: Runner) -> object:
    """A policy may wait only for its own task, and not from a callback of another call into the pool."""

    def offer_and_submit(task: vp.Future[int], _: object) -> None:
        offer_task = partial(_record_outcome, outcomes, pool.offer, task, 1)
        offer_task()
        pool.rejection_policy = vp.BlockPolicy(1)
        _record_outcome(outcomes, pool.submit, int)
        pool.thread_factory = create_thread_factory(offer_task)
        pool.resize(max_workers=2)
        pool.prestart_core_worker()

    outcomes: list[object] = []
    pool = runner.create_full_pool(vp.BlockPolicy(1))
    pool.rejection_policy = offer_and_submit
    runner.call(pool.submit, int)
    return outcomes


@expect_result([_REENTERED], preemptions=0)
def _block_on_full_pool_in_thread_factory(runner: Runner) -> object:
    outcomes: list[object] = []
    pool = runner.create_full_pool(vp.BlockPolicy(1))
    pool.thread_factory = create_thread_factory(partial(_record_outcome, outcomes, pool.submit, int))
    pool.resize(max_workers=2)
    runner.call(pool.with_options().submit, int)  # no frame of this call is a method of `pool`
    return outcomes


@expect_result([False, False, _ON_WORKER], preemptions=0)
def _wait_for_own_pool_in_task(runner: Runner) -> object:
    def call_own_pool() -> None:
        _record_outcome(outcomes, pool.await_termination, 0)
        _record_outcome(outcomes, pool.wait_until_idle, 0)
        _record_outcome(outcomes, pool.submit, int)

    outcomes: list[object] = []
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    runner.call(pool.submit, call_own_pool)
    return outcomes


@expect_result(0, preemptions=0)
def _wait_without_scanning_running_workers(runner: Runner) -> object:
    """The test for a wait on the pool's own worker takes constant time once the workers are running."""

    class CountingThread(threading.Thread):
        @property
        def ident(self) -> int | None:
            if engine.get_current_thread() is not None:  # otherwise a monitor reads it
                read_counter()
            return super().ident

    read_counter = runner.create_gate(is_open=True)
    pool = runner.create_pool(1, thread_factory=lambda target: CountingThread(target=target))
    runner.submit_blocker(pool)
    initial_read_count = read_counter.call_count
    pool.await_termination(1)
    return read_counter.call_count - initial_read_count
