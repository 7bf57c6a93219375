"""Lines of cells, from a CSV file or a sheet, to rows under the header that they hold somewhere."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rft.data import names
from rft.data.rows import Table
from rft.identity import fold

HEADER_SEARCH_LINES = 50


class Line(NamedTuple):
    """The cells of one record that is not blank, or why they cannot be trusted."""

    number: int
    cells: list[str]
    fault: str | None = None


def known_names(line: Line, expected: Collection[str]) -> int:
    """How many different cells look like the name of a column that is wanted."""
    cells = {names.plain_name(cell) for cell in line.cells if len(cell) < 100}
    return len(cells & (names.QUESTION | names.ANSWER | set(map(names.plain_name, expected))) - {""})


def find_header(lines: Sequence[Line], expected: Collection[str]) -> int:
    """The header's index, below any title. `lines` is not empty."""
    top = lines[:HEADER_SEARCH_LINES]
    filled = [sum(bool(cell.strip()) for cell in line.cells) for line in top]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    first_full = next(i for i, count in enumerate(filled) if not usual or count >= usual[0][0])
    known = [known_names(line, expected) for line in top]
    # One familiar word further down proves nothing: "question" may be a label.
    named = [i for i, count in enumerate(known) if count >= 2]
    named += [i for i in range(first_full) if known[i] and filled[i] > 1]
    return named[0] if named else first_full


def fill_table(table: Table, lines: Sequence[Line], expected: Collection[str]) -> None:
    """Add the lines below the header to `table`."""
    if not lines:
        return
    start = find_header(lines, expected)
    header = lines[start]
    if start:
        table.notes.append(f"{table.name}: the header is on line {header.number}; what is above is skipped.")
    columns = _column_names(header.cells)
    folded = [fold(cell) for cell in header.cells]
    for number, cells, fault in lines[start + 1 :]:
        origin = f"{table.name}:{number}"
        if fault:
            table.reject(origin, fault)
        elif any(cell.strip() for cell in cells[len(columns) :]):
            reason = f"it has {len(cells)} cells under {len(columns)} column names"
            table.reject(origin, f"{reason}; put quotes around text that holds the separator")
        elif fold(cells[0]) == folded[0] and [fold(cell) for cell in cells] == folded:
            table.reject(origin, "it repeats the header")
        else:
            padded = cells + [""] * (len(columns) - len(cells))
            table.add(dict(zip(columns, padded, strict=False)), origin)


def _column_names(cells: list[str]) -> list[str]:
    """A different name for each column, up to the last that has one."""
    given = [" ".join(cell.split()) for cell in cells]
    while given and not given[-1]:
        given.pop()
    seen: Counter[str] = Counter()
    columns = []
    for position, name in enumerate(given, 1):
        seen[name] += 1
        if not name:
            columns.append(f"column {position}")
        else:
            columns.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return columns
