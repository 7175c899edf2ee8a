"""`with_options` combined with policies, queues, hooks, context, imap, asyncio, timers and `stop`."""

import asyncio
import concurrent.futures as cf
import contextvars
import threading
from collections import defaultdict

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    POLICIES,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    assert_max_concurrency,
    raise_error,
    wait_for_stats,
    wait_until,
)
from injection import QUEUES

VARIABLE = contextvars.ContextVar("variable", default=None)
OPTIONS = {
    "key": lambda: {"key": "a"},
    "concurrency": lambda: {"limiter": vp.Limiter(max_concurrency=1)},
    "rate": lambda: {"limiter": vp.Limiter(rate=5000)},
    "timeouts": lambda: {"run_timeout": LONG_TIMEOUT, "queue_timeout": LONG_TIMEOUT},
    "all": lambda: {
        "key": "a",
        "limiter": vp.Limiter(max_concurrency=1, rate=5000),
        "run_timeout": LONG_TIMEOUT,
        "queue_timeout": LONG_TIMEOUT,
    },
}


@pytest.fixture(params=OPTIONS)
def options(request):
    return OPTIONS[request.param]()


def call_in_group(view, fn):
    with view.create_task_group() as group:
        future = group.submit(fn)
    return future.result(0)


CALLS = {
    "submit": lambda view, fn: view.submit(fn).result(TEST_TIMEOUT),
    "map": lambda view, fn: next(view.map(lambda _: fn(), [0])),
    "imap": lambda view, fn: next(view.imap(lambda _: fn(), [0])),
    "invoke_all": lambda view, fn: view.invoke_all([fn])[0].result(0),
    "invoke_any": lambda view, fn: view.invoke_any([fn]),
    "submit_async": lambda view, fn: asyncio.run(view.submit_async(fn)),
    "group": call_in_group,
}


@pytest.mark.parametrize("call", CALLS)
def test_hooks_context_and_timing_apply_to_every_call(make_pool, options, call):
    hook_values = []

    class Pool(vp.ThreadPoolExecutor):
        def after_execute(self, task, error):
            hook_values.append(VARIABLE.get())

    pool = make_pool(2, pool_class=Pool, propagate_context=True)
    pool.start_timing()
    context = contextvars.Context()
    context.run(VARIABLE.set, "caller")
    assert context.run(CALLS[call], pool.with_options(**options), VARIABLE.get) == "caller"
    pool.shutdown()
    assert "caller" in hook_values
    assert pool.timings().run_time.count == len(hook_values)


@pytest.mark.parametrize("call", CALLS)
def test_run_timeout_fails_every_call_and_frees_worker(make_pool, call):
    pool = make_pool(1)
    with pytest.raises(Exception) as raised:
        CALLS[call](pool.with_options(run_timeout=SHORT_TIMEOUT), lambda: vp.sleep(LONG_TIMEOUT))
    (error,) = getattr(raised.value, "exceptions", [raised.value])
    assert isinstance(error, vp.TaskTimeoutError)
    assert pool.submit(vp.interrupted).result(TEST_TIMEOUT) is False


@pytest.mark.parametrize("is_full", [False, True], ids=["queued", "waiting for capacity"])
@pytest.mark.parametrize("call", CALLS)
def test_queue_timeout_fails_every_call_without_running_it(make_busy_pool, blocker, call, is_full):
    pool, executed = make_busy_pool(queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.BlockPolicy()), []
    if is_full:
        pool.submit(int)
    view = pool.with_options(queue_timeout=SHORT_TIMEOUT)
    with pytest.raises(Exception) as raised:
        BackgroundCall(CALLS[call], view, lambda: executed.append(None)).result()
    (error,) = getattr(raised.value, "exceptions", [raised.value])
    assert isinstance(error, vp.TaskTimeoutError)
    wait_for_stats(pool, queued=int(is_full))
    blocker.release()
    pool.shutdown()
    assert executed == []


@pytest.mark.parametrize("queue", QUEUES)
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_tasks_of_one_key_stay_ordered_and_exclusive_under_overload(make_pool, policy, queue):
    pool = make_pool(3, queue=QUEUES[queue](), rejection_policy=policy)
    locks, executed, futures = [threading.Lock(), threading.Lock()], defaultdict(list), {}

    def run_exclusively(key, number):
        assert locks[key].acquire(blocking=False), "tasks of one key overlap"
        executed[key].append(number)
        vp.sleep(0.0001)
        locks[key].release()

    for number in range(40):
        try:
            futures[number] = pool.with_options(key=number % 2).submit(run_exclusively, number % 2, number)
        except vp.RejectedExecutionError:
            assert not isinstance(policy, vp.BlockPolicy)
    pool.shutdown()
    errors = {number: future.exception(0) for number, future in futures.items()}
    assert all(error is None or isinstance(error, vp.RejectedExecutionError) for error in errors.values())
    for key in (0, 1):
        assert executed[key] == [n for n, error in errors.items() if n % 2 == key and error is None]


def test_key_order_overrides_priority(make_busy_pool, blocker):
    pool, order = make_busy_pool(queue=vp.PriorityBlockingQueue()), []
    view = pool.with_options(key="a")
    view.submit_prioritized(9, order.append, "first")
    view.submit_prioritized(0, order.append, "second")
    pool.submit_prioritized(5, order.append, "other")
    blocker.release()
    pool.shutdown()
    assert order == ["other", "first", "second"]


def test_held_back_task_fails_with_error_of_queue_key(make_busy_pool, blocker):
    pool = make_busy_pool(queue=vp.PriorityBlockingQueue(key=lambda task: 1 / task.args[0]))
    futures = [pool.with_options(key="a").submit(abs, number) for number in (1, 0, 2)]
    blocker.release()
    assert futures[2].result(TEST_TIMEOUT) == 2
    assert isinstance(futures[1].exception(0), ZeroDivisionError)


def test_held_back_tasks_count_against_capacity_and_wake_blocked_caller(make_pool, blocker):
    pool = make_pool(2, queue=vp.ArrayBlockingQueue(2), rejection_policy=vp.BlockPolicy())
    view = pool.with_options(key="a")
    blocker.block_workers(view)
    held_back = [view.submit(int), view.submit(int)]
    caller = BackgroundCall(view.submit, abs, -1).wait_until_blocked()
    assert held_back[1].cancel()
    future = caller.result()
    blocker.release()
    assert (held_back[0].result(TEST_TIMEOUT), future.result(TEST_TIMEOUT)) == (0, 1)


@pytest.mark.parametrize("outcome", ["cancel", "remove", "set_result", "queue_timeout", "discard_oldest"])
def test_successor_runs_after_queued_head_of_key_ends_unstarted(make_busy_pool, blocker, outcome):
    pool = make_busy_pool()
    view = pool.with_options(key="a")
    head = view.with_options(queue_timeout=SHORT_TIMEOUT if outcome == "queue_timeout" else None).submit(int)
    successor = view.submit(abs, -1)
    {
        "cancel": head.cancel,
        "remove": lambda: pool.remove(head),
        "set_result": lambda: head.set_result(None),
        "queue_timeout": lambda: head.exception(TEST_TIMEOUT),
        "discard_oldest": pool.discard_oldest,
    }[outcome]()
    assert head.done()
    blocker.release()
    assert successor.result(TEST_TIMEOUT) == 1


def test_successor_runs_after_before_execute_fails_head_of_key(make_pool, uncaught_errors):
    class Pool(vp.ThreadPoolExecutor):
        def before_execute(self, thread, task):
            if task.fn is int:
                raise_error(KeyError())

    view = make_pool(2, pool_class=Pool).with_options(key="a")
    head, successor = view.submit(int), view.submit(abs, -1)
    assert (type(head.exception(TEST_TIMEOUT)), successor.result(TEST_TIMEOUT)) == (KeyError, 1)


def test_task_never_starts_if_group_is_cancelled_in_before_execute(make_pool):
    class Pool(vp.ThreadPoolExecutor):
        def before_execute(self, thread, task):
            group.cancel()

    executed = []
    with make_pool(1, pool_class=Pool).create_task_group() as group:
        future = group.submit(executed.append, None)
    assert executed == [] and isinstance(future.exception(0), vp.Interrupted)


def test_initializer_runs_task_of_group_on_full_pool(make_pool):
    results = []
    pool = make_pool(
        1, queue=vp.SynchronousQueue(), initializer=lambda: results.append(call_in_group(pool, int))
    )
    assert (pool.submit(abs, -1).result(TEST_TIMEOUT), results) == (1, [0])


def test_timed_out_task_keeps_its_key_until_it_returns(make_pool, blocker):
    pool = make_pool(2)
    view = pool.with_options(key="a")
    head, successor = view.with_options(run_timeout=SHORT_TIMEOUT).submit(blocker), view.submit(int)
    assert isinstance(head.exception(TEST_TIMEOUT), vp.TaskTimeoutError)
    assert not pool.wait_until_idle(SHORT_TIMEOUT) and not successor.done()
    assert [running.task for running in pool.running_tasks()] == [head]
    blocker.release()
    assert pool.wait_until_idle(TEST_TIMEOUT) and successor.done()


def test_blocked_callback_of_expired_task_does_not_delay_other_pools_timeouts(make_pool, make_blocker):
    callback, task = make_blocker(), make_blocker()
    pool = make_pool(1)
    task.block_workers(pool)
    expiring = pool.with_options(queue_timeout=0.05).submit(int)
    BackgroundCall(expiring.add_done_callback, callback)
    callback.wait_until_started()
    other = make_pool(1).with_options(run_timeout=SHORT_TIMEOUT).submit(vp.sleep, LONG_TIMEOUT)
    assert isinstance(other.exception(TEST_TIMEOUT), vp.TaskTimeoutError)


def test_stop_returns_held_back_tasks_in_order(make_pool):
    pool = make_pool(2)
    view = pool.with_options(key="a")
    wait_until(view.submit(vp.sleep, LONG_TIMEOUT).running)
    held_back = [view.submit(abs, number) for number in range(3)]
    report = pool.stop(SHORT_TIMEOUT, TEST_TIMEOUT)
    assert (report.terminated, report.never_started) == (True, held_back)
    assert [(task.fn, task.args) for task in held_back] == [(abs, (number,)) for number in range(3)]


@pytest.mark.parametrize("method", ["cancel", "cancel_futures", "shutdown_now"])
def test_task_waiting_for_rate_does_not_delay_termination_once_cancelled(make_pool, method):
    pool = make_pool(1)
    view = pool.with_options(limiter=vp.Limiter(rate=1 / LONG_TIMEOUT))
    view.submit(int).result(TEST_TIMEOUT)
    waiting = view.submit(int)
    pool.shutdown(wait=False)
    assert not pool.await_termination(SHORT_TIMEOUT)
    {
        "cancel": waiting.cancel,
        "cancel_futures": lambda: pool.shutdown(wait=False, cancel_futures=True),
        "shutdown_now": pool.shutdown_now,
    }[method]()
    assert pool.await_termination(TEST_TIMEOUT) and waiting.cancelled()


def test_held_back_tasks_run_after_shutdown_without_core_workers(make_pool, options):
    pool = make_pool(2, core_workers=0, keep_alive=0)
    futures = [pool.with_options(**options).submit(abs, number) for number in range(20)]
    pool.shutdown()
    assert [future.result(0) for future in futures] == list(range(20))


def test_broken_pool_fails_held_back_tasks(make_pool, blocker, options, caplog):
    pool = make_pool(1, initializer=lambda: (blocker(), raise_error(OSError())))
    futures = [pool.with_options(**options).submit(int) for _ in range(3)]
    blocker.release()
    assert all(isinstance(future.exception(TEST_TIMEOUT), vp.BrokenThreadPool) for future in futures)


def test_failed_thread_start_does_not_leak_key_or_permit(make_pool, options):
    pool = make_pool(2, thread_factory=lambda target: None)
    view = pool.with_options(**options)
    with pytest.raises(vp.RejectedExecutionError, match="no thread"):
        view.submit(int).result(TEST_TIMEOUT)
    pool.thread_factory = lambda target: threading.Thread(target=target)
    assert view.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert_max_concurrency(pool)


def test_cancelling_coroutine_removes_held_back_task(make_pool, blocker):
    pool = make_pool(2)
    view = pool.with_options(key="a")
    blocker.block_workers(view)

    async def main():
        cancelled = asyncio.ensure_future(view.submit_async(int))
        successor = asyncio.get_running_loop().run_in_executor(view, abs, -1)
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert pool.stats().queued == 1
        blocker.release()
        return await asyncio.wait_for(successor, TEST_TIMEOUT)

    assert asyncio.run(main()) == 1


def test_imap_continues_after_timeouts_and_respects_limiter(make_pool):
    pool, slots = make_pool(4), threading.Semaphore(2)

    def process(number):
        assert slots.acquire(blocking=False), "the limit was exceeded"
        try:
            vp.sleep(LONG_TIMEOUT if number % 4 == 1 else 0)
        finally:
            slots.release()
        return number

    view = pool.with_options(run_timeout=0.25, limiter=vp.Limiter(max_concurrency=2))
    results = list(view.imap(process, range(8), return_exceptions=True))
    assert [type(result) for result in results] == [int, vp.TaskTimeoutError, int, int] * 2


def test_closing_imap_removes_held_back_items(make_pool):
    pool = make_pool(2)
    results = pool.with_options(limiter=vp.Limiter(rate=1 / LONG_TIMEOUT)).imap(abs, range(100))
    assert next(results) == 0
    results.close()
    assert pool.wait_until_idle(TEST_TIMEOUT)


def test_view_shutdown_waits_only_for_its_own_tasks(make_pool, blocker, options):
    pool = make_pool(2)
    blocker.block_workers(pool)
    with pool.with_options(**options) as view:
        futures = [view.submit(abs, number) for number in range(5)]
    assert cf.wait(futures, 0).done == set(futures)
    with pytest.raises(RuntimeError, match="after shutdown"):
        view.submit(int)
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_view_cancels_all_timers_before_it_calls_their_callbacks(make_pool):
    view, states = make_pool(1, pool_class=vp.ScheduledThreadPoolExecutor).with_options(), []
    futures = [view.schedule_at_fixed_rate(LONG_TIMEOUT, 1, int), view.schedule(LONG_TIMEOUT, int)]
    futures[0].add_done_callback(lambda _: states.append(futures[1].cancelled()))
    view.shutdown(cancel_futures=True)
    assert states == [True]


def test_options_work_on_scheduled_pool_and_from_timers(make_pool, options):
    pool = make_pool(1, pool_class=vp.ScheduledThreadPoolExecutor)
    view = pool.with_options(**options)
    timer = pool.schedule(SHORT_TIMEOUT, lambda: view.submit(abs, -1).result())
    assert timer.result(TEST_TIMEOUT) == 1


def test_delayed_task_joins_its_key_when_due(make_pool):
    pool, order = make_pool(2, queue=vp.DelayQueue()), []
    view = pool.with_options(key="a")
    not_due = view.submit_delayed(LONG_TIMEOUT, order.append, "not due")
    view.submit(order.append, "immediate")
    view.submit_delayed(SHORT_TIMEOUT, order.append, "due").result(TEST_TIMEOUT)
    assert order == ["immediate", "due"] and not_due.cancel()
