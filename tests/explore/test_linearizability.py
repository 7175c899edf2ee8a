"""`check_linearizability` on users' classes, and the checker's rules on chosen programs."""

import itertools
import os
import queue
import re
import runpy
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import cachetools
import pytest
from hypothesis import strategies as st
from verified_pool.model import FailingSchedule, ScenarioError, TokenError, check_linearizability, explore
from verified_pool.model.explorer.options import Settings
from verified_pool.model.linearizability.program import ConcurrentProgram, Invocation
from verified_pool.model.linearizability.program_search import ProgramSearch

KEYS, NO_ARGUMENTS = st.integers(0, 2), st.tuples()
CACHE_OPERATIONS = {"__setitem__": st.tuples(KEYS, st.integers()), "get": st.tuples(KEYS)}


def catch_failure(factory, operations, **options):
    with pytest.raises(FailingSchedule) as failure:
        check_linearizability(factory, operations, seconds=None, **options)
    return failure.value


def count_calls(failure):
    table = str(failure).split("\n\n")[1].partition("\nIn a sequential order")[0]
    return len(re.findall(r"\w\(.*?\) (?:\.\.\.|->|never)", table))


def search_program(factory, *threads, setup=(), final=(), model=None):
    """Return the report for one program, or None if it is linearizable. A call is a name or a tuple."""

    def convert(calls):
        return tuple(Invocation(c) if isinstance(c, str) else Invocation(c[0], c[1:]) for c in calls)

    program = ConcurrentProgram(convert(setup), tuple(map(convert, threads)), convert(final))
    result = ProgramSearch(program, factory, model or factory, Settings(overtakes=0)).run()
    assert result.run_count
    return result.create_failure and str(result.create_failure({}))


class Counter:
    def __init__(self):
        self.value = 0

    def add(self, amount=1):
        value = self.value + amount
        self.value = value
        return value


class LockedCache:
    def __init__(self):
        self.lock, self.cache = threading.Lock(), cachetools.LRUCache(2)

    def __setitem__(self, key, value):
        with self.lock:
            self.cache[key] = value

    def get(self, key):
        with self.lock:
            return self.cache.get(key)


def test_race_in_installed_lru_cache_is_found_without_include():
    failure = catch_failure(lambda: cachetools.LRUCache(2), CACHE_OPERATIONS)
    assert count_calls(failure) <= 4
    assert "__init__.py:" in str(failure)
    replayed = catch_failure(lambda: cachetools.LRUCache(2), CACHE_OPERATIONS, replay=failure.token)
    assert replayed.token == failure.token


def test_report_in_manual_is_current(tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs" / "linearizability.md").read_text("utf-8")
    code, documented = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", page, re.S).groups()
    (tmp_path / "inventory.py").write_text(code, "utf-8")
    runpy.run_path(str(tmp_path / "inventory.py"))
    assert re.sub(r"vp1-[\w-]+", "vp1-...", capsys.readouterr().out) == documented


def test_locked_lru_cache_passes():
    result = check_linearizability(LockedCache, CACHE_OPERATIONS, examples=12, seconds=None)
    assert result.run_count > result.program_count >= result.exhaustive_count > 0


def test_failure_shrinks_to_two_calls_and_replays():
    operations = {"add": st.tuples(st.integers(1, 100))}
    failure = catch_failure(Counter, operations)
    assert str(failure).split("\n\n")[1].splitlines() == [
        "A          | B",
        "add(1) ... |",
        "           | add(1) -> 1",
        "... -> 1   |",
    ]
    assert "1 preemption" in str(failure) and "self.value = value" in str(failure)
    replayed = catch_failure(Counter, operations, replay=failure.token)
    assert str(replayed) == str(failure).replace("found by exhaustive search", "replayed")


@dataclass
class Amount:
    values: list


class ConsumingCounter(Counter):
    def consume(self, amount):
        return self.add(amount.values.pop())


def test_mutable_argument_of_users_class_is_restored_and_replayed():
    operations = {"consume": st.tuples(st.builds(lambda: Amount([1])))}
    failure = catch_failure(ConsumingCounter, operations)
    assert "consume(Amount(values=[1])) -> 1" in str(failure)
    assert catch_failure(ConsumingCounter, operations, replay=failure.token).token == failure.token


def test_sequential_difference_from_model_shrinks_to_one_call():
    class SaturatingCounter(Counter):
        def add(self, amount):
            return min(5, amount)

    class Model:
        def add(self, amount):
            return amount

    failure = catch_failure(SaturatingCounter, {"add": st.tuples(st.integers(0, 50))}, model=Model)
    assert count_calls(failure) == 1
    assert "add(6) -> 5" in str(failure) and "add(6) -> 6" in str(failure)


def test_token_is_rejected_once_class_is_repaired_or_if_explore_made_it():
    class LockedCounter(Counter):
        lock = threading.Lock()

        def add(self):
            with self.lock:
                return super().add()

    def fail():
        raise AssertionError

    with pytest.raises(FailingSchedule) as explored:
        explore(fail)
    for token in (catch_failure(Counter, {"add": NO_ARGUMENTS}).token, explored.value.token):
        with pytest.raises(TokenError):
            check_linearizability(LockedCounter, {"add": NO_ARGUMENTS}, replay=token)


@pytest.mark.parametrize(
    ("factory", "operations", "error_type", "message"),
    [
        (Counter(), {"add": NO_ARGUMENTS}, TypeError, "factory must be"),
        (Counter, ["add"], TypeError, "must be a dictionary"),
        (Counter, {}, ValueError, "at least one method"),
        (Counter, {"add": (1,)}, TypeError, r"operations\['add'\] must be a Hypothesis strategy"),
        (Counter, {"add": st.integers()}, TypeError, "must draw a tuple"),
        (Counter, {"ad": NO_ARGUMENTS}, ScenarioError, "'ad', but Counter has no such attribute"),
        (Counter, {"add": st.tuples(KEYS, KEYS)}, ScenarioError, "every call of 'add' raises TypeError"),
        (cachetools.LRUCache, CACHE_OPERATIONS, ScenarioError, "maxsize"),
    ],
)
def test_bad_input_is_an_error_and_never_a_pass(factory, operations, error_type, message):
    with pytest.raises(error_type, match=message):
        check_linearizability(factory, operations, examples=3)


def test_result_that_differs_between_executions_is_no_race():
    class TokenSource:
        def create_token(self):
            return os.urandom(8)

    with pytest.raises(ScenarioError, match="randomness"):
        check_linearizability(TokenSource, {"create_token": NO_ARGUMENTS})


class Register:
    value = 0

    def write(self):
        self.value = 1

    def read(self):
        return self.value


def test_stale_read_after_write_has_returned_is_a_violation():
    class CachingRegister(Register):
        def __init__(self):
            self.local = threading.local()

        def read(self):
            return vars(self.local).setdefault("value", self.value)

    # Both reads could precede the write, were it not for the order in real time.
    assert "read() -> 0" in search_program(CachingRegister, ["read", "read"], ["write"], model=Register)
    assert search_program(Register, ["read", "read"], ["write"]) is None


def test_call_that_blocks_in_sequential_order_too_is_no_violation():
    assert search_program(queue.Queue, ["get"], ["get"], [("put", 1)]) is None
    assert search_program(queue.Queue, [("get", True, 5)], [("put", 1)], final=["qsize"]) is None


def test_lost_wakeup_is_a_violation():
    class Latch:
        def __init__(self):
            self.is_open, self.condition = False, threading.Condition()

        def wait(self):
            if not self.is_open:
                with self.condition:
                    self.condition.wait()

        def open(self):
            with self.condition:
                self.is_open = True
                self.condition.notify_all()

    assert "wait() never returns" in search_program(Latch, ["wait"], ["open"])


def test_call_that_polls_forever_counts_as_blocked():
    class PollingRegister(Register):
        def wait(self):
            while not self.value:
                time.sleep(1)

    assert search_program(PollingRegister, ["wait"]) is None


def test_deadlock_is_a_violation():
    class Accounts:
        def __init__(self):
            self.locks = threading.Lock(), threading.Lock()

        def transfer(self, source):
            with self.locks[source], self.locks[1 - source]:
                pass

    assert search_program(Accounts, [("transfer", 0)], [("transfer", 1)]).count("never returns") >= 2


class ConnectionPool:
    def __init__(self):
        self.idle = [object(), object()]

    def acquire(self):
        return self.idle.pop()

    def acquire_unsafely(self):
        connection = self.idle[-1]
        self.idle.pop()
        return connection

    def list_idle(self):
        return self.idle

    def generate_indices(self):
        return itertools.count()


def test_objects_without_equality_are_compared_by_aliasing():
    assert search_program(ConnectionPool, ["acquire"], ["acquire"]) is None
    report = search_program(ConnectionPool, ["acquire_unsafely"], ["acquire_unsafely"])
    assert report.count("<object> (object 1)") == 2


def test_result_is_copied_when_call_returns():
    class Model(ConnectionPool):
        def list_idle(self):
            return list(self.idle)

    assert search_program(ConnectionPool, ["list_idle", "acquire", "generate_indices"], model=Model) is None


def test_final_read_of_attribute_reveals_lost_update():
    class SilentCounter(Counter):
        def add(self):
            super().add()

    assert search_program(SilentCounter, ["add"], ["add"]) is None
    assert "value() -> 1" in search_program(SilentCounter, ["add"], ["add"], final=["value"])
