"""Invalid input raises immediately, names the value and the rule, and changes nothing."""

from datetime import timedelta
from enum import IntEnum

import pytest
from harness import LONG_TIMEOUT, TEST_TIMEOUT, LifoTaskQueue
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    DelayQueue,
    Future,
    LinkedBlockingQueue,
    PriorityBlockingQueue,
    RejectedExecutionError,
    ScheduledThreadPoolExecutor,
    SynchronousQueue,
    ThreadPoolExecutor,
    sleep,
)
from verified_pool.model.workloads.invalid_calls import INVALID_CALLS, describe_pool

NAN = float("nan")
INVALID_SIZES = [(True, TypeError), (NAN, TypeError), ("2", TypeError), (-1, ValueError)]
INVALID_DURATIONS = [(True, TypeError), ("1", TypeError), (NAN, ValueError)]
INVALID_MUTABLE_OPTIONS = {
    "max_workers": [*INVALID_SIZES, (0, ValueError), (2**29, ValueError), (1, ValueError)],
    "core_workers": [*INVALID_SIZES, (2.0, TypeError), (5, ValueError), (2**29, ValueError)],
    "keep_alive": [
        *INVALID_DURATIONS,
        (None, TypeError),
        (-1, ValueError),
        (timedelta(seconds=-1), ValueError),
    ],
    "allow_core_timeout": [("yes", TypeError)],
    "rejection_policy": [("abort", TypeError)],
    "thread_factory": [(3, TypeError)],
}
INVALID_CONSTRUCTOR_OPTIONS = {
    "queue": [([], TypeError), (LinkedBlockingQueue, TypeError), (10, TypeError)],
    "growth": [("threads", TypeError)],
    "initializer": [(3, TypeError)],
    "propagate_context": [("no", TypeError)],
    "daemon": [("no", TypeError)],
}


def create_params(table):
    return [
        pytest.param(name, value, error, id=f"{name}={value!r}")
        for name, values in table.items()
        for value, error in values
    ]


def assert_rejected(call, name, value, error):
    with pytest.raises(error, match="must") as raised:
        call()
    assert name in str(raised.value)
    assert repr(value) in str(raised.value)


@pytest.mark.parametrize(("error", "message", "call"), INVALID_CALLS, ids=[row[1] for row in INVALID_CALLS])
def test_invalid_call_raises_and_changes_nothing(make_pool, error, message, call):
    pool = make_pool(1, pool_class=ScheduledThreadPoolExecutor)
    pool.schedule(LONG_TIMEOUT, int)
    description = describe_pool(pool)
    with pytest.raises(error) as raised:
        call(pool)
    assert message in str(raised.value)
    assert describe_pool(pool) == description


@pytest.mark.parametrize(
    ("name", "value", "error"), create_params(INVALID_MUTABLE_OPTIONS | INVALID_CONSTRUCTOR_OPTIONS)
)
def test_constructor_rejects_invalid_option(name, value, error):
    queue = LinkedBlockingQueue()
    options = {"max_workers": 4, "core_workers": 2, "queue": queue, name: value}
    assert_rejected(lambda: ThreadPoolExecutor(**options), name, value, error)
    assert ThreadPoolExecutor(1, queue=queue).queue is queue


@pytest.mark.parametrize(("name", "value", "error"), create_params(INVALID_MUTABLE_OPTIONS))
def test_setter_rejects_invalid_value(make_pool, name, value, error):
    def apply_change():
        pool.resize(**{name: value}) if name.endswith("workers") else setattr(pool, name, value)

    pool = make_pool(4, core_workers=2)
    before = [getattr(pool, setting) for setting in INVALID_MUTABLE_OPTIONS]
    assert_rejected(apply_change, name, value, error)
    assert [getattr(pool, setting) for setting in INVALID_MUTABLE_OPTIONS] == before


def test_unbounded_queue_does_not_warn_if_core_size_is_the_maximum(recwarn):
    ThreadPoolExecutor(4, queue=LinkedBlockingQueue())
    assert not recwarn


def test_partly_invalid_resize_changes_neither_size(make_pool):
    pool = make_pool(4)
    with pytest.raises(ValueError):
        pool.resize(core_workers=-1, max_workers=8)
    assert (pool.core_workers, pool.max_workers) == (4, 4)


def test_largest_max_workers_is_accepted(make_pool):
    assert make_pool(2**29 - 1).submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_core_timeout_requires_positive_keep_alive(make_pool):
    for apply_change in (
        lambda: make_pool(1, keep_alive=0, allow_core_timeout=True),
        lambda: setattr(make_pool(1, keep_alive=0), "allow_core_timeout", True),
        lambda: setattr(make_pool(1, allow_core_timeout=True), "keep_alive", 0),
    ):
        assert_rejected(apply_change, "keep_alive", 0, ValueError)


@pytest.mark.parametrize("queue_class", [LinkedBlockingQueue, SynchronousQueue, DelayQueue, LifoTaskQueue])
def test_queue_cannot_be_shared_between_pools(make_pool, queue_class):
    queue = queue_class()
    first = make_pool(1, queue=queue)
    assert_rejected(lambda: make_pool(1, queue=queue), "another pool", queue, ValueError)
    assert first.submit(abs, -1).result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize(
    "submit_method",
    [
        lambda pool, task: pool.submit(task),
        lambda pool, task: pool.execute(task),
        lambda pool, task: pool.map(task, [1]),
        lambda pool, task: pool.invoke_all([int, task]),
        lambda pool, task: pool.invoke_any([int, task]),
    ],
    ids=["submit", "execute", "map", "invoke_all", "invoke_any"],
)
@pytest.mark.parametrize("task", [None, "print"])
def test_task_must_be_callable(make_pool, submit_method, task):
    pool = make_pool(1)
    assert_rejected(lambda: submit_method(pool, task), "callable", task, TypeError)
    assert not any(pool.stats())


@pytest.mark.parametrize(("value", "error"), INVALID_DURATIONS, ids=repr)
def test_invalid_timeout_delay_or_priority_is_rejected(make_pool, value, error):
    pool, delay_pool, priority_pool = (
        make_pool(1, queue=queue) for queue in (None, DelayQueue(), PriorityBlockingQueue())
    )
    for name, call in [
        ("timeout", lambda: pool.await_termination(value)),
        ("timeout", lambda: pool.map(abs, [1], timeout=value)),
        ("timeout", lambda: pool.invoke_all([int], value)),
        ("timeout", lambda: pool.invoke_any([int], value)),
        ("timeout", lambda: Future().result(value)),
        ("timeout", lambda: LinkedBlockingQueue().poll(value)),
        ("timeout", lambda: BlockPolicy(value)),
        ("seconds", lambda: sleep(value)),
        ("delay", lambda: delay_pool.submit_delayed(value, int)),
        ("priority", lambda: priority_pool.submit_prioritized(value, int)),
    ]:
        assert_rejected(call, name, value, error)
    assert not any((*pool.stats(), *delay_pool.stats(), *priority_pool.stats()))


def test_int_enum_priority_is_not_rounded_to_float(make_pool):
    priority = IntEnum("Priority", {"LOWEST": 2**53 + 1}).LOWEST
    assert make_pool(1, queue=PriorityBlockingQueue()).submit_prioritized(priority, int).priority == 2**53 + 1


def test_rejection_message_gives_reason_sizes_and_remedy(make_pool):
    pool = make_pool(1)
    pool.shutdown()
    with pytest.raises(RejectedExecutionError) as raised:
        pool.submit(int)
    assert str(raised.value) == (
        "cannot schedule new futures after shutdown (workers=0, core_workers=1, max_workers=1, queued=0); "
        "a pool cannot be restarted"
    )


@pytest.mark.parametrize(("value", "error"), [*INVALID_SIZES, (2.0, TypeError), (0, ValueError)], ids=repr)
def test_invalid_capacity_or_buffersize_is_rejected(make_pool, value, error):
    queue = LinkedBlockingQueue(3)
    for name, call in [
        ("capacity", lambda: ArrayBlockingQueue(value)),
        ("capacity", lambda: DelayQueue(capacity=value)),
        ("capacity", lambda: setattr(queue, "capacity", value)),
        ("buffersize", lambda: make_pool(1).map(abs, [1], buffersize=value)),
    ]:
        assert_rejected(call, name, value, error)
    assert queue.capacity == 3


def test_synchronous_queue_takes_no_priority_or_delay(make_pool):
    pool = make_pool(1, queue=SynchronousQueue())
    with pytest.raises(TypeError, match="queue=PriorityBlockingQueue"):
        pool.submit_prioritized(1, int)
    with pytest.raises(TypeError, match="queue=DelayQueue"):
        pool.submit_delayed(1, int)


@pytest.mark.parametrize("name", ["core_workers", "max_workers", "state", "queue", "_threads", "_broken"])
def test_own_attribute_does_not_affect_pool(make_pool, name):
    pool = make_pool(2)
    setattr(pool, name, 1)
    assert getattr(pool, name) == 1
    assert pool.prestart_core_workers() == 2
    assert pool.submit(abs, -1).result() == 1


def test_shadowable_property_is_documented_on_class():
    assert ThreadPoolExecutor.max_workers.__doc__.startswith("The most workers")
