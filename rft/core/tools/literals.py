"""Values within text, as JSON or as Python prints them. Nothing is evaluated."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"?|(?<!\w)'(?:[^'\\]|\\.)*+'|[][(){},;\n]""", re.S)
_CONSTANTS = {"true": True, "false": False, "null": None}


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def literal(text: str) -> Any:
    """The JSON value that all of `text` spells. Raises ValueError."""
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # Python's, about backslashes
                value = ast.literal_eval(_JsonConstants().visit(ast.parse(text.strip(), mode="eval")))
        return json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"{text.strip()[:60]!r} is neither JSON nor a Python literal") from None


def outer_marks(text: str, start: int = 0) -> Iterator[tuple[int, str]]:
    """The brackets, commas, semicolons and line ends that are within no string and no other bracket."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth -= token[0] in ")]}"
        if depth <= 0 and len(token[0]) == 1:
            yield token.start(), token[0]
        depth += token[0] in "([{"


def outer_parts(text: str, separators: str) -> list[str]:
    cuts = [place for place, mark in outer_marks(text) if mark in separators]
    parts = (text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, None], strict=True))
    return list(filter(None, map(str.strip, parts)))
