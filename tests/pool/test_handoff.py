"""A task handed to a worker that is blocked in user code is still pending, and other workers can take it."""

import threading
from contextlib import nullcontext
from itertools import count

import pytest
import verified_pool as vp
from harness import FREE_THREADED, TEST_TIMEOUT, wait_for_stats, wait_until


@pytest.mark.parametrize("prestart", [False, True])
def test_task_of_initializing_worker_is_queued_and_can_be_returned(make_pool, blocker, prestart):
    pool = make_pool(3, initializer=blocker)
    if prestart:
        pool.prestart_core_workers()
    futures = [pool.submit(abs, index) for index in range(4)]
    assert (pool.stats().queued, pool.stats().active) == (4, 0)
    returned = pool.shutdown_now()
    assert set(returned) == set(futures) and returned[-1] is futures[-1]
    assert [future.args for future in futures] == [(0,), (1,), (2,), (3,)]


def test_cancelled_task_of_initializing_worker_is_not_queued(make_pool, blocker):
    pool = make_pool(1, initializer=blocker)
    assert pool.submit(int).cancel()
    assert (pool.stats().queued, pool.stats().cancelled) == (0, 1)


def test_cancel_futures_cancels_task_of_initializing_worker(make_pool, blocker):
    pool, calls = make_pool(2, initializer=blocker), []
    futures = [pool.submit(calls.append, 1) for _ in range(2)]
    pool.shutdown(wait=False, cancel_futures=True)
    blocker.release()
    pool.shutdown()
    assert calls == [] and all(future.cancelled() for future in futures)


@pytest.mark.parametrize("prestart", [False, True])
@pytest.mark.parametrize("option", ["initializer", "worker_context"])
@pytest.mark.parametrize(
    "create_queue", [lambda: None, vp.LinkedBlockingQueue, lambda: vp.ArrayBlockingQueue(9)]
)
def test_idle_worker_takes_task_of_initializing_worker(make_pool, blocker, create_queue, option, prestart):
    calls = count()
    pool = make_pool(4, queue=create_queue(), **{option: lambda: nullcontext(next(calls) and blocker())})
    if prestart:
        pool.prestart_core_workers()
    futures = [pool.submit(threading.get_ident) for _ in range(8)]
    assert len({future.result(TEST_TIMEOUT) for future in futures}) == 1
    blocker.release()
    pool.shutdown()
    assert pool.stats().completed == 8


def test_stats_count_task_as_soon_as_submit_returns(make_pool):
    pool = make_pool(2)
    for _ in range(50):
        released = threading.Event()
        future = pool.submit(released.wait)
        stats = pool.stats()
        released.set()
        future.result()
        assert stats.active + stats.queued >= 1


@pytest.mark.parametrize("holder", ["result", "exception", "attribute"])
def test_finalizer_of_discarded_future_runs_on_busy_worker(make_pool, make_blocker, holder):
    pool, task_blocker, finalizer_blocker, results = make_pool(2), make_blocker(), make_blocker(), []

    class Connection:
        def __del__(self):
            results.append(pool.submit(abs, -1).result(TEST_TIMEOUT))
            finalizer_blocker()

    def create_connection():
        task_blocker()
        if holder == "exception":
            raise vp.Interrupted(Connection())
        if holder == "attribute":
            next(iter(pool._core.get_workers())).task.connection = Connection()
        return Connection() if holder == "result" else None

    submitter = threading.Thread(target=pool.submit, args=(create_connection,))
    submitter.start()
    submitter.join()
    task_blocker.release()
    finalizer_blocker.wait_until_started()
    assert [pool.submit(abs, -2).result(TEST_TIMEOUT) for _ in range(5)] == [2] * 5
    assert results == [1]
    wait_for_stats(pool, active=1)


@pytest.mark.skipif(FREE_THREADED, reason="the test cannot choose the thread that deallocates the future")
def test_task_is_stolen_from_worker_whose_result_is_finalized_late(make_pool, make_blocker, monkeypatch):
    pool, task_blocker, finalizer_blocker = make_pool(2), make_blocker(), make_blocker()

    class Connection:
        def __del__(self):
            finalizer_blocker()

    def drop_future(task):
        futures.clear()  # after the worker is listed as idle

    futures = [pool.submit(lambda: (task_blocker(), Connection())[1])]
    pool.submit(int).result()
    wait_until(lambda: any(worker.parked_slot is not None for worker in pool._core.get_workers()))
    futures[0]._needs_slow_path = True
    monkeypatch.setattr(vp.Future, "_wake_waiters", drop_future)
    task_blocker.release()
    finalizer_blocker.wait_until_started()
    monkeypatch.undo()
    assert [pool.submit(abs, -2).result(TEST_TIMEOUT) for _ in range(5)] == [2] * 5
