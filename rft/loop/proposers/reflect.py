"""With a checker alone, a mistake can be reflected on once its problem has a right response."""

from collections.abc import Iterator
from dataclasses import replace

from rft.core.types import Attempt, Lesson
from rft.loop.proposers.base import Proposer
from rft.method.exploration import best_first
from rft.method.mistakes import Mistake
from rft.method.retrieval import best_success
from rft.method.sampling import failures


class Reflect(Proposer):
    name = "reflect"

    def is_due(self) -> bool:
        return self.config.reflects and super().is_due() and any(self.mistakes())

    def propose(self) -> list[Attempt]:
        return []

    def mistakes(self) -> Iterator[Mistake]:
        # An earlier release reflected on each correction at once.
        for example in (one for one in self.round.examples if one.id not in self.round.reflections):
            own = [one for one in self.round.record[example.id] if one.aid != "correction"]
            if (right := self._right(example.id)) and (failed := failures(best_first(own))):
                yield self.round.mistake(replace(example, answer=right, solution=None), failed)

    def cases(self) -> list[Lesson]:
        """Those that the memory has gain their written lessons."""
        written = (one.example_id for one in self.files.reflections if one.lesson)
        return [one for one in self.cases_of({id: self._right(id) for id in written}) if one.lesson]

    def _right(self, example_id: str) -> str:
        found = best_success(self.round.record[example_id])
        return self.round.given_responses.get(example_id) or (found.response if found else "")
