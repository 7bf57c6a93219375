"""The problems that are most worth a person's correction, or where they are made up, confirmation."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from rft.core.identity import unit_hash
from rft.core.shape import words
from rft.core.types import FAILURES, Attempt, Example, Grade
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
    return _most_telling(unsolved_problems(run), count)


def worth_confirming(run: RunFolder, count: int) -> list[Unsolved]:
    """What was taught on a model's word alone: its readings of definitions, and then what it wrote."""
    rounds = [run.round(number) for number in range(run.rounds_begun() + 1)]
    practice = sorted((one for files in rounds for one in files.practice), key=lambda one: len(one.question))
    first = []
    for reading in (one for files in rounds for one in files.defined if one.screened != "not_asked"):
        if own := next((one for one in practice if reading.example_id in one.lesson_ids), None):
            first.append(_taught(own.example(), f"The reflector read your definition so: {reading.lesson}"))
    failed = {one.example_id for files in rounds for one in files.practice_attempts if not one.grade.correct}
    written = [one.example() for one in practice if one.source == "written"]
    groups = [
        [_taught(one, "A model wrote this question.") for one in run.split("train") if one.model_written],
        [_taught(one, "Made up; the model answered otherwise.") for one in written if one.id in failed],
        [_taught(one, "Made up.") for one in written if one.id not in failed],
    ]
    ranked = {one.example.id: one for one in first}
    for group in groups:
        rest = [one for one in group if one.example.id not in ranked]
        ranked |= {one.example.id: one for one in _most_telling(rest, count - len(ranked))}
    return list(ranked.values())[:count]


def _taught(example: Example, why: str) -> Unsolved:
    response = example.response or example.answer
    attempt = Attempt(example_id=example.id, response=response, grade=Grade("unknown", feedback=why))
    return Unsolved(replace(example, answer=""), attempt)


def _most_telling(unsolved: list[Unsolved], count: int) -> list[Unsolved]:
    """Each next one is the most like the problems that those before it are not like."""
    if count <= 0 or not unsolved:
        return []
    unsolved = sorted(unsolved, key=lambda one: unit_hash("review", one.example.id))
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
        if not (example.response or example.made_up)
        and (own := attempts[example.id])
        and not any(map(is_teachable, own))
    ]


def _nearness(attempt: Attempt) -> tuple[float, int, int]:
    readable = -("correct", *FAILURES).index(attempt.grade.verdict)
    return attempt.grade.score, readable, -len(attempt.response)
