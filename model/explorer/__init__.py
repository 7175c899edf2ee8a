"""Finds races in users' own code, with the checker's engine."""

from ..engine import ScenarioError, TokenError
from .api import every_schedule, explore
from .report import Exploration, FailingSchedule, IncompleteExploration

__all__ = [
    "Exploration",
    "FailingSchedule",
    "IncompleteExploration",
    "ScenarioError",
    "TokenError",
    "every_schedule",
    "explore",
]
