"""The task API under Ctrl-C, reentrant calls, fork and interpreter exit."""

import os
from contextlib import suppress
from functools import partial

import pytest
import verified_pool as vp
from harness import LONG_TIMEOUT, TEST_TIMEOUT, BackgroundCall, raise_error, run_program
from injection import InjectionPoint, PoolFixture, for_each_injection_point

requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
OPTIONS = {
    "key": lambda: {"key": "a"},
    "limiter": lambda: {"limiter": vp.Limiter(max_concurrency=1, rate=1e6)},
    "timeouts": lambda: {"run_timeout": LONG_TIMEOUT, "queue_timeout": LONG_TIMEOUT},
}


def run_group(view, fixture):
    with view.create_task_group() as group:
        group.submit(fixture.create_task())
        group.submit(fixture.create_task())


CALLS = {
    "submit": lambda view, fixture: view.submit(fixture.create_task()),
    "cancel": lambda view, fixture: view.submit(fixture.create_task()).cancel(),
    "group": run_group,
    "wait_until_idle": lambda view, fixture: fixture.pool.wait_until_idle(),
}


@pytest.fixture(autouse=True)
def preload_lazy_modules(make_pool):
    """An import would add thousands of injection points."""
    with make_pool(1).with_options(key=1, run_timeout=LONG_TIMEOUT).create_task_group() as group:
        group.submit(int)


def assert_view_is_usable(view, fixture):
    fixture.blocker.release()
    if not fixture.pool.is_shutdown():
        assert BackgroundCall(fixture.pool.wait_until_idle).result()
        assert BackgroundCall(view.submit, abs, -1).result().result(TEST_TIMEOUT) == 1
    fixture.assert_consistent()


@pytest.mark.parametrize("initial_state", ["idle", "busy"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("call", CALLS)
def test_keyboard_interrupt_leaks_no_key_or_permit(call, options, initial_state):
    def run_case(point):
        fixture = PoolFixture(initial_state)
        view = fixture.pool.with_options(**OPTIONS[options]())
        point.run_with_keyboard_interrupt(lambda: CALLS[call](view, fixture), fixture.blocker.release)
        assert_view_is_usable(view, fixture)

    for_each_injection_point(run_case)


@pytest.mark.parametrize("handler", ["submit", "shutdown_now"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("call", ["cancel", "group"])
def test_signal_handler_can_call_pool_inside_task_api(call, options, handler):
    def run_case(point):
        fixture = PoolFixture("busy")
        view = fixture.pool.with_options(**OPTIONS[options]())
        action = fixture.pool.shutdown_now if handler == "shutdown_now" else lambda: view.submit(int)

        def run_call():
            with suppress(*[Exception] * (handler == "shutdown_now")):
                point.run(lambda: CALLS[call](view, fixture), action, fixture.blocker.release)

        BackgroundCall(run_call).result()
        assert_view_is_usable(view, fixture)

    for_each_injection_point(run_case)


def test_exception_of_signal_handler_in_offer_leaks_no_key(make_busy_pool):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=lambda task, _: task.take_over())
    view = pool.with_options(key="a")

    def run_case(point):
        with suppress(TimeoutError):
            point.run(partial(pool.offer, view.submit(int)), partial(raise_error, TimeoutError))
        assert BackgroundCall(view.submit(int).run).result()

    for_each_injection_point(run_case)


def test_keyboard_interrupt_in_view_shutdown_strands_no_blocked_submitter(make_busy_pool):
    pool = make_busy_pool(queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    BackgroundCall(pool.submit, int).wait_until_blocked()  # it takes each wake-up for the oldest waiter

    def run_case(point):
        view = pool.with_options()
        submission = BackgroundCall(view.submit, int).wait_until_blocked()
        shut_down = partial(view.shutdown, False, cancel_futures=True)
        point.run_with_keyboard_interrupt(shut_down)
        shut_down()
        assert submission.result().cancelled()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("is_on_worker", [False, True], ids=["main thread", "worker of another pool"])
def test_reentrant_call_runs_task_of_group_on_full_pool(make_busy_pool, make_pool, is_on_worker):
    pool, other_pool, results = make_busy_pool(queue=vp.SynchronousQueue()), make_pool(1), []

    def submit_to_group():
        with pool.create_task_group() as group:
            results.append(group.submit(abs, -1).result(0))

    reenter_pool = partial(InjectionPoint(0).run, pool.stats, submit_to_group)
    other_pool.submit(reenter_pool).result(TEST_TIMEOUT) if is_on_worker else reenter_pool()
    assert (results, other_pool.stats().completed) == ([1], is_on_worker)


@requires_fork
def test_forked_child_inherits_no_key_or_permit_and_its_timeouts_expire():
    assert run_program("""
        import signal

        pool, started = ThreadPoolExecutor(2), threading.Event()
        view = pool.with_options(key="a", limiter=Limiter(max_concurrency=1), run_timeout=3600)
        running = view.submit(lambda: (started.set(), sleep(3600)))
        started.wait()
        held_back, unobserved = view.submit(print_line, "held back"), view.submit(int)
        unobserved.add_done_callback(lambda _: print_line("callback"))
        if os.fork() == 0:
            signal.alarm(20)
            print_line(type(held_back.exception(0)).__name__, view.submit(abs, -1).result())
            print_line(type(view.with_options(run_timeout=0.005).submit(sleep, 3600).exception()).__name__)
            view.shutdown(cancel_futures=True)
            print_line(type(unobserved.exception(0)).__name__)
            sys.exit()
        print_line(os.wait()[1])
        running.interrupt()
    """) == ["BrokenExecutor 1", "TaskTimeoutError", "BrokenExecutor", "0", "held back", "callback"]


@requires_fork
def test_view_shutdown_returns_in_child_that_forks_during_its_wait():
    assert run_program("""
        import signal

        def fork_before_parking(frame, event, arg):
            if frame.f_code.co_name == "park":
                sys.setprofile(None)
                if os.fork() == 0:
                    signal.alarm(20)
                else:
                    print_line(os.wait()[1])
                    release.set()

        view, release = ThreadPoolExecutor(1).with_options(), threading.Event()
        future = view.submit(release.wait)
        sys.setprofile(fork_before_parking)
        view.shutdown()
        print_line(type(future.exception(0)).__name__)
    """) == ["BrokenExecutor", "0", "NoneType"]


@requires_fork
def test_leaving_inherited_group_in_forked_child_raises():
    assert run_program("""
        import signal

        pool, release = ThreadPoolExecutor(1), threading.Event()
        try:
            with pool.create_task_group() as group:
                group.submit(release.wait)
                if os.fork() == 0:
                    signal.alarm(20)
                else:
                    print_line(os.wait()[1])
                    release.set()
        except Exception as error:
            print_line(type(error).__name__)
    """) == ["BrokenExecutor", "0"]


def test_exit_runs_held_back_tasks_enforces_timeouts_and_exits_worker_contexts():
    assert run_program("""
        import contextlib

        @contextlib.contextmanager
        def open_resource():
            yield
            print_line("closed")

        pool = ThreadPoolExecutor(1, worker_context=open_resource)
        view = pool.with_options(key="a", queue_timeout=3600)
        future = view.with_options(run_timeout=0.05).submit(sleep, 3600)
        view.submit(lambda: print_line(type(future.exception(0)).__name__))
        limited = pool.with_options(limiter=Limiter(rate=20))
        limited.submit(int)
        limited.submit(lambda: future.exception() and print_line("limited"))
    """) in (["TaskTimeoutError", "limited", "closed"], ["limited", "TaskTimeoutError", "closed"])


def test_sigint_stops_group_and_waits_for_cleanup():
    assert run_program("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def run_task():
            try:
                submitted.wait()
                while True:
                    # Repeated, because CPython misses a signal that arrives just before it waits for a lock.
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                    sleep(2)
            finally:
                with defer_interrupt():
                    sleep(0.01)
                print_line("cleaned up")

        pool, submitted = ThreadPoolExecutor(1), threading.Event()
        try:
            with pool.create_task_group() as group:
                group.submit(run_task)
                queued = group.submit(print_line, "ran")
                submitted.set()
        except KeyboardInterrupt:
            print_line(queued.cancelled(), pool.submit(abs, -1).result())
    """) == ["cleaned up", "True 1"]
