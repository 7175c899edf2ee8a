"""Finds the shared accesses in the pool that the scheduler could not preempt, or would not see.

It checks the source, for violations of the engine's assumptions; the rewritten tree,
for an access with no site; and the bytecode, which does not depend on knowing the syntax.
"""

from __future__ import annotations

import ast
import dis
from collections.abc import Collection, Iterator, Mapping
from types import CodeType
from typing import NamedTuple

from verified_pool.model.engine.instrumentation.assignment_sites import Update, Variable
from verified_pool.model.engine.instrumentation.ast_rewriter import compile_without_warnings, is_site, rewrite
from verified_pool.model.engine.instrumentation.builtin_effects import KEYED
from verified_pool.model.engine.instrumentation.call_sites import AccessSite
from verified_pool.model.engine.instrumentation.module_loader import (
    create_config,
    find_mutable_attributes,
    iterate_code_paths,
)
from verified_pool.model.engine.instrumentation.scope_analysis import (
    FRAME_READERS,
    NO_ACCESS_BUILTINS,
    Function,
)
from verified_pool.model.pool_adapter.instrumentation import UNINSTRUMENTED_MODULES, list_pool_files

# What the pool may import: nothing here has shared state in Python code, or blocks.
_IMPORTS: dict[str, Collection[str] | None] = {
    **dict.fromkeys(
        "__future__ abc bisect collections.abc contextvars dataclasses datetime enum heapq itertools math "
        "numbers operator sys traceback types typing typing_extensions exceptiongroup".split()
    ),
    "collections": {"OrderedDict", "deque", "namedtuple"},
    "concurrent.futures": None,
    "concurrent.futures.thread": {"BrokenThreadPool"},
    "contextlib": {"AbstractContextManager", "ExitStack", "closing", "contextmanager", "suppress"},
    "functools": {"partial", "wraps"},
    "logging": {"getLogger"},
    "os": {"cpu_count", "getpid", "process_cpu_count", "register_at_fork", "sched_getaffinity"},
    "queue": {"Empty", "Full"},
    "threading": {"ExceptHookArgs", "excepthook"},
    "warnings": {"warn"},
    "weakref": {"ref"},
}
_UNINSTRUMENTED_SYNTAX = (
    "Await",
    "AsyncFor",
    "AsyncWith",
    "MatchClass",
    "MatchMapping",
    "MatchSequence",
    "TemplateStr",
)
_UNINSTRUMENTED_METHODS = ("__del__", "__setattr__", "__getattribute__", "__set__")
_UNINSTRUMENTED_CALLS = ("eval", "exec", "globals", "locals", "attrgetter", "methodcaller", "__setattr__")
_RAW_WRITES = ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL")
_HOOKS = frozenset(name for kind in (AccessSite, Variable, Update) for name in dir(kind))

Problems = Iterator[tuple[int, str]]


class AuditFinding(NamedTuple):
    module: str
    line: int
    problem: str

    def __str__(self) -> str:
        return f"{self.module}:{self.line}: {self.problem}"


def audit_pool(exempt: Collection[str] = (), sources: Mapping[str, str] | None = None) -> list[AuditFinding]:
    """Audit the pool, with `sources` in place of the modules that they name.

    An exemption is a module's name, or "module: problem" for one kind of finding in it.
    """
    texts = {name: file.read_text("utf-8") for name, file in list_pool_files().items()} | dict(sources or {})
    texts = {name: text for name, text in texts.items() if name not in UNINSTRUMENTED_MODULES}
    attributes = find_mutable_attributes(*texts.values())
    findings = {
        AuditFinding(name, line, problem)
        for name, text in texts.items()
        if name not in exempt
        for line, problem in _audit_module(name, text, attributes)
    }
    return sorted(found for found in findings if f"{found.module}: {found.problem}" not in exempt)


def _audit_module(name: str, text: str, attributes: Collection[str]) -> Problems:
    tree = ast.parse(text)
    yield from _check_imports(tree)
    yield from _check_assumptions(tree)
    codes = [code for _, code in iterate_code_paths(compile_without_warnings(tree, name))]
    rewrite(tree, create_config(name, {}, tree, codes, attributes))
    for function in ast.walk(tree):
        if isinstance(function, Function):
            yield from _check_sites(function)
    for _, code in iterate_code_paths(compile_without_warnings(tree, name)):
        yield from _check_instructions(code, attributes)


def _check_imports(tree: ast.Module) -> Problems:
    modules = {}
    uses: list[tuple[int, str, str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules.update({alias.asname or alias.name: alias.name for alias in node.names})
            uses += [(node.lineno, alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            uses += [(node.lineno, str(node.module), alias.name) for alias in node.names]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            uses.append((node.lineno, modules[node.value.id], node.attr))
    for line, module, name in uses:
        allowed = _IMPORTS.get(module)
        if module not in _IMPORTS:
            yield line, f"uses {module}"
        elif name and allowed is not None and name not in allowed:
            yield line, f"uses {module}.{name}"


def _check_assumptions(tree: ast.Module) -> Problems:
    keyed = {id(_get_keyed_mapping(node)) for node in ast.walk(tree)}
    dropped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}  # so never read
    harmless = keyed | dropped
    for node in ast.walk(tree):
        line, called = getattr(node, "lineno", 0), _get_callee_name(node)
        if type(node).__name__ in _UNINSTRUMENTED_SYNTAX:
            yield line, f"uses {type(node).__name__}"
        elif isinstance(node, Function) and node.name in _UNINSTRUMENTED_METHODS:
            yield line, f"defines {node.name}"
        elif called in _UNINSTRUMENTED_CALLS:
            yield line, f"calls {called}"
        elif isinstance(node, ast.Call) and called in ("setattr", "delattr"):
            if not any(isinstance(name, ast.Constant) for name in node.args[1:2]):
                yield line, "assigns an attribute whose name is computed"
        elif (called == "vars" or getattr(node, "attr", "") == "__dict__") and id(node) not in harmless:
            yield line, "uses an instance dictionary other than by a constant key"


def _get_keyed_mapping(node: ast.AST) -> ast.AST | None:
    """The mapping in `d["key"]`, `"key" in d` or `d.get("key")`."""
    if isinstance(node, ast.Subscript):
        subject, keys = node.value, [node.slice]
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)):
        subject, keys = node.comparators[0], [node.left]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in KEYED:
        subject, keys = node.func.value, node.args
    else:
        return None
    return subject if keys and isinstance(keys[0], ast.Constant) else None


def _get_callee_name(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return str(getattr(node.func, "id", None) or getattr(node.func, "attr", ""))


def _is_hook(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and is_site(getattr(node.func, "value", node))


def _check_sites(function: Function) -> Problems:
    for node in _iterate_executed_nodes(function):
        if isinstance(node, ast.Subscript) and not is_site(node.value):
            yield node.lineno, "a subscript has no site"
        elif isinstance(node, ast.Call) and not (_is_hook(node) or _is_hook(node.func)):
            if _get_callee_name(node) not in FRAME_READERS | NO_ACCESS_BUILTINS:
                yield node.lineno, "a call has no site"
        elif isinstance(node, ast.AugAssign):
            yield node.lineno, "an update has no site"


def _iterate_executed_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """What runs when the function does: not annotations, nor its own decorators and defaults."""
    for field, value in ast.iter_fields(node):
        is_header = isinstance(node, Function) and field != "body"
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field != "annotation" and not is_header:
                yield child
                yield from _iterate_executed_nodes(child)


def _check_instructions(code: CodeType, attributes: Collection[str]) -> Problems:
    if not code.co_flags & 1 or code.co_name == "__annotate__":  # a class body, or a type's hints
        return
    lines, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = lines.get(instruction.offset) or line
        name, operation = instruction.argval, instruction.opname
        is_raw_read = operation in ("LOAD_ATTR", "LOAD_METHOD") and name in attributes and name not in _HOOKS
        is_raw_cell = operation in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars
        if operation in _RAW_WRITES or is_raw_read or is_raw_cell:
            yield line, f"{operation} {name} has no site"
