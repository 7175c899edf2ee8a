"""Calling into an event loop from other threads, with one loop wake-up for a batch of callbacks."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import Any, Protocol
from weakref import WeakValueDictionary


class LoopCallback(Protocol):
    def _run_on_loop(self) -> None:
        """May be called more than once."""


class LoopCallbackQueue:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.callbacks: deque[LoopCallback] = deque()
        self.is_drain_scheduled = False
        self.admission_queues: dict[object, Any] = {}  # this loop's `AsyncAdmissionQueue` for each pool core

    def post(self, callback: LoopCallback) -> None:
        self.callbacks.append(callback)
        if not self.is_drain_scheduled:
            self._schedule_drain()

    def _schedule_drain(self) -> None:
        try:
            self.is_drain_scheduled = True
            self.loop.call_soon_threadsafe(self._drain)
        except BaseException as error:
            self.is_drain_scheduled = False
            if not (isinstance(error, RuntimeError) and self.loop.is_closed()):
                raise
            self.callbacks.clear()

    def _drain(self) -> None:
        callbacks = self.callbacks
        try:
            # First, so that a callback posted too late for this batch schedules another (coroutine_resumes).
            self.is_drain_scheduled = False
            for _ in range(len(callbacks)):
                callbacks[0]._run_on_loop()
                callbacks.popleft()
        except BaseException:
            self._schedule_drain()
            raise


# By the id of the loop. A queue holds its loop, and lives only while something is being awaited.
_queues_by_loop: WeakValueDictionary[int, LoopCallbackQueue] = WeakValueDictionary()


def get_loop_callback_queue() -> LoopCallbackQueue:
    loop = asyncio.get_running_loop()
    queue = _queues_by_loop.get(id(loop))
    if queue is None:
        queue = _queues_by_loop[id(loop)] = LoopCallbackQueue(loop)
    return queue
