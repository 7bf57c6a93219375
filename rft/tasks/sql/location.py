"""`task.database` -> a database."""

from pathlib import Path

from rft.tasks.sql.database import Database
from rft.tasks.sql.sqlite import SqliteFile


def settled(location: str) -> str:
    """The same from any working folder."""
    return str(Path(location).expanduser().absolute())


def open_database(location: str, seconds: float, memory_mb: int | None = None) -> Database:
    """Raises InputError, with a message that finishes "task.database cannot be used: ".

    SQLite has one limit on memory for a whole process, so only a worker gives one.
    """
    return SqliteFile(settled(location), seconds, memory_mb)
