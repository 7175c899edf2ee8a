"""A finalizer, or a thread switch that it allows, inside a C call that is otherwise atomic.

A failure here can crash the interpreter.
"""

import sys
import threading
from functools import partial

import pytest
from harness import TEST_TIMEOUT, BackgroundCall
from injection import PoolFixture, for_each_injection_point
from verified_pool import Future
from verified_pool.base._parking import wake_first

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 12), reason="the collector never runs inside C here")

FUTURES = {
    "submitted": lambda fixture: fixture.queued[0],
    "constructed": lambda fixture: Future(),
}


@pytest.mark.parametrize("origin", FUTURES)
def test_first_two_callbacks_both_run(origin):
    def run_case(point):
        fixture, called = PoolFixture("busy"), []
        future = FUTURES[origin](fixture)
        add_callback, instance_dicts = partial(future.add_done_callback, called.append), []
        point.run_with_gc(add_callback, lambda: (add_callback(), instance_dicts.append(vars(future))))
        assert all(attributes is vars(future) for attributes in instance_dicts), (
            "the future has had two dictionaries"
        )
        assert future.cancel()
        fixture.assert_consistent()
        assert len(called) == 1 + bool(point.location)

    for_each_injection_point(run_case)


def test_task_is_either_cancelled_or_run():
    def run_case(point):
        fixture = PoolFixture("busy")
        future = fixture.queued[0]
        cancelled = point.run_with_gc(future.cancel, future.run)
        assert cancelled != bool(fixture.executed_ids)
        fixture.assert_consistent()

    for_each_injection_point(run_case)


def test_waiter_leaving_during_wakeup_loses_no_other_wakeup():
    def run_case(point):
        fixture = PoolFixture("busy")
        future = fixture.queued[0]
        waiters = [BackgroundCall(future.exception).wait_until_blocked() for _ in range(3)]

        def wake_one_waiter():
            if future.done():
                wake_first(future._wait_queue)
                waiters[0].thread.join(TEST_TIMEOUT)

        assert point.run_with_gc(partial(future.set_result, None), wake_one_waiter) is None
        assert [waiter.result() for waiter in waiters] == [None] * 3
        fixture.futures.clear()
        fixture.assert_consistent()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("queue", ["default", "priority", "delay", "custom"])
def test_shutdown_now_returns_queued_tasks_during_cancel(queue):
    def run_case(point):
        fixture = PoolFixture("full", queue)
        first, second = fixture.queued
        assert second in point.run_with_gc(fixture.pool.shutdown_now, first.cancel)
        fixture.assert_consistent()

    for_each_injection_point(run_case)


def test_finalizer_on_worker_never_joins_that_worker():
    def run_case(point):
        def run_worker(target):
            submitted.wait()
            point.run_with_gc(target, finalizer)

        def factory(target):
            threads.append(threading.Thread(target=run_worker, args=[target]))
            return threads[-1]

        def finalizer():
            try:
                fixture.pool.shutdown()
            except RuntimeError as error:
                is_expected_errors.append("from inside it" in str(error))

        fixture, threads, is_expected_errors = PoolFixture("new", thread_factory=factory), [], []
        submitted = threading.Event()
        fixture.submit()
        fixture.pool.shutdown(wait=False)
        submitted.set()
        threads[0].join(TEST_TIMEOUT)
        assert not threads[0].is_alive(), "the worker waits for itself"
        assert all(is_expected_errors)
        fixture.assert_consistent()

    for_each_injection_point(run_case)
