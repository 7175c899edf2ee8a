"""Installs instrumented code and scheduled primitives, and restores the originals.

Code is swapped on the live function objects, so existing imports, subclasses and callbacks use it.
At most one program is installed in a process.
"""

from __future__ import annotations

import gc
import hashlib
import linecache
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from concurrent.futures import _base as futures_base
from contextlib import ExitStack
from functools import partial
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any, TypeVar

from ..primitives import patch_table
from ..runtime.errors import Abort, ScenarioError
from ..runtime.execution import active
from ..runtime.greenlets import GreenletPool
from ..runtime.threads import LogicalThread, SourceLocation
from .builtin_effects import ALL_MEMORY, EXTERNAL_STATE, TypeCategories
from .module_loader import (
    INSTRUMENTED,
    Change,
    InstrumentedModule,
    find_functions,
    find_mutable_attributes,
    read_source,
)
from .open_effects import Effect

Self = TypeVar("Self", bound="Program")

_MAX_CACHED_MODULES = 500
_UNSET = object()
_install_lock = threading.Lock()
# With the namespace, whose id is in the key.
_module_cache: dict[tuple[object, ...], tuple[InstrumentedModule, object]] = {}


class Program:
    """A context manager. While it is entered, the entering thread can create runs.

    It assumes a closed world: only `modules` access their objects' attributes. It therefore does not
    instrument reads of the attributes that only `__init__` assigns.
    """

    is_open_program = False
    cleanup_ticks = 0  # if positive, pruned runs complete, and an aborted thread may unwind for this long

    def __init__(
        self,
        modules: Iterable[ModuleType] = (),
        *,
        roots: Iterable[object] = (),
        sources: Mapping[str, str] | None = None,
        signals: bool = False,
    ) -> None:
        self.modules = list(modules)
        self.signals = signals
        self.assigned: set[object] = set()  # the attributes and globals that instrumented code assigns
        self.class_attributes: set[object] = set()  # those that have been assigned on a class
        self.dict_sharing_modules: set[str] = set()  # the modules that assign to a `__dict__`
        self.instrumented_code = INSTRUMENTED
        self.categories = TypeCategories()
        self.substitutes: dict[object, Any] = {}  # what instrumented code calls in place of each key
        # The fast paths of a call, by the id of the code: functions that need no further checks, and the
        # receiver type for which a method needs none. Then the callable that replaces each class.
        self.known_functions = INSTRUMENTED
        self.known_methods: dict[int, type] = {}
        self.constructors: dict[type, Callable[..., object]] = {}
        self.constants = {id(EXTERNAL_STATE): 1, id(ALL_MEMORY): 2}  # the ids of objects that outlive a run
        self.instrumented_modules: dict[str, InstrumentedModule] = {}  # by file
        self.generation = 0  # counts the files and functions instrumented
        self.has_locals = False  # whether any run has accessed an unregistered `threading.local`
        self.undo = ExitStack()
        self._roots = list(roots)
        self._sources = dict(sources or {})
        self._owners: dict[int, object] = {}
        self._changes: list[Change] = []
        self._is_installed = False
        self._retained: list[object] = []
        unknown = self._sources.keys() - {module.__name__ for module in self.modules}
        if unknown:
            module_names = ", ".join(module.__name__ for module in self.modules)
            raise ValueError(f"a source was given for {min(unknown)!r}, which is not one of: {module_names}")

    def __enter__(self: Self) -> Self:
        if not _install_lock.acquire(blocking=False):
            raise ScenarioError("checks cannot nest or overlap in one process; run them one at a time")
        with ExitStack() as self.undo:
            self.undo.callback(_install_lock.release)
            self.undo.callback(self._deactivate)
            self.undo.callback(self._revert_changes)
            active.program, active.greenlets, self._is_installed = self, GreenletPool(), True
            self.install()
            self.undo = self.undo.pop_all()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        try:
            if active.run is not None:
                active.run.close()
                gc.collect(1)  # finalizers expect the primitives that their objects were created with
        finally:
            self.undo.close()

    def _apply_changes(self, changes: list[Change]) -> None:
        # A run that was abandoned as blocked may resume after the changes were reverted.
        if self._is_installed:
            self._changes += changes
            for owner, name, _, new in changes:
                setattr(owner, name, new)

    def _revert_changes(self) -> None:
        changes, self._is_installed = self._changes, False
        try:
            while changes:
                owner, name, old, _ = changes.pop()
                if old is _UNSET:
                    delattr(owner, name)
                else:
                    setattr(owner, name, old)
        finally:
            if changes:  # an error or a Ctrl-C must not leave the remaining changes applied
                self._revert_changes()

    def _deactivate(self) -> None:
        active.program = active.run = None
        active.greenlets = GreenletPool()

    def install(self) -> None:
        """Replace the primitives and instrument the modules. A subclass adds its own patches."""
        for owner, name, replacement in patch_table.REPLACEMENTS:
            self.replace(owner, name, replacement)
        # OpenTelemetry's instrumentation leaves Timer with a `start` of its own, even once it is removed.
        self.patch(threading.Timer, "start", threading.Thread.start)
        self.substitutes[weakref.ref] = patch_table.create_weak_reference
        # `concurrent.futures.wait` iterates over sets of futures, and sorts them by `id()`.
        self.patch(Future, "__hash__", patch_table.get_stable_hash)
        self.patch(futures_base, "id", patch_table.get_stable_hash)
        self.patch(sys, "unraisablehook", partial(_ignore_abort, sys.unraisablehook))
        attributes = find_mutable_attributes(*[self._get_source(vars(module)) for module in self.modules])
        roots = [*self._roots]
        for module in self.modules:
            roots += _select_own_members(
                self._load_module(vars(module), _get_code_filename(vars(module)), None, attributes),
                vars(module),
            )
        self._swap_all(roots)  # in one pass, because the modules refer to each other's classes

    def on_start(self, thread: LogicalThread) -> None:
        """Called when the program has started a `Thread`."""

    def before_run(self) -> None:
        """Called when a run has been created."""

    def before_store(self, obj: object, name: object) -> None:
        """Called before an open-world store to the attribute `name` of `obj`, or to any if it is None."""

    def before_native_call(
        self,
        site: SourceLocation,
        effect: Effect,
        function: Any,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None:
        """Called before an open-world call to uninstrumented code, unless it is being replayed."""

    def on_dynamic_code(self, site: SourceLocation) -> None:
        """Called before an open-world call to `exec` or `eval`."""

    def after_run(self) -> None:
        """Called when a run has been closed."""

    def get_version(self) -> object:
        """Return a value that changes when more code is instrumented, which invalidates earlier runs."""
        return self.generation

    def is_object_of_run(self, obj: object) -> bool:
        """Return whether the current run has accessed or created `obj`."""
        return active.run is not None and id(obj) in active.run.hasher.object_ids

    def is_coarse(self, file: str) -> bool:
        """Return whether a whole call into `file` is one step."""
        return file in self.instrumented_modules and self.instrumented_modules[file].coarse

    def get_display_site(self, site: SourceLocation) -> SourceLocation:
        """Return the source location that a trace shows for the current step."""
        return site

    def _get_source(self, namespace: dict[str, Any], file: str | None = None) -> str:
        name = namespace.get("__name__", "")
        return self._sources.get(name) or read_source(file or namespace.get("__file__") or "", namespace)

    def add(
        self,
        namespace: dict[str, Any],
        file: str,
        *,
        only: Collection[str] | None = None,
        attributes: frozenset[str] | None = None,
        coarse: bool = False,
    ) -> None:
        """Instrument one more module. The caller must `swap` any function that is created later."""
        members = self._load_module(namespace, file, only, attributes, coarse=coarse)
        module = self.instrumented_modules[file]
        if module.swaps is not None and all(function.__code__ is old for function, _, old, _ in module.swaps):
            self._apply_changes(module.swaps)
        else:
            change_count = len(self._changes)
            self._swap_all(_select_own_members(members, namespace), file)
            if self._is_installed:
                module.swaps = self._changes[change_count:]  # finding them would dominate a short search

    def _load_module(
        self,
        namespace: dict[str, Any],
        file: str,
        only: Collection[str] | None,
        attributes: frozenset[str] | None,
        *,
        coarse: bool = False,
    ) -> list[object]:
        """Instrument `file`, register the module's members as constants, and return them."""
        text = self._get_source(namespace, file)
        key = (file, id(namespace), text, only, attributes, coarse, self.signals, self.is_open_program)
        if key not in _module_cache:
            if len(_module_cache) > _MAX_CACHED_MODULES:
                del _module_cache[next(iter(_module_cache))]
            options = {"only": only, "attributes": attributes, "coarse": coarse, "signals": self.signals}
            options["is_open"] = self.is_open_program and not coarse
            _module_cache[key] = InstrumentedModule(file, namespace, text, **options), namespace  # type: ignore[arg-type]
        # Evict the least recently used: a sampler knows sites by identity, so those in use must stay.
        _module_cache[key] = _module_cache.pop(key)
        module = self.instrumented_modules[file] = _module_cache[key][0]
        self.generation += 1
        self.assigned |= module.assigned
        members = [*namespace.values()] if only is None else [*map(namespace.get, only)]
        members.append(self.get_globals_owner(namespace))
        self.constants.update({address: address for address in map(id, members)})
        self._retained += members
        return members

    def _swap_all(self, roots: Iterable[object], file: str | None = None) -> None:
        for function in find_functions(roots):
            if file is None or function.__code__.co_filename == file:
                self.swap(function)

    def swap(self, function: FunctionType) -> None:
        """Install the instrumented code of `function`, if its file is instrumented."""
        code = function.__code__
        module = self.instrumented_modules.get(code.co_filename)
        # A decorator can give its wrapper the file name of the function that it wraps.
        if (
            module is not None
            and id(code) not in INSTRUMENTED
            and function.__globals__.get("__name__") == module.name
        ):
            new = module.get_replacement(code)
            if new is not None and not is_never_swapped(code):
                self._apply_changes([(function, "__code__", code, new)])
                self.generation += 1

    def patch(self, owner: object, name: str, value: object) -> None:
        """Set an attribute until the program exits."""
        self._apply_changes([(owner, name, vars(owner).get(name, _UNSET), value)])

    def replace(self, owner: object, name: str, replacement: Any) -> None:
        """Make logical threads call `replacement` instead of `owner.name`, through any reference to it."""
        real = getattr(owner, name)
        if type(real).__module__ == "unittest.mock":  # the test expects its mock to be called
            return
        dispatcher = patch_table.create_dispatcher(real, replacement)
        self.substitutes[real] = self.substitutes[dispatcher] = replacement
        self.patch(owner, name, dispatcher)

    def get_globals_owner(self, namespace: dict[str, Any]) -> object:
        """Return the object whose attributes are the globals `namespace`."""
        owner = self._owners.get(id(namespace))
        if owner is None:
            module = sys.modules.get(namespace.get("__name__", ""))
            owner = self._owners[id(namespace)] = (
                module if getattr(module, "__dict__", None) is namespace else namespace
            )
        return owner

    def get_effect(self, function: Any, site: SourceLocation) -> Effect | None:
        """Return the effect of the open-world callee `function`, or None if it is instrumented."""
        return None

    def get_constructor(self, cls: type) -> Callable[..., object]:
        """Return the callable that replaces `cls`, a class that is written in Python."""
        return cls

    def compute_fingerprint(self) -> str:
        """Return a hash of the instrumented source, on which the meaning of recorded choices depends."""
        texts = sorted(module.text for module in self.instrumented_modules.values())
        return hashlib.sha256(repr((texts, self.signals)).encode()).hexdigest()[:12]

    def get_source_line(self, file: str, line: int) -> str:
        """Return the stripped text of a line, or "" if there is none."""
        module = self.instrumented_modules.get(file)
        lines = module.lines if module else linecache.getlines(file) if file else []
        return lines[line - 1].strip() if 0 < line <= len(lines) else ""


def is_never_swapped(code: CodeType) -> bool:
    """Return whether `code` runs at times that differ between runs, so that it must not count ticks."""
    is_cache_miss_hook = code.co_name in ("__subclasshook__", "_check_methods")  # of `isinstance`
    # The callback of a weak container also runs when an object of an earlier run is released.
    return is_cache_miss_hook or (code.co_name in ("remove", "_remove") and "selfref" in code.co_varnames)


def _ignore_abort(hook: Callable[[Any], object], unraisable: Any) -> None:
    """Suppress the `Abort` of a thread that was inside a finalizer when its run was closed."""
    if unraisable.exc_type is not Abort:
        hook(unraisable)


def _select_own_members(members: list[object], namespace: dict[str, Any]) -> list[object]:
    """Return `members` without the classes that the module only imports."""
    module_name = namespace.get("__name__")
    return [
        member for member in members if not issubclass(type(member), type) or member.__module__ == module_name
    ]


def _get_code_filename(namespace: dict[str, Any]) -> str:
    """Return the module's `co_filename`, which may differ from `__file__`."""
    for function in find_functions(_select_own_members([*namespace.values()], namespace), 3):
        if function.__globals__ is namespace and not function.__code__.co_filename.startswith("<"):
            return function.__code__.co_filename
    return str(namespace.get("__file__"))
