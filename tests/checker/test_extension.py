"""A user's spec file and subclass: state fields, operations, scenarios, and results that would be vacuous."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios

PAGE = (Path(__file__).parents[2] / "docs" / "subclasses.md").read_text("utf-8")
PAUSABLE_POOL, SCENARIO_SPEC = re.findall(r"```python\n(.*?)```", PAGE, re.S)[:2]
PAUSABLE_OPTIONS = ("--pool", "pausable:PausablePool", "--spec", "pausable.py")
HEADER = "from hypothesis import strategies as st\nfrom verified_pool.specs import *\n"


@pytest.fixture
def check(command):
    """Write each keyword argument to NAME.py, and run `check` on one process."""

    def run_check(*arguments, **modules):
        for name, source in modules.items():
            Path(f"{name}.py").write_text(source)
        return command("check", "--jobs", "1", *arguments)

    return run_check


def normalize_output(output):
    """Remove what any edit to the pool changes: numbers, padding, paths and the token."""
    return re.sub(r"[ \d,]+", " ", re.sub(r"\S+\.py:\d+|vp1-\S+", "", output))


@pytest.mark.parametrize(("index", "notify", "expected_status"), [(0, "notify_all()", 0), (1, "notify()", 1)])
def test_pausable_pool_output_matches_manual(check, index, notify, expected_status):
    source = PAUSABLE_POOL.replace("notify_all()", notify)
    status, output = check(*PAUSABLE_OPTIONS, "--only", "burst/*", pausable=source)
    documented = re.findall(r"```console\n\$ .*?\n(.*?)```", PAGE, re.S)[index]
    assert status == expected_status, output
    assert normalize_output(documented) == normalize_output(output), output


def test_lost_notification_is_found_by_default_and_replays(check, command):
    status, output = check(*PAUSABLE_OPTIONS, pausable=PAUSABLE_POOL.replace("notify_all()", "notify()"))
    assert status == 1 and "VIOLATED accepted_task_ends" in output
    status, replayed = command("replay", *PAUSABLE_OPTIONS, re.search(r"vp1-\S+", output)[0])
    assert status == 1 and "self.pause_count -= 1" in replayed


def test_operation_is_raced_against_builtin_calls_and_itself(check):
    source = PAUSABLE_POOL.replace(
        "with self.resumed:\n            self.pause_count += 1", "self.pause_count += 1"
    )
    assert check(*PAUSABLE_OPTIONS, "--only", "*/shutdown-now+pause*", pausable=source)[0] == 0
    status, output = check(*PAUSABLE_OPTIONS, "--only", "busy/pause*")
    assert status == 1 and "VIOLATED pauses_balance" in output and "pause_count -1" in output


def test_property_of_state_field_is_not_evaluated_on_model(check):
    source = PAUSABLE_POOL.replace("s.pause_count >= 0 and ", "")
    status, output = check(*PAUSABLE_OPTIONS, "--only", "model/no-core", pausable=source)
    assert status == 3 and "never evaluated: pauses_balance; never constructed: PausablePool" in output


def test_operation_receives_arguments_and_its_exception_is_violation(check):
    spec = HEADER + "@operation(sizes=st.lists(st.integers(7, 9), min_size=1))\n"
    spec += "def resize_to(pool, sizes):\n    pool.resize(max_workers=sizes.pop())\n"
    spec += "    assert pool.max_workers < 7\n"
    status, output = check("--spec", "mine.py", "--only", "burst/*", mine=spec)
    assert status == 1 and "VIOLATED no_unexpected_error" in output and "resize_to(sizes=[7])" in output


def test_spec_adds_scenarios(check):
    status, output = check("--spec", "mine.py", "--only", "mine/*", mine=SCENARIO_SPEC)
    assert status == 0 and re.search(r"ok +mine/cancel-against-stop .* callers 2, tasks 2", output)


@pytest.mark.parametrize(("body", "expected_status"), [("pool_class(1).shutdown()", 0), ("None", 3)])
def test_script_counts_only_if_it_constructs_pool_class(check, body, expected_status):
    spec = "from verified_pool import ThreadPoolExecutor\nfrom verified_pool.model.scenarios import Script\n"
    spec += (
        f"class Pool(ThreadPoolExecutor): pass\nSCENARIOS = [Script('mine', lambda pool_class: {body}, 'p')]"
    )
    assert (
        check("--spec", "mine.py", "--pool", "mine:Pool", "--only", "mine", mine=spec)[0] == expected_status
    )


def test_spec_adds_trace_property(check):
    spec = HEADER + "@trace_property('stop')\ndef nothing_starts(trace):\n"
    spec += "    return not trace.filter_events(EventType.START)"
    status, output = check("--spec", "mine.py", "--only", "stop/timings", mine=spec)
    assert status == 1 and "VIOLATED nothing_starts" in output and "at 0 s, START 0" in output
    status, output = check("--spec", "mine.py", "--only", "timers/core-0")
    assert status == 3 and "never evaluated: nothing_starts" in output


def test_spec_imports_sibling_module(check):
    Path("specs").mkdir()
    Path("specs/queue_limits.py").write_text("MAX_QUEUED = 0")
    spec = (
        HEADER
        + "from queue_limits import MAX_QUEUED\n@invariant\ndef p(s): return len(s.queue) <= MAX_QUEUED"
    )
    assert check("--spec", "specs/mine.py", "--only", "model/no-core", **{"specs/mine": spec})[0] == 1


COUNTER = "class Counter:\n    value = 0\n    def add(self, amount):\n        self.value += amount\n"
COUNTING_POOL = """
from verified_pool import ThreadPoolExecutor
{module_import}
class Pool(ThreadPoolExecutor):
    def __init__(self, *args, **kwargs):
        {function_import}
        self.in_flight = facade.create_counter()
        super().__init__(*args, **kwargs)
    def before_execute(self, thread, task):
        self.in_flight.add(1)
    def after_execute(self, task, error):
        self.in_flight.add(-1)
    def terminated(self):
        assert self.in_flight.value == 0
"""


@pytest.mark.parametrize("imports", [("import facade", ""), ("", "import facade")], ids=["eager", "lazy"])
def test_lost_update_in_indirectly_imported_module_is_found(check, imports):
    status, output = check(
        *("--pool", "pools:Pool", "--only", "end/last-workers"),
        counters=COUNTER,
        facade="import counters\ndef create_counter(): return counters.Counter()",
        pools=COUNTING_POOL.format(module_import=imports[0], function_import=imports[1]),
    )
    assert status == 1 and "counters.py:4" in output, output


@pytest.mark.parametrize(
    ("base", "scenario", "expected_status"),
    [
        ("ThreadPoolExecutor", "admit/in-order", 2),
        ("ThreadPoolExecutor", "imap/fair", 2),
        ("ThreadPoolExecutor", "timers/core-0", 3),
        ("ScheduledThreadPoolExecutor", "timers/core-0", 2),
        ("ScheduledThreadPoolExecutor", "admit/in-order", 3),
    ],
)
def test_class_that_cannot_be_constructed_never_holds(check, base, scenario, expected_status):
    source = (
        f"from verified_pool import *\nclass Pool({base}):\n    def __init__(*_, **__): raise KeyError(7)"
    )
    status, output = check("--pool", "pools:Pool", "--only", scenario, pools=source)
    assert (
        status == expected_status and ("KeyError(7)" if status == 2 else "never constructed: Pool") in output
    )


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("@invariant\ndef p(s): return (n == 0 for n in s.runs)", r"not a generator; wrap it in all\("),
        ("@invariant\ndef p(s): assert s.worker_count >= 0", r"not None; write `return condition`"),
        ("@invariant\ndef p(s): return s.max_workers", r"not 1; write a comparison"),
        ("@invariant\nasync def p(s): return True", r"mine.py:\d: .*write it with a plain def"),
        ("@eventually\ndef p(s): yield True", r"with no yield"),
        (
            "@invariant\ndef p(s): return False\n@invariant\ndef p(s): return True",
            r"5: the name 'p' is taken",
        ),
        ("@trace_property\ndef p(trace): return True", r"write @trace_property\(\)"),
        ("@state_field\ndef queue(pool): return 1", r"already has an attribute 'queue'"),
        ("@state_field\ndef size(): return 1", r"size must take \(pool\)"),
        ("@state_field\ndef size(pool): return []", r"size must return a hashable value, not \[\]"),
        ("@state_field\ndef size(pool): return pool.size", r"mine.py:4: the state field size raised Attr"),
        ("@state_field\ndef size(pool): return 1\n@invariant\ndef p(s): return s.sise", r"'sise'.*, size$"),
        ("@operation\ndef call(pool, size): pass", r"one parameter for each strategy.*'size'"),
        ("@operation(size=3)\ndef call(pool, size): pass", r"must be a Hypothesis strategy, not 3"),
        ("@operation(size=st.nothing())\ndef call(pool, size): pass", r"no arguments can be drawn for call"),
        ("@operation\ndef submit(pool): pass", r"two scenarios are called 'busy/submit\+submit'"),
        ("SCENARIOS = [3]", r"must be a Race, a ModelRace or a Script, not 3"),
        ("SCENARIOS = 3", r"SCENARIOS must be a list, not 3"),
    ],
)
def test_invalid_definition_is_usage_error(check, source, expected_message):
    status, output = check("--spec", "mine.py", "--only", "admit/in-order", mine=HEADER + source)
    assert status == 2 and re.search(expected_message, output), output


def test_operation_that_submits_is_usage_error(check):
    spec = HEADER + "@operation\ndef submit_extra(pool): pool.submit(int)"
    status, output = check("--spec", "mine.py", "--only", "busy/finish+submit_extra", mine=spec)
    assert status == 2 and "task of its own" in output, output


WORKLOAD_SCENARIOS = [
    "timers/rearm-cancel",
    "imap/close-many",
    "asyncio/admission-order",
    "stop/async-drained",
]


@pytest.mark.parametrize("scenario", WORKLOAD_SCENARIOS)
@pytest.mark.parametrize(
    "definition",
    [
        "@invariant\ndef p(s): return Status.RUNNING not in s.status",
        "@invariant\ndef p(before, after): return after.worker_count >= before.worker_count",
        "@invariant\ndef p(s): return not s.at_rest",
        "@eventually\ndef p(s): return Status.DONE not in s.status",
    ],
    ids=["state", "transition", "quiescent", "terminal"],
)
def test_user_property_is_evaluated_in_workload(check, command, scenario, definition):
    status, output = check("--spec", "mine.py", "--only", scenario, mine=HEADER + definition)
    assert status == 1 and "VIOLATED p" in output, output
    assert command("replay", "--spec", "mine.py", re.search(r"vp1-\S+", output)[0])[0] == 1


@pytest.mark.parametrize("scenario", [*WORKLOAD_SCENARIOS, "timers/core-0", "imap/fair"])
def test_builtin_invariants_hold_of_inferred_workload_state(scenario):
    names = """state_only_advances terminated_means_empty no_lost_task ends_once rejected_task_never_runs
    worker_count_bound work_has_worker work_conserving queue_keeps_capacity accepted_task_ends terminates"""
    builtin = {p.name: p for p in CheckTarget().properties}
    copies = [
        replace(builtin[name], predicate=lambda *s, p=builtin[name]: p.predicate(*s))
        for name in names.split()
    ]
    result = load_scenarios()[scenario].search(CheckTarget(properties=copies), deeper=-1)
    assert result.counterexample is None, result.counterexample.format()
    assert result.coverage.evaluated == set(names.split())
