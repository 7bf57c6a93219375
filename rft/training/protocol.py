"""What the loop needs from training: a function from pairs and a starting checkpoint to a new one."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rft.types import PreferencePair


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    pairs: Iterable[PreferencePair]
    start: Path | None
    """The checkpoint to go on from; None for the base model."""
    folder: Path
    """Holds the new checkpoint when the job returns, and snapshots to go on from until then."""
    seed: int


class Trainer(Protocol):
    def trial(self, prompt_length: int, answer_length: int) -> None:
        """One step on the longest possible pair, so that what cannot be trained fails before sampling."""

    def train(self, job: TrainingJob) -> None: ...
