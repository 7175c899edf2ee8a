"""Exceptions that the scenario does not observe."""

import concurrent.futures as cf
import gc
import threading

import pytest
from explore.helpers import collect_outcomes, find_failure
from verified_pool import ThreadPoolExecutor


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, cf.ThreadPoolExecutor])
def test_unretrieved_task_exception_fails(executor):
    def scenario(observe):
        observe(executor(1).submit(lambda: 1 / 0))

    assert "never retrieved" in str(find_failure(lambda: scenario(id)))
    assert collect_outcomes(lambda: scenario(lambda future: future.exception())) == {None}


@pytest.mark.parametrize(
    "submit",
    [
        lambda pool: pool.execute(lambda: 1 / 0),
        lambda pool: pool.submit(int).add_done_callback(lambda _: 1 / 0),
        lambda pool: threading.Thread(target=lambda: 1 / 0).start(),
    ],
)
def test_exception_without_future_fails(submit):
    assert isinstance(find_failure(lambda: submit(ThreadPoolExecutor(1))).__cause__, ZeroDivisionError)


def test_runs_do_not_log_unretrieved_exceptions(caplog):
    find_failure(lambda: ThreadPoolExecutor(1).submit(lambda: 1 / 0))
    gc.collect()
    assert not caplog.records


def test_blocked_non_daemon_thread_is_deadlock():
    def scenario(daemon):
        threading.Thread(target=threading.Event().wait, daemon=daemon).start()

    assert "deadlock" in str(find_failure(lambda: scenario(False)))
    assert collect_outcomes(lambda: scenario(True)) == {None}
