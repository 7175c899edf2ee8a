"""The program of `explore`, which instruments each module when a run first needs it.

Instrumenting changes the program's version, which discards the current run and restarts the search.
"""

from __future__ import annotations

import concurrent.futures.thread
import functools
import importlib._bootstrap
import linecache
import math
import queue
import random
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import _base
from time import monotonic
from types import FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

from verified_pool import ThreadPoolExecutor
from verified_pool._introspection import disable_error_logs

from ..engine import LogicalThread, ScenarioError
from ..engine.instrumentation.module_loader import find_functions, find_mutable_attributes, read_source
from ..engine.instrumentation.open_effects import Effect, OpenCategories
from ..engine.runtime.execution import active
from ..engine.runtime.threads import SourceLocation
from ..pool_adapter.instrumentation import PoolProgram, list_pool_files, list_pool_modules
from . import library_patches, stdlib_patches
from .callee_classifier import CalleeClassifier
from .deterministic_hash import construct, get_stable_id, hash_by_creation_order, retain_weakly
from .module_policy import COARSE_PACKAGES, ModulePolicy, Treatment, get_code_file, get_package_name
from .state_snapshot import StateSnapshot
from .unrestorable_state import UnrestorableState

T = TypeVar("T")

_THREADING = frozenset({"Condition", "Semaphore", "BoundedSemaphore", "Event", "Barrier", "Timer"})
_LIBRARIES = {threading: _THREADING, queue: None, _base: None, concurrent.futures.thread: None}
_POOL_CLASSES = frozenset({"ThreadPoolExecutor", "ScheduledThreadPoolExecutor"})
_NO_SITE = SourceLocation("", 0, "", coarse=True)
_find_and_load = importlib._bootstrap._find_and_load  # type: ignore[attr-defined]


@functools.cache
def _find_library_attributes() -> frozenset[str]:
    """Read from the files, because the pool imports some of its modules only when they are used."""
    files = [*list_pool_files().values(), *(module.__file__ for module in _LIBRARIES)]
    return find_mutable_attributes(*[read_source(str(file), {}) for file in files])


def _refers_to_pool(function: FunctionType) -> bool:
    values = map(function.__globals__.get, _POOL_CLASSES.intersection(function.__code__.co_names))
    return any(isinstance(value, type) and issubclass(value, ThreadPoolExecutor) for value in values)


class OpenProgram(PoolProgram):
    """A program that does not know its modules in advance. The first of `roots` is the scenario."""

    is_open_program = True
    cleanup_ticks = 2000

    def __init__(self, roots: Iterable[object], include: Collection[str]) -> None:
        super().__init__(roots=roots)
        self.policy = ModulePolicy(include)
        self.unrestorable = UnrestorableState()
        self.snapshot = StateSnapshot(self.policy, self.unrestorable)
        self.classifier = CalleeClassifier(self)
        self.categories = OpenCategories(self.classifier.classify_type, self.classifier.prepare_generator)
        self.known_functions = {}
        self.assigned |= {"cell_contents", stdlib_patches.RETRIEVED}
        self.user_files: set[str] = set()
        self.module_names: dict[str, str] = {}  # by file, of the modules that were instrumented on demand
        self.is_busy = False  # instrumenting or importing, which takes time but no step
        self.deadline = math.inf  # after which no further installed module is instrumented
        self.missing_modules: set[str] = set()  # those that a run has tried to import
        self._user_modules: set[str] = set()
        self._observes_lifetimes = False  # otherwise objects live until the end of a run, which is faster
        self._has_includes = bool(include)
        self._patched_libraries: set[str] = set()
        self._audit_hooks: set[FunctionType] = set()

    def install(self) -> None:
        """Instrument the concurrency libraries and the scenario, and save the state that it can reach."""
        roots, self._roots = self._roots, []
        super().install()
        stdlib_patches.install(self)
        disable_error_logs(self.patch)  # the report of a failing schedule names the exception
        self.substitutes[id] = get_stable_id
        self.unrestorable.install(self)
        self.replace(importlib._bootstrap, "_find_and_load", _import_module)
        self.replace(sys, "addaudithook", library_patches.add_audit_hook)
        self._patch_imported_libraries()
        for module in _LIBRARIES:
            self._add_library(vars(module), _LIBRARIES[module])
        for name, module in list(sys.modules.items()) if self._has_includes else ():
            if self.policy.is_included(name):
                self.instrument_module(module)
        self.undo.callback(random.setstate, random.getstate())
        self.undo.callback(self.snapshot.close)
        for function in find_functions(roots):
            self.classifier.get_function_effect(function)
            if function.__code__.co_filename in self.user_files and _refers_to_pool(function):
                self._add_pool()  # now, because the run that discovered it would be discarded
        self.call_between_steps(self.snapshot.add, roots)

    def check_has_source(self, scenario: object) -> None:
        """Raise `ScenarioError` if `scenario` is a function whose source cannot be read."""
        function = next(find_functions([scenario]), None)
        if function is not None and not read_source(function.__code__.co_filename, function.__globals__):
            raise ScenarioError(f"the source of {function.__qualname__} cannot be read; define it in a file")

    def call_between_steps(self, function: Callable[..., T], *args: object) -> T:
        """Call `function`, which may instrument code or extend the snapshot, with no run active."""
        run, was_busy, generation = active.run, self.is_busy, self.generation
        active.run, self.is_busy = None, True
        try:
            result = function(*args)
            if not was_busy:
                self._swap_found_functions()
                if self.generation != generation:
                    self._restore_audit_hooks()
            return result
        except ScenarioError as error:
            if run is None or run.current is None:
                raise
            active.run = run
            run.fail(error)  # so that the scenario cannot catch it
        finally:
            active.run, self.is_busy = run, was_busy

    # Instrumenting

    def instrument_module(self, module: ModuleType) -> None:
        """Instrument `module`, if it has source code and its treatment allows that."""
        namespace = getattr(module, "__dict__", {})
        if file := get_code_file(namespace):
            self.call_between_steps(self.instrument_file, namespace, file)

    def instrument_file(self, namespace: dict[str, Any], file: str) -> None:
        """Instrument the module with the globals `namespace`. Call this through `call_between_steps`."""
        treatment, name = self.policy.get_treatment(namespace, file), str(namespace.get("__name__"))
        if file in self.instrumented_modules:
            return
        if treatment is Treatment.LIBRARY:
            self._add_pool()
        elif treatment is Treatment.USER or (treatment is Treatment.PACKAGE and monotonic() < self.deadline):
            linecache.checkcache(file)
            self.snapshot.enter_package(name)
            self.add(
                namespace,
                file,
                coarse=treatment is Treatment.PACKAGE and get_package_name(name) in COARSE_PACKAGES,
            )
            self.module_names[file] = getattr(namespace.get("__spec__"), "name", name)
            if treatment is Treatment.USER:
                self.user_files.add(file)
                self._user_modules.add(name)
                text = self.instrumented_modules[file].text
                self._observes_lifetimes |= "weakref" in text or "__del__" in text
                if self.instrumented_modules[file].assigns_dict:
                    self.dict_sharing_modules.add(name)

    def _add_library(self, namespace: dict[str, Any], only: frozenset[str] | None = None) -> None:
        file = namespace["__file__"]
        if self.policy.is_included(namespace["__name__"]):
            self.add(namespace, file, only=only)
            self.user_files.add(file)
        else:
            self.add(namespace, file, only=only, attributes=_find_library_attributes(), coarse=True)

    def _add_pool(self) -> None:
        for module in list_pool_modules():
            if module.__file__ not in self.instrumented_modules:
                self._add_library(vars(module))
                self.module_names[str(module.__file__)] = module.__name__

    def swap(self, function: FunctionType) -> None:
        """Install the instrumented code of `function`, unless it is an audit hook."""
        if function not in self._audit_hooks:
            super().swap(function)

    def _swap_found_functions(self) -> None:
        """The snapshot also finds functions that their module does not refer to, such as stored lambdas."""
        for file in self.snapshot.functions.keys() & self.instrumented_modules.keys():
            for function in self.snapshot.functions.pop(file):
                self.swap(function)

    def _restore_audit_hooks(self) -> None:
        """The engine raises audit events itself, with `id` for one, so an instrumented hook would recurse."""
        sites = active.entered_sites = set()
        try:
            sys.audit("verified_pool.find_audit_hooks")
        finally:
            active.entered_sites = None
        for function, name, old, new in self._changes if sites else ():
            if name == "__code__" and any(site in new.co_consts for site in sites):
                function.__code__ = old
                self._audit_hooks.add(function)

    def import_module(self, name: str, import_function: object) -> object:
        """Import a module for a logical thread. Later runs do not repeat that, so it takes no step."""
        with self.snapshot.keep_changes():
            module = _find_and_load(name, import_function)
            self._patch_imported_libraries()
        if self.policy.is_included(name):
            self.instrument_module(module)
        self.generation += 1  # this run lacks the patches that `before_run` applies
        return module

    def _patch_imported_libraries(self) -> None:
        for name in {
            "asyncio",
            "multiprocessing.pool",
            "sqlite3",
        } & sys.modules.keys() - self._patched_libraries:
            self._patched_libraries.add(name)
            if name == "asyncio":
                library_patches.patch_asyncio(self)
            elif name == "sqlite3":
                self.unrestorable.wrap_function(self, sys.modules[name], "connect")
            else:
                library_patches.patch_thread_pool(self)
                self.snapshot.add([sys.modules["multiprocessing.util"]._finalizer_registry])

    # Hooks of the engine

    def get_effect(self, function: Any, site: SourceLocation) -> Effect | None:
        """Instrument `function` if that is due, and otherwise return its effect."""
        return self.classifier.get_effect(function, site)

    def before_native_call(
        self,
        site: SourceLocation,
        effect: Effect,
        function: Any,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None:
        """Instrument the callbacks that the call may make, and record the files that it may modify."""
        self.classifier.inspect_native_call(effect, function, args, keywords)
        if effect is Effect.EXTERNAL and self.unrestorable.file_functions.get(function) is function:
            self.call_between_steps(self.unrestorable.before_file_call, function, args, keywords)

    def on_dynamic_code(self, site: SourceLocation) -> None:
        """Record that code without instrumentation runs at `site`."""
        if site.file in self.user_files:
            self.classifier.add_atomic_code(f"the code that {site} passes to exec or eval")

    def before_store(self, obj: object, name: object) -> None:
        """Make later runs record the reads of `name`, and save a module before its first change."""
        cls = type(obj)
        if name is None:
            self.generation += not isinstance(self.assigned, EveryName)
            self.assigned = EveryName()
        elif name not in self.assigned:
            self.assigned.add(name)
            self.generation += 1
        if cls is ModuleType:
            self.snapshot.add_namespace(vars(obj))
        elif issubclass(cls, type) and name not in self.class_attributes:
            self.class_attributes.add(name)
            self.generation += 1

    def get_constructor(self, cls: Any) -> Callable[..., object]:
        """Hash instances by creation order, because a set would order them by address."""
        is_ordinary = cls.__new__ is object.__new__ and type(cls).__call__ is type.__call__
        is_library = cls.__module__.startswith("verified_pool.")
        is_numbered = is_ordinary and not is_library and cls.__module__ in self.module_names.values()
        if is_numbered and cls.__hash__ is object.__hash__:
            self.patch(cls, "__hash__", hash_by_creation_order)
            self.constructors.clear()  # its subclasses inherit the hash
        is_numbered |= cls.__hash__ is hash_by_creation_order
        constructor = functools.partial(construct, cls) if is_numbered else cls
        if type(cls) is type and cls in self.categories:
            self.constructors[cls] = constructor
        return constructor

    def is_object_of_run(self, obj: object) -> bool:
        """Return whether the current run has accessed or created `obj`."""
        return super().is_object_of_run(obj) or get_stable_id(obj) != id(obj)

    def before_run(self) -> None:
        """Reset the state that is not in the snapshot."""
        super().before_run()
        assert active.run is not None
        self.unrestorable.before_run(active.run)
        random.seed(0)
        if self._observes_lifetimes:
            active.run.hasher.retain = functools.partial(retain_weakly, self._user_modules)
        if "asyncio" in self._patched_libraries:
            library_patches.isolate_event_loops(active.run)

    def after_run(self) -> None:
        """Restore the preexisting state."""
        super().after_run()
        self.unrestorable.after_run()
        self.snapshot.restore()

    def on_start(self, thread: LogicalThread) -> None:
        """Name the thread, and make its exceptions fail the run."""
        super().on_start(thread)
        stdlib_patches.on_start(thread)
        if thread.index == 1:
            self.call_between_steps(self.unrestorable.check_initial_state)

    def get_source_line(self, file: str, line: int) -> str:
        """Reading a file may run instrumented code, which must not add ticks to a traced run."""
        run, active.run = active.run, None
        try:
            return super().get_source_line(file, line)
        finally:
            active.run = run

    def get_display_site(self, site: SourceLocation) -> SourceLocation:
        """For a step in a library, return the line that called the library."""
        modules = self.instrumented_modules
        if site.file in modules and not modules[site.file].coarse:
            return site
        frame: FrameType | None = sys._getframe(1)
        action = site.action
        while frame is not None:
            code = frame.f_code
            if code.co_filename in modules:
                if not modules[code.co_filename].coarse:
                    return SourceLocation(code.co_filename, frame.f_lineno, action, coarse=True)
                action = stdlib_patches.describe_library_call(frame)
            frame = frame.f_back
        return _NO_SITE


class EveryName(set[object]):
    """The value of `assigned` once any attribute may have been assigned."""

    def __contains__(self, name: object) -> bool:
        return True


def _import_module(name: str, import_function: object) -> object:
    if name in sys.modules:
        return _find_and_load(name, import_function)
    program = active.program
    if name in program.missing_modules:  # a repeated search for it must not restart the search
        return program.call_between_steps(_find_and_load, name, import_function)
    program.missing_modules.add(name)
    return program.call_between_steps(program.import_module, name, import_function)
