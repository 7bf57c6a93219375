"""Putting `rft.tasks.python.inside` into the sandbox, under names that no response uses."""

import ast
import builtins
import functools
from collections.abc import Collection
from importlib.resources import files

from rft.tasks.python.syntax import bound, parse

OWN = "_rft_own_"
"""Begins each such name. For each response it is replaced with a prefix that the response cannot know."""


@functools.cache
def source(name: str) -> str:
    """Run before the response, so that the built-in names that it uses are still Python's."""
    tree = parse(files("rft.tasks.python.inside").joinpath(f"{name}.py").read_text(encoding="utf-8"))
    # The sandbox ignores annotations.
    tree.body = [one for one in tree.body if getattr(one, "module", "") not in ("typing", "collections.abc")]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    borrowed = {node.id for node in names if hasattr(builtins, node.id)} - {*bound(tree.body)}
    hidden = borrowed | {*bound(tree.body, nested=False)}
    for node in names:
        node.id = OWN * (node.id in hidden) + node.id
    for one in tree.body:
        if isinstance(one, ast.FunctionDef | ast.ClassDef):
            one.name = OWN + one.name
        for alias in one.names if isinstance(one, ast.Import | ast.ImportFrom) else ():
            alias.asname = OWN + alias.name
    return "\n".join([*(f"{OWN}{name} = {name}" for name in sorted(borrowed)), ast.unparse(tree)])


class StandIns(ast.NodeTransformer):
    """Imports of `modules` give their stand-ins."""

    def __init__(self, modules: Collection[str]) -> None:
        self._modules = modules

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return [
            parse(f"{one.asname or one.name} = {OWN}{one.name.title()}").body[0]
            if one.name in self._modules
            else ast.Import([one])
            for one in node.names
        ]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if not node.module or node.module not in self._modules:
            return [node]
        owner = OWN + node.module.title()
        if node.names[0].name == "*":
            home = next(
                one
                for one in parse(source("streams") + "\n" + source("testing")).body
                if getattr(one, "name", "") == owner
            )
            assert isinstance(home, ast.ClassDef)
            node.names = [ast.alias(name) for name in bound(home.body, nested=False)]
        return parse("\n".join(f"{one.asname or one.name} = {owner}.{one.name}" for one in node.names)).body
