"""`task.database` -> a database."""

import importlib.util
from contextlib import closing
from pathlib import Path

from rft.core.config.task import is_server
from rft.core.errors import InputError
from rft.tasks.sql.database import Database
from rft.tasks.sql.sqlite import SqliteFile

SECONDS_TO_DESCRIBE = 60


def settled(location: str) -> str:
    """The same from any working folder."""
    return location if is_server(location) else str(Path(location).expanduser().absolute())


def fingerprint(location: str) -> str:
    """A digest of the database's contents. Raises InputError as `open_database` does."""
    with closing(open_database(location, SECONDS_TO_DESCRIBE)) as database:
        return database.fingerprint()


def open_database(location: str, seconds: float, memory_mb: int | None = None) -> Database:
    """Raises InputError, with a message that finishes "task.database cannot be used: ".

    SQLite has one limit on memory for a whole process, so only a worker gives one.
    """
    if not is_server(location):
        return SqliteFile(settled(location), seconds, memory_mb)
    if not importlib.util.find_spec("psycopg"):
        raise InputError('PostgreSQL needs pip install ".[postgres]"')
    from rft.tasks.sql.postgres import PostgresServer

    return PostgresServer(location, seconds)
