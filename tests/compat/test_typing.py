"""What mypy reports for users' programs, including every Python block of the manual."""

import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT
from test_docs import PYTHON_BLOCKS

# The third-party libraries listed are untyped or slow to analyse.
MYPY_CONFIG = """
[mypy]
mypy_path = {tree}
cache_dir = {tree}/cache
follow_imports = silent
check_untyped_defs = True
# The manual's blocks do not annotate empty containers.
disable_error_code = var-annotated
[mypy-dask.*,distributed.*,grpc.*,requests.*,requests_futures.*,z3.*,crosshair.*]
follow_imports = skip
ignore_missing_imports = True
"""
PROGRAM = """\
from verified_pool import ThreadPoolExecutor

def half(number: int) -> float:
    return number / 2

reveal_type(ThreadPoolExecutor(1).submit(half, 1).result())
ThreadPoolExecutor(1).submit(half, "one")
"""


@pytest.fixture(scope="module")
def run_mypy(tmp_path_factory):
    """Runs mypy against the installed layout, which it cannot derive from an editable install."""
    pytest.importorskip("mypy")
    tree = tmp_path_factory.mktemp("tree")
    shutil.copytree(ROOT / "pool", tree / "verified_pool")
    for name in ("model", "specs"):
        shutil.copytree(ROOT / name, tree / "verified_pool" / name)
    (tree / "mypy.ini").write_text(MYPY_CONFIG.format(tree=tree))

    def run_on_files(directory, *files):
        command = [sys.executable, "-m", "mypy", "--config-file", tree / "mypy.ini", *files]
        return subprocess.run(command, capture_output=True, text=True, cwd=directory).stdout.splitlines()

    return run_on_files


def test_mypy_checks_task_arguments_and_infers_result(tmp_path, run_mypy):
    (tmp_path / "program.py").write_text(PROGRAM)
    revealed, error, _ = run_mypy(tmp_path, "program.py")
    assert revealed.startswith("program.py:6") and revealed.endswith('float"')
    assert error.startswith("program.py:7") and error.endswith("[arg-type]")


def test_python_blocks_of_manual_pass_mypy(tmp_path, run_mypy):
    for block in PYTHON_BLOCKS:
        (tmp_path / (re.sub("[.-]", "_", block.id) + ".py")).write_text(block.values[0], "utf-8")
    scripts = sorted(path.name for path in tmp_path.glob("*.py"))
    output = run_mypy(tmp_path, *scripts)
    assert output == [f"Success: no issues found in {len(scripts)} source files"], "\n".join(output)


@pytest.mark.parametrize("factory", ["fixed_thread_pool", "scheduled_thread_pool"])
def test_mypy_rejects_misspelt_factory_keyword(tmp_path, run_mypy, factory):
    (tmp_path / "program.py").write_text(f"import verified_pool\nverified_pool.{factory}(1, deamon=True)\n")
    assert run_mypy(tmp_path, "program.py")[0].endswith("[call-arg]")
