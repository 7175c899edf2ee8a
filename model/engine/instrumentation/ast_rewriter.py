"""Rewrites function bodies so that every shared access goes through a site.

The new code keeps the old line numbers, variables and order of evaluation. Sites are constants of
the code objects, so nothing is added to the module's globals.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from .assignment_sites import Attribute, Item, PrivateAttribute, Update, Variable
from .ast_helpers import BackEdgeInserter, Node, copy_location, format_expression, prepend_hook
from .call_sites import AccessSite
from .scope_analysis import (
    FRAME_READERS,
    NO_ACCESS_BUILTINS,
    Function,
    find_private_stores,
    get_bound_names,
    get_first_line,
    get_scope_nodes,
    is_arithmetic_function,
    mangle,
    walk,
)

READER = "_site_"  # the parameter name that marks a generated lambda
_MARK = "\0site "
_FRAME_READING_FUNCTIONS = frozenset({"sys._getframe", "_sys._getframe", "warnings.warn", "_warnings.warn"})
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.Mod: "mod", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.MatMult: "matmul", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le",
    ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


@dataclass(frozen=True)
class InstrumentationConfig:
    """What to instrument in one file."""

    file: str
    namespace: Mapping[str, object]
    cells: Mapping[tuple[str, int], frozenset[str]]  # the closure variables of each def, by name and line
    variables: Collection[str]  # the only global and closure variables that may change
    attributes: Collection[str] | None  # the only attributes that may change, if that is known
    coarse: bool
    signals: bool
    is_open: bool  # in an open world, and not coarse


def rewrite(tree: ast.Module, config: InstrumentationConfig) -> list[AccessSite]:
    """Instrument `tree` in place. Returns the sites, whose indices appear in it as marked strings."""
    rewriter = _Rewriter(config, tree)
    ast.fix_missing_locations(rewriter.visit(tree))
    return rewriter.sites


def compile_instrumented(tree: ast.Module, config: InstrumentationConfig) -> CodeType:
    """Instrument and compile `tree`, with its sites as constants."""
    sites = rewrite(tree, config)
    return _link(compile_without_warnings(tree, config.file), sites)


def is_site(node: ast.AST) -> bool:
    """Return whether `node`, of a rewritten tree, is the placeholder of a site."""
    return isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.startswith(_MARK)


def compile_without_warnings(tree: ast.Module, file: str) -> CodeType:
    """Compile without repeating the warnings that importing gave."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(tree, file, "exec", dont_inherit=True)


def _link(code: CodeType, sites: list[AccessSite]) -> CodeType:
    def resolve(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _link(constant, sites)
        if isinstance(constant, str) and constant.startswith(_MARK):
            return sites[int(constant[len(_MARK) :])]
        return constant

    return code.replace(co_consts=tuple(map(resolve, code.co_consts)))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, config: InstrumentationConfig, tree: ast.Module) -> None:
        self.config = config
        names = {n: [n.arg] if type(n) is ast.arg else get_bound_names(n) for n in walk(tree)}
        self.bound = {name for node in names for name in names[node]}
        self.variable_names = {name for n in names if type(n) in (ast.arg, ast.Name) for name in names[n]}
        self.sites: list[AccessSite] = []
        self.private_stores: set[ast.AST] = set()
        self.class_name = ""
        self.shared: Collection[str] | None = None  # the variables to instrument; None outside a function

    def create_site(self, kind: type[AccessSite], node: Any, action: str, name: object = None) -> ast.expr:
        config = self.config
        self.sites.append(
            kind(config.file, node.lineno, action, name, coarse=config.coarse, is_open=config.is_open)
        )
        return ast.Constant(f"{_MARK}{len(self.sites) - 1}")

    def call_site(self, site: ast.expr, hook: str, node: ast.AST, *args: ast.expr) -> ast.expr:
        call = ast.Call(ast.Attribute(site, hook, ast.Load()), list(args), [])
        return copy_location(call, node)

    def create_hook_call(
        self, hook: str, action: str, node: ast.AST, *args: ast.expr, name: object = None
    ) -> ast.expr:
        return self.call_site(self.create_site(AccessSite, node, action, name), hook, node, *args)

    def visit(self, node: ast.AST) -> Any:
        # Module and class bodies have run already, or run before their objects can be shared.
        if self.shared is None and not isinstance(node, (Function, ast.Lambda, ast.ClassDef)):
            return self.generic_visit(node)
        return super().visit(node)

    # Scopes

    def _visit_header(self, node: Function | ast.Lambda | ast.ClassDef) -> None:
        """Decorators and defaults belong to the enclosing scope."""
        if not isinstance(node, ast.Lambda):
            node.decorator_list = [self.visit(part) for part in node.decorator_list]
        if not isinstance(node, ast.ClassDef):
            node.args.defaults = [self.visit(part) for part in node.args.defaults]
            node.args.kw_defaults = [part and self.visit(part) for part in node.args.kw_defaults]

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._visit_header(node)
        outer = self.class_name, self.shared
        self.class_name, self.shared = node.name, None
        node.body = [self.visit(statement) for statement in node.body]
        self.class_name, self.shared = outer
        return node

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        self._visit_header(node)
        outer, nodes = self.shared, get_scope_nodes(node)
        if self._is_closed_world():
            self.private_stores.update(find_private_stores(node))
        declared = {name for n in nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names}
        parameters = {n.arg for n in walk(node.args) if isinstance(n, ast.arg)}
        stored = {name for n in nodes for name in get_bound_names(n)} - declared
        cells = self.config.cells.get((node.name, get_first_line(node)), frozenset())
        local = (stored | parameters) - cells
        self.shared = {name for name in self.config.variables if name not in local}
        documented = ast.get_docstring(node, clean=False) is not None
        first = node.body[min(documented, len(node.body) - 1)]
        body: list[ast.stmt] = [
            ast.Expr(copy_location(hook, first)) for hook in self._create_entry_hooks(node)
        ]
        # A variable that is now assigned through its site has to stay local.
        for name in sorted((stored - parameters) & cells & self.shared):
            body.append(ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1))
        body = [copy_location(statement, first) for statement in body]
        body += self.visit_block(node.body[documented:])
        if self.config.is_open and node.name == "__del__" and node.args.args:
            obj = ast.Name(node.args.args[0].arg, ast.Load())
            scope = copy_location(self.create_hook_call("enter_finalizer", "finalize", node, obj), first)
            body = [copy_location(ast.With([ast.withitem(scope, None)], body), first)]
        node.body[documented:] = body
        self.shared = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._visit_header(node)
        outer = self.shared
        parameters = {n.arg for n in walk(node.args) if isinstance(n, ast.arg)}
        self.shared = set(self.config.variables if outer is None else outer) - parameters
        self.shared -= {n.target.id for n in get_scope_nodes(node) if isinstance(n, ast.NamedExpr)}
        node.body = self.visit(node.body)
        for hook in self._create_entry_hooks(node):
            node.body = prepend_hook(hook, node.body, node)
        self.shared = outer
        return node

    def _create_entry_hooks(self, node: Function | ast.Lambda) -> list[ast.expr]:
        label = f"enter {getattr(node, 'name', 'lambda')}"
        hooks = [self.create_hook_call("enter_function", label, node)] if self.config.is_open else []
        return [*hooks, self.create_hook_call("enter", "enter", node)] if self.config.signals else hooks

    def visit_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def _visit_comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> ast.AST:
        outer = self.shared
        first = self._visit_loop_source(node.generators[0])
        private = {n.id for part in node.generators for n in walk(part.target) if isinstance(n, ast.Name)}
        self.shared = set(outer or ()) - private
        for index, part in enumerate(node.generators):
            part.target = self.visit(part.target)
            part.iter = self._visit_loop_source(part) if index else first
            part.ifs = [self.visit_condition(test) for test in part.ifs]
        if not isinstance(node, ast.DictComp):
            node.elt = self.visit(node.elt)
            if self.config.is_open and isinstance(node, ast.GeneratorExp):
                node.generators[0].ifs.insert(
                    0, prepend_hook(self.create_hook_call("resume", "resume", node), ast.Constant(True), node)
                )
        elif node.value is None:  # `{**mapping for ...}`, from Python 3.15
            node.key = self.visit_consumed(node.key)
        else:
            node.key, node.value = self.visit(node.key), self.visit(node.value)
        self.shared = outer
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    # Attributes, variables and items

    def _analyze_target(self, node: ast.expr) -> tuple[type[AccessSite], str, str | None, ast.expr] | None:
        """Return the site type, label, name and operand of `node`, or None if it is not shared."""
        if isinstance(node, ast.Attribute):
            name = mangle(node.attr, self.class_name)
            return Attribute, format_expression(node), name, self.visit(node.value)
        if isinstance(node, ast.Subscript):
            label = format_expression(node)
            return Item, label, None, ast.Tuple([self.visit(node.value), self.visit(node.slice)], ast.Load())
        if isinstance(node, ast.Name) and self.shared is not None and node.id in self.shared:
            parameters = ast.arguments([], [ast.arg(READER)], None, [], [], None, [ast.Constant(None)])
            reader = ast.Lambda(parameters, ast.Name(node.id, ast.Load()))
            return Variable, node.id, mangle(node.id, self.class_name), reader
        return None

    def _visit_target(self, node: ast.Attribute | ast.Subscript | ast.Name) -> ast.AST:
        target = self._analyze_target(node)
        if target is None:
            return node
        kind, label, name, operand = target
        loads = isinstance(node.ctx, ast.Load)
        kind = PrivateAttribute if node in self.private_stores else kind
        site = self.create_site(kind, node, f"{'read' if loads else 'write'} {label}", name)
        if loads and kind is Attribute:
            return self.call_site(site, "load", node, operand)
        if loads and kind is Variable:
            return copy_location(
                ast.BoolOp(ast.Or(), [self.call_site(site, "before_load", node, operand), node]), node
            )
        return copy_location(ast.Subscript(site, operand, node.ctx), node)

    visit_Subscript = _visit_target

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return node if isinstance(node.ctx, ast.Del) else self._visit_target(node)

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for name in node.targets if self.config.is_open else ():
            if isinstance(name, ast.Name) and (target := self._analyze_target(name)):
                site = self.create_site(target[0], node, f"delete {name.id}", target[2])
                statements.append(
                    copy_location(ast.Expr(self.call_site(site, "before_delete", node, target[3])), node)
                )
        self.generic_visit(node)
        return [*statements, node]

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            if node.attr == "__dict__":
                return self.create_hook_call("get_instance_dict", "", node, self.visit(node.value))
            mutable = self.config.attributes
            if node.attr.startswith("@") or (mutable is not None and node.attr not in mutable):
                return self.generic_visit(node)
        return self._visit_target(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        operation = "i" + _OPERATORS[type(node.op)].rstrip("_")
        update = self.create_site(Update, node, f"update {format_expression(node.target)}", operation)
        target = self._analyze_target(node.target)
        value = self.visit(node.value)
        if target is None:
            assert isinstance(node.target, ast.Name)
            result = self.call_site(update, "apply", node, ast.Name(node.target.id, ast.Load()), value)
            return copy_location(ast.Assign([node.target], result), node)
        kind, label, name, operand = target
        reader, writer = (self.create_site(kind, node, f"{verb} {label}", name) for verb in ("read", "write"))
        pending = self.call_site(update, "begin", node, reader, writer, operand)
        return copy_location(ast.Expr(self.call_site(update, "finish", node, pending, value)), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return node
        return self.visit(copy_location(ast.Assign([node.target], node.value), node))  # type: ignore[no-any-return]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        unpacks = any(isinstance(target, (ast.Tuple, ast.List)) for target in node.targets)
        node.targets = [self.visit(target) for target in node.targets]
        visit_value = self._visit_expanded if len(node.targets) == 1 else self.visit_consumed
        node.value = visit_value(node.value) if unpacks else self.visit(node.value)
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        target = self._analyze_target(node.target)
        node.value = self.visit(node.value)
        if target is None:
            return node
        kind, label, name, reader = target
        return self.call_site(
            self.create_site(kind, node, f"write {label}", name), "assign", node, reader, node.value
        )

    # Calls, operators and other uses of a container

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function, label = node.func, format_expression(node.func)
        name = function.id if isinstance(function, ast.Name) else getattr(function, "attr", "")
        assigns = any(isinstance(part, ast.NamedExpr) for part in walk(node))
        node.args = [self.visit(argument) for argument in node.args]
        for keyword in node.keywords:
            keyword.value = self.visit(keyword.value) if keyword.arg else self.visit_consumed(keyword.value)
        is_builtin = isinstance(function, ast.Name) or format_expression(function) in _FRAME_READING_FUNCTIONS
        if (name in FRAME_READERS and is_builtin) or (name == "vars" and not node.args):
            return self._visit_frame_reader(node, name) if self.config.is_open else node
        if not self.config.signals and self._is_no_access_call(node):
            return node
        if isinstance(function, ast.Name) and name not in self.variable_names and self._is_closed_world():
            if is_arithmetic_function(self.config.namespace.get(name)):
                return node  # it needs no replacement, and has no step for `after_call` to collapse
        site = self.create_site(AccessSite, node, f"call {label}", name)
        self.sites[-1].has_stepless_arguments = self._has_stepless_arguments(node)
        node.func = self.call_site(site, "resolve_callee", node, self.visit(function))
        return node if assigns else self.call_site(site, "after_call", node, node)

    def _has_stepless_arguments(self, call: ast.Call) -> bool:
        """Return whether the rewritten `call` is in a closed world and passes only locals and constants."""
        is_stepless = all(isinstance(part, (ast.Name, ast.Constant)) for part in (*call.args, *call.keywords))
        return is_stepless and self._is_closed_world() and not self.config.signals

    def _is_closed_world(self) -> bool:
        return not (self.config.is_open or self.config.coarse)

    def _visit_frame_reader(self, node: ast.Call, name: str) -> ast.AST:
        if name == "globals":
            return self.create_hook_call("register_globals", "", node, node)
        if name in ("exec", "eval", "dir") and node.args and not isinstance(node.args[-1], ast.Starred):
            hook = "read_all" if name == "dir" else "run_dynamic_code"
            node.args[-1] = self.create_hook_call(hook, f"call {name}", node, node.args[-1])
        return node

    def visit_Await(self, node: ast.Await) -> ast.AST:
        self.generic_visit(node)
        if self.config.is_open:
            node.value = self.create_hook_call("retain_calls", "await", node, node.value)
        return self._add_resume_hook(node)

    def _add_resume_hook(self, node: ast.expr) -> ast.expr:
        return self.create_hook_call("resume", "resume", node, node) if self.config.is_open else node

    def visit_Yield(self, node: ast.Yield) -> ast.AST:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        node.value = self.create_hook_call("retain_calls", "yield", node, value)
        return self._add_resume_hook(node)

    def _is_no_access_call(self, call: ast.Call) -> bool:
        """Return whether `call` is to a built-in that reads no mutable state."""
        name = getattr(call.func, "id", None)
        is_builtin = name not in self.config.namespace and name not in self.bound
        # An open world replaces `id`, whose results would differ between runs.
        return name in NO_ACCESS_BUILTINS and is_builtin and not (name == "id" and self.config.is_open)

    def _is_scalar(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return self._is_no_access_call(node)
        if isinstance(node, ast.Name) and node.id.isupper():
            return isinstance(self.config.namespace.get(node.id), (int, float))
        return isinstance(node, ast.Constant) and not isinstance(node.value, (str, bytes))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not isinstance(node.op, ast.Mult) and (self._is_scalar(node.left) or self._is_scalar(node.right)):
            return self.generic_visit(node)
        label, operands = format_expression(node), (self.visit(node.left), self.visit(node.right))
        return self.create_hook_call(
            "apply", f"compute {label}", node, *operands, name=_OPERATORS[type(node.op)]
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operands, kind, label = (
            [node.left, *node.comparators],
            type(node.ops[0]),
            f"test {format_expression(node)}",
        )
        if len(operands) > 2:
            node.left, *node.comparators = [self._wrap("consume", "read all of", x, "repr") for x in operands]
            return node
        if kind in (ast.In, ast.NotIn):
            test = self.create_hook_call("contains", label, node, *map(self.visit, operands), name="contains")
            return test if kind is ast.In else copy_location(ast.UnaryOp(ast.Not(), test), node)
        if kind in (ast.Is, ast.IsNot) or any(map(self._is_scalar, operands)):
            return self.generic_visit(node)
        return self.create_hook_call("apply", label, node, *map(self.visit, operands), name=_OPERATORS[kind])

    def visit_condition(self, node: ast.expr) -> ast.expr:
        """Visit an expression of which only the truth value is used."""
        if isinstance(node, ast.BoolOp):
            node.values = [self.visit_condition(value) for value in node.values]
            return node
        return self._wrap("test", "test", node)

    def visit_consumed(self, node: ast.expr) -> ast.expr:
        return self._wrap("consume", "read all of", node)

    def _visit_expanded(self, node: ast.expr) -> ast.expr:
        return self._wrap("consume", "read all of", node, "expand")

    def _visit_loop_source(self, loop: ast.For | ast.comprehension) -> ast.expr:
        if getattr(loop, "is_async", False):
            return self.visit(loop.iter)  # type: ignore[no-any-return]
        unpacks = self.config.is_open and isinstance(loop.target, (ast.Tuple, ast.List))
        return self._wrap("iterate", "iterate over", loop.iter, "unpack" if unpacks else None)

    def _wrap(self, hook: str, verb: str, node: ast.expr, name: str | None = None) -> ast.expr:
        is_private = isinstance(
            node, (ast.Constant, ast.Compare, ast.UnaryOp, ast.Tuple, ast.List, ast.ListComp)
        )
        # A literal is private, but formatting or unpacking it reads its elements.
        if self.config.is_open and name in ("repr", "unpack") and not isinstance(node, ast.Constant):
            is_private = False
        if is_private or self._is_scalar(node):
            return self.visit(node)  # type: ignore[no-any-return]
        return self.create_hook_call(
            hook, f"{verb} {format_expression(node)}", node, self.visit(node), name=name
        )

    def _visit_test(self, node: ast.If | ast.IfExp | ast.Assert | ast.While | ast.match_case) -> ast.AST:
        field = "guard" if isinstance(node, ast.match_case) else "test"
        return self._visit_with_override(node, field, self.visit_condition)

    def _visit_with_override(self, node: Node, field: str, rewrite: Any) -> Node:
        """Visit `node`, applying `rewrite` to `field` instead of the default visit."""
        part = getattr(node, field)
        setattr(node, field, None)
        self.generic_visit(node)
        setattr(node, field, part and rewrite(part))
        return node

    visit_If = visit_IfExp = visit_Assert = _visit_test

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard, node.body = node.guard and self.visit_condition(node.guard), self.visit_block(node.body)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        if not self.config.is_open:
            return self._visit_with_override(node, "subject", self.visit_consumed)
        # Patterns read attributes and items in C. After a guard fails, the next pattern reads them again.
        label = f"match {format_expression(node.subject)}"
        self.generic_visit(node)
        node.subject = self.create_hook_call("read_all", label, node, node.subject)
        for case in node.cases:
            if case.guard is not None:
                reread = self.create_hook_call("read_all", label, case.guard, ast.Constant(False))
                case.guard = copy_location(ast.BoolOp(ast.Or(), [case.guard, reread]), case.guard)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        node.values = [*map(self.visit_consumed, node.values[:-1]), self.visit(node.values[-1])]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self._visit_with_override(
            node, "operand", self.visit_condition if isinstance(node.op, ast.Not) else self.visit
        )

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        return self._visit_with_override(
            node, "value", self._visit_expanded if isinstance(node.ctx, ast.Load) else self.visit
        )

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        return self._visit_with_override(
            node, "value", lambda part: self._wrap("consume", "format", part, "repr")
        )

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.AST:
        self._visit_with_override(
            node, "value", lambda part: self._wrap("iterate", "iterate over", part, "delegate")
        )
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        node.values = [
            self.visit(v) if k else self.visit_consumed(v)
            for k, v in zip(node.keys, node.values, strict=True)
        ]
        node.keys = [key and self.visit(key) for key in node.keys]
        return node

    def visit_AsyncWith(self, node: ast.AsyncWith) -> ast.AST:
        for item in node.items:
            self.generic_visit(item)  # `resolve_manager` is for synchronous managers
        node.body = self.visit_block(node.body)
        return node

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        return self._visit_with_override(
            node, "context_expr", lambda part: self._wrap("resolve_manager", "enter", part)
        )

    # Loops

    def visit_While(self, node: ast.While) -> ast.AST:
        self._visit_test(node)
        return self._with_back_edge(node, "loop")

    def visit_For(self, node: ast.For) -> ast.AST:
        source, node.iter = self._visit_loop_source(node), ast.Constant(None)
        self.generic_visit(node)
        node.iter = source
        return self._with_back_edge(node, "enter") if self.config.signals else node

    def _with_back_edge(self, node: ast.While | ast.For, hook: str) -> ast.AST:
        edge = copy_location(ast.Expr(self.create_hook_call(hook, "loop", node)), node)
        node.body = [*BackEdgeInserter(edge).generic_visit(ast.Module(node.body, [])).body, edge]  # type: ignore[attr-defined]
        return node
