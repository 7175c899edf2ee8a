"""What wraps a task on its worker: the report of a hook's exception, and timing in a forked child."""

import gc
import sys

import pytest
import verified_pool as vp
from harness import run_program


def test_error_in_before_execute_is_reported_and_not_logged(make_pool, uncaught_errors, caplog):
    class FailingHookPool(vp.ThreadPoolExecutor):
        def before_execute(self, thread, task):
            raise KeyError

    gc.collect()  # the futures of earlier tests
    caplog.clear()
    pool = make_pool(1, pool_class=FailingHookPool)
    pool.submit(int)
    pool.shutdown()
    assert type(uncaught_errors.pop()) is KeyError
    gc.collect()  # the hook's frame and the future form a cycle
    assert (uncaught_errors, caplog.records) == ([], [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_timing_stays_on_in_forked_child():
    assert run_program("""
        pool = ThreadPoolExecutor(1)
        pool.start_timing()
        if not os.fork():
            pool.submit(int).result()
            print_line(pool.timings().run_time.count)
            os._exit(0)
        os.wait()
    """) == ["1"]
