"""Tests that are pairs of an input and an output, as APPS and programming contests have them."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

_MANY_DECIMALS = re.compile(r"-?\d+\.\d{6,}")
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Exchanges:
    pairs: tuple[tuple[Any, Any], ...]
    function: str
    """It takes the inputs as its arguments. With none, they are a program's standard input."""

    def as_asserts(self) -> str:
        """Results are compared as JSON, which is all that these tests can spell."""
        # APPS puts each output of some problems in a list, and does not say of which.
        wrapped = all(isinstance(output, list) and len(output) == 1 for _, output in self.pairs)
        lines = []
        for given, output in self.pairs:
            call = f"candidate({', '.join(map(repr, given if isinstance(given, list) else [given]))})"
            wanted = f"in {[output, output[0]]!r}" if wrapped else f"== {output!r}"
            lines.append(f"assert json.loads(json.dumps({call})) {wanted}")
        return "\n".join(lines)

    def as_texts(self) -> tuple[tuple[str, str], ...]:
        return tuple((_text(given), _text(output)) for given, output in self.pairs)


def read_exchanges(tests: str) -> Exchanges | None:
    """None for tests of another form. Raises ValueError, with the reason in words."""
    try:
        cell = json.loads(tests)
    except (ValueError, RecursionError):
        return None
    if isinstance(cell, list) and cell and all(isinstance(one, dict) for one in cell):
        if any(one.get("testtype", "stdin") != "stdin" for one in cell):
            return None
        cell = {key: [one.get(key) for one in cell] for key in cell[0]}
    if not isinstance(cell, dict):
        return None
    inputs, outputs = cell.get("inputs", cell.get("input")), cell.get("outputs", cell.get("output"))
    if isinstance(inputs, str):
        inputs, outputs = [inputs], [outputs]
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs) > 0):
        raise ValueError("it needs `inputs` and as many `outputs`")
    return Exchanges(tuple(zip(inputs, outputs, strict=True)), str(cell.get("fn_name") or ""))


def same_output(printed: str, expected: str) -> bool:
    """Line by line, whatever the spacing. A number with six decimals or more is taken to be rounded."""
    got, wanted = ([line.split() for line in text.strip().splitlines()] for text in (printed, expected))
    return [*map(len, got)] == [*map(len, wanted)] and all(map(_same_word, printed.split(), expected.split()))


def _same_word(got: str, wanted: str) -> bool:
    if not _MANY_DECIMALS.fullmatch(wanted):
        return got == wanted
    try:
        return math.isclose(float(got), float(wanted), rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    except ValueError:
        return False


def _text(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)
