"""The standard classes' members, and the idioms by which programs reach past their documented API."""

import asyncio
import concurrent.futures as cf
import contextvars
import inspect
import queue
import sys
import typing
import warnings
from unittest import mock

import pytest
import verified_pool as vp
from harness import TEST_TIMEOUT, BackgroundCall

# Inherited methods that were read and found to work on our classes, or to be unreachable from them.
REVIEWED_METHODS = {
    "__class_getitem__": "only creates a generic alias",
    "__enter__": "returns self",
    "_Future__get_result": "called only by the standard result(), which we override",
    "_invoke_callbacks": "called only by the standard completion methods, which we override",
    "_adjust_thread_count": "called only by the standard submit(), which never runs on our pool",
    "_initializer_failed": "called only by the standard worker loop",
    "prepare_context": "called only by the standard constructor",
}


def list_methods(cls):
    """Return the names of the methods and properties that `cls` itself defines."""
    return {name for name, member in vars(cls).items() if hasattr(member, "__get__")} - {
        "__dict__",
        "__weakref__",
    }


def find_unreviewed_methods(cls):
    inherited, overridden = set(), set()
    for base in cls.__mro__[:-1]:
        if base.__module__.startswith("concurrent."):
            inherited |= list_methods(base)
        else:
            overridden |= set(vars(base))
    return inherited - overridden - set(REVIEWED_METHODS)


@pytest.mark.parametrize("cls", [vp.Future, vp.ThreadPoolExecutor])
def test_every_inherited_method_is_overridden_or_reviewed(cls):
    assert find_unreviewed_methods(cls) == set()


def test_new_standard_method_is_detected(monkeypatch):
    monkeypatch.setattr(cf.Future, "_new_method", lambda self: None, raising=False)
    assert find_unreviewed_methods(vp.Future) == {"_new_method"}


@pytest.mark.parametrize(
    ("standard_class", "our_class"), [(cf.Future, vp.Future), (cf.ThreadPoolExecutor, vp.ThreadPoolExecutor)]
)
def test_overrides_accept_standard_parameter_names(standard_class, our_class):
    for name, method in inspect.getmembers(standard_class, inspect.isfunction):
        parameters = inspect.signature(method).parameters.values()
        keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if not name.startswith("_") or name == "__init__":
            assert keywords - {"self"} <= set(inspect.signature(getattr(our_class, name)).parameters), name


def test_every_attribute_of_future_class_can_be_read():
    attributes = {name: getattr(vp.Future, name) for name in dir(vp.Future)}
    assert attributes["result"] is vp.Future.result


def list_public_callables():
    for name in vp.__all__:
        exported = getattr(vp, name)
        if callable(exported):
            yield name, exported
        members = [item for base in getattr(exported, "__mro__", ()) for item in vars(base).items()]
        for attribute, member in members:
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            is_public = not attribute.startswith("_") or attribute.endswith("__")
            if is_public and inspect.isfunction(function) and function.__module__.startswith("verified_pool"):
                yield f"{name}.{attribute}", function


def test_type_hints_of_every_public_callable_resolve():
    failures, callables = {}, dict(list_public_callables())
    for name, function in callables.items():
        try:
            typing.get_type_hints(function)
        except Exception as error:
            failures[name] = error
    assert "ThreadPoolExecutor.submit" in callables
    assert failures == {}


@pytest.mark.parametrize("is_done_first", [False, True])
@pytest.mark.parametrize("outcome", ["result", "exception", "cancelled"])
def test_asyncio_copies_every_outcome(make_busy_pool, blocker, outcome, is_done_first):
    """Python 3.15 reads the outcome through `Future._get_snapshot`."""
    future = make_busy_pool().submit(divmod, 1, outcome == "result")

    async def main():
        awaitable = None if is_done_first else asyncio.wrap_future(future)
        future.cancel() if outcome == "cancelled" else blocker.release()
        cf.wait([future])
        awaitable = awaitable or asyncio.wrap_future(future)
        return await asyncio.wait_for(asyncio.gather(awaitable, return_exceptions=True), TEST_TIMEOUT)

    expected = {"result": tuple, "exception": ZeroDivisionError, "cancelled": asyncio.CancelledError}
    assert [type(value) for value in asyncio.run(main())] == [expected[outcome]]


@pytest.fixture(params=[cf.ThreadPoolExecutor, vp.ThreadPoolExecutor], ids=["standard", "verified"])
def pool_class(request):
    """Running each idiom on the standard pool too shows that it is one."""
    return request.param


@pytest.fixture
def blocked_pool(pool_class, blocker):
    with pool_class(1) as pool:
        blocker.block_workers(pool)
        yield pool
        blocker.release()


def test_work_queue_is_a_live_view(blocked_pool):
    work_queue = blocked_pool._work_queue
    assert (work_queue.qsize(), work_queue.empty()) == (0, True)
    blocked_pool.submit(int)
    assert (work_queue.qsize(), work_queue.empty()) == (1, False)


def test_draining_work_queue_removes_tasks_in_order(blocked_pool, blocker):
    executed = []
    futures = [blocked_pool.submit(executed.append, number) for number in range(3)]
    work_queue = blocked_pool._work_queue
    items = [work_queue.get_nowait(), work_queue.get(block=False), work_queue.get(timeout=1)]
    assert [item.future for item in items] == futures
    for get_item in (work_queue.get_nowait, lambda: work_queue.get(timeout=0.001)):
        with pytest.raises(queue.Empty):
            get_item()
    blocker.release()
    blocked_pool.shutdown()
    assert executed == []


def test_custom_waiter_is_told_the_outcome(blocked_pool, blocker):
    futures, waiter = [blocked_pool.submit(divmod, 1, divisor) for divisor in (1, 0)], mock.Mock()
    for future in futures:
        with future._condition:
            future._waiters.append(waiter)
    blocker.release()
    blocked_pool.shutdown()
    assert waiter.method_calls == [mock.call.add_result(futures[0]), mock.call.add_exception(futures[1])]
    assert type(futures[1].exception()) is ZeroDivisionError


def test_standard_waiter_can_be_installed_directly(blocked_pool, blocker):
    future, waiter = blocked_pool.submit(int), cf._base._AllCompletedWaiter(1, stop_on_exception=False)
    with future._condition:
        future._waiters.append(waiter)
    blocker.release()
    assert waiter.event.wait(TEST_TIMEOUT)
    assert waiter.finished_futures == [future]


def test_assigning_work_queue_names_the_replacement(make_pool):
    with pytest.raises((AttributeError, TypeError), match="queue="):
        make_pool(1)._work_queue = queue.Queue(2)


@pytest.mark.parametrize("before_init", [False, True])
@pytest.mark.parametrize(("name", "value"), [("max_workers", 2), ("queue", ["own"]), ("state", "own")])
def test_subclass_can_set_attributes_that_the_standard_pool_lacks(pool_class, name, value, before_init):
    class Subclass(pool_class):
        def __init__(self):
            if before_init:
                setattr(self, name, value)
            super().__init__(max_workers=2)
            if not before_init:
                setattr(self, name, value)

    with Subclass() as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        assert getattr(pool, name) == value


@pytest.mark.parametrize("name", ["args", "kwargs", "fn", "priority", "delay", "task", "name", "key"])
def test_user_attribute_on_future_does_not_affect_its_task(blocked_pool, blocker, name):
    future = blocked_pool.submit(int, "f", base=16)
    setattr(future, name, "label")
    blocker.release()
    assert (future.result(TEST_TIMEOUT), getattr(future, name)) == (15, "label")


def test_max_workers_can_be_an_integral_float(pool_class):
    with pool_class(4 / 2) as pool:
        assert (pool._max_workers, pool.submit(abs, -1).result()) == (2, 1)


def test_private_attributes_can_be_read(pool_class):
    with pool_class(2, "prefix") as pool:
        assert pool.submit(abs, -1).result() == 1
        assert (pool._thread_name_prefix, len(pool._threads), pool._shutdown) == ("prefix", 1, False)
        assert not pool._broken
    assert pool._shutdown


def test_subclass_can_bound_submissions_by_overriding_submit(pool_class):
    class CountingPool(pool_class):
        submit_count = 0

        def submit(self, fn, /, *args, **kwargs):
            self.submit_count += 1
            return super().submit(fn, *args, **kwargs)

    with CountingPool(2) as pool:
        assert (list(pool.map(abs, [-1, -2])), pool.submit_count) == ([1, 2], 2)


@pytest.mark.skipif(not getattr(sys.flags, "thread_inherit_context", 0), reason="threads inherit no context")
class TestInheritedContext:
    def test_worker_starts_in_context_of_pool_creation(self, make_pool):
        variable = contextvars.ContextVar("variable")
        variable.set("constructor")
        pool = make_pool(1)
        variable.set("submitter")
        assert BackgroundCall(pool.submit, variable.get).result().result(TEST_TIMEOUT) == "constructor"
        pool.submit(variable.set, "task").result(TEST_TIMEOUT)
        assert variable.get() == "submitter"

    def test_catch_warnings_reaches_tasks(self, pool_class):
        with warnings.catch_warnings(record=True) as caught, pool_class(1) as pool:
            warnings.simplefilter("always")
            pool.submit(warnings.warn, "from a task").result()
        assert [str(warning.message) for warning in caught] == ["from a task"]
