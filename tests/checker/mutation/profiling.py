"""Record which lines and branches of the pool each scenario and each test reaches, and how soon.

An event is known by its function and its offset in it, so the profile stays usable after an edit elsewhere.
This module is also the pytest plugin that measures the tests.
"""

import ast
import gc
import hashlib
import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from checker.mutation import tracer
from checker.mutation.mutants import iterate_functions
from checker.seeding import POOL_DIRECTORY, read_pool_sources

ROOT = POOL_DIRECTORY.parent
OUTPUT_DIRECTORY = ROOT / "build" / "mutation"
PROFILE_FILE = OUTPUT_DIRECTORY / "profile.sqlite"
POOL_PREFIX = f"{POOL_DIRECTORY}{os.sep}"
TEST_DIRECTORIES = ("pool", "features", "task_api", "faults", "composition", "clients", "compat")
# These run the pool in another interpreter or from a wheel, or do not run it.
EXCLUDED_TEST_FILES = ("test_cpython.py", "test_install.py", "test_jdk.py", "test_typing.py")
PREEMPTION = "preemption"  # or a signal, at a line or in a call that it makes


class Event(NamedTuple):
    """The first time that a scenario or a test reached a line or a branch outcome, or was preempted there."""

    line_offset: int  # from the function's first line
    label: str
    seconds: float  # into the search, or for the whole test
    preempted_functions: list[str]  # where that run had been preempted


@cache
def _index_functions(file):
    """Return the key of the enclosing function, and the offset in it, by line number."""
    module = ".".join(Path(file).relative_to(POOL_DIRECTORY).with_suffix("").parts)
    return {
        line_number: (f"{module}:{name}", line_number - function.lineno)
        for name, function in iterate_functions(ast.parse(read_pool_sources()[module]))
        for line_number in range(function.body[0].lineno, function.end_lineno + 1)
    }


def _group_events(events):
    """Convert `{(file, line number, label): details}` to the list of `Event` of each function."""
    groups = defaultdict(list)
    for (file, line_number, label), details in events.items():
        if location := _index_functions(file).get(line_number):
            groups[location[0]].append((location[1], label, *details))
    return groups


@contextmanager
def _open_database():
    PROFILE_FILE.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(PROFILE_FILE, timeout=60)) as database, database:
        database.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TABLE IF NOT EXISTS events
                (function, kind, name, events, PRIMARY KEY (function, kind, name));
            CREATE TABLE IF NOT EXISTS sources (source PRIMARY KEY, version);
        """)
        yield database


def _save_events(database, kind, name, groups):
    rows = [(function, kind, name, json.dumps(events)) for function, events in groups.items()]
    database.executemany("REPLACE INTO events VALUES (?, ?, ?, ?)", rows)


def _select_outdated(versions):
    with _open_database() as database:
        saved = dict(database.execute("SELECT * FROM sources"))
    return [source for source, version in versions.items() if saved.get(source) != version]


def load_events(function, kind):
    """Return the events in `function`, which is "module:name", of each "scenario" or each "test"."""
    with _open_database() as database:
        query = "SELECT name, events FROM events WHERE function = ? AND kind = ?"
        rows = database.execute(query, (function, kind)).fetchall()
    return {name: [Event(*event) for event in json.loads(events)] for name, events in rows}


def iterate_pool_frames():
    """Yield the pool's frames on the current stack, innermost first."""
    frame = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_filename.startswith(POOL_PREFIX):
            yield frame


def is_preemption(option):
    """Return whether the scheduling choice `option` stops a thread that could continue."""
    return option.preempts or option.kind.name in ("INTERRUPT", "SIGNAL")


class _ScenarioProfiler:
    """Traces the searches of one process. It imports the checker late, so that the plugin starts quickly."""

    def __init__(self):
        from verified_pool.model.engine.runtime.execution import active
        from verified_pool.model.properties.check_target import CheckTarget
        from verified_pool.model.scenarios import load_scenarios

        self._active, self._scenarios, self._target = active, load_scenarios(), CheckTarget()
        self._events, self._start_time = {}, None

    def _record_event(self, file, line_number, label):
        run = self._active.run
        if run is not None and not run.closed and (file, line_number, label) not in self._events:
            self._start_time = self._start_time or time.process_time()
            seconds = round(time.process_time() - self._start_time, 3)
            self._events[file, line_number, label] = seconds, [*run.extras.get(PREEMPTION, ())]

    def _record_preemption(self):
        frames = list(iterate_pool_frames())
        self._active.run.extras.setdefault(PREEMPTION, []).append(frames[0].f_code.co_name if frames else "")
        for frame in frames:
            self._record_event(frame.f_code.co_filename, frame.f_lineno, PREEMPTION)

    def profile(self, name):
        from verified_pool.model.engine.runtime.schedule_log import ScheduleLog

        def add_choice(log, tick, site, option, add=ScheduleLog.add_choice):
            if option is not None and is_preemption(option):
                self._record_preemption()
            add(log, tick, site, option)

        self._events, self._start_time = {}, None
        restart_tracing = tracer.start_tracing(POOL_PREFIX, self._record_event)
        restart_tracing()
        try:
            with mock.patch.object(ScheduleLog, "add_choice", add_choice):
                result = self._scenarios[name].search(self._target)
        finally:
            sys.monitoring.free_tool_id(tracer.TOOL_ID)
        assert result.counterexample is None, f"scenario {name} fails on the unmodified pool"
        return _group_events(self._events)


@cache
def _get_scenario_profiler():
    profiler = _ScenarioProfiler()
    if multiprocessing.parent_process() is not None:
        gc.freeze()  # or each full collection would scan the modules and the scenarios
    return profiler


def _profile_scenario(name):
    return name, _get_scenario_profiler().profile(name)


def profile_scenarios(scenarios, job_count):
    """Search, to its bounds, each of `scenarios` that runs the pool and that the profile lacks."""
    from verified_pool.model.cli.check import in_parallel

    names = _select_outdated({name: "" for name in scenarios if not name.startswith("model/")})
    names.sort(key=lambda name: -scenarios[name].cost)
    for name, groups in filter(None, in_parallel(_profile_scenario, names, job_count)):
        with _open_database() as database:
            _save_events(database, "scenario", name, groups)
            database.execute("REPLACE INTO sources VALUES (?, '')", (name,))


def _delete_test_events(database, file_name):
    database.execute("DELETE FROM events WHERE kind = 'test' AND name GLOB ?", (f"{file_name}::*",))


def _profile_test_file(name, version):
    with _open_database() as database:
        _delete_test_events(database, name)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sitecustomize.py").write_text(
            f"{Path(tracer.__file__).read_text('utf-8')}\nrestart_tracing = trace_to_file({POOL_PREFIX!r})\n",
            "utf-8",
        )
        variables = {tracer.OUTPUT_VARIABLE: os.path.join(directory, "events"), "PYTHONPATH": directory}
        command = [sys.executable, "-m", "pytest", "-q", "--timeout=30", "-p", __name__, name]
        subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True)
    with _open_database() as database:
        database.execute("REPLACE INTO sources VALUES (?, ?)", (name, version))


def profile_tests(job_count):
    """Run each test file that the profile lacks, or that has changed, and forget the deleted ones."""
    versions = {
        path.relative_to(ROOT).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for directory in TEST_DIRECTORIES
        for path in sorted((ROOT / "tests" / directory).glob("test_*.py"))
        if path.name not in EXCLUDED_TEST_FILES
    }
    with _open_database() as database:
        for (name,) in database.execute("SELECT source FROM sources WHERE source GLOB 'tests/*'").fetchall():
            if name not in versions:
                _delete_test_events(database, name)
                database.execute("DELETE FROM sources WHERE source = ?", (name,))
    with ThreadPoolExecutor(job_count) as executor:
        list(executor.map(lambda name: _profile_test_file(name, versions[name]), _select_outdated(versions)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Save the events of one test, and of the processes that it starts. Tracing may make it fail."""
    output_file = Path(os.environ[tracer.OUTPUT_VARIABLE])
    output_file.write_text("")
    sys.modules["sitecustomize"].restart_tracing()
    start_time = time.monotonic()
    result = yield
    details = round(time.monotonic() - start_time, 3), []
    rows = [line.split("\t") for line in set(output_file.read_text("utf-8").splitlines())]
    events = {(file, int(line), label): details for file, line, label in rows if line.isdigit()}
    with _open_database() as database:
        _save_events(database, "test", item.nodeid, _group_events(events))
    return result
