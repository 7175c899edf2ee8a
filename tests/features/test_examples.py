"""The programs in examples/, run as a user would run them."""

import ast
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
import verified_pool
from harness import LONG_TIMEOUT, ROOT, TEST_TIMEOUT, run_command, wait_until

EXAMPLES = ROOT / "examples"
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
# A shell that starts the suite in the background leaves SIGINT ignored, and children inherit that.
LAUNCHER = """import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


@contextmanager
def start_example(example, *arguments):
    command = [sys.executable, "-c", LAUNCHER, EXAMPLES / example, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("example", ["crawler.py", "etl.py", "service.py", "job_runner.py"])
def test_examples_use_only_public_names(example):
    for node in ast.walk(ast.parse((EXAMPLES / example).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("verified_pool"):
            assert node.module == "verified_pool"
            assert {alias.name for alias in node.names} <= set(verified_pool.__all__)
        assert not (isinstance(node, ast.Attribute) and re.fullmatch("_[^_].*", node.attr))


def test_crawler_finds_every_page():
    process = run_command(sys.executable, EXAMPLES / "crawler.py", "--pages", 150, "--latency", 0)
    assert process.stdout == "finished: 150 pages, 1 broken, pool TERMINATED\n"
    assert "151/151" in process.stderr


@needs_signals
def test_crawler_stops_cleanly_on_sigint():
    with start_example("crawler.py", "--pages", 10**9) as crawler:
        while not re.search(r"\b\d\d+/\d+", line := crawler.stderr.readline()):
            assert line, "the crawler ended by itself"
        crawler.send_signal(signal.SIGINT)
        output, errors = crawler.communicate(timeout=TEST_TIMEOUT)
    assert re.fullmatch(r"interrupted: \d+ pages, \d broken, pool TERMINATED\n", output)
    assert (crawler.returncode, "Traceback" in errors) == (130, False)


def test_etl_job_retries_times_out_and_loads_in_order_by_customer(tmp_path):
    path = tmp_path / "events.db"
    with start_example("etl.py", path, "--events", 60, "--rate", 500) as job:
        output, errors = job.communicate(timeout=3 * TEST_TIMEOUT)
    assert (job.returncode, output) == (1, "event 13: TaskTimeoutError\nloaded 59 events, 1 failed\n")
    assert "60/60" in errors and "Traceback" not in errors
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT * FROM events ORDER BY customer_id, rowid").fetchall()
    assert rows == [(n, key, 10 * n) for key in range(5) for n in range(key, 60, 5) if n != 13]


class Client:
    def __init__(self, service):
        self.address = service.stdout.readline().strip().removeprefix("http://")

    def send(self, target, method="GET"):
        connection = HTTPConnection(self.address, timeout=TEST_TIMEOUT)
        connection.request(method, target)
        return connection

    def read_response(self, connection):
        with closing(connection), connection.getresponse() as response:
            return response.status, response.read().decode()

    def request(self, *request):
        return self.read_response(self.send(*request))

    def wait_for_metrics(self, **values):
        lines = {f'threadpool_{name}{{pool="service"}} {value:.1f}' for name, value in values.items()}
        wait_until(lambda: lines <= set(self.request("/metrics")[1].splitlines()), lines)


@needs_signals
def test_service_sheds_load_resizes_and_stops_at_deadline():
    with start_example("service.py", "--drain", 0.01) as service:
        client = Client(service)
        assert client.request("/work?seconds=0") == (200, "done")
        pending = [client.send(f"/work?seconds={LONG_TIMEOUT}") for _ in range(4)]
        client.wait_for_metrics(active_workers=2, queued_tasks=2, run_seconds_count=1)
        assert client.request("/work?seconds=0") == (503, "full")
        assert client.request("/resize?workers=0&capacity=9", "POST")[0] == 400
        assert client.request("/resize?workers=3&capacity=5", "POST")[0] == 200
        client.wait_for_metrics(active_workers=3, queued_tasks=1, queue_capacity=5, rejected_tasks_total=1)
        service.terminate()
        assert [client.read_response(connection) for connection in pending] == [(503, "stopped")] * 4
        assert service.communicate(timeout=TEST_TIMEOUT) == (
            "drained: False, never started: 1, still running: 0\n",
            "",
        )
    assert service.returncode == 0


@needs_signals
def test_service_drains_on_sigterm():
    with start_example("service.py", "--drain", LONG_TIMEOUT) as service:
        client = Client(service)
        pending = client.send("/work?seconds=0.3")
        client.wait_for_metrics(peak_workers=1)
        service.terminate()
        assert client.read_response(pending) == (200, "done")
        assert service.communicate(timeout=TEST_TIMEOUT) == (
            "drained: True, never started: 0, still running: 0\n",
            "",
        )


def test_job_runner_finishes_every_job_and_retries_failure():
    process = run_command(sys.executable, EXAMPLES / "job_runner.py")
    *runs, last = process.stdout.splitlines()
    assert (last, process.stderr) == ("stopped: 6 runs, 0 never started", "")
    assert "send-invoices (priority 5, attempt 1): the server is busy" in runs
    assert len({line.split()[0] for line in runs if line.endswith(": ok")}) == 5
    # It is queued after the urgent job, so it runs after it under any schedule.
    names = [line.split()[0] for line in runs]
    assert names.index("page-on-call") < names.index("reset-password")
