"""Timers, `imap`, asyncio, `stop`, timings and capacity changes, each against conflicting calls."""

from __future__ import annotations

from ..calls import SetCapacity, Submit
from ..config import Config
from ..harness.scenario_types import Race
from ..machine.submission import Policy
from ..workloads.async_submit import AsyncSubmitWorkload
from ..workloads.base import create_scenario
from ..workloads.graceful_shutdown import GracefulShutdownWorkload
from ..workloads.imap import ImapWorkload
from ..workloads.timers import TimerWorkload


def _create_capacity_race(name: str, old_capacity: int, new_capacity: int) -> Race:
    config = Config(queue="array", capacity=old_capacity, policy=Policy.BLOCK)
    setup_calls = [Submit(0, "blocks"), Submit(1)]
    return Race(f"capacity/{name}", config, [[Submit(2)], [SetCapacity(new_capacity)]], setup_calls)


_ONCE, _RATE, _SLEEP, _SHUTDOWN = ("once", 5), ("rate", 5), ("sleep", 5), ("shutdown", 0)
_QUICK, _SLOW = ("quick",), ("slow",)

SCENARIOS = [
    create_scenario("core-0", TimerWorkload(((("once", 50), _SLEEP, _ONCE),), 0, records_polls=True)),
    create_scenario("schedule-shutdown", TimerWorkload(((_ONCE,), (_SHUTDOWN,)))),
    create_scenario("repeat-shutdown", TimerWorkload(((_RATE,), (_SHUTDOWN,))), 2, cost=25),
    create_scenario(
        "schedule-not-kept", TimerWorkload(((_ONCE,), (_SHUTDOWN,)), keep_delayed=False), 2, cost=20
    ),
    create_scenario("rearm-shutdown", TimerWorkload(((_RATE, _SLEEP, _SHUTDOWN),))),
    create_scenario("rearm-shutdown-now", TimerWorkload(((("delay", 5), _SLEEP, ("shutdown_now", 0)),))),
    create_scenario("rearm-cancel", TimerWorkload(((_RATE, _SLEEP, ("cancel", 0), ("sleep", 20)),))),
    create_scenario("overrun", TimerWorkload(((("rate", 0), ("once", 30), _SHUTDOWN),), 2, 15, True, True)),
    create_scenario("fixed-delay", TimerWorkload(((("delay", 5),),), run_time=3)),
    create_scenario("skip-missed", TimerWorkload(((_RATE,),), run_time=15, catch_up=False)),
    create_scenario("continue", TimerWorkload(((_RATE,),), run_time=3, continue_after_failure=True)),
    create_scenario(
        "due-order", TimerWorkload(((_ONCE, ("once", 7), ("once", 6), ("once", 7)),), run_time=3)
    ),
    create_scenario("earlier-timer", TimerWorkload(((("once", 9), _ONCE),), 2, 15)),
    create_scenario("interrupt", TimerWorkload(((_RATE, _SLEEP, ("interrupt", 0)),), run_time=3)),
    create_scenario("run-early", TimerWorkload(((_ONCE, _RATE, ("run", 0), ("run", 1), ("resize", 2)),)), 0),
    create_scenario(
        "stop-keeping-periodic",
        TimerWorkload(((_RATE, _SHUTDOWN, _SLEEP, ("stop_keeping", 1)),), keep_periodic=True),
    ),
    create_scenario("stop-keeping-delayed", TimerWorkload(((_ONCE, _SHUTDOWN), (("stop_keeping", 0),)))),
    create_scenario("slow-items", ImapWorkload(_SLOW * 2)),
    create_scenario("blocked-input", ImapWorkload(("quick", "quick", "late"), 1, 4)),
    create_scenario("reader", ImapWorkload(_QUICK * 2, 1, 1, blocking_input=True)),
    create_scenario("reader-and-error", ImapWorkload(("quick", "fails"), 1, 2, blocking_input=True)),
    create_scenario("errors", ImapWorkload(("fails", "fails"), ordered=False)),
    create_scenario("close", ImapWorkload(("quick", "fails"), 1, 3, input_fails=True, closes_after=1)),
    create_scenario("close-many", ImapWorkload(_SLOW * 4, 1, 4, closes_after=1)),
    create_scenario("full-pool", ImapWorkload(_QUICK * 2, 1, capacity=0, concurrent_call="submit")),
    create_scenario(
        "blocked-reader",
        ImapWorkload(_SLOW + _QUICK, 1, 1, 0, True, True, concurrent_call="submit", concurrent_call_delay=1),
        0,
    ),
    create_scenario("fair", ImapWorkload(_SLOW * 4, 1, 4, concurrent_call="submit", concurrent_call_delay=1)),
    create_scenario("shutdown", ImapWorkload(_QUICK * 2, 1, concurrent_call="shutdown")),
    create_scenario("shutdown-now", ImapWorkload(_QUICK * 2, 1, concurrent_call="shutdown_now")),
    create_scenario("results", AsyncSubmitWorkload(), 2),
    create_scenario("full-pool", AsyncSubmitWorkload(1, capacity=0, concurrent_call="submit")),
    create_scenario("cancel", AsyncSubmitWorkload(3, capacity=0, cancelled_coroutine=1)),
    create_scenario("shutdown-now", AsyncSubmitWorkload(capacity=0, concurrent_call="shutdown_now")),
    create_scenario("admission-order", AsyncSubmitWorkload(4, capacity=1)),
    create_scenario("deadline", GracefulShutdownWorkload(("uninterruptible", "quick"), 1, True)),
    create_scenario("async", GracefulShutdownWorkload(("interruptible", "quick"), is_async=True)),
    create_scenario("async-drained", GracefulShutdownWorkload(_QUICK, is_async=True)),
    create_scenario("timings", GracefulShutdownWorkload(_QUICK * 2, workers=2)),
    _create_capacity_race("raised", 1, 2),
    _create_capacity_race("lowered", 2, 1),
]
