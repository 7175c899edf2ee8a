"""Logging an exception that was never retrieved from its future."""

from __future__ import annotations

import logging
import os
from functools import partial

from ..base._errors import must_propagate

LOGGER = logging.getLogger("verified_pool")


def get_callable_name(fn: object) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    try:
        return str(fn.__qualname__)  # type: ignore[attr-defined]
    except Exception as error:  # a `__getattr__` may raise more than `AttributeError`
        if must_propagate(error):
            raise
        return type(fn).__qualname__


class ErrorLog:
    """Referenced only by one failed future, so it is finalized with that future.

    A separate object, because a `__del__` on the future would slow every successful task.
    """

    __slots__ = ("error", "is_retrieved", "process_id", "task_name")

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.is_retrieved = False

    def record(self, error: BaseException, fn: object) -> None:
        if self.error is not error:
            self.task_name = get_callable_name(fn)
            self.process_id = os.getpid()
            self.error = error

    def __del__(self) -> None:
        if not hasattr(self, "error"):  # Ctrl-C aborted `__init__`
            return
        # A forked child inherits the future, but the parent logs it.
        if self.error is not None and not self.is_retrieved and self.process_id == os.getpid():
            LOGGER.error("exception of task %r was never retrieved", self.task_name, exc_info=self.error)
