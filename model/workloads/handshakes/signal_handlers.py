"""A signal handler that waits or raises inside one call."""

from __future__ import annotations

import concurrent.futures as cf
from contextlib import suppress
from functools import partial

import verified_pool as vp

from ... import engine
from ..edge_cases import capture_error, raise_error
from ..event_loop import install_loop
from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_while_waking(runner: Runner) -> bool:
    queue = vp.LinkedBlockingQueue[int]()
    consumer = runner.start(queue.take)
    producer = runner.start_signalled(partial(queue.put, 1), raise_handler_error)
    runner.call(queue.put, 1)
    return consumer.result == 1 and (producer.result is HandlerError) == runner.was_signalled


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_during_offer(runner: Runner) -> bool:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=lambda t, _: t.take_over())
    blocker = runner.submit_blocker(pool)
    task: vp.Future[int] = runner.call(pool.submit, int)
    runner.call(blocker.open)
    runner.start_signalled(partial(pool.offer, task), raise_handler_error)
    runner.call(capture_error, pool.offer, task)
    return task.done()


@expect_result(True, signals=1)
def _raise_in_handler_during_failed_prestart(runner: Runner) -> bool:
    pool = runner.create_pool(2)
    runner.call(pool.prestart_core_worker)
    pool.thread_factory = raise_error
    runner.start_signalled(pool.prestart_core_worker, raise_handler_error)
    pool.thread_factory = lambda _: None  # so that only the idle worker can run the task
    return bool(runner.call(pool.submit, int).done())


@expect_result(True, preemptions=0, signals=1)
def _time_out_in_handler_during_result(runner: Runner) -> bool:
    def wait_with_timeout() -> None:
        with suppress(cf.TimeoutError):
            future.result(1)

    future = vp.Future[int]()
    call = runner.start_signalled(future.result, wait_with_timeout)
    runner.sleep(2)
    runner.call(future.set_result, 7)
    return bool(call.result == 7)


@expect_result(True, preemptions=0, signals=1)
def _await_termination_in_handler_behind_stalled_loop(runner: Runner) -> bool:
    pool = runner.create_pool(1)
    blocker = runner.submit_blocker(pool)
    runner.call(pool.shutdown, False)
    with install_loop() as loop:
        loop.start_coroutine(pool.await_termination_async())
        call = runner.start_signalled(pool.await_termination, pool.await_termination)
        runner.call(blocker.open)
        has_returned = call.result is True
        runner.call(loop.run_until_idle)
    return has_returned


@expect_result(True, preemptions=0, signals=1)
def _shut_down_in_handler_during_await_termination(runner: Runner) -> bool:
    pool, hook_results = runner.create_pool(1), []
    vars(pool)["terminated"] = lambda: hook_results.append(capture_error(pool.await_termination))
    call = runner.start_signalled(pool.await_termination, pool.shutdown)
    runner.call(pool.shutdown)
    return call.result is True and hook_results == [vp.DeadlockError]


@expect_result(True, preemptions=0, signals=1, variants=["queued", "held"])
def _shut_down_in_handler_during_shutdown_now(runner: Runner, variant: str) -> bool:
    def shut_down() -> None:
        would_deadlock = pool.state is vp.RunState.STOP and pool.stats().queued > 0
        error_type = capture_error(pool.shutdown)
        engine.yield_point("the checks")
        checks.append(error_type is (vp.DeadlockError if would_deadlock else None))

    checks: list[bool] = []
    pool, blocker = runner.create_pool(1), runner.create_gate()
    for function in (blocker, int):
        runner.call(pool.with_options(key=0 if variant == "held" else None).submit, function)
    runner.start_signalled(pool.shutdown_now, shut_down)
    runner.call(blocker.open)
    return all(checks) and pool.is_terminated()


@expect_result(True, preemptions=0, signals=1)
def _shut_down_in_handler_during_prestart(runner: Runner) -> bool:
    pool = runner.create_pool(1)
    call = runner.start_signalled(pool.prestart_core_worker, pool.shutdown)
    return isinstance(call.result, bool) and pool.is_terminated() == runner.was_signalled
