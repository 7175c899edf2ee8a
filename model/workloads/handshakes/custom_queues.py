"""The pool's own record of the tasks in a user-defined queue."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import verified_pool as vp

from ... import engine
from ...harness.execution_context import InjectedError
from ..custom_queue import StackQueue
from ..signal_handlers import HandlerError, raise_handler_error
from .queue_items import count_steps
from .runner import Payload, Runner, expect_result


class _TruncatedPollQueue(StackQueue):
    """Its first `poll` raises after it has removed a task, and before it has updated the length."""

    excess_length = 0

    def poll(self) -> vp.Future[Any] | None:
        task = super().poll()
        if task is not None and not self.excess_length:
            self.excess_length = 1
            raise InjectedError(-1)
        return task

    def __len__(self) -> int:
        return super().__len__() + self.excess_length


class _InterruptedRemoveQueue(StackQueue):
    """Ctrl-C arrives in its first `remove`."""

    was_interrupted = False

    def remove(self, task: vp.Future[Any]) -> bool:
        if not self.was_interrupted:
            self.was_interrupted = True
            raise engine.InjectedInterrupt
        return super().remove(task)


class _ThrottledQueue(StackQueue):
    """Returns a task no earlier than one second after the latest insert."""

    due_time = 0.0

    def offer(self, task: vp.Future[Any]) -> bool:
        if is_inserted := super().offer(task):
            self.due_time = engine.get_virtual_time() + 1
        return is_inserted

    def poll(self) -> vp.Future[Any] | None:
        return super().poll() if engine.get_virtual_time() >= self.due_time else None

    def ready_in(self) -> float | None:
        self.enter_method("ready_in")
        return self.due_time - engine.get_virtual_time() if self.tasks else None


class _OverridingQueue(vp.ArrayBlockingQueue[Any]):
    """Counts the calls of its `offer`."""

    offer_count = 0

    def offer(self, item: Any, timeout: Any = 0) -> bool:
        self.offer_count += 1
        return super().offer(item, timeout)


class _NewestFirstQueue(vp.LinkedBlockingDeque[Any]):
    """Inserts each task at the head."""

    def offer(self, item: Any, timeout: Any = 0) -> bool:
        return self.offer_first(item, timeout)


@dataclass(order=True)
class _RankedTask:
    """An unhashable item."""

    rank: int
    task: Any = field(compare=False)


class _WrappingQueue(vp.PriorityBlockingQueue[Any]):
    """Stores each task in a `_RankedTask`, whose rank is the task's argument."""

    def offer(self, item: Any, timeout: Any = 0) -> bool:
        return super().offer(_RankedTask(item.args[0], item), timeout)

    def poll(self, timeout: Any = 0) -> Any:
        return (item := super().poll(timeout)) and item.task

    def remove(self, item: Any) -> bool:
        return super().remove(_RankedTask(item.args[0], item))


@expect_result(1, preemptions=2)
def _poll_custom_queue_before_offer_returns(runner: Runner) -> object:
    """One of two tasks starts, and it must not be counted as queued."""
    pool = runner.create_pool(1, queue=StackQueue(2, None))
    blocker, task = runner.submit_blocker(pool), runner.create_gate()
    pool.submit(task)
    runner.race(partial(pool.submit, task), blocker.open)
    return pool.stats().queued


@expect_result((True, 0, [InjectedError]), preemptions=0, variants=["before-removal", "after-removal"])
def _recover_from_failed_custom_poll(runner: Runner, variant: str) -> object:
    queue = StackQueue(2, "poll") if variant == "before-removal" else _TruncatedPollQueue(2, None)
    pool = runner.create_pool(1, queue=queue)
    blocker, futures = runner.submit_blocker(pool), [pool.submit(int), pool.submit(int)]
    runner.call(blocker.open)
    return all(future.done() for future in futures), len(queue.tasks), [*map(type, runner.take_reports())]


@expect_result((True, True), preemptions=0)
def _interrupt_custom_remove(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=_InterruptedRemoveQueue(1, None))
    runner.submit_blocker(pool)
    future, is_propagated = pool.submit(int), False
    try:
        future.cancel()
    except engine.InjectedInterrupt:
        is_propagated = True
    return is_propagated, future.cancelled()


@expect_result(["newer", "held"], preemptions=0)
def _order_held_task_in_custom_queue(runner: Runner) -> object:
    pool, order = runner.create_pool(1, queue=StackQueue(3, None)), list[str]()
    blocker, view = runner.submit_blocker(pool), pool.with_options(key=0)
    holder, _ = view.submit(int), view.submit(order.append, "held")
    runner.call(holder.cancel)
    pool.submit(order.append, "newer")
    runner.call(blocker.open)
    return order


@expect_result((1, 1))
def _overflow_custom_queue_against_poll(runner: Runner) -> object:
    """A held task that finds the queue full is counted as queued, and does not wait behind the backlog."""
    pool = runner.create_pool(2, queue=StackQueue(2, None))
    view, held_task = pool.with_options(key=0), runner.create_gate()
    holder, blocker = runner.submit_blocker(view), runner.submit_blocker(pool)
    view.submit(held_task)
    for _ in range(2):
        pool.submit(runner.create_gate())
    runner.race(holder.open, blocker.open)
    return pool.stats().queued, held_task.call_count


@expect_result((True, 0))
def _release_overflowed_task_against_poll(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=StackQueue(0, None))
    blocker, view = runner.submit_blocker(pool), pool.with_options(key=0)
    holder, future = runner.submit_blocker(view), view.submit(Payload)
    runner.race(holder.open, blocker.open)
    return future.done(), runner.count_retained()


@expect_result([2, 1, 0], preemptions=0)
def _stop_in_order_of_custom_queue(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=StackQueue(3, None))
    runner.submit_blocker(pool)
    futures = [pool.submit(int) for _ in range(3)]
    return [*map(futures.index, pool.shutdown_now())]


@expect_result((0, 2), preemptions=0)
def _overflow_custom_queue_that_delays(runner: Runner) -> object:
    """A held task that finds the queue full does not bypass its delay, and is not lost."""
    pool, task = runner.create_pool(1, queue=_ThrottledQueue(1, None)), runner.create_gate(is_open=True)
    view = pool.with_options(key=0)
    holder = runner.submit_blocker(view)
    runner.sleep(1)
    view.submit(task)
    pool.submit(task)
    runner.call(holder.open)
    early_count = task.call_count
    runner.sleep(1)
    return early_count, task.call_count


@expect_result((2, True), preemptions=0)
def _raise_capacity_of_queue_subclass(runner: Runner) -> object:
    queue = _OverridingQueue(1)
    pool = runner.create_pool(1, queue=queue, rejection_policy=vp.BlockPolicy())
    runner.submit_blocker(pool)
    pool.submit(int)
    runner.start(pool.submit, int)
    runner.call(setattr, queue, "capacity", 2)
    return len(queue), queue.offer_count > 0


@expect_result(True)
def _iterate_queue_subclass_against_offer_first(runner: Runner) -> object:
    """A task that is being inserted at the head is never listed at the tail."""
    queue = _NewestFirstQueue()
    pool = runner.create_pool(1, queue=queue)
    runner.submit_blocker(pool)
    oldest = pool.submit(int)
    return runner.race(partial(pool.submit, int), lambda: [*iter(queue)][-1] is oldest)[1]


@expect_result((2, [1, 3]), preemptions=0)
def _wrap_tasks_in_queue_subclass(runner: Runner) -> object:
    pool, order = runner.create_pool(1, queue=_WrappingQueue()), list[int]()
    blocker = runner.submit_blocker(pool)
    futures = [pool.submit(order.append, rank) for rank in (3, 1, 2)]
    pool.remove(futures[2])
    length = len(pool.queue)
    runner.call(blocker.open)
    return length, order


@expect_result(0, preemptions=0)
def _cancel_in_queue_subclass_in_constant_time(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=_OverridingQueue(5))
    runner.submit_blocker(pool)
    futures = [pool.submit(int) for _ in range(5)]
    return count_steps(futures[4].cancel) - count_steps(futures[1].cancel)


@expect_result((0, True), preemptions=0)
def _clear_queue_subclass(runner: Runner) -> object:
    """A task that is removed directly still runs."""
    pool = runner.create_pool(1, queue=_NewestFirstQueue())
    blocker, future = runner.submit_blocker(pool), pool.submit(int)
    pool.queue.clear()
    length = len(pool.queue)
    runner.call(blocker.open)
    return length, future.done()


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_inside_queue_subclass(runner: Runner) -> object:
    queue = runner.create_pool(1, queue=_NewestFirstQueue()).queue
    call = runner.start_signalled(lambda: (queue.offer(1), queue.poll()), raise_handler_error)
    return call.result == (HandlerError if runner.was_signalled else (True, 1))
