"""The training problems that are most worth a person's correction."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from rft.core.identity import unit_hash
from rft.core.shape import words
from rft.core.types import FAILURES, Attempt, Example
from rft.runs.store.folder import RunFolder
from rft.tasks.references import is_teachable

# Every pair of them is compared.
_MOST_COMPARED = 2000
# Raises likeness to this power, so that a near twin counts and many faint resemblances do not.
_SHARPNESS = 3


@dataclass(frozen=True)
class Unsolved:
    example: Example
    attempt: Attempt
    """The nearest miss, or a success that may be luck."""

    @property
    def feedback(self) -> str:
        return self.attempt.grade.doubt or self.attempt.grade.feedback


def worth_correcting(run: RunFolder, count: int) -> list[Unsolved]:
    """Each next one is the most like the unsolved problems that those before it are not like."""
    unsolved = sorted(unsolved_problems(run), key=lambda one: unit_hash("review", one.example.id))
    unsolved = unsolved[: max(count, _MOST_COMPARED)]
    if len(unsolved) > _MOST_COMPARED:
        return unsolved
    shapes = [words(one.example.question) for one in unsolved]
    likeness = cdist(shapes, shapes, scorer=Indel.normalized_similarity) ** _SHARPNESS
    covered, picked = np.zeros(len(unsolved), likeness.dtype), list[int]()
    for _ in range(min(count, len(unsolved))):
        gains = np.maximum(likeness - covered, 0).sum(axis=1)
        gains[picked] = -1
        picked.append(int(gains.argmax()))
        covered = np.maximum(covered, likeness[picked[-1]])
    return [unsolved[index] for index in picked]


def unsolved_problems(run: RunFolder) -> list[Unsolved]:
    """Those that were tried, and have no trusted response from any round or from the user."""
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in run.training_attempts():
        if attempt.grade.verdict != "unknown":
            attempts[attempt.example_id].append(attempt)
    return [
        Unsolved(example, max(own, key=_nearness))
        for example in run.split("train")
        if not example.response and (own := attempts[example.id]) and not any(map(is_teachable, own))
    ]


def _nearness(attempt: Attempt) -> tuple[float, int, int]:
    readable = -("correct", *FAILURES).index(attempt.grade.verdict)
    return attempt.grade.score, readable, -len(attempt.response)
