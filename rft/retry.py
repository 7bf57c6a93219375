"""Retry: sample a problem again with help, beside as many fresh samples without.

More samples solve more problems with or without lessons, so only the unaided ones can show what a lesson did.
"""

import re
from collections.abc import Iterator, Sequence

from rft.presentation import Asker, Presentation
from rft.sampling import Draw
from rft.tasks.protocol import Task
from rft.types import Attempt, Credit, Example, Reflection, Retrieval

MASK = "[hidden]"

_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
_NUMBER_WORDS = re.compile(
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion|dozen)\b",
    re.I,
)


def retry_draws(
    example: Example,
    retrieval: Retrieval,
    reflection: Reflection | None,
    asker: Asker,
    shown: Presentation,
    budget: int,
) -> list[Draw]:
    """`budget` samples shared between lessons and the problem's own reflection, and as many unaided."""
    # A short or enumerable answer is given away by any paraphrase, and no mask can catch those.
    may_reflect = asker.task.reasoning and not example.options and not retrieval.solved
    own = mask_answer(reflection.text, example) if reflection and reflection.lesson and may_reflect else ""
    with_own = (
        (budget // 2 if retrieval.cases else budget) if own and _hides_answer(own, example, asker.task) else 0
    )
    draws = [Draw(example=example, messages=asker.bare(example), n=budget)]
    if retrieval.cases:
        draws.append(Draw.with_cases(asker, example, retrieval.cases, shown, budget - with_own))
    if with_own:
        draws.append(
            Draw(example=example, messages=asker.with_reflection(example, own), n=with_own, aid="reflection")
        )
    return draws


def mask_answer(text: str, example: Example) -> str:
    """`text` without the correct answer.

    A number has too many spellings to look for, so every number goes that the question does not itself state.
    """
    for answer in sorted((example.answer, *example.aliases), key=len, reverse=True):
        if words := answer.split():
            spelling = r"\s*".join(map(re.escape, words))
            text = re.sub(rf"(?<!\w){spelling}(?!\w)", MASK, text, flags=re.I)
    given = {_value(number) for number in _NUMBER.findall(example.question)}
    given -= {_value(number) for number in _NUMBER.findall(example.answer)}
    text = _NUMBER.sub(lambda match: match[0] if _value(match[0]) in given else MASK, text)
    return _NUMBER_WORDS.sub(MASK, text) if _NUMBER.search(example.answer) else text


def _value(number: str) -> str:
    digits = number.replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _hides_answer(masked: str, example: Example, task: Task) -> bool:
    return not task.grade(example, masked).correct


def credits(
    example: Example, retrieval: Retrieval, retries: Sequence[Attempt], task: Task, run: str, round: int
) -> Iterator[Credit]:
    """What each lesson did for this problem.

    Lessons are shown together, so they share the change in accuracy. But where the model took over the answer
    of a lesson that is wrong here, more often than it gives that answer unaided, that lesson takes the blame.
    """
    aided, unaided = (
        [one for one in retries if one.aid == aid and one.grade.verdict != "unknown"]
        for aid in ("lesson", "none")
    )
    if not aided or not unaided:
        return

    def gain(matches: Sequence[bool], baseline: Sequence[bool]) -> float:
        return sum(matches) / len(matches) - sum(baseline) / len(baseline)

    change = gain([one.grade.correct for one in aided], [one.grade.correct for one in unaided])
    misled = {}
    for case in retrieval.cases:
        taught = task.grade(example, case.response) if case.response else None
        if taught and taught.verdict == "wrong" and taught.extracted is not None:
            misled[case.lesson_id] = gain(
                *([one.grade.extracted == taught.extracted for one in side] for side in (aided, unaided))
            )
    for case in retrieval.cases:
        worth = -misled[case.lesson_id] if misled.get(case.lesson_id) else change
        yield Credit(
            run=run,
            round=round,
            example_id=example.id,
            question=example.question,
            lesson_id=case.lesson_id,
            effect=1 if worth > 0 else -1 if worth < 0 else 0,
        )
