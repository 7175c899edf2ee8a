"""Mutate the pool one location at a time, and report what kills each mutant. Needs Python 3.14.

    python tests/checker/mutation [--only PATTERN ...] [--sample N --seed S] [--retry] [--budget S]
    python tests/checker/mutation --record < FILE

Each line of FILE is `ID equivalent|speed|open REASON`, `ID killer NAME` for a scenario or a test, or
`ID fork|exit|collection|platform TEST`.
Progress is kept in build/mutation/, so a second run continues the first. The exit status is 1 if a mutant
survives the checker with no accepted reason, and 3 if the run is incomplete.
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from checker.mutation import profiling, pytest_trial
from checker.mutation.mutants import generate_mutants
from checker.mutation.trials import format_result, load_results, run_trials
from checker.mutation.verdicts import (
    ACCEPTED_CATEGORIES,
    CATEGORIES,
    EXEMPT_CATEGORIES,
    KILLER_CATEGORIES,
    Verdict,
    delete_verdict,
    load_verdicts,
    save_verdict,
)
from checker.seeding import read_pool_sources
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios

OUTCOMES = {
    "check": "killed by a scenario",
    "inconclusive": "make a scenario inconclusive or hang",
    "unschedulable": "killed by a test, in a function that the checker cannot run",
    "fork": "killed by a test, and have an effect only after a fork",
    "exit": "killed by a test, and have an effect only at the interpreter's exit",
    "collection": "killed by a test, and have an effect only when an object is collected",
    "platform": "killed by a test, and have an effect only on real threads or another interpreter",
    "test": "killed only by a test, with no reason why the checker cannot",
    "equivalent": "accepted as equivalent",
    "speed": "accepted as changing only speed",
    "open": "survive, and are known to change behaviour",
    "survived": "survive with no verdict",
    "not run": "not run",
}
KILLED_OUTCOMES = ("check", "test")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="an id, or such as 'core._worker:*'")
    add("--sample", type=int, metavar="N", help="only the first N in the order that --seed gives")
    add("--seed", type=int, default=0, metavar="S")
    add("--seconds", type=float, default=float("inf"), metavar="S", help="start no trial after this time")
    add("--budget", type=float, default=1, metavar="S", help="seconds of scenarios, and of tests, per mutant")
    add("--jobs", type=int, default=os.cpu_count() or 1, metavar="N")
    add("--retry", action="store_true", help="run again the mutants that no scenario killed")
    add("--record", action="store_true", help="verify and save the verdicts on standard input")
    return parser.parse_args()


def passes_without_mutant(name, scenarios):
    """Return whether the scenario or the test `name` passes. Raises `LookupError` if there is none."""
    if name in scenarios:
        result = scenarios[name].search(CheckTarget())
        return result.counterexample is None and result.incomplete_reason is None
    return pytest_trial.run_tests(None, [name], pytest_trial.NAMED_TEST_TIMEOUT_SECONDS) is None


def record_verdicts(lines, mutants, scenarios, job_count):
    """Save each verdict of `lines`, a killer only if it fails on its mutant. Returns the exit status."""
    mutants_by_id, verdicts = {mutant.id: mutant for mutant in mutants}, {}
    for line in filter(str.strip, lines):
        fields = line.strip().split(maxsplit=2)
        if len(fields) < 3 or fields[0] not in mutants_by_id or fields[1] not in CATEGORIES:
            return f"expected a mutant's id, one of {CATEGORIES} and a reason or a name, not {line!r}"
        verdicts[mutants_by_id[fields[0]]] = Verdict(*fields[1:])
    killers = {mutant: v.detail for mutant, v in verdicts.items() if v.category in KILLER_CATEGORIES}
    results = load_results()
    for name in set(killers.values()) - {result.get("killer") for result in results.values()}:
        if not passes_without_mutant(name, scenarios):
            return f"{name} fails on the unmodified pool, so it cannot be a killer"
    finished = run_trials(killers, scenarios, results, 0, job_count)
    killed = {mutant for mutant in finished if results[mutant.id]["outcome"] in KILLED_OUTCOMES}
    saved = [mutant for mutant in verdicts if mutant in killed or mutant not in killers]
    for mutant in saved:
        save_verdict(mutant, verdicts[mutant])
    print(f"saved {len(saved)} of {len(verdicts)} verdicts")
    return len(saved) < len(verdicts)


def classify_mutant(mutant, verdict, outcome):
    """Return the key of `OUTCOMES` for `mutant`, given its verdict, if any, and the outcome of its trial."""
    category = verdict and verdict.category
    if outcome == "test" and mutant.is_unschedulable:
        return "unschedulable"
    if outcome == "test":
        return category if category in EXEMPT_CATEGORIES else outcome
    is_explained = outcome in ("survived", "not run") and category not in (None, *KILLER_CATEGORIES)
    return category if is_explained else outcome


def report_outcomes(mutants, verdicts, results):
    """Print the number of `mutants` with each outcome, and the survivors. Returns the exit status."""
    outcomes = {}
    for mutant in mutants:
        outcome, verdict = results.get(mutant.id, {"outcome": "not run"})["outcome"], verdicts[mutant]
        outcomes[mutant] = classify_mutant(mutant, verdict, outcome)
        if outcomes[mutant] == "open":
            print(format_result(mutant, {"outcome": "open", "detail": verdict.detail}))
        elif outcomes[mutant] in ("survived", "test"):
            print(format_result(mutant, results[mutant.id]))
        elif verdict and verdict.category in ACCEPTED_CATEGORIES and outcomes[mutant] != verdict.category:
            print(f"wrong verdict: {format_result(mutant, results[mutant.id])}")
    counts = Counter(outcomes.values())
    for outcome, description in OUTCOMES.items():
        print(f"{counts[outcome]:6} {description}")
    return 1 if counts["survived"] or counts["open"] or counts["test"] else 3 if counts["not run"] else 0


def main():
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    mutants, scenarios = generate_mutants(read_pool_sources()), load_scenarios()
    if arguments.record:
        return record_verdicts(sys.stdin, mutants, scenarios, arguments.jobs)
    unmatched_verdicts = load_verdicts()
    verdicts = {mutant: unmatched_verdicts.pop((mutant.module, mutant.key), None) for mutant in mutants}
    for module, key in unmatched_verdicts:
        print(f"deleted the verdict of a mutant that no longer exists: {module} {key}")
        delete_verdict(module, key)
    mutants = [m for m in mutants if any(p == m.id or fnmatchcase(str(m), p) for p in arguments.only)]
    if arguments.sample is not None:
        mutants.sort(key=lambda mutant: random.Random(f"{arguments.seed} {mutant.id}").random())
        del mutants[arguments.sample :]

    profiling.profile_scenarios(scenarios, arguments.jobs)
    profiling.profile_tests(arguments.jobs)
    results, killers = load_results(), {}
    retried_outcomes = ("survived", "test") if arguments.retry else ()
    for mutant in mutants:
        category, detail = verdicts[mutant] or (None, None)
        is_due = results[mutant.id]["outcome"] in retried_outcomes if mutant.id in results else True
        if is_due and (arguments.retry or category in (None, *KILLER_CATEGORIES)):
            killers[mutant] = detail if category in KILLER_CATEGORIES else None
    finished_count = len(
        [*run_trials(killers, scenarios, results, arguments.budget, arguments.jobs, deadline)]
    )
    print(f"\n{len(mutants)} of {len(verdicts)} mutants selected, {finished_count} run now")
    return report_outcomes(mutants, verdicts, results)


if __name__ == "__main__":
    sys.exit(main())
