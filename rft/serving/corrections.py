"""A correction's life: it is made and checked, in force, edited, and replaced or withdrawn.

It goes first into its feedback file, which is flushed to the disk, and then into the memory. A process that
is killed between the two has not replied. It is sent again, or the next server finds the file and catches up.
"""

import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rft.core.disk.images import image_id
from rft.core.errors import InputError
from rft.core.identity import digest, fold, problem_id
from rft.core.types import Case, Example, Lesson, user_turn
from rft.data.parsing.problem_ids import identified, identity
from rft.memory.correcting import CORRECTS, in_force, is_about_correction
from rft.memory.index import CALLER
from rft.memory.memory import Memory
from rft.memory.merging import stamped
from rft.runs.store.corrected import Correction, standing
from rft.runs.store.feedback import Feedback, FeedbackFolder
from rft.serving.checking import Checker
from rft.tasks.presentation import in_full
from rft.tasks.protocol import Task


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What it leaves out stays as it is, so a later thumbs-down loses no correction."""

    correct: bool | None = None
    answer: str = ""
    lesson: str = ""
    withdraw: bool = False
    dismiss: bool | None = None
    for_everyone: bool = False
    """Though a named caller asked."""
    insists: bool = False
    """It comes from a person. A program's repeat may be a retry, and must not undo a later correction."""


@dataclass(frozen=True)
class Receipt:
    correction: Correction
    changed: bool


class Corrections:
    def __init__(self, files: FeedbackFolder, memory: Memory | None, checker: Checker) -> None:
        self._files = files
        self._memory = memory
        self._checker = checker
        self._lesson_ids: set[str] = set()
        self.close = checker.close

    def of(self, answer: Feedback) -> Correction:
        return standing([self._files.get(answer.id) or answer], self._memory)[0]

    def all(self) -> list[Correction]:
        """Oldest first."""
        return standing(self._files.all(), self._memory)

    def catch_up(self) -> None:
        """Give the memory the corrections that it lacks."""
        if self._memory is not None:
            known = self.all()
            self._lesson_ids = {one.feedback.lesson_id for one in known}
            lacking = (one.feedback for one in known if one.holds and not one.lesson)
            self._memory.correct(list(map(self._to_lesson, lacking)))

    def take(self, verdicts: Sequence[tuple[Feedback, Verdict]]) -> list[Receipt | InputError]:
        """Verdicts on different questions share one commit to the memory, which is most of their cost."""
        receipts: list[Receipt | InputError] = []
        together: dict[str, tuple[Feedback, Verdict]] = {}
        for answer, verdict in verdicts:
            if fold(answer.question) in together:
                receipts += self._commit(together.values())
                together = {}
            together[fold(answer.question)] = answer, verdict
        return receipts + self._commit(together.values())

    def edit(self, lesson_id: str, **changes: Any) -> Lesson:
        """Like `Memory.edit`, and checked as a correction is. A response of its own outlives a new answer."""
        assert self._memory is not None
        old = self._memory.get(lesson_id).lesson
        if changes.keys() & {"answer", "response"}:
            example = _as_example(replace(old, **changes))
            if response := changes.get("response", self.own_response(old)):
                self._checker.check_response(example, response)
            elif example.answer:
                self._checker.check_answer(example)
                response = self._checker.written(example)
            changes["response"] = response
        return self._memory.edit(old.id, **changes)

    def own_response(self, lesson: Lesson) -> str:
        """Empty where the response is only the answer, in the task's form."""
        try:
            plain = self._checker.written(_as_example(lesson))
        except InputError:
            plain = ""
        return "" if lesson.response in (lesson.answer, plain) else lesson.response

    def without_callers_words(self, cases: Sequence[Case]) -> list[Case]:
        if self._memory is None or not cases:
            return []
        with self._memory.indexed() as index:
            lessons = (index.get(case.lesson_id) for case in cases)
            public = {one.id for one in lessons if one and not is_about_correction(index, one)}
        return [case for case in cases if case.lesson_id in public and case.lesson_id not in self._lesson_ids]

    def _commit(self, verdicts: Iterable[tuple[Feedback, Verdict]]) -> list[Receipt | InputError]:
        outcomes: list[Correction | InputError] = []
        due, withdrawn, rewritten = [], [], set()
        for answer, verdict in verdicts:
            before = self.of(answer)
            try:
                new, is_due = self._judged(before, verdict)
            except InputError as error:
                outcomes.append(error)
                continue
            if new != before.feedback or self._files.get(answer.id) is None:
                self._files.put(new)
                rewritten.add(new.id)
            if is_due:
                due.append(self._to_lesson(new))
            if before.lesson and (verdict.withdraw or new.lesson_id != before.lesson.id):
                withdrawn.append(before.lesson.id)
            outcomes.append(before)
        if self._memory is not None:
            if withdrawn:
                self._memory.delete(*withdrawn)
            self._memory.correct(due)

        def receipt(before: Correction) -> Receipt:
            now = self.of(before.feedback)
            return Receipt(now, now.feedback.id in rewritten or now.state != before.state)

        return [one if isinstance(one, InputError) else receipt(one) for one in outcomes]

    def _judged(self, before: Correction, verdict: Verdict) -> tuple[Feedback, bool]:
        """The feedback with this verdict, and whether its correction is to be put in force."""
        old, answer, advice = before.feedback, verdict.answer.strip(), verdict.lesson.strip()
        new = replace(
            old,
            correct=old.correct if verdict.correct is None else verdict.correct,
            dismissed=old.dismissed if verdict.dismiss is None else verdict.dismiss,
        )
        if verdict.withdraw:
            if answer or advice:
                raise InputError("A correction cannot be given and withdrawn at once. Send one of the two.")
            return (new if before.lesson else replace(new, answer="", lesson="", lesson_id="")), False
        if not answer and not advice:
            return new, False
        if before.holds:
            answer, advice = answer or old.answer, advice or old.lesson
        new = replace(new, answer=answer, lesson=advice)
        if verdict.for_everyone and new.caller:
            new = replace(new, caller="", lesson_id="")
        if verdict.answer.strip():
            self._checker.check_answer(new.example)
        is_repeat = (answer, advice, new.lesson_id) == (old.answer, old.lesson, old.lesson_id)
        if is_repeat and before.state == "replaced" and not verdict.insists:
            return new, False
        if not is_repeat or (verdict.insists and before.state != "in force"):
            new = replace(new, time=time.time())
        return replace(new, lesson_id=new.lesson_id or secrets.token_hex(8)), True

    def _to_lesson(self, feedback: Feedback) -> Lesson:
        example, task = feedback.example, self._checker.asking
        # As a row of data, the question may come with the run's system turn or without.
        rows = identified(example), identified(replace(example, context=()))
        sources = [*(key for row in rows for key in row.source_keys), *_keys(example, feedback.caller, task)]
        # With an id of its own it is not merged into a run's lesson, which would hide the user's words.
        return stamped(
            Lesson(
                id=feedback.lesson_id,
                lesson=feedback.lesson,
                question=in_full(task, example),
                images=example.images,
                answer=example.answer,
                response=self._checker.written(example),
                wrong_answer=feedback.mistake,
                sources=(*sources, CALLER + feedback.caller) if feedback.caller else tuple(sources),
            )
        )


def correction_of(example: Example, caller: str, task: Task, memory: Memory) -> Lesson | None:
    """The correction that answers this very question, after these very turns. The caller's own leads."""
    # One that was edited, or stored by an earlier release, may lack the questions before it.
    texts = dict.fromkeys((in_full(task, example), task.ask(example)))
    problems = [problem_id(text, *map(image_id, example.images)) for text in texts]
    with memory.indexed() as index:
        found = (
            in_force(index, one, _keys(example, whose, task)) for whose in (caller, "") for one in problems
        )
        return next(filter(None, found), None)


def _keys(example: Example, caller: str, task: Task) -> list[str]:
    """The second leaves the question out, so that a correction follows an edit of that."""
    asked = user_turn(task.ask(example), example.images), user_turn("")
    names = (identity([*example.context, turn], ()) for turn in asked)
    return [CORRECTS + (digest(name, caller) if caller else name) for name in names]


def _as_example(lesson: Lesson) -> Example:
    return Example(id="", question=lesson.question, images=lesson.images, answer=lesson.answer)
