"""The standard library's waits and waiters, and waits that end at the first outcome or at a timeout."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from typing import Any

import verified_pool as vp

from ..edge_cases import capture_error, raise_error
from .runner import Payload, Runner, expect_result

_WAITS: dict[str, Callable[[list[vp.Future[Any]]], object]] = {
    "first-completed": lambda futures: cf.wait(futures, None, cf.FIRST_COMPLETED),
    "first-exception": lambda futures: cf.wait(futures, None, cf.FIRST_EXCEPTION),
}


def _wait_for_dependent_task(
    runner: Runner, wait_name: str, end_other_task: Callable[[], object]
) -> list[object]:
    """Have a task wait for a second one, which awaits it, or for a third. Return the first two's errors."""
    pool, start_gate, other_gate = runner.create_pool(3), runner.create_gate(), runner.create_gate()
    parent = runner.call(pool.submit, lambda: start_gate() or _WAITS[wait_name]([dependent, other]))
    dependent: vp.Future[object] = runner.call(pool.submit, parent.exception)
    other: vp.Future[object] = runner.call(pool.submit, lambda: other_gate() or end_other_task())
    runner.call(start_gate.open)
    runner.race(other_gate.open)
    return [type(future.exception()) for future in (parent, dependent) if future.done()]


@expect_result([type(None)] * 2, preemptions=0, variants=_WAITS)
def _end_standard_wait_beside_cycle(runner: Runner, variant: str) -> object:
    return _wait_for_dependent_task(runner, variant, raise_error)


@expect_result({vp.DeadlockError, type(None)})
def _close_cycle_in_first_exception_wait(runner: Runner) -> object:
    return set(_wait_for_dependent_task(runner, "first-exception", int))


@expect_result(True, preemptions=0)
def _help_in_first_completed_wait(runner: Runner) -> object:
    pool = runner.create_pool(1)
    return runner.call(pool.submit, lambda: _WAITS["first-completed"]([pool.submit(int)])).done()


@expect_result(1, preemptions=0)
def _finish_within_standard_wait_timeout(runner: Runner) -> object:
    return len(cf.wait([runner.create_pool(1).submit(vp.sleep, 1)], 2).done)


@expect_result(cf.TimeoutError, preemptions=0)
def _time_out_in_starved_pool(runner: Runner) -> object:
    pool = runner.create_pool(1)
    parent = runner.call(pool.submit, lambda: capture_error(pool.submit(int).result, 1))
    runner.sleep(2)
    return parent.done() and parent.result()


@expect_result((["result", "exception"], True), preemptions=0)
def _install_waiters_directly(runner: Runner) -> object:
    """Libraries append their own waiter, or a standard one, to `_waiters` without reading `_state`."""
    pool, calls = runner.create_pool(1), list[str]()
    blocker, futures = runner.submit_blocker(pool), [pool.submit(int), pool.submit(raise_error)]

    class Waiter:
        def add_result(self, _: object) -> None:
            calls.append("result")

        def add_exception(self, _: object) -> None:
            calls.append("exception")

    standard_waiter = cf._base._AllCompletedWaiter(len(futures), stop_on_exception=False)
    for future in futures:
        future._waiters.append(Waiter())
        future._waiters.append(standard_waiter)
    runner.call(blocker.open)
    return calls, standard_waiter.event.is_set()


@expect_result((True, 0), preemptions=0)
def _finish_standard_future_during_registration(runner: Runner) -> object:
    """As a signal handler may, once `as_completed` has appended its waiter to that future only."""

    class FirstFuture(cf.Future[Payload]):
        def __hash__(self) -> int:
            return 0  # so that it comes first in a set

    class CompletingWaiterList(list[Any]):
        def append(self, waiter: object) -> None:
            super().append(waiter)
            futures[0].set_result(Payload())

    futures: list[cf.Future[Payload]] = [FirstFuture(), vp.Future()]
    futures[0]._waiters = CompletingWaiterList()
    iterator = cf.as_completed(futures)
    is_yielded = runner.start(next, iterator).result is futures[0]
    retained_count = runner.count_retained(Payload, futures[1])
    runner.call(futures[1].cancel)
    return is_yielded and list(iterator) == futures[1:], retained_count


@expect_result((False, True), preemptions=0)
def _wait_for_standard_future_beside_parent(runner: Runner) -> object:
    """A worker that awaits only another executor's future does not count toward starvation."""
    pool, ours, standard = runner.create_pool(2), vp.Future[int](), cf.Future[int]()
    runner.call(pool.submit, list, cf.as_completed([ours, standard]))
    runner.call(ours.set_result, 0)
    parent = runner.call(pool.submit, lambda: pool.submit(int).result())
    has_helped = parent.done()
    runner.call(standard.set_result, 0)
    return has_helped, parent.done()


@expect_result(True, preemptions=0)
def _install_waiter_directly_on_sole_worker(runner: Runner) -> object:
    def wait_for_child() -> bool:
        waiter = cf._base._FirstCompletedWaiter()
        pool.submit(int)._waiters.append(waiter)
        return waiter.event.wait()

    pool = runner.create_pool(1)
    return capture_error(runner.call(pool.submit, wait_for_child).result, 0)
