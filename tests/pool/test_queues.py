"""One conformance suite for all six queues, then tests of individual queues."""

import math
import random
from dataclasses import dataclass
from datetime import timedelta
from operator import itemgetter
from typing import NamedTuple

import pytest
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, TEST_TIMEOUT, BackgroundCall
from injection import for_each_injection_point
from verified_pool import (
    ArrayBlockingQueue,
    DelayQueue,
    Future,
    LinkedBlockingDeque,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
    SynchronousQueue,
)
from verified_pool.queues import _sorted_list

QUEUE_CLASSES = [
    ArrayBlockingQueue,
    LinkedBlockingQueue,
    LinkedBlockingDeque,
    PriorityBlockingQueue,
    DelayQueue,
    SynchronousQueue,
]


@pytest.fixture(params=QUEUE_CLASSES)
def queue(request):
    """An empty queue with a capacity of 3, or 0 for `SynchronousQueue`."""
    return request.param() if request.param is SynchronousQueue else request.param(capacity=3)


def fill_queue(queue):
    items = list(range(queue.capacity))
    assert all(queue.offer(item) for item in items)
    return items


@pytest.mark.parametrize("timeout", [-1, 0, SHORT_TIMEOUT, timedelta(seconds=SHORT_TIMEOUT)], ids=str)
def test_poll_of_empty_and_offer_to_full_queue_time_out(queue, timeout):
    assert (queue.poll(timeout), queue.peek(), len(queue), queue.drain()) == (None, None, 0, [])
    assert queue.remaining_capacity() == queue.capacity
    items = fill_queue(queue)
    assert queue.offer(9, timeout) is False
    assert (list(queue), len(queue), queue.remaining_capacity()) == (items, len(items), 0)


def test_take_returns_the_head(queue):
    for item in fill_queue(queue):
        assert queue.peek() == queue.take() == item
    assert queue.poll() is None


def test_nan_timeout_of_offer_is_rejected(queue):
    with pytest.raises(ValueError, match="timeout must be"):
        queue.offer(1, math.nan)


def test_none_is_rejected(queue):
    with pytest.raises(TypeError, match="None"):
        queue.put(None)


@pytest.mark.parametrize("item", [0, "", []], ids=repr)
def test_take_waits_for_falsy_or_unhashable_item(queue, item):
    consumer = BackgroundCall(queue.take).wait_until_blocked()
    assert queue.offer(item)
    assert consumer.result() is item


def test_put_waits_for_capacity(queue):
    items = [*fill_queue(queue), 9]
    producer = BackgroundCall(queue.put, 9).wait_until_blocked()
    assert queue.poll() == items[0]
    producer.result()
    assert queue.drain() == items[1:]


def test_consumers_are_woken_in_order_of_arrival(queue):
    consumers = [BackgroundCall(queue.poll, LONG_TIMEOUT).wait_until_blocked() for _ in range(3)]
    for item, consumer in enumerate(consumers):
        queue.put(item)
        assert consumer.result() == item


def test_timed_out_consumer_does_not_affect_the_next(queue):
    assert queue.poll(SHORT_TIMEOUT) is None
    consumer = BackgroundCall(queue.take).wait_until_blocked()
    queue.put(1)
    assert consumer.result() == 1


def test_remove_drain_and_clear(queue):
    items = fill_queue(queue)
    assert queue.remove(1.0) is (1 in items)
    assert not queue.remove(1)
    assert queue.drain(0) == []
    assert queue.drain(1) == items[:1]
    assert list(queue) == items[2:]
    queue.clear()
    assert len(queue) == 0


def test_iteration_tolerates_mutation(queue):
    items = fill_queue(queue)
    assert [(item, queue.poll()) for item in queue] == list(zip(items, items, strict=True))


def test_concurrent_threads_transfer_each_item_once(queue):
    def produce_items(start):
        for item in range(start, start + 200):
            queue.put(item)

    def consume_items():
        items = []
        for _ in range(200):
            queue.peek()
            assert len(list(queue)) <= queue.capacity
            items.append(queue.take())
        return items

    producers = [BackgroundCall(produce_items, start) for start in (0, 200, 400)]
    consumers = [BackgroundCall(consume_items) for _ in producers]
    assert sorted(item for consumer in consumers for item in consumer.result()) == list(range(600))


def test_queue_of_a_pool_rejects_direct_mutation(queue, make_pool):
    assert make_pool(1, queue=queue).submit(abs, -1).result(TEST_TIMEOUT) == 1
    for mutate in (queue.poll, queue.clear, lambda: queue.offer(1), lambda: queue.remove(1)):
        with pytest.raises(RuntimeError, match="belongs to a pool"):
            mutate()


def test_rejected_clear_leaves_tasks_queued(make_pool, blocker):
    queue = LinkedBlockingQueue()
    pool = make_pool(1, queue=queue)
    blocker.block_workers(pool)
    future = pool.submit(abs, -1)
    with pytest.raises(RuntimeError, match="belongs to a pool"):
        queue.clear()
    assert list(queue) == [future]


@pytest.mark.parametrize("queue_class", QUEUE_CLASSES[:-1])
class TestQueuesWithCapacity:
    def test_equal_items_are_stored_separately(self, queue_class):
        queue = queue_class(capacity=3)
        for _ in range(3):
            queue.put(7)
        assert queue.remove(7)
        assert queue.drain() == [7, 7]

    def test_capacity_can_change(self, queue_class):
        queue = queue_class(capacity=1)
        fill_queue(queue)
        producers = [BackgroundCall(queue.put, item).wait_until_blocked() for item in (1, 2)]
        queue.capacity = 3
        for producer in producers:
            producer.result()
        queue.capacity = 1
        assert (len(queue), queue.remaining_capacity(), queue.offer(3)) == (3, 0, False)

    def test_clear_wakes_every_producer(self, queue_class):
        queue = queue_class(capacity=2)
        fill_queue(queue)
        producers = [BackgroundCall(queue.put, item).wait_until_blocked() for item in (8, 9)]
        queue.clear()
        for producer in producers:
            producer.result()
        assert sorted(queue) == [8, 9]


@pytest.mark.parametrize("queue_class", QUEUE_CLASSES[1:-1])
def test_unbounded_by_default(queue_class):
    queue = queue_class()
    assert all(queue.offer(item) for item in range(1000))
    assert (queue.capacity, queue.remaining_capacity(), queue.drain()) == (None, None, list(range(1000)))


def test_deque_inserts_and_removes_at_both_ends():
    deque = LinkedBlockingDeque(3)
    deque.put(2)
    deque.put_first(1)
    deque.put(3)
    assert not deque.offer_first(0)
    assert (deque.peek(), deque.peek_last(), list(deque)) == (1, 3, [1, 2, 3])
    producer = BackgroundCall(deque.put_first, 0).wait_until_blocked()
    assert deque.take_last() == 3
    producer.result()
    assert [deque.poll_last() for _ in range(4)] == [2, 1, 0, None]


def test_priority_order_is_ascending_and_stable():
    queue = PriorityBlockingQueue(key=len)
    for word in ["ccc", "b", "dd", "a"]:
        queue.put(word)
    assert list(queue) == queue.drain() == ["b", "a", "dd", "ccc"]


@pytest.mark.parametrize("invalid_item", ["one", float("nan")])
def test_incomparable_item_is_rejected(invalid_item):
    queue = PriorityBlockingQueue()
    for item in (2, 1.5, 3):
        queue.put(item)
    with pytest.raises((TypeError, ValueError)):
        queue.put(invalid_item)
    assert queue.drain() == [1.5, 2, 3]


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a priority queue split and drop chunks at a few items."""
    monkeypatch.setattr(_sorted_list, "_MAX_CHUNK_SIZE", 2)
    monkeypatch.setattr(_sorted_list, "_HALF_CHUNK_SIZE", 1)


@dataclass(eq=False)
class Job:
    """Defines only `<`, in Python, so that a signal handler can run inside a comparison."""

    priority: int

    def __lt__(self, other):
        return self.priority < other.priority


@pytest.mark.parametrize("key", [None, lambda job: job.priority], ids=["no key", "key"])
def test_priority_queue_matches_stable_sort(small_chunks, key):
    generator, queue, expected = random.Random(0), PriorityBlockingQueue(key=key), []
    for _ in range(2000):
        choice = generator.random()
        if choice < 0.52 or not expected:
            expected.append(Job(generator.randrange(8)))
            queue.put(expected[-1])
            expected.sort()
        elif choice < 0.9:
            assert queue.take() is expected.pop(0)
        else:
            assert queue.remove(expected.pop(generator.randrange(len(expected))))
        assert (list(queue), len(queue)) == (expected, len(expected))


def test_pool_priority_queue_matches_stable_sort(small_chunks, make_busy_pool, blocker):
    generator, order = random.Random(0), []
    pool = make_busy_pool(queue=PriorityBlockingQueue())
    tasks = [(generator.randrange(8), index) for index in range(300)]
    futures = {task: pool.submit_prioritized(task[0], order.append, task) for task in tasks}
    for task in generator.sample(tasks, 250):
        futures.pop(task).cancel()
    assert list(pool.queue) == [futures[task] for task in sorted(futures)]
    assert pool._core.queue.peek_oldest() is next(iter(futures.values()))
    blocker.release()
    pool.shutdown()
    assert order == sorted(futures)


@pytest.mark.parametrize("nested_call", ["put", "poll", "remove", "interrupt"])
@pytest.mark.parametrize("outer_call", ["put", "poll", "remove"])
def test_priority_queue_stays_sorted_under_nested_call(small_chunks, outer_call, nested_call):
    def run_case(point):
        queue, inserted, removed = PriorityBlockingQueue(), [], []

        def put(priority):
            inserted.append(Job(priority))
            queue.put(inserted[-1])

        def call(name, priority):
            if name == "put":
                put(priority)
            elif name == "poll":
                removed.append(queue.poll())
            elif queue.remove(inserted[3]):
                removed.append(inserted[3])

        for priority in (0, 2, 4, 6, 3):
            put(priority)
        call("poll", None)  # empties the first chunk
        if nested_call == "interrupt":
            point.run_with_keyboard_interrupt(lambda: call(outer_call, 3))
        else:
            point.run(lambda: call(outer_call, 3), lambda: call(nested_call, 2))
        size, remaining = len(queue), BackgroundCall(queue.drain).result()
        assert remaining == sorted(remaining) and size == len(remaining)
        assert len({*removed, *remaining}) == len(removed) + len(remaining), "an item was duplicated"
        assert len(inserted) - len(removed) - len(remaining) <= (nested_call == "interrupt")

    for_each_injection_point(run_case)


def test_standalone_queue_orders_futures_by_priority():
    queue, futures = PriorityBlockingQueue(), [Future() for _ in range(3)]
    for future, priority in zip(futures, (2, 0, 1), strict=True):
        future.priority = priority
        queue.put(future)
    assert queue.drain() == [futures[1], futures[2], futures[0]]


def test_incomparable_key_fails_its_submit_only(make_busy_pool, blocker, uncaught_errors):
    pool = make_busy_pool(queue=PriorityBlockingQueue(key=lambda task: task.args))
    futures = [pool.submit(slice, priority, {"id": priority}) for priority in (1, 2, 3)]
    with pytest.raises(TypeError, match="dict"):
        pool.submit(slice, 2, {"id": 0})
    assert list(pool.queue) == futures
    blocker.release()
    assert [future.result(TEST_TIMEOUT).start for future in futures] == [1, 2, 3]
    assert uncaught_errors == []


@pytest.mark.parametrize("shutdown", ["shutdown", "shutdown_now"])
def test_only_inserts_compare_keys(make_busy_pool, blocker, uncaught_errors, shutdown):
    class Key(int):
        def __lt__(self, other):
            assert is_inserting
            return int(self) < int(other)

    pool, is_inserting = make_busy_pool(queue=PriorityBlockingQueue(key=lambda task: Key(*task.args))), True
    futures = [pool.submit(abs, priority % 7) for priority in range(100)]
    is_inserting = False
    assert all(future.cancel() for future in futures[:80])
    assert pool.queue.peek() is next(iter(pool.queue))
    blocker.release()
    getattr(pool, shutdown)()
    assert pool.await_termination(TEST_TIMEOUT)
    assert all(future.done() for future in futures) and uncaught_errors == []


@pytest.mark.parametrize("queue_class", QUEUE_CLASSES[:-1])
def test_reserved_task_occupies_a_slot(make_busy_pool, queue_class):
    pool = make_busy_pool(queue=queue_class(capacity=2))
    queue, storage, reserved, queued = pool.queue, pool._core.queue, Future(), pool.submit(int)
    assert storage.reserve(reserved)
    assert not storage.reserve(Future()) and not storage.offer(Future())
    assert (list(queue), len(queue), queue.remaining_capacity()) == ([queued, reserved], 2, 0)
    queue.capacity = 1
    storage.insert_reserved(reserved)
    assert (storage.snapshot(), storage.reserved) == ([queued, reserved], {})
    assert storage.remove(reserved)


def test_removed_key_is_not_compared():
    queue = PriorityBlockingQueue(key=itemgetter(0))
    queue.put(("text",))
    assert queue.remove(("text",))
    queue.put((1,))
    assert queue.drain() == [(1,)]


class Timer(NamedTuple):
    delay: float


def test_unexpired_item_is_visible_but_not_available():
    queue, late = DelayQueue(), Timer(LONG_TIMEOUT)
    assert queue.ready_in() is None
    queue.put(late)
    assert (queue.poll(), queue.poll(SHORT_TIMEOUT), queue.drain()) == (None, None, [])
    assert (len(queue), queue.peek(), list(queue)) == (1, late, [late])
    assert 0 < queue.ready_in() <= LONG_TIMEOUT
    assert queue.remove(late)


def test_earlier_item_wakes_consumer_waiting_for_later_one():
    queue = DelayQueue(key=float)
    queue.put(LONG_TIMEOUT)
    consumers = [BackgroundCall(queue.take).wait_until_blocked() for _ in range(2)]
    queue.put(0.01)
    queue.put(0.02)
    assert sorted(consumer.result() for consumer in consumers) == [0.01, 0.02]


def test_synchronous_queue_is_empty_but_drains_producers():
    queue = SynchronousQueue()
    producers = [BackgroundCall(queue.put, item).wait_until_blocked() for item in range(3)]
    assert (len(queue), queue.peek(), list(queue)) == (0, None, [])
    assert queue.drain() == [0, 1, 2]
    for producer in producers:
        producer.result()
