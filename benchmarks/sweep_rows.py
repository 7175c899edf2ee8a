"""Every public method and option at three sizes, on the main thread and off it.

A case that the standard library has no counterpart for is checked only for how its cost grows.
"""

from __future__ import annotations

import asyncio
import concurrent.futures as cf
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import queue_rows
import task_api_rows
import verified_pool as vp
import workloads
from measurement import OURS, STANDARD, Row, Sampler, repeat_sample, time_per_operation
from pool_rows import time_pool_lifetime
from pool_samplers import (
    WORKER_COUNT,
    BacklogOperation,
    compare_backlog,
    compare_pool_classes,
    compare_workload,
    get_results,
    identity,
    sample_backlog,
    sample_workload,
    submit_burst,
)

SIZES = (30, 300, 3000)
Cases = Iterator[tuple[str, dict[str, Sampler]]]


class _NewestFirstQueue(vp.LinkedBlockingDeque[Any]):
    def poll(self, timeout: Any = 0) -> Any:
        return self.poll_last(timeout)


def _raise_error(index: int) -> None:
    raise ValueError(index)


def _read_exceptions(pool: Any, task_count: int) -> list[Any]:
    return [
        future.exception().args[0] for future in [pool.submit(_raise_error, i) for i in range(task_count)]
    ]


def _map_with_window(pool: Any, task_count: int, window_size: int = 16) -> list[Any]:
    results: list[int] = []
    window: deque[Any] = deque()
    for index in range(task_count):
        if len(window) == window_size:
            results.append(window.popleft().result())
        window.append(pool.submit(identity, index))
    return results + get_results(window)


def _invoke_any(pool: Any, task_count: int) -> list[Any]:
    return list(range(pool.invoke_any([partial(identity, task_count)] * task_count)))


def _invoke_any_by_hand(pool: Any, task_count: int) -> list[Any]:
    futures = [pool.submit(identity, task_count) for _ in range(task_count)]
    result = next(cf.as_completed(futures)).result()
    for future in futures:
        future.cancel()
    return list(range(result))


def _submit_and_wait_until_idle(pool: Any, task_count: int) -> list[Any]:
    futures = [pool.submit(identity, index) for index in range(task_count)]
    return get_results(futures) if pool.wait_until_idle() else []


def _wait_inside_task(pool: Any, task_count: int) -> list[Any]:
    return pool.submit(submit_burst, pool, task_count).result()  # type: ignore[no-any-return]


def _create_submission_cases() -> Cases:
    unordered = partial(compare_workload, is_ordered=False)
    yield "`submit`", compare_workload(submit_burst)
    yield (
        "`submit` with keywords",
        compare_workload(lambda pool, n: get_results([pool.submit(identity, value=i) for i in range(n)])),
    )
    yield "`submit` from a task", compare_workload(_wait_inside_task)
    yield (
        "`result(timeout)`",
        compare_workload(
            lambda pool, n: [f.result(60) for f in [pool.submit(identity, i) for i in range(n)]]
        ),
    )
    yield "`exception`", compare_workload(_read_exceptions)
    yield (
        "`execute`",
        unordered(workloads.execute_tasks, partial(workloads.execute_tasks, method_name="submit")),
    )
    yield "`map`", compare_workload(workloads.map_tasks)
    yield "`map(timeout)`", compare_workload(partial(workloads.map_tasks, timeout=60))
    yield "`map(buffersize)`", compare_workload(partial(workloads.map_tasks, buffersize=16), _map_with_window)
    yield "`imap`", compare_workload(workloads.imap_tasks, workloads.map_tasks)
    yield (
        "`imap(ordered=False)`",
        unordered(partial(workloads.imap_tasks, ordered=False), workloads.iterate_as_completed),
    )
    for option, value in (("buffersize", 16), ("blocking_input", True), ("return_exceptions", True)):
        yield (
            f"`imap({option})`",
            compare_workload(partial(workloads.imap_tasks, **{option: value}), _map_with_window),
        )
    yield (
        "`invoke_all`",
        unordered(
            lambda pool, n: get_results(pool.invoke_all([partial(identity, i) for i in range(n)])),
            workloads.wait_for_all,
        ),
    )
    yield "`invoke_any`", compare_workload(_invoke_any, _invoke_any_by_hand)
    yield "`wait`", unordered(workloads.wait_for_all)
    yield (
        "`wait(FIRST_EXCEPTION)`",
        unordered(partial(workloads.wait_for_all, return_when=cf.FIRST_EXCEPTION)),
    )
    yield "`as_completed`", unordered(workloads.iterate_as_completed)
    yield "`add_done_callback`", unordered(workloads.add_done_callbacks)
    yield "`wait_until_idle`", unordered(_submit_and_wait_until_idle, workloads.wait_for_all)
    yield "`submit_async`", compare_workload(workloads.await_submit_async, workloads.await_run_in_executor)
    yield "`run_in_executor`", compare_workload(workloads.await_run_in_executor)
    yield (
        "Pool lifetime",
        {
            name: _divide_by_size(sampler)
            for name, sampler in compare_pool_classes(time_pool_lifetime).items()
        },
    )


def _divide_by_size(sampler: Sampler) -> Sampler:
    return lambda size: (cost / size for cost in sampler(size))


def _create_option_cases() -> Cases:
    def compare_factory(factory: Callable[[], Any]) -> dict[str, Sampler]:
        return compare_workload(submit_burst, factory=factory)

    for name, options in {
        "initializer": {"initializer": int},
        "thread_factory": {"thread_factory": lambda target: threading.Thread(target=target)},
        "core_workers": {"core_workers": 1},
        "allow_core_timeout": {"allow_core_timeout": True},
        "daemon": {"daemon": True},
        "worker_context": {"worker_context": nullcontext},
    }.items():
        yield f"`{name}`", compare_factory(partial(vp.ThreadPoolExecutor, WORKER_COUNT, **options))  # type: ignore[arg-type]
    with_context = partial(vp.ThreadPoolExecutor, WORKER_COUNT, propagate_context=True)
    yield (
        "`propagate_context`",
        compare_workload(submit_burst, workloads.submit_with_copied_context, factory=with_context),
    )
    yield "Task hooks", compare_factory(partial(workloads.HookedPool, WORKER_COUNT))
    yield "`start_timing`", compare_factory(workloads.create_timed_pool)
    yield (
        "`single_thread_executor`",
        compare_workload(
            submit_burst,
            factory=vp.single_thread_executor,
            standard_factory=partial(cf.ThreadPoolExecutor, 1),
        ),
    )
    yield (
        "`cached_thread_pool`",
        compare_workload(
            submit_burst,
            factory=vp.cached_thread_pool,
            standard_factory=partial(cf.ThreadPoolExecutor, 10_000),
        ),
    )
    yield "`BlockPolicy`", workloads.compare_block_policy(16)
    create_pool = workloads.create_queue_pool
    yield (
        "`CallerRunsPolicy`",
        compare_factory(
            partial(create_pool, partial(vp.ArrayBlockingQueue, 16), rejection_policy=vp.CallerRunsPolicy())
        ),
    )
    yield "Queue subclass", compare_factory(partial(create_pool, _NewestFirstQueue))
    yield (
        "`submit_prioritized`",
        compare_workload(
            workloads.submit_with_priorities,
            submit_burst,
            factory=partial(create_pool, vp.PriorityBlockingQueue),
        ),
    )
    for name, factory in (
        ("submit_delayed", partial(create_pool, vp.DelayQueue)),
        ("schedule", partial(vp.ScheduledThreadPoolExecutor, WORKER_COUNT)),
    ):
        yield (
            f"`{name}`",
            compare_workload(
                partial(_submit_with_delay, name), partial(_submit_with_delay, None), factory=factory
            ),
        )
    yield from task_api_rows.COMPARISONS.items()
    yield "`queue_timeout`", {OURS: sample_workload(task_api_rows.submit_with_options(queue_timeout=60))}
    for name, limits in (
        ("max_concurrency", {"max_concurrency": 2}),
        ("rate", {"rate": 10**9, "burst": 100}),
    ):
        yield f"`Limiter({name})`", {OURS: sample_workload(partial(_submit_with_limiter, limits))}


def _submit_with_delay(method_name: str | None, pool: Any, task_count: int) -> list[Any]:
    if method_name is None:  # on the standard pool, each task checks its own due time
        return get_results([pool.submit(_run_when_due, time.monotonic(), i) for i in range(task_count)])
    return get_results([getattr(pool, method_name)(0, identity, i) for i in range(task_count)])


def _run_when_due(due_time: float, index: int) -> int:
    if (delay := due_time - time.monotonic()) > 0:
        time.sleep(delay)
    return identity(index)


def _submit_with_limiter(limits: dict[str, Any], pool: Any, task_count: int) -> list[Any]:
    return submit_burst(pool.with_options(limiter=vp.Limiter(**limits)), task_count)


def _call_repeatedly(call: Callable[[Any, Any], object]) -> BacklogOperation:
    """Make one call for each queued future. Each must return a true value."""
    return lambda pool, futures: all(call(pool, future) for future in futures)


def _set_attribute(name: str, value: object) -> Callable[[Any, Any], bool]:
    def assign(pool: Any, _: Any) -> bool:
        setattr(pool, name, value)
        return bool(getattr(pool, name) == value)

    return assign


def _set_capacity(pool: Any, _: Any) -> bool:
    pool.queue.capacity = 10**6
    return bool(pool.queue.remaining_capacity())


def _time_out_result(pool: Any, future: Any) -> bool:
    with suppress(cf.TimeoutError):
        return bool(future.result(0))
    return True


def _complete_externally(pool: Any, future: Any) -> bool:
    is_running = future.set_running_or_notify_cancel()
    future.set_result(is_running)
    return bool(future.result())


def _cancel_while_observed(pool: Any, futures: list[Any]) -> bool:
    futures[0].set_result(None)
    observer = cf.as_completed(futures)
    return next(observer) is futures[0] and workloads.cancel_each(pool, futures[1:])


def _submit_to_full_pool(pool: Any, _: Any) -> bool:
    try:
        future = pool.submit(identity, 0)
    except vp.RejectedExecutionError:
        return True
    return bool(future.done() or isinstance(pool.rejection_policy, vp.DiscardOldestPolicy))


def _reject_each(policy: Any, pool: Any, futures: list[Any]) -> object:
    pool.queue.capacity, pool.rejection_policy = len(futures), policy
    return _call_repeatedly(_submit_to_full_pool)(pool, futures)


def _create_backlog_cases() -> Cases:
    yield "`cancel`", compare_backlog(workloads.cancel_each)
    yield "`cancel` during `as_completed`", compare_backlog(_cancel_while_observed)
    yield (
        "`remove`",
        compare_backlog(_call_repeatedly(lambda pool, future: pool.remove(future)), workloads.cancel_each),
    )
    yield "`shutdown(cancel_futures=True)`", compare_backlog(workloads.cancel_by_shutdown)
    yield (
        "`shutdown_now`",
        compare_backlog(lambda pool, futures: pool.shutdown_now() == futures, workloads.cancel_by_shutdown),
    )
    yield "`stop`", {OURS: sample_backlog(lambda pool, futures: pool.stop(0, 0) and futures[-1].cancelled())}
    yield (
        "`stop_async`",
        {
            OURS: sample_backlog(
                lambda pool, futures: asyncio.run(pool.stop_async(0, 0)) and futures[-1].cancelled()
            )
        },
    )
    yield "`wait(timeout=0)`", compare_backlog(workloads.poll_with_wait)
    yield "`result(0)`", compare_backlog(_call_repeatedly(_time_out_result))
    yield "`set_result`", compare_backlog(_call_repeatedly(_complete_externally))
    yield (
        "`done`, `running`, `cancelled`",
        compare_backlog(
            _call_repeatedly(lambda _, future: not (future.done() or future.running() or future.cancelled()))
        ),
    )
    calls: dict[str, Callable[[Any, Any], object]] = {
        "`Future.run`": lambda pool, future: future.run(),
        "`interrupt`": lambda pool, future: future.interrupt(),
        "`discard_oldest`": lambda pool, future: pool.discard_oldest() and future.exception(0),
        "`stats`": lambda pool, _: pool.stats().queued,
        "`running_tasks`": lambda pool, _: pool.running_tasks(),
        "`is_shutdown`, `is_terminating`, `is_terminated`": lambda pool, _: (
            not (pool.is_shutdown() or pool.is_terminating() or pool.is_terminated())
        ),
        "`await_termination`": lambda pool, _: not pool.await_termination(0),
        "`prestart_core_worker`": lambda pool, _: not pool.prestart_core_worker(),
        "`resize`": lambda pool, _: pool.resize(max_workers=1) or pool.max_workers,
        "`keep_alive`": _set_attribute("keep_alive", 30),
        "`queue.capacity`": _set_capacity,
    }
    for name, call in calls.items():
        yield name, {OURS: sample_backlog(_call_repeatedly(call))}
    for policy in (vp.AbortPolicy(), vp.DiscardPolicy(), vp.DiscardOldestPolicy()):
        yield f"`{type(policy).__name__}`", {OURS: sample_backlog(partial(_reject_each, policy))}
    for name, queue_class in (
        ("priority queue", vp.PriorityBlockingQueue),
        ("queue subclass", _NewestFirstQueue),
    ):
        factory = partial(_create_single_worker_pool, queue_class)
        yield (
            f"`cancel` on a {name}",
            compare_backlog(workloads.cancel_each) | {OURS: sample_backlog(workloads.cancel_each, factory)},
        )
    for name, arguments in (
        ("schedule", (3600,)),
        ("schedule_at_fixed_rate", (3600, 1)),
        ("schedule_with_fixed_delay", (3600, 1)),
    ):
        enqueue = partial(_schedule_task, name, arguments)
        yield (
            f"`cancel` after `{name}`",
            {
                OURS: sample_backlog(
                    workloads.cancel_each, partial(vp.ScheduledThreadPoolExecutor, 1), enqueue
                )
            },
        )


def _create_single_worker_pool(queue_class: Any) -> vp.ThreadPoolExecutor:
    return vp.ThreadPoolExecutor(1, queue=queue_class())


def _schedule_task(method_name: str, timing: tuple[int, ...], pool: Any, index: int) -> Any:
    return getattr(pool, method_name)(*timing, identity, index)


def _sample_queue(
    queue_class: Any, take_all: Callable[[Any, int], list[int]], put_method_name: str = "put"
) -> Sampler:
    """Time filling a queue and then emptying it, on one thread."""

    def take_sample(item_count: int) -> float:
        items, channel = queue_rows.create_shuffled_items(item_count), queue_class()

        def fill_and_empty() -> list[int]:
            deque(map(getattr(channel, put_method_name), items), 0)
            return take_all(channel, item_count)

        return time_per_operation(item_count, fill_and_empty, sorted(items), is_ordered=False)

    return repeat_sample(take_sample)


def _take_each(take: Callable[[Any], int]) -> Callable[[Any, int], list[int]]:
    return lambda channel, item_count: [take(channel) for _ in range(item_count)]


def _list_and_clear(channel: Any, _: int) -> list[int]:
    items = list(channel)
    channel.clear()
    return items


def _remove_head(channel: Any) -> Any:
    head = channel.peek()
    return head if channel.remove(head) else None


def _create_queue_cases() -> Cases:
    get_each = _take_each(lambda channel: channel.get_nowait())
    for queue_class, standard_class in (
        (vp.LinkedBlockingQueue, queue.Queue),
        (vp.PriorityBlockingQueue, queue.PriorityQueue),
    ):
        standard = _sample_queue(standard_class, get_each, "put_nowait")
        for name, take_all in (
            ("`offer`, `poll`", _take_each(lambda channel: channel.poll())),
            ("`drain`", lambda channel, _: channel.drain()),
            ("iteration, `clear`", _list_and_clear),
        ):
            yield (
                f"`{queue_class.__name__}`: {name}",
                {OURS: _sample_queue(queue_class, take_all, "offer"), STANDARD: standard},
            )
        yield (
            f"`{queue_class.__name__}`: `poll(timeout)`, `len`",
            {
                OURS: _sample_queue(
                    queue_class, _take_each(lambda channel: len(channel) and channel.poll(1.0))
                ),
                STANDARD: _sample_queue(
                    standard_class, _take_each(lambda channel: channel.qsize() and channel.get(timeout=1.0))
                ),
            },
        )
        yield (
            f"`{queue_class.__name__}`: `peek`, `remove`",
            {OURS: _sample_queue(queue_class, _take_each(_remove_head))},
        )
    yield (
        "`put_first`, `take_last`",
        {
            OURS: _sample_queue(
                vp.LinkedBlockingDeque, _take_each(lambda channel: channel.take_last()), "put_first"
            ),
            STANDARD: _sample_queue(queue.LifoQueue, _take_each(lambda channel: channel.get())),
        },
    )


def create_rows() -> Iterator[Row]:
    for create_cases in (
        _create_submission_cases,
        _create_option_cases,
        _create_backlog_cases,
        _create_queue_cases,
    ):
        for name, samplers in create_cases():
            for on_main_thread in (True, False):
                series = f"Sweep: {name}{'' if on_main_thread else ', off the main thread'}"
                for size in SIZES:
                    yield Row(
                        f"{series}, size {size:,}",
                        size,
                        samplers,
                        growth_series=series,
                        seconds=0.05 if size == SIZES[0] else 0.02,  # small samples vary most
                        on_main_thread=on_main_thread,
                    )
