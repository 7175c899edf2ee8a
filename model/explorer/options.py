"""The options of `explore` and `every_schedule`, and their checks."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import TypedDict

from ..engine import Bounds, Token
from ..engine.runtime.bounds import validate_count


class Options(TypedDict, total=False):
    """The keyword arguments of `explore`, which documents them."""

    preemptions: int
    timeouts: int
    overtakes: int
    samples: int
    seed: int
    seconds: float | None
    ticks: int
    include: Iterable[str | ModuleType]
    patience: float | None
    replay: str | None


class Settings:
    """The validated options, with their defaults. An absent time limit is infinity."""

    def __init__(
        self,
        *,
        preemptions: int = 2,
        timeouts: int = 0,
        overtakes: int = 1,
        samples: int = 100,
        seed: int = 0,
        seconds: float | None = 10,
        ticks: int = 100_000,
        include: Iterable[str | ModuleType] = (),
        patience: float | None = 3,
        replay: str | None = None,
    ) -> None:
        self.bounds = Bounds(preemptions=preemptions, timeouts=timeouts, overtakes=overtakes, ticks=ticks)
        validate_count("samples", samples)
        validate_count("seed", seed)
        self.samples, self.seed = samples, seed
        self.seconds, self.hang_timeout = (
            _parse_duration("seconds", seconds),
            _parse_duration("patience", patience),
        )
        self.include = [
            _resolve_module_name(m)
            for m in ([include] if isinstance(include, (str, ModuleType)) else include)
        ]
        self.token = None if replay is None else Token.decode(replay)


def parse_options(options: Options) -> Settings:
    """Raises `TypeError` or `ValueError` for an option that is unknown or out of range."""
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}; the options are {', '.join(Options.__annotations__)}")
    return Settings(**options)


def _parse_duration(name: str, value: float | None) -> float:
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds or None, not {value!r}")
    if not value > 0:
        raise ValueError(f"{name} must be more than zero, not {value!r}")
    return value


def _resolve_module_name(module: str | ModuleType) -> str:
    name = module.__name__ if isinstance(module, ModuleType) else module
    if not isinstance(name, str):
        raise TypeError(f"include takes modules and their names, not {module!r}")
    try:
        file = getattr(importlib.import_module(name), "__file__", "namespace.py") or "namespace.py"
    except ImportError as error:
        raise ValueError(
            f"include names {name!r}, which cannot be imported: {error}; check the name"
        ) from None
    if not file.endswith(".py") or name in sys.builtin_module_names:
        raise ValueError(
            f"include names {name!r}, which is not written in Python and so is always atomic; leave it out"
        )
    return name
