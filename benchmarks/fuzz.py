"""How many of the seeded bugs `fuzz` finds, and how soon.

python benchmarks/fuzz.py                                    # every seeded bug, with one seed
python benchmarks/fuzz.py --only stranded-task --seeds 10    # one bug, with ten seeds

A trial does the work of `verified-pool fuzz --seed N` on two cores: two campaigns of 30 s. It limits them by
CPU time, so that other load does not matter, and stops at the first violation.
A violation does not count if the unmodified pool fails in the same scenario.
"""

import argparse
import importlib
import random
import sys
from contextlib import closing
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time

from verified_pool.model import engine
from verified_pool.model.cli.check import in_parallel
from verified_pool.model.engine.runtime.execution import Execution
from verified_pool.model.engine.strategies.replay import execute
from verified_pool.model.fuzz.campaign import create_job_campaign
from verified_pool.model.fuzz.schedule_search import ScheduleSearch
from verified_pool.model.fuzz.tokens import PAYLOAD_KEY, decode_scenario
from verified_pool.model.harness.scenario_types import RealPoolScenario
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.properties.counterexample import Counterexample
from verified_pool.model.scenarios import load_scenarios

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
load_bugs = importlib.import_module("checker.seeding").load_bugs

JOB_COUNT = 2
CONTROL_RUN_COUNT = 20
MISSED, FALSE_ALARM = "MISSED", "FALSE ALARM"


def run_campaign(
    seconds: float, bug_name: str, seed: int, job_index: int
) -> tuple[Counterexample | None, float]:
    """Return one process's counterexample, and its CPU seconds from the start of the process."""
    target = CheckTarget(sources=load_bugs()[bug_name].sources())
    remaining = seconds - process_time()
    campaign = create_job_campaign(
        target, seed, remaining, job_index, JOB_COUNT, shrink_seconds=0, clock=process_time
    )
    return campaign.run(), process_time()


def run_trial(seconds: float, bug_name: str, seed: int) -> tuple[str, float]:
    """Return the violated property, MISSED or FALSE_ALARM, and the seconds until then."""
    run_job = partial(run_campaign, seconds, bug_name, seed)
    with closing(in_parallel(run_job, range(JOB_COUNT), JOB_COUNT)) as completions:  # type: ignore[type-var]
        found = next((result for result in completions if result is not None and result[0] is not None), None)
    if found is None or found[0] is None:
        return MISSED, seconds
    return FALSE_ALARM if fails_without_bug(found[0]) else found[0].name, found[1]


def fails_without_bug(counterexample: Counterexample) -> bool:
    """Return whether the unmodified pool fails in the counterexample's schedule, or in a sampled one."""
    target, token = CheckTarget(), engine.Token.decode(counterexample.token)
    is_generated = PAYLOAD_KEY in token.payload
    scenario = decode_scenario(target, token) if is_generated else load_scenarios()[token.payload["scenario"]]
    assert isinstance(scenario, RealPoolScenario)
    recorded_options = dict(token.choices)

    def follow_token(run: Execution, options: list[engine.SchedulingChoice]) -> engine.SchedulingChoice:
        return next((option for option in options if option == recorded_options.get(run.tick)), options[0])

    with scenario.instrument(target) as instrumented_pool:
        main_thread, monitor = scenario.prepare(instrumented_pool)
        run = Execution(scenario.bounds.with_preemptions(token.payload["preemptions"]), monitor, follow_token)
        execute(run, main_thread)
    if run.failure is not None:
        return True
    with closing(ScheduleSearch(target, 0)) as search:
        return search.find_failure(scenario, CONTROL_RUN_COUNT, focus=()) is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="names of seeded bugs")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="trials for each bug")
    parser.add_argument("--first-seed", type=int, default=1, metavar="N")
    parser.add_argument("--seconds", type=float, default=30, help="CPU seconds for each campaign")
    parser.add_argument("--sample", type=int, metavar="N", help="only N bugs, in a fixed random order")
    arguments = parser.parse_args()
    bug_names = [name for name in load_bugs() if any(fnmatchcase(name, p) for p in arguments.only)]
    if arguments.sample is not None:
        bug_names = random.Random(0).sample(bug_names, len(bug_names))[: arguments.sample]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    trials = [(name, seed) for name in bug_names for seed in seeds]
    if not trials:
        parser.error(f"--only {' '.join(arguments.only)} with --seeds {arguments.seeds} selects no trial")

    detection_times = []
    for bug_name, seed in trials:
        outcome, seconds = run_trial(arguments.seconds, bug_name, seed)
        print(f"{bug_name:55} seed {seed:<3} {seconds:5.1f} s  {outcome}", flush=True)
        if outcome not in (MISSED, FALSE_ALARM):
            detection_times.append(seconds)
    print(
        f"found in {len(detection_times)} of {len(trials)} trials ({len(detection_times) / len(trials):.0%})"
    )
    if detection_times:
        print(f"seconds to find: median {median(detection_times):.1f}, maximum {max(detection_times):.1f}")


if __name__ == "__main__":
    main()
