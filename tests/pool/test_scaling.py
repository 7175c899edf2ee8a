"""Costs that must not grow with the number of workers or tasks, counted rather than timed."""

import threading
from collections import Counter

import pytest
from harness import FREE_THREADED, TEST_TIMEOUT, wait_until
from verified_pool import (
    BlockPolicy,
    DelayQueue,
    Growth,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
)
from verified_pool.core import _pool_core, _worker, _worker_set
from verified_pool.queues._sorted_list import SortedList

WORKER_COUNT = 12


def start_parked_workers(pool):
    pool.prestart_core_workers()
    wait_until(lambda: all(worker.parked_slot is not None for worker in pool._core.get_workers()))


def test_shutdown_wakes_one_idle_worker(make_pool, monkeypatch):
    pool, waking_threads, unpark = make_pool(WORKER_COUNT), [], _pool_core.unpark
    start_parked_workers(pool)
    monkeypatch.setattr(
        _pool_core, "unpark", lambda parker: (waking_threads.append(threading.get_ident()), unpark(parker))
    )
    pool.shutdown()
    assert waking_threads.count(threading.get_ident()) == 1


def test_workers_exit_their_contexts_concurrently(make_pool):
    class Context:
        def __enter__(self):
            pass

        def __exit__(self, *_):
            barrier.wait()

    barrier = threading.Barrier(3, timeout=TEST_TIMEOUT)
    pool = make_pool(3, worker_context=Context)
    start_parked_workers(pool)
    pool.shutdown()
    assert not barrier.broken


@pytest.mark.parametrize("chunk_size", [1, 5])
def test_workers_span_several_chunks(make_pool, monkeypatch, chunk_size):
    monkeypatch.setattr(_worker_set, "_WORKERS_PER_CHUNK", chunk_size)
    pool = make_pool(WORKER_COUNT)
    start_parked_workers(pool)
    assert [worker.number for worker in pool._core.get_workers()] == list(range(WORKER_COUNT))
    pool.resize(max_workers=3)
    wait_until(lambda: pool.stats().pool_size == 3)
    pool.shutdown()
    assert (pool.stats().largest_pool_size, list(pool._core.get_workers())) == (WORKER_COUNT, [])


@pytest.mark.parametrize("queue_class", [LinkedBlockingQueue, PriorityBlockingQueue])
def test_removing_the_head_lists_no_other_item(queue_class, monkeypatch):
    queue = queue_class()
    for item in "abc":
        queue.put(item)
    monkeypatch.setattr(queue._storage, "snapshot", None)
    monkeypatch.setattr(SortedList, "list_values", None)
    assert queue.remove(queue.peek())
    assert queue.drain() == ["b", "c"]


@pytest.mark.skipif(not FREE_THREADED, reason="with the GIL a dictionary reuses deleted slots")
def test_tasks_cancelled_behind_a_backlog_do_not_share_a_hash(make_busy_pool):
    pool, hash_counts = make_busy_pool(), Counter()
    backlog = [pool.submit(int) for _ in range(8000)]
    for _ in backlog:
        future = pool.submit(int)
        hash_counts[hash(future)] += future.cancel()
    assert hash_counts.total() == len(backlog) and len(hash_counts) > len(backlog) // 8


def test_submitter_that_waits_for_a_delay_queue_does_not_spin(make_pool, monkeypatch):
    pool = make_pool(
        4, queue=DelayQueue(capacity=1), growth=Growth.THREADS_FIRST, rejection_policy=BlockPolicy()
    )
    offered_tasks, offer = [], pool._core.queue.offer
    monkeypatch.setattr(pool._core.queue, "offer", lambda task: offered_tasks.append(task) or offer(task))
    pool.submit_delayed(0.2, int)
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert 2 <= len(offered_tasks) < 30


def test_main_thread_starts_a_plain_worker_directly(make_pool, monkeypatch):
    monkeypatch.setattr(_worker, "call_uninterruptibly", None)
    thread = make_pool(1).submit(threading.current_thread).result(TEST_TIMEOUT)
    assert thread.is_alive() and thread in threading.enumerate()


def test_patched_thread_start_is_called(make_pool, monkeypatch):
    started_threads, start = [], threading.Thread.start
    monkeypatch.setattr(
        threading.Thread, "start", lambda thread: (started_threads.append(thread), start(thread))
    )
    assert [make_pool(1).submit(threading.current_thread).result(TEST_TIMEOUT)] == started_threads


def test_failed_direct_start_leaves_no_thread_behind(make_pool):
    pool, threads = make_pool(1), threading.enumerate()
    previous_size = threading.stack_size(2**60)
    try:
        with pytest.raises(RuntimeError, match="no thread"):
            pool.submit(int)
    finally:
        threading.stack_size(previous_size)
    assert set(threading.enumerate()) <= set(threads)
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1
