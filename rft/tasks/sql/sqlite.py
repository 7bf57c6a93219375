"""An SQLite file, opened so that a query can change nothing and reach no other file."""

import functools
import re
import sqlite3
import time
from pathlib import Path

from rft.core.errors import InputError
from rft.tasks.sql.database import MOST_CHARACTERS, ONLY_READING, QueryError, Result, fetched, too_slow

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_LOADING_CODE = ("load_extension", "fts3_tokenizer")
_FAULTS_OF_QUERY = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_TOOBIG,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_RANGE,
    sqlite3.SQLITE_READONLY,
)
_STEPS_BETWEEN_CLOCKS = 10_000


class SqliteFile:
    dialect = "SQLite"
    grammar = "sqlite"

    def __init__(self, path: str, seconds: float, memory_mb: int | None) -> None:
        self._seconds, self._deadline, self._refused = seconds, 0.0, False
        self._read: set[str] = set()
        if not Path(path).is_file():
            raise InputError(f"there is no file {path}")
        try:
            # The authorizer is asked only when a statement is compiled, so none may be cached.
            self._connection = sqlite3.connect(
                f"{Path(path).as_uri()}?mode=ro", uri=True, isolation_level=None, cached_statements=0
            )
            self._connection.text_factory = lambda raw: raw.decode(errors="replace")
            listed = self._connection.execute(
                "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
            )
            self._columns = {name: self._columns_of(name) for (name,) in listed.fetchall()}
            self.columns = {table: list(own) for table, own in self._columns.items()}
        except sqlite3.Error as error:
            raise InputError(f"SQLite cannot read it: {error}") from None
        self._connection.executescript("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY")
        if memory_mb:
            self._connection.execute(f"PRAGMA hard_heap_limit = {memory_mb * 2**20}")
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_CHARACTERS)
        self._connection.set_authorizer(self._authorize)
        # Processor time, so that a busy machine does not change a verdict.
        self._connection.set_progress_handler(
            lambda: time.process_time() > self._deadline, _STEPS_BETWEEN_CLOCKS
        )

    def tables(self) -> dict[str, list[str]]:
        return {_quoted(name): list(own.values()) for name, own in self._columns.items() if own}

    def spelled(self, name: str) -> str:
        return _quoted(name)

    def run(self, query: str) -> Result:
        self._deadline, self._refused, self._read = time.process_time() + self._seconds, False, set()
        cursor = self._connection.cursor()
        try:
            rows = fetched(cursor.execute(query))
        except MemoryError:
            raise QueryError("it needs too much memory (task.memory_mb)") from None
        except (sqlite3.ProgrammingError, ValueError) as error:
            raise QueryError(ONLY_READING if "one statement" in str(error) else str(error)) from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise too_slow(self._seconds) from None
            if self._refused or code in _FAULTS_OF_QUERY:
                raise QueryError(ONLY_READING if self._refused else str(error)) from None
            raise
        finally:
            cursor.close()
        return Result(rows, bool(self._read & {"sqlite_master", *map(str.lower, self._columns)}))

    def close(self) -> None:
        self._connection.close()

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ and second != "ROWID":
            self._read.add(str(first).lower())
        # SQLite asks this of itself when it first meets a function such as json_each.
        if action == sqlite3.SQLITE_UPDATE and first == "sqlite_master":
            return sqlite3.SQLITE_IGNORE
        if action in _READING and not (action == sqlite3.SQLITE_FUNCTION and second in _LOADING_CODE):
            return sqlite3.SQLITE_OK
        self._refused = True
        return sqlite3.SQLITE_DENY

    def _columns_of(self, table: str) -> dict[str, str]:
        """Each one's definition, by its name."""
        ask = self._connection.execute
        try:
            columns = ask(
                "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1", [table]
            ).fetchall()
        except sqlite3.OperationalError:  # a broken view, or a table of an extension
            return {}
        keys = ask('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
        links = {
            own: f" REFERENCES {_quoted(other)}" + (f"({_quoted(to)})" if to else "")
            for own, other, to in keys
        }
        return {
            name: f"{_quoted(name)} {kind.upper()}".strip() + links.get(name, "") for name, kind in columns
        }


@functools.cache
def _quoted(name: str) -> str:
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
