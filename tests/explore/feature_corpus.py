"""Races that depend on one language feature or library each. With `guard` a lock, each is correct."""

import collections
import contextlib
import copy
import dataclasses
import functools
import heapq
import io
import itertools
import json
import logging
import operator
import os
import sys
import threading
import time
import types
import weakref
from xml.etree import ElementTree

import cachetools
from explore.corpus import run_on_threads

RACES = []


def register(race):
    RACES.append(race)
    return race


def register_if_defaultdict_overwrites(race):
    """In recent Python versions, `__missing__` keeps a value that was stored during the factory call."""
    table = collections.defaultdict(lambda: table.setdefault("key", "inner") and "outer")
    return register(race) if table["key"] == "outer" else race


def run_guarded(guard, *tasks):
    """Run each task on its own thread, inside `guard`. Returns their results."""
    results = [None] * len(tasks)

    def run(index):
        with guard:
            results[index] = tasks[index]()

    run_on_threads([functools.partial(run, index) for index in range(len(tasks))])
    return results


def assert_same_result(guard, task):
    first, second = run_guarded(guard, task, task)
    assert first is second


def assert_never_observed(guard, set_value, is_set):
    """One thread sets a value and resets it. The other must not see it in between."""
    assert not run_guarded(guard, lambda: (set_value(1), set_value(0)), is_set)[1]


class State:
    def __init__(self):
        self.value = 0


# State that exists before the search, and that the first run would initialize for all the others

_client = None


@register
def lazy_global(guard):
    def get_client():
        global _client
        if _client is None:
            _client = object()
        return _client

    assert_same_result(guard, get_client)


def create_lazy_getter():
    instance = None

    def get_instance():
        nonlocal instance
        if instance is None:
            instance = object()
        return instance

    return get_instance


get_closure_instance = create_lazy_getter()


@register
def lazy_closure(guard):
    assert_same_result(guard, get_closure_instance)


class SingletonType(type):
    def __call__(cls):
        if not hasattr(cls, "instance"):
            cls.instance = super().__call__()
        return cls.instance


class Singleton(metaclass=SingletonType):
    pass


@register
def lazy_class_attribute(guard):
    assert_same_result(guard, Singleton)


def get_from_default(cache={}):  # noqa: B006
    if not cache:
        cache["key"] = object()
    return cache["key"]


@register
def mutable_default(guard):
    assert_same_result(guard, get_from_default)


def get_from_function_attribute():
    if not hasattr(get_from_function_attribute, "value"):
        get_from_function_attribute.value = object()
    return get_from_function_attribute.value


@register
def function_attribute(guard):
    assert_same_result(guard, get_from_function_attribute)


@register
def globals_dictionary(guard):
    def get_value():
        if "_created" not in globals():
            globals()["_created"] = object()
        return globals()["_created"]

    assert_same_result(guard, get_value)


@functools.lru_cache(maxsize=4)
def get_registry():
    return {}


@register
def module_level_lru_cache(guard):
    assert_same_result(guard, get_registry)


PACKAGE_CACHE = cachetools.LRUCache(4)


@register
def preexisting_package_object(guard):
    def load():
        if "key" not in PACKAGE_CACHE:
            PACKAGE_CACHE["key"] = object()
        return PACKAGE_CACHE["key"]

    assert_same_result(guard, load)


def generate_ids():
    yield from range(100)


COUNTER, GENERATOR, CYCLE = itertools.count(), generate_ids(), itertools.cycle([0, 1, 2])


@register
def preexisting_iterators(guard):
    ready = []

    def initialize_once():
        if next(COUNTER) + next(CYCLE) == 0:
            ready.append(next(GENERATOR))
        return ready[0]

    assert run_guarded(guard, initialize_once, initialize_once) == [0, 0]


@register
def environment_variable(guard):
    def claim():
        is_first = "EXPLORE_TEST_OWNER" not in os.environ
        os.environ["EXPLORE_TEST_OWNER"] = "claimed"
        return is_first

    assert sum(run_guarded(guard, claim, claim)) == 1


@register
def named_logger(guard):
    logger = logging.getLogger("explore.feature_corpus")

    def configure():
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())

    run_guarded(guard, configure, configure)
    assert len(logger.handlers) == 1


# Reads and writes that C code makes


@dataclasses.dataclass(frozen=True)
class FrozenConfig:
    connection: object = None

    def get_connection(self):
        if self.connection is None:
            object.__setattr__(self, "connection", object())
        return self.connection


@register
def object_setattr(guard):
    assert_same_result(guard, FrozenConfig().get_connection)


def register_attribute_reader(name, is_set):
    def race(guard):
        state = State()
        assert_never_observed(guard, functools.partial(setattr, state, "value"), lambda: is_set(state))

    race.__name__ = name
    register(race)


def matches_class_pattern(state):
    match state:
        case State(value=1):
            return True


register_attribute_reader("class_pattern", matches_class_pattern)
register_attribute_reader("attrgetter", operator.attrgetter("value"))
register_attribute_reader("mapped_attrgetter", lambda state: max(map(operator.attrgetter("value"), [state])))
register_attribute_reader("format_field", lambda state: "{0.value}".format(state) == "1")  # noqa: UP030, UP032
register_attribute_reader("shallow_copy", lambda state: copy.copy(state).value)
register_attribute_reader("dictionary_values", lambda state: sum(vars(state).values()))


def register_nested_reader(name, is_set):
    def race(guard):
        rows = [[0, 0]]
        assert_never_observed(guard, functools.partial(operator.setitem, rows[0], 0), lambda: is_set(rows))

    race.__name__ = name
    register(race)


register_nested_reader("nested_equality", lambda rows: rows == [[1, 0]])
register_nested_reader("nested_format", lambda rows: "1" in f"{rows}")
register_nested_reader("nested_json", lambda rows: "1" in json.dumps(rows))
register_nested_reader("nested_unpacking", lambda rows: [first for first, _ in rows] == [1])
register_nested_reader("nested_chain", lambda rows: sum(itertools.chain.from_iterable(rows)))
register_nested_reader("nested_in_tuple", lambda rows: (rows[0],) > ([0, 0],))


@register
def new_attribute_during_iteration(guard):
    state = State()
    run_guarded(guard, lambda: [name for name in vars(state)], lambda: setattr(state, "extra", 1))  # noqa: C416


class Borg:
    shared_state = {"value": 0}  # noqa: RUF012

    def __init__(self):
        self.__dict__ = self.shared_state


@register
def shared_instance_dictionary(guard):
    writer, reader = Borg(), Borg()
    assert_never_observed(guard, lambda value: setattr(writer, "value", value), lambda: reader.value)


@register
def weak_proxy(guard):
    state = State()
    proxy = weakref.proxy(state)
    assert_never_observed(guard, lambda value: setattr(proxy, "value", value), lambda: state.value)


@register
def c_object_that_holds_dictionary(guard):
    element = ElementTree.Element("tag", value=0)
    attributes = element.attrib
    assert_never_observed(guard, functools.partial(element.set, "value"), lambda: attributes["value"])


@register
def memory_view(guard):
    data = bytearray(1)
    view = memoryview(data)
    assert_never_observed(guard, functools.partial(operator.setitem, view, 0), lambda: data[0])


@register
def thread_ident(guard):
    thread = threading.Thread(target=int)
    run_guarded(guard, *[lambda: thread.ident is None and thread.start()] * 2)


@register
def stream_position(guard):
    stream = io.StringIO("ab")
    assert run_guarded(guard, *[lambda i=i: (stream.seek(i), stream.read(1))[1] for i in (0, 1)]) == [
        "a",
        "b",
    ]


@register
def shared_iterator(guard):
    items = iter(range(4))
    pairs = run_guarded(guard, *[lambda: [item for item in itertools.islice(items, 2)]] * 2)  # noqa: C416
    assert sorted(pairs) == [[0, 1], [2, 3]]


@register
def heap_of_tuples(guard):
    heap = [(1, "only")]
    run_guarded(guard, *[lambda: heap and heapq.heappop(heap)] * 2)


# Python code that C code calls


@register
def cached_function_without_shared_access(guard):
    assert_same_result(guard, functools.cache(lambda: {}))


@register_if_defaultdict_overwrites
def defaultdict_factory(guard):
    table = collections.defaultdict(lambda: object())
    assert_same_result(guard, lambda: table["key"])


@dataclasses.dataclass
class Bucket:
    size: int = 0


@register_if_defaultdict_overwrites
def defaultdict_of_dataclass(guard):
    table = collections.defaultdict(Bucket)
    assert_same_result(guard, lambda: table["key"])


@register
def shared_generator(guard):
    def count():
        number = 0
        while True:
            yield (number := number + 1)

    numbers = count()
    run_guarded(guard, *[lambda: next(numbers)] * 2)


@register
def shared_generator_expression(guard):
    squares = (number * number for number in range(2))
    run_guarded(guard, *[lambda: list(squares)] * 2)


@register
def list_is_empty_during_sort(guard):
    numbers = [2, 1]
    assert run_guarded(guard, lambda: numbers.sort(key=lambda number: -number), lambda: len(numbers))[1] == 2


# Installed and standard packages, with no `include`


@register
def package_object(guard):
    cache = cachetools.LRUCache(1)
    cache[0] = 0
    run_guarded(guard, lambda: cache.update({1: 1}), lambda: cache.update({2: 2}))


@register
def redirected_stdout(guard):
    def capture():
        with contextlib.redirect_stdout(io.StringIO()):
            print("text")

    original = sys.stdout
    assert run_guarded(guard, capture, lambda: sys.stdout)[1] is original


@register
def mixin_method(guard):
    table = collections.UserDict()
    assert_same_result(guard, lambda: table.setdefault("key", object()))


@register
def counter_update(guard):
    counts = collections.Counter(a=1)
    run_guarded(guard, *[lambda: counts.update({"a": 1})] * 2)
    assert counts["a"] == 3


@register
def deep_copy(guard):
    settings = types.SimpleNamespace(options={"a": [], "b": []})
    run_guarded(guard, lambda: copy.deepcopy(settings.options), lambda: settings.options.update(c=[]))


# Object lifetime


@register
def weak_reference(guard):
    owners = [State()]
    reference = weakref.ref(owners[0])
    run_guarded(guard, lambda: reference() is not None and reference().value, owners.clear)


@register
def weak_value_dictionary(guard):
    owners = [State()]
    table = weakref.WeakValueDictionary()
    table["key"] = owners[0]
    run_guarded(guard, lambda: "key" in table and table["key"].value, owners.clear)


class Handle:
    open_count = 0

    def __init__(self):
        Handle.open_count += 1

    def __del__(self):
        Handle.open_count -= 1


@register
def finalizer(guard):
    run_guarded(guard, [Handle()].clear, [Handle()].clear)
    assert Handle.open_count == 0


# The clock


@register
def timestamp_order(guard):
    timestamps = []
    run_guarded(guard, *[lambda: timestamps.append(time.monotonic())] * 2)
    assert timestamps[0] < timestamps[1]
