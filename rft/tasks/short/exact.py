"""Short texts that must match apart from case, spacing, quotes, a leading "the" and a closing full stop.

Digits, accents and other punctuation count: `7` is not `007`, and `C` is not `C++`.
"""

import re
from dataclasses import dataclass

from rft.core.identity import fold
from rft.core.types import Example, Grade
from rft.tasks.prompted import NO_ANSWER, NOT_COMMITTED, PromptedTask, TaskSetup, brief
from rft.tasks.reading.extraction import split_explanation, unwrap, without_thinking
from rft.tasks.reading.final_claim import committed_answer, unfenced

_ABBREVIATION = re.compile(
    r"\b([A-Z]|Mrs?|Ms|Dr|Prof|Mt|St|Ft|Gen|Capt|Rev|vs)\.(?= (?!(?:It|This|That|The|He|She|They) ))"
)
_NO_STOP = "\ue000"
_TYPOGRAPHY = str.maketrans("‘’“”–−", "''\"\"--")


def normalise(text: str) -> str:
    plain = unwrap(fold(text).translate(_TYPOGRAPHY))
    return unwrap((plain.removesuffix("!") if plain[-2:-1].isalpha() else plain).removeprefix("the "))


@dataclass(kw_only=True)
class ExactTask(PromptedTask):
    def grade(self, example: Example, response: str) -> Grade:
        accepted = {normalise(answer) for answer in (example.answer, *example.aliases)} - {""}
        right = Grade("correct", 1.0, "The answer is right.", normalise(example.answer))
        # The correct answer may itself hold what looks like a mark or an explanation.
        if normalise(unfenced(without_thinking(response))) in accepted:
            return right
        final = committed_answer(response)
        claim, explanation = final.text, ""
        if final.mark in ("statement", "none") and normalise(claim) not in accepted:
            whole = _ABBREVIATION.sub(rf"\1{_NO_STOP}", claim)
            claim, explanation = (part.replace(_NO_STOP, ".") for part in split_explanation(whole))
        if not (given := normalise(claim)):
            return NO_ANSWER
        if final.is_withdrawn(explanation):
            return NOT_COMMITTED
        if given in accepted:
            return right
        feedback = f"The answer is {brief(example.answer)!r}, not {brief(unwrap(claim))!r}."
        return Grade("wrong", 0.0, feedback, given)


def build(setup: TaskSetup) -> ExactTask:
    return ExactTask(instruction=setup.instruction(), reasoning=setup.reasoning)
