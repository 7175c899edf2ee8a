"""`stop` and `stop_async`."""

import asyncio
import math
import sys

import pytest
import verified_pool as vp
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, TEST_TIMEOUT, run_program, wait_for_stats


@pytest.fixture(params=["stop", "stop_async"])
def stop(request):
    if request.param == "stop":
        return lambda pool, *timeouts: pool.stop(*timeouts)
    return lambda pool, *timeouts: asyncio.run(pool.stop_async(*timeouts))


def test_stop_completes_tasks_within_drain_timeout(make_pool, stop):
    pool = make_pool(2)
    futures = [pool.submit(abs, n) for n in range(50)]
    assert stop(pool, LONG_TIMEOUT) == vp.StopReport(True, True, [], [])
    assert [future.result(0) for future in futures] == list(range(50))


def test_stop_does_not_call_shutdown_now_after_draining(make_pool, stop):
    pool, calls = make_pool(1), []
    pool.shutdown_now = lambda: calls.append("shutdown_now") or []
    assert (stop(pool, LONG_TIMEOUT).drained, calls) == (True, [])


def test_drain_timeout_returns_queued_and_interrupts_running_tasks(make_pool, stop):
    pool = make_pool(1)
    running, queued = pool.submit(vp.sleep, LONG_TIMEOUT), [pool.submit(abs, n) for n in range(3)]
    assert stop(pool, SHORT_TIMEOUT, LONG_TIMEOUT) == vp.StopReport(False, True, queued, [])
    assert [(task.fn, task.args) for task in queued] == [(abs, (n,)) for n in range(3)]
    assert type(running.exception(0)) is vp.TaskInterruptedError


def test_report_names_task_running_after_grace_period(make_pool, blocker, stop):
    pool = make_pool(1)
    (blocked,) = blocker.block_workers(pool)
    report = stop(pool, SHORT_TIMEOUT, SHORT_TIMEOUT)
    (running,) = report.still_running
    assert (report.drained, report.terminated, running.task, running.name) == (
        False,
        False,
        blocked,
        "BlockingTask",
    )
    assert running.age >= SHORT_TIMEOUT
    blocker.release()
    assert stop(pool, LONG_TIMEOUT).terminated


def test_interrupted_drain_stops_pool(make_pool):
    pool = make_pool(1)
    pool.submit(vp.sleep, LONG_TIMEOUT)
    stopper = make_pool(1).submit(pool.stop, LONG_TIMEOUT)
    stopper.interrupt()
    assert type(stopper.exception(TEST_TIMEOUT)) is vp.TaskInterruptedError
    assert pool.await_termination(TEST_TIMEOUT)


def test_invalid_call_leaves_pool_running(make_pool, stop):
    pool = make_pool(1)
    with pytest.raises(ValueError, match=r"grace must be .*, not nan"):
        stop(pool, 1, math.nan)
    with pytest.raises(TypeError, match=r"drain must be .*, not None"):
        stop(pool, None)
    assert "its own workers" in str(pool.submit(stop, pool, 1).exception(TEST_TIMEOUT))
    wait_for_stats(pool, active=0)
    assert not pool.is_shutdown()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_stop_from_signal_handler_inside_submit():
    assert run_program("""
        import signal

        def get_priority(task):
            if task.args == ("last",):
                signal.raise_signal(signal.SIGTERM)
            return 0

        def on_sigterm(*_):
            report = pool.stop(0.001, 60)
            print_line(report.terminated, [task.args for task in report.never_started])

        signal.signal(signal.SIGTERM, on_sigterm)
        pool = ThreadPoolExecutor(1, queue=PriorityBlockingQueue(key=get_priority))
        pool.submit(sleep, 3600)
        pool.submit(print_line, "queued")
        try:
            pool.submit(print_line, "last")
        except RejectedExecutionError as error:
            print_line(error.reason.name)
    """) == ["True [('queued',)]", "SHUT_DOWN"]
