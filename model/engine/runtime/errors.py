"""The exceptions that end a run."""


class Deadlock(AssertionError):
    """A thread that must finish is permanently blocked."""


class Livelock(AssertionError):
    """A run exceeded `Bounds.ticks` under fair scheduling."""


class ScenarioError(RuntimeError):
    """The scenario cannot be checked as it is written. This is neither a pass nor a failure."""


class Nondeterministic(ScenarioError):
    """Two runs of the same schedule took different steps."""


class Abort(BaseException):
    """Unwinds a thread that is still alive when its run is closed."""


class InjectedStartFailure(RuntimeError):
    """The failure of `Thread.start` that the scheduler raises for a START_FAILS choice."""


class InjectedInterrupt(KeyboardInterrupt):
    """A `KeyboardInterrupt` that the scheduler raised, as opposed to a real Ctrl-C."""
