"""`concurrent.futures.wait` and `as_completed`, when a future finishes at any point inside them."""

import _thread
import concurrent.futures as cf
import weakref

import pytest
from harness import SHORT_TIMEOUT, TEST_TIMEOUT, BackgroundCall, Payload
from injection import for_each_injection_point
from verified_pool import Future


@pytest.fixture(params=[Future, cf.Future], ids=["ours only", "with a standard future"])
def other_future_class(request):
    return request.param


def test_wait_counts_each_future_once(make_busy_pool, other_future_class):
    pool = make_busy_pool()

    def run_case(point):
        done, racing, pending = pool.submit(int), pool.submit(int), other_future_class()
        done.cancel()

        def complete_pending():
            racing.cancel()
            if not pending.done():
                blocked_calls.append(None)
                pending.set_result(None)

        blocked_calls, futures = [], {done, racing, pending}
        result = point.run(lambda: cf.wait(futures, TEST_TIMEOUT), racing.cancel, complete_pending)
        assert result.done == futures and len(blocked_calls) == 1

    for_each_injection_point(run_case)


def test_as_completed_yields_each_future_once(make_busy_pool, other_future_class):
    pool = make_busy_pool()

    def run_case(point):
        done, racing, pending = pool.submit(int), pool.submit(int), other_future_class()
        done.cancel()

        def complete_all():
            racing.cancel()
            racing._wake_waiters()  # as the retry after Ctrl-C does
            if not pending.done():
                pending.set_result(None)

        futures = [done, racing, pending]
        yielded = point.run(lambda: list(cf.as_completed(futures, TEST_TIMEOUT)), racing.cancel, complete_all)
        assert sorted(yielded, key=id) == sorted(futures, key=id)

    for_each_injection_point(run_case)


def test_first_exception_returns_on_failure_only(make_busy_pool, other_future_class):
    pool = make_busy_pool()
    succeeding, failing, pending = pool.submit(int), other_future_class(), pool.submit(int)
    waiter = BackgroundCall(cf.wait, [succeeding, failing, pending], None, cf.FIRST_EXCEPTION)
    waiter.wait_until_blocked()
    succeeding.set_result(0)
    failing.set_exception(ValueError())
    assert waiter.result() == ({succeeding, failing}, {pending})
    assert isinstance(failing.exception(), ValueError)


def test_state_attribute_follows_the_task(make_busy_pool, make_blocker, blocker):
    pool, second_blocker = make_busy_pool(), make_blocker()
    future, cancelled = pool.submit(second_blocker), pool.submit(int)
    assert not cf.wait([future, cancelled], SHORT_TIMEOUT).done
    assert (future._state, cancelled._state) == ("PENDING", "PENDING")
    cancelled.cancel()
    blocker.release()
    second_blocker.wait_until_started()
    assert (future._state, cancelled._state) == ("RUNNING", "CANCELLED_AND_NOTIFIED")
    second_blocker.release()
    future.result(TEST_TIMEOUT)
    assert future._state == "FINISHED"


def test_as_completed_releases_a_yielded_future(make_busy_pool):
    pool = make_busy_pool()
    futures = [pool.submit(int) for _ in range(2)]
    assert not cf.wait(futures, 0).done
    futures[0].set_result(payload := Payload())
    iterator, reference = cf.as_completed(futures), weakref.ref(payload)
    assert next(iterator) is futures[0]
    del futures[0], payload
    assert reference() is None
    futures[0].cancel()
    assert list(iterator) == futures


def test_as_completed_yields_standard_future_that_finishes_during_registration():
    """As if a finalizer completed it while the waiter is registered with it, and not yet with our future."""

    class CompletingWaiterList(list):
        def append(self, waiter):
            super().append(waiter)
            reference().set_result(None)

    class FirstFuture(cf.Future):
        def __hash__(self):
            return 0  # so that it comes first in a set

    standard, pending = FirstFuture(), Future()
    standard._waiters, reference = CompletingWaiterList(), weakref.ref(standard)
    iterator = cf.as_completed([standard, pending], TEST_TIMEOUT)
    assert next(iterator) is standard
    pending.cancel()
    assert next(iterator) is pending
    del standard
    assert reference() is None


def test_cancelling_observed_futures_starts_no_thread(make_busy_pool, monkeypatch):
    pool = make_busy_pool()
    futures = [pool.submit(int) for _ in range(10)]
    waiter = BackgroundCall(lambda: list(cf.as_completed(futures))).wait_until_blocked()
    monkeypatch.setattr(_thread, "start_new_thread", None)
    monkeypatch.setattr(_thread, "allocate_lock", None)
    assert all(future.cancel() for future in futures)
    monkeypatch.undo()
    assert waiter.result() == futures
