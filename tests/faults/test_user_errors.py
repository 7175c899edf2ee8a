"""An exception in user code is reported once, the future completes, and the pool loses no worker."""

import threading
from contextlib import contextmanager

import pytest
from harness import (
    ERROR_TYPES,
    TEST_TIMEOUT,
    LifoTaskQueue,
    assert_max_concurrency,
    raise_error,
    wait_for_stats,
    wait_until,
)
from verified_pool import (
    ArrayBlockingQueue,
    BrokenThreadPool,
    PriorityBlockingQueue,
    RejectedExecutionError,
    ThreadPoolExecutor,
    get_worker_resource,
)


@pytest.fixture(params=ERROR_TYPES)
def error(request):
    return request.param()


def create_raise_once(error, fallback=lambda *_: None):
    """Return a function that raises `error` on its first call, and calls `fallback` afterwards."""
    pending = [error]

    def call(*args):
        try:
            raised = pending.pop()
        except IndexError:
            return fallback(*args)
        raise raised

    return call


def get_logged_errors(caplog):
    return [record.exc_info[1] for record in caplog.records if record.name == "concurrent.futures"]


def create_class_with_hooks(**hooks):
    return type("Pool", (ThreadPoolExecutor,), hooks)


def test_error_in_submitted_task(make_pool, uncaught_errors, error):
    pool = make_pool(2)
    assert pool.submit(raise_error, error).exception(TEST_TIMEOUT) is error
    assert_max_concurrency(pool)
    assert uncaught_errors == []
    wait_for_stats(pool, failed=1, completed=3)


def test_error_in_executed_task(make_pool, uncaught_errors, error):
    pool = make_pool(1)
    pool.execute(raise_error, error)
    assert_max_concurrency(pool)
    assert uncaught_errors == [error]


def test_error_in_excepthook(make_pool, monkeypatch, capsys, error):
    monkeypatch.setattr(threading, "excepthook", create_raise_once(error))
    pool = make_pool(1)
    pool.execute(raise_error, OSError())
    assert_max_concurrency(pool)
    assert type(error).__name__ in capsys.readouterr().err


def test_error_in_callback_on_worker(make_busy_pool, blocker, caplog, uncaught_errors, error):
    pool, later_calls = make_busy_pool(), []
    future = pool.submit(abs, -1)
    future.add_done_callback(create_raise_once(error))
    future.add_done_callback(later_calls.append)
    blocker.release()
    assert_max_concurrency(pool)
    assert (future.result(0), later_calls, get_logged_errors(caplog), uncaught_errors) == (
        1,
        [future],
        [error],
        [],
    )


def test_error_in_callback_during_shutdown_now(make_busy_pool, caplog, error):
    """Off the workers a BaseException may be Ctrl-C, so it propagates after every callback has run."""
    pool, later_calls, raised = make_busy_pool(), [], []
    futures = [pool.submit(int) for _ in range(2)]
    futures[0].add_done_callback(create_raise_once(error))
    for future in futures:
        future.add_done_callback(later_calls.append)
    try:
        pool.shutdown_now()
    except BaseException as caught:
        raised.append(caught)
    assert later_calls == futures
    assert (get_logged_errors(caplog), raised) == (
        ([error], []) if isinstance(error, Exception) else ([], [error])
    )


@pytest.mark.parametrize("submit_method", ["submit", "execute"])
def test_error_in_before_execute_fails_task(make_pool, uncaught_errors, error, submit_method):
    ran, after = [], []
    hooks = create_class_with_hooks(
        before_execute=create_raise_once(error), after_execute=lambda _, task, error: after.append(task)
    )
    pool = make_pool(1, pool_class=hooks)
    future = getattr(pool, submit_method)(ran.append, 1)
    assert_max_concurrency(pool)
    assert (ran, uncaught_errors, len(after)) == ([], [error], 1)
    assert submit_method == "execute" or future.exception(0) is error


def test_error_in_after_execute_preserves_result(make_pool, uncaught_errors, error):
    calls = []
    pool = make_pool(
        1,
        pool_class=create_class_with_hooks(
            after_execute=create_raise_once(error, lambda *args: calls.append(args))
        ),
    )
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert (uncaught_errors, calls) == ([error], [])
    assert_max_concurrency(pool)


def test_error_in_terminated_on_worker(make_busy_pool, blocker, uncaught_errors, error):
    pool = make_busy_pool(pool_class=create_class_with_hooks(terminated=create_raise_once(error)))
    pool.shutdown(wait=False)
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    assert uncaught_errors == [error]


def test_error_in_terminated_on_caller(make_pool, uncaught_errors, error):
    pool = make_pool(1, pool_class=create_class_with_hooks(terminated=create_raise_once(error)))
    try:
        pool.shutdown()
    except BaseException as caught:
        uncaught_errors.append(caught)
    assert pool.is_terminated()
    assert uncaught_errors == [error]


def test_error_in_initializer_breaks_pool(make_pool, blocker, caplog, uncaught_errors, error):
    pool, ran = make_pool(1, initializer=lambda: (blocker(), raise_error(error))), []
    futures = [pool.submit(ran.append, number) for number in range(4)]
    futures.pop(1).cancel()
    logged_at_failure = []
    futures[0].add_done_callback(lambda _: logged_at_failure.extend(get_logged_errors(caplog)))
    blocker.release()
    for future in futures:
        assert isinstance(future.exception(TEST_TIMEOUT), BrokenThreadPool)
        assert future.exception().__cause__ is error
    assert pool.await_termination(TEST_TIMEOUT)
    assert (ran, get_logged_errors(caplog), uncaught_errors) == ([], [error], [])
    assert logged_at_failure == [error]


def test_error_in_context_exit_is_reported(make_pool, uncaught_errors):
    @contextmanager
    def open_resource():
        yield "resource"
        raise OSError(get_worker_resource())

    hooks = create_class_with_hooks(terminated=lambda _: get_worker_resource())
    pool = make_pool(1, pool_class=hooks, worker_context=open_resource)
    pool.submit(pool.shutdown, wait=False)
    assert pool.await_termination(TEST_TIMEOUT)
    exit_error, hook_error = uncaught_errors
    assert exit_error.args == ("resource",)
    assert "has not entered one" in str(hook_error)


def test_error_in_thread_factory(make_pool, uncaught_errors, error):
    pool, ran = (
        make_pool(2, thread_factory=create_raise_once(error, lambda target: threading.Thread(target=target))),
        [],
    )
    with pytest.raises((RejectedExecutionError, type(error))) as raised:
        pool.submit(ran.append, 1)
    assert (raised.value.__cause__ if isinstance(error, Exception) else raised.value) is error
    assert_max_concurrency(pool)
    assert (ran, uncaught_errors) == ([], [])


def test_error_in_rejection_policy(make_busy_pool, blocker, uncaught_errors, error):
    tasks, ran = [], []
    pool = make_busy_pool(
        queue=ArrayBlockingQueue(1), rejection_policy=lambda task, _: (tasks.append(task), raise_error(error))
    )
    queued = pool.submit(int)
    with pytest.raises(type(error)):
        pool.submit(ran.append, 1)
    assert tasks[0].done()
    blocker.release()
    queued.result(TEST_TIMEOUT)
    assert_max_concurrency(pool)
    assert (ran, uncaught_errors) == ([], [])


@pytest.mark.parametrize("fault_point", ["before inserting", "after inserting", "key"])
def test_error_in_queue_offer(make_busy_pool, blocker, uncaught_errors, error, fault_point):
    class FaultyQueue(LifoTaskQueue):
        def offer(self, task):
            if fault_point == "after inserting":
                super().offer(task)
            fail()
            return task in self.tasks or super().offer(task)

    fail, ran = create_raise_once(error, lambda *_: 0), []
    pool = make_busy_pool(queue=PriorityBlockingQueue(key=fail) if fault_point == "key" else FaultyQueue())
    with pytest.raises(type(error)):
        pool.submit(ran.append, 1)
    blocker.release()
    assert_max_concurrency(pool)
    assert (ran, uncaught_errors, len(pool.queue)) == ([], [], 0)


@pytest.mark.parametrize("fault_point", ["before taking", "after taking"])
def test_error_in_queue_poll(make_busy_pool, blocker, uncaught_errors, error, fault_point):
    queue = LifoTaskQueue()
    fail = create_raise_once(error, lambda: LifoTaskQueue.poll(queue))
    queue.poll = lambda: (
        fault_point == "after taking" and not uncaught_errors and LifoTaskQueue.poll(queue),
        fail(),
    )[1]
    pool = make_busy_pool(queue=queue)
    futures = [pool.submit(abs, -number) for number in range(3)]
    blocker.release()
    assert [future.result(TEST_TIMEOUT) for future in futures] == [0, 1, 2]
    assert uncaught_errors == [error]


def test_error_in_queue_remove(make_busy_pool, blocker, uncaught_errors, error):
    queue, ran = LifoTaskQueue(), []
    queue.remove = create_raise_once(error, queue.remove)
    pool = make_busy_pool(queue=queue)
    future = pool.submit(ran.append, 1)
    try:
        future.cancel()
    except BaseException as caught:
        uncaught_errors.append(caught)
    assert future.cancelled()
    blocker.release()
    assert_max_concurrency(pool)
    assert (ran, uncaught_errors) == ([], [error])


@pytest.mark.parametrize("when", ["before", "after"])
def test_error_in_thread_wrapper_loses_no_worker(make_pool, uncaught_errors, when):
    """A factory's wrapper fails before it calls the worker's target, or once that has returned."""
    error = OSError()
    fail = create_raise_once(error)

    def factory(target):
        return threading.Thread(target=lambda: (fail(), target()) if when == "before" else (target(), fail()))

    pool = make_pool(1, core_workers=0, keep_alive=0, thread_factory=factory)
    future = pool.submit(int)
    wait_until(future.done, "the task to end")
    wait_until(lambda: uncaught_errors == [error])
    assert_max_concurrency(pool)
