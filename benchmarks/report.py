"""Generate docs/benchmarks.md and docs/speed.svg from the results that `speed.py --save` wrote."""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from measurement import OURS, STANDARD, Row
from pool_rows import CONCURRENT_SUBMIT_ROW, SUBMIT_ROW
from speed import RESULTS_DIRECTORY, create_rows
from sweep_rows import SIZES

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
BUILD_TITLES = {"3.11": "3.11", "3.13": "3.13", "3.14t": "3.14, no GIL"}
CHARTED_BUILD = "3.13"
LOSS_RATIO = 0.9
GROWTH_FACTOR = 3

Results = dict[str, dict[str, Any]]  # by build, then by row

# The first pattern that matches a row's name gives the cause that a profile showed.
CAUSES = {
    "Create a pool|Pool lifetime": (
        "Validating the settings and five updates of the control state take about 350 Python calls"
    ),
    "Start and stop|cached_thread_pool": "Each start and exit of a worker updates the control state",
    "Directory walk": (
        "Each `wait` visits every pending future. Faster submission leaves more of them pending, so it makes "
        "more visits"
    ),
    "cancel_futures|shutdown_now": "Each task needs an atomic claim, in a dictionary allocated for it",
    "`cancel`|`remove`|set_result": (
        "The call also claims, counts and dequeues the task. The standard pool leaves it for a worker to "
        "discard later, which is not timed"
    ),
    r"wait\(": "Registering a waiter is a Python call for each future, not a `list.append`",
    "Queue subclass|submit_prioritized|submit_delayed|`schedule`": (
        "Without the GIL, contention for the queue's lock costs a thread switch every few tasks"
    ),
    "CallerRunsPolicy": "A task is rejected and passed to the policy first. The baseline never rejects",
    "blocking_input": "Each call starts a reader thread",
    "`import`": "It loads the standard pool, `typing` and about 75 modules of its own",
}

PAGE = """\
# Benchmarks

Each cell is the standard library's cost divided by ours, so above 1 is faster, followed by our cost per
task or item. A row that names another baseline uses that one.

{table}

An option adds Python calls to each task, and most allocate its instance dictionary. A priority takes the
queue's lock twice and does a binary search. Timing reads the clock three times and updates two histograms.
A `key` takes about 40 calls to grant and pass on its permit without a lock.

Other pools, as their cost divided by ours:

{peer_table}

## Where it loses

Of {row_count} rows, these fell below {loss_ratio} times the speed of their baseline on some build, or their
cost per operation grew more than {growth_factor} times from the smallest size to the largest.

{loss_table}

## Method

- The implementations take turns in one process, with default settings and 4 workers. A task is a Python
  function that returns its argument, unless the row says otherwise. A queue row moves shuffled integers
  between two threads.
- Every result is checked, and an exception on any thread fails the run.
- A figure is the median of 3 to 201 samples after one warm-up; memory, CPU time and the largest burst are
  measured once. Rows that consist mostly of thread switches can differ by a third between runs,
  and without the GIL by a factor of three. On 3.11 the standard pool's cost varies too, so the first row
  ranges from 7.7x to 11x over six runs.
- The rows that the table omits vary the worker count, and sweep the public methods and options at sizes
  {sizes}, on the main thread and off it. `benchmarks/results/` has all their figures.
- Measured on {machine} with CPython {versions}, against {peers}.

```sh
pip install '.[bench]' Cython setuptools wheel
pip install --no-build-isolation fastthreadpool    # its build needs Cython, and does not declare it
python benchmarks/speed.py --only 'submit|Queue'   # the rows whose names match
python benchmarks/speed.py --save                  # every row; set PYTHON_GIL=0 on a free-threaded build
python benchmarks/report.py                        # this page and the chart, from the saved results
```

The checker's figures are in [what is verified](verification.md) and [explore](explore.md).
"""


def format_table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def compute_ratio(costs: dict[str, float]) -> float | None:
    """The baseline's cost over ours. The baseline is the first implementation after ours."""
    baseline_cost = next((cost for name, cost in costs.items() if name != OURS), None)
    return None if baseline_cost is None else baseline_cost / costs[OURS]


def format_cell(row: Row, costs: dict[str, float]) -> str:
    return f"**{format_number(compute_ratio(costs) or 0)}x** {format_number(costs[OURS])} {row.unit}"


def list_peer_lines(rows: list[Row], results: Results) -> Iterator[list[str]]:
    """For each row with peers, the fastest peer on each build."""
    for row in rows:
        cells = []
        for costs in (build_results[row.name] for build_results in results.values()):
            if STANDARD in costs and (peers := sorted(costs.keys() - {OURS, STANDARD}, key=costs.get)):
                cells.append(f"**{format_number(costs[peers[0]] / costs[OURS])}x** {peers[0]}")
        if cells:
            yield [row.name.partition(", against")[0], *cells]


def find_losses(rows: list[Row], costs_by_row: dict[str, Any]) -> dict[str, str]:
    """Describe the worst figure of each row or series that loses on one build."""
    worst_ratios: dict[str, float] = {}
    series_costs: dict[str, list[float]] = {}
    for row in rows:
        name = (row.growth_series or row.name).removesuffix(", off the main thread")
        if (ratio := compute_ratio(costs_by_row[row.name])) is not None and ratio < LOSS_RATIO:
            worst_ratios[name] = min(ratio, worst_ratios.get(name, ratio))
        if row.growth_series is not None:
            series_costs.setdefault(row.growth_series, []).append(costs_by_row[row.name][OURS])
    losses = {name: f"{ratio:.2f}x" for name, ratio in worst_ratios.items()}
    for series, costs in series_costs.items():
        if costs[-1] > GROWTH_FACTOR * costs[0]:
            growth = f"grows {format_number(costs[-1] / costs[0])}x"
            losses.setdefault(series.removesuffix(", off the main thread"), growth)
    return losses


def list_loss_lines(rows: list[Row], results: Results) -> Iterator[list[str]]:
    losses_by_build = [find_losses(rows, build_results) for build_results in results.values()]
    for name in dict.fromkeys(name for losses in losses_by_build for name in losses):
        cause = next((cause for pattern, cause in CAUSES.items() if re.search(pattern, name)), None)
        if cause is None:
            print(f"no pattern in CAUSES matches the losing row {name!r}", file=sys.stderr)
        cells = [losses.get(name, "") for losses in losses_by_build]
        yield [name.removeprefix("Sweep: "), *cells, cause or "Not profiled"]


def render_page(rows: list[Row], results: Results) -> str:
    titles, environment = list(BUILD_TITLES.values()), results[CHARTED_BUILD]
    headline_lines = (
        [row.name, *(format_cell(row, build_results[row.name]) for build_results in results.values())]
        for row in rows
        if row.is_headline
    )
    return PAGE.format(
        table=format_table(["Work", *titles], headline_lines),
        peer_table=format_table(["Fastest other pool", *titles], list_peer_lines(rows, results)),
        loss_table=format_table(["Work", *titles, "Cause"], list_loss_lines(rows, results)),
        row_count=len(rows),
        loss_ratio=LOSS_RATIO,
        growth_factor=GROWTH_FACTOR,
        sizes=" / ".join(f"{size:,}" for size in SIZES),
        machine=environment["machine"],
        versions=", ".join(build_results["python"] for build_results in results.values()),
        peers=", ".join(f"{name} {version}" for name, version in environment["peers"].items()),
    )


def draw_chart(costs_by_row: dict[str, Any], path: Path) -> None:
    importlib.import_module("matplotlib").rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0"})
    figure = importlib.import_module("matplotlib.figure").Figure(figsize=(9, 2.6), layout="constrained")
    for axes, row_name in zip(figure.subplots(1, 2), (SUBMIT_ROW, CONCURRENT_SUBMIT_ROW), strict=True):
        costs = costs_by_row[row_name]
        names = sorted(costs, key=costs.get, reverse=True)
        colours = ["#1a7f37" if name == OURS else "#9aa4af" for name in names]
        axes.bar_label(
            axes.barh(names, [costs[name] for name in names], color=colours), fmt="%.2f", padding=3
        )
        axes.set(title=row_name.replace("`", ""), xlabel="µs per task (lower is faster)")
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"CPython {costs_by_row['python']}, {costs_by_row['machine']}, 4 workers", fontsize=9)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    rows, results = create_rows(), {}
    for build in BUILD_TITLES:
        path = RESULTS_DIRECTORY / f"{build}.json"
        results[build] = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        if missing_row := next((row.name for row in rows if row.name not in results[build]), None):
            sys.exit(f"{path} lacks the row {missing_row!r}; run speed.py --save on Python {build}")
    (DOCS_DIRECTORY / "benchmarks.md").write_text(render_page(rows, results), encoding="utf-8")
    draw_chart(results[CHARTED_BUILD], DOCS_DIRECTORY / "speed.svg")


if __name__ == "__main__":
    main()
