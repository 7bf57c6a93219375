"""Users' corrections: lessons that settle the answer to one question. One for a question is in force."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from rft.core.types import Lesson
from rft.memory.index import Index
from rft.memory.ledger import Ledger
from rft.memory.merging import own_problem
from rft.memory.records import Entry

CORRECTS = "corrects:"
"""Begins a source that says after which turns, and for whom, a correction holds."""

State = Literal["in force", "replaced", "withdrawn", "kept"]
"""One that is only `kept` is trained on, and answers nothing until then."""


def corrected_keys(lesson: Lesson) -> list[str]:
    return [source for source in lesson.sources if source.startswith(CORRECTS)]


def is_correction(lesson: Lesson) -> bool:
    """Whether it holds the words of someone who used the model."""
    return bool(corrected_keys(lesson) or (lesson.wrong_answer and not lesson.run))


def is_about_correction(index: Index, lesson: Lesson) -> bool:
    """A run that trains on a correction makes lessons of its question too."""
    same_question = (index.lessons[position] for position in index.by_source.get(own_problem(lesson), ()))
    return is_correction(lesson) or any(map(is_correction, same_question))


def settles(lesson: Lesson) -> bool:
    return bool(lesson.response or lesson.answer)


def in_force(index: Index, problem: str, keys: Collection[str]) -> Lesson | None:
    """The correction that answers a problem, under any of these keys."""
    return next(filter(settles, reversed(_active(index, problem, keys))), None)


def state_of(index: Index, lesson: Lesson) -> State:
    answering = in_force(index, own_problem(lesson), corrected_keys(lesson)) if settles(lesson) else None
    if answering and answering.id != lesson.id:
        return "replaced"
    if lesson.status == "active":
        return "in force"
    return "withdrawn" if lesson.status == "deleted" else "kept"


def edited_fields(entry: Entry) -> set[str]:
    return {name for event in entry.history if event.kind == "edited" for name in event.details}


def supersede(ledger: Ledger, lesson_id: str) -> None:
    """An active correction ends the others of its question, and takes over their pin.

    Advice without an answer ends only its own repeats.
    """
    lesson = ledger.index.get(lesson_id)
    if lesson is None or lesson.status != "active":
        return
    for old in _active(ledger.index, own_problem(lesson), corrected_keys(lesson)):
        is_rival = settles(lesson) if settles(old) else old.lesson == lesson.lesson
        if is_rival and old.id != lesson.id:
            ledger.record(ledger.event("deleted", old), replace(old, status="deleted"))
            if old.pinned and not lesson.pinned:
                lesson = replace(lesson, pinned=True)
                ledger.record(ledger.event("edited", lesson, details={"pinned": False}), lesson)


def _active(index: Index, problem: str, keys: Collection[str]) -> list[Lesson]:
    """Oldest first. Sources outlive an edit of the question, so that is compared too."""
    lessons = (index.lessons[position] for position in sorted(index.by_source.get(problem, ())))
    return [
        lesson
        for lesson in lessons
        if lesson.status == "active"
        and any(key in lesson.sources for key in keys)
        and own_problem(lesson) == problem
    ]
