"""The checker's access to the pool's internals, on real threads."""

import threading

import pytest
from harness import LONG_TIMEOUT, TEST_TIMEOUT, BackgroundCall, LifoTaskQueue, raise_error
from verified_pool import DelayQueue, _introspection
from verified_pool._introspection import POLL_QUEUE, task_states


def read_worker_fields(pool):
    (worker,) = _introspection.take_snapshot(pool).workers
    return worker.has_handoff_slot, worker.command, worker.is_listed_idle


def test_snapshot_of_busy_pool(make_pool, blocker):
    pool = make_pool(1)
    (running,) = blocker.block_workers(pool)
    queued = [pool.submit(int), pool.submit(int)]
    snapshot = _introspection.take_snapshot(pool)
    assert (snapshot.queued_tasks, snapshot.workers[0].task) == (queued, running)
    assert read_worker_fields(pool) == (False, None, False)


def test_snapshot_does_not_iterate_custom_queue(make_busy_pool):
    class NewestFirstQueue(LifoTaskQueue):
        def __iter__(self):
            return reversed(futures)

    pool = make_busy_pool(queue=NewestFirstQueue(2))
    futures = [pool.submit(int), pool.submit(int)]
    assert _introspection.take_snapshot(pool).queued_tasks == futures


def test_snapshot_lists_built_in_queue_from_head(make_busy_pool):
    pool = make_busy_pool(queue=DelayQueue())
    futures = [pool.submit_delayed(LONG_TIMEOUT, int), pool.submit(int)]
    assert _introspection.take_snapshot(pool).queued_tasks == futures[::-1]


def test_worker_is_listed_idle_only_with_empty_registered_slot(make_pool, blocker):
    pool = make_pool(1, initializer=blocker)
    pool.prestart_core_worker()
    assert read_worker_fields(pool) == (True, None, True)
    worker, handoff_slot = pool._core.idle.popitem()  # the first step of a handoff
    assert read_worker_fields(pool) == (True, None, False)
    pool._core.idle[worker] = handoff_slot
    worker.request_queue_poll()
    assert read_worker_fields(pool) == (True, POLL_QUEUE, False)


def test_task_state_omits_claim_of_worker(make_pool, blocker):
    pool = make_pool(1)
    (running,), queued = blocker.block_workers(pool), pool.submit(int)
    running.add_done_callback(id)  # makes the worker's claim explicit
    assert queued.cancel()
    assert _introspection.read_task_state(running) == (task_states.RUNNING, None)
    assert _introspection.read_task_state(queued)[1].task_state == task_states.CANCELLED


def test_reading_stats_does_not_advance_stale_state_node(make_pool):
    pool = make_pool(1)
    control = pool._core.control
    stale_node = control.node
    pool.resize(max_workers=2)
    control.node = stale_node
    assert _introspection.read_stats(pool).pool_size == 0
    assert control.node is stale_node


def test_new_tasks_are_intercepted(make_pool, monkeypatch):
    tasks = []
    _introspection.intercept_tasks(monkeypatch.setattr, tasks.append)
    assert [make_pool(1).submit(int)] == tasks


def test_disabled_error_log_stays_silent_after_patch_is_undone(make_pool, monkeypatch, caplog):
    _introspection.disable_error_logs(monkeypatch.setattr)
    with make_pool(1) as pool:
        future = pool.submit(raise_error, ValueError)
    monkeypatch.undo()
    del future
    assert not caplog.records


def test_wrapper_receives_queue_method(make_busy_pool):
    pool, results = make_busy_pool(), []
    _introspection.wrap_queue_method(pool, "remove", lambda remove, task: results.append(remove(task)))
    pool.submit(int).cancel()
    assert results == [True]


def test_blocked_timer_thread_calls_wait(make_pool):
    has_called = threading.Event()
    _introspection.block_timer(make_pool(1), has_called.set)
    assert has_called.wait(TEST_TIMEOUT)


@pytest.mark.parametrize("daemon", [False, True])
def test_exit_cancels_timers_and_waits_unless_pool_is_daemon(make_pool, blocker, daemon):
    pool = make_pool(1, queue=DelayQueue(), daemon=daemon)
    blocker.block_workers(pool)
    timer = pool.submit_delayed(LONG_TIMEOUT, int)
    call = BackgroundCall(_introspection.shut_down_for_exit, pool)
    if not daemon:
        call.wait_until_blocked()
        assert timer.cancelled()
    blocker.release()
    call.result()
    assert pool.is_terminated() is not daemon
