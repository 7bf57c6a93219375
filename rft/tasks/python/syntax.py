"""Reading Python, without running it."""

import ast
import threading
import warnings
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

# Neither the filters of warnings nor the parser's count of depth is kept for each thread.
_ONE_AT_A_TIME = threading.Lock()


def parse(source: str) -> ast.Module:
    """Raises ValueError, with the reason in words."""
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
            return ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"{error.msg}, in line {error.lineno}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def statements(source: str) -> list[ast.stmt]:
    """None at all, if it is not Python."""
    try:
        return parse(source).body
    except ValueError:
        return []


def expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def walk(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for statement in body for node in ast.walk(statement))


def used(body: Iterable[ast.AST]) -> Iterator[str]:
    return (node.id for node in walk(body) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))


def bound(body: Iterable[ast.AST], *, nested: bool = True) -> Iterator[str]:
    """If not `nested`, without those that are bound inside a function or class."""
    for statement in body:
        for node in ast.walk(statement) if nested or not isinstance(statement, DEFINITIONS) else [statement]:
            match node:
                case (
                    ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.ExceptHandler(name=str(name))
                ):
                    yield name
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    yield name
                case ast.alias():
                    yield node.asname or node.name.partition(".")[0]
