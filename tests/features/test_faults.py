"""Ctrl-C, and a handler that calls the pool, at every injection point of the features' calls."""

import asyncio
import concurrent.futures as cf
import threading
from contextlib import suppress

import pytest
import verified_pool as vp
from harness import LONG_TIMEOUT, TEST_TIMEOUT, BackgroundCall, BlockingTask
from injection import PoolFixture, for_each_injection_point


def consume_imap(fixture, **options):
    assert (
        list(
            fixture.pool.imap(lambda task: task(), [fixture.create_task(), fixture.create_task()], **options)
        )
        == [None] * 2
    )


def close_imap_early(fixture):
    results = fixture.pool.imap(lambda task: task(), [fixture.create_task() for _ in range(3)])
    next(results)
    results.close()


def read_timings(fixture):
    fixture.pool.start_timing()
    assert fixture.pool.timings().run_time.count <= 9


CALLS = {
    "imap": consume_imap,
    "imap with a reader": lambda fixture: consume_imap(fixture, blocking_input=True),
    "closing imap": close_imap_early,
    "stop": lambda fixture: fixture.pool.stop(0, 0),
    "timing": read_timings,
    "capacity": lambda fixture: setattr(fixture.pool.queue, "capacity", 9),
}


@pytest.fixture(autouse=True)
def preload_lazy_modules(make_pool):
    """An import would add thousands of injection points."""
    assert [getattr(vp, name) for name in vp.__all__]
    assert list(make_pool(1).imap(abs, [1])) == [1]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("initial_state", ["idle", "full"])
def test_keyboard_interrupt_leaves_pool_consistent(name, initial_state, monkeypatch):
    monkeypatch.setattr("verified_pool.features._task_dump._extract_stack", lambda ident: None)

    def run_case(point):
        fixture = PoolFixture(initial_state, "array")
        point.run_with_keyboard_interrupt(lambda: CALLS[name](fixture), fixture.blocker.release)
        fixture.blocker.release()
        assert not fixture.pool._core.queue.not_full_waiters, "a capacity waiter was leaked"
        fixture.assert_consistent()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("initial_state", ["idle", "full"])
@pytest.mark.parametrize("handler", ["submit", "shutdown_now"])
def test_signal_handler_can_call_pool_inside_imap(initial_state, handler):
    def run_case(point):
        fixture = PoolFixture(initial_state, "array")
        action = fixture.submit if handler == "submit" else fixture.pool.shutdown_now
        with suppress(*[vp.RejectedExecutionError] * (handler == "shutdown_now")):
            point.run(lambda: consume_imap(fixture), action, fixture.blocker.release)
        fixture.assert_consistent()

    for_each_injection_point(run_case)


def test_keyboard_interrupt_in_close_still_interrupts_running_item():
    def run_case(point):
        pool, started = vp.ThreadPoolExecutor(2, daemon=True), threading.Event()
        functions = [started.wait, lambda: (started.set(), vp.sleep(LONG_TIMEOUT))]
        stream = pool.imap(lambda function: function(), functions)
        next(stream)
        # The first profile event precedes the delivery of GeneratorExit, where no signal handler can run.
        point.remaining_points += 1
        point.run_with_keyboard_interrupt(stream.close)
        pool.shutdown(wait=False)
        assert pool.await_termination(TEST_TIMEOUT / 2)

    for_each_injection_point(run_case)


@pytest.mark.parametrize("executor_type", ["pool", "view"])
def test_keyboard_interrupt_in_shutdown_now_wakes_imap_consumer(executor_type):
    def run_case(point):
        fixture = PoolFixture("busy")
        executor = fixture.pool if executor_type == "pool" else fixture.pool.with_options()
        consumer = BackgroundCall(list, executor.imap(int, [0])).wait_until_blocked()
        point.run_with_keyboard_interrupt(fixture.pool.shutdown_now)
        fixture.blocker.release()
        with suppress(vp.RejectedExecutionError):
            assert consumer.result() == [0]
        fixture.assert_consistent()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("return_exceptions", [False, True])
def test_keyboard_interrupt_in_discard_oldest_delivers_imap_item_once(
    ordered, return_exceptions, uncaught_errors
):
    def run_case(point):
        pool, blocker = vp.ThreadPoolExecutor(1, daemon=True), BlockingTask()
        blocker.block_workers(pool)
        stream = pool.with_options().imap(int, [0, 1], ordered=ordered, return_exceptions=return_exceptions)
        consumer = BackgroundCall(list, stream).wait_until_blocked()
        task, _ = pool.queue
        point.run_with_keyboard_interrupt(pool.discard_oldest)
        is_discarded = task.done()
        blocker.release()
        if is_discarded and not return_exceptions:
            with pytest.raises(vp.RejectedExecutionError, match="newer task"):
                consumer.result()
        else:
            assert consumer.result() == [task.exception() or 0, 1]
        pool.shutdown()
        assert not uncaught_errors

    for_each_injection_point(run_case)


class TimerFixture:
    """A scheduled pool with a blocked worker, a queued timer and a queued periodic task."""

    def __init__(self):
        self.pool = vp.ScheduledThreadPoolExecutor(1, daemon=True, keep_delayed_after_shutdown=False)
        self.blocker = BlockingTask()
        self.blocker.block_workers(self.pool)
        self.timer = self.pool.schedule(LONG_TIMEOUT, int)
        self.periodic = self.pool.schedule_at_fixed_rate(LONG_TIMEOUT, 1, int)
        self.waiter = BackgroundCall(cf.wait, [self.timer, self.periodic]).wait_until_blocked()

    def assert_consistent(self):
        assert not self.periodic.done() or len(self.pool.queue) <= 2 - self.timer.done()
        self.blocker.release()
        if not self.pool.is_shutdown():
            self.pool.shutdown(wait=False)
        assert self.pool.await_termination(TEST_TIMEOUT)
        assert self.waiter.result().done == {self.timer, self.periodic}


TIMER_CALLS = {
    "schedule": lambda timers: timers.pool.schedule(LONG_TIMEOUT, int),
    "repeat": lambda timers: timers.pool.schedule_with_fixed_delay(LONG_TIMEOUT, 1, int),
    "cancel": lambda timers: timers.periodic.cancel(),
    "shutdown": lambda timers: timers.pool.shutdown(wait=False),
    "shutdown_now": lambda timers: timers.pool.shutdown_now(),
}


@pytest.mark.parametrize("name", TIMER_CALLS)
@pytest.mark.parametrize("event", ["ctrl_c", "shutdown"])
def test_no_timer_is_left_pending(name, event):
    def run_case(point):
        timers = TimerFixture()
        if event == "ctrl_c":
            point.run_with_keyboard_interrupt(lambda: TIMER_CALLS[name](timers))
        else:
            with suppress(vp.RejectedExecutionError):
                point.run(lambda: TIMER_CALLS[name](timers), lambda: timers.pool.shutdown(wait=False))
        timers.assert_consistent()

    for_each_injection_point(run_case)


def test_keyboard_interrupt_in_shutdown_now_wakes_coroutines():
    def run_case(point):
        fixture = PoolFixture("busy", "array")

        async def main():
            tasks = [
                asyncio.ensure_future(fixture.pool.submit_async(fixture.create_task())) for _ in range(2)
            ]
            await asyncio.sleep(0)
            point.run_with_keyboard_interrupt(fixture.pool.shutdown_now)
            fixture.blocker.release()
            await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), TEST_TIMEOUT)

        asyncio.run(main())
        fixture.assert_consistent()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("queue", ["array", "priority"])
def test_signal_handler_can_call_imap_inside_blocked_submit(queue):
    def run_case(point):
        fixture = PoolFixture("full", queue, rejection_policy=vp.BlockPolicy())
        BackgroundCall(
            point.run, fixture.submit, lambda: consume_imap(fixture), fixture.blocker.release
        ).result()
        fixture.assert_consistent()

    for_each_injection_point(run_case)
