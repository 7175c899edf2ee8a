"""Lost wake-ups and swallowed exceptions in a view's options."""

from checker.seeding import Bug, Edit

PERMITS = "features._permit_queue"
PROPERTY = "edge_case_has_documented_result"

BUGS = [
    Bug(
        "taken-token-wakes-no-submitter",
        "handshake/block-submitter-behind-reserved-token",
        PROPERTY,
        Edit(
            PERMITS,
            "self._unstarted_holders.pop(ticket, None)\n            self.grant_permits()\n"
            "            wake_all(self._core.queue.not_full_waiters)",
            "self._unstarted_holders.pop(ticket, None)\n            self.grant_permits()",
        ),
    ),
    Bug(
        "held-task-swallows-error-of-handler",
        "handshake/raise-in-handler-as-submitter-enqueues-held-task",
        PROPERTY,
        Edit(
            PERMITS,
            "_fail_task(core, task, error)\n        if must_propagate(error):",
            "_fail_task(core, task, error)\n        if False:",
        ),
    ),
    Bug(
        "key-validation-replaces-error-of-handler",
        "handshake/raise-type-error-in-handler-as-key-is-validated",
        PROPERTY,
        Edit(
            "features._task_options",
            "except TypeError as error:\n            if must_propagate(error):",
            "except TypeError as error:\n            if False:",
        ),
    ),
]
