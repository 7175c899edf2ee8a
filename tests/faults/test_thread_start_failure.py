"""When threads fail to start, rejected tasks never run, accepted ones complete, and the pool recovers."""

import threading

import pytest
from harness import (
    POLICIES,
    TEST_TIMEOUT,
    BackgroundCall,
    assert_max_concurrency,
    raise_error,
    wait_for_stats,
)
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    CallerRunsPolicy,
    DelayQueue,
    Growth,
    Reason,
    RejectedExecutionError,
    SynchronousQueue,
)


class UnstartableThread(threading.Thread):
    def start(self):
        raise RuntimeError("can't start new thread")


def create_started_thread(target):
    thread = threading.Thread(target=int)
    thread.start()
    return thread


def create_thread(target):
    return threading.Thread(target=target)


FAILING_FACTORIES = {
    "start fails": lambda target: UnstartableThread(target=target),
    "factory raises": lambda target: raise_error(MemoryError()),
    "factory returns None": lambda target: None,
    "thread already started": create_started_thread,
    "not a thread": lambda target: "thread",
}


@pytest.fixture(params=FAILING_FACTORIES)
def failing_factory(request):
    return FAILING_FACTORIES[request.param]


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"growth": Growth.QUEUE_FIRST},
        lambda: {"core_workers": 0, "queue": ArrayBlockingQueue(2)},
        lambda: {"queue": SynchronousQueue()},
        lambda: {"queue": DelayQueue()},
        lambda: {"core_workers": 0, "queue": DelayQueue()},
    ],
    ids=["threads first", "queue first", "no core", "synchronous", "delay", "delay without core"],
)
def test_first_thread_fails_to_start(make_pool, uncaught_errors, failing_factory, options):
    pool, ran = make_pool(1, thread_factory=failing_factory, **options()), []
    for _ in range(3):
        with pytest.raises(RejectedExecutionError, match=r"no thread.*workers=0") as rejection:
            pool.submit(ran.append, 1)
        assert rejection.value.reason is Reason.NO_THREAD
    wait_for_stats(pool, pool_size=0, largest_pool_size=0, queued=0, rejected=3)
    pool.thread_factory = create_thread
    assert_max_concurrency(pool)
    assert (ran, uncaught_errors) == ([], [])


def test_rejection_chains_start_error(make_pool):
    with pytest.raises(RejectedExecutionError) as rejection:
        make_pool(1, thread_factory=FAILING_FACTORIES["start fails"]).submit(int)
    assert str(rejection.value.__cause__) == "can't start new thread"


@pytest.mark.parametrize("growth", Growth)
def test_later_thread_fails_to_start(make_pool, blocker, uncaught_errors, failing_factory, growth):
    pool, ran, accepted = make_pool(3, growth=growth), [], {}
    blocker.block_workers(pool)
    pool.thread_factory = failing_factory
    for number in range(4):
        try:
            accepted[number] = pool.submit(ran.append, number)
        except RejectedExecutionError as rejection:
            assert rejection.reason is Reason.NO_THREAD
    blocker.release()
    for future in accepted.values():
        future.result(TEST_TIMEOUT)
    pool.thread_factory = create_thread
    assert_max_concurrency(pool)
    assert ran == list(accepted)


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_every_policy_completes_task(make_pool, failing_factory, policy):
    pool = make_pool(1, thread_factory=failing_factory, rejection_policy=policy)
    call = BackgroundCall(lambda: pool.submit(abs, -1).result())
    if isinstance(policy, CallerRunsPolicy):
        assert call.result() == 1
    else:
        with pytest.raises(RejectedExecutionError, match="no thread"):
            call.result()


@pytest.mark.parametrize("shut_down", [False, True])
def test_task_queued_during_failing_start_completes(make_pool, blocker, failing_factory, shut_down):
    pool = make_pool(1, thread_factory=lambda target: (blocker(), failing_factory(target))[1])
    first = BackgroundCall(pool.submit, int)
    blocker.wait_until_started()
    accepted = pool.submit(int)
    if shut_down:
        pool.shutdown(wait=False)
    blocker.release()
    with pytest.raises(RejectedExecutionError):
        first.result().result(TEST_TIMEOUT)
    assert accepted.exception(TEST_TIMEOUT).reason is Reason.NO_THREAD


def test_prestart_with_failing_factory(make_pool):
    assert make_pool(2, thread_factory=FAILING_FACTORIES["factory returns None"]).prestart_core_workers() == 0
    with pytest.raises(RejectedExecutionError, match="no thread"):
        make_pool(2, thread_factory=FAILING_FACTORIES["start fails"]).prestart_core_workers()


def test_failed_start_in_resize_leaves_backlog_to_existing_worker(
    make_busy_pool, blocker, uncaught_errors, failing_factory
):
    pool = make_busy_pool()
    queued = pool.submit(abs, -1)
    pool.thread_factory = failing_factory
    pool.resize(max_workers=2)
    blocker.release()
    assert (queued.result(TEST_TIMEOUT), pool.max_workers) == (1, 2)


def test_start_that_raises_after_its_worker_has_entered_counts_as_started(make_busy_pool, blocker):
    class LateFailingThread(threading.Thread):
        def start(self):
            super().start()
            blocker.wait_until_started()
            raise RuntimeError("the thread is running already")

    pool = make_busy_pool()
    for _ in range(2):
        pool.submit(blocker)
    pool.thread_factory = lambda target: LateFailingThread(target=target)
    pool.resize(max_workers=3)
    assert pool.stats().active == 3


def test_blocked_submitter_does_not_retry_declined_start(make_pool):
    targets = []

    def create_one_thread(target):
        targets.append(target)
        return threading.Thread(target=target) if len(targets) == 1 else None

    pool = make_pool(
        4, queue=DelayQueue(capacity=1), rejection_policy=BlockPolicy(0.05), thread_factory=create_one_thread
    )
    pool.submit_delayed(10 * TEST_TIMEOUT, int)
    with pytest.raises(RejectedExecutionError):
        pool.submit(int)
    assert len(targets) <= 4  # each retry would add one
    pool.shutdown_now()
