"""Comparing expressions with math-verify. This runs in a worker, which is killed if a comparison hangs.

Its traps are closed here. It is given one expression, never a response to search. The correct answer goes
first. Its signal-based time-outs are off. It sees no percent sign, which it misreads under the ANTLR that
Hydra pins, and strips no units, which it would also do to variables. Its absolute tolerance, under which
all tiny numbers are equal, is replaced by a relative one.
"""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify

from rft.tasks.maths.asked_form import Form
from rft.tasks.maths.shapes import has_form

_READING = LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=False, boxed="last", equations=False
    ),
)
_REWRITES = [
    (r" ?%", r" \\cdot \\frac{1}{100}"),
    (r",? \b(?:or|and)\b ", ", "),
    (r"(?:(?<!\\)\bsqrt|√) ?\(([^()]*)\)", r"\\sqrt{\1}"),
    (r"√ ?(\d+|[a-z])", r"\\sqrt{\1}"),
    (r"\^\(([^()]*)\)", r"^{\1}"),
    (r"\^(-?\d{2,}|-\d)", r"^{\1}"),
    (r"(?<![\\a-zA-Z])(pi|sin|cos|tan|cot|log|ln)\b", r"\\\1 "),
    (r"\\frac ?\\pi ?(\d)", r"\\frac{\\pi}{\1}"),
    (r"π", r"\\pi "),
    (r"∞|(?<!\\)\binf(?:inity)?\b", r"\\infty "),
    (r"[×·]", r"\\cdot "),
    (r"≤|<=", r"\\le "),
    (r"≥|>=", r"\\ge "),
    (r"±", r"\\pm "),
    (r"∪", r"\\cup "),
    (r"²", "^2"),
    (r"³", "^3"),
]
_DECIMAL = re.compile(r"(?<![\d.])(\d*)\.(\d+)")
_PRECISION = 50


def comparer() -> Callable[..., bool | None]:
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    equivalent("x + 1", "1 + x")  # The first parse is slow, and should not count against a time limit.
    return lambda expected, given, forms=(): (
        is_written_as(expected, given, forms) if forms else equivalent(expected, given)
    )


def is_written_as(expected: str, given: str, forms: Sequence[Form]) -> bool:
    gold, answer = _parsed(expected), _parsed(given)
    return all(has_form(form, gold, answer) for form in forms)


def equivalent(expected: str, given: str) -> bool | None:
    """None if `given` cannot be read as mathematics."""
    gold, answer = _parsed(expected), _parsed(given)
    if answer is None:
        return None
    if gold is None:
        return False
    if _is_number(gold) and _is_number(answer):
        return _same_number(gold, answer, rounded=_is_long_decimal(expected) or _is_long_decimal(given))
    return bool(
        verify(gold, answer, timeout_seconds=None, allow_set_relation_comp=True, numeric_precision=_PRECISION)
    )


def _parsed(text: str) -> Any:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    # As fractions, decimals are compared exactly and not to six places.
    text = _DECIMAL.sub(lambda m: rf"(\frac{{{int(m[1] + m[2])}}}{{{10 ** len(m[2])}}})", text)
    found = parse(
        f"\\boxed{{{text}}}",
        [_READING],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    return found[0] if found else None


def _is_number(value: Any) -> bool:
    return isinstance(value, sympy.Expr) and bool(value.is_number) and not value.has(sympy.oo, -sympy.oo)


def _is_long_decimal(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d*\.0*[1-9]\d{5,}", text))


def _same_number(gold: Any, answer: Any, rounded: bool) -> bool:
    gold, answer = gold.doit(), answer.doit()
    if gold.is_Rational and answer.is_Rational and not rounded:
        return bool(gold == answer)
    size, error = abs(gold.evalf(_PRECISION)), abs((gold - answer).evalf(_PRECISION))
    if not (size.is_finite and error.is_finite):
        return False
    return bool(error <= size * (sympy.Rational(1, 10**6) if rounded else sympy.Rational(1, 10**40)))
