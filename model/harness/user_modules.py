"""Finds the user's modules that a subclass or an operation can call, so that all are instrumented."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import linecache
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType


@cache
def _list_library_directories() -> list[Path]:
    directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(directory).resolve() for directory in directories]


def _is_user_module(name: str, root_packages: Collection[str]) -> bool:
    package = name.partition(".")[0]
    if package == "verified_pool" or package in sys.stdlib_module_names:
        return False
    if package in root_packages:
        return True
    spec = None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(package)
    if spec is None:
        return package in sys.modules and not getattr(sys.modules[package], "__spec__", None)
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ""), "")).resolve()
    return (
        not any(path.is_relative_to(directory) for directory in _list_library_directories())
        and "site-packages" not in path.parts
    )


def _iterate_dependencies(module: ModuleType) -> Iterator[tuple[str, bool]]:
    """Yield each module that `module` refers to, and whether only a function imports it."""
    for value in list(vars(module).values()):
        owner = value if isinstance(value, type | FunctionType) else type(value)
        yield (value.__name__ if isinstance(value, ModuleType) else str(owner.__module__)), False
    linecache.checkcache(module.__file__)
    tree = ast.parse("".join(linecache.getlines(str(module.__file__), vars(module))))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    in_functions = {node for function in functions for node in ast.walk(function)}
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
                names = [base, *[f"{base}.{alias.name}" for alias in node.names]]
        yield from ((name, node in in_functions) for name in names)


def find_user_modules(root_names: Iterable[str]) -> list[ModuleType]:
    """Return the modules called `root_names`, and the user's modules that they depend on, transitively.

    A module is the user's if it is in the same top-level package as a root, or is not installed.
    """
    worklist = list(dict.fromkeys(root_names))
    root_packages = {name.partition(".")[0] for name in worklist}
    visited, modules = set(worklist), []
    for name in worklist:
        module = sys.modules.get(name)
        if module is None or not linecache.getlines(getattr(module, "__file__", None) or "", vars(module)):
            continue
        modules.append(module)
        for dependency, is_lazy in _iterate_dependencies(module):
            if dependency not in visited and _is_user_module(dependency, root_packages):
                if is_lazy:  # an import during an execution would come too late
                    with suppress(ImportError):
                        importlib.import_module(dependency)
                if dependency in sys.modules:
                    visited.add(dependency)
                    worklist.append(dependency)
    return modules
