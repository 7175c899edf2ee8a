"""Workloads for the lifetime of a worker: its initializer, a crash, and its keep-alive."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import verified_pool as vp
from verified_pool import _introspection
from verified_pool.specs import EventType, worker_properties
from verified_pool.specs.worker_properties import WorkerEvent

from .. import engine
from ..harness.execution_context import InjectedError
from .base import Workload, WorkloadContext, create_queue, get_thread_index, run_concurrently

_IDLE_SECONDS = 100  # longer than any keep-alive here


@dataclass(frozen=True)
class InitializerWorkload(Workload):
    """Each worker's initializer "returns" or "raises", or does so after a delay: "slow", "raises-late"."""

    feature = "initializer"
    has_faults = True
    liveness_property = worker_properties.outcome_matches_execution

    initializers: tuple[str, ...]  # one for each of `max_workers`
    callers: tuple[int, ...] = (2,)  # the number of tasks that each submits
    capacity: int | None = None
    concurrent_call: str | None = None  # one of `SHUTDOWNS`

    def execute(self, context: WorkloadContext) -> None:
        def initialize(initializers: tuple[str, ...]) -> None:
            context.record(WorkerEvent.INITIALIZER_START, get_thread_index())
            call_count = len(context.trace.filter_events(WorkerEvent.INITIALIZER_START))
            kind = initializers[(call_count - 1) % len(initializers)]
            if kind in ("slow", "raises-late"):
                engine.sleep(5)
            if kind.startswith("raises"):
                context.record(WorkerEvent.INITIALIZER_FAILURE, get_thread_index())
                raise InjectedError(-1)
            context.record(WorkerEvent.INITIALIZER_END, get_thread_index())

        def submit_tasks(caller: int) -> None:
            for index in range(self.callers[caller]):
                context.submit_task(pool, context.run_task, sum(self.callers[:caller]) + index)

        pool = context.create_pool(
            vp.ThreadPoolExecutor,
            len(self.initializers),
            initializer=initialize,
            initargs=(self.initializers,),
            queue=create_queue(self.capacity),
            rejection_policy=vp.BlockPolicy(),
        )
        functions = [partial(submit_tasks, caller) for caller in range(len(self.callers))]
        if self.concurrent_call:
            functions.append(partial(context.shut_down, pool, self.concurrent_call))
        run_concurrently(*functions)
        context.record_outcomes()
        engine.wait_for_quiescence()
        if not context.trace.filter_events(WorkerEvent.INITIALIZER_FAILURE):
            pool.shutdown(wait=False)
        pool.await_termination()
        try:
            pool.submit(int)
        except (vp.BrokenThreadPool, vp.RejectedExecutionError) as error:
            context.record(
                EventType.PROBE, 0, "broken" if isinstance(error, vp.BrokenThreadPool) else "rejected"
            )


@dataclass(frozen=True)
class LostWorkerWorkload(Workload):
    """Some calls that workers make on the queue's storage raise, as they would for a `MemoryError`."""

    feature = "lost-worker"
    has_faults = True
    liveness_property = worker_properties.outcome_matches_execution

    method: str  # "popitem", which a worker calls after a task, or "ready_in", which it calls when idle
    failing_calls: tuple[int, ...] = (0,)  # counted from 0
    task_count: int = 2
    workers: int = 1
    concurrent_call: str | None = None  # one of `SHUTDOWNS`

    def execute(self, context: WorkloadContext) -> None:
        pool = context.create_pool(vp.ThreadPoolExecutor, self.workers)
        call_indexes = count()

        def call_or_raise(method: Callable[..., Any], *args: object) -> Any:
            engine.yield_point("count a call of the queue")
            if (index := next(call_indexes)) in self.failing_calls:
                raise context.create_error(index)
            return method(*args)

        def submit_tasks() -> None:
            for task in range(self.task_count):
                context.submit_task(pool, context.run_task, task)

        _introspection.wrap_queue_method(pool, self.method, call_or_raise)
        shut_down = partial(context.shut_down, pool, str(self.concurrent_call))
        run_concurrently(submit_tasks, *[shut_down] * bool(self.concurrent_call))
        context.record_outcomes()
        engine.wait_for_quiescence()
        if not self.concurrent_call:
            context.record(EventType.PROBE, 0, pool.stats().pool_size)
        pool.shutdown()


@dataclass(frozen=True)
class KeepAliveWorkload(Workload):
    """Commands on a pool with no core worker, as pairs of a name and a number of seconds.

    They are "submit" with the task's duration, "sleep", "keep_alive", and "resize", which wakes idle workers.
    """

    feature = "keep-alive"
    liveness_property = worker_properties.worker_retires_on_time

    commands: tuple[tuple[str, int], ...]
    workers: int = 1

    def execute(self, context: WorkloadContext) -> None:
        def run_worker(target: Callable[[], None]) -> None:
            context.record(WorkerEvent.THREAD_IDLE, get_thread_index())
            target()
            context.record(WorkerEvent.THREAD_EXIT, get_thread_index())

        def run_task(seconds: int) -> None:
            engine.sleep(seconds)
            context.record(WorkerEvent.THREAD_IDLE, get_thread_index())

        pool = context.create_pool(
            vp.ThreadPoolExecutor,
            self.workers,
            core_workers=0,
            keep_alive=10,
            thread_factory=lambda target: threading.Thread(target=run_worker, args=(target,)),
            rejection_policy=vp.DiscardPolicy(),
        )
        context.record(WorkerEvent.KEEP_ALIVE, 0, pool.keep_alive)
        for command, seconds in self.commands:
            if command == "submit":
                pool.submit(run_task, seconds)
            elif command == "sleep":
                engine.sleep(seconds)
            elif command == "resize":
                pool.resize(max_workers=self.workers)
            else:
                context.record(WorkerEvent.KEEP_ALIVE, 0, seconds)
                pool.keep_alive = seconds
        engine.sleep(_IDLE_SECONDS)
        pool.shutdown()
