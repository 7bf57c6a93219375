"""What users said of a model's answers. Each verdict is a file of its own, so writers need no lock."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rft.core.disk.files import ImageFolder, RecordStream
from rft.core.types import Example, Message

_ID = re.compile(r"[A-Za-z0-9-]{1,80}")


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """An answer, and what was said of it so far."""

    id: str
    time: float
    arm: str = ""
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
    """Of the lesson that `answer` and `lesson` became."""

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


def unjudged(id: str, arm: str, example: Example, response: str) -> Feedback:
    return Feedback(
        id=id,
        time=time.time(),
        arm=arm,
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

    def get(self, id: str) -> Feedback | None:
        return next(iter(self._file(id)), None) if _ID.fullmatch(id) else None

    def put(self, feedback: Feedback) -> None:
        self._file(feedback.id).write([feedback])

    def all(self) -> list[Feedback]:
        """Oldest first."""
        return sorted(self.latest_first(), key=lambda one: one.time)

    def latest_first(self) -> Iterator[Feedback]:
        """By the files' dates, so that a reader who wants a few reads no more."""
        for path in sorted(self.path.glob("*.jsonl"), key=lambda path: -path.stat().st_mtime_ns):
            yield from self._file(path.stem)

    def _file(self, id: str) -> RecordStream[Feedback]:
        return RecordStream(self.path / f"{id}.jsonl", Feedback, self.images)
