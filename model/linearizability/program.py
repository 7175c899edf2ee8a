"""The calls of a linearizability test, as data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from string import ascii_uppercase
from typing import Any, NamedTuple

SETUP_THREAD, FINAL_THREAD = "setup", "final"


@dataclass(frozen=True)
class Invocation:
    """A call of the method `name`. If `name` is a property or a field, it is a read of that attribute."""

    name: str
    arguments: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.arguments))})"


class Caller(NamedTuple):
    """A thread of a program, and the indices of its calls in `ConcurrentProgram.calls`."""

    name: str
    call_indices: list[int]


@dataclass(frozen=True)
class ConcurrentProgram:
    """Three phases: the `setup` calls, then the `threads` concurrently, then the `final` calls.

    A phase starts when every call of the previous phase has returned, so a call that blocks ends the program.
    """

    setup: tuple[Invocation, ...]
    threads: tuple[tuple[Invocation, ...], ...]
    final: tuple[Invocation, ...] = ()

    @property
    def calls(self) -> list[Invocation]:
        """Every call, phase by phase and thread by thread."""
        return [call for calls in (self.setup, *self.threads, self.final) for call in calls]

    def iterate_phases(self) -> Iterator[list[Caller]]:
        """Yield the callers of each phase that has a call."""
        indices = count()
        concurrent_phase = zip(ascii_uppercase, self.threads, strict=False)
        for phase in ([(SETUP_THREAD, self.setup)], concurrent_phase, [(FINAL_THREAD, self.final)]):
            callers = [Caller(name, [next(indices) for _ in calls]) for name, calls in phase if calls]
            if callers:
                yield callers

    def __str__(self) -> str:
        calls = self.calls
        callers = [caller for phase in self.iterate_phases() for caller in phase]
        return "\n".join(f"  {c.name}: {', '.join(str(calls[i]) for i in c.call_indices)}" for c in callers)
