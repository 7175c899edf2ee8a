import importlib.util
import sys
from textwrap import dedent

import pytest
from harness import FREE_THREADED, ROOT, run_command, skip_missing_tool


def skip_missing_library(name):
    if FREE_THREADED:
        pytest.skip("the clients extra is not for the free-threaded build")
    skip_missing_tool(f"{name}, from the clients extra")


@pytest.fixture
def import_library():
    """Imports a library of the `clients` extra."""

    def import_or_skip(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError:
            skip_missing_library(name)

    return import_or_skip


@pytest.fixture(params=["patch first", "import first"])
def run_patched(request):
    """Runs `setup`, which applies a library's patches, and then `source` in a new interpreter.

    The pool is imported before or after `setup`. Asserts an empty stderr, and returns stdout's lines.
    """

    def run_source(library, setup, source, **options):
        if importlib.util.find_spec(library) is None:
            skip_missing_library(library)
        parts = [f"import sys; sys.path.append({str(ROOT / 'tests')!r})", dedent(setup), dedent(source)]
        parts.insert(1 if request.param == "import first" else 2, "import verified_pool")
        process = run_command(sys.executable, "-W", "ignore", "-c", "\n".join(parts), timeout=60, **options)
        assert process.stderr == ""
        return process.stdout.splitlines()

    return run_source
