"""Permit queues and the timer retain nothing for tasks that have ended."""

import gc
import threading
import weakref
from contextlib import suppress
from functools import partial

import pytest
import verified_pool as vp
from harness import LONG_TIMEOUT, TEST_TIMEOUT, wait_until
from injection import for_each_injection_point
from verified_pool.features import _deadline_timer, _permit_queue

TASK_COUNT = 400


def wait_for_timer(pool):
    """Wait until the timer thread has moved each earlier deadline to its heap."""
    has_run = threading.Event()
    _deadline_timer.get_timer(pool._core).schedule(0.0, has_run.set)
    assert has_run.wait(TEST_TIMEOUT)


def count_retained_objects(pool):
    """Count the objects that make up the permit queues and the timer's new deadlines."""
    modules, objects = (_permit_queue.__name__, _deadline_timer.__name__), {}
    unvisited = [pool._core.extensions]
    while unvisited:
        value = unvisited.pop()
        if id(value) not in objects and (type(value) in (dict, tuple) or type(value).__module__ in modules):
            objects[id(value)] = value
            unvisited += gc.get_referents(value)
    return len(objects)


def test_busy_limiter_retains_nothing_for_finished_tasks(make_pool, blocker):
    pool = make_pool(2)
    view = pool.with_options(limiter=vp.Limiter(max_concurrency=2, rate=1e9))
    blocker.block_workers(view)
    for future in [view.submit(int) for _ in range(TASK_COUNT)]:
        future.result(TEST_TIMEOUT)
    assert count_retained_objects(pool) < TASK_COUNT


def test_tasks_that_wait_for_one_token_share_one_deadline(make_pool):
    pool = make_pool(1)
    view = pool.with_options(limiter=vp.Limiter(rate=1 / LONG_TIMEOUT))
    view.submit(int).result(TEST_TIMEOUT)
    view.submit(int)
    wait_for_timer(pool)
    for _ in range(TASK_COUNT):
        assert view.submit(int).cancel()
    assert count_retained_objects(pool) < TASK_COUNT


@pytest.mark.parametrize("rate", [None, 1e9])
def test_queue_of_idle_key_is_deleted_after_task_ends_on_caller(make_busy_pool, rate):
    pool = make_busy_pool()
    assert pool.with_options(key=1, limiter=vp.Limiter(max_concurrency=1, rate=rate)).submit(int).run()
    wait_until(lambda: not pool._core.extensions[_permit_queue.PermitQueue], "the queue's deletion")


def test_terminated_pool_retains_no_key_of_rejected_task(make_pool):
    pool = make_pool(1)
    pool.shutdown()
    initial_count = count_retained_objects(pool)
    with pytest.raises(vp.RejectedExecutionError):
        pool.with_options(key=1).submit(int)
    assert count_retained_objects(pool) == initial_count


def test_cancelled_task_is_released_before_its_deadline_and_its_turn(make_busy_pool):
    pool, function = make_busy_pool(), partial(int)
    view = pool.with_options(key=1, queue_timeout=LONG_TIMEOUT)
    _holder, _predecessor, future = view.submit(int), view.submit(int), view.submit(function)
    function_reference, future_reference = weakref.ref(function), weakref.ref(future)
    wait_for_timer(pool)
    del function
    assert future.cancel() and function_reference() is None
    del future
    assert future_reference() is None


def test_task_that_is_cancelled_during_submit_leaves_no_deadline(make_busy_pool):
    pool = make_busy_pool()
    wait_for_timer(pool)

    def run_case(point):
        view, function = pool.with_options(queue_timeout=LONG_TIMEOUT), partial(int)
        reference, shut_down = weakref.ref(function), partial(view.shutdown, False, cancel_futures=True)
        with suppress(vp.RejectedExecutionError):
            point.run(partial(view.submit, function), shut_down)
        shut_down()
        del function
        assert reference() is None

    for_each_injection_point(run_case)


@pytest.mark.parametrize("reaches_heap", [False, True])
def test_cancelled_and_expired_deadlines_do_not_accumulate(make_busy_pool, monkeypatch, reaches_heap):
    deadlines = weakref.WeakSet()

    class TrackedDeadline(_deadline_timer.Deadline):
        def __init__(self, callback):
            super().__init__(callback)
            deadlines.add(self)

    monkeypatch.setattr(_deadline_timer, "Deadline", TrackedDeadline)
    pool = make_busy_pool()
    view = pool.with_options(queue_timeout=LONG_TIMEOUT)
    view.submit(int)  # the timer is not woken for a later deadline
    wait_for_timer(pool)
    for _ in range(TASK_COUNT // 2):
        future = view.submit(int)
        if reaches_heap:
            wait_for_timer(pool)
        assert future.cancel()
    assert len(deadlines) < TASK_COUNT // 4
