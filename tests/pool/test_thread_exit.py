"""Every wait for termination includes the workers' threads."""

import asyncio
import threading

import pytest
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, BackgroundCall


@pytest.fixture
def pool(make_pool, blocker):
    """A pool whose one thread runs `blocker` after its worker has stopped."""
    pool = make_pool(1, thread_factory=lambda target: threading.Thread(target=lambda: (target(), blocker())))
    pool.prestart_core_workers()
    return pool


@pytest.mark.parametrize(
    "wait",
    [
        lambda pool, timeout: pool.await_termination(timeout),
        lambda pool, timeout: pool.stop(timeout, timeout).terminated,
        lambda pool, timeout: asyncio.run(pool.await_termination_async(timeout)),
        lambda pool, timeout: asyncio.run(pool.stop_async(timeout, timeout)).terminated,
    ],
    ids=["await_termination", "stop", "await_termination_async", "stop_async"],
)
def test_wait_succeeds_only_after_threads_exit(pool, blocker, wait):
    pool.shutdown(wait=False)
    blocker.wait_until_started()
    assert pool.is_terminated() and not wait(pool, 0) and not wait(pool, SHORT_TIMEOUT)
    waiter = BackgroundCall(wait, pool, LONG_TIMEOUT)
    blocker.release()
    assert waiter.result()


def test_async_with_in_cancelled_anyio_scope_waits_for_threads(pool, blocker):
    anyio = pytest.importorskip("anyio")
    loop_iterations = []

    async def release_later():
        while not pool.is_terminated() or len(loop_iterations) < 100:
            loop_iterations.extend([None] * pool.is_terminated())
            await asyncio.sleep(0)
        blocker.release()

    async def run_block():
        releaser = asyncio.create_task(release_later())
        with anyio.CancelScope() as scope:
            async with pool:
                scope.cancel()
                await anyio.sleep(LONG_TIMEOUT)
        return releaser.done()

    assert asyncio.run(run_block())
