"""Short programs for documented behaviour that no other workload reaches. Each has one correct result."""

from __future__ import annotations

import asyncio
import concurrent.futures as cf
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from queue import Empty
from typing import Any, NoReturn

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from .. import engine
from ..harness.execution_context import InjectedError
from .base import Workload, WorkloadContext, describe_outcome
from .event_loop import install_loop

CreatePool = Callable[..., Any]
EdgeCase = Callable[[CreatePool], object]

EDGE_CASES: dict[str, tuple[EdgeCase, object]] = {}
"""By name: a function of the pool's constructor, and its expected result."""


def expect_result(expected: object) -> Callable[[EdgeCase], None]:
    """Return a decorator that adds a function to `EDGE_CASES`."""

    def register(function: EdgeCase) -> None:
        EDGE_CASES[function.__name__.strip("_").replace("_", "-")] = function, expected

    return register


@dataclass(frozen=True)
class EdgeCaseWorkload(Workload):
    """The program called `case` in `EDGE_CASES`."""

    feature = "edge-case"
    liveness_property = worker_properties.edge_case_has_documented_result
    needs_strict_timing = True

    case: str

    def execute(self, context: WorkloadContext) -> None:
        def create_pool(*args: Any, base: Any = vp.ThreadPoolExecutor, **kwargs: Any) -> Any:
            return context.create_pool(base, *args, **kwargs)

        function, expected = EDGE_CASES[self.case]
        context.record(EventType.PROBE, 0, (function(create_pool), expected))


def capture_error(function: Callable[..., object], *args: object) -> object:
    """Return the result of the call, or the type of its exception."""
    try:
        return function(*args)
    except (Exception, asyncio.CancelledError) as error:
        return type(error)


def _run_coroutine(coroutine: Coroutine[Any, Any, object], is_cancelled: bool = False) -> object:
    results = []

    async def store_result() -> None:
        try:
            results.append(await coroutine)
        except (Exception, asyncio.CancelledError) as error:
            results.append(type(error))

    with install_loop() as loop:
        loop.start_coroutine(outer := store_result())
        if is_cancelled:
            engine.wait_for_quiescence()
            loop.cancel_coroutine(outer)
        loop.run_until_idle()
    return results[0]


def raise_exception(error: BaseException | type[BaseException], *_: object) -> NoReturn:
    """Raise `error`, whatever the other arguments."""
    raise error


def raise_error(*_: object) -> object:
    """Raise an `InjectedError`, whatever the arguments."""
    raise InjectedError(0)


# Calls from inside a task


@expect_result([vp.DeadlockError] * 3)
def _wait_for_termination_in_task(create_pool: CreatePool) -> object:
    with create_pool(1) as pool:
        calls = [partial(pool.stop, 1), pool.await_termination, pool.shutdown]
        return pool.submit(lambda: list(map(capture_error, calls))).result()


@expect_result([vp.DeadlockError] * 2)
def _wait_for_own_future(create_pool: CreatePool) -> object:
    futures: list[vp.Future[None]] = []
    results = []

    def wait_for_future(index: int) -> None:
        results.append(capture_error(futures[index].result))
        futures[index].cancel()

    with create_pool(1, base=vp.ScheduledThreadPoolExecutor) as pool:
        futures.append(pool.schedule(timedelta(seconds=1), wait_for_future, 0))
        futures.append(pool.schedule_at_fixed_rate(2, 1, wait_for_future, 1))
        cf.wait(futures)
    return results


@expect_result([vp.RejectedExecutionError] * 2 + [vp.DeadlockError])
def _block_in_task(create_pool: CreatePool) -> object:
    def make_calls() -> object:
        results = [capture_error(pool.submit, int), _run_coroutine(pool.submit_async(int))]
        return [*results, _run_coroutine(pool.await_termination_async())]

    with create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy()) as pool:
        return pool.submit(make_calls).result()


@expect_result([[1, 8], [1, 8]])
def _consume_imap_in_task(create_pool: CreatePool) -> object:
    results = []
    for queue in (vp.LinkedBlockingQueue[Any](), vp.SynchronousQueue[Any]()):
        with create_pool(1, queue=queue) as pool:
            results.append(pool.submit(list, pool.imap(pow, [1, 2], [3, 3])).result())
    return results


# Errors in users' code


@expect_result([0, 1])
def _raise_in_callback(create_pool: CreatePool) -> object:
    results: list[int] = []
    with create_pool(1) as pool:
        future = pool.submit(int)
        future.add_done_callback(raise_error)
        future.add_done_callback(lambda done: results.append(done.result()))
    return [*results, pool.stats().completed]


@expect_result((True, InjectedError))
def _raise_with_standard_wait(create_pool: CreatePool) -> object:
    with create_pool(1) as pool:
        pool.submit(vp.sleep, 1)
        future = pool.submit(raise_error)
        return future in cf.wait([future], None, cf.FIRST_EXCEPTION).done, capture_error(future.result)


@expect_result(True)
def _raise_before_standard_wait_parks(create_pool: CreatePool) -> object:
    pool = create_pool(1)
    future = pool.submit(raise_error)
    is_done = future in cf.wait([future, cf.Future()], None, cf.FIRST_EXCEPTION).done
    engine.wait_for_quiescence()
    pool.shutdown()
    return is_done and future.exception() is not None


@expect_result([1, InjectedError])
def _return_exceptions_from_imap(create_pool: CreatePool) -> object:
    with create_pool(1) as pool:
        results = pool.imap(lambda item: item or raise_error(), [1, 0], return_exceptions=True)
        return [result if result == 1 else type(result) for result in results]


@expect_result((TypeError, TypeError, 0))
def _raise_in_priority_key(create_pool: CreatePool) -> object:
    keys = iter([0, "a", "b"])
    with create_pool(1, queue=vp.PriorityBlockingQueue(key=lambda _: next(keys))) as pool:
        pool.submit(vp.sleep, 1)
        queued = pool.submit(int)
        return capture_error(pool.submit, int), _run_coroutine(pool.submit_async(int)), queued.result()


@expect_result(vp.RejectedExecutionError)
def _return_started_thread(create_pool: CreatePool) -> object:
    def start_thread(target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=int)
        thread.start()
        return thread

    with create_pool(1, thread_factory=start_thread) as pool:
        return capture_error(pool.submit, int)


@expect_result([ValueError, True])
def _offer_accepted_task(create_pool: CreatePool) -> object:
    with create_pool(1) as pool:
        pool.submit(vp.sleep, 1)
        future = pool.submit(int)
        return [capture_error(pool.offer, future), future.cancel()]


# Cancellation and timeouts


@expect_result([(asyncio.CancelledError, True)] * 2)
def _cancel_async_with(create_pool: CreatePool) -> object:
    async def use_pool(pool: Any, waits_in_block: bool) -> None:
        async with pool:
            pool.submit(vp.sleep, 100)
            if waits_in_block:
                await pool.submit_async(int)

    pools = [create_pool(1), create_pool(1)]
    return [(_run_coroutine(use_pool(p, p is pools[0]), True), p.is_terminated()) for p in pools]


@expect_result((asyncio.CancelledError, vp.RunState.TERMINATED))
def _cancel_stop_async(create_pool: CreatePool) -> object:
    pool = create_pool(1)
    pool.submit(vp.sleep, 100)
    result = _run_coroutine(pool.stop_async(50), True)
    pool.await_termination(1)
    return result, pool.state


@expect_result([False, False, True])
def _await_slow_thread_exit(create_pool: CreatePool) -> object:
    def run_thread(target: Callable[[], None]) -> None:
        target()
        engine.sleep(0.004)

    pool = create_pool(
        1, thread_factory=lambda run: threading.Thread(target=run_thread, args=[run]), daemon=True
    )
    pool.prestart_core_worker()
    pool.shutdown(wait=False)
    results = [pool.await_termination(0.001), _run_coroutine(pool.await_termination_async(0.001))]
    return [*results, pool.await_termination()]


@expect_result((cf.TimeoutError, [False, True]))
def _time_out_while_submitting(create_pool: CreatePool) -> object:
    with create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy()) as pool:
        result = capture_error(pool.invoke_any, [partial(vp.sleep, 2)] * 2, 0)
        futures = pool.invoke_all([partial(engine.sleep, 2)] * 3, 1)
        return result, [future.cancelled() for future in futures[::2]]


@expect_result((True, False))
def _interrupt_with_block(create_pool: CreatePool) -> object:
    with suppress(engine.InjectedInterrupt), create_pool(1) as pool:
        pool.submit(vp.sleep, 100)
        queued = pool.submit(int)
        raise engine.InjectedInterrupt
    return queued.cancelled(), pool.is_terminating()


# Inspection, and the standard pool's private attributes


@expect_result([(1,), (2,)])
def _list_arguments_of_running_tasks(create_pool: CreatePool) -> object:
    def get_own_arguments(_: int) -> object:
        return pool.running_tasks()[0].task.args

    with create_pool(1) as pool:
        return [*pool.imap(get_own_arguments, [1]), _run_coroutine(pool.submit_async(get_own_arguments, 2))]


@expect_result((1, (int, ("7",), {"base": 8}), True, Empty, True))
def _drain_work_queue(create_pool: CreatePool) -> object:
    with create_pool(1) as pool:
        pool.submit(vp.sleep, 1)
        engine.wait_for_quiescence()
        future, view = pool.submit(int, "7", base=8), pool._work_queue
        size, item = view.qsize(), view.get()
        return size, item.task, view.empty(), capture_error(view.get_nowait), future.kwargs == item.kwargs


@expect_result((2, 3, False, False, set(), True))
def _use_standard_attributes(create_pool: CreatePool) -> object:
    with create_pool(4 / 2) as pool, create_pool() as default_pool:
        old_size, pool._max_workers = pool._max_workers, 3
        has_default_size = default_pool.max_workers >= 5
        return old_size, pool.max_workers, pool._shutdown, pool._broken, pool._threads, has_default_size


@expect_result(["AbortPolicy()", "BlockPolicy(timeout=1.0)"])
def _format_policies(_: CreatePool) -> object:
    return [repr(vp.AbortPolicy()), repr(vp.BlockPolicy(timedelta(seconds=1)))]


@expect_result(7)
def _pass_keywords_in_context(create_pool: CreatePool) -> object:
    with create_pool(1, propagate_context=True) as pool:
        return pool.submit(int, "7", base=8).result()


@expect_result(True)
def _format_uninitialized_pool(_: CreatePool) -> object:
    return "object at" in repr(object.__new__(vp.ThreadPoolExecutor))


@expect_result(["rejected", 2])
def _discard_above_lowered_capacity(create_pool: CreatePool) -> object:
    with create_pool(1, queue=vp.ArrayBlockingQueue(2), rejection_policy=vp.DiscardOldestPolicy()) as pool:
        for _ in range(3):
            pool.submit(vp.sleep, 1)
        pool.queue.capacity = 1
        return [describe_outcome(pool.submit(int), 0), len(pool.queue)]


# Queues


@expect_result([([0, 1], 0, 1, [1, 0])] * 2)
def _inspect_queue_of_pool(create_pool: CreatePool) -> object:
    class SubclassedDeque(vp.LinkedBlockingDeque[Any]):
        def offer(self, item: Any, timeout: Any = 0) -> bool:
            return super().offer(item, timeout)

    results = []
    for queue in (vp.LinkedBlockingDeque[Any](), SubclassedDeque()):
        with create_pool(1, queue=queue) as pool:
            pool.submit(vp.sleep, 1)
            futures = [pool.submit(int), pool.submit(int)]
            order = list(map(futures.index, queue))
            ends = futures.index(queue.peek()), futures.index(queue.peek_last())
            futures[1].cancel()
            results.append((order, *ends, [int(future in queue) for future in futures]))
    return results


@expect_result([[2, 3, 1, None], [1, 1, 2]])
def _use_queue_subclass_beside_pool(create_pool: CreatePool) -> object:
    def create_queue(base: Any) -> Any:
        queue = type("Subclass", (base,), {"__len__": lambda self: base.__len__(self)})()
        create_pool(1, queue=queue).shutdown()
        return queue

    deque, priority_queue = create_queue(vp.LinkedBlockingDeque), create_queue(vp.PriorityBlockingQueue)
    for queue in (deque, priority_queue):
        queue.offer(1)
        queue.offer(2)
    deque.offer_first(3)
    return [
        [deque.poll_last(), deque.poll(), deque.poll(), deque.poll_last()],
        [priority_queue.peek(), priority_queue.poll(), *priority_queue],
    ]


@expect_result(True)
def _sort_many_items(_: CreatePool) -> object:
    queue, items = vp.PriorityBlockingQueue[int](), [index * 37 % 300 for index in range(300)]
    for item in items:
        queue.offer(item, timedelta(0))
    return queue.remove(299) and queue.drain() == sorted(items)[:-1] and queue.poll(timedelta(0)) is None
