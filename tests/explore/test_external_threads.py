"""Real calls and real threads, which the scheduler does not control."""

import concurrent.futures as cf
import queue
import re
import socket
import threading

import pytest
import verified_pool
from explore.corpus import run_on_pool, run_on_threads
from explore.helpers import collect_outcomes, find_failure, run_lost_update
from verified_pool import ThreadPoolExecutor
from verified_pool.model import (
    ScenarioError,
    explore,
)


def test_blocking_system_call_error_names_line():
    (local_end, remote_end), before = socket.socketpair(), set(threading.enumerate())
    with local_end, remote_end:
        with pytest.raises(
            ScenarioError, match=r"external_threads.py:\d+: .*local_end.recv\(1\).*does not control"
        ):
            explore(lambda: run_on_threads([lambda: local_end.recv(1)]), patience=0.5)
        assert "assert 1 == 2" in str(find_failure(run_lost_update))  # while that thread is still blocked
        remote_end.send(b"x")
        for thread in set(threading.enumerate()) - before:
            thread.join()


def test_preexisting_pool_without_threads_is_restored():
    with ThreadPoolExecutor(1) as pool:
        assert collect_outcomes(lambda: pool.submit(int).result(), preemptions=1) == {0}
        assert pool.submit(int).result() == 0 and pool.stats().completed == 1
        with pytest.raises(ScenarioError, match="already has real threads"):
            explore(lambda: pool.submit(int))


@pytest.fixture
def external_pool(blocker):
    """A real thread that stays alive throughout the test."""
    with ThreadPoolExecutor(1, thread_name_prefix="external") as pool:
        blocker.block_workers(pool)
        yield pool
        blocker.release()


def create_held_lock():
    lock = threading.Lock()
    lock.acquire()
    return lock


WAITS = {
    "Event": (threading.Event, lambda event: event.wait()),
    "Semaphore": (lambda: threading.Semaphore(0), lambda semaphore: semaphore.acquire()),
    "Barrier": (lambda: threading.Barrier(2), lambda barrier: barrier.wait()),
    "Queue": (queue.Queue, lambda channel: channel.get()),
    "SimpleQueue": (lambda: queue.SimpleQueue(), lambda channel: channel.get()),
    "LinkedBlockingQueue": (verified_pool.LinkedBlockingQueue, lambda channel: channel.take()),
    "standard Future": (cf.Future, lambda future: future.result()),
    "our Future": (verified_pool.Future, lambda future: future.result()),
    "wait for a Future": (cf.Future, lambda future: cf.wait([future])),
    "lock": (create_held_lock, lambda lock: lock.acquire()),
}


@pytest.mark.parametrize("name", WAITS)
@pytest.mark.parametrize(
    "launch", [lambda tasks: tasks[0](), run_on_threads, run_on_pool], ids=["main", "thread", "pool"]
)
def test_wait_for_external_thread_error_names_line(external_pool, name, launch):
    create, wait = WAITS[name]
    preexisting = create()
    line = f"external_threads.py:{wait.__code__.co_firstlineno}: "
    with pytest.raises(ScenarioError, match=rf"{line}.*does not control.*{name.split()[-1]} that.*external"):
        explore(lambda: launch([lambda: wait(preexisting)]))


def test_wait_for_external_pool_task_is_error(external_pool):
    future = external_pool.submit(int)
    with pytest.raises(ScenarioError, match=r"future.result\(\).*does not control"):
        explore(lambda: future.result())


@pytest.mark.parametrize("name", WAITS)
def test_wait_on_object_created_by_scenario_is_deadlock(external_pool, name):
    create, wait = WAITS[name]
    assert "deadlock" in str(find_failure(lambda: wait(create())))


def test_wait_without_external_threads_is_deadlock(monkeypatch):
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.main_thread()])  # whatever pytest runs
    preexisting = threading.Event()
    assert "deadlock" in str(find_failure(lambda: preexisting.wait()))


def test_lock_cycle_is_deadlock_despite_external_thread(external_pool):
    left, right, never = threading.Lock(), threading.Lock(), threading.Event()

    def scenario():
        both = threading.Barrier(2)

        def take(first, second):
            with first:
                both.wait()
                second.acquire()

        run_on_threads([lambda: take(left, right), lambda: take(right, left), never.wait])

    assert re.search(r"deadlock(?s:.*)a lock that thread-\d acquired", str(find_failure(scenario)))


def test_missed_notify_is_deadlock_despite_external_thread(external_pool):
    changed = threading.Condition()

    def wait():
        with changed:
            changed.wait()

    def notify():
        with changed:
            changed.notify()

    assert "deadlock" in str(find_failure(lambda: run_on_threads([wait, notify])))
