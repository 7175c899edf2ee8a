"""How `explore` treats the code of each module."""

from __future__ import annotations

import os
import site
import sysconfig
from collections.abc import Collection
from enum import Enum, auto
from functools import cache
from typing import Any

from verified_pool._introspection import UNINSTRUMENTED_MODULES

from ..engine.instrumentation.builtin_effects import split_names
from ..engine.instrumentation.module_loader import read_source


class Treatment(Enum):
    USER = auto()  # instrumented at its first call
    PACKAGE = auto()  # installed or standard: instrumented at its first call while several threads are alive
    LIBRARY = auto()  # a concurrency library, instrumented so that one call is one step
    CHECKER = auto()  # this package, which takes its own steps
    # These are never instrumented.
    PURE = auto()  # only reads its arguments
    OBSERVER = auto()  # only reads
    ATOMIC = auto()  # one call is one step that conflicts with every access
    SOURCELESS = auto()  # like ATOMIC, and the search is not exhaustive if it runs concurrently


# By the longest prefix of a module's name.
_TREATMENTS = {
    **dict.fromkeys(
        split_names("verified_pool threading queue concurrent.futures._base concurrent.futures.thread"),
        Treatment.LIBRARY,
    ),
    **dict.fromkeys(
        ["verified_pool.model", "verified_pool.specs", *UNINSTRUMENTED_MODULES], Treatment.CHECKER
    ),
    **dict.fromkeys(
        split_names(
            "abc typing typing_extensions annotationlib types enum re sre_compile sre_parse string numbers "
            "fractions decimal datetime uuid reprlib traceback inspect copyreg base64 ipaddress"
        ),
        Treatment.PURE,
    ),
    **dict.fromkeys(split_names("posixpath ntpath genericpath linecache"), Treatment.OBSERVER),
    **dict.fromkeys(
        split_names(
            "_pytest pytest pluggy unittest mock hypothesis coverage bdb pdb greenlet importlib "
            "_frozen_importlib _frozen_importlib_external codecs encodings asyncio selectors subprocess "
            "multiprocessing concurrent.futures.process random tempfile"
        ),
        Treatment.ATOMIC,
    ),
    **dict.fromkeys(["multiprocessing.pool", "multiprocessing.dummy"], Treatment.PACKAGE),
}
COARSE_PACKAGES = frozenset({"logging"})
"""Packages that lock their own state, so that one call can be one step."""
TEST_RUNNERS = split_names("_pytest pytest pluggy hypothesis coverage")
THREAD_SAFE_PACKAGES = TEST_RUNNERS | split_names(
    "unittest mock random tempfile multiprocessing codecs encodings"
)
"""The ATOMIC packages whose objects threads may share in an exhaustive search."""
BUILTIN_MODULES = split_names(
    "builtins math cmath operator _operator itertools heapq _heapq bisect _bisect functools _functools "
    "collections _collections array _abc _typing typing types re _sre _string contextvars _contextvars "
    "datetime _datetime decimal _decimal _thread _queue _weakref weakref unicodedata binascii zoneinfo"
)
"""The modules whose C functions and C types access only their operands."""
SELF_CONTAINED_MODULES = split_names("_io _hashlib _random _struct _socket sqlite3 posix zlib")
"""The modules whose C types modify no Python object except the arguments of their methods."""


@cache
def _get_install_directories() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    directories = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    directories += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple({os.path.join(os.path.realpath(directory), "") for directory in directories})


@cache
def is_installed(file: str) -> bool:
    """Return whether `file` belongs to the standard library or to an installed package."""
    path = os.path.realpath(file)
    # A `.pth` file or PYTHONPATH can add the packages of another environment.
    is_in_site_packages = f"{os.sep}site-packages{os.sep}" in path
    return file.startswith("<frozen ") or is_in_site_packages or path.startswith(_get_install_directories())


def get_package_name(module_name: object) -> str:
    """Return the top-level package of the module `module_name`."""
    return str(module_name).partition(".")[0]


class ModulePolicy:
    """Assigns a treatment to each module. Those in `include` are treated as the user's."""

    def __init__(self, include: Collection[str]) -> None:
        self._include = include
        self._cache: dict[tuple[object, str], Treatment] = {}

    def is_included(self, name: str) -> bool:
        """Return whether `include` names the module `name` or one of its packages."""
        return any(name == prefix or name.startswith(prefix + ".") for prefix in self._include)

    def get_treatment(self, namespace: dict[str, Any], file: str) -> Treatment:
        """Return the treatment of code that was compiled from `file` and has the globals `namespace`."""
        key = namespace.get("__name__"), file
        if key not in self._cache:
            self._cache[key] = self._compute_treatment(namespace, file)
        return self._cache[key]

    def _compute_treatment(self, namespace: dict[str, Any], file: str) -> Treatment:
        name, module_file = str(namespace.get("__name__")), namespace.get("__file__")
        listed = None
        # A user's module may have the name of a standard one.
        if name.startswith("verified_pool") or is_installed(str(module_file or file)):
            prefix = name
            while prefix and prefix not in _TREATMENTS:
                prefix = prefix.rpartition(".")[0]
            listed = _TREATMENTS.get(prefix)
        is_generated = file.startswith("<") and not file.startswith("<frozen ")
        if listed is Treatment.CHECKER or (listed is Treatment.LIBRARY and is_generated):
            return Treatment.CHECKER
        if listed is Treatment.LIBRARY or (
            listed not in (None, Treatment.PACKAGE) and not self.is_included(name)
        ):
            return listed
        is_own_file = (
            not module_file
            or file.startswith("<frozen ")
            or os.path.basename(file) == os.path.basename(module_file)
        )
        if not is_own_file or not read_source(file, namespace):
            return Treatment.SOURCELESS
        return Treatment.PACKAGE if is_installed(file) and not self.is_included(name) else Treatment.USER


def get_code_file(namespace: dict[str, Any]) -> str:
    """Return the `co_filename` of the functions of the module `namespace`, or "" if it is written in C."""
    spec, file = namespace.get("__spec__"), str(namespace.get("__file__") or "")
    if getattr(spec, "origin", None) == "frozen":
        return f"<frozen {spec.name}>"  # type: ignore[union-attr]
    return file if file.endswith((".py", ".pyc")) else ""
