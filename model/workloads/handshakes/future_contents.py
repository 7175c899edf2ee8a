"""What a future exposes and retains, and where the errors of its callbacks go."""

from __future__ import annotations

from contextvars import Context, ContextVar
from functools import partial

import verified_pool as vp

from ...harness.execution_context import InjectedError, InjectedExit
from ..edge_cases import raise_error, raise_exception
from .runner import Payload, Runner, expect_result

_VARIABLE = ContextVar[object]("variable", default=None)


def _create_context(value: object) -> Context:
    context = Context()
    context.run(_VARIABLE.set, value)
    return context


@expect_result([(int, ("7",), {"base": 8}), (None, (), {})], preemptions=0)
def _expose_call_until_cancelled(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    future = pool.submit(int, "7", base=8)
    call = future.fn, future.args, future.kwargs
    future.cancel()
    return [call, (future.fn, future.args, future.kwargs)]


@expect_result((["finished returned int>", "finished raised InjectedError>"], []), preemptions=0)
def _inspect_future(runner: Runner) -> object:
    """Also reads each attribute of the class, as `help` and `mock.create_autospec` do."""
    pool = runner.create_pool(1)
    states = [repr(runner.call(pool.submit, task)).partition("state=")[2] for task in (int, raise_error)]
    return states, [name for name in dir(vp.Future) if not hasattr(vp.Future, name)]


@expect_result((7, 1, 0), preemptions=0)
def _use_and_release_context_without_worker(runner: Runner) -> object:
    pool = runner.create_pool(1, propagate_context=True)
    runner.submit_blocker(pool)
    first, second = (_create_context(value).run(pool.submit, _VARIABLE.get) for value in (7, Payload()))
    first.run()
    queued_count = runner.count_retained(Payload, second)
    second.cancel()
    return first.result(0), queued_count, runner.count_retained(Payload, second)


@expect_result((0, 0), preemptions=0)
def _release_cause_of_rejection(runner: Runner) -> object:
    pool = runner.create_pool(
        1,
        thread_factory=lambda _: raise_exception(InjectedError(Payload())),
        rejection_policy=vp.CallerRunsPolicy(),
    )
    future = pool.submit(int)
    return future.result(0), runner.count_retained(Payload, future)


@expect_result((["first"], ["second"], ["logged"]), preemptions=0)
def _raise_in_callbacks_on_canceller(runner: Runner) -> object:
    """The first `SystemExit` is raised, a later one is reported, and an `Exception` is logged."""
    future, raised_errors = vp.Future[int](), list[BaseException]()
    for error in (InjectedExit("first"), InjectedError("logged"), InjectedExit("second")):
        future.add_done_callback(partial(raise_exception, error))
    try:
        future.cancel()
    except InjectedExit as error:
        raised_errors.append(error)
    logged_errors = [error for _, error in runner.take_logs()]
    return tuple([*map(str, errors)] for errors in (raised_errors, runner.take_reports(), logged_errors))
