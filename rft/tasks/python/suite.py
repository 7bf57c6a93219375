"""A row's tests: what they ask for, and the statements that run them. Nothing is run here."""

import ast
import builtins
import contextlib
import functools
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_LONGEST_CALL = 300
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Step:
    statement: ast.stmt
    is_test: bool
    """If not, it prepares the tests that follow."""


@dataclass(frozen=True)
class Suite:
    steps: tuple[Step, ...]
    names: tuple[str, ...]
    """What the response must define."""
    builtins: frozenset[str]
    """Those that the tests rely on, whatever the response makes of their names."""
    calls: tuple[ast.Call, ...]
    """Of `names`, outermost ones only."""
    call: str
    """The first, to be shown."""


def parse(source: str) -> ast.Module:
    """Raises ValueError, with the reason in words."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
            return ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"{error.msg}, in line {error.lineno}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def as_source(cell: object) -> str:
    """A cell holds code, or a list of pieces of code."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        for read in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return as_source([*read(cell.strip())])
    return "\n".join(map(str, cell)) if isinstance(cell, list) else str(cell or "")


@functools.lru_cache(maxsize=4096)
def read_suite(tests: str, setup: str, entry_point: str) -> Suite:
    """Raises ValueError, with the reason in words."""
    body = [*parse(setup).body, *parse(tests).body]
    body += _calls_of_test_functions(body, entry_point)
    testers = {one.name for one in body if isinstance(one, _DEFINITIONS) and _asserts(one)}
    steps = tuple(
        Step(one, not isinstance(one, _DEFINITIONS) and (_asserts(one) or bool(testers & {*_used([one])})))
        for one in body
    )
    if not any(step.is_test for step in steps):
        raise ValueError("no assert in it is ever run")
    bound = {*_bound(body)}
    free = [name for name in dict.fromkeys(_used(body)) if name not in bound and not name.startswith("__")]
    dotted = {getattr(node.value, "id", "") for node in _walk(body) if isinstance(node, ast.Attribute)}
    modules = [name for name in free if name in dotted and name in sys.stdlib_module_names]
    free = [name for name in free if name not in modules]
    # A task may ask for a function named like a built-in one.
    names = [name for name in free if not hasattr(builtins, name)] or free
    calls = tuple(_outermost_calls(body, {*names, *["candidate"] * bool(entry_point)}))
    return Suite(
        steps=(*(Step(parse(f"import {name}").body[0], False) for name in modules), *steps),
        names=tuple(names),
        builtins=frozenset(free) - {*names},
        calls=calls,
        call=_shown(calls, entry_point),
    )


def _calls_of_test_functions(body: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """pytest's `test_…()` and HumanEval's `check(candidate)` are defined, and left for a runner to call."""
    used, calls = {*_used(body)}, []
    for one in body:
        if isinstance(one, ast.FunctionDef) and one.name not in used and _asserts(one):
            if one.args.args and not (len(one.args.args) == 1 and entry_point.isidentifier()):
                raise ValueError(f"nothing says what to call {one.name} with, such as a column entry_point")
            calls += parse(f"{one.name}({entry_point if one.args.args else ''})").body
    return calls


def _shown(calls: tuple[ast.Call, ...], entry_point: str) -> str:
    """The first call of each name."""
    shown: dict[str, str] = {}
    for call in calls:
        name, _, rest = ast.unparse(call).partition("(")
        name = entry_point if name == "candidate" and entry_point else name
        shown.setdefault(
            name, f"{name}({rest if len(rest) <= _LONGEST_CALL else rest[:_LONGEST_CALL] + '...)'}"
        )
    return "; ".join(shown.values())


def _outermost_calls(nodes: Iterable[ast.AST], names: set[str]) -> Iterator[ast.Call]:
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names:
            yield node
        else:
            yield from _outermost_calls(ast.iter_child_nodes(node), names)


def _walk(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for statement in body for node in ast.walk(statement))


def _asserts(statement: ast.AST) -> bool:
    return any(isinstance(node, ast.Assert) for node in ast.walk(statement))


def _used(body: Iterable[ast.AST]) -> Iterator[str]:
    return (node.id for node in _walk(body) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))


def _bound(body: Iterable[ast.AST]) -> Iterator[str]:
    for node in _walk(body):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.ExceptHandler(name=str(name)):
                yield name
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
