"""Bugs in the code that avoids wake-ups and caches state."""

from checker.seeding import Bug, Edit

BUGS = [
    Bug(
        "claim-keeps-the-pending-cache",
        "future/wait-while-queued",
        "waiters_wake",
        Edit("task._stdlib_adapter", "future._standard_waiters.is_unclaimed = False", "pass"),
    ),
    Bug(
        "no-worker-leads-the-timer-wait",
        "queue/delay-at-shutdown",
        "accepted_task_ends",
        Edit("core._worker", "if has_parked and leader is not handoff_slot and leader == {}:", "if True:"),
    ),
    Bug(
        "last-task-leaves-workers-idle",
        "end/exit-chain",
        "no_idle_worker_after_shutdown",
        Edit("core._worker", "if entries or control.node.fast_path_mode < GROWING:", "if entries:"),
    ),
]
