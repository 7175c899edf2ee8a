"""Which items of an `imap` still run after an error or a shutdown, and what its consumer gets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError, InjectedExit
from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result
from .streams import EXECUTORS, generate_after, select_executor


@expect_result([(0, InjectedError)] * 3)
def _fail_item_behind_running_items(runner: Runner) -> object:
    """No later item starts, and an error is raised without waiting for the items after it."""

    def consume_stream(case: str) -> tuple[int, object]:
        pool = runner.create_pool(5)
        first, second, third = (runner.create_gate() for _ in range(3))
        last, input_gates = runner.create_gate(is_open=True), [runner.create_gate() for _ in range(5)]
        functions = [first, lambda: second() or raise_error(), third, raise_error, last]
        inputs = (gate() or function for gate, function in zip(input_gates, functions, strict=True))
        stream = select_executor(pool, case).imap(lambda function: function(), inputs)
        call = runner.start(lambda: pool.submit(list, stream).result() if case == "in task" else list(stream))
        for gate in (*input_gates, first, second):
            runner.call(gate.open)
        return last.call_count, call.result

    return [consume_stream(case) for case in (*EXECUTORS, "in task")]


@expect_result([(0, InjectedError), (0, InjectedError), (0, vp.TaskTimeoutError)])
def _drop_queued_items_after_failure(runner: Runner) -> object:
    """The result has how often the item after the failed one started while the consumer was busy."""

    def consume_stream(ordered: bool, run_timeout: int | None) -> tuple[int, object]:
        view = runner.create_pool(1).with_options(run_timeout=run_timeout)
        gate, later_item = runner.create_gate(), runner.create_gate(is_open=True)
        functions = [partial(engine.sleep, 1), lambda: gate() or raise_error(), later_item]
        stream = view.imap(lambda function: function(), functions, ordered=ordered, buffersize=3)
        runner.call(next, stream)
        runner.sleep(3)
        runner.call(gate.open)
        return later_item.call_count, runner.start(list, stream).result

    return [consume_stream(True, None), consume_stream(False, None), consume_stream(True, 2)]


@expect_result(0)
def _drop_keyed_item_after_failure(runner: Runner) -> object:
    """The failed item's permit does not start the next item on a worker that polls the queue."""
    pool, gate, later_item = runner.create_pool(2), runner.create_gate(), runner.create_gate(is_open=True)
    blocker, functions = runner.submit_blocker(pool), [lambda: gate() or raise_error(), later_item]
    runner.start(list, pool.with_options(key=0).imap(lambda function: function(), functions))
    runner.race(gate.open, blocker.open)
    return later_item.call_count


@expect_result(0)
def _read_item_as_another_fails(runner: Runner) -> object:
    """The later item cannot start before the failure, because the failing one occupies the only worker."""
    pool, gate, later_item = runner.create_pool(1), runner.create_gate(), runner.create_gate(is_open=True)
    input_gate = runner.create_gate()
    functions = chain(
        [int, lambda: gate() or raise_error()], (later_item for _ in generate_after(input_gate, 1))
    )
    stream = pool.with_options().imap(
        lambda function: function(), functions, buffersize=3, blocking_input=True
    )
    runner.call(next, stream)
    runner.race(input_gate.open, gate.open)
    runner.call(stream.close)
    return later_item.call_count


@expect_result([[0, InjectedError], [InjectedError]])
def _fail_item_ahead_of_queued_item(runner: Runner) -> object:
    """The queue starts item 1 first. Item 0 still runs only if the stream is ordered."""

    def consume_stream(ordered: bool) -> list[object]:
        pool = runner.create_pool(1, queue=vp.PriorityBlockingQueue(key=lambda task: -task.args[0]))
        blocker, started_items = runner.create_gate(), list[object]()
        runner.call(pool.submit, blocker, 0)
        stream = pool.with_options().imap(
            lambda item: raise_error() if item else started_items.append(item), [0, 1], ordered=ordered
        )
        call = runner.start(list, stream)
        runner.call(blocker.open)
        return [*started_items, call.result]

    return [consume_stream(True), consume_stream(False)]


@expect_result(InjectedError)
def _raise_item_error_without_reading(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    inputs = chain([0, 1], generate_after(runner.create_gate(), 1))
    stream = pool.imap(lambda item: item and (gate() or raise_error()), inputs, buffersize=2)
    runner.call(next, stream)
    runner.call(gate.open)
    return runner.start(next, stream).result


@expect_result([0, InjectedExit])
def _exit_in_blocking_input(runner: Runner) -> object:
    def generate_inputs() -> Iterator[int]:
        yield 0
        gate()
        raise InjectedExit(0)

    def consume() -> None:
        try:
            results.extend(stream)
        except InjectedExit as error:
            results.append(type(error))

    pool, gate, task = runner.create_pool(1), runner.create_gate(), runner.create_gate()
    stream = pool.imap(lambda item: task() or item, generate_inputs(), blocking_input=True)
    results: list[object] = []
    runner.start(consume)
    runner.race(gate.open, task.open)
    return results


@expect_result(
    {
        "shutdown": [0, 1, 2, vp.RejectedExecutionError],
        "shutdown and error": [0, InjectedError],
        "cancel_futures": [0, vp.RejectedExecutionError],
        "shutdown_now": [0, vp.RejectedExecutionError],
    }
)
def _shut_down_during_first_item(runner: Runner) -> object:
    def consume_during(action: str) -> list[object]:
        # With no queue, `shutdown_now` finds no task of the stream to cancel.
        pool = runner.create_pool(1, queue=vp.SynchronousQueue() if action == "shutdown_now" else None)
        gates, results = [runner.create_gate(), runner.create_gate()], list[object]()

        def run_item(item: int) -> object:
            gates[item > 0]()
            return raise_error() if item == 1 and action == "shutdown and error" else item

        call = runner.start(results.extend, pool.imap(run_item, range(9), buffersize=3))
        if action == "shutdown_now":
            runner.call(pool.shutdown_now)
        else:
            runner.call(partial(pool.shutdown, False, cancel_futures=action == "cancel_futures"))
        for gate in gates:
            runner.call(gate.open)
        return [*results, call.result]

    actions = ("shutdown", "shutdown and error", "cancel_futures", "shutdown_now")
    return {action: consume_during(action) for action in actions}


@expect_result([[0], [0]])
def _replace_removed_drain_task(runner: Runner) -> object:
    pool, results = runner.create_pool(1), []
    for remove_task in (lambda: pool.queue.peek().cancel(), pool.discard_oldest):
        blocker, call = runner.submit_blocker(pool), runner.start(list, pool.imap(int, [0]))
        runner.call(remove_task)
        runner.call(blocker.open)
        results.append(call.result)
    return results


@expect_result([InjectedError, vp.Reason.NO_THREAD, vp.Reason.NO_THREAD])
def _raise_pool_error_in_consumer(runner: Runner) -> object:
    class FailingHookPool(vp.ThreadPoolExecutor):
        def before_execute(self, *_: object) -> None:
            raise_error()

    def consume(stream: Iterator[int]) -> object:
        try:
            return list(stream)
        except vp.RejectedExecutionError as error:
            return error.reason

    executors = (
        runner.create_pool(1, base=FailingHookPool),
        runner.create_pool(1, worker_context=raise_error),
        runner.create_pool(1, thread_factory=lambda _: None).with_options(),
    )
    return [runner.call(capture_error, consume, executor.imap(int, [0])) for executor in executors]


@expect_result((vp.TaskTimeoutError, None, vp.RejectedExecutionError))
def _shut_down_view_after_item_timeout(runner: Runner) -> object:
    view = runner.create_pool(1).with_options(run_timeout=1)
    error_type = runner.call(capture_error, list, view.imap(vp.sleep, [2]))
    return error_type, runner.start(view.shutdown).result, runner.start(list, view.imap(int, [0])).result


@expect_result(vp.RejectedExecutionError)
def _cancel_view_under_consumer_task(runner: Runner) -> object:
    pool = runner.create_pool(2)
    runner.submit_blocker(pool)
    view = pool.with_options()
    future = runner.call(pool.submit, list, view.imap(int, [0]))
    runner.call(partial(view.shutdown, False, cancel_futures=True))
    return capture_error(future.result, 0)


@expect_result((None, [True, False]))
def _interrupt_running_item(runner: Runner) -> object:
    """The interrupt ends with the item's task, whose future wakes its waiters."""

    def run_item(seconds: int) -> bool:
        with suppress(vp.Interrupted):
            vp.sleep(seconds)
        return vp.interrupted()

    pool = runner.create_pool(1, queue=vp.SynchronousQueue())
    call = runner.start(list, pool.imap(run_item, [5, 0]))
    engine.sleep(1)
    task = pool.running_tasks()[0].task
    waiter = runner.start(task.exception)
    runner.call(task.interrupt)
    return waiter.result, call.result


@expect_result(([None, None], [InjectedError] * 2), variants=EXECUTORS)
def _fail_two_items_as_stream_closes(runner: Runner, variant: str) -> object:
    """Each error is reported once, by the consumer or a worker. On a view, the second follows `close`."""
    pool, gates = runner.create_pool(2), [runner.create_gate(), runner.create_gate()]
    stream = select_executor(pool, variant).imap(
        lambda item: raise_error(gates[item - 1]()) if item else engine.sleep(1), range(3)
    )
    runner.call(pool.prestart_core_workers)
    runner.call(next, stream)
    runner.call(gates[0].open)
    if variant == "pool":
        call_results = runner.race(stream.close, gates[1].open)
    else:
        call_results = [runner.call(function) for function in (stream.close, gates[1].open)]
    return call_results, [type(error) for error in runner.take_reports()]


@expect_result((0, []), preemptions=0)
def _read_item_after_another_is_cancelled(runner: Runner) -> object:
    """The item does not start, and closing the stream does not report the rejection that was not raised."""
    pool, later_item = runner.create_pool(1), runner.create_gate(is_open=True)
    gates = [runner.create_gate(is_open=index == 0) for index in range(3)]
    inputs = (gate() or function for gate, function in zip(gates, [int, int, later_item], strict=True))
    stream = pool.with_options().imap(lambda function: function(), inputs, buffersize=3, blocking_input=True)
    runner.call(next, stream)
    blocker = runner.submit_blocker(pool)
    for step in (
        gates[1].open,
        lambda: pool.queue.peek().cancel(),
        gates[2].open,
        blocker.open,
        stream.close,
    ):
        runner.call(step)
    return later_item.call_count, runner.take_reports()


@expect_result(vp.RejectedExecutionError)
def _reject_item_after_its_timeout(runner: Runner) -> object:
    """The item's timeout has been yielded when it gets no thread. The stream must not end silently."""
    gate = runner.create_gate()
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), thread_factory=lambda _: gate() or None)
    stream = pool.with_options(queue_timeout=1).imap(
        int, range(2), blocking_input=True, return_exceptions=True
    )
    runner.call(next, stream)
    return runner.race(partial(list, stream), gate.open)[0]


@expect_result(vp.RejectedExecutionError, preemptions=0)
def _shut_down_under_stream_behind_slow_waiter(runner: Runner) -> object:
    """The first waiter for capacity is in a slow thread factory, which does not delay the rejection."""
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    runner.submit_blocker(pool)
    runner.start(pool.submit, int)
    call, gate = runner.start(list, pool.imap(int, [0])), runner.create_gate()
    pool.thread_factory = lambda _: gate() or None
    runner.call(partial(pool.resize, max_workers=2))
    runner.call(pool.shutdown, False)
    return call.result


@expect_result("this view of the pool was shut down", preemptions=0)
def _name_view_in_stream_rejection(runner: Runner) -> object:
    view = runner.create_pool(1).with_options()
    view.shutdown()
    try:
        return list(view.imap(int, [0]))
    except vp.RejectedExecutionError as error:
        return str(error).rpartition("; ")[2]
