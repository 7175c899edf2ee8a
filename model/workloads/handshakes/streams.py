"""`imap`'s consumer, reader and tasks, and an event loop that waits for capacity."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ..edge_cases import raise_error
from ..event_loop import install_loop
from .runner import Gate, Runner, expect_result

EXECUTORS = ["pool", "view"]


def select_executor(pool: Any, variant: str) -> Any:
    """Return a view of `pool` if `variant` is "view", and otherwise `pool`."""
    return pool.with_options() if variant == "view" else pool


def generate_after(gate: Gate, count: int) -> Iterator[int]:
    """Yield `range(count)` once `gate` is open."""
    gate()
    yield from range(count)


@expect_result(vp.RejectedExecutionError)
def _terminate_while_input_blocks(runner: Runner) -> object:
    pool = runner.create_pool(1)
    stream = pool.imap(int, generate_after(runner.create_gate(), 1), blocking_input=True)
    return runner.race(partial(list, stream), pool.shutdown)[0]


@expect_result([0], variants=EXECUTORS)
def _stream_as_capacity_frees(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())
    stream = select_executor(pool, variant).imap(int, [0])
    return runner.race(partial(list, stream), runner.submit_blocker(pool).open)[0]


@expect_result([0], variants=EXECUTORS)
def _read_into_full_pool(runner: Runner, variant: str) -> object:
    pool, gate = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate()
    blocker = runner.submit_blocker(pool)
    inputs = chain(generate_after(gate, 1), generate_after(runner.create_gate(), 0))
    stream = select_executor(pool, variant).imap(int, inputs, blocking_input=True)
    call = runner.start(lambda: [next(stream)])
    runner.race(gate.open)
    runner.call(blocker.open)
    runner.call(stream.close)
    return call.result


@expect_result(InjectedError)
def _raise_in_blocking_input(runner: Runner) -> object:
    stream = runner.create_pool(1).imap(int, map(raise_error, [0]), blocking_input=True)
    return runner.race(partial(list, stream))[0]


@expect_result(1, variants=EXECUTORS)
def _yield_before_next_item_ends(runner: Runner, variant: str) -> object:
    pool, gates = runner.create_pool(1), [runner.create_gate(is_open=item == 0) for item in range(3)]
    stream = select_executor(pool, variant).imap(lambda item: gates[item]() or item, range(3), buffersize=4)
    runner.call(next, stream)
    result = runner.race(partial(next, stream), gates[1].open)[0]
    runner.call(stream.close)
    return result


@expect_result(vp.RejectedExecutionError, variants=EXECUTORS)
def _stop_full_pool_under_stream(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1))
    runner.submit_blocker(pool)
    stream = select_executor(pool, variant).imap(int, [0, 1])
    return runner.race(partial(list, stream), pool.shutdown_now)[0]


@expect_result((None, 0), variants=EXECUTORS)
def _close_stream_against_reader(runner: Runner, variant: str) -> object:
    pool, gate, task = runner.create_pool(1), runner.create_gate(), runner.create_gate(is_open=True)
    inputs = chain([1], generate_after(gate, 1))
    stream = select_executor(pool, variant).imap(lambda item: item or task(), inputs, blocking_input=True)
    runner.call(next, stream)
    blocker = runner.submit_blocker(pool)
    close_result, _ = runner.race(stream.close, gate.open)
    runner.call(blocker.open)
    return close_result, task.call_count


@expect_result([0], variants=EXECUTORS)
def _consume_blocking_input_in_task(runner: Runner, variant: str) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    inputs = chain(generate_after(gate, 1), generate_after(runner.create_gate(), 0))
    stream = select_executor(pool, variant).imap(int, inputs, blocking_input=True)
    future = runner.call(pool.submit, lambda: [next(stream)])
    runner.race(gate.open)
    result = future.done() and future.result()
    runner.call(stream.close)
    return result


@expect_result([0, 1, 2])
def _drain_stream_after_shutdown(runner: Runner) -> object:
    pool, gate = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate()
    call = runner.start(list, pool.imap(lambda item: gate() or item, [0, 1, 2], buffersize=3))
    runner.race(gate.open, partial(pool.shutdown, False))
    return call.result


@expect_result([0, 1])
def _drain_blocking_input_after_shutdown(runner: Runner) -> object:
    """The reader adds a task while the consumer is deciding whether the stream has any."""
    pool, gate = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate()
    results: list[int] = []

    def generate_inputs() -> Iterator[int]:
        yield from range(2)
        engine.wait_until(lambda: gate.call_count, "the first item to start", location="gate 0")
        pool.shutdown(wait=False)

    stream = pool.imap(lambda item: gate() or item, generate_inputs(), buffersize=4, blocking_input=True)
    runner.race(partial(results.extend, stream))
    runner.call(gate.open)
    return results


@expect_result(0)
def _yield_result_at_end_of_time_slice(runner: Runner) -> object:
    pool, input_gate = runner.create_pool(1), runner.create_gate()
    gates = [runner.create_gate(), runner.create_gate()]
    inputs = chain([0], (item + 1 for item in generate_after(input_gate, 1)))
    stream = pool.imap(lambda item: gates[item]() or item, inputs, blocking_input=True)
    call = runner.start(next, stream)
    runner.sleep(1)
    runner.race(gates[0].open, input_gate.open)
    result = call.result
    runner.call(gates[1].open)
    runner.call(stream.close)
    return result


@expect_result(1, variants=EXECUTORS)
def _yield_result_before_later_error(runner: Runner, variant: str) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    functions = [int, lambda: gate() or 1, raise_error]
    stream = select_executor(pool, variant).imap(lambda function: function(), functions, buffersize=6)
    runner.call(next, stream)
    result = runner.race(partial(next, stream), gate.open)[0]
    runner.call(stream.close)
    return result


@expect_result((0, 0), variants=EXECUTORS)
def _close_stream_with_running_item(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1)
    stream = select_executor(pool, variant).imap(vp.sleep, [0, 5, 5], buffersize=2, blocking_input=True)
    runner.call(next, stream)
    runner.race(stream.close)
    threads = [thread.handle for thread in engine.get_threads() if not thread.finished]
    return pool.stats().active, sum(thread is not None and "reader" in thread.name for thread in threads)


@expect_result([0, 1])
def _read_item_while_another_is_submitted(runner: Runner) -> object:
    pool, gate = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1)), runner.create_gate()
    blocker, queued = runner.submit_blocker(pool), pool.submit(int)
    inputs = chain([0], generate_after(gate, 1), generate_after(runner.create_gate(), 0))
    stream = pool.with_options().imap(int, inputs, blocking_input=True)
    call = runner.start(lambda: [next(stream), next(stream) + 1])
    runner.race(gate.open, queued.cancel)
    runner.call(blocker.open)
    runner.call(stream.close)
    return call.result


@expect_result(1, variants=["admitted", "cancelled"])
def _wait_for_capacity_behind_loop(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    blocker, task = runner.submit_blocker(pool), runner.create_gate(is_open=True)
    with install_loop() as loop:
        loop.start_coroutine(coroutine := _await_unless_cancelled(pool.submit_async(int)))
        runner.start(pool.submit, task)
        if variant == "cancelled":
            loop.cancel_coroutine(coroutine)
        runner.race(loop.run_until_idle, blocker.open)
    return task.call_count


@expect_result(0)
def _cancel_coroutine_of_starting_task(runner: Runner) -> object:
    pool = runner.create_pool(1)
    blocker = runner.submit_blocker(pool)
    with install_loop() as loop:
        loop.start_coroutine(coroutine := _await_unless_cancelled(pool.submit_async(vp.sleep, 5)))
        loop.cancel_coroutine(coroutine)
        runner.race(loop.run_until_idle, blocker.open)
    return pool.stats().active


@expect_result(1)
def _wait_for_capacity_behind_stalled_loop(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    blocker, task = runner.submit_blocker(pool), runner.create_gate(is_open=True)
    with install_loop() as loop:
        loop.start_coroutine(_await_unless_cancelled(pool.submit_async(int)))
        runner.race(partial(pool.submit, task), blocker.open)
        call_count = task.call_count
        runner.call(loop.run_until_idle)
    return call_count


async def _await_unless_cancelled(awaitable: Any) -> None:
    with suppress(asyncio.CancelledError):
        await awaitable
