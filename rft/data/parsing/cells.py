"""One cell's value as the text, or the list of texts, that its author meant."""

import ast
import json
import math
import re
import warnings
from typing import Any

from rft.data.files.json_rows import TypedNumber
from rft.data.files.rows import broken_limit

# The padding of fixed-width exports, and the colour codes of a terminal's log.
_NOT_TEXT = re.compile(r"\x00|\x1b\[[\d;]*m")


class UnusableRowError(Exception):
    """This row cannot be a problem. The message finishes the sentence "train.csv:12 is left out: "."""


def cell_text(value: Any) -> str:
    """A value as typed, without the space around it. Objects and lists become JSON; no value is ""."""
    if isinstance(value, TypedNumber):
        return value.text
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return _NOT_TEXT.sub("", str(value)).replace("\r\n", "\n").strip()


def structured(value: Any) -> Any:
    """The list or object that a spreadsheet cell spells in JSON or Python; any other value unchanged."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    for parse in (lambda text: json.loads(text, parse_float=TypedNumber), ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # Python's, about backslashes
                parsed = parse(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(parsed, list | dict) and not broken_limit(parsed):
            return parsed
    return value


def cell_list(value: Any) -> tuple[str, ...]:
    """Options or aliases: a list, an object of them, or text with one per line or between `|` or `;`."""
    if isinstance(value, str) and re.fullmatch(r"\['[^']*'(?:\s+'[^']*')+\]", value.strip()):
        value = re.findall(r"'([^']*)'", value)  # NumPy's spelling, which Python would read as one string
    value = structured(value)
    if isinstance(value, dict):
        value = value["text"] if isinstance(value.get("text"), list) else list(value.values())
    if not isinstance(value, list):
        text = cell_text(value)
        value = text.split(next((mark for mark in "\n|;" if mark in text), "\n"))
    items = (cell_text(item.get("text", item) if isinstance(item, dict) else item) for item in value)
    return tuple(item for item in items if item)


def lookup(values: dict[str, Any], column: str) -> Any:
    """A column's value; `reward.ground_truth` reaches into an object."""
    if column in values:
        return values[column]
    value: Any = values
    for key in column.split("."):
        value = structured(value)
        value = value.get(key) if isinstance(value, dict) else None
    return value
