"""A signal handler inside an insert into the sorted list."""

from checker.seeding import Bug, Edit

BUGS = [
    Bug(
        "sorted-insert-swallows-index-error-of-handler",
        "handshake/poll-and-raise-in-handler-during-sorted-insert",
        "edge_case_has_documented_result",
        Edit(
            "queues._sorted_list",
            "if raised_by_handler(error) or version == self.version:",
            "if version == self.version:",
        ),
    ),
]
