"""`task=regex`: the package's three functions, with an instruction and a check of the data."""

from collections.abc import Sequence
from dataclasses import dataclass

from rft.core.errors import InputError
from rft.core.types import Case, Check, Example, Grade
from rft.tasks.prompted import PromptedTask, TaskSetup, place
from rft.tasks.regex.editing import repair, reuse
from rft.tasks.regex.grading import NO_PATTERN, grade
from rft.tasks.regex.patterns import find_pattern, matcher
from rft.tasks.regex.strings import FORM, read_strings, side_of
from rft.tasks.regex.wording import quoted_examples


@dataclass(kw_only=True)
class RegexTask(PromptedTask):
    """RE2 cannot hang, so nothing needs a worker."""

    def grade(self, example: Example, response: str) -> Grade:
        try:
            return grade(response, example.answer, example.question)
        except ValueError as error:
            return Grade("unknown", feedback=f"The strings cannot be read: {error}.")

    def inspect(self, example: Example, response: str) -> Check:
        if (pattern := find_pattern(response)) is None:
            return Check("failed", NO_PATTERN)
        try:
            matches = matcher(pattern)
        except ValueError as error:
            return Check("failed", str(error))
        for text, must_match in quoted_examples(example.question):
            if matches(text) != must_match:
                return Check(
                    "doubtful", f"The question says that {text!r} must {'not ' * (not must_match)}match."
                )
        return Check("passed")

    def gold(self, example: Example) -> str:
        return example.solution or example.answer

    def mends(self, example: Example, response: str) -> list[str]:
        return repair(example.question, response)

    def reuses(self, question: str, case: Case) -> list[str]:
        return reuse(question, case)


def build(setup: TaskSetup) -> RegexTask:
    if setup.grades:
        check_answers(setup.examples)
    return RegexTask(instruction=setup.instruction(), reasoning=setup.reasoning)


def holds_strings(column: str) -> bool:
    return side_of(column) is not None


def check_answers(examples: Sequence[Example]) -> None:
    for example in examples:
        try:
            read_strings(example.answer)
        except ValueError as error:
            raise InputError(
                f"{place(example)}: the answer is not strings to try: {error}. {FORM}. Correct it, or choose "
                "another column with data.answer_key."
            ) from None
