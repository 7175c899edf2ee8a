"""Waits inside a task: helping in a starved pool, and `DeadlockError` for a cycle."""

import concurrent.futures as cf
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    LifoTaskQueue,
    is_about_to_block,
    set_automatic_gc,
    wait_for_stats,
    wait_until,
)


def wait_for_all(pool, calls):
    futures = [pool.submit(call) for call in calls]
    cf.wait(futures)
    return [future.result() for future in futures]


def collect_group(pool, calls):
    with pool.create_task_group() as group:
        futures = [group.submit(call) for call in calls]
    return [future.result() for future in futures]


WAITS = {
    "result": lambda pool, calls: [future.result() for future in [pool.submit(call) for call in calls]],
    "exception": lambda pool, calls: [f.exception() or f.result() for f in map(pool.submit, calls)],
    "map": lambda pool, calls: list(pool.map(lambda call: call(), calls)),
    "imap": lambda pool, calls: list(pool.imap(lambda call: call(), calls)),
    "view imap": lambda pool, calls: list(pool.with_options().imap(lambda call: call(), calls)),
    "invoke_all": lambda pool, calls: [future.result() for future in pool.invoke_all(calls)],
    "invoke_any": lambda pool, calls: [pool.invoke_any([call]) for call in calls],
    "wait": wait_for_all,
    "as_completed": lambda pool, calls: [f.result() for f in cf.as_completed(map(pool.submit, calls))],
    "group": collect_group,
}


@pytest.mark.parametrize("max_workers", [1, 3])
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_recursive_waits_end_within_worker_bound(make_pool, wait, max_workers):
    pool = make_pool(max_workers)

    def count_leaves(depth):
        return sum(wait(pool, [partial(count_leaves, depth - 1)] * 3)) if depth else 1

    assert pool.submit(count_leaves, 4).result(TEST_TIMEOUT) == 81
    assert pool.stats().largest_pool_size <= max_workers


@pytest.mark.parametrize(
    "create_queue",
    [partial(vp.ArrayBlockingQueue, 4), vp.PriorityBlockingQueue, vp.DelayQueue, LifoTaskQueue],
)
def test_waiter_helps_on_every_queue(make_pool, create_queue):
    pool = make_pool(1, queue=create_queue())
    assert pool.submit(lambda: pool.submit(abs, -1).result()).result(TEST_TIMEOUT) == 1
    wait_for_stats(pool, completed=2, queued=0)


def test_awaited_timer_does_not_start_early(make_pool):
    pool = make_pool(1, pool_class=vp.ScheduledThreadPoolExecutor)

    def wait_for_timer():
        futures = []
        futures.append(pool.schedule(4 * SHORT_TIMEOUT, lambda: futures[0]._get_remaining_delay()))
        return futures[0].result()

    assert pool.submit(wait_for_timer).result(TEST_TIMEOUT) == 0


def test_done_callback_can_wait(make_busy_pool, blocker):
    pool, results = make_busy_pool(), []
    pool.submit(int).add_done_callback(lambda _: results.append(pool.submit(abs, -1).result()))
    blocker.release()
    wait_until(lambda: results == [1])


def test_waiter_does_not_help_while_another_worker_is_running(make_pool, blocker):
    pool = make_pool(2)
    blocker.block_workers(pool)
    parent = pool.submit(lambda: (threading.get_ident(), pool.submit(threading.get_ident).result()))
    wait_until(
        lambda: any(wait.awaits_starvation for wait in dict(pool._core.nested_waits.by_worker).values())
    )
    blocker.release()
    parent_thread_id, child_thread_id = parent.result(TEST_TIMEOUT)
    assert parent_thread_id != child_thread_id


def test_starved_pool_grows_before_helping(make_pool):
    pool = make_pool(2, core_workers=1, queue=vp.ArrayBlockingQueue(5))
    parent = pool.submit(lambda: threading.get_ident() != pool.submit(threading.get_ident).result())
    assert parent.result(TEST_TIMEOUT)


def test_timed_wait_never_helps(make_pool):
    pool = make_pool(1)
    parent = pool.submit(lambda: pool.submit(int).result(SHORT_TIMEOUT))
    assert isinstance(parent.exception(TEST_TIMEOUT), cf.TimeoutError)


def test_waiters_share_children_of_awaited_task(make_pool):
    pool, barrier = make_pool(2), threading.Barrier(2, timeout=TEST_TIMEOUT)
    started = threading.Barrier(2, timeout=TEST_TIMEOUT)

    def run_child():
        started.wait()
        return wait_for_all(pool, [barrier.wait] * 2)

    def run_root():
        child = pool.submit(run_child)
        started.wait()
        return child.result()

    assert sorted(pool.submit(run_root).result(TEST_TIMEOUT)) == [0, 1]


def test_helped_task_has_own_context_interrupt_and_hooks(make_pool):
    variable, hook_calls = ContextVar("variable", default="unset"), []

    class HookedPool(vp.ThreadPoolExecutor):
        def after_execute(self, task, error):
            hook_calls.append(task)

    def run_parent():
        variable.set("parent")
        child = pool.submit(lambda: (variable.get(), vp.interrupted()))
        child.interrupt()
        return child.result(), vp.interrupted()

    pool = make_pool(1, pool_class=HookedPool)
    assert pool.submit(run_parent).result(TEST_TIMEOUT) == (("unset", True), False)
    assert len(hook_calls) == 2


@pytest.mark.parametrize("max_workers", [1, 2, 8])
def test_cycle_raises_in_one_waiter(make_pool, max_workers):
    pool, futures, submitted, errors = make_pool(max_workers), [], threading.Event(), []

    def wait_for_next(index):
        submitted.wait()
        try:
            futures[(index + 1) % 3].result()
        except vp.DeadlockError as error:
            errors.append(str(error))

    futures += [pool.submit(wait_for_next, index) for index in range(3)]
    submitted.set()
    assert not cf.wait(futures, TEST_TIMEOUT).not_done
    assert len(errors) == 1 and errors[0].count("wait_for_next") == 3


@pytest.mark.parametrize("max_workers", [1, 4])
@pytest.mark.parametrize("wait", ["result", "wait", "as_completed", "invoke_any", "view imap", "group"])
def test_cycle_through_key_raises(make_pool, wait, max_workers):
    view = make_pool(max_workers).with_options(key="account")
    assert isinstance(view.submit(WAITS[wait], view, [int]).exception(TEST_TIMEOUT), vp.DeadlockError)


def test_wait_for_any_is_not_a_cycle_while_one_task_can_finish(make_pool, blocker):
    pool = make_pool(2)
    (running,) = blocker.block_workers(pool)
    view = pool.with_options(key=1)
    parent = view.submit(lambda: cf.wait([view.submit(int), running], return_when=cf.FIRST_COMPLETED).done)
    wait_until(lambda: pool._core.nested_waits.by_worker)
    blocker.release()
    assert parent.result(TEST_TIMEOUT) == {running}


def test_waiter_runs_queued_holder_of_awaited_key(make_pool):
    pool, order = make_pool(1), []
    view = pool.with_options(key=1)
    pool.submit(lambda: [view.submit(order.append, index) for index in range(3)][-1].result()).result(
        TEST_TIMEOUT
    )
    assert order == [0, 1, 2]


@set_automatic_gc(enabled=False)
def test_chain_deeper_than_stack_fails_and_leaves_pool_usable(make_pool):
    pool = make_pool(1)

    def descend():
        return pool.submit(descend).result() if recursing.is_set() else None

    recursing = threading.Event()
    recursing.set()
    root = pool.submit(descend)
    root.add_done_callback(lambda _: recursing.clear())
    assert isinstance(root.exception(TEST_TIMEOUT), RecursionError)
    assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize("create_queue", [vp.LinkedBlockingQueue, vp.DelayQueue])
@set_automatic_gc(enabled=False)
def test_wait_near_recursion_limit_leaves_task_queued(make_pool, create_queue):
    pool = make_pool(1, queue=create_queue())
    view = pool.with_options(key=1)  # releasing a key takes more stack space than dequeuing a task

    def wait_at_each_depth(child):
        with suppress(RecursionError):
            return wait_at_each_depth(child)
        assert child in pool._core.queue.entries
        return child.result()

    def run_parent():
        first, second = view.submit(abs, -1), view.submit(abs, -2)
        return wait_at_each_depth(first), second.result()

    assert pool.submit(run_parent).result(TEST_TIMEOUT) == (1, 2)


def test_key_holder_can_wait_for_standard_future_and_own_task(make_pool):
    pool, standard_future = make_pool(1), cf.Future()

    def complete_before_parking(frame, event, arg):
        if is_about_to_block(event, arg) and not standard_future.done():
            standard_future.set_result(None)

    def wait_for_both():
        futures = [standard_future, pool.submit(int)]
        sys.setprofile(complete_before_parking)
        try:
            return len(cf.wait(futures).done)
        finally:
            sys.setprofile(None)

    assert pool.with_options(key=1).submit(wait_for_both).result(TEST_TIMEOUT) == 2


def test_waiter_helps_when_first_awaited_future_belongs_to_no_pool(make_pool):
    class FirstInSetFuture(cf.Future):
        def __hash__(self):
            return 0

    pool, future = make_pool(1), FirstInSetFuture()
    parent = pool.submit(lambda: cf.wait([future, pool.submit(future.set_result, 7)]))
    assert not parent.result(TEST_TIMEOUT).not_done


def test_interrupt_ends_nested_wait(make_pool):
    pool = make_pool(2)
    sleeper = pool.submit(vp.sleep, LONG_TIMEOUT)
    waiter = pool.submit(sleeper.result)
    waiter.interrupt()
    assert isinstance(waiter.exception(TEST_TIMEOUT), vp.Interrupted) and not sleeper.done()
