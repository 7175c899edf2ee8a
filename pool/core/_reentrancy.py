"""Detecting that a signal handler, finalizer or callback has called a pool from inside that pool.

Only a call that is about to wait inspects the stack, so other calls have no overhead.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from types import FrameType
from typing import Any, TypeVar

from ._pool_core import PoolCore
from ._worker import Worker

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_PACKAGE = __name__.rsplit(".", 2)[0]
_MODULE_PREFIX = f"{_PACKAGE}."
_PACKAGES_ABOVE = (f"{_PACKAGE}.model", f"{_PACKAGE}.specs")

# Before Python 3.13, reading a frame's locals keeps them alive, and the worker loop's frame is long-lived.
_ignored_functions: list[Any] = [Worker._run_tasks]
_policy_callers: list[Any] = []


def allows_reentry(function: FunctionT) -> FunctionT:
    """Mark a function that calls back into the pool by design, through an iterable or an override."""
    _ignored_functions.append(function)
    return function


def calls_rejection_policy(function: FunctionT) -> FunctionT:
    """Mark a function whose callee, the user's policy, is part of the call that submitted the task."""
    _policy_callers.append(function)
    return function


def _is_code_of(frame: FrameType, functions: list[Any]) -> bool:
    # `__code__` is read at each call, because the checker replaces code objects.
    return any(frame.f_code is function.__code__ for function in functions)


@lru_cache(maxsize=1024)
def _is_library_module(name: str | None) -> bool:
    return str(name).startswith(_MODULE_PREFIX) and not str(name).startswith(_PACKAGES_ABOVE)


def is_reentered(core: PoolCore, task: object = None) -> bool:
    """Whether a call into the pool is suspended below the current one, which is admitting `task`."""
    frame: FrameType | None = sys._getframe(1)
    suspended_frames: list[FrameType] = []
    in_current_call = True
    while frame is not None:
        if not _is_library_module(frame.f_globals.get("__name__")):
            in_current_call = False
        elif not in_current_call:
            if _is_code_of(frame, _policy_callers) and any(
                value is task for value in frame.f_locals.values()
            ):
                in_current_call = True
            elif not _is_code_of(frame, _ignored_functions) and frame.f_code.co_argcount:
                suspended_frames.append(frame)
        frame = frame.f_back
    if not suspended_frames:
        return False
    receivers = [frame.f_locals.get(frame.f_code.co_varnames[0]) for frame in suspended_frames]
    pool = core.pool()
    return any(receiver is core or (receiver is pool and pool is not None) for receiver in receivers)
