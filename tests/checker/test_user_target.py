"""A user's subclass and invariant raise no false alarm in any workload, although they add a monitor."""

import sys
from types import SimpleNamespace

from verified_pool import ThreadPoolExecutor
from verified_pool.model.harness.shared_instrumentation import SharedInstrumentation
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios
from verified_pool.model.workloads.base import WorkloadScenario
from verified_pool.specs import invariant


class HookedPool(ThreadPoolExecutor):
    def before_execute(self, thread, task):
        pass


@invariant
def worker_count_is_not_negative(s):
    """The count is never negative."""
    return s.worker_count >= 0


def create_cancel_scope(shield):
    raise TypeError("like AnyIO's, this needs an asyncio task, which the checker's event loop does not have")


def test_first_schedule_of_each_workload_holds(monkeypatch):
    monkeypatch.setitem(sys.modules, "anyio", SimpleNamespace(CancelScope=create_cancel_scope))
    target = CheckTarget(HookedPool, properties=[*CheckTarget().properties, worker_count_is_not_negative])
    scenarios = [scenario for scenario in load_scenarios().values() if isinstance(scenario, WorkloadScenario)]
    instrumentation, failures, evaluated = SharedInstrumentation(target), {}, set()
    try:
        for scenario in sorted(scenarios, key=lambda scenario: scenario.bounds.signals):
            result = scenario.search_instrumented(instrumentation.instrument(scenario), 0, 0)
            evaluated |= result.coverage.evaluated
            if result.counterexample is not None:
                failures[scenario.name] = result.counterexample.format()
    finally:
        instrumentation.close()
    assert not failures, "\n".join(failures.values())
    assert "worker_count_is_not_negative" in evaluated
