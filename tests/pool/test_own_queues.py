"""User-defined queues, and subclasses of the built-in ones, as the queue of a pool."""

import sys
import threading
import time
from dataclasses import dataclass, field

import pytest
from harness import LONG_TIMEOUT, TEST_TIMEOUT, BackgroundCall, LifoTaskQueue, wait_for_stats
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    Future,
    LinkedBlockingDeque,
    PriorityBlockingQueue,
    TaskQueue,
)


class IterableLifoQueue(LifoTaskQueue):
    def __iter__(self):
        return reversed(self.tasks[:])


class DelayingQueue(LifoTaskQueue):
    """Returns each task only after its delay."""

    lock = threading.RLock()

    def offer(self, task):
        task.due = time.monotonic() + task.delay
        with self.lock:
            self.tasks[:] = sorted([*self.tasks, task], key=lambda task: -task.due)
        return True

    def ready_in(self):
        with self.lock:
            return self.tasks[-1].due - time.monotonic() if self.tasks else None

    def poll(self):
        with self.lock:
            return self.tasks.pop() if self.tasks and self.ready_in() <= 0 else None


class NewestFirst(LinkedBlockingDeque):
    def offer(self, item, timeout=0):
        return self.offer_first(item, timeout)


@pytest.mark.parametrize("queue_class", [LifoTaskQueue, NewestFirst])
def test_custom_queue_determines_execution_order(make_busy_pool, blocker, queue_class):
    pool, order = make_busy_pool(queue=queue_class()), []
    assert isinstance(pool.queue, TaskQueue)
    futures = [pool.submit(order.append, number) for number in range(4)]
    futures[1].cancel()
    assert len(pool.queue) == 3
    blocker.release()
    pool.shutdown()
    assert order == [3, 2, 0]


@pytest.mark.parametrize(
    ("queue_class", "order"),
    [(LifoTaskQueue, [0, 1, 2]), (IterableLifoQueue, [2, 1, 0]), (NewestFirst, [2, 1, 0])],
)
def test_shutdown_now_uses_iteration_order_if_available(make_busy_pool, queue_class, order):
    pool = make_busy_pool(queue=queue_class())
    for number in range(3):
        pool.submit(abs, number)
    assert [task.args[0] for task in pool.shutdown_now()] == order
    assert len(pool.queue) == 0


def test_custom_queue_can_delay_tasks(make_pool):
    pool = make_pool(2, queue=DelayingQueue())
    late = pool.submit_delayed(LONG_TIMEOUT, int)
    assert pool.submit_delayed(0.01, abs, -1).result(TEST_TIMEOUT) == 1
    assert pool.shutdown_now() == [late]


def test_concurrent_submitters_lose_no_task(make_pool):
    pool = make_pool(3, queue=LifoTaskQueue())
    callers = [BackgroundCall(lambda: sum(pool.map(abs, range(300)))) for _ in range(3)]
    assert [caller.result() for caller in callers] == [sum(range(300))] * 3
    wait_for_stats(pool, completed=900, queued=0)
    assert len(pool.queue) == 0


def test_raising_capacity_of_subclass_wakes_blocked_submitter(make_busy_pool, blocker):
    class OverridingQueue(ArrayBlockingQueue):
        def offer(self, item, timeout=0):
            return super().offer(item, timeout)

    pool = make_busy_pool(queue=OverridingQueue(1), rejection_policy=BlockPolicy())
    pool.submit(int)
    caller = BackgroundCall(pool.submit, abs, -1).wait_until_blocked()
    pool.queue.capacity = 2
    future = caller.result()
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize("base_class", [LinkedBlockingDeque, PriorityBlockingQueue])
def test_cancel_does_not_search_a_subclassed_queue(make_busy_pool, monkeypatch, base_class):
    class OverridingQueue(base_class):
        def poll(self, timeout=0):
            return super().poll(timeout)

    pool, comparisons = make_busy_pool(queue=OverridingQueue()), []
    futures = [pool.submit(int) for _ in range(20)]
    monkeypatch.setattr(Future, "__eq__", lambda *pair: comparisons.append(pair))
    monkeypatch.setattr(pool.queue._storage, "snapshot", None)
    assert all(future.cancel() for future in reversed(futures))
    assert (len(pool.queue), len(comparisons)) == (0, 0)
    monkeypatch.undo()


def test_subclass_may_clear_itself_without_losing_tasks(make_busy_pool, blocker):
    pool = make_busy_pool(queue=NewestFirst())
    futures = [pool.submit(abs, -number) for number in range(2)]
    pool.queue.clear()
    assert len(pool.queue) == 0
    blocker.release()
    assert [future.result(TEST_TIMEOUT) for future in futures] == [0, 1]


def test_pool_discards_item_inserted_directly_into_subclass(make_busy_pool, blocker, uncaught_errors):
    pool = make_busy_pool(queue=NewestFirst())
    future = pool.submit(abs, -1)
    assert pool.queue.offer(Future())
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 1
    pool.shutdown()
    assert (len(pool.queue), pool.stats().completed, uncaught_errors) == (0, 2, [])


@pytest.mark.parametrize("method_name", ["move_to_end", "popitem"])
def test_subclass_propagates_key_error_of_signal_handler(make_pool, method_name):
    def raise_key_error(frame, event, function):
        if event == "c_return" and function.__name__ == method_name:
            raise KeyError("from the handler")

    queue = make_pool(1, queue=NewestFirst()).queue
    with pytest.raises(KeyError, match="from the handler"):
        sys.setprofile(raise_key_error)
        try:
            queue.offer_first(1)
            queue.poll()
        finally:
            sys.setprofile(None)


def test_subclass_may_wrap_tasks_in_unhashable_items(make_busy_pool, blocker, uncaught_errors):
    @dataclass(order=True)
    class Item:
        priority: int
        task: Future = field(compare=False)

    class WrappingQueue(PriorityBlockingQueue):
        def offer(self, task, timeout=0):
            return super().offer(Item(task.args[0], task), timeout)

        def poll(self, timeout=0):
            item = super().poll(timeout)
            return item and item.task

        def remove(self, task):
            return super().remove(Item(task.args[0], task))

    pool, order = make_busy_pool(queue=WrappingQueue()), []
    futures = [pool.submit(order.append, priority) for priority in (3, 1, 2)]
    assert pool.remove(futures[2]) and len(pool.queue) == 2
    blocker.release()
    pool.shutdown()
    assert (order, uncaught_errors) == ([1, 3], [])


def test_reserved_task_that_a_full_queue_rejects_is_polled_next(make_busy_pool):
    pool = make_busy_pool(queue=LifoTaskQueue(1))
    storage, reserved, queued = pool._core.queue, Future(), pool.submit(int)
    assert storage.reserve(reserved)
    storage.insert_reserved(reserved)
    assert storage.poll() is reserved
    assert (storage.snapshot(), storage.reserved) == ([queued], {})
