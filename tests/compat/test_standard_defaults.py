"""The defaults and private attributes that programs written for the standard pool rely on."""

import concurrent.futures as cf
import os
import re
import threading

import pytest
from harness import TEST_TIMEOUT, raise_error
from verified_pool import ThreadPoolExecutor, single_thread_executor


@pytest.mark.parametrize(("cpu_count", "max_workers"), [(None, 5), (8, 12), (64, 32)])
def test_default_max_workers_follows_cpu_count(monkeypatch, cpu_count, max_workers):
    for name in ("cpu_count", "process_cpu_count"):
        monkeypatch.setattr(os, name, lambda: cpu_count, raising=False)
    assert ThreadPoolExecutor().max_workers == cf.ThreadPoolExecutor()._max_workers == max_workers


def test_default_thread_names_identify_their_pool(make_pool):
    names = {make_pool(1).submit(threading.current_thread).result(TEST_TIMEOUT).name for _ in range(2)}
    assert len(names) == 2 and all(re.fullmatch(r"ThreadPoolExecutor-\d+_0", name) for name in names)


def test_subclass_can_assign_max_workers_before_init():
    class Subclass(ThreadPoolExecutor):
        def __init__(self, max_workers):
            self._max_workers = max_workers
            super().__init__(max_workers)

    assert Subclass(3).max_workers == 3


def test_assigning_none_to_max_workers_is_not_a_resize():
    pool = single_thread_executor()
    pool._max_workers = None
    assert pool.max_workers == 1


def test_broken_attribute_holds_error_message(make_pool, caplog):
    pool = make_pool(1, initializer=raise_error, initargs=[ValueError])
    error = pool.submit(int).exception(TEST_TIMEOUT)
    assert pool._broken == str(error) == "A thread initializer failed, the thread pool is not usable anymore"
