"""Run the trial of each mutant in a child process, and keep the results."""

import gc
import json
import multiprocessing
import multiprocessing.connection
import resource
import sys
import time

from checker.mutation import pytest_trial
from checker.mutation.profiling import OUTPUT_DIRECTORY
from checker.mutation.scenario_trial import ScenarioTrial
from checker.mutation.selection import count_nearby_kills, rank_candidates
from verified_pool.model.properties.check_target import CheckTarget

RESULTS_FILE = OUTPUT_DIRECTORY / "results.jsonl"
_HANG_CPU_SECONDS = 10  # beyond the budget
_NAMED_SCENARIO_CPU_SECONDS = 60
_MEMORY_LIMIT_BYTES = 8 << 30


def load_results():
    """Return the latest record of each mutant that has run, by id."""
    lines = RESULTS_FILE.read_text("utf-8").splitlines() if RESULTS_FILE.exists() else []
    return {record["id"]: record for record in map(json.loads, lines)}


def format_result(mutant, record):
    return f"{record['outcome']:12} {mutant.id} {mutant}  [{record.get('killer', '')} {record['detail']}]"


def run_trial(mutant, killer, scenarios, results, budget):
    """Return the outcome of `mutant` against `killer` or, if that is None, against the likeliest ones."""
    kill_weights, trial = count_nearby_kills(mutant, results), ScenarioTrial(mutant, scenarios)
    candidates = [] if mutant.is_unschedulable else rank_candidates(mutant, "scenario", kill_weights)
    if killer in scenarios:
        return trial.search(killer) or {"outcome": "survived", "detail": f"survives {killer}"}
    if killer is not None:
        failed_test = pytest_trial.run_tests(mutant, [killer], pytest_trial.NAMED_TEST_TIMEOUT_SECONDS)
    elif kill := trial.search_candidates(candidates, budget):
        return kill
    else:
        tests = rank_candidates(mutant, "test", kill_weights)
        failed_test = pytest_trial.run_candidates(mutant, tests, budget, kill_weights)
    detail = f"{len({name for name, _ in candidates})} scenarios reach it"
    if failed_test is None:
        return {"outcome": "survived", "detail": detail}
    return {"outcome": "test", "killer": failed_test, "detail": detail}


def _instrument_pool(scenarios):
    """Compile the pool with and without signal delivery points, for the children to inherit."""
    for has_signals in (False, True):
        scenario = next(
            scenario
            for name, scenario in scenarios.items()
            if not name.startswith("model/") and bool(scenario.bounds.signals) == has_signals
        )
        scenario.search(CheckTarget(), 0)
    gc.freeze()


def run_trials(killers, scenarios, results, budget, job_count, deadline=float("inf")):
    """Yield each mutant of `killers`, which gives its killer or None, once its record is in `results`."""
    pending, context, running = list(killers)[::-1], multiprocessing.get_context("fork"), {}
    if any(killer is None or killer in scenarios for killer in killers.values()):
        _instrument_pool(scenarios)

    def send_result(sender, mutant):
        cpu_seconds = (
            _NAMED_SCENARIO_CPU_SECONDS if killers[mutant] else int(1.5 * budget) + _HANG_CPU_SECONDS
        )
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES,) * 2)
        sender.send(run_trial(mutant, killers[mutant], scenarios, results.values(), budget))

    while running or (pending and time.monotonic() < deadline):
        while pending and len(running) < job_count and time.monotonic() < deadline:
            mutant, (receiver, sender) = pending.pop(), context.Pipe(duplex=False)
            process = context.Process(target=send_result, args=(sender, mutant), daemon=True)
            process.start()
            sender.close()
            running[receiver] = mutant, process
        for receiver in multiprocessing.connection.wait(list(running)):
            mutant, process = running.pop(receiver)
            try:
                record = receiver.recv()
            except EOFError:
                process.join()
                if process.exitcode > 0:
                    print(f"the trial of {mutant.id} {mutant} failed", file=sys.stderr)
                    continue
                record = {"outcome": "inconclusive", "detail": f"ended by signal {-process.exitcode}"}
            process.kill()
            record |= {"id": mutant.id, "module": mutant.module, "function": mutant.function_name}
            results[mutant.id] = record
            with RESULTS_FILE.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
            print(format_result(mutant, record), flush=True)
            yield mutant
