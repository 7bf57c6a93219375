"""What the checker needs from a database, whichever kind it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rft.tasks.sql.rows import Row, cell

MOST_ROWS = 100_000
MOST_CHARACTERS = 20_000_000
ONLY_READING = "only one statement, which reads and changes nothing, is allowed"


class QueryError(Exception):
    """The query is at fault, and not the database. The message finishes "The query failed: "."""

    @property
    def feedback(self) -> str:
        return f"The query failed: {str(self)[:300].rstrip('.')}."


class TooSlowError(QueryError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"it ran for more than {seconds:g} seconds (task.timeout)")


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    is_primary: bool
    refers_to: tuple[str, str] | None
    """A table and its column, which is empty for the primary key."""
    comment: str = field(default="", repr=False)


@dataclass(frozen=True)
class Table:
    spelled: str
    columns: list[Column]
    view: str | None = None
    """The query behind it."""
    is_full_text: bool = False
    # A fingerprint is made of the repr, and no comment changes a verdict.
    comment: str = field(default="", repr=False)


@dataclass(frozen=True)
class Result:
    rows: list[Row]
    """Spelled for comparing."""
    values: list[Sequence[object]]
    """The same rows, as the database gave them."""
    columns: tuple[str, ...]
    reads_table: bool = False


class Database(Protocol):
    dialect: str
    """Its name for people."""
    grammar: str
    """Its name for sqlglot."""
    tables: dict[str, Table]
    """By name, views included."""

    def spelled(self, name: str) -> str:
        """A column's, in quotes if it needs them."""

    def run(self, query: str) -> Result:
        """Raises QueryError where the query is at fault."""

    def fingerprint(self) -> str:
        """Changes when anything does that a query can read."""

    def close(self) -> None: ...


def definitions(database: Database) -> dict[str, list[str]]:
    """Each table with its columns, spelled as in a CREATE statement."""

    def defined(column: Column) -> str:
        own = f"{database.spelled(column.name)} {column.type}".strip()
        if not column.refers_to:
            return own
        table, to = column.refers_to
        other = database.tables[table].spelled if table in database.tables else database.spelled(table)
        return f"{own} REFERENCES {other}" + (f"({database.spelled(to)})" if to else "")

    return {table.spelled: list(map(defined, table.columns)) for table in database.tables.values()}


def fetched(cursor: Iterable[Sequence[object]], description: Iterable[Any] | None) -> Result:
    """`description` is the cursor's, as Python's database API has it."""
    rows: list[Row] = []
    given = []
    characters = 0
    for values in cursor:
        given.append(values)
        rows.append(tuple(map(cell, values)))
        characters += sum(len(value or " ") for value in rows[-1])
        if len(rows) > MOST_ROWS or characters > MOST_CHARACTERS:
            raise QueryError(f"it returns more than {MOST_ROWS:,} rows or {MOST_CHARACTERS:,} characters")
    return Result(rows, given, tuple(column[0] for column in description or ()))
