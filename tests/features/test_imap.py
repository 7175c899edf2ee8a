"""`imap`."""

import contextvars
import itertools
import queue
import signal
import sqlite3
import sys
import textwrap
import threading
import weakref

import pytest
import verified_pool as vp
from harness import (
    ERROR_TYPES,
    LONG_TIMEOUT,
    POLICIES,
    TEST_TIMEOUT,
    BackgroundCall,
    Payload,
    assert_max_concurrency,
    raise_error,
    run_command,
    run_program,
    set_automatic_gc,
    wait_for_stats,
    wait_until,
)

parametrize_ordered = pytest.mark.parametrize("ordered", [True, False])
parametrize_blocking_input = pytest.mark.parametrize("blocking_input", [False, True])


def get_reader_threads():
    return [thread for thread in threading.enumerate() if thread.name.endswith("imap reader")]


@parametrize_ordered
@parametrize_blocking_input
@pytest.mark.parametrize("buffersize", [None, 1, 3, 5000])
@pytest.mark.parametrize("size", [0, 1, 3000])
def test_every_item_yields_one_result(make_pool, ordered, blocking_input, buffersize, size):
    size = min(size, 100 * (buffersize or size))
    options = {"ordered": ordered, "blocking_input": blocking_input, "buffersize": buffersize}
    results = list(make_pool(3).imap(abs, range(0, -size, -1), **options))
    assert (results if ordered else sorted(results)) == list(range(size))


def test_multiple_iterables_stop_at_shortest(make_pool):
    assert list(make_pool(2).imap(pow, itertools.count(), [2, 2, 2])) == [0, 1, 4]


def test_unordered_does_not_wait_for_earlier_item(make_pool, blocker):
    results = make_pool(2).imap(lambda n: n or blocker(), range(50), ordered=False)
    assert list(itertools.islice(results, 49)) == list(range(1, 50))
    blocker.release()
    assert list(results) == [None]


@parametrize_ordered
@parametrize_blocking_input
@pytest.mark.parametrize(("buffersize", "bound"), [(1, 1), (7, 7), (None, 2048)])
def test_infinite_input_is_read_at_most_one_window_ahead(
    make_pool, ordered, blocking_input, buffersize, bound
):
    received, read_ahead = 0, []

    def inputs():
        for read in itertools.count(1):
            read_ahead.append(read - received)
            yield read

    options = {"ordered": ordered, "blocking_input": blocking_input, "buffersize": buffersize}
    results = make_pool(2).imap(int, inputs(), **options)
    assert read_ahead == []
    for _ in itertools.islice(results, 200 + 5 * bound):
        received += 1
    results.close()
    assert max(read_ahead) <= bound
    wait_until(lambda: not get_reader_threads())


def test_default_window_starts_at_twice_max_workers(make_pool, blocker):
    inputs = iter(range(100))
    consumer = BackgroundCall(next, make_pool(3).imap(blocker, inputs))
    blocker.wait_until_started(3)
    wait_until(lambda: inputs.__length_hint__() <= 94)
    consumer.wait_until_blocked()
    assert next(inputs) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="reads ru_maxrss in kilobytes")
def test_memory_is_constant_over_ten_million_items():
    source = """
        import collections, itertools, resource, verified_pool
        def get_peak_after(count):
            collections.deque(itertools.islice(results, count), 0)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        results = verified_pool.ThreadPoolExecutor(1).imap(abs, itertools.count())
        print(-get_peak_after(100_000) + get_peak_after(9_900_000))
    """
    assert (
        int(run_command(sys.executable, "-c", textwrap.dedent(source)).stdout) < 5000
    )  # half a byte an item


@parametrize_ordered
def test_slow_items_run_concurrently_after_fast_items(make_pool, ordered):
    barrier = threading.Barrier(6, timeout=TEST_TIMEOUT)
    results = make_pool(6).imap(lambda n: n >= 20_000 and barrier.wait() + 1, range(20_030), ordered=ordered)
    assert sum(results) == 5 * (1 + 2 + 3 + 4 + 5 + 6)


def test_item_starts_while_next_read_blocks(make_pool):
    last_ran = threading.Event()

    def inputs():
        yield from range(5001)
        assert last_ran.wait(TEST_TIMEOUT)

    assert len(list(make_pool(2).imap(lambda n: n == 5000 and last_ran.set(), inputs()))) == 5001


def test_input_is_read_on_consumer_thread(make_pool):
    database = sqlite3.connect(":memory:")
    rows = database.execute(
        "with recursive n(i) as (select 1 union all select i + 1 from n limit 500) select i from n"
    )
    assert sum(make_pool(2).imap(sum, rows)) == 500 * 501 // 2
    database.close()


def test_blocked_input_does_not_delay_results(make_pool):
    requests = queue.SimpleQueue()
    results = make_pool(2).imap(str, iter(requests.get, None), blocking_input=True)
    for n in range(20):
        requests.put(n)
        assert next(results) == str(n)
    requests.put(None)
    assert list(results) == []


@parametrize_blocking_input
@pytest.mark.parametrize("error_type", ERROR_TYPES)
def test_item_error_is_raised_after_earlier_results(make_pool, uncaught_errors, blocking_input, error_type):
    pool, error, executed = make_pool(1), error_type(), []
    results = pool.imap(
        lambda n: raise_error(error) if n == 5 else executed.append(n),
        range(99),
        blocking_input=blocking_input,
    )
    assert list(itertools.islice(results, 5)) == [None] * 5
    with pytest.raises(BaseException) as raised:
        next(results)
    assert (raised.value.__cause__ if error_type is StopIteration else raised.value) is error
    wait_for_stats(pool, active=0, queued=0, failed=1)
    assert (executed, uncaught_errors) == ([0, 1, 2, 3, 4], [])


@parametrize_ordered
def test_undeliverable_errors_are_reported(make_pool, uncaught_errors, ordered):
    pool, barrier = make_pool(3), threading.Barrier(4, timeout=TEST_TIMEOUT)

    def inputs():
        yield from range(3)
        barrier.wait()
        raise KeyError("input")

    with pytest.raises(KeyError) as raised:
        list(pool.imap(lambda n: (barrier.wait(), raise_error(KeyError(n))), inputs(), ordered=ordered))
    pool.shutdown()
    assert sorted(str(error.args[0]) for error in [raised.value, *uncaught_errors]) == [
        "0",
        "1",
        "2",
        "input",
    ]
    assert not ordered or raised.value.args == (0,)


@parametrize_blocking_input
def test_input_error_is_raised_after_earlier_results(make_pool, uncaught_errors, blocking_input):
    results = make_pool(2).imap(str, map(int, ["1", "2", "x", "4"]), blocking_input=blocking_input)
    assert [next(results), next(results)] == ["1", "2"]
    with pytest.raises(ValueError, match="'x'"):
        next(results)
    assert uncaught_errors == []


def test_early_exit_stops_remaining_items_and_reports_late_errors(make_pool, uncaught_errors):
    pool, started, all_read = make_pool(2), [], threading.Event()

    def inputs():
        yield from range(20)
        all_read.set()

    def work(n):
        started.append(n)
        try:
            vp.sleep(LONG_TIMEOUT) if n else all_read.wait(TEST_TIMEOUT)
        except vp.Interrupted:
            if n == 2:
                raise ValueError("late") from None
            raise

    for _ in pool.imap(work, inputs(), buffersize=50):
        wait_until(lambda: len(started) == 3)
        break
    pool.shutdown()
    assert (sorted(started), [str(error) for error in uncaught_errors]) == ([0, 1, 2], ["late"])
    assert pool.stats().cancelled == 0


@parametrize_blocking_input
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_imap_waits_for_capacity_under_every_policy(make_busy_pool, blocker, policy, blocking_input):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1), rejection_policy=policy)
    queued = pool.submit(int)
    results = pool.imap(lambda _: threading.current_thread(), range(50), blocking_input=blocking_input)
    consumer = BackgroundCall(set, results).wait_until_blocked()
    blocker.release()
    assert consumer.result() == {pool.submit(threading.current_thread).result(TEST_TIMEOUT)}
    assert (queued.result(0), pool.stats().rejected) == (0, 0)


@pytest.mark.parametrize("make_queue", [vp.SynchronousQueue, vp.PriorityBlockingQueue, vp.DelayQueue])
def test_imap_works_with_other_queue_types(make_pool, make_queue):
    barrier = threading.Barrier(3, timeout=TEST_TIMEOUT)
    assert sum(make_pool(3, queue=make_queue()).imap(lambda _: barrier.wait(), range(60))) == 60


def test_discard_oldest_loses_no_item(make_busy_pool, blocker):
    pool = make_busy_pool(queue=vp.ArrayBlockingQueue(1), rejection_policy=vp.DiscardOldestPolicy())
    consumer = BackgroundCall(list, pool.imap(abs, range(9))).wait_until_blocked()
    pool.submit(int)
    blocker.release()
    assert consumer.result() == list(range(9))


@pytest.mark.parametrize(
    "make_queue", [vp.LinkedBlockingQueue, vp.SynchronousQueue, lambda: vp.ArrayBlockingQueue(1)]
)
def test_infinite_stream_does_not_starve_other_callers(make_pool, make_queue):
    pool, input_read = (
        make_pool(1, queue=make_queue(), rejection_policy=vp.BlockPolicy(TEST_TIMEOUT)),
        threading.Event(),
    )
    inputs = iter(lambda: input_read.set() or done, True)
    done = False
    consumer = BackgroundCall(max, pool.imap(lambda _: vp.sleep(0.0002) or 0, inputs, buffersize=500))
    assert input_read.wait(TEST_TIMEOUT)
    assert [pool.submit(abs, n).result(TEST_TIMEOUT) for n in range(10)] == list(range(10))
    done = True
    assert consumer.result() == 0


@parametrize_blocking_input
@pytest.mark.parametrize("make_queue", [vp.LinkedBlockingQueue, vp.SynchronousQueue])
def test_task_can_call_imap_on_own_pool(make_pool, blocking_input, make_queue):
    pool = make_pool(1, queue=make_queue())
    sums = pool.imap(lambda n: sum(pool.imap(abs, range(n), blocking_input=blocking_input)), [10, 100])
    assert BackgroundCall(list, sums).result() == [45, 4950]


@pytest.mark.parametrize(("size", "delivered"), [(3, 3), (100, 4)])
def test_shutdown_completes_read_items_and_rejects_remainder(make_pool, blocker, size, delivered):
    pool, inputs, results = make_pool(1), iter(range(size)), []
    consumer = BackgroundCall(results.extend, pool.imap(blocker, inputs, buffersize=4))
    blocker.wait_until_started()
    wait_until(lambda: size - inputs.__length_hint__() == delivered)
    consumer.wait_until_blocked()
    pool.shutdown(wait=False)
    blocker.release()
    if size > delivered:
        with pytest.raises(vp.RejectedExecutionError, match="after shutdown"):
            consumer.result()
    else:
        consumer.result()
    assert len(results) == delivered


@parametrize_blocking_input
def test_shutdown_now_starts_no_more_items_and_raises_in_consumer(make_pool, blocker, blocking_input):
    pool, results = make_pool(1), []
    consumer = BackgroundCall(
        results.extend, pool.imap(blocker, range(100), buffersize=9, blocking_input=blocking_input)
    )
    blocker.wait_until_started()
    assert pool.shutdown_now() == []
    blocker.release()
    with pytest.raises(vp.RejectedExecutionError, match="after shutdown"):
        consumer.result()
    assert results == [None]


def test_termination_wakes_consumer_with_blocked_input(make_pool, blocker):
    pool = make_pool(1)
    consumer = BackgroundCall(list, pool.imap(str, iter(blocker, None), blocking_input=True))
    blocker.wait_until_started()
    pool.shutdown_now()
    with pytest.raises(vp.RejectedExecutionError, match="after shutdown"):
        consumer.result()


def test_consumer_task_can_be_interrupted(make_pool, blocker):
    consumer = make_pool(1).submit(list, make_pool(1).imap(blocker, range(5)))
    blocker.wait_until_started()
    consumer.interrupt()
    assert type(consumer.exception(TEST_TIMEOUT)) is vp.TaskInterruptedError


def test_thread_start_and_initializer_failures_reach_consumer(make_pool, caplog):
    with pytest.raises(vp.RejectedExecutionError, match="no thread"):
        next(make_pool(1, thread_factory=lambda target: None).imap(abs, [1]))
    with pytest.raises(vp.BrokenThreadPool):
        next(make_pool(1, initializer=raise_error, initargs=[OSError]).imap(abs, [1]))


def test_hooks_run_for_each_item(make_pool, uncaught_errors):
    errors = []

    class HookedPool(vp.ThreadPoolExecutor):
        def after_execute(self, task, error):
            errors.append(type(error))

    pool = make_pool(1, pool_class=HookedPool)
    with pytest.raises(ZeroDivisionError):
        list(pool.imap((1).__truediv__, range(-20, 1)))
    assert errors[: errors.index(ZeroDivisionError)].count(type(None)) >= 20
    assert_max_concurrency(pool)


def test_each_item_gets_own_context_copy(make_pool):
    variable = contextvars.ContextVar("v")
    variable.set("caller's")
    results = make_pool(1, propagate_context=True).imap(
        lambda n: (variable.get(), variable.set(n))[0], range(99)
    )
    assert set(results) == {"caller's"}


@pytest.mark.parametrize("fails", [False, True])
def test_items_and_results_are_released_without_gc(make_pool, fails):
    pool, live_payloads = make_pool(2), weakref.WeakSet()

    def inputs():
        for n in range(50):
            live_payloads.add(payload := Payload())
            payload.should_fail = fails and n == 10
            yield payload

    with set_automatic_gc(enabled=False):
        try:
            list(itertools.islice(pool.imap(lambda p: 1 / 0 if p.should_fail else p, inputs()), 20))
        except ZeroDivisionError:
            pass
        pool.shutdown()
        assert len(live_payloads) == 0


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((abs, [1]), {"buffersize": 0}, "buffersize must be greater than 0, not 0"),
        ((abs, [1]), {"buffersize": 1.5}, "buffersize must be an integer, not 1.5"),
        ((abs, [1]), {"ordered": None}, "ordered must be True or False, not None"),
        ((abs, [1]), {"blocking_input": 1}, "blocking_input must be True or False, not 1"),
        ((None, [1]), {}, "fn must be a callable, not None"),
        ((abs,), {}, "at least one iterable"),
        ((abs, 5), {}, "not iterable"),
        ((abs, [1]), {"return_exceptions": 1}, "return_exceptions must be True or False, not 1"),
    ],
)
def test_invalid_arguments_raise_at_call(make_pool, args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_pool(1).imap(*args, **options)


def test_unfinished_stream_does_not_delay_exit():
    assert run_program("""
        import itertools
        pool = ThreadPoolExecutor(2)
        infinite = pool.imap(abs, itertools.count(7))
        blocked = pool.imap(abs, itertools.chain([8], iter(threading.Event().wait, 0)), blocking_input=True)
        print_line(next(infinite), next(blocked))
    """) == ["7 8"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_inherited_stream_raises_in_forked_child():
    assert run_program("""
        pool, release = ThreadPoolExecutor(1), threading.Event()
        results = pool.imap(lambda n: n and release.wait(), range(3))
        next(results)
        if not os.fork():
            try:
                next(results)
            except Exception as error:
                print_line(type(error).__name__, list(pool.imap(abs, [1])))
            os._exit(0)
        os.wait()
        release.set()
        print_line(list(results))
    """) == ["BrokenExecutor [1]", "[True, True]"]


@pytest.mark.parametrize("position", [0, 3, 7])
def test_signal_handler_exception_in_input_is_raised_at_once(make_pool, blocker, uncaught_errors, position):
    def raise_timeout(signal_number, frame):
        raise TimeoutError

    def read_rows():
        yield from range(position)
        signal.raise_signal(signal.SIGUSR1)

    previous_handler = signal.signal(signal.SIGUSR1, raise_timeout)
    try:
        with pytest.raises(TimeoutError):
            next(make_pool(2).imap(blocker, read_rows(), buffersize=8))
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert uncaught_errors == []


def test_slow_items_after_fast_ones_buffer_few_results(make_pool):
    pool, slow_calls, fast_count = make_pool(2), [], 20_000

    def load_page(index):
        if index >= fast_count:
            slow_calls.append(vp.sleep(0.002))
        return index

    stream = pool.imap(load_page, range(fast_count + 1000))
    assert next(index for index in stream if index >= fast_count) == fast_count
    assert pool.wait_until_idle(TEST_TIMEOUT)
    assert len(slow_calls) < 64


def test_running_tasks_shows_function_and_arguments_of_item(make_pool, blocker):
    pool = make_pool(1)
    consumer = BackgroundCall(list, pool.imap(blocker, ["a"], ["b"]))
    blocker.wait_until_started()
    (running,) = pool.running_tasks()
    assert (running.name, running.task.fn, running.task.args) == ("BlockingTask", blocker, ("a", "b"))
    blocker.release()
    assert consumer.result() == [None]
