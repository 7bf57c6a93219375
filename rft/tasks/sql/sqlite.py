"""An SQLite file, opened so that a query can change nothing and reach no other file."""

import functools
import hashlib
import re
import sqlite3
import time
from dataclasses import replace
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.tokens import TokenType

from rft.core.errors import InputError
from rft.tasks.sql.database import (
    MOST_CHARACTERS,
    ONLY_READING,
    Column,
    QueryError,
    Result,
    Table,
    TooSlowError,
    fetched,
)
from rft.tasks.sql.syntax import parsed

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_LOADING_CODE = ("load_extension", "fts3_tokenizer")
_FAULTS_OF_QUERY = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_TOOBIG,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_RANGE,
    sqlite3.SQLITE_READONLY,
)
# Full-text tables ask for these on the query's behalf.
_READING_PRAGMAS = ("data_version", "page_size")
# The tables in which a virtual table keeps its contents.
_SHADOWS = (
    "config",
    "content",
    "data",
    "docsize",
    "idx",
    "node",
    "parent",
    "rowid",
    "segdir",
    "segments",
    "stat",
)
_STEPS_BETWEEN_CLOCKS = 10_000


class GuardedConnection:
    """Runs queries that only read, within a limit of time."""

    def __init__(self, connection: sqlite3.Connection, seconds: float) -> None:
        """The authorizer is asked only when a statement is compiled, so `connection` may cache none."""
        self._connection, self._seconds = connection, seconds
        self._refused = False
        self._read: set[str] = set()
        # Unlike a replacement character, an escape keeps two such texts apart.
        connection.text_factory = lambda raw: raw.decode(errors="backslashreplace")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_CHARACTERS)

    def run(self, query: str) -> tuple[Result, set[str]]:
        """The rows, and the tables that were read."""
        self._refused, self._read = False, set()
        # Processor time, so that a busy machine does not change a verdict.
        deadline = time.process_time() + self._seconds
        self._connection.set_progress_handler(lambda: time.process_time() > deadline, _STEPS_BETWEEN_CLOCKS)
        self._connection.set_authorizer(self._authorize)
        cursor = self._connection.cursor()
        try:
            return fetched(cursor.execute(query), cursor.description), self._read
        except MemoryError:
            raise QueryError("it needs too much memory (task.memory_mb)") from None
        except (sqlite3.ProgrammingError, ValueError) as error:
            raise QueryError(ONLY_READING if "one statement" in str(error) else str(error)) from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise TooSlowError(self._seconds) from None
            if self._refused or code in _FAULTS_OF_QUERY:
                raise QueryError(ONLY_READING if self._refused else str(error)) from None
            raise
        finally:
            cursor.close()
            self._connection.set_authorizer(None)
            self._connection.set_progress_handler(None, 0)

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ and second != "ROWID":
            self._read.add(str(first).lower())
        # SQLite asks this of itself when it first meets a function such as json_each.
        if action == sqlite3.SQLITE_UPDATE and first == "sqlite_master":
            return sqlite3.SQLITE_IGNORE
        if action == sqlite3.SQLITE_PRAGMA and first in _READING_PRAGMAS and second is None:
            return sqlite3.SQLITE_OK
        if action in _READING and not (action == sqlite3.SQLITE_FUNCTION and second in _LOADING_CODE):
            return sqlite3.SQLITE_OK
        self._refused = True
        return sqlite3.SQLITE_DENY


class SqliteFile:
    dialect = "SQLite"
    grammar = "sqlite"

    def __init__(self, path: str, seconds: float, memory_mb: int | None) -> None:
        try:
            self._connection = sqlite3.connect(
                f"{Path(path).as_uri()}?mode=ro", uri=True, isolation_level=None, cached_statements=0
            )
            self._guarded = GuardedConnection(self._connection, seconds)
            self._listed = self._connection.execute(
                "SELECT name, type, rootpage, sql FROM sqlite_master "
                "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
            ).fetchall()
            self.tables = self._described()
        except sqlite3.Error as error:
            raise InputError(f"SQLite cannot read it: {error}") from None
        self._connection.execute("PRAGMA query_only = ON")
        if memory_mb:
            self._connection.execute(f"PRAGMA hard_heap_limit = {memory_mb * 2**20}")

    def spelled(self, name: str) -> str:
        return quoted(name)

    def run(self, query: str) -> Result:
        result, read = self._guarded.run(query)
        tables = {"sqlite_master", *(name.lower() for name, *_ in self._listed)}
        return replace(result, reads_table=bool(read & tables))

    def fingerprint(self) -> str:
        """Of the rows and not of the file, which lacks what is still in the write-ahead log."""
        digest = hashlib.sha256()
        for name, _, page, definition in self._listed:
            digest.update(definition.encode())
            cursor = self._connection.execute(f"SELECT * FROM {quoted(name)}") if page else ()
            for row in cursor:
                digest.update(repr(row).encode())
        return digest.hexdigest()

    def close(self) -> None:
        self._connection.close()

    def _described(self) -> dict[str, Table]:
        virtual = [name for name, kind, page, _ in self._listed if kind == "table" and not page]
        shadows = {f"{name}_{ending}" for name in virtual for ending in _SHADOWS}
        tables = {}
        for name, kind, _, definition in self._listed:
            comments = _comments(definition)
            if name not in shadows and (columns := self._columns_of(name, comments)):
                view = parsed(definition, self.grammar) if kind == "view" else None
                query = view.expression.sql(self.grammar) if isinstance(view, exp.Create) else None
                is_full_text = name in virtual and "fts" in definition.lower()
                tables[name] = Table(quoted(name), columns, query, is_full_text, comments.get("", ""))
        return tables

    def _columns_of(self, table: str, comments: dict[str, str]) -> list[Column]:
        ask = self._connection.execute
        try:
            columns = ask(
                "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", [table]
            ).fetchall()
        except sqlite3.OperationalError:  # a broken view, or a table of an extension
            return []
        keys = ask('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
        links = {own: (other, to or "") for own, other, to in keys}
        return [
            Column(name, kind.upper(), bool(place), links.get(name), comments.get(name, ""))
            for name, kind, place in columns
        ]


def _comments(definition: str) -> dict[str, str]:
    """SQLite keeps those within a CREATE statement. By column; the table's own is under ""."""
    try:
        has_any = "--" in definition or "/*" in definition
        tokens = sqlglot.tokenize(definition, read="sqlite") if has_any else []
    except sqlglot.errors.TokenError:
        return {}
    comments: dict[str, str] = {}
    depth, owner, begins = 0, "", False
    for token in tokens:
        if token.token_type == TokenType.ALIAS and not depth:  # a view's query
            break
        owner = token.text if begins else owner
        comments[owner] = " ".join([comments.get(owner, ""), *token.comments]).strip()
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        begins = depth == 1 and token.token_type in (TokenType.L_PAREN, TokenType.COMMA)
    return comments


@functools.cache
def quoted(name: str) -> str:
    """In quotes only where SQLite would not read it without."""
    if re.fullmatch(r"[^\W\d]\w*", name):
        probe = sqlite3.connect(":memory:")
        try:
            probe.execute(f"SELECT {name} FROM (SELECT 1 AS {name})")
            return name
        except sqlite3.OperationalError:
            pass
        finally:
            probe.close()
    return '"' + name.replace('"', '""') + '"'
