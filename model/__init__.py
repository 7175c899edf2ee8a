"""The checker: a scheduler for real code, and what is built on it.

`explore` and `every_schedule` run a user's own threads and tasks under every small interleaving.
`check_linearizability` checks a class against its own sequential behaviour, or against a model.
The `verified-pool` command checks the pool itself. `docs/contributing.md` lists the parts in their layers.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .explorer import (
        Exploration,
        FailingSchedule,
        IncompleteExploration,
        ScenarioError,
        TokenError,
        every_schedule,
        explore,
    )
    from .linearizability.api import LinearizabilityResult, check_linearizability

__all__ = [
    "Exploration",
    "FailingSchedule",
    "IncompleteExploration",
    "LinearizabilityResult",
    "ScenarioError",
    "TokenError",
    "check_linearizability",
    "every_schedule",
    "explore",
]


def __getattr__(name: str) -> object:
    # Imported on demand, so that the command line can name the extra to install.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(
            ".linearizability.api" if "linearizability" in name.lower() else ".explorer", __name__
        )
    except ModuleNotFoundError as error:
        if error.name not in ("greenlet", "hypothesis"):
            raise
        raise ImportError(f"{name} needs the checker's extra: pip install 'verified-pool[verify]'") from error
    return getattr(module, name)
