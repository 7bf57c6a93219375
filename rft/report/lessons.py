"""The memory as the page's browser gets it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rft.core.errors import InputError
from rft.core.tools.calls import for_people
from rft.core.types import Lesson
from rft.memory.records import Entry
from rft.memory.store import Store, find_store
from rft.memory.weaknesses import clusters_of, describe
from rft.report.thumbnails import Thumbnails
from rft.report.wording import clip

_MOST_LESSONS = 20_000
_MOST_CHARACTERS = 8_000_000
_TEXT_LIMITS = (2000, 1000, 500, 250, 120, 60)
_TEXTS = ("lesson", "question", "answer", "response", "wrong_answer", "reflection")
_FACTS = ("id", "error_type", "round", "uses", "helpful", "harmful", "status", "pinned")


@dataclass(frozen=True)
class Cluster:
    central: Lesson
    lessons: list[Lesson]


@dataclass(frozen=True)
class Remembered:
    """The lessons that are not deleted, as they stand now."""

    lessons: list[Lesson] = field(default_factory=list)
    clusters: list[Cluster] = field(default_factory=list)
    """Those of `rft memory stats`, the largest first."""
    trouble: str = ""
    """Why the memory could not be read."""

    def cluster_numbers(self) -> dict[str, int]:
        """From 1, by the lesson's id."""
        numbered = enumerate(self.clusters, 1)
        return {lesson.id: number for number, cluster in numbered for lesson in cluster.lessons}


def read_memory(path: Path) -> Remembered:
    """From the stored vectors, so no embedder loads."""
    if find_store(path) is None:
        return Remembered()
    try:
        store = Store(path)
        rows = store.read(store.rows)
    except InputError as error:
        return Remembered(trouble=str(error))
    entries = [Entry(row.lesson, vector=row.vector) for row in rows if row.lesson.status != "deleted"]
    lessons = {entry.lesson.id: entry.lesson for entry in entries}
    clusters = [
        Cluster(lessons[describe(group)["central_id"]], [entry.lesson for entry in group])
        for group in sorted(clusters_of(entries), key=len, reverse=True)
    ]
    return Remembered(list(lessons.values()), clusters)


def lesson_rows(memory: Remembered, needed: Iterable[str], thumbnails: Thumbnails) -> list[dict[str, Any]]:
    """The best first. Where there is no room for all, the `needed` ones and their images get it."""
    rank = {lesson_id: place for place, lesson_id in enumerate(dict.fromkeys(needed))}
    best_first = sorted(memory.lessons, key=lambda one: (not one.pinned, one.harmful - one.helpful))
    kept = sorted(best_first, key=lambda one: rank.get(one.id, len(rank)))[:_MOST_LESSONS]
    images = {lesson.id: thumbnails.places(lesson.images) for lesson in kept}
    limit, clusters = _text_limit(kept), memory.cluster_numbers()
    return [
        {name: getattr(lesson, name) for name in _FACTS}
        | {name: clip(text, limit) for name, text in _texts(lesson).items()}
        | {"images": images[lesson.id], "cluster": clusters[lesson.id]}
        for lesson in best_first
        if lesson.id in images
    ]


def _texts(lesson: Lesson) -> dict[str, str]:
    repeats = {"response": lesson.answer, "reflection": lesson.lesson}
    return {
        name: for_people(text)
        for name in _TEXTS
        if (text := getattr(lesson, name)) not in ("", repeats.get(name))
    }


def _text_limit(lessons: Sequence[Lesson]) -> int:
    lengths = [len(text) for lesson in lessons for text in _texts(lesson).values()]
    fitting = (one for one in _TEXT_LIMITS if sum(min(one, size) for size in lengths) <= _MOST_CHARACTERS)
    return next(fitting, _TEXT_LIMITS[-1])
