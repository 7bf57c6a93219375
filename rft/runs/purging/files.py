"""Taking a lesson's traces out of files. A file is known by its content, and not by its name."""

import itertools
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from rft.core.disk.files import drafted
from rft.core.errors import InputError
from rft.memory.store import find_store
from rft.runs.purging.traces import Traces

_SQLITE = b"SQLite format 3\0"


def files_of(folder: Path) -> Iterator[Path]:
    """All but links, memories, and a model's own files."""
    has_weights = any(folder.glob("*.safetensors"))
    for path in sorted(path for path in folder.iterdir() if not path.is_symlink()):
        if path.is_dir() and find_store(path) != path:
            yield from files_of(path)
        elif path.is_file() and not has_weights:
            yield path


def has_traces(path: Path, traces: Traces) -> bool:
    """It shows `traces` every record."""
    if _head(path).startswith(_SQLITE):
        return _clean_database(path, traces, commits=False)
    return sum(old != new for old, new in _pieces(path, traces)) > 0


def erase_traces(path: Path, traces: Traces) -> None:
    if _head(path).startswith(_SQLITE):
        _clean_database(path, traces, commits=True)
        return
    with drafted(path) as draft, draft.open("wb") as file:
        draft.chmod(path.stat().st_mode)
        file.writelines(new for _, new in _pieces(path, traces))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _pieces(path: Path, traces: Traces) -> Iterator[tuple[bytes, bytes]]:
    """Each line of JSON Lines, or the whole of any other text, as it is and as it should be."""
    if b"\0" in _head(path):
        return
    with path.open("rb") as file:
        in_lines = any(map(_records, itertools.islice(file, 3)))
        file.seek(0)
        for piece in file if in_lines else [file.read()]:
            if (record := _records(piece)) is None:
                text = traces.within(piece.decode(errors="surrogateescape"))
                yield piece, text.encode(errors="surrogateescape")
            elif (cleaned := traces.row(record) if in_lines else traces.within(record)) == record:
                yield piece, piece
            else:
                text = json.dumps(cleaned, ensure_ascii=False, indent=None if in_lines else 2)
                yield piece, b"" if cleaned is None else f"{text}\n".encode(errors="backslashreplace")


def _clean_database(path: Path, traces: Traces, commits: bool) -> bool:
    """A row with any trace goes. Returns whether there was one."""

    def is_clean(row: dict[str, Any]) -> bool:
        records = [row, *filter(None, map(_records, row.values()))]
        return all(traces.row(record) == record for record in records)

    try:
        with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as database:
            database.row_factory = sqlite3.Row
            names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            found = [
                (table, row[0])
                for table in ('"' + name.replace('"', '""') + '"' for (name,) in names)
                for row in database.execute(f"SELECT rowid, * FROM {table}")
                if not is_clean(dict(row))
            ]
            if commits:
                for table, number in found:
                    database.execute(f"DELETE FROM {table} WHERE rowid = ?", [number])
                # Until then, the rows' bytes are in free pages and in the write-ahead log.
                database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
            return bool(found)
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be purged ({error}). Move it away, and purge again.") from None


def _records(text: object) -> dict | list | None:
    """None unless it is a JSON object or array."""
    try:
        value = (
            json.loads(text) if isinstance(text, str | bytes) and text[:1] in ("{", b"{", "[", b"[") else None
        )
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None
