"""A workload for a signal inside a call on a queue that serves no pool."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from .. import engine
from .base import Workload, WorkloadContext
from .signal_handlers import HandlerError

QUEUES: dict[str, Callable[[], Any]] = {
    "linked": partial(vp.LinkedBlockingQueue, 3),
    "deque": partial(vp.LinkedBlockingDeque, 3),
    "priority": partial(vp.PriorityBlockingQueue, capacity=3),
    "delay": partial(vp.DelayQueue, capacity=3),
}
METHODS = ("offer", "poll", "remove", "peek", "drain")


@dataclass(frozen=True)
class QueueSignalWorkload(Workload):
    """One call on a queue that holds item 1. `handler` is "raises", "offer", "poll", or None for Ctrl-C."""

    feature = "queue-signal"
    liveness_property = worker_properties.signal_preserves_queue_items

    queue: str
    method: str
    handler: str | None = None

    def execute(self, context: WorkloadContext) -> None:
        queue = QUEUES[self.queue]()

        def make_call(method: str, new_item: int) -> None:
            removed_items = []
            if method == "offer" and queue.offer(new_item):
                context.record(EventType.ACCEPT, new_item)
            elif method == "remove":
                removed_items = [1] * queue.remove(1)
            elif method == "poll":
                removed_items = [queue.poll()]
            elif method == "drain":
                removed_items = queue.drain()
            elif method == "peek":
                queue.peek()
            for item in filter(None, removed_items):
                context.record(EventType.YIELD, item)

        def handle_signal() -> None:
            if self.handler is None or self.handler == "raises":
                context.record(EventType.RAISE)
                raise HandlerError if self.handler else engine.InjectedInterrupt
            make_call(self.handler, 3)

        make_call("offer", 1)
        try:
            with engine.interruptible(handle_signal) if context.has_signals else nullcontext():
                make_call(self.method, 2)
        except (engine.InjectedInterrupt, HandlerError):
            context.record(EventType.CATCH)
        make_call("offer", 4)
        context.record(EventType.PROBE, 0, len(queue))
        make_call("drain", 0)
