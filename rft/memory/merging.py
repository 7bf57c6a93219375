"""Adding lessons, and folding repeats into the lesson that came first.

A repeat teaches the same answer, for the same problem or a near-identical question about the very same
images. The first lesson stays the representative, with its question and vector, so that merges cannot chain
unrelated questions together.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rft.core.disk.images import image_id
from rft.core.identity import digest, problem_id
from rft.core.types import Lesson
from rft.memory.index import Index, teaching
from rft.memory.ledger import Ledger
from rft.memory.practice import is_practice
from rft.memory.records import Event, storable

MERGE_SIMILARITY = 0.95

CONTENT = ("lesson", "answer", "response", "wrong_answer", "reflection", "error_type")
_UNGATHERED = 64


def own_problem(lesson: Lesson) -> str:
    """The id of the problem that a lesson's question and images make."""
    return problem_id(lesson.question, *_pixels(lesson))


def stamped(lesson: Lesson) -> Lesson:
    """`lesson` as it is stored: its own problem is always among its sources."""
    lesson = storable(lesson)
    return replace(lesson, sources=tuple(sorted({*lesson.sources, own_problem(lesson)})))


def case_id(problem: str, lesson: Lesson) -> str:
    """The id of a lesson that starts a new entry: the same in every run and round."""
    return digest(problem, teaching(lesson))


def own_id(lesson: Lesson) -> str:
    """The id of a lesson that a user wrote, which differs with any of its words."""
    return digest(own_problem(lesson), *(getattr(lesson, name) for name in CONTENT))


def apart(lesson: Lesson) -> Lesson:
    """With an id of its own it is not merged into a run's lesson, which would hide the user's words."""
    lesson = stamped(lesson)
    return replace(lesson, id=own_id(lesson))


def addition(lesson: Lesson) -> Event:
    """The event of adding `lesson`. It keeps all that was offered, since a merge drops most of it."""
    details = {name: getattr(lesson, name) for name in CONTENT} | {"sources": list(lesson.sources)}
    return Event(
        id=digest("added", lesson.id, lesson.run, lesson.round, lesson.question, details, *_pixels(lesson)),
        lesson_id=lesson.id,
        kind="added",
        run=lesson.run,
        round=lesson.round,
        example_id=own_problem(lesson),
        question=lesson.question,
        details=details,
    )


def add_lessons(ledger: Ledger, lessons: Sequence[Lesson], vectors: np.ndarray) -> list[Lesson]:
    """Stage `stamped` lessons, and return what the store then holds for each."""
    ledger.check_dimension(vectors.shape[1])
    neighbours = _Neighbours(ledger.index)
    ids = [_add(ledger, lesson, vector, neighbours) for lesson, vector in zip(lessons, vectors, strict=True)]
    return [ledger.index.get(id) or Lesson(id=id, lesson="", question="", status="deleted") for id in ids]


def _add(ledger: Ledger, lesson: Lesson, vector: np.ndarray, neighbours: "_Neighbours") -> str:
    event = addition(lesson)
    if event.id in ledger.applied:
        return ledger.applied[event.id]
    lesson_id = lesson.id or (own_id(lesson) if lesson.pinned else case_id(event.example_id, lesson))
    # An id can be taken by a lesson that teaches something else, such as one imported with a new answer.
    # Not so if a user corrected it here: then the repeat must not bring the old version back.
    while (target := ledger.index.get(lesson_id)) and not (
        teaching(target) == teaching(lesson) or target.id in ledger.edited
    ):
        lesson_id = digest(lesson_id, teaching(lesson))
    if lesson_id in ledger.purged:
        return lesson_id
    if target is None and not (lesson.id or lesson.pinned):
        target = _same_problem(ledger.index, lesson) or neighbours.near_identical(lesson, vector)
    if target is None:
        ledger.record(replace(event, lesson_id=lesson_id), replace(lesson, id=lesson_id), vector)
        return lesson_id
    gaps = {} if target.id in ledger.edited else _fill_gaps(target, lesson)
    merged = replace(target, sources=tuple(sorted({*target.sources, *lesson.sources})), **gaps)
    ledger.record(replace(event, lesson_id=target.id, kind="merged"), merged)
    return target.id


def _pixels(lesson: Lesson) -> list[str]:
    return [image_id(path) for path in lesson.images]


def _same_problem(index: Index, lesson: Lesson) -> Lesson | None:
    """Of any status, so that a later round does not revive what was retired or deleted."""
    lessons = (index.lessons[position] for position in index.by_source.get(own_problem(lesson), ()))
    same = (
        other for other in lessons if teaching(other) in (teaching(lesson), ("", lesson.response.strip()))
    )
    return next((other for other in same if not is_practice(other)), None)


def _fill_gaps(target: Lesson, repeat: Lesson) -> dict[str, Any]:
    names = []
    same_question = own_problem(target) == own_problem(repeat)
    if repeat.lesson and not target.lesson:
        names += ["lesson", "error_type"] + (["reflection", "wrong_answer"] if same_question else [])
    names += [name for name in ("response", "wrong_answer") if same_question and not getattr(target, name)]
    return {name: getattr(repeat, name) for name in names if getattr(repeat, name)}


class _Neighbours:
    """Finds near-identical questions. It keeps each answer's vectors together: gathering is the slow part."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._gathered: dict[tuple[str, ...], np.ndarray] = {}

    def near_identical(self, lesson: Lesson, vector: np.ndarray) -> Lesson | None:
        index, key = self._index, teaching(lesson)
        positions = index.by_teaching.get(key)
        if not positions:
            return None
        if key not in self._gathered or len(positions) - len(self._gathered[key]) > _UNGATHERED:
            self._gathered[key] = index.vectors[positions]
        gathered = self._gathered[key]
        similarities = np.concatenate([gathered @ vector, index.vectors[positions[len(gathered) :]] @ vector])
        close = np.flatnonzero(similarities >= MERGE_SIMILARITY)
        closest_first = close[np.argsort(-similarities[close], kind="stable")]
        lessons = (index.lessons[positions[place]] for place in closest_first)
        # Pictures that differ in all that matters, such as one more dot, can have near-identical vectors.
        pixels = _pixels(lesson)
        same = (other for other in lessons if _pixels(other) == pixels and not is_practice(other))
        return next((other for other in same if other.status == "active" and not other.pinned), None)
