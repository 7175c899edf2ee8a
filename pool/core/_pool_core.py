"""`PoolCore`: admission, the worker set and termination, which call each other in both directions.

A submitter reads the state, enqueues its task, and reads the state again.

`reconcile_state` works from the current state alone, so any thread may call it at any time. Every
change to the worker set ends with it, and a call that an exception aborted ends with `recover`.

Wake-ups are chained, because unparking a thread costs about ten small tasks. `notified_worker` is the
most recently unparked worker. While its `parked_slot` is non-empty it has not polled the queue, and it
will unpark or start the next worker if the queue is non-empty. Until then a submitter only enqueues.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures.thread import BrokenThreadPool
from functools import partial
from itertools import count, filterfalse
from typing import Any

from ..base._errors import (
    FULL,
    SHUT_DOWN,
    Reason,
    Rejection,
    ThreadStartError,
    call_hook,
    call_with_retry_on_interrupt,
    must_propagate,
    report_uncaught_exception,
)
from ..base._parking import WaitQueue, unpark, wake_all, wake_first
from ..base._platform import (
    HAS_GIL,
    Lock,
    Thread,
    call_recovery,
    get_current_worker,
    get_ident,
    raised_by_handler,
    require_stack_space,
)
from ..queues._storage import QueueStorage
from ..task._claim import CANCELLED, FAILED, TaskClaim, complete_batch, complete_tasks
from ..task._future import Task
from ._atomic_state import GROWING, SATURATED, AtomicState, ControlState
from ._ctl import (
    RUNNING,
    SHUTDOWN,
    STOP,
    TERMINATED,
    TIDYING,
    advance_ctl,
    decode_run_state,
    decode_worker_count,
    is_draining,
    may_reserve,
    may_start,
    may_tidy,
)
from ._nested_waits import NestedWaits
from ._settings import PoolSettings
from ._thread_registry import ThreadRegistry
from ._worker import EXIT, POLL_QUEUE, HandoffSlot, Worker, WorkerCommand

WorkerLimit = Callable[[ControlState], int]


class _NoWorker:
    parked_slot = None


_NO_WORKER = _NoWorker()


def _reserve_worker_slot(
    worker: Worker, get_limit: WorkerLimit, for_backlog: bool, state: ControlState
) -> ControlState | None:
    # The limit is tested in the same atomic step that takes the worker slot (worker_count_bound).
    return state.with_worker(worker) if may_reserve(state.ctl, get_limit(state), for_backlog) else None


def _advance_run_state(target: int, state: ControlState) -> ControlState | None:
    return (
        state._replace(ctl=advance_ctl(state.ctl, target)) if decode_run_state(state.ctl) < target else None
    )


class PoolCore:
    def __init__(self, pool: Any, state: ControlState, queue: QueueStorage, settings: PoolSettings) -> None:
        self.control = AtomicState(state)
        self.queue = queue
        self.settings = settings
        self.name = settings.name
        self.has_task_hooks = settings.task_runner.is_enabled()
        self.prepare_task = settings.task_runner.prepare_task
        self.idle: dict[Worker, HandoffSlot] = {}  # the most recently idle last
        self.stealable_slots: dict[Worker, HandoffSlot] = {}
        self.notified_worker: Worker | _NoWorker = _NO_WORKER
        self.worker_numbers = count()
        self.due_time_leader: HandoffSlot | None = None  # of the worker that waits for a delay queue's head
        self.retirement_lock = Lock()
        self.threads = ThreadRegistry()
        self.nested_waits = NestedWaits(self)
        self.termination_waiters: WaitQueue = {}
        self.quiescence_waiters: WaitQueue = {}
        self.termination_blockers: dict[object, None] = {}
        self.async_submitters: dict[object, Any] = {}  # each event loop's `AsyncAdmissionQueue`
        self.extensions: dict[type, Any] = {}  # the state of features, each created on first use
        self.cancelled, self.rejected, self.timed_out = count(), count(), count()
        self.initializer_error: BaseException | None = None
        self.has_crashed_worker = False
        self.cancels_pending_tasks = False  # a shutdown sets it and then searches for them
        self.forked = False  # true in a child process, where a new core has replaced this one
        is_finalizing = sys.is_finalizing  # bound now: by then the module's names may be cleared
        # A weak reference, so that idle workers do not keep a dropped pool alive.
        self.pool = weakref.ref(
            pool, lambda _: is_finalizing() or self.get_run_state() != RUNNING or self.shut_down(SHUTDOWN)
        )

    def get_run_state(self) -> int:
        return (
            RUNNING
            if self.control.node.fast_path_mode >= GROWING
            else decode_run_state(self.control.read().ctl)
        )

    def get_workers(self) -> Iterable[Worker]:
        return self.control.read().workers

    def is_own_worker(self) -> bool:
        """Whether the calling thread is one of this pool's workers."""
        if (worker := get_current_worker()) is not None:
            return worker.core is self
        # A finalizer can run on a worker's thread before `run_worker` has set the current worker.
        for worker in self.control.list_starting_workers():
            if worker.thread is not None and worker.thread.ident == get_ident():
                return True
        return False

    def describe(self) -> str:
        state = self.control.read()
        return (
            f"workers={decode_worker_count(state.ctl)}, core_workers={state.core}, "
            f"max_workers={state.maximum}, queued={len(self.queue.reserved) + len(self.queue.entries)}"
        )

    # Admission

    def admit_task(self, task: Task) -> Rejection | None:
        """Hand the task to a worker or enqueue it. Return the rejection if neither is possible."""
        try:
            # Fast path: no worker has to be started or woken for this task.
            if not (
                (self.notified_worker.parked_slot or not self.idle)
                if self.control.node.fast_path_mode == SATURATED
                else self._has_spare_idle_worker()
            ):
                state = self.control.read()
                if decode_run_state(state.ctl) != RUNNING:
                    return SHUT_DOWN
                if self._bypass_queue(task, state):
                    return None
            if (unbounded := self.queue.unbounded) is not None:
                unbounded[task] = None
            elif self.queue.offer(task) is False:
                return self._handle_queue_full(task)
            # The pool may have shut down, or a worker become idle or exited, since the first read
            # (no_lost_task, work_has_worker). A notified worker that has not polled yet covers the last two.
            if (
                self.control.node.fast_path_mode >= GROWING
                if self.notified_worker.parked_slot
                else self.control.node.fast_path_mode == SATURATED and not self.idle
            ):
                return None
            return self._recheck(task)
        except ThreadStartError as failure:
            try:
                self.reconcile_state()
            except BaseException as error:
                call_recovery(error, self.recover, task)
                raise
            return Rejection(Reason.NO_THREAD, failure.__cause__)
        except BaseException as error:
            call_recovery(error, self.recover, task)
            raise

    def _has_spare_idle_worker(self) -> bool:
        """Whether, in a pool that could grow, the wake-up chain reaches an idle worker for one more task."""
        handoff_slot = self.notified_worker.parked_slot
        if not handoff_slot or self.control.node.fast_path_mode != GROWING:
            return False
        return len(self.queue.entries) < len(self.idle) + (handoff_slot.get(0) is POLL_QUEUE)

    def _bypass_queue(self, task: Task, state: ControlState) -> bool:
        """Give the task directly to an idle or a new worker, if the growth order calls for that."""
        below_core = not state.threads_first and decode_worker_count(state.ctl) < state.core
        if self.queue.is_delay_queue:
            # A blocked submitter would be woken by the roll-back of its own start, and retry without end.
            may_grow = below_core and not self.queue.not_full_waiters
            if may_grow and not self._add_worker(None, ControlState.get_core_limit):
                self.reconcile_state()
            return False
        if backlog := len(self.queue.entries):
            # A bounded queue's tasks have each woken a worker, so one that is still idle is spare.
            is_growing = state.threads_first and 0 < decode_worker_count(state.ctl) < state.maximum
            if is_growing and self.queue.capacity is not None and self._try_handoff(task):
                return True
            # Between two links of the wake-up chain, a backlog waits beside idle workers that will take it.
            if state.threads_first and backlog < len(self.idle):
                return False
            # Overtaking a queued task would break the order of a single worker (queue_keeps_order).
            return state.get_prequeue_limit() > 1 and self._add_worker(task, ControlState.get_prequeue_limit)
        return (
            (below_core and self._add_worker(task, ControlState.get_core_limit))
            or self._try_handoff(task)
            or self._add_worker(task, ControlState.get_prequeue_limit)
        )

    def _handle_queue_full(self, task: Task) -> Rejection | None:
        """Give the task to an idle worker, or to a new one up to the maximum."""
        # A single worker that has just become idle is about to take the queue's head (queue_keeps_order).
        overtakes = self.control.read().maximum == 1 and self.queue.entries
        if not (self.queue.is_delay_queue or overtakes) and (
            self._try_handoff(task)
            or self._add_worker(task, ControlState.get_maximum_limit, require_thread=True)
        ):
            return None
        if self.control.node.fast_path_mode == SATURATED:
            return FULL
        # Not for a delay queue: the worker that it woke or started would wake a blocked submitter in turn,
        # until the head is due (reaches_quiescence).
        if not self.queue.is_delay_queue:
            self.reconcile_state()  # `_add_worker` may have released a worker slot (work_has_worker)
        return FULL if self.get_run_state() == RUNNING else SHUT_DOWN

    def _recheck(self, task: Task) -> Rejection | None:
        """Ensure that the enqueued task will run, or remove it (no_lost_task, terminated_means_empty)."""
        rejection = self._ensure_workers() if self.get_run_state() == RUNNING else SHUT_DOWN
        if rejection is None:
            self._try_terminate()
            return None
        removed = self.queue.remove(task)  # if not, another thread owns it and it counts as accepted
        if removed:
            wake_first(self.queue.not_full_waiters)
            wake_all(self.quiescence_waiters)  # one may have seen it queued (wait_until_idle_never_late)
        self.reconcile_state()
        return rejection if removed else None

    def remove_from_queue(self, task: Task) -> None:
        """Free the queue slot of a task that was claimed without a worker."""
        queue = self.queue
        if queue.reserved:
            queue.reserved.pop(task, None)
        queue.remove(task)
        if not HAS_GIL:
            queue.prevent_address_reuse(task)
        if queue.not_full_waiters:
            wake_first(queue.not_full_waiters)
        if not queue.entries:
            try:
                if queue.is_delay_queue:
                    self._try_handoff(POLL_QUEUE)  # the last worker may be kept alive only by this task
                if self.quiescence_waiters:
                    wake_all(self.quiescence_waiters)
                self._try_terminate()
            except BaseException as error:
                # A retry would not find a worker that is already out of `idle` (accepted_task_ends).
                call_recovery(error, self.recover)
                raise

    def list_queued_tasks(self) -> list[Task]:
        """The queue from its head, then the tasks that wait for a permit."""
        reserved = dict(self.queue.reserved)  # first, because they move to the queue
        tasks = self.queue.snapshot()
        return list(dict.fromkeys(tasks) | reserved) if reserved else tasks

    def list_handed_off_tasks(self) -> list[Task]:
        """The tasks that were given directly to workers and have not started."""
        # Until a worker's start is committed, the submitter still owns its task.
        tasks = [worker.get_handed_off_task() for worker in self.get_workers() if worker.has_started()]
        return [task for task in tasks if task is not None]

    def list_delayed_tasks(self) -> list[Task]:
        """The tasks whose delay has not passed."""
        reserved = [task for task in dict(self.queue.reserved) if task._get_remaining_delay()]
        return reserved + self.queue.list_unexpired()

    # Reconciliation

    def reconcile_state(self) -> None:
        """Ensure that queued tasks have a worker, and that a pool with no work left terminates."""
        rejection = self._ensure_workers()
        if rejection is not None:
            self._fail_tasks(self.list_queued_tasks(), partial(rejection.create_error, self.describe()))
        if self.nested_waits.by_worker:
            self.nested_waits.wake_if_starved()
        self._try_terminate()

    def _ensure_workers(self) -> Rejection | None:
        """Wake one worker for the backlog, and start one for each task beyond the idle workers.

        Each woken worker calls this in turn. Return a rejection if the pool has no worker and can start none.
        """
        backlog = len(self.queue.entries)
        if not backlog:
            return None
        if self.queue.is_delay_queue:
            backlog = 1  # one worker waits for the next due time
        if handoff_slot := self.notified_worker.parked_slot:
            backlog -= handoff_slot.get(0) is POLL_QUEUE
        while backlog and not self.notified_worker.parked_slot and self._try_handoff(POLL_QUEUE):
            backlog -= 1
        if self.control.node.fast_path_mode == SATURATED:
            return None  # `_add_worker` would return False
        try:
            for _ in range(backlog - len(self.idle)):
                if not (
                    self.queue.entries
                    and self._add_worker(POLL_QUEUE, ControlState.get_prequeue_limit, require_thread=True)
                ):
                    break
        except ThreadStartError as failure:
            if not decode_worker_count(self.control.read().ctl):
                return Rejection(Reason.NO_THREAD, failure.__cause__)
            if failure.__cause__ is not None:
                report_uncaught_exception(failure.__cause__)
        return None

    def _fail_tasks(self, tasks: list[Task], create_error: Callable[[], BaseException]) -> None:
        is_logged = self.initializer_error is not None  # once, by the worker whose initializer failed
        claims = [
            (task, TaskClaim(FAILED, self.rejected, create_error(), logs_error=not is_logged))
            for task in tasks
        ]
        complete_tasks(claims)
        for task, claim in claims:
            if task._reports_errors and task._claim is claim and claim.error and not is_logged:
                report_uncaught_exception(claim.error)

    def recover(self, task: Task | None = None) -> None:
        """Finish whatever an exception may have left half done. `task` is one that was being submitted."""
        call_with_retry_on_interrupt(self._recover_once, task)  # a signal can abort its own handoffs too

    def _recover_once(self, task: Task | None) -> None:
        if task is not None:
            task.cancel()  # its submitter will never receive the future
        self.control.update(lambda state: state)  # restores a `fast_path_mode` that was invalidated
        for worker in self.get_workers():
            if worker.has_started():
                worker.request_queue_poll()  # its handoff slot may have left `idle` unfilled
        self._wake_all_threads()
        self.reconcile_state()

    def update_config(self, change: Callable[[ControlState], ControlState]) -> None:
        require_stack_space()
        try:
            self.control.update(change)
            self._wake_all_threads()
            self.reconcile_state()
        except BaseException as error:
            call_recovery(error, self.recover)  # starting a worker needs more stack space than was checked
            raise

    # Waking workers

    def _try_handoff(self, command: WorkerCommand) -> bool:
        """Put `command` in the handoff slot of the most recently idle worker."""
        while self.idle:
            try:
                worker, handoff_slot = self.idle.popitem()
            except KeyError as error:
                if raised_by_handler(error):
                    raise
                break
            may_block = worker.stealable_slot is handoff_slot
            is_eligible = not (may_block and worker is get_current_worker()) and (
                self.control.node.fast_path_mode or not self._is_oversubscribed()
            )
            offered = command if is_eligible else POLL_QUEUE
            was_empty = not handoff_slot
            stored = handoff_slot.setdefault(0, offered)
            if stored is EXIT:
                self.release_worker_slot(worker)  # this task may need it (worker_free_before_result)
            elif stored is offered and was_empty:
                # Unpark before assigning `notified_worker`. Otherwise a signal handler that submits between
                # the two statements would skip its own wake-up while this worker is still parked.
                unpark(worker.parker)
                if may_block:
                    if stored is POLL_QUEUE or self._try_revoke_handoff(worker, handoff_slot):
                        continue  # it may not poll soon, so wake another
                    self.expose_handoff_slot(worker, handoff_slot)
                elif self.queue.capacity is None:  # a bounded queue's slots are for tasks with no worker
                    self.notified_worker = worker
                if stored is command:
                    return True
        return False

    def _try_revoke_handoff(self, worker: Worker, handoff_slot: HandoffSlot) -> bool:
        """Take a task back from a worker in its initializer or context, if a shutdown cancels tasks.

        The shutdown may have searched the handoff slots already (shutdown_cancels_pending_tasks).
        """
        is_in_setup = worker.stealable_slot is handoff_slot and worker.base_context is None
        if not (is_in_setup and self.cancels_pending_tasks) or handoff_slot.setdefault(1, self) is not self:
            return False
        handoff_slot[0] = POLL_QUEUE
        return True

    def _is_oversubscribed(self) -> bool:
        """Whether the maximum was lowered below the number of busy workers."""
        idle_count, state = len(self.idle), self.control.read()
        return decode_worker_count(state.ctl) - idle_count > state.maximum

    def expose_handoff_slot(self, worker: Worker, handoff_slot: HandoffSlot) -> None:
        """Let other workers steal the task of one that may be blocked in user code."""
        self.stealable_slots[worker] = handoff_slot
        self.wake_parked_worker()

    def wake_parked_worker(self) -> None:
        if self.stealable_slots:
            for worker, handoff_slot in reversed(dict(self.idle).items()):
                if worker.parked_slot is handoff_slot and not handoff_slot:
                    unpark(worker.parker)
                    return

    def _wake_all_threads(self) -> None:
        for worker in self.get_workers():
            unpark(worker.parker)
        self._wake_waiting_threads()

    def _wake_waiting_threads(self) -> None:
        """Wake the tasks that are in one of this library's waits, and the blocked submitters."""
        for worker in self.get_workers():
            if worker.waits:
                wake_all(worker.waits)
        wake_all(self.queue.not_full_waiters)

    def deliver_interrupt(self, task: Task | None) -> None:
        """Wake the waits of an interrupted task and call its handlers. None means every task."""
        for worker in self.get_workers():
            if worker.task is task:
                wake_all(worker.waits)
            if worker.interrupt_handlers:
                for handler in dict(worker.interrupt_handlers):
                    handler(task)

    # Starting workers

    def _add_worker(
        self, command: WorkerCommand | None, get_limit: WorkerLimit, *, require_thread: bool = False
    ) -> bool:
        """Start a worker with `command`, or idle. If none starts, the caller must call `reconcile_state`.

        Raises `ThreadStartError` if the factory or `Thread.start` raises, or with `require_thread` if the
        factory returns None.
        """
        state, for_backlog = self.control.read(), command is POLL_QUEUE
        if not may_reserve(state.ctl, get_limit(state), for_backlog):
            return False
        require_stack_space()
        handoff_slot: HandoffSlot = {} if command is None else {0: command}
        worker = Worker(self, handoff_slot, next(self.worker_numbers))
        try:
            if not self.control.update(partial(_reserve_worker_slot, worker, get_limit, for_backlog)):
                return False
            worker.thread = self._create_thread(worker)
            if worker.thread is not None and may_start(self.control.read().ctl, for_backlog):
                worker.start_thread()
            started = self._commit_or_roll_back(worker)
        except BaseException:
            try:
                self._commit_or_roll_back(worker)
            except BaseException:  # the first exception may have been the factory's, and this one Ctrl-C
                self._commit_or_roll_back(worker)
                raise
            raise
        if started and command is None:
            self.idle.setdefault(worker, handoff_slot)
            wake_first(self.queue.not_full_waiters)
        elif started and not for_backlog:
            return not self._try_revoke_handoff(worker, handoff_slot)
        elif not started and (worker.start_errors or (require_thread and worker.thread is None)):
            raise ThreadStartError from (worker.start_errors.pop() if worker.start_errors else None)
        return started

    def _create_thread(self, worker: Worker) -> Thread | None:
        try:
            thread = self.settings.thread_factory(worker.run_worker)
            if thread is not None:
                worker.attach_thread(thread)
        except BaseException as error:
            if must_propagate(error):
                raise
            raise ThreadStartError from error
        return thread

    def _commit_or_roll_back(self, worker: Worker) -> bool:
        started = worker.resolve_start(False)
        if not started:
            self.release_worker_slot(worker)
            wake_first(self.queue.not_full_waiters)
        return started

    def prestart_worker(self) -> bool:
        try:
            try:
                return self._add_worker(None, ControlState.get_core_limit)
            finally:
                self.reconcile_state()  # not left to `recover`, which a signal can abort before it begins
        except ThreadStartError as failure:
            raise Rejection(Reason.NO_THREAD).create_error(self.describe()) from failure.__cause__
        except BaseException as error:
            call_recovery(error, self.recover)
            raise

    def try_add_backlog_worker(self) -> bool:
        """Start a worker for the queue, up to the maximum and whatever the growth order."""
        try:
            return self._add_worker(POLL_QUEUE, ControlState.get_maximum_limit)
        except ThreadStartError as failure:
            report_uncaught_exception(failure.__cause__ or failure)
            return False

    def abort_pending_starts(self) -> None:
        """Release the worker slots reserved by the call that a signal handler or finalizer has suspended."""
        thread_id = get_ident()
        for worker in self.get_workers():
            if worker.starter_thread_id == thread_id and not worker.has_started():
                call_with_retry_on_interrupt(self._commit_or_roll_back, worker)
        self.recover()

    # Worker exit

    def release_worker_slot(self, worker: Worker) -> None:
        if self.notified_worker is worker:  # no submitter may rely on a worker that is not counted
            self.notified_worker = _NO_WORKER
        self.control.update(lambda state: state.without_worker(worker))

    def _remove_worker(self, worker: Worker) -> None:
        self.release_worker_slot(worker)
        self.idle.pop(worker, None)
        wake_first(self.queue.not_full_waiters)
        if self.quiescence_waiters:
            wake_all(self.quiescence_waiters)

    def process_worker_exit(self, worker: Worker) -> None:
        self._remove_worker(worker)
        # A submitter that still counted this worker may have enqueued a task (work_has_worker).
        self.reconcile_state()

    def _fail_handed_off_task(self, worker: Worker, error: BaseException, *, or_oldest: bool) -> None:
        """With `or_oldest` one task fails in any case, which bounds the restarts by the number of tasks."""
        task = worker.close_handoff_slot() or (self.queue.peek_oldest() if or_oldest else None)
        if task is not None:
            self._fail_tasks([task], lambda: error)

    def handle_worker_crash(self, worker: Worker, error: BaseException) -> None:
        """Handle an exception from the worker loop itself, such as a `MemoryError`."""
        is_recurring, self.has_crashed_worker = self.has_crashed_worker and not worker.completed, True
        try:
            task, worker.task = worker.task, None
            was_running = task is not None and task._abort_on_worker(error)
            self._fail_handed_off_task(worker, error, or_oldest=is_recurring and not was_running)
            report_uncaught_exception(error)
        finally:
            self._remove_worker(worker)
            try:
                if not is_recurring:
                    self._add_worker(None, ControlState.get_core_limit)
            except ThreadStartError as failure:
                report_uncaught_exception(failure.__cause__ or failure)
            self.reconcile_state()

    def handle_early_thread_exit(self, worker: Worker, cause: BaseException | None) -> None:
        """Handle a thread that exited before calling `run_worker`."""
        error = Rejection(Reason.NO_THREAD, cause).create_error(self.describe())
        self._fail_handed_off_task(worker, error, or_oldest=True)
        self.process_worker_exit(worker)

    def handle_context_failure(self, worker: Worker, cause: BaseException) -> None:
        """Treat a failure to enter `worker_context` as a failed start, and start no replacement."""
        create_error = partial(Rejection(Reason.NO_THREAD, cause).create_error, self.describe())
        self.nested_waits.failed_start_count += 1
        if (task := worker.close_handoff_slot()) is not None:
            # After a shutdown, `cancel_futures` may already have drained the queue (no_lost_task).
            try:
                is_queued = self.queue.offer(task) is not False
            except Exception:  # from the user's queue or its key
                is_queued = False
            if not is_queued or not task._is_unstarted() or self.cancels_pending_tasks:
                self._fail_tasks([task], create_error)
        self._remove_worker(worker)
        report_uncaught_exception(cause)
        if not decode_worker_count(self.control.read().ctl):
            self._fail_tasks(self.list_queued_tasks(), create_error)
        elif self.queue.entries:
            self._try_handoff(POLL_QUEUE)
        self.nested_waits.wake_if_starved()
        self._try_terminate()

    def handle_initializer_failure(self, worker: Worker, cause: BaseException) -> None:
        """Reject new tasks and fail the queued ones with `BrokenThreadPool`."""
        self.initializer_error = cause
        self.control.update(partial(_advance_run_state, SHUTDOWN))
        self._fail_tasks(self.list_queued_tasks(), self.create_broken_error)
        self._wake_all_threads()
        self._fail_handed_off_task(worker, self.create_broken_error(), or_oldest=False)
        self.process_worker_exit(worker)

    def create_broken_error(self) -> BaseException:
        error = BrokenThreadPool("A thread initializer failed, the thread pool is not usable anymore")
        error.__cause__ = self.initializer_error
        return error

    # Termination

    def shut_down(self, target: int, *, cancel: bool = False) -> list[Task]:
        """Advance to SHUTDOWN or STOP. `cancel` cancels the unstarted tasks, and STOP returns them."""
        pending_tasks: list[Task] = []
        claim = self.create_shutdown_claim(keeps_callable=target == STOP)

        def advance_and_cancel() -> None:
            self.control.update(partial(_advance_run_state, target))
            self._wake_waiting_threads()  # idle workers wake each other, from `_try_terminate`
            if cancel:
                self.cancels_pending_tasks = True
                handed_off_tasks = dict.fromkeys(self.list_handed_off_tasks())
                pending_tasks.extend(handed_off_tasks)
                pending_tasks.extend(filterfalse(handed_off_tasks.__contains__, self.list_queued_tasks()))
                complete_batch(pending_tasks, claim, self.queue.remove_all)
                if pending_tasks:
                    self.remove_from_queue(pending_tasks[0])  # for its wake-ups
            self.reconcile_state()
            if target == STOP:
                self.deliver_interrupt(None)

        require_stack_space()
        try:
            advance_and_cancel()
        except BaseException:
            advance_and_cancel()
            self.recover()
            raise
        return [task for task in pending_tasks if task._claim is claim] if target == STOP else []

    def create_shutdown_claim(self, *, keeps_callable: bool = False) -> TaskClaim:
        # The task's `submit` may still be in progress (rejected_task_never_runs).
        return TaskClaim(CANCELLED, self.cancelled, keeps_callable=keeps_callable, is_accepted=True)

    def _try_terminate(self) -> None:
        """Called by each thread that may have removed the last task or the last worker."""
        ctl = self.control.read().ctl
        if not is_draining(ctl):
            return
        is_empty = not (self.queue.reserved or self.queue.entries)
        if may_tidy(ctl, is_empty):
            if not self.termination_blockers:  # each calls `reconcile_state` after removing itself
                self._finish_termination()
        elif is_empty:
            self._try_handoff(POLL_QUEUE)  # that worker exits, and calls this for the next (terminates)

    def _finish_termination(self) -> None:
        thread_id = get_ident()
        proposed_states: list[ControlState] = []

        def enter_tidying(state: ControlState) -> ControlState | None:
            if not may_tidy(state.ctl, True):
                return None  # one thread wins this step, so the hook runs once (terminated_once)
            proposed_states.append(
                state._replace(ctl=advance_ctl(state.ctl, TIDYING), terminating_thread_id=thread_id)
            )
            return proposed_states[-1]

        def enter_terminated() -> None:
            if proposed_states and self.control.read().terminating_thread_id == thread_id:
                # Breaks a cycle. If the collector freed that worker's thread later, the weakref callback
                # in `threading` could discard a signal handler's exception in unrelated code.
                self.notified_worker = _NO_WORKER
                self.control.update(partial(_advance_run_state, TERMINATED))
                wake_all(self.termination_waiters)

        try:
            # A subclass written for the standard pool may use the name `terminated` for a flag.
            if self.control.update(enter_tidying) and callable(
                hook := getattr(self.pool(), "terminated", None)
            ):
                call_hook(hook)
            enter_terminated()
        except BaseException:
            enter_terminated()
            raise
