"""Finding the query in a response, before any database sees it."""

import contextlib
import json
import re

from rft.tasks.reading.code_blocks import answer_text, fenced

_COMMENTS = r"(?:\s++|--[^\n]*+|/\*(?:(?!\*/).)*+\*/)*+"
_QUERY = (
    r"(?:\(\s*+)*+(?:select\b|values\s*+\(|with\s++(?:recursive\s++)?[^\s(]++\s*+(?:\([^()]*+\)\s*+)?as\b)"
)
# These are read only in order to be refused, with the reason.
_COMMAND = (
    r"(?:(?:insert|replace)\s++(?:into|or)|delete\s++from|update\s++\S++\s++set|explain\s++(?:select|query)"
    r"|(?:create|drop|alter)\s++(?:table|view|index|trigger|temp|temporary|virtual|unique)"
    r"|attach|detach|vacuum|pragma|reindex|truncate)\b"
)
_IS_QUERY = re.compile(_COMMENTS + _QUERY, re.I | re.S)
_IS_STATEMENT = re.compile(rf"{_COMMENTS}(?:{_QUERY}|{_COMMAND})", re.I | re.S)
_HOLDS_COMMAND = re.compile(rf"(?:^|[;:`>])[ \t]*+{_COMMAND}", re.I | re.M)
_STARTS = (
    re.compile(r"^[ \t]*+(?=SELECT\b|WITH\b)", re.M),
    re.compile(r"`|\b(?=SELECT\b|WITH\b)"),
    re.compile(r"^|[:>\]]", re.M),
)
_CLAUSES = "Select|From|Where|Group|Order|Having|Limit|Join|Inner|Left|And|Or|On|Union|Except|Intersect"
_QUOTED_OR_END = re.compile(
    r"'[^']*+'|\"[^\"]*+\"|--[^\n]*+|/\*(?:(?!\*/).)*+\*/"
    r"|(?P<end>;|</\w++>|\[/\w++\]"
    rf"|\n(?=[*#]*+(?!(?:{_CLAUSES})\b)(?:[A-Z][A-Za-z]++(?: \w++)?:(?!:)|[A-Z][a-z]++ [a-z]++ )))",
    re.S,
)
_WRAPPED = re.compile(
    r"(?:```\w*+\s*+|[\w ]{1,40}:\s*+)?"
    r"(?P<whole>\{.*\}|(?P<quote>[\"']).*(?P=quote)|“.*”)[.;]?\s*+(?:```)?",
    re.S,
)
_MOST_STARTS = 200


def is_query(text: str) -> bool:
    return bool(_IS_QUERY.match(text))


def holds_command(text: str) -> bool:
    """Anywhere that a statement could begin."""
    return bool(_HOLDS_COMMAND.search(text))


def find_query(response: str) -> str | None:
    """The last code block that holds a statement, or else the statement that stands in the prose."""
    text = _unwrapped(answer_text(response))
    if blocks := [block for block in fenced(text) if _IS_STATEMENT.match(block)]:
        return _without_prose(blocks[-1])
    if _IS_STATEMENT.match(text):
        return _without_prose(text)
    for pattern in _STARTS:
        for _, start in zip(range(_MOST_STARTS), pattern.finditer(text), strict=False):
            if _IS_STATEMENT.match(text, start.end()):
                rest = text[start.end() :]
                return _without_prose(rest.partition("`")[0] if start[0] == "`" else rest)
    return None


def _unwrapped(text: str) -> str:
    """The query inside quotes, or inside a JSON object, that make up the whole response."""
    if not (wrapped := _WRAPPED.fullmatch(text.strip())):
        return text
    whole = wrapped["whole"]
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(whole)
        texts = list(value.values()) if isinstance(value, dict) else [value]
        return next((one for one in reversed(texts) if isinstance(one, str) and is_query(one)), text)
    return whole[1:-1] if is_query(whole[1:]) else text


def _without_prose(text: str) -> str:
    """A second statement is kept, so that the whole is refused."""
    for token in _QUOTED_OR_END.finditer(text):
        if token["end"]:
            is_more = token["end"] == ";" and _IS_STATEMENT.match(text, token.end())
            return (text if is_more else text[: token.start()]).strip()
    return re.sub(r"(?<!\d)\.\Z", "", text.strip())
