"""A firm's database, and the words that its people use for the rows."""

import atexit
import functools
import random
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rft.data.generated.house_rules.shapes import Shape


@dataclass(frozen=True)
class Rule:
    """A word of the house, and the rows that it means."""

    word: str
    table: str
    condition: str
    use: Literal["before", "after", "instead"] = "before"
    """Where the word stands to the table's noun."""
    link: str = ""
    """What joins it to the noun: "from", in "orders from key accounts"."""
    guessable: bool = False
    """Whether the schema gives the meaning away."""

    @property
    def conditions(self) -> list[str]:
        return self.condition.split(" AND ")


@dataclass(frozen=True)
class Table:
    """What questions ask of a table. Its name is the noun, and its columns go by their names."""

    name: str
    key: str
    measures: tuple[str, ...]
    groups: tuple[str, ...]
    filters: dict[str, str]
    """For a column, the phrase that spells out one of its values."""


@dataclass(frozen=True, kw_only=True, eq=False)
class House:
    source: str
    schema: str
    rows: Callable[[random.Random], dict[str, list[tuple]]]
    tables: tuple[Table, ...]
    rules: tuple[Rule, ...]
    shapes: tuple[Shape, ...]
    examples: int

    @property
    def counts(self) -> dict[str, int]:
        return {"train": self.examples, "validation": 48, "eval": 150}

    def database(self) -> Path:
        """The same in every run. The file lasts as long as this process."""
        return _database(self)


@functools.cache
def _database(house: House) -> Path:
    folder = tempfile.mkdtemp(prefix="rft-house-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, "house.sqlite")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(house.schema)
        for table, rows in house.rows(random.Random(0)).items():
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return path
