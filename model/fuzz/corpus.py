"""The seed corpus: the named scenarios of `check`, which `fuzz` samples beyond their bounds and mutates."""

from __future__ import annotations

from dataclasses import fields, replace
from functools import cache
from typing import cast

from hypothesis import strategies as st
from verified_pool import ThreadPoolExecutor

from ..harness.scenario_types import RealPoolScenario
from ..properties.check_target import CheckTarget
from ..scenarios import list_named_scenarios
from ..workloads.base import Workload, WorkloadScenario

_MAX_MUTATED_FIELDS = 3


@cache
def _load_corpus() -> tuple[RealPoolScenario, ...]:
    return tuple(scenario for scenario in list_named_scenarios() if isinstance(scenario, RealPoolScenario))


def select_corpus(target: CheckTarget, job_index: int, job_count: int) -> tuple[RealPoolScenario, ...]:
    """Return one process's part of the corpus. A subclass has none, because no scenario calls its methods."""
    return _load_corpus()[job_index::job_count] if target.pool_class is ThreadPoolExecutor else ()


@cache
def _list_seed_workloads(workload_type: type) -> list[Workload]:
    workloads = [scenario.workload for scenario in _load_corpus() if isinstance(scenario, WorkloadScenario)]
    return [workload for workload in workloads if type(workload) is workload_type]


@st.composite
def mutated_workloads(draw: st.DrawFn, donor: Workload) -> Workload:
    """A workload of the corpus, with a few of its fields replaced by those of the random `donor`.

    Most random workloads combine settings that cancel each other, such as a rate limit and no queue.
    """
    seed = draw(st.sampled_from(_list_seed_workloads(cast("type", type(donor)))))
    names = [field.name for field in fields(seed) if getattr(seed, field.name) != getattr(donor, field.name)]
    if names:
        names = draw(st.lists(st.sampled_from(names), min_size=1, max_size=_MAX_MUTATED_FIELDS))
    return replace(seed, **{name: getattr(donor, name) for name in names}).normalize()
