"""Static analysis of names: where each is bound, and which can change while threads share them."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Container, Iterable, Mapping
from types import FunctionType

Function = ast.FunctionDef | ast.AsyncFunctionDef
NO_ACCESS_BUILTINS = frozenset({"isinstance", "issubclass", "callable", "type", "id", "range", "object"})
# These inspect their caller's frame, so they must be called directly.
FRAME_READERS = frozenset(
    {"super", "locals", "globals", "eval", "exec", "dir", "breakpoint", "_getframe", "warn"}
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LEAF_FIELDS = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})


class _Fields(dict[type[ast.AST], list[str]]):
    """For each node type, the fields that may hold relevant child nodes."""

    def __missing__(self, node_type: type[ast.AST]) -> list[str]:
        return self.setdefault(node_type, [field for field in node_type._fields if field not in _LEAF_FIELDS])


_fields = _Fields()


def walk(root: ast.AST, stop_at: tuple[type, ...] = ()) -> list[ast.AST]:
    """Like `ast.walk` but three times faster. Skips contexts, operators and the children of `stop_at`."""
    nodes = [root]
    for node in nodes:
        if node is root or type(node) not in stop_at:
            for field in _fields[type(node)]:
                part = getattr(node, field, None)
                if type(part) is list:
                    nodes += [item for item in part if isinstance(item, ast.AST)]
                elif isinstance(part, ast.AST):
                    nodes.append(part)
    return nodes


def get_first_line(node: Function) -> int:
    """Return `co_firstlineno` of a function, which is the line of its first decorator."""
    return min(part.lineno for part in (node, *node.decorator_list))


def get_scope_nodes(scope: ast.AST) -> list[ast.AST]:
    """Return the nodes of `scope`, excluding the bodies of nested functions and classes."""
    return walk(scope, _SCOPES)[1:]


def mangle(name: str, class_name: str) -> str:
    """Apply the compiler's private name mangling to `name`."""
    is_private = name.startswith("__") and not name.endswith("__") and class_name.strip("_")
    return f"_{class_name.lstrip('_')}{name}" if is_private else name


def get_bound_names(node: ast.AST) -> list[str]:
    """Return the names that `node` assigns or deletes."""
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [(node.asname or node.name).partition(".")[0]]
    name = getattr(node, "name", None) or getattr(node, "rest", None)
    return [name] if isinstance(name, str) else []


def find_mutable_variables(
    tree: ast.Module, namespace: Mapping[str, object], *, is_open_program: bool
) -> set[str]:
    """Return the global and closure variables that can be assigned while another thread reads them."""
    nodes = walk(tree)
    names = {name for n in nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names}
    if is_open_program:
        # Any other module may assign to a global of this one.
        used = {n.id for n in nodes if isinstance(n, ast.Name) and n.id.isidentifier()}
        bound = {name for n in nodes for name in get_bound_names(n)}
        constant = {n for n in used if n in vars(builtins) and n not in namespace and n not in bound}
        return names | (used & bound) - constant - FRAME_READERS
    for function in nodes:
        if isinstance(function, Function):
            own = list(get_scope_nodes(function))
            bound_here = [name for n in own for name in get_bound_names(n)] + [
                n.arg for n in own if isinstance(n, ast.arg)
            ]
            loops = [n for n in own if isinstance(n, (ast.For, ast.While))]
            rebound = {name for name in bound_here if bound_here.count(name) > 1}
            rebound.update(
                name for loop in loops for n in get_scope_nodes(loop) for name in get_bound_names(n)
            )
            inner = [n for n in own if isinstance(n, (Function, ast.Lambda, ast.GeneratorExp))]
            names |= rebound & {n.id for scope in inner for n in walk(scope) if isinstance(n, ast.Name)}
    return names


def find_assigned_attributes(tree: ast.Module) -> set[str]:
    """Return the attributes that are assigned other than on `self` in `__init__`."""
    nodes = walk(tree)
    initial = {
        node
        for function in nodes
        if isinstance(function, ast.FunctionDef) and function.name == "__init__" and function.args.args
        for node in get_scope_nodes(function)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == function.args.args[0].arg
    }
    return find_assigned_names(nodes, initial)


def find_private_stores(function: Function) -> list[ast.AST]:
    """Return the `self.name` targets that an `__init__` assigns before any other code can have `self`."""
    if function.name != "__init__" or not function.args.args:
        return []
    name, stores = function.args.args[0].arg, list[ast.AST]()
    for statement in function.body:
        nodes = walk(statement)
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id in (name, "super")]
        targets = [
            node
            for node in nodes
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.value in uses
        ]
        if len(targets) < len(uses) or any(isinstance(node, _SCOPES) for node in nodes):
            break
        stores += targets
    return stores


def is_arithmetic_function(value: object, depth: int = 3) -> bool:
    """Return whether `value` is a function whose code names only integers and other such functions."""
    if type(value) is not FunctionType or not depth:
        return False
    named = [value.__globals__.get(name) for name in value.__code__.co_names]
    return bool(named) and all(type(n) is int or is_arithmetic_function(n, depth - 1) for n in named)


def find_assigned_names(nodes: Iterable[ast.AST], excluded: Container[ast.AST] = ()) -> set[str]:
    """Return the attributes and globals that `nodes` may assign."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load) and node not in excluded:
            names.add(node.attr)
        elif isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, (ast.Call, ast.Subscript)):
            parts = node.args if isinstance(node, ast.Call) else [node.slice]
            strings = [p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)]
            names.update(string.rpartition(".")[2] for string in strings)  # as in `mock.patch("a.b")`
    return names
