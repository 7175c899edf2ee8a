import asyncio
import contextvars
import sys
import threading

import pytest
from harness import LONG_TIMEOUT, TEST_TIMEOUT
from verified_pool import DiscardPolicy, Interrupted, RejectedExecutionError, SynchronousQueue, sleep


def test_pool_as_default_executor(make_pool):
    pool, request = make_pool(2, "loop"), contextvars.ContextVar("request")

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(pool)
        request.set("mine")
        assert (await loop.run_in_executor(None, threading.current_thread)).name.startswith("loop_")
        assert await asyncio.to_thread(request.get) == "mine"
        assert await asyncio.gather(*(asyncio.to_thread(abs, -n) for n in range(100))) == list(range(100))
        with pytest.raises(ZeroDivisionError):
            await asyncio.to_thread(divmod, 1, 0)
        await loop.shutdown_default_executor()
        assert pool.is_terminated()

    asyncio.run(main())


def test_cancelling_awaitable_removes_queued_task(make_busy_pool):
    pool = make_busy_pool()

    async def main():
        awaitable = asyncio.get_running_loop().run_in_executor(pool, int)
        awaitable.cancel()
        await asyncio.wait([awaitable])

    asyncio.run(main())
    assert (pool.stats().queued, pool.stats().cancelled) == (0, 1)


def test_cancelling_queued_task_cancels_awaitable(make_busy_pool):
    async def main(pool):
        awaitable = asyncio.get_running_loop().run_in_executor(pool, int)
        pool.shutdown_now()
        await asyncio.wait([awaitable], timeout=TEST_TIMEOUT)
        assert awaitable.cancelled()

    asyncio.run(main(make_busy_pool()))


def test_cancelled_coroutine_can_interrupt_running_task(make_pool):
    async def main(future):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(future), 0)
        assert future.interrupt()

    started = threading.Event()
    future = make_pool(1).submit(lambda: (started.set(), sleep(LONG_TIMEOUT)))
    assert started.wait(TEST_TIMEOUT)
    asyncio.run(main(future))
    assert isinstance(future.exception(TEST_TIMEOUT), Interrupted)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="TaskGroup is new in Python 3.11")
def test_discarded_task_raises_in_asyncio_task_group(make_busy_pool):
    async def main(pool):
        async def call():
            await asyncio.get_running_loop().run_in_executor(pool, int)

        async with asyncio.TaskGroup() as group:
            group.create_task(call())

    with pytest.raises(Exception, match="TaskGroup") as group:
        asyncio.run(main(make_busy_pool(queue=SynchronousQueue(), rejection_policy=DiscardPolicy())))
    assert [type(error) for error in group.value.exceptions] == [RejectedExecutionError]
