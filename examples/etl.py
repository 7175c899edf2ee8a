"""An ETL job with a rate limit, timeouts, retries, per-customer order and a connection per worker.

    python examples/etl.py DATABASE [--events N] [--rate PER_SECOND] [--timeout SECONDS]

It extracts events from an unreliable server, which it starts on loopback, and loads them into SQLite.
The job has no lock or thread of its own. Needs `tenacity` and `tqdm`.
"""

from __future__ import annotations

import argparse
import json
import socket
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tenacity import retry, retry_if_exception_type, wait_random_exponential
from tqdm import tqdm
from verified_pool import (
    Limiter,
    ThreadPoolExecutor,
    call_on_interrupt,
    get_worker_resource,
    sleep,
)

WORKER_COUNT = 8
ATTEMPT_TIMEOUT = 0.3  # seconds
UNAVAILABLE_EVENT_ID = 13  # the server never responds to this one


class Event(NamedTuple):
    event_id: int
    customer_id: int
    amount: int


@contextmanager
def serve_events() -> Iterator[int]:
    """Yield the port of a server on which some first requests for an event fail, and others hang."""
    request_counts: Counter[int] = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            event_id = int(self.path[1:])
            request_counts[event_id] += 1
            is_first_request = request_counts[event_id] == 1
            with suppress(ConnectionError):
                if event_id == UNAVAILABLE_EVENT_ID or (is_first_request and event_id % 17 == 5):
                    self.rfile.read()  # blocks until the client disconnects
                elif is_first_request and event_id % 7 == 3:
                    self.send_error(503)
                else:
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(json.dumps(Event(event_id, event_id % 5, 10 * event_id)).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 4 * WORKER_COUNT

    with Server(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1, "server") as pool:
        pool.execute(server.serve_forever, 0.05)
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def open_database(path: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        connection.execute("PRAGMA synchronous = NORMAL")
        yield connection


def abort_connection(connection: socket.socket) -> None:
    with suppress(OSError):  # already disconnected
        connection.shutdown(socket.SHUT_RDWR)


# There is no attempt limit. The task's run_timeout interrupts it, and `sleep` then raises Interrupted.
@retry(
    retry=retry_if_exception_type((OSError, HTTPException)),
    wait=wait_random_exponential(0.02, max=1),
    sleep=sleep,
)
def extract_event(port: int, event_id: int) -> Event:
    with closing(HTTPConnection("127.0.0.1", port, timeout=ATTEMPT_TIMEOUT)) as connection:
        connection.request("GET", f"/{event_id}")
        with (
            call_on_interrupt(partial(abort_connection, connection.sock)),
            connection.getresponse() as response,
        ):
            if response.status != 200:
                raise HTTPException(f"status {response.status}")
            return Event(*json.load(response))


def load_event(event: Event) -> None:
    database: sqlite3.Connection = get_worker_resource()
    with database:
        database.execute("INSERT INTO events VALUES (?, ?, ?)", event)


def run_job(port: int, path: str, event_count: int, rate: float, timeout: float) -> list[int]:
    """Load events 0 to `event_count - 1`, and return the ids of those that could not be extracted."""
    with open_database(path) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE IF NOT EXISTS events (event_id, customer_id, amount)")
    failed_ids: list[int] = []
    loads = []
    with ThreadPoolExecutor(WORKER_COUNT, "etl", worker_context=partial(open_database, path)) as pool:
        api = pool.with_options(run_timeout=timeout, limiter=Limiter(rate=rate))
        events = api.imap(partial(extract_event, port), range(event_count), return_exceptions=True)
        for event_id, event in enumerate(tqdm(events, total=event_count, unit="event")):
            if isinstance(event, BaseException):
                failed_ids.append(event_id)
                tqdm.write(f"event {event_id}: {type(event).__name__}")
            else:
                # One customer's events load in order. Different customers' load concurrently.
                loads.append(pool.with_options(key=event.customer_id).submit(load_event, event))
    for load in loads:
        load.result()
    return failed_ids


def main() -> int:
    parser = argparse.ArgumentParser(description="Load events from an unreliable loopback server.")
    parser.add_argument("database")
    parser.add_argument("--events", type=int, default=200)
    parser.add_argument("--rate", type=float, default=100, help="extractions started per second")
    parser.add_argument("--timeout", type=float, default=3, help="seconds per event, retries included")
    options = parser.parse_args()
    with serve_events() as port:
        failed_ids = run_job(port, options.database, options.events, options.rate, options.timeout)
    print(f"loaded {options.events - len(failed_ids)} events, {len(failed_ids)} failed")
    return 1 if failed_ids else 0


if __name__ == "__main__":
    sys.exit(main())
