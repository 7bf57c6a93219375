"""A query's parameters, the values that its file gives them, and the question that names those."""

import itertools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rft.tasks.sql.saved.statements import QUOTED

_TEMPLATE = r"\{\{\s*(\w[\w ]*?)\s*\}\}|\$\{(\w+)\}"
_PARAMETER = re.compile(
    rf"(?<![\w:@$\])])(?::['\"](\w+)['\"]|[:@$?](\w+)|%\((\w+)\)s|\?(?![|&])|%s\b)|{_TEMPLATE}"
    rf"|getvariable\('(\w+)'\)|(?P<quoted>{QUOTED})",
    re.I | re.S,
)
_LITERAL = r"N?'(?:[^'\n]|'')*'|\"[^\"\n]*\"|\d{4}-\d\d(?:-\d\d)?|-?\d+(?:\.\d+)?|true|false"
_TYPE = r"(?:\s+(?:AS\s+)?\w+(?:\([\w, ]*\))?)?"


class Value(NamedTuple):
    text: str
    is_text: bool = True
    label: str = ""
    """What it is compared with."""

    @property
    def literal(self) -> str:
        return "'" + self.text.replace("'", "''") + "'" if self.is_text else self.text


def substituted(query: str, value_of: Callable[[str], Value]) -> str:
    """Parameters without a name go by their number."""
    numbers = map(str, itertools.count(1))

    def name(found: re.Match[str]) -> str:
        return next(filter(None, found.groups()), None) or next(numbers)

    def replacement(found: re.Match[str]) -> str:
        if not (quoted := found["quoted"]):
            return value_of(name(found)).literal
        return re.sub(_TEMPLATE, lambda one: value_of(name(one)).text.replace("'", "''"), quoted)

    return _PARAMETER.sub(replacement, query)


def without_templating(query: str) -> str:
    """dbt's tables by their names, and Metabase's optional parts as plain ones."""
    query = re.sub(r"\{\{\s*(?:ref|source)\((?:[^()]*,)?\s*['\"](\w+)['\"]\s*\)\s*\}\}", r"\1", query)
    return re.sub(r"\[\[([^][]*\{\{[^][]*)\]\]", r"\1", query)


def given_value(name: str, given: str) -> Value | None:
    """The last that settings or comments give, as in `DECLARE @year INT = 2023` or `-- :year = 2023`."""
    own = r"(?:[:@$?]|\{\{ ?)" + "?" * (not name.isdigit()) + re.escape(name) + r"\b(?: ?\}\})?"
    found = re.findall(
        rf"(?:(?<![\w.]){own}(?:{_TYPE}\s*:?=|:|[^\n]*?\b(?:default|e\.g\.|example)[:,]?)"
        rf"|(?:set|param) {own})[ \t]*({_LITERAL})(?=[ \t]*(?:$|[,;)]|--|\*/))",
        given,
        re.I | re.M,
    )
    if not found:
        return None
    if found[-1][-1] in "'\"":
        return Value(found[-1].lstrip("Nn")[1:-1].replace("''", "'"))
    return Value(found[-1], "-" in found[-1][1:])


def names(question: str, text: str) -> bool:
    return bool(
        re.search(rf"(?<![\w.:@$-]){re.escape(text)}(?![\w-]|\.\d)", question, re.I * (len(text) > 3))
    )


def naming(question: str, values: Mapping[str, Value]) -> str:
    """With each value in its parameter's place, or else after the question."""
    for name, value in values.items():
        own = re.escape(name)
        place = rf"(?<!\w)[:@$]{own}\b|\$?\{{+ ?{own} ?\}}+|<{own}>|\[{own}\]|%\({own}\)s"
        question = re.sub(place, value.text.replace("\\", r"\\"), question, flags=re.I)
    labels = {name: name if len(name) > 2 else value.label for name, value in values.items()}
    unnamed = [
        f"{labels[name].replace('_', ' ')}: {value.text.strip('%')}".removeprefix(": ")
        for name, value in values.items()
        if not names(question, value.text.strip("%"))
    ]
    return f"{question} ({', '.join(unnamed)})" if question and unnamed else question
