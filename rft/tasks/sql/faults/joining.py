"""Mending a query that takes a real column from the wrong table, or from one that it has not joined."""

from collections.abc import Iterator

from sqlglot import exp

from rft.core.identity import fold
from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.syntax import sources_of


def with_columns_at_home(query: exp.Select, catalog: Catalog) -> exp.Select:
    """A column is moved only if one table can be meant: one in its SELECT, or one a foreign key away."""
    tree = query.copy()
    for column in list(tree.find_all(exp.Column)):
        if (select := column.parent_select) and not catalog.may_exist(column):
            sources = _sources(select, catalog)
            homes = [name for name, table in sources if catalog.place_in(table, column.name)]
            homes = homes or _joined_for(column, select, catalog)
            if len(homes) == 1:
                column.set("table", homes[0].copy())
    return tree


def _sources(select: exp.Select, catalog: Catalog) -> list[tuple[exp.Identifier, str]]:
    """Its tables, each after the name that it has there."""
    own = (one for one in sources_of(select) if isinstance(one, exp.Table))
    return [
        ((one.args.get("alias") or one).this, table)
        for one in own
        if (table := catalog.table(one.name, one.db))
    ]


def _joined_for(column: exp.Column, select: exp.Select, catalog: Catalog) -> list[exp.Identifier]:
    """Joins the one neighbour that has the column, and gives its name."""
    sources = _sources(select, catalog)
    links = [
        (name, near, far)
        for name, table in sources
        for near, far in _links(table, catalog)
        # The other end of a key needs no join.
        if catalog.place_in(far.table, column.name) not in (None, far)
    ]
    links = [one for one in links if fold(one[2].table) == fold(column.table)] or links
    if len(links) != 1:
        return []
    ((name, near, far),) = links
    joined = exp.to_table(catalog.database.tables[far.table].spelled, dialect=catalog.database.grammar)
    _name_tables(select, far.table, catalog)
    sides = (
        exp.Column(this=catalog.name(near.column), table=name.copy()),
        exp.Column(this=catalog.name(far.column), table=joined.this.copy()),
    )
    select.append("joins", exp.Join(this=joined, on=sides[0].eq(sides[1])))
    return [joined.this]


def _links(table: str, catalog: Catalog) -> Iterator[tuple[Place, Place]]:
    """Each foreign key from or to the table, with the table's end first."""
    for child in sorted(catalog.keys):
        if (parent := catalog.parent(child)) and table in (child.table, parent.table):
            yield (child, parent) if child.table == table else (parent, child)


def _name_tables(select: exp.Select, newcomer: str, catalog: Catalog) -> None:
    """So that what the query selects and tests stays as it is, beside a further table."""
    sources = _sources(select, catalog)
    for column in select.find_all(exp.Column):
        if column.parent_select is select and not column.table and catalog.place_in(newcomer, column.name):
            homes = (name.copy() for name, table in sources if catalog.place_in(table, column.name))
            column.set("table", next(homes, None))
    if any(isinstance(one, exp.Star) for one in select.selects):
        stars = [exp.Column(this=exp.Star(), table=name.copy()) for name, _ in sources]
        select.set("expressions", [*stars, *(one for one in select.selects if not isinstance(one, exp.Star))])
