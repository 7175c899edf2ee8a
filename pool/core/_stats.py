"""A pool's counters."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from ._capacity_waiters import count_waiters
from ._pool_core import PoolCore


class Stats(NamedTuple):
    """A pool's counters. They are read one by one, so they add up exactly only when it is quiescent."""

    pool_size: int
    """Workers now."""
    largest_pool_size: int
    """The most workers there have been at once."""
    active: int
    """Workers in a task, a hook or a done-callback."""
    queued: int
    """Accepted tasks that have not started: in the queue, waiting for a permit, or handed to a worker."""
    completed: int
    """Tasks that a worker has finished, the failed ones included."""
    failed: int
    """Completed tasks that raised."""
    cancelled: int
    """Tasks cancelled, removed or returned by `shutdown_now` before they started."""
    rejected: int
    """Tasks rejected, dropped, expired in the queue, or run by their submitter."""
    timed_out: int = 0
    """Tasks that exceeded `queue_timeout` or `run_timeout`. Each is also `rejected` or `failed`."""
    blocked_submitters: int = 0
    """Threads, coroutines and `imap` calls that are waiting for queue capacity."""


def _read_counter(counter: count[int]) -> int:
    # `count` is the one integer that any thread can increment atomically. Only its repr reads it.
    return int(repr(counter)[len("count(") : -1])


def collect_stats(core: PoolCore) -> Stats:
    # In the order in which a task moves, so that an unfinished one is counted at least once.
    queued_count = len(core.queue.reserved) + len(core.queue.entries) + len(core.list_handed_off_tasks())
    state = core.control.read()
    started_workers = [worker for worker in state.workers if worker.has_started()]
    return Stats(
        pool_size=len(started_workers),
        largest_pool_size=max(state.largest_pool_size, len(started_workers)),
        active=sum(worker.is_active() for worker in started_workers),
        queued=queued_count,
        completed=state.completed + sum(worker.completed for worker in state.workers),
        failed=state.failed + sum(worker.failed for worker in state.workers),
        cancelled=_read_counter(core.cancelled),
        rejected=_read_counter(core.rejected),
        timed_out=_read_counter(core.timed_out),
        blocked_submitters=count_waiters(core),
    )
