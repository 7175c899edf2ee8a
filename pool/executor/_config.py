"""Validation of the settings that can change while a pool runs, and their defaults."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from itertools import count
from math import ceil
from typing import Any

from ..base import _validation
from ..base._platform import Thread, create_thread
from ..core._atomic_state import ControlState
from ..core._ctl import MAX_WORKERS, RUNNING, Growth, encode_ctl

_BLANK_STATE = ControlState(encode_ctl(RUNNING, 0), 0, 1, True, False, 0.0, False)


def create_control_state(
    max_workers: Any,
    core_workers: int | None,
    keep_alive: object,
    allow_core_timeout: object,
    growth: Growth | None,
    queue: Any,
) -> ControlState:
    if growth is not None and not isinstance(growth, Growth):
        raise TypeError(f"growth must be Growth.QUEUE_FIRST or Growth.THREADS_FIRST, not {growth!r}")
    if max_workers is None:  # the standard library's rule
        max_workers = min(32, (getattr(os, "process_cpu_count", os.cpu_count)() or 1) + 4)
    elif isinstance(max_workers, float) and max_workers == max_workers:
        max_workers = _round_up_worker_count(max_workers)
    state = with_keep_alive(
        with_sizes(_BLANK_STATE, core_workers, max_workers), keep_alive, allow_core_timeout
    )
    state = state._replace(threads_first=queue is None if growth is None else growth is Growth.THREADS_FIRST)
    if (
        growth is None
        and getattr(queue, "capacity", 0) is None
        and state.get_prequeue_limit() < state.maximum
    ):
        warnings.warn(
            f"max_workers={state.maximum} is unreachable: with an unbounded queue the pool stays at "
            f"core_workers={state.core}; bound the queue, or pass growth=Growth.THREADS_FIRST",
            RuntimeWarning,
            stacklevel=3,
        )
    return state


def _round_up_worker_count(max_workers: float) -> int:
    """The standard pool accepts `cpu_count() / 2`, and starts threads while it has fewer than that."""
    if max_workers <= 0:
        raise ValueError(f"max_workers must be greater than 0, not {max_workers!r}")
    return ceil(min(max_workers, MAX_WORKERS))


def validate_worker_count(name: str, value: object, minimum: int) -> int:
    worker_count = _validation.validate_int(name, value, minimum)
    if worker_count > MAX_WORKERS:
        raise ValueError(f"{name} must be at most 2**29 - 1, not {value!r}")
    return worker_count


def with_sizes(state: ControlState, core_workers: int | None, max_workers: int | None) -> ControlState:
    maximum = state.maximum if max_workers is None else validate_worker_count("max_workers", max_workers, 1)
    core_follows_maximum = state.core_follows_maximum and core_workers is None
    if core_workers is None:
        core = maximum if core_follows_maximum else state.core
    else:
        core = validate_worker_count("core_workers", core_workers, 0)
    if core > maximum:
        raise ValueError(f"core_workers ({core}) must be at most max_workers ({maximum}); set both together")
    return state._replace(core=core, maximum=maximum, core_follows_maximum=core_follows_maximum)


def with_keep_alive(state: ControlState, keep_alive: object, allow_core_timeout: object) -> ControlState:
    seconds = _validation.parse_duration("keep_alive", keep_alive)
    core_timeout = _validation.validate_bool("allow_core_timeout", allow_core_timeout)
    if core_timeout and not seconds:
        raise ValueError(f"keep_alive must be above 0 while allow_core_timeout is on, not {keep_alive!r}")
    return state._replace(keep_alive=seconds, core_timeout=core_timeout)


def validate_policy(policy: Any) -> Any:
    if isinstance(policy, type):
        raise TypeError(f"rejection_policy must be an instance, not the class {policy.__name__}; add ()")
    return _validation.validate_callable("rejection_policy", policy)


class DefaultThreadFactory:
    def __init__(self, name_prefix: str) -> None:
        self._name_prefix = name_prefix
        self._thread_numbers = count()

    def __call__(self, target: Callable[[], None]) -> Thread:
        return create_thread(target, f"{self._name_prefix}_{next(self._thread_numbers)}", daemon=False)
