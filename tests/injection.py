"""Fault injection at each point of a call where CPython can run a signal handler or a finalizer.

CPython checks for signals when a Python function starts and when a C function returns, and a profile
function is called at exactly those points. It also checks at a loop's back edge and after calling a type;
no profile event marks those, so `test_signals.py` uses real signals as well. Before 3.12 a finalizer
can also run inside a C function, at any allocation.
"""

import concurrent.futures as cf
import gc
import sys
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from harness import (
    TEST_TIMEOUT,
    BackgroundCall,
    BlockingTask,
    LifoTaskQueue,
    is_about_to_block,
    set_automatic_gc,
    wait_until,
)
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    DelayQueue,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
    RejectedExecutionError,
    SynchronousQueue,
    ThreadPoolExecutor,
)

QUEUES = {
    "default": lambda: None,
    "linked": LinkedBlockingQueue,
    "array": lambda: ArrayBlockingQueue(2),
    "priority": lambda: PriorityBlockingQueue(capacity=2),
    "delay": lambda: DelayQueue(capacity=2),
    "synchronous": SynchronousQueue,
    "custom": lambda: LifoTaskQueue(2),
}


class InjectionPoint:
    """The `index`-th point of a call at which a signal handler or finalizer can run."""

    def __init__(self, index):
        self.remaining_points = index
        self.location = None  # set when the point is reached

    def _count_point(self, event, frame, action):
        if _is_library_frame(frame):
            self.remaining_points -= 1
            if self.remaining_points < 0:
                code = frame.f_code
                self.location = f"{event} in {code.co_name} ({Path(code.co_filename).name}:{frame.f_lineno})"
                action()

    def run(self, call, action, before_blocking=None):
        """Return `call()`, running `action` at this point and `before_blocking` before each wait."""

        def on_profile_event(frame, event, arg):
            if event in ("call", "c_return") and not self.location:
                self._count_point(event, frame, action)
            elif before_blocking and is_about_to_block(event, arg):
                before_blocking()

        try:
            sys.setprofile(on_profile_event)
            return call()
        finally:
            sys.setprofile(None)

    @set_automatic_gc(enabled=True)
    def run_with_gc(self, call, action):
        """Return `call()`, running `action` from the garbage collector. The points are its allocations."""
        thread_id, retained_objects, thresholds = threading.get_ident(), [], gc.get_threshold()

        def on_collection(phase, info):
            if self.location or threading.get_ident() != thread_id:
                return
            if phase == "stop":
                # Empties the free lists, which bypass the collector, and makes the next collection due.
                retained_objects.extend([({}, []) for _ in range(100)])
            else:
                self._count_point("allocation", sys._getframe(1), action)
            retained_objects.append(info)

        try:
            gc.callbacks.append(on_collection)
            gc.set_threshold(1, 10**9)
            gc.collect(0)
            return call()
        finally:
            gc.callbacks.remove(on_collection)
            gc.set_threshold(*thresholds)

    def run_with_keyboard_interrupt(self, call, before_blocking=None):
        """Run `call`, raise KeyboardInterrupt at this point, and assert that it propagates."""
        unraisable_types = []

        def raise_keyboard_interrupt():
            if before_blocking:
                before_blocking()
            raise KeyboardInterrupt

        # The interpreter discards an exception raised in a finalizer.
        original_hook = sys.unraisablehook
        sys.unraisablehook = lambda details: unraisable_types.append(details.exc_type)
        try:
            self.run(call, raise_keyboard_interrupt, before_blocking)
        except KeyboardInterrupt:
            assert self.location, "the KeyboardInterrupt was not injected"
        else:
            assert not self.location or unraisable_types == [KeyboardInterrupt], (
                "the KeyboardInterrupt was swallowed"
            )
        finally:
            sys.unraisablehook = original_hook


def _is_library_frame(frame):
    """Whether `frame` runs on behalf of the pool. Test code is not interrupt-safe, so it is excluded."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("verified_pool", "concurrent"):
            return True
        if package not in sys.stdlib_module_names:
            return False
        frame = frame.f_back
    return False


def for_each_injection_point(run_case):
    """Call `run_case(point)` for index 0, 1, ... until its call returns before reaching the point."""
    for index in count():
        point = InjectionPoint(index)
        try:
            with set_automatic_gc(enabled=False):
                run_case(point)
        except BaseException as error:
            raise AssertionError(f"at point {index}, {point.location}: {error!r}") from error
        if not point.location:
            assert index > 0, "the call has no injection point"
            return


class PoolFixture:
    """A two-worker pool in `initial_state`, with a record of every task submitted to it.

    "new": no worker has started. "idle": both are parked. "busy": both run `blocker`, and one task is
    queued. "full": the same with two queued, which is the capacity of the bounded queues.
    """

    def __init__(self, initial_state, queue="default", **options):
        self.terminated_calls = []

        class Pool(ThreadPoolExecutor):
            terminated = staticmethod(lambda calls=self.terminated_calls: calls.append(None))

        self.pool = Pool(2, queue=QUEUES[queue](), daemon=True, **options)
        self.blocker, self.task_ids = BlockingTask(), count()
        self.executed_ids, self.rejected_ids, self.callback_calls, self.futures = [], [], [], {}
        self.running, self.queued, self.waiters = [], [], []
        if initial_state != "new":
            self.running = self.blocker.block_workers(self.pool, 2)
        if initial_state == "idle":
            self.blocker.release()
            for future in self.running:
                future.result(TEST_TIMEOUT)
        elif initial_state != "new" and queue != "synchronous":
            self.queued = [self.submit() for _ in range(1 + (initial_state == "full"))]

    def create_task(self):
        return partial(self.executed_ids.append, next(self.task_ids))

    def submit(self):
        task_id = next(self.task_ids)
        try:
            self.futures[task_id] = self.pool.submit(self.executed_ids.append, task_id)
        except RejectedExecutionError:
            self.rejected_ids.append(task_id)
        return self.futures.get(task_id)

    def add_waiters(self, future):
        """Add a callback, an `exception()` caller and a `wait()` caller. Each must be notified once."""
        future.add_done_callback(self.callback_calls.append)
        waits = (future.exception, lambda: cf.wait([future]))
        self.waiters = [BackgroundCall(wait).wait_until_blocked() for wait in waits]
        return future

    def assert_consistent(self):
        """Check the pool's invariants from another thread, so that a leaked lock is detected."""
        self.blocker.release()
        BackgroundCall(self._check_invariants).result()

    def _check_invariants(self):
        pool, futures = self.pool, [*self.running, *self.futures.values()]
        assert not cf.wait(futures, TEST_TIMEOUT / 2).not_done, f"a future never completes in {pool!r}"
        for waiter in self.waiters:
            with suppress(cf.CancelledError):
                waiter.result()
        if pool.is_shutdown():
            assert pool.await_termination(TEST_TIMEOUT / 2), f"{pool!r} does not terminate"
        else:
            wait_until(lambda: not pool.stats().queued, f"the queue of {pool!r} to empty")
            pool.rejection_policy = BlockPolicy()
            if (pool.core_workers, pool.max_workers) != (2, 2):  # a resize could mask a lost wake-up
                pool.resize(core_workers=2, max_workers=2)
            barrier = threading.Barrier(2, timeout=TEST_TIMEOUT / 2)
            for future in [pool.submit(barrier.wait) for _ in range(2)]:
                assert future.exception() is None, f"{pool!r} cannot run two tasks concurrently"
        pool.shutdown()
        stats, run_counts = pool.stats(), Counter(self.executed_ids)
        assert (stats.pool_size, stats.active, stats.queued) == (0, 0, 0)
        assert len(self.terminated_calls) <= 1, "terminated was called twice"
        assert len(self.callback_calls) == len(set(self.callback_calls)), "a callback ran twice"
        assert set(run_counts.values()) <= {1}, "a task ran twice"
        assert not run_counts.keys() & self.rejected_ids, "a rejected task ran"
        for task_id, future in self.futures.items():
            assert run_counts[task_id] == (not future.cancelled() and future.exception() is None), future
