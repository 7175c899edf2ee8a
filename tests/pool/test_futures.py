import asyncio
import concurrent.futures as cf
import inspect
import re
import threading
import traceback
import weakref
from datetime import timedelta

import pytest
from harness import (
    ROOT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    FatalError,
    Payload,
    raise_error,
    wait_until,
)
from verified_pool import CallerRunsPolicy, Future


def get_state_flags(future):
    return future.running(), future.done(), future.cancelled()


def test_pool_and_future_subclass_standard_types(make_pool):
    pool = make_pool(1)
    assert isinstance(pool, cf.ThreadPoolExecutor)
    assert isinstance(pool.submit(int), cf.Future)
    assert pool.execute(int) is None


def test_future_state_transitions(make_busy_pool, blocker, make_blocker):
    task_blocker = make_blocker()
    future = make_busy_pool().submit(lambda: task_blocker() or 7)
    assert get_state_flags(future) == (False, False, False)
    assert repr(future).endswith("state=pending>")
    blocker.release()
    task_blocker.wait_until_started()
    assert not future.cancel()
    assert get_state_flags(future) == (True, False, False)
    task_blocker.release()
    assert (future.result(TEST_TIMEOUT), future.exception()) == (7, None)
    assert not future.cancel()
    assert get_state_flags(future) == (False, True, False)
    assert repr(future).endswith("state=finished returned int>")


def test_cancelled_future_raises_in_every_wait(make_busy_pool):
    future = make_busy_pool().submit(int)
    waiter = BackgroundCall(future.result).wait_until_blocked()
    assert future.cancel()
    assert future.cancel()
    assert get_state_flags(future) == (False, True, True)
    for wait in (waiter.result, future.result, future.exception):
        with pytest.raises(cf.CancelledError):
            wait()


@pytest.mark.parametrize("timeout", [-1, 0, SHORT_TIMEOUT, timedelta(seconds=SHORT_TIMEOUT)], ids=str)
@pytest.mark.parametrize("wait", ["result", "exception"])
def test_timeout_leaves_future_pending(make_busy_pool, blocker, wait, timeout):
    future = make_busy_pool().submit(abs, -1)
    with pytest.raises(cf.TimeoutError):
        getattr(future, wait)(timeout)
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 1


def test_completion_wakes_all_waiters(make_busy_pool, blocker):
    future = make_busy_pool().submit(abs, -1)
    waiters = [BackgroundCall(future.result).wait_until_blocked() for _ in range(4)]
    blocker.release()
    assert [waiter.result() for waiter in waiters] == [1] * 4


def test_falsy_exception_is_raised_with_task_traceback(make_pool):
    class FalsyError(Exception):
        def __len__(self):
            return 0

    future = make_pool(1).submit(raise_error, FalsyError())
    with pytest.raises(FalsyError) as raised:
        future.result(TEST_TIMEOUT)
    assert repr(future).endswith("state=finished raised FalsyError>")
    assert traceback.extract_tb(raised.tb)[-1].name == "raise_error"


@pytest.mark.parametrize("outcome", ["result", "error", "cancel"])
def test_callbacks_run_once_in_order_after_completion(make_busy_pool, blocker, outcome):
    pool, calls = make_busy_pool(), []
    future = pool.submit(divmod, 1, outcome == "result")
    for number in range(3):
        future.add_done_callback(lambda done, number=number: calls.append((number, done.done())))
    future.cancel() if outcome == "cancel" else blocker.release()
    wait_until(lambda: len(calls) == 3)
    future.cancel()
    future.add_done_callback(lambda _: calls.append(threading.current_thread()))
    assert calls == [(0, True), (1, True), (2, True), threading.current_thread()]


def test_first_fatal_callback_error_is_raised_and_second_is_reported(make_busy_pool, uncaught_errors):
    future, errors = make_busy_pool().submit(int), [FatalError(), FatalError()]
    for error in errors:
        future.add_done_callback(lambda _, error=error: raise_error(error))
    with pytest.raises(FatalError) as raised:
        future.cancel()
    assert [raised.value, *uncaught_errors] == errors


def test_waiters_wake_before_callbacks_finish(make_busy_pool, blocker, make_blocker):
    future = make_busy_pool().submit(abs, -1)
    future.add_done_callback(make_blocker())
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize(
    ("return_when", "completion_count"),
    [(cf.FIRST_COMPLETED, 1), (cf.FIRST_EXCEPTION, 2), (cf.ALL_COMPLETED, 3)],
)
@pytest.mark.parametrize("standard", range(3), ids="standard future at {}".format)
def test_wait_accepts_mixed_future_types(make_pool, make_blocker, return_when, completion_count, standard):
    blockers = [make_blocker() for _ in range(3)]
    pools = [make_pool(1) for _ in blockers]
    pools[standard] = cf.ThreadPoolExecutor(1)
    futures = [
        pool.submit(lambda blocker, divisor: blocker() or 1 / divisor, blocker, divisor)
        for pool, blocker, divisor in zip(pools, blockers, (1, 0, 1), strict=True)
    ]
    waiter = BackgroundCall(cf.wait, futures, return_when=return_when)
    for index in range(completion_count):
        waiter.wait_until_blocked()
        blockers[index].release()
        futures[index].exception(TEST_TIMEOUT)
    assert waiter.result() == (set(futures[:completion_count]), set(futures[completion_count:]))


def test_as_completed_yields_in_completion_order(make_busy_pool, blocker):
    pool, standard = make_busy_pool(), cf.Future()
    early, cancelled, run = (pool.submit(int) for _ in range(3))
    early.cancel()
    stream = cf.as_completed([run, standard, cancelled, early, run], TEST_TIMEOUT)
    assert next(stream) is early
    for finish, future in [(cancelled.cancel, cancelled), (lambda: standard.set_result(1), standard)]:
        finish()
        assert next(stream) is future
    blocker.release()
    assert list(stream) == [run]


def test_wait_and_as_completed_time_out(make_busy_pool):
    future = make_busy_pool().submit(int)
    assert cf.wait([future], SHORT_TIMEOUT).not_done == {future}
    with pytest.raises(cf.TimeoutError):
        next(cf.as_completed([future], SHORT_TIMEOUT))


def test_waits_racing_with_completion_miss_no_future(make_pool):
    pool = make_pool(3)
    for _ in range(300):
        futures = [pool.submit(int) for _ in range(4)]
        assert sorted(cf.as_completed(futures[:2], TEST_TIMEOUT), key=futures.index) == futures[:2]
        assert not cf.wait(futures, TEST_TIMEOUT).not_done


def test_wrap_future_delivers_result_and_exception(make_pool):
    async def main(pool):
        assert await asyncio.wrap_future(pool.submit(abs, -1)) == 1
        with pytest.raises(ZeroDivisionError):
            await asyncio.wrap_future(pool.submit(divmod, 1, 0))

    asyncio.run(main(make_pool(1)))


def test_future_can_be_completed_manually_once(make_busy_pool, blocker):
    pool, ran, error = make_busy_pool(), [], ValueError()
    queued, standalone = pool.submit(ran.append, 1), Future()
    assert standalone.set_running_or_notify_cancel()
    assert standalone.running()
    assert not standalone.cancel()
    standalone.set_exception(error)
    queued.set_result("manual")
    for future in (queued, standalone):
        with pytest.raises(cf.InvalidStateError):
            future.set_result(2)
    assert (queued.result(0), standalone.exception(0), pool.stats().queued) == ("manual", error, 0)
    blocker.release()
    pool.shutdown()
    assert ran == []


def test_running_task_cannot_be_completed_manually(make_pool, blocker):
    (future,) = blocker.block_workers(make_pool(1))
    with pytest.raises(cf.InvalidStateError):
        future.set_result(1)
    assert not future.run()


def test_finished_future_releases_cause_of_its_rejection(make_pool):
    """The traceback of the thread factory's error references the frames that hold the task's arguments."""
    pool = make_pool(1, thread_factory=lambda _: 1 / 0, rejection_policy=CallerRunsPolicy())
    argument = Payload()
    future, reference = pool.submit(bool, argument), weakref.ref(argument)
    del argument
    assert (future.result(0), reference()) == (True, None)


def test_write_once_keys_name_declared_fields():
    """Renaming a field but not its `__dict__.setdefault` key would silently split it in two."""
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "pool").rglob("*.py"))
    keys = set(re.findall(r'__dict__\.setdefault\(\s*"(\w+)"', sources))
    assert keys and keys <= set(inspect.get_annotations(Future))
