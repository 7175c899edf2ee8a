"""How a queue compares, validates and releases its items and their keys."""

import math
import weakref
from datetime import timedelta
from typing import NamedTuple
from unittest.mock import ANY

import pytest
from harness import LONG_TIMEOUT, SHORT_TIMEOUT, Payload
from verified_pool import DelayQueue, Future, PriorityBlockingQueue, SynchronousQueue
from verified_pool.core import _pool_core


class Timer(NamedTuple):
    delay: object


@pytest.mark.parametrize(
    ("stored", "argument"), [(math.nan, math.nan), (ANY, Future())], ids=["nan", "future"]
)
def test_remove_matches_by_identity_or_equality(stored, argument):
    queue = DelayQueue(key=lambda _: 0)
    queue.put("head")
    queue.put(stored)
    assert queue.remove(argument)
    assert queue.drain() == ["head"]


def test_priority_needs_only_less_than():
    class Priority(int):
        def __ne__(self, other):
            raise TypeError("a Priority does not support !=")

    queue = PriorityBlockingQueue(key=Priority)
    for item in (2, 1):
        queue.put(item)
    assert queue.drain() == [1, 2]


def test_key_of_last_cancelled_task_is_not_compared(make_busy_pool):
    pool = make_busy_pool(queue=PriorityBlockingQueue(key=lambda task: task.args[0]))
    assert pool.submit(str, "text").cancel()
    assert [pool.submit(str, 1)] == list(pool.queue)


def test_delay_may_be_a_timedelta_and_negative_means_zero():
    queue, timers = DelayQueue(), [Timer(0), Timer(-LONG_TIMEOUT), Timer(timedelta(seconds=LONG_TIMEOUT))]
    for timer in timers:
        queue.put(timer)
    assert (queue.drain(), list(queue)) == (timers[:2], timers[2:])


@pytest.mark.parametrize(
    ("delay", "error_type"), [("1", TypeError), (True, TypeError), (math.nan, ValueError)]
)
def test_invalid_delay_is_rejected(delay, error_type):
    queue = DelayQueue()
    with pytest.raises(error_type, match="delay must be a number of seconds"):
        queue.put(Timer(delay))
    assert len(queue) == 0


def test_key_of_delay_queue_must_be_callable():
    with pytest.raises(TypeError, match="key must be a callable, not 1"):
        DelayQueue(key=1)


def test_synchronous_queue_releases_item_of_timed_out_offer():
    queue, item = SynchronousQueue(), Payload()
    reference = weakref.ref(item)
    assert not queue.offer(item, SHORT_TIMEOUT)
    del item
    assert reference() is None


def test_padding_for_cancelled_tasks_is_bounded_by_the_backlog(make_busy_pool, monkeypatch):
    monkeypatch.setattr(_pool_core, "HAS_GIL", False)
    pool = make_busy_pool()
    backlog = [pool.submit(int) for _ in range(300)]
    for _ in range(2 * len(backlog)):
        pool.submit(int).cancel()
    assert 0 < len(pool.queue._storage._padding) < len(backlog)
