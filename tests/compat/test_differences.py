"""Rows of `docs/differences.md`, on both pools. Rows where the standard pool hangs are tested elsewhere."""

import concurrent.futures as cf
import gc
import sys
import threading

import pytest
import verified_pool as vp
from harness import TEST_TIMEOUT, BlockingTask, raise_error, wait_until


def run_on_both_pools(observe):
    """Return `observe(pool, blocker)` for the standard pool and ours, each with its only worker blocked."""
    observations = []
    for pool_class in (cf.ThreadPoolExecutor, vp.ThreadPoolExecutor):
        blocker = BlockingTask()
        with pool_class(1) as pool:
            blocker.block_workers(pool)
            try:
                observations.append(observe(pool, blocker))
            except Exception as error:
                observations.append(type(error))
            finally:
                blocker.release()
    return observations


def test_unretrieved_exception_is_logged(caplog):
    def observe(pool, blocker):
        gc.collect()
        caplog.clear()
        pool.submit(raise_error, KeyError)
        blocker.release()
        pool.shutdown()
        gc.collect()
        return [record.name for record in caplog.records]

    assert run_on_both_pools(observe) == [[], ["verified_pool"]]


def test_keyboard_interrupt_in_with_block_cancels_queue():
    def observe(pool, blocker):
        future = pool.submit(int)
        is_shut_down = future.done if isinstance(pool, vp.ThreadPoolExecutor) else lambda: pool._shutdown
        threading.Thread(target=lambda: (wait_until(is_shut_down), blocker.release())).start()
        pool.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
        return future.cancelled()

    assert run_on_both_pools(observe) == [False, True]


def test_cancelled_future_is_done_for_wait():
    def observe(pool, blocker):
        future = pool.submit(int)
        return future.cancel() and len(cf.wait([future], 0).done)

    assert run_on_both_pools(observe) == [0, 1]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_system_exit_in_callback_does_not_end_worker():
    def observe(pool, blocker):
        future = pool.submit(threading.current_thread)
        future.add_done_callback(sys.exit)
        blocker.release()
        worker = future.result(TEST_TIMEOUT)
        if isinstance(pool, vp.ThreadPoolExecutor):
            return pool.submit(threading.current_thread).result(TEST_TIMEOUT) is worker
        worker.join(TEST_TIMEOUT)
        return worker.is_alive()

    assert run_on_both_pools(observe) == [False, True]


def test_falsy_exception_is_raised():
    class FalsyError(Exception):
        def __bool__(self):
            return False

    def observe(pool, blocker):
        blocker.release()
        return pool.submit(raise_error, FalsyError()).result(TEST_TIMEOUT)

    standard, ours = run_on_both_pools(observe)
    assert ours is FalsyError
    assert standard is None or sys.version_info >= (3, 12)


def test_non_callable_task_raises_at_submit():
    assert run_on_both_pools(lambda pool, blocker: pool.submit(None).cancel()) == [True, TypeError]
