"""Strict JSON: finding values in text, and one spelling for each so that equal values are equal strings."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any, NoReturn

MAX_DEPTH = 64

_STRUCTURE = re.compile(r'\\.|["\[\]{}]', re.S)
_PLAIN_EXPONENT = 40


def parse(text: str) -> Any:
    """Raises ValueError, also for what Python would let through: NaN, repeated keys, endless nesting."""
    if _outermost(text)[1] > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    try:
        return json.loads(
            text, parse_float=Decimal, parse_int=Decimal, parse_constant=_refuse, object_pairs_hook=_unique
        )
    except (ArithmeticError, RecursionError):
        raise ValueError("it holds a number or a nesting that is too large") from None


def bracketed(text: str) -> list[str]:
    """The outermost objects and arrays in `text`, valid or not. A part of a broken one is not a value."""
    return _outermost(text)[0]


def canonical(value: Any) -> str:
    """Keys sorted, and 1.0 spelled 1. `true` stays apart from 1, and "1" from 1."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{canonical(key)}: {canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(canonical, value)) + "]"
    if isinstance(value, Decimal):
        if abs(value.adjusted()) > _PLAIN_EXPONENT:
            return str(value)
        digits = f"{value:f}"
        return "0" if not value else digits.rstrip("0").rstrip(".") if "." in digits else digits
    return json.dumps(
        unicodedata.normalize("NFC", value) if isinstance(value, str) else value, ensure_ascii=False
    )


def _outermost(text: str) -> tuple[list[str], int]:
    spans, start, depth, deepest, quoted = [], 0, 0, 0, False
    for token in _STRUCTURE.finditer(text):
        if token[0] == '"':
            quoted = depth > 0 and not quoted
        elif quoted:
            continue
        elif token[0] in "[{":
            start = start if depth else token.start()
            depth += 1
            deepest = max(deepest, depth)
        elif token[0] in "]}" and depth:
            depth -= 1
            if not depth:
                spans.append(text[start : token.end()])
    return [*spans, text[start:]] if depth else spans, deepest


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it repeats a key")
    return fields
