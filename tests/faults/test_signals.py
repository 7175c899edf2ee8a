"""Real signals, which also arrive where no profile event occurs. The delivery points are sampled."""

import signal

import pytest
from harness import run_program

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")

PRELUDE = """
import contextlib, random, signal
from harness import POLICIES
from injection import QUEUES, PoolFixture

def submit_until(fired, fixture):
    while not fired:
        future = fixture.submit()
        if future is not None and random.random() < 0.3:
            future.cancel()

def run_signal_stress(handler):
    for _ in range(200):
        queue, policy = random.choice(list(QUEUES)), random.choice(POLICIES)
        fixture, fired = PoolFixture(random.choice(["new", "idle"]), queue, rejection_policy=policy), []
        signal.signal(signal.SIGALRM, lambda *_: (fired.append(None), handler(fixture)))
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 5e-4))
            submit_until(fired, fixture)
        fixture.assert_consistent()
    print_line("done")

sys.unraisablehook = lambda details: details.exc_type is KeyboardInterrupt or sys.__unraisablehook__(details)
"""


@pytest.mark.parametrize(
    "handler",
    ["signal.default_int_handler(signal.SIGINT, None)", "fixture.submit()", "fixture.pool.shutdown_now()"],
    ids=["ctrl-c", "submit", "shutdown_now"],
)
def test_signals_at_random_times(handler):
    assert run_program(f"{PRELUDE}\nrun_signal_stress(lambda fixture: {handler})") == ["done"]


def test_sigint_stops_waiting_with_block():
    assert run_program("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def task():
            while not pool.is_shutdown():
                sleep(0.001)
            while not interrupted():
                # Repeated, because CPython misses a signal that arrives just before it waits for a lock.
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                sleep(2)

        try:
            with ThreadPoolExecutor(1) as pool:
                running, queued = pool.submit(task), pool.submit(print_line, "ran")
        except KeyboardInterrupt:
            print_line(type(running.exception(0)).__name__, queued.cancelled(), pool.state.name)
    """) == ["TaskInterruptedError True TERMINATED"]


def test_finalizers_run_by_gc_can_submit():
    assert run_program("""
        import gc
        queue = PriorityBlockingQueue(capacity=2)
        pool = ThreadPoolExecutor(2, queue=queue, rejection_policy=CallerRunsPolicy())
        futures = []

        class Garbage:
            def __del__(self):
                futures.append(pool.submit(abs, -1))

        gc.freeze()
        for number in range(3000):
            garbage = Garbage()
            garbage.cycle = garbage
            del garbage
            gc.set_threshold(1 + number % 20)
            futures.append(pool.submit(abs, -1))
        gc.disable()
        while len(futures) < 6000:
            gc.collect()
        print_line(sum(future.result() for future in futures))
    """) == ["6000"]
