"""The hooks that instrumented code calls. A site represents one expression, and is a constant of its code.

Every hook first counts a tick and compares it with `run.next_check_tick`, which is the whole cost of a
replayed step. On a real thread with no run, a hook only evaluates the original expression.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import FunctionType, GeneratorType, MethodType, MethodWrapperType
from typing import Any

from ..primitives.locks import get_shadow_lock
from ..runtime.execution import Execution, active
from ..runtime.threads import SourceLocation
from .access_recording import (
    ABSENT,
    IMMUTABLE_TYPE,
    record_load,
    record_store,
    register_instance_dict,
    take_access_step,
)
from .builtin_effects import (
    BOUND,
    CONTAINER,
    FOREIGN,
    LOCK,
    OPAQUE,
    PLAIN,
    READ_ALL,
    VIEW,
    WRITE_ALL,
    MemoryAccess,
    is_iterator_type,
    split_names,
)
from .native_calls import UnscheduledScope, call_builtin, call_native, classify_call, enter_callback
from .open_effects import Effect

_LOADS = split_names("getattr hasattr __getattribute__")
_STORES = split_names("setattr delattr __setattr__ __delattr__")
_REFLECTION = _LOADS | _STORES | {"vars"}
# Built-ins that call their first argument or their `key`.
_TAKES_KEY = split_names("sorted sort min max groupby bisect_left bisect_right insort_left insort_right")
_HIGHER_ORDER = _TAKES_KEY | split_names(
    "iter map filter starmap reduce takewhile dropwhile filterfalse run call"
)
_STATEFUL_CALLS = split_names("set reset")  # of a ContextVar, whose value is private to the thread


class AccessSite(SourceLocation):
    """An expression that may pass a shared object to C code."""

    __slots__ = ("_open_site", "has_stepless_arguments", "is_open", "name", "operation")

    def __init__(
        self, file: str, line: int, action: str, name: Any, *, coarse: bool, is_open: bool = False
    ) -> None:
        super().__init__(file, line, action, coarse=coarse)
        self.name = name
        self.is_open = is_open  # in an open world, and not coarse
        self.has_stepless_arguments = False  # of a call: whether evaluating them counts no tick
        self.operation: Any = getattr(operator, name or "", None)
        self._open_site: AccessSite | None = self if is_open else None

    # Calls

    def resolve_callee(self, function: Any) -> Any:
        """Return the callable that replaces `function`."""
        run = active.run
        if run is None:
            return function
        cls, program, current = type(function), run.program, run.current
        if current is not None:
            if run.tracking:
                current.calls = self, current.local_hash, current.calls
            if not self.coarse:
                current.in_library_call = False
        if cls is FunctionType:
            if function in program.substitutes:
                return program.substitutes[function]
            if not program.is_open_program or id(function.__code__) in program.known_functions:
                return function
        elif cls is MethodType:
            plain = function.__func__
            if (
                not program.is_open_program
                and type(plain) is FunctionType
                and plain not in program.substitutes
            ):
                return function
            if type(plain) is FunctionType:
                code = id(plain.__code__)
                if self.coarse and code in program.known_functions:
                    return function
                # Also outside the logical threads, because a finalizer must not start a real thread.
                if plain in program.substitutes and (current is not None or self.name == "start"):
                    return MethodType(program.substitutes[plain], function.__self__)
                if program.known_methods.get(code) is type(function.__self__):
                    return function
            if not program.is_open_program:
                return function
        elif cls in BOUND:
            receiver = function.__self__
            category = program.categories[type(receiver)]
            if category is CONTAINER:
                special = program.substitutes.get((type(receiver), function.__name__))
                return partial(special, receiver) if special else self._wrap_builtin(run, function)
            if category is LOCK:
                return getattr(get_shadow_lock(run, receiver), function.__name__)
            if not program.is_open_program and function not in program.substitutes:
                return self._wrap_builtin(run, function)
        elif cls is type:
            if function in program.substitutes:
                return program.substitutes[function]
            if function in program.constructors:
                return program.constructors[function]
            if not program.is_open_program and not function.__flags__ & IMMUTABLE_TYPE:
                return function
        if cls is partial:
            return partial(self.resolve_callee(function.func), *function.args, **function.keywords)
        is_builtin = cls in BOUND or hasattr(cls, "__objclass__")
        if (is_builtin or issubclass(cls, type)) and function in program.substitutes:
            return program.substitutes[function]
        if program.is_open_program:
            return function if current is None else self._resolve_open_callee(run, function)
        if is_builtin or (issubclass(cls, type) and function.__flags__ & IMMUTABLE_TYPE):
            return self._wrap_builtin(run, function)
        return function

    def _wrap_builtin(self, run: Execution, function: Any) -> Any:
        """Return the callable that makes one step of the built-in `function`."""
        # With no tick before the call, a replay can count it now, and then needs no wrapper.
        if (
            self.has_stepless_arguments
            and run.tick + 1 < run.next_check_tick
            and function.__name__ not in _REFLECTION
        ):
            run.tick += 1
            return function
        return partial(self.invoke, function)

    def _resolve_open_callee(self, run: Execution, function: Any) -> Any:
        cls, site = type(function), self
        if cls is MethodType and type(function.__func__) is not FunctionType:
            return partial(self.resolve_callee(function.__func__), function.__self__)
        if self.coarse and not (cls in _NAMED_CALLABLES and getattr(function, "__name__", "") == self.name):
            # A library calls its own helpers by name. Any other callee was supplied by the checked program.
            self._open_site = site = self._open_site or AccessSite(
                self.file, self.line, self.action, None, coarse=False, is_open=True
            )
        effect = run.program.get_effect(function, site)
        if effect is None:
            return run.program.get_constructor(function) if issubclass(cls, type) else function
        if effect is Effect.BUILTIN or (site.coarse and cls in BOUND):
            return partial(site.invoke, function)
        return function if site.coarse else partial(call_native, site, effect, function)

    def after_call(self, result: object) -> object:
        """The callable that `resolve_callee` returned has returned `result`."""
        run = active.run
        if run is not None and run.tracking and run.current is not None:
            run.hasher.collapse_call(run.current, self, result)
        return result

    def retain_calls(self, value: object = None) -> object:
        """Keep the current calls in the thread's hash, because what they read may outlive them."""
        run = active.run
        if run is not None and run.current is not None:
            run.current.calls = None
        return value

    def invoke(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Call a built-in, as one step on the containers that it receives."""
        run = active.run
        if run is None:
            return function(*args, **keywords)
        name = getattr(function, "__name__", "")
        if name in _REFLECTION and run.current is not None:
            result = self._call_reflection(run, name, function, args)
        else:
            if run.program.is_open_program and name in _HIGHER_ORDER:
                args, keywords = self._wrap_callbacks(name, args, keywords)
            elif self.is_open and name in _STATEFUL_CALLS:
                self.retain_calls()
            result = self._call(run, function, args, keywords)
        if run.program.signals:
            run.check_signals(self)
        return result

    def _call(self, run: Execution, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self.is_open:
            return call_native(self, Effect.BUILTIN, function, *args, **keywords)
        run.tick += 1
        if run.tick < run.next_check_tick:
            return function(*args, **keywords)
        return call_builtin(run, self, function, args, keywords)

    def _wrap_callbacks(
        self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Make a higher-order built-in call its callback as instrumented code would."""
        if keywords.get("key") is not None:
            keywords["key"] = partial(self.call_indirectly, keywords["key"])
        elif len(args) > (name == "iter") and name not in _TAKES_KEY and callable(args[0]):
            args = partial(self.call_indirectly, args[0]), *args[1:]
        return args, keywords

    def call_indirectly(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Call `function` as if this site were the call."""
        __tracebackhide__ = True
        callee = self.resolve_callee(function)
        if callee is not function:  # an instrumented function takes this step itself
            self.resume()
        return callee(*args, **keywords)

    def _call_reflection(self, run: Execution, name: str, function: Any, args: tuple[Any, ...]) -> Any:
        operands = (function.__self__, *args) if type(function) is MethodWrapperType else args
        if name == "vars" or (name in _LOADS and operands[1:2] == ("__dict__",)):
            result = function(*args)
            return register_instance_dict(run, operands[0], result) if type(result) is dict else result
        run.tick += 1
        if run.tick >= run.next_check_tick and len(operands) > 1 and type(operands[1]) is str:
            if name in _STORES:
                record_store(run, self, operands[0], operands[1], operands[2] if operands[2:] else ABSENT)
            else:
                record_load(run, self, operands[0], operands[1])
        return function(*args)

    # Expressions that call C code implicitly

    def apply(self, *operands: Any) -> Any:
        """Apply this site's operator."""
        run = active.run
        if run is not None:
            categories = run.program.categories
            if categories[type(operands[0])] is not PLAIN or categories[type(operands[-1])] is not PLAIN:
                return self._call(run, self.operation, operands, {})
        return self.operation(*operands)

    def contains(self, item: object, container: Any) -> bool:
        """`item in container`."""
        return self.apply(container, item)  # type: ignore[no-any-return]

    def test(self, value: object) -> object:
        """Return an object with the truth value of `value`."""
        if value is False or value is True or value is None:
            return value
        run = active.run
        if run is None or run.program.categories[type(value)] is PLAIN:
            return value
        return self._call(run, bool, (value,), {})

    def consume(self, value: Any) -> Any:
        """Take the step before `value` is read as this site's built-in, by default `list`, would read it."""
        run = active.run
        if run is not None and run.program.categories[type(value)] is not PLAIN:
            if self.is_open and self.name == "expand" and is_iterator_type(type(value)):
                return self.iterate(value)  # it may call back between two items
            run.tick += 1
            if run.tick >= run.next_check_tick:
                accesses: list[MemoryAccess] = []
                if self.is_open:
                    accesses = classify_call(
                        run, Effect.BUILTIN, repr if self.name == "repr" else list, (value,), {}
                    )
                else:
                    run.program.categories.add_reads(accesses, (value,))
                if accesses:
                    take_access_step(run, self, accesses)
        return value

    def read_all(self, value: Any) -> Any:
        """Take the step before a construct that may read any object, such as a `match` statement."""
        return self._access_all(READ_ALL, value)

    def run_dynamic_code(self, source: Any) -> Any:
        """Take the step before `exec` or `eval` runs `source`."""
        if active.run is not None:
            active.run.program.on_dynamic_code(self)
        return self._access_all(WRITE_ALL, source)

    def _access_all(self, access: MemoryAccess, value: Any) -> Any:
        if (run := active.run) is not None:
            run.tick += 1
            if run.tick >= run.next_check_tick:
                take_access_step(run, self, [access])
        return value

    def iterate(self, iterable: Any) -> Any:
        """Return the iterable that replaces `iterable`, so that fetching each item is a step."""
        run = active.run
        is_iterator = is_iterator_type(type(iterable))
        if is_iterator:
            self.retain_calls()
        if run is None:
            return iterable
        category = run.program.categories[type(iterable)]
        if type(iterable) is GeneratorType and (self.name == "delegate" or not self.is_open):
            return iterable  # `yield from` also forwards `send` and `throw`
        if self.is_open and (category in (OPAQUE, FOREIGN) or (is_iterator and category is VIEW)):
            iterator = iterable if is_iterator else self._call(run, iter, (iterable,), {})
            items: Any = self._advance_iterator(
                iterator, Effect.UNKNOWN if category is FOREIGN else Effect.BUILTIN
            )
        elif category is CONTAINER or category is VIEW:
            if type(iterable) is not list:  # unlike a dictionary's iterator, a list's stores no size
                self.consume(iterable)
            items = self._iterate_container(iter(iterable), iterable)
        else:
            items = iterable
        return map(self.consume, items) if self.name == "unpack" else items

    def _iterate_container(self, iterator: Iterator[Any], source: object) -> Iterator[Any]:
        while True:
            self.consume(source)
            item = next(iterator, ABSENT)
            if item is ABSENT:
                return
            yield item

    def _advance_iterator(self, iterator: Iterator[Any], effect: Effect) -> Iterator[Any]:
        while (item := call_native(self, effect, next, iterator, ABSENT)) is not ABSENT:
            yield item

    def resolve_manager(self, manager: Any) -> Any:
        """Return the context manager that replaces `manager` in a `with` statement."""
        run = active.run
        if run is None:
            return manager
        if run.current is not None and not self.coarse:
            run.current.in_library_call = False
        category = run.program.categories[type(manager)]
        if category is LOCK:
            return get_shadow_lock(run, manager)
        is_native = self.is_open and category in (OPAQUE, FOREIGN) and hasattr(type(manager), "__exit__")
        return _NativeManager(self, manager) if is_native else manager

    def get_instance_dict(self, obj: object) -> Any:
        """`obj.__dict__`."""
        run = active.run
        return obj.__dict__ if run is None else register_instance_dict(run, obj, obj.__dict__)

    def register_globals(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Return `namespace`, the result of `globals()`."""
        if (run := active.run) is not None:
            register_instance_dict(run, active.program.get_globals_owner(namespace), namespace)
        return namespace

    # Control flow

    def enter_function(self) -> None:
        """The start of a function in an open world."""
        run = active.run
        if run is None:
            if active.entered_sites is not None:
                active.entered_sites.add(self)
        elif run.current is not None and run.current.native_call is not None:
            caller = sys._getframe(1).f_back
            if caller is None or id(caller.f_code) not in run.program.instrumented_code:
                enter_callback(run, self)

    def enter_finalizer(self, obj: object) -> AbstractContextManager[None]:
        """Return the scope of the `__del__` of `obj`, in an open world."""
        run = active.run
        # An object of an earlier run may be freed at any time, and must not affect this run's ticks.
        is_stale = run is not None and not run.closed and not run.program.is_object_of_run(obj)
        return UnscheduledScope(run) if run is not None and is_stale else nullcontext()

    def resume(self, value: object = None) -> object:
        """The point at which a generator or a coroutine resumes with `value`, in an open world."""
        run = active.run
        if run is not None and run.current is not None and run.current.native_call is not None:
            enter_callback(run, self)
        return value

    def enter(self) -> None:
        """A point where CPython checks for signals: the start of a function or of a `for` iteration."""
        if (run := active.run) is not None:
            run.check_signals(self)

    def loop(self) -> None:
        """The back edge of a `while` loop."""
        if (run := active.run) is not None:
            run.tick += 1
            if run.tick >= run.next_check_tick:
                run.enter_back_edge(self)
            run.check_signals(self)


_NAMED_CALLABLES = frozenset({FunctionType, MethodType, type, *BOUND})


class _NativeManager:
    """Makes steps of the `__enter__` and `__exit__` of an uninstrumented context manager."""

    def __init__(self, site: AccessSite, manager: Any) -> None:
        self._site, self._manager = site, manager

    def __enter__(self) -> Any:
        return self._site.call_indirectly(self._manager.__enter__)

    def __exit__(self, *exception_info: Any) -> Any:
        __tracebackhide__ = True
        return self._site.call_indirectly(self._manager.__exit__, *exception_info)
