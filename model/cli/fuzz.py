"""`fuzz`: run a campaign in each process, and report the first counterexample."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import time

from ..engine import escape_controls
from ..fuzz.campaign import create_job_campaign
from ..fuzz.schedule_search import Statistics
from ..properties.check_target import CheckTarget
from ..properties.counterexample import Counterexample
from .check import in_parallel
from .exit_status import HOLDS, INCONCLUSIVE, VIOLATED
from .output import print_line, print_progress


def _run_campaign(
    load: Callable[[], CheckTarget], deadline: float, seed: int, job_count: int, job_index: int
) -> tuple[Counterexample | None, Statistics]:
    campaign = create_job_campaign(load(), seed, deadline - time(), job_index, job_count)
    return campaign.run(), campaign.statistics


def fuzz(load: Callable[[], CheckTarget], seed: int, seconds: float, jobs: int = 1, options: str = "") -> int:
    """Run the command and return its exit status. `options` are those that a `replay` command needs."""
    target, deadline = load(), time() + seconds
    print_line(f"fuzz: seed {seed}, {seconds:g} s, {len(target.properties)} properties and the model")
    total, run_campaign = Statistics(), partial(_run_campaign, load, deadline, seed, jobs)
    with closing(in_parallel(run_campaign, range(jobs), jobs)) as completions:  # type: ignore[type-var]
        for completion in completions:
            if completion is not None:
                counterexample, statistics = completion
                if counterexample is not None:
                    print_line(counterexample.format(options))
                    return VIOLATED
                total.update(statistics)
            print_progress(
                f"fuzz: {deadline - time():.0f} s left" if time() < deadline else "fuzz: finishing"
            )
    return _report_coverage(target, total)


def _report_coverage(target: CheckTarget, total: Statistics) -> int:
    print_line(escape_controls(total.coverage.describe(target)))
    counts = f"{total.run_count:,} sampled runs of {total.scenario_count:,} scenarios"
    if gaps := total.coverage.list_gaps(target, include_builtin=False):
        print_line(escape_controls(f"INCONCLUSIVE after {counts}: {'; '.join(gaps)}"))
        return INCONCLUSIVE
    for gap in total.coverage.list_gaps(target, include_builtin=True):
        print_line(escape_controls(f"warning: {gap}"))
    print_line(f"HOLDS in {counts}, through {total.state_count:,} states")
    return HOLDS
