"""A queue's call that a comparison, a finalizer or a signal handler suspends."""

import gc
import sys
import weakref
from contextlib import suppress
from functools import partial

import pytest
from injection import for_each_injection_point
from verified_pool import LinkedBlockingDeque, PriorityBlockingQueue, ThreadPoolExecutor
from verified_pool.queues import _sorted_list
from verified_pool.queues._sorted_list import SortedList


class ComparedItem:
    """Equals nothing, and calls `on_comparison` with the number of its comparisons so far."""

    def __init__(self, on_comparison):
        self.on_comparison, self.comparison_count = on_comparison, 0

    def __eq__(self, other):
        self.comparison_count += 1
        self.on_comparison(self.comparison_count)
        return False


def create_deque(*items):
    queue = LinkedBlockingDeque()
    for item in items:
        queue.put(item)
    return queue


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a priority queue split and drop chunks at a few items."""
    monkeypatch.setattr(_sorted_list, "_MAX_CHUNK_SIZE", 2)
    monkeypatch.setattr(_sorted_list, "_HALF_CHUNK_SIZE", 1)


def create_priority_queue(*items):
    queue = PriorityBlockingQueue()
    for item in items:
        queue.put(item)
    return queue


def run_after_first_call(monkeypatch, owner, method_name, action):
    """Run `action` when the method first returns, where Python 3.10 checks for signals."""
    method = getattr(owner, method_name)

    def call_then_run_action(*arguments):
        monkeypatch.setattr(owner, method_name, method)
        result = method(*arguments)
        action()
        return result

    monkeypatch.setattr(owner, method_name, call_then_run_action)


# `remove` compares an item twice: in its snapshot, and then in the deque.
@pytest.mark.parametrize("comparison_number", [1, 2])
def test_remove_tolerates_insert_during_comparison(comparison_number):
    item = ComparedItem(lambda count: count == comparison_number and queue.put("new"))
    queue = create_deque(item, "target")
    assert queue.remove("target")
    assert queue.drain() == [item, "new"]


@pytest.mark.parametrize("error_type", [IndexError, RuntimeError, ValueError])
@pytest.mark.parametrize("comparison_number", [1, 2])
def test_remove_propagates_error_of_comparison(comparison_number, error_type):
    def raise_once(count):
        if count == comparison_number:
            raise error_type("the item's own container was mutated")

    queue = create_deque(ComparedItem(raise_once), "target")
    with pytest.raises(error_type, match="own container"):
        queue.remove("target")
    assert len(queue) == 2


def test_sorted_insert_tolerates_drain_during_comparison():
    class DrainingInt(int):
        def __lt__(self, other):
            drained.extend(queue.drain())
            return int(self) < other

    queue, drained = create_priority_queue(1, 2, 3), []
    queue.put(DrainingInt(4))
    assert (drained, list(queue)) == ([1, 2, 3], [4])


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the collector does not run inside an allocation")
def test_sorted_insert_tolerates_drain_by_finalizer(small_chunks):
    def run_case(point):
        queue, drained = create_priority_queue(1, 2), []
        point.run_with_gc(partial(queue.put, 3), lambda: drained.extend(queue.drain()))
        assert drained + queue.drain() == [1, 2, 3]

    for_each_injection_point(run_case)


def test_poll_tolerates_removal_while_it_drops_empty_chunk(small_chunks):
    def run_case(point):
        queue = create_priority_queue(1, 2, 3, 4)
        assert queue.poll() == 1  # empties the first chunk
        polled = []
        polled.append(point.run(queue.poll, lambda: polled.append(queue.poll())))
        assert sorted(polled + queue.drain()) == [2, 3, 4]

    for_each_injection_point(run_case)


def test_poll_tolerates_clear_after_it_finds_the_head(small_chunks, monkeypatch):
    queue = create_priority_queue(1, 2, 3)
    assert queue.poll() == 1  # empties the first chunk
    run_after_first_call(monkeypatch, SortedList, "get_first", queue.clear)
    assert (queue.poll(), len(queue)) == (None, 0)


def test_remove_keeps_item_inserted_after_it_lists_the_others(monkeypatch):
    queue = create_priority_queue(1, 2, 3)
    run_after_first_call(monkeypatch, SortedList, "list_values", partial(queue.put, 4))
    assert queue._storage.remove(2)  # `queue.remove` would list them once more, before this call
    assert queue.drain() == [1, 3, 4]


@pytest.mark.parametrize("method_name", ["peek", "poll"])
def test_interrupted_nested_call_loses_no_task(make_busy_pool, monkeypatch, method_name):
    """The nested call discards the node of a task that has no entry yet, and Ctrl-C then aborts it."""

    def raise_keyboard_interrupt():
        raise KeyboardInterrupt

    def make_nested_call():
        with suppress(KeyboardInterrupt):  # as the interpreter does in a finalizer
            getattr(pool._core.queue, method_name)()

    pool = make_busy_pool(queue=PriorityBlockingQueue())
    run_after_first_call(monkeypatch, SortedList, "add", make_nested_call)
    run_after_first_call(monkeypatch, SortedList, "remove_first", raise_keyboard_interrupt)
    assert [pool.submit(int)] == list(pool.queue)


def test_interrupted_sorted_insert_does_not_retain_task(make_busy_pool):
    def get_priority(task):
        references.append(weakref.ref(task))
        return len(references)

    references = []
    pool = make_busy_pool(queue=PriorityBlockingQueue(key=get_priority))
    pool.submit(int)  # stays at the head, so that no later node is discarded
    for_each_injection_point(lambda point: point.run_with_keyboard_interrupt(partial(pool.submit, int)))
    gc.collect()
    assert {reference() for reference in references} - {None} == set(pool.queue)


def test_interrupted_pool_constructor_leaves_queue_bound_or_usable():
    def run_case(point):
        queue = PriorityBlockingQueue()
        point.run_with_keyboard_interrupt(partial(ThreadPoolExecutor, 1, queue=queue))
        try:
            queue.put(2)
        except RuntimeError as error:
            assert "belongs to a pool" in str(error)
        else:
            queue.put(1)
            assert queue.drain() == [1, 2]

    for_each_injection_point(run_case)
