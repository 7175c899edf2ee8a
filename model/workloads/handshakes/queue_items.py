"""How a queue compares, finds and releases its items, and what that costs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from datetime import timedelta
from functools import cmp_to_key, partial
from typing import Any

import verified_pool as vp

from ... import engine
from ..edge_cases import capture_error, raise_error
from ..signal_handlers import HandlerError
from .runner import Payload, Runner, expect_result


class _ComparedItem:
    """Equals no other item, and calls `on_comparison` with the number of its comparisons so far."""

    def __init__(self, on_comparison: Callable[[int], object]) -> None:
        self.on_comparison, self.comparison_count = on_comparison, 0

    def __eq__(self, other: object) -> bool:
        self.comparison_count += 1
        self.on_comparison(self.comparison_count)
        return False


def fill_queue(queue: Any, *items: object) -> Any:
    """Insert `items` into `queue`, and return it."""
    for item in items:
        queue.put(item)
    return queue


def count_steps(function: Callable[..., object], *args: object) -> int:
    """Return the number of accesses, built-in calls and loop iterations of the pool in `function(*args)`."""
    start_tick = engine.get_tick_count()
    function(*args)
    return engine.get_tick_count() - start_tick


@expect_result([(False, 0), (False, 1)], preemptions=0)
def _time_out_offer_to_full_queue(runner: Runner) -> object:
    queue = fill_queue(vp.ArrayBlockingQueue(1), 1)
    start_time = engine.get_virtual_time()
    return [(queue.offer(2, t), engine.get_virtual_time() - start_time) for t in (-1, timedelta(seconds=1))]


@expect_result((True, True, ["head"]), preemptions=0)
def _remove_identical_or_equal_item(runner: Runner) -> object:
    class EqualToFutures:
        def __eq__(self, other: object) -> bool:
            return isinstance(other, vp.Future)

    queue = fill_queue(vp.DelayQueue(), "head", math.nan, EqualToFutures())
    return queue.remove(math.nan), queue.remove(vp.Future()), queue.drain()


@expect_result(0, preemptions=0, variants=["standalone", "subclass-in-pool"])
def _remove_head_in_constant_time(runner: Runner, variant: str) -> object:
    class OverridingQueue(vp.PriorityBlockingQueue[int]):
        def __len__(self) -> int:
            return super().__len__()

    def count_removal_steps(item_count: int) -> int:
        queue = OverridingQueue()
        if variant == "subclass-in-pool":
            runner.create_pool(1, queue=queue)
        return count_steps(queue.remove, fill_queue(queue, *range(item_count)).peek())

    return count_removal_steps(200) - count_removal_steps(2)


@expect_result((True, 2), preemptions=0, variants=["put", "poll", "poll_last"])
def _remove_against_call_in_each_comparison(runner: Runner, variant: str) -> object:
    """Other threads do not starve `remove`: it compares an item once in a snapshot, and once in the queue."""
    queue = vp.LinkedBlockingDeque[object]()
    call = partial(queue.put, 4) if variant == "put" else getattr(queue, variant)
    item = _ComparedItem(lambda count: count <= 2 and runner.start(call))
    fill_queue(queue, 0, 1, item, "target", 2, 3)
    return runner.call(queue.remove, "target"), item.comparison_count


@expect_result((HandlerError, 2), preemptions=0)
def _raise_in_comparison_of_remove(runner: Runner) -> object:
    def raise_in_second_comparison(count: int) -> None:
        if count == 2:
            raise HandlerError("deque mutated during iteration")  # the item's own deque

    queue = fill_queue(vp.LinkedBlockingQueue(), _ComparedItem(raise_in_second_comparison), "target")
    return capture_error(queue.remove, "target"), len(queue)


@expect_result([1, 2], preemptions=0)
def _order_keys_by_less_than_only(runner: Runner) -> object:
    class Key(int):
        __eq__ = __ne__ = raise_error  # type: ignore[assignment]

    return fill_queue(vp.PriorityBlockingQueue[int](key=Key), 2, 1).drain()


@expect_result((IndexError, [0]), preemptions=0)
def _raise_in_built_in_comparison_of_keys(runner: Runner) -> object:
    """The comparison `[][0]` raises with no Python frame, as one of an extension type does."""
    get_item: Any = operator.getitem
    queue = fill_queue(vp.PriorityBlockingQueue(key=cmp_to_key(get_item)), 0)
    return capture_error(queue.put, []), queue.drain()


@expect_result(0, preemptions=0)
def _release_item_of_timed_out_transfer(runner: Runner) -> object:
    queue = vp.SynchronousQueue[Payload]()
    queue.offer(Payload(), 1)
    return runner.count_retained(Payload, queue)
