"""Edge cases of keys, limiters and timeouts, and of `imap` on a view."""

from __future__ import annotations

import threading
from typing import Any

import verified_pool as vp

from .. import engine
from ..harness.execution_context import InjectedError
from .edge_cases import CreatePool, capture_error, expect_result, raise_error


class _SubclassedQueue(vp.ArrayBlockingQueue[Any]):
    def offer(self, item: Any, timeout: Any = 0) -> bool:
        return super().offer(item, timeout)


@expect_result([0, 1, 2, 3])
def _use_key_with_custom_queue(create_pool: CreatePool) -> object:
    order: list[int] = []
    with create_pool(1, queue=_SubclassedQueue(1)) as pool:
        view = pool.with_options(key="key")
        view.submit(vp.sleep, 1)
        engine.wait_for_quiescence()
        for index in (1, 2, 3):
            view.submit(order.append, index)
        pool.submit(order.append, 0)  # fills the queue before the key is released
    return sorted(order) if order.index(1) < order.index(2) < order.index(3) else order


@expect_result((70, 7))
def _cancel_many_keyed_tasks(create_pool: CreatePool) -> object:
    is_released = threading.Event()
    with create_pool(1) as pool:
        view = pool.with_options(key="key")
        view.submit(is_released.wait)
        futures = [view.submit(int) for _ in range(70)]
        last = view.submit(int, 7)
        cancelled_count = sum(future.cancel() for future in futures)
        is_released.set()
        return cancelled_count, last.result()


@expect_result([vp.TaskTimeoutError] * 2)
def _raise_after_run_timeout(create_pool: CreatePool) -> object:
    def raise_late() -> None:
        engine.sleep(2)
        raise_error()

    with create_pool(1) as pool:
        view = pool.with_options(run_timeout=1)
        return [capture_error(view.submit(function).result) for function in (raise_late, raise_late)]


@expect_result([InjectedError, [1, 2], [1, 2]])
def _consume_imap_of_view(create_pool: CreatePool) -> object:
    results = []
    with create_pool(1) as pool:
        results.append(capture_error(list, pool.with_options(key="key").imap(raise_error, [1, 2])))
    for queue in (vp.LinkedBlockingQueue[Any](), vp.SynchronousQueue[Any]()):
        with create_pool(1, queue=queue) as pool:
            results.append(pool.submit(list, pool.with_options(run_timeout=50).imap(int, "12")).result())
    return results


@expect_result([None, vp.DeadlockError, RuntimeError])
def _misuse_task_api(create_pool: CreatePool) -> object:
    with create_pool(1) as pool:
        with vp.defer_interrupt(), pool.create_task_group() as group:
            timeout = vp.get_remaining_timeout()
        return [
            timeout,
            pool.submit(capture_error, pool.wait_until_idle).result(),
            capture_error(group.__enter__),
        ]


@expect_result("Limiter(max_concurrency=2, rate=None, burst=1)")
def _format_limiter(_: CreatePool) -> object:
    return repr(vp.Limiter(max_concurrency=2))


@expect_result(1)
def _shut_down_as_keyed_task_is_due(create_pool: CreatePool) -> object:
    pool = create_pool(1, core_workers=0, queue=vp.DelayQueue())
    future = pool.with_options(key=0).submit_delayed(1, abs, -1)
    engine.sleep(1)
    pool.shutdown()
    return future.result(0)
