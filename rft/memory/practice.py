"""Practice in the memory. It belongs to its lessons, and is out of date once one of them changes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from rft.core.identity import digest
from rft.core.meanings import meaning_of
from rft.core.types import Lesson

PRACTICE = "practice:"
"""Begins each source that marks an entry as practice."""


def is_practice(lesson: Lesson) -> bool:
    return any(source.startswith(PRACTICE) for source in lesson.sources)


def is_on_phrase(lesson: Lesson) -> bool:
    """Whether a run wrote it on a phrase. It repeats a case, and so is shown only with its words."""
    return bool(lesson.run and not lesson.pinned and meaning_of(lesson.lesson))


def on_its_own(entry: Lesson) -> Lesson:
    """If it is practice, as practice that belongs to no lesson: for a memory that leaves those behind."""
    sources = (PRACTICE if one.startswith(PRACTICE) else one for one in entry.sources)
    return replace(entry, sources=tuple(dict.fromkeys(sources)))


def practice_sources(lessons: Iterable[Lesson]) -> tuple[str, ...]:
    """For practice on these, as they are now."""
    return tuple(f"{PRACTICE}{one.id}:{_version(one)}" for one in lessons) or (PRACTICE,)


def practised_ids(practice: Lesson) -> list[str]:
    marks = (one.removeprefix(PRACTICE) for one in practice.sources if one.startswith(PRACTICE))
    return [mark.rpartition(":")[0] for mark in marks if mark]


def is_outdated(practice: Lesson, lessons: Mapping[str, Lesson]) -> bool:
    """`lessons` are by id. No other kind of entry ever is."""
    own = (lessons.get(id) for id in practised_ids(practice))
    return any(
        one is None or one.status != "active" or practice_sources([one])[0] not in practice.sources
        for one in own
    )


def _version(lesson: Lesson) -> str:
    """Of what practice is made from. A case may gain a written lesson without harm to it."""
    return digest(lesson.lesson if meaning_of(lesson.lesson) else [lesson.question, lesson.response])
