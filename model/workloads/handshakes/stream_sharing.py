"""An `imap` that shares its pool with other submitters, or whose consumer is one of that pool's tasks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import closing
from itertools import chain
from typing import Any

import verified_pool as vp

from ... import engine
from ..base import create_queue
from .runner import Runner, expect_result
from .streams import generate_after, select_executor


@expect_result((2, 0))
def _resume_reading_as_capacity_frees(runner: Runner) -> object:
    pool, task = runner.create_pool(2, queue=vp.SynchronousQueue()), runner.create_gate()
    blockers = [runner.submit_blocker(pool), runner.submit_blocker(pool)]
    runner.start(list, pool.imap(task, range(2), buffersize=2))
    for blocker in blockers:
        runner.call(blocker.open)
    return task.call_count, pool.stats().blocked_submitters


@expect_result((0, 1))
def _pass_capacity_on_before_yielding(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    gate, other_task = runner.create_gate(), runner.create_gate(is_open=True)
    stream = pool.imap(lambda item: gate() or item, range(2))
    call = runner.start(next, stream)
    runner.start(pool.submit, other_task)
    runner.call(gate.open)
    result = call.result, other_task.call_count
    runner.call(stream.close)
    return result


@expect_result([True] * 5)
def _submit_beside_slow_stream(runner: Runner) -> object:
    """Another caller's task starts within three items, wherever it has to wait."""

    def is_started_in_time(capacity: int | None, earlier_item_count: int, shuts_down: bool = False) -> bool:
        pool = runner.create_pool(1, queue=create_queue(capacity), rejection_policy=vp.BlockPolicy())
        task = runner.create_gate(is_open=True)
        runner.call(pool.prestart_core_worker)
        with closing(pool.imap(engine.sleep, [0, 0] + [2] * 9, buffersize=16)) as stream:
            runner.call(next, stream)
            runner.call(next, stream)
            runner.sleep(2 * earlier_item_count + 1)
            runner.start(pool.submit, task)
            runner.sleep(2)
            if shuts_down:
                runner.call(pool.shutdown, False)
            runner.sleep(4)
            return task.call_count == 1

    outcomes = [is_started_in_time(capacity, 0) for capacity in range(3)]
    return [*outcomes, is_started_in_time(None, 3), is_started_in_time(None, 0, shuts_down=True)]


@expect_result(3)
def _drain_full_pool_while_consumer_is_busy(runner: Runner) -> object:
    """With timing on, items share a task if the pool can take no other."""
    pool, task = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate(is_open=True)
    pool.start_timing()
    runner.call(pool.prestart_core_worker)
    with closing(pool.imap(lambda _: engine.sleep(task() or 1), range(3), buffersize=4)) as stream:
        next(stream)
        runner.sleep(3)
    return task.call_count


@expect_result(2)
def _regain_share_of_busy_pool(runner: Runner) -> object:
    """After a slow item, the stream has a task for each worker ahead of those submitted later."""
    pool, first, later = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    blockers = [runner.submit_blocker(pool), runner.submit_blocker(pool)]
    runner.start(list, pool.imap(lambda item: later() if item else first(), range(3)))
    blockers.append(runner.submit_blocker(pool))
    runner.call(blockers[0].open)
    runner.sleep(1)
    runner.call(first.open)
    runner.submit_blocker(pool)
    for blocker in blockers[1:]:
        runner.call(blocker.open)
    return later.call_count


@expect_result([([1, 2], 0, 0)] * 3, preemptions=0)
def _consume_in_task_of_busy_pool(runner: Runner) -> object:
    """The consumer runs each item, yields its result at once, and leaves no task queued or rejected."""

    def consume_stream(case: str) -> object:
        pool = runner.create_pool(2, queue=None if case == "pool" else vp.SynchronousQueue())
        gates = [runner.create_gate(), runner.create_gate()]
        inputs = chain([0], generate_after(gates[0], 2), generate_after(gates[1], 0))
        stream = select_executor(pool, case).imap(lambda _: engine.sleep(1), inputs, blocking_input=True)
        runner.call(next, stream)  # the reader starts before the stream moves to a worker
        runner.submit_blocker(pool)
        start_time = engine.get_virtual_time()

        def consume() -> object:
            yield_times = [engine.get_virtual_time() - start_time for _ in stream]
            return yield_times, pool.stats().queued, pool.stats().rejected

        future = runner.call(pool.submit, consume)
        for gate in gates:
            runner.call(gate.open)
            runner.sleep(3)
        return future.done() and future.result()

    return [consume_stream(case) for case in ("pool", "full pool", "view")]


@expect_result([0, 1])
def _park_consumer_task_while_reader_submits(runner: Runner) -> object:
    """The consumer does not spin while the reader, with another item buffered, is in a slow queue key."""
    durations = iter([0, 0, 1])  # the third call is the reader's retry of the first item

    def get_priority(_: object) -> int:
        vp.sleep(next(durations, 0))
        return 0

    pool = runner.create_pool(1, queue=vp.PriorityBlockingQueue(key=get_priority, capacity=1))
    gate = runner.create_gate()
    stream = pool.with_options().imap(int, generate_after(gate, 2), blocking_input=True)
    future = runner.call(pool.submit, list, stream)
    runner.call(pool.submit, int)
    runner.call(gate.open)
    runner.sleep(2)
    return future.done() and future.result()


@expect_result(2)
def _use_other_workers_from_consumer_task(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    runner.call(pool.submit, list, pool.imap(gate, range(2)))
    return gate.call_count


@expect_result([1])
def _consume_stream_in_reentrant_call(runner: Runner) -> object:
    """The suspended `submit` holds the only worker slot, so the consumer has to run the item."""
    results: list[int] = []

    def create_thread(target: Callable[[], None]) -> threading.Thread:
        results.extend(pool.imap(abs, [-1]))
        return threading.Thread(target=target)

    pool = runner.create_pool(1, thread_factory=create_thread)
    runner.start(pool.submit, int)
    return results


@expect_result([(0,), (1,)])
def _call_hook_for_each_item(runner: Runner) -> object:
    arguments = []

    class HookedPool(vp.ThreadPoolExecutor):
        def after_execute(self, task: vp.Future[Any], _: object) -> None:
            engine.yield_point("after_execute")
            arguments.append(task.args)

    pool = runner.create_pool(1, base=HookedPool)
    gate, input_gate = runner.create_gate(), runner.create_gate()
    inputs = chain([0], (item + 1 for item in generate_after(input_gate, 1)))
    runner.start(list, pool.imap(gate, inputs))
    runner.race(gate.open, input_gate.open)
    return [item for item in arguments if item]
