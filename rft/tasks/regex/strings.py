"""The answer: strings that must match, and strings that must not."""

import ast
import functools
import json
import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

FORM = 'It should look like {"match": ["AB-12"], "no_match": ["ab-12", "AB12"]}'

_SIDE = re.compile(
    r"(?:(?:must|should|does|do) ?)?(?P<denied>(?:no|not|non|n t|nt|in|un|mis) ?)?"
    r"(?:(?P<yes>match(?:es|ing|ed)?|pos(?:itives?)?|valid|accept(?:s|ed)?|good|pass|yes)"
    r"|neg(?:atives?)?|reject(?:s|ed)?|bad|fail|no)(?: (?:examples?|strings?|cases?))?"
)
_ITEM = re.compile(r"""\s*+(?:"([^"]*+)"|'([^']*+)'|([^,]++))\s*+(?:,(?(3)\s)|\Z)""")
_NOT_A_VALUE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
# StructuredRegex's, where a string may hold any sign but a space.
_PARTED_BY_SPACES = ("pos_examples", "neg_examples")


class Strings(NamedTuple):
    match: tuple[str, ...]
    no_match: tuple[str, ...]


def side_of(name: str) -> bool | None:
    """Whether the strings under a key, label or column must match. None if its name does not say."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = _SIDE.fullmatch(" ".join(words))
    return bool(found["yes"]) != bool(found["denied"]) if found else None


@functools.lru_cache(maxsize=4096)
def read_strings(answer: str) -> Strings:
    """Raises ValueError, with what is wrong."""
    marked = _marked(_value(answer))
    match, no_match = (tuple(dict.fromkeys(t for t, own in marked if own is side)) for side in (True, False))
    if not match or not no_match:
        raise ValueError(f"it has no string that must {'not ' * bool(match)}match")
    if both := set(match) & set(no_match):
        raise ValueError(f"{min(both)!r} both must and must not match")
    return Strings(match, no_match)


def _marked(value: Any) -> list[tuple[str, bool]]:
    if isinstance(value, str):
        return _from_lines(value)
    if isinstance(value, list) and len(value) == 2 and all(isinstance(one, list) for one in value):
        value = dict(zip(Strings._fields, value, strict=True))
    if not isinstance(value, dict):
        raise ValueError("it does not say which strings must match, and which must not")
    if all(isinstance(one, bool) for one in value.values()):
        return [(str(text), side) for text, side in value.items()]
    return [pair for name, cell in value.items() for pair in _under(str(name), cell)]


def _from_lines(text: str) -> list[tuple[str, bool]]:
    """Each opens with `+`, `-` or a label. Those below a label that stands alone are its strings."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if all(line[0] in "+-" for line in lines):
        return [(line[1:].removeprefix(" "), line[0] == "+") for line in lines]
    marked, side = [], None
    for line in lines:
        label, colon, rest = line.partition(":")
        if colon and side_of(label) is not None:
            marked += _under(label, rest)
            side = None if rest else side_of(label)
        elif side is not None:
            marked.append((_unquoted(line.removeprefix("- ")), side))
        else:
            raise ValueError(f"it does not say whether {line[:60]!r} is a string that must match")
    return marked


def _under(name: str, cell: Any) -> list[tuple[str, bool]]:
    if (side := side_of(name)) is None:
        raise ValueError(f"its key {name!r} is neither match nor no_match")
    if isinstance(cell, str) and isinstance(listed := _value(cell), list):
        cell = listed
    if isinstance(cell, str):
        cell = cell.split() if name in _PARTED_BY_SPACES else _items(cell.strip())
    items = cell if isinstance(cell, list) else [] if cell is None else [cell]
    if strange := [one for one in items if type(one) not in (str, int)]:
        raise ValueError(f"{name!r} has {str(strange[0])[:60]}, which is no string in quotes")
    return [(str(one), side) for one in items]


def _items(text: str) -> list[str]:
    """One to a line, or parted by a comma and a space."""
    if "\n" in text:
        return [_unquoted(line.strip()) for line in text.splitlines() if line.strip()]
    items, position = [], 0
    while position < len(text):
        if not (found := _ITEM.match(text, position)):
            raise ValueError(f"a comma in {text[:60]!r} may or may not part two strings; put each in quotes")
        items.append(found[3].strip() if found[3] else found[1] or found[2] or "")
        position = found.end()
    return items


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r""""[^"]*"|'[^']*'""", text) else text


def _value(text: str) -> Any:
    """What it spells in JSON or Python, or else the text. In JSON, 1.50 stays as it was typed."""
    if re.fullmatch(r"\['[^']*'(?:\s+'[^']*')+\]", text):  # NumPy's, which Python would read as one string
        return re.findall(r"'([^']*)'", text)
    if text.lstrip().startswith(("[", "{")):
        for parse in (functools.partial(json.loads, parse_float=str, parse_int=str), ast.literal_eval):
            with suppress(*_NOT_A_VALUE), warnings.catch_warnings(action="ignore"):  # about backslashes
                return parse(text.strip())
    if re.match(r"""\s*[\[{]\s*["']\w""", text):
        raise ValueError(f"{text[:60]!r} is not valid JSON")
    return text
