import threading
import traceback

import pytest
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, TEST_TIMEOUT, wait_until
from verified_pool import (
    ArrayBlockingQueue,
    DelayQueue,
    Future,
    Interrupted,
    SynchronousQueue,
    TaskInterruptedError,
    ThreadPoolExecutor,
    interrupted,
    sleep,
)


def put_into_full_queue():
    queue = ArrayBlockingQueue(1)
    queue.put(1)
    queue.put(2)


def sleep_in_nested_pool():
    with ThreadPoolExecutor(1) as inner:
        inner.submit(sleep, LONG_TIMEOUT).result()


WAITS = {
    "sleep": lambda: sleep(LONG_TIMEOUT),
    "result": lambda: Future().result(),
    "exception": lambda: Future().exception(LONG_TIMEOUT),
    "put": put_into_full_queue,
    "take": lambda: DelayQueue().take(),
    "synchronous put": lambda: SynchronousQueue().put(1),
    "synchronous take": lambda: SynchronousQueue().take(),
    "await_termination": lambda: ThreadPoolExecutor(1).await_termination(),
    "invoke_all": lambda: ThreadPoolExecutor(1).invoke_all([WAITS["sleep"]]),
    "invoke_any": lambda: ThreadPoolExecutor(1).invoke_any([WAITS["sleep"]]),
    "with": sleep_in_nested_pool,
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("method", ["interrupt", "shutdown_now"])
def test_interrupt_ends_every_library_wait(make_pool, wait, method):
    pool = make_pool(1)
    future = pool.submit(WAITS[wait])
    wait_until(future.running)
    assert not future.cancel()
    future.interrupt() if method == "interrupt" else pool.shutdown_now()
    assert isinstance(future.exception(TEST_TIMEOUT), Interrupted)


def test_interrupt_flag_is_sticky_and_per_task(make_pool, blocker):
    def task():
        blocker()
        with pytest.raises(Interrupted):
            sleep(LONG_TIMEOUT)
        return interrupted(), interrupted()

    pool = make_pool(1)
    first, second = pool.submit(task), pool.submit(interrupted)
    blocker.wait_until_started()
    assert first.interrupt()
    blocker.release()
    assert (first.result(TEST_TIMEOUT), second.result(TEST_TIMEOUT)) == ((True, True), False)
    assert not first.interrupt()
    assert pool.submit(interrupted).result(TEST_TIMEOUT) is False


def test_task_interrupted_while_queued_starts_interrupted(make_busy_pool, blocker):
    future = make_busy_pool().submit(interrupted)
    assert future.interrupt()
    blocker.release()
    assert future.result(TEST_TIMEOUT) is True


def test_shutdown_now_returns_task_of_starting_worker(make_pool, blocker):
    pool = make_pool(1, thread_factory=lambda target: threading.Thread(target=lambda: (blocker(), target())))
    future = pool.submit(interrupted)
    assert pool.shutdown_now() == [future]
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT) and future.cancelled()


def test_task_is_not_interrupted_by_own_resize_or_shutdown(make_pool):
    def task():
        pool.resize(core_workers=0, max_workers=1)
        pool.keep_alive = SHORT_TIMEOUT
        pool.shutdown(wait=False)
        sleep(SHORT_TIMEOUT)
        return interrupted()

    pool = make_pool(2)
    assert pool.submit(task).result(TEST_TIMEOUT) is False


def test_non_worker_thread_is_never_interrupted():
    sleep(SHORT_TIMEOUT)
    sleep(-1)
    assert not interrupted()


def test_except_exception_does_not_catch_interrupt(make_pool):
    attempts = []

    def retry_forever():
        while True:
            try:
                attempts.append(1)
                sleep(LONG_TIMEOUT)
            except Exception:
                continue

    future = make_pool(1).submit(retry_forever)
    future.interrupt()
    error = future.exception(TEST_TIMEOUT)
    assert (
        type(error) is TaskInterruptedError
        and isinstance(error, Interrupted)
        and isinstance(error, Exception)
    )
    assert attempts == [1] and "retry_forever" in [
        entry.name for entry in traceback.extract_tb(error.__traceback__)
    ]


def test_with_block_in_interrupted_task_raises_after_dropping_tasks(make_pool):
    futures = []

    def export_rows():
        with ThreadPoolExecutor(1) as inner:
            futures.extend([inner.submit(sleep, LONG_TIMEOUT), inner.submit(int)])
        return "committed"

    outer = make_pool(1).submit(export_rows)
    outer.interrupt()
    assert isinstance(outer.exception(TEST_TIMEOUT), Interrupted) and futures[1].cancelled()


def test_interrupt_of_another_task_does_not_cancel_queue():
    with pytest.raises(TaskInterruptedError), ThreadPoolExecutor(1) as pool:
        first, second = pool.submit(sleep, LONG_TIMEOUT), pool.submit(sleep, SHORT_TIMEOUT)
        third = pool.submit(interrupted)
        first.interrupt()
        first.result()
    assert (second.result(0), third.result(0)) == (None, False)
