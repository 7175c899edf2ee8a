"""The hashing example and the benchmarks, run as a user runs them."""

import shutil
import subprocess
import sys
import sysconfig

import pytest
from harness import ROOT, run_command, skip_missing_tool

HASH_TREE = ROOT / "examples/hash_tree.py"
PRINT_PEAK_MEMORY = """
import runpy, sys, tracemalloc
main = runpy.run_path(sys.argv.pop(1))["main"]
tracemalloc.start()
main()
print(tracemalloc.get_traced_memory()[1], file=sys.stderr)
"""
# The first worker raises as it exits, holding no task, so no result or counter shows it.
CRASH_ONE_WORKER = """
import itertools, runpy, sys
from verified_pool.core._worker import Worker
work, exit_counter = Worker._initialize_and_run, itertools.count()
def run_then_raise(self):
    work(self)
    if next(exit_counter) == 0:
        raise KeyError("injected")
Worker._initialize_and_run = run_then_raise
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def assert_matches_sha256sum(directory):
    if not shutil.which("sha256sum"):
        skip_missing_tool("sha256sum")
    actual = run_command(sys.executable, HASH_TREE, directory, errors="surrogateescape").stdout
    expected = run_command(
        "find", directory, "-type", "f", "-exec", "sha256sum", "{}", "+", errors="surrogateescape"
    ).stdout
    assert actual
    assert sorted(actual.splitlines()) == sorted(expected.splitlines())


def test_hash_tree_matches_sha256sum_on_standard_library(tmp_path):
    # A copy, which leaves out what other programs may be writing meanwhile.
    ignore_volatile = shutil.ignore_patterns("site-packages", "__pycache__")
    assert_matches_sha256sum(
        shutil.copytree(sysconfig.get_path("stdlib"), tmp_path / "lib", ignore=ignore_volatile)
    )


def test_hash_tree_matches_sha256sum_on_special_file_names(tmp_path):
    for name in ("empty", "two words", "back\\slash", "new\nline", "é"):
        (tmp_path / name).write_text("" if name == "empty" else name)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert_matches_sha256sum(tmp_path)


def test_hash_tree_fails_on_missing_directory(tmp_path):
    process = subprocess.run([sys.executable, HASH_TREE, tmp_path / "absent"], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (1, "")
    assert "absent" in process.stderr


def test_hash_tree_peak_memory_is_below_half_of_path_bytes(tmp_path):
    file_count, directory = 8000, tmp_path / ("d" * 250) / ("e" * 250) / ("f" * 250)
    directory.mkdir(parents=True)
    for number in range(file_count):
        (directory / str(number)).touch()
    assert (
        int(run_command(sys.executable, "-c", PRINT_PEAK_MEMORY, HASH_TREE, tmp_path).stderr)
        < file_count * len(str(directory)) / 2
    )


def test_short_soak_loses_no_task():
    assert "none lost" in run_command(sys.executable, ROOT / "benchmarks/soak.py", "--tasks", 1).stdout


@pytest.mark.parametrize("command", [["soak.py", "--tasks", "1"], ["speed.py", "--only", "stop"]], ids=str)
def test_benchmark_fails_when_worker_crashes(command):
    process = subprocess.run(
        [sys.executable, "-c", CRASH_ONE_WORKER, *command],
        cwd=ROOT / "benchmarks",
        capture_output=True,
        text=True,
    )
    assert "KeyError: 'injected'" in process.stderr
    assert process.returncode == 1
