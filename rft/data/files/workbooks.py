"""Excel workbooks, with each cell read as the sheet shows it."""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl

from rft.core.errors import InputError
from rft.core.identity import fold
from rft.data.files.grid import Line, fill_table, find_header, known_names
from rft.data.files.rows import MAX_FILE_BYTES, Table

_DIGITS_FORMAT = re.compile(r"(?:#,##)?(0+)(?:\.(0+))?(%?)")


def read_workbook(path: Path, sheet: str | None, expected: Collection[str]) -> Table:
    """The named sheet, or else the first visible one that has the wanted columns."""
    sheets = _open(path).worksheets
    titles = ", ".join(each.title for each in sheets)
    if sheet is not None:
        sheets = [each for each in sheets if fold(each.title) == fold(sheet)]
        if not sheets:
            raise InputError(f"{path.name} has no sheet {sheet!r}. Its sheets are: {titles}.")
    grids = {
        each.title: lines
        for each in sheets
        if (sheet or each.sheet_state == "visible") and (lines := _lines(each))
    }
    table = Table(path.name if sheet is None else f"{path.name}:{sheet}")
    if not grids:
        return table

    def promise(title: str) -> tuple[int, bool]:
        """A sheet of notes has one column."""
        header = grids[title][find_header(grids[title], expected)]
        return min(2, known_names(header, expected)), sum(bool(cell.strip()) for cell in header.cells) > 1

    title = max(grids, key=promise)
    if len(grids) > 1:
        table.notes.append(
            f"{path.name} has the sheets {titles}; only {title} is read. For another, give {path.name}:SHEET."
        )
    fill_table(table, grids[title], expected)
    return table


def _open(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_FILE_BYTES:
            # A file object, because openpyxl judges a path by its extension. It warns about styles.
            with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(file, data_only=True)
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(f"{path} is not a readable workbook ({error}). Save it as .xlsx or CSV.") from error
    raise InputError(f"{path} unpacks to {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Split it.")


def _lines(sheet: Any) -> list[Line]:
    shown: defaultdict[int, dict[int, str]] = defaultdict(dict)
    # Not iter_rows, which makes every cell up to the last formatted one: that can be a billion.
    for (row, column), cell in sheet._cells.items():
        if cell.value is not None and cell.data_type != "e" and (text := _shown(cell)).strip():
            shown[row][column] = text
    # A label merged down beside several questions belongs to each of them.
    for merged in sheet.merged_cells.ranges:
        if text := shown.get(merged.min_row, {}).get(merged.min_col, ""):
            for row in range(merged.min_row + 1, merged.max_row + 1):
                if row in shown:
                    shown[row][merged.min_col] = text
    # Columns without a single value are left out, so that a table may start anywhere.
    used = sorted({column for cells in shown.values() for column in cells})
    return [Line(row, [shown[row].get(column, "") for column in used]) for row in sorted(shown)]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.time) and "s" not in cell.number_format.lower() and not value.second:
        return value.isoformat("minutes")
    return str(value).replace("_x000D_", "")  # how Excel stores a carriage return


def _number(value: float, number_format: str) -> str:
    """Zeros and percent signs as the format adds them. A format never rounds the answer."""
    number = Decimal(f"{value:.15g}") if isinstance(value, float) else Decimal(value)  # Excel's precision
    pattern = _DIGITS_FORMAT.fullmatch(number_format)
    width, decimals, percent = pattern.groups("") if pattern else ("", "", "")
    whole, _, fraction = f"{abs(number * 100 if percent else number):f}".partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    return f"{'-' * (number < 0)}{whole.zfill(len(width))}{'.' * bool(fraction)}{fraction}{percent}"
