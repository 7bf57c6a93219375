"""JSON that a response quotes as the format of its answer, and does not offer as one."""

import re

from rft.tasks.reading.json_values import bracketed

_PLACEHOLDER = re.compile(
    r'[:\[{,]\s*+"?(?:\.\.\.|…|<[^<>]*+>|str(?:ing)?|int(?:eger)?|number|float|bool(?:ean)?)"?\s*+[,}\]]'
    r'|\A\{[\w\s,"]++\}\Z'
)
_INTRODUCTION = re.compile(
    r"\b(?:format|form|template|schema|shape|structure|example|e\.g\.|such as)(?: (?:is|like|of))?"
    r"[\s:,`]*+(?:json\s++)?\Z",
    re.I,
)
_IS_THE_ANSWER = re.compile(r"\bin (?:[\w-]++ ){0,3}(?:format|form|schema|shape|structure)\b", re.I)
_OFFERS_ANOTHER = re.compile(
    r"\b(?:or|either|another|other|second|alternative\w*+|also|maybe|perhaps|could|might|option|example)\b",
    re.I,
)
_WORD = re.compile(r"(?<!`)\b[^\W\d_]{2,}")
_BREAK = re.compile(rf"{_WORD.pattern}|\.")
_MOST_VALUES = 10


def is_introduced_as_format(before: str) -> bool:
    return bool(_INTRODUCTION.search(before[-60:])) and not _IS_THE_ANSWER.search(before[-60:])


def without_formats(text: str) -> str:
    """Unless that leaves no value. One with no placeholder must be called a format, and come first."""
    values = bracketed(text)
    if not 1 < len(values) <= _MOST_VALUES:
        return text
    prose, rest = [], text
    for value in values:
        before, _, rest = rest.partition(value)
        prose.append(before)
    prose.append(rest)
    if not _WORD.search(" ".join(prose)) or any(map(_OFFERS_ANOTHER.search, prose[1:-1])):
        return text
    kept = [
        ""
        if _PLACEHOLDER.search(value)
        or (
            place + 1 < len(values)
            and is_introduced_as_format(prose[place])
            and _BREAK.search(prose[place + 1])
        )
        else value
        for place, value in enumerate(values)
    ]
    return "".join(map(str.__add__, prose, [*kept, ""])) if any(kept) else text
