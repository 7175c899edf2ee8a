import concurrent.futures as cf
import gc
import itertools
import weakref
from functools import partial

import pytest
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    Payload,
    raise_error,
    wait_for_stats,
    wait_until,
)
from verified_pool import (
    ArrayBlockingQueue,
    CallerRunsPolicy,
    DiscardPolicy,
    Interrupted,
    RejectedExecutionError,
    SynchronousQueue,
    sleep,
)

SLEEP_UNTIL_INTERRUPTED = partial(sleep, LONG_TIMEOUT)


@pytest.mark.parametrize("options", [{}, {"chunksize": 7}, {"buffersize": 1}, {"buffersize": 99}], ids=str)
def test_map_zips_iterables_and_preserves_order(make_pool, options):
    pool = make_pool(3)
    assert list(pool.map(pow, range(30), [2] * 20, **options)) == [number**2 for number in range(20)]
    assert list(pool.map(abs, [], **options)) == []


def test_map_submits_eagerly(make_busy_pool):
    pool = make_busy_pool()
    pool.map(abs, range(5))
    assert pool.stats().queued == 5


def test_map_reads_at_most_buffersize_ahead(make_pool):
    source = itertools.count()
    results = make_pool(2).map(abs, source, buffersize=4)
    assert list(itertools.islice(results, 10)) == list(range(10))
    assert next(source) == 14


def test_map_raises_at_index_of_failed_item(make_pool):
    results = make_pool(2).map(divmod, [6, 6, 6], [3, 0, 2])
    assert next(results) == (2, 0)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_timeout_cancels_remaining_tasks(make_busy_pool):
    pool = make_busy_pool()
    with pytest.raises(cf.TimeoutError):
        next(pool.map(abs, range(3), timeout=SHORT_TIMEOUT))
    wait_for_stats(pool, queued=0, cancelled=3)


def test_closing_map_cancels_remaining_tasks(make_pool, blocker):
    pool = make_pool(1)
    results = pool.map(lambda number: number and blocker(), range(5))
    assert next(results) == 0
    blocker.wait_until_started()
    results.close()
    wait_for_stats(pool, queued=0, cancelled=3)


@pytest.mark.parametrize(
    "bulk_call",
    [
        lambda pool: pool.map(abs, range(3)),
        lambda pool: pool.invoke_all([int] * 3),
        lambda pool: pool.invoke_any([int] * 3),
    ],
    ids=["map", "invoke_all", "invoke_any"],
)
def test_rejection_cancels_submitted_tasks(make_busy_pool, bulk_call):
    pool = make_busy_pool(queue=ArrayBlockingQueue(2))
    with pytest.raises(RejectedExecutionError):
        bulk_call(pool)
    wait_for_stats(pool, queued=0, cancelled=2, rejected=1)


def test_map_calls_overridden_submit(make_pool):
    pool, calls = make_pool(1), []
    submit = pool.submit
    pool.submit = lambda *args: calls.append(args) or submit(*args)
    assert list(pool.map(abs, [-1, -2])) == [1, 2]
    assert calls == [(abs, -1), (abs, -2)]


def test_invoke_all_returns_done_futures_in_order(make_pool):
    pool, error = make_pool(2), ValueError()
    first, second, third = pool.invoke_all(iter([int, partial(raise_error, error), str]))
    assert (first.result(0), second.exception(0), third.result(0)) == (0, error, "")
    assert pool.invoke_all([]) == []


def test_invoke_all_timeout_interrupts_running_and_cancels_queued(make_pool):
    futures = make_pool(1).invoke_all([SLEEP_UNTIL_INTERRUPTED] * 3, 0.05)
    assert all(future.cancelled() for future in futures[1:])
    assert futures[0].cancelled() or isinstance(futures[0].exception(TEST_TIMEOUT), Interrupted)


@pytest.mark.parametrize("timeout", [0, -1])
def test_invoke_all_with_expired_timeout_submits_nothing(make_pool, timeout):
    pool = make_pool(1)
    assert [future.cancelled() for future in pool.invoke_all([int, int], timeout)] == [True, True]
    assert pool.stats().largest_pool_size == 0


def test_bulk_calls_return_when_tasks_are_discarded(make_busy_pool):
    pool = make_busy_pool(queue=SynchronousQueue(), rejection_policy=DiscardPolicy())
    assert isinstance(pool.invoke_all([int])[0].exception(0), RejectedExecutionError)
    with pytest.raises(RejectedExecutionError):
        pool.invoke_any([int, int])


def test_bulk_calls_return_after_shutdown_now(make_busy_pool):
    pool = make_busy_pool()
    all_call, any_call = (
        BackgroundCall(pool.invoke_all, [int] * 2),
        BackgroundCall(pool.invoke_any, [int] * 2),
    )
    wait_for_stats(pool, queued=4)
    pool.shutdown_now()
    assert all(future.cancelled() for future in all_call.result())
    with pytest.raises(cf.CancelledError):
        any_call.result()


def test_invoke_any_returns_first_success_and_stops_other_tasks(make_pool):
    pool = make_pool(3)
    assert (
        pool.invoke_any([SLEEP_UNTIL_INTERRUPTED, partial(raise_error, ValueError()), partial(abs, -1)]) == 1
    )
    wait_until(lambda: pool.stats().active == 0)


def test_invoke_any_raises_last_failure(make_pool):
    with pytest.raises(KeyError):
        make_pool(1).invoke_any([partial(raise_error, ValueError()), partial(raise_error, KeyError())])


def test_invoke_any_timeout_stops_all_tasks(make_pool):
    pool = make_pool(1)
    with pytest.raises(cf.TimeoutError):
        pool.invoke_any([SLEEP_UNTIL_INTERRUPTED] * 3, SHORT_TIMEOUT)
    wait_for_stats(pool, active=0, queued=0)


def test_map_runs_submitted_items_when_input_raises(make_busy_pool, blocker):
    pool, rows = make_busy_pool(), []
    with pytest.raises(ZeroDivisionError):
        pool.map(rows.append, (6 // divisor for divisor in (3, 2, 0)))
    blocker.release()
    pool.shutdown()
    assert rows == [2, 3]


def test_map_rejects_non_callable_even_without_input(make_pool):
    with pytest.raises(TypeError, match="fn must be a callable, not None"):
        make_pool(1).map(None, [])


def submit_standard_future(fn, *args):
    """An override of `submit` whose future is pending if the call returns None, and otherwise done."""
    future = cf.Future()
    if (result := fn(*args)) is not None:
        future.set_result(result)
    return future


def test_map_accepts_standard_futures_from_overridden_submit(make_pool):
    pool = make_pool(1)
    pool.submit = submit_standard_future
    results = pool.map(lambda item: item, [1, None, 3], timeout=0)
    assert next(results) == 1
    with pytest.raises(cf.TimeoutError):
        BackgroundCall(next, results).result()


def test_invoke_calls_accept_standard_futures_from_overridden_submit(make_pool):
    pool = make_pool(1)
    pool.submit = submit_standard_future
    assert [future.result(0) for future in pool.invoke_all([int, str])] == [0, ""]
    assert pool.invoke_any([lambda: None, int]) == 0
    assert pool.invoke_all([lambda: None], SHORT_TIMEOUT)[0].cancelled()


@pytest.mark.parametrize("method", ["map", "invoke_any"])
def test_other_failures_are_not_logged_after_an_outcome(make_busy_pool, caplog, method):
    pool = make_busy_pool(queue=SynchronousQueue(), rejection_policy=CallerRunsPolicy())
    gc.collect()  # the futures of earlier tests
    caplog.clear()
    if method == "map":
        assert next(pool.map(int, "0x")) == 0
    else:
        assert pool.invoke_any([partial(int, "x"), int]) == 0
    gc.collect()
    assert caplog.records == []


def test_exception_from_map_does_not_retain_later_results(make_busy_pool):
    pool = make_busy_pool(queue=SynchronousQueue(), rejection_policy=CallerRunsPolicy())
    payloads = [Payload()]
    reference = weakref.ref(payloads[0])
    with pytest.raises(IndexError) as raised:
        next(pool.map(list.pop, [[], payloads]))
    assert raised.tb is not None and reference() is None


def test_running_task_of_invoke_any_does_not_retain_unused_results(make_pool, make_blocker):
    pool = make_pool(2, queue=SynchronousQueue(), rejection_policy=CallerRunsPolicy())
    running, winner, payloads = make_blocker(), make_blocker(), [Payload()]
    reference = weakref.ref(payloads[0])

    def finish_second():
        running.wait_until_started()
        winner.wait_until_started()
        winner.release()
        wait_for_stats(pool, active=1)
        return payloads.pop()

    assert pool.invoke_any([running, winner, finish_second]) is None
    wait_until(lambda: reference() is None)
