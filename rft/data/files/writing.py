"""Rows of text as a file for a person to fill in: CSV, XLSX or JSON Lines, by its name."""

import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from rft.core.disk.files import drafted, inert
from rft.core.errors import InputError, explained

Rows = Sequence[dict[str, str]]

_COLUMN_WIDTH = 48


def writer_for(path: Path) -> Callable[[Rows], None]:
    """Refuses at once what it could not write."""
    write = {".csv": _write_csv, ".xlsx": _write_workbook, ".jsonl": _write_lines}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path} must end in .csv, .xlsx or .jsonl.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold someone's work. Give another name, or delete it.")

    def whole_or_not_at_all(rows: Rows) -> None:
        with explained(f"{path} cannot be written", "Give another name."), drafted(path) as draft:
            write(rows, draft)

    return whole_or_not_at_all


def _write_lines(rows: Rows, path: Path) -> None:
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8", errors="backslashreplace")


def _write_csv(rows: Rows, path: Path) -> None:
    # Without the byte-order mark, Excel misreads UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerows([list(rows[0]), *(map(inert, row.values()) for row in rows)])


def _write_workbook(rows: Rows, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment

    book = Workbook()
    sheet = book.worksheets[0]
    for texts in (list(rows[0]), *(row.values() for row in rows)):
        sheet.append([ILLEGAL_CHARACTERS_RE.sub("\ufffd", text) for text in texts])
    for cell in (cell for cells in sheet.iter_rows() for cell in cells):
        # As text, so that neither what is there nor what is typed becomes a formula or a number.
        cell.data_type, cell.number_format = "s", "@"
        cell.alignment = Alignment(wrap_text=True, vertical="top")
        sheet.column_dimensions[cell.column_letter].width = _COLUMN_WIDTH
    sheet.freeze_panes = "A2"
    book.save(path)
