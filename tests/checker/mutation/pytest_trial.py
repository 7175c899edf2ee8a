"""Run tests on a copy of the pool that has a mutant."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from checker.mutation.profiling import ROOT
from checker.seeding import POOL_DIRECTORY

_MAX_TEST_COUNT = 40
_FILE_SECONDS = 0.1  # to collect one
_MIN_TIMEOUT_SECONDS = 3
NAMED_TEST_TIMEOUT_SECONDS = 15


def run_tests(mutant, names, timeout):
    """Return the first of the tests `names` that fails on `mutant`, or on the pool itself if that is None.

    A name such as "3.14t:tests/..." selects the interpreter in `.venv-3.14t`.
    """
    prefix = re.match(r"(\d[\w.]*:)?", names[0])[0]
    python = ROOT / f".venv-{prefix[:-1]}" / "bin" / "python" if prefix else sys.executable
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | ({"PYTHON_GIL": "0"} if "t:" in prefix else {})
    options = [
        "-vx",
        "--tb=no",
        "-rfE",
        "-p",
        "no:cacheprovider",
        "-p",
        "pytest_timeout",
        f"--timeout={timeout}",
    ]
    with tempfile.TemporaryDirectory() as directory:
        package, log = Path(directory, "verified_pool"), Path(directory, "log")
        shutil.copytree(POOL_DIRECTORY, package)
        for name in ("model", "specs"):
            (package / name).symlink_to(ROOT / name)
        if mutant is not None:
            path = package.joinpath(*mutant.module.split(".")).with_suffix(".py")
            path.write_text(mutant.build_source(), "utf-8")
        with log.open("w") as output:
            process = subprocess.Popen(
                [python, "-um", "pytest", *options, *(name.removeprefix(prefix) for name in names)],
                cwd=ROOT,
                env=os.environ | variables | {"PYTHONPATH": directory},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        _wait_for_verdict(process, log, 2 * timeout + _MIN_TIMEOUT_SECONDS)
        text = log.read_text("utf-8", "replace")
    if process.returncode in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED):
        if "ImportError while loading conftest" not in text:
            raise LookupError(f"pytest did not accept {names}:\n{text}")
    if process.returncode == 0:
        return None
    # With -x, the last test that started is the one that failed, hung or crashed.
    started = re.findall(r"^(tests/\S+::.*?) (?:PASSED|FAILED|ERROR|SKIPPED|\+|$)", text, re.M)
    return prefix + started[-1] if started else names[0]


def _wait_for_verdict(process, log, idle_seconds):
    """Wait until pytest ends, reports a failure or stops printing. A mutant can make its teardown hang."""
    idle_poll_count, text = 0, ""
    while idle_poll_count < idle_seconds * 10 and not re.search(r" (FAILED|ERROR) +\[", text):
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
            break
        previous_text, text = text, log.read_text("utf-8", "replace")
        idle_poll_count = idle_poll_count + 1 if text == previous_text else 0
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_candidates(mutant, candidates, budget, trusted_names):
    """Return the first of `candidates` that fails only on `mutant`, within about `budget` seconds."""
    costs, files = {}, set()
    for name, event in candidates:
        file = name.partition("::")[0]
        cost = event.seconds + _FILE_SECONDS * (file not in files)
        if name not in costs and len(costs) < _MAX_TEST_COUNT and cost < budget * (1 if costs else 3):
            costs[name], budget = event.seconds, budget - cost
            files.add(file)
    if not costs:
        return None
    timeout = _MIN_TIMEOUT_SECONDS + 3 * max(costs.values())
    killer = run_tests(mutant, list(costs), timeout)
    is_valid = killer is None or killer in trusted_names or not run_tests(None, [killer], timeout)
    return killer if is_valid else None
