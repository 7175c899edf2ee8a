import concurrent.futures as cf
import sys
import threading

import pytest
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    raise_error,
    run_program,
    wait_for_stats,
    wait_until,
)
from injection import for_each_injection_point
from verified_pool import (
    DelayQueue,
    Growth,
    Interrupted,
    Reason,
    RejectedExecutionError,
    RunState,
    ThreadPoolExecutor,
    interrupted,
    sleep,
)


def get_state_flags(pool):
    return pool.state, pool.is_shutdown(), pool.is_terminating(), pool.is_terminated()


def create_class_with_terminated_hook(hook):
    return type("Pool", (ThreadPoolExecutor,), {"terminated": hook})


def test_run_state_transitions(make_busy_pool, blocker, make_blocker):
    hook_blocker = make_blocker()
    pool = make_busy_pool(pool_class=create_class_with_terminated_hook(lambda _: hook_blocker()))
    assert get_state_flags(pool) == (RunState.RUNNING, False, False, False)
    pool.shutdown(wait=False)
    assert get_state_flags(pool) == (RunState.SHUTDOWN, True, True, False)
    pool.shutdown_now()
    pool.shutdown(wait=False)
    assert get_state_flags(pool) == (RunState.STOP, True, True, False)
    blocker.release()
    hook_blocker.wait_until_started()
    assert get_state_flags(pool) == (RunState.TIDYING, True, True, False)
    assert pool.stats().pool_size == 0
    assert not pool.await_termination(SHORT_TIMEOUT)  # the JDK's hook holds a lock, so this would block
    hook_blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    assert get_state_flags(pool) == (RunState.TERMINATED, True, False, True)


@pytest.mark.parametrize("stop", ["shutdown", "shutdown_now"])
def test_unused_pool_terminates_immediately(make_pool, stop):
    pool = make_pool(2)
    getattr(pool, stop)()
    assert pool.is_terminated()
    assert pool.stats().largest_pool_size == 0


def test_shutdown_runs_queued_tasks_and_joins_threads(make_busy_pool, blocker):
    pool = make_busy_pool()
    futures = [pool.submit(threading.current_thread) for _ in range(5)]
    shutdown_call = BackgroundCall(pool.shutdown).wait_until_blocked()
    blocker.release()
    shutdown_call.result()
    assert not any(future.result(0).is_alive() for future in futures)


def test_shutdown_stops_idle_workers_and_calls_terminated_once(make_pool):
    calls = []
    pool = make_pool(8, pool_class=create_class_with_terminated_hook(lambda pool: calls.append(pool.state)))
    pool.prestart_core_workers()
    for shutdown_call in [BackgroundCall(stop) for stop in (pool.shutdown, pool.shutdown_now) * 2]:
        shutdown_call.result()
    assert calls == [RunState.TIDYING]


@pytest.mark.parametrize("submit_method", ["submit", "execute"])
def test_rejection_after_shutdown_uses_standard_message(make_pool, submit_method):
    pool = make_pool(1)
    pool.shutdown()
    with pytest.raises(RuntimeError, match=r"^cannot schedule new futures after shutdown") as rejection:
        getattr(pool, submit_method)(int)
    assert isinstance(rejection.value, RejectedExecutionError)
    assert rejection.value.reason is Reason.SHUT_DOWN


def test_cancel_futures_cancels_queued_tasks_and_wakes_waiters(make_pool, blocker):
    pool = make_pool(1)
    running = pool.submit(lambda: (blocker(), interrupted())[1])
    blocker.wait_until_started()
    queued = [pool.submit(int) for _ in range(3)]
    waiters = [BackgroundCall(cf.wait, queued), BackgroundCall(lambda: list(cf.as_completed(queued)))]
    for waiter in waiters:
        waiter.wait_until_blocked()
    pool.shutdown(wait=False, cancel_futures=True)
    assert waiters[0].result().done == set(waiters[1].result()) == set(queued)
    assert all(future.cancelled() for future in queued)
    blocker.release()
    assert running.result(TEST_TIMEOUT) is False


def test_cancel_futures_starts_no_worker_for_backlog(make_pool, blocker):
    """The pool is below its maximum with a queued task, because its factory declines further threads."""

    def run_case(point):
        pool, targets = make_pool(2), []
        blocker.block_workers(pool)
        pool.thread_factory = targets.append
        queued = pool.submit(int)
        targets.clear()
        point.run_with_keyboard_interrupt(lambda: pool.shutdown(wait=False, cancel_futures=True))
        assert (queued.cancelled(), targets) == (pool.is_shutdown(), [])

    for_each_injection_point(run_case)


def test_shutdown_now_interrupts_running_task_before_done_callbacks(make_pool, blocker):
    pool = make_pool(1)
    running = pool.submit(sleep, LONG_TIMEOUT)
    (worker,) = pool._core.get_workers()
    wait_until(lambda: worker.waits and sys._current_frames()[worker.thread.ident].f_code.co_name == "park")
    pool.submit(int).add_done_callback(blocker)
    BackgroundCall(pool.shutdown_now)
    blocker.wait_until_started()
    assert isinstance(running.exception(TEST_TIMEOUT), Interrupted)


def test_failed_initializer_shuts_pool_down_before_failing_queued_tasks(make_pool, blocker):
    pool, states = make_pool(1, initializer=lambda: (blocker(), raise_error(ValueError()))), []
    pool.submit(int)
    pool.submit(int).add_done_callback(lambda _: states.append(pool.state))
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    assert states == [RunState.SHUTDOWN]


def test_shutdown_now_returns_cancelled_tasks_in_order(make_busy_pool):
    pool = make_busy_pool()
    futures = [pool.submit(int, str(number), base=16) for number in range(3)]
    pool.execute(abs, -1)
    futures.pop(1).cancel()
    tasks = pool.shutdown_now()
    assert [(task.fn, task.args, task.kwargs) for task in tasks] == [
        (int, ("0",), {"base": 16}),
        (int, ("2",), {"base": 16}),
        (abs, (-1,), {}),
    ]
    assert all(future.cancelled() for future in futures)
    assert pool.shutdown_now() == []
    wait_for_stats(pool, queued=0, cancelled=4)


def test_shutdown_now_returns_unexpired_delayed_tasks(make_pool):
    pool = make_pool(1, queue=DelayQueue())
    later, sooner = pool.submit_delayed(2 * LONG_TIMEOUT, int), pool.submit_delayed(LONG_TIMEOUT, int)
    assert pool.shutdown_now() == [sooner, later]


def test_cancelling_last_delayed_task_terminates_pool(make_pool):
    pool = make_pool(2, queue=DelayQueue())
    pool.prestart_core_workers()
    future = pool.submit_delayed(LONG_TIMEOUT, int)
    pool.shutdown(wait=False)
    assert not pool.await_termination(SHORT_TIMEOUT)
    assert future.cancel()
    assert pool.await_termination(TEST_TIMEOUT)


def test_await_termination_can_precede_shutdown(make_pool):
    pool = make_pool(1)
    assert [pool.await_termination(timeout) for timeout in (-1, 0, SHORT_TIMEOUT)] == [False] * 3
    waiters = [BackgroundCall(pool.await_termination).wait_until_blocked() for _ in range(3)]
    pool.shutdown(wait=False)
    assert [waiter.result() for waiter in waiters] == [True] * 3


def test_with_block_completes_tasks_after_exception():
    with pytest.raises(ValueError), ThreadPoolExecutor(1) as pool:
        futures = [pool.submit(abs, -number) for number in range(50)]
        raise ValueError
    assert [future.result(0) for future in futures] == list(range(50))
    assert pool.is_terminated()


def test_keyboard_interrupt_in_with_block_stops_tasks_and_waits():
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        running, queued = pool.submit(sleep, LONG_TIMEOUT), pool.submit(int)
        wait_until(running.running)
        raise KeyboardInterrupt
    assert isinstance(running.exception(0), Interrupted)
    assert queued.cancelled()
    assert pool.is_terminated()


@pytest.mark.parametrize("growth", Growth)
def test_task_stranded_by_jdk_race_runs(make_pool, blocker, growth):
    """A reserves the only slot, B queues behind it, the pool shuts down, and A rolls back its reservation."""

    def slow_factory(target):
        blocker()
        return threading.Thread(target=target)

    ran = []
    pool = make_pool(1, growth=growth, thread_factory=slow_factory)
    caller_a = BackgroundCall(pool.submit, ran.append, "a")
    blocker.wait_until_started()
    task_b = pool.submit(ran.append, "b")
    pool.shutdown(wait=False)
    assert pool.stats().queued == 1
    blocker.release()
    with pytest.raises(RejectedExecutionError, match="after shutdown"):
        caller_a.result()
    assert pool.await_termination(TEST_TIMEOUT)
    assert task_b.done()
    assert ran == ["b"]


def test_reentrant_await_termination_does_not_abort_start_on_another_thread(make_pool, blocker):
    pool = make_pool(1, thread_factory=lambda target: (blocker(), threading.Thread(target=target))[1])
    prestart_call = BackgroundCall(pool.prestart_core_worker)
    blocker.wait_until_started()
    queued = pool.submit(int)
    queued.add_done_callback(lambda _: pool.await_termination(SHORT_TIMEOUT))
    assert pool.remove(queued)
    blocker.release()
    assert prestart_call.result() is True


def test_pool_released_after_its_modules_are_cleared_reports_no_error():
    # The interpreter clears the modules that are still referenced, in reverse order of import.
    assert run_program("os.retained = ThreadPoolExecutor(1), list(sys.modules.values())") == []


def test_repr_shows_state_and_sizes(make_pool, blocker):
    pool = make_pool(1, "crawler", core_workers=0)
    blocker.block_workers(pool)
    pool.submit(int)
    pool.shutdown(wait=False)
    assert repr(pool) == (
        "<ThreadPoolExecutor 'crawler' SHUTDOWN workers=1, core_workers=0, max_workers=1, queued=1>"
    )
