"""Bugs in which a second error replaces a future's published exception."""

from checker.seeding import Bug, Edit

OVERWRITE_EXCEPTION = Edit(
    "task._future",
    'stored_error: BaseException = self.__dict__.setdefault("_exception", error)',
    "stored_error = self._exception = error",
)

BUGS = [
    Bug(
        "worker-crash-replaces-the-stored-exception",
        "handshake/crash-as-task-fails+stored",
        "edge_case_has_documented_result",
        Edit(
            "task._future",
            "if self._try_claim(WORKER_CLAIM):\n"
            '                self.__dict__.setdefault("_exception", error)',
            "if self._try_claim(WORKER_CLAIM):\n                self._exception = error",
        ),
    ),
    Bug(
        "run-timeout-replaces-the-error-of-a-crash",
        "handshake/crash-as-run-timeout-expires",
        "edge_case_has_documented_result",
        OVERWRITE_EXCEPTION,
    ),
    Bug(
        "ctrl-c-replaces-the-timeout-error",
        "handshake/press-ctrl-c-in-expired-task-on-caller",
        "edge_case_has_documented_result",
        OVERWRITE_EXCEPTION,
    ),
]
