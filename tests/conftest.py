import gc
import os
import sys
import threading

import pytest

pytest.register_assert_rewrite("harness")

from harness import FREE_THREADED, TEST_TIMEOUT, BlockingTask  # noqa: E402
from verified_pool import ThreadPoolExecutor  # noqa: E402


def pytest_configure():
    # For pytest subprocesses, which do not read pyproject.toml.
    os.environ["PYTEST_ADDOPTS"] = f"{os.environ.get('PYTEST_ADDOPTS', '')} -p no:ddtrace -p no:anyio"
    if FREE_THREADED and (os.environ.get("PYTHON_GIL") != "0" or sys._is_gil_enabled()):
        raise pytest.UsageError("set PYTHON_GIL=0; otherwise importing CrossHair enables the GIL")


def pytest_report_header():
    return f"GIL: {'on' if getattr(sys, '_is_gil_enabled', lambda: True)() else 'off'}"


@pytest.fixture(scope="module", autouse=True)
def collect_garbage():
    """Keeps the log records of a module's unretrieved exceptions out of later modules' tests."""
    gc.freeze()  # without the GIL, each of the engine's collections would traverse all imported modules
    yield
    gc.collect()


@pytest.fixture
def make_blocker():
    """A factory of `BlockingTask` objects, which are released at teardown."""
    blockers = []

    def create_blocker():
        blockers.append(BlockingTask())
        return blockers[-1]

    create_blocker.blockers = blockers
    yield create_blocker
    for blocker in blockers:
        blocker.release()


@pytest.fixture
def blocker(make_blocker):
    return make_blocker()


@pytest.fixture
def uncaught_errors(monkeypatch):
    """The exceptions passed to `threading.excepthook`."""
    errors = []
    monkeypatch.setattr(threading, "excepthook", lambda details: errors.append(details.exc_value))
    return errors


@pytest.fixture
def make_pool(make_blocker):
    """A factory of `pool_class` instances. Teardown asserts that each one terminates."""
    pools = []

    def create_pool(*args, pool_class=ThreadPoolExecutor, **options):
        pools.append(pool_class(*args, **options))
        return pools[-1]

    yield create_pool
    for pool in pools:
        pool.shutdown_now()
    for blocker in make_blocker.blockers:
        blocker.release()
    for pool in pools:
        assert pool.await_termination(TEST_TIMEOUT), f"{pool!r} does not terminate"


@pytest.fixture
def make_busy_pool(make_pool, blocker):
    """A factory of pools whose only worker is running `blocker`."""

    def create_pool(**options):
        pool = make_pool(1, **options)
        blocker.block_workers(pool)
        return pool

    return create_pool
