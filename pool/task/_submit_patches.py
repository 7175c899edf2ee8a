"""Applying patches of the standard `submit`, by which tracing agents wrap each task.

Sentry and OpenTelemetry rebind `concurrent.futures.ThreadPoolExecutor.submit`, and ddtrace replaces
its `__code__`. The patched method is called on a stub executor that only captures the work item.
"""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from concurrent.futures import thread as standard_module
from contextlib import nullcontext
from functools import partial
from types import FunctionType
from typing import Any

from ..base._platform import get_ident

StandardExecutor = standard_module.ThreadPoolExecutor

_patching_threads: set[int] = set()


def _is_original(submit: object) -> bool:
    return (
        type(submit) is FunctionType
        and submit.__globals__ is vars(standard_module)
        and not vars(submit)
        and "_work_queue" in submit.__code__.co_names
    )


# None if it was patched before this import. `create_task` compares both on each call.
ORIGINAL_SUBMIT = StandardExecutor.submit if _is_original(StandardExecutor.submit) else None
ORIGINAL_SUBMIT_CODE = getattr(ORIGINAL_SUBMIT, "__code__", None)


class _CapturingExecutor(StandardExecutor):
    """The state that the standard `submit` reads. It is its own work queue, and starts no thread."""

    _shutdown_lock: Any = nullcontext()
    _broken = _shutdown = False
    work_item: Any = None

    def __init__(self, thread_name_prefix: str) -> None:
        self._thread_name_prefix = thread_name_prefix

    @property
    def _work_queue(self) -> _CapturingExecutor:  # type: ignore[override]
        return self

    def put(self, work_item: object) -> None:
        self.work_item = work_item

    def _adjust_thread_count(self) -> None:
        pass

    def _resolve_work_item_task(self, *call: object) -> object:  # Python 3.14 and later
        return call


def apply_submit_patches(
    pool_name: str, fn: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[[], object], list[Callable[[Any], object]]] | None:
    """Return the call as the patches wrapped it and their done-callbacks, or None if there is no patch."""
    thread_id = get_ident()
    # The standard `submit` raises once the main thread has ended, and holds a non-reentrant lock.
    if _is_original(StandardExecutor.submit) or standard_module._shutdown or thread_id in _patching_threads:
        return None
    executor = _CapturingExecutor(pool_name)
    try:
        _patching_threads.add(thread_id)
        future: Any = executor.submit(fn, *args, **kwargs)
    finally:
        _patching_threads.discard(thread_id)
    item = executor.work_item
    if item is None:  # the patch has run or scheduled the call itself
        return (future.result, []) if isinstance(future, cf.Future) else None
    fn, args, kwargs = item.task if hasattr(item, "task") else (item.fn, item.args, item.kwargs)
    return partial(fn, *args, **kwargs), item.future._done_callbacks
