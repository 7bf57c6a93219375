"""Taking feedback: first into its own file, which is flushed to the disk, and then into the memory.

A server that is killed between the two has not replied. The client sends it again, or the next server finds
the file and catches up.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace

from pydantic import Field

from rft.core.errors import InputError
from rft.core.types import Lesson
from rft.memory.memory import Memory
from rft.runs.store.answer_settings import AnswerSettings
from rft.runs.store.feedback import Feedback, FeedbackFolder
from rft.serving.corrections import to_lesson
from rft.serving.server.batcher import Batcher
from rft.serving.server.wire import Body, Refusal

MAX_CORRECTION = 20_000


class Verdict(Body):
    id: str = Field(max_length=200)
    correct: bool | None = None
    answer: str | None = Field(None, max_length=MAX_CORRECTION)
    lesson: str | None = Field(None, max_length=MAX_CORRECTION)


@dataclass(frozen=True)
class Receipt:
    feedback: Feedback
    changed: bool
    lesson: Lesson | None = None


class FeedbackDesk:
    """Feedback that arrives together shares one commit to the memory, which is most of its cost."""

    def __init__(self, files: FeedbackFolder, recipe: AnswerSettings, memory: Memory | None) -> None:
        self._files = files
        self._recipe = recipe
        self._memory = memory
        self._batcher = Batcher(self._save)
        self.close = self._batcher.close

    def submit(self, answer: Feedback, verdict: Verdict) -> Future[Receipt | InputError]:
        return self._batcher.submit((answer, verdict))

    def catch_up(self) -> None:
        """Give the memory the corrections that it lacks."""
        self._teach(self._files.all(), set())

    def _save(self, batch: list[tuple[Feedback, Verdict]]) -> Iterator[tuple[int, Receipt | InputError]]:
        saved: dict[int, Receipt] = {}
        fresh = set()
        try:
            for index, (answer, verdict) in enumerate(batch):
                old = self._files.get(answer.id)
                try:
                    new = self._merged(old or answer, verdict)
                except InputError as error:
                    yield index, error
                    continue
                if changed := new != old:
                    self._files.put(new := replace(new, time=time.time()))
                if new.lesson_id != (old or answer).lesson_id:
                    fresh.add(new.lesson_id)
                saved[index] = Receipt(new, changed)
            lessons = self._teach([receipt.feedback for receipt in saved.values()], fresh)
        except (OSError, InputError) as error:
            raise Refusal(500, f"The feedback could not be saved: {error}") from None
        for index, receipt in saved.items():
            yield index, replace(receipt, lesson=lessons.get(receipt.feedback.lesson_id))

    def _merged(self, old: Feedback, verdict: Verdict) -> Feedback:
        """What a verdict leaves out stays as it was, so a later thumbs-down loses no correction."""
        new = replace(
            old,
            correct=old.correct if verdict.correct is None else verdict.correct,
            answer=(verdict.answer or "").strip() or old.answer,
            lesson=(verdict.lesson or "").strip() or old.lesson,
        )
        return replace(new, lesson_id=to_lesson(new, self._recipe).id) if new.answer or new.lesson else new

    def _teach(self, feedback: list[Feedback], fresh: set[str]) -> dict[str, Lesson]:
        """Only a `fresh` correction is offered again: a repeat must not undo a later one."""
        given = [one for one in feedback if one.lesson_id]
        if self._memory is None or not given:
            return {}
        with self._memory.indexed() as index:
            due = [one for one in given if one.lesson_id in fresh or not index.get(one.lesson_id)]
        if due:
            self._memory.correct([replace(to_lesson(one, self._recipe), id=one.lesson_id) for one in due])
        with self._memory.indexed() as index:
            return {one.lesson_id: lesson for one in given if (lesson := index.get(one.lesson_id))}
