"""The scheduled pool, on real threads and a fake clock."""

import concurrent.futures as cf
import contextvars
import math
import sys
import threading
import time
import weakref
from datetime import timedelta

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    Payload,
    raise_error,
    run_program,
    set_automatic_gc,
    wait_for_stats,
    wait_until,
)
from verified_pool import ScheduledThreadPoolExecutor

START = 1000.0


class FakeClock:
    def __init__(self):
        self.elapsed = 0.0
        self.pools = []

    def __call__(self):
        return START + self.elapsed

    def advance_to(self, elapsed):
        self.elapsed = elapsed
        for pool in self.pools:
            pool.keep_alive = pool.keep_alive  # wakes parked workers, which then read the clock


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    for module in ("scheduled._executor", "scheduled._futures", "queues._storage"):
        monkeypatch.setattr(f"verified_pool.{module}.monotonic", clock)
    return clock


@pytest.fixture
def make_scheduler(clock, make_pool):
    def create_pool(core_workers=1, **options):
        clock.pools.append(make_pool(core_workers, pool_class=ScheduledThreadPoolExecutor, **options))
        return clock.pools[-1]

    return create_pool


def wait_for_completed(pool, completed_count):
    wait_for_stats(pool, completed=completed_count, active=0)


def test_timer_runs_when_due_and_reports_remaining_delay(make_scheduler, clock):
    pool = make_scheduler()
    future = pool.schedule(timedelta(minutes=2), lambda a, b: (a, b, clock.elapsed), 1, b=2)
    clock.advance_to(20)
    assert pool.submit(future.done).result(TEST_TIMEOUT) is False
    assert future.remaining_delay() == 100
    clock.advance_to(120)
    assert future.result(TEST_TIMEOUT) == (1, 2, 120)
    assert future.remaining_delay() == 0


def test_queued_timer_can_run_on_caller_once_due(make_scheduler, clock, blocker):
    pool = make_scheduler()
    blocker.block_workers(pool)
    timer = pool.schedule(100, threading.current_thread)
    assert not timer.run()
    clock.advance_to(100)
    assert timer.run() and timer.result(0) is threading.current_thread()


def test_timers_run_by_due_time_then_fifo(make_scheduler, clock):
    pool, order = make_scheduler(), []
    for name, delay in [("d", 300), ("b", 200), ("c", 200), ("a", 100)]:
        pool.schedule(delay, order.append, name)
    clock.advance_to(300)
    wait_for_completed(pool, 4)
    assert order == ["a", "b", "c", "d"]


@pytest.mark.parametrize("core_workers", [0, 1, 3])
def test_earlier_timer_wakes_waiting_worker_on_real_clock(make_pool, core_workers):
    pool = make_pool(core_workers, pool_class=ScheduledThreadPoolExecutor, keep_alive=0)
    pool.schedule(LONG_TIMEOUT, print)
    wait_for_stats(pool, pool_size=1)
    before = time.monotonic()
    assert pool.schedule(SHORT_TIMEOUT, time.monotonic).result(TEST_TIMEOUT) >= before + SHORT_TIMEOUT
    assert pool.schedule(-5, int).result(TEST_TIMEOUT) == 0


def test_worker_does_not_poll_without_core_workers(make_scheduler, monkeypatch):
    from verified_pool.core import _worker

    park_timeouts, park = [], _worker.park
    monkeypatch.setattr(
        _worker, "park", lambda parker, seconds: (park_timeouts.append(seconds), park(parker, seconds))
    )
    make_scheduler(0, keep_alive=0).schedule(LONG_TIMEOUT, print)
    wait_until(lambda: park_timeouts)
    assert set(park_timeouts) == {LONG_TIMEOUT}


@pytest.mark.parametrize(
    ("method", "catch_up", "starts", "next_delay"),
    [
        ("schedule_at_fixed_rate", True, [100, 450, 450, 450], 50),
        ("schedule_at_fixed_rate", False, [100], 50),
        ("schedule_with_fixed_delay", True, [100], 100),
    ],
)
def test_schedule_after_overrun(make_scheduler, clock, method, catch_up, starts, next_delay):
    pool, observed = make_scheduler(2, catch_up=catch_up), []

    def run():
        observed.append(clock.elapsed)
        clock.elapsed = 450

    periodic_task = getattr(pool, method)(100, timedelta(seconds=100), run)
    assert periodic_task.catch_up is catch_up
    clock.advance_to(100)
    wait_for_completed(pool, len(starts))
    assert (observed, periodic_task.remaining_delay()) == (starts, next_delay)


def test_overdue_executions_do_not_overlap(make_scheduler, clock, blocker):
    pool = make_scheduler(4)
    pool.schedule_at_fixed_rate(0, 100, blocker)
    blocker.wait_until_started()
    clock.advance_to(950)
    pool.submit(int).result(TEST_TIMEOUT)  # due later than any missed run, so those would have started
    wait_for_stats(pool, active=1, queued=0)
    blocker.release()
    wait_for_completed(pool, 11)


def test_failure_is_reported_once_and_ends_periodic_task(make_scheduler, uncaught_errors):
    pool, error = make_scheduler(), ValueError("boom")
    periodic_task = pool.schedule_at_fixed_rate(0, 100, raise_error, error)
    assert periodic_task.exception(TEST_TIMEOUT) is error
    assert (uncaught_errors, pool.stats().queued, pool.stats().failed, periodic_task.fn) == (
        [error],
        0,
        1,
        None,
    )


@pytest.mark.parametrize("on_pool", [True, False])
def test_periodic_task_can_continue_after_failure(make_scheduler, clock, uncaught_errors, on_pool):
    pool = make_scheduler(continue_after_failure=on_pool)
    periodic_task = pool.schedule_at_fixed_rate(100, 100, raise_error, SystemExit)
    if not on_pool:
        periodic_task.continue_after_failure = True
    clock.advance_to(300)
    wait_for_completed(pool, 3)
    assert (len(uncaught_errors), periodic_task.done()) == (3, False)


def test_execute_reports_error_and_schedule_stores_it(make_scheduler, uncaught_errors):
    pool = make_scheduler()
    pool.execute(raise_error, KeyError)
    assert type(pool.schedule(0, raise_error, ValueError).exception(TEST_TIMEOUT)) is ValueError
    assert [type(error) for error in uncaught_errors] == [KeyError]


def test_cancel_during_execution_prevents_later_executions(make_scheduler, clock, blocker):
    pool = make_scheduler()
    periodic_task = pool.schedule_at_fixed_rate(0, 100, blocker)
    blocker.wait_until_started()
    clock.advance_to(500)
    assert periodic_task.cancel()
    assert cf.wait([periodic_task], 0).done
    blocker.release()
    wait_for_stats(pool, completed=1, active=0, queued=0, cancelled=1)


def test_interrupt_stops_current_execution(make_scheduler, uncaught_errors):
    pool, started = make_scheduler(continue_after_failure=True), threading.Event()
    periodic_task = pool.schedule_with_fixed_delay(0, 100, lambda: (started.set(), vp.sleep(LONG_TIMEOUT)))
    assert started.wait(TEST_TIMEOUT)
    assert periodic_task.interrupt()
    wait_for_completed(pool, 1)
    assert periodic_task.cancelled() and not periodic_task.interrupt()
    assert [type(error) for error in uncaught_errors] == [vp.TaskInterruptedError]


def test_execution_cannot_wait_for_own_periodic_task(make_scheduler, clock, uncaught_errors):
    periodic_task = make_scheduler().schedule_at_fixed_rate(100, 100, lambda: periodic_task.result())
    clock.advance_to(100)
    assert "its own future" in str(periodic_task.exception(TEST_TIMEOUT))


@pytest.mark.parametrize("periodic", [False, True])
def test_cancelled_timer_is_released_immediately(make_scheduler, periodic):
    pool, payload = make_scheduler(), Payload()
    pool.schedule(1, print)
    with set_automatic_gc(enabled=False):
        future = (
            pool.schedule_at_fixed_rate(9, 9, print, payload)
            if periodic
            else pool.schedule(9, print, payload)
        )
        references = [weakref.ref(payload), weakref.ref(future)]
        assert future.cancel()
        del payload, future
        assert [ref() for ref in references] == [None, None]
    assert (pool.stats().queued, pool.stats().cancelled) == (1, 1)


def test_schedule_and_cancel_cost_is_independent_of_timer_count(make_pool):
    def count_profile_events(pending):
        pool, events = make_pool(1, pool_class=ScheduledThreadPoolExecutor), []
        timers = [pool.schedule(LONG_TIMEOUT + n % 997, print) for n in range(pending)]
        sys.setprofile(lambda frame, event, arg: events.append(getattr(arg, "__name__", "")))
        for timer in timers[:: pending // 100]:
            timer.cancel()
            pool.schedule(LONG_TIMEOUT, print)
        sys.setprofile(None)
        assert not {"heapify", "sorted", "sort"} & set(events)  # O(n) operations that count as one event
        return len(events)

    assert count_profile_events(100_000) < 2 * count_profile_events(1000)


@pytest.mark.parametrize("keep_delayed", [True, False])
@pytest.mark.parametrize("keep_periodic", [True, False])
def test_shutdown_policies(make_scheduler, clock, blocker, keep_delayed, keep_periodic):
    pool = make_scheduler(
        keep_delayed_after_shutdown=keep_delayed, keep_periodic_after_shutdown=keep_periodic
    )
    blocker.block_workers(pool)
    due, later = pool.schedule(0, int), pool.schedule(100, int)
    periodic_task = pool.schedule_at_fixed_rate(100, 100, int)
    pool.shutdown(wait=False)
    assert (later.cancelled(), periodic_task.cancelled()) == (not keep_delayed, not keep_periodic)
    with pytest.raises(vp.RejectedExecutionError, match="after shutdown"):
        pool.schedule_at_fixed_rate(0, 1, int)
    blocker.release()
    clock.advance_to(300)
    wait_for_completed(pool, 2 + keep_delayed + 3 * keep_periodic)
    pool.keep_periodic_after_shutdown = False
    assert pool.await_termination(TEST_TIMEOUT)
    assert (due.result(0), periodic_task.cancelled()) == (0, True)


@pytest.mark.parametrize("release", ["cancel", "policy"])
def test_removing_timer_after_shutdown_allows_termination(make_scheduler, release):
    pool = make_scheduler()
    timer = pool.schedule(LONG_TIMEOUT, print)
    pool.shutdown(wait=False)
    assert not pool.await_termination(SHORT_TIMEOUT)
    if release == "cancel":
        timer.cancel()
    else:
        pool.keep_delayed_after_shutdown = False
    assert pool.await_termination(TEST_TIMEOUT) and timer.cancelled()


@pytest.mark.parametrize("method", ["shutdown", "cancel_futures", "shutdown_now"])
def test_periodic_task_running_at_shutdown_is_cancelled_afterwards(make_scheduler, blocker, method):
    pool = make_scheduler(keep_periodic_after_shutdown=method != "shutdown")
    periodic_task = pool.schedule_at_fixed_rate(0, 100, blocker)
    blocker.wait_until_started()
    if method == "shutdown_now":
        assert pool.shutdown_now() == []
    else:
        pool.shutdown(wait=False, cancel_futures=method == "cancel_futures")
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT) and periodic_task.cancelled()


def test_shutdown_now_returns_timers_and_periodic_tasks(make_scheduler):
    pool = make_scheduler()
    periodic_task, timer = pool.schedule_at_fixed_rate(200, 1, print, "a", end=""), pool.schedule(100, abs, 1)
    assert pool.shutdown_now() == [timer, periodic_task]
    assert (periodic_task.cancelled(), periodic_task.fn, periodic_task.args, periodic_task.kwargs) == (
        True,
        print,
        ("a",),
        {"end": ""},
    )
    assert pool.stats().cancelled == 2


@pytest.mark.parametrize("policy", [vp.CallerRunsPolicy(), vp.DiscardPolicy()])
def test_timer_fails_without_running_early_if_thread_start_fails(make_scheduler, policy):
    pool, ran = make_scheduler(thread_factory=lambda target: None, rejection_policy=policy), []
    for future in (pool.schedule(100, ran.append, 1), pool.schedule_at_fixed_rate(0, 1, ran.append, 1)):
        assert future.exception(0).reason is vp.Reason.NO_THREAD
    assert ran == []


def test_each_execution_gets_new_context_copy(make_scheduler, clock):
    pool, variable, observed = make_scheduler(propagate_context=True), contextvars.ContextVar("v"), []
    variable.set("scheduler's")
    pool.schedule_at_fixed_rate(0, 100, lambda: (observed.append(variable.get()), variable.set("run's")))
    clock.advance_to(200)
    wait_for_completed(pool, 3)
    assert observed == ["scheduler's"] * 3


def test_queue_wait_counts_from_due_time(make_scheduler, clock, monkeypatch):
    monkeypatch.setattr("verified_pool.features._task_hooks.monotonic", clock)
    pool = make_scheduler()
    pool.start_timing()
    pool.schedule_at_fixed_rate(100, 100, int)
    clock.advance_to(207)
    wait_for_completed(pool, 2)
    assert pool.timings().queue_wait[:3] == (2, 107 + 7, 107)


def test_scheduled_pool_factories(make_pool):
    pool = make_pool(2, pool_class=vp.scheduled_thread_pool)
    pool.resize(core_workers=5)
    pool.resize()
    assert (pool.core_workers, pool.max_workers) == (5, 5)
    single = make_pool(pool_class=vp.single_thread_scheduled_executor)
    assert single.schedule(0, int).result(TEST_TIMEOUT) == 0
    with pytest.raises(RuntimeError, match="cannot be tuned"):
        single.resize(core_workers=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.schedule(math.nan, int), "delay must be a number of seconds or a timedelta, not nan"),
        (lambda p: p.schedule("1", int), "delay must be a number of seconds or a timedelta, not '1'"),
        (lambda p: p.schedule(1, None), "must be a callable, not None"),
        (lambda p: p.schedule_at_fixed_rate(0, 0, int), "period must be greater than 0 seconds, not 0"),
        (lambda p: p.schedule_at_fixed_rate(0, math.nan, int), "period must be .*, not nan"),
        (lambda p: p.schedule_at_fixed_rate(math.nan, 1, int), "initial_delay must be .*, not nan"),
        (lambda p: p.schedule_at_fixed_rate(0, 1, 5), "must be a callable, not 5"),
        (lambda p: p.schedule_with_fixed_delay(0, -1, int), "delay must be greater than 0 seconds, not -1"),
        (lambda p: setattr(p, "keep_delayed_after_shutdown", 0), "must be True or False, not 0"),
        (lambda p: setattr(p.queue, "capacity", 5), "unbounded, so its capacity cannot be 5"),
        (lambda p: p.resize(core_workers=-1), "core_workers must be at least 0, not -1"),
        (lambda p: p.resize(core_workers=3, max_workers=2), "must be at most max_workers"),
        (lambda p: type(p)(1, max_workers=4), "sets its own max_workers, so it cannot be 4"),
        (lambda p: type(p)(1, catch_up="yes"), "catch_up must be True or False, not 'yes'"),
    ],
)
def test_invalid_arguments_change_nothing(make_scheduler, call, message):
    pool = make_scheduler()
    with pytest.raises((TypeError, ValueError), match=message):
        call(pool)
    assert not any(pool.stats())


def test_invalid_delay_does_not_reach_tracing_agent(make_scheduler, monkeypatch):
    """An agent's patch of `submit` may open a span that only the task's completion closes."""
    pool, traced_functions = make_scheduler(), []
    monkeypatch.setattr(cf.ThreadPoolExecutor, "submit", lambda executor, fn: traced_functions.append(fn))
    with pytest.raises(ValueError, match="delay must be"):
        pool.schedule(math.nan, int)
    with pytest.raises(ValueError, match="initial_delay must be"):
        pool.schedule_at_fixed_rate(math.nan, 1, int)
    pool.schedule(100, float).cancel()
    assert traced_functions == [float]


def test_timers_do_not_delay_exit():
    assert run_program("""
        import atexit
        pool = ScheduledThreadPoolExecutor(2, keep_periodic_after_shutdown=True)
        timers = [pool.schedule(3600, print_line, "late"), pool.schedule_at_fixed_rate(0, 1e-6, int)]
        closed = ScheduledThreadPoolExecutor(1)
        timers.append(closed.schedule(3600, print_line, "late"))
        closed.shutdown(wait=False)
        pool.schedule(0, print_line, "due")
        atexit.register(lambda: print_line(*[timer.cancelled() for timer in timers]))
    """) == ["due", "True True True"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_child_inherits_no_timers():
    assert run_program("""
        pool = ScheduledThreadPoolExecutor(1)
        periodic_task = pool.schedule_at_fixed_rate(3600, 1, print_line, "run")
        if not os.fork():
            error = periodic_task.exception()
            print_line(type(error).__name__, len(pool.queue), pool.schedule(0.001, int).result())
            os._exit(0)
        os.wait()
        print_line(periodic_task.done())
    """) == ["BrokenExecutor 0 0", "False"]
