"""A worker thread: start-up, the task loop, the idle wait and retirement.

An idle worker puts an empty *handoff slot* in `core.idle` and parks. A slot is filled once, by
`setdefault`: with a task by a submitter, or with POLL_QUEUE or EXIT by any thread. So when a task
arrives as the worker's keep-alive expires, exactly one of the two happens, and neither side waits.

A registered worker may still be in user code: its initializer, or the finalizer of its last result.
Its slot is then `stealable_slot`, and a task handed to it can be stolen by a worker that is parked.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Final, Protocol, TypeAlias

from ..base._errors import report_uncaught_exception
from ..base._parking import WaitQueue, create_parker, min_timeout, park, wake_all, wake_first
from ..base._platform import (
    LockType,
    Thread,
    call_uninterruptibly,
    get_ident,
    is_plain_thread,
    monotonic,
    set_current_worker,
    unshare_decimal_context,
)
from ..base._thread_start import can_start_directly, start_directly
from ..queues._storage import QueueStorage
from ..task._claim import FAILED, FINISHING, RUNNING, SUCCEEDED, WORKER_CLAIM
from ..task._future import STANDARD_LOGGER, Future, Task
from ._atomic_state import GROWING, AtomicState, ControlState
from ._ctl import STOP, decode_run_state, is_timed, may_dequeue, may_retire, must_exit
from ._settings import PoolSettings
from ._thread_registry import ThreadRegistry, mark_library_thread

POLL_QUEUE: Final = "poll the queue"
EXIT: Final = "exit"
WorkerCommand: TypeAlias = Task | str
HandoffSlot: TypeAlias = dict[int, Any]  # key 0: the command; key 1: the worker that takes a stealable one

_TYPES_WITHOUT_FINALIZER = (type(None), bool, int, float, str, bytes)


class WorkerOwner(Protocol):
    """What a worker needs of `PoolCore`."""

    control: AtomicState
    queue: QueueStorage
    settings: PoolSettings
    has_task_hooks: bool
    threads: ThreadRegistry
    idle: dict[Worker, HandoffSlot]
    stealable_slots: dict[Worker, HandoffSlot]
    due_time_leader: HandoffSlot | None
    retirement_lock: LockType
    quiescence_waiters: WaitQueue
    termination_blockers: dict[object, None]

    def reconcile_state(self) -> None: ...
    def expose_handoff_slot(self, worker: Worker, handoff_slot: HandoffSlot) -> None: ...
    def wake_parked_worker(self) -> None: ...
    def release_worker_slot(self, worker: Worker) -> None: ...
    def process_worker_exit(self, worker: Worker) -> None: ...
    def handle_worker_crash(self, worker: Worker, error: BaseException) -> None: ...
    def handle_early_thread_exit(self, worker: Worker, cause: BaseException | None) -> None: ...
    def handle_context_failure(self, worker: Worker, cause: BaseException) -> None: ...
    def handle_initializer_failure(self, worker: Worker, cause: BaseException) -> None: ...


class Worker:
    def __init__(self, core: WorkerOwner, handoff_slot: HandoffSlot, number: int) -> None:
        settings = core.settings
        self.core = core
        self.number = number  # in order of creation
        self.parker = create_parker()
        self.starter_thread_id = get_ident()
        self.start_result: dict[int, bool] = {}  # write-once: the start was committed or aborted
        self.thread: Thread | None = None
        self.start_errors: list[Exception] = []
        # Written by the worker's own thread only.
        self.handoff_slot: HandoffSlot | None = handoff_slot  # None while it is busy
        self.parked_slot: HandoffSlot | None = None  # that slot, once no user code can delay the worker
        self.stealable_slot = handoff_slot if settings.initializer or settings.worker_context else None
        self.closed_slot: HandoffSlot | None = None  # that slot, while a failed worker disposes of its task
        self.task: Task | None = None
        self.waits: WaitQueue = {}  # the parkers of its task's waits, for an interrupt to unpark
        self.interrupt_handlers: dict[Callable[[Task | None], None], None] = {}
        self.interrupt_deferral_depth = 0
        self.resources: tuple[Any, ...] = ()  # the value of `worker_context`, while that is entered
        self.base_context: Context | None = None  # as it was before the first task
        self.has_entered = False
        self.is_exiting = False
        self.chains_wakeups = False  # true once it has parked, when submitters begin to rely on it
        self.idle_since: float | None = None
        self.completed = 0
        self.failed = 0

    # Start-up

    def resolve_start(self, started: bool) -> bool:
        """Propose to commit or abort this worker's start, and return which was decided."""
        return self.start_result.setdefault(0, started)

    def has_started(self) -> bool:
        return self.start_result.get(0, False)

    def attach_thread(self, thread: Thread) -> None:
        if self.core.settings.daemon:
            thread.daemon = True
        if getattr(thread, "ident", None) is not None:
            return  # already started, so `start` will raise
        mark_library_thread(thread)
        if not is_plain_thread(thread, self.run_worker):
            # The factory's own code around the target may raise and never call it.
            thread.run = partial(self._run_and_detect_early_exit, thread.run)  # type: ignore[method-assign]

    def _run_and_detect_early_exit(self, run: Callable[[], None], *_: object) -> None:
        # Sentry wraps `thread.run`, and passes the thread as an extra argument.
        assert self.thread is not None
        del self.thread.run
        cause = None
        try:
            run()
        except BaseException as error:
            cause = error
            raise
        finally:
            if not self.has_entered and self.resolve_start(True):
                self.core.threads.register(self.thread)
                self.core.handle_early_thread_exit(self, cause)

    def start_thread(self) -> None:
        """Start the thread and commit the start, or record the error in `start_errors`."""
        if not can_start_directly(self.thread):
            call_uninterruptibly(self._call_thread_start)
        elif start_directly(self.thread, self.start_errors):
            self.resolve_start(True)

    def _call_thread_start(self) -> None:
        assert self.thread is not None
        try:
            self.thread.start()
        except Exception as error:
            self.start_errors.append(error)
        else:
            self.resolve_start(True)

    def run_worker(self) -> None:
        """The thread's target."""
        if not self.resolve_start(True):
            return
        # In this order: a finalizer can run inside the first, and `is_own_worker` tests both.
        set_current_worker(self)
        self.has_entered = True
        try:
            assert self.thread is not None
            self.core.threads.register(self.thread)
            self.core.settings.initial_context.copy().run(self._initialize_and_run)
        except BaseException as error:
            self.core.handle_worker_crash(self, error)
        finally:
            set_current_worker(None)

    def _initialize_and_run(self) -> None:
        core, handoff_slot = self.core, self.stealable_slot
        if handoff_slot and isinstance(handoff_slot.get(0), Future):
            core.expose_handoff_slot(self, handoff_slot)
        if core.settings.initial_context:
            unshare_decimal_context()
        try:
            if core.settings.initializer is not None:
                core.settings.initializer()
        except BaseException as error:
            STANDARD_LOGGER.critical("Exception in initializer:", exc_info=True)
            core.handle_initializer_failure(self, error)
            return
        if core.settings.worker_context is None:
            self._run_until_exit()
        elif not self._run_in_worker_context(core.settings.worker_context):
            return
        core.process_worker_exit(self)

    def _run_in_worker_context(self, worker_context: Callable[[], Any]) -> bool:
        stack = ExitStack()
        try:
            self.resources = (stack.enter_context(worker_context()),)
        except BaseException as error:
            self.core.handle_context_failure(self, error)
            return False
        try:
            # A retiring worker frees its worker slot, and then exits the context (worker_context_exits_once).
            self.core.termination_blockers[self] = None
            self._run_until_exit()
        finally:
            self.interrupt_deferral_depth += 1
            try:
                with stack:
                    # A waiter may have just seen this worker as busy (wait_until_idle_never_late).
                    wake_all(self.core.quiescence_waiters)
                    self.core.reconcile_state()  # so that other workers exit their contexts concurrently
            except BaseException as error:
                report_uncaught_exception(error)
            self.resources = ()
            self.core.termination_blockers.pop(self, None)
        return True

    def _run_until_exit(self) -> None:
        self.base_context = copy_context()
        if self.handoff_slot == {}:  # started idle; the starter registers it too, but maybe after it parks
            self.core.idle.setdefault(self, self.handoff_slot)
        while self._run_tasks():
            pass

    # Running tasks

    def _run_tasks(self, nested_task: Task | None = None) -> bool:
        """Wait for a command, then run tasks until the queue is empty. Return False for EXIT.

        Each iteration runs a task, dequeues the next or registers as idle, and publishes the outcome.
        With `nested_task`, only that task runs. The steps are inlined for speed.
        """
        task: Any = nested_task or self._wait_for_command()
        if task is EXIT:
            return False
        if task is POLL_QUEUE:
            task = None
        core = self.core
        control, queue = core.control, core.queue
        entries, pop, not_full_waiters = queue.entries, queue.popitem, queue.not_full_waiters
        chains_wakeup = self.chains_wakeups or queue.is_delay_queue
        if nested_task is not None:
            entries, chains_wakeup = {}, False
        while True:  # with a condition here, Python 3.11 would not specialise the loop during a long run
            if task is not None:
                self.task = task
                if chains_wakeup:
                    # Submitters rely on this worker to wake the next (work_has_worker).
                    # With a delay queue, another worker always has to wait for the next due time.
                    chains_wakeup, self.idle_since = queue.is_delay_queue, None
                    # After a shutdown, taking the last task lets the idle workers exit.
                    if entries or control.node.fast_path_mode < GROWING:
                        core.reconcile_state()
                task._task_state = RUNNING
                # A canceller that saw the task pending has set the flag (ends_once).
                if task._needs_slow_path and not task._try_claim(WORKER_CLAIM):
                    task = None
                else:
                    try:
                        if core.has_task_hooks:
                            task._result = core.settings.task_runner.run_task(task)
                        elif task._kwargs is None:
                            task._result = task._fn(*task._args)
                        else:
                            task._result = task._fn(*task._args, **task._kwargs)
                        outcome = SUCCEEDED
                    except BaseException as error:
                        task._store_exception(error)
                        outcome = FAILED
                        self.failed += 1
                        task._report_exception()
                    task._fn = task._args = task._kwargs = task._pool = None
                    self.completed += 1
                    task._task_state = FINISHING
                    if task._needs_slow_path:
                        if task._has_completion_hooks:
                            task._on_stop()
                        if task._callbacks:
                            # Callbacks may block, so no other task is taken until they return.
                            if task._has_completion_hooks and entries:
                                core.reconcile_state()  # `_on_stop` may have enqueued one for this worker
                            task._task_state = outcome
                            task._wake_waiters()
                            task._run_callbacks()
                            task = None

            # Become available, and only then publish the outcome (worker_free_before_result).
            try:
                next_task = (
                    pop(False)[0]
                    if entries and (control.node.fast_path_mode or self._may_dequeue())
                    else None
                )
            except KeyError:  # another worker took the last one
                next_task = None
            try:
                if next_task is None and nested_task is None:
                    self.task = None
                    if task is not None and not task._has_completion_hooks:
                        # A future that nothing else references is finalized here, before the worker is idle.
                        task = weakref.ref(task)
                        task = task()
                    self._register_idle(task)
                if not_full_waiters:
                    wake_first(not_full_waiters)
                if task is not None:
                    task._task_state = outcome
                    if task._needs_slow_path:
                        task._wake_waiters()
            except BaseException as error:
                # Only locals reference these two tasks (accepted_task_ends).
                self.task = next_task  # for `handle_worker_crash`
                if task is not None:
                    task._abort_on_worker(error)
                raise
            task = next_task
            if task is None:
                nested_task = None  # the task's traceback holds this frame
                return True

    def run_nested_task(self, task: Task) -> None:
        """Run `task` inside the current one, with an interrupt state and a context of its own."""
        assert self.base_context is not None
        outer_task, outer_depth = self.task, self.interrupt_deferral_depth
        try:
            self.interrupt_deferral_depth = 0
            self.base_context.copy().run(self._run_tasks, task)
        except BaseException as error:
            task._abort_on_worker(error)
            raise
        finally:
            self.task, self.interrupt_deferral_depth = outer_task, outer_depth
        if self.core.queue.entries:
            self.core.reconcile_state()  # it may have enqueued a task that this worker will not poll

    def _may_dequeue(self) -> bool:
        state = self.core.control.read()
        return may_dequeue(state.ctl, state.maximum)

    def is_active(self) -> bool:
        return self.handoff_slot is None and not self.is_exiting

    def is_interrupted(self) -> bool:
        # The flag is on the task, so it cannot reach the next one (interrupt_is_task_local).
        # STOP is read, not delivered, so a worker that is still starting cannot miss it.
        task = self.task
        return (task is not None and task._is_interrupted) or decode_run_state(
            self.core.control.read().ctl
        ) >= STOP

    def is_interrupt_deliverable(self) -> bool:
        return not self.interrupt_deferral_depth and self.is_interrupted()

    # Idling

    def _register_idle(self, finished_task: Task | None) -> None:
        handoff_slot: HandoffSlot = {}
        # The future's last other reference may be dropped while this worker publishes its outcome.
        if finished_task is not None and (
            finished_task._exception is not None
            or type(finished_task._result) not in _TYPES_WITHOUT_FINALIZER
        ):
            self.stealable_slot = handoff_slot
        self.handoff_slot = handoff_slot
        self.core.idle[self] = handoff_slot

    def _wait_for_command(self) -> WorkerCommand:
        """Wait until the handoff slot is filled, and return the command in it.

        The path to `park` has to be short. The submitter that this worker has just woken needs the GIL
        within a microsecond, or it sleeps again and the round trip takes twice as long.
        """
        core, handoff_slot = self.core, self.handoff_slot
        assert handoff_slot is not None
        if is_stealable := self.stealable_slot is not None:
            self.stealable_slot = None
        has_parked = False
        # Not the slot's length, which without the GIL changes before the command is readable.
        while (command := handoff_slot.get(0)) is None:
            self.chains_wakeups = True
            self.parked_slot = handoff_slot
            if core.quiescence_waiters:
                wake_all(core.quiescence_waiters)
            state = core.control.read()
            has_reserved_tasks = bool(core.queue.reserved)  # first, because they move to the queue
            # A submitter that enqueued before this slot was registered woke no worker (work_has_worker).
            timeout = delay = core.queue.ready_in()
            if delay and not self._try_lead_wait(handoff_slot, has_parked):
                timeout = None
            elif delay:
                # Read again: the leader that it replaced may have seen an earlier head (work_has_worker).
                timeout = delay = core.queue.ready_in()
            has_parked = True
            if core.stealable_slots:
                handoff_slot.setdefault(0, POLL_QUEUE)
            elif must_exit(state.ctl, delay is None and not has_reserved_tasks):
                handoff_slot.setdefault(0, EXIT)
            elif delay == 0 and may_dequeue(state.ctl, state.maximum):
                handoff_slot.setdefault(0, POLL_QUEUE)
            elif is_timed(state.ctl, state.core, state.core_timeout):
                self._wait_keep_alive(handoff_slot, state, delay is None, timeout)
            else:
                self.idle_since = None
                park(self.parker, timeout)
        if command is EXIT:
            self.is_exiting = True
        else:
            core.idle.pop(self, None)
        self.handoff_slot = self.parked_slot = None
        if command is not EXIT and command is not POLL_QUEUE:
            if is_stealable and handoff_slot.setdefault(1, self) is not self:
                command = POLL_QUEUE
            # Without the GIL the submitter may hold the last reference to the slot, and so to the task.
            handoff_slot[0] = POLL_QUEUE
        if core.stealable_slots:
            if command is POLL_QUEUE:
                command = self._steal_task()
            if isinstance(command, Future):
                self.task = command  # for `handle_worker_crash`, if the next call raises (accepted_task_ends)
            core.wake_parked_worker()  # for the slots that remain
        return command

    def _try_lead_wait(self, handoff_slot: HandoffSlot, has_parked: bool) -> bool:
        """Return whether this worker waits for a delay queue's head. If all did, each timer would wake all.

        A newly idle worker takes over, as it may have been woken for an earlier head. A leader that leaves
        with tasks queued calls `reconcile_state`, which makes another worker newly idle (work_has_worker).
        """
        leader = self.core.due_time_leader
        if has_parked and leader is not handoff_slot and leader == {}:
            return False
        self.core.due_time_leader = handoff_slot
        return True

    def _steal_task(self) -> WorkerCommand:
        while self.core.stealable_slots:
            try:
                _, handoff_slot = self.core.stealable_slots.popitem()
            except KeyError:
                break
            task = handoff_slot.get(0)
            if isinstance(task, Future) and handoff_slot.setdefault(1, self) is self:
                handoff_slot[0] = POLL_QUEUE
                return task
        return POLL_QUEUE

    def _wait_keep_alive(
        self, handoff_slot: HandoffSlot, state: ControlState, queue_empty: bool, timeout: float | None
    ) -> None:
        """Retire, or park until the keep-alive expires. Wake-ups do not restart the keep-alive."""
        now = monotonic()
        if self.idle_since is None:
            self.idle_since = now
        remaining = self.idle_since + state.keep_alive - now
        expired = remaining <= 0
        if self._may_retire(state, expired, queue_empty):
            self._retire(handoff_slot, expired)
        else:
            park(self.parker, timeout if expired else min_timeout(timeout, remaining))

    def _may_retire(self, state: ControlState, expired: bool, queue_empty: bool) -> bool:
        if expired and not queue_empty:
            # The only worker that waits for a delay queue's head stays, or `reconcile_state` would start
            # another, which would retire in turn (reaches_quiescence).
            expired = any(worker is not self and not slot for worker, slot in dict(self.core.idle).items())
        return may_retire(state.ctl, state.core, state.maximum, state.core_timeout, expired, queue_empty)

    def _retire(self, handoff_slot: HandoffSlot, expired: bool) -> None:
        core = self.core
        # One at a time, or workers that time out together go below core (keeps_core). Only workers take it.
        with core.retirement_lock:
            allowed = self._may_retire(core.control.read(), expired, not core.queue.entries)
            if allowed and handoff_slot.setdefault(0, EXIT) is EXIT:
                core.release_worker_slot(self)

    def request_queue_poll(self) -> None:
        """Make an idle worker poll the queue and register as idle again. The caller must unpark it."""
        if (handoff_slot := self.handoff_slot) is not None:
            handoff_slot.setdefault(0, POLL_QUEUE)

    def get_handed_off_task(self) -> Task | None:
        """The task in the handoff slot, if a submitter has put one there that has not started."""
        handoff_slot = self.handoff_slot or self.closed_slot
        task = None if handoff_slot is None else handoff_slot.get(0)
        return task if isinstance(task, Future) and task._is_unstarted() else None

    def close_handoff_slot(self) -> Task | None:
        """Accept no further command, because this worker cannot continue. Return a task handed to it."""
        handoff_slot = self.closed_slot = self.handoff_slot
        task = None if handoff_slot is None else handoff_slot.setdefault(0, EXIT)
        is_owner = (
            isinstance(task, Future) and handoff_slot is not None and handoff_slot.setdefault(1, self) is self
        )
        self.is_exiting = True
        self.handoff_slot = self.parked_slot = None
        self.core.stealable_slots.pop(self, None)  # there may be no other worker to discard the entry
        return task if is_owner else None
