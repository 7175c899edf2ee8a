"""`RecursionError` and `MemoryError` inside a call or a worker's loop leave the pool usable."""

import _thread
import concurrent.futures as cf
import gc
from contextlib import suppress
from functools import partial

import pytest
from harness import (
    TEST_TIMEOUT,
    assert_max_concurrency,
    raise_error,
    set_automatic_gc,
    wait_for_stats,
    wait_until,
)
from injection import PoolFixture, for_each_injection_point

CALLS = {
    "submit": lambda fixture: fixture.submit(),
    "cancel": lambda fixture: [future.cancel() for future in fixture.queued],
    "resize": lambda fixture: fixture.pool.resize(max_workers=3),
    "shutdown_now": lambda fixture: fixture.pool.shutdown_now(),
}


@set_automatic_gc(enabled=False)
def call_near_recursion_limit(free_frame_count, call):
    def descend():
        try:
            distance = descend()
        except RecursionError:
            distance = 0
        if distance == free_frame_count:
            with suppress(RecursionError):
                call()
        return distance + 1

    descend()


@pytest.mark.parametrize("initial_state", ["new", "idle", "busy"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_recursion_error_leaves_pool_consistent(initial_state, call):
    for free_frame_count in range(14):
        fixture = PoolFixture(initial_state)
        call_near_recursion_limit(free_frame_count, lambda fixture=fixture: call(fixture))
        fixture.assert_consistent()


@pytest.mark.parametrize("has_recovery_thread", [True, False])
def test_recursion_error_in_resize_has_full_effect_or_none(
    make_pool, blocker, monkeypatch, has_recovery_thread
):
    """A call that is far short of stack space fails before any change, and so needs no recovery thread."""
    if not has_recovery_thread:
        monkeypatch.setattr(_thread, "start_new_thread", lambda *_: raise_error(RuntimeError()))
    for free_frame_count in range(60 if has_recovery_thread else 30):
        pool = make_pool(1)
        blocker.block_workers(pool)
        pool.submit(int)
        call_near_recursion_limit(free_frame_count, partial(pool.resize, max_workers=2))
        wait_for_stats(pool, pool_size=pool.max_workers)


@pytest.mark.parametrize("initial_state", ["new", "idle"])
def test_memory_error_in_submit_leaves_pool_consistent(initial_state, uncaught_errors):
    def inject_memory_error(point):
        fixture = PoolFixture(initial_state)
        with suppress(MemoryError):
            point.run(fixture.submit, lambda: raise_error(MemoryError()))
        fixture.assert_consistent()

    for_each_injection_point(inject_memory_error)


def test_recurring_error_in_worker_loop_fails_queued_tasks(make_pool, blocker, monkeypatch, uncaught_errors):
    pool = make_pool(1, initializer=blocker)
    monkeypatch.setattr(pool._core.queue, "popitem", lambda last: raise_error(MemoryError()))
    _, *futures = [pool.submit(int) for _ in range(6)]
    blocker.release()
    assert not cf.wait(futures, TEST_TIMEOUT).not_done
    assert {type(future.exception()) for future in futures} == {MemoryError}
    wait_until(lambda: pool.stats().pool_size == 0)
    assert len(uncaught_errors) == 6
    monkeypatch.undo()
    assert_max_concurrency(pool)


def test_retained_exception_does_not_retain_later_control_states(make_pool):
    pool = make_pool(4)
    with pytest.raises(ValueError) as retained:
        pool.resize(max_workers=0)
    for index in range(500):
        pool.resize(max_workers=4 + index % 2)
    node = pool._core.control.node
    assert retained.tb is not None
    assert not [
        referrer for referrer in gc.get_referrers(node) if type(referrer) is dict and referrer.get(0) is node
    ]


def test_memory_error_in_compare_and_set_leaves_fast_path_enabled(make_pool):
    """On the slow path, a submitter does not count a woken worker and may start a needless one."""

    class UnallocatableSuccessor(dict):
        def setdefault(self, *args):
            return raise_error(errors.pop()) if errors else super().setdefault(*args)

    pool, errors = make_pool(2), [MemoryError()]
    control = pool._core.control
    expected_mode, control.node.successor = control.node.fast_path_mode, UnallocatableSuccessor()
    with pytest.raises(MemoryError):
        pool.keep_alive = 1
    assert control.node.fast_path_mode == expected_mode
