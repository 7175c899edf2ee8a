import contextvars
import decimal
import sys
import threading

import pytest
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    create_on_temporary_thread,
    is_about_to_block,
    raise_error,
    wait_for_stats,
    wait_until,
)
from verified_pool import (
    ArrayBlockingQueue,
    BrokenThreadPool,
    CallerRunsPolicy,
    DelayQueue,
    DiscardPolicy,
    RejectedExecutionError,
    SynchronousQueue,
    ThreadPoolExecutor,
)

VARIABLE = contextvars.ContextVar("variable", default="unset")


class HookRecordingPool(ThreadPoolExecutor):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.calls = []

    def before_execute(self, thread, task):
        self.calls.append(("before", thread is threading.current_thread(), task, task.fn))

    def after_execute(self, task, error):
        self.calls.append(("after", task, error))


def test_prestart_starts_idle_workers_up_to_core_size(make_pool):
    pool = make_pool(5, core_workers=3)
    assert pool.stats().pool_size == 0
    assert pool.prestart_core_worker()
    assert pool.prestart_core_workers() == 2
    assert (pool.prestart_core_worker(), pool.prestart_core_workers()) == (False, 0)
    assert (pool.stats().pool_size, pool.stats().active) == (3, 0)
    pool.shutdown()
    assert pool.prestart_core_workers() == 0


def test_prestarted_worker_accepts_handoff_immediately(make_pool):
    for _ in range(30):
        pool = make_pool(1, queue=SynchronousQueue())
        pool.prestart_core_workers()
        assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize("keep_alive", [0, SHORT_TIMEOUT])
def test_simultaneous_idle_timeouts_stop_at_core_size(make_pool, blocker, keep_alive):
    pool = make_pool(8, core_workers=3, keep_alive=keep_alive)
    blocker.block_workers(pool, 8)
    threads = pool._threads
    blocker.release()
    wait_until(lambda: sum(thread.is_alive() for thread in threads) <= 3)
    wait_for_stats(pool, pool_size=3, largest_pool_size=8, completed=8)


def test_pool_restarts_workers_after_core_timeout(make_pool):
    pool = make_pool(2, keep_alive=SHORT_TIMEOUT, allow_core_timeout=True)
    for number in range(3):
        assert pool.submit(abs, number).result(TEST_TIMEOUT) == number
        wait_for_stats(pool, pool_size=0)


def test_pool_shrinks_under_light_load(make_pool, blocker):
    pool = make_pool(4, core_workers=1, keep_alive=0.05)
    blocker.block_workers(pool, 4)
    blocker.release()
    wait_until(lambda: pool.submit(pool.stats).result(TEST_TIMEOUT).pool_size == 1)


@pytest.mark.parametrize("daemon", [False, True])
def test_thread_name_and_daemon_flag(make_pool, daemon):
    pool = make_pool(1, "crawler", daemon=daemon)
    thread = BackgroundCall(pool.submit, threading.current_thread).result().result(TEST_TIMEOUT)
    assert (thread.name, thread.daemon) == ("crawler_0", daemon)


def test_worker_is_counted_before_its_thread_calls_the_target(make_pool, blocker):
    def block_in_run(frame, event, arg):
        sys.setprofile(None)
        blocker()

    pool, previous_hook = make_pool(1), threading.getprofile()
    threading.setprofile(block_in_run)
    try:
        assert pool.prestart_core_worker()
        blocker.wait_until_started()
    finally:
        threading.setprofile(previous_hook)
    assert pool.stats().pool_size == 1


def test_running_thread_from_factory_is_left_unchanged(make_pool, blocker):
    thread = threading.Thread(target=blocker)
    thread.start()
    attribute_names = set(vars(thread))
    with pytest.raises(RejectedExecutionError, match="no thread"):
        make_pool(1, thread_factory=lambda target: thread).submit(int)
    assert set(vars(thread)) == attribute_names


def test_initializer_runs_once_per_worker(make_pool, blocker):
    calls = []
    pool = make_pool(2, "", lambda *args: calls.append((threading.current_thread(), args)), (1, 2))
    blocker.block_workers(pool, 2)
    blocker.release()
    list(pool.map(abs, range(20)))
    assert len(calls) == 2
    assert set(calls) == {(thread, (1, 2)) for thread in pool._threads}


def test_broken_pool_raises_under_discard_policy(make_pool):
    pool = make_pool(1, initializer=raise_error, initargs=[ValueError()], rejection_policy=DiscardPolicy())
    assert not pool._broken
    assert isinstance(pool.submit(int).exception(TEST_TIMEOUT), BrokenThreadPool)
    assert pool._broken
    with pytest.raises(BrokenThreadPool):
        pool.submit(int)
    with pool.create_task_group() as group, pytest.raises(BrokenThreadPool):
        group.submit(int)


def test_crashed_worker_is_replaced(make_pool, uncaught_errors):
    """No task or hook can kill a worker, so the error is injected into its first wait."""
    error, threads = MemoryError(), []

    def raise_when_blocking(frame, event, arg):
        if is_about_to_block(event, arg):
            raise error

    def factory(target):
        is_first_thread = not threads
        threads.append(
            threading.Thread(
                target=lambda: (sys.setprofile(raise_when_blocking if is_first_thread else None), target())
            )
        )
        return threads[-1]

    pool = make_pool(1, thread_factory=factory)
    pool.prestart_core_worker()
    threads[0].join(TEST_TIMEOUT)
    assert (uncaught_errors, pool.stats().pool_size) == ([error], 1)
    assert pool.submit(threading.current_thread).result(TEST_TIMEOUT) is threads[1]


def test_hooks_run_around_each_task_and_receive_error(make_pool):
    pool, error = make_pool(1, pool_class=HookRecordingPool), ValueError()
    succeeded, failed = pool.submit(int), pool.submit(raise_error, error)
    failed.exception(TEST_TIMEOUT)
    assert pool.calls == [
        ("before", True, succeeded, int),
        ("after", succeeded, None),
        ("before", True, failed, raise_error),
        ("after", failed, error),
    ]


def test_after_execute_reads_result_before_publication(make_pool, blocker):
    results = []

    class Pool(ThreadPoolExecutor):
        def after_execute(self, task, error):
            results.append(task.result())
            blocker()

    pool = make_pool(1, pool_class=Pool)
    future = pool.submit(abs, -1)
    blocker.wait_until_started()
    assert (results, future.done(), pool.stats().active) == ([1], False, 1)


@pytest.mark.parametrize("stage", ["callback", "hook", "argument"])
def test_task_does_not_wait_for_post_task_cleanup(make_pool, make_blocker, stage):
    start, cleanup = make_blocker(), make_blocker()

    class Pool(ThreadPoolExecutor):
        def after_execute(self, task, error):
            if stage == "hook" and task.fn is not abs:
                cleanup()

    class Argument:
        def __del__(self):
            cleanup()

    pool = make_pool(2, pool_class=Pool)
    first = create_on_temporary_thread(
        lambda: pool.submit(start, Argument() if stage == "argument" else None)
    )
    if stage == "callback":
        first.add_done_callback(cleanup)
    start.release()
    cleanup.wait_until_started()
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_callback_can_wait_for_task_it_submits(make_pool, blocker):
    pool, results = make_pool(2), []
    (future,) = blocker.block_workers(pool)
    future.add_done_callback(lambda _: results.append(pool.submit(abs, -1).result()))
    blocker.release()
    wait_until(lambda: results == [1])


def test_counters_are_updated_before_result_is_published(make_pool):
    pool = make_pool(1)
    for number in range(1, 200):
        pool.submit(divmod, 1, number % 2).exception(TEST_TIMEOUT)
        stats = pool.stats()
        assert (stats.completed, stats.failed, stats.active) == (number, number // 2, 0)
    with pytest.raises(AttributeError):
        stats.completed = 0


def test_starting_worker_is_not_active(make_pool, blocker):
    pool = make_pool(1, initializer=blocker)
    pool.prestart_core_workers()
    blocker.wait_until_started()
    assert pool.stats().active == 0


def test_largest_pool_size_is_bounded_under_worker_churn(make_pool):
    pool = make_pool(2, core_workers=0, keep_alive=0)
    for _ in range(40):
        list(pool.map(abs, range(3)))
    assert pool.stats().largest_pool_size <= 2


def run_in_new_context(value, fn, *args):
    return contextvars.Context().run(lambda: (VARIABLE.set(value), fn(*args))[1])


def test_tasks_share_worker_context_by_default(make_pool):
    pool = make_pool(1)
    assert (
        BackgroundCall(run_in_new_context, "caller", pool.submit, VARIABLE.get).result().result(TEST_TIMEOUT)
        == "unset"
    )
    pool.submit(VARIABLE.set, "earlier task")
    assert pool.submit(VARIABLE.get).result(TEST_TIMEOUT) == "earlier task"


def test_task_cannot_change_submitter_decimal_context_by_default(make_pool):
    def lower_precision():
        decimal.getcontext().prec -= 1

    precision = decimal.getcontext().prec
    make_pool(1, initializer=lower_precision).submit(lower_precision).result(TEST_TIMEOUT)
    assert decimal.getcontext().prec == precision


def test_propagate_context_copies_submitter_context_per_task(make_busy_pool, blocker):
    def swap_variable():
        return VARIABLE.set("task").old_value

    pool = make_busy_pool(
        propagate_context=True, queue=ArrayBlockingQueue(2), rejection_policy=CallerRunsPolicy()
    )
    futures = [run_in_new_context(name, pool.submit, swap_variable) for name in "ab"]
    assert run_in_new_context("c", lambda: (pool.submit(swap_variable).result(0), VARIABLE.get())) == (
        "c",
        "c",
    )
    blocker.release()
    assert [future.result(TEST_TIMEOUT) for future in futures] == ["a", "b"]
    assert pool.submit(VARIABLE.get).result(TEST_TIMEOUT) == "unset"


def test_idle_worker_does_not_poll(make_pool):
    """With core_workers=0, keep_alive=0, the JDK's worker spins or polls while waiting for a delayed task."""
    parks = []

    def factory(target):
        return threading.Thread(target=lambda: (sys.setprofile(on_profile_event), target()))

    def on_profile_event(frame, event, arg):
        if is_about_to_block(event, arg):
            parks.append(None)

    pool = make_pool(1, core_workers=0, keep_alive=0, queue=DelayQueue(), thread_factory=factory)
    pool.submit_delayed(LONG_TIMEOUT, int)
    wait_until(lambda: parks)
    assert not pool.await_termination(0.1)
    assert len(parks) < 5
