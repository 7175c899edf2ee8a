"""Generate the mutants of the pool's functions.

They are made here because what breaks a lock-free protocol is a missing call or test, a reordering, or a
stale read, and mutmut and cosmic-ray produce none of those.
"""

import ast
import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from checker.unschedulable import is_unschedulable

FUNCTION_TYPES = ast.FunctionDef | ast.AsyncFunctionDef
JUMP_TYPES = ast.Return | ast.Raise | ast.Break | ast.Continue
STALE_NAME = "stale_value"


@dataclass(frozen=True, eq=False)
class Mutant:
    """`edit` gives the replacement of each affected node of `tree`. `node` is the anchor among them."""

    module: str  # below verified_pool
    tree: ast.Module
    function_name: str
    function: ast.AST
    operator: str
    node: ast.AST
    description: str
    edit: dict
    ordinal: int = 1  # among the module's mutants with the same function name and description

    @property
    def key(self):
        """A name within the module. It changes only with the mutated text or the function's name."""
        return f"{self.function_name}: {self.description}" + f" #{self.ordinal}" * (self.ordinal > 1)

    @property
    def id(self):
        return hashlib.sha256(f"{self.module} {self.key}".encode()).hexdigest()[:8]

    @property
    def is_unschedulable(self):
        return is_unschedulable(self.module, self.function.name)

    def __str__(self):
        return f"{self.module}:{self.node.lineno} {self.key}"

    def build_source(self):
        """Return the text of the mutated module."""
        return ast.unparse(ast.fix_missing_locations(_copy_tree(self.tree, self.edit)))


def _copy_tree(value, replacements):
    if isinstance(value, list):
        copies = [_copy_tree(item, replacements) for item in value]
        return [node for copy in copies for node in (copy if isinstance(copy, list) else [copy])]
    if not isinstance(value, ast.AST):
        return value
    if value in replacements:
        return _copy_tree(replacements[value], {k: v for k, v in replacements.items() if k is not value})
    return type(value)(**{name: _copy_tree(child, replacements) for name, child in ast.iter_fields(value)})


def _summarize(node):
    return ast.unparse(node).partition("\n")[0][:70]


def _iterate_blocks(function):
    for node in ast.walk(function):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, name, None), list):
                yield block


def _iterate_weakenings(function):
    """Delete a call or a write to shared state, disable a branch, or drop an operand of a condition."""
    for node in ast.walk(function):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call | ast.Await):
            yield "delete", node, ast.parse("super").body[0] if _uses_super(node) else ast.Pass()
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.Delete) and function.name != "__init__":
            if not _get_names(node, ast.Store) and _accesses_shared_state(node):
                yield "delete", node, ast.Pass()
        elif isinstance(node, ast.If | ast.IfExp):
            yield "disable", node.test, ast.Constant(False)
        elif isinstance(node, ast.BoolOp):
            for value in node.values:
                constant = isinstance(node.op, ast.And)
                text = f"super and {constant}" if _uses_super(value) else str(constant)
                yield "drop", value, ast.parse(text, mode="eval").body


def _uses_super(node):
    """The name `super` gives a method its closure, which must match that of the live function."""
    return "super" in _get_names(node, ast.Load)


def _get_names(node, context):
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _accesses_shared_state(node):
    return any(isinstance(n, ast.Attribute | ast.Subscript | ast.Call) for n in ast.walk(node))


def _has_effect(node):
    return any(
        isinstance(n, ast.Call)
        or (isinstance(n, ast.Attribute | ast.Subscript) and not isinstance(n.ctx, ast.Load))
        for n in ast.walk(node)
    )


def _iterate_swaps(function):
    """Yield adjacent statements that access shared state, one with an effect, and share no variable."""
    for first, second in (pair for block in _iterate_blocks(function) for pair in pairwise(block)):
        is_movable = all(
            _accesses_shared_state(node) and not isinstance(node, JUMP_TYPES | FUNCTION_TYPES | ast.Assert)
            for node in (first, second)
        )
        is_independent = _get_names(first, ast.Store).isdisjoint(_get_names(second, ast.Load))
        if is_movable and is_independent and (_has_effect(first) or _has_effect(second)):
            yield first, second


def _iterate_reads(node, mutable_attributes, *, is_certain, is_test=False):
    """Yield (expression, whether only its truth is used) for each read of shared state in `node`.

    With `is_certain`, only those that run whenever `node` does.
    """
    if isinstance(node, FUNCTION_TYPES | ast.Lambda | ast.comprehension | ast.GeneratorExp):
        return
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        if is_test or node.attr in mutable_attributes:
            yield node, node.attr not in mutable_attributes
    elif isinstance(node, ast.Call) and not node.keywords:
        is_length = ast.unparse(node.func) == "len" and isinstance(node.args[0], ast.Attribute)
        if is_length or (not node.args and not ast.unparse(node.func).rpartition(".")[2][:1].isupper()):
            yield node, False
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        children = list(ast.iter_child_nodes(node.value))  # the call is made for its effect
    if is_certain and isinstance(node, ast.If | ast.IfExp | ast.While):
        children = [node.test]
    elif is_certain and isinstance(node, ast.BoolOp):
        children = node.values[:1]
    elif is_certain and isinstance(node, ast.For | ast.Try | ast.With | ast.ListComp | ast.DictComp):
        children = []
    for child in children:
        is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        is_child_test = (
            child is getattr(node, "test", None) or is_negated or (is_test and isinstance(node, ast.BoolOp))
        )
        yield from _iterate_reads(child, mutable_attributes, is_certain=is_certain, is_test=is_child_test)


def _iterate_stale_reads(function, mutable_attributes):
    """Yield each read that can reuse the value of an earlier one, with the edit that makes it do so."""
    stale = ast.Name(STALE_NAME, ast.Load())

    def save(read, is_truth):
        value = ast.Call(ast.Name("bool", ast.Load()), [read], []) if is_truth else read
        return ast.NamedExpr(ast.Name(STALE_NAME, ast.Store()), value)

    for block in _iterate_blocks(function):
        earlier_reads = {}
        for statement in block:
            nested = [statement, *getattr(statement, "body", []), *getattr(statement, "orelse", [])]
            header_reads = list(_iterate_reads(statement, mutable_attributes, is_certain=True))
            for read, is_truth in _iterate_reads(statement, mutable_attributes, is_certain=False):
                key = ast.unparse(read), is_truth
                in_body = any(read in ast.walk(node) for node in nested[1:])
                guards = {(ast.unparse(r), truth): r for r, truth in header_reads if in_body}
                if (earlier := (earlier_reads | guards).get(key)) is not None:
                    yield read, {earlier: save(earlier, is_truth), read: stale}
                elif isinstance(statement, ast.While) and _get_names(read, ast.Load).isdisjoint(
                    _get_names(statement, ast.Store)
                ):  # read once, before the loop
                    hoisted = save(_copy_tree(read, {}), is_truth)
                    yield read, {statement: [ast.Expr(hoisted), statement], read: stale}
            earlier_reads |= {(ast.unparse(read), is_truth): read for read, is_truth in header_reads}


def iterate_functions(tree, prefix=""):
    """Yield the qualified name and the node of each function that is not nested in another."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, FUNCTION_TYPES):
            yield prefix + node.name, node
        else:
            yield from iterate_functions(
                node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
            )


def generate_mutants(sources):
    """Return the mutants of `sources`, which gives the text of each module by name."""
    trees = {module: ast.parse(text) for module, text in sources.items()}
    functions = [(module, *item) for module, tree in trees.items() for item in iterate_functions(tree)]
    mutable_attributes = {
        node.attr
        for _, _, function in functions
        if function.name != "__init__"
        for node in ast.walk(function)
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
    }
    mutants = {}
    for module, name, function in functions:
        edits = [
            (operator, node, f"{_summarize(node)} -> {ast.unparse(new)}", {node: new})
            for operator, node, new in _iterate_weakenings(function)
        ]
        if function.name != "__init__":  # no other thread can see the object yet
            edits += [
                (
                    "swap",
                    first,
                    f"swap `{_summarize(first)}` and `{_summarize(second)}`",
                    {first: [], second: [second, _copy_tree(first, {})]},
                )
                for first, second in _iterate_swaps(function)
            ]
            edits += [
                ("stale", read, f"stale `{_summarize(read)}`", edit)
                for read, edit in _iterate_stale_reads(function, mutable_attributes)
            ]
        for operator, node, description, edit in edits:
            mutant = Mutant(module, trees[module], name, function, operator, node, description, edit)
            mutants.setdefault((module, node.lineno, node.col_offset, operator), mutant)
    numbered, counts = [], Counter()
    for _, mutant in sorted(mutants.items()):
        counts[mutant.id] += 1
        numbered.append(replace(mutant, ordinal=counts[mutant.id]))
    return numbered
