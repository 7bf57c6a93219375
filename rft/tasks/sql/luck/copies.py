"""Changed copies of a database, on which queries that agree only by chance come apart.

Each is a small SQLite database in memory, whatever the original is. It has some of the rows, in another
order. In most, each column's values also change places as wholes, so that every `ohio` becomes `utah`. That
keeps what a right query may rely on (keys, uniqueness, what determines what), and breaks the rest.
"""

import contextlib
import functools
import random
import sqlite3
from collections.abc import Callable, Iterator, Sequence

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from rft.core.identity import fold
from rft.tasks.sql.catalog import Catalog, Place, kind_of
from rft.tasks.sql.database import QueryError, TooSlowError
from rft.tasks.sql.rows import Comparison, Row
from rft.tasks.sql.sqlite import GuardedConnection, quoted
from rft.tasks.sql.syntax import BOUNDS, operands, user_of
from rft.tasks.sql.ties import ranking

_COPIES, _UNCHANGED_COPIES, _MOST_ROWS = 10, 3, 1000
_KEPT_SHARES = (0.8, 0.5, 0.95)
_DATE_PARTS = {"year": "%Y", "month": "%m", "day": "%d"}


class Copies:
    def __init__(self, catalog: Catalog, seconds: float) -> None:
        self._catalog = catalog
        sample = functools.cache(self._sample)
        self._copies = [_Copy(catalog, number, sample, seconds / _COPIES) for number in range(_COPIES)]

    def differ(self, one: exp.Expr, other: exp.Expr, comparison: Comparison) -> bool | None:
        """None if they run on no copy, as with a function that only PostgreSQL has."""
        found = None
        for copy in reversed(self._copies):
            with contextlib.suppress(QueryError), copy.holding(one, other):
                if not copy.agree(one, other, comparison):
                    return True
                found = False
        return found

    def is_endless(self, query: exp.Expr) -> bool:
        """Whether it is too slow even for a few rows."""
        try:
            with self._copies[1].holding(query):
                self._copies[1].run(query)
        except QueryError as error:
            return isinstance(error, TooSlowError)
        return False

    def _sample(self, name: str) -> list[Row]:
        database = self._catalog.database
        columns = ", ".join(database.spelled(one.name) for one in database.tables[name].columns)
        return database.run(f"SELECT {columns} FROM {database.tables[name].spelled} LIMIT {_MOST_ROWS}").rows


class _Copy:
    """A table is made when a query first needs it."""

    def __init__(
        self, catalog: Catalog, number: int, sample: Callable[[str], list[Row]], seconds: float
    ) -> None:
        self._catalog, self._number, self._sample = catalog, number, sample
        self._connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)
        self._guarded = GuardedConnection(self._connection, seconds)
        self._rows: dict[str, list[list[str | None]]] = {}
        self._made: set[str] = set()

    def run(self, query: exp.Expr) -> list[Row]:
        return self._guarded.run(_in_sqlite(query, self._catalog))[0].rows

    def agree(self, one: exp.Expr, other: exp.Expr, comparison: Comparison) -> bool:
        """They may break a tie in different ways, and one may keep all the tied rows."""
        results = self.run(one), self.run(other)
        if comparison.same(*results):
            return True
        for query, own, theirs in ((one, *results), (other, *results[::-1])):
            ranked = ranking(query, len(own[0]), self.run) if own else None
            if ranked and (
                ranked.allows(theirs, comparison)
                or (ranked.cuts_a_tie and comparison.same(theirs, ranked.with_ties))
            ):
                return True
        return False

    @contextlib.contextmanager
    def holding(self, *queries: exp.Expr) -> Iterator[None]:
        """With the values that they compare with, so that `>` differs from `>=`, and lookups find rows."""
        for query in queries:
            self._make_tables_of(query)
        self._connection.execute("BEGIN")
        try:
            for place, values in self._compared(queries).items():
                self._plant(place, values)
            yield
        finally:
            self._connection.execute("ROLLBACK")

    def _compared(self, queries: Sequence[exp.Expr]) -> dict[Place, list[str]]:
        found: dict[Place, list[str]] = {}
        for column in (column for query in queries for column in query.find_all(exp.Column)):
            place, test = self._catalog.place(column), user_of(column)
            if place and place not in self._catalog.keys and isinstance(test, (exp.EQ, exp.In, *BOUNDS)):
                stored, kind = self._catalog.values(place), self._catalog.kind(place)
                values = (one.name for one in operands(test, exp.Literal) if kind_of(one.name) == kind)
                found.setdefault(place, []).extend(stored.get(fold(value), value) for value in values)
        return found

    def _plant(self, place: Place, values: list[str]) -> None:
        table, column, marks = quoted(place.table), quoted(place.column), ", ".join("?" * len(values))
        spare = f"SELECT {column} FROM {table} WHERE {column} NOT IN ({marks}) LIMIT 1"
        absent = f"NOT EXISTS (SELECT 1 FROM {table} WHERE {column} = ?)"
        for value in values:
            with contextlib.suppress(sqlite3.OperationalError):  # a view
                self._connection.execute(
                    f"UPDATE {table} SET {column} = ? WHERE {absent} AND {column} = ({spare})",
                    [value, value, *values],
                )

    def _make_tables_of(self, query: exp.Expr) -> None:
        for name in self._catalog.tables_of(query):
            if name not in self._made:
                self._made.add(name)
                if not self._make_view(name):
                    self._make_table(name)

    def _make_view(self, name: str) -> bool:
        """A view over tables that the user may not read is copied as a table."""
        table = self._catalog.database.tables[name]
        if not (view := table.view and self._catalog.parse(table.view)):
            return False
        try:
            self._make_tables_of(view)
            self.run(view)
        except QueryError:
            return False
        columns = ", ".join(quoted(one.name) for one in table.columns)
        self._connection.execute(
            f"CREATE VIEW {quoted(name)} ({columns}) AS {_in_sqlite(view, self._catalog)}"
        )
        return True

    def _make_table(self, name: str) -> None:
        table, rows = self._catalog.database.tables[name], self._rows_of(name)
        names = [quoted(one.name) for one in table.columns]
        # The rows come as text, which a column's type turns back into numbers.
        kinds = ('"{}"'.format(one.type.replace('"', "") or "NUMERIC") for one in table.columns)
        typed = ", ".join(f"{own} {kind}" for own, kind in zip(names, kinds, strict=True))
        self._connection.execute(
            f"CREATE VIRTUAL TABLE {quoted(name)} USING fts5({', '.join(names)})"
            if table.is_full_text
            else f"CREATE TABLE {quoted(name)} ({typed})"
        )
        self._connection.executemany(
            f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * len(names))})", rows
        )

    def _rows_of(self, name: str) -> list[list[str | None]]:
        if name not in self._rows:
            rng, sample = random.Random(f"{self._number} {name}"), self._sample(name)
            count = round(len(sample) * _KEPT_SHARES[self._number % len(_KEPT_SHARES)])
            rows = self._rows[name] = list(map(list, rng.sample(sample, max(count, bool(sample)))))
            for index, place in enumerate(self._catalog.places(name)):
                if parent := self._catalog.parent(place):
                    self._link(rows, index, place, parent, rng)
                elif self._number >= _UNCHANGED_COPIES and place not in self._catalog.keys:
                    _exchange_values(rows, index, rng)
        return self._rows[name]

    def _link(
        self, rows: list[list[str | None]], index: int, place: Place, parent: Place, rng: random.Random
    ) -> None:
        """A row whose parent was dropped gets another, or goes too where that could repeat a key."""
        column = self._catalog.places(parent.table).index(parent)
        kept = [row[column] for row in self._rows_of(parent.table)]
        values, known = [row[index] for row in rows if row[index] is not None], {*kept, None}
        is_key = self._catalog.database.tables[place.table].columns[index].is_primary
        if is_key or len(set(values)) == len(values) or not kept:
            rows[:] = [row for row in rows if row[index] in known]
        for row in rows:
            if row[index] not in known:
                row[index] = rng.choice(kept)


def _exchange_values(rows: list[list[str | None]], index: int, rng: random.Random) -> None:
    values = list(dict.fromkeys(row[index] for row in rows if row[index] is not None))
    others = dict(zip(values, rng.sample(values, len(values)), strict=True))
    for row in rows:
        row[index] = others.get(row[index])
        # A column with one value gets a second, or no condition on it could be told from none.
        if len(values) == 1 and row[index] and rng.random() < 0.5:
            row[index] = f"{row[index]}1"


def _in_sqlite(query: exp.Expr, catalog: Catalog) -> str:
    if catalog.database.grammar == "sqlite":
        return query.sql("sqlite")
    query = query.copy()
    for table in query.find_all(exp.Table):
        if table.db and (name := catalog.table(table.name, table.db)):
            table.replace(exp.Table(this=exp.to_identifier(name, True)).as_(table.alias_or_name, table=True))
    for call in list(query.find_all(exp.Extract, exp.Year, exp.Month, exp.Day)):
        part, date = (call.name, call.expression) if isinstance(call, exp.Extract) else (call.key, call.this)
        if code := _DATE_PARTS.get(part.lower()):
            call.replace(
                exp.cast(exp.Anonymous(this="STRFTIME", expressions=[exp.convert(code), date]), "INT")
            )
    try:
        return query.sql("sqlite", unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise QueryError(str(error)) from None
