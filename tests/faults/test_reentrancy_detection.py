"""Which calls count as having re-entered a pool, and so raise instead of waiting for their own thread."""

import gc
from types import FunctionType

import pytest
from harness import SHORT_TIMEOUT, TEST_TIMEOUT, BackgroundCall
from injection import for_each_injection_point
from verified_pool import BlockPolicy, RejectedExecutionError, SynchronousQueue, ThreadPoolExecutor

REENTERED, TIMED_OUT = "a call that re-entered it", "submit more slowly"


@pytest.fixture
def pool(make_busy_pool):
    """A full pool, whose `submit` waits for `SHORT_TIMEOUT`."""
    return make_busy_pool(queue=SynchronousQueue(), rejection_policy=BlockPolicy(SHORT_TIMEOUT))


@pytest.mark.parametrize("method", ["map", "invoke_all", "invoke_any"])
def test_input_of_bulk_call_can_wait_for_capacity(pool, method):
    def generate_inputs():
        yield pool.submit(int)

    with pytest.raises(RejectedExecutionError, match=TIMED_OUT):
        getattr(pool, method)(*[id] * (method == "map"), generate_inputs())


def test_policy_can_wait_for_capacity_only_for_its_own_task(pool):
    def offer_and_submit(task, pool):
        assert not pool.offer(task, SHORT_TIMEOUT)
        pool.rejection_policy = BlockPolicy(SHORT_TIMEOUT)
        with pytest.raises(RejectedExecutionError, match=REENTERED):
            pool.submit(int)

    pool.rejection_policy = offer_and_submit
    assert TIMED_OUT in str(pool.submit(int).exception(0))


@pytest.mark.parametrize("module_name", ["application", "verified_pool.model.workloads"])
def test_thread_factory_cannot_wait_inside_submit_of_view(pool, module_name):
    """The checker's modules are inside the package, but count as a user's code."""

    def submit_and_decline(_):
        try:
            pool.submit(int)
        except RuntimeError as error:
            errors.append(error)

    errors, names = [], {"__name__": module_name, "__builtins__": __builtins__}
    pool.thread_factory = FunctionType(
        submit_and_decline.__code__, names, closure=submit_and_decline.__closure__
    )
    pool.resize(max_workers=2)
    with pytest.raises(RejectedExecutionError, match="no thread"):
        pool.with_options().submit(int)
    assert errors and all(REENTERED in str(error) for error in errors)


def test_thread_factory_can_shut_down_and_wait_inside_prestart(make_pool):
    pool = make_pool(1, thread_factory=lambda target: pool.shutdown())
    assert not BackgroundCall(pool.prestart_core_worker).result()
    assert pool.is_terminated()


def test_zero_timeout_waits_work_on_worker(make_pool):
    pool = make_pool(1)
    future = pool.submit(lambda: (pool.await_termination(0), pool.wait_until_idle(0)))
    assert future.result(TEST_TIMEOUT) == (False, False)


def test_call_into_other_pool_does_not_reenter_resurrected_pool(make_pool, blocker):
    """The collector has cleared the core's weak reference, and some frames' first argument is None too."""

    class Owner:
        def __del__(self):
            pools.append(self.pool)

    def submit_to_full_pool():
        with pytest.raises(RejectedExecutionError, match=TIMED_OUT):
            pool.submit(int)

    owner, pools, other_pool = Owner(), [], make_pool(1)
    owner.cycle = owner
    owner.pool = ThreadPoolExecutor(1, queue=SynchronousQueue(), rejection_policy=BlockPolicy(0.001))
    del owner
    gc.collect()
    with pools.pop() as pool:
        try:
            blocker.block_workers(pool)
            for_each_injection_point(lambda point: point.run(other_pool.wait_until_idle, submit_to_full_pool))
        finally:
            blocker.release()
