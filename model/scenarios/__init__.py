"""The scenarios that `check` searches, and the public import path of everything needed to write one.

Each module of this package lists its scenarios in `SCENARIOS`, and is discovered automatically.
"""

from __future__ import annotations

import sys
from itertools import chain

from .. import calls
from ..calls import *  # noqa: F403
from ..config import Config
from ..engine import Bounds
from ..harness.scenario_types import Race, Script
from ..machine.submission import Policy
from ..model_check.scenario import ModelRace
from ..operations import Situation, convert_operation
from ..properties.check_target import CheckTarget
from ..properties.checker import UsageError
from ..properties.loader import import_submodules
from ..properties.scenario_base import Scenario
from . import call_pairs

__all__ = ["Bounds", "Config", "ModelRace", "Policy", "Race", "Script", "Situation", "load_scenarios"]
__all__ += calls.__all__


def list_named_scenarios() -> list[Scenario]:
    """Return the `SCENARIOS` of each module of this package."""
    modules = [module for module in import_submodules(sys.modules[__name__]) if module is not call_pairs]
    return [scenario for module in modules for scenario in module.SCENARIOS]


def load_scenarios(target: CheckTarget | None = None) -> dict[str, Scenario]:
    """Return by name the scenarios of `target`, the generated pairs of calls, and those of each module."""
    target = target or CheckTarget()
    generated = call_pairs.generate_races([convert_operation(custom) for custom in target.operations])
    scenarios: dict[str, Scenario] = {}
    for scenario in chain(target.scenarios, generated, list_named_scenarios()):
        if not isinstance(scenario, Scenario):
            raise UsageError(f"each of SCENARIOS must be a Race, a ModelRace or a Script, not {scenario!r}")
        if scenarios.setdefault(scenario.name, scenario) is not scenario:
            raise UsageError(f"two scenarios are called {scenario.name!r}; rename one, or its operation")
    return scenarios
