"""Each lock-free handshake, raced on real threads. Without the GIL this also tests memory ordering."""

import sys
import threading
from contextlib import suppress

import pytest
from harness import TEST_TIMEOUT, BackgroundCall
from verified_pool import BlockPolicy, Growth, RejectedExecutionError, SynchronousQueue, ThreadPoolExecutor


@pytest.fixture(autouse=True)
def short_switch_interval():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def spin_delay(number):
    """Shift one side of a race by a varying, tiny amount."""
    for _ in range(number % 300):
        pass


def test_cancel_races_with_start_and_callback_with_completion(make_pool):
    pool, ran, called, cancelled = make_pool(2), [], [], []
    for number in range(20_000):
        future = pool.submit(ran.append, number)
        spin_delay(number)
        if number % 2 and future.cancel():
            cancelled.append(number)
        future.add_done_callback(lambda _, number=number: called.append(number))
    pool.shutdown()
    assert sorted(ran + cancelled) == sorted(called) == list(range(20_000))


@pytest.mark.parametrize("growth", Growth)
@pytest.mark.parametrize(("core", "rounds"), [(1, 3000), (0, 300)], ids=["parks", "exits"])
def test_submit_races_with_worker_becoming_idle(make_pool, growth, core, rounds):
    pool = make_pool(1, core_workers=core, keep_alive=0, growth=growth)
    for number in range(rounds):
        pool.execute(int)
        spin_delay(number)
        assert pool.submit(abs, number).result(TEST_TIMEOUT) == number


def test_burst_races_with_wakeup_chaining(make_pool):
    pool, barrier = make_pool(4), threading.Barrier(4, timeout=TEST_TIMEOUT)
    for number in range(300):
        futures = [(pool.submit(barrier.wait), spin_delay(number))[0] for _ in range(4)]
        assert sorted(future.result(TEST_TIMEOUT) for future in futures) == [0, 1, 2, 3]


def test_blocked_submit_races_with_worker_becoming_idle(make_pool):
    pool = make_pool(1, queue=SynchronousQueue(), rejection_policy=BlockPolicy(TEST_TIMEOUT))
    assert sum(pool.map(abs, range(2000))) == sum(range(2000))


def test_peek_races_with_submit_and_cancel(make_busy_pool):
    pool = make_busy_pool()
    head = pool.submit(int)
    churn = BackgroundCall(lambda: all(pool.submit(int).cancel() for _ in range(5000)))
    while not churn.future.done():
        assert pool.queue.peek() is head
    assert churn.result()


def test_submit_races_with_shutdown():
    def submit_until_rejected(pool, ran):
        accepted = 0
        with suppress(RejectedExecutionError):
            while True:
                pool.execute(ran.append, None)
                accepted += 1
        return accepted

    for number in range(200):
        pool, ran = ThreadPoolExecutor(2), []
        caller = BackgroundCall(submit_until_rejected, pool, ran)
        spin_delay(number)
        pool.shutdown()
        assert len(ran) == caller.result()
