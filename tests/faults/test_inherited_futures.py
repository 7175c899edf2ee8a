"""The outcome of a future in a forked child."""

import os

import pytest
from harness import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_inherited_future_has_one_outcome_and_only_parent_logs_it():
    assert run_program("""
        import concurrent.futures as cf, gc, logging, signal

        def get_result_error(future):
            try:
                future.result(0)
            except Exception as error:
                return error

        pool, release, role = ThreadPoolExecutor(1), threading.Event(), "parent"
        logging.getLogger("verified_pool").addFilter(lambda record: print_line("logged in", role))
        pool.submit(release.wait)
        failed, queued, polled, cancelled, running = [pool.submit(divmod, 1, 0) for _ in range(5)]
        awaited = pool.submit(int)
        cf.wait([queued, awaited], 0)
        failed.run()
        cancelled.cancel()
        running.set_running_or_notify_cancel()
        if os.fork() == 0:
            signal.alarm(20)
            role = "child"
            assert list(cf.as_completed([polled], 0)) == [polled]
            assert cf.wait([awaited], 0).done == {awaited}
            print_line(*[type(get_result_error(future)).__name__ for future in (queued, cancelled, running)])
            assert list(cf.as_completed([queued], 0)) == [queued]
            assert get_result_error(running) is get_result_error(running)
        else:
            assert os.wait()[1] == 0
            pool.shutdown_now()
            release.set()
        del failed
        gc.collect()
    """) == ["BrokenExecutor CancelledError BrokenExecutor", "logged in parent"]


def test_as_completed_yields_inherited_future_that_parent_saw_pending():
    """The pool has no reference to the rejected task, so the child cannot find it through the queue."""
    assert run_program("""
        import concurrent.futures as cf
        from harness import BlockingTask

        pool = ThreadPoolExecutor(
            1, queue=ArrayBlockingQueue(1), rejection_policy=lambda task, _: task.take_over(), daemon=True
        )
        BlockingTask().block_workers(pool)
        queued, rejected = pool.submit(int), pool.submit(int)
        assert not cf.wait([queued, rejected], 0).done
        if os.fork() == 0:
            futures = cf.as_completed([queued, rejected], 0)
            print_line(*[type(future.exception()).__name__ for future in futures])
        else:
            assert os.wait()[1] == 0
    """) == ["BrokenExecutor BrokenExecutor"]


@pytest.mark.parametrize("resumes_first_wait", [True, False])
def test_inherited_future_is_done_after_fork_at_any_point_of_first_wait(resumes_first_wait):
    """Without `resumes_first_wait`, it is as if another thread had waited for the future and then forked."""
    assert run_program(f"""
        import concurrent.futures as cf
        from harness import BlockingTask
        from injection import for_each_injection_point

        def poll_and_exit(future):
            os._exit(list(cf.as_completed([future], 0)) != [future])

        def fork_and_wait(future):
            if not {resumes_first_wait}:
                cf.wait([future], 0)
            if os.fork():
                exit_statuses.add(os.wait()[1])
            elif not {resumes_first_wait}:
                poll_and_exit(future)

        def run_case(point):
            future = pool.submit(int)
            point.run(lambda: cf.wait([future], 0), lambda: fork_and_wait(future))
            if os.getpid() != parent_id:
                poll_and_exit(future)

        pool, parent_id, exit_statuses = ThreadPoolExecutor(1, daemon=True), os.getpid(), set()
        BlockingTask().block_workers(pool)
        for_each_injection_point(run_case)
        print_line(*exit_statuses)
    """) == ["0"]


def test_inherited_future_is_done_after_handler_waits_during_fork():
    assert (
        run_program("""
        import concurrent.futures as cf
        from harness import BlockingTask
        from injection import for_each_injection_point

        def run_case(point):
            read_end, write_end = os.pipe()
            if point.run(os.fork, lambda: cf.wait([future], 0)) == 0:
                os.write(write_end, (point.location or "").encode())
                os._exit(list(cf.as_completed([future], 0)) != [future])
            os.close(write_end)
            with open(read_end) as pipe:
                point.location = pipe.read()
            assert os.wait()[1] == 0

        pool = ThreadPoolExecutor(1, daemon=True)
        BlockingTask().block_workers(pool)
        future = pool.submit(int)
        for_each_injection_point(run_case)
    """)
        == []
    )
