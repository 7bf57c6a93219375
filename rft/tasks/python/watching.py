"""Tests, rewritten so that the response cannot decide their outcome for them.

The operands of each comparison are shown to the checker, outside the sandbox. An object of the response's
making can claim to equal anything, so it never counts as equal to plain data.
"""

import ast
import copy
from collections.abc import Iterable

from pydantic_monty import MontyClassProxy

from rft.tasks.python.suite import Suite
from rft.tasks.python.syntax import expression

_WATCHED = {ast.Eq: "==", ast.NotEq: "!=", ast.In: "in", ast.NotIn: "not in"}


class Watcher:
    def __init__(self, suite: Suite, prefix: str) -> None:
        """No name in the response starts with `prefix`."""
        self._rewriter, self._prefix = _Rewriter(suite.builtins, prefix), prefix
        self.prelude = "\n".join(f"{prefix}_{name} = {name}" for name in sorted(suite.builtins))
        """To be run before the response, which may redefine `len` or `set`."""
        self.functions = {prefix: self._see}
        self.operands: tuple[object, ...] = ()
        """Of the latest comparison."""
        self.impostor = False

    def source(self, statement: ast.stmt) -> str:
        return ast.unparse(self._rewriter.visit(copy.deepcopy(statement)))

    def _see(self, operator: str, result: object, *operands: object) -> object:
        self.operands = operands
        matched = operator == "Sub" or bool(result) != operator.startswith("Not")
        # Asking a container of the response's making for its contents is fair.
        asked = operator.endswith("In") and isinstance(operands[-1], MontyClassProxy)
        if matched and not asked and len({_holds_object(one, self._prefix) for one in operands}) > 1:
            self.impostor = True
        return result


class _Rewriter(ast.NodeTransformer):
    def __init__(self, builtins: frozenset[str], prefix: str) -> None:
        self._builtins, self._prefix = builtins, prefix

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(f"{self._prefix}_{node.id}", node.ctx) if node.id in self._builtins else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if not all(type(one) in _WATCHED for one in node.ops):
            return node
        listed = ", ".join(f"v{n}" for n in range(len(node.ops) + 1))
        seen = " and ".join(
            f"{self._prefix}({type(op).__name__!r}, v{n} {_WATCHED[type(op)]} v{n + 1}, v{n}, v{n + 1})"
            for n, op in enumerate(node.ops)
        )
        return expression(f"(lambda {listed}: {seen})({_listed([node.left, *node.comparators])})")

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """As in `abs(got - expected) < 1e-9`."""
        self.generic_visit(node)
        if not isinstance(node.op, ast.Sub):
            return node
        seen = f"({self._prefix}('Sub', None, a, b), a - b)[1]"
        return expression(f"(lambda a, b: {seen})({_listed([node.left, node.right])})")


def _listed(nodes: Iterable[ast.expr]) -> str:
    return ", ".join(map(ast.unparse, nodes))


def _holds_object(value: object, own: str) -> bool:
    """Other than one of the checker's `own`, such as pytest's `approx`."""
    waiting, seen = [value], set()
    while waiting:
        one = waiting.pop()
        if isinstance(one, MontyClassProxy) and not one.name.startswith(own):
            return True
        if isinstance(one, list | tuple | set | frozenset | dict) and id(one) not in seen:
            seen.add(id(one))
            waiting += [*one, *(one.values() if isinstance(one, dict) else ())]
    return False
