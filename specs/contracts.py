"""What `ctl` arithmetic and the pool's decision functions compute, for `prove` to confirm on all inputs.

A contract is stated for a valid `state` and `count`, which `ctl` packs. Its other integers are unbounded.
It is called with `offset=0` for the proof, and with `offset=1` for its negative control, which moves
a bound by one and must be refuted.
"""

from __future__ import annotations

from collections.abc import Callable

from verified_pool._introspection import ctl as _ctl

RUNNING, SHUTDOWN, STOP, TIDYING, TERMINATED = map(int, _ctl.RunState)

CONTRACTS: dict[str, Callable[..., bool]] = {}
MAX_COUNT = 2**29 - 1


def contract(claim: Callable[..., bool]) -> Callable[..., bool]:
    """Register `claim` as the contract of the function of the same name in `_ctl`."""
    CONTRACTS[claim.__name__] = claim
    return claim


@contract
def encode_ctl(offset: int, ctl: int, state: int, count: int) -> bool:
    """State and count fit in 32 bits, and incrementing a count below MAX_COUNT preserves the state."""
    return 0 <= ctl < 2**32 and (count >= MAX_COUNT + offset or _ctl.decode_run_state(ctl + 1) == state)


@contract
def decode_run_state(offset: int, ctl: int, state: int, count: int) -> bool:
    """It returns the packed state, also after a positive count is decremented."""
    return _ctl.decode_run_state(ctl) == state and (
        count < 1 - offset or _ctl.decode_run_state(ctl - 1) == state
    )


@contract
def decode_worker_count(offset: int, ctl: int, state: int, count: int) -> bool:
    """It returns the packed count."""
    return _ctl.decode_worker_count(ctl) == min(count, MAX_COUNT - offset)


@contract
def advance_ctl(offset: int, ctl: int, state: int, count: int, target: int) -> bool:
    """The state becomes the later of `state` and `target`, and the count is unchanged."""
    if not RUNNING <= target <= TERMINATED:
        return True
    advanced = _ctl.advance_ctl(ctl, target)
    return (
        _ctl.decode_run_state(advanced) == max(state - offset, target)
        and _ctl.decode_worker_count(advanced) == count
    )


@contract
def get_prequeue_worker_limit(offset: int, core: int, maximum: int, threads_first: bool) -> bool:
    """It is the maximum under THREADS_FIRST, and otherwise the core size, but never 0."""
    if not 0 <= core <= maximum or maximum < 1:
        return True
    limit = _ctl.get_prequeue_worker_limit(core, maximum, threads_first)
    return 1 + offset <= limit <= maximum and limit == (maximum if threads_first else core or 1)


@contract
def may_start(offset: int, ctl: int, state: int, for_backlog: bool) -> bool:
    """After shutdown a worker starts only for queued tasks, and from STOP on none starts."""
    return _ctl.may_start(ctl, for_backlog) == (state < (STOP + offset if for_backlog else SHUTDOWN))


@contract
def may_reserve(offset: int, ctl: int, count: int, limit: int, for_backlog: bool) -> bool:
    """A slot is reserved exactly when a worker may start and would not exceed the limit."""
    fits = count + 1 <= limit + offset
    return _ctl.may_reserve(ctl, limit, for_backlog) == (_ctl.may_start(ctl, for_backlog) and fits)


@contract
def may_dequeue(offset: int, ctl: int, state: int, count: int, maximum: int) -> bool:
    """Workers take tasks until STOP, unless the count exceeds `maximum`."""
    return _ctl.may_dequeue(ctl, maximum) == (state in (RUNNING, SHUTDOWN) and not count > maximum + offset)


@contract
def is_saturated(offset: int, ctl: int, state: int, limit: int, maximum: int) -> bool:
    """The fast path applies exactly when the pool runs, no slot is available, and workers take tasks."""
    no_slot = not _ctl.may_reserve(ctl, limit + offset, False)
    return _ctl.is_saturated(ctl, limit, maximum) == (
        state == RUNNING and no_slot and _ctl.may_dequeue(ctl, maximum)
    )


@contract
def is_growing(offset: int, ctl: int, maximum: int, threads_first: bool) -> bool:
    """A pool is growing exactly when it adds threads first and a new task could reserve a slot."""
    has_slot = _ctl.may_reserve(ctl, maximum + offset, False)
    return _ctl.is_growing(ctl, maximum, threads_first) == (threads_first and has_slot)


@contract
def must_exit(offset: int, ctl: int, state: int, queue_empty: bool) -> bool:
    """A worker exits from STOP on, and from SHUTDOWN on if the queue is empty."""
    return _ctl.must_exit(ctl, queue_empty) == (state >= (SHUTDOWN if queue_empty else STOP - offset))


@contract
def is_timed(offset: int, ctl: int, count: int, core: int, core_timeout: bool) -> bool:
    """A wait is timed exactly when core timeout is on or the count exceeds `core`."""
    return _ctl.is_timed(ctl, core, core_timeout) == (core_timeout or count - 1 >= core - offset)


@contract
def may_retire(
    offset: int,
    ctl: int,
    count: int,
    core: int,
    maximum: int,
    core_timeout: bool,
    expired: bool,
    queue_empty: bool,
) -> bool:
    """A surplus worker retires, as does one whose timed wait expired, but the last stays for queued tasks."""
    if not 0 <= core <= maximum or maximum < 1 or count < 1:
        return True
    remaining_count = count - 1
    min_count = (0 if core_timeout else core) if expired else maximum
    allowed = remaining_count >= min_count - offset and (remaining_count >= 1 or queue_empty)
    return _ctl.may_retire(ctl, core, maximum, core_timeout, expired, queue_empty) == allowed


@contract
def is_draining(offset: int, ctl: int, state: int) -> bool:
    """A pool drains in SHUTDOWN and in STOP."""
    return _ctl.is_draining(ctl) == (state in (SHUTDOWN, STOP + offset))


@contract
def may_tidy(offset: int, ctl: int, state: int, count: int, queue_empty: bool) -> bool:
    """TIDYING needs a shutdown, no worker and an empty queue, and cannot be entered twice."""
    ready = state in (SHUTDOWN, STOP) and count <= offset and queue_empty
    return _ctl.may_tidy(ctl, queue_empty) == ready and not _ctl.may_tidy(
        _ctl.advance_ctl(ctl, TIDYING), True
    )
