"""What a served answer says about itself: its check, its confidence, and whether it is declined."""

from collections.abc import Sequence
from dataclasses import dataclass

from rft.core.types import Check, Example
from rft.method.answering.answerer import Answerer, Draft
from rft.method.answering.familiarity import Neighbourhood
from rft.method.answering.objections import Objector
from rft.runs.results.confidence import Calibration
from rft.runs.store.evidence import Familiarity, Signals
from rft.tasks.inspection import inspect_response


@dataclass(frozen=True)
class Assessment:
    check: Check
    confidence: float | None
    declined: bool

    @property
    def reason(self) -> str:
        """Why it is declined, in words that quote nothing from a database."""
        if self.check.verdict == "failed":
            return "No answer passed its check."
        return "The model is not sure enough of its answer."


@dataclass(frozen=True, kw_only=True)
class Assessor:
    """One arm's."""

    answerer: Answerer
    calibration: Calibration | None
    neighbourhood: Neighbourhood | None
    objector: Objector | None
    """For the confidence alone, so that an arm without the memory answers without it."""
    threshold: float | None

    @property
    def holds_back(self) -> bool:
        """Whether a response may yet be replaced or declined, and so cannot be streamed."""
        return self.answerer.may_revise or self.threshold is not None

    def familiarity(self, examples: Sequence[Example]) -> list[Familiarity | None]:
        return self.neighbourhood.familiarity(examples) if self.neighbourhood else [None] * len(examples)

    def corrected(self, example: Example, response: str) -> Assessment:
        """A person's answer is taken for right, unless it no longer runs."""
        return self.decide(inspect_response(self.answerer.task, example, response), 1.0)

    def assess(self, draft: Draft, familiarity: Familiarity | None) -> Assessment:
        signals = Signals(
            log_likelihood=draft.log_likelihood, check=draft.check.verdict, revised=draft.first is not None
        )
        text = draft.completion.text
        objected = bool(self.objector and self.objector.objections(draft.example, text))
        signals = signals.knowing(familiarity, text, objected)
        return self.decide(draft.check, self.calibration.confidence(signals) if self.calibration else None)

    def decide(self, check: Check, confidence: float | None) -> Assessment:
        if check.verdict == "failed":
            return Assessment(check, 0.0, declined=True)
        return Assessment(
            check, confidence, self.threshold is not None and (confidence or 0) < self.threshold
        )
