"""Loads the built-in properties, and the spec files and pool classes that a user names."""

from __future__ import annotations

import ast
import importlib
import os
import pkgutil
import sys
import tokenize
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple, TypeVar

from verified_pool import ThreadPoolExecutor, specs
from verified_pool.specs import CustomOperation, PoolState, Property, PropertyKind, StateField
from verified_pool.specs.properties import collect_definitions, find_properties
from verified_pool.specs.state import FIELDS

from .checker import UsageError, create_unknown_field_error

Definition = Property | StateField | CustomOperation
D = TypeVar("D", bound=Definition)


class _SpecModule(ModuleType):
    """Marks an entry of `sys.modules` that a later load of a spec file may replace."""


class SpecFile(NamedTuple):
    """The contents of one `--spec` file."""

    path: str
    tree: ast.Module
    definitions: list[Definition]
    scenarios: Sequence[object]

    def check_field_names(self, custom_names: Sequence[str]) -> None:
        """Raise `UsageError` for a misspelt field, even on a branch that no execution takes."""
        names = {
            d.name for d in self.definitions if isinstance(d, Property) and d.kind is not PropertyKind.TRACE
        }
        for function in ast.walk(self.tree):
            if isinstance(function, ast.FunctionDef) and function.name in names:
                for read in _find_parameter_attributes(function):
                    if not hasattr(PoolState, read.attr) and read.attr not in custom_names:
                        raise create_unknown_field_error(
                            f"{self.path}:{read.lineno}", read.attr, custom_names
                        )


def _find_parameter_attributes(function: ast.FunctionDef) -> list[ast.Attribute]:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    rebound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    rebound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    parameters = {argument.arg for argument in function.args.args} - rebound
    return [n for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", None) in parameters]


def import_submodules(package: ModuleType) -> Iterator[ModuleType]:
    """Import each module of `package`, in the order of their names."""
    for module_info in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        yield importlib.import_module(module_info.name)


def load_builtin_properties() -> list[Property]:
    """Return the properties in `specs/`, safety first because it describes a fault most precisely."""
    try:
        modules = sorted(import_submodules(specs), key=lambda module: not module.__name__.endswith(".safety"))
    except Exception as error:
        raise _create_load_error(os.path.dirname(specs.__file__), error) from None
    return require_unique_names(p for module in modules for p in find_properties(module))


def require_unique_names(definitions: Iterable[D]) -> list[D]:
    """Return `definitions` without repeats. Raises `UsageError` if two different ones share a name."""
    by_name: dict[str, D] = {}
    for definition in definitions:
        if (first := by_name.setdefault(definition.name, definition)) is not definition:
            new, old = _get_code(definition), _get_code(first)
            raise UsageError(
                f"{new.co_filename}:{new.co_firstlineno}: the name {definition.name!r} is taken, "
                f"by {old.co_filename}:{old.co_firstlineno}; rename one of them"
            )
    return list(by_name.values())


def _get_code(definition: Definition) -> CodeType:
    return (definition.predicate if isinstance(definition, Property) else definition.function).__code__


def load_spec(path: str) -> SpecFile:
    """Execute the file at `path`, which can import the modules in its directory."""
    _add_import_directory(os.path.dirname(os.path.abspath(path)))
    # Under its own name if possible, so that `--pool` and other spec files import this very module.
    name = Path(path).stem
    if name in sys.modules and not isinstance(sys.modules[name], _SpecModule):
        name = f"spec file {path}"
    module = _SpecModule(name)
    module.__file__ = path
    try:
        with tokenize.open(path) as file:
            tree = ast.parse(file.read(), path)
        sys.modules[name] = module
        with collect_definitions() as created:
            exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise _create_load_error(path, error) from None
    # `created` includes a definition whose global a later one has overwritten.
    definitions = [d for d in created if _get_code(d).co_filename == path]
    definitions += [value for value in vars(module).values() if isinstance(value, Definition)]
    scenarios = vars(module).get("SCENARIOS", [])
    if not isinstance(scenarios, list | tuple):
        raise UsageError(f"{path}: SCENARIOS must be a list, not {scenarios!r}")
    if not definitions and not scenarios:
        raise UsageError(
            f"{path} defines no property, operation or SCENARIOS; decorate a function with @invariant, "
            f"from verified_pool.specs, and read these fields of its argument: {', '.join(FIELDS)}"
        )
    return SpecFile(path, tree, require_unique_names(definitions), scenarios)


def _add_import_directory(directory: str) -> None:
    if directory not in sys.path:
        sys.path.insert(0, directory)
    importlib.invalidate_caches()


def _create_load_error(path: str, error: BaseException) -> UsageError:
    if isinstance(error, SyntaxError):
        location, message = f"{error.filename or path}:{error.lineno or 1}", f"SyntaxError: {error.msg}"
    else:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(path)]
        location = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else path
        message = f"{type(error).__name__}: {error}"
    return UsageError(f"{location}: the spec does not load: {message}")


def load_pool_class(name: str | None) -> type[ThreadPoolExecutor]:
    """Return the class called `module:Class`. The module may be in the current directory."""
    if name is None:
        return ThreadPoolExecutor
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise UsageError(f"--pool must have the form module:Class, not {name!r}")
    _add_import_directory(os.getcwd())
    try:
        pool_class = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"--pool {name!r} does not load: {type(error).__name__}: {error}; "
            "name a class in a module that is installed or in the current directory"
        ) from None
    if not (isinstance(pool_class, type) and issubclass(pool_class, ThreadPoolExecutor)):
        raise UsageError(
            f"--pool must name a subclass of verified_pool.ThreadPoolExecutor, not {pool_class!r}"
        )
    return pool_class
