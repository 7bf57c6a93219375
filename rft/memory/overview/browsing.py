"""Lessons as people look through them: in one order and with one count, in every view."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import numpy as np

from rft.core.identity import fold
from rft.core.meanings import meaning_of
from rft.core.terminal import counted
from rft.core.types import Lesson
from rft.memory.embedders.vectors import embed_queries
from rft.memory.memory import Memory
from rft.memory.practice import is_practice, practice_sources
from rft.memory.records import Query

Kind = Literal["written", "case", "practice"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def kind_of_lesson(lesson: Lesson) -> Kind:
    """`written` has advice in words. A `case` is only a problem with its right response.

    `practice` is a case that was made up.
    """
    if is_practice(lesson):
        return "practice"
    return "written" if lesson.lesson.strip() else "case"


def written_first(lessons: Iterable[Lesson]) -> list[Lesson]:
    """Within each kind: the pinned, the user's own, and then by record. Equals keep their order."""
    return sorted(
        lessons,
        key=lambda one: (
            KINDS.index(kind_of_lesson(one)),
            not one.pinned,
            bool(one.run),
            one.harmful - one.helpful,
        ),
    )


def practice_outlook(lesson: Lesson, practice: Sequence[Lesson]) -> str:
    """What becomes of a lesson's `practice`, as the lesson stands."""
    (mark,), is_active = practice_sources([lesson]), lesson.status == "active"
    stale = sum(not is_active or mark not in one.sources for one in practice)
    if not stale:
        anew = " A changed lesson is practised anew." * bool(meaning_of(lesson.lesson))
        outlook = f"If you change or retire it, the next from_run drops its {_problems(len(practice))}.{anew}"
        return outlook if practice else ""
    dropped = f"The next from_run drops its {_problems(stale)}, which the model is no longer shown"
    if is_active and meaning_of(lesson.lesson):
        return f"{dropped}, and practises anew: {lesson.lesson.strip()}"
    return f"{dropped}."


def _problems(count: int) -> str:
    return counted(count, "practice problem")


def nearest_first(memory: Memory, text: str) -> list[Lesson]:
    """Every lesson of any status, by similarity alone."""
    with memory.indexed() as index:
        if not index.lessons:
            return []
        similarities = index.vectors @ embed_queries(memory.embedder, [Query(text)])[0]
        return [index.lessons[position] for position in np.argsort(-similarities, kind="stable")]


def count_kinds(lessons: Iterable[Lesson]) -> Counter[Kind]:
    return Counter(map(kind_of_lesson, lessons))


def with_words(lessons: Iterable[Lesson], words: str) -> list[Lesson]:
    """Those whose text has every word, in any case. A whole id finds its lesson."""
    wanted = fold(words).split()

    def has_all(one: Lesson) -> bool:
        text = fold(f"{one.question} {one.answer} {one.response} {one.lesson}")
        return all(word in text for word in wanted)

    return [one for one in lessons if not wanted or [one.id] == wanted or has_all(one)]
