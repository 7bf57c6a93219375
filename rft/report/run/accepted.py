"""Accepted responses that are worth a look, since the loop teaches whatever it has no doubt of."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from rapidfuzz.fuzz import ratio

from rft.core.identity import fold
from rft.core.types import Attempt, Example
from rft.runs.store.folder import RunFolder
from rft.tasks.reading.extraction import final_answer

MOST_SHOWN = 10
_COMPARED_CHARACTERS = 500
_ALIKE = 90


@dataclass(frozen=True)
class Accepted:
    example: Example
    attempt: Attempt
    is_alone: bool = False
    """Its problem has no success that is beyond doubt."""


def doubted(run: RunFolder) -> list[Accepted]:
    """One for each training problem with a success that may be luck. Those that have no other lead."""
    first, trusted = dict[str, Attempt](), set[str]()
    for attempt in _in_training(run):
        if attempt.grade.doubt:
            first.setdefault(attempt.example_id, attempt)
        else:
            trusted.add(attempt.example_id)
    found = (
        Accepted(one, first[one.id], one.id not in trusted) for one in run.split("train") if one.id in first
    )
    return sorted(found, key=lambda one: not one.is_alone)


def least_like_reference(run: RunFolder) -> list[Accepted]:
    """Of those that were taught, or counted on held-out data."""
    examples = {one.id: one for name in ("train", "eval") for one in run.split(name)}
    taught = (one for one in _in_training(run) if not one.grade.doubt)
    arms = map(run.arm, summary.eval if (summary := run.summary.get()) else ())
    least: dict[str, tuple[float, Attempt]] = {}
    for attempt in chain(taught, (one for arm in arms for one in arm if one.grade.correct)):
        if example := examples.get(attempt.example_id):
            likeness = -1 if attempt.grade.doubt else _likeness(example, attempt)
            if likeness < least.get(example.id, (_ALIKE,))[0]:
                least[example.id] = likeness, attempt
    first = heapq.nsmallest(MOST_SHOWN, least.values(), key=lambda row: row[0])
    return [Accepted(examples[attempt.example_id], attempt) for _, attempt in first]


def _in_training(run: RunFolder) -> Iterator[Attempt]:
    return (one for one in run.training_attempts() if one.grade.correct)


def _likeness(example: Example, attempt: Attempt) -> float:
    said = fold(final_answer(attempt.response).text[:_COMPARED_CHARACTERS])
    return max(ratio(said, fold(one[:_COMPARED_CHARACTERS])) for one in (example.answer, *example.aliases))
