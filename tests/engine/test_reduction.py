"""Caching and reduction are sound: on random programs the search reaches every outcome of an enumeration."""

import os
import random
import threading

import pytest
from verified_pool.model.engine import Bounds, Monitor, Program, Search, join, search, spawn
from verified_pool.model.engine.runtime import state_hash
from verified_pool.model.engine.runtime.execution import Execution
from verified_pool.model.engine.strategies import dfs
from verified_pool.model.engine.strategies.replay import execute

PRELUDE = """
import collections, threading, time
from verified_pool.model import engine

class Shared:
    def __init__(self):
        self.x = self.y = 0
        self.queue = collections.deque()
        self.table = {}
        self.lock = threading.Lock()
        self.box = self
        self.results = [None] * 3

class Box:
    def __init__(self, x):
        self.x = x

def peek(s):
    return s.x > s.y

def copy(s):
    s.y = s.x

def take(s):
    try:
        return s.queue.popleft()
    except IndexError:
        return 0
"""
STATEMENTS = [
    "s.x += 1",
    "s.y = v + 2",
    "v = s.x",
    "v += s.y",
    "v += peek(s)",
    "copy(s)",
    "s.queue.append(v + ME)",
    "v = take(s)",
    "v += 1 if s.queue else 0",
    "v += len(s.table)",
    "v = s.table.setdefault(0, ME)",
    "v = s.__dict__.setdefault('z', ME)",
    "v += getattr(s, 'z', 5)",
    "s.box = Box(v + ME)",
    "v = s.box.x",
    "with s.lock: s.x = ME",
    "v += s.lock.locked()",
    "v += s.lock.acquire(False)",
    "v += s.lock.acquire(timeout=ME)",
    "v += int(time.monotonic()) % 10",
    "time.sleep(ME)",
    "v += engine.choose(2)",
    "with engine.atomic(): s.x = s.y + ME",
]
READS = ["pass", "v = 9 * v + s.x", "v = 9 * v + s.y", "v = 9 * v + t1.is_alive()", "v += s.lock.locked()"]


def create_random_program(seed):
    rng = random.Random(seed)
    choices = rng.sample(STATEMENTS, 5)  # few kinds, so that the threads meet
    count = rng.choice([2, 2, 3])
    text = PRELUDE
    for index in range(count):
        body = [*rng.choices(choices, k=5 - count), f"s.results[{index}] = v"]
        text += f"\ndef thread_{index}(s):\n    v = 0\n" + "".join(f"    {line}\n" for line in body)
        text = text.replace("ME", str(index + 1))
    return text, count, Bounds(rng.choice([1, 2]) if count == 2 else 1, timeouts=rng.randrange(2))


def create_preempting_program(seed):
    """Most outcomes need both preemptions, because each read shows how far the other threads are."""
    rng, count, text = random.Random(seed), 2 + seed % 3 // 2, PRELUDE
    choices = ["v = 9 * v + s.x", "v = 9 * v + s.y", "s.x = ME", "s.y = ME", *rng.sample(STATEMENTS, 2)]
    for index in range(count):
        lines = [rng.choice(choices).replace("ME", str(rng.randrange(1, 9))) for _ in range(9 - 2 * count)]
        body = ["v = 0", *lines, f"s.results[{index}] = v"]
        text += f"\ndef thread_{index}(s):\n" + "".join(f"    {line}\n" for line in body)
    return text, count, Bounds(2)


def create_joining_program(seed):
    """One thread starts the others, and reads shared state between its joins."""
    rng = random.Random(seed)
    choices, count = rng.sample(STATEMENTS, 3) + rng.sample(STATEMENTS[:2], 1), rng.choice([2, 2, 3])
    text = PRELUDE
    for index in range(count):
        body = ["v = 0", *rng.choices(choices, k=4 - count), f"s.results[{index}] = v"]
        text += f"\ndef task_{index}(s):\n" + "".join(f"    {line}\n" for line in body)
        text = text.replace("ME", str(index + 1))
    body = [
        "v = 0",
        *[f"t{index} = threading.Thread(target=task_{index}, args=(s,))" for index in range(count)],
    ]
    body += [f"t{index}.start()" for index in range(count)]
    for index in rng.sample(range(count), count):
        body += [f"t{index}.join()", rng.choice([*READS, rng.choice(choices)])]
    text += "\ndef thread_0(s):\n" + "".join(f"    {line}\n" for line in [*body, "s.table['seen'] = v"])
    return text.replace("ME", "4"), 1, Bounds(rng.randrange(4 - count), timeouts=rng.randrange(2))


def create_waiting_program(seed):
    """One thread blocks on the lock, and can acquire it only before the other acquires it permanently."""
    text = """
def thread_0(s):
    with s.lock: s.x = 1
    s.lock.acquire()

def thread_1(s):
    s.results[0] = s.lock.locked(), s.x
    with s.lock: s.results[1] = s.x
"""
    return PRELUDE + text, 2, Bounds(2)


def create_choosing_program(seed):
    """Only a preemption before `s.y = 1` separates the two stores to `x`, and a choice follows it."""
    text = """
def thread_0(s):
    s.x = 1
    s.y = 1
    engine.choose(2)
    with engine.atomic(): s.x = 2

def thread_1(s):
    s.results[0] = s.x
"""
    return PRELUDE + text, 2, Bounds(1)


class Recorder(Monitor):
    """Collects every final state, and every value that a pair of fields passes through."""

    def __init__(self, module, count, monitors_writes):
        self.module, self.count, self.monitors_writes = module, count, monitors_writes
        self.seen = set()

    def scenario(self):
        shared = self.shared = self.module.Shared()
        for index in range(self.count):
            body = getattr(self.module, f"thread_{index}")
            spawn(str(index), lambda body=body: body(shared)).must_finish = False

    def on_write(self, state, thread):
        state = (self.shared.x, len(self.shared.queue)) if self.monitors_writes and thread.index else state
        self.seen.add(state)
        return state

    def on_end(self, state, threads):
        s = self.shared
        blocked_names = tuple(thread.name for thread in threads if not thread.finished)
        self.seen.add((s.x, s.y, *s.queue, "|", *s.results, *s.table.items(), s.box.x, blocked_names))


def enumerate_without_reduction(recorder, bounds):
    """Run every sequence of options. A path holds the index of the option to take at each decision."""
    pending, path, taken = [()], (), []

    def pick(run, options):
        if len(taken) >= len(path):
            pending.extend((*taken, index) for index in range(1, len(options)))
        taken.append(path[len(taken)] if len(taken) < len(path) else 0)
        return options[taken[-1]]

    while pending:
        path, taken = pending.pop(), []
        run = Execution(bounds, recorder, pick)
        execute(run, recorder.scenario)
        assert run.failure is None
    return recorder.seen


def find_missed_outcomes(load_module, create_program, seed):
    text, count, bounds = create_program(seed)
    module = load_module(text)
    with Program([module]):
        expected = enumerate_without_reduction(Recorder(module, count, seed % 2), bounds)
        recorder = Recorder(module, count, seed % 2)
        first_bound = bounds.preemptions if seed % 4 >= 2 else 0
        assert Search(recorder.scenario, bounds, recorder).exhaust(first_bound=first_bound).complete
    assert recorder.seen <= expected
    return expected - recorder.seen


@pytest.mark.parametrize("seed", range(int(os.environ.get("REDUCTION_SEEDS", 30))))
@pytest.mark.parametrize("create_program", [create_random_program, create_joining_program])
def test_reduced_search_matches_enumeration(load_module, create_program, seed):
    assert not find_missed_outcomes(load_module, create_program, seed), create_program(seed)[0][
        len(PRELUDE) :
    ]


@pytest.mark.parametrize("seed", range(int(os.environ.get("REDUCTION_SEEDS", 30)) // 2))
def test_sleep_sets_lose_no_outcome(load_module, seed):
    assert not find_missed_outcomes(load_module, create_preempting_program, seed)


@pytest.mark.parametrize("create_program", [create_waiting_program, create_choosing_program])
def test_search_preempts_before_access_that_ends_long_transition(load_module, create_program):
    assert not find_missed_outcomes(load_module, create_program, 0)


def find_node_without_waking(parent):
    return parent if parent.option.preempts else parent.preempted_node


def extend_segment_without_conflicts(self, node, conflicts, others, extend=dfs.DfsStrategy._extend_segment):
    extend(self, node, 0, others)


@pytest.mark.parametrize(
    ("create_program", "owner", "name", "fault"),
    [
        (create_random_program, state_hash.StateHasher, "add_access", lambda self, location, writes: None),
        (create_random_program, dfs, "hash_snapshot", lambda snapshot: snapshot[0]),
        (create_preempting_program, dfs, "_find_preempted_node", find_node_without_waking),
        (create_joining_program, dfs.DfsStrategy, "_extend_segment", extend_segment_without_conflicts),
        (create_waiting_program, dfs, "commute", lambda conflicts, accesses: not conflicts & accesses),
    ],
    ids=[
        "no conflicts",
        "no private state",
        "no thread wakes",
        "every segment commutes",
        "a waiter does nothing",
    ],
)
def test_comparison_detects_unsound_reduction(load_module, monkeypatch, create_program, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    assert any(find_missed_outcomes(load_module, create_program, seed) for seed in range(30))


def test_consecutive_joins_add_no_runs():
    def scenario():
        threads = [threading.Thread() for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    with Program():
        assert search(scenario, Bounds(0)).runs <= 6  # the orders of the three


def test_read_of_slot_on_container_subclass_is_scheduling_point(load_module):
    module = load_module("""
        class Table(dict):
            __slots__ = ("count",)

            def increment(self):
                self.count = self.count + 1
    """)

    def scenario():
        table = module.Table()
        table.count = 0
        join(spawn("A", table.increment), spawn("B", table.increment))
        assert table.count == 2

    with Program([module]):
        assert search(scenario, Bounds(1)).counterexample is not None


def test_update_of_instance_dictionary_conflicts_with_read_of_new_attribute(load_module):
    module = load_module("""
        class Box:
            value = 0

            def reset(self):
                self.value = 0

            def read_twice(self):
                assert self.value == self.value

            def set(self):
                self.__dict__.update({"value": 1})
    """)

    def scenario():
        box = module.Box()
        join(spawn("A", box.read_twice), spawn("B", box.set))

    with Program([module]):
        assert search(scenario, Bounds(1)).counterexample is not None
