import concurrent.futures as cf
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import TEST_TIMEOUT, wait_for_stats
from verified_pool import ArrayBlockingQueue, BlockPolicy, ThreadPoolExecutor


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def make_session(import_library):
    def create_session(pool):
        session = import_library("requests").Session()
        session.trust_env = False  # no proxy
        # Without `session`, it submits under a lock that its done-callbacks take, so submit must not wait.
        return import_library("requests_futures.sessions").FuturesSession(executor=pool, session=session)

    return create_session


def test_requests_futures_with_bounded_queue(make_session, make_pool, url):
    pool = make_pool(3, queue=ArrayBlockingQueue(2), rejection_policy=BlockPolicy())
    with make_session(pool) as session:
        futures = [session.get(f"{url}/{number}", timeout=TEST_TIMEOUT) for number in range(30)]
        bodies = {future.result().text for future in cf.as_completed(futures, TEST_TIMEOUT)}
    assert bodies == {f"/{number}" for number in range(30)}
    assert not pool.is_shutdown()


def test_cancelled_request_is_never_sent(make_session, make_busy_pool, url):
    pool = make_busy_pool()
    with make_session(pool) as session:
        assert session.get(url).cancel()
    wait_for_stats(pool, queued=0, cancelled=1)


def test_tqdm_wraps_map(import_library, make_pool):
    bar = import_library("tqdm").tqdm(
        make_pool(2).map(abs, range(50), buffersize=4), total=50, file=io.StringIO()
    )
    assert list(bar) == list(range(50))
    assert bar.n == 50


def test_thread_map_counts_through_assigned_submit(import_library, monkeypatch):
    ticks, pools = [], []

    class Bar(import_library("tqdm").tqdm):
        def update(self, n=1):
            ticks.append(n)

    class Pool(ThreadPoolExecutor):
        def terminated(self):
            pools.append(self)

    monkeypatch.setattr(cf, "ThreadPoolExecutor", Pool)
    thread_map = import_library("tqdm.contrib.concurrent").thread_map
    assert thread_map(abs, range(50), max_workers=3, tqdm_class=Bar, file=io.StringIO()) == list(range(50))
    assert (sum(ticks), pools[0].stats().completed) == (50, 50)
