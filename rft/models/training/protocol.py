"""What the loop needs from training: a function from data and a starting checkpoint to a new one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rft.core.types import Demonstration, PreferencePair

OnStep = Callable[[dict[str, float]], None]


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    pairs: Iterable[PreferencePair] = ()
    demonstrations: Iterable[Demonstration] | None = None
    """Given in place of pairs, they make the training supervised."""
    start: Path | None
    """The checkpoint to go on from; None for the base model."""
    folder: Path
    """Holds the new checkpoint when the job returns, and snapshots to go on from until then."""
    seed: int
    learning_rate: float | None = None
    epochs: float | None = None
    """These two stand in for the `dpo.*` settings."""
    on_step: OnStep = lambda _: None
    """Called with TRL's log of each optimizer step."""


class Trainer(Protocol):
    def trial(self, prompt_length: int, answer_length: int) -> None:
        """One step on the longest possible pair, so that what cannot be trained fails before sampling."""

    def train(self, job: TrainingJob) -> None: ...
