"""Where an error goes when a worker's start, its exit, its loop or an error hook raises."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from io import StringIO

import verified_pool as vp

from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error, raise_error
from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result
from .worker_callbacks import chain_steps, create_worker_context, fail_step

_NO_THREAD_MESSAGE = (
    "task rejected: no thread could be started (workers=0, core_workers=1, max_workers=1, queued=0); "
    "check thread_factory, worker_context and the process's thread limit, then submit again"
)


@expect_result((_NO_THREAD_MESSAGE, InjectedError), preemptions=0)
def _describe_failed_thread_start(runner: Runner) -> object:
    pool = runner.create_pool(1, thread_factory=raise_error, rejection_policy=vp.DiscardPolicy())
    error = pool.submit(int).exception(0)
    return str(error), type(error.__cause__)


@expect_result([("Exception in initializer:", InjectedError)], preemptions=0)
def _log_initializer_error_before_tasks_fail(runner: Runner) -> object:
    gate, logs = runner.create_gate(), []
    pool = runner.create_pool(1, initializer=partial(fail_step, gate))
    pool.submit(int).add_done_callback(lambda _: logs.extend(runner.take_logs()))
    runner.call(gate.open)
    return [(message, type(error)) for message, error in logs]


@expect_result(([7, RuntimeError], [InjectedError]), preemptions=0)
def _raise_in_worker_context_exit(runner: Runner) -> object:
    """The resource is available until the context has exited, and so not in the `terminated` hook."""

    def record_resource() -> None:
        resources.append(capture_error(vp.get_worker_resource))

    @contextmanager
    def open_resource() -> Iterator[int]:
        yield 7
        record_resource()
        raise_error()

    resources: list[object] = []
    pool = runner.create_pool(1, worker_context=open_resource)
    vars(pool)["terminated"] = record_resource
    runner.call(pool.prestart_core_worker)
    runner.call(pool.shutdown, False)
    return resources, list(map(type, runner.take_reports()))


@expect_result([(None, True), (HandlerError, False)], preemptions=0)
def _raise_in_excepthook(runner: Runner) -> object:
    """The hook's own exception is printed. That of a signal handler inside it is raised to the caller."""

    def shut_down(hook: Callable[[object], object]) -> object:
        pool = runner.create_pool(1)
        vars(pool)["terminated"] = raise_error
        previous_hook, threading.excepthook = threading.excepthook, hook
        try:
            with redirect_stderr(StringIO()) as output:
                return capture_error(pool.shutdown), "InjectedError" in output.getvalue()
        finally:
            threading.excepthook = previous_hook

    return [shut_down(raise_error), shut_down(raise_handler_error)]


@expect_result(True, preemptions=0, signals=1)
def _fail_wakeup_with_dequeued_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.DelayQueue())
    blocker, futures = runner.submit_blocker(pool), [pool.submit(int) for _ in range(2)]
    runner.race_with_fault("reconcile_state", blocker.open)
    runner.take_reports()
    return capture_error(futures[0].result, 0) in (0, MemoryError) and futures[1].done()


@expect_result((False, True), preemptions=0, signals=1, variants=["idle", "backlog"])
def _fail_worker_loop_between_tasks(runner: Runner, variant: str) -> object:
    """The finished task keeps its result, and the next one ends, although it may have been dequeued."""
    pool, gate = runner.create_pool(1), runner.create_gate()
    future = runner.call(pool.submit, gate)
    waiter, last_future = runner.start(future.result), future if variant == "idle" else pool.submit(int)
    runner.race_with_fault("_register_idle" if variant == "idle" else "_wake_waiters", gate.open)
    runner.take_reports()
    return waiter.result, last_future.done()


@expect_result(True, preemptions=0, signals=2)
def _fail_worker_loop_twice_between_tasks(runner: Runner) -> object:
    """The second error may end the worker's thread."""
    pool, gate = runner.create_pool(1), runner.create_gate()
    pool.thread_factory = lambda target: threading.Thread(target=capture_error, args=[target])
    capture_error(runner.call(pool.submit, gate).result, 1)  # so that the worker has a wait queue to wake
    future = pool.submit(runner.create_gate())
    pool.thread_factory = lambda _: None  # a replacement worker would only lengthen the search
    gate.open()
    runner.race_with_fault("_wake_waiters")
    runner.take_reports()
    return future.done() or future.running()


@expect_result(True, preemptions=0, signals=1)
def _fail_wakeup_with_stolen_task(runner: Runner) -> object:
    pool = runner.create_pool(2, initializer=chain_steps(int, runner.create_gate()))
    blocker, future = runner.submit_blocker(pool), runner.call(pool.submit, int)
    runner.race_with_fault("wake_parked_worker", blocker.open)
    runner.take_reports()
    return future.done()


@expect_result(True, preemptions=0, signals=1)
def _fail_worker_loop_while_helping(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    parent = runner.call(pool.submit, lambda: gate() or child.result())
    child: vp.Future[object] = pool.submit(raise_error)
    runner.race_with_fault("_store_exception", gate.open)
    runner.take_reports()
    return {capture_error(future.result, 0) for future in (parent, child)} <= {InjectedError, MemoryError}


@expect_result((7, 2))
def _fail_context_as_task_is_stolen(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(2, worker_context=create_worker_context(int, partial(fail_step, gate)))
    blocker, future = runner.submit_blocker(pool), runner.call(pool.submit, int, 7)
    blocker.open()
    runner.race(gate.open)
    return capture_error(future.result, 0), pool.stats().completed
