"""Keys, limiters, timeouts and views: a permit or a deadline that two threads act on."""

from __future__ import annotations

import concurrent.futures as cf
from functools import partial

import verified_pool as vp

from ..edge_cases import capture_error, raise_error
from .runner import Runner, expect_result, is_settled


@expect_result((True, 0, 0), variants=["plain", "granted", "held"])
def _submit_against_view_shutdown(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1)
    keyed_view = pool.with_options(key=0)
    view = pool.with_options(key=None if variant == "plain" else 0)
    blocker = runner.submit_blocker(keyed_view if variant == "held" else pool)
    result = runner.race(partial(view.submit, int), partial(view.shutdown, False, cancel_futures=True))[0]
    state = is_settled(result), len(pool.queue)
    successor = keyed_view.submit(int)
    runner.call(blocker.open)
    return *state, capture_error(successor.result, 0)


@expect_result(0)
def _cancel_against_grant(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view = pool.with_options(key=0)
    holder, future = runner.submit_blocker(view), view.submit(int)
    pool.submit(runner.create_gate())  # keeps the worker from polling the granted task
    runner.race(holder.open, future.cancel)
    return len(pool.queue)


@expect_result((1, 2), preemptions=2)
def _join_key_as_it_is_released(runner: Runner) -> object:
    pool, task = runner.create_pool(2), runner.create_gate()
    view = pool.with_options(key=0)
    runner.race(runner.submit_blocker(view).open, partial(view.submit, task))
    runner.sleep(1)
    runner.call(view.submit, task)
    first_count = task.call_count
    runner.call(task.open)
    return first_count, task.call_count


@expect_result(2)
def _release_two_permits(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(3), runner.create_gate(), runner.create_gate()
    view = pool.with_options(limiter=vp.Limiter(max_concurrency=2))
    futures = [runner.call(view.submit, gate) for _ in range(2)]

    def submit_when_done() -> None:
        futures[0].result()
        view.submit(task)

    runner.start(submit_when_done)
    runner.race(gate.open)
    runner.sleep(1)
    for _ in range(2):
        runner.call(view.submit, task)
    return task.call_count


@expect_result([2, 3])
def _take_two_tokens(runner: Runner) -> object:
    pool, blocker, task = runner.create_pool(2), runner.create_gate(), runner.create_gate(is_open=True)
    view = pool.with_options(limiter=vp.Limiter(rate=1, burst=2))
    for executor, function in [(pool, blocker)] * 2 + [(view, task)] * 3:
        runner.call(executor.submit, function)
    runner.race(blocker.open)
    first_count = task.call_count
    runner.sleep(1)
    return [first_count, task.call_count]


@expect_result([1, 2])
def _submit_as_token_is_taken(runner: Runner) -> object:
    pool, task = runner.create_pool(1), runner.create_gate(is_open=True)
    view, blocker = pool.with_options(limiter=vp.Limiter(rate=1)), runner.submit_blocker(pool)
    view.submit(task)
    runner.race(blocker.open, partial(view.submit, task))
    first_count = task.call_count
    runner.sleep(1)
    return [first_count, task.call_count]


@expect_result((True, True), variants=["cancel", "shutdown"])
def _end_last_held_task(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1, core_workers=0, keep_alive=0)
    view = pool.with_options(limiter=vp.Limiter(rate=1))
    runner.call(view.submit, int)
    future = runner.call(view.submit, int)
    if variant == "cancel":
        runner.call(pool.shutdown, False)
    end_task = future.cancel if variant == "cancel" else pool.shutdown_now
    return runner.race(pool.wait_until_idle, end_task)[0], pool.is_terminated()


@expect_result(True, preemptions=2)
def _test_idle_as_token_arrives(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view = pool.with_options(limiter=vp.Limiter(rate=1))
    runner.call(view.submit, int)
    runner.call(view.submit, runner.create_gate())
    return runner.race(lambda: not pool.wait_until_idle(0), delay=1)[0]


@expect_result((True, True))
def _run_on_caller_against_shutdown(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.CallerRunsPolicy())
    view, results = pool.with_options(limiter=vp.Limiter(rate=1)), []
    runner.call(view.submit, int)
    runner.race(lambda: results.append(capture_error(view.submit, int)), partial(pool.shutdown, False))
    runner.sleep(1)
    return bool(results) and is_settled(results[0]), pool.is_terminated()


@expect_result([True, True])
def _schedule_two_deadlines(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    futures = runner.race(*[partial(pool.with_options(queue_timeout=n).submit, int) for n in (1, 2)])
    runner.sleep(2)
    return [future.done() for future in futures]


@expect_result(vp.TaskTimeoutError)
def _read_result_as_run_expires(runner: Runner) -> object:
    future = runner.call(runner.create_pool(1).with_options(run_timeout=1).submit, runner.create_gate())
    return runner.race(future.result, delay=1)[0]


@expect_result((True, True))
def _raise_as_run_expires(runner: Runner) -> object:
    pool, gate = runner.create_pool(1), runner.create_gate()
    future = runner.call(pool.with_options(run_timeout=1).submit, lambda: raise_error(gate()))
    call = runner.start(future.exception)
    runner.race(gate.open, delay=1)
    has_timed_out = isinstance(call.result, vp.TaskTimeoutError)
    return call.result is future.exception(), pool.stats().timed_out == has_timed_out


@expect_result(1)
def _bind_limiter_twice(runner: Runner) -> object:
    limiter = vp.Limiter(rate=1)
    calls = [partial(runner.create_pool(1).with_options, limiter=limiter) for _ in range(2)]
    return runner.race(*calls).count(ValueError)


@expect_result(2)
def _start_at_rate_beside_running_task(runner: Runner) -> object:
    pool, task = runner.create_pool(2), runner.create_gate()
    view, blocker = pool.with_options(limiter=vp.Limiter(rate=1)), runner.submit_blocker(pool)
    runner.race(lambda: [view.submit(task), view.submit(task)])
    runner.call(blocker.open)
    runner.sleep(1)
    return task.call_count


@expect_result(1)
def _release_key_before_blocking_callback(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    view = pool.with_options(key=0)
    runner.call(view.submit, gate).add_done_callback(runner.create_gate())
    runner.race(gate.open, partial(view.submit, task))
    return task.call_count


@expect_result(True, variants=["start", "cancel"])
def _expire_in_queue_against(runner: Runner, variant: str) -> object:
    pool = runner.create_pool(1)
    blocker, future = runner.submit_blocker(pool), runner.call(pool.with_options(queue_timeout=1).submit, int)
    runner.race(blocker.open if variant == "start" else future.cancel, delay=1)
    return pool.stats().timed_out == (capture_error(future.result, 0) is vp.TaskTimeoutError)


@expect_result([None])
def _terminate_as_timer_starts(runner: Runner) -> object:
    pool = runner.create_pool(1)
    return runner.race(lambda: pool.with_options(queue_timeout=5).submit(int) and pool.shutdown())


@expect_result([1, 2])
def _grant_token_to_started_task(runner: Runner) -> object:
    pool, task = runner.create_pool(2), runner.create_gate()
    view = pool.with_options(limiter=vp.Limiter(rate=1))
    for function in (int, task):
        runner.call(view.submit, function)
    runner.race(partial(view.submit, task), delay=1)
    first_count = task.call_count
    runner.sleep(1)
    return [first_count, task.call_count]


@expect_result(1, preemptions=2)
def _join_key_on_worker_as_it_is_released(runner: Runner) -> object:
    pool, gate, task = runner.create_pool(2), runner.create_gate(), runner.create_gate()
    view = pool.with_options(key=0)
    runner.call(view.submit, gate)
    runner.call(pool.submit, lambda: gate() or view.submit(task))
    runner.race(gate.open)
    runner.call(view.submit, task)
    return task.call_count


@expect_result([vp.RejectedExecutionError] * 2, preemptions=0)
def _shut_down_while_submitters_wait_with_permits(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    views = [pool.with_options(key=0), pool.with_options(limiter=vp.Limiter(rate=1))]
    runner.submit_blocker(views[0])
    calls = [runner.start(view.submit, int) for view in views]
    runner.call(pool.shutdown, False)
    return [call.result for call in calls]


@expect_result(1)
def _wait_for_previous_or_next_task_of_key(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    view = pool.with_options(key=0)
    previous = runner.call(view.submit, gate)
    runner.call(pool.submit, gate)
    future = view.submit(lambda: len(cf.wait([previous, following], return_when=cf.FIRST_COMPLETED).done))
    following: vp.Future[int] = runner.call(view.submit, int)
    runner.race(gate.open)
    return capture_error(future.result, 0)


@expect_result(False, preemptions=0)
def _wait_for_one_of_two_holders(runner: Runner) -> object:
    pool = runner.create_pool(1)
    view, blocker = pool.with_options(limiter=vp.Limiter(max_concurrency=2)), runner.submit_blocker(pool)
    awaited = view.submit(runner.create_gate())
    runner.start(awaited.run)
    pool.submit(awaited.result)
    unawaited = view.submit(int)
    runner.call(blocker.open)
    return unawaited.done()


@expect_result(2)
def _wait_for_token_and_cycle(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    keyed_view, view = pool.with_options(key=0), pool.with_options(limiter=vp.Limiter(rate=1))
    member = runner.call(keyed_view.submit, lambda: gate() or successor.result())
    dependent = runner.call(view.submit, lambda: gate() or len(cf.wait([member, held]).done))
    successor: vp.Future[int] = runner.call(keyed_view.submit, int)
    held: vp.Future[int] = runner.call(view.submit, int)
    runner.race(gate.open)
    runner.sleep(1)
    return capture_error(dependent.result, 0)


@expect_result([False, False, True, True], preemptions=0)
def _run_accepted_tasks_of_key(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.DelayQueue())
    view = pool.with_options(key=0)
    runner.submit_blocker(pool)
    delayed, granted = runner.call(view.submit_delayed, 5, int), view.submit(int)
    held = view.with_options().submit(int)  # a derived view keeps the key
    return [runner.start(future.run).result for future in (delayed, held, granted, held)]


@expect_result(True)
def _run_rejected_task_against_shutdown(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), rejection_policy=lambda t, _: t.take_over())
    runner.submit_blocker(pool)
    future = runner.call(pool.with_options(key=0).submit, int)
    runner.call(pool.shutdown, False)
    return runner.race(lambda: not future.run() and future.done(), future.cancel)[0]


@expect_result(True)
def _hold_task_against_shutdown(runner: Runner) -> object:
    rejected_tasks = []

    def keep_task(task: vp.Future[object], _: object) -> None:
        task.take_over()
        rejected_tasks.append(task)

    pool = runner.create_pool(1, rejection_policy=keep_task)
    view, task = pool.with_options(key=0), runner.create_gate(is_open=True)
    holder = runner.submit_blocker(view)

    def release_key_and_shut_down() -> None:
        holder.open()
        pool.shutdown(False)

    runner.race(partial(view.submit, task), release_key_and_shut_down)
    return len(rejected_tasks) + task.call_count == 1 and pool.is_terminated()


@expect_result(1)
def _release_key_to_blocked_submitter(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view, gate, task = pool.with_options(key=0), runner.create_gate(), runner.create_gate()
    runner.call(view.submit, gate).add_done_callback(runner.create_gate())
    runner.start(view.submit, task)
    runner.race(gate.open)
    return task.call_count


@expect_result(True, preemptions=0)
def _release_key_inside_another_task(runner: Runner) -> object:
    pool, gate = runner.create_pool(2), runner.create_gate()
    blockers = [runner.submit_blocker(pool) for _ in range(2)]
    holder, successor = [pool.with_options(key=0).submit(int) for _ in range(2)]
    holder.set_running_or_notify_cancel()
    for blocker in blockers:
        runner.call(blocker.open)
    runner.call(pool.submit, lambda: holder.set_result(0) or gate())
    return successor.done()


@expect_result(True, preemptions=0)
def _cancel_many_tasks_behind_held_task(runner: Runner) -> object:
    view = runner.create_pool(1).with_options(key=0)
    holder, held = runner.submit_blocker(view), view.submit(int)
    for _ in range(40):  # enough for the queue of the key to unlink their tickets
        view.submit(int).cancel()
    runner.call(holder.open)
    return held.done()
