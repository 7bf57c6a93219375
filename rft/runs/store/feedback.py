"""What users said of a model's answers. Each verdict is a file of its own, so writers need no lock."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rft.core.disk.files import ImageFolder, RecordStream
from rft.core.types import Example, Message

_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")
FROM_FALLBACK = "fallback:feedback/"
"""Begins the origin of a problem whose answer is a fallback's."""


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """An answer, and what was said of it so far."""

    id: str
    time: float
    arm: str = ""
    caller: str = ""
    """A hash of the name that the request gave its user. A correction then holds for that caller alone."""
    question: str
    images: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    context: tuple[Message, ...] = ()
    """The turns before the question, the data's system turn included."""
    response: str = ""
    """What the model said."""
    correct: bool | None = None
    answer: str = ""
    lesson: str = ""
    lesson_id: str = ""
    """Of the lesson that `answer` and `lesson` became. Whatever that says now is what counts."""
    dismissed: bool = False
    """It is wrong, and nobody means to correct it."""
    answered_by: str = ""
    """The fallback's name, if `response` is its own."""
    attempt: str = ""
    """What the run's model said before that, and declined."""

    @property
    def mistake(self) -> str:
        """The run's model's, if it made one."""
        return self.attempt or ("" if self.correct else self.response)

    @property
    def example(self) -> Example:
        return Example(
            id="",
            question=self.question,
            images=self.images,
            options=self.options,
            context=self.context,
            answer=self.answer,
            origin=f"feedback/{self.id}.jsonl",
        )


def unjudged(id: str, arm: str, example: Example, response: str, caller: str = "") -> Feedback:
    return Feedback(
        id=id,
        time=time.time(),
        arm=arm,
        caller=caller,
        question=example.question,
        images=example.images,
        options=example.options,
        context=example.context,
        response=response,
    )


class FeedbackFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.images = ImageFolder(path, path / "images")
        self._read: dict[tuple[str, int, int], list[Feedback]] = {}

    def get(self, id: str) -> Feedback | None:
        return next(iter(self._file(id)), None) if _ID.fullmatch(id) else None

    def put(self, feedback: Feedback) -> None:
        self._file(feedback.id).write([feedback])

    def all(self) -> list[Feedback]:
        """Oldest first. Only the files that have changed are read again."""
        read = {}
        for path in self.path.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                facts = path.stat()
                version = path.name, facts.st_ino, facts.st_mtime_ns
                read[version] = self._read.get(version) or list(self._file(path.stem))
        self._read = read
        return sorted((one for own in read.values() for one in own), key=lambda one: one.time)

    def _file(self, id: str) -> RecordStream[Feedback]:
        return RecordStream(self.path / f"{id}.jsonl", Feedback, self.images)
