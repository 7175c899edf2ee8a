"""The state machine and the campaign: on the pool, on a user's subclass, and on seeded bugs."""

from contextlib import closing
from decimal import Decimal
from itertools import product
from math import inf

import hypothesis
import pytest
from checker.seeding import load_bugs
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test
from verified_pool import ThreadPoolExecutor
from verified_pool.model.calls import AwaitTermination, CustomCall, Result, Shutdown, Submit
from verified_pool.model.cli.replay import replay_token
from verified_pool.model.config import Config
from verified_pool.model.engine import Bounds, Token, TokenError
from verified_pool.model.fuzz import PoolMachine, tokens
from verified_pool.model.fuzz.campaign import Campaign
from verified_pool.model.fuzz.corpus import mutated_workloads, select_corpus
from verified_pool.model.fuzz.phased_race import Phase, PhasedRace
from verified_pool.model.fuzz.schedule_search import ScheduleSearch
from verified_pool.model.fuzz.state_machine import Falsified
from verified_pool.model.linearizability.scenario import LinearizabilityScenario
from verified_pool.model.properties.check_target import CheckTarget, create_target
from verified_pool.model.properties.checker import UsageError
from verified_pool.model.scenarios import load_scenarios
from verified_pool.model.workloads.base import WorkloadScenario
from verified_pool.model.workloads.imap import ImapWorkload
from verified_pool.specs import invariant, operation

SEEDED = hypothesis.settings(PoolMachine.TestCase.settings, derandomize=True)


class CountingPool(ThreadPoolExecutor):
    completed_count = 0

    def after_execute(self, task, error):
        self.completed_count += 1


class CountingMachine(PoolMachine):
    pool_class = CountingPool
    schedules = 3


TestCountingPool = CountingMachine.TestCase
TestCountingPool.settings = hypothesis.settings(SEEDED, max_examples=10)


def create_race(*callers, config=None):
    return PhasedRace("fuzz", config or Config(1), (), (Phase(callers),), bounds=Bounds(1))


def create_buggy_target(bug_name):
    return CheckTarget(sources=load_bugs()[bug_name].sources())


def list_calls(counterexample):
    return [row.action for row in counterexample.rows if not row.is_minor and row.action.endswith(")")]


FAULT_BOUNDS = ("timeouts", "start_failures", "signals")
EXPECTED_CASES = {
    PhasedRace,
    WorkloadScenario,
    LinearizabilityScenario,
    *product(FAULT_BOUNDS, (False, True)),
}


def collect_cases(scenarios):
    faults = {(name, bool(getattr(scenario.bounds, name))) for scenario in scenarios for name in FAULT_BOUNDS}
    return {*map(type, scenarios), *faults}


@pytest.fixture(scope="module")
def generated_scenarios():
    scenarios = []

    class RecordingMachine(PoolMachine):
        def find_counterexample(self, scenario):
            scenarios.append(scenario)

    # Some cases are one draw in twenty, and what a seed draws depends on the interpreter and its modules.
    settings = hypothesis.settings(PoolMachine.TestCase.settings, max_examples=100, database=None)
    for seed in range(30):
        run_state_machine_as_test(hypothesis.seed(seed)(RecordingMachine), settings=settings)
        if collect_cases(scenarios) == EXPECTED_CASES:
            break
    return scenarios


def test_machine_generates_every_kind_of_scenario_and_fault(generated_scenarios):
    assert collect_cases(generated_scenarios) == EXPECTED_CASES


def test_every_generated_scenario_survives_its_token(generated_scenarios):
    for scenario in generated_scenarios:
        token = Token.decode(Token(tokens.encode_scenario(scenario), (), "").encode())
        assert tokens.decode_scenario(CheckTarget(), token) == scenario


@pytest.mark.parametrize("encoded", [{"eval": {}}, {"Config": {}}, {"PhasedRace": {"size": 1}}, {}, 3])
def test_token_that_names_no_scenario_is_rejected(encoded):
    with pytest.raises(TokenError, match="outdated"):
        replay_token(CheckTarget(), Token({tokens.PAYLOAD_KEY: encoded}, (), "").encode())


def test_campaign_on_correct_pool_holds_and_is_repeatable():
    first, second = (Campaign(CheckTarget(), 1, inf, max_scenarios=3) for _ in range(2))
    assert (first.run(), second.run()) == (None, None)
    assert first.statistics == second.statistics
    assert first.statistics.run_count > first.statistics.scenario_count == 3


def test_jobs_partition_corpus_and_subclass_has_none():
    class Subclass(ThreadPoolExecutor):
        pass

    whole = select_corpus(CheckTarget(), 0, 1)
    parts = [scenario.name for index in range(3) for scenario in select_corpus(CheckTarget(), index, 3)]
    assert sorted(parts) == sorted(scenario.name for scenario in whole) and len(whole) > 500
    assert not select_corpus(create_target(Subclass, ()), 0, 1)


def test_races_of_corpus_are_reversed_first_and_token_replays():
    target = create_buggy_target("cancel-against-grant")
    scenario = load_scenarios()["handshake/cancel-against-grant"]
    counterexample = Campaign(target, 1, inf, corpus=[scenario], max_scenarios=1, shrink_seconds=0).run()
    assert Token.decode(counterexample.token).payload["scenario"] == scenario.name
    assert replay_token(target, counterexample.token).name == counterexample.name


def test_corpus_is_later_sampled_beyond_its_bounds(monkeypatch):
    monkeypatch.setattr(ScheduleSearch, "reverse_races", lambda *_: None)
    monkeypatch.setattr(PoolMachine, "teardown", lambda _: None)
    target, scenario = create_buggy_target("offer-twice"), load_scenarios()["handshake/offer-twice"]
    counterexample = Campaign(target, 1, inf, corpus=[scenario], max_scenarios=50, shrink_seconds=0).run()
    assert Token.decode(counterexample.token).payload["preemptions"] > scenario.bounds.preemptions
    assert replay_token(target, counterexample.token).name == counterexample.name


@hypothesis.settings(derandomize=True, database=None, max_examples=20, deadline=None)
@hypothesis.given(st.data())
def test_mutated_workload_is_close_to_one_of_corpus(data):
    donor = ImapWorkload(("late",) * 7, 5, 9, 8, False, True, True, 6, "shutdown", 7)
    mutant = vars(data.draw(mutated_workloads(donor)))
    workloads = [getattr(scenario, "workload", None) for scenario in select_corpus(CheckTarget(), 0, 1)]
    seeds = [workload for workload in workloads if type(workload) is ImapWorkload]
    distance = min(sum(value != getattr(seed, name) for name, value in mutant.items()) for seed in seeds)
    assert distance <= 3 and any(value == getattr(donor, name) for name, value in mutant.items())


def test_users_property_fails_with_shrunk_trace():
    @invariant
    def nothing_runs(s):
        return not any(s.runs)

    class Machine(PoolMachine):
        properties = (nothing_runs,)
        configs = st.just(Config(2))
        schedules = 2

    with pytest.raises(Falsified, match="VIOLATED nothing_runs") as failure:
        run_state_machine_as_test(Machine, settings=SEEDED)
    assert list_calls(failure.value.counterexample) == ["submit(task 0)"]


def test_campaign_finds_shrinks_and_replays_seeded_bug():
    target = create_buggy_target("result-is-lost")
    counterexample = Campaign(target, 1, inf, max_scenarios=50, shrink_seconds=inf).run()
    assert list_calls(counterexample) == ["submit(task 0)"]
    assert replay_token(target, counterexample.token) == counterexample


def test_sampling_finds_stranded_task_and_focus_reproduces_it():
    scenario = create_race((Submit(0),), (Submit(1),), (Shutdown(),))
    with closing(ScheduleSearch(create_buggy_target("stranded-task"), 1)) as search:
        failure = search.find_failure(scenario, 500, focus=())
        assert (failure.counterexample.name, failure.preemption_count) == ("work_has_worker", 1)
        assert search.find_failure(scenario, 40, focus=failure.change_points) is not None


def test_caller_that_awaits_termination_late_is_no_deadlock():
    scenario = create_race(
        (Submit(0, rank=2), Result(0), AwaitTermination()), config=Config(1, queue="delay")
    )
    with closing(ScheduleSearch(CheckTarget(), 1)) as search:
        assert search.find_failure(scenario, 5) is None


class MeteredPool(ThreadPoolExecutor):
    def __init__(self, *args, **kwargs):
        self.total = 0
        super().__init__(*args, **kwargs)

    def add(self, amount):
        total = self.total
        self.total += amount
        if self.total != total + amount:
            raise ValueError("concurrent update")


@operation(amount=st.integers(1, 3))
def add_amount(pool, amount):
    pool.add(amount)


def test_users_rule_is_raced_against_other_calls():
    class Machine(PoolMachine):
        pool_class = MeteredPool
        configs = st.just(Config(1))

        @rule(amount=st.integers(1, 3))
        def add(self, amount):
            self.add_call(MeteredPool.add, amount=amount)
            self.add_call(MeteredPool.add, amount=1)

    settings = hypothesis.settings(SEEDED, stateful_step_count=2, phases=[hypothesis.Phase.generate])
    with pytest.raises(Falsified, match="concurrent update") as failure:
        run_state_machine_as_test(Machine, settings=settings)
    assert "add(amount=1)" in list_calls(failure.value.counterexample)


def test_add_call_rejects_non_function():
    with pytest.raises(TypeError, match=r"such as MyPool.pause, not 'pause'"):
        PoolMachine().add_call("pause")


def test_campaign_races_users_operation_and_token_replays_it():
    target = create_target(MeteredPool, [add_amount])
    counterexample = Campaign(target, 1, inf, max_scenarios=200, shrink_seconds=0).run()
    assert "concurrent update" in counterexample.detail
    assert replay_token(target, counterexample.token) == counterexample
    with pytest.raises(UsageError, match="operation 'add_amount'"):
        replay_token(create_target(MeteredPool, []), counterexample.token)


def test_token_with_non_literal_argument_says_how_to_repeat_the_run():
    scenario = create_race((CustomCall("add_amount", (("amount", Decimal(1)),), add_amount.function),))
    with pytest.raises(UsageError, match=r"not Python literals.*--seed"):
        tokens.decode_scenario(CheckTarget(), Token(tokens.encode_scenario(scenario), (), ""))
