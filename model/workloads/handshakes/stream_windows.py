"""How far `imap` reads ahead of its consumer, and when its workers pause."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice, pairwise

import verified_pool as vp

from ... import engine
from .runner import Runner, expect_result

_SLOW_SECONDS = 2**-9  # between one and five time slices


class _CountedInput:
    """The integers from 0. From `first_slow_item` on, reading each takes `read_seconds`."""

    def __init__(self, read_seconds: int = 0, first_slow_item: int = 0) -> None:
        self.read_count = 0
        self._read_seconds, self._first_slow_item = read_seconds, first_slow_item

    def __iter__(self) -> Iterator[int]:
        for item in count():
            if self._read_seconds and item >= self._first_slow_item:
                engine.sleep(self._read_seconds)
            engine.yield_point("read an input")
            self.read_count += 1
            yield item


@expect_result((2, True, 2))
def _resize_window_with_item_duration(runner: Runner) -> object:
    """The default window is twice `max_workers` while items are slow, and larger while they are fast."""
    pool, inputs, read_ahead = runner.create_pool(1), _CountedInput(), []

    def run_item(item: int) -> None:
        if item not in range(3, 6):
            engine.sleep(_SLOW_SECONDS if item < 3 else 1)

    runner.call(pool.prestart_core_worker)
    with closing(pool.imap(run_item, inputs)) as stream:
        for index, _ in enumerate(islice(stream, 26)):
            read_ahead.append(inputs.read_count - index)
    return max(read_ahead[:3]), max(read_ahead) > 2, read_ahead[-1]


@expect_result(3, preemptions=0)
def _raise_maximum_under_stream(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    stream = pool.imap(lambda item: gate() if item else engine.sleep(1), range(4))
    runner.call(next, stream)
    runner.call(lambda: pool.resize(max_workers=3))
    runner.call(pool.prestart_core_workers)
    runner.start(list, stream)
    return gate.call_count


@expect_result(0)
def _refill_window_for_slow_consumer(runner: Runner) -> object:
    """Items run while the consumer is busy with earlier results, so the result, its waiting time, is 0."""
    pool, wait_seconds = runner.create_pool(1), 0.0
    with closing(
        pool.imap(lambda item: engine.sleep(1) if item > 4 else None, range(7), buffersize=4)
    ) as stream:
        next(stream)
        for _ in range(6):
            start_time = engine.get_virtual_time()
            next(stream)
            wait_seconds += engine.get_virtual_time() - start_time
            runner.sleep(2)
    return wait_seconds


@expect_result([0, 0, 0], preemptions=0)
def _run_inputs_while_consumer_is_busy(runner: Runner) -> object:
    """The result is how many fast items are read and left waiting: for fast, slow and blocking input."""

    def count_waiting_items(read_seconds: int, blocking_input: bool) -> int:
        pool, task = runner.create_pool(1), runner.create_gate(is_open=True)
        inputs, waiting_counts = _CountedInput(read_seconds, first_slow_item=6), []
        runner.call(pool.prestart_core_worker)
        with closing(pool.imap(task, inputs, blocking_input=blocking_input)) as stream:
            for _ in range(2 if blocking_input else 8):
                runner.call(next, stream)
                waiting_counts.append(inputs.read_count - task.call_count)
            runner.sleep(1.5 * read_seconds)
            waiting_counts.append(inputs.read_count - task.call_count)
        runner.sleep(read_seconds)  # for the reader to return from its last read
        return max(waiting_counts)

    return [count_waiting_items(0, False), count_waiting_items(1, False), count_waiting_items(1, True)]


@expect_result(1)
def _yield_between_slow_reads(runner: Runner) -> object:
    """After fast inputs, a result is delayed by one slow read and not by a whole batch of them."""
    pool, inputs = runner.create_pool(1), _CountedInput(1, first_slow_item=9)
    runner.call(pool.prestart_core_worker)
    with closing(pool.imap(bool, inputs, buffersize=8)) as stream:
        yield_times = [engine.get_virtual_time() for _ in islice(stream, 7)]
    return max(later - earlier for earlier, later in pairwise(yield_times))


@expect_result({"default": 4, "buffersize": 6, "shutdown": 6}, preemptions=0)
def _buffer_slow_results_behind_item(runner: Runner) -> object:
    """Workers pause at twice `max_workers` results, unless `buffersize` is given or the pool is shut down."""

    def count_buffered_results(case: str) -> int:
        pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate(is_open=True)

        def run_item(item: int) -> None:
            if item == 1:
                gate()
            elif item:
                engine.sleep(1)
                task()

        runner.call(pool.prestart_core_workers)
        stream = pool.imap(run_item, range(8), buffersize=8 if case == "buffersize" else None)
        runner.call(next, stream)
        runner.start(list, stream)
        if case == "shutdown":
            runner.call(pool.shutdown, False)
        runner.sleep(10)
        return task.call_count

    return {case: count_buffered_results(case) for case in ("default", "buffersize", "shutdown")}


@expect_result(2, preemptions=0)
def _pause_drain_task_of_full_pool(runner: Runner) -> object:
    """A task that continues for lack of a successor also pauses at twice `max_workers` slow results."""
    pool, task = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate(is_open=True)
    runner.call(pool.prestart_core_worker)
    with closing(pool.imap(lambda item: engine.sleep(task() or 1) if item > 1 else None, range(8))) as stream:
        runner.call(next, stream)
        runner.call(next, stream)
        runner.sleep(10)
    return task.call_count
