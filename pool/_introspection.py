"""The only module of the pool's internals that `verified_pool.model` and `verified_pool.specs` import.

The snapshot functions read raw fields and have no side effect, unlike the pool's accessors, which may
help another thread's operation. The checker does not instrument this module.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from . import _fork
from .base import _platform as platform
from .base import _registry as registry
from .base import _thread_start
from .core import _ctl as ctl
from .core import _reentrancy
from .core._atomic_state import ControlState
from .core._stats import Stats
from .core._worker import EXIT, POLL_QUEUE, Worker
from .executor import _exit_hook
from .features._deadline_timer import get_timer
from .queues._adapter import CustomQueueAdapter
from .task import _claim as task_states
from .task import _error_log, _future, _submit_patches
from .task._claim import TaskClaim
from .task._future import Task

__all__ = ["EXIT", "POLL_QUEUE", "TaskClaim", "ctl", "platform", "registry", "task_states"]

# They wrap primitives, inspect the stack, run in finalizers or after a fork, or outlive a pool.
UNINSTRUMENTED_MODULES = frozenset(
    {
        __name__,
        _fork.__name__,
        platform.__name__,
        registry.__name__,
        _thread_start.__name__,
        _reentrancy.__name__,
        _error_log.__name__,
        _exit_hook.__name__,
        _submit_patches.__name__,
        f"{__package__}.exporters._metrics",  # its metric names would count as assigned attributes
    }
)


# Frequently assigned attributes that no snapshot depends on, unless the pool is at rest.
UNOBSERVED_ATTRIBUTES = frozenset({
    "_args", "_context", "_fn", "_kwargs", "_needs_slow_path", "_pool", "_result", "base_context",
    "chains_wakeups", "completed", "fast_path_mode", "has_entered", "idle_since", "is_exiting", "node",
    "notified_worker", "parked_slot",
})  # fmt: skip


class WorkerSnapshot(NamedTuple):
    thread: Any
    starter_thread_id: int
    has_handoff_slot: bool
    command: Any  # in the handoff slot: a task, POLL_QUEUE, EXIT or None
    is_listed_idle: bool
    task: Task | None


class PoolSnapshot(NamedTuple):
    state: ControlState
    capacity: int | None
    is_delay_queue: bool
    workers: list[WorkerSnapshot]  # those that have started
    queued_tasks: list[Task]  # from the head, or for a custom queue from the oldest
    reserved_tasks: list[Task]


def take_snapshot(pool: Any) -> PoolSnapshot:
    core = pool._core
    node, queue = core.control.node, core.queue
    while node.successor:
        node = node.successor[0]
    workers = [
        WorkerSnapshot(
            worker.thread,
            worker.starter_thread_id,
            (slot := worker.handoff_slot) is not None,
            slot.get(0) if slot else None,
            slot is not None and not slot and core.idle.get(worker) is slot,
            worker.task,
        )
        for worker in node.state.workers
        if worker.start_result.get(0)
    ]
    # Iterating a custom queue would run the user's code, and may need a lock that a suspended thread holds.
    is_built_in = not isinstance(queue, CustomQueueAdapter)
    queued_tasks = queue.snapshot() if is_built_in and queue.entries else [*queue.entries]
    return PoolSnapshot(
        node.state, queue.capacity, queue.is_delay_queue, workers, queued_tasks, [*queue.reserved]
    )


def read_task_state(task: Task) -> tuple[int, TaskClaim | None]:
    """The state that workers write (one of `task_states`), and the claim of any other party."""
    try:
        state = task._task_state
    except AttributeError:  # `create_task` has not set it yet
        state = task_states.PENDING
    claim = task._claim
    return state, None if claim is task_states.WORKER_CLAIM else claim


def read_stats(pool: Any) -> Stats:
    control = pool._core.control
    node = control.node
    try:
        return pool.stats()  # type: ignore[no-any-return]
    finally:
        control.node = node  # a read advances it, which a replay with no monitor would not do


def intercept_tasks(
    patch: Callable[[object, str, object], None], on_task_created: Callable[[Task], None]
) -> None:
    """Have `on_task_created` called with each new, uninitialised task. `patch` is like `setattr`."""
    allocate = _future._allocate_task

    def allocate_and_notify(cls: type[Task]) -> Task:
        task = allocate(cls)
        on_task_created(task)
        return task

    patch(_future, "_allocate_task", allocate_and_notify)


def disable_error_logs(patch: Callable[[object, str, object], None]) -> None:
    """Never log the exception of a task that fails from now on, even if it is collected much later."""
    patch(_error_log.ErrorLog, "record", lambda *_: None)


def wrap_queue_method(pool: Any, name: str, wrapper: Callable[..., object]) -> None:
    """Have the pool call `wrapper(method, *args)` in place of its storage's method `name`."""
    storage = pool._core.queue
    vars(storage)[name] = partial(wrapper, getattr(storage, name))


def is_worker_target(target: object) -> bool:
    return isinstance(getattr(target, "__self__", None), Worker)


def shut_down_for_exit(pool: Any) -> None:
    """Do what the interpreter's exit does to `pool`."""
    if not pool._core.settings.daemon and not pool.is_terminated():
        pool._shut_down_for_exit()
        pool.await_termination()


def block_timer(pool: Any, wait: Callable[[], None]) -> None:
    """Have the pool's timer thread call `wait`, as if the operating system did not schedule it."""
    get_timer(pool._core).schedule(0.0, wait)
