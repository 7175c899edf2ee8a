"""The text of results, and the replay of failures."""

import itertools
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from explore.corpus import run_on_threads
from explore.helpers import Counter, find_failure, run_lost_update
from verified_pool.model import (
    IncompleteExploration,
    TokenError,
    explore,
)
from verified_pool.model.engine.strategies import driver
from verified_pool.model.explorer import runner


def test_report_shows_conflicting_accesses():
    error = find_failure(run_lost_update)
    steps = re.findall(r"\d\. (\S+) +\S*helpers.py:\d+ +(\w+ \S+ = \d)", str(error))
    assert steps == [
        ("worker-1", "read self.value = 0"),
        ("worker-2", "read self.value = 0"),
        ("worker-2", "write self.value = 1"),
        ("worker-1", "write self.value = 1"),
        ("main", "read counter.value = 1"),
    ]
    assert "assert 1 == 2" in str(error) and "1 preemption and" in str(error)
    assert isinstance(error, AssertionError) and type(error.__cause__) is AssertionError


def test_report_escapes_control_characters():
    def scenario():
        def fail():
            raise ValueError("\x1b[2Jgone")

        threading.Thread(target=fail, name="evil\n\x1b").start()

    text = str(find_failure(scenario))
    assert "\x1b" not in text and "evil\\n\\x1b" in text and "\\x1b[2Jgone" in text


def test_sampling_is_determined_by_seed():
    first, again = (find_failure(run_lost_update, preemptions=0, samples=2000, seed=3) for _ in range(2))
    assert "found by sampling with seed 3" in str(first) and first.token == again.token
    assert str(explore(run_lost_update, preemptions=0, samples=0)).startswith(
        "exhaustive: every schedule with up to 0"
    )


def test_timed_out_search_is_not_exhaustive():
    with pytest.warns(IncompleteExploration, match="not exhaustive, because the time limit"):
        assert not explore(run_lost_update, seconds=1e-9).exhaustive


def test_replay_uses_calling_thread_and_tracer():
    token, lines = find_failure(run_lost_update).token, []

    def tracer(frame, event, argument):
        if frame.f_code.co_name == "increment" and event == "line":
            lines.append(frame.f_locals["self"].value)
        return tracer

    previous = sys.gettrace(), threading.gettrace()
    threading.settrace(None)
    sys.settrace(tracer)
    try:
        error = find_failure(run_lost_update, replay=token)
    finally:
        sys.settrace(previous[0])
        threading.settrace(previous[1])
    assert "was replayed" in str(error) and lines == [0, 0]


def test_mismatched_or_corrupt_token_is_rejected():
    token = find_failure(run_lost_update).token
    with pytest.raises(TokenError, match="outdated"):
        explore(lambda: run_on_threads([Counter().increment] * 2), replay=token)
    with pytest.raises(TokenError, match="damaged"):
        explore(run_lost_update, replay=token[:-5])


DEBUGGED = """\
from verified_pool import ThreadPoolExecutor
from verified_pool.model import FailingSchedule, explore
import sys

class Counter:
    value = 0

    def increment(self):
        seen = self.value
        self.value = seen + 1

def scenario():
    counter = Counter()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(counter.increment)
    assert counter.value == 2

try:
    explore(scenario, replay=sys.argv[1] if sys.argv[1:] else None)
except FailingSchedule as failure:
    print(failure)
"""


@pytest.mark.parametrize("stop_method", ["break", "breakpoint()"])
def test_pdb_stops_in_each_task_during_replay(tmp_path, stop_method):
    def run(text, *arguments, stdin_text=""):
        (tmp_path / "debugged.py").write_text(text)
        command = [sys.executable, *arguments]
        environment = {**os.environ, "HOME": str(tmp_path), "PYTHONBREAKPOINT": ""}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(command, input=stdin_text, **options).stdout

    token = re.search(r"vp1-[\w-]+", run(DEBUGGED, "debugged.py")).group()
    stop_commands = "p 'stopped', seen, self.value\nwhere\ncontinue\n" * 2
    if stop_method == "break":
        stdin_text = f"break 10\ncontinue\n{stop_commands}quit\n"
        output = run(DEBUGGED, "-m", "pdb", "debugged.py", token, stdin_text=stdin_text)
    else:
        text = DEBUGGED.replace(
            "        self.value = seen", "        breakpoint()\n        self.value = seen"
        )
        output = run(text, "debugged.py", token, stdin_text=stop_commands)
    assert re.findall(r"\('stopped', (\d), \d", output) == ["0", "0"], output
    assert "1 preemption and was replayed" in output, output


def test_report_in_manual_is_current(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "explore.md").read_text("utf-8")
    source, report = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", manual, re.S).groups()
    (tmp_path / "counter.py").write_text(source)
    output = subprocess.check_output([sys.executable, "counter.py"], cwd=tmp_path, text=True)
    assert re.sub(r"vp1-[\w-]+", "vp1-...", output) == report


def test_sampled_failure_is_minimized():
    def scenario():
        counter, others = Counter(), [Counter(), Counter()]
        run_on_threads([lambda c=c: [c.increment(), counter.increment(), c.increment()] for c in others])
        assert counter.value == 2

    for seed in range(5):
        assert "has 1 preemption and" in str(find_failure(scenario, preemptions=0, samples=500, seed=seed))


def test_sampling_uses_remaining_time(monkeypatch):
    """The clock is simulated: each reading by the search takes a hundredth of the time limit."""
    readings = itertools.count()
    for module in (runner, driver):
        monkeypatch.setattr(module, "monotonic", lambda: next(readings) * 1000.0)
    with pytest.warns(IncompleteExploration, match="time limit"):
        result = explore(lambda: run_on_threads([Counter().increment] * 6), samples=1, seconds=100_000)
    assert result.sampled > 10
