"""Agents that patch the standard `submit` take effect on our pool, with no option set and no network."""

import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

# Each setup defines enter_request(name), a context manager, and get_request(), the current request's name.
SENTRY = """
    import contextlib, sentry_sdk
    from sentry_sdk.integrations.threading import ThreadingIntegration

    class DiscardingTransport(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            pass

    events = []
    sentry_sdk.init(
        dsn="", transport=DiscardingTransport(), spotlight=False, default_integrations=False,
        auto_enabling_integrations=False, integrations=[ThreadingIntegration()],
        before_send=lambda event, hint: events.append(event),
    )

    @contextlib.contextmanager
    def enter_request(name):
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tag("request", name)
            yield

    def get_request():
        sentry_sdk.capture_message("event")
        event = events.pop()
        assert "user" not in event, "another task's user leaked"
        if threading.current_thread() is not threading.main_thread():
            sentry_sdk.set_user({"id": "someone"})
        return event.get("tags", {}).get("request")
"""
OPENTELEMETRY = """
    from opentelemetry import trace
    from opentelemetry.instrumentation.threading import ThreadingInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    ThreadingInstrumentor().instrument()
    enter_request = TracerProvider().get_tracer("test").start_as_current_span

    def get_request():
        return getattr(trace.get_current_span(), "name", None)
"""
DDTRACE = """
    import ddtrace
    from ddtrace.trace import TraceFilter, tracer

    class DropTraces(TraceFilter):
        def process_trace(self, trace):
            return None

    tracer.configure(trace_processors=[DropTraces()])
    ddtrace.patch(futures=True)
    names = {}

    def enter_request(name):
        span = tracer.trace(name)
        names[span.span_id] = name
        return span

    def get_request():
        with tracer.trace("task") as span:
            return names.get(span.parent_id)
"""
SETUPS = {"sentry_sdk": SENTRY, "opentelemetry.instrumentation": OPENTELEMETRY, "ddtrace": DDTRACE}
PROGRAM = """
    import asyncio, concurrent.futures as cf, threading

    def check_propagation(pool, calls):
        with pool:
            for label, call in calls.items():
                observed = []
                for name in ("first", "second"):
                    with enter_request(name):
                        observed.append(call(pool))
                assert observed == ["first", "second"], (pool, label, observed)
            assert pool.submit(get_request).result() is None
            assert pool.submit(dict, key=1, args=2).result() == {"key": 1, "args": 2}
            assert type(pool.submit(divmod, 1, 0).exception()) is ZeroDivisionError

    standard_calls = {
        "submit": lambda pool: pool.submit(get_request).result(),
        "map": lambda pool: next(pool.map(lambda _: get_request(), [0])),
    }
    check_propagation(cf.ThreadPoolExecutor(1), standard_calls)
    check_propagation(verified_pool.ThreadPoolExecutor(1), standard_calls | {
        "invoke_all": lambda pool: pool.invoke_all([get_request])[0].result(),
        "invoke_any": lambda pool: pool.invoke_any([get_request]),
        "view": lambda pool: pool.with_options(key=1, run_timeout=3600).submit(get_request).result(),
        "submit_async": lambda pool: asyncio.run(pool.submit_async(get_request)),
        "imap": lambda pool: next(pool.imap(lambda _: get_request(), [0])),
    })
    check_propagation(verified_pool.ScheduledThreadPoolExecutor(1), standard_calls | {
        "schedule": lambda pool: pool.schedule(0.001, get_request).result(),
    })

    # The agent's wrapper does not replace the callable and arguments that the task exposes.
    pool, started = verified_pool.ThreadPoolExecutor(1), threading.Event()
    pool.submit(lambda: (started.set(), verified_pool.sleep(3600)))
    started.wait()
    pool.submit(int, "f", base=16)
    (task,) = pool.shutdown_now()
    print(task.fn.__name__, task.args, task.kwargs)
"""


class NotFoundHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def agent_environment():
    """Disables the agents' background clients, and points whatever remains at this fixture's own sockets."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), NotFoundHandler) as server,
        socket.socket(type=socket.SOCK_DGRAM) as statsd,
    ):
        statsd.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        prefixes = ("DD_", "_DD_", "OTEL_", "SENTRY_")
        yield {name: value for name, value in os.environ.items() if not name.startswith(prefixes)} | {
            "DD_TRACE_AGENT_URL": f"http://127.0.0.1:{server.server_port}",
            "DD_DOGSTATSD_URL": f"udp://127.0.0.1:{statsd.getsockname()[1]}",
            "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
            "DD_REMOTE_CONFIGURATION_ENABLED": "false",
            "DD_CRASHTRACKING_ENABLED": "false",
            "DD_TRACE_STATS_COMPUTATION_ENABLED": "false",
            "no_proxy": "127.0.0.1",
        }
        server.shutdown()


@pytest.mark.parametrize("library", SETUPS)
def test_task_runs_in_submitters_request(run_patched, agent_environment, library):
    if library == "ddtrace" and sys.version_info >= (3, 15):
        pytest.skip("the clients extra omits ddtrace on Python 3.15")
    assert run_patched(library, SETUPS[library], PROGRAM, env=agent_environment) == [
        "int ('f',) {'base': 16}"
    ]


def test_patch_applies_to_existing_pool_until_it_is_removed(import_library, make_pool):
    instrumentor = import_library("opentelemetry.instrumentation.threading").ThreadingInstrumentor()
    trace = import_library("opentelemetry.trace")
    tracer = import_library("opentelemetry.sdk.trace").TracerProvider().get_tracer("test")
    pool = make_pool(1)

    def is_span_propagated():
        with tracer.start_as_current_span("request") as span:
            return pool.submit(trace.get_current_span).result() is span

    assert not is_span_propagated()
    instrumentor.instrument()
    try:
        assert is_span_propagated()
    finally:
        instrumentor.uninstrument()
    assert not is_span_propagated()
