"""The benchmark's rows run and check their results, and the report is generated from saved results."""

import importlib
import sys
from pathlib import Path

import pytest
from harness import run_command

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("report")


def test_smallest_sweep_rows_run():
    pattern = r"^Sweep(?!.*(off the main thread|cached_thread_pool)).*size 30$"
    output = run_command(sys.executable, BENCHMARKS / "speed.py", "--only", pattern).stdout
    assert "Sweep: submit, size 30" in output and "x standard" in output


def test_wrong_result_fails_a_row(report):
    samples = importlib.import_module("pool_samplers").sample_workload(lambda pool, count: [0] * count)(3)
    with pytest.raises(AssertionError, match=r"expected \[0, 1, 2\]"):
        next(samples)


def test_report_lists_slow_and_growing_rows(report):
    rows = report.create_rows()
    costs = {row.name: {"verified-pool": 1.0, "standard": 2.0} for row in rows}
    assert report.find_losses(rows, costs) == {}
    costs["`map`"]["standard"] = 0.5
    costs["Sweep: `stats`, size 3,000"] = {"verified-pool": 5.0}
    assert report.find_losses(rows, costs) == {"`map`": "0.50x", "Sweep: `stats`": "grows 5.0x"}


def test_page_lists_every_headline_row(report):
    rows = report.create_rows()
    results = {"python": "3", "machine": "one core", "peers": {}}
    results |= {row.name: {"verified-pool": 1.0, "standard": 2.0, "peer": 3.0} for row in rows}
    page = report.render_page(rows, dict.fromkeys(report.BUILD_TITLES, results))
    assert all(f"| {row.name} | **2.0x** 1.0 {row.unit} |" in page for row in rows if row.is_headline)
    assert "**3.0x** peer" in page
