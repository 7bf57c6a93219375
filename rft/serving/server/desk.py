"""Where feedback is handed in. What arrives together is saved together."""

import asyncio
from collections.abc import Iterable

from pydantic import Field

from rft.core.errors import InputError
from rft.runs.store.feedback import Feedback
from rft.serving.corrections import Corrections, Receipt, Verdict
from rft.serving.server.batcher import Batcher
from rft.serving.server.wire import Body, Refusal

MAX_CORRECTION = 20_000


class FeedbackRequest(Body):
    id: str = Field(max_length=200)
    correct: bool | None = None
    answer: str | None = Field(None, max_length=MAX_CORRECTION)
    lesson: str | None = Field(None, max_length=MAX_CORRECTION)
    withdraw: bool = False

    @property
    def verdict(self) -> Verdict:
        return Verdict(**self.model_dump(exclude={"id"}, exclude_none=True))


class FeedbackDesk:
    def __init__(self, corrections: Corrections) -> None:
        self._corrections = corrections
        self._batcher = Batcher(self._save)
        self.close = self._batcher.close

    async def take(self, answer: Feedback, verdict: Verdict) -> Receipt:
        receipt = await asyncio.wrap_future(self._batcher.submit((answer, verdict)))
        if isinstance(receipt, InputError):
            raise Refusal(400, str(receipt), param="answer")
        return receipt

    def _save(self, batch: list[tuple[Feedback, Verdict]]) -> Iterable[tuple[int, Receipt | InputError]]:
        try:
            return enumerate(self._corrections.take(batch))
        except (OSError, InputError) as error:
            raise Refusal(500, f"The feedback could not be saved: {error}") from None
