"""What the user's solved problems say of a lesson."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rft.core.meanings import Meaning, stems
from rft.core.types import Example
from rft.tasks.parts import Parts, Piece

# People's data has slips, and a query can be written in more than one way.
_CONTRADICTED_SHARE = 0.1


class Solved(NamedTuple):
    example: Example
    response: str

    @property
    def question(self) -> str:
        return self.example.question


class Evidence:
    """The user's problems that have a right response. A question that a model wrote proves nothing."""

    def __init__(self, solved: Iterable[Solved], parts: Parts) -> None:
        self.solved, self.parts = {one.example.id: one for one in solved}, parts
        self._support: dict[Meaning, list[Solved] | None] = {}
        self._by_word: dict[str, list[Solved]] = defaultdict(list)
        for one in self.solved.values():
            for word in dict.fromkeys(stems(one.question)):
                self._by_word[word].append(one)

    def with_word(self, stem: str) -> list[Solved]:
        return self._by_word.get(stem, [])

    def support(self, meaning: Meaning) -> list[Solved] | None:
        """The problems that bear it out. None if too many contradict it."""
        if meaning not in self._support:
            self._support[meaning] = self._agreeing(meaning)
        return self._support[meaning]

    def unexplained(self, question: str, response: str, reasons: Iterable[Meaning]) -> list[Piece]:
        """The pieces that the question does not spell out, and none of these lessons calls for."""
        called_for = [one.piece for one in reasons]
        secret = (one for one in self.parts.pieces(question, response) if one.is_secret)
        return [one for one in secret if not any(self.parts.has(piece, one.text) for piece in called_for)]

    def tells_secret(self, meaning: Meaning) -> bool:
        """Whether it explains a piece that no question spells out. So does one that no question has."""
        return self.support(meaning) == [] or any(
            piece.is_secret and self.parts.has(meaning.piece, piece.text)
            for one in (self.support(meaning) or ())[:1]
            for piece in self.parts.pieces(one.question, one.response)
        )

    def against(self, meaning: Meaning) -> Iterator[Solved]:
        return (one for one in self._asking(meaning) if not self.parts.has(one.response, meaning.piece))

    def _candidates(self, meaning: Meaning) -> list[Solved]:
        return min(map(self.with_word, stems(meaning.phrase)), key=len)

    def _asking(self, meaning: Meaning) -> Iterator[Solved]:
        own = (one for one in self._candidates(meaning) if not one.example.model_written)
        return (one for one in own if meaning.is_asked_by(one.question))

    def _agreeing(self, meaning: Meaning) -> list[Solved] | None:
        candidates, agreeing, against = self._candidates(meaning), [], 0
        for one in self._asking(meaning):
            if self.parts.has(one.response, meaning.piece):
                agreeing.append(one)
            elif (against := against + 1) > _CONTRADICTED_SHARE * len(candidates):
                return None
        return agreeing if against <= _CONTRADICTED_SHARE * (len(agreeing) + against) else None
