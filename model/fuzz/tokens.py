"""A generated scenario has no name to look up, so its replay token holds the scenario itself, as JSON."""

from __future__ import annotations

from ast import literal_eval
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from verified_pool import Growth

from ..calls import CALL_TYPES, CustomCall
from ..config import Config
from ..engine import Bounds, Token, TokenError
from ..harness.scenario_types import RealPoolScenario
from ..linearizability.program import ConcurrentProgram, Invocation
from ..linearizability.scenario import LinearizabilityScenario
from ..machine.submission import Policy
from ..operations import create_custom_call, load_operations
from ..properties.check_target import CheckTarget
from ..properties.checker import UsageError
from ..workloads.base import WorkloadScenario
from .phased_race import Phase, PhasedRace
from .strategies import SCENARIO_NAME

PAYLOAD_KEY = "fuzz"
_SCENARIO_TYPES = (PhasedRace, WorkloadScenario, LinearizabilityScenario)
_PART_TYPES = (Bounds, ConcurrentProgram, Config, Growth, Invocation, Phase, Policy)


def encode_scenario(scenario: RealPoolScenario) -> dict[str, Any]:
    """Return the part of a token's payload that identifies `scenario`. One of the corpus has a name."""
    is_generated = scenario.name.partition("/")[0] == SCENARIO_NAME
    return {PAYLOAD_KEY: _encode(scenario)} if is_generated else {"scenario": scenario.name}


def decode_scenario(target: CheckTarget, token: Token) -> RealPoolScenario:
    """Return the scenario in `token`. Raises `TokenError` if this checker cannot rebuild it."""
    load_operations()  # defines the calls that the token may name
    types = {**CALL_TYPES, **{cls.__name__: cls for cls in (*_SCENARIO_TYPES, *_PART_TYPES)}}
    try:
        scenario = _decode(token.payload[PAYLOAD_KEY], types, target)
    except (AttributeError, TypeError, ValueError):
        scenario = None
    if not isinstance(scenario, _SCENARIO_TYPES):
        raise TokenError("the token is outdated: its scenario does not fit this checker; search again")
    return scenario


def _encode(value: Any) -> Any:
    if isinstance(value, Enum):
        return {type(value).__name__: value.name}
    if isinstance(value, CustomCall):
        return {CustomCall.__name__: [value.name, repr(value.arguments)]}
    if is_dataclass(value):
        values = {field.name: getattr(value, field.name) for field in fields(value)}
        defaults = {field.name: field.default for field in fields(value)}
        return {type(value).__name__: {name: _encode(v) for name, v in values.items() if v != defaults[name]}}
    return list(map(_encode, value)) if isinstance(value, tuple) else value


def _decode(value: Any, types: dict[str, Any], target: CheckTarget) -> Any:
    """The inverse of `_encode`. It constructs only `types`, whatever the token names."""
    if isinstance(value, dict):
        ((name, content),) = value.items()
        if types[name] is CustomCall:
            return _decode_custom_call(target, *content)
        if issubclass(types[name], Enum):
            return types[name][content]
        return types[name](**{field: _decode(item, types, target) for field, item in content.items()})
    return tuple(_decode(item, types, target) for item in value) if isinstance(value, list) else value


def _decode_custom_call(target: CheckTarget, name: str, arguments_repr: str) -> CustomCall:
    try:
        arguments = literal_eval(arguments_repr)
    except (SyntaxError, ValueError):
        raise UsageError(
            f"the arguments of {name} are not Python literals, so the token cannot rebuild them: "
            f"{arguments_repr}; repeat the run with fuzz and the same --seed"
        ) from None
    return create_custom_call(target, name, arguments)
