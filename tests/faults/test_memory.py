"""Reference counting alone releases a task's objects, and an unreferenced pool's threads exit."""

import concurrent.futures as cf
import gc
import sys
import threading
import weakref
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial

import pytest
from harness import (
    FREE_THREADED,
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    LifoTaskQueue,
    Payload,
    set_automatic_gc,
    wait_until,
)
from verified_pool import (
    AbortPolicy,
    ArrayBlockingQueue,
    BlockPolicy,
    CallerRunsPolicy,
    DelayQueue,
    DiscardPolicy,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
    RejectedExecutionError,
    SynchronousQueue,
    ThreadPoolExecutor,
    sleep,
)

QUEUES = [LinkedBlockingQueue, PriorityBlockingQueue, DelayQueue, LifoTaskQueue]
VARIABLE = ContextVar("variable")


class HookedPool(ThreadPoolExecutor):
    def after_execute(self, task, error):
        pass


class ReferenceTracker:
    def __init__(self):
        self.refs = {}

    def __call__(self, name, target=None):
        target = Payload() if target is None else target
        self.refs[name] = weakref.ref(target)
        return target

    def submit(self, pool):
        return pool.submit(self("callable", lambda *_, **__: None), self("argument"), key=self("keyword"))

    def assert_released(self, owner_pool=None):
        """`owner_pool`'s worker created an object, such as a traceback, that refers to a tracked one."""

        def get_live_names():
            if FREE_THREADED and owner_pool is not None:
                owner_pool.submit(int).result(TEST_TIMEOUT)  # only the creating thread frees an object
            return [name for name, ref in self.refs.items() if ref() is not None]

        with suppress(AssertionError):
            wait_until(lambda: not get_live_names())
        assert get_live_names() == []


@pytest.fixture
def track():
    with set_automatic_gc(enabled=False):
        yield ReferenceTracker()


def fail(argument):
    raise ValueError


@pytest.fixture(params=["new worker", "idle worker", "hooks", "context", "caller runs"])
def pool(request, make_pool, make_busy_pool):
    if request.param == "caller runs":
        return make_busy_pool(queue=SynchronousQueue(), rejection_policy=CallerRunsPolicy())
    kind = HookedPool if request.param == "hooks" else ThreadPoolExecutor
    pool = make_pool(1, pool_class=kind, propagate_context=request.param == "context")
    if request.param == "idle worker":
        pool.submit(int).result(TEST_TIMEOUT)
    return pool


def test_finished_future_releases_callable_and_arguments(pool, track):
    future = track.submit(pool)
    future.result(TEST_TIMEOUT)
    track.assert_released()


def test_result_is_released_with_future(pool, track):
    track("future", pool.submit([track("result")].pop)).result(TEST_TIMEOUT)
    track.assert_released()


def test_traceback_is_released_with_future(pool, track):
    with suppress(ValueError):
        track("future", pool.submit(fail, track("argument"))).result(TEST_TIMEOUT)
    track.assert_released(pool)


def test_reported_traceback_is_released(pool, track, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", id)
    pool.execute(fail, track("argument"))
    track.assert_released(pool)


@pytest.mark.parametrize(
    "bulk_call",
    [
        lambda pool, create_argument: list(pool.map(fail, [create_argument()])),
        lambda pool, create_argument: list(pool.map(fail, [create_argument()], buffersize=1)),
        lambda pool, create_argument: pool.invoke_all([partial(fail, create_argument())])[0].result(),
        lambda pool, create_argument: pool.invoke_any([lambda argument=create_argument(): fail(argument)]),  # noqa: B008
    ],
    ids=["map", "buffered map", "invoke_all", "invoke_any"],
)
def test_failed_bulk_call_releases_arguments(pool, track, bulk_call):
    with suppress(ValueError):
        bulk_call(pool, lambda: track("argument"))
    track.assert_released(pool)


def test_map_releases_yielded_result(pool, track):
    results = pool.map(list.pop, [[track("result")], [1]])
    next(results)
    track.assert_released()


@pytest.mark.parametrize("wait", [cf.wait, lambda futures: list(cf.as_completed(futures))])
def test_waiters_and_callbacks_are_released(make_busy_pool, blocker, track, wait):
    future = track("future", make_busy_pool().submit([track("result")].pop))
    future.add_done_callback(track("callback", lambda _: None))
    cf.wait([future], 0)
    blocker.release()
    wait([future])
    del future
    track.assert_released()


@pytest.mark.parametrize("cancel", [False, True])
def test_propagated_context_is_released(make_busy_pool, blocker, track, cancel):
    pool = make_busy_pool(propagate_context=True)
    future = Context().run(lambda: (VARIABLE.set(track("value")), pool.submit(int))[1])
    future.cancel() if cancel else blocker.release()
    track.assert_released()


@pytest.mark.parametrize("queue", QUEUES)
def test_cancelled_task_behind_queue_head_is_released(make_busy_pool, track, queue):
    pool = make_busy_pool(queue=queue())
    pool.submit(int)
    future = track.submit(pool)
    future.cancel()
    track.assert_released()
    track("future", future)
    del future
    track.assert_released()


@pytest.mark.parametrize("queue", QUEUES)
def test_cancelled_tasks_do_not_accumulate(make_busy_pool, track, queue):
    pool = make_busy_pool(queue=queue())
    pool.submit(int)
    before = sys.getallocatedblocks()
    for _ in range(5000):
        pool.submit(int).cancel()
    assert sys.getallocatedblocks() - before < 2000


@pytest.mark.parametrize("policy", [AbortPolicy(), DiscardPolicy(), BlockPolicy(0.001)], ids=repr)
def test_rejected_task_is_released(make_busy_pool, track, policy):
    pool = make_busy_pool(queue=SynchronousQueue(), rejection_policy=policy)
    with suppress(RejectedExecutionError):
        track.submit(pool).result(0)
    track.assert_released()


def test_finished_waits_do_not_accumulate_on_worker(make_pool, track):
    def count_retained_blocks():
        before = sys.getallocatedblocks()
        for _ in range(5000):
            sleep(0)
        return sys.getallocatedblocks() - before

    assert make_pool(1).submit(count_retained_blocks).result(TEST_TIMEOUT) < 2000


def test_stolen_task_is_released_while_initializer_blocks(make_pool, make_blocker, track):
    task_blocker, initializer_blocker = make_blocker(), make_blocker()
    initializers = [initializer_blocker, int]
    pool = make_pool(2, initializer=lambda: initializers.pop()())
    task_blocker.block_workers(pool)
    future = track("future", pool.submit(int))
    initializer_blocker.wait_until_started()
    task_blocker.release()
    future.result(TEST_TIMEOUT)
    del future
    track.assert_released()


def test_workers_that_fail_to_enter_their_context_are_released(make_pool, track, monkeypatch):
    def open_resource():
        threads.append(track("thread", threading.current_thread()))
        raise OSError

    monkeypatch.setattr(threading, "excepthook", id)
    pool, threads = make_pool(1, worker_context=open_resource), []
    assert isinstance(track("future", pool.submit(int)).exception(TEST_TIMEOUT), RejectedExecutionError)
    threads.pop().join(TEST_TIMEOUT)
    gc.collect()  # the error's traceback refers to the future
    track.assert_released()


def test_queue_releases_taken_item(track):
    for queue in (ArrayBlockingQueue(1), PriorityBlockingQueue(key=id), DelayQueue()):
        queue.put(track("item"))
        queue.take()
        track.assert_released()


@pytest.mark.parametrize("outcome", ["result", "error", "error after hooks"])
def test_unreferenced_pool_drains_and_exits_without_terminated_hook(blocker, track, outcome):
    calls = []

    class Pool(HookedPool if "hooks" in outcome else ThreadPoolExecutor):
        def terminated(self):
            calls.append(None)

    pool = track("pool", Pool(2))
    blocker.block_workers(pool, 2)
    futures = [pool.submit(str if outcome == "result" else fail, number) for number in range(5)]
    threads = pool._threads
    del pool
    assert track.refs["pool"]() is not None
    blocker.release()
    assert not cf.wait(futures, TEST_TIMEOUT).not_done
    track.assert_released()
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert calls == []


def test_cancelled_delayed_task_releases_pool(track):
    pool = track("pool", ThreadPoolExecutor(1, queue=DelayQueue()))
    future, threads = pool.submit_delayed(LONG_TIMEOUT, int), pool._threads
    del pool
    future.cancel()
    track.assert_released()
    wait_until(lambda: not any(thread.is_alive() for thread in threads))


@pytest.mark.parametrize(
    "thread_factory",
    [None, lambda target: threading.Thread(target=partial(target))],
    ids=["plain", "wrapped"],
)
def test_terminated_pool_releases_its_threads(make_pool, track, thread_factory):
    pool = make_pool(1, thread_factory=thread_factory)
    for _ in range(2):  # the second task is handed to a parked worker
        track("thread", pool.submit(threading.current_thread).result(TEST_TIMEOUT))
        wait_until(lambda: all(worker.chains_wakeups for worker in pool._core.get_workers()))
    pool.shutdown()
    track.assert_released()


def test_finalizer_that_submits_to_collected_pool_is_rejected():
    class Service:
        def __init__(self):
            self.pool, self.reference_cycle = ThreadPoolExecutor(1), self
            self.pool.prestart_core_worker()

        def __del__(self):
            try:
                self.pool.submit(int)
            except Exception as error:
                error_types.append(type(error))

    error_types = []
    Service()
    gc.collect()
    assert error_types == [RejectedExecutionError]
