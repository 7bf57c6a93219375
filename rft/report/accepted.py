"""Accepted responses that are worth a look, since the loop teaches whatever the grader lets through."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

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


def least_like_reference(run: RunFolder, checker_only: bool) -> list[Accepted]:
    """Those that the grader itself doubts lead. Expected rows or tests are nothing to look like."""
    examples = {one.id: one for name in ("train", "eval") for one in run.split(name)}
    least: dict[str, tuple[float, Attempt]] = {}
    for attempt in _accepted(run):
        if example := examples.get(attempt.example_id):
            likeness = -1 if attempt.grade.doubt else _ALIKE if checker_only else _likeness(example, attempt)
            if likeness < least.get(example.id, (_ALIKE,))[0]:
                least[example.id] = likeness, attempt
    first = heapq.nsmallest(MOST_SHOWN, least.values(), key=lambda row: row[0])
    return [Accepted(examples[attempt.example_id], attempt) for _, attempt in first]


def _accepted(run: RunFolder) -> Iterator[Attempt]:
    rounds = map(run.round, range(1, run.rounds_begun() + 1))
    streams = [stream for files in rounds for stream in (files.attempts, files.retries)]
    streams += map(run.arm, summary.eval if (summary := run.summary.get()) else ())
    return (attempt for stream in streams for attempt in stream if attempt.grade.correct)


def _likeness(example: Example, attempt: Attempt) -> float:
    said = fold(final_answer(attempt.response).text[:_COMPARED_CHARACTERS])
    return max(ratio(said, fold(one[:_COMPARED_CHARACTERS])) for one in (example.answer, *example.aliases))
