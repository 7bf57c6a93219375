"""What it means for two results to be the same."""

import functools
import itertools
import json
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import dataclass
from decimal import Decimal

from rft.core.identity import digest
from rft.tasks.sql.exported import python_value, spelling_of

Row = tuple[str | None, ...]

_DIGITS = 12
_LONGEST_SPELLING = 80
_MOST_STEPS = 2000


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
        pass
    try:
        # Anything else that Python could read, such as 1,234 or 1e5, is one value as it was exported.
        return python_value(answer) if re.match(r"\[|\(.*,\)$|\(['\"(]|[\w.]+\(", answer) else answer
    except ValueError:
        if answer.startswith("["):
            raise ValueError("it starts like a list and is not valid JSON") from None
        return answer


@dataclass(frozen=True)
class Comparison:
    """The order of columns never counts, since a question seldom fixes it."""

    ordered: bool
    duplicates: bool
    extra_columns: bool = False
    exported: bool = False
    """The expected values are in some other program's spelling, and may be rounded."""

    def same(self, got: list[Row], expected: list[Row]) -> bool:
        wanted = self._settled(expected)
        return any(self._settled(rows) == wanted for rows in self.alignments(got, expected))

    def alignments(self, got: list[Row], expected: list[Row]) -> Iterator[list[Row]]:
        """`got` in the columns and spelling of `expected`, in each way that gives the same set of rows."""
        if not got or not expected:
            return iter([got] if got == expected else [])
        if len(got[0]) < len(expected[0]) or (len(got[0]) > len(expected[0]) and not self.extra_columns):
            return iter([])
        own, wanted = list(zip(*got, strict=True)), list(zip(*expected, strict=True))
        steps = iter(range(_MOST_STEPS))

        @functools.cache
        def respelled(index: int, place: int) -> Row | None:
            values, targets = set(own[index]), set(wanted[place])
            if values == targets:
                return own[index]
            spelling = self.exported and spelling_of(values, targets)
            return tuple(spelling[value] for value in own[index]) if spelling else None

        def extend(done: list[Row], left: list[int]) -> Iterator[list[Row]]:
            if len(done) == len(wanted):
                yield list(zip(*done, strict=True))
                return
            goal = set(zip(*wanted[: len(done) + 1], strict=True))
            # Of equal columns, one stands for all.
            for index in {own[index]: index for index in left}.values():
                column = respelled(index, len(done))
                if column and next(steps, None) is not None and set(zip(*done, column, strict=True)) == goal:
                    yield from extend([*done, column], [other for other in left if other != index])

        return extend([], list(range(len(own))))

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
