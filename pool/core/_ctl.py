"""`ctl`, the run state and worker count in one integer, and every decision made from it.

All of this is pure arithmetic, so `verified-pool prove` covers the same functions that the pool calls.
"""

from __future__ import annotations

from enum import Enum, IntEnum

COUNT_BITS = 29
MAX_WORKERS = (1 << COUNT_BITS) - 1

RUNNING, SHUTDOWN, STOP, TIDYING, TERMINATED = range(5)


class RunState(IntEnum):
    """A pool's lifecycle states, which only advance."""

    RUNNING = RUNNING
    SHUTDOWN = SHUTDOWN
    STOP = STOP
    TIDYING = TIDYING
    TERMINATED = TERMINATED


class Growth(Enum):
    """Whether a busy pool fills its queue or adds workers first."""

    QUEUE_FIRST = "core workers, queue, extra workers, reject"
    THREADS_FIRST = "idle worker, new worker, queue, reject"


def encode_ctl(state: int, count: int) -> int:
    return (state << COUNT_BITS) + count


def decode_run_state(ctl: int) -> int:
    return ctl >> COUNT_BITS


def decode_worker_count(ctl: int) -> int:
    return ctl & MAX_WORKERS


def advance_ctl(ctl: int, state: int) -> int:
    """Move to `state`, unless the pool is already in that state or a later one."""
    return ctl if decode_run_state(ctl) >= state else encode_ctl(state, decode_worker_count(ctl))


def get_prequeue_worker_limit(core: int, maximum: int, threads_first: bool) -> int:
    """How many workers the pool starts before it lets a task wait in the queue."""
    return maximum if threads_first else max(core, 1)


def may_start(ctl: int, for_backlog: bool) -> bool:
    """After shutdown a worker starts only to drain the queue, and after STOP never."""
    state = decode_run_state(ctl)
    return state == RUNNING or (state == SHUTDOWN and for_backlog)


def may_reserve(ctl: int, limit: int, for_backlog: bool) -> bool:
    return may_start(ctl, for_backlog) and decode_worker_count(ctl) < limit


def may_dequeue(ctl: int, maximum: int) -> bool:
    """Whether a worker may take a task from the queue. A surplus one retires instead."""
    return decode_run_state(ctl) < STOP and decode_worker_count(ctl) <= maximum


def is_saturated(ctl: int, limit: int, maximum: int) -> bool:
    """Whether a new task only has to be enqueued."""
    return decode_run_state(ctl) == RUNNING and limit <= decode_worker_count(ctl) <= maximum


def is_growing(ctl: int, maximum: int, threads_first: bool) -> bool:
    """Whether a new task gets a new worker unless there is an idle one."""
    return threads_first and decode_run_state(ctl) == RUNNING and decode_worker_count(ctl) < maximum


def must_exit(ctl: int, queue_empty: bool) -> bool:
    state = decode_run_state(ctl)
    return state >= STOP or (state == SHUTDOWN and queue_empty)


def is_timed(ctl: int, core: int, core_timeout: bool) -> bool:
    return core_timeout or decode_worker_count(ctl) > core


def may_retire(
    ctl: int, core: int, maximum: int, core_timeout: bool, expired: bool, queue_empty: bool
) -> bool:
    count = decode_worker_count(ctl)
    is_surplus = count > maximum or (expired and is_timed(ctl, core, core_timeout))
    return is_surplus and (count > 1 or queue_empty)


def is_draining(ctl: int) -> bool:
    return SHUTDOWN <= decode_run_state(ctl) < TIDYING


def may_tidy(ctl: int, queue_empty: bool) -> bool:
    return is_draining(ctl) and decode_worker_count(ctl) == 0 and queue_empty
