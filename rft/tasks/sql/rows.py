"""What it means for two results to be the same."""

import ast
import itertools
import json
import math
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import dataclass
from decimal import Decimal

from rft.core.identity import digest

Row = tuple[str | None, ...]

_DIGITS = 12
_LONGEST_SPELLING = 80
_MOST_COLUMN_ORDERS = 720


def cell(value: object) -> str | None:
    """One spelling for 1, 1.0, true and '1', and for sums that were added up in another order."""
    if value is None:
        return None
    if isinstance(value, float | Decimal) and math.isfinite(value):
        number = value if value == int(value) else float(f"{value:.{_DIGITS}g}")
        return str(int(number) if number == int(number) else number)
    if isinstance(value, int):
        return str(int(value))
    return value.hex() if isinstance(value, bytes) else str(value)


def written_rows(answer: str) -> list[list[Row]]:
    """What the answer may mean: a flat list is one column or one row. Raises ValueError if it is no table."""
    value = _parsed(answer)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not any(isinstance(item, list | tuple | dict) for item in items):
        cells = [cell(item) for item in items]
        return [[(one,) for one in cells], *([[tuple(cells)]] if len(cells) > 1 else [])]
    rows: list = [list(item.values()) if isinstance(item, dict) else item for item in items]
    if not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) > 0 for row in rows):
        raise ValueError("its rows are not lists of one length")
    return [[tuple(map(cell, row)) for row in rows]]


def _parsed(answer: str) -> object:
    try:
        return json.loads(answer)
    except (ValueError, RecursionError):
        if not answer.startswith("["):
            return answer
    try:
        return ast.literal_eval(answer)  # as Python prints what it has fetched
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("it starts like a list and is not valid JSON") from None


@dataclass(frozen=True)
class Comparison:
    """The order of columns never counts, since a question seldom fixes it."""

    ordered: bool
    duplicates: bool

    def same(self, got: list[Row], expected: list[Row]) -> bool:
        if not got or not expected or len(got[0]) != len(expected[0]):
            return got == expected
        wanted = self._settled(expected)
        return any(self._settled(rows) == wanted for rows in _in_column_order_of(expected, got))

    def spelling(self, rows: list[Row]) -> str:
        """Short, and equal for equal results."""
        columns = sorted(zip(*rows, strict=True), key=lambda column: sorted(map(repr, set(column))))
        text = json.dumps(self._settled(zip(*columns, strict=True)), ensure_ascii=False)
        return text if len(text) <= _LONGEST_SPELLING else f"{text[:_LONGEST_SPELLING]}… {digest(text)[:8]}"

    def _settled(self, rows: Iterable[Row]) -> list[Row]:
        kept = list(rows if self.duplicates else dict.fromkeys(rows))
        return kept if self.ordered else sorted(kept, key=repr)


def nearness(got: list[Row], expected: list[Row]) -> float:
    """From 0 to 1: half for the whole rows in common, half for the values."""
    rows = _overlap({frozenset(row) for row in got}, {frozenset(row) for row in expected})
    return (rows + _overlap(values_of(got), values_of(expected))) / 2


def values_of(rows: list[Row]) -> set[str | None]:
    return set(itertools.chain.from_iterable(rows))


def _overlap(one: Set[Hashable], other: Set[Hashable]) -> float:
    return 2 * len(one & other) / (len(one) + len(other) or 1)


def _in_column_order_of(expected: list[Row], got: list[Row]) -> Iterator[list[Row]]:
    """`got` in each order of columns that gives every column the expected values."""
    own = [set(column) for column in zip(*got, strict=True)]
    wanted = [set(column) for column in zip(*expected, strict=True)]
    fits = [[index for index, values in enumerate(own) if values == column] for column in wanted]
    yield got
    for order in itertools.islice(itertools.product(*fits), _MOST_COLUMN_ORDERS):
        if len(set(order)) == len(order):
            yield [tuple(row[index] for index in order) for row in got]
