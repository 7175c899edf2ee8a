"""Bugs found, and the time to find each, on the corpus of tests/explore: `explore` against frontrun.

    frontrun python benchmarks/explore.py

Both run each program's tasks on plain threads, with default settings apart from frontrun's time limits.
Two more columns show frontrun without its ten reproductions of a failure, and ours with the tasks on a pool.
The tools take turns, each in a process of its own that has used it before. Each time is the median of three.
"""

from __future__ import annotations

import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

from verified_pool.model import FailingSchedule, explore

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "explore"))
corpus: Any = importlib.import_module("corpus")

ROUNDS = 3


def run_explore(program: Any, launch: object) -> bool:
    try:
        explore(corpus.create_scenario(program, False, launch))
    except FailingSchedule:
        return True
    return False


def run_frontrun(program: Any, **options: Any) -> bool:
    import frontrun  # only in its own process

    workers = [
        lambda state, index=index: state.get_tasks()[index]()
        for index in range(len(program(False).get_tasks()))
    ]
    limits = {"total_timeout": 5, "timeout_per_run": 2, "deadlock_timeout": 1}
    try:
        result = frontrun.explore(
            partial(program, False), workers, program.check_invariant, **limits, **options
        )
    except (AttributeError, IndexError, RuntimeError):  # it passes a worker's exception on
        return True
    return result.property_holds is False


TOOLS: dict[str, Callable[[Any], bool]] = {
    "ours": partial(run_explore, launch=corpus.run_on_threads),
    "ours, on a pool": partial(run_explore, launch=corpus.run_on_pool),
    "frontrun": run_frontrun,
    "frontrun, once": partial(run_frontrun, reproduce_on_failure=0),
}


def measure_milliseconds(tool: Callable[[Any], bool], program: Any) -> float | None:
    """The time to find the bug, or None if it was missed in every round."""
    times = []
    for _ in range(ROUNDS):
        start_time = time.perf_counter()
        if tool(program):
            times.append((time.perf_counter() - start_time) * 1000)
    return statistics.median(times) if times else None


def measure_first_use(tool: Callable[[Any], bool]) -> float:
    start_time = time.perf_counter()
    assert tool(corpus.LostUpdate)
    return (time.perf_counter() - start_time) * 1000


def print_row(label: str, cells: Iterable[object]) -> None:
    texts = [
        "missed" if cell is None else f"{cell:.1f}" if type(cell) is float else str(cell) for cell in cells
    ]
    print(f"{label:24}" + "".join(f"{text:>17}" for text in texts), flush=True)


def main(processes: dict[str, Pool]) -> None:
    print_row("ms to find", TOOLS)
    print_row(
        "(first use in a process)",
        [processes[name].apply(measure_first_use, [tool]) for name, tool in TOOLS.items()],
    )
    rows = []
    # The spin comes last, because frontrun leaves its thread spinning.
    for program in sorted(corpus.PROGRAMS, key=lambda program: program is corpus.SpinOnAClearedFlag):
        row = {
            name: processes[name].apply(measure_milliseconds, [tool, program]) for name, tool in TOOLS.items()
        }
        rows.append(row)
        print_row(program.__name__, row.values())
    print_row(f"found, of {len(rows)}", [sum(row[name] is not None for row in rows) for name in TOOLS])
    for name in ("frontrun", "frontrun, once"):
        ratios = [slow / fast for row in rows if (slow := row[name]) and (fast := row["ours"])]
        print(
            f"Against {name}: {statistics.median(ratios):.1f}x sooner in the median, where both find the bug"
        )


if __name__ == "__main__":
    with ExitStack() as stack:
        main({name: stack.enter_context(get_context("spawn").Pool(1)) for name in TOOLS})
