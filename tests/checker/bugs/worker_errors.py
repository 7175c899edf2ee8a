"""Bugs in the worker loop's error handling."""

from checker.seeding import Bug, Edit

WORKER, DOCUMENTED_RESULT = "core._worker", "edge_case_has_documented_result"

BUGS = [
    Bug(
        "loop-error-loses-finished-task",
        "handshake/fail-worker-loop-between-tasks+idle",
        DOCUMENTED_RESULT,
        Edit(WORKER, "if task is not None:\n                    task._abort_on_worker(error)", "pass"),
    ),
    Bug(
        "loop-error-loses-dequeued-task",
        "handshake/fail-worker-loop-between-tasks+backlog",
        DOCUMENTED_RESULT,
        Edit(WORKER, "self.task = next_task", "pass"),
    ),
    Bug(
        "loop-error-loses-stolen-task",
        "handshake/fail-wakeup-with-stolen-task",
        DOCUMENTED_RESULT,
        Edit(WORKER, "self.task = command", "pass"),
    ),
]
