"""The Hypothesis strategy that draws programs from a user's operations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hypothesis import strategies as st

from .program import ConcurrentProgram, Invocation

Operations = Mapping[str, "st.SearchStrategy[tuple[Any, ...]]"]

# A program has a fixed set of slots. For each, the chance out of ten that it holds a call.
_SETUP_SLOTS = (7, 5, 5, 3)
_THREAD_SLOTS = ((9, 4), (9, 4), (2,))
_FINAL_SLOTS = (8, 6, 4)


def _create_invocation(name: str, arguments: object) -> Invocation:
    if not isinstance(arguments, tuple):
        raise TypeError(
            f"the strategy for {name!r} must draw a tuple of arguments, not {arguments!r}; "
            "write st.tuples(strategy)"
        )
    return Invocation(name, arguments)


def _draw_calls(
    invocations: st.SearchStrategy[Invocation], slots: tuple[int, ...]
) -> st.SearchStrategy[tuple[Invocation, ...]]:
    """A list would mostly be too short to race or too long to search. Each slot still shrinks to empty."""
    flags = [st.sampled_from([False] * (10 - chance) + [True] * chance) for chance in slots]
    pairs = st.tuples(*[st.tuples(flag, invocations) for flag in flags])
    return pairs.map(lambda drawn: tuple(invocation for is_used, invocation in drawn if is_used))


def programs(operations: Operations) -> st.SearchStrategy[ConcurrentProgram]:
    """Up to four setup calls, five concurrent ones on up to three threads, and three final ones."""
    invocations = st.one_of(
        [st.builds(_create_invocation, st.just(name), s) for name, s in operations.items()]
    )
    threads = st.tuples(*[_draw_calls(invocations, slots) for slots in _THREAD_SLOTS])
    return st.builds(
        ConcurrentProgram,
        _draw_calls(invocations, _SETUP_SLOTS),
        threads.map(lambda drawn: tuple(calls for calls in drawn if calls)),
        _draw_calls(invocations, _FINAL_SLOTS),
    )
