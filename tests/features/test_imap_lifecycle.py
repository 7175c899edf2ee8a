"""What an `imap` passes to its items and hooks, and what it reports and releases on close or fork."""

import contextvars
import signal
import sys
import threading
import weakref
from functools import partial

import pytest
import verified_pool as vp
from harness import (
    TEST_TIMEOUT,
    BackgroundCall,
    FatalError,
    Payload,
    raise_error,
    run_program,
    set_automatic_gc,
    wait_for_stats,
    wait_until,
)

VARIABLE = contextvars.ContextVar("variable", default=None)


def get_rejection_reason(stream):
    try:
        return list(stream)
    except vp.RejectedExecutionError as error:
        return error.reason


def test_view_passes_one_argument_from_each_iterable(make_pool):
    assert list(make_pool(1).with_options().imap(pow, [2, 3], [3, 2])) == [8, 9]


@pytest.mark.parametrize("executor", ["pool", "view"])
@pytest.mark.parametrize("error_type", [FatalError, vp.TaskInterruptedError])
def test_return_exceptions_raises_interrupts_and_base_exceptions(make_pool, executor, error_type):
    pool = make_pool(1)
    imap = pool.imap if executor == "pool" else pool.with_options().imap
    with pytest.raises(error_type):
        next(imap(raise_error, [error_type()], return_exceptions=True))


def test_view_keeps_reading_after_returned_exception(make_pool):
    view = make_pool(1).with_options()
    error, result = view.imap(int, ["invalid", "1"], buffersize=1, return_exceptions=True)
    assert (type(error), result) == (ValueError, 1)


def test_view_reports_item_error_that_follows_close(make_pool, uncaught_errors):
    pool, started, closed = make_pool(2), threading.Event(), threading.Event()
    functions = [started.wait, lambda: (started.set(), closed.wait(), int("invalid"))]
    stream = pool.with_options().imap(lambda function: function(), functions, buffersize=2)
    next(stream)
    stream.close()
    closed.set()
    pool.shutdown()
    assert [type(error) for error in uncaught_errors] == [ValueError]


def test_rejection_names_view_that_was_shut_down(make_pool):
    view = make_pool(1).with_options()
    view.shutdown()
    with pytest.raises(vp.RejectedExecutionError, match="this view of the pool was shut down"):
        next(view.imap(int, [0]))


def test_items_that_share_a_task_get_separate_contexts(make_pool):
    pool = make_pool(1, queue=vp.SynchronousQueue(), propagate_context=True)

    def replace_value(item):
        if item == 0:
            wait_for_stats(pool, blocked_submitters=1)  # the pool has rejected a task for the next item
        return VARIABLE.get(), VARIABLE.set(item)

    assert [value for value, _ in pool.imap(replace_value, range(2))] == [None, None]


def test_task_has_arguments_only_while_its_item_runs(make_pool):
    tasks, calls = [], []

    class HookedPool(vp.ThreadPoolExecutor):
        def before_execute(self, thread, task):
            tasks.append(task)
            calls.append((task.fn, task.args))

    pool, payloads = make_pool(1, pool_class=HookedPool), [Payload()]
    reference = weakref.ref(payloads[0])
    assert list(pool.imap(bool, (payloads.pop() for _ in range(1)))) == [True]
    pool.shutdown()
    assert (set(calls), tasks[0].fn, tasks[0].args) == ({(bool, ())}, None, ())
    wait_until(lambda: reference() is None)


def test_rejection_is_not_reported_when_stream_is_closed(make_pool, blocker, uncaught_errors):
    pool = make_pool(1)
    stream = pool.imap(lambda item: item and blocker(), range(3), buffersize=3, blocking_input=True)
    assert next(stream) == 0
    blocker.wait_until_started()
    wait_until(lambda: pool.stats().queued)
    pool.shutdown_now()
    stream.close()
    assert uncaught_errors == []


def test_errors_are_reported_once_by_concurrent_threads(make_pool, make_blocker, monkeypatch):
    pool, blockers, reported = make_pool(4), [make_blocker() for _ in range(4)], []

    def run_item(item):
        blockers[item]()
        return item and raise_error(KeyError(item))

    def report_error(details):
        reported.append(details.exc_value.args[0])
        if reported == [1]:  # the last item's worker reports the others while this call is suspended
            blockers[3].release()
            wait_for_stats(pool, active=0)

    monkeypatch.setattr(threading, "excepthook", report_error)
    stream = pool.imap(run_item, range(4))
    consumer = BackgroundCall(next, stream)
    for blocker in blockers:
        blocker.wait_until_started()
    for blocker in blockers[:3]:
        blocker.release()
    assert consumer.result() == 0
    wait_for_stats(pool, active=1, queued=0)
    stream.close()
    assert reported == [1, 2, 3]


@set_automatic_gc(enabled=False)
def test_close_releases_buffered_items_and_results_while_an_item_runs(make_pool, blocker):
    pool, all_read, payloads = make_pool(1), threading.Event(), [Payload(), Payload()]
    references = [weakref.ref(payload) for payload in payloads]

    def generate_functions():
        yield from (all_read.wait, payloads.pop, int, blocker)
        yield partial(bool, payloads.pop())
        all_read.set()

    stream = pool.imap(lambda function: function(), generate_functions(), buffersize=8)
    next(stream)
    blocker.wait_until_started()
    stream.close()
    wait_until(lambda: [reference() for reference in references] == [None, None])


@set_automatic_gc(enabled=False)
@pytest.mark.parametrize("executor_type", ["pool", "view"])
def test_stream_that_waited_for_capacity_is_released(make_busy_pool, executor_type):
    pool, context = make_busy_pool(queue=vp.SynchronousQueue()), contextvars.Context()
    executor = pool if executor_type == "pool" else pool.with_options()
    context.run(VARIABLE.set, Payload())
    reference = weakref.ref(context[VARIABLE])
    consumer = BackgroundCall(get_rejection_reason, context.run(executor.imap, int, [0], blocking_input=True))
    del context
    wait_for_stats(pool, blocked_submitters=1)
    executor.shutdown(wait=False, cancel_futures=True)
    assert consumer.result() is vp.Reason.SHUT_DOWN
    wait_until(lambda: reference() is None)


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_shutdown_rejects_stream_that_waits_behind_suspended_submitter(make_busy_pool):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    has_started, outcomes = threading.Event(), []

    def consume():
        wait_for_stats(pool, blocked_submitters=1)
        return get_rejection_reason(pool.imap(int, [0]))

    def send_signal():
        wait_for_stats(pool, blocked_submitters=2)
        # Repeated, because a signal that arrives just before the main thread blocks does not wake it.
        wait_until(lambda: has_started.is_set() or signal.pthread_kill(main_thread_id, signal.SIGUSR1))

    def shut_down_and_wait(signal_number, frame):
        if not has_started.is_set():
            has_started.set()
            pool.shutdown(wait=False)
            outcomes.append(consumer.future.result(TEST_TIMEOUT / 2))

    main_thread_id, previous_handler = (
        threading.get_ident(),
        signal.signal(signal.SIGUSR1, shut_down_and_wait),
    )
    consumer, sender = BackgroundCall(consume), BackgroundCall(send_signal)
    try:
        with pytest.raises(vp.RejectedExecutionError):
            pool.submit(int)
    finally:
        sender.result()
        signal.signal(signal.SIGUSR1, previous_handler)
    assert outcomes == [vp.Reason.SHUT_DOWN]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_child_neither_reads_nor_runs_nor_awaits_inherited_items():
    assert run_program("""
        import signal

        def create_thread(target):
            if not streams:  # in a re-entrant call, so the consumer runs the items, one for each result
                streams["re-entrant"] = pool.imap(str, range(2), buffersize=4)
                next(streams["re-entrant"])
            return threading.Thread(target=target)

        def start_stream(name, function):
            has_started = threading.Event()
            functions = [has_started.wait, lambda: (has_started.set(), function())]
            streams[name] = pool.imap(lambda call: call(), functions)
            next(streams[name])

        streams, release, inputs = {}, threading.Event(), iter(range(3))
        pool = ThreadPoolExecutor(1, thread_factory=create_thread)
        pool.start_timing()
        pool.submit(release.wait)
        reentered_pool, pool = pool, ThreadPoolExecutor(3)
        start_stream("failed", lambda: 1 / 0)
        pool.wait_until_idle()
        start_stream("running", release.wait)
        streams["unread"] = pool.imap(str, inputs)
        if not os.fork():
            signal.alarm(10)
            for name, stream in streams.items():
                try:
                    print_line(name, next(stream))
                except Exception as error:
                    print_line(name, type(error).__name__)
            print_line(list(inputs))
            os._exit(0)
        os.wait()
        release.set()
        threading.excepthook = id
        for stream in streams.values():
            stream.close()
    """) == [
        "re-entrant BrokenExecutor",
        "failed ZeroDivisionError",
        "running BrokenExecutor",
        "unread BrokenExecutor",
        "[0, 1, 2]",
    ]
