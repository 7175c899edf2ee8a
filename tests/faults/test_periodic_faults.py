"""A periodic task keeps exactly one execution after a timeout."""

import verified_pool as vp
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, wait_until


def test_periodic_task_can_continue_after_queue_timeout(make_pool, blocker, uncaught_errors):
    pool = make_pool(1, pool_class=vp.ScheduledThreadPoolExecutor, continue_after_failure=True)
    blocker.block_workers(pool)
    future = pool.with_options(queue_timeout=SHORT_TIMEOUT).schedule_at_fixed_rate(0, LONG_TIMEOUT, int)
    wait_until(lambda: uncaught_errors, "the timeout to be reported")
    assert [type(error) for error in uncaught_errors] == [vp.TaskTimeoutError]
    assert (future.done(), pool.stats().queued) == (False, 1)
