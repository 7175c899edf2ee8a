"""The decorator in a separate project, under pytest, pytest-timeout and coverage."""

import json
import re
import subprocess
import sys

import pytest

BANK = """
import threading

class Account:
    def __init__(self):
        self.balance = 0
        self.lock = threading.Lock()

    def deposit(self, amount):
        with self.lock:
            self.balance += amount

    def unlocked_deposit(self, amount):
        self.balance += amount

    def never_called(self):
        return self.balance
"""
TESTS = """
import threading, time, unittest
import pytest
from bank import Account
from verified_pool import ThreadPoolExecutor
from verified_pool.model import every_schedule

SLEEP = time.sleep

@pytest.fixture
def account():
    return Account()

@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool

@pytest.mark.parametrize("method", ["deposit", "unlocked_deposit"])
@every_schedule(preemptions=1, samples=3)
def test_deposits(account, pool, method):
    for future in [pool.submit(getattr(account, method), 5) for _ in range(2)]:
        future.result()
    assert account.balance == 10

@pytest.mark.timeout(1)
@every_schedule(preemptions=9, seconds=None)
def test_exceeds_timeout(account):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(account.deposit, range(20)))

@every_schedule
def test_skipped():
    pytest.skip("not today")

class TestCase(unittest.TestCase):
    def setUp(self):
        self.account = Account()

    @every_schedule(samples=3)
    def test_method(self):
        self.account.deposit(1)
        self.assertEqual(self.account.balance, 1)

def test_time_is_restored():
    assert time.sleep is SLEEP and type(threading.Lock()).__module__ == "_thread"
"""


def run(directory, *arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=100).stdout


@pytest.fixture
def project(tmp_path):
    (tmp_path / "bank.py").write_text(BANK)
    (tmp_path / "test_bank.py").write_text(TESTS)
    return tmp_path


def test_fixtures_parameters_timeout_and_replay(project):
    output = run(project, "pytest", "-q", "-rf")
    assert "2 failed, 3 passed, 1 skipped" in output
    assert "FAILED test_bank.py::test_exceeds_timeout - Failed: Timeout" in output
    assert re.search(r"worker-2 +bank.py:14 +write self.balance = 5 +self.balance \+= amount", output)
    assert "model/engine" not in output.split("test_exceeds_timeout _")[0]

    replay = re.search(r'replay="\S+"', output).group()
    (project / "test_bank.py").write_text(TESTS.replace("preemptions=1, samples=3", replay))
    assert "was replayed" in run(project, "pytest", "-q", "-k", "unlocked")


def test_coverage_measures_task_lines(project):
    run(project, "coverage", "run", "--branch", "--source=.", "-m", "pytest", "-k", "test_deposits")
    run(project, "coverage", "json")
    measured = json.loads((project / "coverage.json").read_text())["files"]
    assert measured["bank.py"]["missing_lines"] == [17]
    assert set(range(22, 25)) <= set(measured["test_bank.py"]["executed_lines"])
