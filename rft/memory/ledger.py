"""One process's view of a store: it catches up by reading only what changed, and writes in transactions."""

import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from rft.core.errors import InputError
from rft.core.identity import digest
from rft.core.types import Lesson
from rft.memory.embedders.text import Embedder, image_embedder_of
from rft.memory.index import Index
from rft.memory.records import Event, EventKind
from rft.memory.schema import Header, Row
from rft.memory.store import Store

T = TypeVar("T")


class Ledger:
    """The index, and what writers must know of past events. Neither is loaded until it is needed."""

    def __init__(self, store: Store, embedder: Embedder) -> None:
        self.store = store
        self.embedder = embedder
        self._threads = threading.RLock()
        self._is_held = False
        self._staged: list[tuple[int, Event]] = []
        self._forget()
        self._check_embedder()

    def _forget(self) -> None:
        self.index = Index()
        self.applied: dict[str, str] = {}
        """The lesson of each event, by the event's id."""
        self.edited: set[str] = set()
        self.purged: set[str] = set()
        self.pardons: dict[str, tuple[int, int]] = {}
        """A lesson's helpful and harmful counts when a user last brought it back from retirement."""
        self._header: Header | None = None
        self._version = self._lessons_seen = self._events_seen = 0

    def read(self, reader: Callable[[Store], T]) -> T:
        """Read the latest commit from disk."""
        with self._threads:
            return self.store.read(lambda: reader(self.store))

    @contextmanager
    def current(self) -> Iterator[Index]:
        """The index as of the latest commit. Inside another such block, it is that block's."""
        with self._threads:
            if is_outermost := not self._is_held:
                self.store.read(self._catch_up)
                self._is_held = True
            try:
                yield self.index
            finally:
                self._is_held &= not is_outermost

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Everything `record`ed inside is committed together, or not at all."""
        with self._threads, self.store.writing():
            self._catch_up()
            if self._events_seen < self._lessons_seen:
                for _, event in self.store.events(after=self._events_seen):
                    self._note(event)
                self._events_seen = self._lessons_seen
            try:
                yield
                if self._staged:
                    last = {event.lesson_id: sequence for sequence, event in self._staged}
                    rows = [self.index.row(*change) for change in last.items()]
                    self.store.commit(rows, self._staged, image_embedder_of(self.embedder))
                    self._lessons_seen = self._events_seen = self._staged[-1][0]
                    self._header, self._version = self.store.header, self.store.version
            except BaseException:
                if self._staged:
                    self._forget()  # the index has changes that the store may lack
                raise
            finally:
                self._staged, self._is_held = [], False

    def record(self, event: Event, lesson: Lesson, vector: np.ndarray | None = None) -> None:
        """Stage an event, and the lesson as it leaves it. A new lesson or question needs its vector."""
        sequence = self._next_sequence()
        if vector is None:
            self.index.put(replace(self.index.row(lesson.id, sequence), lesson=lesson))
        else:
            self.check_dimension(len(vector))
            self.index.put(Row(self.store.keep_images(lesson), vector, sequence, sequence))
        self._note(event)
        self._staged.append((sequence, event))

    def event(self, kind: EventKind, lesson: Lesson, **fields: Any) -> Event:
        """An event that is never replayed, such as a user's edit, and so takes its id from its place."""
        event_id = digest(kind, lesson.id, self._next_sequence())
        return Event(id=event_id, lesson_id=lesson.id, kind=kind, **fields)

    def check_dimension(self, dimension: int) -> None:
        if self.store.header.dimension not in (0, dimension):
            self._refuse(f"vectors of {self.store.header.dimension} numbers, not {dimension}")

    def _next_sequence(self) -> int:
        return self._lessons_seen + len(self._staged) + 1

    def _catch_up(self) -> None:
        self._check_embedder()
        if self.store.header != self._header:
            self._forget()
        if (version := self.store.version) != self._version:
            rows = self.store.rows(after=self._lessons_seen)
            for row in rows:
                self.index.put(row)
            sequences = (row.sequence for row in rows)
            self._lessons_seen = max(self._lessons_seen, self.store.header.rewritten, *sequences)
            self._header, self._version = self.store.header, version

    def _note(self, event: Event) -> None:
        self.applied[event.id] = event.lesson_id
        if event.kind == "edited" and event.details.keys() != {"pinned"}:
            self.edited.add(event.lesson_id)
        elif event.kind == "purged":
            self.purged.add(event.lesson_id)
        elif event.kind == "restored" and "harmful" in event.details:
            self.pardons[event.lesson_id] = (event.details.get("helpful", 0), event.details["harmful"])

    def _check_embedder(self) -> None:
        header, images = self.store.header, image_embedder_of(self.embedder)
        if header.embedder != self.embedder.name:
            self._refuse(f"vectors from {header.embedder}, not {self.embedder.name}")
        if images and header.image_embedder not in ("", images):
            self._refuse(f"images' vectors from {header.image_embedder}, not {images}")

    def _refuse(self, mismatch: str) -> None:
        command = ["rft", "memory", "reembed", str(self.store.path), "--embedder", self.embedder.name]
        if self.store.header.image_embedder and (images := image_embedder_of(self.embedder)):
            command += ["--image-embedder", images]
        raise InputError(f"{self.store.path} holds {mismatch}. To switch, run: {shlex.join(command)}")
