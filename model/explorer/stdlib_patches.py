"""The threads, executors and futures of a user's scenario, and the exceptions that they would hide."""

from __future__ import annotations

import _thread
import concurrent.futures as cf
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import _base
from concurrent.futures import thread as standard_pool
from contextlib import ExitStack
from functools import lru_cache, partial, wraps
from types import FrameType
from typing import Any

import verified_pool
from verified_pool._introspection import shut_down_for_exit

from ..engine import Program
from ..engine.instrumentation.assignment_sites import Attribute
from ..engine.instrumentation.call_sites import AccessSite
from ..engine.primitives import patch_table, thread_handles
from ..engine.primitives.scheduling_points import get_execution, take_step
from ..engine.runtime.errors import ScenarioError
from ..engine.runtime.execution import Execution, active
from ..engine.runtime.state_hash import THREADS
from ..engine.runtime.threads import LogicalThread, SourceLocation, Wait
from ..pool_adapter.instrumentation import is_worker
from .deterministic_hash import hash_thread

POOL_CALL = "use the pool"
ENTRY = AccessSite("", 0, "call", None, coarse=True)
RETRIEVED = "_explore_retrieved"
_RETRIEVED_SITE = Attribute("", 0, "retrieve an exception", RETRIEVED, coarse=True)
WATCHED_THREAD = "explore"  # the name of the real thread on which a search runs
_EXECUTORS = "executors"  # a key of `run.extras`


class UnobservedError(Exception):
    """Its cause is an exception that the scenario would not have observed."""

    def __init__(self, message: str, error: BaseException | None) -> None:
        super().__init__(message)
        self.__cause__ = error


def install(program: Program) -> None:
    """Patch the libraries until `program` exits."""
    for pool in (verified_pool.ThreadPoolExecutor, cf.ThreadPoolExecutor):
        program.patch(pool, "__init__", _call_after(pool.__init__, _add_executor))
    for future in (verified_pool.Future, cf.Future):
        for name in ("result", "exception"):
            program.patch(future, name, _call_after(getattr(future, name), _mark_retrieved))
    program.replace(threading.Thread, "__init__", _bind_real(_initialize_thread, threading.Thread.__init__))
    program.replace(threading.Thread, "run", _run_target)
    program.replace(threading, "excepthook", _fail_on_excepthook)
    program.replace(_base.LOGGER, "exception", _fail_on_callback_error)
    program.replace(ExitStack, "enter_context", _bind_real(_enter_context, ExitStack.enter_context))
    program.replace(threading, "enumerate", _bind_real(_enumerate_threads, threading.enumerate))
    program.replace(threading, "active_count", _count_threads)
    program.replace(_thread, "start_new_thread", _start_low_level_thread)
    program.patch(threading.Thread, "__hash__", hash_thread)
    program.substitutes[queue.SimpleQueue] = _create_simple_queue
    program.substitutes[queue.SimpleQueue, "get"] = _get_from_simple_queue
    program.patch(standard_pool, "_threads_queues", _RealWorkers(standard_pool._threads_queues))


# The replacements are cached across searches, because creating them costs as much as a short run.
@lru_cache(maxsize=64)
def _bind_real(replacement: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    return partial(replacement, real)


@lru_cache(maxsize=64)
def _call_after(method: Callable[..., Any], after: Callable[[Execution, Any], None]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: object, /, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        try:
            return method(self, *args, **keywords)
        finally:
            run = active.run
            if run is not None and run.current is not None and not run.closed:
                after(run, self)

    return wrapper


# Threads


def _initialize_thread(real: Callable[..., None], handle: Any, /, *args: Any, **keywords: Any) -> None:
    """`Thread.__init__`. It takes no step, because the `Event` that it creates is never used."""
    run = get_execution()
    creator = thread_handles.current_thread()
    active.run = None
    try:
        real(handle, *args, **keywords)
    finally:
        active.run = run
    # Not earlier: `threading` keeps a set of all threads, in which those of different runs would collide.
    patch_table.get_stable_hash(handle)
    if keywords.get("daemon") is None:
        handle._daemonic = creator.daemon  # the setter would make a step


def _enumerate_threads(real: Callable[[], list[threading.Thread]]) -> list[threading.Thread]:
    run = get_execution()
    take_step(run, "enumerate threads", THREADS)
    run.hasher.add_global_read()
    alive = [thread for thread in run.threads[1:] if thread.handle and not thread.finished]
    if run.current is not None:
        run.current.local_hash = hash((run.current.local_hash, *[thread.index for thread in alive]))
    real_threads = [thread for thread in run.call_unscheduled(real) if thread.name != WATCHED_THREAD]
    return [*real_threads, *[thread.handle for thread in alive if thread.handle]]


def _count_threads() -> int:
    return len(threading.enumerate())


def _start_low_level_thread(
    function: Callable[..., object], args: tuple[Any, ...], keywords: dict[str, Any] | None = None
) -> int | None:
    thread = threading.Thread(target=function, args=args, kwargs=keywords, daemon=True)
    thread.start()
    return thread.ident


def _run_target(handle: Any) -> None:
    if handle._target is not None:
        ENTRY.resolve_callee(handle._target)(*handle._args, **handle._kwargs)


def on_start(thread: LogicalThread) -> None:
    """Name a new thread, and make its exceptions fail the run."""
    handle, body, run = thread.handle, thread.body, active.run
    assert handle is not None and body is not None and run is not None
    if getattr(handle, "_target", None) is standard_pool._worker:
        thread.name = f"worker-{1 + sum(map(is_worker, run.threads))}"
    elif not is_worker(thread) and not handle.name.startswith("Thread-"):
        thread.name = handle.name
    thread.keeps_clock_running = False  # "main" joins the threads that must finish
    thread.body = partial(_run_body, body)


def _run_body(body: Callable[[], object]) -> None:
    try:
        ENTRY.resolve_callee(body)()
    except SystemExit:
        pass
    except BaseException as error:
        _fail("was not caught", error)


def _fail(problem: str, error: BaseException | None) -> None:
    run = active.run
    assert run is not None and run.current is not None
    if not run.closed:  # or else it is the Abort that unwinds the thread
        run.fail(UnobservedError(f"an exception in {run.current.name} {problem}", error))


def _fail_on_excepthook(details: threading.ExceptHookArgs) -> None:
    _fail("reached threading.excepthook", details.exc_value)


def _fail_on_callback_error(*_: object, **__: object) -> None:
    _fail("escaped from a done-callback", sys.exc_info()[1])


def _enter_context(real: Callable[..., object], stack: object, cm: object) -> object:
    return real(stack, ENTRY.resolve_manager(cm))


def _create_simple_queue() -> queue.SimpleQueue[Any]:
    created: queue.SimpleQueue[Any] = queue.SimpleQueue()
    get_execution().extras[queue.SimpleQueue, id(created)] = created
    return created


def get_preexisting_simple_queue(run: Execution, frame: FrameType) -> object:
    """Return the `SimpleQueue` on whose `get` `frame` is blocked, unless the run created it."""
    source = frame.f_locals["source"] if frame.f_code is _get_from_simple_queue.__code__ else None
    return None if (queue.SimpleQueue, id(source)) in run.extras else source


def _get_from_simple_queue(
    source: queue.SimpleQueue[Any], block: bool = True, timeout: float | None = None
) -> Any:
    run = get_execution()
    if timeout is not None and timeout < 0:
        raise ValueError("'timeout' must be a non-negative number")
    deadline = None if timeout is None else run.scheduler.now + timeout
    wait = Wait(source.qsize, "an item", deadline) if block else None
    if block:
        run.hasher.add_global_read()  # its wait is on no object that a `put` would be seen to touch
    take_step(run, "get", source, wait=wait, writes=lambda: 0)
    return source.get_nowait()


# Futures


def _mark_retrieved(run: Execution, future: Any) -> None:
    if future._exception is not None:
        _RETRIEVED_SITE[future] = True


def check_futures(run: Execution) -> None:
    """Raise `UnobservedError` if a task of this run has an exception that was never retrieved."""
    for future in run.hasher.objects:
        if issubclass(type(future), cf.Future) and not hasattr(future, RETRIEVED):
            error = getattr(future, "_exception", None)
            # An exception with no traceback was never raised: the pool created it for a dropped task.
            if error and error.__traceback__ and not isinstance(error, verified_pool.Interrupted):
                raise UnobservedError("a task raised, and its exception was never retrieved", error)


# Executors


def _add_executor(run: Execution, pool: cf.Executor) -> None:
    run.extras.setdefault(_EXECUTORS, {})[id(pool)] = pool


def register_executor(pool: Any, site: SourceLocation) -> None:
    """Record that the scenario uses `pool` at `site`. A pool that it did not create must have no threads."""
    run = get_execution()
    is_registered = id(pool) in run.extras.get(_EXECUTORS, ())
    # An empty dictionary means that its constructor is still running.
    if not is_registered and isinstance(pool, cf.ThreadPoolExecutor) and vars(pool):
        if run.call_unscheduled(lambda: bool(pool._threads)):
            run.fail(ScenarioError(f"{site}: this pool already has real threads; create it in the scenario"))
        _add_executor(run, pool)


def exit_interpreter() -> None:
    """Wait for what the interpreter would: threads that are not daemons, and then the pools' tasks."""
    run = get_execution()
    for thread in run.threads:  # the list may grow meanwhile
        handle = thread.handle
        if thread.index and handle and not (thread.finished or handle.daemon or is_worker(thread)):
            handle.join()
    for pool in list(run.extras.get(_EXECUTORS, {}).values()):
        if not isinstance(pool, verified_pool.ThreadPoolExecutor):
            pool.shutdown()
        else:
            shut_down_for_exit(pool)


class _RealWorkers:
    """Keeps logical threads out of the table of workers that the standard pool joins at exit."""

    def __init__(self, workers: Any) -> None:
        self._workers = workers

    def __setitem__(self, handle: threading.Thread, work_queue: object) -> None:
        if "_run_hash" not in vars(handle):
            self._workers[handle] = work_queue

    def __getattr__(self, name: str) -> Any:
        return getattr(self._workers, name)


def describe_library_call(frame: FrameType) -> str:
    """Return the action that a trace shows for the call into a library that `frame` executes."""
    is_pool = str(frame.f_globals.get("__name__")).startswith(("verified_pool", "concurrent"))
    return POOL_CALL if is_pool else frame.f_code.co_name.strip("_")
