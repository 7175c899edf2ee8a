"""Bugs in deciding which waits count toward a pool's starvation."""

from checker.seeding import Bug, Edit

BUGS = [
    Bug(
        "wait-for-other-pool-starves-own-pool",
        "handshake/help-beside-refilled-group-of-other-pool",
        "edge_case_has_documented_result",
        Edit(
            "core._nested_waits",
            "if needs_all and not (has_own_task := self._has_own_task(tasks)):",
            "if False:",
        ),
    ),
    Bug(
        "wait-for-empty-group-never-helps",
        "handshake/help-refilled-group",
        "edge_case_has_documented_result",
        Edit("core._nested_waits", "self._has_own_task(tasks) is not False", "self._has_own_task(tasks)"),
    ),
]
