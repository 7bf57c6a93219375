"""Tables described with some of their values, for a reflector that writes practice from them."""

from dataclasses import dataclass

from sqlglot import exp

from rft.tasks.sql.catalog import Place, kind_of
from rft.tasks.sql.database import Database, QueryError
from rft.tasks.sql.schema.outline import Outline

_SCANNED_ROWS, _LONGEST_TEXT, _ALL_UP_TO, _SOME = 50_000, 60, 12, 6


@dataclass(frozen=True)
class TableFacts:
    name: str
    text: str
    """A line for the table, and one for each column, with its values or their range."""
    joins: dict[str, list[str]]
    """The tables that it joins to, in either direction, each with the conditions."""


def table_facts(outline: Outline, database: Database, table: str) -> TableFacts:
    joins: dict[str, list[str]] = {}
    for place in (one for name in outline.tables for one in outline.places(name)):
        if (parent := outline.column(place).parent) and table in (place.table, parent.table):
            other = parent.table if place.table == table else place.table
            joins.setdefault(other, []).append(f"{outline.spelled(place)} = {outline.spelled(parent)}")
    lines = [f"Table {outline.heading(table)}"]
    for place in outline.places(table):
        key = " (primary key)" * outline.column(place).is_primary
        lines.append(f"- {outline.definition(place)}{key}: {_contents(outline, database, place)}")
    return TableFacts(table, "\n".join(lines), joins)


def literal(value: str) -> str:
    return exp.Literal.string(value).sql()


def _contents(outline: Outline, database: Database, place: Place) -> str:
    column, table = outline.column(place), outline.tables[place.table].spelled
    scanned = f"SELECT {column.spelled} AS v FROM {table} LIMIT {_SCANNED_ROWS}"
    try:
        rows = database.run(
            f"SELECT v FROM ({scanned}) AS t WHERE v IS NULL OR LENGTH(CAST(v AS TEXT)) <= {_LONGEST_TEXT} "
            "GROUP BY v ORDER BY COUNT(*) DESC, v"
        ).rows
    except QueryError:
        return "not read"
    values = [one for (one,) in rows if one is not None]
    nulls = ", or NULL" * (len(values) < len(rows))
    if not values:
        return "empty, or long texts"
    numbers = sorted((one for one in values if kind_of(one) == "number"), key=float)
    is_text = any(word in column.type.upper() for word in ("CHAR", "TEXT"))
    shown = {one: literal(one) for one in values} | ({} if is_text else {one: one for one in numbers})
    if len(values) <= _ALL_UP_TO:
        return ", ".join(shown.values()) + nulls
    ordered = numbers or sorted(one for one in values if kind_of(one) == "date")
    if len(values) - len(ordered) <= _SOME // 2:
        least, middle, most = (shown[ordered[at]] for at in (0, len(ordered) // 2, -1))
        others = "".join(f", or {shown[one]}" for one in sorted({*values} - {*ordered}))
        return f"from {least} through {middle} to {most}{others}{nulls}"
    # The commonest, and others from all over.
    some = dict.fromkeys([*values[: _SOME // 2], *values[:: len(values) // (_SOME // 2 + 1)][1:]])
    return f"{len(values):,} values, such as {', '.join(shown[one] for one in some)}{nulls}"
