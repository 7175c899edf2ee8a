"""A workload for the scheduled pool."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import verified_pool as vp
from verified_pool._introspection import wrap_queue_method
from verified_pool.specs import EventType, trace_properties

from .. import engine
from .base import SHUTDOWNS, Workload, WorkloadContext, run_concurrently

PERIOD_SECONDS = 10
TimerCommands = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class TimerWorkload(Workload):
    """Each caller runs commands, which are pairs of a name and an argument.

    They are "once", "rate" or "delay" with the initial delay; "cancel", "interrupt" or "run" with a timer id;
    "sleep" with seconds; "resize" with a size; "stop_keeping" with 1 for periodic tasks and 0 for the others;
    or one of `SHUTDOWNS`. Timers are numbered as they are scheduled. A periodic task fails at its second run,
    and cancels itself at its third.
    """

    feature = "timers"
    liveness_property = trace_properties.timer_ends

    callers: tuple[TimerCommands, ...]
    core_workers: int = 1
    run_time: int = 0
    keep_delayed: bool = True
    keep_periodic: bool = False
    records_polls: bool = False
    catch_up: bool = True
    continue_after_failure: bool = False

    def execute(self, context: WorkloadContext) -> None:
        execution = _TimerExecution(self, context)
        run_concurrently(*[partial(execution.run_commands, commands) for commands in self.callers])
        pool, futures = execution.pool, execution.futures
        if not pool.is_shutdown():
            engine.wait_until(lambda: all(future.done() for future in futures.values()), "the timers")
            pool.shutdown(wait=False)
        pool.await_termination()
        context.record(EventType.TERMINATE, 0, len(pool.queue))
        context.record(EventType.REJECTED_COUNT, 0, pool.stats().rejected)
        for timer, future in futures.items():
            if future.done():
                context.record(EventType.DONE, timer, future.cancelled())


class _TimerExecution:
    def __init__(self, workload: TimerWorkload, context: WorkloadContext) -> None:
        self.workload, self.context = workload, context
        self.timer_ids = count()
        self.futures: dict[int, vp.ScheduledFuture[Any]] = {}
        self.pool = context.create_pool(
            vp.ScheduledThreadPoolExecutor,
            workload.core_workers,
            keep_alive=0,
            catch_up=workload.catch_up,
            continue_after_failure=workload.continue_after_failure,
            keep_delayed_after_shutdown=workload.keep_delayed,
            keep_periodic_after_shutdown=workload.keep_periodic,
        )
        if workload.records_polls:
            wrap_queue_method(self.pool, "ready_in", self.record_poll)

    def record_poll(self, poll: Callable[[], float | None]) -> float | None:
        self.context.record(EventType.QUEUE_POLL)
        return poll()

    def run_commands(self, commands: TimerCommands) -> None:
        for command, argument in commands:
            if command in SHUTDOWNS:
                self.context.shut_down(self.pool, command)
            elif command == "sleep":
                engine.sleep(argument)
            elif command in ("cancel", "interrupt", "run"):
                self.call_future(command, argument)
            elif command == "resize":
                self.pool.resize(core_workers=argument)
            elif command == "stop_keeping":
                name = f"keep_{'periodic' if argument else 'delayed'}_after_shutdown"
                setattr(self.pool, name, False)
                if not getattr(self.pool, name):
                    self.context.record(EventType.KEEP_DISABLED, 0, bool(argument))
            else:
                self.schedule_timer(command, argument)

    def call_future(self, method: str, timer: int) -> None:
        self.context.record(EventType.CANCEL_CALL, timer, method)
        if (future := self.futures.get(timer)) is not None:
            result = getattr(future, method)()
            if (result and method == "cancel") or (method == "interrupt" and future.cancelled()):
                self.context.record(EventType.CANCEL, timer)

    def schedule_timer(self, kind: str, delay: int) -> None:
        pool, record = self.pool, self.context.record
        engine.yield_point("allocate a timer id")
        timer = next(self.timer_ids)
        period = 0 if kind == "once" else PERIOD_SECONDS
        record(EventType.SCHEDULE, timer, (engine.get_virtual_time() + delay, period, kind))
        repeat = pool.schedule_at_fixed_rate if kind == "rate" else pool.schedule_with_fixed_delay
        try:
            future = (
                repeat(delay, period, self.run_timer, timer)
                if period
                else pool.schedule(delay, self.run_timer, timer)
            )
        except vp.RejectedExecutionError as error:
            record(EventType.REJECT, timer, error.reason)
        else:
            record(EventType.ACCEPT, timer)
            self.futures[timer] = future

    def run_timer(self, timer: int) -> None:
        self.context.record(EventType.START, timer)
        if self.workload.run_time:
            engine.sleep(self.workload.run_time)
        self.context.record(EventType.END, timer)
        run_count = len(self.context.trace.filter_events(EventType.END, entity_id=timer))
        if run_count == 2:
            raise self.context.create_error(timer)
        if run_count > 2:
            self.context.wait_until(lambda: timer in self.futures, "the timer's future")
            self.call_future("cancel", timer)
