"""`task.database` -> a database."""

from pathlib import Path

from rft.tasks.sql.database import Database
from rft.tasks.sql.sqlite import SqliteFile


def open_database(location: str, seconds: float) -> Database:
    """Raises InputError, with a message that finishes "task.database cannot be used: "."""
    return SqliteFile(str(Path(location).expanduser().absolute()), seconds)
