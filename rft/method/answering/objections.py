"""What the memory's lessons say against a response. No reference is needed, and no lesson is certain."""

import functools
from dataclasses import dataclass

from rft.core.meanings import Glossary, Meaning, meaning_of
from rft.core.types import Example
from rft.memory.index import CALLER
from rft.memory.memory import Memory
from rft.tasks.parts import Parts
from rft.tasks.reading.code_blocks import answer_text

_MOST_OBJECTIONS = 4


@dataclass(frozen=True)
class Objector:
    memory: Memory | None
    parts: Parts

    def objections(self, example: Example, response: str) -> list[str]:
        """By the lessons as they are now, so that a corrected one holds at once."""
        question, response, glossary = example.question, answer_text(response), self.glossary
        found = [f"{one}, which is missing." for one in self.unmet(question, response)]
        # A follow-up keeps conditions that only earlier turns ask for.
        asked = "\n".join([*(turn["content"] for turn in example.context), question])
        has, called_for = self.parts.has, glossary.within(asked)
        found += [
            f"Nothing asks for {piece.text}."
            for piece in (self.parts.pieces(asked, response) if any(glossary) else ())
            if piece.is_secret and piece.subject and not any(has(one.piece, piece.text) for one in called_for)
            if any(has(one.piece, piece.text) for one in glossary)
        ]
        return found[:_MOST_OBJECTIONS]

    def unmet(self, question: str, response: str) -> list[Meaning]:
        """The question has the phrase, and the response lacks the piece."""
        return [one for one in self.glossary.asked_by(question) if not self.parts.has(response, one.piece)]

    @property
    def glossary(self) -> Glossary:
        if self.memory is None:
            return Glossary()
        with self.memory.indexed() as index:
            active = [one for one in index.lessons if one.lesson and one.status == "active"]
        public = (one for one in active if not any(source.startswith(CALLER) for source in one.sources))
        return _read(tuple(one.lesson for one in public))


@functools.lru_cache(maxsize=4)
def _read(lessons: tuple[str, ...]) -> Glossary:
    return Glossary(filter(None, map(meaning_of, lessons)))
