"""`map`, `invoke_all`, `invoke_any` and `stop`: their timeouts, their waits, and the tasks that they stop."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ..custom_queue import StackQueue
from ..edge_cases import capture_error, raise_error
from .runner import Payload, Runner, expect_result


class _SlowIterable:
    """Takes 2 s to return its iterator, which yields a callable that takes 2 s."""

    def __iter__(self) -> Iterator[Callable[[], None]]:
        engine.sleep(2)
        return iter([partial(vp.sleep, 2)])


@expect_result([3, 3, 3])
def _count_bulk_timeout_from_call(runner: Runner) -> object:
    pool, durations = runner.create_pool(1), []
    for bulk_call in (partial(pool.map, lambda function: function()), pool.invoke_all, pool.invoke_any):
        start_time = engine.get_virtual_time()
        with suppress(cf.TimeoutError):
            list(bulk_call(_SlowIterable(), timeout=3) or ())
        durations.append(engine.get_virtual_time() - start_time)
        runner.sleep(2)
    return durations


@expect_result({"overload": 0, "interrupt": 0, "error": 1, "shutdown": 1})
def _abort_map_while_submitting(runner: Runner) -> object:
    """The result is the number of submitted items that stay queued, for each cause."""
    pool, queued_counts = runner.create_pool(1, queue=vp.ArrayBlockingQueue(2)), {}
    runner.submit_blocker(pool)

    def raise_interrupt() -> None:
        raise engine.InjectedInterrupt

    def generate_inputs(abort: Callable[[], object]) -> Iterator[int]:
        yield 0
        abort()
        yield from (1, 2)

    causes: dict[str, Callable[[], object]] = {
        "overload": int,
        "interrupt": raise_interrupt,
        "error": raise_error,
        "shutdown": partial(pool.shutdown, False),
    }
    for name, abort in causes.items():
        with suppress(engine.InjectedInterrupt):
            capture_error(pool.map, int, generate_inputs(abort))
        queued_counts[name] = pool.stats().queued
        for task in list(pool.queue):
            task.cancel()
    return queued_counts


@expect_result(2)
def _refill_map_buffer_before_waiting(runner: Runner) -> object:
    """As in the standard pool, the awaited item does not count against `buffersize`."""
    pool, gate = runner.create_pool(3), runner.create_gate()
    runner.start(list, runner.call(partial(pool.map, gate, range(3), buffersize=1)))
    return gate.call_count


@expect_result([1, 2])
def _call_invoke_all_in_task(runner: Runner) -> object:
    pool = runner.create_pool(1)
    futures = pool.submit(pool.invoke_all, [partial(int, 1), partial(int, 2)]).result()
    return [capture_error(future.result, 0) for future in futures]


@expect_result((1, 1, 0))
def _run_invoke_any_on_caller(runner: Runner) -> object:
    """No task is submitted after a success, and a success counts even if the timeout has expired."""
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())
    runner.submit_blocker(pool)
    succeed, later_task = partial(int, 1), runner.create_gate(is_open=True)
    result = capture_error(pool.invoke_any, [raise_error, succeed, later_task])
    return result, capture_error(pool.invoke_any, [succeed], 0), later_task.call_count


@expect_result(True, variants=["succeeds", "fails", "fails-at-once"])
def _await_invoke_any_from_its_task(runner: Runner, variant: str) -> object:
    """One task waits for the caller of `invoke_any`. That is a deadlock only if the other task fails."""
    pool, errors = runner.create_pool(2 if variant == "fails-at-once" else 3), []
    parent_gate, waiter_gate, gate = runner.create_gate(), runner.create_gate(), runner.create_gate()

    def record_deadlock(function: Callable[[], object]) -> None:
        try:
            function()
        except vp.DeadlockError as error:
            engine.yield_point("record a deadlock")
            errors.append(error)

    def wait_for_parent() -> None:
        waiter_gate()
        record_deadlock(parent.result)

    def run_other_task() -> object:
        if variant == "fails-at-once":
            raise_error()
        return gate() or variant == "succeeds" or raise_error()

    def run_parent() -> None:
        parent_gate()
        record_deadlock(partial(pool.invoke_any, [run_other_task, wait_for_parent]))

    def open_task_gates() -> None:
        gate.open()
        waiter_gate.open()

    parent = runner.call(pool.submit, run_parent)
    if variant == "fails-at-once":
        runner.race(parent_gate.open)
        runner.call(waiter_gate.open)
    elif variant == "fails":
        runner.call(parent_gate.open)
        runner.call(waiter_gate.open)
        runner.race(gate.open)
    else:
        runner.call(parent_gate.open)
        runner.race(open_task_gates)
    return parent.done() and len(errors) == (variant != "succeeds")


@expect_result([(True, 1, [], 0), (False, 3, [3], 1)])
def _stop_pool_without_timing(runner: Runner) -> object:
    """For each pool: `drained`, the duration, the ages in `still_running` and the calls of `shutdown_now`."""

    class CountingPool(vp.ThreadPoolExecutor):
        call_count = 0

        def shutdown_now(self) -> list[vp.Future[Any]]:
            self.call_count += 1
            return super().shutdown_now()

    outcomes = []
    for task in (partial(vp.sleep, 1), runner.create_gate()):
        pool, start_time = runner.create_pool(1, base=CountingPool), engine.get_virtual_time()
        runner.call(pool.submit, task)
        report = pool.stop(2, 1)
        ages = [running.age for running in report.still_running]
        outcomes.append((report.drained, engine.get_virtual_time() - start_time, ages, pool.call_count))
    return outcomes


@expect_result(([vp.TaskInterruptedError, cf.CancelledError], cf.TimeoutError, 0), preemptions=0)
def _stop_tasks_after_bulk_timeout(runner: Runner) -> object:
    pool, tasks = runner.create_pool(1), [partial(vp.sleep, 5), int]
    outcomes = [capture_error(future.result, 0) for future in runner.call(pool.invoke_all, tasks, 1)]
    return outcomes, runner.call(capture_error, pool.invoke_any, tasks, 1), pool.stats().active


@expect_result([([0], cf.TimeoutError, True)] * 2, preemptions=0)
def _time_out_with_overridden_submit(runner: Runner) -> object:
    """`submit` returns futures of either class, which are done except for that of item 1."""

    def call_with_timeout(future_class: type[cf.Future[int]]) -> object:
        def submit(_: object, item: int = 1) -> cf.Future[int]:
            future = future_class()
            if item != 1:
                future.set_result(item)
            return future

        pool, results = runner.create_pool(1), list[int]()
        pool.submit = submit
        error_type = capture_error(results.extend, pool.map(int, range(3), timeout=1))
        return results, error_type, pool.invoke_all([int], 1)[0].cancelled()

    return [call_with_timeout(vp.Future), call_with_timeout(cf.Future)]


@expect_result([0, 0], preemptions=0)
def _release_outcomes_after_bulk_error(runner: Runner) -> object:
    """The traceback of the raised exception retains no other task's outcome."""

    def raise_payload() -> None:
        raise ValueError(Payload())

    pool, retained_counts = runner.create_pool(1), []
    results = runner.call(pool.map, lambda function: function(), [raise_error, Payload])
    for function, argument in ((list, results), (pool.invoke_any, [raise_payload, raise_error])):
        try:
            function(argument)
        except InjectedError as error:
            runner.sleep(1)
            retained_counts.append(runner.count_retained(Payload, error))
    return retained_counts


@expect_result((False, 0), preemptions=0)
def _release_unused_result_of_invoke_any(runner: Runner) -> object:
    """A task that is still running does not retain the result of the second task to succeed."""
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())
    running_task, first_task = runner.create_gate(), runner.create_gate()

    def succeed_second() -> Payload:
        runner.call(first_task.open)
        return Payload()

    runner.call(pool.prestart_core_workers)
    return runner.call(pool.invoke_any, [running_task, first_task, succeed_second]), runner.count_retained()


@expect_result([3], preemptions=0)
def _pass_priority_to_custom_delay_queue(runner: Runner) -> object:
    class DelayingQueue(StackQueue):
        def ready_in(self) -> float | None:
            self.enter_method("ready_in")
            return 0 if self.tasks else None

    pool = runner.create_pool(1, queue=(queue := DelayingQueue(1, None)))
    runner.submit_blocker(pool)
    runner.call(pool.submit_prioritized, 3, int)
    return [task.priority for task in queue.tasks]
