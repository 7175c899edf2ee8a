"""Waiting for a pool to terminate, or to become idle."""

from __future__ import annotations

from ..base._errors import DeadlockError
from ..base._parking import compute_deadline, wait_until
from ..base._platform import get_ident
from ._ctl import STOP, TERMINATED
from ._pool_core import PoolCore
from ._reentrancy import is_reentered
from ._worker import HandoffSlot


def await_termination(core: PoolCore, timeout: float | None, *, interruptible: bool) -> bool:
    """Wait up to `timeout` for TERMINATED and then for the pool's threads to exit."""

    def is_terminated() -> bool:
        return core.get_run_state() == TERMINATED

    deadline = compute_deadline(timeout)
    if not is_terminated():
        if timeout == 0:
            return False
        is_blocking_it = core.is_own_worker() or core.control.read().terminating_thread_id == get_ident()
        if not is_blocking_it and is_reentered(core):
            core.abort_pending_starts()
            # The suspended call is the `shutdown_now` that would empty the queue.
            is_blocking_it = core.get_run_state() == STOP and bool(core.queue.reserved or core.queue.entries)
        if is_blocking_it and not is_terminated():
            raise DeadlockError(
                "cannot wait for the pool to terminate from inside it, because termination waits for this "
                "thread; call shutdown(wait=False) here"
            )
        if not core.queue.unlocked(
            lambda: wait_until(is_terminated, core.termination_waiters, timeout, interruptible=interruptible)
        ):
            return False
    return core.threads.join_all(deadline)


def wait_until_idle(core: PoolCore, timeout: float | None) -> bool:
    if core.is_own_worker() and timeout != 0:
        raise DeadlockError(
            f"wait_until_idle(timeout={timeout!r}) cannot be called from one of the pool's own workers, "
            "whose task is unfinished; use create_task_group()"
        )
    return bool(
        core.queue.unlocked(lambda: wait_until(lambda: _is_idle(core), core.quiescence_waiters, timeout))
    )


def _is_idle(core: PoolCore) -> bool:
    # A worker gets a new handoff slot each time it becomes idle. If two scans find the same slots,
    # no task ran between them, so none can have submitted another to a worker that was already scanned.
    while (before := _list_idle_handoff_slots(core)) is not None and not (
        core.queue.reserved or core.queue.entries
    ):
        after = _list_idle_handoff_slots(core)
        if after is not None and list(map(id, before)) == list(map(id, after)):
            return True
    return False


def _list_idle_handoff_slots(core: PoolCore) -> list[HandoffSlot] | None:
    """Each worker's handoff slot, or None if a worker has a task or an outcome to publish."""
    slots = []
    for worker in core.get_workers():
        if worker.has_started() and not worker.is_exiting:
            slot = worker.handoff_slot
            if slot is None or (worker.completed and worker.parked_slot is not slot):
                return None
            # A cancelled task stays in the slot of a worker that is in its initializer.
            command = slot.get(0, "")
            if not (isinstance(command, str) or command.done()) or worker.handoff_slot is not slot:
                return None
            slots.append(slot)
        elif worker.closed_slot is not None:  # its task is in transit (wait_until_idle_never_early)
            return None
    return slots
