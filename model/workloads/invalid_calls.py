"""Calls with an invalid argument, and the exception that each must raise without changing the pool."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan
from typing import Any, cast

import verified_pool as vp

_Call = Callable[[Any], object]

_SECONDS_RULE = "must be a number of seconds or a timedelta"
_OFFER_RULE = "only a task that this pool has rejected can be offered to it"


def _construct(cls: Callable[..., object], *args: object, **kwargs: object) -> _Call:
    return lambda _: cls(*args, **kwargs)


def _assign(name: str, value: object) -> _Call:
    return lambda pool: setattr(pool, name, value)


def _create_filled_queue() -> Any:
    queue = vp.LinkedBlockingQueue[int]()
    queue.put(1)
    return queue


def _offer_with_delay(delay: Any) -> _Call:
    return lambda _: vp.DelayQueue[int](key=lambda _: delay).offer(1)


_Pool, _ScheduledPool = vp.ThreadPoolExecutor, vp.ScheduledThreadPoolExecutor

INVALID_CALLS: list[tuple[type[Exception], str, _Call]] = [
    # Constructing a pool
    (TypeError, "max_workers must be an integer, not True", _construct(_Pool, True)),
    (TypeError, "max_workers must be an integer, not nan", _construct(_Pool, nan)),
    (ValueError, "max_workers must be greater than 0, not 0.0", _construct(_Pool, 0.0)),
    (ValueError, "max_workers must be greater than 0, not -0.5", _construct(_Pool, -0.5)),
    (ValueError, "max_workers must be greater than 0, not -inf", _construct(_Pool, -inf)),
    (TypeError, "or Growth.THREADS_FIRST, not 'threads'", _construct(_Pool, growth="threads")),
    (ValueError, "keep_alive must be above 0", _construct(_Pool, keep_alive=0, allow_core_timeout=True)),
    (TypeError, "instance, not the class AbortPolicy", _construct(_Pool, rejection_policy=vp.AbortPolicy)),
    (TypeError, "with offer, poll, remove and __len__, not []", lambda _: _Pool(queue=cast("Any", []))),
    (ValueError, "queue must not be shared, but <", lambda pool: _Pool(queue=pool.queue)),
    (ValueError, "empty when a pool is created, not <Linked", lambda _: _Pool(queue=_create_filled_queue())),
    (TypeError, "its own max_workers, so it cannot be 2", _construct(_ScheduledPool, 1, max_workers=2)),
    (ValueError, "timeout must be at least 0 seconds, not -1", _construct(vp.BlockPolicy, -1)),
    # Settings
    (TypeError, "core_workers must be an integer, not '2'", lambda pool: pool.resize(core_workers="2")),
    (TypeError, "core_workers must be an integer, not True", lambda pool: pool.resize(core_workers=True)),
    (ValueError, "core_workers must be at least 0, not -1", lambda pool: pool.resize(core_workers=-1)),
    (ValueError, "max_workers must be at most 2**29 - 1", lambda pool: pool.resize(max_workers=2**29)),
    (ValueError, "at most max_workers (2)", lambda pool: pool.resize(core_workers=3, max_workers=2)),
    (RuntimeError, "cannot be tuned", lambda _: vp.single_thread_executor().resize(max_workers=2)),
    (ValueError, "keep_alive must be at least 0 seconds, not -1", _assign("keep_alive", -1)),
    (TypeError, f"keep_alive {_SECONDS_RULE}, not True", _assign("keep_alive", True)),
    (TypeError, "allow_core_timeout must be True or False, not 'yes'", _assign("allow_core_timeout", "yes")),
    (TypeError, "rejection_policy must be an instance", _assign("rejection_policy", vp.AbortPolicy)),
    (TypeError, "thread_factory must be a callable, not 3", _assign("thread_factory", 3)),
    (AttributeError, "_work_queue cannot be replaced by []", _assign("_work_queue", [])),
    # Submitting
    (TypeError, "a task must be a callable, not 3", lambda pool: pool.submit(3)),
    (TypeError, "a task must be a callable, not 4", lambda pool: pool.execute(4)),
    (TypeError, "a task must be a callable, not 5", lambda pool: pool.submit_async(5)),
    (TypeError, "a task must be a callable, not 6", lambda pool: pool.with_options().submit_async(6)),
    (TypeError, "PriorityBlockingQueue(), not <Timer", lambda pool: pool.submit_prioritized(1, int)),
    (TypeError, "PriorityBlockingQueue(), not <Linked", lambda _: _Pool().submit_prioritized(1, int)),
    (TypeError, "priority must be a number, not 'high'", lambda pool: pool.submit_prioritized("high", int)),
    (ValueError, "priority must be a number, not nan", lambda pool: pool.submit_prioritized(nan, int)),
    (TypeError, "a delay needs a pool with queue=DelayQueue()", lambda _: _Pool().submit_delayed(1, int)),
    (ValueError, f"delay {_SECONDS_RULE}, not nan", lambda pool: pool.schedule(nan, int)),
    (TypeError, f"delay {_SECONDS_RULE}, not 'soon'", lambda pool: pool.schedule("soon", int)),
    (ValueError, "period must be greater than 0", lambda pool: pool.schedule_at_fixed_rate(0, 0, int)),
    # Bulk calls
    (TypeError, "fn must be a callable, not None", lambda pool: pool.map(None, [])),
    (TypeError, "must be an integer or None, not '1'", lambda pool: pool.map(int, [1], buffersize="1")),
    (TypeError, "must be an integer or None, not True", lambda pool: pool.map(int, [1], buffersize=True)),
    (ValueError, "buffersize must be None or > 0, not 0", lambda pool: pool.map(int, [1], buffersize=0)),
    (TypeError, "fn must be a callable, not 3", lambda pool: pool.imap(3, [1])),
    (TypeError, "imap needs at least one iterable", lambda pool: pool.imap(int)),
    (ValueError, "buffersize must be greater than 0, not 0", lambda pool: pool.imap(int, [1], buffersize=0)),
    (TypeError, "ordered must be True or False, not None", lambda pool: pool.imap(int, [1], ordered=None)),
    (TypeError, "blocking_input must be True or False", lambda pool: pool.imap(int, [1], blocking_input=1)),
    (TypeError, "return_exceptions must be True", lambda pool: pool.imap(int, [1], return_exceptions=1)),
    (ValueError, "at least one", lambda pool: pool.invoke_any([])),
    (TypeError, "must be a callable, not 7", lambda pool: pool.invoke_all([int, 7])),
    # Other calls on a pool
    (RuntimeError, "call start_timing() first", lambda pool: pool.timings()),
    (TypeError, "task must be a future from this pool, not 3", lambda pool: pool.remove(3)),
    (ValueError, f"{_OFFER_RULE}, not 3", lambda pool: pool.offer(3)),
    (ValueError, f"{_OFFER_RULE}, not <Future", lambda pool: pool.offer(vp.Future())),
    (RuntimeError, "worker_context", lambda _: vp.get_worker_resource()),
    # Options
    (ValueError, "a Limiter needs max_concurrency or rate", _construct(vp.Limiter)),
    (ValueError, "max_concurrency must be greater than 0, not 0", _construct(vp.Limiter, max_concurrency=0)),
    (ValueError, "rate must be a finite number", _construct(vp.Limiter, rate=0)),
    (ValueError, "burst=2 needs a rate", _construct(vp.Limiter, max_concurrency=1, burst=2)),
    (TypeError, "key must be hashable, not []", lambda pool: pool.with_options(key=[])),
    (TypeError, "limiter must be a Limiter or None, not 3", lambda pool: pool.with_options(limiter=3)),
    # A pool's queue
    (ValueError, "unbounded, so its capacity cannot be 1", lambda pool: setattr(pool.queue, "capacity", 1)),
    (RuntimeError, "belongs to a pool", lambda pool: pool.queue.offer(3)),
    (RuntimeError, "belongs to a pool", lambda pool: pool.queue.poll()),
    (RuntimeError, "belongs to a pool", lambda pool: pool.queue.remove(3)),
    (RuntimeError, "belongs to a pool", lambda pool: pool.queue.clear()),
    (RuntimeError, "belongs to a pool", lambda _: vp.cached_thread_pool().queue.poll()),
    # Standalone queues
    (ValueError, "capacity must be greater than 0, not 0", _construct(vp.ArrayBlockingQueue, 0)),
    (ValueError, "always 0 and cannot be set to 1", lambda _: setattr(vp.SynchronousQueue(), "capacity", 1)),
    (TypeError, "key must be a callable, not 1", _construct(vp.DelayQueue, key=1)),
    (TypeError, "a queue item must not be None", lambda _: vp.LinkedBlockingQueue().offer(None)),
    (TypeError, "a queue item must not be None", lambda _: vp.SynchronousQueue[None]().offer(None)),
    (ValueError, f"timeout {_SECONDS_RULE}, not nan", lambda _: _create_filled_queue().offer(1, nan)),
    (ValueError, f"timeout {_SECONDS_RULE}, not nan", lambda _: _create_filled_queue().poll(nan)),
    (ValueError, "a priority must be a number, not nan", lambda _: vp.PriorityBlockingQueue().offer(nan)),
    (TypeError, f"delay {_SECONDS_RULE}, not 'later'", _offer_with_delay("later")),
    (ValueError, f"delay {_SECONDS_RULE}, not nan", _offer_with_delay(nan)),
]
"""The exception's type, text that its message contains, and the call, which takes a scheduled pool."""


def describe_pool(pool: vp.ThreadPoolExecutor) -> object:
    """Return the state and the settings that an invalid call must leave unchanged."""
    settings = pool.keep_alive, pool.allow_core_timeout, pool.rejection_policy, pool.thread_factory
    # A failed call may wake a worker, which is active until it parks again.
    return repr(pool), repr(pool.queue), settings, pool.stats()._replace(active=0)
