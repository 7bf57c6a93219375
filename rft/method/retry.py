"""Retry: sample a problem again with help, beside as many fresh samples without.

More samples solve more problems with or without lessons, so only the unaided ones can show what a lesson did.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from rft.core.types import Attempt, Credit, Example, Grade, Reflection, Retrieval
from rft.method.sampling import Draw
from rft.tasks.presentation import Presentation, PromptBuilder
from rft.tasks.protocol import Task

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
    prompt_builder: PromptBuilder,
    shown: Presentation,
    budget: int,
) -> list[Draw]:
    """`budget` samples shared between lessons and the problem's own reflection, and as many unaided."""
    own = (
        mask_answer(reflection.text, example)
        if reflection and reflection.lesson and not retrieval.solved
        else ""
    )
    with_own = (
        (budget // 2 if retrieval.cases else budget)
        if own and _hides_answer(own, example, prompt_builder.task)
        else 0
    )
    draws = [Draw.bare(prompt_builder, example, budget)]
    if retrieval.cases:
        draws.append(Draw.with_cases(prompt_builder, example, retrieval.cases, shown, budget - with_own))
    if with_own:
        draws.append(
            Draw(
                example=example,
                messages=prompt_builder.with_reflection(example, own),
                n=with_own,
                aid="reflection",
            )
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
    """What each lesson did for this problem, by the difference between aided and unaided samples.

    Lessons are shown together, so they share the change in accuracy. A case whose answer is wrong here is
    judged apart, by how much more often the model gave that answer, whenever it did give it or another case
    showed the right one. Under a model that ignores its lessons, each of these differences averages zero.
    """
    graded = [one for one in retries if one.grade.verdict != "unknown"]
    aided, unaided = ([one.grade for one in graded if one.aid == aid] for aid in ("lesson", "none"))
    if not aided or not unaided:
        return
    # Only the sign is kept, and between samples of unequal size its average is not zero.
    aided, unaided = aided[: len(unaided)], unaided[: len(aided)]

    def gain(outcome: Callable[[Grade], bool]) -> float:
        return fmean(map(outcome, aided)) - fmean(map(outcome, unaided))

    taught = {case.lesson_id: task.grade(example, case.response) for case in retrieval.cases}
    answer_was_shown = any(grade.correct for grade in taught.values())
    for lesson_id, grade in taught.items():
        worth = gain(lambda sample: sample.correct)
        if grade.verdict == "wrong" and grade.extracted is not None:
            copied = gain(functools.partial(_same_answer, grade))
            worth = -copied if copied or answer_was_shown else worth
        yield Credit(
            run=run,
            round=round,
            example_id=example.id,
            question=example.question,
            lesson_id=lesson_id,
            effect=1 if worth > 0 else -1 if worth < 0 else 0,
        )


def _same_answer(one: Grade, other: Grade) -> bool:
    return one.extracted == other.extracted
