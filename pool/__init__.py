"""The JDK's thread pool for Python: a faster drop-in for the standard one, checked as it ships."""

from concurrent.futures.thread import BrokenThreadPool

from . import _fork
from .base._errors import (
    DeadlockError,
    Interrupted,
    Reason,
    RejectedExecutionError,
    TaskInterruptedError,
    TaskTimeoutError,
)
from .base._parking import interrupted, sleep
from .core._ctl import Growth, RunState
from .core._stats import Stats
from .executor import _exit_hook
from .executor._factories import cached_thread_pool, fixed_thread_pool, single_thread_executor
from .executor._policies import AbortPolicy, BlockPolicy, CallerRunsPolicy, DiscardOldestPolicy, DiscardPolicy
from .executor._thread_pool_executor import RejectionPolicy, ThreadPoolExecutor
from .executor._view import ExecutorView
from .exporters._opentelemetry import instrument_opentelemetry
from .exporters._prometheus import PrometheusCollector
from .features._current_task import (
    call_on_interrupt,
    defer_interrupt,
    get_remaining_timeout,
    get_worker_resource,
)
from .features._graceful_shutdown import StopReport
from .features._latency_histogram import Durations, Timings
from .features._limiter import Limiter
from .features._sizing import SizeAdvice, cpu_bound_size, io_bound_size, pool_size_for, usable_cores
from .features._task_dump import RunningTask
from .features._task_group import TaskGroup
from .queues._blocking import (
    ArrayBlockingQueue,
    BlockingQueue,
    DelayQueue,
    LinkedBlockingDeque,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
)
from .queues._protocol import TaskQueue
from .queues._synchronous import SynchronousQueue
from .scheduled._executor import (
    ScheduledThreadPoolExecutor,
    scheduled_thread_pool,
    single_thread_scheduled_executor,
)
from .scheduled._futures import PeriodicFuture, ScheduledFuture
from .task._future import Future

__version__ = "0.3.0"

__all__ = [
    "AbortPolicy",
    "ArrayBlockingQueue",
    "BlockPolicy",
    "BlockingQueue",
    "BrokenThreadPool",
    "CallerRunsPolicy",
    "DeadlockError",
    "DelayQueue",
    "DiscardOldestPolicy",
    "DiscardPolicy",
    "Durations",
    "ExecutorView",
    "Future",
    "Growth",
    "Interrupted",
    "Limiter",
    "LinkedBlockingDeque",
    "LinkedBlockingQueue",
    "PeriodicFuture",
    "PriorityBlockingQueue",
    "PrometheusCollector",
    "Reason",
    "RejectedExecutionError",
    "RejectionPolicy",
    "RunState",
    "RunningTask",
    "ScheduledFuture",
    "ScheduledThreadPoolExecutor",
    "SizeAdvice",
    "Stats",
    "StopReport",
    "SynchronousQueue",
    "TaskGroup",
    "TaskInterruptedError",
    "TaskQueue",
    "TaskTimeoutError",
    "ThreadPoolExecutor",
    "Timings",
    "cached_thread_pool",
    "call_on_interrupt",
    "cpu_bound_size",
    "defer_interrupt",
    "fixed_thread_pool",
    "get_remaining_timeout",
    "get_worker_resource",
    "instrument_opentelemetry",
    "interrupted",
    "io_bound_size",
    "pool_size_for",
    "scheduled_thread_pool",
    "single_thread_executor",
    "single_thread_scheduled_executor",
    "sleep",
    "usable_cores",
]

_exit_hook.install_exit_hook()
_fork.install_fork_handler()
