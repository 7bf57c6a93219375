"""What a database holds, and which of it a query's names stand for."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from sqlglot import exp

from rft.core.identity import fold
from rft.tasks.sql.database import Database, QueryError
from rft.tasks.sql.rows import Row
from rft.tasks.sql.syntax import LOOKUPS, parsed, sources_of, user_of

Kind = Literal["number", "date", "text"]

_SCANNED_ROWS, _LONGEST_TEXT = 50_000, 100
# Every column that has been read stays in memory, so a wide database keeps fewer values of each.
_MOST_VALUES, _FEWEST_VALUES, _VALUES_IN_ALL = 5000, 200, 2_000_000
_KINDS: dict[Kind, re.Pattern[str]] = {
    "number": re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?$"),
    "date": re.compile(r"\d{4}-\d\d|\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d:\d\d"),
}


class Place(NamedTuple):
    table: str
    column: str


class Catalog:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._tables = {fold(name): name for name in database.tables}
        self._places = {
            name: {fold(column.name): Place(name, column.name) for column in table.columns}
            for name, table in database.tables.items()
        }
        self.width = sum(map(len, self._places.values()))
        self.values = functools.cache(self._read_values)
        self.kind = functools.cache(self._kind)

    def parse(self, query: str) -> exp.Expr | None:
        """With text for what SQLite takes for text: an unknown name in double quotes."""
        tree = parsed(query, self.database.grammar)
        for column in list(tree.find_all(exp.Column)) if tree else ():
            test = user_of(column)
            is_subject = isinstance(test, LOOKUPS) and column in test.this.find_all(exp.Column)
            if column.this.args.get("quoted") and not (column.table or is_subject or self._is_named(column)):
                column.replace(exp.Literal.string(column.name))
        return tree

    def write(self, tree: exp.Expr) -> str:
        return tree.sql(self.database.grammar)

    def run(self, tree: exp.Expr) -> list[Row]:
        return self.database.run(self.write(tree)).rows

    def name(self, name: str) -> exp.Identifier:
        return exp.Identifier(this=name, quoted=self.database.spelled(name) != name)

    def table(self, name: str, schema: str = "") -> str | None:
        return self._tables.get(fold(f"{schema}.{name}")) or self._tables.get(fold(name))

    def tables_of(self, tree: exp.Expr) -> list[str]:
        named = (self.table(one.name, one.db) for one in tree.find_all(exp.Table))
        return list(dict.fromkeys(filter(None, named)))

    def places(self, table: str | None) -> list[Place]:
        return list(self._places.get(table or "", {}).values())

    def place_in(self, table: str | None, column: str) -> Place | None:
        return self._places.get(table or "", {}).get(fold(column))

    def place(self, column: exp.Expr) -> Place | None:
        """None for what a subquery or an alias provides."""
        tables = itertools.chain(*self.scopes(column))
        return next(filter(None, (self.place_in(table, column.name) for table in tables)), None)

    def may_exist(self, column: exp.Column) -> bool:
        """What a subquery provides is not looked into."""
        is_derived = None in itertools.chain(*self.scopes(column))
        return column.is_star or is_derived or self._is_named(column)

    def scopes(self, column: exp.Expr) -> Iterator[Sequence[str | None]]:
        """The tables that it may belong to: those of its own SELECT, and then of each around that."""
        select, prefix = column.parent_select, fold(column.text("table"))
        while select:
            own = (one for one in sources_of(select) if prefix in ("", fold(one.alias_or_name)))
            yield [self.table(one.name, one.text("db")) for one in own]
            select = select.parent_select

    def parent(self, place: Place) -> Place | None:
        """What a foreign key refers to."""
        column = next(one for one in self.database.tables[place.table].columns if one.name == place.column)
        if not column.refers_to or not (table := self.table(column.refers_to[0])):
            return None
        primary = [one.name for one in self.database.tables[table].columns if one.is_primary]
        return self.place_in(table, column.refers_to[1] or "".join(primary))

    def root(self, place: Place) -> Place:
        """Where a chain of foreign keys ends."""
        seen = {place}
        while (parent := self.parent(place)) and parent not in seen:
            seen.add(place := parent)
        return place

    @functools.cached_property
    def keys(self) -> set[Place]:
        """Those that are declared: primary, foreign, or referred to."""
        tables = self.database.tables.items()
        own = {
            Place(name, one.name)
            for name, table in tables
            for one in table.columns
            if one.is_primary or one.refers_to
        }
        return own | set(filter(None, map(self.parent, own)))

    def _is_named(self, column: exp.Column) -> bool:
        aliases = column.root().find_all(exp.Alias, exp.TableAlias)
        named = (
            name
            for one in aliases
            for name in (one.alias, *(own.name for own in one.args.get("columns") or ()))
        )
        if fold(column.name) in map(fold, named):
            return True
        is_derived = None in itertools.chain(*self.scopes(column))
        tables = self.tables_of(column.root()) if is_derived else []
        return bool(self.place(column)) or any(self.place_in(table, column.name) for table in tables)

    def _read_values(self, place: Place) -> dict[str, str]:
        """As stored, by their folded form."""
        column, source = self.database.spelled(place.column), self.database.tables[place.table].spelled
        most = min(_MOST_VALUES, max(_FEWEST_VALUES, _VALUES_IN_ALL // self.width))
        listing = (
            f"SELECT DISTINCT v FROM (SELECT {column} AS v FROM {source} LIMIT {_SCANNED_ROWS}) AS t "
            f"WHERE LENGTH(CAST(v AS TEXT)) <= {_LONGEST_TEXT} LIMIT {most}"
        )
        try:
            return {fold(value): value for (value,) in self.database.run(listing).rows if value}
        except QueryError:  # a view that is slow or broken
            return {}

    def _kind(self, place: Place) -> Kind | None:
        """By most of its values, since SQLite's types are only hints. None for an empty column."""
        kinds = list(map(kind_of, itertools.islice(self.values(place), _FEWEST_VALUES)))
        return max(dict.fromkeys(kinds), key=kinds.count, default=None)


def kind_of(value: str) -> Kind:
    return next((kind for kind, form in _KINDS.items() if form.match(value)), "text")
