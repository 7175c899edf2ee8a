"""`--only`: selects scenarios or proofs by name."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from ..properties.checker import UsageError


def _suggest_patterns(pattern: str, names: Collection[str]) -> str:
    if similar_names := get_close_matches(pattern, names, cutoff=0.7):
        return f"the closest are: {', '.join(similar_names)}"
    groups = dict.fromkeys(f"{name.partition('/')[0]}/*" if "/" in name else name for name in names)
    return f"try one of: {', '.join(groups)}"


def select_names(patterns: Sequence[str], names: Collection[str], noun: str) -> list[str]:
    """Return the names that match any pattern, or all if there is none. `noun` is for the error message."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"--only {pattern!r} matches no {noun}; {_suggest_patterns(pattern, names)}")
    return [name for name in names if not patterns or any(fnmatchcase(name, p) for p in patterns)]
