"""The errors that futures, callers and `threading.excepthook` receive when a worker fails."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import verified_pool as vp

from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result
from .worker_callbacks import chain_steps, create_worker_context, fail_step
from .worker_starts import inject_into_idle_wait


class _EmptyError(Exception):
    """False in a boolean context, like an exception that is an empty collection."""

    def __len__(self) -> int:
        return 0


@expect_result(
    [(vp.Reason.NO_THREAD, cause_type, []) for cause_type in (type(None), InjectedError, InjectedError)],
    preemptions=0,
)
def _reject_task_without_thread(runner: Runner) -> object:
    """The caller receives the cause, so it is not reported as well."""

    class UnstartableThread(threading.Thread):
        def start(self) -> None:
            raise_error()

    def submit_task(factory: Callable[..., object], **options: Any) -> object:
        try:
            return runner.create_pool(1, thread_factory=factory, **options).submit(int)
        except vp.RejectedExecutionError as error:
            return error.reason, type(error.__cause__), runner.take_reports()

    return [
        submit_task(lambda _: None, queue=vp.SynchronousQueue()),
        submit_task(raise_error, core_workers=0, queue=vp.DelayQueue()),
        submit_task(lambda target: UnstartableThread(target=target)),
    ]


@expect_result([[OSError], [_EmptyError]], preemptions=0, variants=["backlog", "waiter", "crash"])
def _report_failed_start(runner: Runner, variant: str) -> object:
    """No caller can receive the factory's error. One that is false may be the cause of the report."""

    def fail_start(error_type: type[Exception]) -> object:
        def create_thread(_: object) -> None:
            raise error_type

        pool = runner.create_pool(2, core_workers=1, growth=vp.Growth.QUEUE_FIRST)
        blocker = runner.submit_blocker(pool)
        pool.thread_factory = create_thread
        if variant == "crash":
            inject_into_idle_wait(pool, chain_steps(fail_step))
        else:
            pool.submit((lambda: pool.submit(int).result()) if variant == "waiter" else int)
        runner.call(partial(pool.resize, core_workers=2) if variant == "backlog" else blocker.open)
        reports = runner.take_reports()[1 if variant == "crash" else 0 :]  # the crash is reported first
        return [type(e if error_type is OSError or e.__cause__ is None else e.__cause__) for e in reports]

    return [fail_start(OSError), fail_start(_EmptyError)]


@expect_result(([InjectedError, vp.RejectedExecutionError], [InjectedError], []), preemptions=0)
def _report_executed_task_of_failed_worker(runner: Runner) -> object:
    """The task's failure follows its cause. A cancelled task and that of a broken pool are not reported."""

    def fail_worker(shut_down: Callable[[Any], object], *, in_initializer: bool = False) -> object:
        gate = runner.create_gate()
        step = partial(fail_step, gate)
        options = {"initializer": step} if in_initializer else {"worker_context": create_worker_context(step)}
        pool = runner.create_pool(1, **options)
        runner.call(pool.execute, int)
        runner.call(shut_down, pool)
        runner.call(gate.open)
        return [type(error) for error in runner.take_reports()]

    return (
        fail_worker(lambda pool: pool.shutdown(wait=False)),
        fail_worker(lambda pool: pool.shutdown_now()),
        fail_worker(lambda pool: pool.shutdown(wait=False), in_initializer=True),
    )


@expect_result(([vp.RunState.SHUTDOWN], vp.BrokenThreadPool, InjectedError), preemptions=0)
def _fail_queued_task_of_broken_pool(runner: Runner) -> object:
    """A second worker's initializer would succeed."""
    gate, states = runner.create_gate(), []
    pool = runner.create_pool(1, initializer=chain_steps(partial(fail_step, gate)))
    future = [runner.call(pool.submit, int) for _ in range(2)][-1]
    future.add_done_callback(lambda _: states.append(pool.state))
    runner.call(gate.open)
    error = future.exception(0)
    return states, type(error), error and type(error.__cause__)


@expect_result([7], preemptions=0, variants=["crash", "context"])
def _submit_from_excepthook_of_failed_worker(runner: Runner, variant: str) -> object:
    gate, futures = runner.create_gate(), []
    context = create_worker_context(partial(fail_step, gate)) if variant == "context" else None
    pool = runner.create_pool(1, worker_context=context)
    if variant == "crash":
        inject_into_idle_wait(pool, chain_steps(partial(fail_step, gate)))
    runner.call(pool.submit, int)
    original_hook = threading.excepthook
    try:
        threading.excepthook = lambda _: futures.append(pool.submit(int, 7))
        runner.call(gate.open)
    finally:
        threading.excepthook = original_hook
    return [capture_error(future.result, 0) for future in futures]


@expect_result((True, 7), preemptions=0, signals=1)
def _crash_replacement_worker_in_running_task(runner: Runner) -> object:
    """A recurring crash fails one task, which is the running one if there is any."""
    pool, gate = runner.create_pool(1), runner.create_gate()
    inject_into_idle_wait(pool, chain_steps(fail_step))
    runner.call(pool.prestart_core_worker)
    running, queued = runner.call(pool.submit, fail_step, gate), pool.submit(int, 7)
    runner.race_with_fault("_store_exception", gate.open)
    runner.take_reports()
    return capture_error(running.result, 0) in (InjectedError, MemoryError), capture_error(queued.result, 0)
