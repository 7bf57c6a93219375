"""What the lessons and the question's words say against a response. None of it is certain."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rft.core.meanings import Glossary, Meaning, meaning_of, stems
from rft.core.types import Example
from rft.memory.index import CALLER
from rft.tasks.parts import Parts, Piece, tokens
from rft.tasks.reading.code_blocks import answer_text

if TYPE_CHECKING:
    from rft.memory.memory import Memory  # loads LanceDB, which the Reflection Agent has no use for

_MOST_OBJECTIONS = 4


@dataclass(frozen=True)
class Objector:
    memory: "Memory | None"
    parts: Parts

    def objections(self, example: Example, response: str) -> list[str]:
        """By the lessons as they are now, so that a corrected one holds at once."""
        response, glossary = answer_text(response), self.glossary
        found = [f"{one}, which is missing." for one in self.unmet(example.question, response)]
        if earlier := [turn["content"] for turn in example.context if turn["role"] != "system"]:
            # A follow-up keeps what only earlier turns ask for.
            asked = "\n".join([*earlier, example.question])
        else:
            asked = example.question
            found += self.parts.objections(asked, response)
        pieces = self.parts.pieces(asked, response) if any(glossary) else []
        found += [f"Nothing asks for {one.text}." for one in pieces if self._is_stray(one, asked, glossary)]
        return found[:_MOST_OBJECTIONS]

    def unmet(self, question: str, response: str) -> list[Meaning]:
        """The question has the phrase, and the response lacks the piece."""
        return [one for one in self.glossary.asked_by(question) if not self.parts.has(response, one.piece)]

    def _is_stray(self, piece: Piece, question: str, glossary: Glossary) -> bool:
        """A condition of a lesson whose phrase is not there, a garbled one, or a phrase taken for a value."""
        called_for = glossary.within(question)
        if not piece.subject or any(self.parts.has(one.piece, piece.text) for one in called_for):
            return False
        if not all(one.is_asked_by(question) for one in called_for):
            return False  # "not late" calls for the lesson turned round
        if piece.said:
            return any(stems(piece.said) == stems(one.phrase) for one in called_for)
        ends = {*tokens(piece.text)[:1], *tokens(piece.text)[-1:]}
        return piece.is_secret and any(ends <= set(tokens(one.piece)) for one in glossary)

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
