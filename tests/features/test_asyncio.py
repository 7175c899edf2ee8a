"""`submit_async`, awaitable termination and `async with`."""

import asyncio
import contextvars
import gc
import sys
import textwrap
import threading
import weakref

import pytest
import verified_pool as vp
from harness import (
    LONG_TIMEOUT,
    POLICIES,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    Payload,
    raise_error,
    run_command,
    set_automatic_gc,
    wait_for_stats,
)


def run_with_timeout(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TEST_TIMEOUT))


async def start_tasks(*coroutines):
    """Wrap each coroutine in a task, and run each to its first suspension."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    await asyncio.sleep(0)
    return tasks


@pytest.fixture
def make_full_pool(make_busy_pool):
    def create_pool(**options):
        pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1), **options)
        pool.submit(int)
        return pool

    return create_pool


def test_submit_async_delivers_results_and_errors(make_pool):
    pool = make_pool(2)
    assert asyncio.run(pool.submit_async(int, "11", base=2)) == 3
    with pytest.raises(KeyError):
        run_with_timeout(pool.submit_async(raise_error, KeyError))
    with pytest.raises(RuntimeError, match="StopIteration"):
        run_with_timeout(pool.submit_async(raise_error, StopIteration))
    with pytest.raises(TypeError, match="must be a callable, not 5"):
        pool.submit_async(5)


@pytest.mark.parametrize("propagate", [False, True])
def test_task_runs_in_copy_of_caller_context(make_pool, propagate):
    pool, variable = make_pool(1, propagate_context=propagate), contextvars.ContextVar("v")

    async def caller(n):
        variable.set(n)
        return await pool.submit_async(lambda: (variable.get(), variable.set(None))[0]), variable.get()

    async def main():
        return await asyncio.gather(*map(caller, range(9)))

    assert run_with_timeout(main()) == [(n, n) for n in range(9)]


def test_hooks_share_propagated_context_with_task(make_pool):
    variable = contextvars.ContextVar("variable", default="unset")

    class HookedPool(vp.ThreadPoolExecutor):
        def before_execute(self, thread, task):
            variable.set("hook")

    pool = make_pool(1, pool_class=HookedPool, propagate_context=True)
    assert run_with_timeout(pool.submit_async(variable.get)) == "hook"


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_coroutines_wait_for_capacity_in_fifo_order(make_full_pool, blocker, policy):
    pool, order = make_full_pool(rejection_policy=policy), []

    async def main():
        tasks = await start_tasks(*[pool.submit_async(order.append, n) for n in range(20)])
        pool.queue.capacity = 6
        while len(pool.queue) < 6:
            await asyncio.sleep(0)
        assert [task.args for task in pool.queue][1:] == [(n,) for n in range(5)]
        blocker.release()
        await asyncio.gather(*tasks)

    run_with_timeout(main())
    assert (sorted(order), pool.stats().rejected) == (list(range(20)), 0)


def test_admission_attempts_are_linear_in_waiting_coroutines(make_full_pool, blocker, monkeypatch):
    pool, attempts = make_full_pool(), []
    admit = pool._core.admit_task
    monkeypatch.setattr(pool._core, "admit_task", lambda task: attempts.append(1) or admit(task))

    async def main():
        tasks = await start_tasks(*[pool.submit_async(abs, n) for n in range(3000)])
        blocker.release()
        return await asyncio.gather(*tasks)

    assert run_with_timeout(main()) == list(range(3000))
    assert len(attempts) < 5 * 3000


def test_simultaneous_results_wake_loop_once(make_busy_pool, blocker, monkeypatch):
    pool, calls = make_busy_pool(), []

    async def main():
        tasks, loop = (
            await start_tasks(*[pool.submit_async(abs, n) for n in range(100)]),
            asyncio.get_running_loop(),
        )
        call = loop.call_soon_threadsafe
        monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *args: calls.append(call(*args)))
        blocker.release()
        pool.shutdown()
        return await asyncio.gather(*tasks)

    assert (run_with_timeout(main()), len(calls)) == (list(range(100)), 1)


def test_stalled_loop_does_not_block_later_waiter(make_full_pool, blocker):
    pool = make_full_pool(rejection_policy=vp.BlockPolicy())

    async def main():
        (task,) = await start_tasks(pool.submit_async(str, 1))
        later_waiter = BackgroundCall(pool.submit, str, 2).wait_until_blocked()
        blocker.release()
        return later_waiter.result().result(TEST_TIMEOUT), await task

    assert run_with_timeout(main()) == ("2", "1")


def test_multiple_loops_share_pool(make_pool):
    pool = make_pool(2, queue=vp.SynchronousQueue())

    async def main():
        return sum(await asyncio.gather(*[pool.submit_async(abs, n) for n in range(200)]))

    assert [loop.result() for loop in [BackgroundCall(run_with_timeout, main()) for _ in range(3)]] == [
        19900
    ] * 3


def test_synchronously_responding_loop_is_notified_once(make_full_pool, monkeypatch):
    pool, calls = make_full_pool(), []

    async def main():
        await start_tasks(pool.submit_async(int))
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(
            loop, "call_soon_threadsafe", lambda callback: (calls.append(1), len(calls) < 5 and callback())
        )
        pool.queue.capacity = 1  # wakes the waiters without adding capacity
        monkeypatch.undo()

    run_with_timeout(main())
    assert len(calls) == 1


def test_cancellation_reaches_running_queued_and_waiting_tasks(make_pool):
    pool, running, events = make_pool(1, queue=vp.ArrayBlockingQueue(1)), threading.Event(), []

    def first():
        running.set()
        with pytest.raises(vp.Interrupted):
            vp.sleep(LONG_TIMEOUT)
        events.append("interrupted")

    async def main():
        tasks = await start_tasks(
            pool.submit_async(first), *[pool.submit_async(events.append, n) for n in range(3)]
        )
        assert running.wait(TEST_TIMEOUT)
        for task in reversed(tasks):
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        await pool.submit_async(events.append, "next")

    run_with_timeout(main())
    assert (events, pool._core.queue.not_full_waiters) == (["interrupted", "next"], {})


@pytest.mark.parametrize("propagate", [False, True])
def test_queued_task_exposes_original_callable_until_done(make_busy_pool, propagate):
    pool = make_busy_pool(propagate_context=propagate)

    async def main():
        await start_tasks(pool.submit_async(int, "ff", base=16))
        (task,) = pool.queue
        assert (task.fn, task.args, task.kwargs) == (int, ("ff",), {"base": 16})
        assert task.run()
        assert (task.result(), task.fn, task.args, task.kwargs) == (255, None, (), {})

    run_with_timeout(main())


def test_shutdown_now_cancels_queued_and_rejects_waiting_tasks(make_busy_pool):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1))

    async def main():
        queued, *waiting = await start_tasks(*[pool.submit_async(abs, n) for n in range(3)])
        assert [(task.fn, task.args) for task in pool.shutdown_now()] == [(abs, (0,))]
        errors = await asyncio.gather(queued, *waiting, pool.submit_async(int), return_exceptions=True)
        assert queued.cancelled()
        return [error.reason for error in errors[1:]]

    assert run_with_timeout(main()) == [vp.Reason.SHUT_DOWN] * 3
    assert pool.stats().rejected == 3


def test_discarded_task_raises(make_busy_pool):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.DiscardOldestPolicy())

    async def main():
        (task,) = await start_tasks(pool.submit_async(int))
        pool.submit(int)
        await task

    with pytest.raises(vp.RejectedExecutionError, match="dropped"):
        run_with_timeout(main())


def test_loop_on_worker_cannot_wait_for_own_pool(make_pool):
    pool = make_pool(1, queue=vp.SynchronousQueue())
    assert "its own workers" in str(
        pool.submit(run_with_timeout, pool.submit_async(int)).exception(TEST_TIMEOUT)
    )
    assert "from inside it" in str(
        pool.submit(run_with_timeout, pool.await_termination_async()).exception(TEST_TIMEOUT)
    )


def test_loop_on_worker_sees_shutdown_as_reason(make_pool):
    pool = make_pool(1)
    future = pool.submit(lambda: (pool.shutdown(wait=False), run_with_timeout(pool.submit_async(int))))
    assert future.exception(TEST_TIMEOUT).reason is vp.Reason.SHUT_DOWN


def test_closed_loop_does_not_affect_worker(make_busy_pool, blocker, uncaught_errors):
    pool, loop = make_busy_pool(), asyncio.new_event_loop()
    coroutine = pool.submit_async(int)
    loop.call_soon(coroutine.send, None)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    blocker.release()
    wait_for_stats(pool, completed=2, active=0)
    coroutine.close()
    assert (pool.submit(abs, 1).result(TEST_TIMEOUT), uncaught_errors) == (1, [])


def test_arguments_and_loop_are_released(make_pool):
    pool, references = make_pool(1), []

    async def main():
        payload = Payload()
        references.extend([weakref.ref(payload), weakref.ref(asyncio.get_running_loop())])
        await pool.submit_async(lambda p: p, payload)
        try:
            await pool.submit_async(lambda p: 1 / 0, payload)
        except ZeroDivisionError:
            del payload
        pool.shutdown()
        await asyncio.sleep(0)
        return references[0]()

    with set_automatic_gc(enabled=False):
        assert run_with_timeout(main()) is None
    gc.collect()
    assert references[1]() is None


def test_await_termination_async(make_busy_pool, blocker):
    pool = make_busy_pool()

    async def main():
        (early_waiter,) = await start_tasks(pool.await_termination_async())
        pool.shutdown(wait=False)
        assert [await pool.await_termination_async(timeout) for timeout in (-1, SHORT_TIMEOUT)] == [
            False,
            False,
        ]
        blocker.release()
        return await early_waiter, await pool.await_termination_async(LONG_TIMEOUT)

    assert run_with_timeout(main()) == (True, True)
    assert pool._core.termination_waiters == {}


def test_await_termination_async_cancels_its_timer(make_pool, monkeypatch):
    pool, timers = make_pool(1), []

    async def main():
        loop = asyncio.get_running_loop()
        call_later = loop.call_later
        monkeypatch.setattr(loop, "call_later", lambda *args: timers.append(call_later(*args)) or timers[-1])
        loop.call_soon(pool.shutdown)
        return await pool.await_termination_async(LONG_TIMEOUT), [timer.cancelled() for timer in timers]

    assert run_with_timeout(main()) == (True, [True])


def test_async_with_drains_without_blocking_loop(make_busy_pool, blocker):
    async def main():
        async with make_busy_pool() as pool:
            queued = pool.submit(abs, 1)
            asyncio.get_running_loop().call_soon(blocker.release)
        return pool.is_terminated(), queued.result(0)

    assert run_with_timeout(main()) == (True, 1)


@pytest.mark.parametrize("in_block", [True, False])
def test_cancelling_async_with_stops_pool_and_waits(make_pool, in_block):
    pool = make_pool(1)
    running, queued = pool.submit(vp.sleep, LONG_TIMEOUT), pool.submit(int)

    async def block():
        async with pool:
            if in_block:
                await asyncio.Event().wait()

    async def main():
        (task,) = await start_tasks(block())
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), pool.is_terminated()

    assert run_with_timeout(main()) == (True, True)
    assert queued.cancelled() and type(running.exception(0)) is vp.TaskInterruptedError


def test_import_does_not_load_asyncio():
    source = """
        import sys, verified_pool
        with verified_pool.ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()
        print([name for name in sys.modules if "asyncio" in name])
    """
    assert run_command(sys.executable, "-c", textwrap.dedent(source)).stdout == "[]\n"
