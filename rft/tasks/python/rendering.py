"""Code, rewritten so that the sandbox runs it as CPython would, or so that a difference shows."""

import ast

from rft.tasks.python.standins import OWN
from rft.tasks.python.syntax import bound, expression, parse

_LAZY = ("zip", "enumerate", "reversed")
_TAKE_ALL = {"list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max", "join", "Counter"}
_KEEP_ORDER = {"list", "tuple", "iter", "map", "filter", "join", "extend", "sorted", "min", "max", *_LAZY}


def rendered(code: str, *ways: type[ast.NodeTransformer]) -> str:
    tree = parse(code)
    for way in ways:
        tree = way().visit(tree)
    return ast.unparse(tree)


class Lazily(ast.NodeTransformer):
    """The sandbox makes a list of each generator expression, `zip`, `enumerate` and `reversed`."""

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self._lazy = {*_LAZY} - {*bound(node.body)}
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.args:
            # No one can tell the difference, and a list is quicker.
            case [ast.GeneratorExp(item, clauses)] if _name(node) in _TAKE_ALL:
                node.args = [ast.ListComp(item, clauses)]
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(f"{OWN}lazy_{node.id}", node.ctx) if node.id in self._lazy else node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        # In a lambda, `:=` would bind another name.
        if any(isinstance(one, ast.NamedExpr) for one in ast.walk(node)):
            return node
        made = node.elt
        for clause in reversed(node.generators):
            once = ast.comprehension(clause.target, expression(f"[{OWN}item]"), clause.ifs, 0)
            items = ast.unparse(ast.ListComp(made, [once]))
            items = items if made is node.elt else f"{OWN}flat({items})"
            made = expression(f"{OWN}joined(lambda {OWN}item: {items}, {ast.unparse(clause.iter)})")
        return made


class SetsTurned(ast.NodeTransformer):
    """The sandbox's sets keep the order of insertion, which CPython's do not."""

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _turned(node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if _name(node) in _KEEP_ORDER:
            node.args = [one if isinstance(one, ast.Starred) else _turned(one) for one in node.args]
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        return ast.Starred(_turned(node.value), node.ctx) if isinstance(node.ctx, ast.Load) else node


class NotingErrors(ast.NodeTransformer):
    """What the sandbox lacks must not go unseen because the code catches the error."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "pop" and not node.args:
            node.func.value = ast.Call(expression(f"{OWN}popping"), [node.func.value], [])
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        name = node.name or f"{OWN}error"
        noted = [ast.Expr(expression(f"{OWN}note({name})")), *node.body]
        return ast.ExceptHandler(node.type or expression("BaseException"), name, noted)


def _name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _turned(items: ast.expr) -> ast.expr:
    return ast.Call(expression(f"{OWN}turned"), [items], [])
