"""Rows that resemble real programs: HTTP requests, sqlite reads and a directory walk."""

from __future__ import annotations

import concurrent.futures as cf
import http.client
import multiprocessing
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from measurement import Row, Samples, time_per_operation
from pool_samplers import POOL_CLASSES, WORKER_COUNT, submit_burst

_FILES_PER_DIRECTORY = 4


class _EchoHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = self.path[1:].encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def _serve_http(parent: Connection) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), _EchoHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    parent.send(server.server_port)
    parent.recv()


def _sample_with_connections(
    pool_class: Any, task_count: int, connect: Callable[[], Any], query: Callable[[Any, int], int]
) -> Samples:
    """Time `query(connection, index)` tasks, with one connection for each worker."""
    worker_state, connections = threading.local(), []

    def open_connection() -> None:
        worker_state.connection = connect()
        connections.append(worker_state.connection)

    try:
        with pool_class(WORKER_COUNT, initializer=open_connection) as pool:
            run = partial(submit_burst, pool, task_count, lambda index: query(worker_state.connection, index))
            while True:
                yield time_per_operation(task_count, run, list(range(task_count)))
    finally:
        for connection in connections:
            connection.close()


def _sample_http(pool_class: Any, request_count: int) -> Samples:
    def fetch(connection: http.client.HTTPConnection, index: int) -> int:
        connection.request("GET", f"/{index}")
        return int(connection.getresponse().read())

    # In its own process, so that the server does not compete for this one's GIL.
    context = multiprocessing.get_context("spawn")
    pipe, server_pipe = context.Pipe()
    server = context.Process(target=_serve_http, args=[server_pipe], daemon=True)
    server.start()
    try:
        connect = partial(http.client.HTTPConnection, "127.0.0.1", pipe.recv())
        yield from _sample_with_connections(pool_class, request_count, connect, fetch)
    finally:
        pipe.send(None)
        server.join()


def _sample_sqlite(pool_class: Any, row_count: int) -> Samples:
    def read_row(connection: sqlite3.Connection, index: int) -> int:
        return int(connection.execute("SELECT value FROM numbers WHERE id = ?", [index]).fetchone()[0])

    with tempfile.TemporaryDirectory() as directory:
        connect = partial(sqlite3.connect, Path(directory, "numbers.db"), check_same_thread=False)
        with closing(connect()) as connection, connection:
            connection.execute("CREATE TABLE numbers (id INTEGER PRIMARY KEY, value TEXT)")
            connection.executemany(
                "INSERT INTO numbers VALUES (?, ?)", [(i, str(i)) for i in range(row_count)]
            )
        yield from _sample_with_connections(pool_class, row_count, connect, read_row)


def _scan_directory(path: str) -> tuple[int, list[str]]:
    """Return the total size of the files in `path`, and its subdirectories."""
    with os.scandir(path) as iterator:
        entries = list(iterator)
    byte_count = sum(entry.stat().st_size for entry in entries if entry.is_file())
    return byte_count, [entry.path for entry in entries if entry.is_dir()]


def _sum_file_sizes(pool: Any, root: str) -> int:
    total_size, pending = 0, {pool.submit(_scan_directory, root)}
    while pending:
        done, pending = cf.wait(pending, return_when=cf.FIRST_COMPLETED)
        for future in done:
            byte_count, subdirectories = future.result()
            total_size += byte_count
            pending.update(pool.submit(_scan_directory, path) for path in subdirectories)
    return total_size


def _sample_directory_walk(pool_class: Any, directory_count: int) -> Samples:
    with tempfile.TemporaryDirectory() as root, pool_class(WORKER_COUNT) as pool:
        directories = [Path(root)]
        for index in range(1, directory_count):
            directories.append(directories[(index - 1) // 5] / str(index))
            directories[-1].mkdir()
        for directory in directories:
            for index in range(_FILES_PER_DIRECTORY):
                (directory / f"{index}.txt").write_bytes(b"x")
        while True:
            walk = partial(_sum_file_sizes, pool, root)
            yield time_per_operation(directory_count, walk, directory_count * _FILES_PER_DIRECTORY)


def create_rows() -> Iterator[Row]:
    for name, sample, size in (
        ("HTTP requests to a loopback server", _sample_http, 300),
        ("sqlite reads", _sample_sqlite, 2000),
        ("Directory walk", _sample_directory_walk, 400),
    ):
        samplers = {label: partial(sample, pool_class) for label, pool_class in POOL_CLASSES.items()}
        yield Row(name, size, samplers, is_headline=True, seconds=1)
