"""Search scenarios of `check` on a mutant. Every schedule tried is one that `check` covers."""

import ast
import inspect
import sys
import time
from itertools import takewhile
from operator import eq
from unittest import mock

from checker.mutation.profiling import PREEMPTION, is_preemption, iterate_pool_frames
from checker.seeding import POOL_DIRECTORY
from verified_pool.model.engine import ScenarioError
from verified_pool.model.engine.strategies.dfs import DfsStrategy
from verified_pool.model.pool_adapter.instrumentation import UNINSTRUMENTED_MODULES
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.properties.checker import UsageError

_CONTEXT_LINE_COUNT = 3
_MIN_ATTEMPT_SECONDS = 0.03
_MIN_RACE_ATTEMPT_SECONDS = 0.12
_MIN_ATTEMPTS_SECONDS = 1  # of the budget; half of a larger one goes to whole searches


def _count_equal_lines(first, second):
    return sum(takewhile(bool, map(eq, first, second)))


def _replace_code(module, function_name, source):
    """Give a function of `module` its code in `source`, for the rest of this process."""
    namespace = dict(vars(module))
    exec(compile(source, module.__file__, "exec"), namespace)
    old, new = (inspect.unwrap(names[function_name]) for names in (vars(module), namespace))
    old.__code__ = new.__code__
    getattr(vars(module)[function_name], "cache_clear", bool)()


class ScenarioTrial:
    """The searches on one mutant. Each method returns a record of the kill, or None."""

    def __init__(self, mutant, scenarios):
        source, module_name = mutant.build_source(), f"verified_pool.{mutant.module}"
        self._scenarios = scenarios
        if module_name not in UNINSTRUMENTED_MODULES:
            self._target = CheckTarget(sources={module_name: source})
        else:
            self._target = CheckTarget()
            if not mutant.is_unschedulable:
                _replace_code(sys.modules[module_name], mutant.function_name, source)
        self._file = f"{POOL_DIRECTORY.joinpath(*mutant.module.split('.'))}.py"
        lines, original_lines = source.split("\n"), ast.unparse(mutant.tree).split("\n")
        first_line = _count_equal_lines(lines, original_lines) + 1
        last_line = len(lines) - _count_equal_lines(lines[::-1], original_lines[::-1])
        self._nearby_lines = range(first_line - _CONTEXT_LINE_COUNT, last_line + _CONTEXT_LINE_COUNT + 1)

    def search(self, name, seconds=None):
        """Search the scenario `name` as `check` does."""
        try:
            failure = self._scenarios[name].search(self._target, seconds).counterexample
        except (ScenarioError, UsageError) as error:
            return {"outcome": "inconclusive", "killer": name, "detail": " ".join(str(error).split())[:600]}
        return failure and {"outcome": "check", "killer": name, "detail": failure.name}

    def _search_focused(self, name, preempted_functions, seconds):
        """Search only the schedules that preempt near the mutation, or in `preempted_functions`."""

        def pick(strategy, run, options, pick=DfsStrategy.pick):
            if len(options) > 1 and is_preemption(options[-1]):
                frames = list(iterate_pool_frames())
                if (frames[0].f_code.co_name if frames else "") not in preempted_functions and not any(
                    frame.f_code.co_filename == self._file and frame.f_lineno in self._nearby_lines
                    for frame in frames
                ):
                    options = [options[0], *(option for option in options[1:] if not is_preemption(option))]
            return pick(strategy, run, options)

        with mock.patch.object(DfsStrategy, "pick", pick):
            return self.search(name, seconds)

    def search_candidates(self, candidates, budget):
        """Search each of `candidates` until about the time of its event, then the first ones whole."""
        start_time, attempts = time.process_time(), set()
        attempts_budget = min(budget, max(_MIN_ATTEMPTS_SECONDS, budget / 2))
        for name, event in candidates:
            if time.process_time() - start_time > attempts_budget:
                break
            attempt = name, frozenset(event.preempted_functions)
            if attempt not in attempts and name in self._scenarios:
                attempts.add(attempt)
                seconds = _MIN_RACE_ATTEMPT_SECONDS if event.label == PREEMPTION else _MIN_ATTEMPT_SECONDS
                if kill := self._search_focused(*attempt, seconds + min(event.seconds, attempts_budget / 3)):
                    return kill
        for name in dict.fromkeys(name for name, _ in candidates if name in self._scenarios):
            if (remaining_seconds := start_time + budget - time.process_time()) <= 0:
                break
            if kill := self.search(name, remaining_seconds):
                return kill
        return None
