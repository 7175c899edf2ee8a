"""`submit_async` when a call leaves the wait for capacity, or the loop is stalled, closed or interrupted."""

import asyncio
import gc
import weakref
from contextlib import closing, suppress

import pytest
import verified_pool as vp
from harness import SHORT_TIMEOUT, TEST_TIMEOUT, BackgroundCall, LifoTaskQueue, raise_error
from injection import for_each_injection_point
from verified_pool.features._loop_callbacks import get_loop_callback_queue


@pytest.fixture
def loop():
    with closing(asyncio.new_event_loop()) as loop:
        yield loop


def start_tasks(loop, *coroutines):
    """Wrap each coroutine in a task, and run each to its first suspension."""
    tasks = [loop.create_task(coroutine) for coroutine in coroutines]
    loop.run_until_complete(asyncio.sleep(0))
    return tasks


def start_coroutines(loop, *coroutines):
    """Run each coroutine to its first suspension, with no task to resume it."""
    for coroutine in coroutines:
        loop.call_soon(coroutine.send, None)
    loop.run_until_complete(asyncio.sleep(0))


def add_blocked_submitter(pool):
    """Block a thread in `submit`. As the oldest waiter, it receives the wake-up of each cancellation."""
    pool.rejection_policy = vp.BlockPolicy()
    return BackgroundCall(pool.submit, int).wait_until_blocked()


def wait_for_tasks(loop, *tasks):
    assert not loop.run_until_complete(asyncio.wait(tasks, timeout=TEST_TIMEOUT))[1]


@pytest.mark.parametrize("cause", ["cancel", "queue_timeout", "view shutdown"])
def test_call_that_stops_waiting_is_not_counted_as_blocked(make_busy_pool, blocker, loop, cause):
    pool = make_busy_pool(queue=vp.SynchronousQueue())
    view = pool.with_options(queue_timeout=SHORT_TIMEOUT if cause == "queue_timeout" else None)
    first, second = start_tasks(loop, pool.submit_async(abs, -1), view.submit_async(int))
    if cause == "cancel":
        second.cancel()
    elif cause == "view shutdown":
        view.shutdown(cancel_futures=True)
    wait_for_tasks(loop, second)
    assert second.cancelled() or isinstance(second.exception(), vp.TaskTimeoutError)
    blocked_count = pool.stats().blocked_submitters
    blocker.release()
    wait_for_tasks(loop, first)
    assert (blocked_count, first.result()) == (1, 1)


def test_full_pool_does_not_reference_loop_of_cancelled_call(make_busy_pool):
    pool = make_busy_pool(queue=vp.SynchronousQueue())
    add_blocked_submitter(pool)
    with closing(asyncio.new_event_loop()) as loop:
        (task,) = start_tasks(loop, pool.submit_async(int))
        task.cancel()
        wait_for_tasks(loop, task)
    reference = weakref.ref(loop)
    del loop, task
    gc.collect()
    assert reference() is None


def test_keyboard_interrupt_as_call_stops_waiting_blocks_no_later_call(make_pool, make_blocker, loop):
    def run_case(point):
        pool, blocker = make_pool(1, queue=vp.SynchronousQueue()), make_blocker()
        blocker.block_workers(pool)
        submitter, view = add_blocked_submitter(pool), pool.with_options()
        first, second = pool.submit_async(int), view.submit_async(int)
        start_coroutines(loop, first, second)
        first.close()
        view.shutdown(cancel_futures=True)
        loop.run_until_complete(asyncio.sleep(0))
        with suppress(asyncio.CancelledError):
            point.run_with_keyboard_interrupt(lambda: second.send(None))
        blocker.release()
        submitter.result()
        wait_for_tasks(loop, *start_tasks(loop, pool.submit_async(int)))

    for_each_injection_point(run_case)


def test_queue_error_reaches_call_that_waits_for_capacity(make_busy_pool, blocker, loop):
    queue, error = LifoTaskQueue(0), OSError()
    pool = make_busy_pool(queue=queue)
    (task,) = start_tasks(loop, pool.submit_async(int))
    queue.offer = lambda task: raise_error(error)
    pool.resize(max_workers=1)  # wakes the waiters without adding capacity
    wait_for_tasks(loop, task)
    assert task.exception() is error


def test_stalled_loop_accumulates_no_callbacks(make_busy_pool, blocker):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1))
    pool.submit(int)

    async def main():
        task = asyncio.ensure_future(pool.submit_async(int))
        await asyncio.sleep(0)
        for _ in range(5):
            next(iter(pool.queue)).cancel()
            pool.submit(int)
        callback_count = len(get_loop_callback_queue().callbacks)
        blocker.release()
        await task
        return callback_count

    assert asyncio.run(asyncio.wait_for(main(), TEST_TIMEOUT)) == 1


def test_closed_loop_does_not_reference_finished_task(make_busy_pool, loop):
    pool = make_busy_pool()
    with closing(pool.submit_async(int)) as first, closing(pool.submit_async(int)) as second:
        start_coroutines(loop, first, second)
        reference = weakref.ref(next(iter(pool.queue)))
        loop.close()
        first.close()
        gc.collect()
        assert reference() is None


def test_keyboard_interrupt_in_call_to_closed_loop_is_raised(make_busy_pool, loop, monkeypatch):
    pool = make_busy_pool()
    with closing(pool.submit_async(int)) as coroutine:
        start_coroutines(loop, coroutine)
        loop.close()
        monkeypatch.setattr(loop, "call_soon_threadsafe", lambda _: raise_error(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            next(iter(pool.queue)).cancel()


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, RuntimeError])
def test_failure_to_wake_loop_loses_no_outcome(make_busy_pool, loop, monkeypatch, error_type):
    pool = make_busy_pool()
    tasks = start_tasks(loop, pool.submit_async(int), pool.submit_async(int))
    first, second = pool.queue

    def fail_once(callback):
        monkeypatch.undo()
        second.cancel()  # it relies on the wake-up that is in progress
        raise error_type

    monkeypatch.setattr(loop, "call_soon_threadsafe", fail_once)
    with pytest.raises(error_type):
        first.cancel()
    wait_for_tasks(loop, *tasks)


def test_keyboard_interrupt_on_loop_loses_no_outcome(make_pool, loop, monkeypatch):
    pool, errors = make_pool(1), [KeyboardInterrupt]

    class InterruptedFuture(asyncio.Future):
        def set_result(self, result):
            return raise_error(errors.pop()) if errors else super().set_result(result)

    monkeypatch.setattr(loop, "create_future", lambda: InterruptedFuture(loop=loop))
    task = loop.create_task(pool.submit_async(abs, -1))
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(task)
    wait_for_tasks(loop, task)
    assert task.result() == 1
