"""`worker_context`, `call_on_interrupt`, `defer_interrupt` and `get_remaining_timeout`."""

import gc
import socket
import threading
import weakref
from contextlib import contextmanager, nullcontext
from itertools import count

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    create_on_temporary_thread,
    raise_error,
    wait_until,
)


@pytest.mark.parametrize("exit_reason", ["shutdown", "shutdown_now", "keep_alive"])
def test_worker_context_exits_on_its_thread_before_termination(make_pool, exit_reason):
    events = []

    class RecordingPool(vp.ThreadPoolExecutor):
        def terminated(self):
            events.append("terminated")

    @contextmanager
    def open_resource():
        thread_id = threading.get_ident()
        yield thread_id
        vp.sleep(SHORT_TIMEOUT)
        events.append(thread_id == threading.get_ident())

    pool = make_pool(1, pool_class=RecordingPool, worker_context=open_resource)
    assert pool.submit(lambda: vp.get_worker_resource() == threading.get_ident()).result(TEST_TIMEOUT)
    if exit_reason == "keep_alive":
        pool.keep_alive, pool.allow_core_timeout = 1e-9, True
        wait_until(lambda: pool.stats().pool_size == 0)
    elif exit_reason == "shutdown_now":
        pool.shutdown_now()
    pool.shutdown()
    assert events == [True, "terminated"]


def test_failure_to_enter_fails_task_but_not_pool(make_pool, uncaught_errors):
    attempts, error = count(), OSError()
    pool = make_pool(1, worker_context=lambda: nullcontext("open") if next(attempts) else raise_error(error))
    rejection = pool.submit(int).exception(TEST_TIMEOUT)
    assert (rejection.reason, rejection.__cause__) == (vp.Reason.NO_THREAD, error)
    assert pool.submit(vp.get_worker_resource).result(TEST_TIMEOUT) == "open"
    assert uncaught_errors == [error]


def test_task_of_worker_that_fails_to_enter_runs_on_another(make_pool, blocker, uncaught_errors):
    attempts = count()
    pool = make_pool(2, worker_context=lambda: raise_error(OSError()) if next(attempts) else nullcontext())
    blocker.block_workers(pool)
    future = pool.submit(abs, -1)
    wait_until(lambda: uncaught_errors)
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 1


def test_get_worker_resource_needs_worker_with_context(make_pool):
    with pytest.raises(RuntimeError, match="is not a worker"):
        vp.get_worker_resource()
    assert "has not entered" in str(make_pool(1).submit(vp.get_worker_resource).exception(TEST_TIMEOUT))


@pytest.mark.parametrize("trigger", ["interrupt", "shutdown_now", "run_timeout"])
def test_interrupt_callback_unblocks_socket_once(make_pool, trigger):
    pool, calls, entered = make_pool(1), [], threading.Event()
    reader, writer = socket.socketpair()

    def read_socket():
        with reader, writer, vp.call_on_interrupt(lambda: (calls.append(1), writer.send(b"x"))):
            entered.set()
            reader.recv(1)

    future = pool.with_options(run_timeout=SHORT_TIMEOUT if trigger == "run_timeout" else None).submit(
        read_socket
    )
    assert entered.wait(TEST_TIMEOUT)
    for _ in range(2):
        {"interrupt": future.interrupt, "shutdown_now": pool.shutdown_now, "run_timeout": int}[trigger]()
    future.exception(TEST_TIMEOUT)
    pool.shutdown()
    assert calls == [1]


def test_interrupt_callback_runs_at_entry_and_never_after_exit(make_pool):
    pool, calls = make_pool(1), []

    def run_blocks():
        with vp.call_on_interrupt(lambda: calls.append("exited")):
            pass
        pool.shutdown_now()
        with vp.call_on_interrupt(lambda: calls.append("entered")):
            return list(calls)

    assert pool.submit(run_blocks).result(TEST_TIMEOUT) == ["entered"]


def test_block_exit_waits_for_running_interrupt_callback(make_pool, blocker):
    pool, entered = make_pool(1), threading.Event()

    def run_block():
        with vp.call_on_interrupt(blocker):
            entered.set()
            blocker.wait_until_started()

    future = pool.submit(run_block)
    assert entered.wait(TEST_TIMEOUT)
    interrupter = BackgroundCall(future.interrupt)
    wait_until(lambda: next(iter(pool._core.get_workers())).waits)
    assert not future.done()
    blocker.release()
    assert interrupter.result() and future.result(TEST_TIMEOUT) is None


def test_interrupt_block_can_be_entered_only_once(make_pool):
    def enter_twice():
        block = vp.call_on_interrupt(int)
        with block, pytest.raises(RuntimeError, match="only once"), block:
            pass
        with pytest.raises(RuntimeError, match="only once"), block:
            pass

    make_pool(1).submit(enter_twice).result(TEST_TIMEOUT)


def test_exited_interrupt_block_and_its_task_are_released_separately(make_pool):
    pool, blocks = make_pool(1), []

    def run_block():
        blocks.append(vp.call_on_interrupt(int))
        with blocks[0]:
            pass

    task_reference = create_on_temporary_thread(lambda: weakref.ref(pool.submit(run_block)))
    wait_until(lambda: task_reference() is None)
    block_reference = weakref.ref(blocks.pop())
    pool.submit(gc.collect, 0).result(TEST_TIMEOUT)  # without the GIL, the worker has to deallocate it
    assert block_reference() is None


def test_shutdown_now_runs_interrupt_callback_of_initializer(make_pool, blocker):
    def initialize():
        with vp.call_on_interrupt(blocker.release):
            blocker()

    pool = make_pool(1, initializer=initialize)
    pool.prestart_core_worker()
    blocker.wait_until_started()
    pool.shutdown_now()
    assert blocker.released.is_set()


def test_memory_error_before_interrupt_callback_is_raised_unchanged(make_pool, blocker):
    errors, block = [MemoryError()], vp.call_on_interrupt(blocker.release)

    class FailingDict(dict):
        def setdefault(self, key, value):
            return raise_error(errors.pop()) if errors else super().setdefault(key, value)

    def run_block():
        with block:
            blocker()

    block._owner = FailingDict()
    future = make_pool(1).submit(run_block)
    blocker.wait_until_started()
    with pytest.raises(MemoryError):
        future.interrupt()
    assert future.result(TEST_TIMEOUT) is None


def test_defer_interrupt_lets_waits_finish(make_pool):
    pool, other_pool, results = make_pool(1), make_pool(1), []

    def clean_up():
        pool.shutdown_now()
        with vp.defer_interrupt():
            results.extend(
                [other_pool.submit(vp.sleep, SHORT_TIMEOUT).result(), vp.sleep(0), vp.interrupted()]
            )
        vp.sleep(0)

    assert isinstance(pool.submit(clean_up).exception(TEST_TIMEOUT), vp.Interrupted)
    assert results == [None, None, True]


def test_defer_interrupt_shields_task_group(make_pool):
    pool = make_pool(1)

    def clean_up():
        pool.running_tasks()[0].task.interrupt()
        with vp.defer_interrupt(), pool.create_task_group() as group:
            future = group.submit(abs, -1)
        return future.result(0), vp.interrupted()

    assert pool.submit(clean_up).result(TEST_TIMEOUT) == (1, True)


def test_remaining_timeout_is_smaller_of_run_and_group_timeouts(make_pool):
    pool = make_pool(1)
    assert vp.get_remaining_timeout() is pool.submit(vp.get_remaining_timeout).result() is None
    for run_timeout, group_timeout in [(100, LONG_TIMEOUT), (LONG_TIMEOUT, 100), (None, 100), (100, None)]:
        with pool.with_options(run_timeout=run_timeout).create_task_group(group_timeout) as group:
            future = group.submit(vp.get_remaining_timeout)
        assert 100 - TEST_TIMEOUT < future.result() <= 100
