"""The executor's growth order, hooks and `with` block, and the standard pool's private attributes."""

from __future__ import annotations

import sys
import threading
from queue import Empty
from typing import Any

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import Runner, expect_result


@expect_result((1, 2), preemptions=0)
def _grow_threads_first_by_default(runner: Runner) -> object:
    pool = runner.create_pool(2, core_workers=1)
    runner.submit_blocker(pool)
    first_size = pool.stats().pool_size
    runner.submit_blocker(pool)
    return first_size, pool.stats().pool_size


@expect_result(1, preemptions=0, variants=["before_execute", "after_execute"])
def _override_one_execution_hook(runner: Runner, variant: str) -> object:
    hook = runner.create_gate(is_open=True)
    pool = runner.create_pool(1, mixin=type("Hook", (), {variant: hook}))
    runner.call(pool.submit, int)
    return hook.call_count


@expect_result(1, preemptions=0)
def _raise_system_exit_in_callback_on_worker(runner: Runner) -> object:
    pool, gate, later_callback = runner.create_pool(1), runner.create_gate(), runner.create_gate(is_open=True)
    future = runner.call(pool.submit, gate)
    future.add_done_callback(sys.exit)
    future.add_done_callback(later_callback)
    runner.call(gate.open)
    return later_callback.call_count


@expect_result((True, False, vp.TaskInterruptedError), preemptions=0)
def _interrupt_wait_at_end_of_with_block(runner: Runner) -> object:
    pool = runner.create_pool(1)
    blocker, queued = runner.submit_blocker(pool), pool.submit(int)

    def run_block() -> None:
        with pool:
            pass

    owner = runner.call(runner.create_pool(1).submit, run_block)
    runner.call(owner.interrupt)
    while_blocked = queued.cancelled(), owner.done()
    runner.call(blocker.open)
    return *while_blocked, capture_error(owner.result, 0)


@expect_result((True, {}), preemptions=0)
def _drain_work_queue_of_task_held_for_key(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view = pool.with_options(key=0)
    runner.submit_blocker(view)
    future = runner.call(view.submit, int)
    item = runner.race(pool._work_queue.get_nowait)[0]
    return item is not Empty and (item.future is future, item.kwargs)


@expect_result(1)
def _drain_work_queue_against_handoff(runner: Runner) -> object:
    initializer, task = runner.create_gate(), runner.create_gate(is_open=True)
    pool = runner.create_pool(1, initializer=initializer)
    runner.call(pool.submit, task)
    item = runner.race(pool._work_queue.get_nowait, initializer.open)[0]
    return task.call_count + (item is not Empty)


@expect_result(True)
def _read_timings_as_task_returns(runner: Runner) -> object:
    """The duration of a task that `count` includes is also in `total` and `maximum`."""
    pool = runner.create_pool(1)
    pool.start_timing()
    blocker = runner.submit_blocker(pool)
    runner.sleep(5)
    run_time = runner.race(blocker.open, pool.timings)[1].run_time
    return not run_time.count or min(run_time.total, run_time.maximum) > 0


@expect_result((vp.DeadlockError, False), preemptions=0)
def _stop_pool_from_own_task(runner: Runner) -> object:
    pool = runner.create_pool(1)
    return capture_error(runner.call(pool.submit, pool.stop, 1).result, 0), pool.is_shutdown()


@expect_result((3, 1), preemptions=0)
def _assign_max_workers_without_resizing(runner: Runner) -> object:
    """Subclasses of the standard pool assign `_max_workers` before `__init__`, or assign None."""

    class Subclass(vp.ThreadPoolExecutor):
        def __init__(self) -> None:
            self._max_workers = 2
            super().__init__(3)

    single_pool: Any = vp.single_thread_executor()
    single_pool._max_workers = None
    return Subclass().max_workers, single_pool.max_workers


@expect_result((0, 1), preemptions=0)
def _list_threads_during_start(runner: Runner) -> object:
    """Libraries join the members of `_threads`, which raises for a thread that has not started."""
    gate = runner.create_gate()

    class SlowThread(threading.Thread):
        def start(self) -> None:
            gate()
            super().start()

    pool = runner.create_pool(1, thread_factory=lambda target: SlowThread(target=target))
    runner.start(pool.prestart_core_worker)
    count_during_start = len(pool._threads)
    runner.call(gate.open)
    return count_during_start, len(pool._threads)


@expect_result(True, preemptions=0)
def _read_property_docstring_on_class(runner: Runner) -> object:
    return str(vp.ThreadPoolExecutor.max_workers.__doc__).startswith("The most workers")
