"""Time verified-pool beside the standard library and other pools, and check every result.

python benchmarks/speed.py --only 'submit|Queue'   # the rows whose names match a regular expression
python benchmarks/speed.py --save                  # every row, saved in benchmarks/results
python benchmarks/report.py                        # the manual's page and chart, from the saved results
"""

from __future__ import annotations

import argparse
import gc
import importlib.metadata
import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import application_rows
import pool_rows
import queue_rows
import sweep_rows
import task_api_rows
from measurement import OURS, Row, measure_row
from run_checks import IS_FREE_THREADED, exit_if_gil_was_enabled, exit_on_thread_error

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def create_rows() -> list[Row]:
    modules = (pool_rows, task_api_rows, queue_rows, application_rows, sweep_rows)
    return [row for module in modules for row in module.create_rows()]


def format_row(row: Row, costs: dict[str, float]) -> str:
    ratios = [f"{cost / costs[OURS]:.2f}x {name}" for name, cost in costs.items() if name != OURS]
    return f"{row.name.replace('`', ''):72} {costs[OURS]:9.4g} {row.unit:2}  {', '.join(ratios)}"


def save_results(costs_by_row: dict[str, dict[str, float]]) -> None:
    build = f"{sys.version_info[0]}.{sys.version_info[1]}{'t' if IS_FREE_THREADED else ''}"
    results: dict[str, Any] = {
        "python": platform.python_version(),
        "machine": f"{os.cpu_count()} {platform.machine()} cores",
        "peers": {name: importlib.metadata.version(name) for name in pool_rows.OPTIONAL_PEERS},
    }
    for row_name, costs in costs_by_row.items():
        results[row_name] = {name: float(f"{cost:.4g}") for name, cost in costs.items()}
    lines = [f"{json.dumps(key, ensure_ascii=False)}: {json.dumps(value)}" for key, value in results.items()]
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    (RESULTS_DIRECTORY / f"{build}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--only", metavar="PATTERN", default="", help="run only the rows that match")
    selection.add_argument("--save", action="store_true", help="save the results for report.py")
    options = parser.parse_args()
    try:
        rows = [row for row in create_rows() if re.search(options.only, row.name.replace("`", ""))]
    except re.error as error:
        parser.error(f"--only must be a regular expression, not {options.only!r}: {error}")
    if not rows:
        parser.error(f"no row matches --only {options.only!r}")
    if missing_peers := ", ".join(
        name for name in pool_rows.OPTIONAL_PEERS if not pool_rows.is_installed(name)
    ):
        if options.save:
            parser.error(f"--save needs every peer; install {missing_peers}")
        print(f"Skipped, because they are not installed: {missing_peers}")

    exit_on_thread_error()
    gc.freeze()  # so that the collections between samples do not traverse every imported module
    print("Row, our cost per operation, and each other implementation's cost over ours")
    costs_by_row = {}
    for row in rows:
        costs = costs_by_row[row.name] = measure_row(row)
        exit_if_gil_was_enabled()
        print(format_row(row, costs), flush=True)
    if options.save:
        save_results(costs_by_row)


if __name__ == "__main__":
    main()
