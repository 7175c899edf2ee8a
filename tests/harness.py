"""Helpers that put real threads into a known state, so that tests force an order instead of sleeping."""

import concurrent.futures as cf
import gc
import os
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
from _thread import LockType
from contextlib import contextmanager
from pathlib import Path

import pytest
from verified_pool import AbortPolicy, BlockPolicy, CallerRunsPolicy, DiscardOldestPolicy, DiscardPolicy

ROOT = Path(__file__).parent.parent
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
TEST_TIMEOUT = 20  # seconds; expires only in a failing test
SHORT_TIMEOUT = 0.005  # expected to expire
LONG_TIMEOUT = 3600  # never expires during a test

POLICIES = [AbortPolicy(), CallerRunsPolicy(), DiscardPolicy(), DiscardOldestPolicy(), BlockPolicy()]


class Payload:
    """A target for weak references."""


class FatalError(BaseException):
    """Not caught by `except Exception`."""


ERROR_TYPES = [ValueError, StopIteration, SystemExit, KeyboardInterrupt, GeneratorExit, FatalError]


def raise_error(error):
    raise error


@contextmanager
def set_automatic_gc(*, enabled):
    """Enable or disable automatic collection in a block or a decorated function.

    A collection runs the finalizers of earlier tests' garbage at an arbitrary allocation. There they would
    overflow a nearly full stack, or receive an injected exception and discard it.
    """
    restore = gc.enable if gc.isenabled() else gc.disable
    (gc.enable if enabled else gc.disable)()
    try:
        yield
    finally:
        restore()


def wait_until(predicate, description="the predicate"):
    """Poll `predicate` with exponential backoff, and fail after `TEST_TIMEOUT`."""
    deadline, interval = time.monotonic() + TEST_TIMEOUT, 0.00005
    while not predicate():
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(interval)
        interval = min(interval * 2, 0.01)


def wait_for_stats(pool, **expected):
    """Wait until the named fields of `pool.stats()` have the `expected` values."""

    def get_actual():
        stats = pool.stats()
        return {name: getattr(stats, name) for name in expected}

    try:
        wait_until(lambda: get_actual() == expected)
    except AssertionError:
        assert get_actual() == expected


def assert_max_concurrency(pool):
    """Assert that `pool` runs `max_workers` tasks concurrently. Its queue and growth order must allow it."""
    barrier = threading.Barrier(pool.max_workers, timeout=TEST_TIMEOUT)
    futures = [pool.submit(barrier.wait) for _ in range(barrier.parties)]
    assert sorted(future.result(TEST_TIMEOUT) for future in futures) == list(range(barrier.parties))


class BlockingTask:
    """A callable that blocks each calling thread until `release()`."""

    def __init__(self):
        self.released = threading.Event()
        self.started_calls = threading.Semaphore(0)

    def __call__(self, *_):
        self.started_calls.release()
        self.released.wait()

    def release(self):
        self.released.set()

    def wait_until_started(self, call_count=1):
        for _ in range(call_count):
            assert self.started_calls.acquire(timeout=TEST_TIMEOUT), "the blocking task was not called"

    def block_workers(self, pool, worker_count=1):
        """Run this task on `worker_count` workers of `pool`, and return the futures."""
        futures = []
        for _ in range(worker_count):
            futures.append(pool.submit(self))
            self.wait_until_started()
        return futures


def is_about_to_block(event, function):
    """Whether a profile event is the call that blocks on a raw lock, which underlies every wait."""
    lock = getattr(function, "__self__", None)
    return event == "c_call" and type(lock) is LockType and function.__name__ == "acquire" and lock.locked()


class BackgroundCall:
    """A call on a new thread, so that a hang fails the test and a leaked reentrant lock is detected."""

    def __init__(self, fn, /, *args, **kwargs):
        self.future = cf.Future()
        self.is_blocked = False
        self.thread = threading.Thread(target=self._run_call, args=(fn, args, kwargs), daemon=True)
        self.thread.start()

    def _run_call(self, fn, args, kwargs):
        sys.setprofile(self._on_profile_event)
        try:
            self.future.set_result(fn(*args, **kwargs))
        except BaseException as error:
            self.future.set_exception(error)

    def _on_profile_event(self, frame, event, arg):
        self.is_blocked = is_about_to_block(event, arg)

    def wait_until_blocked(self):
        wait_until(lambda: self.is_blocked or self.future.done(), "the call to block")
        assert not self.future.done(), f"the call did not block: {self.future!r}"
        return self

    def result(self):
        self.thread.join(TEST_TIMEOUT)
        assert not self.thread.is_alive(), "the call hangs"
        return self.future.result()


def create_on_temporary_thread(factory):
    """Call `factory` on a thread that then exits.

    A free-threaded build defers an object's deallocation to the thread that created it, if that is alive.
    """
    return BackgroundCall(factory).result()


class LifoTaskQueue:
    """A minimal implementation of the custom-queue protocol.

    It has no lock, because on Python 3.14 a KeyboardInterrupt can leave `with lock:` holding one.
    """

    def __init__(self, capacity=sys.maxsize):
        self.tasks, self.limit = [], capacity

    def offer(self, task):
        if len(self.tasks) >= self.limit:
            return False
        self.tasks.append(task)
        return True

    def poll(self):
        try:
            return self.tasks.pop()
        except IndexError:
            return None

    def remove(self, task):
        try:
            self.tasks.remove(task)
        except ValueError:
            return False
        return True

    def __len__(self):
        return len(self.tasks)


def run_command(*command, timeout=100, **options):
    """Run `command`, assert exit status 0, and return the completed process."""
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert process.returncode == 0, f"exit status {process.returncode}\n{process.stdout}\n{process.stderr}"
    return process


def run_program(source):
    """Run `source` in a new interpreter, assert a clean exit and empty stderr, and return stdout's lines."""
    prelude = "import os, sys, threading\nfrom verified_pool import *\n"
    prelude += f"sys.path.append({str(ROOT / 'tests')!r})\n"
    prelude += "def print_line(*values): os.write(1, (' '.join(map(str, values)) + '\\n').encode())\n"
    warning_filter = "ignore::DeprecationWarning"  # fork() in a multi-threaded process
    process = run_command(sys.executable, "-W", warning_filter, "-c", prelude + textwrap.dedent(source))
    assert process.stderr == ""
    return process.stdout.splitlines()


def skip_missing_tool(tool):
    """Skip the test because `tool` is not installed. In CI, which must install it, fail instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {tool}")
