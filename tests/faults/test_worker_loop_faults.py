"""An error or a collection at one step of a worker loses no outcome."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

import pytest
from harness import TEST_TIMEOUT
from verified_pool.core import _worker


@pytest.fixture
def fail_next_call(monkeypatch, uncaught_errors):
    """A function that makes the next call of `owner`'s method `name` raise `MemoryError`."""

    def patch_method(owner, name):
        def restore_and_raise(*_):
            monkeypatch.setattr(owner, name, method)
            raise MemoryError

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, restore_and_raise)

    return patch_method


def test_error_after_releasing_key_still_runs_callbacks(make_pool, blocker, fail_next_call):
    pool, called = make_pool(1), []
    view = pool.with_options(key=0)
    (first,), second = blocker.block_workers(view), view.submit(abs, -1)
    first.add_done_callback(called.append)
    fail_next_call(pool._core, "reconcile_state")
    blocker.release()
    assert (second.result(TEST_TIMEOUT), called) == (1, [first])


def test_collection_as_task_ends_does_not_discard_its_coroutine(make_pool, blocker, monkeypatch):
    """The loop refers to a coroutine only weakly, so the worker holds the one root of its cycle."""

    def create_collecting_reference(task):
        reference = weakref.ref(task)
        return lambda: (gc.collect(), reference())[1]

    async def await_task():
        results.append(await pool.submit_async(blocker))

    async def run_unreferenced_coroutine():
        asyncio.get_running_loop().create_task(await_task())
        await asyncio.sleep(0)
        blocker.release()
        assert pool.wait_until_idle(TEST_TIMEOUT)
        for _ in range(5):
            await asyncio.sleep(0)

    pool, results = make_pool(1), []
    monkeypatch.setattr(_worker, "weakref", SimpleNamespace(ref=create_collecting_reference))
    asyncio.run(run_unreferenced_coroutine())
    assert results == [None]
