"""Pools at interpreter exit. Each test runs a complete program."""

import sys
import textwrap

import pytest
from harness import run_command, run_program

# await_exit returns once the exit hook has shut down the pool.
EXIT_PRELUDE = """
import time
def await_exit(pool):
    while not pool.is_shutdown():
        time.sleep(0.001)
"""


@pytest.mark.parametrize("last_statement", ["pass", "pool.shutdown(wait=False)", "del pool", "sys.exit()"])
def test_exit_runs_accepted_tasks_and_stops_idle_pools(last_statement):
    assert run_program(f"""{EXIT_PRELUDE}
idle = ThreadPoolExecutor(2)
idle.prestart_core_workers()
pool = ThreadPoolExecutor(1)
pool.submit(await_exit, idle)
for number in range(3):
    pool.execute(print_line, number)
{last_statement}
""") == ["0", "1", "2"]


def test_submit_works_while_non_daemon_thread_runs():
    assert run_program("""
        def submit_after_main():
            threading.main_thread().join()
            print_line(pool.submit(abs, -1).result(), ThreadPoolExecutor(1).submit(abs, -2).result())
            threading.Thread(target=lambda: (first.join(), pool.execute(print_line, "last"))).start()

        pool = ThreadPoolExecutor(1)
        first = threading.Thread(target=submit_after_main)
        first.start()
    """) == ["1 2", "last"]


def test_exit_joins_user_thread_and_ignores_daemon_and_unstarted_ones():
    assert run_program("""
        from faults.signal_points import create_delayed_thread
        from harness import BackgroundCall, BlockingTask

        class UserThread(threading.Thread):
            poll_count = 0

            def is_alive(self):
                self.poll_count += 1
                if self.poll_count == 100:
                    print_line("polled")
                    release.set()
                return super().is_alive()

            def join(self):
                release.set()
                super().join()

        pool, release, blocker = ThreadPoolExecutor(1), threading.Event(), BlockingTask()
        pool.prestart_core_worker()
        BackgroundCall(create_delayed_thread(int, blocker, daemon=False).start)
        blocker.wait_until_started()
        pool.terminated = lambda: (blocker.release(), print_line("terminated"))
        UserThread(target=release.wait).start()
    """) == ["terminated"]


def test_pool_created_at_any_point_of_exit_hook_is_shut_down():
    assert run_program("""
        import atexit

        def create_pool(frame, event, arg):
            if frame.f_globals["__name__"].endswith(("._exit_hook", "._registry")):
                pools.append(ThreadPoolExecutor(1))

        pools = []
        atexit.register(lambda: print_line({pool.is_shutdown() for pool in pools}))
        atexit.register(sys.setprofile, None)
        sys.setprofile(create_pool)
    """) == ["{True}"]


def test_exit_does_not_wait_for_collected_pool_that_missed_its_shutdown():
    assert run_program("""
        from injection import InjectionPoint

        pools = [ThreadPoolExecutor(1)]
        work_queue = pools[0]._work_queue  # keeps the core alive
        InjectionPoint(0).run_with_keyboard_interrupt(pools.clear)
        print_line("done")
    """) == ["done"]


def test_import_after_main_thread_has_ended():
    source = """
        import concurrent.futures.thread, threading

        def import_and_submit():
            global pool
            threading.main_thread().join()
            import verified_pool
            pool = verified_pool.ThreadPoolExecutor(1)
            pool.terminated = lambda: print("terminated")
            print(pool.submit(abs, -1).result())

        threading.Thread(target=import_and_submit).start()
    """
    process = run_command(sys.executable, "-c", textwrap.dedent(source))
    assert (process.stdout.splitlines(), process.stderr) == (["1", "terminated"], "")


def test_standard_pool_does_not_block_exit():
    assert run_program("""
        import concurrent.futures as cf
        standard, ours = cf.ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        print_line(standard.submit(lambda: ours.submit(abs, -1).result()).result())
    """) == ["1"]


def test_submit_from_task_during_exit_is_rejected():
    assert run_program(f"""{EXIT_PRELUDE}
def task():
    await_exit(pool)
    try:
        pool.submit(print_line, "ran")
    except RuntimeError as error:
        print_line(error)

pool = ThreadPoolExecutor(2)
pool.execute(task)
""") == ["cannot schedule new futures after interpreter shutdown"]


@pytest.mark.parametrize("policy", ["AbortPolicy", "CallerRunsPolicy", "DiscardPolicy", "BlockPolicy"])
def test_submit_from_atexit_hook_raises_standard_error(policy):
    rejection = "RuntimeError('cannot schedule new futures after interpreter shutdown')"
    assert run_program(f"""
        import atexit

        @atexit.register
        def submit_at_exit():
            for candidate in (pool, ThreadPoolExecutor(1)):
                try:
                    candidate.submit(print_line, "ran")
                except RuntimeError as error:
                    print_line(repr(error))
            pool.shutdown()

        pool = ThreadPoolExecutor(1, rejection_policy={policy}())
    """) == [rejection, rejection]


def test_daemon_pool_does_not_delay_exit():
    assert run_program("""
        pool = ThreadPoolExecutor(1, daemon=True)
        pool.submit(threading.Event().wait)
        pool.submit(print_line, "queued")
        print_line("done")
    """) == ["done"]


def test_unexpired_delayed_tasks_are_cancelled():
    assert run_program("""
        pool = ThreadPoolExecutor(1, queue=DelayQueue())
        timer = pool.submit_delayed(3600, print_line, "ran")
        timer.add_done_callback(lambda future: print_line(future.cancelled()))
    """) == ["True"]


def test_daemon_threads_from_factory_finish_tasks():
    assert run_program(f"""{EXIT_PRELUDE}
pool = ThreadPoolExecutor(1, thread_factory=lambda target: threading.Thread(target=target, daemon=True))
pool.submit(await_exit, pool)
pool.submit(print_line, "ran")
""") == ["ran"]


def test_last_callback_of_unreferenced_pool_finishes():
    assert run_program(f"""{EXIT_PRELUDE}
idle_pool, attached = ThreadPoolExecutor(1), threading.Event()
future = ThreadPoolExecutor(1).submit(attached.wait)
future.add_done_callback(lambda _: (await_exit(idle_pool), print_line("called")))
attached.set()
future.result()
""") == ["called"]


def test_two_imported_copies_exit():
    assert run_program("""
        import importlib
        first = ThreadPoolExecutor(1)
        for name in [name for name in sys.modules if name.startswith("verified_pool")]:
            del sys.modules[name]
        second = importlib.import_module("verified_pool").ThreadPoolExecutor(1)
        threading.Thread(target=threading.main_thread().join).start()  # each copy starts an exit thread
        print(type(first) is type(second), first.submit(int).result(), second.submit(int).result())
    """) == ["False 0 0"]


def test_gil_flag_describes_build_not_momentary_state():
    assert run_program("""
        import importlib, sysconfig
        from verified_pool.base import _platform
        is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
        sys._is_gil_enabled = lambda: is_free_threaded
        print(importlib.reload(_platform).HAS_GIL != is_free_threaded)
    """) == ["True"]
