"""Calls from instrumented code into uninstrumented code, and the callbacks from there.

A native call is one step, unless it calls instrumented code: `functools.cache` calls the cached function
between its lookup and its store. In an open world each callback therefore starts with a scheduling point,
and each segment of the native call between two callbacks repeats the call's accesses.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...reporting.trace import RaisedException
from ..runtime.execution import Execution, active
from ..runtime.schedule_log import NEVER
from .access_recording import convert_dict_accesses, record_accesses, refine_hashes, take_access_step
from .builtin_effects import WRITE_ALL, MemoryAccess
from .open_effects import SCALAR_TYPES, Effect

Classifier = Callable[[], list[MemoryAccess]]


def call_builtin(
    run: Execution, site: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Call a built-in from a closed-world or coarse `site`, after the caller has counted the tick."""
    accesses = run.program.categories.get_call_accesses(function, args, keywords)
    if not accesses:
        return function(*args, **keywords)
    subject = accesses[0][0]
    if run.instance_dicts and (len(accesses) > 1 or id(subject) in run.instance_dicts):
        accesses = convert_dict_accesses(run, accesses, function, args, is_open=False)
    hash_before = take_access_step(run, site, accesses, args)
    if hash_before is None:
        return function(*args, **keywords)
    tick, result = run.tick, None
    try:
        result = function(*args, **keywords)
        return result
    except Exception as error:
        result = RaisedException(type(error).__name__)
        raise
    finally:
        if run.tick == tick and len(accesses) == 1:
            refine_hashes(run, site, hash_before, accesses[0], subject, result)
        del result


def classify_call(
    run: Execution, effect: Effect, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
) -> list[MemoryAccess]:
    """Return the accesses of an open-world call."""
    accesses: list[MemoryAccess] = run.program.categories.classify_call(effect, function, args, keywords)
    if run.instance_dicts:
        accesses = convert_dict_accesses(run, accesses, function, args, is_open=True)
    return accesses


def call_native(site: Any, effect: Effect, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call the uninstrumented `function`, which has `effect`, from the open-world `site`."""
    __tracebackhide__ = True
    run = active.run
    if run is None or (current := run.current) is None:
        return function(*args, **keywords)
    if effect is Effect.PURE and SCALAR_TYPES.issuperset(map(type, (*args, *keywords.values()))):
        if getattr(function, "__self__", None) is None:
            # Its caches, such as that of `re.compile`, must not change the number of ticks.
            return run.call_unscheduled(partial(function, *args, **keywords))
    classify = partial(classify_call, run, effect, function, args, keywords)
    hash_before = result = None
    run.tick += 1
    if run.tick >= run.next_check_tick:
        run.program.before_native_call(site, effect, function, args, keywords)
        if accesses := classify():
            hash_before = take_access_step(run, site, accesses, args, classify)
    outer, tick = (current.native_call, current.in_foreign_call), run.tick
    current.native_call, current.in_foreign_call = (site, classify), effect is Effect.UNKNOWN
    try:
        result = function(*args, **keywords)
        return result
    except Exception as error:
        result = RaisedException(type(error).__name__)
        raise
    finally:
        current.native_call, current.in_foreign_call = outer
        if run.tick != tick:
            _record_segment(run, site, classify)
        elif hash_before is not None and len(accesses) == 1 and accesses[0][1] is None:
            refine_hashes(run, site, hash_before, accesses[0], accesses[0][0], result)
        del result


def enter_callback(run: Execution, site: Any) -> None:
    """Take the step with which instrumented code at `site` starts or resumes inside a native call."""
    assert run.current is not None and run.current.native_call is not None
    call_site, classify = run.current.native_call
    run.tick += 1
    if run.tick >= run.next_check_tick and (accesses := classify()):
        _record_segment(run, call_site, classify)
        take_access_step(run, site, accesses)


class UnscheduledScope:
    """A `with` block in which instrumented code takes no step and counts no tick."""

    def __init__(self, run: Execution) -> None:
        self._run = run

    def __enter__(self) -> None:
        run = self._run
        self._saved = run.current, run.tick, run.next_check_tick
        run.current, run.next_check_tick = None, NEVER

    def __exit__(self, *_: object) -> None:
        self._run.current, self._run.tick, self._run.next_check_tick = self._saved


def _record_segment(run: Execution, site: Any, classify: Classifier) -> None:
    """Record the part of a native call that has run since the last step of its callback."""
    if run.tracking and run.current is not None:
        # This is not a scheduling point, so a replay could not assign an object id here.
        object_ids = run.hasher.object_ids
        accesses = [access if id(access[0]) in object_ids else WRITE_ALL for access in classify()]
        trace, run.trace = run.trace, None
        record_accesses(run, site, accesses, [run.locate(obj, key, site) for obj, key, _ in accesses])
        run.trace = trace
