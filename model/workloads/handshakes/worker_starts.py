"""The tasks and submitters that depend on a worker whose start is pending, fails or has to be repeated."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool import _introspection

from ... import engine
from ...harness.execution_context import InjectedError
from ..edge_cases import capture_error
from .reachability import list_reachable_objects
from .runner import Runner, expect_result, is_settled
from .worker_callbacks import (
    Step,
    chain_steps,
    create_thread_factory,
    create_worker_context,
    decline_start,
    fail_step,
)


def inject_into_idle_wait(pool: Any, step: Step) -> None:
    """Have an idle worker call `step` before it parks, so that an exception crashes its loop."""

    def call_step_first(method: Callable[[], object]) -> object:
        step()
        return method()

    _introspection.wrap_queue_method(pool, "ready_in", call_step_first)


# The thread factory


@expect_result(1, preemptions=0, variants=["prestart", "ctrl-c", "delay", "crash"])
def _queue_task_behind_failed_start(runner: Runner, variant: str) -> object:
    """The task is accepted while the only worker slot is reserved, so its release must start a worker."""
    gate, task = runner.create_gate(), runner.create_gate(is_open=True)
    steps: dict[str, list[Step]] = {
        "prestart": [partial(fail_step, gate)],
        "ctrl-c": [partial(fail_step, gate), engine.raise_interrupt],
        "delay": [partial(decline_start, gate)],
        "crash": [int, partial(decline_start, gate)],
    }
    queue: Any = vp.DelayQueue(capacity=1) if variant == "delay" else None
    pool = runner.create_pool(1, queue=queue, thread_factory=create_thread_factory(*steps[variant]))
    if variant == "crash":
        inject_into_idle_wait(pool, chain_steps(fail_step))

    def submit_first_task() -> None:
        with suppress(engine.InjectedInterrupt):
            pool.submit(int)

    runner.start(pool.prestart_core_worker if variant == "prestart" else submit_first_task)
    pool.submit(task)
    runner.race(gate.open)
    return task.call_count


@expect_result(1, preemptions=0)
def _block_submitter_behind_declined_start(runner: Runner) -> object:
    gate, task = runner.create_gate(), runner.create_gate(is_open=True)
    factory = create_thread_factory(partial(decline_start, gate))
    pool = runner.create_pool(
        1,
        queue=vp.SynchronousQueue(),
        growth=vp.Growth.THREADS_FIRST,
        rejection_policy=vp.BlockPolicy(),
        thread_factory=factory,
    )
    runner.start(pool.prestart_core_worker)
    runner.start(pool.submit, task)
    runner.race(gate.open)
    return task.call_count


@expect_result(2)
def _block_submitter_behind_task_without_thread(runner: Runner) -> object:
    """The rejected task's queue slot goes to the submitter at once, although the next start is slow."""

    def block_if_full(task: vp.Future[object], pool: vp.ThreadPoolExecutor) -> None:
        if pool.rejection(task).reason is vp.Reason.FULL:
            pool.offer(task, None)
        else:
            task.take_over()

    gate = runner.create_gate()
    pool = runner.create_pool(
        1,
        core_workers=0,
        queue=vp.DelayQueue(capacity=2),
        rejection_policy=block_if_full,
        thread_factory=create_thread_factory(partial(fail_step, gate), runner.create_gate()),
    )
    for _ in range(3):  # the first blocks in the factory, and the last on the full queue
        runner.start(pool.submit, int)
    runner.race(gate.open)
    return len(pool.queue)


@expect_result((1, 0))
def _keep_order_behind_declined_start(runner: Runner) -> object:
    gate, first, second = runner.create_gate(), runner.create_gate(), runner.create_gate()
    pool = runner.create_pool(1, thread_factory=create_thread_factory(partial(decline_start, gate)))
    runner.start(pool.prestart_core_worker)
    pool.submit(first)
    runner.race(gate.open, partial(pool.submit, second))
    return first.call_count, second.call_count


@expect_result((1, 0))
def _keep_order_of_bounded_queue_behind_prestart(runner: Runner) -> object:
    gate, first, second = runner.create_gate(), runner.create_gate(), runner.create_gate()
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(2), growth=vp.Growth.THREADS_FIRST)
    pool.thread_factory = create_thread_factory(gate)
    runner.start(pool.prestart_core_worker)
    pool.submit(first)
    runner.race(gate.open, partial(pool.submit, second))
    return first.call_count, second.call_count


@expect_result(True)
def _shut_down_against_late_idle_registration(runner: Runner) -> object:
    """A prestarted worker may have a task by the time that its starter lists it as idle."""
    pool, task = runner.create_pool(2), runner.create_gate()
    runner.call(pool.prestart_core_worker)
    runner.race(pool.prestart_core_worker, partial(pool.submit, task))
    runner.call(pool.shutdown, False)
    return pool.stats().pool_size == 1


@expect_result((1, 1), preemptions=0)
def _block_submitter_without_repeating_declined_start(runner: Runner) -> object:
    """A submitter that kept starting workers would get one at the sixth attempt."""
    factory = create_thread_factory(int, *[decline_start] * 5)
    pool = runner.create_pool(
        2, queue=vp.DelayQueue(capacity=1), rejection_policy=vp.BlockPolicy(), thread_factory=factory
    )
    runner.call(pool.submit_delayed, 10, int)
    runner.start(pool.submit, int)
    return pool.stats().pool_size, pool.stats().blocked_submitters


@expect_result((3, []), preemptions=0)
def _raise_in_start_of_running_worker(runner: Runner) -> object:
    """A start that raises after its worker has begun a task counts as successful."""

    class LateFailingThread(threading.Thread):
        def start(self) -> None:
            expected_count = task.call_count + 1
            super().start()
            engine.wait_until(lambda: task.call_count >= expected_count)
            fail_step()

    pool = runner.create_pool(1)
    task = runner.submit_blocker(pool)
    for _ in range(2):
        pool.submit(task)
    pool.thread_factory = lambda target: LateFailingThread(target=target)
    runner.call(partial(pool.resize, max_workers=3))
    return task.call_count, runner.take_reports()


@expect_result(({False}, 0), preemptions=0)
def _retain_nothing_of_declined_starts(runner: Runner) -> object:
    def count_entries() -> int:
        """Not `count_retained`, because a leaked entry may have an integer key and a shared value."""
        return sum(len(value) for value in list_reachable_objects([pool], [runner]) if type(value) is dict)

    pool = runner.create_pool(1, thread_factory=lambda _: None)
    results = {capture_error(pool.prestart_core_worker)}
    initial_count = count_entries()
    results.update(capture_error(pool.prestart_core_worker) for _ in range(200))
    return results, count_entries() - initial_count


# The initializer


@expect_result(True, variants=["plain", "initializer"])
def _start_worker_against_cancel_futures(runner: Runner, variant: str) -> object:
    """A task that its new worker has started must not be revoked and passed to the rejection policy."""
    task, policy = runner.create_gate(), runner.create_gate(is_open=True)
    initializer = int if variant == "initializer" else None
    pool = runner.create_pool(1, initializer=initializer, rejection_policy=policy)
    runner.race(partial(pool.submit, task), partial(pool.shutdown, False, cancel_futures=True))
    return task.call_count + policy.call_count <= 1


@expect_result(0)
def _take_over_revoked_task(runner: Runner) -> object:
    pool = runner.create_pool(
        1, initializer=runner.create_gate(), rejection_policy=lambda task, _: task.take_over()
    )
    runner.race(partial(pool.submit, int), pool.shutdown_now)
    return pool.stats().queued


@expect_result([7, 7], preemptions=0)
def _start_worker_beside_slow_initializer(runner: Runner) -> object:
    """The initializer waits for a task that goes through a delay queue, or would be handed to its worker."""
    results = []

    def start_pool(queue: Any) -> None:
        initializer = chain_steps(lambda: results.append(pool.submit(int, 7).result(1)))
        pool = runner.create_pool(2, initializer=initializer, queue=queue, growth=vp.Growth.THREADS_FIRST)
        runner.call(pool.prestart_core_worker)

    start_pool(None)
    start_pool(vp.DelayQueue())
    return results


@expect_result(1, preemptions=0)
def _steal_past_initializing_worker(runner: Runner) -> object:
    gate, task = runner.create_gate(), runner.create_gate()
    pool = runner.create_pool(3, initializer=chain_steps(int, gate, gate))
    for _ in range(3):
        runner.call(pool.prestart_core_worker)
    runner.call(pool.submit, task)
    return task.call_count


@expect_result(1, preemptions=2)
def _submit_from_initializer_to_idle_worker(runner: Runner) -> object:
    """The handoff skips the submitter's own worker, which must leave the other one available."""
    gate, task = runner.create_gate(), runner.create_gate()

    def submit_task() -> None:
        gate()
        capture_error(pool.submit, task)

    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), initializer=chain_steps(int, submit_task))
    for _ in range(2):
        runner.call(pool.prestart_core_worker)
    runner.race(gate.open)
    return task.call_count


@expect_result(True, preemptions=0)
def _fail_initializer_with_blocked_submitters(runner: Runner) -> object:
    """Neither one submitter's thread factory nor a done-callback delays the rejection of the other."""
    gate, user_code = runner.create_gate(), runner.create_gate()
    pool = runner.create_pool(
        1,
        queue=vp.SynchronousQueue(),
        rejection_policy=vp.BlockPolicy(),
        initializer=partial(fail_step, gate),
        thread_factory=create_thread_factory(int, user_code),
    )
    runner.call(pool.submit, int).add_done_callback(user_code)
    calls = [runner.start(pool.submit, int) for _ in range(2)]
    runner.call(partial(pool.resize, max_workers=2))  # either submitter calls the factory
    runner.call(gate.open)
    return any(call.result in (vp.RejectedExecutionError, vp.BrokenThreadPool) for call in calls)


# The worker's context


@expect_result((vp.RejectedExecutionError, 1))
def _fail_context_of_full_pool(runner: Runner) -> object:
    gate, task = runner.create_gate(), runner.create_gate(is_open=True)
    context = create_worker_context(int, partial(fail_step, gate))
    pool = runner.create_pool(
        2, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy(), worker_context=context
    )
    runner.submit_blocker(pool)
    future = runner.call(pool.submit, int)
    runner.start(pool.submit, task)
    runner.race(gate.open)
    return capture_error(future.result, 0), task.call_count


@expect_result(0, preemptions=0)
def _fail_context_with_cancelled_task(runner: Runner) -> object:
    gate = runner.create_gate()
    pool = runner.create_pool(2, worker_context=create_worker_context(int, partial(fail_step, gate)))
    runner.submit_blocker(pool)
    runner.call(pool.submit, int).cancel()
    runner.race(gate.open)
    return pool.stats().queued


@expect_result(True, variants=["idle-worker", "shutdown-now"])
def _fail_context_of_new_worker(runner: Runner, variant: str) -> object:
    context = create_worker_context(int, fail_step)
    pool = runner.create_pool(2, growth=vp.Growth.QUEUE_FIRST, worker_context=context)
    if variant == "idle-worker":
        runner.call(pool.prestart_core_worker)
        return is_settled(runner.race(partial(pool.submit, int))[0])
    runner.submit_blocker(pool)
    return is_settled(runner.race(partial(pool.submit, int), pool.shutdown_now)[0])


@expect_result(7, preemptions=0)
def _help_after_context_failure(runner: Runner) -> object:
    """A waiter that kept starting workers would get one at the third attempt."""
    context = create_worker_context(int, fail_step, fail_step)
    pool = runner.create_pool(2, core_workers=1, growth=vp.Growth.QUEUE_FIRST, worker_context=context)
    future = runner.call(pool.submit, lambda: pool.submit(int, 7).result())
    return pool.stats().pool_size == 1 and capture_error(future.result, 0)


@expect_result((True, True))
def _fail_context_of_last_worker(runner: Runner) -> object:
    gate = runner.create_gate()
    context = create_worker_context(partial(fail_step, gate))
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), worker_context=context)
    runner.call(pool.submit, int)
    call = runner.start(pool.wait_until_idle)
    runner.call(pool.shutdown, False)
    runner.race(gate.open)
    return call.result, pool.is_terminated()


# The worker loop


@expect_result((1, 1, InjectedError), preemptions=0)
def _crash_worker_repeatedly(runner: Runner) -> object:
    """The first crash fails no task, nor does one after a completed task. A recurring one does."""
    pool, task = runner.create_pool(1, queue=vp.DelayQueue()), runner.create_gate(is_open=True)
    fail_before_task, fail_after_task = chain_steps(fail_step), chain_steps(fail_step)
    inject_into_idle_wait(pool, lambda: fail_after_task() if task.call_count else fail_before_task())
    pool.submit_delayed(1, task)
    runner.sleep(2)
    pool_size = pool.stats().pool_size
    inject_into_idle_wait(pool, chain_steps(fail_step))
    future = runner.call(pool.submit_delayed, 1, int)
    return task.call_count, pool_size, capture_error(future.result, 0)
