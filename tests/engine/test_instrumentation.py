"""Instrumentation preserves semantics, adds every scheduling point, and is reverted."""

import ast
import threading
import time
from concurrent.futures import Future

import pytest
from engine.instrumentation_audit import audit_pool
from verified_pool import ThreadPoolExecutor
from verified_pool.base import _registry
from verified_pool.model.engine import Bounds, Program, ScenarioError, join, search, spawn
from verified_pool.model.engine.instrumentation.scope_analysis import find_private_stores
from verified_pool.model.pool_adapter.instrumentation import instrument, list_pool_files

SYNTAX = """
import contextlib, functools
log, counter = [], 0

class Base:
    def name(self):
        return "base"

class Thing(Base):
    __slots__ = ("__hidden", "items")

    def __init__(self):
        self.__hidden, self.items = 1, [3, 1, 2]

    def name(self):
        self.__hidden += 1
        return super().name() + str(self.__hidden)

    @property
    def first(self):
        return self.items[0]

def log_value(value):
    log.append(value)
    return value

@contextlib.contextmanager
def managed():
    yield (yield_value := 4)

def exercise():
    "The docstring stays."
    global counter
    log.clear()
    counter = 0
    t, table, total = Thing(), {"a": [1]}, 0
    log_value(table)[log_value("a")] += log_value([2])
    t.items[1:], t.extra = [7, 8], log_value(5)
    del t.items[0], t.extra
    for t.cursor in range(4):
        if t.cursor == 1:
            continue
        counter += t.cursor
    def add(n):
        nonlocal total
        total += n
        return (total := total * 2)
    add(1), add(2)
    with managed() as table["m"], contextlib.suppress(KeyError):
        table["missing"]
    first, *rest = t.items
    while (n := len(rest)) and not rest[0] < 0 <= n:
        rest.pop()
    match t.items:
        case [7, last] if table:
            log_value(last)
    squares = {k: [x * x for x in v if x] for k, v in table.items() if isinstance(v, list)}
    twice, thrice = (lambda x: x * 2), (lambda x: x * 3)
    typed: int = functools.reduce(lambda a, b: a + b, [*t.items, *rest], 0)
    return (t.name(), t.first, hasattr(t, "extra"), {**table}, total, counter, first, squares, typed,
            twice(thrice(1)), [] or None, table and 1, f"{t.items!r:>9}", 7 not in t.items, repr(log),
            exercise.__doc__)
"""


@pytest.mark.parametrize("signals", [False, True])
def test_instrumentation_preserves_semantics(load_module, signals):
    module = load_module(SYNTAX)
    expected, original, results = module.exercise(), module.exercise.__code__, []
    with Program([module], signals=signals):
        assert module.exercise.__code__ is not original
        assert module.exercise() == expected
        assert search(lambda: results.append(module.exercise()), Bounds(0)).complete
    assert results == [expected]
    assert module.exercise.__code__ is original


RACE = """
import collections, heapq, itertools

class Shared:
    def __init__(self):
        self.n, self.started, self.list, self.count = 0, False, [], itertools.count()
        self.deque, self.dict, self.set = collections.deque(), collections.OrderedDict(), set()
        self.push, self.size = self.deque.append, self.deque.__len__

def writer(s):
    if s.started:
        {write}

def reader(s):
    s.started = True
    return {read}
"""


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("s.n = 1", "s.n"),
        ("vars(s).setdefault('late', 1)", "hasattr(s, 'late')"),
        ("s.late = 1", "s.__dict__.get('late')"),
        ("s.push(1)", "s.size()"),
        ("s.deque.append(1)", "1 if s.deque else 0"),
        ("s.deque.append(1)", "not s.deque"),
        ("s.dict[1] = 1", "1 in s.dict"),
        ("s.dict[1] = 1", "list(s.dict.values())"),
        ("s.dict[1] = 1", "len(dict(s.dict))"),
        ("s.dict[1] = 1", "[key for key in s.dict]"),
        ("s.set.add(1)", "len(s.set)"),
        ("heapq.heappush(s.list, 1)", "s.list[:1]"),
        ("s.list += [1]", "s.list == []"),
        ("list.append(s.list, 1)", "[*s.list]"),
        ("s.list.append(1)", "f'{s.list}'"),
        ("next(s.count)", "next(s.count)"),
        ("s.list.extend(itertools.islice(iter(s.count.__next__, 9), 1))", "next(s.count)"),
    ],
)
def test_each_kind_of_access_can_be_preempted(load_module, write, read):
    """The read sees the write only if its thread is stopped just before it."""
    module, seen = load_module(RACE.format(write=write, read=read)), set()

    def scenario():
        shared = module.Shared()
        join(
            spawn("w", lambda: module.writer(shared)),
            spawn("r", lambda: seen.add(repr(module.reader(shared)))),
        )

    with Program([module]):
        search(scenario, Bounds(0))
        assert len(seen) == 1
        search(scenario, Bounds(1))
        assert len(seen) == 2


def test_source_override_replaces_file(load_module):
    module = load_module("def answer():\n    return 1\n")
    with Program([module], sources={module.__name__: "def answer():\n\n    return 2\n"}):
        assert module.answer() == 2
    assert module.answer() == 1


def test_ineffective_source_override_is_rejected(load_module):
    module = load_module("LIMIT = 1\ndef answer():\n    return LIMIT\n")
    with pytest.raises(ValueError, match="only in function bodies"):
        Program(
            [module], sources={module.__name__: "LIMIT = 2\ndef answer():\n    return LIMIT\n"}
        ).__enter__()
    with pytest.raises(ValueError, match="'elsewhere'"):
        Program([module], sources={"elsewhere": ""})


def test_patches_are_reverted_after_error():
    def state():
        return (
            threading.Lock,
            time.sleep,
            dict(vars(threading.Thread)),
            dict(vars(Future)),
            set(_registry.cores),
        )

    before, code, pools = state(), ThreadPoolExecutor.submit.__code__, []
    with pytest.raises(ZeroDivisionError), instrument():
        search(lambda: pools.append(ThreadPoolExecutor(1)), Bounds(0))
        with pytest.raises(ScenarioError, match="cannot nest"):
            instrument().__enter__()
        raise ZeroDivisionError
    assert state()[:4] == before[:4] and state()[4] <= before[4]
    assert ThreadPoolExecutor.submit.__code__ is code


def test_real_pool_works_while_instrumented():
    with instrument(), ThreadPoolExecutor(2) as pool:
        assert pool.submit(threading.get_ident).result() != threading.get_ident()


# Each is outside what the checker covers, and says why.
EXEMPT = {
    "verified_pool.task._stdlib_adapter: uses an instance dictionary other than by a constant key": (
        "`update`, which counts as a write of each key of its argument"
    ),
    "verified_pool.executor._view: uses functools.cache": "caches the result of a lazy import",
    "verified_pool.executor._thread_pool_executor: uses Await": "only delegates to the asyncio feature",
    "verified_pool.queues._item_storage: calls attrgetter": "reads a field under the storage's lock",
    "verified_pool.queues._binding: uses weakref.WeakValueDictionary": "refuses a shared queue",
    "verified_pool.features._asyncio": "runs on an event loop, which the scheduler does not model",
    "verified_pool.features._loop_callbacks": "calls an event loop, which the scheduler does not model",
    "verified_pool.exporters._opentelemetry": "only reads stats, for third-party libraries",
    "verified_pool.exporters._prometheus": "only reads stats, for third-party libraries",
    "verified_pool.features._sizing": "only reads stats and the operating system's clocks",
    "verified_pool.features._graceful_shutdown: uses Await": "the awaitable form of a method that is checked",
}


def test_every_shared_access_of_pool_is_instrumented():
    assert [str(finding) for finding in audit_pool(EXEMPT)] == []


@pytest.mark.parametrize(
    ("seeded_source", "problem"),
    [
        ("import time", "uses time"),
        ("from threading import Event", "uses threading.Event"),
        ("import weakref\nseen = weakref.WeakSet()", "uses weakref.WeakSet"),
        ("def f(x, name): setattr(x, name, 1)", "assigns an attribute whose name is computed"),
        ("def f(x): vars(x).update(a=1)", "uses an instance dictionary other than by a constant key"),
        ("def f(x): g(x.__dict__)", "uses an instance dictionary other than by a constant key"),
        ("def f():\n global g\n del g", "DELETE_GLOBAL g has no site"),
        ("def f(x):\n class C(x._task_state): pass", "LOAD_ATTR _task_state has no site"),
        ("def f(x):\n class C:\n  y = x[0]", "a subscript has no site"),
        ("def f(x):\n match x:\n  case [_]: pass", "uses MatchSequence"),
        ("class C:\n def __del__(self): pass", "defines __del__"),
    ],
)
def test_the_audit_finds_a_seeded_access(seeded_source, problem):
    others = list_pool_files().keys()
    assert problem in [
        finding.problem for finding in audit_pool(others, {"verified_pool._seeded": seeded_source})
    ]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("other.value = self.middle = 0", ["first", "middle", "last"]),
        ("registry.append(self)", ["first"]),
        ("self.middle = self.method", ["first"]),
        ("super().__init__()", ["first"]),
        ("start(lambda: self)", ["first"]),
    ],
)
def test_store_in_constructor_is_private_until_self_escapes(statement, expected):
    source = f"def __init__(self):\n    self.first = 0\n    {statement}\n    self.last = 0"
    assert [node.attr for node in find_private_stores(ast.parse(source).body[0])] == expected
