"""Shutdown with a deadline: drain, then interrupt, then report what remains.

`pool` is the executor, whose `shutdown` and `shutdown_now` a subclass may override.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..base._errors import DeadlockError
from ..core._ctl import TERMINATED
from ..task._future import Task
from ._task_dump import RunningTask, list_running_tasks


class StopReport(NamedTuple):
    """The outcome of `stop`."""

    drained: bool
    """Whether the pool finished its work in time, so that nothing was cancelled or interrupted."""
    terminated: bool
    """Whether the pool has terminated and its threads have exited, by the end of the grace period."""
    never_started: list[Task]
    """The tasks that had not started, in order: cancelled, but with their `fn`, `args` and `kwargs`."""
    still_running: list[RunningTask]
    """The tasks that outlasted the grace period."""


def stop(pool: Any, drain: float, grace: float) -> StopReport:
    with _begin_drain(pool):
        pool.await_termination(drain)
        drained, never_started = _end_drain(pool)
    return _create_report(pool, drained, pool.await_termination(grace), never_started)


async def stop_async(pool: Any, drain: float, grace: float) -> StopReport:
    with _begin_drain(pool):
        await pool.await_termination_async(drain)
        drained, never_started = _end_drain(pool)
    return _create_report(pool, drained, await pool.await_termination_async(grace), never_started)


@contextmanager
def _begin_drain(pool: Any) -> Iterator[None]:
    if pool._core.is_own_worker():
        raise DeadlockError(
            "cannot stop a pool from one of its own workers, which it would wait for; "
            "call shutdown(wait=False) or shutdown_now() here"
        )
    try:
        pool.shutdown(wait=False)
        list_running_tasks(pool._core)  # records a start time for tasks that are not timed
        yield
    except BaseException:
        pool.shutdown_now()  # an interrupted drain should stop the pool sooner, not leave it running
        raise


def _end_drain(pool: Any) -> tuple[bool, list[Task]]:
    drained = pool._core.get_run_state() == TERMINATED
    return drained, [] if drained else pool.shutdown_now()


def _create_report(pool: Any, drained: bool, terminated: bool, never_started: list[Task]) -> StopReport:
    return StopReport(drained, terminated, never_started, list_running_tasks(pool._core))
