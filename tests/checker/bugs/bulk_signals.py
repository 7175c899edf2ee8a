"""Bugs that swallow a signal handler's exception in `invoke_all` or `imap`."""

from checker.seeding import Bug, Edit


def _create_bug(name, program, edit):
    return Bug(name, f"handshake/raise-in-handler-during-{program}", "edge_case_has_documented_result", edit)


BUGS = [
    _create_bug(
        "invoke-all-swallows-a-handlers-timeout",
        "invoke-all",
        Edit("features._bulk_submit", "if has_signal_handler_frame(error):", "if False:"),
    ),
    _create_bug(
        "view-stream-swallows-a-handlers-index-error",
        "stream-of-view",
        Edit("features._imap_item_scheduler", "if raised_by_handler(error):", "if False:"),
    ),
    _create_bug(
        "inline-item-reports-a-handlers-exception-again",
        "inline-item",
        Edit("features._imap_consumer", "self.state.discard_error(error)", "pass"),
    ),
]
