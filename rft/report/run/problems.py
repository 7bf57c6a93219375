"""The problems that an arm or a lesson fixed or broke."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from rapidfuzz.fuzz import ratio

from rft.core.arms import ARMS, BASE, DPO, DPO_MEMORY, MEMORY
from rft.core.identity import unit_hash
from rft.core.tools.calls import for_people
from rft.core.types import FAILURES, Attempt, Example, Grade, Lesson, shown_images
from rft.report.privacy import Privacy
from rft.report.run.thumbnails import Thumbnails
from rft.report.wording import BEFORE_AND_AFTER_TRAINING, clip
from rft.runs.results.caveats import Answers
from rft.runs.store.folder import RunFolder
from rft.tasks.references import is_teachable

MOST_PER_LIST = 100
_TEXT_LIMIT = 2000
_KINDS = {(False, True): "fixed", (True, False): "broken", (False, False): "still wrong"}
_WITHOUT_AND_WITH_MEMORY = ((DPO.name, DPO_MEMORY.name), (BASE.name, MEMORY.name))


@dataclass(frozen=True)
class Effect:
    """A problem whose verdict changed when lessons were shown."""

    question: str
    before: str
    after: str
    is_fix: bool
    is_held_out: bool


def changed_problems(
    examples: Sequence[Example], answers: Answers, first: str | None, thumbnails: Thumbnails, privacy: Privacy
) -> dict[str, Any]:
    """`changes` has the lists for each pair of arms, as keys of `problems`, which has each problem once."""
    # Files are often sorted by label, so their first rows would be no fair sample.
    order = sorted(range(len(examples)), key=lambda row: unit_hash(examples[row].id))
    changes, ranks = [], dict[int, int]()
    for before, after in _pairs_of_arms(answers, first):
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
        row: _problem(examples[row], {arm: own[row] for arm, own in answers.items()}, thumbnails, privacy)
        for row in sorted(ranks, key=ranks.__getitem__)
    }
    return {"arms": list(answers), "changes": changes, "problems": problems}


def effects_by_lesson(
    run: RunFolder, held_out: Sequence[Example], answers: Answers, lessons: Mapping[str, Lesson]
) -> dict[str, list[Effect]]:
    """Lessons are shown together. The case that the response is most like counts, and all bare advice."""
    held_out_ids = {one.id for one in held_out}
    questions = {one.id: one.question for one in chain(held_out, run.split("train"))}
    found, seen = defaultdict(list), set()
    for before, after in chain(_changed_by_memory(answers), _solved_with_lessons(run)):
        id, is_fix = after.example_id, after.grade.correct
        if id not in questions or (id, is_fix) in seen:
            continue
        seen.add((id, is_fix))
        shown = {
            one: lessons[one].response or lessons[one].answer for one in after.lesson_ids if one in lessons
        }
        likeness = {one: ratio(response, after.response) for one, response in shown.items() if response}
        followed = max(likeness, key=likeness.__getitem__, default=None)
        for one in shown:
            if one == followed or one not in likeness:
                found[one].append(
                    Effect(questions[id], before.response, after.response, is_fix, id in held_out_ids)
                )
    return found


def _changed_by_memory(answers: Answers) -> Iterator[tuple[Attempt, Attempt]]:
    for before, after in _WITHOUT_AND_WITH_MEMORY:
        if {before, after} <= answers.keys():
            both = zip(answers[before], answers[after], strict=True)
            yield from ((old, new) for old, new in both if old.grade.correct != new.grade.correct)


def _solved_with_lessons(run: RunFolder) -> Iterator[tuple[Attempt, Attempt]]:
    """Training problems that no unaided sample of the round solved."""
    for files in map(run.round, range(1, run.rounds_begun() + 1)):
        failed, aided, unaided = dict[str, Attempt](), dict[str, Attempt](), set[str]()
        for one in chain(files.attempts, files.retries):
            if is_teachable(one) and one.aid in ("lesson", "reuse"):
                aided.setdefault(one.example_id, one)
            elif is_teachable(one) and one.aid == "none":
                unaided.add(one.example_id)
            elif one.grade.verdict in FAILURES:
                failed.setdefault(one.example_id, one)
        yield from ((failed[id], one) for id, one in aided.items() if id in failed and id not in unaided)


def _pairs_of_arms(answers: Answers, first: str | None) -> list[tuple[str, str]]:
    pairs = [(BASE.name, arm) for arm in (first, *answers) if arm and not ARMS[arm].is_baseline]
    pairs += [*BEFORE_AND_AFTER_TRAINING, *_WITHOUT_AND_WITH_MEMORY]
    return [pair for pair in dict.fromkeys(pairs) if set(pair) <= answers.keys()]


def _problem(
    example: Example, answers: Mapping[str, Attempt], thumbnails: Thumbnails, privacy: Privacy
) -> dict[str, Any]:
    context = "\n".join(
        f"{turn['role']}: {for_people(turn['content'])}" for turn in example.context if turn["content"]
    )
    return {
        "question": clip(for_people(example.question), _TEXT_LIMIT),
        "context": clip(context, _TEXT_LIMIT),
        "options": [clip(option) for option in example.options],
        "answer": clip(for_people(example.answer), _TEXT_LIMIT),
        "origin": clip(privacy.message(example.origin)),
        "images": thumbnails.places(shown_images(example)),
        "arms": {
            arm: {
                "response": clip(for_people(answer.response), _TEXT_LIMIT),
                "verdict": answer.grade.verdict,
                "feedback": clip(privacy.message(_remark(answer.grade)), 400),
                "lessons": list(answer.lesson_ids),
            }
            for arm, answer in answers.items()
        },
    }


def _remark(grade: Grade) -> str:
    if grade.correct:
        return grade.doubt and f"Doubted: {grade.doubt}"
    # Otherwise it is the grader's own error, which can name its server and user.
    return grade.feedback if grade.verdict in FAILURES else "It could not be graded; eval/ has the reason."
