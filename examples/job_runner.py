"""A job runner with periodic and prioritised tasks.

    python examples/job_runner.py

A scheduled pool polls a job server, which this program starts on loopback, and sends it a heartbeat.
The jobs run on a second pool, most urgent first, so a long job never delays a timer.
A job that fails is retried after a delay.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from socket import create_connection
from socketserver import StreamRequestHandler, TCPServer

from verified_pool import (
    Future,
    PriorityBlockingQueue,
    ScheduledThreadPoolExecutor,
    ThreadPoolExecutor,
    sleep,
)

Address = tuple[str, int]
JOBS = {"archive-logs": 9, "send-invoices": 5, "page-on-call": 0, "rebuild-index": 7, "reset-password": 1}
MAX_ATTEMPTS = 3


@contextmanager
def serve_jobs(all_done: threading.Event) -> Iterator[Address]:
    """A line-based server. It returns each job once, and replies `busy` to the first invoice job."""
    unclaimed, unfinished, busy_jobs = dict(JOBS), set(JOBS), {"send-invoices"}

    class Handler(StreamRequestHandler):
        def handle(self) -> None:
            match self.rfile.readline().decode().split():
                case ["poll"]:
                    self.wfile.write(
                        " ".join(f"{name}={priority}" for name, priority in unclaimed.items()).encode()
                    )
                    unclaimed.clear()
                case ["finish", name] if name in busy_jobs:
                    busy_jobs.remove(name)
                    self.wfile.write(b"busy")
                case ["finish", name]:
                    unfinished.remove(name)
                case ["heartbeat"] if not unfinished:
                    all_done.set()

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.socket.getsockname()
        server.shutdown()


class Runner:
    def __init__(self, server: Address) -> None:
        self.server = server
        self.jobs = ThreadPoolExecutor(1, "jobs", queue=PriorityBlockingQueue())
        # A server that is down for one poll must not end the polling, nor cause a burst afterwards.
        self.timers = ScheduledThreadPoolExecutor(
            1, thread_name_prefix="timers", continue_after_failure=True, catch_up=False
        )

    def start(self) -> None:
        self.timers.schedule_with_fixed_delay(0, timedelta(milliseconds=50), self.poll)
        self.timers.schedule_at_fixed_rate(0, timedelta(milliseconds=100), self.send_request, "heartbeat")

    def stop(self) -> None:
        self.timers.stop(drain=1)  # first, because timers submit jobs
        report = self.jobs.stop(drain=5)
        print(f"stopped: {self.jobs.stats().completed} runs, {len(report.never_started)} never started")

    def send_request(self, request: str) -> str:
        with create_connection(self.server, timeout=10) as connection, connection.makefile() as reply:
            connection.sendall(f"{request}\n".encode())
            return reply.read()

    def poll(self) -> None:
        for job in self.send_request("poll").split():
            name, priority = job.split("=")
            self.enqueue(name, int(priority), attempt=1)

    def enqueue(self, name: str, priority: int, attempt: int) -> None:
        future = self.jobs.submit_prioritized(priority, self.run_job, name)
        future.add_done_callback(partial(self.on_job_done, name, priority, attempt))

    def run_job(self, name: str) -> None:
        sleep(0.05)
        if error := self.send_request(f"finish {name}"):
            raise ConnectionError(f"the server is {error}")

    def on_job_done(self, name: str, priority: int, attempt: int, future: Future[None]) -> None:
        if future.cancelled():
            return
        error = future.exception()
        print(f"{name} (priority {priority}, attempt {attempt}): {error or 'ok'}")
        if error is not None and attempt < MAX_ATTEMPTS and not self.timers.is_shutdown():
            self.timers.schedule(0.1 * 2**attempt, self.enqueue, name, priority, attempt + 1)


def main() -> None:
    all_done = threading.Event()
    with serve_jobs(all_done) as address:
        runner = Runner(address)
        try:
            runner.start()
            all_done.wait()
        finally:
            runner.stop()


if __name__ == "__main__":
    main()
