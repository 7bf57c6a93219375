"""The memory of lessons, as the loop, the command line and users' own programs see it."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

import numpy as np

from rft.core.errors import InputError
from rft.core.types import Credit, Lesson, LessonStatus
from rft.memory.copying import adopt_entries, read_entries
from rft.memory.correcting import supersede
from rft.memory.crediting import apply_credits, deserves_retirement
from rft.memory.embedders.images import DEFAULT_IMAGE_EMBEDDER
from rft.memory.embedders.text import DEFAULT_EMBEDDER, Embedder, SentenceEmbedder, image_embedder_of
from rft.memory.embedders.vectors import embed_queries
from rft.memory.index import Index
from rft.memory.ledger import Ledger
from rft.memory.merging import add_lessons, stamped
from rft.memory.purging import purge_lessons, with_practice
from rft.memory.records import Entry, Hit, Query, image_paths, storable
from rft.memory.schema import Header
from rft.memory.store import Store, create_store, find_store

_VISIBLE = ("active", "retired")


class Memory:
    """Lessons on disk, shared safely by threads and processes. Do not fork a process that has opened one.

    Each call sees all earlier commits, and each change is one commit. A method that takes a lesson's id
    also takes any beginning of it that is unique.

    The constructor, `retrieve`, `credit`, `correct`, `indexed`, `purged`, `entries` and `adopt`
    are rft's own, and may change.
    """

    def __init__(self, store: Store, embedder: Embedder) -> None:
        self.path = store.path
        self.embedder = embedder
        self._ledger = Ledger(store, embedder)

    @classmethod
    def open(cls, path: str | Path, *, create: bool = False, embedder: Embedder | None = None) -> Self:
        """Open a store, or a run folder's. The embedder defaults to the store's own; another is refused."""
        path = Path(path).expanduser()
        folder = find_store(path)
        if folder is None:
            if not create:
                if (path / "manifest.json").exists():
                    raise InputError(f"{path / 'memory'} is missing or damaged. Restore it from a copy.")
                problem = "is not a memory" if path.exists() else "does not exist"
                raise InputError(f"{path} {problem}. Give a run folder or a bank.")
            create_store(path, embedder.name if embedder else DEFAULT_EMBEDDER)
        store = Store(folder or path)
        images = store.header.image_embedder or DEFAULT_IMAGE_EMBEDDER
        return cls(store, embedder or SentenceEmbedder(store.header.embedder, image_embedder=images))

    def add(self, lessons: Iterable[Lesson]) -> list[Lesson]:
        """Store lessons, merging repeats, and return the stored lesson for each. A replay changes nothing.

        One that is pinned or brings its own id gets an entry of its own. One that was purged stays out, and
        is returned without text, as deleted.
        """
        batch = [stamped(lesson) for lesson in lessons]
        if not batch:
            return []
        vectors = _embed(self.embedder, batch)
        with self._ledger.transaction():
            return add_lessons(self._ledger, batch, vectors)

    def correct(self, lessons: Sequence[Lesson]) -> None:
        """Put users' corrections in force as they are given, whatever became of a lesson with the same id."""
        if not lessons:
            return
        with self._ledger.transaction():
            for new, vector in zip(lessons, _embed(self.embedder, lessons), strict=True):
                if old := self._ledger.index.get(new.id):
                    texts = {
                        name: getattr(new, name) for name in ("lesson", "question", "answer", "response")
                    }
                    self._change(replace(old, sources=(*old.sources, *new.sources)), texts, vector)
                    self._give_status(self._find(old.id), "active")
                else:
                    add_lessons(self._ledger, [new], vector[None])
                supersede(self._ledger, new.id)

    def indexed(self) -> AbstractContextManager[Index]:
        """Every lesson in RAM, as of the latest commit. Other threads wait, and searches stay at it."""
        return self._ledger.current()

    def purged(self) -> set[str]:
        return {
            event.lesson_id for _, event in self._ledger.read(lambda store: store.events(kind=["purged"]))
        }

    def retrieve(self, queries: Sequence[Query], *, k: int, min_similarity: float = 0.0) -> list[list[Hit]]:
        """Up to `k` active lessons per query, best first. Pinned ones lead, however dissimilar."""
        with self._ledger.current() as index:
            if k <= 0 or not queries or not index.lessons:
                return [[] for _ in queries]
            vectors = embed_queries(self.embedder, queries)
            self._ledger.check_dimension(vectors.shape[1])
            return index.search(queries, vectors, k, min_similarity)

    def search(self, text: str, k: int = 5, *, images: Sequence[str | Path] = ()) -> list[Hit]:
        """The best lessons for one question, with nothing withheld."""
        return self.retrieve([Query(text, images=image_paths(images))], k=k, min_similarity=-np.inf)[0]

    def credit(self, credits: Iterable[Credit]) -> None:
        """Count each use once per run, round, problem and lesson, and retire lessons that clearly harm."""
        if batch := [storable(credit) for credit in credits]:
            with self._ledger.transaction():
                apply_credits(self._ledger, batch)

    def lessons(
        self,
        *,
        round: int | None = None,
        error_type: str | None = None,
        status: LessonStatus | None = None,
        limit: int | None = None,
    ) -> list[Lesson]:
        """Lessons, oldest first. Deleted ones appear only when asked for."""
        if status not in (None, *get_args(LessonStatus)):
            raise InputError(f"There is no status {status!r}. Choose active, retired or deleted.")
        among: dict[str, Sequence[str | int]] = {"status": [status] if status else _VISIBLE}
        if round is not None:
            among["round"] = [round]
        if error_type is not None:
            among["error_type"] = [error_type]
        return self._ledger.read(lambda store: store.lessons(limit, **among))

    def __len__(self) -> int:
        """How many lessons are not deleted."""
        return self._ledger.read(lambda store: store.count(status=_VISIBLE))

    def get(self, lesson_id: str) -> Entry:
        """A lesson of any status, with its history."""

        def read(store: Store) -> Entry:
            full_id = self._complete(lesson_id, store.ids())
            history = [event for _, event in store.events(lesson_id=[full_id])]
            return Entry(store.lessons(id=[full_id])[0], tuple(history))

        return self._ledger.read(read)

    def edit(
        self,
        lesson_id: str,
        *,
        lesson: str | None = None,
        question: str | None = None,
        answer: str | None = None,
        response: str | None = None,
        error_type: str | None = None,
        pinned: bool | None = None,
    ) -> Lesson:
        """Change the given fields. A new answer drops the old response, and pinning ends a retirement."""
        vector = None
        if question is not None:
            (vector,) = _embed(self.embedder, [replace(self.get(lesson_id).lesson, question=question)])
        with self._ledger.transaction():
            old = self._find(lesson_id)
            if response is None and answer not in (None, old.answer):
                response = ""
            given = {"lesson": lesson, "question": question, "answer": answer, "response": response}
            fields: dict = given | {"error_type": error_type, "pinned": pinned}
            if pinned and old.status == "retired":
                fields["status"] = "active"
            self._change(old, fields, vector)
            supersede(self._ledger, old.id)
            return self._find(old.id)

    def delete(self, *lesson_ids: str) -> list[Lesson]:
        """Hide lessons until they are restored."""
        return self._set_status(lesson_ids, "deleted")

    def restore(self, *lesson_ids: str) -> list[Lesson]:
        """Make deleted or retired lessons active. They keep their record, but only new harm retires them."""
        return self._set_status(lesson_ids, "active")

    def purge(self, *lesson_ids: str) -> list[str]:
        """Erase lessons for good, with their old versions, images and practice. Returns their whole ids."""
        with self._ledger.transaction():
            # Purged ids count too, so that a purge that was interrupted can be run again.
            known = [*self._ledger.index.positions, *self._ledger.purged]
            ids = [self._complete(lesson_id, known) for lesson_id in lesson_ids]
            if ids:
                purge_lessons(self._ledger.store, with_practice(ids, self._ledger.index.lessons))
            return ids

    def reembed(self, embedder: Embedder) -> None:
        """Switch the store to another embedder. Other open handles on it are refused from then on."""
        store, probe = self._ledger.store, embed_queries(embedder, [Query("a question")])
        with self._ledger.transaction():
            rows = store.rows()
            vectors = _embed(embedder, [row.lesson for row in rows]) if rows else probe[:0]
            rows = [replace(row, vector=vector) for row, vector in zip(rows, vectors, strict=True)]
            images = image_embedder_of(embedder) if any(row.lesson.images for row in rows) else ""
            store.replace_lessons(rows, Header(embedder.name, probe.shape[1], store.head() + 1, images))
            self.embedder = self._ledger.embedder = embedder

    def entries(self) -> list[Entry]:
        """Every lesson, deleted ones too, with its history and vector."""
        return self._ledger.read(read_entries)

    def adopt(self, entries: Iterable[Entry]) -> int:
        """Store entries as they are, and say how many were new. Any vectors must be this embedder's."""
        batch = list(entries)
        lacking = [storable(entry.lesson) for entry in batch if entry.vector is None]
        vectors = iter(_embed(self.embedder, lacking) if lacking else ())
        batch = [replace(entry, vector=next(vectors)) if entry.vector is None else entry for entry in batch]
        with self._ledger.transaction():
            return adopt_entries(self._ledger, batch)

    def _set_status(self, lesson_ids: Sequence[str], status: LessonStatus) -> list[Lesson]:
        with self._ledger.transaction():
            for lesson in map(self._find, lesson_ids):
                self._give_status(lesson, status)
                supersede(self._ledger, lesson.id)
            return list(map(self._find, lesson_ids))

    def _give_status(self, lesson: Lesson, status: LessonStatus) -> None:
        ledger, back = self._ledger, status == "active"
        if lesson.status != status:
            record = {"helpful": lesson.helpful, "harmful": lesson.harmful}
            pardon = record if back and deserves_retirement(ledger, lesson) else {}
            event = ledger.event("restored" if back else "deleted", lesson, details=pardon)
            ledger.record(event, replace(lesson, status=status))

    def _change(self, old: Lesson, fields: dict, vector: np.ndarray | None) -> None:
        """A field that is None stays as it is."""
        if changes := {name: new for name, new in fields.items() if new not in (None, getattr(old, name))}:
            event = self._ledger.event("edited", old, details={name: getattr(old, name) for name in changes})
            self._ledger.record(event, stamped(replace(old, **changes)), vector)

    def _find(self, lesson_id: str) -> Lesson:
        index = self._ledger.index
        whole_id = lesson_id if lesson_id in index.positions else self._complete(lesson_id, index.positions)
        return index.lessons[index.positions[whole_id]]

    def _complete(self, prefix: str, ids: Iterable[str]) -> str:
        matches = sorted({id for id in ids if prefix and id.startswith(prefix)})
        if not matches:
            raise InputError(f"{self.path} has no lesson {prefix!r}. `rft memory list` shows the ids.")
        if len(matches) > 1 and matches[0] != prefix:
            raise InputError(f"{len(matches)} lessons' ids begin with {prefix!r}. Give more of the id.")
        return matches[0]


def _embed(embedder: Embedder, lessons: Sequence[Lesson]) -> np.ndarray:
    return embed_queries(embedder, [Query(lesson.question, images=lesson.images) for lesson in lessons])
