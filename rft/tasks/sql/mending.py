"""Mending a query that has the right form, but looks in the wrong column or misspells a stored value.

A model sees the columns' names and not their contents, so it cannot know that `traverse` holds states, or
that they are in lower case. The database knows. No expected value is used, so none can get into a query.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from rft.core.identity import fold
from rft.tasks.sql.database import Database, QueryError
from rft.tasks.sql.syntax import parsed

# With more guesses, one is right by luck.
MOST_FAULTS, MOST_MENDS = 3, 32
_SCANNED_ROWS, _MOST_TEXTS, _LONGEST_TEXT = 50_000, 5000, 100


class _Use(NamedTuple):
    """A column as a query uses it. Equal uses are mended alike."""

    name: str
    text: str | None
    """What is looked up in it."""
    tables: tuple[str, ...]


class Mender:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = {fold(table): table for table in database.columns}
        self._texts = functools.lru_cache(maxsize=256)(self._read_texts)

    def mends(self, query: str, width: int) -> list[str]:
        """Queries that differ from `query` only at its faults, and select at most `width` columns."""
        tree = parsed(query, self._database.grammar)
        if not isinstance(tree, exp.Select):
            return []
        cures = {
            _use(column): found
            for column in tree.find_all(exp.Column)
            if (found := self._cures(column)) is not None
        }
        if len(cures) > MOST_FAULTS:
            return []
        choices = (dict(zip(cures, choice, strict=True)) for choice in itertools.product(*cures.values()))
        made = (one for choice in choices for one in _narrowed(self._cured(tree, choice), width))
        return [one.sql(self._database.grammar) for one in itertools.islice(made, MOST_MENDS) if one != tree]

    def _cures(self, column: exp.Column) -> list[_Use] | None:
        """None if nothing is amiss."""
        use = _use(column)
        places = [(table, name) for table in use.tables for name in self._columns(table)]
        if use.text:
            stored = ((name, self._texts(table, name).get(fold(use.text))) for table, name in places)
            holding = [use._replace(name=name, text=text) for name, text in dict.fromkeys(stored) if text]
            ignores_case = isinstance(column.parent, exp.Like)
            if any(fold(one.name) == use.name and (ignores_case or one.text == use.text) for one in holding):
                return None
            return holding or (None if self._exists(column) else [])
        if self._exists(column):
            return None
        # Some column or other always happens to sort the right row first.
        if isinstance(column.parent, exp.Ordered):
            return []
        return [use._replace(name=name) for name in dict.fromkeys(name for _, name in places)]

    def _exists(self, column: exp.Column) -> bool:
        """Or may: what a subquery or an alias provides is not looked into."""
        name, tables = fold(column.name), list(itertools.chain(*_scopes(column)))
        return (
            column.is_star
            or any(name == fold(one.alias) for one in column.root().find_all(exp.Alias))
            or any(table not in self._tables or name in map(fold, self._columns(table)) for table in tables)
        )

    def _columns(self, table: str) -> list[str]:
        return self._database.columns[self._tables[table]] if table in self._tables else []

    def _cured(self, tree: exp.Select, cures: dict[_Use, _Use]) -> exp.Select:
        tree = tree.copy()
        for column in list(tree.find_all(exp.Column)):
            if cure := cures.get(_use(column)):
                quoted = self._database.spelled(cure.name) != cure.name
                column.set("this", exp.Identifier(this=cure.name, quoted=quoted))
                if cure.text and isinstance(column.parent, exp.EQ | exp.NEQ):
                    column.parent.set("expression", exp.Literal.string(cure.text))
        return tree

    def _read_texts(self, table: str, name: str) -> dict[str, str]:
        """A column's values as stored, by their folded form."""
        column, source = map(self._database.spelled, (name, self._tables[table]))
        listing = (
            f"SELECT DISTINCT v FROM (SELECT {column} AS v FROM {source} LIMIT {_SCANNED_ROWS}) AS t "
            f"WHERE LENGTH(CAST(v AS TEXT)) <= {_LONGEST_TEXT} LIMIT {_MOST_TEXTS}"
        )
        try:
            return {fold(value): value for (value,) in self._database.run(listing).rows if value}
        except QueryError:  # a view that is slow or broken
            return {}


def _use(column: exp.Column) -> _Use:
    test, text = column.parent, None
    if isinstance(test, exp.EQ | exp.NEQ | exp.Like) and test.this is column and test.expression.is_string:
        text = test.expression.name.strip("%")
    return _Use(fold(column.name), text, tuple(next(_scopes(column), ())))


def _scopes(column: exp.Column) -> Iterator[Sequence[str]]:
    """The tables that it may belong to: those of its own SELECT, and then of each around that."""
    select = column.parent_select
    while select:
        sources = [one.this for one in (select.args.get("from_"), *(select.args.get("joins") or ())) if one]
        yield [fold(one.name) for one in sources if fold(column.table) in ("", fold(one.alias_or_name))]
        select = select.parent_select


def _narrowed(tree: exp.Select, width: int) -> Iterator[exp.Select]:
    for kept in itertools.combinations(tree.selects, min(width, len(tree.selects))):
        yield tree.select(*(one.copy() for one in kept), append=False)
