"""Users' corrections: lessons that settle the answer to one question. The latest for a question counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rft.core.types import Lesson
from rft.memory.index import Index
from rft.memory.ledger import Ledger
from rft.memory.merging import add_lessons

CORRECTS = "corrects:"
"""Begins the source that names the question, with the conversation before it."""


def corrected_keys(lesson: Lesson) -> list[str]:
    return [source for source in lesson.sources if source.startswith(CORRECTS)]


def in_force(index: Index, key: str) -> list[Lesson]:
    """The active corrections of a question, oldest first. A restored one can make them several."""
    lessons = (index.lessons[position] for position in sorted(index.by_source.get(key, ())))
    return [lesson for lesson in lessons if lesson.status == "active"]


def add_corrections(ledger: Ledger, lessons: Sequence[Lesson], vectors: np.ndarray) -> list[Lesson]:
    """One that was deleted stays so, unless it takes the place of another: the user has changed back."""
    added = []
    for lesson, vector in zip(lessons, vectors, strict=True):
        (stored,) = add_lessons(ledger, [lesson], vector[None])
        added.append(stored)
        rivals = [old for key in corrected_keys(lesson) for old in in_force(ledger.index, key)]
        rivals = [old for old in rivals if old.id != stored.id and stored.id not in ledger.purged]
        for old in rivals:
            ledger.record(ledger.event("deleted", old), replace(old, status="deleted"))
        if rivals and stored.status != "active":
            ledger.record(ledger.event("restored", stored), replace(stored, status="active"))
    return [ledger.index.get(one.id) or one for one in added]
