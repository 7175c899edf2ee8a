import asyncio
import threading

import pytest
from harness import TEST_TIMEOUT
from verified_pool import cached_thread_pool, single_thread_executor


def test_threaded_scheduler_uses_every_worker(import_library, make_pool):
    dask, pool, barrier = (
        import_library("dask"),
        make_pool(3, "dask"),
        threading.Barrier(3, timeout=TEST_TIMEOUT),
    )
    wait_at_barrier = dask.delayed(lambda: (barrier.wait(), threading.current_thread().name)[1], pure=False)
    with dask.config.set(scheduler="threads", pool=pool):
        assert dask.delayed(sorted)([wait_at_barrier() for _ in range(3)]).compute() == [
            "dask_0",
            "dask_1",
            "dask_2",
        ]
        with pytest.raises(ZeroDivisionError):
            dask.delayed(divmod)(1, 0).compute()


@pytest.mark.parametrize("factory", [cached_thread_pool, single_thread_executor])
def test_pool_as_scheduler(import_library, make_pool, factory):
    dask, pool = import_library("dask"), make_pool(pool_class=factory)
    assert dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(20)]).compute(scheduler=pool) == 190
    assert pool.stats().completed > 0


def test_pool_as_distributed_worker_executor(import_library, make_pool, tmp_path):
    distributed, pool = import_library("distributed"), make_pool(2, "ours")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

    def get_location(_):
        return threading.current_thread().name[:4], distributed.get_worker().name

    async def main():
        async with (
            distributed.Scheduler(port=0, dashboard=False, **local) as scheduler,
            distributed.Worker(
                scheduler.address, executor=pool, nthreads=2, name="w", local_directory=tmp_path, **local
            ),
            distributed.Client(scheduler.address, asynchronous=True) as client,
        ):
            assert set(await client.gather(client.map(get_location, range(20)))) == {("ours", "w")}
            with pytest.raises(ZeroDivisionError):
                await client.submit(divmod, 1, 0)

    asyncio.run(main())
    assert pool.is_terminated()
    assert pool.stats().completed == 21
