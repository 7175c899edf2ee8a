"""What a worker releases after a task, a wait, a steal or a failed start, and what it leaves on a thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import Payload, Runner, expect_result
from .worker_callbacks import chain_steps, create_worker_context, fail_step


@expect_result((1, 0), preemptions=0)
def _release_finished_task_on_worker(runner: Runner) -> object:
    """The future holds its result but not its argument, and the idle worker holds neither."""
    future = runner.call(runner.create_pool(1).submit, lambda _: Payload(), Payload())
    return runner.count_retained(Payload, future), runner.count_retained()


@expect_result(0, preemptions=0)
def _release_finished_waits_on_worker(runner: Runner) -> object:
    def count_objects_after_wait() -> int:
        runner.call(pool.submit, vp.sleep, 0)
        return runner.count_retained(object)

    pool = runner.create_pool(1)
    counts = [count_objects_after_wait() for _ in range(4)]
    return counts[-1] - counts[-2]


@expect_result((7, 0), preemptions=0)
def _release_task_stolen_from_initializer(runner: Runner) -> object:
    pool = runner.create_pool(2, initializer=chain_steps(int, runner.create_gate()))
    blocker, future = runner.submit_blocker(pool), runner.call(pool.submit, int, 7)
    runner.call(blocker.open)
    return capture_error(future.result, 0), runner.count_retained(vp.Future)


@expect_result(0, preemptions=0)
def _release_worker_after_failed_context(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(1, worker_context=create_worker_context(partial(fail_step, gate)))
    runner.call(pool.submit, int)
    runner.call(gate.open)
    return runner.count_retained(threading.Thread)


@expect_result((True, vp.RejectedExecutionError, set()), preemptions=0)
def _leave_factory_thread_unchanged(runner: Runner) -> object:
    """A worker's thread gets its own `run` back, and a thread that was already started gets no attribute."""

    def create_thread(target: Callable[[], None]) -> threading.Thread:
        return threading.Thread(target=partial(target))

    pool = runner.create_pool(1, thread_factory=create_thread)
    worker_thread = runner.call(pool.submit, threading.current_thread).result(0)
    has_own_run = "run" not in vars(worker_thread)
    started_thread = threading.Thread(target=runner.create_gate())
    runner.call(started_thread.start)
    attribute_names = set(vars(started_thread))
    error_type = capture_error(runner.create_pool(1, thread_factory=lambda _: started_thread).submit, int)
    return has_own_run, error_type, vars(started_thread).keys() - attribute_names
