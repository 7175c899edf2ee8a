"""The locks, locals, clocks, queues and timers that `explore` controls."""

import concurrent.futures as cf
import contextlib
import queue
import threading
import time
from threading import Lock
from time import monotonic, sleep

import pytest
import verified_pool
from explore.corpus import run_on_threads
from explore.helpers import Counter, collect_outcomes, every_small_schedule
from verified_pool import ThreadPoolExecutor
from verified_pool.model import (
    every_schedule,
    explore,
)

IMPORT_TIME = {"Lock": Lock(), "RLock": threading.RLock(), "Condition": threading.Condition()}
LOCAL = threading.local()


@pytest.mark.parametrize("name", IMPORT_TIME)
@every_small_schedule
def test_import_time_lock_provides_mutual_exclusion(name):
    counter, lock = Counter(), IMPORT_TIME[name]

    def entered():
        with lock:
            counter.increment()

    def acquired():
        lock.acquire()
        counter.increment()
        lock.release()

    def stacked():
        with contextlib.ExitStack() as stack:
            stack.enter_context(lock)
            counter.increment()

    run_on_threads([entered, acquired, stacked])
    assert counter.value == 3


class Greeting(threading.local):
    def __init__(self, word, *, mark):
        self.text = word + mark


@every_small_schedule
def test_each_thread_has_its_own_locals():
    greeting = Greeting("hello", mark="!")

    def use():
        assert not hasattr(LOCAL, "owner") and greeting.text == "hello!"
        LOCAL.owner = greeting.text = threading.get_ident()
        assert LOCAL.owner == greeting.text == threading.current_thread().ident

    run_on_threads([use, use])
    assert not hasattr(LOCAL, "owner") and greeting.text == "hello!"


PREEXISTING_GREETING = Greeting("hello", mark="!")


@pytest.mark.parametrize("patience", [3, None])
def test_thread_local_is_initialized_on_first_use(patience):
    def scenario():
        created, seen = [], []
        run_on_threads(
            [lambda: seen.append(PREEXISTING_GREETING.text), lambda: created.append(Greeting("hi", mark="?"))]
        )
        return *seen, PREEXISTING_GREETING.text, created[0].text

    assert collect_outcomes(scenario, patience=patience) == {("hello!", "hello!", "hi?")}


@every_small_schedule
def test_time_is_virtual():
    start_time, wall, fired = monotonic(), time.time(), threading.Event()
    sleep(3600)
    threading.Timer(60, fired.set).start()
    assert fired.wait(120)
    assert not threading.Event().wait(40)
    assert 3700 < monotonic() - start_time < 3700.001 and 3700 < time.time() - wall < 3700.001
    while monotonic() < start_time + 4000:
        pass


@every_small_schedule
def test_polling_loop_terminates():
    done = []
    threading.Thread(target=lambda: (sleep(1), done.append(1))).start()
    while not done:
        sleep(0.3)


def test_timed_waits_expire_early_only_on_request():
    def scenario():
        ready = threading.Event()
        threading.Thread(target=ready.set).start()
        return ready.wait(5)

    assert collect_outcomes(scenario) == {True}
    assert collect_outcomes(scenario, timeouts=1) == {True, False}


@pytest.mark.parametrize(
    "kind", [queue.Queue, queue.SimpleQueue, queue.PriorityQueue, verified_pool.LinkedBlockingQueue]
)
def test_queues_block_and_deliver_in_either_order(kind):
    def scenario():
        channel = kind()
        for item in (1, 2):
            threading.Thread(target=channel.put, args=[item]).start()
        take = getattr(channel, "take", None) or channel.get
        return take(), take()

    assert collect_outcomes(scenario, preemptions=1) == {(1, 2), (2, 1)}


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, cf.ThreadPoolExecutor])
def test_wait_and_as_completed(executor):
    def scenario():
        with executor(2) as pool:
            futures = [pool.submit(lambda n=n: (sleep(1), n)[1]) for n in (1, 2)]
            order = tuple(future.result() for future in cf.as_completed(futures))
            assert not cf.wait(futures).not_done
        return order

    assert collect_outcomes(scenario, preemptions=0) == {(1, 2), (2, 1)}


@every_schedule(preemptions=0, overtakes=0, samples=0)
def test_timers_run_in_virtual_time():
    ticks = []
    with verified_pool.ScheduledThreadPoolExecutor(1) as timers:
        timers.schedule_at_fixed_rate(10, 10, lambda: ticks.append(1))
        sleep(35)
    assert len(ticks) == 3


@every_schedule(preemptions=0, overtakes=0, samples=5, seconds=None)
def test_run_timeout_expires_in_virtual_time():
    start_time = monotonic()
    with ThreadPoolExecutor(1) as pool:
        future = pool.with_options(run_timeout=3600).submit(verified_pool.sleep, 7200)
        assert isinstance(future.exception(), verified_pool.TaskTimeoutError)
    assert round(monotonic() - start_time) == 3600


@every_schedule(preemptions=0, overtakes=0, samples=5, seconds=None)
def test_rate_limit_and_task_group_use_virtual_time():
    start_times, limiter = [], verified_pool.Limiter(rate=0.01)
    with ThreadPoolExecutor(1) as pool, pool.with_options(limiter=limiter).create_task_group() as group:
        for _ in range(2):
            group.submit(lambda: start_times.append(monotonic()))
    assert round(start_times[1] - start_times[0]) == 100


def test_key_serializes_tasks():
    def scenario(keys):
        counter = Counter()
        with ThreadPoolExecutor(2) as pool:
            for key in keys:
                pool.with_options(key=key).submit(counter.increment)
        return counter.value

    assert collect_outcomes(lambda: scenario("aa"), preemptions=1) == {2}
    assert collect_outcomes(lambda: scenario("ab"), preemptions=1) == {1, 2}


def test_patched_timer_is_scheduled(monkeypatch):
    monkeypatch.setattr(threading.Timer, "start", threading.Thread.start)

    def scenario():
        fired = threading.Event()
        threading.Timer(3600, fired.set).start()
        fired.wait()

    assert explore(scenario).exhaustive
