"""Reentrant calls: from code that has suspended a call into the pool, or that the pool is running."""

import concurrent.futures as cf
import threading
import weakref
from contextlib import suppress

import pytest
from harness import (
    POLICIES,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    Payload,
    create_on_temporary_thread,
    wait_until,
)
from injection import PoolFixture, for_each_injection_point
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    DeadlockError,
    DelayQueue,
    PriorityBlockingQueue,
    RejectedExecutionError,
    SynchronousQueue,
    ThreadPoolExecutor,
)


def call_non_blocking_methods(fixture):
    """Call every method that neither blocks nor shuts down the pool."""
    pool = fixture.pool
    fixture.submit()
    for future in fixture.queued[:1]:
        future.add_done_callback(id)
        cf.wait([future], 0)
        future.cancel()
    pool.resize(max_workers=3)
    pool.prestart_core_workers()
    pool.resize(max_workers=2)
    return pool.stats(), repr(pool), list(getattr(pool.queue, "tasks", pool.queue))


def shut_down_and_wait(fixture):
    fixture.blocker.release()
    try:
        fixture.pool.shutdown()
    except RuntimeError as error:
        assert "from inside it" in str(error)
    else:
        assert fixture.pool.is_terminated()


INNER_CALLS = {
    "non-blocking": call_non_blocking_methods,
    "shutdown_now": lambda fixture: fixture.pool.shutdown_now(),
    "shutdown and wait": shut_down_and_wait,
}
OUTER_CALLS = {
    "cancel": lambda fixture: fixture.queued[0].cancel(),
    "resize": lambda fixture: fixture.pool.resize(max_workers=3),
    "shutdown": lambda fixture: fixture.pool.shutdown(),
    "shutdown_now": INNER_CALLS["shutdown_now"],
    "result": lambda fixture: fixture.queued[0].exception(),
    "as_completed": lambda fixture: list(cf.as_completed(fixture.queued)),
    "add_done_callback": lambda fixture: fixture.queued[0].add_done_callback(fixture.callback_calls.append),
    "stats": lambda fixture: (fixture.pool.stats(), list(fixture.pool.queue)),
}


def reenter_at_every_point(make_fixture, outer, inner, *, waits):
    def run_case(point):
        fixture = make_fixture()
        with suppress(cf.CancelledError):
            point.run(
                lambda: outer(fixture), lambda: inner(fixture), fixture.blocker.release if waits else None
            )
        fixture.assert_consistent()
        assert len(fixture.terminated_calls) == 1
        assert fixture.callback_calls == (fixture.queued if outer is OUTER_CALLS["add_done_callback"] else [])

    for_each_injection_point(run_case)


@pytest.mark.parametrize("inner", INNER_CALLS)
@pytest.mark.parametrize(
    ("initial_state", "queue"),
    [
        *((initial_state, "default") for initial_state in ("new", "idle", "busy")),
        *(("new", queue) for queue in ("delay", "synchronous")),
        *(("busy", queue) for queue in ("array", "priority", "delay", "custom")),
    ],
)
def test_signal_handler_inside_submit(initial_state, queue, inner):
    reenter_at_every_point(
        lambda: PoolFixture(initial_state, queue), PoolFixture.submit, INNER_CALLS[inner], waits=False
    )


@pytest.mark.parametrize("inner", INNER_CALLS)
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_signal_handler_inside_rejected_submit(policy, inner):
    waits = isinstance(policy, BlockPolicy)
    reenter_at_every_point(
        lambda: PoolFixture("full", "array", rejection_policy=policy),
        PoolFixture.submit,
        INNER_CALLS[inner],
        waits=waits,
    )


@pytest.mark.parametrize("inner", INNER_CALLS)
@pytest.mark.parametrize("outer", OUTER_CALLS)
def test_signal_handler_inside_other_calls(outer, inner):
    waits = outer in ("shutdown", "result", "as_completed")
    reenter_at_every_point(
        lambda: PoolFixture("busy", "priority"), OUTER_CALLS[outer], INNER_CALLS[inner], waits=waits
    )


@pytest.mark.parametrize(
    "call",
    [
        PoolFixture.submit,
        lambda fixture: fixture.pool.resize(core_workers=1),
        lambda fixture: fixture.pool.stats(),
    ],
    ids=["submit", "resize", "stats"],
)
def test_block_policy_rejects_reentrant_submit(call):
    def run_case(point):
        def overfill_queue():
            with pytest.raises(RejectedExecutionError, match="re-entered"):
                for _ in range(3):
                    fixture.pool.execute(fixture.create_task())

        fixture = PoolFixture("busy", "array", rejection_policy=BlockPolicy(SHORT_TIMEOUT))
        point.run(lambda: call(fixture), overfill_queue)
        fixture.assert_consistent()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("inner", INNER_CALLS)
@pytest.mark.parametrize("queue", ["default", "priority", "delay"])
def test_finalizer_at_every_point_of_worker_thread(queue, inner):
    def run_case(point):
        def factory(target):
            fixture.pool.thread_factory = lambda target: threading.Thread(target=target)
            first.append(threading.Thread(target=point.run, args=(target, finalizer)))
            return first[0]

        def finalizer():
            ready.wait()
            try:
                INNER_CALLS[inner](fixture)
            except BaseException as error:
                errors.append(error)
            finished.set()

        fixture, first, errors = PoolFixture("new", queue), [], []
        ready, finished = threading.Event(), threading.Event()
        pool = fixture.pool
        pool.resize(core_workers=0, max_workers=1)
        pool.keep_alive, pool.rejection_policy, pool.thread_factory = 0.0001, BlockPolicy(), factory
        fixture.submit().add_done_callback(fixture.callback_calls.append)
        ready.set()
        wait_until(lambda: finished.is_set() or not first[0].is_alive())
        fixture.assert_consistent()
        assert errors == []

    for_each_injection_point(run_case)


def test_block_policy_rejects_submit_from_starting_worker(make_pool):
    def run_worker(target):
        full.wait()
        try:
            pool.submit(int)  # as a finalizer might
        except RejectedExecutionError as error:
            errors.append(error)
        target()

    full, errors = threading.Event(), []
    pool = make_pool(1, queue=ArrayBlockingQueue(1), rejection_policy=BlockPolicy())
    pool.thread_factory = lambda target: threading.Thread(target=run_worker, args=[target])
    futures = [pool.submit(int) for _ in range(2)]
    full.set()
    assert [future.result(TEST_TIMEOUT) for future in futures] == [0, 0]
    assert "one of its own workers" in str(*errors)


@pytest.mark.parametrize("queue_class", [ArrayBlockingQueue, PriorityBlockingQueue, DelayQueue])
@pytest.mark.parametrize("outer", ["offer", "poll", "remove"])
@pytest.mark.parametrize("inner", ["offer", "poll"])
def test_reentrant_queue_call_loses_and_duplicates_no_item(queue_class, outer, inner):
    def run_case(point):
        queue, offered, taken = queue_class(capacity=3), [1, 2], []
        for item in offered:
            queue.put(item)
        calls = {
            "offer": lambda item: queue.offer(item) and offered.append(item),
            "poll": lambda _: taken.append(queue.poll()),
            "remove": lambda _: queue.remove(1) and taken.append(1),
        }
        point.run(lambda: calls[outer](3), lambda: calls[inner](4))
        assert len(queue) <= 3
        assert sorted(taken + BackgroundCall(queue.drain).result()) == sorted(offered)

    for_each_injection_point(run_case)


def test_submit_during_suspended_wakeup_uses_another_idle_worker():
    def run_case(point):
        with ThreadPoolExecutor(2) as pool:
            pool.prestart_core_workers()
            wait_until(lambda: all(worker.chains_wakeups for worker in pool._core.control.read().workers))
            point.run(lambda: pool.submit(int), lambda: pool.submit(int).result(TEST_TIMEOUT))
        assert pool.stats().completed == 1 + bool(point.location)

    for_each_injection_point(run_case)


def test_reentrant_handoff_loses_and_duplicates_no_item():
    def run_case(point):
        queue, offered = SynchronousQueue(), []
        consumer = BackgroundCall(queue.take).wait_until_blocked()
        point.run(lambda: queue.offer(1) and offered.append(1), lambda: queue.offer(2) and offered.append(2))
        assert [consumer.result()] == offered

    for_each_injection_point(run_case)


def run_in_callback(callback_type, pool_options, action):
    """Run `action(pool)` on a new pool's only worker, from `callback_type`. Return the pool and a future."""
    outcome = cf.Future()

    def enter(current_type, *_):
        attached.result(TEST_TIMEOUT)
        if current_type == callback_type and not outcome.running() and not outcome.done():
            outcome.set_running_or_notify_cancel()
            try:
                outcome.set_result(action(pool))
            except BaseException as error:
                outcome.set_exception(error)

    class Pool(ThreadPoolExecutor):
        def before_execute(self, thread, task):
            enter("before_execute")

        def after_execute(self, task, error):
            enter("after_execute")

    class Argument:
        def __del__(self):
            enter("__del__")

    def submit():
        referent = Payload()
        weakref.finalize(referent, enter, "weakref callback")
        return pool.submit(lambda *_: enter("task"), Argument(), referent)

    attached = cf.Future()
    pool = Pool(1, initializer=enter, initargs=["initializer"], daemon=True, **pool_options)
    create_on_temporary_thread(submit).add_done_callback(lambda _: enter("done-callback"))
    attached.set_result(None)
    return pool, outcome


CALLBACK_TYPES = [
    "task",
    "done-callback",
    "before_execute",
    "after_execute",
    "initializer",
    "__del__",
    "weakref callback",
]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("callback_type", CALLBACK_TYPES)
def test_non_blocking_calls_work_on_worker(callback_type, policy):
    def action(pool):
        futures = []
        for _ in range(3):
            with suppress(RejectedExecutionError):
                futures.append(pool.submit(int))
        pool.resize(max_workers=1)
        pool.shutdown(wait=False)
        return futures

    pool, outcome = run_in_callback(
        callback_type, {"queue": ArrayBlockingQueue(1), "rejection_policy": policy}, action
    )
    futures = outcome.result(TEST_TIMEOUT)
    assert pool.await_termination(TEST_TIMEOUT)
    assert futures
    assert all(future.done() for future in futures)
    assert pool.stats().rejected == 2


@pytest.mark.parametrize("wait", ["shutdown", "await_termination"])
@pytest.mark.parametrize("callback_type", CALLBACK_TYPES)
def test_waiting_for_termination_on_worker_raises(callback_type, wait):
    pool, outcome = run_in_callback(callback_type, {}, lambda pool: getattr(pool, wait)())
    with pytest.raises(RuntimeError, match="from inside it"):
        outcome.result(TEST_TIMEOUT)
    BackgroundCall(pool.shutdown).result()


def test_terminated_hook_cannot_await_termination(uncaught_errors):
    class Pool(ThreadPoolExecutor):
        def terminated(self):
            self.shutdown_now()
            self.await_termination()

    BackgroundCall(Pool(1).shutdown).result()
    assert [type(error) for error in uncaught_errors] == [DeadlockError]


def test_task_cannot_wait_for_own_result(make_busy_pool, blocker):
    future = make_busy_pool().submit(lambda: future.result())
    blocker.release()
    with pytest.raises(RuntimeError, match="own result"):
        future.result(TEST_TIMEOUT)


def test_manually_run_task_cannot_wait_for_own_result(make_busy_pool):
    future = make_busy_pool().submit(lambda: future.result())
    BackgroundCall(future.run).result()
    with pytest.raises(RuntimeError, match="own result"):
        future.result(0)


def test_policy_can_call_pool(make_busy_pool, blocker):
    def policy(task, pool):
        pool.rejection_policy = BlockPolicy()
        queued.cancel()
        inner.append(pool.submit(abs, -1))
        pool.shutdown(wait=False)

    pool, inner = make_busy_pool(queue=ArrayBlockingQueue(1), rejection_policy=policy), []
    queued = pool.submit(int)
    assert isinstance(pool.submit(int).exception(0), RejectedExecutionError)
    blocker.release()
    assert inner[0].result(TEST_TIMEOUT) == 1


def test_thread_factory_can_submit(make_pool):
    def factory(target):
        if not inner:
            inner.append(None)
            inner.append(pool.submit(abs, -2))
        return threading.Thread(target=target)

    pool, inner = make_pool(1, thread_factory=factory), []
    assert (pool.submit(abs, -1).result(TEST_TIMEOUT), inner[1].result(TEST_TIMEOUT)) == (1, 2)


def test_long_chain_of_submitting_callbacks(make_pool):
    pool, calls = make_pool(1), []

    def submit_next(_):
        calls.append(None)
        if len(calls) < 100:
            pool.submit(int).add_done_callback(submit_next)

    submit_next(None)
    wait_until(lambda: len(calls) == 100)
