"""What every reader returns, and the limits that hold for every format."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rft.core.identity import fold

MAX_FIELD_CHARACTERS = 1_000_000
MAX_NESTING = 32
MAX_FILE_BYTES = 2**30

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    """One record of a file, by column name."""

    values: dict[str, Any]
    origin: str
    """Where it starts, such as `train.csv:12`."""


@dataclass
class Table:
    """The rows of one source, and everything that its owner should hear about reading it."""

    name: str
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """One sentence for each row that could not be read, starting with its file and line."""
    notes: list[str] = field(default_factory=list)
    """What was decided on the way: the encoding, the sheet, a title skipped."""
    folder: Path = Path()
    """Where the paths in its cells start from."""
    _spellings: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, values: dict[str, Any], origin: str) -> None:
        """Append a row, or report it if it breaks a limit."""
        if reason := broken_limit(values):
            self.reject(origin, reason)
            return
        spelled = {self._spelling(name): value for name, value in values.items()}
        # Columns such as `a` and `A` in one row are different columns, and keep their own names.
        if len(spelled) < len(values):
            spelled = values
            self.columns += [name for name in values if name not in self.columns]
        self.rows.append(Row(spelled, origin))

    def reject(self, origin: str, reason: str) -> None:
        self.problems.append(left_out(origin, reason))

    def _spelling(self, name: str) -> str:
        """The first spelling of a column, since the keys of JSON rows may differ in case."""
        key = fold(name)
        if key not in self._spellings:
            self._spellings[key] = name
            self.columns.append(name)
        return self._spellings[key]


def left_out(origin: str, reason: str) -> str:
    return f"{origin} is left out: {reason}."


def broken_limit(values: object) -> str | None:
    """Why `values` is too big, too deep or not text, if it is."""
    pending = [(values, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, str):
            if len(value) > MAX_FIELD_CHARACTERS and not value.startswith("data:image/"):
                return f"a field has {len(value):,} characters, and the limit is {MAX_FIELD_CHARACTERS:,}"
            if not value.isascii() and _SURROGATE.search(value):
                return "it holds half of a character (a lone surrogate), as text cut inside an emoji does"
        elif isinstance(value, dict | list | tuple):
            if depth > MAX_NESTING:
                return TOO_DEEP
            items = [*value, *value.values()] if isinstance(value, dict) else value
            pending += [(item, depth + 1) for item in items]
    return None
