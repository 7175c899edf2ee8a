"""Decides, for each callee and type that a run reaches, whether to instrument it or what effect it has."""

from __future__ import annotations

import builtins
import operator
import sys
import types
import weakref
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import nullcontext, suppress
from functools import wraps
from types import FunctionType, MethodType, ModuleType, WrapperDescriptorType
from typing import Any

from ..engine.instrumentation.access_recording import IMMUTABLE_TYPE, lookup_in_mro
from ..engine.instrumentation.builtin_effects import (
    BOUND,
    CONTAINER,
    FOREIGN,
    OPAQUE,
    PLAIN,
    RECORD,
    TypeCategory,
    get_builtin_category,
    split_names,
)
from ..engine.instrumentation.call_sites import AccessSite
from ..engine.instrumentation.module_loader import find_functions
from ..engine.instrumentation.open_effects import LRU_CACHE, SCALAR_TYPES, Effect
from ..engine.instrumentation.program import is_never_swapped
from ..engine.runtime.execution import active
from ..engine.runtime.threads import SourceLocation
from . import stdlib_patches
from .module_policy import (
    BUILTIN_MODULES,
    SELF_CONTAINED_MODULES,
    THREAD_SAFE_PACKAGES,
    Treatment,
    get_code_file,
    get_package_name,
)

_EFFECTS = {
    Treatment.CHECKER: None,
    Treatment.PURE: Effect.PURE,
    Treatment.OBSERVER: Effect.OBSERVER,
    Treatment.ATOMIC: Effect.UNKNOWN,
    Treatment.SOURCELESS: Effect.UNKNOWN,
}
# Exceptions to the effect of a C function's module.
_EXTERNAL_FUNCTIONS = split_names("print input open now utcnow today")
_PURE_FUNCTIONS = split_names(
    "exc_info exception intern getsizeof fspath getpid cpu_count strftime gmtime localtime"
)
_OBSERVER_FUNCTIONS = split_names("stat lstat access listdir getcwd")
_KNOWN_TYPES: dict[type, TypeCategory] = {
    nullcontext: PLAIN,
    suppress: PLAIN,
    memoryview: FOREIGN,
    weakref.ProxyType: FOREIGN,
    weakref.CallableProxyType: FOREIGN,
}
_MEMBER_TYPES = (FunctionType, property, staticmethod, classmethod, LRU_CACHE)
_HEAP_TYPE = 1 << 9
_INTERPRETER_TYPES = frozenset(
    value for module in (builtins, types) for value in vars(module).values() if type(value) is type
) | {*BOUND}
_CONSTRUCTOR_SITE = AccessSite("", 0, "construct", None, coarse=False, is_open=True)


def is_concurrent() -> bool:
    """Return whether more than one logical thread is alive."""
    run = active.run
    return run is not None and sum(not thread.finished for thread in run.threads) > 1


class CalleeClassifier:
    """Serves one `OpenProgram`."""

    def __init__(self, program: Any) -> None:
        self.atomic_code: set[str] = set()
        """The Python code that ran as one step while threads shared it."""
        self._program = program
        self._prepared: set[tuple[object, ...]] = set()  # the uninstrumented functions that have been seen
        self._deferred_types: set[type] = set()

    # Callees

    def get_effect(self, function: Any, site: SourceLocation) -> Effect | None:
        """Return the effect of calling `function` at `site`, or None if it is instrumented."""
        cls, categories = type(function), self._program.categories
        if cls is FunctionType:
            return self.get_function_effect(function, is_helper=site.coarse)
        if cls is MethodType:
            return self._get_method_effect(function, site)
        if cls is LRU_CACHE:
            wrapped_effect = self.get_effect(vars(function).get("__wrapped__"), site)
            return Effect.BUILTIN if wrapped_effect is None else Effect.UNKNOWN
        if cls in (operator.attrgetter, operator.itemgetter) or (
            issubclass(cls, weakref.ref) and not site.coarse
        ):
            return Effect.OBSERVER
        if issubclass(cls, type):
            if site.coarse and not function.__flags__ & IMMUTABLE_TYPE and function not in categories:
                return (
                    None
                    if self._get_type_treatment(function) is Treatment.LIBRARY and categories[function]
                    else Effect.UNKNOWN
                )
            if categories[cls] is FOREIGN:
                return Effect.UNKNOWN
            has_c_constructor = function.__flags__ & IMMUTABLE_TYPE or (
                categories[function] is CONTAINER
                and type(lookup_in_mro(function, "__init__")) is not FunctionType
            )
            return self._get_owner_effect(function, Effect.BUILTIN if has_c_constructor else None)
        if cls in BOUND or hasattr(cls, "__objclass__"):
            return self._get_c_function_effect(function)
        is_unknown = cls is operator.methodcaller or categories[cls] in (OPAQUE, FOREIGN)
        return Effect.UNKNOWN if is_unknown else None

    def _get_owner_effect(self, cls: type, default: Effect | None) -> Effect | None:
        category = self._program.categories[cls]
        return Effect.UNKNOWN if category is FOREIGN else Effect.EXTERNAL if category is OPAQUE else default

    def _get_c_function_effect(self, function: Any) -> Effect | None:
        receiver, name = getattr(function, "__self__", None), function.__name__
        if receiver is None or issubclass(type(receiver), ModuleType):
            if hasattr(function, "__objclass__"):
                return self._get_owner_effect(function.__objclass__, Effect.BUILTIN)
            if name in _PURE_FUNCTIONS or (
                function.__module__ in BUILTIN_MODULES and name not in _EXTERNAL_FUNCTIONS
            ):
                return Effect.BUILTIN
            return Effect.OBSERVER if name in _OBSERVER_FUNCTIONS else Effect.EXTERNAL
        if issubclass(type(receiver), type):
            is_clock = name in _EXTERNAL_FUNCTIONS
            return Effect.UNKNOWN if is_clock else self._get_owner_effect(receiver, Effect.BUILTIN)
        return self._get_owner_effect(type(receiver), Effect.BUILTIN)

    def _get_method_effect(self, method: Any, site: SourceLocation) -> Effect | None:
        function, cls = method.__func__, type(method.__self__)
        is_executor = issubclass(cls, Executor)
        if is_executor and not site.coarse and function.__name__ != "__init__":
            stdlib_patches.register_executor(method.__self__, site)
        module_name = function.__globals__.get("__name__")
        if module_name == "collections" and issubclass(method.__self__ if cls is type else cls, tuple):
            return Effect.PURE  # a method of a named tuple
        if (
            module_name == "unittest.case"
            and function.__name__.startswith("assert")
            and "Raises" not in function.__name__
        ):
            return Effect.OBSERVER
        effect = self.get_function_effect(function, is_helper=site.coarse)
        if effect is None and not is_executor and id(function.__code__) in self._program.instrumented_code:
            self._program.known_methods[id(function.__code__)] = cls
        return effect

    def get_function_effect(
        self, function: FunctionType, *, is_helper: bool = False, is_required: bool = False
    ) -> Effect | None:
        """Instrument `function` if that is due, and otherwise return its effect.

        `is_helper` means that a concurrency library calls it, and `is_required` that it is due in any case.
        """
        program, code = self._program, function.__code__
        if id(code) in program.known_functions:
            return None
        treatment = program.policy.get_treatment(function.__globals__, code.co_filename)
        if function in program.unrestorable.file_functions:
            return Effect.EXTERNAL
        if treatment is Treatment.CHECKER and "__wrapped__" not in vars(function):
            program.known_functions[id(code)] = code
            return None
        is_instrumented = code.co_filename in program.instrumented_modules
        if treatment is Treatment.PACKAGE and not is_instrumented and is_helper:
            return Effect.UNKNOWN
        is_due = treatment not in _EFFECTS and (
            treatment is not Treatment.PACKAGE or is_instrumented or is_required or is_concurrent()
        )
        if is_due:
            return program.call_between_steps(self._instrument_function, function, treatment)  # type: ignore[no-any-return]
        if (key := (id(function.__globals__), code.co_name, code.co_firstlineno)) not in self._prepared:
            self._prepared.add(key)
            if treatment in (Treatment.PACKAGE, Treatment.SOURCELESS):
                program.call_between_steps(self._save_globals, function)
        if type(wrapped := vars(function).get("__wrapped__")) is FunctionType:
            self.get_function_effect(wrapped, is_helper=is_helper)
        return _EFFECTS.get(treatment, Effect.UNKNOWN)

    def _save_globals(self, function: FunctionType) -> None:
        self._program.snapshot.enter_package(function.__globals__.get("__name__"))
        self._program.snapshot.add_globals(function)

    def _instrument_function(self, function: FunctionType, treatment: Treatment) -> Effect | None:
        program = self._program
        if treatment is not Treatment.LIBRARY:
            self._save_globals(function)
        program.instrument_file(function.__globals__, function.__code__.co_filename)
        program.swap(function)
        is_exempt = treatment is Treatment.LIBRARY or is_never_swapped(function.__code__)
        if not is_exempt and id(function.__code__) not in program.instrumented_code:
            return Effect.UNKNOWN
        program.known_functions[id(function.__code__)] = function.__code__
        return None

    def prepare_generator(self, generator: Any) -> bool:
        """Return whether `generator` runs instrumented code. If not, instrument its module."""
        program, frame = self._program, generator.gi_frame
        if frame is None or id(generator.gi_code) in program.instrumented_code:
            return True
        file = generator.gi_code.co_filename
        if file not in program.instrumented_modules and is_concurrent():
            program.call_between_steps(program.instrument_file, frame.f_globals, file)
        return False

    def inspect_native_call(
        self, effect: Effect, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """Instrument what the uninstrumented `function` may call back, and record it if threads share it."""
        receiver: Any = function.__self__ if type(function) is MethodType or type(function) in BOUND else None
        for operand in (receiver, *args, *keywords.values()):
            cls = type(operand)
            if cls in SCALAR_TYPES:
                continue
            self._program.categories[cls]
            if issubclass(cls, defaultdict):
                self._prepare_factory(operand.default_factory)
            elif effect is not Effect.BUILTIN and cls in (FunctionType, MethodType):
                self._prepare_factory(operand)
        if (
            effect is Effect.UNKNOWN
            and type(
                plain := getattr(function, "__func__", function) if type(function) is MethodType else function
            )
            is FunctionType
        ):
            self._check_sharing(plain, receiver)

    def _prepare_factory(self, factory: Any) -> None:
        if type(factory) is MethodType:
            factory = factory.__func__
        if type(factory) is FunctionType:
            self.get_function_effect(factory)
        elif issubclass(type(factory), type) and self._program.categories[factory] is RECORD:
            initializer = lookup_in_mro(factory, "__init__")
            if type(initializer) is FunctionType and self._is_sourceless(initializer):
                self._program.patch(factory, "__init__", _add_entry_point(initializer))
                self._program.generation += 1

    def _is_sourceless(self, function: FunctionType) -> bool:
        treatment = self._program.policy.get_treatment(function.__globals__, function.__code__.co_filename)
        return treatment is Treatment.SOURCELESS

    def _check_sharing(self, function: FunctionType, receiver: object) -> None:
        run, name = active.run, function.__name__
        if run is None or run.current is None or not is_concurrent():
            return
        module_name, code = function.__globals__.get("__name__"), function.__code__
        treatment = self._program.policy.get_treatment(function.__globals__, code.co_filename)
        if treatment is not Treatment.ATOMIC:
            # A generated method, such as the `__init__` of a dataclass, has no race within itself.
            if not (treatment is Treatment.SOURCELESS and name.startswith("__")):
                self.add_atomic_code(f"{function.__qualname__} ({code.co_filename}:{code.co_firstlineno})")
        elif receiver is not None and get_package_name(module_name) not in THREAD_SAFE_PACKAGES:
            first_users = run.extras.setdefault(CalleeClassifier, {})
            if (
                not name.endswith("threadsafe")
                and first_users.setdefault(id(receiver), (run.current, receiver))[0] is not run.current
            ):
                self.add_atomic_code(f"{module_name}.{function.__qualname__}")

    def add_atomic_code(self, description: str) -> None:
        """Record that the code `description` runs as one step, if another thread is alive."""
        if is_concurrent():
            self.atomic_code.add(description)

    # Types

    def classify_type(self, cls: type) -> tuple[TypeCategory, bool]:
        """Instrument the methods of `cls` if that is due. Returns its category, and whether that is final."""
        if cls in _KNOWN_TYPES:
            return _KNOWN_TYPES[cls], True
        is_due = is_concurrent()
        if cls in self._deferred_types and not is_due:
            return FOREIGN, False
        self._program.generation += cls in self._deferred_types  # earlier accesses took other steps
        return self._program.call_between_steps(self._classify_new_type, cls, is_due)  # type: ignore[no-any-return]

    def _classify_new_type(self, cls: type, is_due: bool) -> tuple[TypeCategory, bool]:
        program = self._program
        treatments = {base: self._get_type_treatment(base) for base in cls.__mro__}
        for base, treatment in treatments.items():
            if treatment in (Treatment.USER, Treatment.PACKAGE):
                program.snapshot.enter_package(base.__module__)
                if getattr(sys.modules.get(base.__module__), "__dict__", {}).get(base.__name__) is base:
                    program.snapshot.add([base])
        is_value = issubclass(cls, (tuple, BaseException))
        has_uninstrumented_base = not is_value and any(
            treatment is Treatment.PACKAGE and not self._is_module_instrumented(base)
            for base, treatment in treatments.items()
        )
        if has_uninstrumented_base and not is_due and treatments[cls] is not Treatment.USER:
            self._deferred_types.add(cls)
            return FOREIGN, False
        category = PLAIN
        for base, treatment in treatments.items():
            if treatment is None and not is_value and not _is_builtin_type(base):
                category = OPAQUE if base is cls and cls.__module__ in SELF_CONTAINED_MODULES else FOREIGN
            elif treatment is Treatment.ATOMIC and not is_value:
                category = OPAQUE if base is cls and base.__module__ == "random" else FOREIGN
                break
        for base, treatment in treatments.items():
            if treatment in (Treatment.USER, Treatment.LIBRARY, Treatment.SOURCELESS) or (
                treatment is Treatment.PACKAGE and not is_value
            ):
                member_category = self._instrument_members(base, is_value)
                category = member_category if category is PLAIN else category
        return category, True

    def _is_module_instrumented(self, cls: type) -> bool:
        """A replay instruments the search's modules in advance, and must then classify types as it did."""
        functions = [member for member in vars(cls).values() if type(member) is FunctionType]
        return all(
            function.__code__.co_filename in self._program.instrumented_modules for function in functions[:1]
        )

    def _instrument_members(self, cls: type, is_value: bool) -> TypeCategory:
        """Instrument the methods and descriptors of `cls`, which operators and attributes call implicitly."""
        category = PLAIN
        for member in [*vars(cls).values()]:
            member_type = type(member)
            if member_type in _MEMBER_TYPES:
                for function in find_functions([member], 3):
                    if self._is_sourceless(function) or function.__globals__.get("__name__") == "dataclasses":
                        category = RECORD if category is PLAIN else category
                    elif self.get_function_effect(function, is_required=not is_value) is Effect.UNKNOWN:
                        treatment = self._program.policy.get_treatment(
                            function.__globals__, function.__code__.co_filename
                        )
                        if treatment is Treatment.PACKAGE and not is_value:  # the time limit has passed
                            self.atomic_code.add(f"{cls.__module__}.{cls.__qualname__}")
                            category = FOREIGN
            elif type(lookup_in_mro(member_type, "__get__")) is FunctionType and member_type is not cls:
                if member_type not in self._program.categories:
                    self._program.categories[member_type] = self._classify_new_type(member_type, True)[0]
        return category

    def _get_type_treatment(self, cls: type) -> Treatment | None:
        """Return the treatment of the module that defines `cls`, or None if `cls` is written in C."""
        if _is_c_type(cls):
            return None
        namespace = getattr(sys.modules.get(str(cls.__module__)), "__dict__", None)
        if namespace is None or (cls.__module__ == "__main__" and "__file__" not in namespace):
            return Treatment.USER
        file = get_code_file(namespace)
        return None if not file else self._program.policy.get_treatment(namespace, file)


def _is_c_type(cls: type) -> bool:
    if cls.__flags__ & IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE:
        return True
    members = vars(cls).values()
    has_c_slots = any(
        type(member) is WrapperDescriptorType and member.__objclass__ is cls for member in members
    )
    return has_c_slots or type(vars(cls).get("__new__")) in BOUND


def _is_builtin_type(cls: type) -> bool:
    if cls.__module__ != "builtins":
        return cls.__module__ in BUILTIN_MODULES
    # An extension type that declares no module also reports "builtins".
    return cls in _INTERPRETER_TYPES or get_builtin_category(cls) is not PLAIN


def _add_entry_point(initializer: Callable[..., None]) -> Callable[..., None]:
    """Give a generated `__init__` the scheduling point that an instrumented one has when C code calls it."""

    @wraps(initializer)
    def initialize(*args: Any, **keywords: Any) -> None:
        _CONSTRUCTOR_SITE.resume()
        initializer(*args, **keywords)

    return initialize
