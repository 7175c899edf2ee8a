"""Both commands drive every public method: a new one fails here until it has an operation or a workload."""

import inspect
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

import hypothesis
import verified_pool
from hypothesis import strategies as st
from verified_pool.model import engine
from verified_pool.model.calls import CALL_TYPES, Call, CustomCall, Signalled
from verified_pool.model.engine.instrumentation.module_loader import INSTRUMENTED
from verified_pool.model.harness.instrumented_pool import instrument_pool
from verified_pool.model.harness.scenario_types import RealPoolScenario
from verified_pool.model.linearizability.scenario import LinearizabilityScenario
from verified_pool.model.operations import Situation, load_operations
from verified_pool.model.pool_adapter.instrumentation import list_pool_modules
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios
from verified_pool.model.workloads.base import Workload

# These read the machine's cores and real time, or need a third-party library.
UNSCHEDULABLE_MODULES = ("verified_pool.features._sizing", "verified_pool.exporters")
UNSCHEDULABLE_NAMES = {"recommend_size"}
# These call no method that the other scenarios do not, so the test skips them to save time.
REPEATING_GROUPS = ("admit/", "blocked/", "busy/", "idle/", "queue-signal/", "signal/")
DRIVEN_SPECIAL_METHODS = {
    "__aenter__", "__aexit__", "__call__", "__contains__", "__enter__", "__exit__", "__iter__", "__len__",
}  # fmt: skip


def get_code_key(code):
    """Instrumented code has the same file, first line and name as the original."""
    return code.co_filename, code.co_firstlineno, code.co_name


def iterate_public_functions():
    """Yield each public function, method, property getter and setter, after a suffix for its name."""
    for name in verified_pool.__all__:
        value = getattr(verified_pool, name)
        if inspect.isfunction(value):
            yield "", value
        elif inspect.isclass(value) and not getattr(value, "_is_protocol", False):
            for member_name in dir(value):
                member = inspect.getattr_static(value, member_name)
                if not member_name.startswith("_") or member_name in DRIVEN_SPECIAL_METHODS:
                    accessors = {
                        "": getattr(member, "fget", member),
                        " setter": getattr(member, "fset", None),
                    }
                    yield from accessors.items()


def list_required_functions():
    functions = {}
    for suffix, function in iterate_public_functions():
        function = inspect.unwrap(function) if inspect.isfunction(function) else None
        module = getattr(function, "__module__", "")
        is_schedulable = module.startswith("verified_pool.") and not module.startswith(UNSCHEDULABLE_MODULES)
        if is_schedulable and function.__name__ not in UNSCHEDULABLE_NAMES:
            functions[get_code_key(function.__code__)] = function.__name__ + suffix + f" in {module}"
    return functions


@contextmanager
def discard_called_functions(functions):
    def profile(frame, event, argument):
        if event == "call":
            functions.pop(get_code_key(frame.f_code), None)

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def select_distinct_programs(scenario):
    """Keep one program for each method that the scenario calls."""
    programs = {call.name: program for program in scenario.programs for call in chain(*program.threads)}
    return replace(scenario, programs=tuple(dict.fromkeys(programs.values())))


def test_check_drives_every_public_method():
    undriven = list_required_functions()
    assert {"keep_alive setter", "take_over", "sleep"} <= {
        name.partition(" in ")[0] for name in undriven.values()
    }
    with instrument_pool(CheckTarget(), signals=True) as instrumented_pool:
        for name, scenario in load_scenarios().items():
            is_repeat = name.startswith(REPEATING_GROUPS) and not name.startswith("busy/submit+")
            if isinstance(scenario, RealPoolScenario) and not is_repeat:
                is_linearizability = isinstance(scenario, LinearizabilityScenario)
                scenario = select_distinct_programs(scenario) if is_linearizability else scenario
                main, monitor = scenario.prepare(instrumented_pool)
                bounds = replace(scenario.bounds, preemptions=0, timeouts=0, signals=0)
                with discard_called_functions(undriven):  # one schedule, but of each program
                    engine.search(main, bounds, monitor, seconds=None if is_linearizability else 0)
    assert not undriven, "no scenario executes:\n" + "\n".join(sorted(undriven.values()))


def test_every_function_of_instrumented_modules_is_instrumented():
    with instrument_pool(CheckTarget()):
        namespaces = {id(vars(module)) for module in list_pool_modules()}
        members = [
            (f"{cls.__name__}.{name}", getattr(member, "fget", getattr(member, "__func__", member)))
            for module in list_pool_modules()
            for cls in (module, *filter(inspect.isclass, vars(module).values()))
            for name, member in vars(cls).items()
        ]
        functions = {
            name: f for name, f in members if inspect.isfunction(f) and id(f.__globals__) in namespaces
        }
        assert {"ThreadPoolExecutor.state", "ThreadPoolExecutor.submit"} <= functions.keys()
        assert [
            name for name, function in functions.items() if id(function.__code__) not in INSTRUMENTED
        ] == []


def test_fuzz_draws_every_call_and_workload():
    undrawn = {
        call_type
        for call_type in CALL_TYPES.values()
        if call_type.__module__.startswith("verified_pool.")
        and (call_type.perform is not Call.perform or "feature" in vars(call_type))
    } - {CustomCall, Signalled, Workload}
    assert len(undrawn) > 30
    strategies = [operation(Situation(2, False, True)) for operation in dict.fromkeys(load_operations())]

    @hypothesis.settings(max_examples=60, database=None, deadline=None)
    @hypothesis.given(st.tuples(*[strategy for strategy in strategies if strategy is not None]))
    def discard_drawn_calls(calls):
        undrawn.difference_update(map(type, calls))

    for seed in range(10):  # what a seed draws depends on the interpreter and its modules
        if undrawn:
            hypothesis.seed(seed)(discard_drawn_calls)()
    assert undrawn == set()
