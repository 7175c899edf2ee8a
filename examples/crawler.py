"""A crawler on a task group, with a progress bar, which stops cleanly on Ctrl-C.

    python examples/crawler.py [--pages N] [--latency SECONDS]

It crawls a site that it serves itself on loopback. Needs `tqdm`.
"""

from __future__ import annotations

import argparse
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

from tqdm import tqdm
from verified_pool import TaskGroup, ThreadPoolExecutor

WORKER_COUNT = 8
DIRECT_OPENER = build_opener(ProxyHandler({}))  # ignores proxy settings


@contextmanager
def serve_site(pages: int, latency: float) -> Iterator[str]:
    """Yield the URL of page 0. Each page links to ten children and to page 0, which has a broken link."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            time.sleep(latency)
            page = int(self.path[1:])
            children = range(10 * page + 1, min(10 * page + 11, pages))
            self.send_response(200 if page < pages else 404)
            self.end_headers()
            if page < pages:
                links = [0 if page else pages, *children]
                self.wfile.write("".join(f'<a href="/{link}">{link}</a>' for link in links).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 2 * WORKER_COUNT

        def serve_forever(self, poll_interval: float = 0.05) -> None:
            # A starting request thread could receive Ctrl-C, which would not wake the main thread.
            if sys.platform != "win32":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            super().serve_forever(poll_interval)

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/0"
        server.shutdown()


def fetch_links(url: str) -> list[str] | None:
    """Return the page's links, or None if it is broken. An exception would cancel the whole task group."""
    try:
        with DIRECT_OPENER.open(url, timeout=10) as response:
            return [urljoin(url, link) for link in re.findall(r'href="([^"]+)"', response.read().decode())]
    except OSError:
        return None


class Crawler:
    def __init__(self, start_url: str) -> None:
        self.lock = threading.Lock()  # guards the fields below
        self.seen_urls = {start_url}
        self.page_count = self.broken_count = 0
        self.progress_bar = tqdm(total=1, unit="page")

    def visit_page(self, group: TaskGroup, url: str) -> None:
        links = fetch_links(url)
        with self.lock:
            new_urls = set(links or ()) - self.seen_urls
            self.seen_urls |= new_urls
            self.page_count += links is not None
            self.broken_count += links is None
            self.progress_bar.total = len(self.seen_urls)
            self.progress_bar.update()
        for new_url in new_urls:
            group.submit(self.visit_page, group, new_url)


def main() -> int:
    parser = argparse.ArgumentParser(description="Crawl a site on loopback.")
    parser.add_argument("--pages", type=int, default=1000)
    parser.add_argument("--latency", type=float, default=0.02, help="the server's seconds per page")
    options = parser.parse_args()
    status = 0
    pool = ThreadPoolExecutor(WORKER_COUNT, "crawler")
    with serve_site(options.pages, options.latency) as start_url:
        crawler = Crawler(start_url)
        try:
            # The group waits for every page that its tasks discover. Ctrl-C cancels the queued ones.
            with crawler.progress_bar, pool, pool.create_task_group() as group:
                group.submit(crawler.visit_page, group, start_url)
        except KeyboardInterrupt:
            status = 130
    outcome = "interrupted" if status else "finished"
    print(f"{outcome}: {crawler.page_count} pages, {crawler.broken_count} broken, pool {pool.state.name}")
    return status


if __name__ == "__main__":
    sys.exit(main())
