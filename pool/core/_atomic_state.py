"""The pool's control state, and the compare-and-set that replaces it.

`ctl`, the sizes and the workers form one immutable `ControlState`, so one read sees them all. States
form a linked list: an update takes effect when its node becomes the successor of the latest one, which
`dict.setdefault` grants to exactly one writer. No lock is involved, so a signal handler, a finalizer
or a fork can run between any two steps and find the state consistent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._ctl import decode_worker_count, get_prequeue_worker_limit, is_growing, is_saturated, may_dequeue
from ._worker_set import NO_WORKERS, WorkerSet

# Values of `fast_path_mode`, which classifies a state so that the two hot paths need a single read.
SLOW_PATH = 0  # unknown: read the state
DEQUEUING = 1  # workers may dequeue tasks
GROWING = 2  # also: the pool is RUNNING, and a new task needs an idle worker or a new one
SATURATED = 3  # also: the pool is RUNNING, and a new task needs no new worker


class ControlState(NamedTuple):
    ctl: int
    core: int
    maximum: int
    core_follows_maximum: bool
    threads_first: bool
    keep_alive: float
    core_timeout: bool
    workers: WorkerSet = NO_WORKERS  # one for each worker slot counted in ctl, started or not
    terminating_thread_id: int | None = None  # the thread that entered TIDYING
    # Statistics of the workers that have exited.
    largest_pool_size: int = 0
    completed: int = 0
    failed: int = 0

    def get_core_limit(self) -> int:
        return self.core

    def get_prequeue_limit(self) -> int:
        return get_prequeue_worker_limit(self.core, self.maximum, self.threads_first)

    def get_maximum_limit(self) -> int:
        return self.maximum

    def count_started_workers(self) -> int:
        return sum(worker.has_started() for worker in self.workers)

    def with_worker(self, worker: Any) -> ControlState:
        return self._replace(ctl=self.ctl + 1, workers=self.workers.with_worker(worker))

    def without_worker(self, worker: Any) -> ControlState | None:
        if (workers := self.workers.without_worker(worker)) is None:
            return None
        largest = self.largest_pool_size
        if decode_worker_count(self.ctl) > largest:  # the size can only have peaked just before an exit
            largest = max(largest, self.count_started_workers())
        return self._replace(
            ctl=self.ctl - 1,
            workers=workers,
            largest_pool_size=largest,
            completed=self.completed + worker.completed,
            failed=self.failed + worker.failed,
        )


class StateNode:
    """A reference to a node keeps all later nodes alive, so no waiting frame or traceback may hold one."""

    __slots__ = ("fast_path_mode", "starting_workers", "state", "successor")

    def __init__(self, state: ControlState) -> None:
        self.state = state
        self.starting_workers: Iterable[Any] = state.workers  # a superset, which each query narrows
        self.successor: dict[int, StateNode] = {}
        if is_saturated(state.ctl, state.get_prequeue_limit(), state.maximum):
            self.fast_path_mode = SATURATED
        elif is_growing(state.ctl, state.maximum, state.threads_first):
            self.fast_path_mode = GROWING
        else:
            self.fast_path_mode = DEQUEUING if may_dequeue(state.ctl, state.maximum) else SLOW_PATH


class AtomicState:
    __slots__ = ("node",)

    def __init__(self, state: ControlState) -> None:
        self.node = StateNode(state)  # may be stale, but then its `fast_path_mode` is SLOW_PATH

    def _find_latest_node(self) -> StateNode:
        node = self.node
        while (successor := node.successor.get(0)) is not None:
            node = self.node = successor
        return node

    def read(self) -> ControlState:
        node = self.node
        return node.state if node.fast_path_mode else self._find_latest_node().state

    def list_starting_workers(self) -> Iterable[Any]:
        """The workers whose threads have not yet set their thread-local current worker."""
        node = self._find_latest_node()
        if workers := node.starting_workers:
            workers = node.starting_workers = tuple(worker for worker in workers if not worker.has_entered)
        return workers

    def update(self, change: Callable[[ControlState], ControlState | None]) -> bool:
        """Replace the state with `change(state)` atomically. Return False if `change` returns None."""
        try:
            while True:
                node = self._find_latest_node()
                state = change(node.state)
                if state is None:
                    return False
                proposed = StateNode(state)
                # Invalidated before the update takes effect, so that a cached mode is never stale.
                node.fast_path_mode = SLOW_PATH
                if node.successor.setdefault(0, proposed) is proposed:
                    self.node = proposed
                    return True
        except BaseException:
            node = proposed = None  # type: ignore[assignment]  # the traceback holds this frame
            raise
