"""Every test must restore the state of the process."""

import concurrent.futures as cf
import gc
import sys
import threading
import time

import pytest
import verified_pool
from verified_pool import ThreadPoolExecutor

pytest.register_assert_rewrite("explore.helpers")

from explore.helpers import Counter  # noqa: E402


@pytest.fixture(autouse=True)
def assert_process_state_restored():
    def state():
        owners = [
            threading,
            time,
            threading.Thread,
            threading.Condition,
            cf.Future,
            verified_pool.Future,
            ThreadPoolExecutor,
            Counter,
        ]
        codes = [f.__code__ for f in (Counter.increment, threading.Event.wait, ThreadPoolExecutor.submit)]
        return [dict(vars(owner)) for owner in owners], codes, gc.isenabled(), sys.unraisablehook

    before = state()
    yield
    assert state() == before
