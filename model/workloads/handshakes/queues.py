"""The storages that only a pool uses, and the threads that wait for a queue's capacity or its items."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from queue import Empty
from typing import Any

import verified_pool as vp

from ..custom_queue import StackQueue
from ..edge_cases import capture_error
from .runner import BLOCKED, Runner, expect_result, is_settled

_QUEUES: dict[str, Callable[[int], Any]] = {
    "fifo": vp.LinkedBlockingQueue,
    "priority": lambda capacity: vp.PriorityBlockingQueue(capacity=capacity),
    "delay": lambda capacity: vp.DelayQueue(capacity=capacity),
    "custom": lambda capacity: StackQueue(capacity, None),
}
_SORTED_AND_CUSTOM = ["priority", "delay", "custom"]


@expect_result(1, preemptions=2, variants=["priority", "fifo-key", "priority-key"])
def _fill_last_slot(runner: Runner, variant: str) -> object:
    kind, _, key = variant.partition("-")
    pool = runner.create_pool(1, queue=_QUEUES[kind](1))
    executor = pool.with_options(key=key) if key else pool
    runner.submit_blocker(executor)
    results = runner.race(partial(executor.submit, int), partial(pool.submit, int))
    return results.count(vp.RejectedExecutionError)


@expect_result([1, 1], variants=_SORTED_AND_CUSTOM)
def _poll_on_two_workers(runner: Runner, variant: str) -> object:
    pool, blocker = runner.create_pool(2, queue=_QUEUES[variant](2)), runner.create_gate()
    tasks = [runner.create_gate(), runner.create_gate()]
    for task in (blocker, blocker, tasks[0]):
        runner.call(pool.submit, task)
    runner.race(blocker.open)
    runner.call(pool.submit, tasks[1])
    return [task.call_count for task in tasks]


@expect_result(([1, 1], 0, 0), variants=_SORTED_AND_CUSTOM)
def _offer_against_poll(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, queue=_QUEUES[variant](2))
    blocker, tasks = runner.submit_blocker(pool), [runner.create_gate(is_open=True) for _ in range(2)]
    pool.submit(tasks[0])
    runner.race(partial(pool.submit, tasks[1]), blocker.open)
    return [task.call_count for task in tasks], pool.stats().queued, len(pool.queue)


@expect_result(True, variants=_SORTED_AND_CUSTOM)
def _offer_against_stop(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, queue=_QUEUES[variant](1))
    runner.submit_blocker(pool)
    return is_settled(runner.race(partial(pool.submit, int), pool.shutdown_now)[0])


@expect_result((True, True), variants=["fifo", "priority", "custom"])
def _count_task_that_enters_queue(runner: Runner, variant: str) -> object:
    """The holder of a key ends, so the next task moves to the queue, while the only worker is busy."""
    pool = runner.create_pool(1, queue=_QUEUES[variant](3))
    runner.submit_blocker(pool)
    view = pool.with_options(key=0)
    holder, future = view.submit(int), view.submit(int)

    def count_tasks() -> object:
        is_listed = variant == "custom" or (future in pool.queue and len(pool.queue) in (1, 2))
        return pool.stats().queued > 0, is_listed

    return runner.race(count_tasks, holder.cancel)[0]


@expect_result(True)
def _count_moving_task_once(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view = pool.with_options(key=0)
    holder, _ = runner.submit_blocker(view), view.submit(int)
    return runner.race(lambda: len(pool.queue) <= 1, holder.open)[0]


@expect_result(True, variants=["fifo", "priority", "custom"])
def _stop_as_task_enters_queue(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, queue=_QUEUES[variant](3))
    view = pool.with_options(key=0)
    holder, future = runner.submit_blocker(view), view.submit(runner.create_gate())
    runner.race(holder.open, pool.shutdown_now)
    return future.cancelled() or future.running()


@expect_result((BLOCKED, 1))
def _overtake_submitter_without_permit(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view, task = pool.with_options(key=0), runner.create_gate()
    runner.submit_blocker(view)
    blocker = runner.submit_blocker(pool)
    keyed_call = runner.start(view.submit, int)
    runner.start(pool.submit, task)
    runner.race(blocker.open)
    return keyed_call.result, task.call_count


@expect_result(vp.TaskTimeoutError)
def _expire_while_blocked(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    runner.submit_blocker(pool)
    runner.start(pool.submit, int)  # the first waiter, which gets every other wake-up
    call = runner.start(lambda: pool.with_options(queue_timeout=1).submit(int).result())
    runner.race(delay=1)
    return call.result


@expect_result(2)
def _wait_for_rate_without_queue(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view, task = pool.with_options(limiter=vp.Limiter(rate=1)), runner.create_gate(is_open=True)
    runner.call(view.submit, task)
    runner.start(view.submit, task)
    runner.race(delay=1)
    return task.call_count


@expect_result(True, preemptions=0)
def _discard_held_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.DiscardOldestPolicy())
    view = pool.with_options(key=0)
    runner.submit_blocker(view)
    old, new = view.submit(int), view.submit(int)
    return old.done() and not new.done()


@expect_result(True)
def _discard_oldest_against_shutdown(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(2), rejection_policy=vp.DiscardOldestPolicy())
    runner.submit_blocker(pool)
    _, newer = pool.submit(int), pool.submit(int)
    runner.race(partial(pool.submit, int), partial(pool.shutdown, False))
    return not newer.done()


@expect_result(1)
def _drain_work_queue_against_poll(runner: Runner) -> object:
    pool = runner.create_pool(1)
    blocker, task = runner.submit_blocker(pool), runner.create_gate(is_open=True)
    pool.submit(task)
    item = runner.race(pool._work_queue.get_nowait, blocker.open)[0]
    return task.call_count + (item is not Empty)


@expect_result(True, preemptions=2)
def _interrupt_rendezvous(runner: Runner) -> object:
    pool, queue = runner.create_pool(1), vp.SynchronousQueue[int]()
    future = runner.call(pool.submit, queue.take)
    is_taken = runner.race(partial(queue.offer, 7), future.interrupt)[0]
    return is_taken == (capture_error(future.result, 0) == 7)


@expect_result(7)
def _run_task_that_custom_queue_lost(runner: Runner) -> object:
    queue = StackQueue(1, None)
    pool = runner.create_pool(1, queue=queue)
    blocker, future = runner.submit_blocker(pool), pool.submit(int, 7)
    runner.race(queue.poll, blocker.open)
    return capture_error(future.result, 0)


@expect_result(1)
def _count_held_task_that_is_rejected(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(1))
    view = pool.with_options(key=0)
    runner.submit_blocker(view)
    pool.submit(int)
    return runner.race(partial(view.submit, int), lambda: pool.stats().queued)[1]


@expect_result(True)
def _remove_capacity_against_submit(runner: Runner) -> object:
    queue = vp.LinkedBlockingQueue[Any](1)
    pool = runner.create_pool(1, queue=queue)
    runner.submit_blocker(pool)
    pool.submit(int)

    def submit_within_capacity() -> bool:
        return capture_error(pool.submit, int) is vp.RejectedExecutionError or queue.capacity is None

    return runner.race(partial(setattr, queue, "capacity", None), submit_within_capacity)[1]


@expect_result([1, 2, 3, 10**18])
def _wait_inside_sorted_insert(runner: Runner) -> object:
    """A wait in a comparison, as in a finalizer, releases the queue's lock. The insert must get it back."""
    pool, order = runner.create_pool(1, queue=vp.PriorityBlockingQueue()), list[int]()

    class WaitingPriority(int):
        def __lt__(self, other: int) -> bool:
            pool.wait_until_idle(0)
            return int(self) < int(other)

    def submit(priority: int) -> None:
        pool.submit_prioritized(priority, order.append, int(priority))

    blocker = runner.submit_blocker(pool)
    submit(2)
    submit(10**18)
    runner.race(partial(submit, WaitingPriority(3)), partial(submit, 1))
    runner.call(blocker.open)
    return order


@expect_result((1, [2]), preemptions=0)
def _wake_producer_after_blocked_take(runner: Runner) -> object:
    queue = vp.ArrayBlockingQueue[int](1)
    consumer = runner.start(queue.take)
    runner.race(lambda: [queue.offer(item, None) for item in (1, 2)])
    return consumer.result, list(queue)


@expect_result(0)
def _empty_sorted_queue_against_poll(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.PriorityBlockingQueue())
    blocker, _ = runner.submit_blocker(pool), pool.submit(int)

    def stop_and_count_tasks() -> int:
        pool.shutdown_now()
        return len(pool.queue)

    return runner.race(blocker.open, stop_and_count_tasks)[1]


@expect_result((vp.TaskInterruptedError, [7]), preemptions=0)
def _drain_rendezvous_after_interrupted_take(runner: Runner) -> object:
    pool, queue = runner.create_pool(1), vp.SynchronousQueue[int]()
    future = runner.call(pool.submit, queue.take)
    runner.call(future.interrupt)
    runner.start(queue.put, 7)
    return capture_error(future.result, 0), runner.call(queue.drain)
