"""A row's tests: what they ask for, and the statements that run them. Nothing is run here."""

import ast
import builtins
import contextlib
import functools
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rft.tasks.python.exchanges import read_exchanges
from rft.tasks.python.frameworks import RUNNERS, asserts, runnable, testers
from rft.tasks.python.standins import OWN
from rft.tasks.python.syntax import DEFINITIONS, bound, expression, parse, used, walk

_LONGEST_CALL = 300
_FUNCTION_OR_METHOD = """
try:
    candidate = Solution().{0}
except NameError:
    candidate = {0}
"""


@dataclass(frozen=True)
class Step:
    statement: ast.stmt
    is_test: bool
    """If not, it prepares the tests that follow."""


@dataclass(frozen=True)
class Suite:
    steps: tuple[Step, ...] = ()
    exchanges: tuple[tuple[str, str], ...] = ()
    """In place of steps: what a whole program reads, and what it must then print."""
    names: tuple[str, ...] = ()
    """What the response, or the question's code, must define."""
    builtins: frozenset[str] = frozenset()
    """Those that the tests rely on, whatever the response makes of their names."""
    calls: tuple[ast.Call, ...] = ()
    """Of `names`, outermost ones only."""
    called: dict[str, str] = field(default_factory=dict)
    """The first call of each function or method, to be shown."""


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
    if exchanges := read_exchanges(tests):
        if not exchanges.function:
            return Suite(exchanges=exchanges.as_texts())
        tests, entry_point = exchanges.as_asserts(), exchanges.function
    body = runnable([*parse(setup).body, *parse(as_source(tests)).body], entry_point)
    asserting = testers(body)
    steps = [Step(one, not isinstance(one, DEFINITIONS) and asserts(one, asserting)) for one in body]
    if not any(step.is_test for step in steps):
        raise ValueError("no assert in it is ever run")
    known = {*bound(body)}
    free = [one for one in dict.fromkeys(used(body)) if one not in known and not one.startswith(("__", OWN))]
    dotted = {getattr(node.value, "id", "") for node in walk(body) if isinstance(node, ast.Attribute)}
    modules = [name for name in free if name in dotted and name in {*sys.stdlib_module_names, *RUNNERS}]
    free = [name for name in free if name not in modules]
    # A task may ask for a function named like a built-in one.
    names = [name for name in free if not hasattr(builtins, name)] or free
    calls = tuple(_outermost_calls(body, {*names, *["candidate"] * bool(entry_point)}))
    opening = [f"{name} = {OWN}{name.title()}" if name in RUNNERS else f"import {name}" for name in modules]
    if entry_point and "candidate" in names:
        opening.append(_FUNCTION_OR_METHOD.format(entry_point) if exchanges else f"candidate = {entry_point}")
        names = [*used([expression(entry_point)]), *(name for name in names if name != "candidate")]
    return Suite(
        steps=(*(Step(one, False) for one in parse("\n".join(opening)).body), *steps),
        names=tuple(names),
        builtins=frozenset(name for name in free if hasattr(builtins, name)) - {*names},
        calls=calls,
        called=_shown(calls, entry_point),
    )


def _shown(calls: tuple[ast.Call, ...], entry_point: str) -> dict[str, str]:
    shown: dict[str, str] = {}
    for call in calls:
        name = ast.unparse(call.func)
        rest = ast.unparse(call).removeprefix(f"{name}(")
        name = entry_point if name == "candidate" and entry_point else name
        rest = rest if len(rest) <= _LONGEST_CALL else f"{rest[:_LONGEST_CALL]}...)"
        shown.setdefault(name.rpartition(".")[2], f"{name}({rest}")
    # The class in `Solution().name` is made only for the sake of its method.
    return {name: call for name, call in shown.items() if not entry_point.startswith(f"{name}().")}


def _outermost_calls(nodes: Iterable[ast.AST], names: set[str]) -> Iterator[ast.Call]:
    for node in nodes:
        if isinstance(node, ast.Call) and _maker(node.func) in names:
            yield node
        else:
            yield from _outermost_calls(ast.iter_child_nodes(node), names)


def _maker(function: ast.expr) -> str:
    """The name in `name` and in `name().method`."""
    match function:
        case ast.Name(id=name) | ast.Attribute(value=ast.Call(func=ast.Name(id=name), args=[])):
            return name
    return ""
