"""The files of a memory: two LanceDB tables that change as one, and copies of the lessons' images.

LanceDB commits one table at a time. So every event takes the next sequence number, events are written
first, and the write to `lessons` commits both: an event counts only once some lesson carries a sequence
number as high. Readers skip the events that a killed writer left above that mark, and the next writer
deletes them. Readers take no lock and write nothing.
"""

import json
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import lancedb
import numpy as np
import pyarrow as pa
from filelock import FileLock

from rft.core.disk.images import keep_image, open_image
from rft.core.errors import InputError
from rft.core.types import Lesson
from rft.memory import schema
from rft.memory.records import Event, encodable
from rft.memory.schema import Header, Row

T = TypeVar("T")

_TABLES = ("events", "lessons")
_LOCK = ".lock"
# LanceDB reports a missing or unwritable file as any of these.
_STORAGE_ERRORS = (OSError, RuntimeError, ValueError)
_READ_ATTEMPTS = 5
_COMMITS_PER_COMPACTION = 32
_KEEP_OLD_VERSIONS = timedelta(minutes=1)


def find_store(path: Path) -> Path | None:
    """`path` if it is a store, its `memory/` if it is a run folder, else None."""
    for folder in (path, path / "memory"):
        if any((folder / "lessons.lance" / "_versions").glob("*.manifest")):
            return folder
    return None


def create_store(path: Path, embedder: str) -> None:
    """Make an empty store, unless another process just has. This is also the test that commits work there."""
    own = {f"{name}.lance" for name in _TABLES}
    if path.exists() and not (
        path.is_dir() and all(file.name in own or file.name.startswith(".") for file in path.iterdir())
    ):
        raise InputError(f"{path} is not a memory, and is not empty. Give a new or empty folder.")
    with _locked(path):
        if find_store(path):
            return
        if (path / "events.lance" / "data").exists():
            raise InputError(
                f"{path} is damaged: it has events but no lessons table. Restore it from a copy."
            )
        for name in own:
            shutil.rmtree(path / name, ignore_errors=True)  # what a killed creation left
        database = lancedb.connect(path.resolve())
        database.create_table("events", schema=schema.events_table([]).schema)
        database.create_table("lessons", schema=schema.lessons_table([], Header(embedder)).schema)


class Store:
    """Call the readers inside `read` or `writing`, and the writers inside `writing`."""

    header: Header

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._images = self.path / "images"
        self._tables: dict[str, Any] = {}
        self.read(lambda: None)

    def read(self, reader: Callable[[], T]) -> T:
        """Run `reader` on the latest commit; again if a writer cleans that version away under it."""
        for _ in range(_READ_ATTEMPTS):
            try:
                self._refresh()
                return reader()
            except _STORAGE_ERRORS as error:
                failure = error
                self._tables = {}
        raise InputError(f"{self.path} cannot be read ({failure}). Restore it from a copy.") from failure

    def read_through(self) -> None:
        """Raise now what reading any part would later."""
        self.read(lambda: [self._scan(name, "") for name in _TABLES])

    @property
    def version(self) -> int:
        return self._tables["lessons"].version

    def head(self) -> int:
        """The sequence number of the last commit."""
        sequences = self._scan("lessons", "", ["sequence"])["sequence"].to_numpy()
        return int(sequences.max(initial=self.header.rewritten))

    def count(self, **among: Sequence[str | int]) -> int:
        return self._tables["lessons"].count_rows(_filter(among) or None)

    def lessons(self, limit: int | None = None, **among: Sequence[str | int]) -> list[Lesson]:
        """The lessons whose named columns hold one of the given values, oldest first."""
        where = _filter(among)
        if limit is not None:
            # Reading one column to find the oldest spares reading every lesson's text.
            oldest = np.sort(self._scan("lessons", where, ["created"])["created"].to_numpy())[:limit]
            where = _filter(among, f"created <= {oldest.max(initial=0)}")
        columns = [name for name in self._tables["lessons"].schema.names if name != "vector"]
        table = self._scan("lessons", where, columns)
        lessons = schema.to_lessons(table, self._images)
        return [lessons[place] for place in table["created"].to_numpy().argsort().tolist()]

    def ids(self) -> list[str]:
        return self._scan("lessons", "", ["id"])["id"].to_pylist()

    def rows(self, after: int = 0) -> list[Row]:
        """The lessons that changed after a sequence number, with their vectors, oldest first."""
        rows = schema.to_rows(self._scan("lessons", f"sequence > {after}"), self._images)
        return sorted(rows, key=lambda row: row.created)

    def events(self, after: int = 0, **among: Sequence[str | int]) -> list[tuple[int, Event]]:
        """The committed events after a sequence number, in order, each with its own."""
        self._tables["events"].checkout_latest()
        where = _filter(among, f"sequence > {after}", f"sequence <= {self.head()}")
        return schema.to_events(self._scan("events", where).sort_by("sequence"))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. A handle that is stale writes duplicates even under the lock, so refresh."""
        with _locked(self.path):
            self.read(lambda: self._tables["events"].checkout_latest())
            uncommitted = f"sequence > {self.head()}"
            if self._tables["events"].count_rows(uncommitted):
                self._tables["events"].delete(uncommitted)
            yield

    def keep_images(self, lesson: Lesson) -> Lesson:
        """`lesson` with the store's own copies of its images."""
        if not lesson.images:
            return lesson
        for path in lesson.images:
            if not Path(path).is_file():
                open_image(path)  # names the missing file, where copying it would blame the store
        return replace(lesson, images=tuple(str(keep_image(path, self._images)) for path in lesson.images))

    def erase_images(self, but: Iterable[str]) -> None:
        """Under the lock, a copy that no lesson names is a purged lesson's or a killed writer's."""
        for path in {*self._images.glob("rft-*"), *self._images.glob(".*.draft")} - set(map(Path, but)):
            path.unlink()

    def commit(self, rows: Sequence[Row], events: Sequence[tuple[int, Event]], image_embedder: str) -> None:
        """Add or replace `rows`, and append `events`."""
        self._tables["events"].add(schema.events_table(events))
        lessons, header = self._tables["lessons"], replace(self.header, dimension=len(rows[0].vector))
        if not header.image_embedder and any(row.lesson.images for row in rows):
            header = replace(header, image_embedder=image_embedder)
        # The first lesson, the first image, or a table from before there were images.
        if header != self.header or "images" not in lessons.schema.names:
            self.replace_lessons(list({row.lesson.id: row for row in [*self.rows(), *rows]}.values()), header)
            return
        table = schema.lessons_table(rows, header)
        if all(row.created >= events[0][0] for row in rows):
            lessons.add(table)
        else:
            lessons.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(table)
        if lessons.version % _COMMITS_PER_COMPACTION == 0:
            for name in _TABLES:
                self._tables[name].optimize(cleanup_older_than=_KEEP_OLD_VERSIONS)

    def replace_lessons(self, rows: Sequence[Row], header: Header) -> None:
        self._overwrite("lessons", schema.lessons_table(rows, header))
        self.header = header

    def replace_events(self, events: Sequence[tuple[int, Event]]) -> None:
        self._overwrite("events", schema.events_table(events))

    def erase_old_versions(self) -> None:
        """Leave only the current version on disk. Under the lock, unverified files are a killed writer's."""
        for name in _TABLES:
            with warnings.catch_warnings():
                # LanceDB warns that readers of an old version will fail. Ours start again.
                warnings.filterwarnings("ignore", message=r"optimize\(cleanup_older_than=0")
                self._tables[name].optimize(cleanup_older_than=timedelta(0), delete_unverified=True)
            for partial in (self.path / f"{name}.lance" / "data").glob("*"):
                if partial.suffix != ".lance":
                    partial.unlink()

    def _overwrite(self, name: str, table: pa.Table) -> None:
        database = lancedb.connect(self.path)
        self._tables[name] = database.create_table(name, table, schema=table.schema, mode="overwrite")

    def _refresh(self) -> None:
        if self._tables:
            self._tables["lessons"].checkout_latest()
            self.header = schema.read_header(self._tables["lessons"].schema, self.path)
        else:
            database, hinted = lancedb.connect(self.path), {name: self._hinted(name) for name in _TABLES}
            lessons = database.open_table("lessons")
            # The header first: another format may have other tables.
            self.header = schema.read_header(lessons.schema, self.path)
            self._tables = {"lessons": lessons, "events": database.open_table("events")}
            # LanceDB would go back to the version before, in silence.
            if lost := [name for name, table in self._tables.items() if table.version < hinted[name]]:
                raise FileNotFoundError(f"the newest manifest in {lost[0]}.lance/_versions is missing")

    def _hinted(self, name: str) -> int:
        """The version that LanceDB noted after its last commit, if it did."""
        hint = self.path / f"{name}.lance" / "_versions" / "latest_version_hint.json"
        try:
            return int(json.loads(hint.read_bytes())["version"])
        except (OSError, ValueError, LookupError, TypeError):
            return 0

    def _scan(self, name: str, where: str, columns: list[str] | None = None) -> pa.Table:
        query = self._tables[name].search().limit(None)
        if where:
            query = query.where(where)
        return (query.select(columns) if columns else query).to_arrow()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / _LOCK):
            yield
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"The memory at {path} cannot be written ({error}). It needs a writable folder with free space, "
            "on a file system with locks and atomic renames, which some bucket mounts lack."
        ) from error


def _filter(among: dict[str, Sequence[str | int]], *conditions: str) -> str:
    tests = [f"`{column}` IN ({', '.join(map(_literal, values))})" for column, values in among.items()]
    return " AND ".join([*conditions, *tests])


def _literal(value: str | int) -> str:
    return "'" + encodable(value).replace("'", "''") + "'" if isinstance(value, str) else str(int(value))
