"""Lines of cells, from a CSV file or a sheet, to rows under the header that they hold somewhere."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, repeat
from string import ascii_uppercase
from typing import NamedTuple

from rft.core.identity import fold
from rft.data.files import names
from rft.data.files.rows import Table

HEADER_SEARCH_LINES = 50
_NUMBER = re.compile(r"[-+$]?[\d.,/]+%?")
_TOTAL = re.compile(
    r"\W*(?:(?:grand|overall) |(?P<part>sub[- ]?|zwischen|sous-))?"
    r"(?:totals?|sum|average|avg|mean|count|totaa?le?|summe|gesamt(?:summe|ergebnis)?|suma|итого|всего|[合总総]\w)"
    r"(?: (?:of )?(?:rows|records|items|questions|answers|count|général|general))?(?: ?\(.*\))?[^\w?]*",
    re.I,
)
_FIGURE = re.compile(r"=.*|[\W\d]*(?:(?<=\d )\w+)?")


class Line(NamedTuple):
    """The cells of one record that is not blank, or why they cannot be trusted."""

    number: int
    cells: list[str]
    fault: str | None = None


def known_names(line: Line, expected: Collection[str]) -> int:
    """How many different cells look like the name of a column that is wanted."""
    cells = {names.plain_name(cell) for cell in line.cells if len(cell) < 100}
    wanted = names.QUESTION | names.ANSWER | names.IMAGE | set(map(names.plain_name, expected))
    return len(cells & wanted - {""})


def find_header(lines: Sequence[Line], expected: Collection[str]) -> int:
    """The header's index, below any title. `lines` is not empty."""
    top = lines[:HEADER_SEARCH_LINES]
    filled = [sum(bool(cell.strip()) for cell in line.cells) for line in top]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    # pandas leaves the name of its index column empty.
    widths = [n + (n > 1 and not line.cells[0].strip()) for n, line in zip(filled, top, strict=True)]
    first_full = next(i for i, width in enumerate(widths) if not usual or width >= usual[0][0])
    known = [known_names(line, expected) for line in top]
    # One familiar word further down proves nothing: "question" may be a label.
    named = [i for i, count in enumerate(known) if count >= 2]
    named += [i for i in range(first_full) if known[i] and filled[i] > 1]
    return named[0] if named else first_full


def fill_table(table: Table, lines: Sequence[Line], expected: Collection[str]) -> None:
    """Add the lines below the header to `table`."""
    if not lines:
        return
    if named := _names_for_bare_rows(lines, expected):
        table.notes.append(
            f"{table.name} has no column names, so its columns are taken as {', '.join(named)}. "
            "If that is wrong, add a line of names at its top."
        )
        lines = [Line(0, named), *lines]
    start = 0 if named else find_header(lines, expected)
    header = lines[start]
    if start:
        table.notes.append(f"{table.name}: the header is on line {header.number}; what is above is skipped.")
    columns = _column_names(header.cells)
    folded = [fold(cell) for cell in header.cells]
    body = lines[start + 1 :]
    usual_width = max([len(columns), *(n for n, _ in Counter(len(b.cells) for b in body).most_common(1))])
    # A spare separator at the end is harmless, unless the last column may be empty: then it can
    # just as well be an unquoted one in the text, which has pushed every cell to the right.
    may_end_empty = any(not "".join(b.cells[len(columns) - 1 :]).strip() for b in body)
    short = []
    for number, cells, fault in body:
        origin = f"{table.name}:{number}"
        if fault:
            table.reject(origin, fault)
        elif "".join(cells[len(columns) :]).strip() or (may_end_empty and len(cells) > usual_width):
            reason = f"it has {len(cells)} cells under {len(columns)} column names"
            table.reject(origin, f"{reason}; put quotes around text that holds the separator")
        elif fold(cells[0]) == folded[0] and [fold(cell) for cell in cells] == folded:
            table.reject(origin, "it repeats the header")
        else:
            if "".join(folded[len(cells) :]):
                short.append(number)
            table.add(dict(zip(columns, chain(cells, repeat("")), strict=False)), origin)
    if short:
        table.notes.append(
            f"{table.name}: lines with fewer cells than the header are read as empty at the end "
            f"({len(short)} in all, the first is line {short[0]})."
        )


def drop_totals(table: Table) -> None:
    """A sheet's lines of sums are no problems. Above the table's foot, only a subtotal is surely one."""
    totals, is_foot = [], True
    for place in reversed(range(len(table.rows))):
        cells = [value for value in table.rows[place].values.values() if value not in (None, "")]
        words = [cell for cell in cells if not _is_figure(cell)]
        total = len(words) == 1 and isinstance(words[0], str) and _TOTAL.fullmatch(words[0].strip())
        if total and (is_foot or total["part"]):
            totals.append(table.rows.pop(place))
        is_foot = is_foot and (bool(total) or len(cells) < min(2, len(table.columns)))
    for row in reversed(totals):
        table.reject(row.origin, "it sums up the rows above it")


def _is_figure(cell: object) -> bool:
    return isinstance(cell, int | float) or (isinstance(cell, str) and bool(_FIGURE.fullmatch(cell)))


def _names_for_bare_rows(lines: Sequence[Line], expected: Collection[str]) -> list[str]:
    """Where the first line is a row like the others: a question, perhaps its options, and its answer."""
    first, *rest = top = lines[:HEADER_SEARCH_LINES]
    width = len(first.cells)
    rows = [[cell.strip() for cell in line.cells] for line in top if len(line.cells) == width]
    if width < 2 or not rest or 2 * len(rows) <= len(top) or find_header(lines, expected):
        return []
    columns = list(zip(*rows, strict=True))
    asked = max(range(width), key=lambda place: sum(map(len, columns[place])))
    if (
        known_names(first, expected)
        or " " not in rows[0][asked]
        or not any(map(_starts_as_it_goes_on, columns))
    ):
        return []
    if width == 2:
        return ["question", "answer"] if asked == 0 else ["answer", "question"]
    letters = list(ascii_uppercase[: width - 2])
    if len(letters) > 1 and all(cell in letters for cell in columns[-1]):
        return ["question", *letters, "answer"]
    return ["question" if place == asked else f"column {place + 1}" for place in range(width)]


def _starts_as_it_goes_on(column: Sequence[str]) -> bool:
    """A name is no number, does not come again, and is no question above questions."""
    first, *rest = column
    kinds = (_NUMBER.fullmatch, lambda cell: cell.endswith("?"))
    alike = any(kind(first) and 2 * sum(bool(kind(cell)) for cell in rest) > len(rest) for kind in kinds)
    return alike or (bool(first) and first in rest)


def _column_names(cells: list[str]) -> list[str]:
    """A different name for each column."""
    given = [" ".join(cell.split()) for cell in cells]
    seen: Counter[str] = Counter()
    columns = []
    for position, name in enumerate(given, 1):
        seen[name] += 1
        if not name:
            columns.append(f"column {position}")
        else:
            columns.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return columns
