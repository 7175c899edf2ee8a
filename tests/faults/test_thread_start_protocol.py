"""The two ways to start a worker, directly and from a helper thread, behave like `Thread.start`."""

import contextvars
import sys
import threading
from functools import partial

import pytest
from faults.signal_points import create_delayed_thread, run_with_handler
from harness import TEST_TIMEOUT, BackgroundCall, raise_error, wait_until
from injection import for_each_injection_point
from verified_pool import Reason, RejectedExecutionError
from verified_pool.base import _platform, _thread_start


class RecordingThread(threading.Thread):
    """A subclass, so the main thread starts it from a helper thread."""

    def __init__(self, starter_ids, target):
        super().__init__(target=target)
        self.starter_ids = starter_ids

    def start(self):
        self.starter_ids.append(threading.get_ident())
        super().start()


def test_start_returns_once_thread_is_alive(make_pool, blocker):
    threads, liveness_at_wakeup = [], []

    def record_wakeup(frame, event, function):
        if event == "c_call" and function.__name__ == "release":
            sys.setprofile(None)
            liveness_at_wakeup.append(threads[0].is_alive())

    def create_thread(target):
        threads.append(create_delayed_thread(target, lambda: (blocker(), sys.setprofile(record_wakeup))))
        return threads[0]

    pool = make_pool(1, thread_factory=create_thread)
    call = BackgroundCall(pool.prestart_core_worker).wait_until_blocked()
    blocker.wait_until_started()
    assert pool._threads == set()
    blocker.release()
    assert call.result()
    assert (liveness_at_wakeup, pool._threads) == ([True], set(threads))


@pytest.mark.parametrize("thread_factory", [None, partial(RecordingThread, [])], ids=["direct", "helper"])
def test_start_retains_no_lock(make_pool, thread_factory):
    locks = set(_platform.pending_helper_locks)
    make_pool(1, thread_factory=thread_factory).prestart_core_worker()
    assert _platform.pending_helper_locks <= locks


def test_keyboard_interrupt_leaves_no_unstarted_thread_listed(make_pool):
    def run_case(point):
        threads = []
        pool = make_pool(
            1, thread_factory=lambda target: threads.append(threading.Thread(target=target)) or threads[-1]
        )
        point.run_with_keyboard_interrupt(pool.prestart_core_worker)
        pool.shutdown()
        wait_until(lambda: all(thread.ident or thread not in threading.enumerate() for thread in threads))

    for_each_injection_point(run_case)


def test_handler_error_after_direct_start_propagates(make_pool, blocker, monkeypatch):
    """No profile event follows the call of a `partial`, so a wrapper raises in place of the handler."""

    def create_start_function(*args, **kwargs):
        return lambda: (partial(*args, **kwargs)(), raise_error(TimeoutError("from a handler")))

    def create_thread(target):
        threads.append(create_delayed_thread(target, blocker))
        return threads[0]

    threads = []
    monkeypatch.setattr(_thread_start, "partial", create_start_function)
    with pytest.raises(TimeoutError, match="from a handler"):
        make_pool(1, thread_factory=create_thread).submit(int)
    assert threads[0] in threading.enumerate()


@pytest.mark.parametrize("scope", ["instance", "class"])
def test_patched_start_method_is_called(make_pool, monkeypatch, scope):
    thread_start, started_threads = threading.Thread.start, []

    def record_and_start(thread):
        started_threads.append(thread)
        thread_start(thread)

    def create_thread(target):
        thread = threading.Thread(target=target)
        if scope == "instance":
            thread.start = partial(record_and_start, thread)
        return thread

    if scope == "class":
        monkeypatch.setattr(threading.Thread, "start", record_and_start)
    future = make_pool(1, thread_factory=create_thread).submit(threading.current_thread)
    assert [future.result(TEST_TIMEOUT)] == started_threads


def test_error_of_patched_start_function_is_a_start_failure(make_pool, monkeypatch):
    monkeypatch.setattr(
        threading, _thread_start._START_FUNCTION_NAME, lambda *_, **__: raise_error(OSError())
    )
    with pytest.raises(RejectedExecutionError) as rejection:
        make_pool(1).submit(int)
    assert (rejection.value.reason, type(rejection.value.__cause__)) == (Reason.NO_THREAD, OSError)


def test_only_new_plain_thread_on_reviewed_version_starts_directly(monkeypatch):
    started_thread = threading.Thread()
    started_thread.start()
    started_thread.join()
    threads = [threading.Thread(), threading.Timer(0, int), started_thread]
    assert [_thread_start.can_start_directly(thread) for thread in threads] == [True, False, False]
    monkeypatch.setattr(_thread_start, "_IS_REVIEWED_VERSION", False)
    assert not _thread_start.can_start_directly(threads[0])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Thread has no context argument")
@pytest.mark.parametrize("has_own_context", [False, True])
def test_thread_factory_code_runs_in_standard_context(make_pool, has_own_context):
    variable, context, values = contextvars.ContextVar("variable", default="empty"), contextvars.Context(), []
    context.run(variable.set, "own")
    variable.set("starter")

    def create_thread(target):
        return threading.Thread(
            target=lambda: (values.append(variable.get()), target()),
            context=context if has_own_context else None,
        )

    make_pool(1, thread_factory=create_thread).submit(int).result(TEST_TIMEOUT)
    default_value = "starter" if sys.flags.thread_inherit_context else "empty"
    assert values == ["own" if has_own_context else default_value]


@pytest.mark.parametrize("failing_part", ["run", "target"])
def test_task_fails_if_thread_exits_before_calling_target(make_pool, uncaught_errors, failing_part):
    class FailingThread(threading.Thread):
        def run(self):
            raise OSError

    def create_thread(target):
        if failing_part == "run":
            return FailingThread(target=target, daemon=True)
        return threading.Thread(target=raise_error, args=[OSError], daemon=True)

    pool = make_pool(1, thread_factory=create_thread)
    assert pool.submit(int).exception(TEST_TIMEOUT).reason is Reason.NO_THREAD
    pool.shutdown()
    assert [type(error) for error in uncaught_errors] == [OSError]


def test_handler_error_after_helper_start_propagates(make_pool):
    starter_ids, has_started = [], threading.Event()

    def raise_after_start():
        assert has_started.wait(TEST_TIMEOUT)
        raise RuntimeError("from a handler")

    pool = make_pool(1, thread_factory=partial(RecordingThread, starter_ids), initializer=has_started.set)
    with pytest.raises(RuntimeError, match="from a handler"):
        run_with_handler(pool.prestart_core_worker, "start_new_thread", raise_after_start)
    assert len(starter_ids) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how an oversized stack fails")
def test_main_thread_starts_worker_if_helper_cannot_start(make_pool):
    class DefaultStackThread(threading.Thread):
        def start(self):
            threading.stack_size(stack_size)
            super().start()

    pool = make_pool(1, thread_factory=lambda target: DefaultStackThread(target=target))
    stack_size = threading.stack_size(sys.maxsize // 2)
    try:
        assert pool.prestart_core_worker()
    finally:
        threading.stack_size(stack_size)


def test_only_main_thread_uses_helper_thread(make_pool):
    """A subclass's `start` can read the submitter's thread-local state, and needs no second thread."""
    starter_ids = []
    pool = make_pool(1, thread_factory=partial(RecordingThread, starter_ids))
    submitter_id = BackgroundCall(lambda: pool.prestart_core_worker() and threading.get_ident()).result()
    assert starter_ids == [submitter_id]


def test_handler_can_start_worker_inside_threading_enumerate(make_pool):
    starter_ids = []
    pool = make_pool(1, thread_factory=partial(RecordingThread, starter_ids))
    run_with_handler(
        threading.enumerate, "values", pool.prestart_core_worker
    )  # under a lock that `start` takes
    assert starter_ids == [threading.get_ident()]
