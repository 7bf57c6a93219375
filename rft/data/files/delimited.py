"""CSV and TSV, with whichever separator the file turns out to have."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice

from rft.data.files.grid import HEADER_SEARCH_LINES, Line, fill_table, find_header, known_names
from rft.data.files.rows import MAX_FILE_BYTES, Table

_SEPARATORS = "\t,;|"


def read_delimited(text: str, name: str, expected: Collection[str]) -> Table:
    """Every cell stays text, so that `007` and `NA` are what they were."""
    physical = [line + "\n" for line in text.split("\n")]
    # The module's own limit would stop at a long field; ours costs only that row.
    previous_limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        if declared := re.fullmatch(r'"?sep=([^\w"])"?[,;\t]*\n', physical[0], re.IGNORECASE):
            separator, physical[0] = declared[1], "\n"
        else:
            separator = max(_SEPARATORS, key=lambda candidate: _fit(physical, candidate, expected))
        lines = list(_records(physical, separator))
    finally:
        csv.field_size_limit(previous_limit)
    table = Table(name)
    fill_table(table, lines, expected)
    return table


def _fit(physical: list[str], separator: str, expected: Collection[str]) -> tuple[int, float]:
    """How well `separator` explains the top of the file: by the header's names, then by even rows."""
    lines = list(islice(_records(physical, separator), 2 * HEADER_SEARCH_LINES))
    if not lines:
        return 0, 0.0
    header = lines[find_header(lines, expected)]
    if len(header.cells) < 2:
        return 0, 0.0
    even = sum(len(line.cells) == len(header.cells) for line in lines)
    return known_names(header, expected), even / len(lines)


def _records(physical: list[str], separator: str) -> Iterator[Line]:
    """Records with the line they start on. A stray quote costs its own line, not those that follow."""
    start, reread = 0, 0
    while start < len(physical):
        offset = start
        # Many quotes that never close must not each cost a pass over the whole file.
        end = len(physical) if reread < 20 * len(physical) else offset + 1
        rest = (physical[index] for index in range(offset, end))
        reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield Line(start + 1, cells)
                start = offset + reader.line_num
        except csv.Error:
            yield _loosely_quoted(physical[start].rstrip("\n"), start + 1, separator)
            reread += offset + reader.line_num - start
            start += 1


def _loosely_quoted(line: str, number: int, separator: str) -> Line:
    """A line that breaks CSV's rules for quotes, as typed text and unquoted TSV do."""
    unpadded = re.sub(f'" +(?={re.escape(separator)}|$)', '"', line)
    try:
        return Line(
            number, next(csv.reader([unpadded], delimiter=separator, strict=True, skipinitialspace=True))
        )
    except csv.Error:
        cells = line.split(separator)
    if separator == "\t" or all(cell.count('"') % 2 == 0 and '\\"' not in cell for cell in cells):
        return Line(number, cells)
    return Line(number, cells, 'its quotes do not pair up; write a quote inside quoted text as ""')
