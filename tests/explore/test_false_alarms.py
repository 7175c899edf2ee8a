"""Ordinary, correct test code passes."""

import _thread
import asyncio
import dataclasses
import gc
import logging
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
import weakref
from multiprocessing.pool import ThreadPool
from pathlib import Path
from unittest import mock

import filelock
import pytest
from explore.corpus import run_on_threads
from explore.helpers import Counter, collect_outcomes, every_small_schedule
from hypothesis import given, settings, strategies
from verified_pool.model import ScenarioError, explore
from verified_pool.model.explorer.options import parse_options
from verified_pool.model.explorer.runner import Session


@settings(max_examples=1, database=None, derandomize=True, deadline=None)
@given(strategies.integers())
def test_hypothesis_test_in_same_module(number):
    assert collect_outcomes(lambda: number) == {number}


@mock.patch("shutil.rmtree")
@every_small_schedule
def test_patch_outside_decorator(rmtree):
    run_on_threads([lambda: rmtree("directory")] * 2)
    assert rmtree.call_count == 2


@every_small_schedule
@mock.patch("shutil.rmtree")
def test_patch_inside_decorator(rmtree):
    run_on_threads([lambda: rmtree("directory")] * 2)
    assert rmtree.call_count == 2


@mock.patch("time.sleep")
@every_small_schedule
def test_mocked_sleep_stays_mocked(sleep):
    time.sleep(5)
    sleep.assert_called_once_with(5)


class ContextProxy:
    """Like a web framework's request proxy, it raises on any access while it has no target."""

    __hash__ = None

    def __init__(self, targets):
        object.__setattr__(self, "_targets", targets)

    def __getattribute__(self, name):
        return getattr(object.__getattribute__(self, "_targets")[0], name)

    def __call__(self):
        return self.increment()


UNBOUND_PROXY = ContextProxy([])


@every_small_schedule
def test_proxies():
    counter, lock, unbound = Counter(), threading.Lock(), [UNBOUND_PROXY]
    proxies = [ContextProxy([counter]), weakref.proxy(counter).increment]

    def call(proxy):
        with lock:
            proxy()

    run_on_threads([lambda: call(proxies[0]), lambda: call(proxies[1])])
    assert counter.value == 2 and len(unbound) == 1


AUDITED = """
import sys
from verified_pool.model.explorer.options import parse_options
from verified_pool.model.explorer.runner import Session
from verified_pool.model import explore

events = []

def is_fork(event):
    return event in {"os.fork"}

sys.addaudithook(lambda event, arguments: is_fork(event) and events.append(event))

def scenario():
    sys.addaudithook(lambda event, arguments: is_fork(event))
    [].append(1)

print(explore(scenario).exhaustive)
"""


def test_audit_hook(tmp_path):
    (tmp_path / "audited.py").write_text(AUDITED)  # a hook cannot be removed from this process
    assert subprocess.check_output([sys.executable, tmp_path / "audited.py"], text=True) == "True\n"


def test_library_with_thread_local_state(tmp_path):
    def scenario():
        state = types.SimpleNamespace(value=0)

        def increment():
            with filelock.FileLock(tmp_path / "state.lock"):
                state.value += 1

        run_on_threads([increment] * 2)
        assert state.value == 2

    assert explore(scenario, preemptions=0, overtakes=0, samples=1, seconds=None, patience=30).exhaustive


@every_small_schedule
def test_event_loop_in_each_thread():
    results = []

    async def record():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        await asyncio.sleep(3600)
        results.append(asyncio.get_running_loop() is loop and asyncio.current_task() is task)

    run_on_threads([lambda: asyncio.run(record())] * 2)
    assert results == [True, True]


def test_event_loop_that_waits_for_io_error_names_line():
    async def receive(connection):
        await asyncio.get_running_loop().sock_recv(connection, 1)

    local_end, remote_end = socket.socketpair()
    local_end.setblocking(False)
    with local_end, remote_end, pytest.raises(ScenarioError, match=r"alarms.py:\d+: .*waits for real I/O"):
        explore(lambda: asyncio.run(receive(local_end)))


def test_enumerate_includes_live_logical_threads():
    def scenario():
        thread = threading.Thread(target=Counter().increment)
        count = threading.active_count()
        thread.start()
        return thread in threading.enumerate(), threading.active_count() - count

    assert collect_outcomes(scenario) == {(True, 1), (True, 0), (False, 0)}


@every_small_schedule
def test_low_level_thread():
    results = queue.Queue()
    _thread.start_new_thread(results.put, (1,))
    assert results.get() == 1


@every_small_schedule
def test_simple_queue_with_sentinel():
    items, received = queue.SimpleQueue(), []
    run_on_threads([lambda: received.extend(iter(items.get, None)), lambda: [*map(items.put, [1, None])]])
    assert received == [1]


def test_multiprocessing_thread_pool():
    def scenario():
        with ThreadPool(1) as pool:
            assert pool.map(abs, [-2]) == [2]

    session = Session([scenario], parse_options({"seconds": None}))
    result = session.run(lambda: session.search(scenario, runs=30, samples=10))
    assert result.counterexample is None and result.sampled == 10


@every_small_schedule
def test_elapsed_time_is_positive():
    start_time = time.perf_counter()
    run_on_threads([int] * 2)
    assert time.perf_counter() > start_time


@dataclasses.dataclass
class Account:
    lock: object


@every_small_schedule
def test_locks_ordered_by_id():
    accounts = [Account(threading.Lock()), Account(threading.Lock())]

    def transfer(*pair):
        first, second = sorted(pair, key=id)
        with first.lock, second.lock:
            assert id(first) < id(second) and first is accounts[0]

    run_on_threads([lambda: transfer(*accounts), lambda: transfer(*accounts[::-1])])


class Connection:
    def __del__(self):
        self.is_closed = True


@every_small_schedule
def test_finalizer_of_earlier_run_takes_no_step():
    connection = Connection()
    connection.cycle = connection  # so that a later run collects it
    gc.collect(0)
    run_on_threads([Counter().increment] * 2)


@every_small_schedule
def test_captured_logs(caplog):
    run_on_threads([lambda: logging.getLogger("explore.test").warning("message")] * 2)
    assert caplog.messages == ["message"] * 2


@every_small_schedule
def test_temporary_directory():
    with tempfile.TemporaryDirectory() as directory:
        run_on_threads([lambda name=name: Path(directory, name).touch() for name in "ab"])
        assert len(list(Path(directory).iterdir())) == 2


@pytest.mark.skipif(sys.version_info < (3, 15), reason="unpacking in comprehensions is new in Python 3.15")
def test_unpacking_in_comprehensions(tmp_path, monkeypatch):
    source = "def merge(rows): return {**row for row in rows}, [*row for row in rows], [*(*r for r in rows)]"
    (tmp_path / "unpacking.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    merge = __import__("unpacking").merge
    assert collect_outcomes(lambda: repr(merge([{1: 2}, {3: 4}]))) == {"({1: 2, 3: 4}, [1, 3], [1, 3])"}
