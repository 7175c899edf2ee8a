"""The proof's formulas allow every transition that the model's rules make on concrete states."""

import random
from itertools import permutations

import pytest

pytest.importorskip("crosshair")

from verified_pool import Growth
from verified_pool.model.machine import WORKER
from verified_pool.model.machine.submission import Policy
from verified_pool.model.model_check.scenario import ModelRace
from verified_pool.model.proof import abstract_state
from verified_pool.model.proof.abstract_state import TASKS, get_variable
from verified_pool.model.proof.symbolic import Solver, conjoin, disjoin, to_formula, z3
from verified_pool.model.proof.transition_system import extract_transition_system, list_calls, substitute
from verified_pool.model.scenarios import load_scenarios
from verified_pool.specs import Status

WALKS_PER_SCENARIO = 40


def sample_transitions():
    """Yield (state, step, transition) from random executions of each model scenario."""
    generator = random.Random(0)
    for scenario in (s for s in load_scenarios().values() if isinstance(s, ModelRace) and s.tasks <= 3):
        for _ in range(WALKS_PER_SCENARIO):
            s = scenario.create_initial_state()
            threads = [sum(map(scenario.get_continuation, calls), ()) for calls in scenario.callers]
            for _ in range(80):
                enabled = [
                    (i, t) for i, steps in enumerate(threads) if steps for t in steps[0][0](s, *steps[0][1:])
                ]
                if not enabled:
                    break
                index, transition = generator.choice(enabled)
                yield s, threads[index][0], transition
                s = transition.state.update_history_variables()
                threads[index] = transition.continuation + threads[index][1:]
                threads += [WORKER] * transition.starts_worker


def erase_arguments(value):
    """Return a step or a shape with only its rules and constants, which both forms share."""
    if not isinstance(value, tuple):
        return (
            None
            if type(value) is int or type(value).__name__ in ("Placeholder", "Task", "Term", "SymbolicTasks")
            else value
        )
    return tuple(map(erase_arguments, value)) if any(map(erase_arguments, value)) else None


def encode_state(s, task_ids):
    """Return the value of each variable when the tasks in view have `task_ids`."""
    values = [
        (get_variable(n), getattr(s, n))
        for n in abstract_state.INTEGER_FIELDS + abstract_state.BOOLEAN_FIELDS
    ]
    values += [
        (abstract_state.IS_BOUNDED, s.capacity is not None),
        (abstract_state.CAPACITY, s.capacity or 0),
    ]
    values.append((abstract_state.IS_THREADS_FIRST, s.growth is Growth.THREADS_FIRST))
    values += [(get_variable(name), len(getattr(s, name))) for name in abstract_state.COLLECTION_FIELDS]
    values.append((get_variable("assigned_count"), sum(s.status[t] is Status.PENDING for t in s.held)))
    for task, task_id in zip(TASKS, task_ids, strict=True):
        values += [
            (task.get_variable(n), getattr(s, n).count(task_id)) for n in abstract_state.COLLECTION_FIELDS
        ]
        values += [
            (task.get_variable(n), (*getattr(s, n), 1, 1, 1)[task_id]) for n in abstract_state.MAP_FIELDS
        ]
    return conjoin(variable == to_formula(value) for variable, value in values)


def test_every_sampled_concrete_transition_has_symbolic_counterpart():
    system, symbolic = extract_transition_system(list_calls(Policy)), {}
    for transition in (t for group in system.transitions.values() for t in group):
        key = erase_arguments((transition.step, transition.successors)), transition.is_optional
        symbolic.setdefault(key, []).append(transition)
    samples = {}
    for s, step, t in sample_transitions():
        key = erase_arguments((step, t.continuation + WORKER * t.starts_worker)), t.is_optional
        assert key in symbolic, (step, t.action)
        samples.setdefault((step[0], t.action, t.is_optional, s.run_state), (key, s, t))
    assert len(samples) > 120
    solver = Solver(abstract_state.build_axioms())

    def is_matched(key, s, t, task_ids):
        after = encode_state(t.state.update_history_variables(), task_ids)
        options = [z3.And(option.guard, substitute(after, option.updates)) for option in symbolic[key]]
        return solver.find_model(encode_state(s, task_ids), disjoin(options)) is not None

    for (rule, action, *_), sample in samples.items():
        assert any(is_matched(*sample, task_ids) for task_ids in permutations(range(3))), (rule, action)
