"""`with_options`: timeouts, keys, limiters and the view's lifecycle."""

import asyncio
import threading
import time
import weakref
from math import inf, nan

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    LifoTaskQueue,
    Payload,
    create_on_temporary_thread,
    raise_error,
    wait_for_stats,
    wait_until,
)
from verified_pool.features._deadline_timer import get_timer
from verified_pool.features._permit_queue import PermitQueue


def test_queue_timeout_frees_slot_while_every_worker_is_busy(make_busy_pool, blocker):
    pool, calls = make_busy_pool(queue=vp.ArrayBlockingQueue(1)), []
    future = pool.with_options(queue_timeout=SHORT_TIMEOUT).submit(calls.append, 1)
    with pytest.raises(vp.TaskTimeoutError, match=r"queue_timeout=0\.005"):
        future.result(TEST_TIMEOUT)
    wait_for_stats(pool, queued=0, timed_out=1, rejected=1)
    blocker.release()
    pool.shutdown()
    assert calls == []


def test_queue_timeout_includes_wait_for_capacity(make_busy_pool):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view = pool.with_options(queue_timeout=SHORT_TIMEOUT)
    assert isinstance(view.submit(int).exception(0), vp.TaskTimeoutError)
    with pytest.raises(vp.TaskTimeoutError):
        asyncio.run(view.submit_async(int))
    wait_for_stats(pool, timed_out=2, blocked_submitters=0)


def test_stats_count_blocked_submitters(make_busy_pool, blocker):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())

    async def submit_twice():
        await asyncio.gather(pool.submit_async(int), pool.submit_async(int))

    calls = [BackgroundCall(pool.submit, int), BackgroundCall(asyncio.run, submit_twice())]
    wait_for_stats(pool, blocked_submitters=3)
    blocker.release()
    for call in calls:
        call.result()
    assert pool.stats().blocked_submitters == 0


def test_timed_out_task_keeps_its_key_until_it_returns(make_pool, blocker):
    pool = make_pool(2)
    first = pool.with_options(key=1, run_timeout=SHORT_TIMEOUT).submit(blocker)
    second = pool.with_options(key=1).submit(vp.interrupted)
    assert isinstance(first.exception(TEST_TIMEOUT), vp.TaskTimeoutError)
    wait_for_stats(pool, active=1, queued=1, timed_out=1)
    blocker.release()
    assert second.result(TEST_TIMEOUT) is False
    assert isinstance(first.exception(), vp.TaskTimeoutError)
    wait_for_stats(pool, completed=2, failed=1)


def test_late_exception_is_logged_unless_interrupt_caused_it(make_pool, blocker, caplog):
    pool = make_pool(2)
    view = pool.with_options(run_timeout=SHORT_TIMEOUT)
    futures = [
        view.submit(lambda: (blocker(), raise_error(OSError("late")))),
        view.submit(vp.sleep, LONG_TIMEOUT),
    ]
    assert [type(future.exception(TEST_TIMEOUT)) for future in futures] == [vp.TaskTimeoutError] * 2
    in_time = pool.with_options(run_timeout=LONG_TIMEOUT).submit(raise_error, OSError("in time"))
    assert isinstance(in_time.exception(TEST_TIMEOUT), OSError)
    blocker.release()
    pool.shutdown()
    assert [str(record.exc_info[1]) for record in caplog.records if "run_timeout" in record.msg] == ["late"]


def test_blocked_done_callback_does_not_delay_later_timeout(make_busy_pool, make_blocker):
    view, callback = make_busy_pool().with_options(queue_timeout=SHORT_TIMEOUT), make_blocker()
    BackgroundCall(view.submit(int).add_done_callback, lambda future: (future.exception(), callback()))
    callback.wait_until_started()
    assert isinstance(view.submit(int).exception(TEST_TIMEOUT), vp.TaskTimeoutError)


@pytest.mark.parametrize("can_start_thread", [True, False])
def test_queue_timeout_of_execute_is_reported(make_busy_pool, uncaught_errors, monkeypatch, can_start_thread):
    pool = make_busy_pool()
    pool.with_options(queue_timeout=SHORT_TIMEOUT).submit(int).exception(TEST_TIMEOUT)  # starts the timer
    if not can_start_thread:
        monkeypatch.setattr(threading.Thread, "start", lambda _: raise_error(RuntimeError("no thread")))
    pool.with_options(queue_timeout=SHORT_TIMEOUT).execute(int)
    wait_for_stats(pool, timed_out=2)
    wait_until(lambda: uncaught_errors)
    assert [type(error) for error in uncaught_errors] == [vp.TaskTimeoutError]


def test_expired_task_frees_its_key_although_excepthook_exits(make_busy_pool, blocker, monkeypatch):
    reported_types = []

    def exit_on_timeout(details):
        reported_types.append(details.exc_type)
        if details.exc_type is vp.TaskTimeoutError:
            raise SystemExit

    monkeypatch.setattr(threading, "excepthook", exit_on_timeout)
    view = make_busy_pool().with_options(key=1)
    view.with_options(queue_timeout=SHORT_TIMEOUT).execute(int)
    wait_until(lambda: len(reported_types) == 2)
    assert reported_types == [vp.TaskTimeoutError, SystemExit]
    assert view.submit(int).run()


def test_timer_reports_error_of_callback_and_continues(make_busy_pool, uncaught_errors):
    pool, error = make_busy_pool(), MemoryError()
    get_timer(pool._core).schedule(0.0, lambda: raise_error(error))
    future = pool.with_options(queue_timeout=SHORT_TIMEOUT).submit(int)
    assert isinstance(future.exception(TEST_TIMEOUT), vp.TaskTimeoutError)
    assert uncaught_errors == [error]


def test_timer_thread_starts_on_first_use_and_exits_with_pool(make_pool):
    def list_timer_threads():
        return [thread for thread in threading.enumerate() if thread.name == "timed timer"]

    pool = make_pool(1, "timed")
    pool.with_options(key=1).submit(int).result()
    assert not list_timer_threads()
    pool.with_options(run_timeout=LONG_TIMEOUT).submit(int).result()
    assert list_timer_threads()
    pool.shutdown()
    assert not list_timer_threads()


@pytest.mark.parametrize("policy", [vp.BlockPolicy(), vp.CallerRunsPolicy()], ids=repr)
@pytest.mark.parametrize(
    "create_queue",
    [
        vp.LinkedBlockingQueue,
        lambda: vp.ArrayBlockingQueue(2),
        vp.SynchronousQueue,
        vp.PriorityBlockingQueue,
        LifoTaskQueue,
    ],
)
def test_tasks_of_one_key_run_in_order_without_overlap(make_pool, create_queue, policy):
    pool, events = make_pool(4, queue=create_queue(), rejection_policy=policy), {key: [] for key in range(3)}

    def record(key, index):
        events[key].append(index)
        time.sleep(0)
        events[key].append(index)

    for index in range(90):
        pool.with_options(key=index % 3).submit(record, index % 3, index)
    pool.shutdown()
    assert events == {key: sorted(2 * list(range(key, 90, 3))) for key in range(3)}


def test_held_task_is_queued_and_occupies_no_worker(make_pool, blocker):
    pool = make_pool(2, queue=vp.ArrayBlockingQueue(2))
    view = pool.with_options(key="busy")
    view.submit(blocker)
    blocker.wait_until_started()
    cancelled, returned = view.submit(int), view.submit(abs, -1)
    with pytest.raises(vp.RejectedExecutionError):
        view.submit(int)
    assert pool.with_options(key="other").submit(abs, -2).result(TEST_TIMEOUT) == 2
    assert cancelled.cancel() and pool.stats().queued == 1
    assert pool.shutdown_now() == [returned] and (returned.fn, returned.args) == (abs, (-1,))


def test_idle_keys_and_cancelled_tasks_hold_no_memory(make_pool, blocker):
    pool = make_pool(2)
    pool.prestart_core_workers()  # a later worker could reuse the temporary thread's id, and own the key
    key = create_on_temporary_thread(Payload)
    reference = weakref.ref(key)
    pool.with_options(key=key).submit(int).result()
    del key
    wait_until(lambda: reference() is None)
    view = pool.with_options(key="busy")
    view.submit(blocker)
    for _ in range(1000):
        assert view.submit(int).cancel()
    (queue,), node_count = pool._core.extensions[PermitQueue].values(), 0
    link = queue._cursor
    while link:
        link, node_count = link[0][1], node_count + 1
    assert node_count < 50


@pytest.mark.parametrize("keys", [[None], ["a", "b"]])
def test_concurrency_limit_is_shared_by_views_and_applies_per_key(make_pool, blocker, keys):
    pool, limiter = make_pool(8), vp.Limiter(max_concurrency=2)
    for key in 5 * keys:
        pool.with_options(limiter=limiter, key=key).submit(blocker)
    blocker.wait_until_started(2 * len(keys))
    wait_for_stats(pool, active=2 * len(keys), queued=3 * len(keys))
    blocker.release()
    wait_for_stats(pool, completed=5 * len(keys))


@pytest.mark.parametrize("burst", [1, 3])
def test_stall_causes_no_burst_beyond_limit(make_busy_pool, blocker, burst):
    pool, rate = make_busy_pool(), 200
    view = pool.with_options(limiter=vp.Limiter(rate=rate, burst=burst))
    futures = [view.submit(time.monotonic) for _ in range(10)]
    vp.sleep(10 / rate)
    released_at = time.monotonic()
    blocker.release()
    pool.shutdown()
    assert all(
        future.result() >= released_at + (index + 1 - burst) / rate for index, future in enumerate(futures)
    )


def test_burst_starts_without_waiting(make_pool):
    view = make_pool(2).with_options(limiter=vp.Limiter(rate=1 / LONG_TIMEOUT, burst=3))
    futures = [view.submit(int) for _ in range(4)]
    assert [future.result(TEST_TIMEOUT) for future in futures[:3]] == [0, 0, 0]
    assert futures[3].cancel()


def test_view_shutdown_waits_for_own_tasks_and_leaves_pool_running(make_pool, blocker):
    pool = make_pool(2)
    blocker.block_workers(pool)
    with pool.with_options(key=1) as view:
        derived = view.with_options(run_timeout=LONG_TIMEOUT)
        futures = [derived.submit(vp.sleep, SHORT_TIMEOUT), view.submit(int)]
    assert all(future.done() for future in futures)
    with pytest.raises(vp.RejectedExecutionError, match="view"):
        derived.submit(int)
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_view_shutdown_can_cancel(make_busy_pool):
    view = make_busy_pool().with_options()
    future = view.submit(int)
    view.shutdown(cancel_futures=True)
    assert future.cancelled()


@pytest.mark.parametrize("ordered", [True, False])
def test_view_imap_yields_timeouts_and_exceptions(make_pool, ordered):
    calls = [int, lambda: vp.sleep(LONG_TIMEOUT), lambda: raise_error(KeyError())]
    view = make_pool(2).with_options(key=1, run_timeout=0.2)
    results = view.imap(lambda call: call(), calls, ordered=ordered, return_exceptions=True)
    assert [type(result) for result in results] == [int, vp.TaskTimeoutError, KeyError]


def test_imap_continues_after_returned_exception(make_pool):
    results = list(make_pool(2).imap(divmod, [4, 5, 6], [2, 0, 3], return_exceptions=True))
    assert (results[0], type(results[1]), results[2]) == ((2, 0), ZeroDivisionError, (2, 0))


def test_undue_timer_does_not_block_its_key(make_pool):
    pool = make_pool(1, pool_class=vp.ScheduledThreadPoolExecutor, keep_delayed_after_shutdown=False)
    view, runs = pool.with_options(key=1), threading.Semaphore(0)
    distant = view.schedule(LONG_TIMEOUT, int)
    periodic = view.schedule_with_fixed_delay(0, SHORT_TIMEOUT, runs.release)
    assert view.schedule(SHORT_TIMEOUT, abs, -1).result(TEST_TIMEOUT) == 1
    assert all(runs.acquire(timeout=TEST_TIMEOUT) for _ in range(3))
    pool.shutdown()
    assert distant.cancelled() and periodic.cancelled()


@pytest.mark.parametrize(
    ("options", "error_type"),
    [
        *[({name: value}, ValueError) for name in ("run_timeout", "queue_timeout") for value in (nan, 0, -1)],
        ({"run_timeout": "1"}, TypeError),
        ({"key": [1]}, TypeError),
        ({"limiter": 3}, TypeError),
    ],
    ids=repr,
)
def test_invalid_option_is_named_and_leaves_limiter_unbound(make_pool, options, error_type):
    ((name, value),), limiter = options.items(), vp.Limiter(rate=1)
    with pytest.raises(error_type) as raised:
        make_pool(1).with_options(**{"limiter": limiter, **options})
    assert name in str(raised.value) and repr(value) in str(raised.value)
    make_pool(1).with_options(limiter=limiter)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_concurrency": 0},
        {"rate": 0},
        {"rate": nan},
        {"rate": inf},
        {"rate": 1, "burst": 0},
        {"max_concurrency": 1, "burst": 2},
    ],
    ids=repr,
)
def test_invalid_limiter_is_rejected(options):
    with pytest.raises(ValueError, match=[*options, "rate"][max(0, len(options) - 1)]):
        vp.Limiter(**options)


def test_submit_async_rejects_non_callable_before_it_is_awaited(make_pool):
    with pytest.raises(TypeError, match="callable"):
        make_pool(1).with_options().submit_async(3)


def test_limiter_cannot_serve_two_pools(make_pool):
    limiter = vp.Limiter(max_concurrency=1)
    make_pool(1).with_options(limiter=limiter)
    with pytest.raises(ValueError, match="one pool"):
        make_pool(1).with_options(limiter=limiter)


def test_view_imap_ends_after_consumer_shuts_down_full_pool(make_pool):
    pool, releases = make_pool(1, queue=vp.ArrayBlockingQueue(2)), threading.Semaphore(1)

    def consume():
        for _ in pool.with_options().imap(lambda _: releases.acquire(), range(20), buffersize=8):
            pool.shutdown_now()
            releases.release(20)

    releases.acquire()
    consumer = BackgroundCall(consume)
    wait_for_stats(pool, active=1, queued=2, blocked_submitters=1)
    releases.release()
    with pytest.raises(vp.RejectedExecutionError):
        consumer.result()


def test_run_timeout_applies_to_task_that_outlives_pool_on_its_submitter(make_busy_pool, blocker):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())

    def outlive_pool():
        blocker.release()
        pool.shutdown()
        vp.sleep(0.06)

    assert isinstance(
        pool.with_options(run_timeout=0.05).submit(outlive_pool).exception(0), vp.TaskTimeoutError
    )
