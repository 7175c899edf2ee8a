"""A checked pool's settings, as constructor arguments and, independently, as the model's initial state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Literal

import verified_pool as vp
from verified_pool import Growth
from verified_pool.specs import Answer, PoolState, Status

from .machine.submission import Policy

Queue = Literal["default", "linked", "array", "deque", "synchronous", "priority", "delay"]
Factory = Literal["works", "declines", "raises", "dies"]

CALL_TIMEOUT_SECONDS = 5.0  # of every timed call, in virtual time
MAX_TASKS = 8  # in a generated scenario

_QUEUES: dict[Queue, Callable[[Any], vp.TaskQueue | None]] = {
    "default": lambda _: None,
    "linked": vp.LinkedBlockingQueue,
    "array": vp.ArrayBlockingQueue,
    "deque": vp.LinkedBlockingDeque,
    "synchronous": lambda _: vp.SynchronousQueue(),
    "priority": lambda capacity: vp.PriorityBlockingQueue(capacity=capacity),
    "delay": lambda capacity: vp.DelayQueue(capacity=capacity),
}
_POLICIES: dict[Policy, Callable[[], vp.RejectionPolicy]] = {
    Policy.ABORT: vp.AbortPolicy,
    Policy.CALLER_RUNS: vp.CallerRunsPolicy,
    Policy.DISCARD: vp.DiscardPolicy,
    Policy.DISCARD_OLDEST: vp.DiscardOldestPolicy,
    Policy.BLOCK: vp.BlockPolicy,
    Policy.BLOCK_WITH_TIMEOUT: partial(vp.BlockPolicy, CALL_TIMEOUT_SECONDS),
}


def create_policy(policy: Policy) -> vp.RejectionPolicy:
    """Return the real rejection policy that the model's `policy` stands for."""
    return _POLICIES[policy]()


@dataclass(frozen=True)
class Config:
    """A pool's settings, as data that a token can carry."""

    max_workers: int = 1
    core_workers: int | None = None
    queue: Queue = "default"
    capacity: int | None = None
    growth: Growth | None = None
    policy: Policy = Policy.ABORT
    keep_alive: float = 60
    core_timeout: bool = False
    propagate_context: bool = False
    factory: Factory = "works"  # otherwise, how one call of the thread factory, or its thread, may fail
    initializer_fails: bool = False

    @property
    def is_ranked(self) -> bool:
        """Whether the queue orders tasks by a priority or a delay."""
        return self.queue in ("priority", "delay")

    def get_pool_arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, with a new queue and policy."""
        return {
            "max_workers": self.max_workers,
            "core_workers": self.core_workers,
            "queue": _QUEUES[self.queue](self.capacity),
            "growth": self.growth,
            "rejection_policy": create_policy(self.policy),
            "keep_alive": self.keep_alive,
            "allow_core_timeout": self.core_timeout,
            "propagate_context": self.propagate_context,
        }

    def create_initial_state(self, task_count: int) -> PoolState:
        """Return the state of the new pool, in an execution with `task_count` tasks."""
        core = self.max_workers if self.core_workers is None else self.core_workers
        return PoolState(
            core_workers=core,
            min_core_workers=core,
            max_workers=self.max_workers,
            core_follows_max=self.core_workers is None,
            core_timeout=self.core_timeout,
            capacity=0 if self.queue == "synchronous" else self.capacity,
            growth=self.growth or (Growth.THREADS_FIRST if self.queue == "default" else Growth.QUEUE_FIRST),
            priorities=(0,) * task_count if self.is_ranked else None,
            has_delay_queue=self.queue == "delay",
            has_blocking_policy=self.policy in (Policy.BLOCK, Policy.BLOCK_WITH_TIMEOUT),
            status=(Status.PENDING,) * task_count,
            answers=(Answer.NOT_ASKED,) * task_count,
            runs=(0,) * task_count,
        ).update_history_variables()

    def __str__(self) -> str:
        values = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        changed = [
            (name, value) for name, value, default in values if value != default or name == "max_workers"
        ]
        return ", ".join(f"{name}={getattr(value, 'name', value)}" for name, value in changed)
