"""Bugs in the scheduled pool and in the executor's attributes."""

from checker.seeding import Bug, Edit

_PROPERTY = "edge_case_has_documented_result"

BUGS = [
    Bug(
        "continue-after-failure-is-ignored",
        "handshake/continue-periodic-task-after-failure",
        _PROPERTY,
        Edit(
            "scheduled._executor",
            "pool._continues_after_failure, pool._catches_up",
            "False, pool._catches_up",
        ),
    ),
    Bug(
        "periodic-task-is-lost-when-enqueuing-raises",
        "handshake/fail-worker-as-periodic-execution-stops+pool",
        _PROPERTY,
        Edit(
            "scheduled._futures", "complete_tasks([(self, TaskClaim(FAILED, None, enqueue_error))])", "pass"
        ),
    ),
    Bug(
        "due-timer-does-not-run-on-caller",
        "handshake/run-queued-timer-on-caller",
        _PROPERTY,
        Edit("scheduled._futures", "and super().run()", "and super().running()"),
    ),
    Bug(
        "starting-thread-is-listed",
        "handshake/list-threads-during-start",
        _PROPERTY,
        Edit("core._worker", "self.start_result.get(0, False)", "self.start_result.get(0, True)"),
    ),
]
