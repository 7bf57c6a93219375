"""A DuckDB file, or CSV and Parquet files as tables, opened so that a query can only read those.

DuckDB is locked with no access to other files, the network or extensions. That still leaves statements and
table functions that change a session, so each query is also read by DuckDB's own parser before it runs.
"""

import contextlib
import csv
import functools
import hashlib
import io
import json
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
from sqlglot import exp

from rft.core.disk.encoding import decode
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.tasks.sql.database import ONLY_READING, Column, QueryError, Result, Table, TooSlowError, fetched
from rft.tasks.sql.syntax import parsed

_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False),
    **dict.fromkeys(("allow_community_extensions", "python_enable_replacements"), False),
    # Rows then come in the same order each time, and workers do not compete for cores.
    "threads": 1,
    "temp_directory": "",
}
_LOCKS = {"enable_external_access": False, "lock_configuration": True}
_READING = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree")
_NOT_THE_QUERYS_FAULT = (duckdb.IOException, duckdb.FatalException, duckdb.ConnectionException)
_SECONDS_BETWEEN_CLOCKS, _ROWS_AT_ONCE = 0.02, 1000

_OWN = "database_name = current_database()"
_TABLES = f"""
SELECT schema_name, table_name, comment, NULL FROM duckdb_tables() WHERE {_OWN} UNION ALL
SELECT schema_name, view_name, comment, sql FROM duckdb_views() WHERE {_OWN} AND NOT internal ORDER BY 2, 1
"""
_COLUMNS = f"""
SELECT schema_name, table_name, column_name, data_type, comment FROM duckdb_columns()
WHERE {_OWN} AND NOT internal ORDER BY column_index
"""
_KEYS = f"""
SELECT schema_name, table_name, constraint_column_names, referenced_table, referenced_column_names
FROM duckdb_constraints() WHERE {_OWN} AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
"""
_FUNCTIONS = "SELECT function_name, stability = 'VOLATILE', macro_definition FROM duckdb_functions()"


class DuckDb:
    dialect = "DuckDB"
    grammar = "duckdb"

    def __init__(self, source: Path | Mapping[str, Path], seconds: float, memory_mb: int | None) -> None:
        """`source` is a DuckDB file, or files by the name of their table."""
        self._source, self._seconds = source, seconds
        settings = _SETTINGS | ({"memory_limit": f"{memory_mb}MiB"} if memory_mb else {})
        try:
            if isinstance(source, Path):
                self._connection = duckdb.connect(source, read_only=True, config=settings | _LOCKS)
            else:
                self._connection = duckdb.connect(config=settings)
                self._add(source)
            keywords = self._all("FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
            self._keywords = {word for word, _ in keywords}
            self.tables = self._described()
        except duckdb.OutOfMemoryException:
            raise InputError("its CSV files do not fit in task.memory_mb. Save them as Parquet") from None
        except duckdb.Error as error:
            raise InputError(f"DuckDB cannot read it: {_reason(error)}") from None
        self._names = {name.rpartition(".")[2].lower() for name in self.tables}

    def spelled(self, name: str) -> str:
        is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in self._keywords
        return name if is_plain else _quoted(name)

    def run(self, query: str) -> Result:
        try:
            with self._guarded():
                reads_table = self._vetted(query)
                cursor = self._connection.execute(query)
                batches = iter(functools.partial(cursor.fetchmany, _ROWS_AT_ONCE), [])
                result = fetched((row for rows in batches for row in rows), cursor.description)
                return Result(result.rows, result.values, result.columns, reads_table)
        except (duckdb.OutOfMemoryException, MemoryError):
            raise QueryError("it needs too much memory (task.memory_mb)") from None
        except _NOT_THE_QUERYS_FAULT:
            raise
        except (duckdb.Error, OverflowError, RecursionError, ValueError) as error:
            raise QueryError(_reason(error)) from None

    def fingerprint(self) -> str:
        """Of the bytes, since DuckDB's own hashes may change with its version."""
        source, sums = self._source, []
        files = [source, Path(f"{source}.wal")] if isinstance(source, Path) else source.values()
        for file in filter(Path.exists, files):
            with file.open("rb") as stream:
                sums.append(hashlib.file_digest(stream, "sha256").hexdigest())
        return digest(list(self.tables), sums)

    def close(self) -> None:
        self._connection.close()

    def _all(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def _add(self, files: Mapping[str, Path]) -> None:
        """Parquet is read in place. CSV is read once, into memory."""
        in_place = []
        with tempfile.TemporaryDirectory() as folder:
            for name, file in files.items():
                if file.suffix.lower() == ".parquet":
                    pattern = re.sub(r"([*?[])", r"[\1]", str(file))
                    in_place += [str(file), pattern]
                    self._connection.read_parquet(pattern).create_view(name)
                else:
                    self._add_csv(name, file, Path(folder, "table.csv"))
        for key, value in {"allowed_paths": in_place, **_LOCKS}.items():
            self._all(f"SET {key} = ?", value)

    def _add_csv(self, name: str, file: Path, plain: Path) -> None:
        """DuckDB guesses only the types. Left to guess more, it reads a ragged file as one column."""
        text = decode(file.read_bytes(), str(file))[0]
        first = re.sub('"[^"]*"', "", text.lstrip().partition("\n")[0])
        delimiter = max(",;\t|", key=first.count)
        with plain.open("w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows(_rows(file, text, delimiter))
        point = "," if delimiter == ";" and re.search(r"(?m)(^|;) *-?\d+,\d+ *(;|$)", text) else "."
        form = "delim = ',', quote = '\"', escape = '\"', comment = '', header = true, skip = 0"
        read = f"read_csv(?, {form}, decimal_separator = ?, sample_size = -1)"
        self._all(f"CREATE TABLE {_quoted(name)} AS FROM {read}", str(plain), point)

    def _described(self) -> dict[str, Table]:
        def named(schema: str, table: str) -> str:
            return table if schema == "main" else f"{schema}.{table}"

        tables, primary, links = {}, set[tuple](), dict[tuple, tuple[str, str]]()
        for schema, table, comment, definition in self._all(_TABLES):
            view = parsed(definition or "", self.grammar) if isinstance(self._source, Path) else None
            query = view.expression.sql(self.grammar) if isinstance(view, exp.Create) else None
            spelled = ".".join(map(self.spelled, (schema, table)[schema == "main" :]))
            tables[named(schema, table)] = Table(spelled, [], query, comment=comment or "")
        for schema, table, own, parent, theirs in self._all(_KEYS):
            places = [(schema, table, column) for column in own]
            primary.update(() if parent else places)
            links |= {place: (named(schema, parent), to) for place, to in zip(places, theirs, strict=False)}
        for schema, table, column, kind, comment in self._all(_COLUMNS):
            place = schema, table, column
            own = Column(column, kind, place in primary, links.get(place), comment or "")
            tables[named(schema, table)].columns.append(own)
        return tables

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """By processor time, so that a busy machine does not change a verdict."""
        deadline, done, late = time.process_time() + self._seconds, threading.Event(), threading.Event()

        def watch() -> None:
            while not done.wait(_SECONDS_BETWEEN_CLOCKS):
                if time.process_time() > deadline:
                    late.set()
                    self._connection.interrupt()

        self._volatile  # noqa: B018  (listing them is not the query's time)
        self._connection.execute("BEGIN TRANSACTION READ ONLY")
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        except duckdb.Error:
            if late.is_set():
                raise TooSlowError(self._seconds) from None
            raise
        finally:
            done.set()
            watcher.join()
            self._connection.execute("ROLLBACK")

    def _vetted(self, query: str) -> bool:
        """Whether it reads a table. Raises QueryError if it might do anything but read."""
        if "\0" in query or (not query.isascii() and re.search("[\ud800-\udfff]", query)):
            raise QueryError("it holds a character that is no text")
        nodes: list[dict[str, Any]] = []
        ((text,),) = self._all("SELECT json_serialize_sql(?::VARCHAR)", query)
        tree = json.loads(text, object_hook=lambda node: nodes.append(node) or node)  # type: ignore[func-returns-value]
        if tree.get("error_type") == "parser":
            raise QueryError(tree["error_message"])
        if len(tree.get("statements", ())) != 1:
            raise QueryError(ONLY_READING)
        own = {entry["key"].lower() for node in nodes for entry in node.get("cte_map", {}).get("map", ())}
        read = set()
        for node in nodes:
            kind, called = str(node.get("type")), node.get("function_name", "").lower()
            if kind == "SHOW_REF" or (kind.endswith("_NODE") and kind not in _READING):
                raise QueryError(ONLY_READING)
            if kind == "TABLE_FUNCTION" and node["function"].get("function_name") not in _TABLE_FUNCTIONS:
                raise QueryError("it may read only the database's own tables")
            if called in self._volatile:
                raise QueryError(f"{called} is a volatile function, which may change something")
            if kind == "BASE_TABLE" and node["table_name"].lower() not in own | self._names:
                raise QueryError(f"no such table: {node['table_name']}")
            read |= {node["table_name"].lower()} if kind == "BASE_TABLE" else set()
        return bool(read & self._names)

    @functools.cached_property
    def _volatile(self) -> set[str]:
        """With the macros that call one."""
        listed = self._all(_FUNCTIONS)
        names = {name for name, is_volatile, _ in listed if is_volatile} - {"random", "error"}
        macros = {name for name, _, body in listed if names.intersection(re.findall(r"(\w+)\(", body or ""))}
        return {name.lower() for name in names | macros}


def _rows(file: Path, text: str, delimiter: str) -> Iterator[list[str]]:
    """The header first. Without Excel's `sep=` line, empty rows, or the padding of cells and rows."""
    reader = csv.reader(io.StringIO(re.sub(r"\Asep=.", "", text)), delimiter=delimiter, skipinitialspace=True)
    width = 0
    try:
        for cells in filter(any, ([cell.strip() for cell in row] for row in reader)):
            filled = max(place for place, cell in enumerate(cells, 1) if cell)
            # pandas leaves the first name out.
            if filled > (width or filled) or not (width or all(cells[1:filled])):
                raise InputError(
                    f"{file}:{reader.line_num} has a cell under no column's name. "
                    "The first line must name every column, with no title above it"
                )
            width = width or filled
            yield [*cells, *[""] * width][:width]
    except csv.Error as error:
        raise InputError(f"{file}:{reader.line_num} is not CSV: {error}") from None
    if not width:
        raise InputError(f"{file} is empty")


def _quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def _reason(error: Exception) -> str:
    return " ".join(str(error).partition("\n\n")[0].split())
