"""Comments that lie beside a database as BIRD has them, in `database_description/TABLE.csv`."""

import csv
import io
from dataclasses import replace
from pathlib import Path

from rft.core.disk.encoding import decode
from rft.core.identity import fold
from rft.tasks.sql.database import Table
from rft.tasks.sql.luck.wording import parts_of

_NAME, _TEXTS = "original_column_name", ("column_name", "column_description", "value_description")


def described(tables: dict[str, Table], location: str) -> dict[str, Table]:
    files = {fold(one.stem): one for one in Path(location).parent.glob("database_description/*.csv")}
    return {name: _with_comments(table, files.get(fold(name))) for name, table in tables.items()}


def _with_comments(table: Table, file: Path | None) -> Table:
    if not file:
        return table
    comments = {}
    for row in csv.DictReader(io.StringIO(decode(file.read_bytes(), str(file))[0]), restval=""):
        name = row.get(_NAME, "").strip()
        # Many only repeat the name.
        texts = {
            parts_of(text.replace(".", " ")): text.strip() for text in (row.get(one, "") for one in _TEXTS)
        }
        comments[fold(name)] = "; ".join(texts[one] for one in texts if one and one != parts_of(name))
    columns = [replace(one, comment=one.comment or comments.get(fold(one.name), "")) for one in table.columns]
    return replace(table, columns=columns)
