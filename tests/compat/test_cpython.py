"""CPython's own thread-pool tests, from an interpreter's installation, with our class substituted.

Many builds ship without the `test` package. The interpreter used is the one that CPYTHON names, or else
the first that has it of this one, pyenv's and the system's.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import verified_pool
from harness import run_command, skip_missing_tool

# A .pth file reaches the tests' child processes too, which ignore the environment.
PATCH_SOURCE = (
    "import concurrent.futures as f, verified_pool as v; "
    "f.ThreadPoolExecutor = f.thread.ThreadPoolExecutor = v.ThreadPoolExecutor\n"
)
# The cases mostly sleep, so they run concurrently.
SHARD_PATTERNS = ["*.ThreadPoolE*", "*.ThreadPoolS*", "*.ThreadPoolW*", "*.ThreadPool[!ESW]*"]
PROBE_SOURCE = "import sys, test.test_concurrent_futures; assert sys.version_info >= (3, 10)"


def list_interpreters():
    if "CPYTHON" in os.environ:
        return [os.environ["CPYTHON"]]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return [
        sys.executable,
        *sorted(pyenv.glob("versions/3.1?.*/bin/python"), reverse=True),
        "/usr/bin/python3",
    ]


@pytest.fixture
def python(tmp_path):
    """An interpreter in which `concurrent.futures.ThreadPoolExecutor` is ours."""
    for base in filter(os.path.exists, list_interpreters()):
        if subprocess.run([base, "-I", "-c", PROBE_SOURCE], capture_output=True).returncode == 0:
            break
    else:
        skip_missing_tool("a Python with its test package")
    run_command(base, "-m", "venv", "--without-pip", tmp_path)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "verified_pool").symlink_to(Path(verified_pool.__file__).parent)
    (packages / "swap.pth").write_text(PATCH_SOURCE)
    return tmp_path / "bin/python"


def test_cpython_thread_pool_tests_pass(python, tmp_path):
    swapped = "from concurrent.futures import ThreadPoolExecutor as T; print(T.__module__)"
    assert run_command(python, "-I", "-c", swapped).stdout.startswith("verified_pool")
    command = [python, "-I", "-m", "unittest", "test.test_concurrent_futures", "-k"]
    with verified_pool.ThreadPoolExecutor(len(SHARD_PATTERNS)) as pool:
        logs = list(
            pool.map(lambda pattern: run_command(*command, pattern, cwd=tmp_path).stderr, SHARD_PATTERNS)
        )
    counts = [int(re.search(r"^Ran (\d+) test", log, re.M)[1]) for log in logs]
    print(
        f"{run_command(python, '-V').stdout.strip()}: {sum(counts)} cases;",
        *(log.splitlines()[-1] for log in logs),
    )
    assert all(counts)
    assert sum(counts) >= 40
