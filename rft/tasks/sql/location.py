"""`task.database` -> a database, or several by name."""

import importlib.util
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from rft.core.config.task import is_server
from rft.core.errors import InputError, explained
from rft.core.identity import digest
from rft.tasks.sql.database import Database
from rft.tasks.sql.sqlite import SqliteFile

SECONDS_TO_DESCRIBE = 60

_DATABASES, _TABLES = (".sqlite", ".sqlite3", ".db", ".duckdb", ".ddb"), (".csv", ".tsv", ".parquet")
_HEADER = 2**14


def settled(location: str) -> str:
    """The same from any working folder. A folder with one database stands for that."""
    if is_server(location):
        return location
    path = Path(location).expanduser().absolute()
    found = list(_databases_in(path).values())
    return found[0] if len(found) == 1 else str(path)


def databases_in(location: str | None) -> dict[str, str]:
    """By name, if it is a folder of several: `NAME.sqlite`, or `NAME/NAME.sqlite` as in Spider and BIRD."""
    return _databases_in(Path(settled(location))) if location and not is_server(location) else {}


def fingerprint(location: str) -> str:
    """A digest of the database's contents. Raises InputError as `open_database` does."""
    # A folder may hold tens of gigabytes. A file's header counts the changes to it.
    if several := databases_in(location):
        return digest({name: (Path(one).stat().st_size, _header(one).hex()) for name, one in several.items()})
    with closing(open_database(location, SECONDS_TO_DESCRIBE)) as database:
        return database.fingerprint()


def open_database(location: str, seconds: float, memory_mb: int | None = None) -> Database:
    """Raises InputError, with a message that finishes "task.database cannot be used: ".

    SQLite has one limit on memory for a whole process, so only a worker gives one.
    """
    if is_server(location):
        if not importlib.util.find_spec("psycopg"):
            raise InputError('PostgreSQL needs pip install ".[postgres]"')
        from rft.tasks.sql.postgres import PostgresServer

        return PostgresServer(location, seconds)
    path = Path(settled(location))
    if not path.exists():
        raise InputError(f"there is no file {path}")
    if databases_in(location):
        raise InputError("it holds several databases, and the question names none")
    is_tables = path.is_dir() or path.suffix.lower() in _TABLES
    if not is_tables and _header(path)[8:12] != b"DUCK":
        return SqliteFile(str(path), seconds, memory_mb)
    from rft.tasks.sql.duckdb import DuckDb

    return DuckDb(_tables_in(path) if is_tables else path, seconds, memory_mb)


def _databases_in(folder: Path) -> dict[str, str]:
    nested = (file for file in folder.glob("*/*") if file.stem == file.parent.name)
    files = _of_kind([*folder.glob("*"), *nested], _DATABASES)
    return {file.stem: str(file) for file in files}


def _tables_in(path: Path) -> dict[str, Path]:
    """`Sales 2024.csv` is the table `Sales_2024`."""
    tables: dict[str, Path] = {}
    for file in _of_kind(path.glob("*") if path.is_dir() else [path], _TABLES):
        name = re.sub(r"\W+", "_", file.stem).strip("_") or "data"
        if twin := next((tables[one] for one in tables if one.lower() == name.lower()), None):
            raise InputError(f"{twin.name} and {file.name} would both be the table {name}")
        tables[name] = file
    return tables


def _of_kind(files: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """But those that an editor or macOS leaves behind."""
    visible = (file for file in files if not file.name.startswith((".", "~$")))
    return sorted(file for file in visible if file.suffix.lower() in suffixes and file.is_file())


def _header(path: str | Path) -> bytes:
    with explained(f"{path} cannot be read", "Check its permissions"), Path(path).open("rb") as file:
        return file.read(_HEADER)
