"""Random programs over the standard API give the same observations on the standard pool and on ours.

Every task blocks until the program releases it, and each step starts from a quiescent pool, so a program
is deterministic. The standard pool runs first and is the oracle. `docs/differences.md` lists what the
programs avoid, and `test_differences.py` tests that list.
"""

import concurrent.futures as cf
import gc
import logging
import re
import sys
import threading
from contextlib import suppress

import pytest
import verified_pool as vp
from harness import FatalError, assert_max_concurrency, raise_error, wait_until
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

TASK_ERRORS = [ValueError, StopIteration, SystemExit, KeyboardInterrupt, FatalError]
TASK_ERRORS += [cf.CancelledError, cf.TimeoutError]
STANDARD_ERRORS = [*TASK_ERRORS, cf.InvalidStateError, OSError, RuntimeError]

indexes = st.integers(0, 11)
outcomes = st.none() | st.sampled_from(TASK_ERRORS)
timeouts = st.sampled_from([0, -1, 1e-4])
STEP_ARGUMENTS = {
    "submit": [outcomes, st.dictionaries(st.sampled_from(["fn", "self", "timeout"]), indexes, max_size=2)],
    "finish_task": [indexes],
    "create_future": [],
    "complete_future": [indexes, st.sampled_from(["start", "result", "exception"])],
    "cancel": [indexes],
    "get_outcome": [indexes, st.sampled_from(["result", "exception"]), timeouts],
    "add_callback": [indexes, st.booleans()],
    "wait": [st.lists(indexes, max_size=4), st.sampled_from([cf.FIRST_COMPLETED, cf.FIRST_EXCEPTION])],
    "as_completed": [st.lists(indexes, max_size=4)],
    "map": [st.lists(outcomes, max_size=4), st.sampled_from([None, 0]), st.booleans()],
    "map_buffered": [st.integers(0, 5), st.integers(1, 3)],
    "read_iterator": [indexes],
    "close_iterator": [indexes],
    "shutdown": [st.sampled_from(["no wait", "cancel_futures", "wait", "with", "with error"])],
}
if sys.version_info < (3, 14):
    del STEP_ARGUMENTS["map_buffered"]
STEP_NAMES = [*STEP_ARGUMENTS, *["submit", "submit", "finish_task", "finish_task", "read_iterator"] * 2]
steps = st.sampled_from(STEP_NAMES).flatmap(lambda name: st.tuples(st.just(name), *STEP_ARGUMENTS[name]))


def describe_error(error):
    """Our subclasses of standard exceptions are equivalent to their bases."""
    return next((base for base in STANDARD_ERRORS if isinstance(error, base)), type(error)).__name__


def select(items, index):
    return items[index % len(items)]


class Program:
    """Executes steps on one pool. Each public method is a step, and returns what the caller observes."""

    def __init__(self, pool_class, future_class, max_workers):
        self.thread_state = threading.local()
        self.pool = pool_class(max_workers, "prefix", setattr, (self.thread_state, "value", "initialized"))
        self.future_class = future_class
        self.release_events, self.started_ids, self.finished_ids = [], set(), set()
        self.futures, self.standalone_futures, self.iterators = [], [], []
        self.callback_logs = []  # (future, the calls expected once it is done, the calls so far)
        self.release_new_tasks = False

    def _allocate_task_id(self):
        self.release_events.append(threading.Event())
        if self.release_new_tasks:
            self.release_events[-1].set()
        return len(self.release_events) - 1

    def _run_task(self, task_id, error_type, /, **kwargs):
        self.started_ids.add(task_id)
        self.release_events[task_id].wait()
        self.finished_ids.add(task_id)
        if error_type:
            raise error_type
        return task_id, kwargs, self.thread_state.value, threading.current_thread().name.rpartition("_")[0]

    def _release_all_tasks(self):
        self.release_new_tasks = True
        for event in self.release_events:
            event.set()

    def _get_running_ids(self):
        return sorted(self.started_ids.copy() - self.finished_ids.copy())

    def _select_uncancelled(self, indexes):
        futures = [future for future in self.futures if not future.cancelled()]
        return [select(futures, index) for index in indexes] if futures else []

    def submit(self, error_type, kwargs):
        self.futures.append(self.pool.submit(self._run_task, self._allocate_task_id(), error_type, **kwargs))

    def finish_task(self, index):
        if running_ids := self._get_running_ids():
            task_id = select(running_ids, index)
            self.release_events[task_id].set()
            wait_until(lambda: task_id in self.finished_ids)

    def create_future(self):
        self.standalone_futures.append(self.future_class())
        self.futures.append(self.standalone_futures[-1])

    def complete_future(self, index, transition):
        if not self.standalone_futures:
            return None
        future = select(self.standalone_futures, index)
        if transition == "start":
            # On a cancelled future the standard call is the executor's one-time acknowledgement.
            return future.cancelled() or future.set_running_or_notify_cancel()
        return future.set_result(index) if transition == "result" else future.set_exception(ValueError())

    def cancel(self, index):
        return select(self.futures, index).cancel() if self.futures else None

    def get_outcome(self, index, method, timeout):
        return repr(getattr(select(self.futures, index), method)(timeout)) if self.futures else None

    def add_callback(self, index, should_raise):
        if not self.futures:
            return
        future = select(self.futures, index)
        if (entry := next((entry for entry in self.callback_logs if entry[0] is future), None)) is None:
            self.callback_logs.append(entry := (future, [], []))
        _, registered, calls = entry
        registered.append(callback_id := len(registered))

        def record_call(argument):
            calls.append((callback_id, argument is future, argument.done()))
            if should_raise:
                raise ValueError

        future.add_done_callback(record_call)

    def wait(self, indexes, return_when):
        groups = cf.wait(self._select_uncancelled(indexes), 0, return_when)
        return [sorted(map(self.futures.index, group)) for group in groups]

    def as_completed(self, indexes):
        completed, timed_out = [], True
        with suppress(cf.TimeoutError):
            completed.extend(map(self.futures.index, cf.as_completed(self._select_uncancelled(indexes), 0)))
            timed_out = False
        return sorted(completed), timed_out

    def map(self, error_types, timeout, input_raises):
        task_ids = [self._allocate_task_id() for _ in error_types]

        def generate_ids():
            yield from task_ids
            if input_raises:
                raise OSError

        results = self.pool.map(self._run_task, generate_ids(), error_types, timeout=timeout, chunksize=2)
        self.iterators.append((results, list(task_ids) if timeout is None else []))

    def map_buffered(self, task_count, buffersize):
        task_ids = [self._allocate_task_id() for _ in range(task_count)]
        results = self.pool.map(self._run_task, task_ids, [None] * task_count, buffersize=buffersize)
        self.iterators.append((results, list(task_ids)))

    def read_iterator(self, index):
        if not self.iterators:
            return None
        results, awaited_ids = select(self.iterators, index)
        if awaited_ids and awaited_ids[0] not in self.finished_ids:
            return "would block"
        del awaited_ids[:1]
        return next(results, "exhausted")

    def close_iterator(self, index):
        return select(self.iterators, index)[0].close() if self.iterators else None

    def shutdown(self, mode):
        if mode in ("no wait", "cancel_futures"):
            return self.pool.shutdown(False, cancel_futures=mode == "cancel_futures")
        self._release_all_tasks()
        if mode == "wait":
            self.pool.shutdown()
        else:
            with self.pool as entered:
                assert entered is self.pool
                if mode == "with error":
                    raise_error(ValueError())
        return self._get_running_ids(), any(thread.is_alive() for thread in self.pool._threads)

    def execute_step(self, name, *arguments):
        try:
            return "returned", getattr(self, name)(*arguments)
        except BaseException as error:
            if isinstance(error, AssertionError):
                raise
            return "raised", describe_error(error)

    def observe_state(self):
        return {
            "started": sorted(self.started_ids.copy()),
            "finished": sorted(self.finished_ids.copy()),
            "flags": [(future.running(), future.done(), future.cancelled()) for future in self.futures],
            "repr": [re.sub(r".* at \w+ ", "", repr(future)) for future in self.futures],
            "callbacks": [calls.copy() for _, _, calls in self.callback_logs],
        }

    def close(self):
        self._release_all_tasks()
        self.pool.shutdown()


class RecordingStandardPool(cf.ThreadPoolExecutor):
    def __init__(self, *args):
        super().__init__(*args)
        self.max_workers, self.submitted = self._max_workers, []
        assert_max_concurrency(self)  # its idle count can drift while threads start, so start them all now

    def submit(self, fn, /, *args, **kwargs):
        future = super().submit(fn, *args, **kwargs)
        if args:
            self.submitted.append((args[0], future))
        return future


def is_standard_pool_quiescent(program):
    unfinished = [task_id for task_id, future in program.pool.submitted if not future.done()]
    running_ids = program._get_running_ids()
    return running_ids == sorted(unfinished[: program.pool.max_workers]) and all(
        len(calls) == len(registered) for future, registered, calls in program.callback_logs if future.done()
    )


def record_standard_run(max_workers, program_steps):
    program, trace = Program(RecordingStandardPool, cf.Future, max_workers), []
    try:
        for step in program_steps:
            outcome = program.execute_step(*step)
            wait_until(lambda: is_standard_pool_quiescent(program), "the standard pool to become quiescent")
            trace.append((outcome, program.observe_state()))
    finally:
        program.close()
    return trace, program.observe_state()


def wait_for_state(program, expected):
    running_count = len(expected["started"]) - len(expected["finished"])
    with suppress(AssertionError):
        wait_until(
            lambda: program.observe_state() == expected and program.pool.stats().active == running_count,
        )
    assert program.observe_state() == expected


@pytest.fixture
def disable_logging():
    """The programs leave thousands of exceptions unretrieved."""
    logging.disable()
    yield
    gc.collect()
    logging.disable(logging.NOTSET)


@pytest.mark.usefixtures("disable_logging")
# No shrinking: each failing candidate would wait for its timeout.
@settings(
    phases=[Phase.generate],
    max_examples=250,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(1, 3), st.lists(steps, min_size=8, max_size=30))
def test_random_programs_match_standard_pool(max_workers, program_steps):
    trace, final_state = record_standard_run(max_workers, program_steps)
    program = Program(vp.ThreadPoolExecutor, vp.Future, max_workers)
    try:
        for step, (expected_outcome, expected_state) in zip(program_steps, trace, strict=True):
            assert program.execute_step(*step) == expected_outcome, step
            wait_for_state(program, expected_state)
    finally:
        program.close()
    assert program.observe_state() == final_state
