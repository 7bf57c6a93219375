"""Where a problem asks for another form of an expression, an equal value is not yet an answer."""

import math
import re
from collections.abc import Iterator
from typing import Literal

from rft.tasks.maths.quantities import plain_math

Form = Literal["factored", "expanded", "rationalised", "simplified"]

_FORMS: dict[Form, str] = {
    "factored": r"factori[sz]|factored|(?<!\ba )(?<!the )(?<!common )(?<!scale )\bfactor\b(?! of)"
    "|as a product",
    "expanded": r"\bexpand|\bmultiply\b|\bdistribut(?:e|ive)\b|standard form",
    "rationalised": r"rationali[sz]|rational denominator",
    "simplified": r"simplif|simplest|lowest terms|\breduce\b|like terms|complet\w+ the square|vertex form",
}
_REWRITE = re.compile(
    r"\b(?:(?:re)?write|express|convert|change)\b[^?]{0,200}?\b(?:as|in|to|into|with)\b", re.I
)
_DELIMITED = re.compile(r"\$\$?(.+?)\$|\\[(\[](.+?)\\[)\]]|\\begin\{\w+\*?\}(.+?)\\end", re.S)
_BETWEEN = re.compile(
    r"(?<![\\\w])(?!sqrt|sin\b|cos\b|tan\b|sec\b|csc\b|cot\b|log\b)(?:[^\W\d_]{3,}+|as|of|to|is|in|by|if|it)"
    r"(?![\w^(])|[$:?;]|[.,](?!\d)|\\[()\[\]]",
    re.I,
)
_PART = re.compile(r"\d*\.\d+|\d+|sqrt|\\[a-zA-Z]+|[^\W\d_]|[-+^%!]")
_LAYOUT = {"\\frac", "\\cdot", "\\times", "\\div"}
_SPELLINGS = str.maketrans({"²": "^2", "³": "^3", "√": "sqrt"})
_FRACTION = re.compile(r"-?(?:\\frac\{-?(\d{1,99})\}\{(\d{1,99})\}|(\d{1,99}) ?/ ?(\d{1,99}))")


def asked_forms(question: str) -> list[Form]:
    return [form for form, words in _FORMS.items() if re.search(words, question, re.I)]


def repeats(question: str, expected: str, given: str, is_number: bool) -> bool:
    """Whether `given` is an expression of the problem, in any order, which the reference is not."""
    rewrites = bool(asked_forms(question) or _REWRITE.search(question))
    # Otherwise a number, a given or one of several to choose from may well be the answer as it stands.
    if not rewrites and (is_number or re.search(r"\bwhich\b", question, re.I)):
        return False
    sides = (one.split("=") if rewrites else [one.rstrip("= ")] for one in _expressions(question))
    posed = [_parts(side) for each in sides for side in each if "=" not in side]
    return _parts(given) != _parts(expected) and _parts(given) in posed


def can_be_reduced(fraction: str) -> bool:
    found = _FRACTION.fullmatch(fraction)
    numbers = [int(one) for one in found.groups() if one] if found else [1, 2]
    return math.gcd(*numbers) > 1 or numbers[1] == 1


def _expressions(question: str) -> Iterator[str]:
    yield from ("".join(groups) for groups in _DELIMITED.findall(question))
    yield from _BETWEEN.split(_DELIMITED.sub("$", question))


def _parts(expression: str) -> list[str]:
    text = plain_math(expression.translate(_SPELLINGS).replace("**", "^"))
    text = re.sub(r"\\(?=sqrt|sin|cos|tan|sec|csc|cot|log|ln|pi)", "", text)
    parts = [part.strip("0") if "." in part else part for part in _PART.findall(text)]
    # A term that comes first has no plus sign.
    return sorted(part.rstrip(".") or "0" for part in parts if part not in _LAYOUT and part != "+")
