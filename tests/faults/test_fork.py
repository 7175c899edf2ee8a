"""A forked child never runs its parent's tasks, inherits no held lock, and can use the pool."""

import os
import textwrap

import pytest
from harness import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# A child exits normally; SIGALRM kills one that hangs.
PRELUDE = """
import concurrent.futures as cf, signal
PARENT = os.getpid()
def run_in_child(fn):
    if os.fork() == 0:
        signal.alarm(20)
        fn()
        sys.exit()
    assert os.wait()[1] == 0
def get_role():
    return "parent" if os.getpid() == PARENT else "child"
"""


def run_forking(source):
    return run_program(PRELUDE + textwrap.dedent(source))


@pytest.mark.parametrize(
    "queue", ["None", "ArrayBlockingQueue(1)", "PriorityBlockingQueue()", "DelayQueue()", "LifoTaskQueue(1)"]
)
def test_child_resets_pool_and_fails_inherited_futures(queue):
    assert run_forking(f"""
        from harness import LifoTaskQueue

        pool, release = ThreadPoolExecutor(1, queue={queue}), threading.Event()
        started = threading.Event()
        finished = pool.submit(abs, -1)
        finished.result()
        running = pool.submit(lambda: (started.set(), release.wait()))
        started.wait()
        queued = pool.submit(lambda: print_line("queued task in", get_role()))

        def child_main():
            assert not cf.wait([running, queued], 0).not_done
            error_names = [type(future.exception()).__name__ for future in (running, queued)]
            print_line(finished.result(), *error_names)
            print_line(pool.stats().queued, pool.submit(get_role).result())

        run_in_child(child_main)
        release.set()
    """) == ["1 BrokenExecutor BrokenExecutor", "0 child", "queued task in parent"]


def test_shut_down_pool_is_terminated_run_in_child():
    assert run_forking("""
        pool, release = ThreadPoolExecutor(1), threading.Event()
        pool.submit(release.wait)
        pool.shutdown(wait=False)
        run_in_child(lambda: (pool.shutdown(), print_line(pool.state.name)))
        release.set()
    """) == ["TERMINATED"]


def test_child_keeps_run_state_and_can_fork_again():
    assert run_forking("""
        import logging
        from harness import raise_error

        def get_error_name(pool):
            try:
                pool.submit(int).result(5)
            except Exception as error:
                return type(error).__name__

        def child_main():
            print_line(*map(get_error_name, pools))
            run_in_child(lambda: (print_line(pools[0].stats().pool_size), os._exit(0)))

        logging.disable()
        pools = [ThreadPoolExecutor(1), ThreadPoolExecutor(1, initializer=raise_error, initargs=[ValueError])]
        print_line(*map(get_error_name, pools))
        run_in_child(child_main)
    """) == ["None BrokenThreadPool", "None BrokenThreadPool", "0"]


def test_child_neither_releases_nor_lists_queued_tasks_of_parent():
    assert run_forking("""
        from harness import BlockingTask

        class Argument:
            def __del__(self):
                print_line("released in", get_role())

        blocker = BlockingTask()
        pool = ThreadPoolExecutor(1, initializer=blocker, daemon=True)
        pool.submit(int)
        pool.submit(id, Argument())
        blocker.wait_until_started()
        work_queue = pool._work_queue
        run_in_child(lambda: (print_line(work_queue.qsize()), os._exit(0)))
        os._exit(0)
    """) == ["0"]


def test_child_forked_during_exit_can_use_new_pool():
    assert run_forking("""
        from harness import wait_until

        def child_main():
            try:
                print_line(ThreadPoolExecutor(1).submit(get_role).result())
            finally:
                os._exit(0)

        pool = ThreadPoolExecutor(1)
        pool.execute(lambda: (wait_until(pool.is_shutdown), run_in_child(child_main)))
    """) == ["child"]


def test_multiprocessing_can_fork_inside_task():
    assert run_forking("""
        import multiprocessing

        def child_main():
            pool.execute(print_line, get_role(), interrupted())

        def task():
            process = multiprocessing.get_context("fork").Process(target=child_main)
            process.start()
            process.join()
            return process.exitcode

        pool = ThreadPoolExecutor(1)
        print_line(pool.submit(task).result())
    """) == ["child False", "0"]


def test_forking_worker_runs_no_further_task_run_in_child():
    assert run_forking("""
        def task():
            release.wait()
            if os.fork():
                return os.wait()[1]
            signal.alarm(20)
            worker = threading.current_thread()
            threading.Thread(target=lambda: (worker.join(0.2), os._exit(0))).start()

        pool, release = ThreadPoolExecutor(1), threading.Event()
        forking, queued = pool.submit(task), pool.submit(lambda: print_line(get_role()))
        release.set()
        queued.result()
        print_line(forking.result())
    """) == ["parent", "0"]


def test_forking_worker_steals_no_task_in_child():
    assert run_forking("""
        from harness import BlockingTask

        def create_thread(target):
            return threading.Thread(target=lambda: (target(), get_role() == "child" and os._exit(0)))

        def fork_and_wait():
            first_task()
            if os.fork():
                return os.wait()[1]
            signal.alarm(20)

        first_task, second_initializer = BlockingTask(), BlockingTask()
        initializers = [second_initializer, int]
        pool = ThreadPoolExecutor(2, initializer=lambda: initializers.pop()(), thread_factory=create_thread)
        forking = pool.submit(fork_and_wait)
        first_task.wait_until_started()
        pool.submit(lambda: print_line(get_role()))
        second_initializer.wait_until_started()
        first_task.release()
        assert forking.result() == 0
        second_initializer.release()
    """) == ["parent"]


def test_child_inherits_no_queue_lock_or_waiter():
    assert run_forking("""
        from harness import BackgroundCall, BlockingTask

        class BlockingInt(int):
            def __lt__(self, other):
                if get_role() == "parent":
                    blocker()
                return int(self) < int(other)

        blocker, locked_queue, synchronous_queue = BlockingTask(), PriorityBlockingQueue(), SynchronousQueue()
        locked_queue.put(1)
        BackgroundCall(locked_queue.put, BlockingInt(2))
        blocker.wait_until_started()
        BackgroundCall(synchronous_queue.take).wait_until_blocked()
        run_in_child(lambda: print_line(locked_queue.poll(), synchronous_queue.offer(1)))
    """) == ["1 False"]


@pytest.mark.parametrize(
    ("fixture_arguments", "call"),
    [
        ("'new'", "fixture.submit()"),
        ("'idle'", "fixture.submit()"),
        ("'busy', 'array'", "fixture.submit()"),
        ("'full', 'array', rejection_policy=BlockPolicy()", "fixture.submit()"),
        ("'busy', 'priority'", "fixture.queued[0].cancel()"),
        ("'busy'", "fixture.queued[0].exception()"),
        ("'busy'", "cf.wait(fixture.queued)"),
        ("'busy'", "fixture.pool.resize(max_workers=3)"),
        ("'busy'", "fixture.pool.shutdown()"),
    ],
)
def test_fork_at_every_injection_point(fixture_arguments, call):
    """A signal handler forks, and the child resumes the call that it suspended."""
    assert run_forking(f"""
        from injection import PoolFixture, for_each_injection_point

        def run_case(point):
            def fork():
                if os.fork() == 0:
                    signal.alarm(20)
                    fixture.executed_ids.clear()
                else:
                    assert os.wait()[1] == 0, "the child failed"

            fixture = PoolFixture({fixture_arguments})
            inherited = set(fixture.futures)
            point.run(lambda: {call}, fork, lambda: get_role() == "parent" and fixture.blocker.release())
            if get_role() == "child":
                assert not cf.wait(fixture.futures.values(), 5).not_done
                assert fixture.pool.is_shutdown() or fixture.pool.submit(get_role).result() == "child"
                assert inherited.isdisjoint(fixture.executed_ids)
                os._exit(0)
            fixture.assert_consistent()

        for_each_injection_point(run_case)
        print_line("done")
    """) == ["done"]


def test_fork_under_load():
    assert run_forking("""
        pool = ThreadPoolExecutor(3, core_workers=0, keep_alive=0, queue=ArrayBlockingQueue(2),
                                  rejection_policy=BlockPolicy())
        stop = threading.Event()

        def submit_until_stopped():
            while not stop.is_set():
                pool.execute(lambda: get_role() == "parent" or print_line("inherited task ran"))

        loader = threading.Thread(target=submit_until_stopped)
        loader.start()
        try:
            for _ in range(30):
                run_in_child(lambda: os._exit(pool.submit(abs, 0).result()))
        finally:
            stop.set()
        print_line("done")
    """) == ["done"]


def test_fork_while_submit_waits_for_thread_start():
    assert run_forking("""
        from harness import BlockingTask
        from injection import InjectionPoint

        class BlockingStartThread(threading.Thread):
            def start(self):
                if get_role() == "parent":
                    blocker()
                super().start()

        def fork_once():
            if not blocker.released.is_set() and get_role() == "parent":
                blocker.wait_until_started()
                if os.fork() == 0:
                    signal.alarm(20)
                else:
                    print_line(os.wait()[1])
                    blocker.release()

        blocker = BlockingTask()
        pool = ThreadPoolExecutor(1, thread_factory=lambda target: BlockingStartThread(target=target))
        try:
            InjectionPoint(float("inf")).run(lambda: pool.submit(int), None, fork_once).exception()
        except RuntimeError:
            assert get_role() == "child"
        print_line(pool.submit(get_role).result())
    """) == ["child", "0", "parent"]


@pytest.mark.parametrize("start_kind", ["direct", "helper"])
def test_child_does_not_wait_for_thread_that_parent_is_starting(start_kind):
    assert run_forking(f"""
        from faults.signal_points import create_delayed_thread, run_with_handler
        from harness import BlockingTask
        from injection import InjectionPoint

        def create_thread(target):
            thread = create_delayed_thread(target, blocker)
            if {start_kind == "helper"}:
                thread.start = lambda: threading.Thread.start(thread)
            return thread

        def fork_once():
            if not blocker.released.is_set() and get_role() == "parent":
                blocker.wait_until_started()
                if os.fork() == 0:
                    signal.alarm(5)
                else:
                    print_line(os.wait()[1])
                    blocker.release()

        blocker, pool = BlockingTask(), ThreadPoolExecutor(1, thread_factory=create_thread)
        if {start_kind == "helper"}:
            has_started = run_with_handler(pool.prestart_core_worker, "start_new_thread", fork_once)
        else:
            has_started = InjectionPoint(float("inf")).run(pool.prestart_core_worker, None, fork_once)
        print_line(get_role(), has_started)
    """) == ["child False", "0", "parent True"]


def test_thread_that_child_starts_for_parent_runs_no_task():
    assert run_forking("""
        from harness import BackgroundCall

        class ForkingThread(threading.Thread):
            def start(self):
                run_in_child(lambda: (threading.Thread.start(self), self.join(), os._exit(0)))
                super().start()

        pool = ThreadPoolExecutor(1, thread_factory=lambda target: ForkingThread(target=target), daemon=True)
        BackgroundCall(pool.submit, lambda: print_line(get_role())).result().result()
    """) == ["parent"]


@pytest.mark.parametrize(
    "condition",
    [
        "type(running.exception()) is cf.BrokenExecutor",
        "cf.wait([running, pending, finished], None, cf.FIRST_EXCEPTION).not_done == {pending}",
    ],
    ids=["exception", "wait"],
)
def test_child_resumes_wait_that_fork_suspended(condition):
    """Only the pool's future fails in the child. The other two belong to no pool."""
    assert run_forking(f"""
        from harness import BlockingTask
        from injection import InjectionPoint

        def fork_once():
            if get_role() == "parent":
                if os.fork() == 0:
                    signal.alarm(5)
                else:
                    os._exit(os.wait()[1] != 0)

        (running,) = BlockingTask().block_workers(ThreadPoolExecutor(1))
        pending, finished = Future(), cf.Future()
        finished.set_result(None)
        print_line(InjectionPoint(float("inf")).run(lambda: {condition}, None, fork_once))
    """) == ["True"]


def test_child_resumes_submit_although_parent_thread_holds_queue_lock():
    assert run_forking("""
        from harness import BackgroundCall, BlockingTask

        class BlockingInt(int):
            def __lt__(self, other):
                if get_role() == "parent":
                    comparison()
                return int(self) < int(other)

        def get_key(task):
            if task.fn is float:  # stands for a signal handler that forks before the insert takes the lock
                if os.fork():
                    os._exit(os.wait()[1] != 0)
                signal.alarm(5)
            return BlockingInt(1) if task.fn is str else 0

        comparison, pool = BlockingTask(), ThreadPoolExecutor(1, queue=PriorityBlockingQueue(key=get_key))
        BlockingTask().block_workers(pool)
        pool.submit(int)
        BackgroundCall(pool.submit, str)
        comparison.wait_until_started()
        print_line(type(pool.submit(float).exception()).__name__)
    """) == ["BrokenExecutor"]


@pytest.mark.parametrize("point", ["before the blocking acquire", "inside it"])
def test_child_does_not_wait_for_queue_lock_of_parent_thread(point):
    assert run_forking(f"""
        from faults.signal_points import run_with_handler
        from harness import BackgroundCall, BlockingTask, wait_until

        class BlockingInt(int):
            def __lt__(self, other):
                if get_role() == "parent":
                    comparison()
                return int(self) < int(other)

        def fork(*_):
            if os.fork():
                os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
            signal.alarm(20)

        def send_signal():
            wait_until(lambda: sys._current_frames()[main_id].f_code.co_name == "acquire_contended")
            signal.pthread_kill(main_id, signal.SIGUSR1)

        comparison, queue, main_id = BlockingTask(), PriorityBlockingQueue(), threading.get_ident()
        queue.put(1)
        BackgroundCall(queue.put, BlockingInt(2))
        comparison.wait_until_started()
        if {point == "inside it"}:
            signal.signal(signal.SIGUSR1, fork)
            BackgroundCall(send_signal)
            queue.put(3)
        else:
            run_with_handler(lambda: queue.put(3), "sleep", fork)
        print(get_role(), queue.poll(), queue.poll())
    """) == ["child 1 3"]
