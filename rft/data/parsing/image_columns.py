"""Columns that hold images, known by their names or by their cells."""

import re

from rft.data.files import names
from rft.data.files.names import plain_name
from rft.data.files.rows import Table
from rft.data.parsing.cells import cell_text
from rft.data.parsing.image_cells import image_sources, is_embedded, looks_like_image

_NUMBERED = re.compile(r"(?:image|img)_?(\d{1,2})")
_PROSE = re.compile(r"[^\W\d]\s+\w|[^\x00-\x7f]|\?$")
# Their cells may well be file names that are meant as text.
_TEXT_NAMES = (names.QUESTION | names.ANSWER | {*names.OPTIONS, *names.ALIASES}) - {"input", "inputs"}


def image_candidates(table: Table, free: list[str]) -> list[str]:
    """The columns that could hold the images; numbered ones in their order."""
    named = [column for column in free if plain_name(column) in names.IMAGE or _number(column) is not None]
    filled = [c for c in named if any(image_sources(row.values.get(c)) for row in table.rows)]
    embedded = [c for c in free if c not in named and any(is_embedded(r.values.get(c)) for r in table.rows)]
    found = filled + embedded or [
        column for column in free if plain_name(column) not in _TEXT_NAMES and _holds_images(table, column)
    ]
    return sorted(found, key=lambda column: _number(column) or 0) or named[:1]


def is_series(columns: list[str]) -> bool:
    """Such as `image_1` and `image_2`, which are all meant."""
    return all(_number(column) is not None for column in columns)


def holds_prose(table: Table, column: str) -> bool:
    """Whether the column might be the question, unlike a number, an id or a date."""
    values = (row.values.get(column) for row in table.rows)
    return any(_PROSE.search(cell_text(value)) for value in values)


def _number(column: str) -> int | None:
    found = _NUMBERED.fullmatch(plain_name(column))
    return int(found[1]) if found else None


def _holds_images(table: Table, column: str) -> bool:
    sources = (source for row in table.rows for source in image_sources(row.values.get(column)))
    first = next(sources, None)
    return first is not None and looks_like_image(first) and all(map(looks_like_image, sources))
