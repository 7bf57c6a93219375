"""The store's two tables, as docs/memory.md describes them, and the way records become their rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa

from rft.core.errors import InputError
from rft.core.types import Lesson
from rft.memory.records import Event

FORMAT = 1

_TYPES = {
    **dict.fromkeys(["round", "uses", "helpful", "harmful", "effect", "created", "sequence"], pa.int64()),
    **dict.fromkeys(["sources", "images"], pa.list_(pa.string())),
    "pinned": pa.bool_(),
}
LESSON_FIELDS = [field.name for field in fields(Lesson)]
EVENT_FIELDS = [field.name for field in fields(Event)]


@dataclass(frozen=True)
class Header:
    """The metadata of the lessons table."""

    embedder: str
    dimension: int = 0
    """0 until the first lesson, so that making a store loads no model."""
    rewritten: int = 0
    """The sequence number at which the table was last replaced whole."""
    image_embedder: str = ""
    """Empty until the first lesson with an image."""


@dataclass(frozen=True)
class Row:
    """A lesson as stored."""

    lesson: Lesson
    vector: np.ndarray
    created: int
    """The sequence number of its first event, which orders lessons."""
    sequence: int
    """The sequence number of its last change."""


def read_header(schema: pa.Schema, store: Path) -> Header:
    metadata = {key.decode(): value.decode() for key, value in (schema.metadata or {}).items()}
    if "rft.format" not in metadata:
        raise InputError(f"{store} has a lessons table that rft did not write. Give a run folder or a bank.")
    if metadata["rft.format"] != str(FORMAT):
        raise InputError(
            f"{store} has format {metadata['rft.format']}, and this rft reads format {FORMAT}. Upgrade rft."
        )
    numbers = int(metadata["rft.dimension"]), int(metadata["rft.rewritten"])
    return Header(metadata["rft.embedder"], *numbers, metadata.get("rft.image_embedder", ""))


def lessons_table(rows: Sequence[Row], header: Header) -> pa.Table:
    columns = {name: [getattr(row.lesson, name) for row in rows] for name in LESSON_FIELDS}
    columns["images"] = [[Path(path).name for path in paths] for paths in columns["images"]]
    columns |= {"created": [row.created for row in rows], "sequence": [row.sequence for row in rows]}
    table = _table(columns)
    if header.dimension:
        values = np.array([row.vector for row in rows], np.float32).reshape(-1)
        table = table.append_column("vector", pa.FixedSizeListArray.from_arrays(values, header.dimension))
    metadata = {"format": FORMAT, **vars(header)}
    return table.replace_schema_metadata({f"rft.{key}": str(value) for key, value in metadata.items()})


def events_table(events: Sequence[tuple[int, Event]]) -> pa.Table:
    columns = {name: [getattr(event, name) for _, event in events] for name in EVENT_FIELDS}
    columns["details"] = [json.dumps(details, ensure_ascii=False) for details in columns["details"]]
    return _table(columns | {"sequence": [sequence for sequence, _ in events]})


def to_lessons(table: pa.Table, images: Path) -> list[Lesson]:
    """Images become paths in that folder. A table from before there were images has no such column."""
    columns = {name: table[name].to_pylist() for name in LESSON_FIELDS if name in table.column_names}
    columns["sources"] = list(map(tuple, columns["sources"]))
    columns["images"] = [
        tuple(str(images / Path(name).name) for name in names) if names else ()
        for names in columns.get("images", [()] * len(table))
    ]
    # Filled as pickle would: a frozen dataclass's __init__ takes longer than all the rest.
    lessons = [object.__new__(Lesson) for _ in range(len(table))]
    for lesson, *cells in zip(lessons, *(columns[name] for name in LESSON_FIELDS), strict=True):
        vars(lesson).update(zip(LESSON_FIELDS, cells, strict=True))
    return lessons


def to_rows(table: pa.Table, images: Path) -> list[Row]:
    if not len(table):
        return []
    vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    numbers = (table[name].to_pylist() for name in ("created", "sequence"))
    return list(map(Row, to_lessons(table, images), vectors, *numbers))


def to_events(table: pa.Table) -> list[tuple[int, Event]]:
    rows = table.select(EVENT_FIELDS).to_pylist()
    events = [Event(**row | {"details": json.loads(row["details"])}) for row in rows]
    return list(zip(table["sequence"].to_pylist(), events, strict=True))


def _table(columns: dict[str, list]) -> pa.Table:
    return pa.table({name: pa.array(cells, _TYPES.get(name, pa.string())) for name, cells in columns.items()})
