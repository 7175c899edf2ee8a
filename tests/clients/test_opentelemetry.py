import pytest
from harness import TEST_TIMEOUT, BackgroundCall
from verified_pool import ArrayBlockingQueue, CallerRunsPolicy


@pytest.fixture(params=["plain", "threading instrumented"])
def tracer(request, import_library):
    instrumentor = import_library("opentelemetry.instrumentation.threading").ThreadingInstrumentor()
    if request.param != "plain":
        instrumentor.instrument()
        request.addfinalizer(instrumentor.uninstrument)
    return import_library("opentelemetry.sdk.trace").TracerProvider().get_tracer("test")


def get_parent_spans_by_caller(tracer, pool):
    """Submit from three callers in separate traces. Return each caller's span and its tasks' parents."""

    def task():
        with tracer.start_as_current_span("task") as span:
            return span.parent and span.parent.span_id

    def caller():
        with tracer.start_as_current_span("caller") as span:
            futures = [pool.submit(task) for _ in range(30)]
        return span.get_span_context().span_id, {future.result(TEST_TIMEOUT) for future in futures}

    first = BackgroundCall(caller).result()  # the workers start under this one's span
    return [first, *(later.result() for later in [BackgroundCall(caller), BackgroundCall(caller)])]


@pytest.fixture(params=["unbounded", "caller runs"])
def options(request):
    bounded = {"queue": ArrayBlockingQueue(2), "rejection_policy": CallerRunsPolicy()}
    return {} if request.param == "unbounded" else bounded


def test_propagate_context_makes_submitter_span_the_parent(tracer, make_pool, options):
    for caller_span, parents in get_parent_spans_by_caller(
        tracer, make_pool(2, propagate_context=True, **options)
    ):
        assert parents == {caller_span}


def test_task_never_joins_another_callers_trace(tracer, make_pool, options):
    for caller_span, parents in get_parent_spans_by_caller(tracer, make_pool(2, **options)):
        assert parents <= {caller_span, None}
