"""An asyncio service that sheds load, exports metrics, resizes live and drains on SIGTERM.

    python examples/service.py [--port N] [--drain SECONDS]

    GET  /work?seconds=0.1             blocking work on the pool, or 503 at once if the pool is full
    GET  /metrics                      Prometheus metrics
    POST /resize?workers=8&capacity=4  change the pool's size and its queue's

It listens on loopback only, and prints its address. Needs `verified-pool[prometheus]` and Unix.
"""

from __future__ import annotations

import argparse
import asyncio
import signal
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import parse_qsl, urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from verified_pool import (
    ArrayBlockingQueue,
    Future,
    Growth,
    Interrupted,
    PrometheusCollector,
    RejectedExecutionError,
    ThreadPoolExecutor,
    sleep,
)

Response = tuple[HTTPStatus, str]
REQUEST_TIMEOUT_SECONDS = 5


def run_blocking_work(seconds: float) -> str:
    sleep(seconds)  # unlike time.sleep, this ends when the pool is stopped
    return "done"


class Service:
    def __init__(self) -> None:
        self.queue: ArrayBlockingQueue[Future[object]] = ArrayBlockingQueue(2)
        self.pool = ThreadPoolExecutor(2, "service", queue=self.queue, growth=Growth.THREADS_FIRST)
        self.pool.start_timing()
        self.registry = CollectorRegistry()
        self.registry.register(PrometheusCollector(self.pool))
        self.connections: set[asyncio.Task[None]] = set()

    async def handle_work(self, seconds: float) -> Response:
        try:
            # `submit` raises when the pool is full. `submit_async` would wait for capacity instead.
            future = asyncio.wrap_future(self.pool.submit(run_blocking_work, seconds))
        except RejectedExecutionError as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, error.reason.value
        await asyncio.wait([future])  # a plain await would raise the task's cancellation in this coroutine
        if future.cancelled() or isinstance(future.exception(), Interrupted):
            return HTTPStatus.SERVICE_UNAVAILABLE, "stopped"
        return HTTPStatus.OK, future.result()

    def resize(self, workers: int, capacity: int) -> Response:
        if capacity < 1:  # first, so that a bad request changes neither
            raise ValueError(f"capacity must be greater than 0, not {capacity}")
        self.pool.resize(max_workers=workers)
        self.queue.capacity = capacity
        return HTTPStatus.OK, repr(self.pool)

    async def route_request(self, request_line: str) -> Response:
        try:
            method, target, _ = request_line.split()
            url = urlsplit(target)
            query = dict(parse_qsl(url.query))
            match method, url.path:
                case "GET", "/work":
                    return await self.handle_work(float(query["seconds"]))
                case "GET", "/metrics":
                    return HTTPStatus.OK, generate_latest(self.registry).decode()
                case "POST", "/resize":
                    return self.resize(int(query["workers"]), int(query["capacity"]))
        except (KeyError, ValueError) as error:
            return HTTPStatus.BAD_REQUEST, repr(error)
        return HTTPStatus.NOT_FOUND, "try /work, /metrics or /resize"

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client_errors = (
            ConnectionError,
            asyncio.IncompleteReadError,
            asyncio.LimitOverrunError,
            asyncio.TimeoutError,
        )
        with closing(writer), suppress(*client_errors):
            request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_TIMEOUT_SECONDS)
            status, body = await self.route_request(request.decode("latin-1").splitlines()[0])
            head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: {CONTENT_TYPE_LATEST}"
            writer.write(f"{head}\r\n\r\n{body}".encode())
            await writer.drain()

    def on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self.handle_connection(reader, writer))
        self.connections.add(connection)
        connection.add_done_callback(self.connections.discard)


async def serve(port: int, drain: float) -> None:
    service, stopping = Service(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with service.pool, await asyncio.start_server(service.on_connection, "127.0.0.1", port) as server:
        print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await stopping.wait()
        # During the drain, new work gets 503 and /metrics still responds.
        report = await service.pool.stop_async(drain)
        server.close()
        await asyncio.gather(*service.connections)
    print(
        f"drained: {report.drained}, never started: {len(report.never_started)}, "
        f"still running: {len(report.still_running)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve blocking work on loopback.")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--drain", type=float, default=10, help="seconds to finish accepted work on SIGTERM")
    options = parser.parse_args()
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(options.port, options.drain))
