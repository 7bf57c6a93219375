"""The held-out problems that one arm fixed or broke, against another."""

from collections.abc import Mapping, Sequence
from typing import Any

from rft.core.arms import ARMS, BASE, DPO, DPO_MEMORY, PREVIOUS
from rft.core.identity import unit_hash
from rft.core.tools.calls import for_people
from rft.core.types import Attempt, Example, shown_images
from rft.report.thumbnails import Thumbnails
from rft.report.wording import clip
from rft.runs.results.caveats import Answers

MOST_PER_LIST = 100
_TEXT_LIMIT = 2000
_KINDS = {(False, True): "fixed", (True, False): "broken", (False, False): "still wrong"}


def changed_problems(
    examples: Sequence[Example], answers: Answers, recommended: str | None, thumbnails: Thumbnails
) -> dict[str, Any]:
    """`changes` has the lists for each pair of arms, as keys of `problems`, which has each problem once."""
    # Files are often sorted by label, so their first rows would be no fair sample.
    order = sorted(range(len(examples)), key=lambda row: unit_hash(examples[row].id))
    changes, ranks = [], dict[int, int]()
    for before, after in _pairs_of_arms(answers, recommended):
        lists: dict[str, list[int]] = {kind: [] for kind in _KINDS.values()}
        for row in order:
            if kind := _KINDS.get((answers[before][row].grade.correct, answers[after][row].grade.correct)):
                lists[kind].append(row)
        for rows in lists.values():
            ranks |= {row: min(rank, ranks.get(row, rank)) for rank, row in enumerate(rows[:MOST_PER_LIST])}
        kinds = {kind: {"total": len(rows), "rows": rows[:MOST_PER_LIST]} for kind, rows in lists.items()}
        changes.append({"before": before, "after": after, "kinds": kinds})
    # The first pages of every list get their images first.
    problems = {
        row: _problem(examples[row], {arm: own[row] for arm, own in answers.items()}, thumbnails)
        for row in sorted(ranks, key=ranks.__getitem__)
    }
    return {"changes": changes, "problems": problems}


def _pairs_of_arms(answers: Answers, recommended: str | None) -> list[tuple[str, str]]:
    others = sorted(answers, key=lambda arm: arm != recommended)
    pairs = [(BASE.name, arm) for arm in others if ARMS[arm] is not BASE]
    pairs += [(PREVIOUS.name, DPO.name), (DPO.name, DPO_MEMORY.name)]
    return [pair for pair in pairs if set(pair) <= answers.keys()]


def _problem(example: Example, answers: Mapping[str, Attempt], thumbnails: Thumbnails) -> dict[str, Any]:
    context = "\n".join(
        f"{turn['role']}: {for_people(turn['content'])}" for turn in example.context if turn["content"]
    )
    return {
        "question": clip(for_people(example.question), _TEXT_LIMIT),
        "context": clip(context, _TEXT_LIMIT),
        "options": [clip(option) for option in example.options],
        "answer": clip(for_people(example.answer), _TEXT_LIMIT),
        "origin": clip(example.origin),
        "images": thumbnails.places(shown_images(example)),
        "arms": {
            arm: {
                "response": clip(for_people(answer.response), _TEXT_LIMIT),
                "verdict": answer.grade.verdict,
                "feedback": "" if answer.grade.correct else clip(answer.grade.feedback, 400),
                "lessons": list(answer.lesson_ids),
            }
            for arm, answer in answers.items()
        },
    }
