"""What keys, limiters and deadlines retain for tasks that have ended."""

from __future__ import annotations

from functools import partial

import verified_pool as vp

from ..edge_cases import capture_error
from .runner import Payload, Runner, expect_result
from .suspension import intercept_thread_starts


@expect_result((0, 0), preemptions=0)
def _release_cancelled_task_before_its_deadline(runner: Runner) -> object:
    view = runner.create_pool(1).with_options(key=0)
    runner.submit_blocker(view)
    runner.call(view.submit, int)
    initial_count = runner.count_retained(vp.Future)
    future = runner.call(view.with_options(queue_timeout=5).submit, partial(id, Payload()))
    future.cancel()
    return runner.count_retained(Payload, future), runner.count_retained(vp.Future) - initial_count


@expect_result(0)
def _cancel_task_as_its_deadline_is_scheduled(runner: Runner) -> object:
    view, resume = runner.create_pool(1, queue=vp.DelayQueue()).with_options(key=0), runner.create_gate()
    with intercept_thread_starts(resume):
        runner.start(view.submit_delayed, 5, partial(id, Payload()))
    runner.race(resume.open, partial(view.shutdown, cancel_futures=True))
    return runner.count_retained()


@expect_result(0, preemptions=0, variants=["finished", "cancelled"])
def _measure_growth_of_busy_limiter(runner: Runner, variant: str) -> object:
    view = runner.create_pool(2).with_options(limiter=vp.Limiter(max_concurrency=2, rate=1))
    runner.submit_blocker(view)
    counts, task_count = [], 36 if variant == "cancelled" else 4  # removed tickets are unlinked in batches
    if variant == "cancelled":
        view = view.with_options(queue_timeout=50)
        runner.call(view.submit, int)
    for batch_size in (2, task_count):
        for _ in range(batch_size):
            future = view.submit(int)
            future.cancel() if variant == "cancelled" else runner.sleep(1)
        counts.append(runner.count_retained(object))
    return max(0, counts[1] - counts[0]) // task_count  # objects for each task


@expect_result([0, 0, 0], preemptions=0)
def _release_idle_key(runner: Runner) -> object:
    pool, counts = runner.create_pool(1), []
    blocker = runner.submit_blocker(pool)
    for limiter in (None, vp.Limiter(rate=1)):
        runner.call(pool.with_options(key=Payload(), limiter=limiter).submit(int).run)
        runner.sleep(1)
        counts.append(runner.count_retained())
    runner.call(blocker.open)
    runner.call(pool.shutdown)
    capture_error(pool.with_options(key=Payload()).submit, int)
    return [*counts, runner.count_retained()]
