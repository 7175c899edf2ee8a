"""Builds and labels the nodes that the rewriter inserts."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

from .scope_analysis import Function

Node = TypeVar("Node", bound=ast.AST)


class BackEdgeInserter(ast.NodeTransformer):
    """Inserts a loop's back edge before each of its `continue` statements."""

    def __init__(self, edge: ast.stmt) -> None:
        self.edge = edge

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Continue):
            return [self.edge, node]
        if isinstance(node, (ast.expr, Function, ast.ClassDef, ast.While, ast.For, ast.AsyncFor)):
            return node
        return self.generic_visit(node)


def prepend_hook(hook: ast.expr, expression: ast.expr, node: ast.AST) -> ast.expr:
    """Return an expression that evaluates `hook`, which returns None, and then `expression`."""
    return copy_location(ast.BoolOp(ast.Or(), [hook, expression]), node)


def copy_location(new: Node, old: Any) -> Node:
    """Give `new` the position of `old`, and return it."""
    # One line only: a call that spans several is reported at its last.
    new.lineno = new.end_lineno = old.lineno  # type: ignore[attr-defined]
    same_line = old.end_lineno == old.lineno
    new.col_offset, new.end_col_offset = old.col_offset, old.end_col_offset if same_line else old.col_offset  # type: ignore[attr-defined]
    return new


def format_expression(node: ast.AST) -> str:
    """Return a short label for traces. `ast.unparse` would double the cost of instrumenting."""
    if isinstance(node, ast.Name):
        return node.id if node.id.isidentifier() else "..."  # pytest's temporaries are not
    if isinstance(node, ast.Attribute):
        return f"{format_expression(node.value)}.{node.attr}"
    if isinstance(node, ast.Subscript):
        return f"{format_expression(node.value)}[{format_expression(node.slice)}]"
    if isinstance(node, ast.Call):
        return f"{format_expression(node.func)}()"
    if isinstance(node, ast.Compare):
        return format_expression(
            node.comparators[-1] if isinstance(node.ops[0], (ast.In, ast.NotIn)) else node.left
        )
    if isinstance(node, (ast.BinOp, ast.NamedExpr)):
        return format_expression(node.left if isinstance(node, ast.BinOp) else node.value)
    return repr(node.value) if isinstance(node, ast.Constant) else "..."
