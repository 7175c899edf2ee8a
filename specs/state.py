"""The abstract state of a pool, which properties read in the model and in the real pool alike.

States are immutable and hashable. A task is identified by an integer, counted from 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from operator import attrgetter
from typing import Any, NamedTuple

from verified_pool import Growth, Reason, RunState, Stats


class Status(IntEnum):
    """The state of a task. The last four are terminal."""

    PENDING = auto()
    RUNNING = auto()
    DONE = auto()
    CANCELLED = auto()
    HANDED_BACK = auto()
    REJECTED = auto()

    @property
    def has_ended(self) -> bool:
        """Whether this status is terminal."""
        return self >= Status.DONE


CANCELLATIONS = (Status.CANCELLED, Status.HANDED_BACK)  # the statuses in which the future is cancelled


class Answer(IntEnum):
    """The state of the call that submits a task: not made, in progress, or how it ended."""

    NOT_ASKED = auto()
    ASKING = auto()
    RETURNED = auto()
    RAISED = auto()
    INTERRUPTED = auto()


class Tasks(tuple[int, ...]):
    """An immutable sequence of task ids."""

    __slots__ = ()

    def with_task(self, task: int) -> Tasks:
        """Return a sorted copy with `task` added."""
        return Tasks(sorted((*self, task)))

    def with_last_task(self, task: int) -> Tasks:
        """Return a copy with `task` appended."""
        return Tasks((*self, task))

    def without_task(self, task: int) -> Tasks:
        """Return a copy without the first occurrence of `task`."""
        index = self.index(task)
        return Tasks(self[:index] + self[index + 1 :])

    def iterate_insertions(self, task: int, priorities: tuple[int, ...] | None) -> Iterator[Tasks]:
        """Yield each queue that inserting `task` can give: at the tail, or sorted by `priorities`."""
        for index in [len(self)] if priorities is None else range(len(self) + 1):
            queue = Tasks((*self[:index], task, *self[index:]))
            if priorities is None or sorted(queue, key=priorities.__getitem__) == list(queue):
                yield queue


NO_TASKS = Tasks()


class PoolState(NamedTuple):
    """The state of a pool between two steps."""

    # The model's variables. The real pool may change these only by a transition of the model.
    run_state: RunState = RunState.RUNNING
    worker_count: int = 0  # the slots counted in ctl
    starting: int = 0  # the slots whose thread has not started
    leaving: int = 0  # the slots whose worker has committed to exit
    core_workers: int = 1
    max_workers: int = 1
    core_follows_max: bool = False
    core_timeout: bool = False
    capacity: int | None = None
    queue: Tasks = NO_TASKS  # head first
    held: Tasks = NO_TASKS  # assigned to a worker, whether started or not
    status: tuple[Status, ...] = ()  # by task
    terminated_calls: int = 0

    # Configuration.
    growth: Growth = Growth.QUEUE_FIRST
    priorities: tuple[int, ...] | None = None  # by task; None for a FIFO queue
    has_delay_queue: bool = False
    has_blocking_policy: bool = False

    # The environment, which the model reads and never writes.
    idle_count: int = 0  # the free workers that are registered as idle, and so visible to every caller
    keep_alive_elapsed: bool = False  # whether a keep-alive can have expired
    faults: bool = False  # whether threads may fail to start

    # History variables.
    drained: bool = False  # whether the queue has been empty since shutdown
    min_core_workers: int = 1  # the lowest core size so far; 0 once core timeout has been on
    answers: tuple[Answer, ...] = ()  # by task
    runs: tuple[int, ...] = ()  # by task: how many times it has started
    rejection_reasons: frozenset[Reason] = frozenset()  # of the calls that have raised
    active_operation_count: int = 0  # the calls in progress and the exiting workers
    at_rest: bool = False  # whether no thread can run until a task ends or time advances

    # Keys and waits inside tasks, which only the model has.
    keys: tuple[int | None, ...] = ()  # by task
    key_order: Tasks = NO_TASKS  # the tasks that have requested their key, in order
    held_back: Tasks = NO_TASKS  # counted as queued, but waiting for their key
    dependencies: tuple[int, ...] = ()  # for each of the first tasks: the task whose result it waits for
    waiting: Tasks = NO_TASKS  # running, and in the wait for their dependency
    waiting_workers: int = 0  # the workers with such a wait on their stack
    nested_tasks: tuple[int | None, ...] = ()  # by task: the last task that it ran during its wait
    deadlocked: Tasks = NO_TASKS  # their wait raised DeadlockError

    # Futures, threads and counters, which only the real pool has.
    signals: int = 0  # the signal handlers that have run inside a call, Ctrl-C included
    largest_capacity: int = 0  # so far; the queue may stay that long after its capacity is lowered
    uncontended_task: int | None = None  # submitted to an idle pool by the only call in progress
    predecessors: tuple[Tasks, ...] = ()  # by task: accepted before its call began; may be empty
    shown: Tasks = NO_TASKS  # a worker has published the result in the future
    tasks_holding_worker: Tasks = NO_TASKS  # done, but the worker is not yet free for another task
    uncancellable: Tasks = NO_TASKS  # a caller has observed that they started
    run_by_caller: Tasks = NO_TASKS
    completed_externally: Tasks = NO_TASKS  # once for each successful `set_result` or `set_exception`
    raised: Tasks = NO_TASKS
    detached_tasks: Tasks = NO_TASKS  # submitted with `execute`
    reported: Tasks = NO_TASKS  # once for each time that the exception reached `threading.excepthook`
    interrupt_requested: Tasks = NO_TASKS  # a call that may interrupt them has begun
    interrupt_delivered: Tasks = NO_TASKS  # such a call has returned
    interrupt_observed: Tasks = NO_TASKS
    sleeping: Tasks = NO_TASKS  # in an interruptible wait
    awaited: Tasks = NO_TASKS  # once for each call that waits for the result
    awaiting_termination: int = 0  # the calls that wait for termination
    with_callback: Tasks = NO_TASKS
    with_internal_callback: Tasks = NO_TASKS  # `invoke_any` adds one to each of its tasks
    called_back: Tasks = NO_TASKS  # once for each invocation of a done-callback
    observed_statuses: frozenset[tuple[int, tuple[Status, ...]]] = frozenset()  # implied by calls' results
    observed_termination: bool = False
    wrong_results: tuple[str, ...] = ()
    futures: tuple[Status | None, ...] = ()  # in the terminal state, by task: what the future reports
    stats: Stats | None = None  # only when `at_rest`
    errors: tuple[str, ...] = ()  # the unexpected exceptions that were raised or reported
    custom_fields: tuple[tuple[str, object], ...] = ()  # the name and value of each `state_field`

    @property
    def free(self) -> int:
        """The number of workers that could take a task."""
        return self.worker_count - self.starting - self.leaving - len(self.held)

    @property
    def queued_count(self) -> int:
        """The number of tasks that count against the queue's capacity."""
        return len(self.queue) + len(self.held_back)

    @property
    def has_queue_capacity(self) -> bool:
        """Whether the queue would accept another task."""
        return self.capacity is None or self.queued_count < self.capacity

    @property
    def prequeue_worker_limit(self) -> int:
        """The number of workers that the pool starts before it queues a task."""
        return self.max_workers if self.growth is Growth.THREADS_FIRST else max(self.core_workers, 1)

    def having(self, *statuses: Status) -> Tasks:
        """Return the tasks that have one of `statuses`."""
        return Tasks(task for task, status in enumerate(self.status) if status in statuses)

    def update_history_variables(self) -> PoolState:
        """Return this state with `drained` and `min_core_workers` updated. `prove` sees no branch."""
        drained = self.drained | ((self.run_state >= RunState.SHUTDOWN) & (self.queued_count == 0))
        min_core_workers = min(self.min_core_workers, self.core_workers * (1 - self.core_timeout))
        if drained is self.drained and min_core_workers is self.min_core_workers:
            return self
        return self._replace(drained=drained, min_core_workers=min_core_workers)


FIELDS = (*PoolState._fields, "free", "queued_count", "has_queue_capacity", "prequeue_worker_limit", "having")
"""The attributes of a state that a property may read."""

MODEL_VARIABLES = (
    "run_state", "worker_count", "starting", "leaving", "core_workers", "max_workers", "core_follows_max",
    "core_timeout", "capacity", "queue", "held", "status", "terminated_calls",
)  # fmt: skip

get_model_variables: Callable[[PoolState], tuple[Any, ...]] = attrgetter(*MODEL_VARIABLES)
