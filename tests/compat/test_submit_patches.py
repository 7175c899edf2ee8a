"""Each way in which a tracing agent can patch the standard `submit`, without the agents themselves."""

import concurrent.futures as cf
from concurrent.futures import thread as standard_module
from functools import partial
from types import FunctionType

import pytest
from harness import TEST_TIMEOUT
from injection import for_each_injection_point
from verified_pool.task import _future

STANDARD_SUBMIT = cf.ThreadPoolExecutor.submit


def submit_wrapped(self, fn, /, *args, **kwargs):
    return self.original_submit(lambda: ("wrapped", fn(*args, **kwargs)))


def submit_wrapped_reading_queue(self, fn, /, *args, **kwargs):
    assert self._work_queue is not None
    return self.original_submit(lambda: ("wrapped", fn(*args, **kwargs)))


class SubmitDescriptor:
    def __get__(self, executor, owner=None):
        return self if executor is None else partial(submit_wrapped, executor)


@pytest.fixture(autouse=True)
def keep_original_submit(monkeypatch):
    """Gives the patches a copy of the standard `submit`, which replacing its `__code__` does not affect."""
    original = FunctionType(STANDARD_SUBMIT.__code__, vars(standard_module))
    monkeypatch.setattr(cf.ThreadPoolExecutor, "original_submit", original, raising=False)


@pytest.fixture
def set_submit(monkeypatch):
    return partial(monkeypatch.setattr, cf.ThreadPoolExecutor, "submit")


@pytest.mark.parametrize(
    "patch", [submit_wrapped_reading_queue, SubmitDescriptor()], ids=["function", "descriptor"]
)
def test_rebound_submit_wraps_every_task(make_pool, set_submit, patch):
    pool = make_pool(1)
    set_submit(patch)
    assert list(pool.map(abs, [-1, -2])) == [("wrapped", 1), ("wrapped", 2)]


@pytest.mark.parametrize("is_marked", [False, True], ids=["unmarked", "marked"])
def test_replaced_code_wraps_task(make_pool, monkeypatch, is_marked):
    """Only an attribute distinguishes a patch that rewrites the standard bytecode from the original."""
    patch = submit_wrapped_reading_queue if is_marked else submit_wrapped
    monkeypatch.setattr(STANDARD_SUBMIT, "__code__", patch.__code__)
    if is_marked:
        monkeypatch.setattr(STANDARD_SUBMIT, "is_patched", True, raising=False)
    assert make_pool(1).submit(abs, -1).result(TEST_TIMEOUT) == ("wrapped", 1)


def test_done_callback_of_patch_receives_our_future(make_pool, set_submit):
    def submit_with_callback(self, *call):
        future = self.original_submit(*call)
        future.add_done_callback(finished_futures.append)
        return future

    pool, finished_futures = make_pool(1), []
    set_submit(submit_with_callback)
    future = pool.submit(int)
    pool.shutdown()
    assert finished_futures == [future]


def test_call_that_patch_runs_itself_is_not_repeated(make_pool, set_submit):
    def submit_inline(_, fn):
        future = cf.Future()
        future.set_result(fn())
        return future

    set_submit(submit_inline)
    assert make_pool(1).submit([2, 1].pop).result(TEST_TIMEOUT) == 1


def test_submit_works_after_standard_pools_have_shut_down(make_pool, set_submit, monkeypatch):
    set_submit(submit_wrapped)
    monkeypatch.setattr(standard_module, "_shutdown", True)  # as when the main thread has ended
    assert make_pool(1).submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_submit_takes_no_lock_after_patch_from_before_import_is_removed(make_pool, monkeypatch):
    monkeypatch.setattr(_future, "ORIGINAL_SUBMIT", None)
    monkeypatch.setattr(standard_module, "_global_shutdown_lock", None)
    assert make_pool(1).submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_signal_handler_can_submit_inside_patched_submit(make_busy_pool, set_submit, monkeypatch):
    class NonBlockingLock:
        is_locked = False

        def __enter__(self):
            assert not self.is_locked, "the standard submit would deadlock on its own lock"
            self.is_locked = True

        def __exit__(self, *_):
            self.is_locked = False

    def run_case(point):
        queued_count = len(pool.queue)
        point.run(partial(pool.submit, int), partial(pool.submit, int))
        assert len(pool.queue) - queued_count == 1 + bool(point.location)

    pool = make_busy_pool()
    set_submit(submit_wrapped)
    monkeypatch.setattr(standard_module, "_global_shutdown_lock", NonBlockingLock())
    for_each_injection_point(run_case)
