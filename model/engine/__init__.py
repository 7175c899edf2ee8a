"""A deterministic scheduler that runs real code, and a search over its schedules.

    with Program(modules):
        result = search(scenario, Bounds(preemptions=2), monitor, seconds=60)

Everything runs on the thread that entered the program. Other real threads, and code outside the logical
threads such as Hypothesis, keep real locks and real time.

**Scenarios** take no arguments, create all the state that they use, and run as the thread "main". They are
not instrumented, so they can be preempted only in instrumented code, at `threading` and `time` calls, and at
`spawn`, `join`, `yield_point`, `choose`, `wait_until`, `wait_for_quiescence` and `sleep`. Call `yield_point`
before each access to uninstrumented shared state, or the search will merge runs that differ in it. A scenario
must not catch `Abort`. A run fails if "main" or a spawned thread raises or blocks permanently (`Deadlock`),
or if it does not end (`Livelock`). An exception in a `threading.Thread` is only recorded, in its `error`. If
no thread is runnable, the clock advances to the next deadline. Objects that a run has accessed live until it
is closed, and no weak reference callback is called after that.

**Monitors** subclass `Monitor`. `on_write` is called after each write, before any other step, and returns the
next state. That state is part of the search's cache key, and a write that changes it is always a preemption
point, so it should hold only what the monitor checks. `on_end` is called last. Both may call code
that neither writes nor blocks. A monitor is not called while a run replays a prefix, so it must find the
current run's objects through the scenario, and keep no state except what it returns.

**Searching.** `search` returns a `SearchResult`, and `Search` also samples and reverses races. `replay`
reproduces an `Outcome` from its choices, which a `Token` encodes. `ScenarioError` means that the scenario
cannot be checked.

**Layers.** strategies -> instrumentation -> primitives -> runtime -> reporting.
"""

from ..reporting.replay_token import Token, TokenError
from ..reporting.schedule import ChoiceKind, RecordedChoice, SchedulingChoice
from ..reporting.trace import Step, escape_controls, format_trace
from .instrumentation.program import Program
from .primitives.clock import sleep
from .primitives.scenario_api import (
    atomic,
    choose,
    get_current_thread,
    get_threads,
    get_tick_count,
    get_virtual_time,
    interruptible,
    join,
    raise_interrupt,
    spawn,
    wait_for_quiescence,
    wait_until,
    yield_point,
)
from .runtime.bounds import Bounds
from .runtime.errors import (
    Abort,
    Deadlock,
    InjectedInterrupt,
    InjectedStartFailure,
    Livelock,
    Nondeterministic,
    ScenarioError,
)
from .runtime.interfaces import Monitor
from .runtime.state_hash import MONITOR
from .runtime.threads import LogicalThread, Signal
from .strategies.driver import Search, SearchResult, search
from .strategies.race_reversal import RaceReverser
from .strategies.random_sampling import Sampler
from .strategies.replay import Outcome, replay

__all__ = [
    "MONITOR",
    "Abort",
    "Bounds",
    "ChoiceKind",
    "Deadlock",
    "InjectedInterrupt",
    "InjectedStartFailure",
    "Livelock",
    "LogicalThread",
    "Monitor",
    "Nondeterministic",
    "Outcome",
    "Program",
    "RaceReverser",
    "RecordedChoice",
    "Sampler",
    "ScenarioError",
    "SchedulingChoice",
    "Search",
    "SearchResult",
    "Signal",
    "Step",
    "Token",
    "TokenError",
    "atomic",
    "choose",
    "escape_controls",
    "format_trace",
    "get_current_thread",
    "get_threads",
    "get_tick_count",
    "get_virtual_time",
    "interruptible",
    "join",
    "raise_interrupt",
    "replay",
    "search",
    "sleep",
    "spawn",
    "wait_for_quiescence",
    "wait_until",
    "yield_point",
]
