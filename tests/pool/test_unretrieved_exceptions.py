"""An exception that is never retrieved is logged once, when its future is released."""

import asyncio
import gc
import sys
from contextlib import suppress
from functools import partial

import pytest
import verified_pool as vp
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, BackgroundCall, raise_error, wait_until
from injection import for_each_injection_point


def fail(*_):
    raise ValueError("row 7")


@pytest.fixture
def get_logged_errors(caplog):
    """Shuts the pool down, and returns the types of the exceptions that were logged."""
    gc.collect()  # the futures of earlier tests
    caplog.clear()

    def get_errors(pool):
        pool.shutdown()
        return [type(record.exc_info[1]) for record in caplog.records if record.name == "verified_pool"]

    return get_errors


def submit_subtask_after_shutdown(pool):
    pool.submit(lambda: (pool.shutdown(wait=False), pool.submit(int)))


def consume_first_error(pool):
    with pytest.raises(ValueError):
        next(pool.map(fail, range(5)))


async def await_wrapped_future(pool):
    await asyncio.gather(asyncio.wrap_future(pool.submit(fail)), return_exceptions=True)


@pytest.mark.parametrize(
    ("use_pool", "expected"),
    [
        (lambda pool: pool.submit(fail), [ValueError]),
        (lambda pool: pool.submit(fail).add_done_callback(id), [ValueError]),
        (lambda pool: pool.map(fail, range(3)), [ValueError] * 3),
        (lambda pool: pool.invoke_all([fail]), [ValueError]),
        (submit_subtask_after_shutdown, [vp.RejectedExecutionError]),
        (lambda pool: pool.submit(fail).exception(), []),
        (lambda pool: pool.submit(fail).add_done_callback(vp.Future.exception), []),
        (lambda pool: asyncio.run(await_wrapped_future(pool)), []),
        (lambda pool: pool.submit(vp.sleep, LONG_TIMEOUT).interrupt(), []),
        (lambda pool: next(pool.map(divmod, [1, 1, 1], [1, 0, 0])), []),
        (consume_first_error, []),
        (lambda pool: pool.invoke_any([fail, int, fail]), []),
    ],
)
def test_only_unretrieved_exceptions_are_logged(make_pool, get_logged_errors, use_pool, expected):
    pool = make_pool(1)
    use_pool(pool)
    assert pool.wait_until_idle()
    assert get_logged_errors(pool) == expected


def test_record_has_task_name_and_traceback(make_pool, get_logged_errors, caplog):
    pool = make_pool(1)
    pool.submit(partial(raise_error, KeyError(1)))
    assert get_logged_errors(pool) == [KeyError]
    assert "task 'raise_error'" in caplog.text and "raise error" in caplog.text


@pytest.mark.parametrize("policy", [vp.DiscardPolicy(), vp.DiscardOldestPolicy()], ids=repr)
def test_dropped_and_cancelled_tasks_are_not_logged(make_busy_pool, blocker, get_logged_errors, policy):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1), rejection_policy=policy)
    pool.submit(fail).cancel()
    for _ in range(3):
        pool.submit(int)
    blocker.release()
    assert get_logged_errors(pool) == []


def test_exception_is_not_logged_after_a_blocked_call_retrieves_it(
    make_busy_pool, blocker, get_logged_errors
):
    pool = make_busy_pool()
    waiter = BackgroundCall(pool.submit(fail).exception).wait_until_blocked()
    blocker.release()
    assert type(waiter.result()) is ValueError
    del waiter
    assert get_logged_errors(pool) == []


def test_expired_queue_timeout_is_logged(make_busy_pool, blocker, get_logged_errors):
    pool = make_busy_pool()
    wait_until(pool.with_options(queue_timeout=SHORT_TIMEOUT).submit(int).done)
    blocker.release()
    wait_until(lambda: get_logged_errors(pool), "the timer thread to release the future")
    assert get_logged_errors(pool) == [vp.TaskTimeoutError]


@pytest.mark.parametrize("method", ["submit", "execute"])
def test_keyboard_interrupt_of_caller_run_task_is_only_raised(
    make_busy_pool, blocker, get_logged_errors, uncaught_errors, method
):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())
    with pytest.raises(KeyboardInterrupt):
        getattr(pool, method)(raise_error, KeyboardInterrupt)
    gc.collect()  # the traceback references the future
    blocker.release()
    assert (get_logged_errors(pool), uncaught_errors) == ([], [])


@pytest.mark.parametrize("method", ["run", "exception"])
def test_future_is_finalized_without_error_after_ctrl_c(make_busy_pool, monkeypatch, method):
    pool, unraisable_errors = make_busy_pool(), []
    monkeypatch.setattr(sys, "unraisablehook", lambda details: unraisable_errors.append(details.exc_value))

    def run_case(point):
        future = pool.submit(fail)
        if method == "exception":
            future.set_exception(ValueError())
        with suppress(KeyboardInterrupt):
            point.run(getattr(future, method), partial(raise_error, KeyboardInterrupt))

    for_each_injection_point(run_case)
    gc.collect()
    # An interrupt is itself unraisable if it arrives in a finalizer.
    assert {type(error) for error in unraisable_errors} <= {KeyboardInterrupt}


def test_ctrl_c_propagates_from_exception_of_failed_task(make_busy_pool):
    future = make_busy_pool().submit(fail)
    future.run()

    def run_case(point):
        with suppress(KeyboardInterrupt):
            point.run(future.exception, partial(raise_error, KeyboardInterrupt))
            assert not point.location, "the KeyboardInterrupt was swallowed"

    for_each_injection_point(run_case)


def test_error_of_callable_whose_attribute_lookup_raises_is_kept(
    make_pool, get_logged_errors, uncaught_errors
):
    class AttributeDict(dict):
        __getattr__ = dict.__getitem__
        __call__ = fail

    pool = make_pool(1)
    assert type(pool.submit(AttributeDict()).exception()) is ValueError
    pool.submit(AttributeDict())
    assert (get_logged_errors(pool), uncaught_errors) == ([ValueError], [])


def test_signal_handler_error_propagates_from_attribute_lookup_of_callable(make_busy_pool):
    def handle_signal(frame):
        raise TimeoutError

    class Proxy:
        __call__ = fail

        def __getattr__(self, name):
            handle_signal(sys._getframe())

    future = make_busy_pool().submit(Proxy())
    with pytest.raises(TimeoutError):
        future.run()
    assert future.done()


def test_exception_of_execute_is_reported_and_not_logged(make_pool, get_logged_errors, uncaught_errors):
    pool = make_pool(1)
    pool.execute(fail)
    assert (get_logged_errors(pool), len(uncaught_errors)) == ([], 1)
