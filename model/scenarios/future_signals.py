"""A signal inside a call on a future that other threads, callbacks or later waits observe."""

from __future__ import annotations

import concurrent.futures as cf
from functools import partial
from typing import Any

import verified_pool as vp

from .. import engine
from ..engine import Bounds
from ..harness.scenario_types import Script
from ..workloads.signal_handlers import call_with_ctrl_c


def _create_pending_task(pool_class: type[vp.ThreadPoolExecutor]) -> vp.Future[int]:
    """Return a task whose result will be 7, and which no worker can run."""
    pool = pool_class(1, rejection_policy=lambda task, _: task.take_over())
    pool.shutdown()
    return pool.submit(int, 7)


def _interrupt_run(pool_class: type[vp.ThreadPoolExecutor]) -> None:
    """After Ctrl-C in `Future.run`, the task has one outcome, which its waiter and its callback both see."""
    outcomes: set[object] = set()

    def record_outcome(timeout: float | None) -> None:
        with engine.atomic():
            try:
                outcome: object = future.result(timeout)
            except (Exception, engine.InjectedInterrupt) as error:
                outcome = type(error)
            engine.yield_point("record an outcome")
            outcomes.add(outcome)

    with engine.atomic():
        future = _create_pending_task(pool_class)
        future.add_done_callback(lambda _: record_outcome(0))
        waiter = engine.spawn("waiter", partial(record_outcome, None))
    call_with_ctrl_c(future.run)
    with engine.atomic():
        future.run()  # does nothing unless the Ctrl-C left the task pending
        engine.join(waiter)
        record_outcome(0)
        assert outcomes in ({7}, {engine.InjectedInterrupt}), outcomes


def _interrupt_standard_wait(pool_class: type[vp.ThreadPoolExecutor]) -> None:
    """After Ctrl-C in `concurrent.futures.wait` for a running task, a later wait sees it finish."""
    with engine.atomic():
        pool = pool_class(1)
        future = pool.submit(engine.sleep, 1)
        engine.wait_for_quiescence()
    call_with_ctrl_c(partial(cf.wait, [future], 0))
    with engine.atomic():
        assert not cf.wait([future], 0).done
        pool.shutdown()
        assert cf.wait([future], 0).done == {future}


def _wait_inside_cancel(pool_class: type[vp.ThreadPoolExecutor]) -> None:
    """A signal handler can begin a standard wait for a future, or end one, inside that future's `cancel`."""

    def handle_signal() -> None:
        assert bool(cf.wait([future], 0).done) == future.done()
        iterator.close()

    with engine.atomic():
        future, finished = _create_pending_task(pool_class), vp.Future[int]()
        finished.set_result(0)
        iterator: Any = cf.as_completed([finished, future])
        next(iterator)
    with engine.interruptible(handle_signal):
        assert future.cancel()
    iterator.close()


SCENARIOS = [
    Script("future-signal/cancel", _wait_inside_cancel, "waiters_wake", bounds=Bounds(0, signals=1)),
    Script("future-signal/run", _interrupt_run, "ends_once", bounds=Bounds(1, signals=1)),
    Script(
        "future-signal/standard-wait", _interrupt_standard_wait, "waiters_wake", bounds=Bounds(0, signals=1)
    ),
]
