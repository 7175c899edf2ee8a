"""What the workloads of the task API share: the pool, a concurrent call, and the events of each task."""

from __future__ import annotations

import concurrent.futures as cf
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from traceback import walk_stack
from typing import Any

import verified_pool as vp
from verified_pool.specs import EventType
from verified_pool.specs.task_properties import TaskEvent

from .. import engine
from ..config import create_policy
from ..harness.execution_context import InjectedError
from ..machine.submission import Policy
from .base import (
    RECORD_ACTION,
    SHUTDOWNS,
    Workload,
    WorkloadContext,
    create_queue,
    get_thread_index,
    run_concurrently,
)

TASK_SECONDS = 4  # of a task that is "slow", which is uninterruptible, or that "sleeps"
CONCURRENT_CALLS = (*SHUTDOWNS, "cancel", "interrupt", "wait_until_idle", "cancel_and_wait", "stats")
POLICIES = ("ABORT", "CALLER_RUNS", "DISCARD", "DISCARD_OLDEST", "BLOCK")

_IDLE_TIMEOUT_SECONDS = 1000


@dataclass(frozen=True, kw_only=True)
class TaskApiWorkload(Workload):
    """The settings that `TaskDriver` reads."""

    workers: int = 1
    core_workers: int | None = None
    capacity: int | None = None
    has_priority_queue: bool = False  # with equal priorities; ignored for `capacity` 0
    policy: str = "ABORT"  # the name of a `Policy`
    concurrent_call: str | None = None  # one of `CONCURRENT_CALLS`, "ctrl-c", "ctrl-c-in-cancel", or custom
    call_delay: int = 0  # in seconds
    target: int = 0  # the task to "cancel" or "interrupt"


class TaskDriver:
    """One execution of a `TaskApiWorkload`."""

    def __init__(self, workload: TaskApiWorkload, context: WorkloadContext, **pool_arguments: Any) -> None:
        self.workload, self.context = workload, context
        self.futures = context.futures
        self.has_submitted_all = False
        if workload.has_priority_queue and workload.capacity != 0:
            pool_arguments.setdefault("queue", vp.PriorityBlockingQueue(capacity=workload.capacity))
        pool_arguments.setdefault(
            "queue", None if workload.capacity is None else create_queue(workload.capacity)
        )
        self.pool = context.create_pool(
            vp.ThreadPoolExecutor,
            workload.workers,
            core_workers=workload.core_workers,
            rejection_policy=create_policy(Policy[workload.policy]),
            **pool_arguments,
        )

    def allow_ctrl_c(self, concurrent_call: str = "ctrl-c") -> AbstractContextManager[object]:
        """Return a context manager inside which Ctrl-C can arrive, if the workload has `concurrent_call`."""

        def raise_interrupt() -> None:
            if not _is_entering_exit_method():
                self.context.record(TaskEvent.CTRL_C)
                raise engine.InjectedInterrupt

        is_allowed = self.workload.concurrent_call == concurrent_call and get_thread_index() == 0
        is_possible = self.context.has_signals  # not in a workload that `fuzz` has mutated
        return engine.interruptible(raise_interrupt) if is_allowed and is_possible else nullcontext()

    def submit_task(self, executor: Any, task: int, body: Callable[[], str], *, raises: bool = False) -> None:
        """Submit `body` as `task`, and record ACCEPT or REJECT. With `raises`, the error propagates."""
        self.context.record(TaskEvent.SUBMIT, task)
        try:
            with self.allow_ctrl_c():
                future = executor.submit(self.run_task, task, body)
        except (RuntimeError, vp.Interrupted, engine.InjectedInterrupt) as error:
            if type(error) is RuntimeError and not isinstance(executor, vp.TaskGroup):
                raise
            is_ctrl_c = isinstance(error, engine.InjectedInterrupt)
            self.context.record(EventType.REJECT, task, "Ctrl-C" if is_ctrl_c else type(error).__name__)
            if raises:
                raise
        else:
            self.context.record(EventType.ACCEPT, task)
            self.futures[task] = future

    def run_task(self, task: int, body: Callable[[], str]) -> int:
        """Record START, call `body`, and record END with its result or the kind of its exception."""
        self.context.record(EventType.START, task, get_thread_index())
        ending = "raises"
        try:
            ending = body()
        except vp.Interrupted:
            ending = "interrupted"
            raise
        finally:
            self.context.record(EventType.END, task, ending)
        return task

    def run_body(self, task: int, kind: str) -> str:
        """The body of a task that is "quick" or "slow", or that "sleeps" or "fails"."""
        if kind == "fails":
            raise self.context.create_error(task)
        if kind == "slow":
            engine.sleep(TASK_SECONDS)
        elif kind == "sleeps" or vp.interrupted():
            vp.sleep(TASK_SECONDS * (kind == "sleeps"))
        return kind

    def wait_for_future(self, task: int) -> vp.Future[int] | None:
        """Return the future of `task` when its `submit` has returned, or None if there will be none."""
        trace = self.context.trace
        self.context.wait_until(
            lambda: (
                task in self.futures
                or self.has_submitted_all
                or trace.filter_events(EventType.REJECT, entity_id=task)
            ),
            f"task {task} to be submitted",
        )
        return self.futures.get(task)

    def run_callers(self, *callers: Callable[[], object], **custom_calls: Callable[[], object]) -> None:
        """Run `callers` and the workload's concurrent call, which may be one of `custom_calls`."""
        name = self.workload.concurrent_call
        calls: dict[str, Callable[[], object]] = {
            **{kind: partial(self.context.shut_down, self.pool, kind) for kind in SHUTDOWNS},
            "cancel": self._stop_target,
            "interrupt": self._stop_target,
            "wait_until_idle": self._wait_until_idle,
            "cancel_and_wait": self._cancel_and_wait,
            "stats": self._record_queued_count,
            **custom_calls,
        }

        def run_all_callers() -> None:
            run_concurrently(*callers)
            engine.yield_point(RECORD_ACTION)
            self.has_submitted_all = True
            if name == "ctrl-c-in-cancel":
                with suppress(engine.InjectedInterrupt), self.allow_ctrl_c(name):
                    self.futures[self.workload.target].cancel()

        def make_call(call: Callable[[], object]) -> None:
            if self.workload.call_delay:
                engine.sleep(self.workload.call_delay)
            call()

        run_concurrently(run_all_callers, *([partial(make_call, calls[name])] if name in calls else []))

    def _stop_target(self) -> None:
        if (future := self.wait_for_future(self.workload.target)) is not None:
            self.context.record(EventType.CANCEL, self.workload.target)
            future.interrupt() if self.workload.concurrent_call == "interrupt" else future.cancel()

    def _cancel_and_wait(self) -> None:
        self._stop_target()
        self._wait_until_idle()

    def _wait_until_idle(self) -> None:
        self.wait_for_future(self.workload.target)
        self.context.record(TaskEvent.IDLE_CALL)
        futures = list(self.futures.values())
        is_idle = self.pool.wait_until_idle(_IDLE_TIMEOUT_SECONDS)
        with engine.atomic():
            are_futures_done = all(future.done() for future in futures)
        self.context.record(TaskEvent.IDLE_RETURN, 0, (is_idle, are_futures_done))

    def _record_queued_count(self) -> None:
        engine.wait_for_quiescence()
        with engine.atomic():
            done_tasks = tuple(task for task, future in self.futures.items() if future.done())
            self.context.record(TaskEvent.QUEUED_COUNT, 0, (self.pool.stats().queued, done_tasks))

    def finish(self, first_tasks: Iterable[int] = ()) -> None:
        """Record each outcome, from `first_tasks` on. Then shut the pool down, and record TERMINATE."""
        recorded: set[int] = set()
        self.context.record(EventType.AWAIT)
        while remaining := [t for t in (*first_tasks, *self.futures) if t in self.futures.keys() - recorded]:
            recorded.add(task := remaining[0])
            self.context.record(EventType.OUTCOME, task, describe_task_outcome(self.futures[task], task))
        engine.wait_for_quiescence()
        with engine.atomic():  # other scenarios race an ordinary shutdown with idle workers
            for thread in engine.get_threads()[1:]:
                thread.atomic_depth += 1
            self.pool.shutdown()
            for task in sorted(recorded):
                if not _has_consistent_outcome(self.futures[task]):
                    self.context.reported_errors.append(AssertionError(f"task {task} has two outcomes"))
            self.context.record(EventType.TERMINATE, 0, self.pool.stats().largest_pool_size)


def _has_consistent_outcome(future: vp.Future[int]) -> bool:
    """Whether `result()` raises what `exception()` returns, as it does unless the future completed twice."""
    if future.cancelled() or (expected_error := future.exception()) is None:
        return True
    try:
        future.result()
    except BaseException as error:
        return error is expected_error
    return False


def _is_entering_exit_method() -> bool:
    """Whether the signal precedes the first statement of an `__exit__`, which no Python code can guard."""
    names = [frame.f_code.co_name for frame, _ in walk_stack(sys._getframe())]
    return ("enter", "__exit__") in pairwise(names)  # `enter` is the engine's hook at a function's entry


def describe_task_outcome(future: vp.Future[int], task: int) -> str:
    """Wait for `future`, and return the name of its outcome, or the `repr` of an unexpected one."""
    try:
        error = future.exception()
    except cf.CancelledError:
        return "cancelled"
    if error is None:
        return "result" if future.result() == task else repr(future.result())
    if isinstance(error, vp.TaskTimeoutError):
        return "queue_timeout" if "queue_timeout" in str(error) else "run_timeout"
    if isinstance(error, vp.Interrupted | engine.InjectedInterrupt):
        return "interrupted"
    if isinstance(error, vp.RejectedExecutionError):
        return "rejected"
    return "error" if isinstance(error, InjectedError) or hasattr(error, "exceptions") else repr(error)
