"""The command line as a user meets it: exit status, own properties and pools, tokens, and mistakes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from checker.seeding import load_bugs
from verified_pool import specs
from verified_pool.model import FailingSchedule, explore
from verified_pool.model.cli import check
from verified_pool.model.properties import loader

HEADER = "from verified_pool.specs import *\n"
SHORT_QUEUE = HEADER + "@invariant\ndef queue_stays_short(s):\n    return len(s.queue) <= 1\n"
QUICK = ("--only", "end/hand-back")


def write_file(name, text):
    Path(name).write_bytes(text.encode())
    return name


def find_token(output):
    return re.search(r"vp1-\S+", output)[0]


def test_pass_prints_bounds_and_coverage_without_escapes(command):
    status, output = command("check", "--only", "admit/in-order")
    assert status == 0
    assert re.search(
        r"states +\d+ runs +workers 1, callers 1, tasks 3, preemptions 2\ncovered: \d+ of", output
    )
    assert "\r" not in output and "\x1b" not in output


def test_terminal_shows_progress(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "\r\x1b[Kcheck: 1 of 1 scenarios" in command("check", "--only", "admit/in-order")[1]


def test_deeper_searches_further(command):
    runs = [command("check", "--only", "workers/task-fails", "--deeper", n)[1] for n in "01"]
    shallow, deep = [int(re.search(r"(\d+) runs", output)[1]) for output in runs]
    assert deep > shallow


@pytest.mark.parametrize("scenario", ["admit/against-shutdown", "model/one-worker"])
def test_incomplete_search_is_inconclusive(command, scenario):
    status, output = command("check", "--only", scenario, "--seconds", "0.000001")
    assert (status, "HOLDS" in output, "INCONCLUSIVE" in output) == (3, False, True)


def test_unreached_property_is_inconclusive_in_check_and_warning_in_fuzz(command, monkeypatch):
    spec = write_file("spec.py", HEADER + "@sometimes\ndef has_ten_workers(s): return s.worker_count > 9")
    monkeypatch.setattr(check, "select_scenarios", lambda *_: ["admit/in-order"])
    status, output = command("check", "--spec", spec)
    assert status == 3 and re.search("INCONCLUSIVE.*never reached: .*has_ten_workers", output)
    status, output = command("fuzz", "--seed", "1", "--seconds", "0.001", "--spec", spec)
    assert status == 0 and re.search("warning.*has_ten_workers", output)
    assert os.listdir() == ["spec.py"]


@pytest.mark.parametrize("scenario", ["end/hand-back", "model/one-worker"])
@pytest.mark.parametrize(
    "text", [SHORT_QUEUE, "\ufeff" + SHORT_QUEUE.replace("\n", "\r\n")], ids=["plain", "BOM-CRLF"]
)
def test_user_invariant_is_checked_and_replayed(command, scenario, text):
    spec = write_file("my spec.py", text)
    status, output = command("check", "--only", scenario, "--spec", spec)
    assert status == 1 and "VIOLATED queue_stays_short" in output
    assert "verified-pool replay '--spec=my spec.py' vp1-" in output
    status, replayed = command("replay", "--spec", spec, find_token(output))
    assert (status, find_token(replayed)) == (1, find_token(output))
    status, error_output = command("replay", find_token(output))
    assert status == 2 and "'queue_stays_short'; give the --spec" in error_output


def test_token_from_child_process_replays(command):
    spec = write_file("spec.py", SHORT_QUEUE)
    status, output = command("check", *QUICK, "--only", "admit/in-order", "--jobs", "2", "--spec", spec)
    assert status == 1
    status, replayed = command("replay", "--spec", spec, find_token(output))
    assert status == 1 and "self.queue" in replayed, "a replay shows the source of each step"


def test_module_added_to_specs_is_discovered(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SHORT_QUEUE)
    monkeypatch.setattr(specs, "__path__", [*specs.__path__, str(tmp_path)])
    try:
        assert "queue_stays_short" in [p.name for p in loader.load_builtin_properties()]
    finally:
        del sys.modules["verified_pool.specs.mine"], specs.mine


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("x = (", r"spec.py:1: .*SyntaxError"),
        ("\nimport no_such_module", r"spec.py:2: .*no_such_module"),
        ("raise SystemExit(0)", r"spec.py:1: .*SystemExit"),
        ("\0", r"spec.py.*does not load"),
        ("def plain(s): return True", r"spec.py defines no property.*run_state, worker_count"),
        (
            HEADER + "@invariant\ndef p(s):\n    return True or s.workers",
            r"spec.py:4: .*'workers'.*worker_count",
        ),
        (
            HEADER + "@invariant\ndef p(s):\n    return getattr(s, 'size')",
            r"spec.py:4: .*'size'.*worker_count",
        ),
        (HEADER + "@invariant\ndef p(s):\n    return s.queue[9]", r"spec.py:4: p raised IndexError"),
        (HEADER + "@invariant\ndef p(): pass", r"spec.py:\d: .*p must take \(s\) or \(before, after\)"),
        (HEADER + "@invariant\ndef ends_once(s): pass", r"spec.py:2: the name 'ends_once' is taken"),
    ],
)
def test_invalid_spec_is_usage_error_with_location(command, text, expected_message):
    status, output = command("check", *QUICK, "--spec", write_file("spec.py", text))
    assert status == 2 and re.search(expected_message, output), output


def test_raising_property_is_usage_error_in_fuzz(command):
    spec = write_file("spec.py", HEADER + "@invariant\ndef p(s):\n    return s.queue[9]")
    status, output = command("fuzz", "--seed", "1", "--seconds", "0.01", "--spec", spec)
    assert status == 2 and "spec.py:4: p raised IndexError" in output


def test_control_characters_are_escaped(command):
    spec = write_file("spec.py", HEADER + "@invariant\ndef p(s):\n    'red \\x1b[31m'\n    return False")
    status, output = command("check", *QUICK, "--spec", spec)
    assert status == 1 and "red \\x1b[31m" in output and "\x1b" not in output


POOLS = """
from verified_pool import ThreadPoolExecutor

class Timed(ThreadPoolExecutor):
    def submit(self, fn, /, *args, **kwargs):
        return super().submit(lambda: fn(*args, **kwargs))

class DropsFirstTask(ThreadPoolExecutor):
    def shutdown_now(self):
        return super().shutdown_now()[1:]

class Racy(ThreadPoolExecutor):
    def submit(self, fn, /, *args, **kwargs):
        self.latest = super().submit(fn, *args, **kwargs)
        return self.latest

class Fixed(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(4)
"""


@pytest.mark.parametrize(
    ("pool", "scenario", "status", "expected_message"),
    [
        ("Timed", "admit/in-order", 0, "HOLDS"),
        ("DropsFirstTask", "end/hand-back", 1, r"gave \[2\], where the model gives \[1, 2\]"),
        ("Racy", "busy/submit+submit", 1, r"(?s)switch +my_pools.py:\d+.*another future"),
        ("Fixed", "admit/in-order", 2, "Fixed must accept the keyword arguments"),
    ],
)
def test_subclass_methods_are_checked(command, pool, scenario, status, expected_message):
    write_file("my_pools.py", POOLS)
    found, output = command("check", "--only", scenario, "--pool", f"my_pools:{pool}")
    assert found == status and re.search(expected_message, output), output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("check --pool mine", "module:Class, not 'mine'"),
        ("check --pool no_such_module:Pool", "No module named 'no_such_module'"),
        ("fuzz --pool os:getcwd", "must name a subclass"),
        ("check --spec absent.py", "absent.py: the spec does not load"),
        ("check --only nothing", "'nothing' matches no scenario; try one of: busy/*, idle/*, "),
        ("check --only admit/resue", "matches no scenario; the closest are: admit/reuse"),
        ("fuzz --seconds nan", "above 0, not 'nan'"),
        ("fuzz --seconds 0", "above 0, not '0'"),
        ("check --jobs 0", "1 or more, not '0'"),
        ("check --deeper -1", "0 or more, not '-1'"),
        ("replay hello", "'hello' is not a token"),
        ("", "required"),
    ],
)
def test_usage_error_names_value_and_rule(command, arguments, expected_message):
    status, output = command(*arguments.split())
    assert status == 2 and expected_message in output, output


def test_damaged_or_outdated_token_is_rejected(command, monkeypatch):
    sources = load_bugs()["takes-the-newest-task"].sources()
    token = find_token(command("check", *QUICK, sources=sources)[1])
    assert command("replay", token, sources=sources)[0] == 1
    for given, expected_message in [(token[:-9], "damaged"), (token, "outdated")]:
        status, output = command("replay", given)
        assert status == 2 and expected_message in output
    monkeypatch.setattr("verified_pool.model.cli.replay.load_scenarios", lambda target: {})
    status, output = command("replay", token, sources=sources)
    assert status == 2 and "outdated" in output


def test_explore_token_is_redirected_to_explore(command):
    def scenario():
        raise KeyError

    with pytest.raises(FailingSchedule) as failure:
        explore(scenario)
    status, output = command("replay", failure.value.token)
    assert status == 2 and "explore(scenario, replay=" in output, output
    with pytest.raises(FailingSchedule):
        explore(scenario, replay=failure.value.token)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_missing_extra_prints_install_command():
    run = run_python(
        "import sys; sys.modules['greenlet'] = sys.modules['hypothesis'] = None\n"
        "from verified_pool.model.cli import main; sys.exit(main(['fuzz']))"
    )
    assert run.returncode == 2 and "pip install 'verified-pool[verify]'" in run.stderr


def test_closed_stdout_is_inconclusive():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        arguments = [sys.executable, "-m", "verified_pool.model", "check", *QUICK]
        run = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (3, "")


def test_only_prove_imports_crosshair():
    run = run_python(
        "import sys, verified_pool.model.cli.fuzz, verified_pool.model.cli.check\n"
        "print('crosshair' in sys.modules)"
    )
    assert run.stdout == "False\n", run.stderr
