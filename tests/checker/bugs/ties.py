"""Reorderings in narrow windows, most of which need two events at the same virtual time."""

from checker.seeding import Bug, Edit

BUGS = [
    Bug(
        "idle-test-scans-workers-once",
        "groups/spawn-against-idle",
        "wait_until_idle_never_early",
        Edit("core._lifecycle_waits", "after = _list_idle_handoff_slots(core)", "after = before"),
    ),
    Bug(
        "termination-overtakes-a-retired-context",
        "worker-setup/retires-at-shutdown",
        "worker_context_exits_once",
        Edit(
            "core._worker",
            "self.core.termination_blockers[self] = None\n            self._run_until_exit()\n"
            "        finally:",
            "self._run_until_exit()\n        finally:\n"
            "            self.core.termination_blockers[self] = None",
        ),
    ),
    Bug(
        "priority-poll-tests-then-deletes",
        "groups/help-against-poll",
        "task_api_loses_no_task",
        Edit(
            "queues._storage",
            "is_claimed = self.entries.pop(entry, None) is not None",
            "is_claimed = entry in self.entries\n            self.entries.pop(entry, None)",
        ),
    ),
    Bug(
        "timer-keeps-a-stale-wakeup-time",
        "options/deadline-during-expiry",
        "timeout_is_prompt",
        Edit("features._deadline_timer", "self._next_wakeup = inf\n            for deadline", "for deadline"),
    ),
    Bug(
        "termination-reads-the-queue-first",
        "edge-case/shut-down-as-keyed-task-is-due",
        "no_unexpected_error",
        Edit(
            "core._pool_core",
            "is_empty = not (self.queue.reserved or self.queue.entries)",
            "is_empty = not (self.queue.entries or self.queue.reserved)",
        ),
    ),
    Bug(
        "steal-tests-then-claims",
        "worker-setup/steal-as-setup-ends",
        "task_api_loses_no_task",
        Edit(
            "core._worker",
            "if isinstance(task, Future) and handoff_slot.setdefault(1, self) is self:",
            "if isinstance(task, Future) and 1 not in handoff_slot and not handoff_slot.update({1: self}):",
        ),
    ),
    Bug(
        "first-exception-is-flagged-before-listed",
        "edge-case/raise-before-standard-wait-parks",
        "edge_case_has_documented_result",
        Edit(
            "task._stdlib_adapter",
            "self.finished.append(ref(future))\n            self.has_failure = True",
            "self.has_failure = True",
        ),
    ),
    Bug(
        "loop-unregisters-after-posting-its-retry",
        "asyncio/admission-order",
        "coroutine_resumes",
        Edit(
            "features._asyncio",
            "self.core.queue.not_full_waiters.pop(waiter, None)\n            waiter.schedule_retry()",
            "waiter.schedule_retry()\n            self.core.queue.not_full_waiters.pop(waiter, None)",
        ),
    ),
    Bug(
        "group-reports-its-own-interrupt",
        "groups/cancel-sleeping",
        "group_raises_every_failure",
        Edit(
            "features._task_group",
            "self._is_cancelled = True\n        self._task_set.cancel_pending",
            "self._task_set.cancel_pending",
        ),
        Edit(
            "features._task_group",
            "task._interrupt()",
            "task._interrupt()\n        self._is_cancelled = True",
        ),
    ),
    Bug(
        "result-does-not-claim-against-timeout",
        "options/run-timeout-tie",
        "no_unexpected_error",
        Edit(
            "features._task_supervisor",
            "if winner.setdefault(0, None) is None:\n                return result",
            "if winner.get(0) is None:\n                return result",
        ),
    ),
    Bug(
        "imap-reads-halted-after-idle",
        "imap/reader-and-error",
        "imap_yields_every_result",
        Edit("features._imap_consumer", "(is_idle and is_halted)", "(is_idle and state.is_halted)"),
    ),
]
