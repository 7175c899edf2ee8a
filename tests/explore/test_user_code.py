"""Where the user's own code, and what it calls, can be preempted."""

import collections
import dataclasses
import functools
import itertools
import json
import os
import sys
import threading
import weakref

import pytest
from explore.corpus import run_on_threads
from explore.helpers import Counter, collect_outcomes, every_small_schedule, find_failure
from verified_pool.model import (
    FailingSchedule,
    explore,
)


@dataclasses.dataclass
class HitCounter:
    hits: int = 0
    shared = 0

    @functools.cached_property
    def token(self):
        return object()


@pytest.mark.parametrize(
    ("create", "change", "read"),
    [
        (HitCounter, lambda t: setattr(t, "hits", t.hits + 1), lambda t: t.hits),
        (
            lambda: type("Fresh", (HitCounter,), {})(),
            lambda t: setattr(type(t), "shared", t.shared + 1),
            lambda t: t.shared,
        ),
        (collections.Counter, lambda c: c.update(a=1 - c["a"]), lambda c: c["a"]),
        (collections.UserDict, lambda d: d.update(a=d.get("a", 0) + 1), lambda d: d["a"]),
    ],
    ids=["dataclass", "class attribute", "subclass of dict", "foreign object"],
)
def test_check_then_act_is_detected(create, change, read):
    def scenario():
        obj = create()
        run_on_threads([lambda: change(obj)] * 2)
        return read(obj)

    assert collect_outcomes(scenario) == {1, 2}


def test_cached_property_races_from_python_3_12():
    def scenario():
        counter, seen = HitCounter(), []
        run_on_threads([lambda: seen.append(counter.token)] * 2)
        return seen[0] is seen[1]

    assert collect_outcomes(scenario) == ({True, False} if sys.version_info >= (3, 12) else {True})


def test_atomic_call_can_run_between_two_writes():
    def scenario():
        counter, nested, seen = HitCounter(), {"inner": [0]}, []

        def write():
            counter.hits = nested["inner"][0] = 1
            counter.hits = nested["inner"][0] = 0

        run_on_threads([write, lambda: seen.append((counter == HitCounter(1), "1" in json.dumps(nested)))])
        return seen[0]

    assert collect_outcomes(scenario) == set(itertools.product([True, False], repeat=2))


def test_lru_cache_may_compute_twice():
    def scenario():
        calls = []
        run_on_threads([functools.lru_cache(lambda: calls.append(1))] * 2)
        return len(calls)

    assert collect_outcomes(scenario) == {1, 2}


def test_file_race_is_found(tmp_path):
    def scenario():
        file = tmp_path / "victim"
        file.touch()
        run_on_threads([lambda: os.path.exists(file) and os.remove(file)] * 2)

    assert isinstance(find_failure(scenario).__cause__, FileNotFoundError)


def test_module_imported_by_scenario_is_instrumented(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("n = 0\ndef bump():\n    global n\n    n += 1\n")
    monkeypatch.syspath_prepend(tmp_path)

    def scenario():
        import imported_late

        imported_late.n = 0
        run_on_threads([imported_late.bump] * 2)
        assert imported_late.n == 2

    try:
        assert "imported_late.py:4" in str(find_failure(scenario))
    finally:
        del sys.modules["imported_late"]


@every_small_schedule
def test_set_iteration_order_is_deterministic():
    counters = {Counter() for _ in range(4)}
    run_on_threads([lambda: [counter.value for counter in counters]] * 2)
    assert len(counters) == 4


def test_weakref_callback_is_not_called_in_later_run():
    held, called = [None], []

    def scenario():
        counter = Counter()
        held[0] = counter, weakref.ref(counter, lambda _: called.append(1))
        held.append(held[0][1])

    assert collect_outcomes(scenario) == {None} and not called


def test_read_only_loop_is_not_treated_as_spin():
    class Shared:
        limit, written = 8, False

    def scenario():
        shared, seen = Shared(), []
        shared.limit = 8
        reader = threading.Thread(target=lambda: seen.append(shared.written))
        reader.start()
        iteration_count = 0
        while iteration_count < shared.limit:
            iteration_count += 1
        shared.written = True
        reader.join()
        assert seen == [False]

    with pytest.raises(FailingSchedule):
        explore(scenario, preemptions=0, samples=0)
