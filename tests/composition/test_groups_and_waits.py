"""Task groups, nested waits and worker contexts, combined with the pool's other features."""

import asyncio
import concurrent.futures as cf
import contextvars
import itertools
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    POLICIES,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    raise_error,
    wait_for_stats,
    wait_until,
)
from injection import QUEUES

VARIABLE = contextvars.ContextVar("variable", default=None)


def sum_in_group(pool, fn, items):
    with pool.create_task_group() as group:
        futures = [group.submit(fn, item) for item in items]
    return sum(future.result(0) for future in futures)


def submit_all(pool, fn, items):
    return [pool.submit(fn, item) for item in items]


SUMS = {
    "result": lambda pool, fn, items: sum(f.result() for f in submit_all(pool, fn, items)),
    "wait": lambda pool, fn, items: sum(f.result(0) for f in cf.wait(submit_all(pool, fn, items)).done),
    "as_completed": lambda pool, fn, items: sum(
        f.result(0) for f in cf.as_completed(submit_all(pool, fn, items))
    ),
    "map": lambda pool, fn, items: sum(pool.map(fn, items)),
    "imap": lambda pool, fn, items: sum(pool.imap(fn, items)),
    "invoke_all": lambda pool, fn, items: sum(
        f.result(0) for f in pool.invoke_all([lambda item=item: fn(item) for item in items])
    ),
    "group": sum_in_group,
}


def count_leaves(executor, wait_names, depth):
    """Each level of the tree uses the next kind of wait."""
    if depth == 0:
        return 1
    sum_children = SUMS[wait_names[depth % len(wait_names)]]
    return sum_children(executor, lambda _: count_leaves(executor, wait_names, depth - 1), range(2))


@pytest.mark.parametrize("max_workers", [1, 3])
@pytest.mark.parametrize("wait_names", list(itertools.combinations(SUMS, 2)), ids="+".join)
def test_mixed_recursive_waits_finish_within_worker_bound(make_pool, wait_names, max_workers):
    pool = make_pool(max_workers)
    assert pool.submit(count_leaves, pool, wait_names, 4).result(TEST_TIMEOUT) == 16
    assert pool.stats().largest_pool_size <= max_workers


@pytest.mark.parametrize("wait_name", SUMS)
@pytest.mark.parametrize("options", [{"run_timeout": LONG_TIMEOUT}, {"queue_timeout": LONG_TIMEOUT}, "rate"])
def test_recursive_waits_finish_through_a_view(make_pool, wait_name, options):
    view = make_pool(2).with_options(**({"limiter": vp.Limiter(rate=2000)} if options == "rate" else options))
    assert view.submit(count_leaves, view, [wait_name], 3).result(TEST_TIMEOUT) == 8


@pytest.mark.parametrize("queue", QUEUES)
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_nested_groups_lose_no_task_under_any_policy_and_queue(make_pool, policy, queue):
    pool = make_pool(2, queue=QUEUES[queue](), rejection_policy=policy)
    assert BackgroundCall(count_leaves, pool, ["group"], 5).result() == 32


def test_recursive_wait_finishes_when_queue_first_pool_stays_at_core_size(make_pool):
    pool = make_pool(4, core_workers=1, queue=vp.ArrayBlockingQueue(100))
    assert pool.submit(count_leaves, pool, ["result"], 3).result(TEST_TIMEOUT) == 8


def test_lowering_max_workers_does_not_strand_waiting_worker(make_pool, blocker):
    pool = make_pool(2)
    blocker.block_workers(pool)
    parent = pool.submit(lambda: pool.submit(abs, -1).result())
    wait_for_stats(pool, queued=1, active=2)
    pool.resize(max_workers=1)
    blocker.release()
    assert parent.result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize("wait_name", SUMS)
@pytest.mark.parametrize("limit", ["key", "limiter"])
def test_waiting_for_task_that_needs_own_permit_raises(make_pool, wait_name, limit):
    options = {"key": "a"} if limit == "key" else {"limiter": vp.Limiter(max_concurrency=1)}
    view = make_pool(2).with_options(**options)
    error = view.submit(count_leaves, view, [wait_name], 1).exception(TEST_TIMEOUT)
    assert isinstance(getattr(error, "exceptions", [error])[0], vp.DeadlockError)
    assert view.submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_inline_task_has_own_context_timeout_and_interrupt(make_pool):
    pool = make_pool(1, propagate_context=True)

    def run_child():
        VARIABLE.set("child")
        assert vp.get_remaining_timeout() <= SHORT_TIMEOUT
        vp.sleep(LONG_TIMEOUT)

    def run_parent():
        VARIABLE.set("parent")
        error = pool.with_options(run_timeout=SHORT_TIMEOUT).submit(run_child).exception()
        return type(error), VARIABLE.get(), vp.interrupted(), vp.get_remaining_timeout()

    assert pool.submit(run_parent).result(TEST_TIMEOUT) == (vp.TaskTimeoutError, "parent", False, None)


def test_shutdown_now_interrupts_inline_task_and_its_parent(make_pool):
    pool, started = make_pool(1), threading.Event()

    def run_parent():
        try:
            pool.submit(lambda: (started.set(), vp.sleep(LONG_TIMEOUT))).exception()
        finally:
            vp.sleep(LONG_TIMEOUT)

    parent = pool.submit(run_parent)
    assert started.wait(TEST_TIMEOUT)
    assert len(pool.running_tasks()) >= 1
    pool.shutdown_now()
    assert isinstance(parent.exception(TEST_TIMEOUT), vp.Interrupted)


@pytest.mark.parametrize("max_workers", [1, 4])
@pytest.mark.parametrize("cause", ["run_timeout", "interrupt", "group timeout", "stop"])
def test_stopping_owner_stops_nested_groups(make_pool, max_workers, cause):
    pool, active_tasks = make_pool(max_workers), []

    def run_tree(depth):
        active_tasks.append(depth)
        try:
            if depth == 0:
                vp.sleep(LONG_TIMEOUT)
            timeout = 0.02 if cause == "group timeout" and depth == 2 else None
            with pool.create_task_group(timeout) as group, suppress(vp.RejectedExecutionError):
                for _ in range(2):  # `stop` may come between the two
                    group.submit(run_tree, depth - 1)
        finally:
            active_tasks.remove(depth)

    owner = pool.with_options(run_timeout=0.02 if cause == "run_timeout" else None).submit(run_tree, 2)
    if cause in ("interrupt", "stop"):
        wait_until(lambda: 0 in active_tasks)
        owner.interrupt() if cause == "interrupt" else pool.stop(0, TEST_TIMEOUT)
    expected = (TimeoutError, cf.TimeoutError) if "timeout" in cause else vp.Interrupted
    assert isinstance(owner.exception(TEST_TIMEOUT), expected)
    assert pool.wait_until_idle(TEST_TIMEOUT) and active_tasks == []


def test_owner_raises_interrupted_if_shutdown_now_reaches_its_child_first(make_pool, blocker):
    pool, children = make_pool(2), []

    def run_owner():
        with pool.create_task_group() as group:
            children.append(group.submit(lambda: (blocker(), vp.sleep(0))))
            blocker()

    def pause_after_stop_state(frame, event, arg):
        if pool.state is vp.RunState.STOP and not blocker.released.is_set():
            blocker.release()
            owner.exception(TEST_TIMEOUT)

    owner = pool.submit(run_owner)
    blocker.wait_until_started(2)
    sys.setprofile(pause_after_stop_state)
    try:
        pool.shutdown_now()
    finally:
        sys.setprofile(None)
    assert isinstance(children[0].exception(0), vp.Interrupted)
    assert isinstance(owner.exception(0), vp.Interrupted)


def test_group_failure_cancels_held_back_tasks_and_frees_key(make_pool, blocker):
    pool, executed = make_pool(2), []
    view = pool.with_options(key="a")
    with pytest.raises(Exception) as raised, view.create_task_group() as group:
        group.submit(lambda: (blocker(), raise_error(KeyError())))
        for number in range(3):
            group.submit(executed.append, number)
        outside_task = view.submit(abs, -1)
        blocker.release()
    assert [type(error) for error in raised.value.exceptions] == [KeyError]
    assert (outside_task.result(TEST_TIMEOUT), executed) == (1, [])


def test_group_raises_if_discard_oldest_drops_its_task(make_busy_pool, blocker):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.DiscardOldestPolicy())
    with pytest.raises(Exception) as raised, pool.create_task_group() as group:
        group.submit(int)
        pool.submit(int)
        blocker.release()
    assert [type(error) for error in raised.value.exceptions] == [vp.RejectedExecutionError]


def test_group_timeout_ends_wait_for_capacity(make_busy_pool):
    pool = make_busy_pool(queue=vp.SynchronousQueue())

    def submit_in_group():
        with pool.create_task_group(SHORT_TIMEOUT) as group:
            group.submit(int)

    with pytest.raises(TimeoutError):
        BackgroundCall(submit_in_group).result()


def test_cancelling_coroutine_stops_group_of_its_task(make_pool):
    pool, started = make_pool(2), threading.Event()

    def run_group():
        with pool.create_task_group() as group:
            group.submit(lambda: (started.set(), vp.sleep(LONG_TIMEOUT)))

    async def main():
        task = asyncio.ensure_future(pool.submit_async(run_group))
        await asyncio.to_thread(started.wait, TEST_TIMEOUT)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert pool.wait_until_idle(TEST_TIMEOUT)


class ResourceLog:
    def __init__(self):
        self.entered, self.exited = [], []

    @contextmanager
    def open_resource(self):
        self.entered.append(threading.current_thread())
        try:
            yield threading.current_thread()
        finally:
            vp.sleep(0)  # raises if the last task's interrupt leaked
            self.exited.append(threading.current_thread())


def has_own_resource(*_):
    return vp.get_worker_resource() is threading.current_thread()


@pytest.mark.parametrize("stop", ["shutdown", "shutdown_now", "stop", "stop_async", "keep_alive"])
@pytest.mark.parametrize("pool_class", [vp.ThreadPoolExecutor, vp.ScheduledThreadPoolExecutor])
def test_worker_context_exits_once_however_workers_stop(make_pool, pool_class, stop):
    log = ResourceLog()
    pool = make_pool(2, pool_class=pool_class, worker_context=log.open_resource)
    assert all(pool.imap(has_own_resource, range(20)))
    assert pool.submit(sum_in_group, pool, has_own_resource, range(5)).result(TEST_TIMEOUT) == 5
    if stop == "keep_alive":
        pool.keep_alive, pool.allow_core_timeout = SHORT_TIMEOUT, True
        wait_until(lambda: len(log.exited) == len(log.entered))
    elif stop == "shutdown":
        pool.shutdown()
    else:
        wait_until(pool.submit(vp.sleep, LONG_TIMEOUT).running)
        {
            "shutdown_now": lambda: (pool.shutdown_now(), pool.await_termination(TEST_TIMEOUT)),
            "stop": lambda: pool.stop(0, TEST_TIMEOUT),
            "stop_async": lambda: asyncio.run(pool.stop_async(0, TEST_TIMEOUT)),
        }[stop]()
    assert sorted(log.exited, key=id) == sorted(log.entered, key=id) != []


def test_interrupt_callback_unblocks_task_and_deferred_cleanup_can_wait(make_pool):
    pool, release, started = make_pool(2), threading.Event(), threading.Event()

    def run_task():
        with vp.call_on_interrupt(release.set):
            started.set()
            release.wait()
        with vp.defer_interrupt():
            return pool.submit(abs, -1).result(), vp.interrupted()

    with pool.create_task_group() as group:
        future = group.submit(run_task)
        assert started.wait(TEST_TIMEOUT)
        group.cancel()
    assert future.result(0)[0] == 1
