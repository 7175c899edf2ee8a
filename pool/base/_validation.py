"""Validators for users' arguments. Each error names the argument, its value and the rule."""

from __future__ import annotations

from datetime import timedelta
from operator import index
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

Seconds: TypeAlias = float | timedelta


def validate_int(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < minimum:
        rule = "greater than 0" if minimum == 1 else f"at least {minimum}"
        raise ValueError(f"{name} must be {rule}, not {value!r}")
    return index(value)


def validate_number(name: str, value: Any, expected: str = "a number") -> float:
    if type(value) is int or (type(value) is float and value == value):
        return value
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be {expected}, not {value!r}")
    if value != value:
        raise ValueError(f"{name} must be {expected}, not {value!r}")
    return value if isinstance(value, int) else float(value)


def parse_seconds(name: str, value: Any) -> float:
    if type(value) is int or (type(value) is float and value == value):
        return float(value)
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    return float(validate_number(name, value, "a number of seconds or a timedelta"))


def parse_duration(name: str, value: object) -> float:
    """Parse a setting, for which a negative value is an error."""
    seconds = parse_seconds(name, value)
    if seconds < 0:
        raise ValueError(f"{name} must be at least 0 seconds, not {value!r}")
    return seconds


def parse_positive_duration(name: str, value: object) -> float:
    seconds = parse_seconds(name, value)
    if seconds <= 0:
        raise ValueError(f"{name} must be greater than 0 seconds, not {value!r}")
    return seconds


def parse_delay(name: str, value: object) -> float:
    """Parse a wait, for which a negative value means zero, because callers pass `deadline - now`."""
    return max(0.0, parse_seconds(name, value))


def parse_timeout(value: object) -> float | None:
    return None if value is None else parse_delay("timeout", value)


def validate_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def validate_callable(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be a callable, not {value!r}")
    return value
