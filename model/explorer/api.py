"""`explore` and `every_schedule`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, overload

from .options import Options, parse_options
from .report import Exploration
from .runner import run_exploration

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")


def _check_function(function: object, description: str) -> None:
    if not callable(function):
        raise TypeError(f"{description} must be callable, not {function!r}")
    if any(
        test(function)
        for test in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    ):
        raise TypeError(
            f"{description} must be an ordinary function, but calling {function!r} would not run its body"
        )


def explore(scenario: Callable[[], object], /, **options: Unpack[Options]) -> Exploration:
    """Run `scenario` under every interleaving within the bounds, and under a sample of larger ones.

    Every run starts in the same state: the objects that the scenario can reach are restored after each.
    Returns an `Exploration` if no schedule fails. Raises `FailingSchedule`, an `AssertionError`, if one fails
    an assertion, hides an exception, deadlocks or does not end. Raises `ScenarioError` if the scenario cannot
    be checked, and `TypeError` or `ValueError` for an invalid option.

    preemptions: every schedule that suspends a runnable thread at most this often is covered. Default 2.
    timeouts: how many timed waits may expire while another thread is runnable. Default 0.
    overtakes: how many sleeps may end while another thread is runnable. Default 1.
    samples, seed: the random schedules tried afterwards, with more preemptions. Default 100 and 0.
    seconds: the time limit, or None. Default 10. If the exhaustive search cannot finish, sampling uses the
        remaining time, and an `IncompleteExploration` warning is issued.
    ticks: the accesses, calls and loop iterations after which a run is a livelock. Default 100,000.
    include: installed or standard modules to instrument as if they were the user's own.
    patience: the seconds after which a call counts as blocked. Default 3. None disables that check, and runs
        the scenario on the calling thread.
    replay: a failure's token, to run only that schedule, on the calling thread.
    """
    __tracebackhide__ = True
    _check_function(scenario, "a scenario")
    try:
        inspect.signature(scenario).bind()
    except TypeError as error:
        raise TypeError(
            f"a scenario takes no arguments, but {scenario!r} is {error}; wrap it in a lambda"
        ) from None
    except ValueError:
        pass  # it has no signature to check
    return run_exploration(scenario, (), {}, parse_options(options))


@overload
def every_schedule(test: Callable[P, object], /) -> Callable[P, None]: ...
@overload
def every_schedule(**options: Unpack[Options]) -> Callable[[Callable[P, object]], Callable[P, None]]: ...
def every_schedule(test: Any = None, /, **options: Any) -> Any:
    """Make a test function run under `explore`, with the same options.

    Its arguments, such as pytest's fixtures, are restored after each run.
    """
    settings = parse_options(options)  # type: ignore[arg-type]

    def decorate(test: Callable[P, object]) -> Callable[P, None]:
        _check_function(test, "a test")

        @functools.wraps(test)
        def run_test(*args: P.args, **keywords: P.kwargs) -> None:
            __tracebackhide__ = True
            run_exploration(test, args, keywords, settings)

        return run_test

    return decorate if test is None else decorate(test)
