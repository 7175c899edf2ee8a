"""The JDK's preconfigured pools. Keyword arguments go to `ThreadPoolExecutor`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypedDict

from ..base._validation import Seconds
from ..core._atomic_state import ControlState
from ..core._ctl import MAX_WORKERS, Growth
from ..core._settings import ThreadFactory
from ..queues._protocol import TaskQueue
from ..queues._synchronous import SynchronousQueue
from ._thread_pool_executor import RejectionPolicy, ThreadPoolExecutor

if TYPE_CHECKING:
    from typing_extensions import Unpack as Unpack
else:
    import typing

    # Python 3.10 lacks `Unpack`. Only type checkers interpret it, so any generic will do there.
    Unpack = getattr(typing, "Unpack", dict)


class WorkerOptions(TypedDict, total=False):
    """The arguments of `ThreadPoolExecutor` that every factory accepts."""

    thread_name_prefix: str
    initializer: Callable[..., object] | None
    initargs: Iterable[Any]
    keep_alive: Seconds
    allow_core_timeout: bool
    rejection_policy: RejectionPolicy | None
    thread_factory: ThreadFactory | None
    worker_context: Callable[[], AbstractContextManager[Any]] | None
    propagate_context: bool
    daemon: bool


class CachedPoolOptions(WorkerOptions, total=False):
    growth: Growth | None


class FixedPoolOptions(CachedPoolOptions, total=False):
    core_workers: int | None
    queue: TaskQueue | None


def fixed_thread_pool(workers: int, **options: Unpack[FixedPoolOptions]) -> ThreadPoolExecutor:
    """Return a pool that starts a worker for each of its first `workers` tasks and keeps them all."""
    options.setdefault("keep_alive", 0)
    options.setdefault("growth", Growth.QUEUE_FIRST)
    return ThreadPoolExecutor(workers, **options)


def cached_thread_pool(**options: Unpack[CachedPoolOptions]) -> ThreadPoolExecutor:
    """Return a pool that never queues: it starts a worker if none is idle, and retires it after 60 s."""
    return ThreadPoolExecutor(MAX_WORKERS, core_workers=0, queue=SynchronousQueue(), **options)


def reject_config_update(pool: ThreadPoolExecutor, change: Callable[[ControlState], ControlState]) -> None:
    # The users of a single-thread executor rely on its tasks running one at a time.
    raise RuntimeError("a single-thread executor cannot be tuned; use fixed_thread_pool(1) instead")


class SingleThreadPoolExecutor(ThreadPoolExecutor):
    """Dask recognises a thread pool by the end of this name."""

    _update_config = reject_config_update


def single_thread_executor(**options: Unpack[FixedPoolOptions]) -> ThreadPoolExecutor:
    """Return a pool of one worker that runs tasks in order. Its sizes cannot be changed."""
    return SingleThreadPoolExecutor(1, **options)
