"""Every bug of the corpus is found, no repair raises an alarm, and races from public reports are found."""

import contextlib
import functools
import sys
import threading
import time
import weakref

import cachetools
import pytest
import sqlparse
from explore import corpus, feature_corpus
from explore.helpers import find_failure
from verified_pool.model import FailingSchedule, explore

for_each_program = pytest.mark.parametrize("program", corpus.PROGRAMS, ids=lambda program: program.__name__)
SYMPTOMS = {
    "PopAfterTest": "IndexError",
    "LockOrder": "deadlock",
    "MissedNotify": "deadlock",
    "WaitWithoutLoop": "IndexError",
    "ChangedDuringIteration": "changed size during iteration",
    "GetAfterEmptyTest": "deadlock",
    "UseAfterClose": "AttributeError",
    "SpinOnAClearedFlag": "has not ended",
    "NestedSubmits": "deadlock",
}


@for_each_program
@pytest.mark.parametrize("launch", [corpus.run_on_pool, corpus.run_on_threads])
def test_bug_is_found_and_replays(program, launch):
    scenario = corpus.create_scenario(program, False, launch)
    symptom = SYMPTOMS.get(program.__name__, "assert state.check_invariant")
    with pytest.raises(FailingSchedule, match=symptom) as found:
        explore(scenario, ticks=10_000, seconds=None)
    with pytest.raises(FailingSchedule, match=symptom):
        explore(scenario, replay=found.value.token)


@for_each_program
def test_fixed_program_passes(program):
    for launch, bound in [(corpus.run_on_threads, 2), (corpus.run_on_pool, 1)]:
        bound = 0 if program is corpus.NestedSubmits else bound - (program is corpus.WaitWithoutLoop)
        scenario = corpus.create_scenario(program, True, launch)
        assert explore(scenario, preemptions=bound, samples=10, seconds=None).exhaustive


def run_evictions(lock):
    """https://github.com/girder/large_image/pull/189: two threads evict from an LRUCache at once."""
    double = cachetools.cached(cachetools.LRUCache(1), lock=lock())(lambda n: 2 * n)
    double(0)
    corpus.run_on_threads([lambda: double(1), lambda: double(2)])


def run_expiries(lock):
    """https://github.com/tkem/cachetools/issues/115: two threads expire one entry of a TTLCache."""
    double = cachetools.cached(cachetools.TTLCache(9, ttl=1, timer=time.monotonic), lock=lock())(
        lambda n: 2 * n
    )
    double(0)
    time.sleep(2)
    corpus.run_on_threads([lambda: double(1), lambda: double(2)])


@pytest.mark.parametrize("race", [run_evictions, run_expiries])
def test_unlocked_cachetools_cache_race_is_found(race):
    with pytest.raises(FailingSchedule, match="KeyError"):
        explore(lambda: race(lambda: None), seconds=None)
    assert explore(lambda: race(threading.Lock), include=[cachetools], preemptions=1, samples=10).exhaustive


class Member:
    pass


def test_weak_set_race_is_found_before_python_3_14():
    """https://github.com/python/cpython/issues/123089: adding to a WeakSet that another thread iterates."""

    def scenario():
        first, second = Member(), Member()
        members = weakref.WeakSet([first])
        corpus.run_on_threads([lambda: list(members), lambda: members.add(second)])

    if sys.version_info >= (3, 14):
        assert explore(scenario, include=["_weakrefset"], samples=10).exhaustive
    else:
        with pytest.raises(FailingSchedule, match="Set changed size during iteration"):
            explore(scenario)


@pytest.mark.parametrize("race", feature_corpus.RACES, ids=lambda race: race.__name__)
def test_feature_race_is_found_without_sampling_and_passes_with_lock(race):
    scenario = functools.partial(race, contextlib.nullcontext())
    failure = find_failure(scenario, preemptions=1, samples=0)
    assert "1 preemption" in str(failure)
    assert type(find_failure(scenario, replay=failure.token).__cause__) is type(failure.__cause__)
    assert explore(lambda: race(threading.Lock()), preemptions=1, samples=3, seconds=None).exhaustive


def test_first_use_race_of_sqlparse_is_found():
    """In sqlparse 0.4.4, `Lexer.get_default_instance` publishes the lexer before it initializes it."""
    with pytest.raises(FailingSchedule, match=r"lexer.py:\d+ +write cls._default_intance"):
        explore(lambda: corpus.run_on_threads([lambda: sqlparse.split("a")] * 2), seconds=None)
    assert sqlparse.lexer.Lexer._default_intance is None
