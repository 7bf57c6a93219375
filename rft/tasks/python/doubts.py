"""What the wording of code shows that its tests do not."""

import ast
from collections.abc import Iterable

from rft.tasks.python.suite import Suite

_COMPARING = ("__eq__", "__ne__", "__contains__")
# Base cases, and the constants of everyday formulas.
_LARGEST_COMMON_NUMBER = 10


def equals_everything(code: ast.Module) -> bool:
    """Whether a class compares itself without a look at the other side."""
    return any(
        isinstance(node, ast.FunctionDef)
        and node.name in _COMPARING
        and not _reads(node, _parameters(node)[1:])
        for node in ast.walk(code)
    )


def doubt(code: ast.Module, suite: Suite, question: str) -> str:
    functions = {one.name: one for one in code.body if isinstance(one, ast.FunctionDef)}
    for name in suite.names:
        if (
            name in functions
            and (given := _parameters(functions[name]))
            and not _reads(functions[name], given)
        ):
            return f"{name} ignores its arguments."
    # A response's own asserts and prints may well try the cases that the tests try.
    working = [one for one in code.body if not isinstance(one, ast.Expr | ast.Assert | ast.If)]
    spelled = {text for one in working for text in _telling(ast.walk(one)) if text.strip("'") not in question}
    inputs = [_telling(call.args) for call in suite.calls]
    in_functions = {text for one in functions.values() for text in _telling(ast.walk(one))}
    # The first call is in the prompt, and so often in the response as an example.
    hits = [own & spelled if number else own & spelled & in_functions for number, own in enumerate(inputs)]
    if len({frozenset(hit) for hit in hits if hit}) >= min(2, max(1, len(inputs))):
        return f"The code spells out the tests' inputs, such as {min(set().union(*hits))[:80]}."
    # A text to be returned, such as "Invalid", has to be spelled out.
    results = [text for text in _expected(suite) if not text.startswith(("'", '"'))]
    if results and 2 * sum(text in spelled for text in results) > max(len(results), len(inputs)):
        return f"The code spells out the tests' results, such as {min(spelled & {*results})[:80]}."
    return ""


def _expected(suite: Suite) -> list[str]:
    compared = (
        node for step in suite.steps for node in ast.walk(step.statement) if isinstance(node, ast.Compare)
    )
    return [text for node in compared for text in _telling([node.left, *node.comparators])]


def _telling(nodes: Iterable[ast.AST]) -> set[str]:
    """The literals among `nodes` that code would not hold by chance."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict):
            try:
                value = ast.literal_eval(node)
            except (ValueError, TypeError):
                continue
            is_number = isinstance(value, int | float)
            if (
                abs(value) > _LARGEST_COMMON_NUMBER
                if is_number
                else hasattr(value, "__len__") and len(value) > 1
            ):
                found.add(ast.unparse(node))
    return found


def _parameters(function: ast.FunctionDef) -> list[str]:
    given = function.args
    return [
        one.arg
        for one in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
        if one
    ]


def _reads(function: ast.FunctionDef, names: list[str]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(function))
