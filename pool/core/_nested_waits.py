"""Untimed waits by a pool's workers for its own tasks: helping, and deadlock detection.

The pool is *starved* when every worker is in such a wait and no worker can be added. Only then does a
waiter run an awaited, queued task itself, so a program that finishes without help keeps its threads
and its order. A worker that is helping is still in its wait, which keeps recursive work parallel.

A waiter registers and then reads the other registrations, so the last one to arrive sees the
starvation (no_starvation_deadlock) or the cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Protocol
from weakref import ref

from ..base._errors import DeadlockError
from ..base._parking import WaitQueue, peek_first, raise_if_interrupted, wait_until, wake_all, wake_first
from ..base._platform import RLock, require_stack_space
from ..queues._storage import QueueStorage
from ..task._future import Future, Task, describe_task
from ._atomic_state import AtomicState
from ._ctl import decode_worker_count
from ._worker import Worker


class _Core(Protocol):
    control: AtomicState
    queue: QueueStorage

    def try_add_backlog_worker(self) -> bool: ...
    def reconcile_state(self) -> None: ...


class _Wait:
    def __init__(
        self,
        worker: Worker,
        outer: _Wait | None,
        predicate: Callable[[], object],
        tasks: Collection[Any],
        needs_all: bool,
        interruptible: bool,
        later_tasks: tuple[Any, ...],
        failed_start_count: int,
    ) -> None:
        self.worker = worker
        self.waiting_task = worker.task
        self.outer = outer  # the wait that is running `waiting_task` on this worker
        self.predicate = predicate
        self.tasks = tasks
        self.later_tasks = later_tasks
        self.needs_all = needs_all
        self.interruptible = interruptible
        self.failed_start_count = failed_start_count
        # Awaited tasks that may be queued, the first one last. Weak, so that a finished one is not retained.
        self.candidates: list[ref[Any]] = []
        self.is_helping = False
        self.is_failing = False  # it is raising `DeadlockError`
        self.awaits_starvation = False
        self.has_woken_others = False

    def list_tasks(self) -> list[Any]:
        return list(dict(self.tasks) if isinstance(self.tasks, dict) else self.tasks)

    def is_blocked(self) -> bool:
        """Whether the worker can continue only after another thread acts."""
        if self.is_helping or self.is_failing or self.predicate():
            return False
        return not (self.interruptible and self.worker.is_interrupt_deliverable())


class NestedWaits:
    def __init__(self, core: _Core) -> None:
        self.core = core
        self.by_worker: dict[Worker, _Wait] = {}  # the innermost wait of each
        self.failed_start_count = 0  # of workers that were started and then failed to enter their context
        self._detection_lock = RLock()  # only workers take it, and only on a suspected cycle

    def applies_to(self, worker: Worker, tasks: Collection[Any]) -> bool:
        """Whether `worker` is in a task or done-callback, and `tasks` has or may get one of its pool's."""
        return worker.is_active() and self._has_own_task(tasks) is not False

    def _has_own_task(self, tasks: Collection[Any]) -> bool | None:
        """Whether one of `tasks` belongs to this pool, or None if `tasks` is empty."""
        if self._is_own_task(peek_first(tasks)):
            return True
        # One snapshot for both tests: `tasks` may empty here and be refilled later (no_starvation_deadlock).
        snapshot = dict(tasks) if isinstance(tasks, dict) else tasks
        return any(map(self._is_own_task, snapshot)) if snapshot else None

    def _is_own_task(self, task: object) -> bool:
        return isinstance(task, Future) and task._core is self.core  # type: ignore[comparison-overlap]

    def wait(
        self,
        worker: Worker,
        predicate: Callable[[], object],
        wait_queue: WaitQueue,
        tasks: Collection[Any],
        needs_all: bool,
        interruptible: bool,
        helps_eagerly: bool,
        later_tasks: tuple[Any, ...],
    ) -> None:
        # `applies_to` may have found `tasks` empty. If another pool refilled it, this pool is not starved.
        if needs_all and not (has_own_task := self._has_own_task(tasks)):
            if has_own_task is not None:  # otherwise all are done
                wait_until(predicate, wait_queue, None, interruptible=interruptible)
            return
        outer = self.by_worker.get(worker)
        wait = _Wait(
            worker, outer, predicate, tasks, needs_all, interruptible, later_tasks, self.failed_start_count
        )
        poll = partial(self._poll, wait, helps_eagerly)
        get_retry_delay = partial(self._get_retry_delay, wait) if self.core.queue.is_delay_queue else None
        try:
            self.by_worker[worker] = wait
            if later_tasks or len(tasks) > 1:
                self.wake_if_starved()  # those that wait for this worker's task can share these
            while True:
                task = wait_until(
                    poll, wait_queue, None, interruptible=interruptible, get_retry_delay=get_retry_delay
                )
                if not isinstance(task, Future):
                    return
                wake_first(self.core.queue.not_full_waiters)
                worker.run_nested_task(task)
                wait.is_helping = False
                del task
        finally:
            if outer is None:
                self.by_worker.pop(worker, None)
            else:
                self.by_worker[worker] = outer
                # While this wait was satisfied but still registered, the pool did not count as starved.
                if self._is_starved():
                    self._wake_waits(only_awaiting_starvation=True)

    def _poll(self, wait: _Wait, helps_eagerly: bool) -> Task | bool:
        """Return True if the wait is over, a task that the waiter now owns and must run, or False."""
        if wait.predicate():
            return True
        if wait.interruptible:
            raise_if_interrupted()
        wait.awaits_starvation = True  # before the test, so that a later arrival wakes this waiter
        is_starved = self._is_starved() and not self._try_add_worker(wait)
        if is_starved:
            wait.awaits_starvation = False
            self._wake_waits(only_awaiting_starvation=True)
        if (is_starved or helps_eagerly) and (task := self._take_awaited_task(wait, is_starved)) is not None:
            wait.is_helping = True
            if wait.outer is None:
                self._wake_starved_waits()  # their tasks may have been queued while this worker was free
            return task
        if is_starved and not wait.has_woken_others:
            # Another waiter's task may have been queued while this worker was free (no_starvation_deadlock).
            wait.has_woken_others = True
            self.wake_if_starved()
        self._raise_if_deadlocked(wait)
        return False

    def _get_retry_delay(self, wait: _Wait) -> float | None:
        return None if wait.awaits_starvation else self.core.queue.ready_in()

    # Starvation

    def _is_starved(self) -> bool:
        if len(self.by_worker) < decode_worker_count(self.core.control.read().ctl):
            return False
        return all(wait.is_helping or wait.is_blocked() for wait in dict(self.by_worker).values())

    def _try_add_worker(self, wait: _Wait) -> bool:
        state = self.core.control.read()
        if not self.core.queue.entries or decode_worker_count(state.ctl) >= state.maximum:
            return False
        # Retrying after a failed start would loop.
        if wait.failed_start_count == self.failed_start_count and self.core.try_add_backlog_worker():
            return True
        return not self._is_starved()  # another waiter may have taken the last worker slot

    def wake_if_starved(self) -> None:
        """Call after a worker has exited, or after a task that may be awaited has entered the queue."""
        if self.core.queue.entries and len(self.by_worker) >= decode_worker_count(
            self.core.control.read().ctl
        ):
            self._wake_waits(only_awaiting_starvation=False)

    def wake_for_cycle_check(self, permit_holders: Collection[Task]) -> None:
        """Call after a task has begun to wait for a permit, which closes a cycle if a holder awaits it."""
        if any(task in permit_holders for task in _list_waiting_tasks(dict(self.by_worker).values())):
            self._wake_waits(only_awaiting_starvation=False)

    def _wake_waits(self, *, only_awaiting_starvation: bool) -> None:
        for wait in dict(self.by_worker).values():
            if not wait.is_helping and (wait.awaits_starvation or not only_awaiting_starvation):
                wake_all(wait.worker.waits)

    def _wake_starved_waits(self) -> None:
        """Wake the waiters that found no task when the pool was last starved."""
        for wait in dict(self.by_worker).values():
            if not (wait.is_helping or wait.awaits_starvation):
                wake_all(wait.worker.waits)

    # Helping

    def _take_awaited_task(self, wait: _Wait, is_starved: bool) -> Task | None:
        """Dequeue an awaited task, or the holder of a permit that an awaited task needs."""
        queue = self.core.queue
        if not queue.entries:
            return None
        require_stack_space()  # at the recursion limit the wait fails, and the task stays queued
        if queue.is_delay_queue and is_starved:
            return queue.poll()  # type: ignore[no-any-return]  # timers start in order of due time
        head = queue.peek_oldest()
        if head in wait.tasks and queue.remove(head):
            return head  # type: ignore[no-any-return]
        if (task := self._take_candidate(wait)) is None:
            wait.candidates = list(map(ref, reversed(self._list_candidates(wait, is_starved))))
            task = self._take_candidate(wait)
        return task

    def _list_candidates(self, wait: _Wait, is_starved: bool) -> list[Any]:
        """The awaited tasks and, in a starved pool, all those that they are waiting for in turn."""
        candidates = [*wait.list_tasks(), *wait.later_tasks]
        if is_starved:
            waits_by_task = {}
            for innermost in dict(self.by_worker).values():
                waits_by_task.update({other.waiting_task: other for other in _list_stack(innermost)})
            for task in candidates:  # it grows during the loop
                if (other := waits_by_task.pop(task, None)) is not None and other.needs_all:
                    candidates += [*other.list_tasks(), *other.later_tasks]
        return candidates

    def _take_candidate(self, wait: _Wait) -> Task | None:
        while wait.candidates:
            awaited = wait.candidates[-1]()
            if self._is_own_task(awaited):
                for task in _list_needed_tasks(awaited):
                    if self.core.queue.remove(task):
                        return task  # type: ignore[no-any-return]
            wait.candidates.pop()
        return None

    # Deadlock detection

    def _raise_if_deadlocked(self, wait: _Wait) -> None:
        if not _depends_on(wait, _list_waiting_tasks(dict(self.by_worker).values())):
            return
        with self._detection_lock:  # so that only one waiter of a cycle raises
            deadlocked = self._find_deadlocked_waits()
            # The first pass is not atomic. The second confirms that none of its waits has ended.
            if wait not in deadlocked or not deadlocked.keys() <= self._find_deadlocked_waits().keys():
                return
            # A wait that only depends on a cycle ends when a member raises (deadlock_error_only_in_cycle).
            if wait not in _list_reachable_waits(wait, deadlocked):
                return
            wait.is_failing = True
        names = ", ".join(
            describe_task(task) for task in _list_waiting_tasks(deadlocked) if task._fn is not None
        )
        raise DeadlockError(
            f"this wait would never end: tasks {names} wait for each other's result or permit"
        )

    def _find_deadlocked_waits(self) -> dict[_Wait, None]:
        """The largest set of blocked waits in which each depends on a task that the set has suspended."""
        waits = {wait: None for wait in dict(self.by_worker).values() if wait.is_blocked()}
        while True:
            waiting_tasks = _list_waiting_tasks(waits)
            remaining = {wait: None for wait in waits if _depends_on(wait, waiting_tasks)}
            if len(remaining) == len(waits):
                return waits
            waits = remaining


def _list_stack(innermost: _Wait) -> list[_Wait]:
    stack = [innermost]
    while (outer := stack[-1].outer) is not None:
        stack.append(outer)
    return stack


def _list_waiting_tasks(innermost_waits: Collection[_Wait]) -> dict[Task, None]:
    waits = [wait for innermost in innermost_waits for wait in _list_stack(innermost)]
    return {wait.waiting_task: None for wait in waits if wait.waiting_task is not None}


def _list_needed_tasks(awaited: Any) -> list[Any]:
    """`awaited` and, if it waits for a permit, the tasks that hold one."""
    supervisor = awaited._supervisor if isinstance(awaited, Future) else None
    return [awaited, *(() if supervisor is None else supervisor.list_permit_holders())]


def _list_reachable_waits(start: _Wait, waits: Collection[_Wait]) -> dict[_Wait, None]:
    """Those of `waits` that suspend a task which `start` needs, directly or through each other."""
    waits_by_task = {task: wait for wait in waits for task in _list_waiting_tasks([wait])}
    reachable: dict[_Wait, None] = {}
    unvisited = [start]
    while unvisited:
        for awaited in unvisited.pop().list_tasks():
            # A permit that another holder will release is no dependency (deadlock_error_only_in_cycle).
            for task in _list_needed_tasks(awaited) if _lacks_permit(awaited, waits_by_task) else [awaited]:
                if (wait := waits_by_task.get(task)) is not None and wait not in reachable:
                    reachable[wait] = None
                    unvisited.append(wait)
    return reachable


def _lacks_permit(task: Any, waiting_tasks: Collection[Task]) -> bool:
    """Whether `task` cannot get its permit until one of `waiting_tasks` continues."""
    supervisor = task._supervisor if isinstance(task, Future) else None
    return supervisor is not None and supervisor.is_blocked_by(waiting_tasks)


def _holds_permit(task: Task) -> bool:
    supervisor = task._supervisor
    return supervisor is not None and supervisor.holds_permit()


def _depends_on(wait: _Wait, waiting_tasks: dict[Task, None]) -> bool:
    """Whether `wait` cannot end until one of `waiting_tasks` continues."""

    def is_blocked(task: Any) -> bool:
        if not isinstance(task, Future):
            return False
        if task.done():
            # After its `run_timeout`, a group or view still waits for it to stop (no_starvation_deadlock).
            return wait.needs_all and task in waiting_tasks
        return task in waiting_tasks or _lacks_permit(task, waiting_tasks)

    if not wait.needs_all:
        return (
            bool(wait.tasks)
            and is_blocked(peek_first(wait.tasks))
            and all(map(is_blocked, wait.list_tasks()))
        )
    if any(map(_holds_permit, waiting_tasks)):
        return any(map(is_blocked, wait.list_tasks()))
    return any(task in wait.tasks and is_blocked(task) for task in waiting_tasks)  # a group may be huge
