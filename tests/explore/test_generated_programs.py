"""On generated programs, `explore` reaches exactly the outcomes of a search with no cache and no reduction.

The reference program also has an explicit scheduling point before each statement, so the comparison detects
an access that has none.
"""

import importlib.util
import os
import random
import sys

import pytest
from explore.helpers import collect_outcomes
from verified_pool.model.engine.runtime.state_hash import StateHasher
from verified_pool.model.engine.strategies import dfs

PRELUDE = """
import collections, copy, dataclasses, functools, heapq, io, itertools, json, operator
import threading, time, weakref
from verified_pool.model.engine import yield_point

total = 0

@dataclasses.dataclass
class Point:
    x: int = 0

class Base:
    level = 0

class Shared(Base):
    def __init__(self):
        self.x, self.point, self.lock = 0, Point(), threading.Lock()
        self.rows, self.table = [[0, 0]], collections.defaultdict(lambda: [0])
        self.stream, self.data = io.StringIO(), bytearray(1)
        self.iterator, self.generator = iter(range(9)), (n for n in range(9))
        self.get_token = functools.cache(lambda: [threading.get_ident() % 4])

    @property
    def doubled(self):
        return self.x * 2

def match_pattern(s):
    match s:
        case Shared(x=1) if s.level: return 1
        case Shared(x=2) | Shared(point=Point(x=1)): return 2
        case Shared(rows=[[1, _]]): return 3

def try_call(function, *args):
    try:
        return function(*args)
    except (ValueError, RuntimeError, IndexError) as error:
        return type(error).__name__

def run_body(s, body, results):
    results.append(try_call(body, s, results))

def scenario():
    s, results = Shared(), [[], []]
    pairs = zip([thread_1, thread_2], results)
    threads = [threading.Thread(target=run_body, args=(s, *pair)) for pair in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return repr((results, s.x, s.point, s.rows, dict(s.table), s.stream.getvalue(), s.data, total, s.level))
"""
# Statements that access the same state. ME is the thread's number, and an expression's value is recorded.
WRITES_AND_READS = [
    (
        ["s.x = ME", "s.x += 1", "object.__setattr__(s, 'x', ME)", "vars(s).update(x=ME)",
         "s.__dict__['x'] = 2", "setattr(weakref.proxy(s), 'x', ME)",
         "operator.methodcaller('__setattr__', 'x', 1)(s)",
         "list(map(setattr, [s], ['x'], [ME]))", "with s.lock: s.x += ME"],
        ["s.x", "s.doubled", "operator.attrgetter('x')(s)", "'{0.x}'.format(s)", "match_pattern(s)",
         "copy.copy(s).x", "dict(vars(s))['x']", "max([s], key=operator.attrgetter('x')).x"],
    ),
    (
        ["s.point.x = ME", "s.point.x += 1", "s.point.__init__(ME)", "s.point = Point(ME)"],
        ["s.point == Point(1)", "repr(s.point)", "dataclasses.astuple(s.point)", "Point(1) in [s.point]",
         "match_pattern(s)", "f'{s.point}'"],
    ),
    (
        ["s.rows[0][0] = ME", "s.rows[0].reverse()", "s.rows.append([ME, 0])", "s.rows[0][:] = [1, ME]",
         "heapq.heappush(s.rows, [-ME, 0])", "s.rows.sort(key=lambda row: -row[0])"],
        ["s.rows == [[1, 0]]", "str(s.rows)", "json.dumps(s.rows)", "[a for a, _ in s.rows]", "len(s.rows)",
         "sum(itertools.chain(*s.rows))", "match_pattern(s)", "'%s' % (s.rows,)", "[*map(sum, s.rows)]",
         "[*zip(*s.rows)]", "list(map(sum, s.rows))",
         "[1, 0] in s.rows", "sum(s.rows, [])", "try_call(dict, s.rows)"],
    ),
    (
        ["s.table[0][0] += 1", "s.table.setdefault(0, [ME])", "s.table.pop(0, None)", "s.table[ME] = [0]"],
        ["0 in s.table", "repr(sorted(s.table.items()))", "try_call(lambda: [key for key in s.table])",
         "repr({**s.table})", "s.get_token()"],
    ),
    (
        ["total += ME", "globals()['total'] = ME", "Base.level = ME", "Shared.level = 3", "s.level += 1"],
        ["total", "globals().get('total')", "s.level", "super(Shared, s).level", "getattr(type(s), 'level')"],
    ),
    (
        ["s.stream.write('ME')", "print(ME, file=s.stream)", "memoryview(s.data)[0] = ME", "s.data[0] += 1",
         "io.BytesIO(b'ME').readinto(s.data)", "json.dump(ME, s.stream)"],
        ["s.stream.tell()", "s.stream.getvalue()", "s.data[0]", "s.data.hex()", "bytes(s.data)"],
    ),
    (
        ["next(s.iterator)", "try_call(next, s.generator)", "s.get_token()", "time.monotonic()"],
        ["[n for n in itertools.islice(s.iterator, 2)]", "[*zip('a', s.iterator)]", "s.get_token()",
         "try_call(next, s.generator)", "time.monotonic()", "s.get_token.cache_info().currsize"],
    ),
]  # fmt: skip


def generate_source(seed, pause):
    rng = random.Random(seed)
    writes, reads = WRITES_AND_READS[seed % len(WRITES_AND_READS)]
    source = PRELUDE
    for number, write_weight in [(1, 3), (2, 1)]:
        source += f"\ndef thread_{number}(s, results):\n    global total\n"
        for _ in range(2):
            is_write = rng.randrange(write_weight + 1) > 0
            statement = rng.choice(writes) if is_write else f"results.append({rng.choice(reads)})"
            source += f"    {pause}\n    {statement.replace('ME', str(number))}\n"
    return source


def collect_program_outcomes(directory, name, source, preemptions):
    (directory / f"{name}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(name, directory / f"{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return collect_outcomes(module.scenario, preemptions=preemptions)
    finally:
        del sys.modules[name]


def compare_searches(directory, seed):
    preemptions = 1 + (seed % 4 == 0)
    actual = collect_program_outcomes(
        directory, f"reduced_{seed}", generate_source(seed, "pass"), preemptions
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dfs, "commute", lambda conflicts, accesses: False)
        patch.setattr(dfs, "_MAX_CACHED_EDGES", 0)
        source = generate_source(seed, "yield_point('statement', reads=False)")
        return actual, collect_program_outcomes(directory, f"reference_{seed}", source, preemptions)


@pytest.mark.parametrize("seed", range(int(os.environ.get("REDUCTION_SEEDS", 14))))
def test_reduced_search_matches_unreduced_search(tmp_path, seed):
    actual, expected = compare_searches(tmp_path, seed)
    assert actual == expected, generate_source(seed, "pass")[len(PRELUDE) :]


def test_comparison_detects_missing_global_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(StateHasher, "add_global_read", lambda self: None)
    assert any(actual != expected for actual, expected in (compare_searches(tmp_path, s) for s in (15, 22)))
