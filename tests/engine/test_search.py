"""The scheduler's choices, results and reports, on the real pool where possible."""

import sys
import threading
import time

import greenlet
import pytest
from verified_pool import RejectedExecutionError, ThreadPoolExecutor
from verified_pool.model import engine
from verified_pool.model.engine import (
    Bounds,
    Deadlock,
    Livelock,
    Monitor,
    Nondeterministic,
    Program,
    Search,
    Token,
    TokenError,
    format_trace,
    replay,
    search,
    spawn,
)
from verified_pool.model.pool_adapter.instrumentation import instrument


@pytest.fixture
def program():
    with instrument(signals=True) as program:
        yield program


def collect_outcomes(scenario, bounds):
    seen = set()
    result = search(lambda: seen.add(scenario()), bounds)
    assert result.complete and result.counterexample is None
    return seen


def test_task_completion_races_with_submit_return(program):
    def scenario():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(int).done()

    assert collect_outcomes(scenario, Bounds(0)) == {False}
    assert collect_outcomes(scenario, Bounds(1)) == {False, True}


def test_early_timeout_requires_budget(program):
    def scenario():
        lock = threading.Lock()
        lock.acquire()
        spawn("releaser", lock.release)
        start_time = time.monotonic()
        return lock.acquire(timeout=3600), time.monotonic() - start_time

    assert collect_outcomes(scenario, Bounds(1)) == {(True, 0)}
    assert collect_outcomes(scenario, Bounds(0, timeouts=1)) == {(True, 0), (False, 3600)}


def test_quiescence_precedes_clock_advance(program):
    def scenario():
        pool = ThreadPoolExecutor(1, core_workers=0, keep_alive=60)
        pool.submit(int)
        engine.wait_for_quiescence()
        before = pool.stats().pool_size
        engine.sleep(61)
        return before, pool.stats().pool_size

    assert collect_outcomes(scenario, Bounds(1)) == {(1, 0)}


def test_thread_start_failure_is_injected(program):
    def scenario():
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(int).result()
            except RejectedExecutionError as error:
                return error.reason.value

    assert "no thread" in collect_outcomes(scenario, Bounds(0, start_failures=2))
    assert collect_outcomes(scenario, Bounds(0)) == {0}


STEPS = """
def steps(log):
    log.append(1)
    for _ in (1, 2):
        log += "l"
    log.append(2)
"""


def test_interrupt_delivery_points(load_module):
    module = load_module(STEPS)

    def scenario():
        log = []
        try:
            with engine.interruptible():
                module.steps(log)
        except KeyboardInterrupt:
            log.append("!")
        return "".join(map(str, log))

    with Program([module], signals=True):
        assert collect_outcomes(scenario, Bounds(0, interrupts=1)) == {
            "!",
            "1!",
            "1l!",
            "1ll!",
            "1ll2!",
            "1ll2",
        }


def test_signal_handler_runs_during_blocked_acquire(program):
    def scenario():
        lock = threading.Lock()
        lock.acquire()
        with engine.interruptible(lambda: lock.locked() and lock.release()):
            return lock.acquire(timeout=1)

    assert collect_outcomes(scenario, Bounds(0, signals=1)) == {True, False}


def test_yield_points_choices_waits_and_atomic_blocks(program):
    def scenario():
        log = []

        def write(character):
            with engine.atomic() if character == "b" else engine.interruptible():
                for _ in range(2):
                    engine.yield_point("log")
                    log.append(character)

        spawn("a", lambda: write("a"))
        spawn("b", lambda: write("b"))
        engine.wait_until(lambda: len(log) == 4)
        return "".join(log) + str(engine.choose(2))

    assert collect_outcomes(scenario, Bounds(2)) == {
        log + n for log in ("aabb", "abba", "bbaa") for n in "01"
    }


def test_symmetry_reduction(program):
    def scenario():
        log = []

        def write():
            engine.yield_point("log")
            log.append(engine.get_current_thread().name)

        first = spawn("a", write)
        engine.join(first, spawn("b", write, symmetric_to=first))
        return "".join(log)

    assert collect_outcomes(scenario, Bounds(0)) == {"ab"}


def test_deadlock_names_holder_and_waiter(program):
    def scenario():
        lock = threading.Lock()
        engine.join(spawn("holder", lock.acquire))
        lock.acquire()

    error = search(scenario, Bounds(0)).counterexample.error
    assert isinstance(error, Deadlock)
    assert "main waits at" in str(error) and "a lock that holder acquired" in str(error)


SPIN = """
class Flag:
    is_set = False

def spin(flag):
    while not flag.is_set:
        pass

def set_flag(flag):
    flag.is_set = True
"""


@pytest.mark.parametrize("is_flag_set", [True, False])
def test_only_endless_spin_is_livelock(load_module, is_flag_set):
    module = load_module(SPIN)

    def scenario():
        flag = module.Flag()
        spawn("other", lambda: is_flag_set and module.set_flag(flag))
        module.spin(flag)

    with Program([module]):
        result = search(scenario, Bounds(2, ticks=1000))
    assert result.complete if is_flag_set else isinstance(result.counterexample.error, Livelock)


def run_two_tasks():
    with ThreadPoolExecutor(2) as pool:
        pool.submit(int)
        pool.submit(int)


def test_incomplete_search_reports_reason(program):
    result = search(run_two_tasks, Bounds(2), runs=5)
    assert (result.complete, result.runs, result.incomplete_reason) == (
        False,
        5,
        "the run limit was reached",
    )
    assert "time limit" in search(run_two_tasks, Bounds(2), seconds=0).incomplete_reason


def test_sampling_is_determined_by_seed(program):
    first, again, other = (
        Search(run_two_tasks, Bounds(), seed=seed).sample(10, 5).steps for seed in (1, 1, 2)
    )
    assert first == again != other


def test_nondeterministic_scenario_is_error(program):
    sizes = iter([2, *[1] * 1000])

    def scenario():
        with ThreadPoolExecutor(next(sizes)) as pool:
            pool.submit(int)
            pool.submit(int)

    with pytest.raises(Nondeterministic, match=r"\.py:\d+"):
        search(scenario, Bounds(1))


class NeverCompletes(Monitor):
    initial = 0
    pool = None

    def scenario(self):
        self.pool = None
        self.pool = ThreadPoolExecutor(1)
        self.pool.submit(int)

    def on_write(self, state, thread):
        assert engine.get_current_thread() is None
        return self.pool.stats().completed if self.pool else 0

    def on_end(self, state, threads):
        assert not state, [thread.name for thread in threads if not thread.finished]


def test_counterexample_replays_from_token(program):
    monitor = NeverCompletes()
    found = search(monitor.scenario, Bounds(0), monitor).counterexample
    token = Token.decode(Token({"scenario": "one"}, found.choices, program.compute_fingerprint()).encode())
    token.check(program.compute_fingerprint())
    again = replay(monitor.scenario, token.choices, Bounds(0), monitor)
    assert token.payload == {"scenario": "one"} and "['worker-1']" in str(again.error)
    assert [step[:6] for step in again.trace] == [step[:6] for step in found.trace]
    assert "worker-1" in format_trace(again.trace)


def test_corrupt_and_outdated_tokens_are_rejected():
    text = Token(
        {"a": 1}, [engine.RecordedChoice(3, engine.SchedulingChoice(engine.ChoiceKind.RUN, 1, True))], "abc"
    ).encode()
    corrupted = [
        text[:index] + ("A" if text[index] != "A" else "B") + text[index + 1 :]
        for index in range(8, len(text) - 1, 5)
    ]
    for damaged in ["", "vp1-", text[:-3], text + "AAAA", text + "é", *corrupted]:
        with pytest.raises(TokenError):
            Token.decode(damaged)
    with pytest.raises(TokenError, match="outdated"):
        Token.decode(text).check("other")


@pytest.mark.parametrize("options", [{"preemptions": -1}, {"timeouts": 1.5}, {"signals": True}, {"ticks": 5}])
def test_invalid_bounds_error_names_value(options):
    [(name, value)] = options.items()
    with pytest.raises((TypeError, ValueError), match=f"{name} must be .*, not {value}"):
        Bounds(**options)


def test_closed_run_releases_main_greenlet():
    """When its thread ends, greenlet may free it despite such a reference, which crashes the collector."""
    before = sys.getrefcount(greenlet.getcurrent())
    with instrument():
        retained_search = Search(run_two_tasks, Bounds(0))
        assert retained_search.exhaust().complete
    after = sys.getrefcount(greenlet.getcurrent())
    assert after == before
