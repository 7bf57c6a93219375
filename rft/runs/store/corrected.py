"""Corrections as they stand. The answers, the page, training and the exports all read them here.

Once a correction is a lesson, that lesson is its one record. The feedback file says what it was a reply to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rft.core.types import Example, Lesson
from rft.data.parsing.problem_ids import identified
from rft.memory.correcting import State, edited_fields, state_of
from rft.memory.memory import Memory
from rft.runs.store.feedback import Feedback
from rft.runs.store.folder import RunFolder


@dataclass(frozen=True)
class Correction:
    feedback: Feedback
    """With the answer and the advice as they are now."""
    state: State | None
    """None where there is only a verdict."""
    lesson: Lesson | None = None

    @property
    def holds(self) -> bool:
        return self.state in ("in force", "kept")

    @property
    def is_wanted(self) -> bool:
        """The answer was marked wrong, and still waits for the right one."""
        feedback = self.feedback
        return feedback.correct is False and not feedback.dismissed and self.state in (None, "withdrawn")

    @property
    def is_fallbacks(self) -> bool:
        """A fallback gave the answer, and nobody has refused or replaced it."""
        feedback = self.feedback
        is_refused = feedback.correct is False or feedback.dismissed or feedback.answer
        return bool(feedback.answered_by) and not is_refused


def standing(feedback: Sequence[Feedback], memory: Memory | None) -> list[Correction]:
    found = [Correction(one, "kept" if one.answer or one.lesson else None) for one in feedback]
    if memory is None:
        return found
    with memory.indexed() as index:
        lessons = [index.get(one.lesson_id) for one in feedback]
        states = [state_of(index, lesson) if lesson else None for lesson in lessons]
    lacks = any(one.lesson_id and not lesson for one, lesson in zip(feedback, lessons, strict=True))
    purged = memory.purged() if lacks else ()
    for place, (one, lesson, state) in enumerate(zip(feedback, lessons, states, strict=True)):
        if lesson:
            found[place] = Correction(replace(one, answer=lesson.answer, lesson=lesson.lesson), state, lesson)
        elif one.lesson_id in purged:
            found[place] = Correction(replace(one, answer="", lesson="", lesson_id=""), "withdrawn")
    return found


def from_fallback(known: Sequence[Correction]) -> list[Correction]:
    """The fallback's answers that stand: the latest for each question, unless a verdict is against any."""

    def question(one: Correction) -> tuple[str, str]:
        return identified(one.feedback.example).id, one.feedback.caller

    own = [one for one in known if one.feedback.answered_by]
    judged = {question(one) for one in own if not one.is_fallbacks}
    return [one for asked, one in {question(one): one for one in own}.items() if asked not in judged]


def corrections_of(run: RunFolder) -> list[tuple[Example, Feedback]]:
    """Those that hold, as problems with their right answers: the latest for each question."""
    given = run.feedback.all()
    memory = Memory.open(run.memory) if given and run.memory.exists() else None
    moved = {one.lesson.id for one in memory.entries() if "question" in edited_fields(one)} if memory else ()
    latest = {}
    for correction in standing(given, memory):
        feedback, lesson = correction.feedback, correction.lesson
        if lesson and lesson.id in moved:
            # A lesson's question has its options in it.
            feedback = replace(feedback, question=lesson.question, options=())
        if correction.holds and feedback.answer:
            example = identified(feedback.example)
            latest[example.id] = example, feedback
    return list(latest.values())
