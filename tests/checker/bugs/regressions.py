"""Faults that this pool has had, each put back, where no mutant stands for the fault."""

from checker.seeding import Bug, Edit

_PROPERTY = "edge_case_has_documented_result"

BUGS = [
    Bug(
        "crash-skips-published-outcome",
        "handshake/crash-after-run-timeout",
        _PROPERTY,
        Edit(
            "task._future",
            "if self._task_state < FINISHING:\n            if self._try_claim(WORKER_CLAIM):",
            "if self._task_state >= SUCCEEDED or not self._try_claim(WORKER_CLAIM):\n"
            "            return False\n"
            "        if self._task_state < FINISHING:\n            if self._try_claim(WORKER_CLAIM):",
        ),
    ),
    Bug(
        "timed-out-task-is-not-in-cycle",
        "handshake/close-cycle-after-run-timeout",
        _PROPERTY,
        Edit("core._nested_waits", "return wait.needs_all and task in waiting_tasks", "return False"),
    ),
    Bug(
        "deque-snapshot-takes-no-lock",
        "handshake/iterate-queue-subclass-against-offer-first",
        _PROPERTY,
        Edit(
            "queues._storage",
            "self.call_locked(lambda entries: entries.copy(), self.entries)",
            "self.entries.copy()",
        ),
    ),
    Bug(
        "standard-future-counts-toward-starvation",
        "handshake/wait-for-standard-future-beside-parent",
        _PROPERTY,
        Edit("task._stdlib_adapter", "_find_awaited_futures() or ()", "()"),
    ),
    Bug(
        "caller-runs-swallows-a-handlers-exception",
        "handshake/raise-in-handler-during-task-on-caller+submit",
        _PROPERTY,
        Edit(
            "task._future",
            "is_signal_error(self._exception)",
            "isinstance(self._exception, KeyboardInterrupt)",
        ),
    ),
]
