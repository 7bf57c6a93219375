"""What goes into and comes out of the memory, beside `Lesson` and `Credit`."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from rft.core.identity import digest
from rft.core.types import Credit, Lesson

EventKind = Literal[
    "added", "merged", "credited", "retired", "reinstated", "edited", "deleted", "restored", "purged"
]


@dataclass(frozen=True)
class Query:
    """A question to find lessons for."""

    text: str
    withhold: tuple[str, ...] = ()
    """The asking problem's source keys. No lesson that came from one of them is returned."""
    images: tuple[str, ...] = ()
    """Paths."""


@dataclass(frozen=True)
class Hit:
    """A retrieved lesson. `score - similarity` is what its record earned or cost it."""

    lesson: Lesson
    similarity: float
    score: float


@dataclass(frozen=True, kw_only=True)
class Event:
    """One thing that happened to a lesson. An event whose id the store already has is not applied again."""

    id: str
    lesson_id: str
    kind: EventKind
    run: str = ""
    round: int = 0
    example_id: str = ""
    question: str = ""
    """The problem that the lesson came from, or was used on."""
    effect: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    """What was added or merged, what an edit replaced, or the record at a change of status."""


@dataclass(frozen=True)
class Entry:
    """All that a store knows about one lesson: the unit that is exported, imported and copied to banks."""

    lesson: Lesson
    history: tuple[Event, ...] = ()
    vector: np.ndarray | None = field(default=None, compare=False)


Record = TypeVar("Record", Lesson, Credit)


def encodable(text: str) -> str:
    """`text` without the lone surrogates that JSON and file names allow, but Arrow and tokenizers refuse."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def image_paths(images: Sequence[str | Path] | str | Path) -> tuple[str, ...]:
    """A user's program may well give one path, which must not be read as a sequence of characters."""
    return (str(images),) if isinstance(images, str | Path) else tuple(map(str, images))


def storable(record: Record) -> Record:
    """`record` with every text field `encodable`."""
    texts: dict[str, Any] = {
        name: encodable(value) for name, value in vars(record).items() if isinstance(value, str)
    }
    if isinstance(record, Lesson):
        texts["images"] = image_paths(record.images)
    return replace(record, **texts)


def lessons_fingerprint(lessons: Iterable[Lesson]) -> str:
    """The same wherever their folder is."""
    content = hashlib.sha256()
    for lesson in lessons:
        content.update(digest(asdict(replace(lesson, images=()))).encode())
    return content.hexdigest()
