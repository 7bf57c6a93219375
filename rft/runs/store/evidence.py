"""`calibration.json`: the signals of each validation answer, and whether it was right."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rft.core.meanings import stems
from rft.core.types import CheckVerdict


class Familiarity(NamedTuple):
    nearness: float
    new_words: frozenset[str]
    """The stems that neither the memory's questions nor the instruction have."""


@dataclass(frozen=True, kw_only=True)
class Signals:
    """All that an answer's confidence is told from."""

    log_likelihood: float | None
    check: CheckVerdict
    revised: bool
    nearness: float | None = None
    new_words: int = 0
    objected: bool = False
    """A lesson, or the question's wording, speaks against it."""

    def knowing(self, familiarity: Familiarity | None, response: str, objected: bool) -> "Signals":
        """A new word that the response repeats, such as a name, has not been overlooked."""
        if familiarity is None:
            return self
        overlooked = familiarity.new_words.difference(stems(response))
        return replace(self, nearness=familiarity.nearness, new_words=len(overlooked), objected=objected)


@dataclass(frozen=True, kw_only=True)
class Trial(Signals):
    """An answer to a validation problem."""

    correct: bool
    first_correct: bool

    def unchecked(self) -> "Trial":
        return replace(self, check="unchecked", revised=False, objected=False, correct=self.first_correct)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a run stores for calibrating. It holds numbers alone."""

    arms: dict[str, list[Trial]]
    strangers: list[list[float]] = field(default_factory=list)
    """The nearness of stand-ins for questions about something else: sets of them, the hardest first."""
    made_up: bool = False
    """The validation problems are practice, and so easier than real questions."""
