"""Rows for the six queues used on their own, against their counterparts in `queue`."""

from __future__ import annotations

import itertools
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import verified_pool as vp
from measurement import OURS, STANDARD, Row, Sampler, repeat_sample, time_per_operation

QueueFactory = Callable[[], Any]


def create_shuffled_items(item_count: int) -> list[int]:
    return random.Random(0).sample(range(item_count), item_count)


def _sample_transfer(factory: QueueFactory, take_method_name: str) -> Sampler:
    """Time `put` on one thread against a blocking take on another."""

    def take_sample(item_count: int) -> float:
        items, channel = create_shuffled_items(item_count), factory()
        put, take = channel.put, getattr(channel, take_method_name)

        def transfer() -> list[int]:
            taken: list[int] = []
            consumer = threading.Thread(target=lambda: taken.extend([take() for _ in items]))
            consumer.start()
            for item in items:
                put(item)
            consumer.join()
            return taken

        return time_per_operation(item_count, transfer, sorted(items), is_ordered=False)

    return repeat_sample(take_sample)


def compare_transfer(factory: QueueFactory, standard_factory: QueueFactory) -> dict[str, Sampler]:
    return {OURS: _sample_transfer(factory, "take"), STANDARD: _sample_transfer(standard_factory, "get")}


class _ImmediateDelayQueue(queue.PriorityQueue[Any]):
    """A lower bound for a delay queue built on `PriorityQueue`: it orders by due time, but never waits."""

    def _put(self, item: Any) -> None:
        super()._put((time.monotonic() + getattr(item, "delay", 0), next(self.sequence), item))

    def _get(self) -> Any:
        due_time, _, item = super()._get()
        return item if due_time <= time.monotonic() else None

    sequence = itertools.count()


TRANSFERS = {
    "`LinkedBlockingQueue`, against `Queue`": compare_transfer(vp.LinkedBlockingQueue, queue.Queue),
    "`LinkedBlockingDeque`, against `Queue`": compare_transfer(vp.LinkedBlockingDeque, queue.Queue),
    "`PriorityBlockingQueue`, against `PriorityQueue`": compare_transfer(
        vp.PriorityBlockingQueue, queue.PriorityQueue
    ),
    "`DelayQueue`, against a `PriorityQueue` of due times": compare_transfer(
        vp.DelayQueue, _ImmediateDelayQueue
    ),
    "`ArrayBlockingQueue(16)`, against `Queue(16)`": compare_transfer(
        partial(vp.ArrayBlockingQueue, 16), partial(queue.Queue, 16)
    ),
    "`SynchronousQueue`, against `Queue(1)`": compare_transfer(vp.SynchronousQueue, partial(queue.Queue, 1)),
}


def create_rows() -> Iterator[Row]:
    for name, samplers in TRANSFERS.items():
        item_count = 2000 if "Synchronous" in name else 20_000
        yield Row(name, item_count, samplers, is_headline="Deque" not in name and "Delay" not in name)
