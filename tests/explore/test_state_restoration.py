"""Every run starts in the same state, and what cannot be restored or preempted is named."""

import array
import collections
import functools
import io
import queue
import random
import sqlite3
import sys
import threading
import types

import pytest
from explore.corpus import run_on_threads
from explore.helpers import Counter, collect_outcomes, find_failure
from verified_pool.model import IncompleteExploration, ScenarioError, explore


class Slotted:
    __slots__ = ("assigned", "unassigned")

    def __init__(self):
        self.assigned = 0


def create_simple_queue():
    items = queue.SimpleQueue()
    for item in range(3):
        items.put(item)
    items.get()
    return items


@pytest.mark.parametrize(
    ("create", "mutate", "read"),
    [
        (lambda: [[1]], lambda rows: rows[0].append(2), repr),
        (lambda: {"a": 1, "b": 2}, lambda table: table.update(a=table.pop("a")), repr),
        (lambda: collections.OrderedDict(a=1, b=2), lambda table: table.move_to_end("a"), repr),
        (lambda: collections.deque([1], 1), lambda items: items.append(2), repr),
        (lambda: {1}, set.clear, repr),
        (lambda: bytearray(b"a"), lambda data: data.extend(b"b"), repr),
        (lambda: array.array("i", [1]), lambda data: data.append(2), repr),
        (lambda: io.StringIO("a\n"), lambda stream: stream.write("bcd"), lambda s: (s.getvalue(), s.tell())),
        (lambda: random.Random(1), lambda rng: rng.random(), lambda rng: hash(rng.getstate())),
        (Slotted, lambda obj: setattr(obj, "unassigned", 1), lambda obj: hasattr(obj, "unassigned")),
        (
            Counter,
            lambda obj: setattr(obj, "__class__", type("Sub", (Counter,), {})),
            lambda o: type(o).__name__,
        ),
        (threading.Event, threading.Event.set, threading.Event.is_set),
        (queue.Queue, lambda items: items.put(1), queue.Queue.qsize),
        (create_simple_queue, lambda items: items.get(), lambda items: items.qsize()),
    ],
)
def test_preexisting_object_is_restored_after_each_run(create, mutate, read):
    obj = create()
    initial = read(obj)

    def scenario():
        before = read(obj)
        run_on_threads([lambda: mutate(obj)])
        return before, read(obj) == before

    assert collect_outcomes(scenario) == {(initial, False)}
    assert read(obj) == initial


def test_dictionary_keyed_by_objects_of_run_is_restored():
    registry = {}
    assert collect_outcomes(lambda: (registry.setdefault(Counter(), 1), len(registry))) == {(1, 1)}
    assert not registry


def test_side_effects_of_import_are_kept(tmp_path, monkeypatch):
    (tmp_path / "plugin_registry.py").write_text("PLUGINS = []\n")
    (tmp_path / "late_plugin.py").write_text(
        "import plugin_registry\nplugin_registry.PLUGINS.append(1)\nuses = []\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import plugin_registry

    def scenario():
        import late_plugin

        late_plugin.uses.append(1)
        return len(plugin_registry.PLUGINS), len(late_plugin.uses)

    try:
        assert collect_outcomes(scenario) == {(1, 1)}
    finally:
        del sys.modules["late_plugin"], sys.modules["plugin_registry"]


def test_file_left_by_run_is_named(tmp_path):
    marker = tmp_path / "marker"

    def scenario():
        run_on_threads([lambda: marker.exists() or marker.touch(exist_ok=False)] * 2)

    with pytest.raises(ScenarioError, match=r"the file \S*marker"):
        explore(scenario)
    assert isinstance(
        find_failure(lambda: (marker.unlink(missing_ok=True), scenario())).__cause__, FileExistsError
    )


def test_database_changed_by_run_is_named():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.execute("create table owners (name)")

    def scenario():
        run_on_threads([lambda: connection.execute("insert into owners values (1)")])

    with pytest.raises(ScenarioError, match="an earlier run changed the database"):
        explore(scenario)
    assert explore(lambda: (connection.execute("delete from owners"), scenario())).exhaustive
    connection.close()


def test_started_generator_is_named():
    def generate_ids():
        yield from range(10**6)

    ids = generate_ids()
    next(ids)
    with pytest.raises(ScenarioError, match=r"advanced the generator \S*generate_ids"):
        explore(lambda: run_on_threads([lambda: next(ids)] * 2))


def test_nonempty_cache_that_grows_is_named():
    @functools.cache
    def load(key):
        return object()

    load("warm")
    with pytest.raises(ScenarioError, match=r"the cache of \S*load"):
        explore(lambda: run_on_threads([lambda: load("cold")] * 2))


def test_shared_function_without_source_is_named():
    namespace = {}
    exec("def increment(state):\n    state.value += 1", namespace)

    def scenario():
        state = types.SimpleNamespace(value=0)
        run_on_threads([lambda: namespace["increment"](state)] * 2)

    with pytest.warns(IncompleteExploration, match=r"could not be preempted: increment \(<string>:1\)"):
        assert not explore(scenario).exhaustive
    assert explore(lambda: namespace["increment"](Counter())).exhaustive
