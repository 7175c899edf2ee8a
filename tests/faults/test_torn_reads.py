"""Without the GIL, a read of a dictionary takes no lock, so it can observe a partial update.

CPython cannot be paused there, so the test doubles below expose the same states on any build.
"""

import sys
import threading
from collections import OrderedDict, deque

import pytest
from harness import TEST_TIMEOUT, BackgroundCall, wait_until
from verified_pool import LinkedBlockingDeque, LinkedBlockingQueue
from verified_pool.base._parking import unpark
from verified_pool.core._worker import Worker
from verified_pool.queues import _storage


class TornHandoffSlot(dict):
    """The first insert increments the length before its key becomes visible."""

    def __init__(self):
        self.mutex, self.missed = threading.Lock(), threading.Event()
        self.insert_started, self.during_insert = False, None

    def __len__(self):
        return int(self.insert_started)

    def __missing__(self, key):
        self.missed.set()
        raise KeyError(key)

    def get(self, key):
        try:
            return self[key]
        except KeyError:
            return None

    def setdefault(self, key, value):
        with self.mutex:
            first, self.insert_started = not self.insert_started, True
            if first and self.during_insert:
                self.missed.clear()
                self.during_insert()
            return super().setdefault(key, value)


@pytest.fixture
def make_pool_with_notified_worker(make_pool, monkeypatch):
    """A factory of (pool, worker) pairs, where the worker is `notified_worker` and is idle again."""

    def register_idle(worker, finished_task):
        worker.handoff_slot = worker.core.idle[worker] = TornHandoffSlot()

    def create_pool(max_workers):
        pool = make_pool(max_workers)
        for _ in range(2):
            pool.submit(int).result(TEST_TIMEOUT)
            (worker,) = pool._core.idle
            wait_until(lambda worker=worker: worker.parked_slot is not None)
        assert pool._core.notified_worker is worker
        return pool, worker

    monkeypatch.setattr(Worker, "_register_idle", register_idle)
    return create_pool


def test_worker_reading_half_written_handoff_slot_runs_task(make_pool_with_notified_worker, uncaught_errors):
    pool, worker = make_pool_with_notified_worker(1)
    handoff_slot = worker.handoff_slot
    handoff_slot.during_insert = lambda: (unpark(worker.parker), handoff_slot.missed.wait(TEST_TIMEOUT))
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert handoff_slot.missed.is_set()
    assert uncaught_errors == []


@pytest.mark.parametrize("max_workers", [1, 2], ids=["full size", "growing"])
def test_submit_reading_half_written_handoff_slot_completes(
    make_pool_with_notified_worker, uncaught_errors, max_workers
):
    pool, worker = make_pool_with_notified_worker(max_workers)
    calls = []

    def submit_and_reconcile():
        future = pool.submit(abs, -2)
        pool._core.reconcile_state()
        return future

    def during_insert():
        calls.append(BackgroundCall(submit_and_reconcile))
        calls[0].thread.join(TEST_TIMEOUT)

    worker.handoff_slot.during_insert = during_insert
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert calls[0].result().result(TEST_TIMEOUT) == 2
    assert uncaught_errors == []


class ResizingView(list):
    """A view of a dictionary whose new table is installed, but whose entry count is still zero."""

    iteration_count = 0

    def __iter__(self):
        self.iteration_count += 1
        return super().__iter__() if self.iteration_count > 1 else iter(())


def test_waiter_is_woken_during_wait_queue_resize():
    class ResizingWaitQueue(dict):
        def values(self):
            return ResizingView(super().values())

    queue = LinkedBlockingQueue()
    queue._storage.not_empty_waiters = ResizingWaitQueue()
    consumer = BackgroundCall(queue.take).wait_until_blocked()
    queue.put("item")
    assert consumer.result() == "item"


def test_peek_last_tolerates_concurrent_resize(make_busy_pool, monkeypatch):
    # CPython's reversed iterator keeps its index. In a table that has shrunk, that is a crash.
    monkeypatch.setattr(_storage, "HAS_GIL", False)
    pool = make_busy_pool(queue=LinkedBlockingDeque())
    pool.submit(int)
    tails = [pool.submit(int)]

    def replace_tail(frame, event, function):
        if event == "c_call" and function is next and len(tails) == 1:
            tails.append(pool.submit(int))
            tails[0].cancel()

    sys.setprofile(replace_tail)
    try:
        tail = pool.queue.peek_last()
    finally:
        sys.setprofile(None)
    assert len(tails) == 2
    assert tail in tails


class GuardedEntries(OrderedDict):
    """Fails a use that can crash without the GIL: an iterator that a removal is not excluded from."""

    def __init__(self, storage):
        super().__init__()
        self.storage = storage

    def _check_exclusion(self):
        assert not self.storage.serves_pool and self.storage.lock._is_owned()

    def __iter__(self):
        self._check_exclusion()
        return super().__iter__()

    def __reversed__(self):
        self._check_exclusion()
        return super().__reversed__()

    def copy(self):
        return dict.fromkeys(OrderedDict.__iter__(self))

    def pop(self, *arguments):
        if not self.storage.serves_pool:
            self._check_exclusion()
        return super().pop(*arguments)


@pytest.fixture
def make_guarded_pool(make_busy_pool, monkeypatch):
    """A factory of busy pools whose queue takes the paths of a free-threaded build."""

    def create_pool(queue):
        pool = make_busy_pool(queue=queue)
        storage = queue._storage
        storage.entries = GuardedEntries(storage)
        storage.set_capacity(None)
        return pool

    monkeypatch.setattr(_storage, "HAS_GIL", False)
    return create_pool


def test_peek_does_not_iterate_entries_that_workers_change(make_guarded_pool):
    pool = make_guarded_pool(LinkedBlockingDeque())
    futures = [pool.submit(int) for _ in range(2)]
    assert [pool.queue.peek(), pool.queue.peek_last()] == futures


def test_subclass_iterates_and_removes_entries_under_its_lock(make_guarded_pool):
    class NewestFirst(LinkedBlockingDeque):
        def offer(self, item, timeout=0):
            return self.offer_first(item, timeout)

    pool = make_guarded_pool(NewestFirst())
    futures = [pool.submit(int) for _ in range(2)]
    assert [pool.queue.peek_last(), pool.queue.peek()] == futures
    pool.queue.clear()
    assert len(pool.queue) == 0


def test_iteration_tolerates_insert_that_was_in_progress():
    class ConcurrentlyChangedDeque(deque):
        def __iter__(self):
            iterator = super().__iter__()
            if not self:
                self.append("item")
            return iterator

    queue = LinkedBlockingQueue()
    queue._storage.items = ConcurrentlyChangedDeque()
    assert list(queue) == ["item"]
