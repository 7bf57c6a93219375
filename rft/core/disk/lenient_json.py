"""JSON as people edit it. JSON5 parsers would not do: they make 1.1 of 1.10, and hide a repeated key."""

import json
import re
from collections.abc import Iterator
from typing import Any

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1a]*")
_COMMENT_LINE = re.compile(r"^[ \t]*(?://|#).*", re.MULTILINE)
_STRING_OR_LAST_COMMA = re.compile(r"""("(?:[^"\\\n]|\\.)*+"?)|,(?=\s*[\]}])""")


class JsonError(Exception):
    """`line` is where the value starts that `fault` is about."""

    def __init__(self, line: int, fault: Exception) -> None:
        self.line, self.fault = line, fault


def tidied(text: str) -> str:
    """Without lines of comment, and commas before a closing bracket. Lines keep their numbers."""
    if re.search(r",\s*[\]}]", text):
        text = _STRING_OR_LAST_COMMA.sub(lambda found: found[1] or " ", text)
    return _COMMENT_LINE.sub("", text)


def top_values(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """The items of a list, or values that follow each other, with the line that each starts on."""
    position, line, counted, in_list = 0, 1, 0, False
    while (gap := _BETWEEN_VALUES.match(text, position)) and (position := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if text[position] == ("]" if in_list else "["):
            position, in_list = position + 1, not in_list
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise JsonError(line, error) from None
        yield line, value
    if in_list:
        raise JsonError(line, EOFError("it ends before its list is closed with ], as if it was cut short"))
