import concurrent.futures as cf
import threading

import pytest
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    LifoTaskQueue,
    raise_error,
    wait_for_stats,
    wait_until,
)
from verified_pool import (
    AbortPolicy,
    ArrayBlockingQueue,
    BlockPolicy,
    CallerRunsPolicy,
    DelayQueue,
    DiscardOldestPolicy,
    DiscardPolicy,
    Future,
    Interrupted,
    PriorityBlockingQueue,
    Reason,
    RejectedExecutionError,
    SynchronousQueue,
    TaskTimeoutError,
    ThreadPoolExecutor,
)


@pytest.fixture
def make_full_pool(make_busy_pool):
    """A factory of (pool, queued future) pairs, where the worker is blocked and the queue is full."""

    def create_pool(policy, **options):
        pool = make_busy_pool(queue=ArrayBlockingQueue(1), rejection_policy=policy, **options)
        return pool, pool.submit(str, "queued")

    return create_pool


def is_discarded(future, reason=Reason.FULL):
    error = future.exception(0)
    return isinstance(error, RejectedExecutionError) and error.reason is reason


def test_abort_raises_and_task_never_runs(make_full_pool, blocker):
    (pool, _), ran = make_full_pool(None), []
    assert isinstance(pool.rejection_policy, AbortPolicy)
    with pytest.raises(RejectedExecutionError):
        pool.execute(ran.append, 1)
    blocker.release()
    pool.shutdown()
    assert ran == []
    wait_for_stats(pool, completed=2, rejected=1, cancelled=0)


def test_caller_runs_on_calling_thread_without_hooks(make_full_pool):
    calls = []

    class Hooked(ThreadPoolExecutor):
        def before_execute(self, thread, task):
            calls.append(thread)

    pool, _ = make_full_pool(CallerRunsPolicy(), pool_class=Hooked)
    assert pool.submit(threading.current_thread).result(0) is threading.current_thread()
    assert threading.current_thread() not in calls
    wait_for_stats(pool, completed=0, rejected=1)


def test_caller_runs_stores_or_reports_errors_like_worker(make_full_pool, uncaught_errors):
    (pool, _), stored, reported = make_full_pool(CallerRunsPolicy()), ValueError(), KeyError()
    assert pool.submit(raise_error, stored).exception(0) is stored
    pool.execute(raise_error, reported)
    assert uncaught_errors == [reported]


@pytest.mark.parametrize("policy", [AbortPolicy(), CallerRunsPolicy(), BlockPolicy()], ids=repr)
def test_non_discarding_policies_raise_after_shutdown(make_full_pool, policy):
    (pool, _), ran = make_full_pool(policy), []
    pool.shutdown(wait=False)
    with pytest.raises(RejectedExecutionError, match=r"^cannot schedule new futures after shutdown"):
        pool.submit(ran.append, 1)
    assert ran == []


@pytest.mark.parametrize("policy", [DiscardPolicy(), DiscardOldestPolicy()], ids=repr)
def test_discarding_policies_drop_new_task_after_shutdown(make_full_pool, policy):
    pool, queued = make_full_pool(policy)
    pool.shutdown(wait=False)
    assert is_discarded(pool.submit(int), Reason.SHUT_DOWN)
    pool.execute(int)
    assert not queued.done()
    wait_for_stats(pool, rejected=2)


def test_discard_fails_new_future(make_full_pool):
    pool, queued = make_full_pool(DiscardPolicy())
    dropped = pool.submit(int)
    assert is_discarded(dropped)
    assert cf.wait([dropped, queued], 0) == ({dropped}, {queued})
    wait_for_stats(pool, rejected=1, cancelled=0)


def test_discard_oldest_fails_oldest_task_and_wakes_waiters(make_full_pool, blocker):
    pool, oldest = make_full_pool(DiscardOldestPolicy())
    waiter = BackgroundCall(cf.wait, [oldest]).wait_until_blocked()
    newest = pool.submit(str, "newest")
    assert waiter.result().done == {oldest}
    assert is_discarded(oldest)
    blocker.release()
    assert newest.result(TEST_TIMEOUT) == "newest"
    wait_for_stats(pool, rejected=1)


@pytest.mark.parametrize("queue", [SynchronousQueue, lambda: LifoTaskQueue(0)], ids=["synchronous", "custom"])
def test_discard_oldest_drops_new_task_if_queue_is_empty(make_busy_pool, queue):
    assert is_discarded(make_busy_pool(queue=queue(), rejection_policy=DiscardOldestPolicy()).submit(int))


def test_discard_oldest_on_priority_queue(make_busy_pool):
    pool = make_busy_pool(queue=PriorityBlockingQueue(capacity=2), rejection_policy=DiscardOldestPolicy())
    futures = [pool.submit_prioritized(priority, int) for priority in (2, 1, 3)]
    assert [future.done() for future in futures] == [True, False, False]


@pytest.mark.parametrize("trigger", ["a task ends", "cancel", "capacity", "resize"])
def test_block_resumes_when_capacity_becomes_available(make_full_pool, blocker, trigger):
    pool, queued = make_full_pool(BlockPolicy())
    caller = BackgroundCall(pool.submit, abs, -1).wait_until_blocked()
    {
        "a task ends": blocker.release,
        "cancel": queued.cancel,
        "capacity": lambda: setattr(pool.queue, "capacity", 2),
        "resize": lambda: pool.resize(max_workers=2),
    }[trigger]()
    future = caller.result()
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 1
    wait_for_stats(pool, rejected=0)


@pytest.mark.parametrize(
    "queue",
    [
        SynchronousQueue,
        lambda: ArrayBlockingQueue(1),
        lambda: DelayQueue(capacity=1),
        lambda: LifoTaskQueue(1),
    ],
    ids=["synchronous", "array", "delay", "custom"],
)
def test_block_runs_every_task_of_concurrent_callers(make_pool, queue):
    pool = make_pool(2, queue=queue(), rejection_policy=BlockPolicy())
    callers = [BackgroundCall(lambda: sum(pool.map(abs, range(100)))) for _ in range(4)]
    assert [caller.result() for caller in callers] == [4950] * 4


@pytest.mark.parametrize("timeout", [0, SHORT_TIMEOUT])
def test_block_rejects_after_timeout(make_full_pool, timeout):
    pool, _ = make_full_pool(BlockPolicy(timeout))
    with pytest.raises(RejectedExecutionError, match="full"):
        pool.submit(int)
    wait_for_stats(pool, rejected=1, queued=1)


def test_shutdown_rejects_every_blocked_caller(make_full_pool):
    pool, _ = make_full_pool(BlockPolicy())
    callers = [BackgroundCall(pool.submit, int).wait_until_blocked() for _ in range(3)]
    pool.shutdown(wait=False)
    for caller in callers:
        with pytest.raises(RejectedExecutionError, match="after shutdown"):
            caller.result()


def test_block_rejects_submit_from_own_worker(make_pool):
    pool = make_pool(1, queue=SynchronousQueue(), rejection_policy=BlockPolicy())
    with pytest.raises(RejectedExecutionError, match="own workers"):
        pool.submit(pool.submit, int).result(TEST_TIMEOUT)


def test_task_blocked_on_another_pool_can_be_interrupted(make_full_pool, make_pool):
    policy_called = threading.Event()
    pool, _ = make_full_pool(lambda task, pool: (policy_called.set(), BlockPolicy()(task, pool)))
    blocked = make_pool(1).submit(pool.submit, int)
    assert policy_called.wait(TEST_TIMEOUT)
    blocked.interrupt()
    assert isinstance(blocked.exception(TEST_TIMEOUT), Interrupted)


def test_policy_receives_task_and_pool_on_calling_thread(make_full_pool):
    calls = []

    def policy(task, pool):
        calls.append((task.fn, task.args, task.kwargs, pool, threading.current_thread()))

    pool, _ = make_full_pool(policy)
    assert is_discarded(pool.submit(int, "f", base=16))
    assert calls == [(int, ("f",), {"base": 16}, pool, threading.current_thread())]


def test_policy_can_add_capacity_and_offer_again(make_full_pool):
    def grow_and_offer(task, pool):
        assert not pool.offer(task)
        pool.resize(core_workers=1, max_workers=2)
        assert pool.offer(task)
        with pytest.raises(ValueError, match="accepted"):
            pool.offer(task)
        offered.append(task)

    (pool, _), offered = make_full_pool(grow_and_offer), []
    future = pool.submit(abs, -1)
    assert future.result(TEST_TIMEOUT) == 1
    assert offered == [future]
    wait_for_stats(pool, rejected=0)


def test_policy_can_take_over_tasks_and_complete_them_later(make_full_pool, blocker):
    pool, queued = make_full_pool(lambda task, pool: task.take_over())
    run, cancelled, offered, completed = futures = [pool.submit(abs, -number) for number in range(4)]
    assert not any(future.done() for future in futures)
    assert [run.run(), run.run(), cancelled.cancel(), cancelled.run()] == [True, False, True, False]
    completed.set_result("manual")
    blocker.release()
    queued.result(TEST_TIMEOUT)
    assert pool.offer(offered, LONG_TIMEOUT)
    assert [future.result(TEST_TIMEOUT) for future in (run, offered, completed)] == [0, 2, "manual"]


def test_policy_can_forward_task_to_another_pool(make_full_pool, make_pool):
    overflow_pool = make_pool(1, "overflow")

    def forward_task(task, pool):
        task.take_over()
        overflow_pool.execute(task.run)

    pool, _ = make_full_pool(forward_task)
    assert pool.submit(threading.current_thread).result(TEST_TIMEOUT).name == "overflow_0"


def test_submit_does_not_raise_after_policy_ran_task(make_full_pool, uncaught_errors):
    error = ValueError()
    pool, _ = make_full_pool(lambda task, pool: (task.run(), raise_error(error)))
    assert pool.submit(abs, -1).result(0) == 1
    wait_until(lambda: uncaught_errors == [error])


def test_submit_returns_task_that_was_removed_before_policy_raised(make_full_pool, uncaught_errors):
    def remove_and_reject(task, pool):
        assert pool.remove(task)
        raise pool.rejection(task)

    future = make_full_pool(remove_and_reject)[0].submit(abs, -1)
    assert (future.cancelled(), future.args, uncaught_errors) == (True, (-1,), [])


def test_blocked_submit_returns_task_whose_queue_timeout_expired(make_full_pool, uncaught_errors):
    pool, _ = make_full_pool(BlockPolicy())
    future = pool.with_options(queue_timeout=SHORT_TIMEOUT).submit(int)
    assert (type(future.exception(0)), uncaught_errors) == (TaskTimeoutError, [])


def test_caller_runs_raises_after_shutdown_without_waiting_for_delay(make_pool):
    pool = make_pool(1, queue=DelayQueue(), rejection_policy=CallerRunsPolicy())
    pool.shutdown()
    with pytest.raises(RejectedExecutionError, match="after shutdown"):
        BackgroundCall(pool.submit_delayed, LONG_TIMEOUT, int).result()


def test_offer_raises_for_task_that_pool_did_not_reject(make_full_pool, make_pool):
    other_pool, _ = make_full_pool(lambda task, pool: task.take_over())
    pool, foreign_task = make_pool(1), other_pool.submit(int)
    for task in ("task", cf.Future(), Future(), foreign_task):
        with pytest.raises(ValueError, match="only a task that this pool has rejected"):
            pool.offer(task)
    assert not foreign_task.done()


def test_offer_returns_false_while_caller_runs_task(make_full_pool):
    pool, _ = make_full_pool(lambda task, pool: task.take_over())
    future = pool.submit(lambda: pool.offer(future))
    assert future.run()
    assert future.result(0) is False


def test_offer_on_own_worker_raises_only_if_it_would_wait(make_pool):
    def offer_three_times():
        queued, task = pool.submit(int), pool.submit(abs, -1)
        assert not pool.offer(task)
        with pytest.raises(RejectedExecutionError, match="own workers"):
            pool.offer(task, LONG_TIMEOUT)
        queued.cancel()
        assert pool.offer(task, LONG_TIMEOUT)
        return task

    pool = make_pool(1, queue=ArrayBlockingQueue(1), rejection_policy=lambda task, pool: task.take_over())
    assert pool.submit(offer_three_times).result(TEST_TIMEOUT).result(TEST_TIMEOUT) == 1
