"""Compiles a module's source into instrumented code for each of its live functions."""

from __future__ import annotations

import ast
import gc
import linecache
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..runtime.errors import ScenarioError
from .access_recording import get_static_attribute, lookup_in_mro
from .ast_rewriter import READER, InstrumentationConfig, compile_instrumented, compile_without_warnings
from .scope_analysis import (
    Function,
    find_assigned_attributes,
    find_assigned_names,
    find_mutable_variables,
    walk,
)

Path = tuple[tuple[str, int], ...]  # from the module down: a name, and its ordinal among equal names

Change = tuple[Any, str, Any, Any]  # an object, the name of an attribute, its old value and its new one

_texts: dict[str, tuple[list[str], str]] = {}  # by file, with the lines that each was joined from
INSTRUMENTED: dict[int, CodeType] = {}  # by id, because a code object is slow to hash


def read_source(file: str, namespace: dict[str, Any]) -> str:
    """Return the text of `file`, or "". It is the same object each time, so it is a cheap key."""
    is_frozen = file.startswith("<frozen ")  # as `os` and `_collections_abc` are from Python 3.11
    lines = linecache.getlines(str(namespace.get("__file__")) if is_frozen else file, namespace)
    if file not in _texts or _texts[file][0] is not lines:
        _texts[file] = lines, "".join(lines)
    return _texts[file][1]


@lru_cache(maxsize=256)
def find_mutable_attributes(*texts: str) -> frozenset[str]:
    """Return the attributes that `texts` assign after `__init__`."""
    if len(texts) == 1:
        return frozenset(find_assigned_attributes(ast.parse(texts[0])))
    return frozenset().union(*map(find_mutable_attributes, texts))


class InstrumentedModule:
    """The instrumented code of one source file under one configuration."""

    def __init__(
        self,
        file: str,
        namespace: dict[str, Any],
        text: str,
        *,
        only: Collection[str] | None,
        attributes: Collection[str] | None,
        coarse: bool,
        signals: bool,
        is_open: bool,
    ) -> None:
        self.name = namespace.get("__name__")
        self.file, self.text, self.coarse = file, text, coarse
        file_text = read_source(file, namespace)
        tree = _parse(text, file, namespace, only)
        plain = dict(iterate_code_paths(compile_without_warnings(tree, file)))
        original = plain
        if text != file_text:
            original_tree = _parse(file_text, file, namespace, only)
            original = dict(iterate_code_paths(compile_without_warnings(original_tree, file)))
            if _dump_outline(original_tree) != _dump_outline(ast.parse(text)):
                raise ValueError(
                    f"the source given for {file} may differ from the file only in function bodies"
                )
        nodes = walk(tree)
        self.assigned = find_assigned_names(nodes)
        self.assigns_dict = any(
            type(node) is ast.Attribute and node.attr == "__dict__" and type(node.ctx) is ast.Store
            for node in nodes
        )
        config = create_config(
            file, namespace, tree, plain.values(), attributes, coarse=coarse, signals=signals, is_open=is_open
        )
        new = dict(iterate_code_paths(compile_instrumented(tree, config)))
        INSTRUMENTED.update({id(code): code for code in new.values()})
        self.lines = text.split("\n")
        self.swaps: list[Change] | None = None  # the changes that last installed it
        self._new = new
        self._by_line: dict[tuple[str, int], list[tuple[CodeType, Path]]] = {}
        for path, code in original.items():
            self._by_line.setdefault((code.co_name, code.co_firstlineno), []).append((code, path))
        self._is_partial = only is not None or text != file_text

    def get_replacement(self, live: CodeType) -> CodeType | None:
        """Return the instrumented form of `live`, or None if it is in an excluded part of the file."""
        candidates = self._by_line.get((live.co_name, live.co_firstlineno), [])
        if len(candidates) > 1:  # lambdas on one line
            candidates = [
                (code, path)
                for code, path in candidates
                if _get_code_signature(code) == _get_code_signature(live)
            ]
        new = self._new.get(candidates[0][1]) if candidates else None
        if new is None and self._is_partial:
            return None
        if new is None or new.co_freevars != live.co_freevars or new.co_argcount != live.co_argcount:
            raise ScenarioError(
                f"{self.file}:{live.co_firstlineno}: {live.co_name} does not match its source; "
                "if the file has changed since it was imported, restart Python"
            )
        return new


def create_config(
    file: str,
    namespace: Mapping[str, object],
    tree: ast.Module,
    codes: Iterable[CodeType],
    attributes: Collection[str] | None,
    *,
    coarse: bool = False,
    signals: bool = False,
    is_open: bool = False,
) -> InstrumentationConfig:
    """Determine what to instrument. `codes` are the code objects of the unmodified `tree`."""
    cells = {(c.co_name, c.co_firstlineno): frozenset(c.co_cellvars + c.co_freevars) for c in codes}
    variables = find_mutable_variables(tree, namespace, is_open_program=attributes is None)
    return InstrumentationConfig(file, namespace, cells, variables, attributes, coarse, signals, is_open)


def _get_code_signature(code: CodeType) -> object:
    constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _parse(text: str, file: str, namespace: dict[str, Any], only: Collection[str] | None) -> ast.Module:
    tree = ast.parse(text, file)
    if only is not None:
        tree.body = [statement for statement in tree.body if getattr(statement, "name", None) in only]
    if "@pytest_ar" in namespace:  # keep the messages that pytest gives to this module's assertions
        from _pytest.assertion.rewrite import rewrite_asserts

        rewrite_asserts(tree, text.encode(), file)
        tree = _copy_tree(tree)  # pytest uses one node in several places, and rewriting mutates nodes
        for node in ast.walk(tree):
            if hasattr(node, "lineno") and getattr(node, "end_lineno", None) is None:
                node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    return tree


def _copy_tree(node: Any) -> Any:
    if type(node) is list:
        return [*map(_copy_tree, node)]
    if not isinstance(node, ast.AST) or not node._fields:
        return node
    return type(node)(
        **{
            name: _copy_tree(value)
            for name, value in vars(node).items()
            if name in (*node._fields, *node._attributes)
        }
    )


def _dump_outline(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, Function):
            node.body = []
    return ast.dump(tree)


def iterate_code_paths(code: CodeType, path: Path = ()) -> Iterator[tuple[Path, CodeType]]:
    """Yield the code objects nested in `code`, each with a path that instrumentation preserves."""
    seen: Counter[str] = Counter()
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_varnames[:1] != (READER,):
            seen[inner.co_name] += 1
            children = (*path, (inner.co_name, seen[inner.co_name]))
            yield children, inner
            yield from iterate_code_paths(inner, children)


def find_functions(roots: Iterable[object], depth: int = 6) -> Iterator[FunctionType]:
    """Yield the functions reachable through classes, descriptors, wrappers, closures and small containers."""
    seen: set[int] = set()
    level = list(roots)
    for _ in range(depth):
        children: list[object] = []
        for obj in level:
            if type(obj) not in _LEAF_TYPES and id(obj) not in seen:
                seen.add(id(obj))
                if type(obj) is FunctionType:
                    yield obj
                children += _list_referents(obj)
        level = children


_LEAF_TYPES = frozenset({str, int, float, bool, bytes, type(None), type(ast)})
_HEAP_TYPE = 1 << 9
_WRAPPERS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    MethodType: ("__func__", "__self__"),
    cached_property: ("func",),
    partial: ("func", "args"),
}


def _list_referents(obj: Any) -> list[object]:
    cls = type(obj)
    if cls is FunctionType:
        captured = gc.get_referents(*obj.__closure__ or ())  # skips the cells that are empty
        return [*vars(obj).values(), *(obj.__defaults__ or ()), *captured]
    if cls in _WRAPPERS:
        return [getattr(obj, name) for name in _WRAPPERS[cls]]
    if issubclass(cls, type):
        return [*obj.__bases__, *vars(obj).values()] if obj.__flags__ & _HEAP_TYPE else []
    if cls is dict or cls is list or cls is tuple:
        return list(obj.values() if cls is dict else obj) if len(obj) <= 100 else []
    wrapped = callable(obj) and get_static_attribute(obj, "__wrapped__")
    # A descriptor that is written in Python keeps its getter in an attribute of its own choice.
    is_descriptor = type(lookup_in_mro(cls, "__get__")) is FunctionType
    return [cls, wrapped, *(gc.get_referents(obj) if is_descriptor else ())]
