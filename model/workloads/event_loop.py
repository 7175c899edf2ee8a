"""An event loop that the scheduler can drive."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, cast

from .. import engine

AnyCoroutine = Coroutine[Any, Any, Any]


class VirtualLoop:
    """The part of an event loop that asyncio's futures and the pool use. Its coroutines need no `Task`."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.wakeup_count = 0  # of calls to `call_soon_threadsafe`
        self.timers: list[asyncio.Handle] = []
        self._is_closed = False
        self._cleanup = cleanup
        self._ready: deque[Callable[[], object]] = deque()
        self._awaited: dict[AnyCoroutine, asyncio.Future[Any]] = {}

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=cast("asyncio.AbstractEventLoop", self))

    def get_debug(self) -> bool:
        return False

    def close(self) -> None:
        engine.yield_point("the loop's queue")
        self._is_closed = True

    def is_closed(self) -> bool:
        engine.yield_point("the loop's queue")
        return self._is_closed

    def call_soon(self, callback: Callable[..., object], *args: object, context: object = None) -> None:
        self._ready.append(partial(callback, *args))  # only the loop's thread calls this, so it is no step

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: object) -> None:
        if self.is_closed():
            raise RuntimeError("Event loop is closed")
        self.wakeup_count += 1
        self.call_soon(callback, *args)

    def call_later(self, delay: float, callback: Callable[..., object], *args: object) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, cast("asyncio.AbstractEventLoop", self))

        def expire() -> None:
            engine.sleep(delay)
            self.call_soon_threadsafe(lambda: handle.cancelled() or callback(*args))

        engine.spawn("timer", expire)
        self.timers.append(handle)
        return handle

    def start_coroutine(self, coroutine: AnyCoroutine) -> None:
        """Run `coroutine` until it first suspends."""
        self._cleanup.callback(coroutine.close)
        self._resume(coroutine)

    def get_awaited_future(self, coroutine: AnyCoroutine) -> asyncio.Future[Any]:
        return self._awaited[coroutine]

    def cancel_coroutine(self, coroutine: AnyCoroutine) -> None:
        """Cancel the future that `coroutine` awaits, if it is suspended."""
        if coroutine in self._awaited:
            self._awaited[coroutine].cancel()

    def run_until_idle(self) -> None:
        """Run callbacks until no coroutine is suspended."""
        while self._awaited:
            engine.wait_until(self._ready.__len__, "the loop to be woken", location="the loop's queue")
            engine.yield_point("the loop's queue")
            self._ready.popleft()()

    def run_iterations(self, count: int = 1) -> None:
        """Run the callbacks that are ready, `count` times, without blocking."""
        for _ in range(count):
            engine.yield_point("the loop's queue")
            for _ in range(len(self._ready)):
                self._ready.popleft()()

    def _resume(self, coroutine: AnyCoroutine) -> None:
        self._awaited.pop(coroutine, None)
        with suppress(StopIteration):
            future = self._awaited[coroutine] = coroutine.send(None)
            future._asyncio_future_blocking = False
            future.add_done_callback(lambda _: self._resume(coroutine))


@contextmanager
def install_loop() -> Iterator[VirtualLoop]:
    """Make a new loop the running one. All logical threads share it, because they share one real thread."""
    with ExitStack() as cleanup:
        loop = VirtualLoop(cleanup)
        cleanup.callback(asyncio._set_running_loop, asyncio._get_running_loop())
        asyncio._set_running_loop(cast("asyncio.AbstractEventLoop", loop))
        yield loop
