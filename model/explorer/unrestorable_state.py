"""Detects state that one run leaves to the next and that a snapshot cannot restore, such as a file.

A scenario may reset such state itself. The rule is therefore that the state must be the same in every run at
the moment when the first thread starts.
"""

from __future__ import annotations

import builtins
import hashlib
import io
import os
import sys
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial, wraps
from pathlib import Path
from types import BuiltinFunctionType, GeneratorType
from typing import Any

from ..engine import Program, ScenarioError, escape_controls
from ..engine.instrumentation.builtin_effects import is_iterator_type
from ..engine.instrumentation.open_effects import LRU_CACHE
from ..engine.runtime.execution import Execution, active

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_PATH_COUNTS = {
    "remove": 1,
    "unlink": 1,
    "rmdir": 1,
    "mkdir": 1,
    "truncate": 1,
    "rename": 2,
    "replace": 2,
    "link": 2,
    "symlink": 2,
}
_FILE_FUNCTIONS = [(builtins, "open"), (io, "open"), *[(os, name) for name in ("open", *_PATH_COUNTS)]]
_NOT_READ = object()
_OS_OPEN = os.open
_REMEDY = "Create it in the scenario, or reset it there before the first thread starts"

Probe = Callable[[], object]


class UnrestorableState:
    """The files and opaque objects that one search has seen."""

    def __init__(self) -> None:
        self.file_functions: dict[object, Any] = {}  # the original of each wrapper, and of itself
        self._probes: dict[str, tuple[Probe, object]] = {}  # by description, with the expected result
        self._run: Execution | None = None
        self._iterators: list[Any] = []
        self._advanced_iterator: str | None = None
        self._temporary_paths: set[str] = set()
        self._reset_paths: set[str] = set()  # truncated or removed before this run's first thread started

    # Files

    def install(self, program: Program) -> None:
        """Wrap the functions that modify files. An audit hook would slow the process down permanently."""
        accessor = getattr(sys.modules["pathlib"], "_NormalAccessor", None)  # Python 3.10 binds them early
        for owner, name in _FILE_FUNCTIONS:
            real = getattr(owner, name)
            if self.wrap_function(program, owner, name) and getattr(accessor, name, None) is real:
                program.patch(accessor, name, staticmethod(getattr(owner, name)))

    def wrap_function(self, program: Program, owner: object, name: str) -> bool:
        """Wrap `owner.name`, unless it has been mocked. Returns whether it was wrapped."""
        real = getattr(owner, name)
        if type(real) is not BuiltinFunctionType:
            return False
        self.file_functions[real] = self.file_functions[_create_wrapper(real)] = real
        program.patch(owner, name, _create_wrapper(real))
        return True

    def before_file_call(
        self, real: Any, args: tuple[Any, ...], keywords: dict[str, Any], is_temporary: bool = False
    ) -> None:
        """Record the state of the paths that `real(*args, **keywords)` is about to modify."""
        name = real.__name__
        if real is _OS_OPEN:
            flags = args[1] if len(args) > 1 else keywords.get("flags", 0)
            modifies, resets = flags & _WRITE_FLAGS, flags & os.O_TRUNC
        elif name == "open":
            mode = str(args[1] if len(args) > 1 else keywords.get("mode", "r"))
            modifies, resets = not set(mode).isdisjoint("wax+"), "w" in mode
        else:
            modifies, resets = True, name != "connect"
        if not modifies or any(key.endswith("dir_fd") and fd is not None for key, fd in keywords.items()):
            return
        for argument in (args or [*keywords.values()])[: _PATH_COUNTS.get(name, 1)]:
            if isinstance(argument, (str, bytes, os.PathLike)) and argument not in ("", ":memory:"):
                self._add_path(os.path.abspath(os.fsdecode(argument)), bool(resets), is_temporary)

    def _add_path(self, path: str, resets: bool, is_temporary: bool) -> None:
        description = f"the file {path}"
        if is_temporary:
            self._temporary_paths.add(path)
        elif self._temporary_paths.isdisjoint([path, *map(str, Path(path).parents)]):
            if resets and not self._has_started_thread():
                self._reset_paths.add(description)
            elif description not in self._reset_paths:
                self._add_probe(description, partial(_read_file_state, path))

    # Objects

    def watch(self, obj: Any) -> None:
        """Watch the preexisting `obj` if it has state that cannot be restored."""
        cls = type(obj)
        if cls is LRU_CACHE:
            description = f"the cache of {obj.__qualname__}, which was not empty (call cache_clear())"
            self._add_probe(description, lambda: obj.cache_info().currsize)
        elif issubclass(cls, (io.TextIOWrapper, io.BufferedIOBase, io.FileIO)):
            if not issubclass(cls, io.BytesIO) and obj not in (
                sys.stdout,
                sys.stderr,
                sys.__stdout__,
                sys.__stderr__,
            ):
                self._add_probe(f"the open file {getattr(obj, 'name', '')}", partial(_read_position, obj))
        elif "sqlite3" in sys.modules and issubclass(cls, sys.modules["sqlite3"].Connection):
            self._add_probe(f"the database of {obj!r}", partial(_dump_database, obj))
        elif cls is GeneratorType or (is_iterator_type(cls) and cls.__module__ in ("builtins", "itertools")):
            self._iterators.append(obj)

    def _add_probe(self, description: str, probe: Probe) -> None:
        if description not in self._probes:
            self._probes[description] = probe, probe() if self._has_started_thread() else _NOT_READ

    def _has_started_thread(self) -> bool:
        return self._run is not None and len(self._run.threads) > 1

    # Checks

    def before_run(self, run: Execution) -> None:
        """Raise `ScenarioError` if the previous run advanced an iterator that is older than the search."""
        self._run = run
        self._reset_paths.clear()
        self._temporary_paths.clear()
        if self._advanced_iterator is not None:
            raise ScenarioError(
                f"a run advanced {self._advanced_iterator}, which was created outside the scenario and "
                "cannot be restored. Create it in the scenario"
            )

    def after_run(self) -> None:
        """Record whether the run advanced a preexisting iterator."""
        for iterator in self._iterators:
            if self._run is not None and self._run.hasher.was_written(iterator, None):
                self._advanced_iterator = (
                    f"the {type(iterator).__name__} {getattr(iterator, '__qualname__', 'object')}"
                )

    def check_initial_state(self) -> None:
        """Raise `ScenarioError` if the state differs from that at the first thread start of earlier runs."""
        for description, (probe, expected) in self._probes.items():
            if expected is _NOT_READ:
                self._probes[description] = probe, probe()
            elif description not in self._reset_paths and probe() != expected:
                raise ScenarioError(
                    f"an earlier run changed {escape_controls(description)}, which cannot be restored. "
                    f"{_REMEDY}"
                )

    def describe_changes(self) -> str:
        """Return a sentence that names the state that runs have changed, or ""."""
        changed = [name for name, (probe, expected) in self._probes.items() if probe() != expected]
        return f" Runs may have changed {escape_controls(', '.join(changed[:3]))}." if changed else ""


@cache
def _create_wrapper(real: Any) -> Any:
    @wraps(real)
    def call_file_function(*args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        run = active.run
        if run is not None and run.current is not None and run.program.is_open_program:
            is_temporary = sys._getframe(1).f_globals.get("__name__") == "tempfile"
            run.call_unscheduled(
                active.program.unrestorable.before_file_call, real, args, keywords, is_temporary
            )
        return real(*args, **keywords)

    return call_file_function


def _read_file_state(path: str) -> object:
    if not os.path.isfile(path):
        return os.path.isdir(path)
    try:
        content = Path(path).read_bytes()
    except OSError:
        return None
    if content.startswith(b"SQLite format 3") and "sqlite3" in sys.modules:  # its header counts the writes
        with closing(sys.modules["sqlite3"].connect(path, timeout=0)) as connection:
            return _dump_database(connection)
    # An advisory lock leaves an empty file behind, which does not affect the next run.
    return False if path.endswith(".lock") and not content else hashlib.sha256(content).digest()


def _read_position(stream: Any) -> object:
    try:
        return stream.tell() if stream.seekable() else None
    except (OSError, ValueError):
        return None


def _dump_database(connection: Any) -> object:
    try:
        return hash(tuple(connection.iterdump()))
    except sys.modules["sqlite3"].Error:  # it is closed, locked or bound to another thread
        return None
