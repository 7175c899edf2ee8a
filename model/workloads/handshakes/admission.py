"""Which worker a new task gets, and how many workers that starts or wakes.

Consecutive calls that do not go through the runner are made before any woken worker can run.
"""

from __future__ import annotations

from functools import partial

import verified_pool as vp

from ..edge_cases import capture_error
from ..event_loop import install_loop
from .runner import Runner, expect_result
from .worker_callbacks import create_thread_factory


@expect_result(4, preemptions=0)
def _submit_below_raised_core_during_wakeup(runner: Runner) -> object:
    pool = runner.create_pool(4, core_workers=3, growth=vp.Growth.QUEUE_FIRST)
    for _ in range(3):
        runner.call(pool.prestart_core_worker)
    pool.submit(int)
    pool.submit(int)
    pool.resize(core_workers=4)
    pool.submit(int)
    return pool.stats().pool_size


@expect_result((3, 3), preemptions=0)
def _reuse_idle_workers_for_burst(runner: Runner) -> object:
    pool, task = runner.create_pool(4, core_workers=3), runner.create_gate()
    runner.call(pool.prestart_core_workers)
    runner.call(lambda: [pool.submit(task) for _ in range(3)])
    return task.call_count, pool.stats().pool_size


@expect_result(True, preemptions=0)
def _start_worker_before_filling_queue(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.ArrayBlockingQueue(2), growth=vp.Growth.THREADS_FIRST)
    blocker = runner.submit_blocker(pool)
    pool.submit(blocker)
    pool.resize(max_workers=3)
    pool.submit(blocker)
    return isinstance(capture_error(pool.submit, blocker), vp.Future)


@expect_result(1, preemptions=0)
def _submit_as_released_task_fills_queue(runner: Runner) -> object:
    """The task that a key releases needs one of the two idle workers, so the other takes a new task."""
    pool = runner.create_pool(3, queue=vp.ArrayBlockingQueue(1))
    view, blocker, task = pool.with_options(key=0), runner.create_gate(), runner.create_gate()
    runner.call(pool.prestart_core_workers)
    holder = runner.call(view.submit, blocker)
    view.submit(runner.create_gate())
    holder.add_done_callback(lambda _: capture_error(pool.submit, task))
    runner.call(blocker.open)
    return task.call_count


def _submit_behind_released_task(runner: Runner, pool: vp.ThreadPoolExecutor, task_count: int) -> object:
    """The worker that was woken for a key's next task takes that one, so `task_count` remain idle."""
    view, blocker, task = pool.with_options(key=0), runner.create_gate(), runner.create_gate()
    for _ in range(task_count + 2):
        runner.call(pool.prestart_core_worker)
    holder = runner.call(view.submit, blocker)
    view.submit(runner.create_gate())
    holder.add_done_callback(lambda _: [pool.submit(task) for _ in range(task_count)])
    runner.call(blocker.open)
    return task.call_count, pool.stats().pool_size


@expect_result((1, 3), preemptions=0)
def _reuse_idle_worker_behind_released_task(runner: Runner) -> object:
    return _submit_behind_released_task(runner, runner.create_pool(4, core_workers=3), 1)


@expect_result((2, 4), preemptions=0)
def _reuse_idle_workers_behind_bounded_backlog(runner: Runner) -> object:
    pool = runner.create_pool(5, queue=vp.ArrayBlockingQueue(2), growth=vp.Growth.THREADS_FIRST)
    return _submit_behind_released_task(runner, pool, 2)


@expect_result((1, 5), preemptions=0)
def _start_core_worker_behind_bounded_backlog(runner: Runner) -> object:
    return _submit_behind_released_task(runner, runner.create_pool(5, queue=vp.ArrayBlockingQueue(2)), 1)


@expect_result([2, 1], preemptions=0)
def _follow_growth_order_for_delayed_task(runner: Runner) -> object:
    pool_sizes = []
    for growth in (vp.Growth.QUEUE_FIRST, vp.Growth.THREADS_FIRST):
        pool = runner.create_pool(2, queue=vp.DelayQueue(), growth=growth)
        runner.call(pool.prestart_core_worker)
        runner.call(pool.submit_delayed, 10, int)
        pool_sizes.append(pool.stats().pool_size)
    return pool_sizes


@expect_result(2, preemptions=0)
def _stop_growing_when_backlog_is_cancelled(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    backlog = [pool.submit(int) for _ in range(2)]
    pool.thread_factory = create_thread_factory(lambda: [future.cancel() for future in backlog])
    runner.call(partial(pool.resize, max_workers=3))
    return pool.stats().pool_size


@expect_result(1, preemptions=0)
def _reuse_prestarted_worker_for_delayed_task(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.DelayQueue(), growth=vp.Growth.THREADS_FIRST)
    pool.prestart_core_worker()
    runner.call(pool.submit_delayed, 10, int)
    return pool.stats().pool_size


@expect_result((1, 0), preemptions=0)
def _keep_one_worker_for_delayed_tasks(runner: Runner) -> object:
    pool = runner.create_pool(
        3, core_workers=0, keep_alive=1, queue=vp.DelayQueue(), growth=vp.Growth.THREADS_FIRST
    )
    runner.call(pool.submit, int)
    futures = [pool.submit_delayed(10, int), pool.submit_delayed(10, int)]
    runner.call(partial(pool.resize, max_workers=4))
    runner.sleep(2)
    for future in futures:
        runner.call(future.cancel)
    return pool.stats().largest_pool_size, pool.stats().pool_size


@expect_result([True, False], preemptions=0)
def _submit_to_idle_surplus_workers(runner: Runner) -> object:
    """One of three workers has retired, and only one of the other two is within the new maximum."""
    pool = runner.create_pool(3, keep_alive=1, queue=vp.SynchronousQueue())
    for _ in range(3):
        runner.call(pool.prestart_core_worker)
    runner.call(partial(pool.resize, core_workers=2))
    runner.sleep(2)
    pool.resize(core_workers=1, max_workers=1)
    return [isinstance(capture_error(pool.submit, int), vp.Future) for _ in range(2)]


@expect_result(True)
def _hand_off_against_lowered_maximum(runner: Runner) -> object:
    """The initializer keeps each task in its handoff slot."""
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), initializer=runner.create_gate())
    for _ in range(2):
        runner.call(pool.prestart_core_worker)
    results = runner.race(partial(pool.submit, int), lambda: (pool.resize(max_workers=1), pool.submit(int)))
    return vp.RejectedExecutionError in results


@expect_result([[], []])
def _submit_after_prestart_and_after_result(runner: Runner) -> object:
    """A list may have a finalizer, so its worker is idle but may still be in user code."""
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())

    def submit_twice() -> object:
        pool.prestart_core_worker()
        return [pool.submit(list).result() for _ in range(2)]

    return runner.race(submit_twice)[0]


@expect_result(True)
def _count_task_that_new_worker_takes(runner: Runner) -> object:
    pool = runner.create_pool(1)
    pool.submit(runner.submit_blocker(pool))
    stats = runner.race(pool.stats, partial(pool.resize, max_workers=2))[0]
    return stats.active + stats.queued >= 2


@expect_result((1, 0), preemptions=0)
def _admit_blocked_submitters_in_arrival_order(runner: Runner) -> object:
    """The second submitter is woken while the pool is full, which must not let the third overtake it."""
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    blocker, second_task, third_task = runner.submit_blocker(pool), runner.create_gate(), runner.create_gate()
    for function in (int, second_task, third_task):
        runner.start(pool.submit, function)
    runner.race(blocker.open)
    return second_task.call_count, third_task.call_count


@expect_result((1, 1), preemptions=0)
def _admit_coroutine_behind_submitter_without_permit(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view, task = pool.with_options(key=0), runner.create_gate(is_open=True)
    runner.submit_blocker(view)
    blocker = runner.submit_blocker(pool)
    runner.start(view.submit, int)
    with install_loop() as loop:
        loop.start_coroutine(pool.submit_async(task))
        runner.race(loop.run_until_idle, blocker.open)
    return task.call_count, pool.stats().blocked_submitters


@expect_result((1, 0), preemptions=0)
def _count_blocked_stream_until_it_ends(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue())
    blocker = runner.submit_blocker(pool)
    runner.start(list, pool.imap(abs, [1]))
    blocked_count = pool.stats().blocked_submitters
    runner.call(blocker.open)
    return blocked_count, pool.stats().blocked_submitters
