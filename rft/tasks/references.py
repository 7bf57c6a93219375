"""A reference is what the grader compares with. Only where the grader accepts it is it a response too."""

from collections.abc import Sequence

from rft.core.types import Attempt, Example
from rft.tasks.protocol import Task

_ROWS_TRIED = 16


def known_response(task: Task, example: Example) -> str | None:
    """A correct response that the user gave: a worked row's, or the answer if it passes as one."""
    return example.response or _accepted_answer(task, example)


def answers_are_responses(task: Task, examples: Sequence[Example]) -> bool:
    """Whether most are, going by rows from all over the data."""
    some = examples[:: max(1, len(examples) // _ROWS_TRIED)][:_ROWS_TRIED]
    verdicts = [
        task.grade(one, task.gold(one)).verdict if one.answer or one.solution else "wrong" for one in some
    ]
    # A row that cannot be graded says nothing of the others.
    return 2 * verdicts.count("correct") >= max(bool(some), len(some) - verdicts.count("unknown"))


def is_teachable(attempt: Attempt) -> bool:
    return attempt.grade.correct and not attempt.grade.doubt


def _accepted_answer(task: Task, example: Example) -> str | None:
    if not example.answer and not example.solution:
        return None
    gold = task.gold(example)
    return gold if task.grade(example, gold).correct else None
