"""Finding the code in a response, before any sandbox sees it."""

import re
from collections.abc import Sequence

from rft.tasks.reading.code_blocks import answer_text, fenced

_DEFINITION = re.compile(r"^(?:(?:async )?def \w++ *+\(|class \w++ *+[(:])", re.M)
_STATEMENT = re.compile(rf"{_DEFINITION.pattern}|^(?:import \w|from [\w.]++ import |@\w|\w++ *+= *+\S)", re.M)
# A sentence at the margin, which no statement looks like.
_PROSE = re.compile(r"\n\n(?=\**+[A-Z][a-z]++(?:[:,]\**+)?(?: [a-z`']|\n))")


def find_code(response: str, names: Sequence[str]) -> str | None:
    """The last code block that defines what the tests call, or else the code that stands in the prose."""
    text = answer_text(response)
    if blocks := [block for block in fenced(text) if block]:
        defining = [block for block in blocks if any(_defines(block, name) for name in names)]
        return (defining or [block for block in blocks if _DEFINITION.search(block)] or blocks[:1])[-1]
    if start := _STATEMENT.search(text):
        code = text[start.start() :]
        for end in _PROSE.finditer(code):
            if not any(code.count(quotes, 0, end.start()) % 2 for quotes in ('"""', "'''")):
                return code[: end.start()]
        return code
    return None


def _defines(code: str, name: str) -> bool:
    return bool(re.search(rf"^(?:(?:def|class) {name}\b|{name} *+=)", code, re.M))
