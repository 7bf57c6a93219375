"""A database's names, comments and joins. It holds no stored value, so a run and its exports keep it."""

from collections.abc import Container
from dataclasses import dataclass

from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.schema.joins import joins_of

_LONGEST_COMMENT = 200


@dataclass(frozen=True)
class ColumnOutline:
    spelled: str
    type: str
    is_primary: bool = False
    comment: str = ""
    parent: Place | None = None
    """What it joins to."""


@dataclass(frozen=True)
class TableOutline:
    spelled: str
    columns: dict[str, ColumnOutline]
    comment: str = ""


@dataclass(frozen=True)
class Outline:
    tables: dict[str, TableOutline]
    dialect: str = ""

    @classmethod
    def of(cls, catalog: Catalog) -> "Outline":
        database, joins = catalog.database, joins_of(catalog)
        tables = {}
        for name, table in database.tables.items():
            columns = {
                one.name: ColumnOutline(
                    database.spelled(one.name),
                    one.type,
                    one.is_primary,
                    _one_line(one.comment),
                    joins.get(Place(name, one.name)),
                )
                for one in table.columns
            }
            tables[name] = TableOutline(table.spelled, columns, _one_line(table.comment))
        return cls(tables, database.dialect)

    def column(self, place: Place) -> ColumnOutline:
        return self.tables[place.table].columns[place.column]

    def places(self, table: str) -> list[Place]:
        return [Place(table, name) for name in self.tables[table].columns]

    def spelled(self, place: Place) -> str:
        return f"{self.tables[place.table].spelled}.{self.column(place).spelled}"

    def heading(self, table: str) -> str:
        return self.tables[table].spelled + _remark(self.tables[table].comment)

    def definition(self, place: Place) -> str:
        """As in a CREATE statement."""
        column = self.column(place)
        text = f"{column.spelled} {column.type}".strip()
        if parent := column.parent:
            text += f" REFERENCES {self.tables[parent.table].spelled}({self.column(parent).spelled})"
        return text + _remark(column.comment)

    def statement(self, table: str, only: Container[Place] | None = None) -> str:
        places = (one for one in self.places(table) if only is None or one in only)
        return f"CREATE TABLE {self.heading(table)} ({', '.join(map(self.definition, places))});"

    def definitions(self) -> dict[str, list[str]]:
        return {self.heading(name): list(map(self.definition, self.places(name))) for name in self.tables}


def _one_line(comment: str) -> str:
    return " ".join(comment.replace("*/", "* /").split())[:_LONGEST_COMMENT]


def _remark(comment: str) -> str:
    return f" /* {comment} */" if comment else ""
