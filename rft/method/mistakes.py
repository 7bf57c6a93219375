"""A mistake, and how it is put to a model within a limit on tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rft.core.types import Attempt, Example, Message
from rft.tasks.maths.arithmetic import slips
from rft.tasks.protocol import Task
from rft.tasks.reading.code_blocks import answer_text, fenced

_GAP = " [...] "
_TEMPLATE_TOKENS = 32
_MIN_TEXT_TOKENS = 16
_SLIPS_NAMED = 3
_LONGEST_PROGRAM = 2000


@dataclass(frozen=True)
class Mistake:
    example: Example
    failures: Sequence[Attempt]
    """Distinct, the most telling first."""
    is_program: bool = False
    missing: str = ""
    """The pieces of the right response that the first failure lacks, and the question does not spell out."""
    error_type: str = ""
    """Where the task can tell."""
    kind: tuple[str, ...] | None = ()
    """Like mistakes share one. None if the memory has its lesson; empty if it is like no other."""

    @property
    def wrong_answer(self) -> str:
        first = self.failures[0]
        if self.is_program:
            # What a query returned says little beside the query that was right.
            text = answer_text(first.response).strip()
            return shorten([text, *fenced(text)][-1], _LONGEST_PROGRAM, len)
        return first.grade.extracted or shorten(first.response.strip(), 200, len)


@dataclass(frozen=True)
class Description:
    """The texts of a mistake, for a template."""

    question: str
    answer: str
    responses: list[str]


def describe(
    example: Example, responses: Sequence[str], task: Task | None, limit: int, count: Callable[[str], int]
) -> Description:
    """Each text within `limit` tokens, and the question within twice that."""
    turns = [f"{turn['role']}: {turn['content']}" for turn in example.context]
    question = "\n".join([*turns, task.ask(example) if task else example.question])
    return Description(
        question=shorten(question, 2 * limit, count),
        answer=shorten(task.gold(example) if task and example.solution else example.answer, limit, count),
        responses=[shorten(response, limit, count) for response in responses],
    )


def named_slips(response: str) -> list[str]:
    """A model seldom notices that 7 * 8 is not 54, so it is told."""
    return [slip.description for slip in slips(response)[:_SLIPS_NAMED]]


def fitted(write: Callable[[int], list[Message]], room: int, count: Callable[[str], int]) -> list[Message]:
    """The prompt that `write` makes under a limit on each text's tokens, which falls until the whole fits."""
    limit = room
    while True:
        prompt = write(limit)
        if (
            sum(count(turn["content"]) for turn in prompt) + _TEMPLATE_TOKENS <= room
            or limit < _MIN_TEXT_TOKENS
        ):
            return prompt
        limit = limit * 2 // 3


def shorten(text: str, limit: int, count: Callable[[str], int]) -> str:
    """`text` without as much of its middle as must go. Its start and its final answer stay."""
    short, kept = text, len(text) // 2
    while (length := count(short)) > limit and kept > 1:
        kept = max(1, min(kept - 1, kept * limit // length))
        short = text[:kept] + _GAP + text[-kept:]
    return short
