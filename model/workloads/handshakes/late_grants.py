"""A thread that is suspended while it grants or releases a permit, and resumes after others have acted."""

from __future__ import annotations

from functools import partial

import verified_pool as vp
from verified_pool._introspection import block_timer

from ..edge_cases import raise_error
from ..signal_handlers import HandlerError, raise_handler_error
from .runner import Runner, expect_result
from .suspension import install_handlers, intercept_thread_starts, start_with_handlers


@expect_result([False, True], signals=1)
def _grant_token_late_as_task_starts(runner: Runner) -> object:
    pool, resume = runner.create_pool(1), runner.create_gate()
    view, blocker = pool.with_options(limiter=vp.Limiter(rate=1)), runner.submit_blocker(pool)
    holder, _ = view.submit(int), view.submit(runner.create_gate())
    start_with_handlers(runner, holder.cancel, (["_grant"], resume))
    successor = runner.call(view.submit, int)
    runner.race(blocker.open, resume.open)
    has_run_early = runner.call(successor.run)
    runner.sleep(1)
    return [has_run_early, successor.run()]


@expect_result(vp.Future, signals=1)
def _submit_as_timer_grants_its_token(runner: Runner) -> object:
    pool, resume = runner.create_pool(1, queue=vp.SynchronousQueue()), runner.create_gate()
    view = pool.with_options(limiter=vp.Limiter(rate=1))
    runner.call(view.submit, int)
    runner.call(block_timer, pool, lambda: resume() or None)
    runner.sleep(1)
    call = start_with_handlers(runner, partial(view.submit, int), (["_has_token"], resume))
    runner.race(resume.open)
    return type(call.result)


@expect_result(2, preemptions=0, signals=3)
def _block_submitter_with_late_grant(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view, task = pool.with_options(limiter=vp.Limiter(max_concurrency=2)), runner.create_gate()
    first_grant, late_grant, undo = [runner.create_gate() for _ in range(3)]
    start_with_handlers(runner, partial(view.submit, int), (["_grant"], first_grant))
    handlers = (["_grant"], late_grant), (["_undo_late_grant", "wake_all"], undo)
    start_with_handlers(runner, partial(view.submit, task), *handlers)
    runner.call(first_grant.open)
    runner.race(late_grant.open)
    runner.start(view.submit, task)
    runner.call(undo.open)
    return task.call_count


@expect_result([True, True], preemptions=0, signals=2)
def _raise_in_handler_during_late_grant(runner: Runner) -> object:
    pool = runner.create_pool(1)
    runner.submit_blocker(pool)
    holder, held, *successors = [pool.with_options(key=0).submit(int) for _ in range(4)]
    handlers = (["_grant"], lambda _: held.cancel()), (["_undo_late_grant"], raise_handler_error)
    start_with_handlers(runner, holder.cancel, *handlers)
    runner.call(held.cancel)
    return [future.run() for future in successors]


@expect_result((True, True), preemptions=0, signals=2)
def _raise_in_handler_as_submitter_enqueues_held_task(runner: Runner) -> object:
    def record_and_raise(_: object) -> None:
        record_signal()
        raise HandlerError

    view, resume = runner.create_pool(1).with_options(key=0), runner.create_gate()
    holder, record_signal = runner.submit_blocker(view), runner.create_gate(is_open=True)
    handlers = (["_hold"], resume), (["insert_reserved", "_try_handoff"], record_and_raise)
    call = start_with_handlers(runner, partial(view.submit, int), *handlers)
    runner.call(holder.open)
    runner.race(resume.open)
    return (call.result is HandlerError) == record_signal.call_count, runner.call(view.submit, int).done()


@expect_result(True, preemptions=0, signals=1)
def _raise_in_handler_as_canceller_enqueues_held_task(runner: Runner) -> object:
    pool = runner.create_pool(1)
    blocker = runner.submit_blocker(pool)
    holder, held = [pool.with_options(key=0).submit(int) for _ in range(2)]
    with intercept_thread_starts(raise_error):  # otherwise the timer thread enqueues it
        start_with_handlers(runner, holder.cancel, (["insert_reserved"], raise_handler_error))
    runner.call(blocker.open)
    return held.done()


@expect_result(True, preemptions=0, signals=1)
def _compact_queue_of_key_after_it_closes(runner: Runner) -> object:
    view, resume = runner.create_pool(1).with_options(key=0), runner.create_gate()
    holder = runner.submit_blocker(view)
    for _ in range(31):  # the next removal compacts the queue
        view.submit(int).cancel()
    call = start_with_handlers(runner, view.submit(int).cancel, (["record_removal"], resume))
    runner.call(holder.open)
    runner.call(resume.open)
    return call.result


@expect_result(1, preemptions=0, signals=1)
def _submit_in_finalizer_as_queue_of_key_is_deleted(runner: Runner) -> object:
    view, task = runner.create_pool(2).with_options(key=0), runner.create_gate()
    runner.race(partial(view.submit, install_handlers, (["delete_from_table"], lambda _: view.submit(task))))
    runner.call(view.submit, task)
    return task.call_count


@expect_result([1, 2], preemptions=0)
def _block_submitter_behind_reserved_token(runner: Runner) -> object:
    pool = runner.create_pool(2, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    view, task = pool.with_options(limiter=vp.Limiter(rate=1)), runner.create_gate()
    runner.race(lambda: [view.submit(task), view.submit(task)])
    first_count = task.call_count
    runner.sleep(1)
    return [first_count, task.call_count]
