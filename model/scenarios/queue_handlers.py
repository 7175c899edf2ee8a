"""A signal inside a queue's call: its effect on the order, the capacity and the threads that wait."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import verified_pool as vp

from .. import engine
from ..engine import Bounds
from ..harness.scenario_types import Script
from ..workloads.edge_cases import capture_error
from ..workloads.handshakes.runner import BLOCKED, BackgroundCall, Gate
from ..workloads.signal_handlers import call_with_ctrl_c

T = TypeVar("T")
PoolClass = type[vp.ThreadPoolExecutor]
_Call = tuple[Any, ...]  # the name of a queue's method, and its arguments

_ITEMS, _CAPACITY = (10, 30, 50), 4
_QUEUES: dict[str, Callable[[], Any]] = {
    "array": partial(vp.ArrayBlockingQueue, _CAPACITY),
    "priority": partial(vp.PriorityBlockingQueue, capacity=_CAPACITY),
    "delay": partial(vp.DelayQueue, capacity=_CAPACITY),
}
_OUTER_CALLS: list[_Call] = [("offer", 40), ("remove", 30), ("poll",)]
_HANDLER_CALLS: list[_Call] = [("offer", 5), ("poll",), ("remove", 10), ("remove", 50), ("clear",)]


def _choose_from(options: list[T]) -> T:
    return options[engine.choose(len(options))]


def _call_with_handler(call: Callable[[], Any], handler: Callable[[], Any]) -> tuple[Any, Any]:
    """Return the results of `call` and of `handler`, which runs inside it on a signal, or else after it."""
    handler_results = []
    with engine.interruptible(lambda: handler_results.append(handler())):
        result = call()
    return result, handler_results[0] if handler_results else handler()


def _start_blocked_call(call: Callable[[], object]) -> BackgroundCall:
    background_call = BackgroundCall(call)
    engine.wait_for_quiescence()
    return background_call


def _get_result_when_quiescent(background_call: BackgroundCall) -> Any:
    engine.wait_for_quiescence()
    return background_call.result


# Queues that serve no pool


def _run_sequentially(calls: list[_Call], is_sorted: bool) -> tuple[list[object], list[int]]:
    """Return the results of `calls` on a list that starts as `_ITEMS`, and its final items."""
    items, results = list(_ITEMS), list[object]()
    for name, *arguments in calls:
        if name == "offer":
            results.append(len(items) < _CAPACITY)
            items = [*items, *arguments][:_CAPACITY]
        elif name == "remove":
            results.append(arguments[0] in items)
            items = [item for item in items if item != arguments[0]]
        else:
            results.append(items[0] if items and name == "poll" else None)
            items = items[1:] if name == "poll" else []
        items = sorted(items) if is_sorted else items
    return results, items


def _create_nested_calls_script(kind: str) -> Script:
    def nest_two_calls(_: PoolClass) -> None:
        """A call and a signal handler's call have the effect of one of their two sequential orders."""
        queue, calls = _QUEUES[kind](), [_choose_from(_OUTER_CALLS), _choose_from(_HANDLER_CALLS)]
        for item in _ITEMS:
            queue.put(item)
        outer_call, handler = (partial(getattr(queue, name), *arguments) for name, *arguments in calls)
        results, items = list(_call_with_handler(outer_call, handler)), list(queue)
        assert len(queue) == len(items)
        is_sorted = kind == "priority"
        assert (results, items) == _run_sequentially(calls, is_sorted) or (
            (results[::-1], items) == _run_sequentially(calls[::-1], is_sorted)
        ), f"{calls} returned {results} and left {items}"

    return _create_script(f"queue-signal/{kind}-nested-calls", nest_two_calls, "linearizable")


def _interrupt_nested_offer(_: PoolClass) -> None:
    """A handler's insert that Ctrl-C aborts does not let the suspended insert exceed the capacity."""
    queue = vp.ArrayBlockingQueue[int](1)
    _call_with_handler(partial(queue.offer, 1), partial(call_with_ctrl_c, partial(queue.offer, 2)))
    assert len(queue) == 1


def _insert_first_future_in_handler(_: PoolClass) -> None:
    """A suspended insert orders its item against the priority of a future that a handler has inserted."""
    queue, future = vp.PriorityBlockingQueue[Any](), vp.Future[None]()
    queue.put(1)
    _call_with_handler(partial(queue.offer, -1), partial(queue.offer, future))
    assert queue.drain() == [-1, future, 1]


def _poll_in_slow_handler(_: PoolClass) -> None:
    """A suspended `poll` returns an item that became due while a handler ran."""
    queue = vp.DelayQueue[int](key=float)
    queue.put(0)
    queue.put(1)

    def sleep_and_poll() -> int | None:
        vp.sleep(1)
        return queue.poll()

    assert set(_call_with_handler(queue.poll, sleep_and_poll)) == {0, 1}


def _transfer_in_handler(_: PoolClass) -> None:
    """An item is transferred once if a handler uses the `SynchronousQueue` in the middle of its `put`."""
    queue = vp.SynchronousQueue[int]()
    consumer = _start_blocked_call(queue.take)
    if engine.choose(2):
        results = _call_with_handler(partial(queue.offer, 1, 1), queue.poll)
        assert [results[1], _get_result_when_quiescent(consumer)] in ([None, 1], [1, BLOCKED])
        queue.offer(2)
    else:
        results = _call_with_handler(partial(queue.offer, 1), partial(queue.offer, 2))
        assert (results, _get_result_when_quiescent(consumer)) in [((True, False), 1), ((False, True), 2)]


def _wake_waiter_from_handler(_: PoolClass) -> None:
    """A handler's call wakes a waiter even if it has suspended a call that was about to wake it."""
    queue = vp.LinkedBlockingQueue[int]()
    call: Callable[[], object]
    if engine.choose(2):
        waiter, call = _start_blocked_call(queue.take), partial(queue.put, 1)
    else:
        queue.capacity = 2
        queue.put(1)
        queue.put(2)
        waiter, call = _start_blocked_call(partial(queue.put, 3)), queue.poll

    def call_and_get_waiter_result() -> Any:
        call()
        return _get_result_when_quiescent(waiter)

    assert _call_with_handler(call, call_and_get_waiter_result)[1] is not BLOCKED


def _interrupt_put_with_consumer(_: PoolClass) -> None:
    """After Ctrl-C in `put`, a waiting consumer has either received the item or can receive the next."""
    queue = _choose_from([vp.LinkedBlockingQueue[int], vp.SynchronousQueue[int]])()
    consumer = _start_blocked_call(queue.take)
    call_with_ctrl_c(partial(queue.put, 1))
    if _get_result_when_quiescent(consumer) is BLOCKED:
        assert len(queue) == 0 and queue.offer(2)


def _interrupt_removal_with_producer(_: PoolClass) -> None:
    """After Ctrl-C in a removal, a producer does not wait beside a free slot."""
    queue = vp.ArrayBlockingQueue[int](1)
    queue.put(1)
    producer = _start_blocked_call(partial(queue.put, 2))
    call_with_ctrl_c(queue.poll if engine.choose(2) else queue.clear)
    if _get_result_when_quiescent(producer) is BLOCKED:
        assert queue.poll() == 1


def _wait_for_producer_in_handler(_: PoolClass) -> None:
    """An insert into an unbounded FIFO queue holds no lock, so a handler can wait for another producer."""
    queue, gate = vp.LinkedBlockingQueue[int](), Gate("producer", False)
    assert list(queue) == []  # a traversal makes inserts take the lock only until it ends
    producer = _start_blocked_call(lambda: gate() or queue.offer(2))

    def run_producer() -> Any:
        gate.open()
        return _get_result_when_quiescent(producer)

    assert _call_with_handler(partial(queue.offer, 1), run_producer) == (True, True)


# Queues that serve a pool


def _submit_blocker(executor: Any) -> Gate:
    blocker = Gate("blocker", False)
    executor.submit(blocker)
    engine.wait_for_quiescence()
    return blocker


def _reach_head_in_handler(pool_class: PoolClass) -> None:
    """A task that is being inserted at the head runs, although a handler or a worker reads the head first."""
    queue = vp.PriorityBlockingQueue[Any]()
    pool = pool_class(1, queue=queue)
    blocker = _submit_blocker(pool)
    pool.submit_prioritized(1, int)

    def run_queued_tasks() -> None:
        blocker.open()
        pool.wait_until_idle(1)

    handler = queue.peek if engine.choose(2) else run_queued_tasks
    future, _ = _call_with_handler(partial(pool.submit, int, 7), handler)
    blocker.open()
    assert future.result() == 7
    pool.shutdown()


def _shut_down_in_sorted_insert(pool_class: PoolClass) -> None:
    """A handler that has suspended an insert can wait for termination, and the task runs or is rejected."""
    pool = pool_class(1, queue=vp.PriorityBlockingQueue())
    blocker = _submit_blocker(pool)

    def shut_down() -> None:
        blocker.open()
        pool.shutdown()

    result, _ = _call_with_handler(partial(capture_error, pool.submit, int, 7), shut_down)
    assert result is vp.RejectedExecutionError or result.result(0) == 7


def _reserve_last_slot(pool_class: PoolClass) -> None:
    """A task that waits for its key, and loses the last slot to a handler's task, gets the next free one."""
    pool = pool_class(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy())
    view = pool.with_options(key=0)
    view.submit(vp.sleep, 1)
    engine.wait_for_quiescence()
    future, _ = _call_with_handler(partial(view.submit, int, 7), partial(capture_error, pool.submit, int))
    assert future.result() == 7
    assert pool.wait_until_idle(2)
    pool.shutdown()


def _wait_for_task_in_handler(pool_class: PoolClass) -> None:
    """A call on a pool with the default queue holds no lock, so a handler can wait for a task's own call."""
    pool, gate = pool_class(1), Gate("task", False)

    def run_task() -> int:
        gate()
        call()
        return 7

    def wait_for_task() -> int:
        gate.open()
        return future.result()

    calls: list[Callable[[], Any]] = [
        partial(pool.submit, int),
        lambda: queued_futures.pop().cancel(),
        partial(len, pool.queue),
        partial(iter, pool.queue),
    ]
    call, future = _choose_from(calls), pool.submit(run_task)
    engine.wait_for_quiescence()
    queued_futures = [pool.submit(int), pool.submit(int)]
    assert _call_with_handler(call, wait_for_task)[1] == 7
    pool.shutdown()


def _create_script(name: str, body: Callable[[PoolClass], None], guards: str, signals: int = 1) -> Script:
    return Script(name, body, guards, bounds=Bounds(0, signals=signals))


SCENARIOS = [
    *map(_create_nested_calls_script, _QUEUES),
    _create_script("queue-signal/nested-offer+ctrl-c", _interrupt_nested_offer, "queue_keeps_capacity", 2),
    _create_script("queue-signal/first-future", _insert_first_future_in_handler, "queue_keeps_order"),
    _create_script("queue-signal/slow-handler", _poll_in_slow_handler, "linearizable"),
    _create_script("queue-signal/nested-transfer", _transfer_in_handler, "signal_preserves_queue_items"),
    _create_script("queue-signal/nested-wakeup", _wake_waiter_from_handler, "waiters_wake"),
    _create_script("queue-signal/waiting-consumer+ctrl-c", _interrupt_put_with_consumer, "waiters_wake"),
    _create_script("queue-signal/waiting-producer+ctrl-c", _interrupt_removal_with_producer, "waiters_wake"),
    _create_script("queue-signal/awaits-producer", _wait_for_producer_in_handler, "waiters_wake"),
    _create_script("signal/default-queue+awaits-task", _wait_for_task_in_handler, "waiters_wake"),
    _create_script("signal/sorted-insert+reads-head", _reach_head_in_handler, "no_lost_task"),
    _create_script("signal/sorted-insert+awaits-termination", _shut_down_in_sorted_insert, "terminates"),
    _create_script("signal/reserve-last-slot+submits", _reserve_last_slot, "queue_keeps_capacity"),
]
