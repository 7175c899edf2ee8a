"""Bugs in granting a permit."""

from checker.seeding import Bug, Edit

PERMITS = "features._permit_queue"

BUGS = [
    Bug(
        "cancelled-ticket-keeps-its-permit",
        "options/grant-after-cancel",
        "task_api_loses_no_task",
        Edit(PERMITS, "if ticket.task is None:\n                self._holders.pop(ticket, None)", "pass"),
    ),
    Bug(
        "started-ticket-keeps-its-token",
        "options/grant-after-start",
        "task_api_loses_no_task",
        Edit(
            PERMITS,
            "if ticket.task is None or ticket.has_started:\n                self._undo_late_grant(ticket)",
            "if False: pass",
        ),
    ),
    Bug(
        "enqueued-holder-wakes-no-waiter",
        "waits/holder-enters-queue-late",
        "no_starvation_deadlock",
        Edit("features._task_supervisor", "core.nested_waits.wake_if_starved()", "pass"),
    ),
]
